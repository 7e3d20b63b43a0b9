//! Names, from the real Nova to a real kubelet.

use serde_json::json;
use testbed::lab::Lab;
use testbed::tenant::id;
use testbed::{Launch, MetadataProxy, Node, Registration, assert_has, repository, run, until};
use uuid::Uuid;

use crate::{BINARY, launch};

const OVERRIDE: &str = "--hostname-override=ldm-0110069";

fn naming(source: &str) -> String {
    format!("[NodeName]\nsource={source}\n")
}

async fn boot_through_the_wrapper(lab: &Lab, server: Uuid, metadata_url: &str, options: &[&str]) {
    let wrapper = [BINARY, "kubelet", "--metadata-url", metadata_url];
    lab.boot_node(server, "ldm-0110069", &[&wrapper, options, &["--", "kubelet", OVERRIDE]].concat()).await;
}

async fn working(lab: &Lab, name: &str) -> Node {
    lab.cluster
        .wait(name, |node| node.taints().is_empty() && node.condition("Ready", "status") == "True")
        .await
}

#[tokio::test]
async fn awkward_servers_join_under_each_source_and_an_override_is_held() {
    let lab = Lab::empty().await;
    let mut servers = Vec::new();
    for (display_name, label) in [
        ("worker/925f11f3-80af-4844-a00e-f0af521779d1", "worker925f11f3-80af-4844-a00e-f0af521779d1"),
        ("master-nova-1-1.oma.k8s.local", "master-nova-1-1-oma-k8s-local"),
        ("wrk_z_cli", "wrk-z-cli"),
        ("db", "db"),
    ] {
        servers.push((lab.demo.boot(display_name, &["private"]).await, label));
    }
    for source in ["hostname", "fqdn", "uuid"] {
        let _controller = launch(&lab, &naming(source)).spawn();
        for &(server, label) in &servers {
            let spellings = [
                (label.to_owned(), &["hostname"][..]),
                (format!("{label}.lab.example"), &["hostname", "fqdn"]),
                (server.to_string(), &["uuid"]),
            ];
            // Neither a provider ID nor a system UUID: the name alone must find the server.
            for (name, sources) in &spellings {
                lab.cluster.register(Registration::named(name)).await;
                if sources.contains(&source) {
                    let node = lab.cluster.initialised(name).await;
                    assert_eq!((node.server(), node.reason()), (Some(server), "Verified"));
                } else {
                    assert!(!lab.cluster.verdict(name, "NameConflict").await.is_initialised());
                }
                lab.cluster.delete(name).await;
            }

            let metadata = MetadataProxy::start(&lab.demo, server).await;
            let ask =
                ["node-name", "--metadata-url", &metadata.url, "--source", source, "--domain=lab.example"];
            let name = Launch::bare(BINARY).args(ask).finish().await.1.stdout().trim().to_owned();
            assert_eq!(name, spellings.iter().find(|(_, sources)| sources.contains(&source)).unwrap().0);
            lab.cluster.register(Registration::named("ldm-0110069").claiming(server)).await;
            let held = lab.cluster.verdict("ldm-0110069", "NameConflict").await;
            assert!(
                !held.is_initialised() && held.message().contains(&format!("names it {name:?}")),
                "{held:?}"
            );
            lab.cluster.delete("ldm-0110069").await;
        }
    }
}

#[tokio::test]
async fn the_wrapper_overrules_an_override_for_each_source() {
    let lab = Lab::empty().await;
    let label = "wrk-z-cli-with-a-name-so-long-that-no-domain-fits-after-it";
    let server = lab.demo.boot(&label.replace('-', "_"), &["private"]).await;
    let metadata = MetadataProxy::start(&lab.demo, server).await;
    // The node's resolver gives the domain.
    for (source, name) in [
        ("hostname", label.to_owned()),
        ("uuid", server.to_string()),
        ("fqdn", format!("{label}.lab.example")),
    ] {
        let _controller = launch(&lab, &naming(source)).spawn();
        boot_through_the_wrapper(&lab, server, &metadata.url, &["--source", source]).await;
        let node = working(&lab, &name).await;
        assert_eq!((node.server(), node.reason()), (Some(server), "Verified"));
        assert_eq!(node.label("kubernetes.io/hostname") == Some(&name), source != "fqdn");
        assert_has(&lab.kubelet_log(), &[&format!("ignoring {OVERRIDE:?}")]);
        assert_eq!(lab.cluster.nodes().await.len(), 1);
        lab.reset_node();
        lab.cluster.delete(&name).await;
    }
}

#[tokio::test]
async fn a_held_kubelet_rejoins_through_the_wrapper_and_then_outlives_the_metadata_service() {
    let lab = Lab::empty().await;
    let server = lab.demo.boot("db", &["private"]).await;
    let metadata = MetadataProxy::start(&lab.demo, server).await;
    let _controller = launch(&lab, "").spawn();
    lab.boot_node(server, "db", &["kubelet", "--cloud-provider=external", OVERRIDE]).await;
    assert!(!lab.cluster.verdict("ldm-0110069", "NameConflict").await.is_initialised());

    let registered = async || lab.kubelet_log().contains("Successfully registered node");
    boot_through_the_wrapper(&lab, server, &metadata.url, &[]).await;
    until("it has registered with its old certificate", registered).await;
    assert_has(&lab.kubelet_log(), &["keeping the name \"ldm-0110069\"", "the cloud's name is \"db\""]);

    lab.reset_node();
    boot_through_the_wrapper(&lab, server, &metadata.url, &[]).await;
    working(&lab, "db").await;
    lab.cluster.gone("ldm-0110069").await;

    let url = metadata.url.clone();
    drop(metadata);
    boot_through_the_wrapper(&lab, server, &url, &[]).await;
    until("it has registered without metadata", registered).await;
    assert_has(&lab.kubelet_log(), &["keeping the name \"db\"", "no metadata"]);
    working(&lab, "db").await;
}

#[tokio::test]
async fn each_network_gives_its_own_domain_and_a_made_up_one_is_held() {
    let lab = Lab::empty().await;
    let _controller = launch(&lab, &naming("fqdn")).spawn();
    for (domain, other, cidr) in
        [("east.example", "west.example", "10.7.0.0/24"), ("west.example", "made-up.example", "10.8.0.0/24")]
    {
        let network =
            lab.demo.create("network", json!({"name": domain, "dns_domain": format!("{domain}.")})).await;
        lab.demo.create("subnet", json!({"network_id": id(&network), "cidr": cidr, "ip_version": 4})).await;
        let server = lab.demo.boot_as(json!({"name": "app", "networks": [{"uuid": id(&network)}]})).await;
        let (right, wrong) = (format!("app.{domain}"), format!("app.{other}"));

        lab.cluster.register(Registration::named(&wrong).on(server)).await;
        let held = lab.cluster.verdict(&wrong, "NameConflict").await;
        assert!(!held.is_initialised() && held.message().contains(&right), "{held:?}");
        lab.cluster.delete(&wrong).await;
        lab.cluster.register(Registration::named(&right).on(server)).await;
        assert_eq!(lab.cluster.initialised(&right).await.server(), Some(server));
    }
}

#[tokio::test]
async fn the_admission_policies_tell_a_new_kubelet_its_name_and_spare_an_existing_node() {
    let lab = Lab::empty().await;
    let server = lab.demo.boot("db", &["private"]).await;
    let metadata = MetadataProxy::start(&lab.demo, server).await;
    let logged = async |text: &str| until(text, async || lab.kubelet_log().contains(text)).await;
    lab.boot_node(server, "db", &["kubelet"]).await;
    working(&lab, "db").await;

    let policies = repository().join("manifests/admission");
    run(lab.cluster.kubectl().args(["apply", "-f"]).arg(&policies));
    let as_kubelet = ["--as=system:node:probe", "--as-group=system:nodes", "--as-group=system:authenticated"];
    let probe = tempfile::NamedTempFile::new().unwrap();
    let refusal = |node: Registration| {
        std::fs::write(&probe, node.0.to_string()).unwrap();
        let mut kubectl = lab.cluster.kubectl();
        let output =
            kubectl.args(as_kubelet).args(["create", "--dry-run=server", "-f"]).arg(probe.path()).output();
        String::from_utf8(output.unwrap().stderr).unwrap()
    };
    until("both are in force", async || {
        let text = refusal(Registration::named("probe").untainted());
        ["forbidden", "lacks --cloud-provider", "lacks --provider-id", "after its server UUID"]
            .iter()
            .all(|part| text.contains(part))
    })
    .await;
    assert_eq!(refusal(Registration::named("probe").provider_id("aws:///zone/i-1")), "");

    lab.boot_node(server, "db", &["kubelet", "--max-pods=7"]).await;
    logged("Successfully registered node").await;
    lab.cluster.wait("db", |node| node.0["status"]["capacity"]["pods"] == "7").await;
    lab.reset_node();
    lab.cluster.delete("db").await;

    let provider_id = format!("--provider-id=openstack:///{server}");
    lab.boot_node(server, "db", &["kubelet", "--cloud-provider=external", &provider_id, OVERRIDE]).await;
    logged(&format!("The Node must be named {server}")).await;
    assert_eq!(lab.cluster.nodes().await, []);

    lab.reset_node();
    let _controller = launch(&lab, &naming("uuid")).spawn();
    boot_through_the_wrapper(&lab, server, &metadata.url, &["--source=uuid"]).await;
    working(&lab, &server.to_string()).await;
}
