//! The annotations of a Service. They are read as cloud.conf's keys are, by the same code.

use std::collections::BTreeMap;

use crate::config::load_balancers::Options;
use crate::config::placement::Placement;
use crate::config::settings::{Setting, Settings};
use crate::config::{Report, nearest};

const PREFIX: &str = "loadbalancer.openstack.org/";

pub const ID: &str = "loadbalancer.openstack.org/load-balancer-id";
pub const ADDRESS: &str = "loadbalancer.openstack.org/load-balancer-address";
pub const INTERNAL: &str = "service.beta.kubernetes.io/openstack-internal-load-balancer";
pub const SOURCE_RANGES: &str = "service.beta.kubernetes.io/load-balancer-source-ranges";
pub const RECLAIM: &str = "node.openstack.org/reclaim-load-balancer";

const IN_FULL: [&str; 5] = [ID, ADDRESS, INTERNAL, SOURCE_RANGES, RECLAIM];

/// Those that are no key of cloud.conf, without the prefix.
const OWN: &[&str] = &[
    "class",
    "port-id",
    "keep-floatingip",
    "enable-health-monitor",
    "health-monitor-delay",
    "health-monitor-timeout",
    "health-monitor-max-retries",
    "health-monitor-max-retries-down",
    "connection-limit",
    "timeout-client-data",
    "timeout-member-connect",
    "timeout-member-data",
    "timeout-tcp-inspect",
    "x-forwarded-for",
    "proxy-protocol",
    "hostname",
];

/// Every annotation that is read, with the prefix left off where it is the usual one.
pub fn all() -> impl Iterator<Item = &'static str> {
    [Placement::KEYS, Options::KEYS, OWN].into_iter().flatten().copied().chain(IN_FULL.map(short))
}

fn short(key: &str) -> &str {
    key.strip_prefix(PREFIX).unwrap_or(key)
}

pub fn may_be_ours(key: &str) -> bool {
    key.starts_with(PREFIX) || IN_FULL.contains(&key)
}

/// Under the names that `all` gives.
pub fn read(annotations: &BTreeMap<String, String>, report: &mut Report) -> Settings {
    let mut settings = Settings::default();
    for (key, text) in annotations {
        let origin = format!("the annotation {key}");
        if let Some(known) = all().find(|&known| known == short(key)) {
            // An event is no place for a quarter of a megabyte.
            const LONGEST: usize = 16 * 1024;
            if text.len() > LONGEST {
                report.error(origin, "is longer than 16 KiB");
            } else {
                settings.push(known, Setting { text: text.clone(), origin, cut: false });
            }
        } else {
            let close = nearest(short(key), all()).filter(|(_, is_close)| *is_close);
            let hint = close.map_or_default(|(known, _)| format!("; the nearest is {known}"));
            report.warn(origin, format!("is unknown, and is ignored{hint}"));
        }
    }
    settings
}

/// Upstream takes anything else for the default, so `True` cannot be given a meaning now.
pub fn switch(text: &str) -> Result<bool, String> {
    text.parse().map_err(|_| format!("{text:?} is not exactly true or false"))
}
