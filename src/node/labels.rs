//! A Node's labels, from its server. Every value that leaves here is legal.

use std::collections::BTreeMap;

use super::keys;
use super::view::NodeView;
use crate::config::NodeConfig;
use crate::naming::legal::{is_label_value, label_value};
use crate::openstack::{Flavor, Server};

/// The labels to set, or with no value, to remove.
pub type Changes = BTreeMap<String, Option<String>>;

/// A Node's labels as text, since every Node has them. No key or value can hold `,` or `=`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Labels(
    /// The values of the fixed keys and then each other `key=value`, with commas between.
    Box<str>,
);

impl Labels {
    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        let fixed = self.0.split(',').zip(keys::fixed_labels()).filter(|(value, _)| !value.is_empty());
        fixed
            .map(|(value, key)| (key, value))
            .chain(self.0.split(',').filter_map(|label| label.split_once('=')))
    }
}

impl From<BTreeMap<String, String>> for Labels {
    fn from(mut all: BTreeMap<String, String>) -> Self {
        let mut parts: Vec<_> = keys::fixed_labels().map(|key| all.remove(key).unwrap_or_default()).collect();
        parts.extend(all.iter().map(|(key, value)| format!("{key}={value}")));
        Self(parts.join(",").into())
    }
}

pub fn changes(node: &NodeView, server: &Server, config: &NodeConfig) -> Changes {
    let mut wanted = Changes::new();
    let region = config.region.clone().unwrap_or_default();
    for ([stable, beta], value) in [
        (keys::INSTANCE_TYPE, instance_type(&server.flavor)),
        (keys::ZONE, label_value(&server.zone)),
        (keys::REGION, region),
    ] {
        if !value.is_empty() {
            wanted.extend([stable, beta].map(|key| (key.to_owned(), Some(value.clone()))));
        } else if let (None, Some(known)) = (node.label(stable), node.label(beta)) {
            wanted.insert(stable.to_owned(), Some(known.to_owned()));
        }
    }
    let host = label_value(&server.host_id);
    if !host.is_empty() {
        wanted.insert(keys::HOST_ID.to_owned(), Some(host));
    }
    let mirrored = node.labels.iter().filter(|(key, _)| key.starts_with(keys::METADATA_PREFIX));
    wanted.extend(mirrored.map(|(key, _)| (key.to_owned(), None)));
    for key in &config.metadata_keys {
        wanted.insert(format!("{}{key}", keys::METADATA_PREFIX), server.metadata(key).map(label_value));
    }
    wanted.retain(|key, value| node.label(key) != value.as_deref());
    wanted
}

/// As `kubectl label` takes them.
pub fn describe(changes: &Changes) -> Option<String> {
    let words = changes.iter().map(|(key, value)| {
        value.as_ref().map_or_else(|| format!("{key}-"), |value| format!("{key}={value}"))
    });
    words.reduce(|all, word| format!("{all} {word}"))
}

/// The name, or else the ID, as upstream. Where upstream has no legal value, the nearest one.
fn instance_type(flavor: &Flavor) -> String {
    let candidates = || [&flavor.name, &flavor.id].into_iter().flatten();
    let legal = candidates().find(|text| is_label_value(text)).cloned();
    legal
        .or_else(|| candidates().map(|text| label_value(text)).find(|value| !value.is_empty()))
        .unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn flavor(name: &str, id: &str) -> Flavor {
        Flavor { id: Some(id.into()), name: Some(name.into()) }
    }

    fn labelled(labels: &[(&'static str, &str)]) -> NodeView {
        NodeView {
            labels: labels
                .iter()
                .map(|&(key, value)| (key.into(), value.into()))
                .collect::<BTreeMap<_, _>>()
                .into(),
            ..NodeView::default()
        }
    }

    #[test]
    fn an_illegal_flavor_name_gives_way_to_the_id() {
        assert_eq!(instance_type(&flavor("m1.small", "42")), "m1.small");
        assert_eq!(instance_type(&flavor("2 vCPU / 4 GB", "42")), "42");
        assert_eq!(instance_type(&flavor("2 vCPU / 4 GB", "a b")), "2-vCPU-4-GB");
    }

    #[test]
    fn an_unknown_value_replaces_nothing() {
        let node = labelled(&[
            (keys::ZONE[0], "az-a"),
            (keys::ZONE[1], "az-a"),
            (keys::HOST_ID, "h"),
            (keys::INSTANCE_TYPE[0], "m1"),
        ]);
        assert_eq!(changes(&node, &Server::default(), &NodeConfig::default()), Changes::new());
    }

    #[test]
    fn a_beta_label_fills_only_a_missing_stable_one() {
        let node =
            labelled(&[(keys::ZONE[1], "old"), (keys::REGION[0], "corrected"), (keys::REGION[1], "old")]);
        let expected = Changes::from([(keys::ZONE[0].into(), Some("old".into()))]);
        assert_eq!(changes(&node, &Server::default(), &NodeConfig::default()), expected);
    }

    #[test]
    fn mirrored_metadata_comes_and_goes_with_its_key() {
        let node = labelled(&[
            ("metadata.node.openstack.org/gone", "x"),
            ("metadata.node.openstack.org/unlisted", "x"),
        ]);
        let metadata = ["role", "unlisted"].map(|key| (key.into(), "db primary".into())).into();
        let config = NodeConfig {
            metadata_keys: vec!["role".into(), "gone".into(), "never".into()],
            ..NodeConfig::default()
        };
        let expected = [("gone", None), ("role", Some("db-primary".into())), ("unlisted", None)];
        let expected =
            Changes::from(expected.map(|(key, value)| (format!("{}{key}", keys::METADATA_PREFIX), value)));
        assert_eq!(changes(&node, &Server { metadata, ..Server::default() }, &config), expected);
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        /// The pattern is the one in the API server's own error message.
        #[test]
        fn any_flavor_or_zone_gives_legal_labels(texts in prop::array::uniform4("([-_.aZ0]|(?s:.)){0,90}")) {
            static LEGAL: std::sync::LazyLock<regex::Regex> =
                std::sync::LazyLock::new(|| regex::Regex::new("^([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9]$").unwrap());
            let [name, id, zone, host_id] = texts;
            let usable = |text: &str| text.contains(|c: char| c.is_ascii_alphanumeric());
            let server = Server { flavor: flavor(&name, &id), zone: zone.clone(), host_id, ..Server::default() };
            let labels = changes(&NodeView::default(), &server, &NodeConfig::default());
            prop_assert!(labels.values().flatten().all(|value| value.len() <= 63 && LEGAL.is_match(value)));
            prop_assert_eq!(labels.contains_key(keys::ZONE[0]), usable(&zone));
            prop_assert_eq!(labels.contains_key(keys::INSTANCE_TYPE[0]), usable(&name) || usable(&id));
        }
    }
}
