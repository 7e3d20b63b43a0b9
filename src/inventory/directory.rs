//! The project's cheap list of IDs and names, read only as far as the demand pays for.
//!
//! It gives the markers with which detailed pages are fetched side by side, and answers many
//! searches by name at once. It never shows that a server is gone.

use std::collections::{HashMap, VecDeque};
use std::time::Duration;

use futures::future::join;
use indexmap::IndexMap;
use indexmap::map::Slice;
use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::sync::MutexGuard;
use tokio::time::{Instant, timeout};
use uuid::Uuid;

use super::poll::CLOCK_MARGIN;
use crate::openstack::{Cloud, Span};

/// While a cell is down, a list can take a minute and a read by ID no time at all.
pub const LIST_PATIENCE: Duration = Duration::from_secs(10);
const LIFETIME: Duration = Duration::from_secs(20);

/// This many questions within the window are a crowd.
const CROWD: usize = 16;
const DEMAND_WINDOW: Duration = Duration::from_secs(2);
/// So many entries cost Nova a quarter of one read by ID, or one search by name.
const ENTRIES_PER_QUESTION: usize = 25;
const LEAST_PAGE: usize = CROWD * ENTRIES_PER_QUESTION;
const PAGE_SIZE: usize = 1000;
const TOP_UP_INTERVAL: Duration = Duration::from_millis(200);

#[derive(Default)]
pub struct Directory {
    questions: Mutex<VecDeque<Instant>>,
    state: tokio::sync::Mutex<Option<Snapshot>>,
}

pub struct Snapshot {
    /// Names by ID, newest server first.
    servers: IndexMap<Uuid, String>,
    /// The other end of the list, in the same order, until the two meet.
    oldest: IndexMap<Uuid, String>,
    ends_have_met: bool,
    begun: Instant,
    /// The most that it has been since then.
    demand: usize,
    progress: Progress,
    /// Nova's time of the first page.
    date: Option<Timestamp>,
    /// What was created or renamed since, and when that was last asked.
    changed: HashMap<Uuid, String>,
    topped_up: Instant,
}

/// Servers that follow each other in the list.
pub struct Stretch<'a> {
    /// The marker that leads to the first.
    pub after: Option<Uuid>,
    pub servers: &'a Slice<Uuid, String>,
}

#[derive(PartialEq)]
enum Progress {
    Partial,
    /// While servers are being created, Nova can cut a page short and link to no next one.
    SeemsComplete,
    Complete,
    Failed,
}

impl Directory {
    pub fn count_question(&self) {
        self.questions.lock().push_back(Instant::now());
    }

    fn demand(&self) -> usize {
        let mut questions = self.questions.lock();
        while questions.pop_front_if(|asked| asked.elapsed() > DEMAND_WINDOW).is_some() {}
        questions.len()
    }

    pub fn is_crowded(&self) -> bool {
        self.demand() >= CROWD
    }

    /// Whether there is a crowd, and nothing has been read for it.
    pub fn is_due(&self) -> bool {
        self.is_crowded() && self.state.try_lock().is_ok_and(|state| state.is_none())
    }

    /// Reads one more page, unless there is `enough` or the demand does not justify it. Says if it did.
    pub async fn read_on(
        &self,
        cloud: &Cloud,
        enough: impl Fn(&Snapshot) -> bool,
    ) -> (MutexGuard<'_, Option<Snapshot>>, bool) {
        let demand = self.demand();
        let mut state = self.state.lock().await;
        state.take_if(|snapshot| snapshot.begun.elapsed() > LIFETIME);
        let snapshot = state.get_or_insert_with(Snapshot::new);
        snapshot.demand = snapshot.demand.max(demand).max(self.demand());
        let affordable = (snapshot.demand * ENTRIES_PER_QUESTION)
            .saturating_sub(snapshot.servers.len() + snapshot.oldest.len());
        let affordable = match snapshot.progress {
            Progress::Partial => Some(affordable).filter(|&entries| entries >= LEAST_PAGE),
            Progress::SeemsComplete => Some(LEAST_PAGE),
            Progress::Complete | Progress::Failed => None,
        };
        let affordable = affordable.filter(|_| !enough(snapshot));
        if let Some(affordable) = affordable {
            snapshot.extend(cloud, affordable).await;
        }
        (state, affordable.is_some())
    }

    /// The servers with exactly this name at some moment after the call, if the crowd can pay.
    pub async fn named(&self, cloud: &Cloud, name: &str) -> Option<Vec<Uuid>> {
        let asked = Instant::now();
        let mut state = loop {
            if let (state, false) = self.read_on(cloud, |_| false).await {
                break state;
            }
        };
        let snapshot = state.as_mut().filter(|snapshot| snapshot.progress == Progress::Complete)?;
        if snapshot.topped_up < asked {
            snapshot.top_up(cloud).await?;
        }
        let unchanged = snapshot
            .servers
            .iter()
            .filter(|(id, known)| *known == name && !snapshot.changed.contains_key(id));
        Some(
            unchanged
                .chain(snapshot.changed.iter().filter(|(_, known)| *known == name))
                .map(|(id, _)| *id)
                .collect(),
        )
    }

    pub fn sweep(&self) {
        self.demand();
        self.questions.lock().shrink_to_fit();
        if let Ok(mut state) = self.state.try_lock() {
            state.take_if(|snapshot| snapshot.begun.elapsed() > LIFETIME);
        }
    }
}

impl Snapshot {
    fn new() -> Self {
        let now = Instant::now();
        Self {
            servers: IndexMap::new(),
            oldest: IndexMap::new(),
            ends_have_met: false,
            begun: now,
            demand: 0,
            progress: Progress::Partial,
            date: None,
            changed: HashMap::new(),
            topped_up: now,
        }
    }

    pub fn has(&self, id: &Uuid) -> bool {
        self.servers.contains_key(id) || self.oldest.contains_key(id)
    }

    pub fn stretches(&self) -> impl Iterator<Item = Stretch<'_>> {
        let oldest = self
            .oldest
            .as_slice()
            .split_first()
            .map(|((id, _), servers)| Stretch { after: Some(*id), servers });
        [Stretch { after: None, servers: self.servers.as_slice() }].into_iter().chain(oldest)
    }

    /// Each page needs the one before it, so a long list is read from both ends.
    async fn extend(&mut self, cloud: &Cloud, affordable: usize) {
        let span = |last: Option<(&Uuid, _)>| Span {
            after: last.map(|(id, _)| *id),
            limit: Some(affordable.min(PAGE_SIZE)),
        };
        let from_the_end = async {
            let is_worth_it = affordable >= 2 * PAGE_SIZE && !self.servers.is_empty() && !self.ends_have_met;
            if is_worth_it { cloud.oldest_server_ids(span(self.oldest.first())).await.ok() } else { None }
        };
        let both = join(cloud.server_ids(span(self.servers.last())), from_the_end);
        let Ok((Ok(listing), older)) = timeout(LIST_PATIENCE, both).await else {
            self.progress = Progress::Failed;
            return;
        };
        let before = self.servers.len();
        self.date.get_or_insert(listing.date);
        self.servers.extend(listing.items.into_iter().map(|server| (server.id, server.name)));
        let older = older.into_iter().flat_map(|listing| listing.items).rev();
        self.oldest = older.map(|server| (server.id, server.name)).chain(self.oldest.drain(..)).collect();
        if self.oldest.first().is_some_and(|(id, _)| self.servers.contains_key(id)) {
            self.servers.extend(std::mem::take(&mut self.oldest));
            self.ends_have_met = true;
        }
        // Only the end of the usual order counts, in case Nova ignored the other.
        self.progress = match (listing.complete, self.servers.len() > before) {
            (true, true) => Progress::SeemsComplete,
            (true, false) => Progress::Complete,
            (false, true) => Progress::Partial,
            (false, false) => Progress::Failed,
        };
    }

    /// A twin booted a moment ago must not be missed, or its Node would get the other's ID.
    async fn top_up(&mut self, cloud: &Cloud) -> Option<()> {
        tokio::time::sleep_until(self.topped_up + TOP_UP_INTERVAL).await;
        let asked = Instant::now();
        // The first page was answered up to a whole patience after it was begun.
        let since = self.date?.checked_sub(CLOCK_MARGIN + LIST_PATIENCE).ok()?;
        let Ok(Ok(listing)) = timeout(LIST_PATIENCE, cloud.servers_changed_since(since)).await else {
            self.progress = Progress::Failed;
            return None;
        };
        self.changed.extend(listing.items.into_iter().map(|server| (server.id, server.name)));
        self.topped_up = asked;
        Some(())
    }
}
