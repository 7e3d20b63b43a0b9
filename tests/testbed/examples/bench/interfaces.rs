//! Each way in which an operator meets the product, with every controller on. The peer has few of them.

use std::time::{Duration, Instant};

use serde_json::json;
use testbed::{Controller, Launch, Service, http_client};

use crate::bed::{Bed, Contender, Figures, node, seconds_until};

const GROUP_SIZE: usize = 30;
const REPEATS: usize = 21;
const VERIFIED: &str = r#"openstack_ccm_nodes{reason="Verified",state="initialised"}"#;
const SERVED: &str = r#"openstack_ccm_load_balancers{state="ready"}"#;

struct Site<'a> {
    bed: Bed,
    binary: &'a str,
    conf: String,
    joined: usize,
    services: usize,
}

pub async fn all(contender: &Contender, nodes: usize, services: usize) -> Figures {
    let mut site = Site::settled(&contender.binary, nodes, services).await;
    let mut figures = Vec::new();

    let began = Instant::now();
    let controller = site.launch().spawn();
    figures.push(("start, until a waiting Node is initialised, s", site.join(began).await));
    figures.push(("start, until all is read, s", site.all_is_read(&controller, began).await));

    let (url, client) = (controller.url("https").await + "/metrics", http_client());
    let token = site.bed.cluster.token_of("cloud-controller-manager");
    let scrape = async || {
        drop(
            client
                .get(&url)
                .bearer_auth(&token)
                .send()
                .await
                .unwrap()
                .error_for_status()
                .unwrap()
                .text()
                .await,
        )
    };
    figures.push(("a scrape, median, ms", median(scrape).await));

    let began = Instant::now();
    controller.swap_secret(&[("cloud.conf", &format!("{}# changed", site.conf))]);
    let applied = seconds_until(began, 10, async || controller.log().contains("reloaded")).await;
    figures.push(("a reload, until applied, s", applied));
    figures.push(("a reload, until a new Node is initialised, s", site.join(began).await));
    drop(controller);

    for (figure, arguments) in
        [("`check`, s", &["check"][..]), ("`check NODE`, s", &["check", &site.bed.servers[0].0])]
    {
        let began = Instant::now();
        let (status, process) = site.launch().args(arguments).finish().await;
        assert!(status.success(), "{:.2000}", process.stdout());
        figures.push((figure, began.elapsed().as_secs_f64()));
    }
    let url = format!("--metadata-url={}", site.bed.cloud.metadata_url(site.bed.servers[0].1));
    let name = async || drop(testbed::run(std::process::Command::new(site.binary).args(["node-name", &url])));
    figures.push(("`node-name`, median, ms", median(name).await));
    figures
}

async fn median(action: impl AsyncFn()) -> f64 {
    let mut times = Vec::new();
    for _ in 0..REPEATS {
        let began = Instant::now();
        action().await;
        times.push(began.elapsed());
    }
    times.sort();
    times[REPEATS / 2].as_secs_f64() * 1000.0
}

impl<'a> Site<'a> {
    async fn settled(binary: &'a str, nodes: usize, services: usize) -> Self {
        let bed = Bed::new(nodes + nodes / 3).await;
        let router = bed.cloud.world().add_router();
        bed.cloud.world().max_routes = usize::MAX;
        let conf = format!("{}[Route]\nrouter-id={router}\n", bed.cloud.conf());
        for role in ["system:auth-delegator", "system:monitoring"] {
            let subjects = [
                json!({"kind": "ServiceAccount", "namespace": "kube-system", "name": "cloud-controller-manager"}),
            ];
            let binding = json!({"metadata": {"generateName": "bench-"}, "roleRef": {"kind": "ClusterRole", "name": role}, "subjects": subjects});
            bed.cluster
                .call("POST", "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings", binding)
                .await
                .unwrap();
        }
        let site = Self { bed, binary, conf, joined: nodes, services };
        site.bed.cluster.register_all((0..nodes).map(|number| site.node(number))).await;
        let controller = site.launch().spawn();
        site.all_nodes_are_routed(&controller).await;
        for number in 0..services {
            let selector = format!("group={}", number % nodes.div_ceil(GROUP_SIZE));
            let service =
                Service::new(&format!("web-{number}"), &["80", "443"]).annotated("node-selector", selector);
            site.bed.cluster.create_service(service).await;
        }
        site.all_is_read(&controller, Instant::now()).await;
        // The conditions come last.
        let is_quiet = async || site.bed.cluster.nodes().await.iter().all(testbed::Node::is_routed);
        seconds_until(Instant::now(), 3000, is_quiet).await;
        drop(controller);
        tokio::time::sleep(Duration::from_secs(2)).await;
        site
    }

    fn node(&self, number: usize) -> testbed::Registration {
        let ((name, server), cidr) =
            (&self.bed.servers[number], format!("10.{}.{}.0/24", 128 + number / 256, number % 256));
        node(name, *server).pod_cidrs(&cidr).labelled("group", &(number / GROUP_SIZE).to_string())
    }

    fn launch(&self) -> Launch {
        let flags = ["--cloud-config=secret/cloud.conf", "--cluster-cidr=10.128.0.0/9", "--v=0"];
        Launch::new(self.binary, &self.bed.cluster).secret(&[("cloud.conf", &self.conf)]).secure().args(flags)
    }

    async fn join(&mut self, began: Instant) -> f64 {
        let new = self.bed.cluster.register(self.node(self.joined)).await;
        self.joined += 1;
        seconds_until(began, 20, async || self.bed.cluster.node(new.name()).await.unwrap().is_initialised())
            .await
    }

    async fn all_nodes_are_routed(&self, controller: &Controller) {
        let routed =
            async || controller.metric(r#"openstack_ccm_routes{state="routed"}"#).await == self.joined as f64;
        seconds_until(Instant::now(), 100, routed).await;
    }

    async fn all_is_read(&self, controller: &Controller, began: Instant) -> f64 {
        self.all_nodes_are_routed(controller).await;
        let wanted = [self.joined as f64, self.services as f64];
        seconds_until(began, 100, async || {
            [controller.metric(VERIFIED).await, controller.metric(SERVED).await] == wanted
        })
        .await
    }
}
