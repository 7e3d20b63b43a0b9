//! Gathers the lookups that arrive together into batches.

use std::collections::{HashMap, HashSet};
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{Notify, Semaphore, watch};
use tokio::task::JoinSet;
use tokio::time::{Instant, timeout};
use uuid::Uuid;

use super::directory::{Snapshot, Stretch};
use super::read::{self, Batch, Ticket};
use super::{Inventory, Presence, plan};
use crate::openstack::{Cloud, Error, Lane, Span};

/// With fewer batches than this under way, a new Node's lookup is sent at once.
const UNHURRIED_BATCHES: usize = 4;
/// Otherwise, how long it waits for company.
const LINGER: Duration = Duration::from_millis(150);

/// Each page under way takes half a megabyte, and no working Node waits for one.
const UNHURRIED_PAGES: usize = 4;

pub type Outcome = Option<Result<Presence, Error>>;

pub struct Loader {
    cloud: Cloud,
    lane: Lane,
    pending: Mutex<HashMap<Uuid, Pending>>,
    arrived: Notify,
    /// Pages wait here, where they take little memory, and their patience has yet to start.
    pub pages: Semaphore,
}

struct Pending {
    sent: Option<Instant>,
    outcome: watch::Sender<Outcome>,
}

impl Loader {
    pub fn new(cloud: &Cloud, lane: Lane) -> Self {
        Self {
            cloud: cloud.in_lane(lane),
            lane,
            pending: Mutex::default(),
            arrived: Notify::new(),
            pages: Semaphore::new(if lane == Lane::Urgent { lane.concurrency() } else { UNHURRIED_PAGES }),
        }
    }

    /// Joins a read that was or will be sent at or after `not_before`. Says if that is a new one.
    pub fn ask(&self, id: Uuid, not_before: Option<Instant>) -> (watch::Receiver<Outcome>, bool) {
        let mut pending = self.pending.lock();
        if let Some(read) = pending.get(&id).filter(|read| read.sent.is_none() || read.sent >= not_before) {
            return (read.outcome.subscribe(), false);
        }
        let (outcome, receiver) = watch::channel(None);
        pending.insert(id, Pending { sent: None, outcome });
        self.arrived.notify_one();
        (receiver, true)
    }

    pub fn finish(&self, ticket: &Ticket, outcome: Outcome) {
        let mut pending = self.pending.lock();
        if pending.get(&ticket.id).is_some_and(|read| read.outcome.same_channel(&ticket.outcome)) {
            pending.remove(&ticket.id);
        }
        if outcome.is_some() {
            ticket.outcome.send_replace(outcome);
        }
    }

    pub async fn run(self: &Arc<Self>, inventory: &Arc<Inventory>) -> ! {
        let mut reads = JoinSet::new();
        loop {
            tokio::select! {
                () = self.arrived.notified() => {}
                Some(_) = reads.join_next() => continue,
            }
            while reads.try_join_next().is_some() {}
            if self.lane != Lane::Urgent || reads.len() >= UNHURRIED_BATCHES {
                _ = timeout(LINGER, self.crowd_forms(inventory)).await;
            }
            let mut start = |batches: Vec<Batch>| {
                for batch in batches {
                    reads.spawn(read::batch(inventory.clone(), self.clone(), self.cloud.clone(), batch));
                }
            };
            let mut reading = self.unsent().len() > 1 && inventory.directory.is_crowded();
            // What the directory has placed is read while the rest of it comes.
            while reading {
                let has_all = |snapshot: &Snapshot| self.unsent().iter().all(|id| snapshot.has(id));
                let snapshot;
                (snapshot, reading) = inventory.directory.read_on(&self.cloud, has_all).await;
                snapshot
                    .iter()
                    .flat_map(Snapshot::stretches)
                    .for_each(|stretch| start(self.pages_of(&stretch)));
            }
            let singles = self.unsent();
            start(
                singles
                    .chunks(crate::openstack::FILTER_VALUES_PER_REQUEST)
                    .map(|ids| self.send(ids.to_vec(), None))
                    .collect(),
            );
        }
    }

    /// More company can then arrive while the directory is read.
    async fn crowd_forms(&self, inventory: &Inventory) {
        while !(self.lane == Lane::Urgent && inventory.directory.is_due()) {
            self.arrived.notified().await;
        }
    }

    fn unsent(&self) -> Vec<Uuid> {
        self.pending.lock().iter().filter(|(_, read)| read.sent.is_none()).map(|(id, _)| *id).collect()
    }

    fn pages_of(&self, &Stretch { after, servers }: &Stretch<'_>) -> Vec<Batch> {
        let unsent: HashSet<_> = self.unsent().into_iter().collect();
        let wanted: Vec<_> = (0..)
            .zip(servers.keys())
            .filter(|(_, id)| unsent.contains(id))
            .map(|(position, _)| position)
            .collect();
        let whole = plan::whole_list(wanted.len(), servers.len()).filter(|_| self.lane == Lane::Urgent);
        let has_work = |page: &RangeInclusive<usize>| wanted.iter().any(|position| page.contains(position));
        let id_at = |position| servers.get_index(position).map(|(id, _)| *id);
        let send = |page: RangeInclusive<usize>| {
            let span = Span {
                after: page.start().checked_sub(1).map_or(after, id_at),
                limit: Some(page.clone().count()),
            };
            self.send(page.filter_map(id_at).collect(), Some(span))
        };
        whole.unwrap_or_else(|| plan::pages(wanted.clone())).into_iter().filter(has_work).map(send).collect()
    }

    /// Servers that only happen to be on the page get tickets too: their Nodes may be next.
    fn send(&self, ids: Vec<Uuid>, page: Option<Span>) -> Batch {
        let sent = Instant::now();
        let mut pending = self.pending.lock();
        let mut ticket = |id| {
            let read = pending
                .entry(id)
                .or_insert_with(|| Pending { sent: None, outcome: watch::Sender::new(None) });
            read.sent.is_none().then(|| {
                read.sent = Some(sent);
                Ticket { id, outcome: read.outcome.clone() }
            })
        };
        Batch { tickets: ids.into_iter().filter_map(&mut ticket).collect(), page, sent }
    }
}

#[cfg(test)]
mod tests;
