//! Metrics about Nodes. No label carries a Node's name.

use jiff::Timestamp;
use prometheus::{HistogramVec, IntCounterVec, IntGaugeVec};
use strum::VariantNames;

use super::lifecycle::{Refusal, Removal};
use super::plan::Plan;
use super::verdict::Reason;
use super::view::NodeView;
use crate::metrics::{Counted, Registry, UNLABELLED};

#[derive(Clone)]
pub struct Metrics {
    nodes: IntGaugeVec,
    kept: IntGaugeVec,
    deletions: IntCounterVec,
    refusals: IntCounterVec,
    write_errors: IntCounterVec,
    initialisation: HistogramVec,
    since_creation: [HistogramVec; 2],
}

impl Metrics {
    pub fn register(registry: &Registry) -> prometheus::Result<Self> {
        let upstream =
            |name, help| registry.histograms(name, help, UNLABELLED, &[1.0, 4.0, 16.0, 64.0, 256.0, 1024.0]);
        let metrics = Self {
            nodes: registry.gauges(
                "openstack_ccm_nodes",
                "Nodes, by state and CloudIdentity reason.",
                &["state", "reason"],
            )?,
            kept: registry.gauges(
                "openstack_ccm_nodes_kept",
                "Nodes that stay although Nova lacks their server, by cause.",
                &["cause"],
            )?,
            deletions: registry.counters(
                "openstack_ccm_node_deletions_total",
                "Nodes deleted, by evidence.",
                &["evidence"],
            )?,
            refusals: registry.counters(
                "openstack_ccm_node_deletion_refusals_total",
                "Refusals to delete a Node, by cause.",
                &["cause"],
            )?,
            write_errors: registry.counters(
                "openstack_ccm_node_write_errors_total",
                "Writes to Nodes that failed, other than by a conflict.",
                UNLABELLED,
            )?,
            initialisation: registry.histograms(
                "openstack_ccm_node_initialisation_seconds",
                "Time from first seeing a Node to lifting its taint.",
                UNLABELLED,
                &[0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 120.0],
            )?,
            since_creation: [
                upstream(
                    "node_controller_cloud_provider_taint_removal_delay_seconds",
                    "Time from a Node's creation to lifting its taint.",
                )?,
                upstream(
                    "node_controller_initial_node_sync_delay_seconds",
                    "Time from a Node's creation to the end of its initialisation.",
                )?,
            ],
        };
        metrics.start_at_zero();
        Ok(metrics)
    }

    /// `rate` and `increase` miss the first event of a series that appears only with it.
    fn start_at_zero(&self) {
        for cause in Refusal::VARIANTS {
            self.kept.with_label_values(&[cause]);
            self.refusals.with_label_values(&[cause]);
        }
        for evidence in Removal::VARIANTS {
            self.deletions.with_label_values(&[evidence]);
        }
        self.nodes.with_label_values(&["initialised", Reason::Verified.into()]);
        self.write_errors.with_label_values(UNLABELLED);
        for histogram in self.since_creation.iter().chain([&self.initialisation]) {
            histogram.with_label_values(UNLABELLED);
        }
    }

    pub(super) fn count(&self, node: &NodeView, plan: &Plan) -> [Option<Counted>; 2] {
        let reason = plan
            .verdict
            .as_ref()
            .map(|verdict| verdict.reason)
            .or(node.shown_reason())
            .map_or("None", Into::into);
        let kept = plan.refusal.map(|refusal| self.kept.with_label_values(&[<&str>::from(refusal)]));
        [Some(self.nodes.with_label_values(&[plan.state.into(), reason])), kept]
            .map(|gauge| gauge.map(Counted::new))
    }

    pub(super) fn initialised(&self, node: &NodeView, took: std::time::Duration) {
        self.initialisation.with_label_values(UNLABELLED).observe(took.as_secs_f64());
        let age = Timestamp::now().duration_since(node.created).as_secs_f64().max(0.0);
        self.since_creation.iter().for_each(|histogram| histogram.with_label_values(UNLABELLED).observe(age));
    }

    pub(super) fn deleted(&self, removal: &Removal) {
        self.deletions.with_label_values(&[<&str>::from(removal)]).inc();
    }

    pub(super) fn refused(&self, refusal: Refusal) {
        self.refusals.with_label_values(&[<&str>::from(refusal)]).inc();
    }

    pub(super) fn write_failed(&self) {
        self.write_errors.with_label_values(UNLABELLED).inc();
    }
}
