//! The route controller: a route on the router, and an address pair on the port, for each pod CIDR.
//!
//! ```text
//! roster ─> hosts ─> observe ─> plan (pure) ─> apply ─> condition
//! ```

mod apply;
mod cluster_tag;
mod condition;
mod hosts;
mod observe;
mod overlap;
mod plan;
mod reconcile;
pub mod survey;

use std::sync::Arc;

use prometheus::{IntCounterVec, IntGaugeVec};

use crate::config::RouteConfig;
use crate::metrics::{Registry, UNLABELLED};
use crate::node::Roster;
use crate::openstack::Cloud;
use crate::runtime::api::ApiServer;
use crate::runtime::events::Events;
use crate::runtime::health::Health;

pub struct Controller {
    pub config: RouteConfig,
    pub cloud: Cloud,
    pub roster: Roster,
    pub api: Arc<ApiServer>,
    pub events: Events,
    pub health: Health,
    pub metrics: Metrics,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Cloud(#[from] crate::openstack::Error),
    #[error("cannot read the cluster's ID: {0}")]
    ApiServer(#[from] crate::runtime::api::Error),
    #[error("Neutron has no router {0} in this project and region; check `router-id`")]
    NoRouter(uuid::Uuid),
    #[error("Neutron lacks the extension extraroute, so its routers cannot hold routes")]
    NoExtension,
    #[error("this project can see no port of router {0}, so no Node can be reached from it")]
    NoInterface(uuid::Uuid),
}

#[derive(Clone)]
pub struct Metrics {
    passes: IntCounterVec,
    routes: IntGaugeVec,
}

impl Metrics {
    pub fn register(registry: &Registry) -> prometheus::Result<Self> {
        let metrics = Self {
            passes: registry.counters(
                "route_controller_route_sync_total",
                "Passes of the route controller.",
                UNLABELLED,
            )?,
            routes: registry.gauges(
                "openstack_ccm_routes",
                "Pod CIDRs that are routed or failed, and foreign routes that overlap the cluster's CIDRs.",
                &["state"],
            )?,
        };
        metrics.passes.with_label_values(UNLABELLED);
        metrics.count(0, 0, 0);
        Ok(metrics)
    }

    fn count(&self, routed: usize, failed: usize, foreign: usize) {
        for (state, count) in [("routed", routed), ("failed", failed), ("foreign", foreign)] {
            self.routes.with_label_values(&[state]).set(count.try_into().unwrap_or(i64::MAX));
        }
    }
}

/// Only a controller that is running knows these counts.
impl Drop for Controller {
    fn drop(&mut self) {
        self.metrics.count(0, 0, 0);
    }
}
