//! Upstream's request metrics, under its names.

use prometheus::{DEFAULT_BUCKETS, HistogramTimer, HistogramVec, IntCounter, IntCounterVec};

use crate::metrics::Registry;

#[derive(Clone)]
pub struct Metrics {
    requests: IntCounterVec,
    errors: IntCounterVec,
    duration: HistogramVec,
}

pub struct Attempt {
    errors: IntCounter,
    _timer: HistogramTimer,
}

impl Metrics {
    pub fn register(registry: &Registry) -> prometheus::Result<Self> {
        let labels = &["request"];
        Ok(Self {
            requests: registry.counters(
                "openstack_api_requests_total",
                "Requests sent to OpenStack.",
                labels,
            )?,
            errors: registry.counters(
                "openstack_api_request_errors_total",
                "Requests to OpenStack that failed. A service's own \"not found\" is no failure.",
                labels,
            )?,
            duration: registry.histograms(
                "openstack_api_request_duration_seconds",
                "Time that requests to OpenStack took.",
                labels,
                DEFAULT_BUCKETS,
            )?,
        })
    }

    pub(super) fn start(&self, operation: &str) -> Attempt {
        self.requests.with_label_values(&[operation]).inc();
        Attempt {
            errors: self.errors.with_label_values(&[operation]),
            _timer: self.duration.with_label_values(&[operation]).start_timer(),
        }
    }
}

impl Attempt {
    pub fn finish(self, failed: bool) {
        self.errors.inc_by(failed.into());
    }
}
