//! `node-name` and the kubelet wrapper. Each run names a loopback URL or a directory.

use base64::Engine;
use serde_json::{Value, json};
use testbed::cloud::Fault;
use testbed::pki::Pair;
use testbed::{Cloud, Controller, Launch, assert_has};
use uuid::Uuid;

use crate::BINARY;

const DOCUMENT: &str = "drive/openstack/latest/meta_data.json";
/// Stands in for the kubelet: prints its process ID and each argument.
const KUBELET: [&str; 4] = ["--", "/bin/sh", "kubelet.sh", "--cert-dir=pki"];

struct Guest {
    cloud: Cloud,
    id: Uuid,
}

impl Guest {
    async fn named(name: &str) -> Self {
        let cloud = Cloud::start().await;
        let id = cloud.world().boot(name);
        Self { cloud, id }
    }

    fn command(&self, command: &str, options: &str) -> Launch {
        let origin = format!("--metadata-url={}", self.cloud.metadata_url(self.id));
        Launch::bare(BINARY).args([command, &origin]).args(options.split_whitespace())
    }

    fn kubelet(&self, options: &str, arguments: &str) -> Launch {
        let launch = self.command("kubelet", options).file("kubelet.sh", r#"printf '%s\n' $$ "$@"; exit 7"#);
        launch.args(KUBELET).args(arguments.split_whitespace())
    }
}

async fn printed(launch: Launch) -> String {
    let (status, process) = launch.finish().await;
    assert!(status.success(), "{}", process.log());
    process.stdout()
}

async fn failure(launch: Launch) -> String {
    let (status, process) = launch.finish().await;
    assert!(!status.success() && process.stdout().is_empty(), "{}", process.stdout());
    process.log()
}

/// What the kubelet was given, having taken the wrapper's place.
async fn started(launch: Launch) -> (String, Controller) {
    let (status, process) = launch.finish().await;
    let output = process.stdout();
    let mut lines = output.lines();
    assert_eq!(
        (status.code(), lines.next()),
        (Some(7), Some(&*process.pid().to_string())),
        "{}",
        process.log()
    );
    (lines.collect::<Vec<_>>().join(" "), process)
}

#[tokio::test]
async fn node_name_prints_the_name_for_each_source_past_any_proxy() {
    let (guest, proxy) = (Guest::named("Wrk_Z/cli").await, Cloud::start().await);
    let id = guest.id;
    for (options, name) in [
        ("", "wrk-zcli"),
        ("--source uuid", &id.to_string()),
        ("--source=fqdn --domain=Example.Org.", "wrk-zcli.example.org"),
        ("--source=fqdn --resolv-conf=resolv.conf", "wrk-zcli.a.example"),
        (
            "--source=fqdn --resolv-conf=resolv.conf --domain c.example --domain b.example",
            "wrk-zcli.b.example",
        ),
    ] {
        let launch = guest.command("node-name", options).file("resolv.conf", "search a.example b.example\n");
        let launch = launch.env("http_proxy", &proxy.url).env("ALL_PROXY", &proxy.url);
        assert_eq!(printed(launch).await, format!("{name}\n"));
    }
    assert!(proxy.served().is_empty());
    let all: Value = serde_json::from_str(&printed(guest.command("node-name", "-o json")).await).unwrap();
    assert_eq!(all, json!({"name": "wrk-zcli", "providerID": format!("openstack:///{id}"), "zone": "az-a"}));

    let no_domain =
        guest.command("node-name", "--source=fqdn --resolv-conf=resolv.conf").file("resolv.conf", "search .");
    assert_has(&failure(no_domain).await, &["needs --domain"]);
    assert_has(
        &failure(guest.command("node-name", "--source=fqdn --domain=a_b")).await,
        &["cannot end a Node name"],
    );
}

#[tokio::test]
async fn a_config_drive_is_read_or_the_failure_names_it() {
    let guest = Guest::named("db").await;
    let launch = || Launch::bare(BINARY).args(["node-name", "--config-drive=drive"]);
    assert_eq!(printed(launch().file(DOCUMENT, guest.cloud.meta_data(guest.id))).await, "db\n");
    assert_has(&failure(launch()).await, &[DOCUMENT, "No such file"]);
    let log = failure(launch().file(DOCUMENT, r#"{"uuid": "hunter2", "hostname": "db"}"#)).await;
    assert!(log.contains("not JSON with a `uuid`") && !log.contains("hunter2"), "{log}");
}

#[tokio::test]
async fn the_metadata_service_is_asked_until_it_answers_or_the_deadline_passes() {
    let (guest, stranger) = (Guest::named("db").await, Cloud::start().await);
    for fault in
        [Fault::Html(404), Fault::Html(503), Fault::Truncated, Fault::Redirect(307, stranger.url.clone())]
    {
        guest.cloud.inject_times(1, fault, |_| true);
    }
    assert_eq!(printed(guest.command("node-name", "")).await, "db\n");
    assert_eq!((guest.cloud.served().len(), stranger.served().len()), (5, 0));

    for (fault, cause) in
        [(Fault::Hang, "did not answer"), (Fault::Html(200), "not JSON"), (Fault::Huge(2 << 20), "1 MiB")]
    {
        guest.cloud.heal();
        guest.cloud.inject(fault, |_| true);
        let log = failure(guest.kubelet("--timeout=3s", "--hostname-override=guess")).await;
        assert_has(&log, &["no metadata from http://127.0.0.1:", "within 3s", cause]);
    }
}

#[tokio::test]
async fn the_wrapper_replaces_three_flags_and_becomes_the_kubelet() {
    let guest = Guest::named("db").await;
    let id = guest.id;
    let theirs = format!(
        "--hostname-override=ldm-1 --node_ip ::1 --hostname_override ldm-2 --cloud-provider openstack -v=2 \
         --provider-id=openstack:///{}",
        Uuid::max()
    );
    let (given, process) = started(guest.kubelet("", &theirs)).await;
    let ours = format!("--hostname-override=db --provider-id=openstack:///{id} --cloud-provider=external");
    assert_eq!(given, format!("{ours} --cert-dir=pki --node_ip ::1 -v=2"));
    assert_has(
        &process.log(),
        &["ignoring \"--hostname-override=ldm-1", "ldm-2", "--cloud-provider=openstack"],
    );

    let regional = format!("--provider-id=openstack://east/{id}");
    let (given, process) = started(guest.kubelet("", &format!("{regional} --hostname-override=db"))).await;
    assert!(given.contains(&regional) && !process.log().contains("WARN"), "{given}");

    let missing = guest.command("kubelet", "-- /nonexistent/kubelet --cert-dir=pki");
    assert_has(&failure(missing).await, &["cannot execute /nonexistent/kubelet"]);
}

#[tokio::test]
async fn a_long_name_gets_a_hostname_label_that_never_changes_and_differs_by_domain() {
    let guest = Guest::named(&"n".repeat(60)).await;
    for (domain, suffix) in [("a.example", "3ac1c058"), ("b.example", "caa8d7d8")] {
        let (given, _) = started(guest.kubelet(&format!("--source=fqdn --domain={domain}"), "")).await;
        assert_has(&given, &[&format!("--node-labels=kubernetes.io/hostname={}-{suffix} ", "n".repeat(54))]);
    }
    let (given, _) = started(guest.kubelet("--source=fqdn --domain=ab", "")).await;
    assert!(!given.contains("--node-labels"), "63 characters fit");
}

#[tokio::test]
async fn a_node_with_a_certificate_keeps_its_name_and_starts_without_the_metadata_service() {
    let guest = Guest::named("db").await;
    let pem = |name| {
        let pair = Pair::authority("ca").issue("ca", name, Some("system:nodes"));
        pair.key + &pair.certificate
    };
    let kubeconfig = |user: Value| {
        let users = [
            json!({"name": "unused", "user": {"client-certificate": "absent"}}),
            json!({"name": "u", "user": user}),
        ];
        json!({"current-context": "c", "contexts": [{"name": "c", "context": {"cluster": "k", "user": "u"}}], "users": users}).to_string()
    };
    let inline = kubeconfig(
        json!({"client-certificate-data": base64::prelude::BASE64_STANDARD.encode(pem("system:node:old"))}),
    );
    let by_path = kubeconfig(json!({"client-certificate": "client.pem"}));
    let launch = |files: &[(&str, &str)]| {
        let launch = guest.kubelet(
            "--timeout=1h",
            "--kubeconfig etc/kubelet.conf --hostname-override=ldm --provider-id=/kept",
        );
        files.iter().fold(launch, |launch, (name, content)| launch.file(name, content))
    };
    let (old, stored) = (pem("system:node:old"), "pki/kubelet-client-current.pem");
    for (files, name) in [
        (&[(stored, &*old)][..], "old"),
        (&[("etc/kubelet.conf", &inline)], "old"),
        (&[("etc/kubelet.conf", &by_path), ("etc/client.pem", &old)], "old"),
        (&[("etc/kubelet.conf", &inline), (stored, &pem("system:node:rotated"))], "rotated"),
        (&[("etc/kubelet.conf", &by_path), ("etc/client.pem", &pem("shared-kubelet"))], "db"),
        (&[("etc/kubelet.conf", &kubeconfig(json!({"token": "x"}))), (stored, "")], "db"),
    ] {
        let (given, process) = started(launch(files)).await;
        assert_has(&given, &[&format!("--hostname-override={name} ")]);
        assert_eq!(process.log().contains(&format!("keeping the name {name:?}")), name != "db");
    }

    guest.cloud.inject(Fault::Hang, |_| true);
    let (given, process) = started(launch(&[(stored, &old)])).await;
    assert_eq!(
        given,
        "--hostname-override=old --cloud-provider=external --cert-dir=pki --kubeconfig etc/kubelet.conf --provider-id=/kept"
    );
    assert_has(&process.log(), &["keeping the name \"old\"", "no metadata"]);
}
