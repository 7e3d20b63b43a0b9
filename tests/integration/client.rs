//! Logging in, and getting through to the cloud.

use std::time::Duration;

use serde_json::json;
use testbed::cloud::{CREDENTIAL_ID, Fault, PROJECT, Request, SECRET, Service, TRUST_ID, USER_ID};
use testbed::pki::Pair;
use testbed::{Cloud, Cluster, Launch, Registration, Tenant, until};

use crate::{BINARY, Bed, assert_has};

fn is_nova(request: &Request) -> bool {
    request.service == Service::Nova
}

#[tokio::test]
async fn every_kind_of_login_works_and_no_secret_is_logged() {
    let bed = Bed::new().await;
    let token = Tenant::log_in(&bed.cloud.auth_url(), "demo", SECRET).await.token;
    let launch = || Launch::new(BINARY, &bed.cluster).args(["--v=10"]);
    let with = |login: String| launch().conf(&bed.cloud.conf_with(&login.replace(' ', "\n")));
    let clouds = json!({"clouds": {"lab": {"auth": {"auth_url": format!("{}/identity", bed.cloud.url), "user_id": USER_ID, "project_id": PROJECT}}}});
    let secure = json!({"clouds": {"lab": {"auth": {"password": SECRET}}}});
    let with_files = |launch: Launch| {
        launch.file("clouds.yaml", clouds.to_string()).file("secure.yaml", secure.to_string())
    };
    let openrc = [
        ("OS_AUTH_URL", &*bed.cloud.auth_url()),
        ("OS_USERNAME", "demo"),
        ("OS_PASSWORD", SECRET),
        ("OS_PROJECT_NAME", "demo"),
    ]
    .into_iter()
    .fold(launch(), |launch, (name, value)| launch.env(name, value));
    let launches = [
        with(format!("user-id={USER_ID} password={SECRET} tenant-id={PROJECT}")),
        with(format!(
            "application-credential-id={CREDENTIAL_ID} application-credential-secret={SECRET} tenant-id={PROJECT}"
        )),
        with(format!(
            "application-credential-name=lab application-credential-secret={SECRET} username=demo domain-id=default"
        )),
        with(format!("username=other domain-name=Default password={SECRET} trust-id={TRUST_ID}")),
        with(format!("token={token} tenant-id={PROJECT}")),
        with_files(launch().conf("[Global]\nuse-clouds=true")),
        with_files(launch().env("OS_CLOUD", "lab")),
        openrc,
    ];
    for (number, launch) in launches.into_iter().enumerate() {
        let controller = launch.spawn();
        bed.join(&format!("node-{number}")).await;
        let told = controller.log() + &controller.get("/metrics").await.1;
        assert!(told.contains("asked Nova") && !told.contains(SECRET) && !told.contains("gAAAAA"), "{told}");
    }
}

#[tokio::test]
async fn a_refused_login_names_the_cut_secret_and_is_not_hammered() {
    let bed = Bed::new().await;
    let controller = bed.launch_with("password=correct#horse").hurried().spawn();
    for number in 0..20 {
        bed.add(&format!("node-{number}")).await;
    }
    for node in bed.cluster.wait_for_all("all say why", |node| node.reason() == "CloudUnreachable").await {
        assert_has(
            node.message(),
            &["401 Unauthorized", "cloud.conf:8: password was cut at an unquoted `#`"],
        );
    }
    assert!(!controller.log().contains("correct") && !controller.log().contains("horse"));
    assert!(bed.cloud.logins() <= 2, "{} logins", bed.cloud.logins());
}

#[tokio::test]
async fn an_error_that_echoes_the_token_does_not_pass_it_on() {
    let bed = Bed::new().await;
    let controller = bed.launch().args(["--v=10"]).spawn();
    controller.ready().await;
    let token = bed.cloud.world().tokens.keys().next().unwrap().clone();
    bed.cloud.inject(
        Fault::Json(500, json!({"computeFault": {"message": format!("bad header {token}")}})),
        is_nova,
    );
    bed.add("db").await;
    let node = bed.cluster.verdict("db", "CloudUnreachable").await;
    assert!(!format!("{node:?}{}", controller.log()).contains(&token));
}

#[tokio::test]
async fn a_revoked_token_costs_one_login_however_many_ask() {
    let bed = Bed::new().await;
    let _controller = bed.launch().spawn();
    bed.join("first").await;
    bed.cloud.world().tokens.clear();
    bed.cloud
        .inject(Fault::Delay(Duration::from_millis(500)), |request| request.service == Service::Keystone);
    let servers = bed.cloud.world().boot_many("node", 12);
    bed.cluster
        .register_all(
            servers
                .iter()
                .enumerate()
                .map(|(n, &server)| Registration::named(&format!("node-{n}")).on(server)),
        )
        .await;
    bed.cluster.wait_for_all("all are initialised", testbed::Node::is_initialised).await;
    assert_eq!(bed.cloud.logins(), 2);
    assert!(bed.successful_writes().len() <= 2 * 13, "no Node was told of it");
}

#[tokio::test]
async fn a_short_lived_token_is_renewed_before_it_expires_and_not_for_each_request() {
    let bed = Bed::new().await;
    bed.cloud.world().token_lifetime = Duration::from_secs(5);
    let _controller = bed.launch().hurried().spawn();
    bed.join("db").await;
    until("it has logged in three times", async || bed.cloud.logins() >= 3).await;
    let served = bed.cloud.served();
    let logins: Vec<_> = served
        .iter()
        .filter(|served| served.request.service == Service::Keystone)
        .map(|served| served.at)
        .collect();
    assert!(logins[2] - logins[1] > Duration::from_secs(3));
    assert!(served.iter().all(|served| served.status != 401));
}

#[tokio::test]
async fn a_token_that_never_expires_serves() {
    let bed = Bed::new().await;
    bed.cloud.world().hides_expiry = true;
    let _controller = bed.launch().hurried().spawn();
    bed.join("db").await;
    assert_eq!(bed.cloud.logins(), 1);
}

#[tokio::test]
async fn retry_after_is_honoured() {
    let bed = Bed::new().await;
    bed.cloud.inject_times(1, Fault::RetryAfter(429, 7), is_nova);
    let _controller = bed.launch().hurried().spawn();
    bed.join("db").await;
    let to_nova: Vec<_> = bed.cloud.served().into_iter().filter(|served| is_nova(&served.request)).collect();
    assert_eq!(to_nova[0].status, 429);
    assert!(to_nova[1].at - to_nova[0].at >= Duration::from_secs(7));
}

#[tokio::test]
async fn a_request_that_hangs_meets_its_deadline() {
    let bed = Bed::new().await;
    bed.cloud.inject(Fault::Hang, is_nova);
    let _controller = bed.launch_with("[Metadata]\nrequest-timeout=2s").spawn();
    bed.add("db").await;
    assert_has(
        bed.cluster.verdict("db", "CloudUnreachable").await.message(),
        &["Nova at http://127.0.0.1:", "did not answer within 2s"],
    );
    bed.cloud.heal();
    bed.cluster.initialised("db").await;
}

#[tokio::test]
async fn the_token_does_not_follow_a_redirect_to_another_host() {
    let (bed, stranger) = (Bed::new().await, Cloud::start().await);
    bed.cloud.inject(Fault::Redirect(307, format!("{}/compute/v2.1/servers", stranger.url)), is_nova);
    let _controller = bed.launch().spawn();
    bed.add("db").await;
    assert_has(
        bed.cluster.verdict("db", "CloudUnreachable").await.message(),
        &["307", &format!("leads to {}", stranger.url)],
    );
    assert!(stranger.served().is_empty());
}

#[tokio::test]
async fn the_endpoint_is_chosen_by_region_and_interface() {
    let bed = Bed::new().await;
    bed.add("db").await;
    let lost = bed.launch_with("region=Nowhere").spawn();
    let node = bed.cluster.verdict("db", "CloudUnreachable").await;
    assert_has(
        node.message(),
        &[
            r#"yet: the catalog has no public compute endpoint in region "Nowhere""#,
            r#"public in "RegionOne""#,
        ],
    );
    drop(lost);

    let _controller = bed.launch_with("os-endpoint-type=internal").args(["--user-agent=kops/1.34"]).spawn();
    bed.cluster.initialised("db").await;
    for served in bed.cloud.served().iter().filter(|served| served.request.service != Service::Keystone) {
        assert!(served.uri.starts_with("/internal/"), "{}", served.uri);
        assert!(
            served
                .request
                .header("user-agent")
                .unwrap()
                .starts_with("kops/1.34 openstack-cloud-controller-manager/")
        );
    }
}

#[tokio::test]
async fn the_proxy_variables_are_followed_and_a_failure_names_the_proxy() {
    // The simulator also answers requests that are addressed to it as a proxy.
    let (bed, proxy) = (Bed::new().await, Cloud::start().await);
    let far = "auth-url=http://cloud.invalid/identity/v3";
    proxy.world().catalog_url = "http://cloud.invalid".into();
    let behind_it = proxy.world().boot("db");
    bed.cluster.register(Registration::named("db")).await;
    let controller = bed.launch_with(far).env("HTTP_PROXY", &proxy.url).spawn();
    assert_eq!(bed.cluster.initialised("db").await.server(), Some(behind_it));
    assert!(proxy.served().iter().all(|served| served.uri.starts_with("http://cloud.invalid")));
    drop(controller);

    proxy.inject(Fault::Html(403), |_| true);
    let with_password = proxy.url.replace("http://", "user:hunter2@");
    let line = bed.launch_with(far).env("http_proxy", &with_password).spawn().logged("failing").await;
    assert_has(&line, &[&format!("through the proxy {}", proxy.url), "NO_PROXY", "403"]);
    assert!(!line.contains("hunter2"));

    bed.cluster.delete("db").await;
    proxy.forget_requests();
    let _controller = bed.launch().env("HTTP_PROXY", &proxy.url).env("HTTPS_PROXY", &proxy.url).spawn();
    bed.join("direct").await;
    assert!(proxy.served().is_empty(), "loopback is never sent to a proxy");
}

#[tokio::test]
async fn a_certificate_of_version_1_is_named_and_works_where_nothing_is_checked() {
    let old = Pair::version_1();
    let bed =
        Bed { cloud: Cloud::start_with_tls(old.server_config(None)).await, cluster: Cluster::start().await };
    let launch =
        |more| bed.launch_with(more).file("old.pem", &old.certificate).file("old.key", &old.key).spawn();
    assert_has(&launch("ca-file=old.pem").logged("failing").await, &["X.509 v1"]);
    let _controller = launch("tls-insecure=true\ncert-file=old.pem\nkey-file=old.key");
    bed.join("db").await;
}

#[tokio::test]
async fn tls_is_checked_unless_exactly_told_not_to() {
    let authority = Pair::authority("ca");
    let client = authority.issue("ca", "client", None);
    let cloud =
        Cloud::start_with_tls(authority.issue("ca", "127.0.0.1", None).server_config(Some(&authority))).await;
    let bed = Bed { cloud, cluster: Cluster::start().await };
    let launch = |more: &str| {
        let launch = bed
            .launch_with(more)
            .file("ca.pem", &authority.certificate)
            .file("other.pem", Pair::authority("ca").certificate);
        launch.file("client.pem", &client.certificate).file("client.key", &client.key).spawn()
    };
    let identity = "cert-file=client.pem\nkey-file=client.key";
    for (more, parts) in [
        (
            format!("{identity}\ntls-insecure=True"),
            &["invalid peer certificate", "\"True\" leaves certificate checks on"][..],
        ),
        (format!("{identity}\nca-file=other.pem"), &["invalid peer certificate", "`ca-file`"]),
        ("ca-file=ca.pem".into(), &["cannot reach Keystone"]),
    ] {
        assert_has(&launch(&more).logged("failing").await, parts);
    }
    assert!(bed.cloud.served().is_empty());
    let inline = format!("CAFileContents={:?}", authority.certificate);
    for (name, trust) in [("file", "ca-file=ca.pem"), ("insecure", "tls-insecure=true"), ("inline", &inline)]
    {
        let _controller = launch(&format!("{identity}\n{trust}"));
        bed.join(name).await;
    }
}

#[tokio::test]
async fn a_self_signed_certificate_can_be_its_own_ca_file_but_only_for_its_own_name() {
    for (name, works) in [("127.0.0.1", true), ("elsewhere.example", false)] {
        let own = Pair::authority(name);
        let bed = Bed {
            cloud: Cloud::start_with_tls(own.server_config(None)).await,
            cluster: Cluster::start().await,
        };
        let _controller = bed.launch_with("ca-file=ca.pem").file("ca.pem", &own.certificate).spawn();
        bed.add("db").await;
        let node = bed.cluster.verdict("db", if works { "Verified" } else { "CloudUnreachable" }).await;
        assert_eq!(node.message().contains("not valid for name"), !works, "{node:?}");
    }
}

#[tokio::test]
async fn redirected_write_keeps_its_method_or_fails() {
    let bed = Bed::new().await;
    let controller = bed.launch().spawn();
    bed.join("worker").await;
    let is_create = |request: &Request| request.method == "POST" && request.service == Service::Octavia;
    let collection = format!("{}/load-balancer/v2.0/lbaas/loadbalancers", bed.cloud.url);
    for (name, status) in [("moved", 301), ("found", 302)] {
        bed.cloud.inject_times(1, Fault::Redirect(status, collection.clone()), is_create);
        bed.cluster.expose(testbed::Service::new(name, &["80"])).await;
        assert_eq!(bed.cluster.events(name, "SyncLoadBalancerFailed").await.len(), 0);
    }

    let done_count = || controller.log().matches("create the load balancer\"").count();
    assert_eq!(done_count(), 2);
    bed.cloud.inject(Fault::Redirect(302, format!("{}/load-balancer/", bed.cloud.url)), is_create);
    bed.cluster.create_service(testbed::Service::new("diverted", &["80"])).await;
    assert_has(
        &bed.cluster.warning("diverted", "302").await,
        &["cannot create the load balancer", "/load-balancer/;"],
    );
    assert_eq!(done_count(), 2);
}
