//! Deletion, on the real Nova's word.

use serde_json::json;
use testbed::lab::{AUTH_URL, Lab, PASSWORD};
use testbed::{Launch, Registration, SHUTDOWN, assert_has, timed};

use crate::{BINARY, launch};

#[tokio::test]
async fn another_projects_credentials_delete_nothing_and_a_deleted_servers_node_goes() {
    let lab = Lab::empty().await;
    let (demo, cluster) = (&lab.demo, &lab.cluster);
    // Alone in its cluster, so that the stop on mass deletion is not what saves it.
    let server = demo.boot("db", &["private"]).await;
    let controller = launch(&lab, "").spawn();
    cluster.register(Registration::named("db").on(server).ready("Unknown")).await;
    let before = cluster.initialised("db").await;
    drop(controller);

    let other = format!(
        "[Global]\nauth-url={AUTH_URL}\nregion=RegionOne\nusername=other\npassword={PASSWORD}\ntenant-name=other\ndomain-name=Default"
    );
    let mistaken = Launch::new(BINARY, cluster).conf(&other).hurried().spawn();
    mistaken.metric_is(r#"openstack_ccm_nodes_kept{cause="no_proof"}"#, 1.0).await;
    let node = cluster.verdict("db", "InstanceNotFound").await;
    assert_has(node.message(), &[&format!("last seen in project {}", demo.project)]);
    assert_eq!(
        (node.address_list(), &node.0["metadata"]["labels"]),
        (before.address_list(), &before.0["metadata"]["labels"])
    );
    assert!(node.is_initialised() && !node.taints().contains(&SHUTDOWN));
    drop(mistaken);

    let _controller = launch(&lab, "").spawn();
    cluster.verdict("db", "Verified").await;
    for (action, is_off) in [("shelve", true), ("unshelve", false)] {
        demo.act(server, json!({action: null})).await;
        demo.wait_for(server, if is_off { "SHELVED_OFFLOADED" } else { "ACTIVE" }).await;
        cluster.wait("db", |node| node.taints().contains(&SHUTDOWN) == is_off).await;
    }
    demo.delete(server).await;
    timed("a deleted server's Node removed", cluster.gone("db")).await;
    assert_has(
        cluster.event("db", "DeletingNode").await["message"].as_str().unwrap(),
        &["this project deleted"],
    );
}
