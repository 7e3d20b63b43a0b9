use super::*;
use crate::openstack::AddressPair;

const SUBNET: Uuid = Uuid::from_u128(1);

fn route(text: &str) -> Route {
    let (destination, nexthop) = text.split_once(" via ").unwrap();
    Route { destination: destination.parse().unwrap(), nexthop: nexthop.parse().unwrap() }
}

fn port_of(ip: &str) -> Uuid {
    Uuid::from_u128(ip.rsplit('.').next().unwrap().parse().unwrap())
}

/// Addresses in 10.0 are on the router. One with `-` before it is no InternalIP.
fn host(cidr: &str, ips: &[&str]) -> Host {
    let outlet = |ip: &&str| Outlet {
        ip: ip.trim_start_matches('-').parse().unwrap(),
        subnet: if ip.contains("10.0.") { SUBNET } else { Uuid::nil() },
        port: port_of(ip),
        is_internal: !ip.starts_with('-'),
        blocked: Vec::new(),
    };
    Host {
        cidrs: vec![cidr.parse().unwrap()],
        outlets: Some(ips.iter().map(outlet).collect()),
        ..Host::default()
    }
}

fn observed(routes: &[&str], ports: &[(&str, &[&str])]) -> Observed {
    let port = |&(ip, pairs): &(&str, &[&str])| PortAccess {
        id: port_of(ip),
        fixed_ips: vec![FixedIp { ip: ip.parse().unwrap(), subnet_id: SUBNET }],
        port_security_enabled: true,
        allowed_address_pairs: pairs
            .iter()
            .map(|&cidr| AddressPair { ip_address: cidr.into(), mac_address: None })
            .collect(),
        ..PortAccess::default()
    };
    Observed {
        features: Features { atomic_routes: true, pairs: true, tags: true },
        router: serde_json::from_value(serde_json::json!({"id": SUBNET, "routes": routes.iter().copied().map(route).collect::<Vec<_>>()})).unwrap(),
        interfaces: vec![FixedIp { ip: [10, 0, 0, 1].into(), subnet_id: SUBNET }],
        ports: ports.iter().map(port).map(|port| (port.id, port)).collect(),
        vacant: [[10, 0, 0, 99].into()].into(),
        ..Observed::default()
    }
}

fn plan(hosts: &[Host], observed: &Observed, memory: &[&str]) -> Plan {
    let config =
        RouteConfig { cluster_cidrs: vec!["10.244.0.0/16".parse().unwrap()], ..RouteConfig::default() };
    Situation {
        config: &config,
        hosts,
        observed,
        memory: &memory.iter().map(|text| (route(text), port_of(text))).collect(),
    }
    .plan()
}

#[test]
fn a_route_is_removed_only_inside_the_cluster_cidr_and_on_proof() {
    let hosts = [host("10.244.1.0/24", &["10.0.0.5"]), Host { outlets: None, ..host("10.244.2.0/24", &[]) }];
    for (text, is_removed, is_reported) in [
        ("10.244.9.0/24 via 10.0.0.5", true, false),
        ("10.244.9.0/24 via 10.0.0.99", true, false),
        ("10.244.8.0/24 via 10.0.0.8", true, false),
        ("10.244.9.0/24 via 10.0.0.8", false, true),
        ("10.244.0.0/15 via 10.0.0.5", false, true),
        ("10.245.0.0/24 via 10.0.0.99", false, false),
        ("0.0.0.0/0 via 10.0.0.5", false, false),
        ("10.244.2.0/24 via 10.0.0.99", false, false),
    ] {
        let plan = plan(&hosts, &observed(&[text], &[]), &["10.244.8.0/24 via 10.0.0.8"]);
        assert_eq!(
            (plan.remove == [route(text)], plan.foreign == [route(text)]),
            (is_removed, is_reported),
            "{text}"
        );
    }
}

#[test]
fn the_next_hop_is_the_first_internal_ip_on_the_router_and_outlasts_a_passing_loss() {
    let present = "10.244.1.0/24 via 10.0.0.6";
    for (ips, added) in [
        (&["10.1.0.4", "10.0.0.6", "10.0.0.5"][..], None),
        (&["10.0.0.5", "10.0.0.6"], Some("10.244.1.0/24 via 10.0.0.5")),
        (&["-10.0.0.5", "-10.0.0.6"], None),
        (&["10.0.0.5", "-10.0.0.6"], None),
        (&["-10.0.0.7"], Some("10.244.1.0/24 via 10.0.0.7")),
        (&[], None),
    ] {
        let plan = plan(&[host("10.244.1.0/24", ips)], &observed(&[present], &[]), &[present]);
        let is_dead = ips == ["-10.0.0.7"];
        assert_eq!(
            (plan.add.first().copied(), plan.remove.len()),
            (added.map(route), is_dead.into()),
            "{ips:?}"
        );
        assert_eq!(plan.has_sequel, added.is_some() && !is_dead);
        assert!(plan.pods.iter().all(|pods| pods.way.is_ok()));
    }
}

#[test]
fn the_old_next_hop_goes_once_the_new_one_is_there() {
    let routes = ["10.244.1.0/24 via 10.0.0.5", "10.244.1.0/24 via 10.0.0.6"];
    let plan = plan(&[host("10.244.1.0/24", &["10.0.0.5", "10.0.0.6"])], &observed(&routes, &[]), &[]);
    assert_eq!((plan.remove, plan.add, plan.has_sequel), (vec![route(routes[1])], Vec::new(), false));
}

#[test]
fn what_cannot_be_routed_says_why_and_adds_nothing() {
    let taken = observed(&["10.244.1.0/24 via 10.0.0.8"], &[("10.0.0.5", &[])]);
    for (host, obstacle) in [
        (host("10.244.1.0/24", &["10.0.0.5"]), Obstacle::Taken([10, 0, 0, 8].into())),
        (host("10.9.1.0/24", &["10.0.0.5"]), Obstacle::Outside),
        (host("10.244.2.0/24", &["10.1.0.5"]), Obstacle::NoNextHop),
        (host("fd00::/64", &["10.0.0.5"]), Obstacle::NoNextHop),
    ] {
        let plan = plan(&[host], &taken, &[]);
        assert_eq!(plan.pods[0].way, Err(obstacle));
        assert!(plan.add.is_empty() && plan.allow.is_empty() && plan.remove.is_empty());
    }
}

#[test]
fn only_the_pair_of_a_removed_route_is_withdrawn() {
    let (gone, port) = ("10.244.1.0/24 via 10.0.0.5", port_of("5"));
    let ports: &[(&str, &[&str])] = &[("10.0.0.5", &["10.244.0.0/16", "10.244.1.0/24", "10.0.0.200"])];
    for routes in [&[gone][..], &[]] {
        let plan = plan(&[], &observed(routes, ports), &[gone]);
        assert_eq!(plan.withdraw, [(port, vec![route(gone).destination])].into());
        assert_eq!((plan.mark, plan.unmark), ([port].into(), [port].into()));
    }
}

#[test]
fn overlapping_pod_cidrs_get_one_route() {
    let (first, second) = ("10.244.1.0/24 via 10.0.0.5", "10.244.1.0/24 via 10.0.0.6");
    let confirmed = host("10.244.1.0/24", &["10.0.0.5"]);
    let unconfirmed = Host { outlets: None, ..confirmed.clone() };
    for (first_host, second_cidr, present, added, removed) in [
        (&confirmed, "10.244.1.0/24", &[][..], Some(first), None),
        (&confirmed, "10.244.1.0/24", &[second], None, None),
        (&confirmed, "10.244.1.0/24", &[first, second], None, Some(second)),
        (&confirmed, "10.244.1.128/25", &[first], None, None),
        (&confirmed, "10.244.0.0/20", &[first], None, None),
        (&confirmed, "10.244.2.0/24", &[first], Some("10.244.2.0/24 via 10.0.0.6"), None),
        (&unconfirmed, "10.244.1.0/24", &[first], None, None),
        (&unconfirmed, "10.244.1.0/24", &[], Some(second), None),
    ] {
        let plan =
            plan(&[first_host.clone(), host(second_cidr, &["10.0.0.6"])], &observed(present, &[]), &[]);
        assert_eq!(plan.add, Vec::from_iter(added.map(route)), "{second_cidr} {present:?}");
        assert_eq!(plan.remove, Vec::from_iter(removed.map(route)), "{second_cidr} {present:?}");
    }
}
