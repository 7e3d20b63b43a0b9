//! The sections and keys of cloud.conf.

use std::collections::BTreeMap;
use std::path::Path;

use super::gcfg::{self, Entry};
use super::load_balancers::{self, Options};
use super::placement::Placement;
use super::report::{Report, nearest};
use super::settings::{Setting, Settings};

const GLOBAL: &[&str] = &[
    "auth-url",
    "username",
    "user-id",
    "password",
    "tenant-id",
    "tenant-name",
    "project-id",
    "project-name",
    "domain-id",
    "domain-name",
    "user-domain-id",
    "user-domain-name",
    "tenant-domain-id",
    "tenant-domain-name",
    "project-domain-id",
    "project-domain-name",
    "application-credential-id",
    "application-credential-name",
    "application-credential-secret",
    "trust-id",
    "trustee-id",
    "trustee-password",
    "token",
    "region",
    "os-endpoint-type",
    "ca-file",
    "CAFileContents",
    "cert-file",
    "key-file",
    "tls-insecure",
    "use-clouds",
    "clouds-file",
    "cloud",
];

const NETWORKING: &[&str] = &[
    "ipv6-support-disabled",
    "public-network-name",
    "internal-network-name",
    "address-sort-order",
    "public-network-id",
    "internal-network-id",
    "exclude-cidr",
];

const CLASS: &str = "LoadBalancerClass";

pub struct Section {
    name: &'static str,
    groups: &'static [&'static [&'static str]],
}

pub const SECTIONS: &[Section] = &[
    Section { name: "Global", groups: &[GLOBAL] },
    Section { name: "Networking", groups: &[NETWORKING] },
    Section { name: "Metadata", groups: &[&["search-order", "request-timeout"]] },
    Section { name: "NodeName", groups: &[&["source", "enforce", "domain"]] },
    Section { name: "NodeLabels", groups: &[&["metadata-key"]] },
    Section { name: "Route", groups: &[&["router-id"]] },
    Section { name: "LoadBalancer", groups: &[load_balancers::OWN_KEYS, Options::KEYS, Placement::KEYS] },
    Section { name: CLASS, groups: &[Placement::KEYS] },
];

impl Section {
    pub fn keys(&self) -> impl Iterator<Item = &'static str> {
        self.groups.iter().copied().flatten().copied()
    }

    fn key(&self, spelled: &str) -> Option<&'static str> {
        self.keys().find(|key| key.eq_ignore_ascii_case(spelled))
    }
}

/// Read by other programs that share the file.
const OTHER_SECTIONS: &[&str] = &["BlockStorage", "KeyManager"];

/// Written bare, these are true.
const BOOLEANS: &[&str] = &[
    "use-clouds",
    "ipv6-support-disabled",
    "enabled",
    "internal-lb",
    "create-monitor",
    "manage-security-groups",
    "cascade-delete",
    "enable-ingress-hostname",
    "provider-requires-serial-api-calls",
];

/// Repeated, these append. Written bare, they are emptied.
const LISTS: &[&str] = &[
    "public-network-name",
    "internal-network-name",
    "public-network-id",
    "internal-network-id",
    "exclude-cidr",
    "domain",
    "metadata-key",
    "trusted-node-cidr",
];

#[derive(Default)]
pub struct Conf {
    sections: BTreeMap<&'static str, Settings>,
    pub classes: BTreeMap<String, Settings>,
}

impl Conf {
    /// Sections whose name starts with one of `unused` are not looked at.
    pub fn parse(path: &Path, text: &str, unused: &[&str], report: &mut Report) -> Self {
        let place = |line| format!("{}:{line}", path.display());
        let (sections, errors) = gcfg::parse(text);
        // A file of the wrong kind has the same error on every line.
        for run in errors.chunk_by(|a, b| a.1 == b.1) {
            match run {
                [(first, error), _, _, .., (last, _)] => {
                    report.error(place(*first), format!("{error} (and more like it, to line {last})"));
                }
                _ => run.iter().for_each(|(line, error)| report.error(place(*line), error)),
            }
        }
        let mut conf = Self::default();
        // `[Global "name"]` is the Cinder CSI driver's way to list further clouds.
        for section in sections
            .into_iter()
            .filter(|s| !s.name.is_empty() && (s.subsection.is_none() || s.name.eq_ignore_ascii_case(CLASS)))
        {
            let is_named = |name: &str| name.eq_ignore_ascii_case(&section.name);
            if let Some(known @ &Section { name, .. }) = SECTIONS.iter().find(|known| is_named(known.name)) {
                let settings = match section.subsection {
                    _ if unused.iter().any(|unused| name.starts_with(unused)) => continue,
                    Some(class) => conf.classes.entry(class).or_default(),
                    None if name == CLASS => {
                        report.warn(
                            place(section.line),
                            format!("a class with no name is ignored; write [{CLASS} \"name\"]"),
                        );
                        continue;
                    }
                    None => conf.sections.entry(name).or_default(),
                };
                for entry in section.entries {
                    store(settings, known, &place(entry.line), entry, report);
                }
            } else if !OTHER_SECTIONS.iter().any(|name| is_named(name)) {
                let known = SECTIONS.iter().map(|known| known.name).chain(OTHER_SECTIONS.iter().copied());
                // Only a near miss is reported: any other section may be another program's.
                if let Some((name, true)) = nearest(&section.name, known) {
                    let message =
                        format!("unknown section [{}] is ignored; did you mean [{name}]?", section.name);
                    report.warn(place(section.line), message);
                }
            }
        }
        conf
    }

    pub fn section(&mut self, name: &str) -> Settings {
        self.sections.remove(name).unwrap_or_default()
    }
}

fn store(settings: &mut Settings, section: &Section, place: &str, entry: Entry, report: &mut Report) {
    let spelled = entry.key.replace('_', "-");
    let Some(key) = section.key(&spelled) else {
        return report.warn(place, unknown_key(&entry, &spelled, section));
    };
    let origin = format!("{place}: {key}");
    if spelled != entry.key {
        report.not_portable(&origin, "upstream rejects a key spelled with `_`");
    }
    // Upstream no longer has this key, so it accepts any value.
    if key == "use-octavia" {
        return;
    }
    let is_boolean = BOOLEANS.contains(&key);
    match entry.value {
        Some(value) if value.text.is_empty() && is_boolean => report.error(origin, "needs true or false"),
        Some(value) => settings.push(key, Setting { text: value.text, origin, cut: value.cut }),
        None if is_boolean => settings.push(key, Setting { text: "true".into(), origin, cut: false }),
        None if LISTS.contains(&key) => settings.clear(key),
        None => report.error(origin, "needs `=` and a value"),
    }
}

fn unknown_key(entry: &Entry, spelled: &str, section: &Section) -> String {
    if let Some(Section { name, .. }) = SECTIONS.iter().find(|home| home.key(spelled).is_some()) {
        return format!("`{}` is ignored here; it belongs in [{name}]", entry.key);
    }
    // The second line of a wrapped secret also parses as a key, so name only what looks like one.
    let has_value = entry.value.as_ref().is_some_and(|value| !value.text.trim_matches('=').is_empty());
    let looks_like_a_key = has_value && spelled.bytes().all(|b| b.is_ascii_lowercase() || b == b'-');
    match nearest(spelled, section.keys()) {
        Some((key, close)) if looks_like_a_key || (close && has_value) => {
            format!("unknown key `{}` is ignored; the nearest is `{key}`", entry.key)
        }
        _ => "this line sets no known key and is ignored; a value must stay on one line".into(),
    }
}
