//! Wires the modules into the running controller.

pub mod references;
mod work;

use std::path::Path;
use std::pin::pin;
use std::sync::Arc;

use tokio::signal::unix::{SignalKind, signal};

pub use work::open_inventory;

use crate::config::flags::Flags;
use crate::config::kubeconfig::Source;
use crate::config::{Config, Environment, Report};
use crate::metrics::Registry;
use crate::openstack;
use crate::runtime::api::{self, ApiServer};
use crate::runtime::connection::{self, Connection};
use crate::runtime::health::Health;
use crate::runtime::lease::{Election, Fence};
use crate::runtime::reload::{Reloads, Subject};
use crate::runtime::serve::{self, Secured, Site};
use work::Work;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot start until the errors above are corrected")]
    Config,
    #[error(transparent)]
    Cloud(#[from] openstack::SetupError),
    #[error(transparent)]
    ApiServer(#[from] api::Error),
    #[error(transparent)]
    Bind(#[from] serve::BindError),
    #[error("cannot register a metric: {0}")]
    Metrics(#[from] prometheus::Error),
    #[error("cannot handle signals: {0}")]
    Signals(#[from] std::io::Error),
    #[error("stopped because of a bug: {0}")]
    Bug(#[from] tokio::task::JoinError),
}

/// Runs until SIGTERM or SIGINT. `report` holds what was found in the flags.
pub async fn run(flags: &Flags, environment: &Environment, mut report: Report) -> Result<(), Error> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let stop = async move {
        tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} }
    };
    let registry = Registry::default();
    let reloads = Reloads::register(&registry)?;

    let requests = connection::Metrics::register(&registry)?;

    let (owned, variables) = (flags.clone(), environment.clone());
    let load = move |report: &mut Report| Config::load(&owned, &variables, report);
    let configs = reloads.follow(Subject::Cloud, &mut report, load);
    let source = Source::main(&flags.kube, environment);
    let kube = Connection::follow(source.clone(), &reloads, requests.clone(), &mut report);
    let follow = |flag, path: &Path, report: &mut Report| {
        let source = Source { flag, path: Some(path.into()), master: None, ..source.clone() };
        Connection::follow(source, &reloads, requests.clone(), report)
    };
    let secured = Secured::read(&flags.serving, kube.as_ref(), follow, &reloads, &mut report);
    report.log_nonfatal();
    report.errors.iter().for_each(|error| tracing::error!("{error}"));
    let (configs, kube) = configs.zip(kube).filter(|_| report.errors.is_empty()).ok_or(Error::Config)?;

    let (fence, health) = (Fence::new(&flags.election), Health::register(&registry)?);
    let api = Arc::new(ApiServer::new(&kube, &flags.kube, fence.clone())?);
    let mut work = Work::new(flags, configs, reloads, api.clone(), health.clone(), &registry)?;
    tokio::spawn(serve::bind(&flags.serving, Site { registry, health: health.clone() }, secured).await?);

    if flags.election.enabled {
        let mut election = Election::new(api.reader(), flags.election.clone(), fence, health);
        let outcome = lead_when_elected(&mut work, &mut election, stop).await;
        election.release().await;
        outcome
    } else {
        work.until(stop).await
    }
}

/// Losing the Lease is no reason to exit: most often the API server is down, and a restart would only
/// add a back-off to the outage.
async fn lead_when_elected(
    work: &mut Work<'_>,
    election: &mut Election,
    stop: impl Future<Output = ()>,
) -> Result<(), Error> {
    let mut stop = pin!(stop);
    loop {
        tokio::select! {
            () = &mut stop => return Ok(()),
            () = election.win() => {}
        }
        let end = async {
            tokio::select! { () = &mut stop => true, () = election.hold() => false }
        };
        if work.until(end).await? {
            return Ok(());
        }
        tracing::error!("lost the Lease; stopped all work, and standing by");
    }
}
