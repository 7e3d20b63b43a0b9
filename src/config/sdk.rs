//! The settings of OpenStack's own tools: clouds.yaml, and the `OS_*` variables of an openrc file.

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde::de::{IgnoredAny, MapAccess, Visitor};
use serde_saphyr::Spanned;

use super::settings::{Setting, Settings, oddity};
use super::{Environment, Report};

/// The tools' name for a setting, and ours. Of two names for one setting, the later wins.
const NAMES: &[(&str, &str)] = &[
    ("auth_url", "auth-url"),
    ("auth_type", "auth-type"),
    ("username", "username"),
    ("user_id", "user-id"),
    ("password", "password"),
    ("tenant_id", "tenant-id"),
    ("tenant_name", "tenant-name"),
    ("project_id", "tenant-id"),
    ("project_name", "tenant-name"),
    ("domain_id", "domain-id"),
    ("domain_name", "domain-name"),
    ("default_domain", "default-domain"),
    ("user_domain_id", "user-domain-id"),
    ("user_domain_name", "user-domain-name"),
    ("project_domain_id", "tenant-domain-id"),
    ("project_domain_name", "tenant-domain-name"),
    ("application_credential_id", "application-credential-id"),
    ("application_credential_name", "application-credential-name"),
    ("application_credential_secret", "application-credential-secret"),
    ("trust_id", "trust-id"),
    ("token", "token"),
    ("region_name", "region"),
    ("regions", "regions"),
    ("interface", "os-endpoint-type"),
    ("endpoint_type", "os-endpoint-type"),
    ("cacert", "ca-file"),
    ("cert", "cert-file"),
    ("key", "key-file"),
    ("verify", "verify"),
    ("insecure", "insecure"),
    ("cloud", "profile"),
    ("profile", "profile"),
];

pub const SECRETS: &[&str] = &["password", "token", "application-credential-secret"];

fn collect(find: impl Fn(&str) -> Option<Setting>) -> Settings {
    let mut settings = Settings::default();
    for &(name, key) in NAMES {
        if let Some(setting) = find(name).filter(|setting| !setting.text.is_empty()) {
            settings.push(key, setting);
        }
    }
    settings
}

pub fn from_variables(environment: &Environment) -> Settings {
    collect(|name| environment.setting(&format!("OS_{}", name.to_ascii_uppercase())))
}

/// One entry of clouds.yaml, with secure.yaml over it and its public profile under it.
pub fn from_clouds_yaml(
    file: Option<&Setting>,
    cloud: Option<&Setting>,
    environment: &Environment,
    report: &mut Report,
) -> Option<Settings> {
    let path = locate(file, environment, report)?;
    let mut clouds = read(&path, report)?;
    let names: Vec<_> = clouds.keys().cloned().collect();
    let name = match (cloud.cloned().or_else(|| environment.setting("OS_CLOUD")), names.as_slice()) {
        (Some(wanted), _) if names.contains(&wanted.text) => wanted.text,
        (None, [only]) => only.clone(),
        (_, []) => return report.accept(path.display(), Err("has no entry under `clouds:`")),
        (Some(wanted), _) => {
            let problem = format!("{} has no cloud {:?}, only {names:?}", path.display(), wanted.text);
            return report.accept(wanted.origin, Err(problem));
        }
        (None, _) => {
            let problem = format!("has the clouds {names:?}; choose one with `cloud` or OS_CLOUD");
            return report.accept(path.display(), Err(problem));
        }
    };
    let entry = clouds.remove(&name)?;

    let mut directories = environment.directories();
    if !entry.has_any(SECRETS) {
        // Upstream never looks beside the file, so this must not override a login that works there.
        directories.extend(path.parent().map(Path::to_owned));
    }
    let mut layer = |stem, name: &str| read(&search(&directories, stem)?, report)?.remove(name);
    let mut merged = layer("secure", &name).unwrap_or_default();
    merged.fill_from(&entry, |_| true);
    if let Some(profile) = merged.text("profile").and_then(|name| layer("clouds-public", &name)) {
        merged.fill_from(&profile, |_| true);
    }
    Some(merged)
}

fn locate(file: Option<&Setting>, environment: &Environment, report: &mut Report) -> Option<PathBuf> {
    let named = file.cloned().or_else(|| environment.setting("OS_CLIENT_CONFIG_FILE"));
    if let Some(path) = named.iter().map(|setting| PathBuf::from(&setting.text)).find(|path| path.exists()) {
        return Some(path);
    }
    let directories = environment.directories();
    let found = search(&directories, "clouds");
    match (named, &found) {
        (Some(named), Some(found)) => {
            report.warn(named.origin, format!("{} does not exist; using {}", named.text, found.display()));
        }
        (Some(named), None) => report.error(named.origin, format!("{} does not exist", named.text)),
        (None, None) => {
            report.error(
                "clouds.yaml",
                format!("not found in {directories:?}; set `clouds-file`, with `use-clouds = true`"),
            );
        }
        (None, Some(_)) => {}
    }
    found
}

fn search(directories: &[PathBuf], stem: &str) -> Option<PathBuf> {
    let names = ["yaml", "yml"].map(|extension| format!("{stem}.{extension}"));
    let mut paths = names.iter().flat_map(|name| directories.iter().map(move |dir| dir.join(name)));
    paths.find(|path| path.is_file())
}

fn read(path: &Path, report: &mut Report) -> Option<BTreeMap<String, Settings>> {
    #[derive(Deserialize)]
    struct File {
        #[serde(default, alias = "public-clouds")]
        clouds: BTreeMap<String, Fields>,
    }

    let text = report.read(path.display(), path)?;
    let options = serde_saphyr::options! {
        with_snippet: false,
        duplicate_keys: serde_saphyr::DuplicateKeyPolicy::LastWins,
    };
    // A template may leave a further, empty document.
    let file = match serde_saphyr::from_multiple_with_options::<File>(&text, options) {
        Ok(documents) => documents.into_iter().next(),
        // The parser's own message may quote a secret.
        Err(error) => {
            let (line, column) = error.location().map_or((1, 1), |at| (at.line(), at.column()));
            let advice = match line_of(&text, line).and_then(|written| oddity(written.trim_matches([' ', '\t']))) {
                Some(oddity) => format!("the line {oddity}"),
                None => "start with `clouds:`, indent with spaces, write each setting as `key: value`, and quote a value that has punctuation".into(),
            };
            let problem = format!("is not a valid clouds.yaml at column {column}: {advice}");
            return report.accept(format!("{}:{line}", path.display()), Err(problem));
        }
    };
    let entries = file.into_iter().flat_map(|file| file.clouds);
    Some(entries.map(|(name, fields)| (name, fields.settings(path, &text))).collect())
}

fn line_of(text: &str, number: u64) -> Option<&str> {
    text.lines().nth(usize::try_from(number).ok()?.saturating_sub(1))
}

/// The fields of an entry and of its `auth` block. Values stay text, so `0123` keeps its zero.
#[derive(Default)]
struct Fields(BTreeMap<String, Spanned<Option<String>>>);

impl Fields {
    fn settings(&self, path: &Path, source: &str) -> Settings {
        collect(|name| {
            let field = self.0.get(name)?;
            let (text, line) = (field.value.clone()?, field.defined.line());
            let cut = line_of(source, line).is_some_and(|written| written.contains(&format!(" {text} #")));
            Some(Setting { text, origin: format!("{}:{line}: {name}", path.display()), cut })
        })
    }
}

impl<'de> Deserialize<'de> for Fields {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self::default())
    }
}

impl<'de> Visitor<'de> for Fields {
    type Value = Self;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a mapping")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(name) = map.next_key::<String>()? {
            let name = name.replace('-', "_");
            if name == "auth" {
                self.0.extend(map.next_value::<Self>()?.0);
            } else if name == "regions" {
                let Spanned { defined, referenced, .. } = map.next_value::<Spanned<IgnoredAny>>()?;
                self.0.insert(name, Spanned { value: Some("listed".into()), defined, referenced });
            } else if NAMES.iter().any(|(known, _)| *known == name) {
                self.0.insert(name, map.next_value()?);
            } else {
                map.next_value::<IgnoredAny>()?;
            }
        }
        Ok(self)
    }
}
