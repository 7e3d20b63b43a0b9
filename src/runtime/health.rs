//! What the process depends on and whether each part works: for `/readyz`, a metric and the log.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use prometheus::IntGaugeVec;
use tokio::time::Instant;

use crate::metrics::Registry;

/// A part that fails for ever new reasons is logged no more often than this.
const QUIET: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum Part {
    Lease,
    Watch,
    Keystone,
    Nova,
    Neutron,
    Octavia,
    /// The watch of Services.
    Services,
    Router,
}

#[derive(Clone)]
pub struct Health {
    parts: Arc<Mutex<BTreeMap<Part, Condition>>>,
    up: IntGaugeVec,
}

#[derive(PartialEq)]
enum Condition {
    Starting,
    Working,
    /// With the cause that was last logged, and when.
    Failing(String, Instant),
}

impl Health {
    pub fn register(registry: &Registry) -> prometheus::Result<Self> {
        let up = registry.gauges(
            "openstack_ccm_dependency_up",
            "Whether something that the process needs is working.",
            &["dependency"],
        )?;
        Ok(Self { parts: Arc::default(), up })
    }

    /// The process is not ready until `part` has been reported to work.
    pub fn expect(&self, part: Part) {
        self.parts.lock().entry(part).or_insert(Condition::Starting);
    }

    /// For what only a leader depends on.
    pub fn forget(&self, parts: &[Part]) {
        for part in parts {
            self.parts.lock().remove(part);
            _ = self.up.remove_label_values(&[<&str>::from(part)]);
        }
    }

    /// Logs a change of state or of cause, and nothing else.
    pub fn report(&self, part: Part, trouble: Option<String>) {
        let dependency: &str = part.into();
        let mut parts = self.parts.lock();
        let condition = match (trouble, parts.get(&part)) {
            (None, Some(Condition::Working)) => return,
            (None, Some(Condition::Failing(..))) => {
                tracing::info!(dependency, "working again");
                Condition::Working
            }
            (None, _) => Condition::Working,
            (Some(error), Some(Condition::Failing(told, at))) if error == *told || at.elapsed() < QUIET => {
                return;
            }
            (Some(error), _) => {
                tracing::error!(dependency, %error, "failing");
                Condition::Failing(error, Instant::now())
            }
        };
        self.up.with_label_values(&[dependency]).set((condition == Condition::Working).into());
        parts.insert(part, condition);
    }

    /// The parts that do not work. Causes stay in the log, since anyone may ask this.
    pub fn not_ready(&self) -> Vec<&'static str> {
        self.parts
            .lock()
            .iter()
            .filter(|(_, condition)| **condition != Condition::Working)
            .map(|(part, _)| part.into())
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Correcting one mistake often uncovers the next.
    #[tokio::test(start_paused = true)]
    async fn a_new_cause_replaces_the_old_one_after_a_while() {
        let health = Health::register(&Registry::default()).unwrap();
        let tells = |cause: &str| {
            health.report(Part::Nova, Some(cause.into()));
            matches!(&health.parts.lock()[&Part::Nova], Condition::Failing(told, _) if told == cause)
        };
        assert!(tells("no route") && !tells("bad certificate"));
        tokio::time::advance(QUIET).await;
        assert!(tells("bad certificate"));
    }
}
