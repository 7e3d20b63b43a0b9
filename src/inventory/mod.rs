//! What we know of each server, kept true at little cost to the cloud.
//!
//! ```text
//! Inquiry ─> cache ─ miss ─> loader ─> plan ─> read ─> Nova, Neutron
//!    ^         ^               └─> directory     │
//!    └─ wake ──┴───────── poll (hints) <─────────┘
//! ```
//!
//! Nothing is read unless a caller asks. A poll only marks an answer as doubtful and wakes those
//! who follow it, and their questions then form the next batch.

mod cache;
mod directory;
mod flavors;
mod instance;
mod loader;
mod plan;
mod poll;
mod read;
mod rewired;
mod search;
mod wiring;

use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use futures::future::join3;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;
use uuid::Uuid;

pub use instance::{Instance, Nic, Presence, Wiring};

use crate::openstack::{Cloud, Error, Lane};
use cache::{Cache, Follower};
use loader::Loader;

#[derive(Clone, Debug)]
pub struct Settings {
    /// Changes are looked for ten times as often.
    pub full_read_period: Duration,
    /// How often Nova is polled while any caller is anxious.
    pub anxious_period: Duration,
    /// The server metadata to keep, besides `hostname`.
    pub metadata_keys: Vec<String>,
}

pub struct Inventory {
    cloud: Cloud,
    settings: Settings,
    cache: Mutex<Cache>,
    urgent: Arc<Loader>,
    refresh: Arc<Loader>,
    directory: directory::Directory,
    flavors: flavors::Flavors,
    wirer: wiring::Wirer,
}

/// How a caller wants its questions answered.
#[derive(Clone, Copy, Debug, Default)]
pub struct Terms {
    /// Ahead of all refreshes.
    pub urgent: bool,
    /// Not from anything that the cloud said before this.
    pub not_before: Option<Instant>,
}

/// A caller's questions. For as long as it is kept, the caller is woken when an answer may have changed.
pub struct Inquiry {
    inventory: Arc<Inventory>,
    follower: Arc<Follower>,
    terms: Terms,
}

impl Inventory {
    pub fn new(cloud: Cloud, settings: Settings) -> Arc<Self> {
        Arc::new(Self {
            urgent: Arc::new(Loader::new(&cloud, Lane::Urgent)),
            refresh: Arc::new(Loader::new(&cloud, Lane::Refresh)),
            wirer: wiring::Wirer::new(settings.full_read_period),
            cache: Mutex::default(),
            directory: directory::Directory::default(),
            flavors: flavors::Flavors::default(),
            cloud,
            settings,
        })
    }

    /// Answers questions, and looks for changes, until it is dropped.
    pub async fn run(self: Arc<Self>) -> ! {
        join3(self.urgent.run(&self), self.refresh.run(&self), self.poll()).await.0
    }

    pub fn inquiry(self: &Arc<Self>, wake: Arc<Notify>, terms: Terms) -> Inquiry {
        let follower = Arc::new(Follower { wake, ..Follower::default() });
        Inquiry { inventory: self.clone(), follower, terms }
    }

    /// The age of the oldest record of a server that is followed.
    pub fn age(&self) -> Duration {
        self.cache.lock().age()
    }

    /// The last answer about a server, however old.
    pub fn last_known(&self, id: Uuid) -> Option<Presence> {
        self.cache.lock().last(id).cloned()
    }
}

impl Inquiry {
    pub async fn lookup(&self, id: Uuid) -> Result<Presence, Error> {
        let inventory = &self.inventory;
        let loader = if self.terms.urgent { &inventory.urgent } else { &inventory.refresh };
        loop {
            let (mut outcome, is_new) = {
                let mut cache = inventory.cache.lock();
                cache.follow(id, &self.follower);
                match cache.answer(id, self.terms.not_before) {
                    Ok(presence) => return Ok(presence),
                    Err(not_before) => loader.ask(id, not_before),
                }
            };
            if is_new {
                inventory.directory.count_question();
            }
            // A page that turns out to lack the server may end without an answer.
            let answer = outcome.wait_for(Option::is_some).await.ok().and_then(|outcome| outcome.clone());
            if let Some(answer) = answer {
                return answer;
            }
        }
    }

    /// The servers whose display name is exactly `name`, by an answer newer than the question.
    pub async fn named(&self, name: &str) -> Result<Vec<Uuid>, Error> {
        self.inventory.cache.lock().follow_names(&self.follower, search::letters(name));
        search::exactly(&self.cloud(), &self.inventory.directory, name).await
    }

    /// The servers that may answer to `name` in some other spelling, or that have one of `ips`.
    pub async fn named_like(&self, name: &str, ips: &[IpAddr]) -> Result<Vec<Uuid>, Error> {
        search::loosely(&self.cloud(), name, ips).await
    }

    /// The servers that have a port with one of `ips`.
    pub async fn find_by_address(&self, ips: &[IpAddr]) -> Result<Vec<Uuid>, Error> {
        search::find_by_address(&self.cloud(), ips).await.map(Vec::from_iter)
    }

    /// While any caller is anxious, changes of state are looked for more often.
    pub fn set_anxious(&self, anxious: bool) {
        self.follower.anxious.store(anxious, Ordering::Relaxed);
    }

    fn cloud(&self) -> Cloud {
        self.inventory.cloud.in_lane(if self.terms.urgent { Lane::Urgent } else { Lane::Refresh })
    }
}
