//! The settings that shape a Node: its addresses, labels and name.

use clap::ValueEnum;
use ipnet::IpNet;
use uuid::Uuid;

use super::conf::Conf;
use super::settings::{Settings, boolean};
use super::{Environment, Report};
use crate::naming::{Policy, Source, legal};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct NodeConfig {
    pub networking: Networking,
    pub names: Policy,
    pub enforce: Enforce,
    /// Keys of the server's metadata to mirror as labels.
    pub metadata_keys: Vec<String>,
    pub region: Option<String>,
    /// Whether the provider IDs that we write name the region.
    pub regional_provider_ids: bool,
}

/// What happens to a new Node whose name is not the cloud's.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum)]
pub enum Enforce {
    #[default]
    Hold,
    Warn,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Networking {
    pub ipv6_disabled: bool,
    pub public: Networks,
    pub internal: Networks,
    pub excluded: Vec<IpNet>,
    pub sort_order: Vec<IpNet>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Networks {
    pub names: Vec<String>,
    pub ids: Vec<Uuid>,
}

impl Networks {
    pub fn is_empty(&self) -> bool {
        self.names.is_empty() && self.ids.is_empty()
    }
}

impl NodeConfig {
    pub(super) fn read(
        conf: &mut Conf,
        region: Option<String>,
        environment: &Environment,
        report: &mut Report,
    ) -> Self {
        let naming = conf.section("NodeName");
        let source = naming.parse("source", report, choice).unwrap_or_default();
        let enforce = naming.parse("enforce", report, choice).unwrap_or_default();
        let domains = naming.list("domain", report, legal::domain);
        if let Some(domain) = naming.get("domain").filter(|_| source != Source::Fqdn) {
            report.warn(&domain.origin, "has no effect without `source = fqdn`");
        }
        if let Some(setting) = naming.get("source").filter(|_| source != Source::Hostname) {
            report.not_portable(
                &setting.origin,
                "upstream finds such Nodes only by their kubelet's provider ID",
            );
        }
        let labels = conf.section("NodeLabels");
        if let Some(key) = labels.get("metadata-key") {
            report.not_portable(&key.origin, "upstream ignores it");
        }
        Self {
            networking: Networking::read(&conf.section("Networking"), report),
            names: Policy { source, domains },
            enforce,
            metadata_keys: labels.list("metadata-key", report, metadata_key),
            region,
            regional_provider_ids: environment.get("OS_CCM_REGIONAL") == Some("true"),
        }
    }
}

impl Networking {
    fn read(settings: &Settings, report: &mut Report) -> Self {
        for key in ["public-network-id", "internal-network-id", "exclude-cidr"] {
            if let Some(setting) = settings.get(key) {
                report
                    .not_portable(&setting.origin, "upstream ignores it, and would publish other addresses");
            }
        }
        let mut networks = |kind: &str| Networks {
            names: settings.list(&format!("{kind}-network-name"), report, |name| Ok::<_, !>(name.to_owned())),
            ids: settings.list(&format!("{kind}-network-id"), report, |id| {
                id.parse().map_err(|_| format!("{id:?} is not a UUID; repeat the key for each network"))
            }),
        };
        let (public, internal) = (networks("public"), networks("internal"));
        let mut sort_order = Vec::new();
        if let Some(setting) = settings.get("address-sort-order") {
            for word in setting.text.split([',', ' ', '\t']).filter(|word| !word.is_empty()) {
                match cidr(word) {
                    Ok(cidr) => sort_order.push(cidr),
                    Err(problem) => report.warn(&setting.origin, format!("{problem}, and is skipped")),
                }
            }
        }
        Self {
            ipv6_disabled: settings.parse("ipv6-support-disabled", report, boolean) == Some(true),
            public,
            internal,
            excluded: settings.list("exclude-cidr", report, cidr),
            sort_order,
        }
    }
}

pub(super) fn cidr(text: &str) -> Result<IpNet, String> {
    text.parse().map_err(|_| format!("{text:?} is not one CIDR such as 10.0.0.0/24"))
}

fn metadata_key(text: &str) -> Result<String, String> {
    if legal::is_label_value(text) {
        return Ok(text.to_owned());
    }
    Err(format!(
        "{text:?} cannot name a label, which allows up to 63 letters, digits and inner `-`, `_` or `.`"
    ))
}

fn choice<T: ValueEnum>(text: &str) -> Result<T, String> {
    T::from_str(text, true).map_err(|_| {
        let values = T::value_variants().iter().filter_map(T::to_possible_value);
        let names: Vec<_> = values.map(|value| value.get_name().to_owned()).collect();
        format!("{text:?} is not one of {}", names.join(", "))
    })
}
