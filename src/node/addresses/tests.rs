use proptest::prelude::*;

use super::*;
use crate::inventory::Nic;
use crate::node::fixtures::{instance, network_id, new_node, nic};

/// Lists are written as `I10.0.0.1 E198.18.0.1 Hname`.
fn parse(text: &str) -> Vec<Address> {
    let kinds = [Address::INTERNAL, Address::EXTERNAL, Address::HOSTNAME];
    let item =
        |word: &str| Address::new(kinds.into_iter().find(|kind| kind[..1] == word[..1]).unwrap(), &word[1..]);
    text.split_whitespace().map(item).collect()
}

fn settled(addresses: &str) -> NodeView {
    NodeView { addresses: parse(addresses), ..NodeView::default() }
}

fn named(names: &[&str]) -> Networks {
    Networks { names: names.iter().map(ToString::to_string).collect(), ids: Vec::new() }
}

fn cidrs(list: &[&str]) -> Vec<IpNet> {
    list.iter().map(|cidr| cidr.parse().unwrap()).collect()
}

fn two_nics() -> Instance {
    instance(&[("storage", &["10.1.0.5"]), ("private", &["fd00::5", "10.0.0.5", "+198.18.0.5"])])
}

#[track_caller]
fn assert_gets(node: &NodeView, instance: &Instance, networking: &Networking, expected: &str) {
    assert_eq!(desired(node, instance, networking), Ok(Some(parse(expected))));
}

#[test]
fn a_new_node_leads_with_its_first_nic_and_with_ipv4() {
    assert_gets(
        &settled("Hdb"),
        &two_nics(),
        &Networking::default(),
        "I10.1.0.5 I10.0.0.5 Ifd00::5 E198.18.0.5 Hdb",
    );
}

#[test]
fn the_networking_keys_mean_what_they_mean_upstream() {
    let by_id = Networks { names: Vec::new(), ids: vec![network_id("private")] };
    let none = Networking::default;
    for (networking, expected) in [
        (Networking { ipv6_disabled: true, ..none() }, "I10.1.0.5 I10.0.0.5 E198.18.0.5"),
        (Networking { internal: named(&["private"]), ..none() }, "I10.0.0.5 Ifd00::5 E198.18.0.5"),
        (Networking { internal: by_id.clone(), ..none() }, "I10.0.0.5 Ifd00::5 E198.18.0.5"),
        (Networking { internal: named(&["storage"]), ..none() }, "I10.1.0.5 E198.18.0.5"),
        (Networking { public: named(&["storage"]), ..none() }, "I10.0.0.5 Ifd00::5 E198.18.0.5 E10.1.0.5"),
        (
            Networking { public: by_id, internal: named(&["private"]), ..none() },
            "E10.0.0.5 Efd00::5 E198.18.0.5",
        ),
        (Networking { excluded: cidrs(&["10.1.0.0/16", "198.0.0.0/8"]), ..none() }, "I10.0.0.5 Ifd00::5"),
        (
            Networking { sort_order: cidrs(&["198.0.0.0/8", "10.0.0.0/8"]), ..none() },
            "E198.18.0.5 I10.0.0.5 I10.1.0.5 Ifd00::5",
        ),
    ] {
        assert_gets(&settled(""), &two_nics(), &networking, expected);
    }
}

#[test]
fn access_ips_and_the_hostname_key_come_before_floating_ips() {
    let mut server = two_nics();
    server.server.access_ipv4 = "203.0.113.1".parse().ok();
    server.server.metadata = vec![("hostname".into(), "from-metadata".into())];
    let expected = "I10.1.0.5 I10.0.0.5 Ifd00::5 E203.0.113.1 Hfrom-metadata E198.18.0.5";
    assert_gets(&settled("Hdb"), &server, &Networking::default(), expected);
}

#[test]
fn the_present_first_address_of_each_family_stays_first() {
    let server = instance(&[("a", &["10.0.0.1", "fd00::1"]), ("b", &["10.0.0.2", "fd00::2"])]);
    assert_gets(
        &settled("I10.0.0.2 Ifd00::2 I10.0.0.1"),
        &server,
        &Networking::default(),
        "I10.0.0.2 I10.0.0.1 Ifd00::2 Ifd00::1",
    );
    assert_gets(
        &settled("Ifd00::1 I10.0.0.1"),
        &server,
        &Networking::default(),
        "Ifd00::1 I10.0.0.1 I10.0.0.2 Ifd00::2",
    );
    assert_gets(
        &settled("I10.9.9.9"),
        &server,
        &Networking::default(),
        "I10.0.0.1 Ifd00::1 I10.0.0.2 Ifd00::2",
    );
    let sorted = Networking { sort_order: cidrs(&["10.0.0.1/32"]), ..Networking::default() };
    assert_gets(&settled("I10.0.0.2"), &server, &sorted, "I10.0.0.1 Ifd00::1 I10.0.0.2 Ifd00::2");
}

#[test]
fn the_kubelets_addresses_lead_and_must_be_the_servers() {
    let with = |provided: &str, networking: &Networking| {
        desired(&NodeView { provided_ip: Some(provided.into()), ..settled("Hdb") }, &two_nics(), networking)
    };
    let plain = Networking::default();
    assert_eq!(with("fd00:0::5,10.0.0.5", &plain), Ok(Some(parse("Ifd00::5 I10.0.0.5 E198.18.0.5 Hdb"))));
    assert!(matches!(with("10.9.9.9", &plain), Err(Problem::NotOnServer { .. })));
    assert!(matches!(
        with("10.1.0.5", &Networking { internal: named(&["private"]), ..Networking::default() }),
        Err(Problem::Excluded(_))
    ));
    for unreadable in ["", "db", "10.0.0.5,10.1.0.5", "10.0.0.5, fd00::5"] {
        assert!(matches!(with(unreadable, &plain), Err(Problem::Unreadable(_))), "{unreadable}");
    }
}

#[test]
fn neutron_wins_for_what_it_shows_and_nova_supplies_the_rest() {
    let mut server = two_nics();
    server.wiring.nics = vec![nic(2, "new", &["10.2.0.5"]), nic(1, "private", &["10.0.0.6"])];
    assert_gets(&settled(""), &server, &Networking::default(), "I10.1.0.5 I10.0.0.6 I10.2.0.5 E198.18.0.5");
}

#[test]
fn a_renamed_network_is_matched_by_either_name() {
    let mut server = two_nics();
    server.server.addresses[0].network = "old-storage".into();
    for name in ["storage", "old-storage"] {
        assert_gets(
            &settled(""),
            &server,
            &Networking { internal: named(&[name]), ..Networking::default() },
            "I10.1.0.5 E198.18.0.5",
        );
    }
}

#[test]
fn a_subport_comes_with_its_network_even_with_its_parents_mac() {
    let mut server = instance(&[("private", &["10.0.0.5", "+198.18.0.5"])]);
    let mut subport = Nic { parent: Some(server.wiring.nics[0].port.id), ..nic(1, "a-vlan", &["10.7.0.5"]) };
    subport.port.mac.clone_from(&server.wiring.nics[0].port.mac);
    server.wiring.nics[0].port.subports = [subport.port.id].into();
    server.wiring.nics.push(subport);
    assert_gets(&settled(""), &server, &Networking::default(), "I10.0.0.5 I10.7.0.5 E198.18.0.5");
    assert_gets(
        &settled(""),
        &server,
        &Networking { internal: named(&["a-vlan"]), ..Networking::default() },
        "I10.7.0.5 E198.18.0.5",
    );
}

#[test]
fn an_empty_or_unconfirmed_answer_removes_nothing() {
    let node = settled("I10.1.0.5 I10.7.0.5 Hdb");
    assert_eq!(desired(&node, &instance(&[]), &Networking::default()), Ok(None));
    let mistyped = Networking { internal: named(&["privat"]), ..Networking::default() };
    assert_eq!(
        desired(&node, &instance(&[("private", &["10.0.0.5"])]), &mistyped),
        Err(Problem::NoneLeft(vec!["private".into()]))
    );

    let blind = Instance {
        wiring: crate::inventory::Wiring { unconfirmed: true, ..Default::default() },
        ..two_nics()
    };
    assert_eq!(desired(&node, &blind, &Networking::default()), Ok(None));
    assert_gets(&new_node("db"), &blind, &Networking::default(), "I10.1.0.5 I10.0.0.5 Ifd00::5 E198.18.0.5");
}

prop_compose! {
    /// Up to five NICs on three networks. Some have subports, and some Nova has yet to hear of.
    fn any_instance()(nics in prop::collection::vec((0..3usize, 1..16u8, any::<bool>(), any::<bool>()), 1..6)) -> Instance {
        let network = |index: usize| ["private", "storage", "aa"][index];
        let ips: Vec<Vec<String>> = nics.iter().enumerate().map(|(n, (_, kinds, ..))| {
            let all = [format!("fd00::{n}"), format!("10.0.{n}.2"), format!("10.0.{n}.1"), format!("+198.18.0.{n}")];
            (0..).zip(all).filter(|(bit, _)| (kinds | 2) >> bit & 1 == 1).map(|(_, ip)| ip).collect()
        }).collect();
        let ips: Vec<Vec<&str>> = ips.iter().map(|list| list.iter().map(String::as_str).collect()).collect();
        let mut server = instance(&nics.iter().zip(&ips).map(|(nic, ips)| (network(nic.0), ips.as_slice())).collect::<Vec<_>>());
        for (n, &(index, _, trunked, unheard_of)) in (0..).zip(&nics) {
            let parent = &mut server.wiring.nics[usize::from(n)].port;
            server.server.addresses.retain(|cached| !unheard_of || cached.mac != parent.mac);
            if trunked {
                let subport = Nic { parent: Some(parent.id), ..nic(100 + n, network(index), &[&format!("10.7.{n}.1")]) };
                parent.subports = [subport.port.id].into();
                server.wiring.nics.push(subport);
            }
        }
        server
    }
}

prop_compose! {
    fn any_networking()(
        ipv6_disabled: bool,
        public in prop::sample::subsequence(vec!["aa", "storage"], 0..=1),
        internal in prop::sample::subsequence(vec!["private", "storage"], 0..=2),
        order in prop::sample::subsequence(vec!["fd00::/8", "10.0.2.0/23", "198.0.0.0/8"], 0..=2),
    ) -> Networking {
        Networking { ipv6_disabled, public: named(&public), internal: named(&internal), excluded: Vec::new(), sort_order: cidrs(&order) }
    }
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn the_order_of_neutrons_answer_does_not_matter(
        (server, nics) in any_instance().prop_flat_map(|server| (Just(server.clone()), Just(server.wiring.nics).prop_shuffle())),
        networking in any_networking(),
    ) {
        let mut shuffled = server.clone();
        shuffled.wiring.nics = nics;
        shuffled.wiring.nics.iter_mut().for_each(|nic| nic.port.fixed_ips.reverse());
        prop_assert_eq!(desired(&settled("Hdb"), &shuffled, &networking), desired(&settled("Hdb"), &server, &networking));
    }

    #[test]
    fn one_write_settles_the_addresses(
        server in any_instance(),
        networking in any_networking(),
        present in prop::sample::subsequence(vec!["I10.0.1.1", "Ifd00::2", "I10.0.3.2", "Ifd00::1", "I10.9.9.9"], 0..=3).prop_shuffle(),
    ) {
        if let Ok(Some(addresses)) = desired(&settled(&present.join(" ")), &server, &networking) {
            prop_assert!(addresses.iter().enumerate().all(|(index, item)| !addresses[..index].contains(item)));
            let written = NodeView { addresses: addresses.clone(), ..NodeView::default() };
            prop_assert_eq!(desired(&written, &server, &networking), Ok(Some(addresses)));
        }
    }
}
