//! Starting, logging and stopping.

use serde_json::Value;

use crate::{Bed, assert_has};

#[tokio::test]
async fn a_bad_configuration_is_told_whole_before_anything_is_contacted() {
    let bed = Bed::new().await;
    let launch = bed
        .launch_with("region=a b\npasword=x\n[Metadata]\nrequest-timeout=5")
        .args(["--controllers=nodes", "--kubeconfig=/nonexistent"]);
    let (status, process) = launch.finish().await;
    assert_eq!(status.code(), Some(1));
    let parts = [
        "cloud.conf:8: region",
        "cloud.conf:9: unknown key `pasword`",
        "cloud.conf:11: request-timeout",
        "--controllers",
        "/nonexistent",
    ];
    assert_has(&process.log(), &parts);
    assert!(bed.cloud.served().is_empty() && bed.cluster.requests().is_empty());
}

#[tokio::test]
async fn the_log_follows_its_flags_and_metrics_count_what_the_cloud_saw() {
    let bed = Bed::new().await;
    let quiet = bed.launch().args(["--v=2"]).spawn();
    bed.join("first").await;
    assert_has(&quiet.logged("Node synced successfully").await, &["INFO", r#"node="first""#]);
    assert!(!quiet.log().contains("DEBUG"));
    drop(quiet);
    bed.cluster.delete("first").await;
    bed.cloud.forget_requests();

    let mut controller = bed
        .launch()
        .args(["--logging-format=json", "--node-status-update-frequency=10h", "--node-monitor-period=1h"])
        .spawn();
    bed.join("db").await;
    controller.metric_is("node_controller_cloud_provider_taint_removal_delay_seconds_count", 1.0).await;
    controller
        .metric_is(
            "openstack_api_requests_total",
            f64::from(u32::try_from(bed.cloud.served().len()).unwrap()),
        )
        .await;
    controller.metric_is(r#"openstack_api_requests_total{request="server_get"}"#, 1.0).await;
    assert_eq!(controller.get("/healthz").await, (200, "ok".into()));

    controller.signal("TERM");
    assert!(controller.exit().await.success());
    let lines: Vec<Value> =
        controller.log().lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert!(lines.iter().any(|line| line["node"] == "db" && line["reason"] == "Synced"));
    assert!(lines.iter().any(|line| line["level"] == "DEBUG"));
}
