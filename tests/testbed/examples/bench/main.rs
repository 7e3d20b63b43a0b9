//! What `hack/bench` runs. The arguments are our binary, the peer's or "", a file for the chart or "",
//! and then the scenarios, if not all.

mod balancing;
mod bed;
mod interfaces;
mod joining;
mod resting;
mod routing;
mod table;

use bed::{Contender, Figures};
use futures::future::{join_all, join3};
use joining::Shape;
use table::Table;

const TUNED: [&str; 4] = [
    "--concurrent-node-syncs=32",
    "--concurrent-service-syncs=10",
    "--kube-api-qps=1000",
    "--kube-api-burst=2000",
];
const ROUNDS: usize = 5;
const SCENARIOS: [&str; 10] =
    ["storm", "single", "small", "memory", "shapes", "rest", "routes", "balancers", "interfaces", "real"];

#[tokio::main]
async fn main() {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let [ours, peer, chart, asked @ ..] = &arguments[..] else { panic!("run this with hack/bench") };
    assert!(asked.iter().all(|name| SCENARIOS.contains(&name.as_str())), "the scenarios are {SCENARIOS:?}");
    let wanted = |name: &str| asked.iter().any(|it| it == name) || (asked.is_empty() && name != "real");

    let mut all = vec![Contender { title: "Ours", binary: ours.clone(), flags: &[] }];
    if !peer.is_empty() {
        all.push(Contender { title: "Peer, tuned", binary: peer.clone(), flags: &TUNED });
        all.push(Contender { title: "Peer, default", binary: peer.clone(), flags: &[] });
    }
    let mut table = Table::default();
    if wanted("storm") {
        let title = "1,000 Nodes join at once";
        // Taking turns, since a machine's speed drifts.
        let mut runs = indexmap::IndexMap::<_, Vec<Figures>>::new();
        for round in 0..ROUNDS {
            // At its defaults the peer takes minutes, and varies little.
            for contender in all.iter().take(if round == 0 { 3 } else { 2 }) {
                runs.entry(contender.title)
                    .or_default()
                    .push(joining::storm(contender, Shape::of(1000)).await);
            }
            runs.entry("Floor").or_default().push(joining::floor(1000).await);
        }
        for (column, runs) in runs {
            table.add(title, column, median(runs));
        }
    }
    for contender in &all {
        if wanted("single") {
            table.add("One Node joins", contender.title, joining::one_at_a_time(contender).await);
        }
        if wanted("small") {
            table.add(
                "5 Nodes in a project of 5,000",
                contender.title,
                joining::few_among_many(contender).await,
            );
        }
        if wanted("memory") {
            table.add(
                "Restart on 5,000 settled Nodes, first minute",
                contender.title,
                resting::restart(contender).await,
            );
        }
        if wanted("real") {
            table.add(
                "Every server of the lab's OpenStack joins",
                contender.title,
                joining::in_the_lab(contender).await,
            );
        }
    }
    let only = std::env::var("SHAPE").unwrap_or_default();
    for (title, shape) in
        Shape::untuned().into_iter().filter(|(title, _)| wanted("shapes") && title.contains(&only))
    {
        // At its defaults the peer needs a sixth of a second for each Node, whatever the shape.
        for contender in all.iter().take(2) {
            table.add(title, contender.title, joining::storm(contender, shape).await);
        }
    }
    for (title, nodes, services) in [("7 Nodes, 2 Services", 7, 2), ("3,300 Nodes, 150 Services", 3300, 150)]
    {
        if wanted("interfaces") {
            table.add(title, all[0].title, interfaces::all(&all[0], nodes, services).await);
        }
    }
    let mut resting = Vec::new();
    for contender in all.iter().filter(|_| wanted("routes")) {
        let (figures, at_rest) = routing::routes(contender).await;
        table.add("Pod routes", contender.title, figures);
        resting.push(at_rest);
    }
    let cycles = resting::whole_cycles(if wanted("rest") { &all } else { &[] }).await;
    let serving = all.iter().filter(|_| wanted("balancers")).map(balancing::twenty_services);
    // These take minutes and little CPU, so they run side by side.
    let (cycles, rested, served) = join3(cycles, join_all(resting), join_all(serving)).await;
    for (title, contender, figures) in cycles {
        table.add(title, contender, figures);
    }
    for (title, results) in [("Pod routes", rested), ("20 Services are created", served)] {
        all.iter().zip(results).for_each(|(contender, figures)| table.add(title, contender.title, figures));
    }
    if wanted("balancers") {
        let title = "A Node joins the 10 pools of a Service";
        for contender in &all {
            table.add(title, contender.title, balancing::node_change(contender).await);
        }
        table.add(title, "Floor", balancing::floor().await);
    }
    print!("{}", table.markdown());
    if !chart.is_empty() {
        std::fs::write(chart, table.chart()).unwrap();
    }
}

/// The run whose first figure is the median.
fn median(mut runs: Vec<Figures>) -> Figures {
    eprintln!("runs: {runs:.2?}");
    runs.sort_by(|a, b| a[0].1.total_cmp(&b[0].1));
    runs.swap_remove(runs.len() / 2)
}
