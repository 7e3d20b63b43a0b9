//! `spec.providerID`: `openstack://[region]/<uuid>`.

use uuid::Uuid;
use uuid::fmt::Hyphenated;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ProviderId {
    Ours(Uuid),
    /// Another provider's, or another region's.
    Foreign,
    Invalid,
}

impl ProviderId {
    pub fn parse(text: &str, our_region: Option<&str>) -> Self {
        let rest = match text.split_once("://") {
            Some(("openstack", rest)) => rest,
            Some(_) => return Self::Foreign,
            None => text,
        };
        match rest.split_once('/').map(|(region, id)| (region, instance_id(id))) {
            Some((region, Some(id))) if region.is_empty() || Some(region) == our_region => Self::Ours(id),
            Some((_, Some(_))) => Self::Foreign,
            _ => Self::Invalid,
        }
    }

    /// Whether `text` has OpenStack's scheme, or none.
    pub fn is_openstack(text: &str) -> bool {
        text.split_once("://").is_none_or(|(scheme, _)| scheme == "openstack")
    }

    /// The region in `text`, if that is a provider ID of this server.
    pub fn region_with(text: &str, id: Uuid) -> Option<&str> {
        let (region, server) = text.strip_prefix("openstack://")?.split_once('/')?;
        (instance_id(server)? == id).then_some(region)
    }

    pub fn format(id: Uuid, region: Option<&str>) -> String {
        format!("openstack://{}/{id}", region.unwrap_or_default())
    }
}

/// Only the form with hyphens. A `systemUUID` without them is `/etc/machine-id`, which a cloned
/// image may have kept from the server that it was made on.
pub fn instance_id(text: &str) -> Option<Uuid> {
    text.parse().ok().map(Hyphenated::into_uuid)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_form_that_upstream_reads_is_read() {
        let id = Uuid::from_u128(0xabc);
        for (text, expected) in [
            (format!("openstack:///{id}"), ProviderId::Ours(id)),
            (format!("openstack:///{id:X}"), ProviderId::Ours(id)),
            (format!("openstack://east/{id}"), ProviderId::Ours(id)),
            (format!("/{id}"), ProviderId::Ours(id)),
            (format!("east/{id}"), ProviderId::Ours(id)),
            (format!("openstack://west/{id}"), ProviderId::Foreign),
            ("aws:///eu-west-1a/i-0123".into(), ProviderId::Foreign),
            (id.to_string(), ProviderId::Invalid),
            (format!("openstack://{id}"), ProviderId::Invalid),
            (format!("openstack:///{}", id.simple()), ProviderId::Invalid),
            (format!("openstack:///{id}/../x"), ProviderId::Invalid),
            ("openstack:///detail".into(), ProviderId::Invalid),
            ("openstack:///".into(), ProviderId::Invalid),
        ] {
            assert_eq!(ProviderId::parse(&text, Some("east")), expected, "{text}");
        }
    }
}
