//! Metrics about load balancers. No label carries a Service's name.

use std::time::Duration;

use prometheus::{HistogramVec, IntCounterVec, IntGaugeVec};
use strum::IntoEnumIterator;

use crate::metrics::{Counted, Registry, UNLABELLED};

#[derive(Clone, Copy, PartialEq, Eq, strum::IntoStaticStr, strum::EnumIter)]
#[strum(serialize_all = "snake_case", prefix = "loadbalancer_")]
pub enum Operation {
    Ensure,
    /// Only the Nodes have changed.
    Update,
    Delete,
}

#[derive(Clone, Copy, strum::IntoStaticStr, strum::EnumIter)]
#[strum(serialize_all = "lowercase")]
pub enum State {
    Syncing,
    Ready,
    Failing,
}

#[derive(Clone)]
pub struct Metrics {
    services: IntGaugeVec,
    syncs: IntCounterVec,
    errors: IntCounterVec,
    duration: HistogramVec,
    node_syncs: IntCounterVec,
    node_errors: IntCounterVec,
}

impl Metrics {
    pub fn register(registry: &Registry) -> prometheus::Result<Self> {
        const BUCKETS: [f64; 21] = [
            0.01, 0.05, 0.1, 0.5, 1.0, 2.5, 5.0, 7.5, 10.0, 12.5, 15.0, 17.5, 20.0, 22.5, 25.0, 27.5, 30.0,
            50.0, 75.0, 100.0, 1000.0,
        ];
        let labels = &["operation"];
        let metrics = Self {
            services: registry.gauges(
                "openstack_ccm_load_balancers",
                "LoadBalancer Services, by the outcome of their last sync.",
                &["state"],
            )?,
            syncs: registry.counters(
                "cloudprovider_openstack_reconcile_total",
                "Syncs of a load balancer.",
                labels,
            )?,
            errors: registry.counters(
                "cloudprovider_openstack_reconcile_errors_total",
                "Syncs of a load balancer that failed.",
                labels,
            )?,
            duration: registry.histograms(
                "cloudprovider_openstack_reconcile_duration_seconds",
                "Time that syncs of a load balancer took.",
                labels,
                &BUCKETS,
            )?,
            node_syncs: registry.counters(
                "service_controller_loadbalancer_sync_total",
                "Syncs of a load balancer for a change of Nodes.",
                UNLABELLED,
            )?,
            node_errors: registry.counters(
                "service_controller_nodesync_error_total",
                "Syncs for a change of Nodes that failed.",
                UNLABELLED,
            )?,
        };
        State::iter().for_each(|state| drop(metrics.count(state)));
        for operation in Operation::iter().map(|operation| [<&str>::from(operation)]) {
            metrics.syncs.with_label_values(&operation);
            metrics.errors.with_label_values(&operation);
            metrics.duration.with_label_values(&operation);
        }
        metrics.node_syncs.with_label_values(UNLABELLED);
        metrics.node_errors.with_label_values(UNLABELLED);
        Ok(metrics)
    }

    pub(super) fn count(&self, state: State) -> Counted {
        Counted::new(self.services.with_label_values(&[<&str>::from(state)]))
    }

    pub(super) fn synced(&self, operation: Operation, took: Duration, failed: bool) {
        let label = [<&str>::from(operation)];
        self.syncs.with_label_values(&label).inc();
        self.errors.with_label_values(&label).inc_by(failed.into());
        self.duration.with_label_values(&label).observe(took.as_secs_f64());
        if operation == Operation::Update {
            self.node_syncs.with_label_values(UNLABELLED).inc();
            self.node_errors.with_label_values(UNLABELLED).inc_by(failed.into());
        }
    }
}
