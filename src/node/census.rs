//! Counts the Nodes whose server is missing, before any is deleted on the weaker evidence.
//!
//! It is taken afresh from Nova, so the stop needs no stored state and holds from the first Node on.

use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use tokio::time::Instant;

use super::lifecycle::{Census, was_seen_in};
use super::store::Store;
use super::view::NodeView;
use crate::inventory::{Inventory, Presence, Terms};

/// A count that stops deletions is safe to reuse. One that allows them never is.
const STOP_LIFETIME: Duration = Duration::from_mins(1);

#[derive(Default)]
pub struct CensusTaker(tokio::sync::Mutex<Option<(Census, Instant)>>);

impl CensusTaker {
    pub async fn take(&self, store: &Store, inventory: &Arc<Inventory>) -> Census {
        let asked = Instant::now();
        let mut last = self.0.lock().await;
        if let Some((census, begun)) = *last
            && (begun >= asked || (census.stops_deletion() && begun.elapsed() < STOP_LIFETIME))
        {
            return census;
        }
        let begun = Instant::now();
        let inquiry =
            inventory.inquiry(Arc::default(), Terms { not_before: Some(begun), ..Terms::default() });
        let server_of = |node: &NodeView| match &node.provider_id {
            Some(_) => store.provider_server(node),
            None => node.seen.as_ref().map(|seen| seen.server).filter(|_| !node.unmanaged),
        };
        let nodes: Vec<_> =
            store.views().into_iter().filter_map(|node| Some((server_of(&node)?, node))).collect();
        let is_missing = async |(id, node): &(_, Arc<NodeView>)| {
            let presence = match inventory.last_known(*id) {
                Some(Presence::Present(_)) | None => inquiry.lookup(*id).await,
                Some(absent) => Ok(absent),
            };
            match presence {
                Ok(Presence::NotFound(scope)) => was_seen_in(node, *id, scope.as_deref()),
                Ok(_) => false,
                // It might be.
                Err(_) => true,
            }
        };
        let mut answers: FuturesUnordered<_> = nodes.iter().map(is_missing).collect();
        // Each is missing until Nova shows it, so the count can end early, and no slow answer holds it up.
        let mut census = Census { missing: nodes.len(), nodes: nodes.len() };
        while census.stops_deletion()
            && let Some(is_missing) = answers.next().await
        {
            census.missing -= usize::from(!is_missing);
        }
        last.insert((census, begun)).0
    }
}
