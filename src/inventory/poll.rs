//! Looks for changes cheaply. What a poll finds is only a hint, on which the server is read again.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use futures::future::join4;
use jiff::Timestamp;
use tokio::time::{Instant, sleep, sleep_until};

use super::cache::UNFOLLOWED_LIFETIME;
use super::wiring::Shown;
use super::{Instance, Inventory, rewired, search};
use crate::openstack::{Cloud, Error, FILTER_VALUES_PER_REQUEST, Lane, Listed, Service};

/// Allows for Nova's hosts disagreeing on the time, and for a change that is committed late.
pub const CLOCK_MARGIN: Duration = Duration::from_secs(5);
/// With the wrong credentials every server is absent, and asking again for each would be a flood.
const ABSENCES_PER_FULL_READ: usize = 10;
/// A read under way takes as much memory as its answer, so a full one goes in waves.
const WAVE: usize = 400;
const WAVE_INTERVAL: Duration = Duration::from_secs(1);
/// So few seekers can search again on any change. A hostname or port shows in no list of names.
const FEW_SEEKERS: usize = 8;
const PROJECT_SIZE_LIFETIME: Duration = Duration::from_hours(1);
/// Whatever the flags say, a poll is never more frequent.
const SHORTEST_PERIOD: Duration = Duration::from_millis(100);

/// How far Nova's changes have been seen.
struct Cursor {
    seen_until: Instant,
    /// A reading of Nova's clock, and of ours at that moment.
    clock: (Timestamp, Instant),
}

impl Cursor {
    fn on_novas_clock(&self) -> Timestamp {
        let (nova, ours) = self.clock;
        // An instant's difference is zero where it would be negative.
        let (ahead, behind) = (self.seen_until - ours, ours - self.seen_until);
        nova.checked_add(ahead).and_then(|time| time.checked_sub(behind)).unwrap_or(nova)
    }
}

impl Inventory {
    pub(super) async fn poll(&self) {
        let cloud = self.cloud.in_lane(Lane::Poll);
        let full_read = self.settings.full_read_period.max(SHORTEST_PERIOD);
        let period = (full_read / 10).max(SHORTEST_PERIOD);
        let neutron = async {
            let mut too_large = None;
            loop {
                sleep(period).await;
                report(self.look_at_neutron(&cloud, &mut too_large).await);
            }
        };
        let everything = async {
            let mut next = Instant::now() + full_read;
            loop {
                sleep_until(next).await;
                next = Instant::now() + full_read;
                self.doubt_everything().await;
            }
        };
        let sweep = async {
            loop {
                sleep(UNFOLLOWED_LIFETIME / 2).await;
                self.cache.lock().sweep();
                self.directory.sweep();
                self.flavors.sweep();
                self.wirer.sweep();
            }
        };
        join4(self.poll_nova(&cloud, period), neutron, everything, sweep).await;
    }

    async fn doubt_everything(&self) {
        let due = self.cache.lock().due_for_a_full_read(ABSENCES_PER_FULL_READ);
        for (number, wave) in due.chunks(WAVE).enumerate() {
            if number > 0 {
                sleep(WAVE_INTERVAL).await;
            }
            let mut cache = self.cache.lock();
            for &id in wave {
                cache.doubt(id, false);
            }
        }
    }

    async fn poll_nova(&self, cloud: &Cloud, period: Duration) {
        let mut cursor = Cursor { seen_until: Instant::now(), clock: (Timestamp::now(), Instant::now()) };
        let mut last = Instant::now();
        loop {
            let tick = self.settings.anxious_period.clamp(SHORTEST_PERIOD, period);
            sleep(tick).await;
            let anxious =
                self.cache.lock().followers().map(|follower| follower.anxious.load(Ordering::Relaxed)).max();
            let healthy = [Service::Keystone, Service::Nova, Service::Neutron]
                .into_iter()
                .all(|service| cloud.trouble(service).is_none());
            match anxious {
                None => {
                    cursor.seen_until = Instant::now()
                        .checked_sub(UNFOLLOWED_LIFETIME)
                        .unwrap_or(cursor.seen_until)
                        .max(cursor.seen_until);
                }
                Some(anxious) if (anxious && healthy) || last.elapsed() + tick / 2 >= period => {
                    last = Instant::now();
                    report(self.look_at_nova(cloud, &mut cursor).await);
                }
                Some(_) => {}
            }
        }
    }

    async fn look_at_nova(&self, cloud: &Cloud, cursor: &mut Cursor) -> Result<(), Error> {
        let asked = Instant::now();
        let since = cursor.on_novas_clock().checked_sub(CLOCK_MARGIN).unwrap_or_default();
        let listing = cloud.servers_changed_since(since).await?;
        cursor.clock = (listing.date, Instant::now());
        // If our idea of Nova's time was ahead, the next poll covers this stretch again.
        if since <= cursor.on_novas_clock() {
            cursor.seen_until = asked;
        }
        self.take_hints(&listing.items);
        Ok(())
    }

    fn take_hints(&self, changed: &[Listed]) {
        let mut cache = self.cache.lock();
        for server in changed {
            cache.doubt(server.id, server.is_shown_deleted());
        }
        let seekers = cache.seekers();
        for seeker in &seekers {
            let letters = seeker.seeking.get().map_or("", String::as_str);
            if changed
                .iter()
                .any(|server| seekers.len() <= FEW_SEEKERS || search::is_related(server, letters))
            {
                seeker.wake.notify_one();
            }
        }
    }

    /// `too_large` is when the project was last found to have too many other ports to be listed whole,
    /// and how many were ours then.
    async fn look_at_neutron(
        &self,
        cloud: &Cloud,
        too_large: &mut Option<(Instant, usize)>,
    ) -> Result<(), Error> {
        let instances = self.cache.lock().followed_instances();
        let ours: usize = instances.iter().map(|instance| instance.wiring.nics.len().max(1)).sum();
        // It may have been found while the Nodes were still being read, or joining.
        too_large
            .take_if(|&mut (found, then)| found.elapsed() > PROJECT_SIZE_LIFETIME || ours > then + then / 4);
        if instances.len() > FILTER_VALUES_PER_REQUEST && too_large.is_none() {
            if let Some(rewired) = rewired::in_whole_project(cloud, &instances, ours * 2).await? {
                let mut cache = self.cache.lock();
                for id in rewired {
                    cache.doubt(id, false);
                }
                return Ok(());
            }
            *too_large = Some((Instant::now(), ours));
        }
        // A piece at a time, which bounds both the memory and the burst.
        for instances in instances.chunks(FILTER_VALUES_PER_REQUEST) {
            let ids: Vec<_> = instances.iter().map(|instance| instance.id()).collect();
            let shown = self.wirer.read(cloud, &ids).await?;
            if shown.blind {
                break;
            }
            self.doubt_the_rewired(instances, &shown);
        }
        Ok(())
    }

    fn doubt_the_rewired(&self, instances: &[Arc<Instance>], shown: &Shown) {
        let mut cache = self.cache.lock();
        for instance in
            instances.iter().filter(|instance| instance.wiring.nics != shown.nics_of(instance.id()))
        {
            cache.doubt(instance.id(), false);
        }
    }
}

/// A lasting failure is reported by the client's health, once.
fn report(outcome: Result<(), Error>) {
    if let Err(error) = outcome {
        tracing::debug!(%error, "cannot look for changes");
    }
}
