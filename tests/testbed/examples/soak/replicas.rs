//! Two replicas. One is killed whenever it has led for a while. The other is only ever frozen until it
//! has lost the Lease, so that what it leaks has the whole run to show.

use std::time::{Duration, Instant};

use testbed::{Controller, Launch};

use crate::churn::{CLUSTER_CIDR, Model};

const MORTALS_REIGN: Duration = Duration::from_secs(15);
/// The allocator's pools take a few full reads to fill.
const MEMORY_TOLERANCE: f64 = 1.15;
const SPARE_FILES: f64 = 8.0;

pub struct Replicas {
    binary: String,
    survivor: Controller,
    mortal: Controller,
    mortal_leads_since: Option<Instant>,
    is_frozen: bool,
    kills: usize,
    reloads: usize,
    /// While the survivor leads: the time, its resident memory and its open files.
    samples: Vec<(Duration, [f64; 2])>,
}

fn spawn(binary: &str, model: &Model) -> Controller {
    let flags = ["--cloud-config=secret/cloud.conf", "--v=0", &format!("--cluster-cidr={CLUSTER_CIDR}")];
    Launch::new(binary, &model.cluster)
        .secret(&[("cloud.conf", &model.conf())])
        .args(flags)
        .electing()
        .spawn()
}

async fn leads(replica: &Controller) -> bool {
    replica.metric("leader_election_master_status").await == 1.0
}

impl Replicas {
    pub async fn start(binary: &str, model: &Model) -> Self {
        let survivor = spawn(binary, model);
        survivor.logged("leading").await;
        let (mortal_leads_since, is_frozen, kills, reloads, samples) = Default::default();
        let mortal = spawn(binary, model);
        Self {
            binary: binary.into(),
            survivor,
            mortal,
            mortal_leads_since,
            is_frozen,
            kills,
            reloads,
            samples,
        }
    }

    pub async fn tend(&mut self, model: &Model, now: Duration) {
        assert!(self.survivor.is_running() && self.mortal.is_running(), "a replica has exited");
        if leads(&self.mortal).await {
            self.thaw();
            if self.mortal_leads_since.get_or_insert_with(Instant::now).elapsed() > MORTALS_REIGN {
                self.mortal.signal(if self.kills.is_multiple_of(3) { "TERM" } else { "KILL" });
                self.mortal.exit().await;
                (self.mortal, self.mortal_leads_since) = (spawn(&self.binary, model), None);
                self.kills += 1;
                println!("{now:5.0?}  the leader was killed");
            }
        } else if !self.is_frozen && leads(&self.survivor).await {
            self.samples.push((now, [self.survivor.memory("VmRSS"), self.survivor.open_files() as f64]));
        }
    }

    pub async fn depose(&mut self) -> &'static str {
        if self.is_frozen || !leads(&self.survivor).await {
            return "the leader is already changing";
        }
        self.survivor.signal("STOP");
        self.is_frozen = true;
        "the leader was frozen"
    }

    pub fn thaw(&mut self) {
        if std::mem::take(&mut self.is_frozen) {
            self.survivor.signal("CONT");
        }
    }

    pub fn reload(&mut self, model: &Model) -> &'static str {
        self.reloads += 1;
        self.survivor.swap_secret(&[("cloud.conf", &format!("{}# {}", model.conf(), self.reloads))]);
        "cloud.conf was changed"
    }

    /// The first quarter warms up. The last must be no worse than the second.
    pub fn judge(&self, length: Duration) {
        let median = |quarter: u32, figure: usize| {
            let within = length * quarter / 4..length * (quarter + 1) / 4;
            let samples = self.samples.iter().filter(|(at, _)| within.contains(at));
            let mut values: Vec<_> = samples.map(|(_, figures)| figures[figure]).collect();
            values.sort_by(f64::total_cmp);
            *values.get(values.len() / 2).expect("the run is too short to have a sample in each quarter")
        };
        let [memory, files] = [0, 1].map(|figure| [0, 1, 2, 3].map(|quarter| median(quarter, figure)));
        println!("{} leaders were killed, and cloud.conf was changed {} times", self.kills, self.reloads);
        println!(
            "resident MiB, median of each quarter: {memory:.1?}; peak {:.1}",
            self.survivor.memory("VmHWM")
        );
        println!("open files, median of each quarter: {files:.0?}");
        assert!(memory[3] <= memory[1] * MEMORY_TOLERANCE, "memory grows");
        assert!(files[3] <= files[0].max(files[1]) + SPARE_FILES, "open files grow");
    }
}
