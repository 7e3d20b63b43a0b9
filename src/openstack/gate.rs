//! What a request passes before it is sent: bounded concurrency, a rate limit, and a pause while
//! the service is failing. An outage so lowers our request rate, however many Nodes are asking.

use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Duration;

use governor::{DefaultDirectRateLimiter, Quota, RateLimiter};
use parking_lot::Mutex;
use tokio::sync::{MutexGuard, Semaphore, SemaphorePermit};
use tokio::time::Instant;

use super::error::Error;
use super::hedge::Hedge;
use crate::backoff::Backoff;

/// Failures in a row that pause a service, and successes in a row that end its probation.
const STREAK: usize = 3;
/// A failure this long ago, with nothing asked since, says nothing of the service now.
const FORGOTTEN_AFTER: Duration = Duration::from_secs(150);

pub struct Gate {
    pub hedge: Hedge,
    longest_pause: Duration,
    slots: Semaphore,
    rate: DefaultDirectRateLimiter,
    state: Mutex<State>,
    /// On probation, one request goes at a time.
    probe: tokio::sync::Mutex<()>,
}

enum State {
    /// The subjects of the failures since the last success.
    Open {
        failed: Vec<Option<String>>,
    },
    Probation {
        cause: Arc<Error>,
        paused_until: Instant,
        successes: usize,
        backoff: Box<Backoff>,
    },
}

pub struct Pass<'a> {
    gate: &'a Gate,
    _slot: Option<SemaphorePermit<'a>>,
    probe: Option<MutexGuard<'a, ()>>,
}

impl Gate {
    pub fn new(concurrency: usize, per_second: u32, longest_pause: Duration) -> Self {
        let count = |n| NonZeroU32::new(n).unwrap_or(NonZeroU32::MIN);
        Self {
            hedge: Hedge::default(),
            longest_pause,
            slots: Semaphore::new(concurrency),
            rate: RateLimiter::direct(
                Quota::per_second(count(per_second)).allow_burst(count(per_second * 4)),
            ),
            state: State::Open { failed: Vec::new() }.into(),
            probe: tokio::sync::Mutex::default(),
        }
    }

    pub async fn enter(&self) -> Result<Pass<'_>, Error> {
        self.check()?;
        let slot = self.slots.acquire().await.ok();
        self.check()?;
        self.rate.until_ready().await;
        let probe = if self.is_open() { None } else { Some(self.probe.lock().await) };
        self.check()?;
        Ok(Pass { gate: self, _slot: slot, probe: probe.filter(|_| !self.is_open()) })
    }

    pub fn is_open(&self) -> bool {
        matches!(*self.state.lock(), State::Open { .. })
    }

    pub fn check(&self) -> Result<(), Error> {
        match &*self.state.lock() {
            State::Probation { cause, paused_until, .. } if *paused_until > Instant::now() => {
                Err(Error::Paused { cause: cause.clone(), until: *paused_until })
            }
            _ => Ok(()),
        }
    }

    /// Why the service is thought to be failing.
    pub fn trouble(&self) -> Option<Arc<Error>> {
        match &*self.state.lock() {
            State::Probation { cause, paused_until, successes: 0, .. }
                if paused_until.elapsed() < FORGOTTEN_AFTER =>
            {
                Some(cause.clone())
            }
            _ => None,
        }
    }
}

impl Pass<'_> {
    pub fn succeeded(self) {
        let mut state = self.gate.state.lock();
        match &mut *state {
            // The request was sent before the pause began, so it does not show a recovery.
            State::Probation { .. } if self.probe.is_none() => {}
            State::Probation { successes, .. } if *successes + 1 < STREAK => *successes += 1,
            _ => *state = State::Open { failed: Vec::new() },
        }
    }

    /// `subject` names the one resource asked for, if any. However often that one fails, it
    /// counts once, so that a broken server record holds up no other.
    pub fn failed(self, subject: Option<&str>, error: &Error) {
        let mut state = self.gate.state.lock();
        match &mut *state {
            State::Open { failed } => {
                if subject.is_none() || !failed.iter().any(|earlier| earlier.as_deref() == subject) {
                    failed.push(subject.map(str::to_owned));
                }
                if failed.len() >= STREAK {
                    let mut backoff = Box::new(Backoff::new(Duration::from_secs(2), self.gate.longest_pause));
                    let paused_until = Instant::now() + backoff.next_wait();
                    *state = State::Probation {
                        cause: Arc::new(error.clone()),
                        paused_until,
                        successes: 0,
                        backoff,
                    };
                }
            }
            State::Probation { cause, paused_until, successes, backoff } if self.probe.is_some() => {
                (*cause, *paused_until, *successes) =
                    (Arc::new(error.clone()), Instant::now() + backoff.next_wait(), 0);
            }
            // It was sent before the pause began.
            State::Probation { .. } => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    async fn fail(gate: &Gate, subject: Option<&str>) {
        gate.enter().await.unwrap().failed(subject, &Error::CellDown);
    }

    #[tokio::test(start_paused = true)]
    async fn one_broken_resource_pauses_nothing() {
        let gate = Gate::new(4, 1000, Duration::from_secs(40));
        for _ in 0..10 {
            fail(&gate, Some("a")).await;
        }
        assert!(gate.is_open());
    }

    #[tokio::test(start_paused = true)]
    async fn an_outage_lets_through_ever_fewer_requests_and_its_end_is_noticed() {
        let gate = Gate::new(4, 1000, Duration::from_secs(40));
        let mut sent = 0;
        for _ in 0..3000 {
            if let Ok(pass) = gate.enter().await {
                pass.failed(None, &Error::CellDown);
                sent += 1;
            }
            tokio::time::advance(Duration::from_millis(100)).await;
        }
        assert!((10..=22).contains(&sent), "{sent} requests in five minutes");
        assert!(gate.trouble().is_some());

        tokio::time::advance(Duration::from_secs(40)).await;
        gate.enter().await.unwrap().succeeded();
        assert!(gate.trouble().is_none() && !gate.is_open());
        gate.enter().await.unwrap().succeeded();
        gate.enter().await.unwrap().succeeded();
        assert!(gate.is_open());
    }

    #[tokio::test(start_paused = true)]
    async fn success_of_a_request_sent_before_the_outage_does_not_end_it() {
        let gate = Gate::new(8, 1000, Duration::from_secs(40));
        let mut earlier_requests = Vec::new();
        for _ in 0..STREAK {
            earlier_requests.push(gate.enter().await.unwrap());
        }
        for _ in 0..STREAK {
            fail(&gate, None).await;
        }
        for request in earlier_requests {
            request.succeeded();
            assert!(gate.trouble().is_some());
            assert!(gate.check().is_err());
        }
    }
}
