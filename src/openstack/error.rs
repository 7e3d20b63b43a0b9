//! Why the cloud could not tell us something. No error here ever means that a server is gone.
//!
//! The texts end up in Node conditions, so they hold nothing that changes between attempts.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use reqwest::StatusCode;
use serde::Deserialize;
use tokio::time::Instant;

use super::http::MAX_BODY_MIB;
use super::pager::MAX_PAGES;
use crate::transport::root_cause;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Service {
    Keystone,
    Nova,
    Neutron,
    Octavia,
    Barbican,
}

impl fmt::Display for Service {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, formatter)
    }
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot reach {service} at {origin}: {}{}", root_cause(.source.as_ref()), aside(.hint))]
    Unreachable { service: Service, origin: String, source: Arc<reqwest::Error>, hint: Option<String> },
    #[error("{service} at {origin} did not answer within {timeout:?}{}", aside(.hint))]
    TimedOut { service: Service, origin: String, timeout: Duration, hint: Option<String> },
    #[error(transparent)]
    Refused(Arc<Refusal>),
    #[error("the login was refused: {refusal}; {advice}")]
    LoginRefused { refusal: Arc<Refusal>, advice: String },
    #[error("cannot read the answer of {service}: {problem}")]
    Malformed { service: Service, problem: String },
    #[error("an answer of {0} is larger than the limit of {MAX_BODY_MIB} MiB")]
    TooLarge(Service),
    #[error("a list from {0} has more than the limit of {MAX_PAGES} pages")]
    TooManyPages(Service),
    #[error("a list from {0} repeats a page")]
    PageRepeats(Service),
    #[error("{0} lists nothing of what this project is known to have; check the user's roles")]
    Blind(Service),
    #[error("{0}")]
    NoEndpoint(String),
    #[error("Nova cannot reach the cell that holds the server")]
    CellDown,
    /// Nothing was sent, because of an earlier failure.
    #[error("{cause}")]
    Paused { cause: Arc<Error>, until: Instant },
    #[error("the login has changed to another project or region")]
    ScopeChanged,
    #[error("this replica is no longer the leader")]
    NotLeader,
    #[error("the request was abandoned")]
    Abandoned,
}

/// An answer other than 2xx.
#[derive(Debug, thiserror::Error)]
pub struct Refusal {
    pub service: Service,
    pub origin: String,
    /// Where a redirect that was not followed leads.
    pub redirect: Option<String>,
    pub status: StatusCode,
    /// Present if the body is in the service's own error format, as a proxy's is not.
    pub fault: Option<Fault>,
    pub retry_after: Option<Duration>,
}

impl fmt::Display for Refusal {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { service, origin, status, .. } = self;
        match &self.fault {
            Some(fault) if fault.message.is_empty() => write!(formatter, "{service} answered {status}"),
            Some(fault) => write!(formatter, "{service} answered {status} ({})", fault.message),
            None => {
                write!(formatter, "{origin}, the address of {service}, answered {status}")?;
                let advise = |to| {
                    write!(formatter, ", which leads to {to}; put that address in `auth-url` or the catalog")
                };
                self.redirect.iter().try_for_each(advise)
            }
        }
    }
}

#[derive(Debug, PartialEq, Eq)]
pub struct Fault {
    /// Such as `itemNotFound` or `PortNotFound`.
    pub kind: String,
    pub message: String,
}

impl Fault {
    pub(super) fn parse(service: Service, body: &[u8], secret: &str) -> Option<Self> {
        #[derive(Deserialize)]
        struct Detail {
            message: String,
            #[serde(rename = "type")]
            kind: Option<String>,
        }

        #[derive(Deserialize)]
        struct Flat {
            #[serde(alias = "title")]
            faultcode: String,
            #[serde(alias = "description")]
            faultstring: String,
        }
        let (kind, text) = if matches!(service, Service::Octavia | Service::Barbican) {
            serde_json::from_slice(body)
                .map(|Flat { faultcode, faultstring }| (faultcode, faultstring))
                .ok()?
        } else {
            let (key, detail) = serde_json::from_slice::<BTreeMap<String, Detail>>(body).ok()?.pop_first()?;
            let kind = match (service, key.as_str()) {
                (Service::Neutron, "NeutronError") => detail.kind?,
                (Service::Keystone, "error") => key,
                (Service::Nova, name) if !matches!(name, "error" | "NeutronError") => key,
                _ => return None,
            };
            (kind, detail.message)
        };
        // Some errors echo the request.
        let text = if text.contains(secret) { "" } else { &text };
        Some(Self { kind, message: abridged(text.split(char::is_control).next().unwrap_or_default()) })
    }
}

/// Keeps both ends, since Neutron quotes the whole request before it gives the reason.
fn abridged(line: &str) -> String {
    const END: usize = 120;
    if line.len() <= 2 * END {
        return line.into();
    }
    let (head, tail) = (line.floor_char_boundary(END), line.ceil_char_boundary(line.len() - END));
    format!("{} ... {}", line.split_at(head).0, line.split_at(tail).1)
}

impl Error {
    pub(super) fn malformed(service: Service, problem: impl fmt::Display) -> Self {
        Self::Malformed { service, problem: problem.to_string() }
    }

    pub(super) fn refusal(&self) -> Option<&Refusal> {
        match self {
            Self::Refused(refusal) | Self::LoginRefused { refusal, .. } => Some(refusal),
            _ => None,
        }
    }

    /// The fault, if the service itself answered this request with `status`.
    pub(super) fn fault(&self, service: Service, status: StatusCode) -> Option<&Fault> {
        let refusal = self.refusal().filter(|refusal| refusal.service == service && refusal.status == status);
        refusal?.fault.as_ref()
    }

    /// Whether a working service considered the request and said no.
    pub(super) fn is_an_answer(&self) -> bool {
        self.refusal().is_some_and(|refusal| {
            // These two say 403 of another project's resource or a full quota, and 501 of a provider's limit.
            let is_about_the_request = matches!(refusal.service, Service::Octavia | Service::Barbican);
            match refusal.status.as_u16() {
                400 | 404 | 406 | 409 | 412 => refusal.fault.is_some(),
                403 | 501 => refusal.fault.is_some() && is_about_the_request,
                _ => false,
            }
        })
    }

    pub(super) fn is_unauthorised(&self) -> bool {
        self.refusal().is_some_and(|refusal| refusal.status == StatusCode::UNAUTHORIZED)
    }

    /// By a policy, or by an access rule of an application credential, which looks like a bad token.
    pub(super) fn is_denied(&self) -> bool {
        self.is_forbidden()
            || matches!(self, Self::Refused(_))
                && self.is_unauthorised()
                && self.service() != Some(Service::Keystone)
    }

    /// Whether the service will not do this, as opposed to being unable to do anything.
    pub fn is_rejection(&self) -> bool {
        self.is_an_answer() || self.is_forbidden() || self.is_request_too_large()
    }

    /// A middleware or a gateway responds with 413, so the body is not in the service's format.
    pub fn is_request_too_large(&self) -> bool {
        matches!(self, Self::Refused(refusal) if refusal.status == StatusCode::PAYLOAD_TOO_LARGE)
    }

    pub fn is_forbidden(&self) -> bool {
        self.own_fault(StatusCode::FORBIDDEN).is_some()
    }

    pub fn is_about_something_gone(&self) -> bool {
        self.own_fault(StatusCode::NOT_FOUND).is_some()
    }

    /// Whether another write came first, so that a new reading may well succeed.
    pub fn is_overtaken(&self) -> bool {
        // Only the text tells these from Octavia's lasting conflicts. A pool is "immutable" while in ERROR.
        let is_busy = |Fault { message, .. }: &Fault| {
            ["immutable", "Invalid state"].iter().any(|words| message.contains(words))
                && !message.starts_with("Pool ")
        };
        self.own_fault(StatusCode::PRECONDITION_FAILED).is_some()
            || self.fault(Service::Octavia, StatusCode::CONFLICT).is_some_and(is_busy)
    }

    fn own_fault(&self, status: StatusCode) -> Option<&Fault> {
        self.refusal()
            .filter(|refusal| refusal.status == status && refusal.service != Service::Keystone)?
            .fault
            .as_ref()
    }

    /// The one that failed, if any did.
    pub fn service(&self) -> Option<Service> {
        match self {
            Self::Unreachable { service, .. }
            | Self::TimedOut { service, .. }
            | Self::Malformed { service, .. } => Some(*service),
            Self::Paused { cause, .. } => cause.service(),
            other => other.refusal().map(|refusal| refusal.service),
        }
    }

    /// Whether the same request may well succeed in a moment.
    pub(super) fn is_passing(&self) -> bool {
        let busy = |refusal: &Refusal| {
            refusal.status.is_server_error() || refusal.status == StatusCode::TOO_MANY_REQUESTS
        };
        matches!(self, Self::Unreachable { .. }) || self.refusal().is_some_and(busy)
    }

    /// Whether the service may have moved, so that the catalog is worth reading again.
    pub(super) fn suggests_a_move(&self) -> bool {
        let from_a_stranger = |refusal: &Refusal| {
            refusal.fault.is_none() && matches!(refusal.status.as_u16(), 300..=399 | 404 | 410 | 502..=504)
        };
        matches!(self, Self::Unreachable { .. } | Self::TimedOut { .. } | Self::NoEndpoint(_))
            || self.refusal().is_some_and(from_a_stranger)
    }

    /// When requests will next be let through, if this one was not.
    pub fn paused_until(&self) -> Option<Instant> {
        match self {
            Self::Paused { until, .. } => Some(*until),
            _ => None,
        }
    }
}

#[expect(clippy::ref_option, reason = "thiserror passes fields by reference")]
fn aside(hint: &Option<String>) -> String {
    hint.as_ref().map_or_default(|hint| format!("; {hint}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_services_own_format_is_a_fault() {
        let kind =
            |service, body: &str| Fault::parse(service, body.as_bytes(), "s3cret").map(|fault| fault.kind);
        let nova = r#"{"itemNotFound": {"code": 404, "message": "Instance x could not be found."}}"#;
        let neutron = r#"{"NeutronError": {"type": "PortNotFound", "message": "gone", "detail": ""}}"#;
        assert_eq!(kind(Service::Nova, nova).as_deref(), Some("itemNotFound"));
        assert_eq!(kind(Service::Neutron, neutron).as_deref(), Some("PortNotFound"));
        assert_eq!(kind(Service::Neutron, nova), None);
        for body in [
            neutron,
            "<html>404</html>",
            "{}",
            r#"{"message": "no", "code": "404 Not Found"}"#,
            r#"{"error": {"message": "no"}}"#,
        ] {
            assert_eq!(kind(Service::Nova, body), None, "{body}");
        }
    }

    #[test]
    fn a_long_message_keeps_the_reason_at_its_end() {
        let text = format!(
            "Invalid format for routes: {}, the nexthop is not connected\nTraceback",
            "é".repeat(999)
        );
        let body =
            serde_json::json!({"NeutronError": {"type": "InvalidRoutes", "message": text}}).to_string();
        let message = Fault::parse(Service::Neutron, body.as_bytes(), "s3cret").unwrap().message;
        assert!(message.len() < 250 && message.starts_with("Invalid") && message.ends_with("not connected"));
    }

    #[test]
    fn a_message_that_echoes_the_secret_is_dropped() {
        let body = br#"{"error": {"message": "Could not find token: s3cret."}}"#;
        assert_eq!(Fault::parse(Service::Keystone, body, "s3cret").unwrap().message, "");
    }
}
