//! What `hack/demo` shows. The arguments are the controller's binary, and then maybe `--keep`.

use testbed::{Cloud, Cluster, Launch, Node, Registration, run};
use uuid::Uuid;

const COLUMNS: &str = "custom-columns=NAME:.metadata.name,TAINTS:.spec.taints[*].key,\
    IDENTITY:.status.conditions[?(@.type==\"CloudIdentity\")].reason,\
    ADDRESSES:.status.addresses[?(@.type!=\"Hostname\")].address,\
    ZONE:.metadata.labels.topology\\.kubernetes\\.io/zone,PROVIDER-ID:.spec.providerID";

#[tokio::main]
async fn main() {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let binary = &arguments[0];
    let (cloud, cluster) = (Cloud::start().await, Cluster::private().await);

    heading("Servers in the simulated cloud, and the names under which their kubelets register");
    let mut expected = Vec::new();
    let mut join = async |server: Uuid, node: Registration, reason| {
        let name = register(&cluster, node).await;
        println!("{:<32} -> {name}", cloud.world().servers[&server].name);
        expected.push((name, reason));
    };
    for (display_name, name) in [
        ("worker/925f11f3", "worker925f11f3"),
        ("master-1.oma.k8s.local", "master-1-oma-k8s-local"),
        ("wrk_z_cli", "wrk-z-cli"),
    ] {
        let server = cloud.world().boot(display_name);
        join(server, Registration::named(name), "Verified").await;
    }
    let db = cloud.world().boot_on("db", &["storage", "private"]);
    let port = cloud.world().servers[&db].ports[1];
    cloud.world().add_floating_ip(port);
    join(db, Registration::named("db.lab.example").on(db), "Verified").await;
    let twins = ["twin"; 2].map(|name| cloud.world().boot(name));
    join(twins[0], Registration::named("twin"), "AmbiguousInstance").await;
    let cache = cloud.world().boot("cache");
    join(cache, Registration::named("ldm-0110069").claiming(cache), "NameConflict").await;
    show_nodes("Before", &cluster);

    let controller = Launch::new(binary, &cluster).conf(&cloud.conf()).spawn();
    let mut stuck = Vec::new();
    for (name, reason) in expected {
        let node = cluster.verdict(&name, reason).await;
        if reason == "Verified" { drop(cluster.initialised(&name).await) } else { stuck.push(node) }
    }
    show_nodes("After", &cluster);
    heading("A Node that cannot be initialised says why");
    stuck.iter().for_each(|node: &Node| println!("{}: {}\n", node.name(), node.message()));

    heading("On that server, the wrapper ignores the override (`echo` stands in for the kubelet)");
    let wrapper = ["kubelet", "--metadata-url", &cloud.metadata_url(cache), "--"];
    let kubelet = ["/bin/echo", "kubelet", "--hostname-override=ldm-0110069", "--cert-dir=pki"];
    let (status, wrapped) = Launch::bare(binary).args(wrapper).args(kubelet).finish().await;
    assert!(status.success(), "{}", wrapped.log());
    print!("{}{}", wrapped.log(), wrapped.stdout());
    let given = |flag| {
        wrapped.stdout().split(' ').find_map(|word| Some(word.strip_prefix(flag)?.to_owned())).unwrap()
    };
    let name = given("--hostname-override=");
    register(&cluster, Registration::named(&name).provider_id(&given("--provider-id="))).await;
    cluster.initialised(&name).await;
    cluster.set_ready("ldm-0110069", "Unknown").await;
    cluster.gone("ldm-0110069").await;
    show_nodes("It joins under the cloud's name, and the held Node is removed", &cluster);

    heading("Metrics");
    controller.metric_is(r#"openstack_ccm_nodes{reason="None""#, 0.0).await;
    let (_, metrics) = controller.get("/metrics").await;
    let is_shown = |line: &&str| {
        ["openstack_ccm_nodes{", "openstack_api_requests_total"].iter().any(|name| line.starts_with(name))
    };
    metrics.lines().filter(is_shown).filter(|line| !line.ends_with(" 0")).for_each(|line| println!("{line}"));

    if arguments.len() > 1 {
        heading("It stays up until Ctrl-C. In another shell:");
        println!("export KUBECONFIG={}", cluster.file("admin.kubeconfig").display());
        println!("{} describe node twin", cluster.kubectl().get_program().display());
        println!("curl {}/metrics", controller.url("http").await);
        println!("tail -f {}", controller.path("log").display());
        tokio::signal::ctrl_c().await.unwrap();
    }
}

async fn register(cluster: &Cluster, node: Registration) -> String {
    let name = cluster.register(node).await.name().to_owned();
    // Kubernetes' controller manager, which is not running here, would do this.
    run(cluster.kubectl().args(["taint", "node", &name, "node.kubernetes.io/not-ready-"]));
    name
}

fn heading(text: &str) {
    println!("\n== {text}\n");
}

fn show_nodes(title: &str, cluster: &Cluster) {
    heading(title);
    let table = run(cluster.kubectl().args(["get", "nodes", "-o", COLUMNS]));
    print!("{table}");
}
