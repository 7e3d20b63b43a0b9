//! The service controller: an Octavia load balancer for each Service of type LoadBalancer.
//!
//! ```text
//! watch ─> reconcile, a task for each Service:
//!
//!   Service, annotations, Nodes ─> desired ─┐
//!                                           ├─> plan ─> steps ─> execute ─┐
//!         Octavia, Neutron ─> observe ──────┘                             │
//!                                ^────── again, until no step is left ────┘
//! ```
//!
//! `desired`, `login`, `ownership` and all of `plan` are pure. A step that needs another's result is planned
//! in a later round, so there is no state to lose between any two writes.

mod annotations;
mod conflict;
mod decode;
mod desired;
mod drift;
mod execute;
mod login;
mod metrics;
mod names;
mod observe;
mod ownership;
mod placement;
mod plan;
mod reconcile;
pub mod survey;
mod targets;
mod tree;
mod view;
mod watch;
mod write;

use std::sync::Arc;
use std::time::Duration;

pub use annotations::all as annotations;
pub use desired::Desired;
pub use metrics::Metrics;
pub use view::ServiceView;

use crate::config::LoadBalancerConfig;
use crate::node::Roster;
use crate::openstack::{self, Cloud};
use crate::runtime::api::{self, ApiServer};
use crate::runtime::events::Events;
use crate::runtime::health::Health;

pub struct Controller {
    pub config: LoadBalancerConfig,
    pub cloud: Cloud,
    pub api: Arc<ApiServer>,
    pub events: Events,
    pub metrics: Metrics,
    /// How often drift is looked for.
    pub period: Duration,
}

impl Controller {
    /// Works until it is dropped. Returns only on a bug.
    pub async fn run(self, roster: Roster, health: Health) -> tokio::task::JoinError {
        watch::run(self, roster, health).await
    }
}

/// Why a Service is not as it should be. Each text ends up in an event.
#[derive(Debug, thiserror::Error)]
enum Failure {
    #[error(transparent)]
    Cloud(#[from] openstack::Error),
    #[error("cannot write the Service: {0}")]
    ApiServer(#[from] api::Error),
    #[error("cannot {step}: {source}")]
    Step { step: String, source: openstack::Error },
    #[error("{0}")]
    Refused(String),
    #[error("{0}")]
    NoNodes(String),
    /// Not a fault: there is a newer version of the Service to work on.
    #[error("the Service has changed")]
    Outdated,
}

fn refuse<T>(reason: impl Into<String>) -> Result<T, Failure> {
    Err(Failure::Refused(reason.into()))
}
