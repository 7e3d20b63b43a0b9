//! Initialising Nodes, and keeping them true.

use futures::future::join3;
use serde_json::json;
use testbed::lab::Lab;
use testbed::tenant::{fixed_ips, text};
use testbed::{Launch, Registration, timed};

use crate::{BINARY, launch};

const INSTANCE_TYPE: &str = "node.kubernetes.io/instance-type";

fn listed(internal: &[Vec<String>], external: &[String], hostname: &str) -> Vec<String> {
    let internal = internal.iter().flatten().map(|ip| format!("InternalIP {ip}"));
    let external = external.iter().map(|ip| format!("ExternalIP {ip}"));
    internal.chain(external).chain([format!("Hostname {hostname}")]).collect()
}

#[tokio::test]
async fn a_real_kubelet_is_initialised_with_either_login_and_with_or_without_a_provider_id() {
    let lab = Lab::empty().await;
    let server = lab.demo.boot("worker", &["private"]).await;
    let record = lab.demo.server(server).await;
    let ips = [fixed_ips(&lab.demo.port_of(server, "private").await)];
    let provider_id = format!("openstack:///{server}");
    for conf in ["cloud.conf", "cloud-appcred.conf"] {
        let _controller = Launch::new(BINARY, &lab.cluster).conf(&lab.conf(conf)).spawn();
        for flag in [format!("--provider-id={provider_id}"), "--v=0".into()] {
            lab.cluster.forget_requests();
            lab.boot_node(server, "worker", &["kubelet", "--cloud-provider=external", &flag]).await;
            let node = lab.cluster.wait("worker", |node| node.taints().is_empty()).await;

            assert_eq!((node.provider_id(), node.reason()), (Some(&*provider_id), "Verified"));
            assert_eq!(node.address_list(), listed(&ips, &[], "worker"));
            assert_eq!(node.label(INSTANCE_TYPE), Some("m1.small"));
            assert_eq!(
                node.label("topology.kubernetes.io/zone"),
                record["OS-EXT-AZ:availability_zone"].as_str()
            );
            assert_eq!(node.label("topology.openstack.org/host-id"), record["hostId"].as_str());
            assert_eq!(lab.cluster.node_writes().iter().filter(|write| write.code == 200).count(), 2);
            lab.reset_node();
            lab.cluster.delete("worker").await;
        }
    }
}

#[tokio::test]
async fn addresses_come_in_the_order_of_attachment_with_subports_and_floating_ips() {
    let lab = Lab::empty().await;
    let demo = &lab.demo;
    let _controller = launch(&lab, "").spawn();
    // Both orders, since Neutron's own is by a random ID.
    for (name, networks) in [("two-nics", ["storage", "private"]), ("reversed", ["private", "storage"])] {
        let server = demo.boot(name, &networks).await;
        let ports = [demo.port_of(server, networks[0]).await, demo.port_of(server, networks[1]).await];
        let floating = demo.add_floating_ip(&demo.port_of(server, "private").await).await;
        lab.cluster.register(Registration::named(name).on(server)).await;
        let expected =
            listed(&ports.each_ref().map(fixed_ips), &[text(&floating["floating_ip_address"])], name);
        assert_eq!(expected.len(), 5, "one network is dual stack");
        assert_eq!(lab.cluster.initialised(name).await.address_list(), expected);
    }

    let (parent, subport) = demo.trunk("private", "storage").await;
    demo.boot_as(json!({"name": "trunked", "networks": [{"port": parent["id"]}]})).await;
    lab.cluster.register(Registration::named("trunked")).await;
    let expected = listed(&[fixed_ips(&parent), fixed_ips(&subport)], &[], "trunked");
    assert_eq!(lab.cluster.initialised("trunked").await.address_list(), expected);
}

#[tokio::test]
async fn a_floating_ip_a_port_and_a_resize_reach_the_node_under_default_flags() {
    let lab = Lab::empty().await;
    let (demo, cluster) = (&lab.demo, &lab.cluster);
    // One server each, so that no change is found only because another was.
    let mut servers = Vec::new();
    for name in ["floating", "attached", "resized"] {
        servers.push(demo.boot(name, &["private"]).await);
        cluster.register(Registration::named(name)).await;
    }
    let _controller = launch(&lab, "").spawn();
    cluster.wait_for_all("all are initialised", testbed::Node::is_initialised).await;

    let floating = async {
        let ip = demo.add_floating_ip(&demo.port_of(servers[0], "private").await).await;
        let ip = text(&ip["floating_ip_address"]);
        timed("a floating IP", cluster.wait("floating", |node| node.addresses("ExternalIP") == [&ip])).await;
    };
    let attached = async {
        demo.attach(servers[1], "storage").await;
        let ips = [demo.port_of(servers[1], "private").await, demo.port_of(servers[1], "storage").await];
        let expected = listed(&ips.each_ref().map(fixed_ips), &[], "attached");
        timed("a new port", cluster.wait("attached", |node| node.address_list() == expected)).await;
    };
    let resized = async {
        demo.act(servers[2], json!({"resize": {"flavorRef": "large"}})).await;
        demo.wait_for(servers[2], "VERIFY_RESIZE").await;
        timed("a resize", cluster.wait("resized", |node| node.label(INSTANCE_TYPE) == Some("m1.large")))
            .await;
    };
    // A Node that is not Ready would have Nova polled more often.
    let heartbeats = async {
        loop {
            for name in ["floating", "attached", "resized"] {
                let ready =
                    json!({"type": "Ready", "status": "True", "lastHeartbeatTime": jiff::Timestamp::now()});
                cluster.patch_status(name, json!({"conditions": [ready]})).await;
            }
            tokio::time::sleep(std::time::Duration::from_secs(3)).await;
        }
    };
    tokio::select! {
        _ = join3(floating, attached, resized) => {}
        () = heartbeats => {}
    }
}
