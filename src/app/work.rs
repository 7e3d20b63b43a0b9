//! What only the leader does.

use std::sync::Arc;
use std::time::Duration;

use futures::future::join;
use prometheus::{Gauge, IntGauge, IntGaugeVec};
use tokio::sync::watch;
use tokio::task::{JoinError, JoinSet};
use tokio::time::{sleep, timeout};

use super::{Error, references};
use crate::config::Config;
use crate::config::flags::Flags;
use crate::inventory::{self, Inventory};
use crate::metrics::Registry;
use crate::node::{self, Rules};
use crate::openstack::{self, Cloud, Service, SetupError};
use crate::runtime::api::ApiServer;
use crate::runtime::events::Events;
use crate::runtime::health::{Health, Part};
use crate::runtime::reload::{Reloads, Subject};
use crate::{route, service};

/// How long events that are still queued may delay a shutdown, and so the next leader.
const EVENT_FLUSH: Duration = Duration::from_millis(300);
const TRIAL_INTERVAL: Duration = Duration::from_secs(2);

pub struct Work<'a> {
    flags: &'a Flags,
    /// What the files say, which is used only once it has been shown to work.
    configs: watch::Receiver<Config>,
    current: Setup,
    /// Kept between spells as leader, so that a refused login is not repeated for each.
    candidate: Option<Setup>,
    reloads: Reloads,
    api: Arc<ApiServer>,
    health: Health,
    metrics: Metrics,
}

#[derive(Clone)]
struct Setup {
    config: Config,
    cloud: Cloud,
}

#[derive(Clone)]
struct Metrics {
    cloud: openstack::Metrics,
    nodes: node::Metrics,
    routes: route::Metrics,
    services: service::Metrics,
    leading: IntGauge,
    running: IntGaugeVec,
    inventory_age: Gauge,
}

fn open_cloud(flags: &Flags, config: &Config, metrics: openstack::Metrics) -> Result<Cloud, SetupError> {
    let ours = format!("{}/{}", crate::NAME, crate::VERSION);
    let parts: Vec<_> = flags.user_agent.iter().rev().chain([&ours]).map(String::as_str).collect();
    Cloud::new(config.cloud.clone(), parts.join(" ").trim(), metrics)
}

fn inventory_of(cloud: &Cloud, flags: &Flags, config: &Config) -> Arc<Inventory> {
    let settings = inventory::Settings {
        full_read_period: flags.node_status_update_frequency,
        anxious_period: flags.node_monitor_period,
        metadata_keys: config.nodes.metadata_keys.clone(),
    };
    Inventory::new(cloud.clone(), settings)
}

/// The cloud and the inventory that the flags and the configuration describe.
pub fn open_inventory(
    flags: &Flags,
    config: &Config,
    metrics: openstack::Metrics,
) -> Result<(Cloud, Arc<Inventory>), SetupError> {
    let cloud = open_cloud(flags, config, metrics)?;
    let inventory = inventory_of(&cloud, flags, config);
    Ok((cloud, inventory))
}

impl<'a> Work<'a> {
    pub fn new(
        flags: &'a Flags,
        mut configs: watch::Receiver<Config>,
        reloads: Reloads,
        api: Arc<ApiServer>,
        health: Health,
        registry: &Registry,
    ) -> Result<Self, Error> {
        let (config, metrics) = (configs.borrow_and_update().clone(), Metrics::register(registry, flags)?);
        tracing::info!(version = crate::VERSION, identity = %config.cloud.identity_url, region = config.cloud.region, "starting");
        let current = Setup { cloud: open_cloud(flags, &config, metrics.cloud.clone())?, config };
        Ok(Self { flags, configs, current, candidate: None, reloads, api, health, metrics })
    }

    /// Starts no write once `end` has come.
    pub async fn until<T>(&mut self, end: impl Future<Output = T>) -> Result<T, Error> {
        self.metrics.set_leading(true);
        let (events, deliver) = Events::new(self.api.clone());
        let mut deliver = tokio::spawn(deliver);
        let outcome = tokio::select! {
            biased;
            outcome = end => Ok(outcome),
            panic = self.run(events) => Err(panic.into()),
        };
        self.metrics.set_leading(false);
        self.health.forget(&[
            Part::Watch,
            Part::Keystone,
            Part::Nova,
            Part::Neutron,
            Part::Octavia,
            Part::Services,
            Part::Router,
        ]);
        _ = timeout(EVENT_FLUSH, &mut deliver).await;
        deliver.abort();
        outcome
    }

    /// A reload starts the controllers afresh, so that no answer outlives the settings it was read under.
    async fn run(&mut self, events: Events) -> JoinError {
        self.catch_up().await;
        loop {
            let mut tasks = self.start(events.clone());
            tokio::select! {
                Some(ended) = tasks.join_next() => return ended.unwrap_or_else(|panic| panic),
                proven = self.next_setup() => self.current = proven,
            }
            tasks.shutdown().await;
            // The new settings may not have these.
            self.health.forget(&[Part::Services, Part::Router]);
            self.reloads.applied(Subject::Cloud);
        }
    }

    /// Files that changed while this was a standby go first, or it would undo the last leader's work.
    async fn catch_up(&mut self) {
        if self.candidate.is_none() && !self.configs.has_changed().unwrap_or_default() {
            return;
        }
        let (old, health) = (self.current.cloud.clone(), self.health.clone());
        let only_the_old_work = async {
            // Mostly the new ones work, and the old password may be one that is now refused.
            sleep(TRIAL_INTERVAL).await;
            while let Err(error) = old.try_each_service().await {
                let part = match error.service() {
                    Some(Service::Nova) => Part::Nova,
                    Some(Service::Neutron) => Part::Neutron,
                    _ => Part::Keystone,
                };
                health.report(part, Some(error.to_string()));
                sleep(TRIAL_INTERVAL).await;
            }
            sleep(TRIAL_INTERVAL).await;
        };
        tokio::select! {
          proven = self.next_setup() => { self.current = proven; self.reloads.applied(Subject::Cloud); }
          () = only_the_old_work => {}
        }
    }

    /// Each task ends only on a bug.
    fn start(&self, events: Events) -> JoinSet<JoinError> {
        let Setup { config, cloud } = &self.current;
        let inventory = inventory_of(cloud, self.flags, config);
        let (mut tasks, controllers) = (JoinSet::new(), self.flags.controllers());
        let runs = [
            controllers.node,
            controllers.lifecycle,
            config.load_balancers.is_some(),
            config.routes.is_some(),
        ];
        self.metrics.set_running(runs);
        let fence = self.api.fence();
        let writable = cloud.writing_while(move || fence.holds());
        let (api, health) = (&self.api, &self.health);
        // With its own two switched off, the Node controller writes nothing and still keeps the roster.
        let rules = Rules { config: config.nodes.clone(), controllers };
        let nodes = node::Controller::new(
            rules,
            inventory.clone(),
            api.clone(),
            events.clone(),
            self.metrics.nodes.clone(),
        );
        if let Some(config) = config.routes.clone() {
            let routes = route::Controller {
                config,
                cloud: writable.clone(),
                roster: nodes.roster(),
                api: api.clone(),
                events: events.clone(),
                health: health.clone(),
                metrics: self.metrics.routes.clone(),
            };
            tasks.spawn(async { routes.run().await });
        }
        if let Some(config) = config.load_balancers.clone() {
            let period = (self.flags.node_status_update_frequency / 5).max(Duration::from_millis(200));
            let services = service::Controller {
                config,
                cloud: writable,
                api: api.clone(),
                events,
                metrics: self.metrics.services.clone(),
                period,
            };
            tasks.spawn(services.run(nodes.roster(), health.clone()));
        }
        if runs.contains(&true) {
            tasks.spawn(nodes.run(health.clone()));
        }
        let watching = watch_the_cloud(
            cloud.clone(),
            inventory.clone(),
            self.health.clone(),
            self.metrics.inventory_age.clone(),
        );
        let warning = references::warn(cloud.clone(), config.clone());
        tasks.spawn(async { join(watching, warning).await.0 });
        tasks.spawn(async { inventory.run().await });
        tasks
    }

    /// Waits for changed files whose credentials work.
    async fn next_setup(&mut self) -> Setup {
        let Self { configs, candidate, reloads, .. } = self;
        loop {
            tokio::select! {
                biased;
                Ok(()) = configs.changed() => {}
                proven = prove(candidate.clone(), reloads) => {
                    *candidate = None;
                    return proven;
                }
            }
            let config = configs.borrow_and_update().clone();
            let cloud = open_cloud(self.flags, &config, self.metrics.cloud.clone());
            let cloud = cloud.inspect_err(|error| reloads.rejected(Subject::Cloud, error));
            *candidate = cloud.ok().map(|cloud| Setup { config, cloud });
        }
    }
}

/// Keeps trying, since a new credential may reach the file before it reaches Keystone. The client's
/// own waits bound the requests.
async fn prove(candidate: Option<Setup>, reloads: &Reloads) -> Setup {
    let Some(setup) = candidate else { return std::future::pending().await };
    let mut reported = String::new();
    while let Err(error) = setup.cloud.try_each_service().await.map_err(|error| error.to_string()) {
        if error != reported {
            reloads.rejected(Subject::Cloud, &error);
            reported = error;
        }
        sleep(TRIAL_INTERVAL).await;
    }
    setup
}

/// Also logs in at once, so that wrong credentials show before the first Node needs them.
async fn watch_the_cloud(cloud: Cloud, inventory: Arc<Inventory>, health: Health, age: Gauge) -> ! {
    health.expect(Part::Keystone);
    loop {
        health.report(Part::Keystone, cloud.connect().await.err().map(|error| error.to_string()));
        for (part, service) in [(Part::Nova, Service::Nova), (Part::Neutron, Service::Neutron)] {
            health.report(part, cloud.trouble(service).map(|error| error.to_string()));
        }
        // A cloud need not have it.
        match cloud.offers(Service::Octavia).await {
            Ok(true) => {
                health.report(Part::Octavia, cloud.trouble(Service::Octavia).map(|error| error.to_string()))
            }
            _ => health.forget(&[Part::Octavia]),
        }
        age.set(inventory.age().as_secs_f64());
        sleep(Duration::from_secs(1)).await;
    }
}

impl Metrics {
    fn register(registry: &Registry, flags: &Flags) -> prometheus::Result<Self> {
        registry.add_process()?;
        let build =
            registry.gauges("openstack_ccm_build_info", "The version that is running.", &["version"])?;
        build.with_label_values(&[crate::VERSION]).set(1);
        let leading = registry.gauges(
            "leader_election_master_status",
            "1 on the leader, 0 on a standby.",
            &["name"],
        )?;
        let age = Gauge::new(
            "openstack_ccm_inventory_age_seconds",
            "Age of the oldest record of a Node's server.",
        )?;
        Ok(Self {
            cloud: openstack::Metrics::register(registry)?,
            nodes: node::Metrics::register(registry)?,
            routes: route::Metrics::register(registry)?,
            services: service::Metrics::register(registry)?,
            leading: leading.with_label_values(&[&flags.election.name]),
            running: registry.gauges(
                "running_managed_controllers",
                "1 for each controller that is running.",
                &["manager", "name"],
            )?,
            inventory_age: registry.add(age)?,
        })
    }

    fn set_leading(&self, leading: bool) {
        self.leading.set(leading.into());
        self.inventory_age.set(0.0);
        self.set_running([false; 4]);
    }

    fn set_running(&self, runs: [bool; 4]) {
        for (name, runs) in ["cloud-node", "cloud-node-lifecycle", "service", "route"].into_iter().zip(runs) {
            self.running.with_label_values(&["cloud-controller-manager", name]).set(runs.into());
        }
    }
}
