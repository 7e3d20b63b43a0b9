//! The last answer about each server, and who to wake when it may have changed.

use std::collections::HashMap;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::Instant;
use uuid::Uuid;

use super::{Instance, Presence};

/// How long an answer that nobody follows is kept, for a Node that may be about to ask.
pub const UNFOLLOWED_LIFETIME: Duration = Duration::from_secs(10);

/// A caller's interest in what it has asked about. It ends when this is dropped.
#[derive(Debug, Default)]
pub struct Follower {
    pub wake: Arc<Notify>,
    /// Wants changes of state looked for often.
    pub anxious: AtomicBool,
    /// The letters and digits of the name that it searched for.
    pub seeking: OnceLock<String>,
}

#[derive(Default)]
pub struct Cache {
    entries: HashMap<Uuid, Entry>,
    seekers: Vec<Weak<Follower>>,
}

#[derive(Default)]
struct Entry {
    /// With the time of the question, before which nothing can have been missed.
    answer: Option<(Presence, Instant)>,
    doubted: Option<Instant>,
    shown_deleted: bool,
    followers: Vec<Weak<Follower>>,
}

fn alive(followers: &[Weak<Follower>]) -> impl Iterator<Item = Arc<Follower>> {
    followers.iter().filter_map(Weak::upgrade)
}

impl Entry {
    fn is_followed(&self) -> bool {
        alive(&self.followers).next().is_some()
    }

    fn wake(&self) {
        alive(&self.followers).for_each(|follower| follower.wake.notify_one());
    }

    fn doubt(&mut self) {
        self.doubted = Some(Instant::now());
        self.wake();
    }
}

impl Cache {
    pub fn follow(&mut self, id: Uuid, follower: &Arc<Follower>) {
        let followers = &mut self.entries.entry(id).or_default().followers;
        followers.retain(|other| other.upgrade().is_some_and(|other| !Arc::ptr_eq(&other, follower)));
        followers.reserve_exact(1);
        followers.push(Arc::downgrade(follower));
    }

    pub fn follow_names(&mut self, follower: &Arc<Follower>, letters: String) {
        if follower.seeking.set(letters).is_ok() {
            self.seekers.push(Arc::downgrade(follower));
        }
    }

    /// An answer asked for at or after `not_before`, or else the time that a new one must meet.
    pub fn answer(&self, id: Uuid, not_before: Option<Instant>) -> Result<Presence, Option<Instant>> {
        let entry = self.entries.get(&id);
        let needed = not_before.max(entry.and_then(|entry| entry.doubted));
        match entry.and_then(|entry| entry.answer.as_ref()) {
            Some((presence, asked)) if Some(*asked) >= needed => Ok(presence.clone()),
            _ => Err(needed),
        }
    }

    /// The last answer, however old or doubted.
    pub fn last(&self, id: Uuid) -> Option<&Presence> {
        Some(&self.entries.get(&id)?.answer.as_ref()?.0)
    }

    pub fn was_shown_deleted(&self, id: Uuid) -> bool {
        self.entries.get(&id).is_some_and(|entry| entry.shown_deleted)
    }

    pub fn store(&mut self, id: Uuid, presence: Presence, asked: Instant) {
        let entry = self.entries.entry(id).or_default();
        match &mut entry.answer {
            Some((_, newer)) if *newer > asked => {}
            Some((known, at)) if *known == presence => *at = asked,
            answer => {
                entry.shown_deleted &= !matches!(presence, Presence::Present(_));
                if answer.replace((presence, asked)).is_some() {
                    entry.wake();
                }
            }
        }
    }

    /// Has the followers of a server that may have changed ask again.
    pub fn doubt(&mut self, id: Uuid, shown_deleted: bool) {
        if let Some(entry) = self.entries.get_mut(&id) {
            entry.shown_deleted |= shown_deleted;
            if !matches!(entry.answer, Some((Presence::Deleted, _))) {
                entry.doubt();
            }
        }
    }

    /// What a full read is to doubt: the `absences` that were checked longest ago, and every server that is
    /// present. Those that were on one page of the list are together.
    pub fn due_for_a_full_read(&self, absences: usize) -> Vec<Uuid> {
        let (mut absent, mut present) = (Vec::new(), Vec::new());
        for (id, entry) in &self.entries {
            match entry.answer {
                Some((Presence::Present(_), asked)) => present.push((asked, *id)),
                Some((Presence::NotFound(_), asked)) => absent.push((asked, *id)),
                _ => {}
            }
        }
        absent.sort_unstable();
        present.sort_unstable();
        absent.into_iter().take(absences).chain(present).map(|(_, id)| id).collect()
    }

    pub fn seekers(&self) -> Vec<Arc<Follower>> {
        alive(&self.seekers).collect()
    }

    pub fn followers(&self) -> impl Iterator<Item = Arc<Follower>> {
        self.entries.values().flat_map(|entry| alive(&entry.followers)).chain(alive(&self.seekers))
    }

    pub fn followed_instances(&self) -> Vec<Arc<Instance>> {
        let present = |entry: &Entry| match &entry.answer {
            Some((Presence::Present(instance), _)) if entry.is_followed() => Some(instance.clone()),
            _ => None,
        };
        self.entries.values().filter_map(present).collect()
    }

    /// The age of the oldest record of a server that someone follows.
    pub fn age(&self) -> Duration {
        let ages = self.entries.values().filter_map(|entry| match &entry.answer {
            Some((Presence::Present(_), asked)) if entry.is_followed() => Some(asked.elapsed()),
            _ => None,
        });
        ages.max().unwrap_or_default()
    }

    pub fn sweep(&mut self) {
        self.seekers.retain(|seeker| seeker.strong_count() > 0);
        self.entries.retain(|_, entry| {
            entry.followers.retain(|follower| follower.strong_count() > 0);
            entry.is_followed()
                || entry.answer.as_ref().is_some_and(|(_, asked)| asked.elapsed() < UNFOLLOWED_LIFETIME)
        });
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;
    use tokio::time::advance;

    use super::*;

    const ID: Uuid = Uuid::from_u128(1);
    const SECOND: Duration = Duration::from_secs(1);

    fn build_present() -> Presence {
        Presence::Present(Arc::default())
    }

    /// Returns a cache that has the server `ID`, and a subscriber to it.
    fn build_cache() -> (Cache, Arc<Follower>) {
        let mut cache = Cache::default();
        let subscriber = Arc::default();
        cache.follow(ID, &subscriber);
        cache.store(ID, build_present(), Instant::now());
        (cache, subscriber)
    }

    fn take_notification(subscriber: &Follower) -> bool {
        subscriber.wake.notified().now_or_never().is_some()
    }

    #[tokio::test(start_paused = true)]
    async fn entry_is_returned_only_if_it_was_requested_recently_enough() {
        let (cache, _subscriber) = build_cache();
        let requested_at = Instant::now();
        advance(SECOND).await;
        assert_eq!(cache.answer(ID, None), Ok(build_present()));
        assert_eq!(cache.answer(ID, Some(requested_at)), Ok(build_present()));
        assert_eq!(cache.answer(ID, Some(Instant::now())), Err(Some(Instant::now())));
    }

    #[tokio::test(start_paused = true)]
    async fn invalidation_wakes_subscribers_and_outlasts_a_response_to_an_earlier_request() {
        let (mut cache, subscriber) = build_cache();
        let requested_at = Instant::now();
        advance(SECOND).await;
        cache.doubt(ID, false);
        assert!(take_notification(&subscriber));
        cache.store(ID, build_present(), requested_at);
        assert_eq!(cache.answer(ID, None), Err(Some(Instant::now())));
        cache.store(ID, build_present(), Instant::now());
        assert_eq!(cache.answer(ID, None), Ok(build_present()));
    }

    #[tokio::test(start_paused = true)]
    async fn late_response_does_not_replace_a_newer_one() {
        let (mut cache, _subscriber) = build_cache();
        let earlier = Instant::now();
        advance(SECOND).await;
        cache.store(ID, Presence::Deleted, Instant::now());
        cache.store(ID, build_present(), earlier);
        assert_eq!(cache.last(ID), Some(&Presence::Deleted));
    }

    #[tokio::test(start_paused = true)]
    async fn subscribers_are_woken_only_by_a_different_response() {
        let (mut cache, subscriber) = build_cache();
        cache.store(ID, build_present(), Instant::now());
        assert!(!take_notification(&subscriber));
        cache.store(ID, Presence::NotFound(None), Instant::now());
        assert!(take_notification(&subscriber));
    }

    #[tokio::test(start_paused = true)]
    async fn deletion_record_is_dropped_when_the_server_is_restored() {
        let (mut cache, _subscriber) = build_cache();
        cache.doubt(ID, true);
        cache.store(ID, Presence::Deleted, Instant::now());
        assert!(cache.was_shown_deleted(ID));
        cache.store(ID, build_present(), Instant::now());
        assert!(!cache.was_shown_deleted(ID));
    }

    #[tokio::test(start_paused = true)]
    async fn entry_is_evicted_after_its_ttl_only_if_it_has_no_subscriber() {
        let (mut cache, subscriber) = build_cache();
        let unsubscribed_id = Uuid::from_u128(2);
        cache.store(unsubscribed_id, build_present(), Instant::now());
        cache.sweep();
        assert!(cache.last(unsubscribed_id).is_some());

        advance(UNFOLLOWED_LIFETIME).await;
        cache.sweep();
        assert_eq!(cache.last(unsubscribed_id), None);
        assert_eq!(cache.age(), UNFOLLOWED_LIFETIME);
        drop(subscriber);
        cache.sweep();
        assert_eq!(cache.last(ID), None);
    }
}
