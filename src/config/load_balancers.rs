//! The settings of the service controller.

use std::collections::BTreeMap;

use ipnet::IpNet;
use uuid::Uuid;

use super::Report;
use super::conf::Conf;
use super::nodes::cidr;
use super::placement::Placement;
use super::settings::{KeyErrors, Settings, boolean, duration, id, number};
use crate::naming::legal;

/// Those of the section that no annotation of the same name overrides.
pub const OWN_KEYS: &[&str] = &[
    "enabled",
    "lb-version",
    "lb-provider",
    "internal-lb",
    "create-monitor",
    "monitor-delay",
    "monitor-timeout",
    "monitor-max-retries",
    "monitor-max-retries-down",
    "manage-security-groups",
    "cascade-delete",
    "container-store",
    "enable-ingress-hostname",
    "ingress-hostname-suffix",
    "max-shared-lb",
    "provider-requires-serial-api-calls",
    "trusted-node-cidr",
    "use-octavia",
];

#[derive(Clone, Debug, Default)]
#[expect(clippy::struct_excessive_bools, reason = "they are independent switches")]
pub struct LoadBalancerConfig {
    pub cluster: String,
    pub provider: String,
    pub placement: Placement,
    pub classes: BTreeMap<String, Placement>,
    pub options: Options,
    pub all_internal: bool,
    /// `None` unless `create-monitor` is set.
    pub creates_monitors: Option<bool>,
    pub monitor: MonitorTiming,
    pub manages_security_groups: bool,
    pub cascades: bool,
    pub checks_in_barbican: bool,
    /// If set, a Service with the PROXY protocol shows a hostname with this ending.
    pub ingress_suffix: Option<String>,
    pub max_shared: usize,
    /// The provider can neither create a whole load balancer nor replace a pool's members at once.
    pub is_serial: bool,
    /// A Node outside the project can be a member with a reported address in one of these.
    pub trusted_node_cidrs: Vec<IpNet>,
    /// The keys with an invalid value. Their fields above have the default.
    pub errors: KeyErrors,
}

/// Keys that an annotation of the same name overrides.
#[derive(Clone, Debug, Default)]
pub struct Options {
    pub method: Option<&'static str>,
    pub selector: Selector,
    pub flavor: Option<Uuid>,
    pub zone: Option<String>,
    pub tls_reference: Option<String>,
}

/// The first two are in seconds.
#[derive(Clone, Copy, Debug, Default)]
pub struct MonitorTiming {
    pub delay: u32,
    pub timeout: u32,
    pub max_retries: u32,
    pub max_retries_down: u32,
}

/// Labels that a Node must have, each with its value or with any.
#[derive(Clone, Debug, Default)]
pub struct Selector(pub Vec<(String, Option<String>)>);

impl LoadBalancerConfig {
    pub(super) fn read(conf: &mut Conf, cluster: &str, report: &mut Report) -> Option<Self> {
        let settings = conf.section("LoadBalancer");
        let mut switch = |key, default| settings.parse(key, report, boolean).unwrap_or(default);
        if !switch("enabled", true) {
            return None;
        }
        let suffix = || settings.text("ingress-hostname-suffix").unwrap_or_else(|| "nip.io".into());
        let mut config = Self {
            cluster: cluster.into(),
            provider: settings.text("lb-provider").unwrap_or_else(|| "amphora".into()),
            all_internal: switch("internal-lb", false),
            manages_security_groups: switch("manage-security-groups", false),
            cascades: switch("cascade-delete", true),
            ingress_suffix: switch("enable-ingress-hostname", false).then(suffix),
            is_serial: switch("provider-requires-serial-api-calls", false),
            checks_in_barbican: settings.text("container-store").is_none_or(|store| store == "barbican"),
            creates_monitors: settings.parse("create-monitor", report, boolean),
            placement: Placement::read_section(&settings, report),
            classes: conf
                .classes
                .iter()
                .map(|(name, class)| (name.clone(), Placement::read_section(class, report)))
                .collect(),
            ..Self::default()
        };
        config.read_service_defaults(&settings, report);
        if let Some(setting) = settings.get("trusted-node-cidr") {
            report.not_portable(&setting.origin, "upstream ignores it, and trusts every Node's addresses");
        }
        if let Some(version) = settings.get("lb-version").filter(|version| version.text != "v2") {
            report.error(&version.origin, "can only be v2");
        }
        if let Some(provider) =
            settings.get("lb-provider").filter(|it| it.text == "ovn" && config.options.method.is_none())
        {
            report.not_portable(&provider.origin, "upstream needs `lb-method = SOURCE_IP_PORT` with it");
        }
        Some(config)
    }

    /// Upstream starts with any value of these keys, so an invalid one fails only the Services that use it.
    fn read_service_defaults(&mut self, settings: &Settings, report: &mut Report) {
        report.defer_errors(|report| {
            self.max_shared = settings.parse("max-shared-lb", report, number(0..=usize::MAX)).unwrap_or(2);
            self.monitor = MonitorTiming {
                delay: settings.parse("monitor-delay", report, seconds).unwrap_or(5),
                timeout: settings.parse("monitor-timeout", report, seconds).unwrap_or(3),
                max_retries: settings
                    .parse("monitor-max-retries", report, MonitorTiming::retries)
                    .unwrap_or(1),
                max_retries_down: settings
                    .parse("monitor-max-retries-down", report, MonitorTiming::retries)
                    .unwrap_or(3),
            };
            self.trusted_node_cidrs = settings.list("trusted-node-cidr", report, cidr);
            self.options = Options::default().overridden(settings, report);
        });
        self.errors = settings.select_errors(&report.deferred_errors);
    }
}

impl Options {
    pub const KEYS: &[&str] =
        &["lb-method", "node-selector", "flavor-id", "availability-zone", "default-tls-container-ref"];

    /// An empty value undoes the one here, except for the method.
    pub fn overridden(&self, settings: &Settings, report: &mut Report) -> Self {
        let text =
            |key, own: &Option<String>| if settings.mentions(key) { settings.text(key) } else { own.clone() };
        Self {
            method: settings.parse("lb-method", report, method).or(self.method),
            selector: if settings.mentions("node-selector") {
                // One that cannot be read matches no Node, and so changes no pool.
                let unreadable = || Selector(vec![(String::new(), None)]);
                settings
                    .get("node-selector")
                    .map_or_default(|it| it.parse(report, selector).unwrap_or_else(unreadable))
            } else {
                self.selector.clone()
            },
            flavor: if settings.mentions("flavor-id") {
                settings.parse("flavor-id", report, id)
            } else {
                self.flavor
            },
            zone: text("availability-zone", &self.zone),
            tls_reference: text("default-tls-container-ref", &self.tls_reference),
        }
    }
}

impl MonitorTiming {
    pub fn retries(text: &str) -> Result<u32, String> {
        number(1..=10)(text)
    }
}

fn seconds(text: &str) -> Result<u32, String> {
    let whole = duration(text)?.as_secs().try_into().ok().filter(|&seconds| seconds > 0);
    whole.ok_or_else(|| format!("{text:?} is less than a second"))
}

fn method(text: &str) -> Result<&'static str, String> {
    const METHODS: [&str; 4] = ["ROUND_ROBIN", "LEAST_CONNECTIONS", "SOURCE_IP", "SOURCE_IP_PORT"];
    METHODS
        .into_iter()
        .find(|&method| method == text)
        .ok_or_else(|| format!("{text:?} is not one of {}", METHODS.join(", ")))
}

fn selector(text: &str) -> Result<Selector, String> {
    let requirement = |part: &str| {
        let (key, value) = part.split_once('=').map_or((part, ""), |(key, value)| (key.trim(), value.trim()));
        let is_legal = legal::is_label_value(key.rsplit('/').next()?)
            && (value.is_empty() || legal::is_label_value(value));
        is_legal.then(|| (key.to_owned(), Some(value.to_owned()).filter(|value| !value.is_empty())))
    };
    let parts = text.split(',').map(str::trim).filter(|part| !part.is_empty());
    parts
        .map(requirement)
        .collect::<Option<_>>()
        .map(Selector)
        .ok_or_else(|| format!("{text:?} is not a list of labels such as role=edge,zone"))
}
