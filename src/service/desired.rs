//! What a Service asks for, from its spec, its annotations, its class and cloud.conf.

use std::collections::BTreeSet;
use std::net::IpAddr;

use ipnet::IpNet;
use uuid::Uuid;

use super::annotations::{self, switch};
use super::names::Names;
use super::placement::select_placement;
use super::targets::{self, Target};
use super::view::ServiceView;
use crate::config::load_balancers::{MonitorTiming, Options};
use crate::config::placement::Placement;
use crate::config::settings::{KeyErrors, Settings, id, number};
use crate::config::{LoadBalancerConfig, Report};
use crate::naming::legal;
use crate::node::Machine;

/// Octavia's limit, in milliseconds.
const LONGEST_TIMEOUT: u32 = 24 * 24 * 3_600_000;

#[derive(Debug, Default)]
pub struct Desired {
    pub names: Names,
    pub targets: Vec<Target>,
    pub placement: Placement,
    pub options: Options,
    pub vip_port: Option<Uuid>,
    pub requested_ip: Option<IpAddr>,
    pub is_internal: bool,
    pub keeps_floating_ip: bool,
    /// If empty, anyone.
    pub source_ranges: BTreeSet<IpNet>,
    pub monitor_policy: MonitorPolicy,
    pub monitor_timing: MonitorTiming,
    pub connection_limit: i32,
    /// Client data, member connect, member data and TCP inspect, where they are annotated.
    pub timeouts: [Option<u32>; 4],
    pub forwards_for: bool,
    /// The protocol of the pools.
    pub proxy_protocol: Option<&'static str>,
    pub hostname: Option<String>,
    pub reclaims: Option<Uuid>,
    /// While it has errors, the values above cannot be trusted.
    pub report: Report,
    /// Invalid values of cloud.conf that only creating the load balancer would use.
    pub creation_errors: Vec<String>,
    /// Invalid values of cloud.conf that only allocating a floating IP would use.
    pub allocation_errors: Vec<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum MonitorPolicy {
    #[default]
    Disabled,
    /// The annotation or `create-monitor` is true.
    Required,
    /// `externalTrafficPolicy: Local`, with neither set. A new pool gets a monitor, and an existing monitor stays.
    Automatic,
    /// `externalTrafficPolicy: Local`, with `create-monitor = false`. An existing monitor stays.
    KeepExisting,
}

impl Desired {
    pub fn new(service: &ServiceView, config: &LoadBalancerConfig, machines: &[Machine]) -> Self {
        let mut collected = Report::default();
        let report = &mut collected;
        let given = annotations::read(&service.annotations, report);
        given.parse("load-balancer-id", report, id);
        let internal = given.parse(annotations::INTERNAL, report, switch);
        if config.all_internal && internal == Some(false) {
            report.warn(
                format!("the annotation {}", annotations::INTERNAL),
                "is overruled by `internal-lb` in cloud.conf",
            );
        }
        let is_internal = config.all_internal || internal == Some(true);
        let options = config.options.overridden(&given, report);
        let forwards_for = given.parse("x-forwarded-for", report, switch) == Some(true);
        let proxy_protocol = given.parse("proxy-protocol", report, proxy_protocol).flatten();
        if forwards_for && proxy_protocol.is_some() {
            report.error("the annotations x-forwarded-for and proxy-protocol", "cannot be used together");
        }
        let requested_ip = service.requested_ip.as_ref().and_then(|text| {
            report.accept(
                "spec.loadBalancerIP",
                text.parse().map_err(|_| format!("{:?} is not an IP address", format!("{text:.60}"))),
            )
        });
        if service.families.len() > 1 {
            report.not_portable("spec.ipFamilies", "upstream serves only the first");
        }
        let (placement, placement_errors) = select_placement(&given, config, is_internal, report);
        let mut desired = Self {
            names: Names::new(&config.cluster, service),
            targets: targets::select(machines, &options.selector, &config.trusted_node_cidrs),
            placement,
            vip_port: given.parse("port-id", report, id),
            // A value that cannot be read must not cost the address.
            keeps_floating_ip: given
                .get("keep-floatingip")
                .is_some_and(|keep| keep.parse(report, switch) != Some(false)),
            source_ranges: source_ranges(service, &given, report),
            monitor_policy: select_monitor_policy(service, &given, config, report),
            monitor_timing: read_monitor_timing(&given, config.monitor, report),
            connection_limit: given.parse("connection-limit", report, number(-1..=i32::MAX)).unwrap_or(-1),
            timeouts: ["client-data", "member-connect", "member-data", "tcp-inspect"]
                .map(|kind| given.parse(&format!("timeout-{kind}"), report, number(0..=LONGEST_TIMEOUT))),
            hostname: given.parse("hostname", report, hostname),
            reclaims: given.parse(annotations::RECLAIM, report, id),
            options,
            requested_ip,
            is_internal,
            forwards_for,
            proxy_protocol,
            report: collected,
            creation_errors: Vec::new(),
            allocation_errors: Vec::new(),
        };
        desired.record_config_errors(&given, config, placement_errors);
        desired
    }

    /// Records each invalid value of cloud.conf that this Service uses, by what it prevents.
    fn record_config_errors(
        &mut self,
        given: &Settings,
        config: &LoadBalancerConfig,
        placement_errors: KeyErrors,
    ) {
        let is_used = |key: &str| match key {
            "lb-method" => given.get(key).is_none(),
            "node-selector" | "flavor-id" => !given.mentions(key),
            _ if key.starts_with("monitor-") => {
                self.monitor_policy == MonitorPolicy::Required
                    && given.get(&format!("health-{key}")).is_none()
            }
            _ => false,
        };
        let mut errors = config.errors.clone();
        errors.retain(|key, _| is_used(key));
        for (key, error) in errors.into_iter().chain(placement_errors) {
            let list = match key {
                "subnet-id" | "network-id" if self.vip_port.is_some() => continue,
                "subnet-id" if self.placement.member_subnet.is_some() => &mut self.creation_errors,
                "network-id" | "flavor-id" => &mut self.creation_errors,
                _ if key.starts_with("floating-") => &mut self.allocation_errors,
                _ => &mut self.report.errors,
            };
            list.push(error);
        }
    }
}

fn source_ranges(service: &ServiceView, given: &Settings, report: &mut Report) -> BTreeSet<IpNet> {
    let ranges = |text: &str| -> Result<BTreeSet<_>, String> {
        let range = |text: &str| {
            text.parse::<IpNet>().map(|range| range.trunc()).map_err(|_| format!("{text:?} is not a CIDR"))
        };
        text.split(',').map(str::trim).map(range).collect()
    };
    let ranges = if service.source_ranges.is_empty() {
        given.parse(annotations::SOURCE_RANGES, report, ranges)
    } else {
        report.accept("spec.loadBalancerSourceRanges", ranges(&service.source_ranges.join(",")))
    };
    ranges.unwrap_or_default()
}

fn read_monitor_timing(given: &Settings, default: MonitorTiming, report: &mut Report) -> MonitorTiming {
    let seconds = number(1..=LONGEST_TIMEOUT / 1000);
    MonitorTiming {
        delay: given.parse("health-monitor-delay", report, &seconds).unwrap_or(default.delay),
        timeout: given.parse("health-monitor-timeout", report, &seconds).unwrap_or(default.timeout),
        max_retries: given
            .parse("health-monitor-max-retries", report, MonitorTiming::retries)
            .unwrap_or(default.max_retries),
        max_retries_down: given
            .parse("health-monitor-max-retries-down", report, MonitorTiming::retries)
            .unwrap_or(default.max_retries_down),
    }
}

fn select_monitor_policy(
    service: &ServiceView,
    given: &Settings,
    config: &LoadBalancerConfig,
    report: &mut Report,
) -> MonitorPolicy {
    let annotation = given.parse("enable-health-monitor", report, switch);
    let policy = match (annotation, config.creates_monitors) {
        (Some(true), _) | (None, Some(true)) => MonitorPolicy::Required,
        (None, None) if service.is_local => MonitorPolicy::Automatic,
        (None, Some(false)) if service.is_local => MonitorPolicy::KeepExisting,
        _ => MonitorPolicy::Disabled,
    };
    if matches!(policy, MonitorPolicy::Automatic | MonitorPolicy::KeepExisting) {
        report.not_portable(
            "externalTrafficPolicy: Local",
            "upstream deletes any health monitor that it has, unless enable-health-monitor is true",
        );
    }
    policy
}

fn proxy_protocol(text: &str) -> Result<Option<&'static str>, String> {
    match text {
        "false" => Ok(None),
        "true" | "v1" => Ok(Some("PROXY")),
        "v2" => Ok(Some("PROXYV2")),
        _ => Err(format!("{text:?} is not one of true, false, v1, v2")),
    }
}

fn hostname(text: &str) -> Result<String, String> {
    let is_legal = legal::is_node_name(text) && text.parse::<IpAddr>().is_err();
    is_legal.then(|| text.to_owned()).ok_or_else(|| format!("{text:?} is not a DNS name in lower case"))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn with(annotated: &[(&str, &str)], config: &LoadBalancerConfig) -> Desired {
        let in_full = |key: &str| {
            if key.contains('/') { key.into() } else { format!("loadbalancer.openstack.org/{key}") }
        };
        let annotations = annotated.iter().map(|&(key, value)| (in_full(key), value.into())).collect();
        Desired::new(&ServiceView { annotations, ..ServiceView::default() }, config, &[])
    }

    #[test]
    fn a_class_and_an_annotation_take_upstreams_turns() {
        let [of_key, of_class, of_annotation] = [1, 2, 3].map(|number| Some(Uuid::from_u128(number)));
        let all = |id| Placement {
            subnet: id,
            network: id,
            member_subnet: id,
            floating_network: id,
            ..Placement::default()
        };
        let config = LoadBalancerConfig {
            placement: all(of_key),
            classes: [("edge".into(), all(of_class))].into(),
            ..LoadBalancerConfig::default()
        };
        let text = Uuid::from_u128(3).to_string();
        let chosen = |class, internal, text: &str| {
            let annotated = [
                ("class", class),
                (annotations::INTERNAL, internal),
                ("subnet-id", text),
                ("member-subnet-id", text),
                ("floating-network-id", text),
            ];
            let placement = with(&annotated, &config).placement;
            [placement.subnet, placement.member_subnet, placement.floating_network]
        };
        assert_eq!(chosen("edge", "false", &text), [of_class, of_annotation, of_class]);
        assert_eq!(chosen("edge", "true", &text), [of_annotation, of_annotation, of_class]);
        assert_eq!(chosen("", "", &text), [of_annotation; 3]);
        assert_eq!(chosen("", "", ""), [of_key, of_key, None]);
    }

    #[test]
    fn every_annotation_with_a_bad_value_is_named() {
        let free_text = [
            "floating-subnet-tags",
            "availability-zone",
            "default-tls-container-ref",
            "load-balancer-address",
        ];
        for key in annotations::all().filter(|key| !free_text.contains(key)) {
            let errors = with(&[(key, "~(?")], &LoadBalancerConfig::default()).report.errors;
            assert!(matches!(&errors[..], [error] if error.contains(key)), "{key}: {errors:?}");
        }
        let mistyped = with(&[("keep-floating-ip", "true")], &LoadBalancerConfig::default()).report.warnings;
        assert!(mistyped[0].contains("the nearest is keep-floatingip"), "{mistyped:?}");
        assert!(with(&[("keep-floatingip", "True")], &LoadBalancerConfig::default()).keeps_floating_ip);
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn source_ranges_are_read_or_refused_and_never_dropped(text in "([0-9a-f.:/, ]|10[.]0[.]0[.]1/8|(?s:.)){1,12}") {
            let desired = with(&[(annotations::SOURCE_RANGES, &text)], &LoadBalancerConfig::default());
            prop_assert_ne!(desired.source_ranges.is_empty(), desired.report.errors.is_empty());
        }
    }
}
