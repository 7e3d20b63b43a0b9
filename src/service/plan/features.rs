//! What this Octavia and this provider can do, and what a Service asks for beyond that.

use super::{Context, Draft};
use crate::runtime::events::Notice;
use crate::service::desired::MonitorPolicy;
use crate::service::view::{Family, Transport};
use crate::service::{Failure, refuse};

#[derive(Clone, Copy)]
pub struct Features {
    version: u16,
    /// It works on packets, and never ends a connection.
    pub is_ovn: bool,
}

impl Features {
    pub fn of(version: u16, provider: &str) -> Self {
        Self { version, is_ovn: provider == "ovn" }
    }

    pub fn flavors(self) -> bool {
        !self.is_ovn && self.version >= 6
    }

    pub fn supports_additive_batches(self) -> bool {
        self.version >= 11
    }

    pub fn allowed_cidrs(self) -> bool {
        !self.is_ovn && self.version >= 12
    }

    pub fn zones(self) -> bool {
        !self.is_ovn && self.version >= 14
    }

    pub fn monitors(self, transport: Transport) -> bool {
        !self.is_ovn || transport != Transport::Sctp
    }

    pub fn http_monitors(self, is_tcp: bool) -> bool {
        !self.is_ovn && (is_tcp || self.version >= 16)
    }

    pub fn further_vips(self) -> bool {
        self.version >= 26
    }

    /// Some earlier releases check each range against the main address alone.
    pub fn ranges_of_two_families(self) -> bool {
        self.version >= 27
    }

    /// Up to 2.26, some releases build such a load balancer and never its listeners. Up to 2.28, some fail on
    /// its `allowed_cidrs`, and leak a port each time. The mended ones give the same versions.
    pub fn populated_creates(self) -> bool {
        self.version >= 29
    }
}

/// Refuses what would be unsafe or broken without the feature, and notes the rest.
pub fn problems(context: &Context<'_>, draft: &mut Draft) -> Result<(), Failure> {
    let Context { desired, features, service, .. } = *context;
    let mut problems = desired.report.errors.clone();
    problems.extend(
        context.observed.tls_problem.iter().map(|problem| format!("default-tls-container-ref: {problem}")),
    );
    problems.extend(
        unenforceable_ranges(context).map(|why| format!("the source ranges cannot be enforced: {why}")),
    );
    let needs_a_proxy = [
        ("x-forwarded-for", desired.forwards_for),
        ("proxy-protocol", desired.proxy_protocol.is_some()),
        ("default-tls-container-ref", desired.options.tls_reference.is_some()),
    ];
    let unsupported = needs_a_proxy.into_iter().filter(|&(_, is_set)| is_set && features.is_ovn);
    problems.extend(unsupported.map(|(name, _)| format!("{name}: the provider ovn cannot do this")));

    if features.is_ovn && desired.timeouts.iter().any(Option::is_some) {
        draft.ignore("the provider ovn has no timeouts");
    }
    if desired.monitor_policy != MonitorPolicy::Disabled
        && !service.ports.iter().all(|port| features.monitors(port.transport))
    {
        draft.ignore("the provider ovn cannot monitor an SCTP port");
    }
    if desired.options.flavor.is_some() && !features.flavors() {
        draft.ignore("flavor-id needs Octavia 2.6, and another provider than ovn");
    }
    if desired.options.zone.is_some() && !features.zones() {
        let message = "Not applied: availability-zone needs Octavia 2.14, and another provider than ovn.";
        draft.notices.push(Notice::warning("LoadBalancerAvailabilityZonesIgnored", message));
    }
    for port in service.ports.iter().filter(|port| port.node_port.is_none()) {
        draft.ignore(&format!("port {} has no nodePort, so its pool's members are not managed", port.number));
    }
    if problems.is_empty() { Ok(()) } else { refuse(problems.join("; ")) }
}

/// Whether the ranges keep anyone out.
pub fn is_restricted(context: &Context<'_>) -> bool {
    let ranges = &context.desired.source_ranges;
    !ranges.is_empty() && !context.families.iter().all(|family| ranges.contains(&family.everyone()))
}

fn unenforceable_ranges(context: &Context<'_>) -> Option<&'static str> {
    let is_of_a_family = |range: &ipnet::IpNet| context.families.contains(&Family::of(range.addr()));
    match () {
        () if !is_restricted(context) => None,
        // To Octavia, an empty list means anyone.
        () if !context.desired.source_ranges.iter().any(is_of_a_family) => {
            Some("none is of the load balancer's address family")
        }
        () if context.features.is_ovn && !context.config.manages_security_groups => {
            Some("the provider ovn needs `manage-security-groups = true` for that")
        }
        () if !context.features.is_ovn && !context.features.allowed_cidrs() => {
            Some("that needs Octavia 2.12")
        }
        () => None,
    }
}
