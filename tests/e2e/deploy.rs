//! The image, as a DaemonSet on the very node that it has to initialise.

use std::process::Command;

use reqwest::Method;
use serde_json::{Value, json};
use testbed::lab::{AUTH_URL, Lab};
use testbed::tenant::text;
use testbed::{Cloud, Launch, Registration, assert_has, repository, run, timed, until};

use crate::{BINARY, monitoring};

const NODE: &str = "cp-1";
const CONTROL_PLANE: &str = "node-role.kubernetes.io/control-plane";

fn kubectl(lab: &Lab, line: &str) -> String {
    run(lab.cluster.kubectl().args(["-n", "kube-system"]).args(line.split(' ')))
}

fn helm(lab: &Lab) -> Command {
    let mut helm = Command::new("helm");
    helm.env("KUBECONFIG", lab.cluster.file("admin.kubeconfig")).args(["--namespace", "kube-system"]);
    helm
}

/// The first node of a cluster, with the image loaded and nothing to initialise it.
async fn first_node(lab: &Lab, has_service_ip: bool) {
    let server = lab.demo.boot(NODE, &["storage"]).await;
    let ip = testbed::tenant::fixed_ips(&lab.demo.port_of(server, "storage").await).remove(0);
    run(Command::new("ip").args(["address", "replace", &format!("{ip}/32"), "dev", "lo"]));
    let taint = format!("--register-with-taints={CONTROL_PLANE}:NoSchedule");
    let mut boot = Lab::boot_script(server, NODE, &["kubelet", "--cloud-provider=external", &taint]);
    run(boot.env("NODE_NO_SERVICE_IP", if has_service_ip { "" } else { "1" }));
    run(Lab::node_script().arg("load-image").arg(Lab::file("image/image.tar")));
    lab.cluster.wait(NODE, |node| !node.is_initialised()).await;
    kubectl(lab, &format!("label node {NODE} {CONTROL_PLANE}="));
}

async fn is_initialised_by_its_own_pod(lab: &Lab) {
    assert_eq!(
        timed("from applying to initialised", lab.cluster.initialised(NODE)).await.reason(),
        "Verified"
    );
    kubectl(lab, "rollout status daemonset/openstack-cloud-controller-manager --timeout=120s");
    let log = kubectl(lab, "logs daemonset/openstack-cloud-controller-manager");
    assert!(log.contains("Node synced successfully") && !log.contains("ERROR"), "{log}");
}

fn remove_upstreams_rbac(lab: &Lab) {
    run(lab
        .cluster
        .kubectl()
        .args(["delete", "-f"])
        .arg(repository().join("tests/testbed/upstream-rbac.yaml")));
}

#[tokio::test]
async fn kustomize_installs_it_with_least_privilege_and_prometheus_scrapes_it() {
    let lab = Lab::empty().await;
    remove_upstreams_rbac(&lab);
    first_node(&lab, true).await;
    let copy = tempfile::tempdir().unwrap();
    run(Command::new("cp")
        .current_dir(repository().join("manifests"))
        .args(["-r", "base", "cluster"])
        .arg(copy.path()));
    // A name, so that the static binary has to resolve one.
    let conf = lab.conf("cloud-appcred.conf").replace("127.0.0.1", "localhost");
    std::fs::write(copy.path().join("cluster/cloud.conf"), conf).unwrap();
    run(lab.cluster.kubectl().args(["apply", "-k"]).arg(copy.path().join("cluster")));
    is_initialised_by_its_own_pod(&lab).await;

    let allowed =
        kubectl(&lab, "auth can-i --list --as=system:serviceaccount:kube-system:cloud-controller-manager");
    assert!(allowed.contains("nodes/status") && !allowed.contains("secrets"), "{allowed}");
    let exec = "exec daemonset/openstack-cloud-controller-manager -- /bin/openstack-cloud-controller-manager";
    assert_has(
        &kubectl(&lab, &format!("{exec} check --cloud-config=/etc/config/cloud.conf")),
        &["may do all", "Verified"],
    );
    monitoring::verify(&lab, lab.cluster.node(NODE).await.unwrap().addresses("InternalIP")[0]).await;
    run(lab.cluster.kubectl().args(["delete", "-k"]).arg(copy.path().join("cluster")));
}

#[tokio::test]
async fn helm_installs_it_on_a_node_whose_service_ip_is_dead() {
    let lab = Lab::empty().await;
    remove_upstreams_rbac(&lab);
    first_node(&lab, false).await;
    let conf = format!("cloudConfigContents={}", Lab::file("cloud.conf").display());
    let values = ["--set-file", &conf, "--set", "apiServerURL=https://127.0.0.1:26443"];
    run(helm(&lab).args(["install", "ccm"]).arg(repository().join("manifests/chart")).args(values));
    is_initialised_by_its_own_pod(&lab).await;
    run(helm(&lab).args(["uninstall", "ccm"]));
}

#[tokio::test]
async fn the_image_works_in_a_daemonset_shaped_like_upstreams_under_its_rbac() {
    let lab = Lab::empty().await;
    first_node(&lab, true).await;
    kubectl(
        &lab,
        &format!("create secret generic cloud-config --from-file={}", Lab::file("cloud.conf").display()),
    );
    let labels = json!({"k8s-app": "openstack-cloud-controller-manager"});
    let container = json!({
        "name": "controller",
        "image": concat!("localhost/openstack-cloud-controller-manager:", env!("CARGO_PKG_VERSION")),
        "args": [
            "/bin/openstack-cloud-controller-manager", "--v=1", "--cluster-name=$(CLUSTER_NAME)", "--cloud-config=$(CLOUD_CONFIG)",
            "--cloud-provider=openstack", "--use-service-account-credentials=true", "--bind-address=127.0.0.1",
        ],
        "env": [{"name": "CLOUD_CONFIG", "value": "/etc/config/cloud.conf"}, {"name": "CLUSTER_NAME", "value": "kubernetes"}],
        "volumeMounts": [{"name": "conf", "mountPath": "/etc/config"}, {"name": "roots", "mountPath": "/etc/ssl/certs", "readOnly": true}],
    });
    let pod = json!({
        "nodeSelector": {CONTROL_PLANE: ""}, "securityContext": {"runAsUser": 1001}, "hostNetwork": true,
        "serviceAccountName": "cloud-controller-manager", "containers": [container],
        "tolerations": [{"key": testbed::UNINITIALIZED, "value": "true", "effect": "NoSchedule"}, {"key": CONTROL_PLANE}],
        "volumes": [{"name": "conf", "secret": {"secretName": "cloud-config"}}, {"name": "roots", "hostPath": {"path": "/etc/ssl/certs"}}],
    });
    let daemon_set = json!({
        "metadata": {"name": "openstack-cloud-controller-manager"},
        "spec": {"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod}},
    });
    lab.cluster.call("POST", "/apis/apps/v1/namespaces/kube-system/daemonsets", daemon_set).await.unwrap();
    is_initialised_by_its_own_pod(&lab).await;
}

#[tokio::test]
async fn the_chart_takes_upstreams_values_and_keeps_any_password_whole() {
    let (lab, cloud) = (Lab::empty().await, Cloud::start().await);
    let router = cloud.world().add_router();
    let storage = cloud.world().network("storage");
    for password in [json!(r#" a#b;"c"\n {{ d }} é "#), json!(12_345_678)] {
        cloud.world().secret = password.as_str().map_or(password.to_string(), Into::into);
        let values = json!({
            "cloudConfig": {
                "global": {"auth-url": cloud.auth_url(), "username": "demo", "password": password, "tenant-name": "demo", "domain-name": "Default", "region": null},
                "networking": {"ipv6-support-disabled": true, "internal-network-name": ["private", "storage"]},
                "loadBalancer": {"use-octavia": true}, "route": {"router-id": router},
                "loadBalancerClasses": {"in \"side\"": {"network-id": storage}},
            },
            "cluster": {"cidr": "10.244.0.0/16"},
            "controllerExtraArgs": "- --user-agent={{ .Release.Name }}",
            "nodeSelector": {CONTROL_PLANE: "true"}, "podLabels": {"team": "a"}, "commonAnnotations": {"owner": "a"},
            "extraEnv": [{"name": "OS_CCM_REGIONAL", "value": "true"}], "tolerations": [{"operator": "Exists"}],
            "extraVolumes": [{"name": "x", "emptyDir": {}}], "extraVolumeMounts": [{"name": "x", "mountPath": "/x"}],
            "imagePullSecrets": [{"name": "x"}], "livenessProbe": {"tcpSocket": {"port": 1}}, "image": {"repository": "x", "tag": 1},
            "serviceMonitor": {"enabled": true}, "prometheusRule": {"enabled": true},
        });
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, values.to_string()).unwrap();
        let rendered = run(helm(&lab)
            .args(["template", "ccm"])
            .arg(repository().join("manifests/chart"))
            .arg("-f")
            .arg(file.path()));
        let objects: Vec<Value> = serde_saphyr::from_multiple(&rendered).unwrap();
        let of_kind = |kind: &str| objects.iter().find(|object| object["kind"] == kind).unwrap().clone();
        assert!(
            of_kind("PrometheusRule")["spec"]["groups"].is_array()
                && of_kind("ServiceMonitor")["spec"].is_object()
        );
        let path = "/apis/apps/v1/namespaces/kube-system/daemonsets?dryRun=All&fieldValidation=Strict";
        let accepted = lab.cluster.call("POST", path, of_kind("DaemonSet")).await.unwrap();
        assert_has(
            &accepted.to_string(),
            &[
                "--user-agent=ccm",
                "--cluster-cidr=10.244.0.0/16",
                ",route,service",
                "OS_CCM_REGIONAL",
                "\"x:1\"",
                "tcpSocket",
                "team",
                "owner",
            ],
        );

        let secret: k8s_openapi::api::core::v1::Secret = serde_json::from_value(of_kind("Secret")).unwrap();
        let conf = String::from_utf8(secret.data.unwrap().remove("cloud.conf").unwrap().0).unwrap();
        let _controller =
            Launch::new(BINARY, &lab.cluster).conf(&conf).args(["--cluster-cidr=10.244.0.0/16"]).spawn();
        let server = cloud.world().boot_on("db", &["private", "public", "storage"]);
        let cidr = format!("10.244.{}.0/24", cloud.world().servers.len());
        lab.cluster.register(Registration::named("db").on(server).pod_cidrs(&cidr)).await;
        assert_eq!(lab.cluster.wait("db", testbed::Node::is_routed).await.addresses("InternalIP").len(), 2);
        let service = testbed::Service::new("web", &["80"])
            .annotated("class", "in \"side\"")
            .annotated(testbed::Service::INTERNAL, true);
        assert!(lab.cluster.expose(service).await.addresses()[0].starts_with("10.1."));
        lab.cluster.delete_service("web").await;
        lab.cluster.delete("db").await;
    }
}

#[test]
fn the_chart_names_each_usual_mistake() {
    const ROUTED: &str = "cloudConfig.global.username=a,cloudConfig.route.router-id=r";
    for (values, outcome) in [
        ("podLabels.a=b", Err("give cloud.conf with --set-file")),
        ("cloudConfigContents=cloud.conf", Err("not its name")),
        (
            "cloudConfigContents=[Global],cloudConfig.nodeName.enforce=warn",
            Err("cloudConfig.nodeName would be"),
        ),
        (ROUTED, Err("needs cluster.cidr")),
        (&format!("{ROUTED},enabledControllers={{cloud-node}}"), Ok("--controllers=cloud-node\"")),
        (
            &format!("{ROUTED},controllerExtraArgs=--cluster-cidr=10.0.0.0/8"),
            Ok(" - --cluster-cidr=10.0.0.0/8"),
        ),
        (&format!("{ROUTED},enabledControllers=*"), Err("needs cluster.cidr")),
        (&format!("{ROUTED},enabledControllers=*\\,-route"), Ok("--controllers=*,-route")),
        ("cloudConfig=null,cloudConfigContents=[Global]", Ok("cloud.conf: W0dsb2JhbF0=")),
        ("secret.create=false,image.repository=host:5000/ccm:1", Err("put that in image.tag")),
        ("secret.create=false,image.repository=host:5000/ccm,image.tag=1", Ok("\"host:5000/ccm:1\"")),
        ("secret.create=false,image.repository=ccm@sha256,image.tag=ab", Ok("\"ccm@sha256:ab\"")),
        ("secret.create=false,image.name=ccm", Err("there is no image.name")),
    ] {
        let mut helm = Command::new("helm");
        let output = helm
            .arg("template")
            .arg(repository().join("manifests/chart"))
            .args(["--set", values])
            .output()
            .unwrap();
        let printed = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        assert_eq!(output.status.success(), outcome.is_ok(), "{values}: {printed}");
        assert_has(&printed, &[outcome.unwrap_or_else(|words| words)]);
    }
}

#[tokio::test]
async fn an_application_credential_is_rotated_without_a_restart() {
    let lab = Lab::empty().await;
    let path = format!("/users/{}/application_credentials", lab.demo.user);
    let issue = async || {
        let body = json!({"application_credential": {"name": uuid::Uuid::new_v4()}});
        let credential =
            lab.demo.send("identity", Method::POST, &path, body).await["application_credential"].take();
        let (id, secret) = (text(&credential["id"]), text(&credential["secret"]));
        (
            format!(
                "[Global]\nauth-url={AUTH_URL}\napplication-credential-id={id}\napplication-credential-secret={secret}"
            ),
            id,
        )
    };
    let revoke =
        async |id| lab.demo.send("identity", Method::DELETE, &format!("{path}/{id}"), Value::Null).await;
    let ((old, old_id), (new, _), (revoked, revoked_id)) = (issue().await, issue().await, issue().await);
    revoke(revoked_id).await;
    let launch = Launch::new(BINARY, &lab.cluster).args(["--cloud-config=secret/cloud.conf"]);
    let controller = launch.secret(&[("cloud.conf", &old)]).spawn();
    controller.ready().await;
    controller.swap_secret(&[("cloud.conf", &revoked)]);
    controller.logged("cannot reload").await;

    controller.swap_secret(&[("cloud.conf", &new)]);
    timed("a rotated credential", controller.logged("reloaded")).await;
    revoke(old_id).await;
    until("it is ready", async || controller.get("/readyz").await.0 == 200).await;
    lab.demo.boot("db", &["private"]).await;
    lab.cluster.register(Registration::named("db")).await;
    lab.cluster.initialised("db").await;
    // Nova would accept a revoked token for minutes, so see that the new credential was the last to log in.
    assert_eq!(controller.log().matches("logged in").count(), 2);
}

#[tokio::test]
async fn cargo_installs_it_from_git_and_from_its_package() {
    let lab = Lab::empty().await;
    lab.demo.boot("db", &["private"]).await;
    for origin in ["git", "package"] {
        let binary = Lab::file(&format!("installed/{origin}/bin/openstack-cloud-controller-manager"));
        let _controller = Launch::new(binary, &lab.cluster).conf(&lab.conf("cloud.conf")).spawn();
        lab.cluster.register(Registration::named("db")).await;
        assert_eq!(lab.cluster.initialised("db").await.reason(), "Verified");
        lab.cluster.delete("db").await;
    }
}
