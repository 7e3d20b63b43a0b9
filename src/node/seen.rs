//! The record, kept on a Node, of where its server was last seen alive.
//!
//! Every later release must read what any earlier one wrote: add fields, and change none.

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::openstack::Scope;

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Seen {
    pub server: Uuid,
    pub project: Box<str>,
    pub region: Box<str>,
    pub cloud: Box<str>,
}

impl Seen {
    pub fn new(server: Uuid, scope: &Scope) -> Self {
        let Scope { project, region, cloud } = scope.clone();
        Self { server, project: project.into(), region: region.into(), cloud: cloud.into() }
    }

    pub fn scope(&self) -> Scope {
        Scope {
            cloud: self.cloud.to_string(),
            region: self.region.to_string(),
            project: self.project.to_string(),
        }
    }

    /// An unreadable record is none, which can only prevent a deletion.
    pub fn parse(text: &str) -> Option<Self> {
        serde_json::from_str(text).ok()
    }

    pub fn annotation(&self) -> String {
        serde_json::to_string(self).unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stored_format_is_fixed() {
        let stored = r#"{"server":"00000000-0000-0000-0000-000000000001","project":"p","region":"r","cloud":"k:5000"}"#;
        let seen = Seen::new(
            Uuid::from_u128(1),
            &Scope { cloud: "k:5000".into(), region: "r".into(), project: "p".into() },
        );
        assert_eq!(seen.annotation(), stored);
        assert_eq!(Seen::parse(&stored.replace('}', r#","later":1}"#)), Some(seen));
    }
}
