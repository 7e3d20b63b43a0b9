//! The Node controller.
//!
//! ```text
//! watch ─> store ─> reconcile: observe ─> decide ─> plan ─> write
//!                                 │          └─ matching, addresses, labels, lifecycle, verdict
//!                                 └─> inventory
//! ```
//!
//! Everything under `decide` is a pure function of plain values.

mod addresses;
mod census;
mod conflict;
mod decide;
#[cfg(test)]
mod fixtures;
pub mod keys;
mod labels;
mod lifecycle;
mod matching;
mod metrics;
mod observe;
mod pacing;
mod plan;
mod reconcile;
mod roster;
mod seen;
mod store;
pub mod survey;
mod verdict;
mod view;
mod watch;
mod write;

use std::sync::Arc;

pub use decide::Rules;
pub use metrics::Metrics;
pub use plan::State;
pub use roster::{Machine, Roster, Standing};
pub use verdict::Reason;
pub use view::{Address, NetworkCondition, NodeView, PrunedNode};

use crate::inventory::Inventory;
use crate::runtime::api::ApiServer;
use crate::runtime::events::Events;
use crate::runtime::health::{Health, Part};
use crate::runtime::tasks;
use crate::runtime::watch::Watch;

pub struct Controller {
    rules: Rules,
    inventory: Arc<Inventory>,
    store: Arc<store::Store>,
    census: census::CensusTaker,
    writer: write::Writer,
    events: Events,
    metrics: Metrics,
}

impl Controller {
    pub fn new(
        rules: Rules,
        inventory: Arc<Inventory>,
        api: Arc<ApiServer>,
        events: Events,
        metrics: Metrics,
    ) -> Self {
        let store = Arc::new(store::Store::new(rules.config.region.clone()));
        Self {
            rules,
            inventory,
            store,
            census: census::CensusTaker::default(),
            writer: write::Writer::new(api),
            events,
            metrics,
        }
    }

    pub fn roster(&self) -> Roster {
        Roster::new(self.store.clone())
    }

    /// Works until it is dropped, which stops every reconciler. Returns only on a bug.
    pub async fn run(self, health: Health) -> tokio::task::JoinError {
        let client = self.writer.api.reader();
        tasks::run(Arc::new(self), Watch::new(client, health, Part::Watch)).await
    }
}
