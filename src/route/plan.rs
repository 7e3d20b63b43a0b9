//! Which routes and address pairs to add and remove. Only the next hop's port can carry a tag, and what is
//! not provably this cluster's stays.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use ipnet::IpNet;
use uuid::Uuid;

use super::hosts::{Host, Outlet};
use super::observe::Features;
use super::overlap::{CidrClaim, find_conflicts};
use crate::config::RouteConfig;
use crate::openstack::{FixedIp, PortAccess, Route, Router};

/// Bounds how long tagging the ports of a large cluster delays the route of a new Node.
const MAX_TAGS_PER_PASS: usize = 64;

#[derive(Debug, Default)]
pub struct Observed {
    pub features: Features,
    pub router: Router,
    pub interfaces: Vec<FixedIp>,
    /// Those that the questions asked for, and those that are marked.
    pub ports: BTreeMap<Uuid, PortAccess>,
    /// Next hops that no port has.
    pub vacant: BTreeSet<IpAddr>,
    /// Absent if ports cannot be tagged.
    pub cluster_tag: Option<String>,
    /// The ports that have the cluster tag, or for which Neutron rejected it.
    pub tagged_ports: BTreeSet<Uuid>,
}

/// The routes that our Nodes have had, each with its port, for when a Node is deleted and its server is not.
pub type Memory = BTreeMap<Route, Uuid>;

pub struct Situation<'a> {
    pub config: &'a RouteConfig,
    pub hosts: &'a [Host],
    pub memory: &'a Memory,
    pub observed: &'a Observed,
}

pub struct Questions {
    pub ports: Vec<Uuid>,
    pub next_hops: Vec<IpAddr>,
}

/// In the order in which it is carried out. A route is the only trace of its pair, so it comes before
/// the pair and goes after it.
#[derive(Debug, Default, PartialEq)]
pub struct Plan {
    /// Ports of deleted Nodes that lack the cluster tag. The mark lets another process finish if this one is killed.
    pub mark: BTreeSet<Uuid>,
    pub withdraw: BTreeMap<Uuid, Vec<IpNet>>,
    pub remove: Vec<Route>,
    pub add: Vec<Route>,
    pub allow: BTreeMap<Uuid, Vec<IpNet>>,
    pub unmark: BTreeSet<Uuid>,
    /// Ports that get the cluster tag.
    pub tag: BTreeSet<Uuid>,
    /// Ports that lose the cluster tag.
    pub untag: BTreeSet<Uuid>,
    /// Whether further ports wait for the cluster tag.
    pub has_untagged_ports: bool,
    pub pods: Vec<Pods>,
    /// Routes that overlap the cluster's CIDRs, and stay.
    pub foreign: Vec<Route>,
    /// Those of the memory that are to be undone.
    pub retired: Vec<Route>,
    /// Whether a further pass has old routes to remove.
    pub has_sequel: bool,
}

/// One pod CIDR of a Node that the cloud vouches for.
#[derive(Debug, PartialEq)]
pub struct Pods {
    /// An index into the hosts.
    pub host: usize,
    pub cidr: IpNet,
    pub way: Result<(Route, Uuid), Obstacle>,
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Obstacle {
    #[error("it is outside --cluster-cidr, where a route could never be removed again")]
    Outside,
    #[error("the server has no address of that family on a subnet of the router")]
    NoNextHop,
    #[error(
        "the router already sends it to {0}, which is not this cluster's. Remove that route if it is left over"
    )]
    Taken(IpAddr),
    #[error("it overlaps the pod CIDR of Node {0}. Delete one of the two Nodes, and let it register again")]
    Overlap(String),
}

/// The tag on a port whose Node is gone. Each cluster has its own.
pub fn mark(config: &RouteConfig) -> String {
    let first = config.cluster_cidrs.iter().min().map(IpNet::addr).map_or_default(|ip| ip.to_string());
    format!("k8s-departed-{:.8}-{:.38}", config.router.to_string(), first.replace(['.', ':'], "-"))
}

/// Every route that a host might have, whether or not a pass has seen it.
pub fn possible_routes(host: &Host) -> impl Iterator<Item = (Route, Uuid)> {
    host.cidrs.iter().flat_map(|&cidr| {
        let outlets =
            host.outlets.iter().flatten().filter(move |outlet| outlet.ip.is_ipv4() == cidr.addr().is_ipv4());
        outlets.map(move |outlet| (via(cidr, outlet), outlet.port))
    })
}

/// What the Nodes ask for, before any port is read.
struct Demand<'a> {
    /// Each by its host's index.
    ways: Vec<(usize, IpNet, Result<&'a Outlet, Obstacle>)>,
    wanted: BTreeSet<Route>,
    /// Pod CIDRs whose right route is not known, so that whatever they have stays.
    undecided: BTreeSet<IpNet>,
    /// The port of each address that one of our Nodes has on the router's subnets.
    own: BTreeMap<IpAddr, Uuid>,
    present: BTreeSet<Route>,
    /// Routes that work, and stay until their Node has its new one.
    moving: BTreeSet<Route>,
}

impl Demand<'_> {
    fn is_unwanted(&self, route: &Route) -> bool {
        !self.wanted.contains(route)
            && !self.moving.contains(route)
            && !self.undecided.contains(&route.destination)
    }
}

impl<'a> Situation<'a> {
    pub fn questions(&self) -> Questions {
        let demand = self.demand();
        let mut ports = BTreeSet::new();
        for (_, cidr, way) in &demand.ways {
            let is_in_doubt = |outlet: &&&Outlet| {
                outlet.blocked.contains(cidr) || !demand.present.contains(&via(*cidr, outlet))
            };
            ports.extend(
                way.iter()
                    .filter(is_in_doubt)
                    .map(|outlet| outlet.port)
                    .filter(|_| self.observed.features.pairs),
            );
        }
        ports.extend(self.retired(&demand).map(|(_, port)| port));
        let strays = demand
            .present
            .iter()
            .filter(|route| demand.is_unwanted(route) && self.config.contains(route.destination));
        let next_hops: BTreeSet<_> =
            strays.filter(|route| !self.memory.contains_key(route)).map(|route| route.nexthop).collect();
        Questions { ports: ports.into_iter().collect(), next_hops: next_hops.into_iter().collect() }
    }

    pub fn plan(&self) -> Plan {
        let (demand, mut plan) = (self.demand(), Plan::default());
        self.plan_removals(&demand, &mut plan);
        plan.has_sequel = !demand.moving.is_empty();
        for (host, cidr, way) in &demand.ways {
            let rival = plan.foreign.iter().find(|route| route.destination == *cidr);
            let way =
                way.clone().map(|outlet| (via(*cidr, outlet), outlet.port)).and_then(|(route, port)| {
                    match rival {
                        // A second next hop would take half of the traffic from whoever has the first.
                        Some(rival) if !demand.present.contains(&route) => {
                            Err(Obstacle::Taken(rival.nexthop))
                        }
                        _ => Ok((route, port)),
                    }
                });
            if let Ok((route, port)) = way {
                plan.add.extend(Some(route).filter(|route| !demand.present.contains(route)));
                let drops_it = |port: &PortAccess| port.port_security_enabled && !port.has_pair(*cidr);
                if self.observed.features.pairs && self.observed.ports.get(&port).is_some_and(drops_it) {
                    plan.allow.entry(port).or_default().push(*cidr);
                }
            }
            plan.pods.push(Pods { host: *host, cidr: *cidr, way });
        }
        self.plan_cluster_tags(&demand, &mut plan);
        plan
    }

    fn plan_cluster_tags(&self, demand: &Demand<'_>, plan: &mut Plan) {
        if self.observed.cluster_tag.is_none() {
            return;
        }
        let next_hop_ports: BTreeSet<_> =
            plan.pods.iter().filter_map(|pods| pods.way.as_ref().ok()).map(|&(_, port)| port).collect();
        let mut untagged = next_hop_ports.difference(&self.observed.tagged_ports).copied();
        plan.tag = untagged.by_ref().take(MAX_TAGS_PER_PASS).collect();
        plan.has_untagged_ports = untagged.next().is_some();

        let remaining_next_hops: BTreeSet<_> = demand
            .present
            .iter()
            .filter(|route| self.config.contains(route.destination) && !plan.remove.contains(route))
            .map(|route| route.nexthop)
            .collect();
        let is_in_use = |port: &PortAccess| {
            next_hop_ports.contains(&port.id)
                || port.fixed_ips.iter().any(|fixed| remaining_next_hops.contains(&fixed.ip))
        };
        let ports = self.observed.ports.values();
        plan.untag =
            ports.filter(|port| self.has_cluster_tag(port) && !is_in_use(port)).map(|port| port.id).collect();
    }

    fn has_cluster_tag(&self, port: &PortAccess) -> bool {
        self.observed.cluster_tag.as_ref().is_some_and(|tag| port.tags.contains(tag))
    }

    fn plan_removals(&self, demand: &Demand<'_>, plan: &mut Plan) {
        let (ports, mark) = (&self.observed.ports, mark(self.config));
        plan.unmark = ports.values().filter(|port| port.tags.contains(&mark)).map(|port| port.id).collect();
        let mut undone: BTreeMap<_, _> = self.retired(demand).collect();
        plan.retired = undone.keys().copied().collect();
        for route in demand
            .present
            .iter()
            .filter(|route| demand.is_unwanted(route) && self.config.overlaps(route.destination))
        {
            let marked = ports
                .values()
                .find(|port| {
                    port.has_address(route.nexthop)
                        && (port.tags.contains(&mark) || self.has_cluster_tag(port))
                })
                .map(|port| &port.id);
            let port = undone.get(route).or(demand.own.get(&route.nexthop)).or(marked).copied();
            if self.config.contains(route.destination)
                && (port.is_some() || self.observed.vacant.contains(&route.nexthop))
            {
                plan.remove.push(*route);
                undone.extend(port.map(|port| (*route, port)));
            } else if route.destination.prefix_len() > 0 {
                plan.foreign.push(*route);
            }
        }
        let still_wanted: BTreeSet<_> =
            demand.ways.iter().filter_map(|(_, cidr, way)| Some((*cidr, way.as_ref().ok()?.port))).collect();
        let own_ports: BTreeSet<_> = demand.own.values().collect();
        for (route, port) in undone {
            if ports.get(&port).is_some_and(|port| port.has_pair(route.destination))
                && !still_wanted.contains(&(route.destination, port))
            {
                plan.withdraw.entry(port).or_default().push(route.destination);
                let needs_mark = self.observed.features.tags
                    && !own_ports.contains(&port)
                    && !ports.get(&port).is_some_and(|port| self.has_cluster_tag(port));
                if needs_mark && plan.unmark.insert(port) {
                    plan.mark.insert(port);
                }
            }
        }
    }

    fn retired(&self, demand: &Demand<'_>) -> impl Iterator<Item = (Route, Uuid)> {
        let is_retired = |route: &Route| demand.is_unwanted(route) && self.config.contains(route.destination);
        self.memory.iter().map(|(route, port)| (*route, *port)).filter(move |(route, _)| is_retired(route))
    }

    fn demand(&self) -> Demand<'a> {
        let (ways, wanted, undecided, own, moving) = Default::default();
        let mut demand =
            Demand { ways, wanted, undecided, own, moving, present: self.observed.router.routes().collect() };
        let is_on_the_router =
            |outlet: &&Outlet| self.observed.interfaces.iter().any(|own| own.subnet_id == outlet.subnet);
        let conflicts = find_conflicts(self.list_claims(&demand.present));
        for (index, host) in self.hosts.iter().enumerate() {
            let Some(outlets) = &host.outlets else {
                demand.undecided.extend(&host.cidrs);
                continue;
            };
            let outlets: Vec<_> = outlets.iter().filter(is_on_the_router).collect();
            demand.own.extend(outlets.iter().map(|outlet| (outlet.ip, outlet.port)));
            for &cidr in &host.cidrs {
                if let Some(other) = conflicts.get(&(index, cidr)).and_then(|&other| self.hosts.get(other)) {
                    demand.ways.push((index, cidr, Err(Obstacle::Overlap(other.name.clone()))));
                    continue;
                }
                let is_in_use = |outlet: &Outlet| demand.present.contains(&via(cidr, outlet));
                let usable =
                    outlets.iter().copied().filter(|outlet| outlet.ip.is_ipv4() == cidr.addr().is_ipv4());
                // The Node may have lost the present next hop only for a moment.
                let unlisted = usable.clone().find(|outlet| !outlet.is_internal && is_in_use(outlet));
                let way = unlisted.or_else(|| usable.clone().next()).ok_or(Obstacle::NoNextHop);
                if way.as_ref().is_ok_and(|new| !is_in_use(new)) {
                    demand.moving.extend(usable.filter(|outlet| is_in_use(outlet)).map(|old| via(cidr, old)));
                }
                let way = way.and_then(|outlet| {
                    if self.config.contains(cidr) || is_in_use(outlet) {
                        Ok(outlet)
                    } else {
                        Err(Obstacle::Outside)
                    }
                });
                match way {
                    Ok(outlet) => _ = demand.wanted.insert(via(cidr, outlet)),
                    Err(_) => _ = demand.undecided.insert(cidr),
                }
                let is_bridged = way == Err(Obstacle::NoNextHop)
                    && demand.present.iter().any(|route| route.destination == cidr);
                demand.ways.extend((!is_bridged).then_some((index, cidr, way)));
            }
        }
        demand
    }

    fn list_claims(&self, present: &BTreeSet<Route>) -> Vec<CidrClaim> {
        let explained: BTreeSet<_> =
            self.hosts.iter().flat_map(possible_routes).map(|(route, _)| route).collect();
        let other_destinations: BTreeSet<_> =
            present.difference(&explained).map(|route| route.destination).collect();
        let mut claims = Vec::new();
        for (host_index, host) in self.hosts.iter().enumerate() {
            for &cidr in &host.cidrs {
                let is_routed = match &host.outlets {
                    Some(outlets) => outlets.iter().any(|outlet| present.contains(&via(cidr, outlet))),
                    None => other_destinations.contains(&cidr),
                };
                // A Node that cannot get a route must not keep another from getting one.
                if is_routed || (host.outlets.is_some() && self.config.contains(cidr)) {
                    claims.push(CidrClaim { host_index, cidr, is_routed, created: host.created });
                }
            }
        }
        claims
    }
}

fn via(destination: IpNet, outlet: &Outlet) -> Route {
    Route { destination, nexthop: outlet.ip }
}

#[cfg(test)]
mod tests;
