//! What `hack/soak` runs. The arguments are the binary, the minutes, the number of Nodes and the seed.

mod audit;
mod churn;
mod replicas;
mod weather;

use std::time::{Duration, Instant};

use audit::Audit;
use churn::Model;
use replicas::Replicas;
use tokio::time::sleep;

const TICK: Duration = Duration::from_millis(500);
/// A full read every five minutes, and the longest back-off of a Service, with room to spare.
const TIME_TO_CONVERGE: Duration = Duration::from_secs(420);

#[derive(Clone, Copy)]
enum Upset {
    Weather,
    ApiServerRestart,
    LeaderChange,
    Reload,
}

/// Each with its period in seconds. They share no factor, so that they come in every combination.
const UPSETS: [(Upset, u64); 4] =
    [(Upset::Weather, 47), (Upset::LeaderChange, 101), (Upset::ApiServerRestart, 173), (Upset::Reload, 223)];

#[tokio::main]
async fn main() {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let [binary, minutes, nodes, seed] = &arguments[..] else { panic!("run this with hack/soak") };
    let length = Duration::from_mins(minutes.parse().unwrap());
    let mut model = Model::new(nodes.parse().unwrap(), seed.parse().unwrap()).await;
    let mut replicas = Replicas::start(binary, &model).await;
    let mut audit = Audit::default();
    println!("started: converged in {:.0?}", converge(&mut model, &mut audit).await);

    let began = Instant::now();
    let mut due = UPSETS.map(|(_, period)| Duration::from_secs(period));
    let (mut clears, mut looked) = (began, began);
    while began.elapsed() < length {
        sleep(TICK).await;
        model.step().await;
        audit.nothing_is_lost_in_the_cloud(&model);
        replicas.tend(&model, began.elapsed()).await;
        if clears <= Instant::now() {
            weather::clear(&model.cloud);
        }
        for ((upset, period), due) in
            UPSETS.into_iter().zip(&mut due).filter(|(_, due)| **due < began.elapsed())
        {
            *due += Duration::from_secs(period);
            let what = match upset {
                Upset::Weather => {
                    clears = Instant::now() + Duration::from_secs(model.random.u64(3..20));
                    weather::turn(&model.cloud, &mut model.random)
                }
                Upset::ApiServerRestart => {
                    model.cluster.restart_api_server().await;
                    "the API server was killed".into()
                }
                Upset::LeaderChange => replicas.depose().await.into(),
                Upset::Reload => replicas.reload(&model).into(),
            };
            println!("{:5.0?}  {what}", began.elapsed());
        }
        if looked.elapsed() > Duration::from_secs(20) {
            audit.nothing_is_lost_in_the_cluster(&mut model).await;
            model.cloud.forget_requests();
            looked = Instant::now();
        }
    }

    weather::clear(&model.cloud);
    replicas.thaw();
    println!("calm: converged in {:.0?}", converge(&mut model, &mut audit).await);
    println!("churn: {:?}", model.counts);
    audit.it_rests(&model).await;
    replicas.judge(length);
    println!("passed");
}

async fn converge(model: &mut Model, audit: &mut Audit) -> Duration {
    let (began, mut told) = (Instant::now(), Instant::now());
    loop {
        audit.nothing_is_lost_in_the_cloud(model);
        audit.nothing_is_lost_in_the_cluster(model).await;
        let Some(difference) = audit::difference(model).await else { return began.elapsed() };
        assert!(began.elapsed() < TIME_TO_CONVERGE, "it did not converge: {difference}");
        if told.elapsed() > Duration::from_secs(20) {
            println!("{:5.0?}  waiting for {difference:.200}", began.elapsed());
            told = Instant::now();
        }
        sleep(Duration::from_secs(3)).await;
    }
}
