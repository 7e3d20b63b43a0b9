//! Who logs in to Keystone, and for which project.

use secrecy::SecretString;

use super::Report;
use super::settings::{Setting, Settings};

#[derive(Clone, Debug)]
pub struct Login {
    pub method: Method,
    pub scope: Option<Scope>,
    /// Values that may not be what their author meant, to mention if the login is refused.
    pub doubts: Vec<String>,
}

#[derive(Clone, Debug)]
pub enum Method {
    Password { user: InDomain, password: SecretString },
    Token(SecretString),
    ApplicationCredential { credential: Credential, secret: SecretString },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Credential {
    Id(String),
    Name { name: String, user: InDomain },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Scope {
    Project(InDomain),
    Domain(Domain),
    Trust(String),
}

/// A user or a project. Its name is unique only within a domain.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum InDomain {
    Id(String),
    Name { name: String, domain: Domain },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Domain {
    Id(String),
    Name(String),
}

impl Login {
    /// `source` is the place to blame for a key that is missing.
    pub(super) fn read(settings: &Settings, source: &str, report: &mut Report) -> Option<Self> {
        let mut reader = Reader { settings, source, report, doubts: Vec::new() };
        let method = reader.method();
        let scope = reader.scope(method.as_ref());
        Some(Self { method: method?, scope, doubts: reader.doubts })
    }
}

struct Reader<'a> {
    settings: &'a Settings,
    source: &'a str,
    report: &'a mut Report,
    doubts: Vec<String>,
}

impl Reader<'_> {
    /// The first of `keys` that is set.
    fn take(&mut self, keys: &[&str]) -> Option<String> {
        let setting = keys.iter().find_map(|key| self.settings.get(key))?;
        self.doubts.extend(setting.doubt());
        Some(setting.text.clone())
    }

    fn missing<T>(&mut self, what: &str) -> Option<T> {
        self.report.accept(self.source, Err(what))
    }

    fn method(&mut self) -> Option<Method> {
        let by_trust = self.settings.get("trust-id").is_some();
        let passwords: &[_] = if by_trust { &["trustee-password", "password"] } else { &["password"] };
        if !(by_trust && self.settings.has_any(passwords))
            && let Some(token) = self.take(&["token"])
        {
            return Some(Method::Token(token.into()));
        }
        if let Some(password) = self.take(passwords) {
            let trustee = if by_trust { self.take(&["trustee-id"]) } else { None };
            let user = trustee.map(InDomain::Id).or_else(|| self.user())?;
            return Some(Method::Password { user, password: password.into() });
        }
        if let Some(secret) = self.take(&["application-credential-secret"]) {
            let credential = self.credential()?;
            return Some(Method::ApplicationCredential { credential, secret: secret.into() });
        }
        let secrets = ["password", "trustee-password", "application-credential-secret", "token"];
        let cut_to_nothing = secrets.iter().flat_map(|key| self.settings.all(key)).find_map(Setting::doubt);
        match cut_to_nothing {
            Some(doubt) => self.report.errors.push(doubt),
            None => self.report.error(
                self.source,
                "has no secret to log in with: set `password`, `application-credential-secret` or `token`. \
                 Horizon leaves the password out of a clouds.yaml: add it under `auth:`, in double quotes",
            ),
        }
        None
    }

    fn credential(&mut self) -> Option<Credential> {
        if let Some(id) = self.take(&["application-credential-id"]) {
            return Some(Credential::Id(id));
        }
        match self.take(&["application-credential-name"]) {
            Some(name) => Some(Credential::Name { name, user: self.user()? }),
            None => self.missing("needs `application-credential-id` or `application-credential-name`"),
        }
    }

    fn user(&mut self) -> Option<InDomain> {
        if let Some(id) = self.take(&["user-id"]) {
            return Some(InDomain::Id(id));
        }
        match self.take(&["username"]) {
            Some(name) => Some(InDomain::Name { name, domain: self.domain_of("user", "username")? }),
            None => self.missing("needs `username` or `user-id`"),
        }
    }

    fn domain_of(&mut self, owner: &str, name_key: &str) -> Option<Domain> {
        let (id, name) = (format!("{owner}-domain-id"), format!("{owner}-domain-name"));
        (self.take(&[&id, "domain-id"]).map(Domain::Id))
            .or_else(|| self.take(&[&name, "domain-name"]).map(Domain::Name))
            .or_else(|| self.take(&["default-domain"]).map(Domain::Id))
            .or_else(|| {
                let origin = &self.settings.get(name_key)?.origin;
                self.report.accept(origin, Err(format!("needs its domain: set `{name}` or `{id}`")))
            })
    }

    fn scope(&mut self, method: Option<&Method>) -> Option<Scope> {
        const CREDENTIAL: &[&str] =
            &["application-credential-id", "application-credential-name", "application-credential-secret"];
        if let Some(id) = self.take(&["trust-id"]) {
            return Some(Scope::Trust(id));
        }
        // An application credential brings its own project, and Keystone refuses any other scope.
        if self.settings.has_any(CREDENTIAL) {
            if let Some(Method::Password { .. } | Method::Token(_)) = method {
                let problem = "has a password or token beside an application credential, so the login \
                               uses that, for the user's default project; remove one of the two";
                self.report.warn(self.source, problem);
            }
            return None;
        }
        if let Some(id) = self.take(&["tenant-id"]) {
            return Some(Scope::Project(InDomain::Id(id)));
        }
        if let Some(name) = self.take(&["tenant-name"]) {
            return Some(Scope::Project(InDomain::Name {
                name,
                domain: self.domain_of("tenant", "tenant-name")?,
            }));
        }
        let domain = self
            .take(&["domain-id"])
            .map(Domain::Id)
            .or_else(|| self.take(&["domain-name"]).map(Domain::Name));
        let problem = "names no project: set `tenant-id` or `tenant-name`";
        match method {
            Some(Method::Token(_)) if domain.is_none() => self.report.error(self.source, problem),
            Some(_) => self.report.warn(self.source, problem),
            None => {}
        }
        domain.map(Scope::Domain)
    }
}
