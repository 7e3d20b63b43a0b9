//! Finding a new Node's server, and the two writes.

use serde_json::json;
use testbed::cloud::{Fault, OTHER_PROJECT, Service};
use testbed::{ApiProxy, Node, Registration, UNINITIALIZED};

use crate::{Bed, assert_has};

#[tokio::test]
async fn a_node_takes_two_writes_in_safe_order_and_then_none() {
    let bed = Bed::new().await;
    let controller = bed.launch().hurried().spawn();
    let (server, ips, floating) = {
        let mut world = bed.cloud.world();
        let server = world.boot_on("db", &["storage", "private"]);
        let port = world.servers[&server].ports[1];
        (server, world.fixed_ips(server), world.add_floating_ip(port).1)
    };
    bed.cluster.register(Registration::named("db").on(server)).await;

    let node = bed.cluster.initialised("db").await;
    assert_eq!(node.provider_id().unwrap(), format!("openstack:///{server}"));
    let internal = ips.iter().map(|ip| format!("InternalIP {ip}"));
    assert_eq!(
        node.address_list(),
        internal.chain([format!("ExternalIP {floating}"), "Hostname db".into()]).collect::<Vec<_>>()
    );
    for (labels, value) in [
        (["node.kubernetes.io/instance-type", "beta.kubernetes.io/instance-type"], "m1.small"),
        (["topology.kubernetes.io/zone", "failure-domain.beta.kubernetes.io/zone"], "az-a"),
        (["topology.kubernetes.io/region", "failure-domain.beta.kubernetes.io/region"], "RegionOne"),
    ] {
        assert_eq!(labels.map(|label| node.label(label)), [Some(value); 2]);
    }
    assert_eq!(node.label("topology.openstack.org/host-id").unwrap().len(), 56);
    assert_eq!((node.reason(), node.condition("Ready", "status")), ("Verified", "True"));
    let event = bed.cluster.event("db", "Synced").await;
    assert_eq!(
        (&event["source"]["component"], &event["involvedObject"]["uid"]),
        (&json!("cloud-node-controller"), &json!(node.uid()))
    );

    bed.cluster
        .patch_status(
            "db",
            json!({"conditions": [{"type": "Ready", "lastHeartbeatTime": "2030-01-01T00:00:00Z"}]}),
        )
        .await;
    bed.two_full_reads().await;
    drop(controller);
    let restarted = bed.launch().hurried().spawn();
    restarted.metric_is(r#"openstack_ccm_nodes{reason="Verified",state="initialised"}"#, 1.0).await;
    assert_eq!(bed.successful_writes(), ["patch nodes/status db", "patch nodes db"]);
    assert!(
        bed.cluster.requests().iter().all(|request| request.code != 403),
        "it needs more than upstream's RBAC"
    );
}

#[tokio::test]
async fn a_taint_added_between_our_read_and_our_write_survives() {
    let bed = Bed::new().await;
    let proxy = ApiProxy::to(&bed.cluster).await;
    let our_write = proxy.hold("PATCH", "/api/v1/nodes/db");
    let _controller = bed.launch().kubeconfig(&proxy.kubeconfig()).spawn();
    bed.add("db").await;

    let held = our_write.await;
    let before = bed.cluster.node("db").await.unwrap();
    assert!(!before.is_initialised() && !before.addresses("InternalIP").is_empty(), "addresses come first");
    bed.cluster.patch("db", json!([{"op": "add", "path": "/spec/taints/-", "value": {"key": "rival", "effect": "NoSchedule"}}])).await;
    drop(held);

    assert!(bed.cluster.initialised("db").await.taints().contains(&"rival"));
    bed.cluster.event("db", "Synced").await;
    assert_eq!(bed.cluster.node_writes().iter().map(|write| write.code).collect::<Vec<_>>(), [200, 409, 200]);
}

#[tokio::test]
async fn a_namesake_created_during_a_write_does_not_get_the_old_nodes_server() {
    let bed = Bed::new().await;
    let proxy = ApiProxy::to(&bed.cluster).await;
    let our_write = proxy.hold("PATCH", "/api/v1/nodes/db/status");
    let _controller = bed.launch().kubeconfig(&proxy.kubeconfig()).spawn();
    bed.add("db").await;

    let held = our_write.await;
    bed.cluster.delete("db").await;
    let (replacement, node) = bed.join("db").await;
    drop(held);
    testbed::until("the late write is refused", async || {
        bed.cluster.node_writes().iter().any(|write| write.code == 422)
    })
    .await;
    assert_eq!((node.server(), bed.cluster.node("db").await.unwrap()), (Some(replacement), node.clone()));
}

#[tokio::test]
async fn the_server_is_found_by_provider_id_uuid_or_name() {
    let bed = Bed::new().await;
    let boot = |name: &str| bed.cloud.world().boot(name);
    let servers = ["by-id", "regional", "by-uuid", "a.b", "Wrk_Z", "bare-metal"].map(boot);
    for decoy in ["axb", "A.B", "wrk-z2"] {
        boot(decoy);
    }
    let nodes = [
        Registration::named("by-id").claiming(servers[0]),
        Registration::named("regional").provider_id(&format!("RegionOne/{}", servers[1])),
        Registration::named("by-uuid").on(servers[2]),
        Registration::named("a.b"),
        Registration::named("wrk-z.novalocal"),
        Registration::named("bare-metal").on(uuid::Uuid::new_v4()),
    ];
    let _controller = bed.launch().env("OS_CCM_REGIONAL", "true").spawn();
    for (registration, server) in nodes.into_iter().zip(servers) {
        let registered = bed.cluster.register(registration).await;
        let written = format!("openstack://RegionOne/{server}");
        assert_eq!(
            bed.cluster.initialised(registered.name()).await.provider_id(),
            registered.provider_id().or(Some(&written))
        );
    }
}

#[tokio::test]
async fn a_stuck_node_says_why_and_is_freed_when_it_or_the_cloud_changes() {
    let bed = Bed::new().await;
    let controller = bed.launch().args(["--node-monitor-period=200ms"]).spawn();
    let twins = ["twin"; 2].map(|name| bed.cloud.world().boot(name));
    let wrong_ip = bed.cloud.world().boot("wrong-ip");
    let theirs = bed.cloud.world().boot_many("theirs", 1)[0];
    bed.cloud.world().servers[&theirs].project = OTHER_PROJECT.into();
    for (registration, reason, parts) in [
        (Registration::named("early"), "InstanceNotFound", &["\"early\"", "--provider-id"][..]),
        (Registration::named("twin"), "AmbiguousInstance", &[&twins[0].to_string(), &twins[1].to_string()]),
        (
            Registration::named("wrong-ip").on(wrong_ip).node_ip("10.9.9.9"),
            "NodeIPMismatch",
            &["10.9.9.9", "10.0.0."],
        ),
        (
            Registration::named("bare-id").provider_id(&wrong_ip.to_string()),
            "InvalidProviderID",
            &["openstack:///"],
        ),
        (Registration::named("theirs-0").claiming(theirs), "InstanceNotFound", &["RegionOne", "credentials"]),
    ] {
        let name = bed.cluster.register(registration).await.name().to_owned();
        let node = bed.cluster.verdict(&name, reason).await;
        assert!(
            node.taints().contains(&UNINITIALIZED) && node.condition("CloudIdentity", "status") == "False"
        );
        assert_has(node.message(), parts);
        let event = bed.cluster.event(&name, reason).await;
        assert_eq!((&event["type"], &event["message"]), (&json!("Warning"), &json!(node.message())));
    }
    controller.metric_is(r#"openstack_ccm_nodes{reason="InstanceNotFound",state="waiting"}"#, 2.0).await;

    let late = bed.cloud.world().boot("early");
    bed.cloud.world().update(twins[0], |server| server.name = "renamed".into());
    bed.cluster
        .patch(
            "wrong-ip",
            json!({"metadata": {"annotations": {"alpha.kubernetes.io/provided-node-ip": null}}}),
        )
        .await;
    for (name, server) in [("early", late), ("twin", twins[1]), ("wrong-ip", wrong_ip)] {
        let node = bed.cluster.initialised(name).await;
        assert_eq!((node.server(), node.reason()), (Some(server), "Verified"));
    }
}

#[tokio::test]
async fn a_node_waits_for_the_cloud_and_is_never_given_half_an_answer() {
    let bed = Bed::new().await;
    let server = bed.add("db").await;
    let port = bed.cloud.world().first_port(server).id;
    let subport = bed.cloud.world().add_subport(port, "storage").to_string();
    bed.cloud
        .inject(Fault::Own(500), |request| request.path.ends_with("/ports") && request.param("id").is_some());
    let _controller = bed.launch().spawn();

    let node = bed.cluster.verdict("db", "CloudUnreachable").await;
    assert_has(node.message(), &["Neutron answered 500"]);
    assert_eq!(
        (node.condition("CloudIdentity", "status"), node.address_list()),
        ("Unknown", vec!["Hostname db".to_owned()])
    );
    bed.cloud.heal();
    assert_eq!(bed.cluster.initialised("db").await.addresses("InternalIP").last(), Some(&subport.as_str()));
}

#[tokio::test]
async fn no_flavor_or_zone_blocks_a_node_at_any_microversion() {
    for microversion in [1, 21, 60, 104] {
        let bed = Bed::new().await;
        let mut expected = Vec::new();
        for (name, flavor, label) in [
            ("plain", "m1.large", Some("m1.large")),
            ("odd", "2 vCPU/é", Some("odd")),
            ("gone", "m0", (microversion >= 47).then_some("m0")),
        ] {
            let server = bed.add(name).await;
            let mut world = bed.cloud.world();
            world.microversion = microversion;
            world.flavors.insert(name.into(), flavor.into());
            world.resize(server, name);
            world.flavors.remove("gone");
            world.servers[&server].zone = format!("{}: (east)", "z".repeat(62));
            expected.push((name, label));
        }
        let _controller = bed.launch().spawn();
        for (name, label) in expected {
            let node = bed.cluster.initialised(name).await;
            assert_eq!(node.label("node.kubernetes.io/instance-type"), label, "{name} at 2.{microversion}");
            assert_eq!(node.label("topology.kubernetes.io/zone").unwrap(), "z".repeat(62));
        }
    }
}

#[tokio::test]
async fn a_crowd_is_read_in_pages_despite_short_pages_and_an_odd_record() {
    let bed = Bed::new().await;
    let servers = bed.cloud.world().boot_many("node", 300);
    bed.cloud.world().max_limit = 70;
    bed.cloud.world().servers[&servers[7]].oddities.insert("addresses", json!(["not a map"]));
    bed.cloud.world().servers[&servers[8]]
        .oddities
        .extend([("status", json!("NEW_STATE")), ("OS-EXT-AZ:availability_zone", json!(null))]);
    let register = |(number, &server)| {
        let node = Registration::named(&format!("node-{number}"));
        if number % 2 == 0 { node.claiming(server) } else { node }
    };
    bed.cluster.register_all(servers.iter().enumerate().take(250).map(register)).await;
    let _controller = bed.launch().spawn();

    let done = |node: &Node| {
        if node.name() == "node-7" { node.reason() == "CloudUnreachable" } else { node.is_initialised() }
    };
    for node in bed
        .cluster
        .wait_for_all("all but one are initialised", done)
        .await
        .iter()
        .filter(|node| node.is_initialised())
    {
        let server = servers[node.name()[5..].parse::<usize>().unwrap()];
        assert_eq!(node.server(), Some(server));
        assert_eq!(node.addresses("InternalIP"), bed.cloud.world().fixed_ips(server));
    }
    let odd = servers[7].to_string();
    let requests = bed.cloud.count(|request| {
        !request.is_poll() && !request.path.contains(&odd) && request.service == Service::Nova
    });
    assert!(requests < 80, "{requests} requests to Nova for 250 Nodes");
}

#[tokio::test]
async fn a_small_cluster_never_lists_a_large_project() {
    let bed = Bed::new().await;
    bed.cloud.world().boot_many("other", 3000);
    let _controller = bed.launch().hurried().spawn();
    bed.join("db").await;
    bed.cluster.register(Registration::named("other-1")).await;
    bed.cluster.initialised("other-1").await;
    bed.two_full_reads().await;
    let dearest = bed
        .cloud
        .served()
        .into_iter()
        .filter(|served| served.request.service != Service::Keystone)
        .max_by_key(|served| served.cost)
        .unwrap();
    assert!(dearest.cost.as_millis() <= 100, "{dearest:?}");
}

#[tokio::test]
async fn flavors_that_share_an_illegal_name_keep_their_own_ids() {
    for count in [2, 120] {
        let bed = Bed::new().await;
        let servers = bed.cloud.world().boot_many("node", count);
        for (number, server) in servers.iter().enumerate() {
            bed.cloud.world().servers[server].flavor = (format!("id-{}", number % 2), "2 vCPU / 4 GB".into());
        }
        let nodes = servers
            .iter()
            .enumerate()
            .map(|(number, &id)| Registration::named(&format!("node-{number}")).on(id));
        bed.cluster.register_all(nodes).await;
        let _controller = bed.launch().spawn();
        for node in bed.cluster.wait_for_all("all are initialised", Node::is_initialised).await {
            let flavor = bed.cloud.world().servers[&node.server().unwrap()].flavor.0.clone();
            assert_eq!(node.label("node.kubernetes.io/instance-type"), Some(&*flavor));
        }
        assert!(bed.cloud.count(|request| request.path.contains("/servers")) < 60);
    }
}

#[tokio::test]
async fn a_list_that_is_cut_short_hides_no_twin() {
    let bed = Bed::new().await;
    bed.cloud.world().boot_many("node", 1);
    bed.cloud.world().boot_many("node", 60);
    bed.cloud.inject_times(1, Fault::ShortPage, |request| {
        request.path.ends_with("/servers") && request.query.len() == 1 && request.param("limit").is_some()
    });
    // It is searched for last, when the others have made a crowd.
    let names = (1..60).map(|number| format!("node-{number}")).chain(["twin".into()]);
    for server in bed.cloud.world().servers.values_mut().take(2) {
        server.name = "twin".into();
    }
    bed.cluster.register_all(names.map(|name| Registration::named(&name))).await;
    let _controller = bed.launch().spawn();
    let twin = bed.cluster.wait("twin", |node| !node.reason().is_empty()).await;
    assert_eq!(twin.reason(), "AmbiguousInstance");
    assert!(bed.cloud.count(|request| request.param("name").is_some()) < 30, "the list was not used");
}
