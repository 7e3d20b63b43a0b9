//! Files that change under a running controller.

use serde_json::json;
use testbed::cloud::{PROJECT, SECRET, USER_ID};
use testbed::pki::Pair;
use testbed::{Cloud, Cluster, Controller, assert_has, timed, until};

use crate::Bed;

const CONF: &str = "--cloud-config=secret/cloud.conf";
const APPLIED: &str = r#"openstack_ccm_reloads_total{outcome="applied",subject="cloud"}"#;
const FAILING: &str = "openstack_ccm_reload_failing";

async fn is_rejected(controller: &Controller, cause: &str) {
    assert_has(&controller.logged(cause).await, &["cannot reload"]);
    controller.metric_is(FAILING, 1.0).await;
}

#[tokio::test]
async fn a_changed_cloud_conf_takes_effect_and_a_broken_one_changes_nothing() {
    let bed = Bed::new().await;
    let conf = |more: &str| format!("{}{more}", bed.cloud.conf());
    let controller = bed.launch().args([CONF]).secret(&[("cloud.conf", &conf(""))]).spawn();
    bed.join("first").await;

    for (number, (broken, cause)) in [
        (conf("[Networking]\nexclude-cidr=ten"), "cloud.conf:9: exclude-cidr"),
        (String::new(), "needs `auth-url`"),
        (conf("password=wrong\n[Networking]\nipv6-support-disabled"), "the login was refused"),
        (conf("region=Nowhere"), "no public compute endpoint"),
    ]
    .iter()
    .enumerate()
    {
        controller.swap_secret(&[("cloud.conf", broken)]);
        is_rejected(&controller, cause).await;
        assert_eq!(bed.join(&format!("node-{number}")).await.1.addresses("InternalIP").len(), 2);
        assert_eq!(controller.get("/readyz").await.0, 200);
    }

    controller.swap_secret(&[("cloud.conf", &conf("[Networking]\nipv6-support-disabled"))]);
    let has_one = |node: &testbed::Node| node.addresses("InternalIP").len() == 1;
    timed("a changed cloud.conf", bed.cluster.wait_for_all("all have lost IPv6", has_one)).await;
    controller.metric_is(APPLIED, 1.0).await;
    controller.metric_is(FAILING, 0.0).await;
    controller.metric_is("openstack_ccm_nodes{", 5.0).await;
}

#[tokio::test]
async fn a_rotated_password_in_clouds_yaml_and_a_new_authority_need_no_restart() {
    let (authority, old) = (Pair::authority("ca"), Pair::authority("ca"));
    let cloud = Cloud::start_with_tls(authority.issue("ca", "127.0.0.1", None).server_config(None)).await;
    let bed = Bed { cloud, cluster: Cluster::start().await };
    let clouds = |password: &str| {
        let auth = json!({"auth_url": bed.cloud.auth_url(), "user_id": USER_ID, "project_id": PROJECT, "password": password});
        json!({"clouds": {"lab": {"auth": auth, "cacert": "secret/ca.pem"}}}).to_string()
    };
    let conf = ("cloud.conf", "[Global]\nuse-clouds=true\nclouds-file=secret/clouds.yaml");
    let files = [conf, ("clouds.yaml", &clouds(SECRET)), ("ca.pem", &old.certificate)];
    let controller = bed.launch().args([CONF]).secret(&files).spawn();
    bed.add("first").await;
    bed.cluster.verdict("first", "CloudUnreachable").await;
    controller.swap_secret(&[conf, files[1], ("ca.pem", &authority.certificate)]);
    timed("a new authority", bed.cluster.initialised("first")).await;

    bed.cloud.world().secret = "rotated".into();
    bed.cloud.world().tokens.clear();
    bed.add("second").await;
    bed.cluster.verdict("second", "CloudUnreachable").await;
    controller.swap_secret(&[conf, ("clouds.yaml", &clouds("rotated")), ("ca.pem", &authority.certificate)]);
    timed("a new password", bed.cluster.initialised("second")).await;
    controller.ready().await;
}

#[tokio::test]
async fn a_new_serving_certificate_is_served_and_a_mismatched_one_is_not() {
    let bed = Bed::new().await;
    let [old, new] = ["old", "new"].map(Pair::authority);
    let flags = ["--tls-cert-file=secret/tls.crt", "--tls-private-key-file=secret/tls.key"];
    let launch = bed.launch().secure().args(flags);
    let controller = launch.secret(&[("tls.crt", &old.certificate), ("tls.key", &old.key)]).spawn();
    let serves = async |pair: &Pair| {
        let client = crate::serving::client().tls_info(true).build().unwrap();
        let response = client.get(controller.url("https").await).send().await.unwrap();
        response.extensions().get::<reqwest::tls::TlsInfo>().unwrap().peer_certificate() == Some(&pair.der())
    };
    assert!(serves(&old).await);
    controller.swap_secret(&[("tls.crt", &new.certificate), ("tls.key", &old.key)]);
    is_rejected(&controller, "cannot be used with the certificate").await;
    assert!(serves(&old).await);
    controller.swap_secret(&[("tls.crt", &new.certificate), ("tls.key", &new.key)]);
    timed("a new certificate", until("it is served", async || serves(&new).await)).await;
}

#[tokio::test]
async fn a_standby_takes_over_with_the_changed_files_unless_only_the_old_ones_work() {
    for (change, addresses) in [("", 1), ("password=wrong", 2)] {
        let bed = Bed::new().await;
        let leader = bed.launch().electing().spawn();
        leader.ready().await;
        let standby =
            bed.launch().electing().args([CONF]).secret(&[("cloud.conf", &bed.cloud.conf())]).spawn();
        standby.logged("standing by").await;
        let changed = format!("{}{change}\nmarker=1\n[Networking]\nipv6-support-disabled", bed.cloud.conf());
        standby.swap_secret(&[("cloud.conf", &changed)]);
        standby.logged("unknown key `marker`").await;
        assert_eq!(bed.cloud.logins(), 1);

        leader.signal("TERM");
        leader.logged("released the Lease").await;
        assert_eq!(bed.join("db").await.1.addresses("InternalIP").len(), addresses);
        bed.cluster.event("db", "Synced").await;
        assert_eq!(bed.successful_writes().len(), 2);
    }
}

#[tokio::test]
async fn service_account_clients_follow_a_changed_kubeconfig() {
    let bed = Bed::new().await;
    let old_proxy = testbed::ApiProxy::to(&bed.cluster).await;
    let new_proxy = testbed::ApiProxy::to(&bed.cluster).await;
    let read_kubeconfig = |proxy: &testbed::ApiProxy| std::fs::read_to_string(proxy.kubeconfig()).unwrap();
    let launch = bed.launch().args(["--kubeconfig=secret/kubeconfig", "--use-service-account-credentials"]);
    let controller = launch.secret(&[("kubeconfig", &read_kubeconfig(&old_proxy))]).spawn();
    bed.join("before").await;
    controller.swap_secret(&[("kubeconfig", &read_kubeconfig(&new_proxy))]);
    controller.metric_is(r#"openstack_ccm_reloads_total{outcome="applied",subject="kubeconfig"}"#, 1.0).await;
    old_proxy.set_connected(false);
    bed.join("after").await;
}
