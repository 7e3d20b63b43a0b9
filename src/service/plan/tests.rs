use std::collections::{HashMap, HashSet};

use serde_json::{Value, json};

use super::*;
use crate::openstack::octavia::{DEFAULT_MAX_REQUEST_BYTES, LoadBalancer};
use crate::service::login::Login;
use crate::service::observe::Found;
use crate::service::targets::{Endpoint, Target};
use crate::service::tree::FullPool;
use crate::service::view::{Port, Transport};

const NAME: &str = "kube_service_c_shop_web";
const UPSTREAMS: &str = "Floating IP for Kubernetes external service shop/web from cluster c";
const ID: Uuid = Uuid::from_u128(1);

/// A Service that is served as it should be, for a case to change.
struct Case {
    service: ServiceView,
    nodes: Vec<&'static str>,
    unconfirmed: Vec<Target>,
    observed: Observed,
}

fn parse<T: serde::de::DeserializeOwned>(mut record: Value) -> T {
    (record["id"], record["provisioning_status"]) = (json!(ID), json!("ACTIVE"));
    serde_json::from_value(record).unwrap()
}

impl Case {
    fn settled() -> Self {
        let listener = json!({
            "name": "l", "protocol": "TCP", "protocol_port": 80, "tags": [NAME], "default_pool_id": ID, "connection_limit": -1,
            "timeout_client_data": 50_000, "timeout_member_connect": 5000, "timeout_member_data": 50_000, "timeout_tcp_inspect": 0,
        });
        let tree = Tree {
            balancer: parse(
                json!({"name": NAME, "tags": [NAME, "k8s_service_uid_u"], "vip_address": "10.0.0.9", "vip_port_id": ID}),
            ),
            listeners: vec![parse(listener)],
            pools: vec![FullPool {
                pool: parse(json!({"protocol": "TCP", "lb_algorithm": "ROUND_ROBIN"})),
                members: vec![parse(
                    json!({"name": "10.0.0.1", "address": "10.0.0.1", "protocol_port": 30_080}),
                )],
                ..FullPool::default()
            }],
        };
        let found = Found { tree: Some(tree), ..Found::default() };
        let mut observed = Observed {
            version: 30,
            max_request_bytes: DEFAULT_MAX_REQUEST_BYTES,
            found,
            ..Observed::default()
        };
        let floating = json!({"floating_ip_address": "192.0.2.1", "port_id": ID, "floating_network_id": ID, "description": "Floating IP for Kubernetes external service shop/web (u) from cluster c"});
        observed.exposure.floating_ips.push(parse(floating));
        let service = ServiceView {
            namespace: "shop".into(),
            name: "web".into(),
            uid: "u".into(),
            wants_balancer: true,
            ports: vec![Port { transport: Transport::Tcp, number: 80, node_port: Some(30_080) }],
            families: vec![Family::IPv4],
            ..ServiceView::default()
        };
        Self { service, nodes: vec!["10.0.0.1"], unconfirmed: Vec::new(), observed }
    }

    fn balancer(&mut self) -> &mut LoadBalancer {
        &mut self.observed.found.tree.as_mut().unwrap().balancer
    }

    fn describe_floating_ip(&mut self, text: &str) -> &mut Self {
        self.observed.exposure.floating_ips[0].description = text.into();
        self
    }

    fn annotate(&mut self, key: &str, value: &str) -> &mut Self {
        self.service.annotations.insert(key.into(), value.into());
        self
    }

    /// As between the two writes by which a Node enters a pool.
    fn open_port_of_no_member(&mut self) -> &mut Self {
        self.observed.groups.push(parse(json!({"name": "lb-sg-u-shop-web", "security_group_rules": []})));
        self.observed
            .ports
            .push(parse(json!({"fixed_ips": [{"ip_address": "10.0.0.2"}], "security_groups": [ID]})));
        self
    }

    fn delete(&mut self) -> &mut Self {
        self.service.wants_balancer = false;
        self
    }

    /// Each step, and then any failure.
    fn plan(&self) -> Vec<String> {
        let config = LoadBalancerConfig {
            cluster: "c".into(),
            cascades: true,
            manages_security_groups: !self.observed.groups.is_empty(),
            ..LoadBalancerConfig::default()
        };
        let target = |ip: &&str| Target {
            name: ip.to_string(),
            endpoints: vec![Endpoint { ip: ip.parse().unwrap(), wiring: None }],
            ..Target::default()
        };
        let desired = Desired {
            targets: self.nodes.iter().map(target).chain(self.unconfirmed.clone()).collect(),
            ..Desired::new(&self.service, &config, &[])
        };
        let cluster = Cluster {
            machines: &[],
            services: &HashMap::new(),
            pinned_ips: &HashSet::new(),
            login: &Login::Right,
        };
        let Plan { draft, outcome } = plan(
            Subject { service: &self.service, desired: &desired, cluster, lists_duplicates: false },
            &config,
            &self.observed,
        );
        draft
            .steps
            .into_iter()
            .map(|step| step.summary)
            .chain(outcome.err().map(|failure| failure.to_string()))
            .collect()
    }
}

type Change = fn(&mut Case);

fn assert_plans(table: &[(Change, &[&str])]) {
    for (number, (change, starts)) in table.iter().enumerate() {
        let mut case = Case::settled();
        change(&mut case);
        let plan = case.plan();
        let agrees = plan.len() == starts.len()
            && plan.iter().zip(*starts).all(|(line, start)| line.starts_with(start));
        assert!(agrees, "row {number}: {plan:?}");
    }
}

#[test]
fn only_what_differs_is_written_and_no_pool_is_emptied() {
    assert_plans(&[
        (|_| {}, &[]),
        (|it| it.nodes.push("10.0.0.2"), &["set the 2 members"]),
        (|it| it.nodes.clear(), &["every Node is held"]),
        (|it| it.service.is_sticky = true, &["set session_persistence of the pool"]),
        (|it| it.service.source_ranges.push("10.0.0.0/8".into()), &["set allowed_cidrs of the listener"]),
        (|it| it.service.source_ranges.push("fd00::/8".into()), &["the source ranges cannot be enforced"]),
        (
            |it| it.service.ports[0].number = 81,
            &["create the pool of TCP port 81", "delete pool", "delete the listener"],
        ),
        (|it| it.balancer().provisioning_status = Status::PendingUpdate, &["wait for"]),
        (|it| it.balancer().tags.truncate(1), &["tag load balancer"]),
    ]);
}

#[test]
fn a_floating_ip_is_touched_only_if_it_must_be_and_released_only_if_it_is_ours() {
    const KEEP: &str = "loadbalancer.openstack.org/keep-floatingip";
    assert_plans(&[
        (|it| _ = it.describe_floating_ip(UPSTREAMS), &[]),
        (|it| _ = it.delete(), &["release the floating IP"]),
        (|it| _ = it.delete().annotate(KEEP, "true"), &["mark the floating IP"]),
        (|case| _ = case.annotate(KEEP, "true").describe_floating_ip(&format!("{UPSTREAMS} (u)")), &[]),
        (
            |case| _ = case.delete().annotate(KEEP, "true").describe_floating_ip(&format!("{UPSTREAMS} (u)")),
            &["delete load balancer"],
        ),
        (|it| _ = it.delete().describe_floating_ip("a user's"), &["delete load balancer"]),
        (
            |it| _ = it.delete().describe_floating_ip(&format!("{UPSTREAMS} (another)")),
            &["delete load balancer"],
        ),
        (|it| _ = it.annotate(annotations::INTERNAL, "true"), &["release the floating IP"]),
        (|it| _ = it.annotate(annotations::INTERNAL, "true").describe_floating_ip("a user's"), &["detach"]),
        (
            |it| it.delete().balancer().tags.push("kube_service_c_shop_guest".into()),
            &["mark the floating IP"],
        ),
    ]);
}

#[test]
fn a_node_that_the_cloud_has_not_confirmed_keeps_its_security_group() {
    assert_plans(&[
        (|it| _ = it.open_port_of_no_member(), &["remove security group"]),
        (
            |it| {
                let target = Target { may_keep: vec![[10, 0, 0, 2].into()], ..Target::default() };
                it.open_port_of_no_member().unconfirmed.push(target);
            },
            &[],
        ),
    ]);
}
