//! Keeps a valid session at hand, with one login at a time and few that fail.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::OwnedMutexGuard;
use tokio::time::Instant;

use super::error::Error;
use super::http::Http;
use super::keystone;
use super::session::Session;
use crate::backoff::Backoff;
use crate::config::CloudConfig;
use crate::config::login::Method;

/// Keystone can lock a user after about five failures. These waits give an operator three
/// quarters of an hour before that many, and then outlast its default lock of 30 minutes.
const WAITS_AFTER_A_REFUSED_PASSWORD: [u64; 4] = [15, 120, 960, 1860];
/// The least time between logins that are made only in the hope of a better token or catalog.
const RELOGIN_INTERVAL: Duration = Duration::from_secs(15);
const LONGEST_RELOGIN_INTERVAL: Duration = Duration::from_mins(4);

pub struct Tokens {
    pub http: Http,
    config: CloudConfig,
    state: Mutex<State>,
    logging_in: Arc<tokio::sync::Mutex<()>>,
}

struct State {
    session: Option<Arc<Session>>,
    /// Why the last login failed, and when the next may be tried.
    failure: Option<(Arc<Error>, Instant)>,
    backoff: Backoff,
    refusals: usize,
    unused_token_rejected: Option<Instant>,
    /// When the catalog was last read for a move, and how long the next such reading waits.
    reread: Option<(Instant, Duration)>,
}

impl Tokens {
    pub fn new(http: Http, config: CloudConfig) -> Arc<Self> {
        Arc::new(Self { http, config, state: State::new().into(), logging_in: Arc::default() })
    }

    pub async fn session(self: &Arc<Self>) -> Result<Arc<Session>, Error> {
        if let Some(session) = self.valid_session() {
            // A token got from a token expires with it.
            let renewable = !matches!(self.config.login.method, Method::Token(_));
            if renewable && session.age() > session.lifetime().mul_f32(0.8) {
                self.renew_in_background();
            }
            return Ok(session);
        }
        let turn = self.logging_in.clone().lock_owned().await;
        if let Some(session) = self.valid_session() {
            return Ok(session);
        }
        if let Some(paused) = self.pause() {
            return Err(paused);
        }
        // Spawned, so that a refusal is counted even if the caller has given up.
        tokio::spawn(self.clone().log_in(turn)).await.unwrap_or(Err(Error::Abandoned))
    }

    /// Drops a session that a service answered with 401. Returns whether another is worth trying.
    pub fn reject(&self, session: &Arc<Session>) -> bool {
        let mut state = self.state.lock();
        if !state.session.as_ref().is_some_and(|current| Arc::ptr_eq(current, session)) {
            return true;
        }
        if !session.was_accepted() {
            if state.unused_token_rejected.is_some_and(|at| at.elapsed() < RELOGIN_INTERVAL) {
                return false;
            }
            state.unused_token_rejected = Some(Instant::now());
        }
        state.session = None;
        true
    }

    pub fn reread_catalog(self: &Arc<Self>) {
        let Some(session) = self.valid_session() else { return };
        if self.state.lock().catalog_is_due(session.age()) {
            self.renew_in_background();
        }
    }

    /// Why there is no token, if that is because a login failed.
    pub fn trouble(&self) -> Option<Arc<Error>> {
        let failure = self.state.lock().failure.clone();
        failure.filter(|_| self.valid_session().is_none()).map(|(cause, _)| cause)
    }

    pub fn pause(&self) -> Option<Error> {
        let (cause, until) = self.state.lock().failure.clone()?;
        (until > Instant::now()).then_some(Error::Paused { cause, until })
    }

    pub fn valid_session(&self) -> Option<Arc<Session>> {
        self.state.lock().session.clone().filter(|session| session.age() < session.lifetime())
    }

    fn renew_in_background(self: &Arc<Self>) {
        if let (Ok(turn), None) = (self.logging_in.clone().try_lock_owned(), self.pause()) {
            tokio::spawn(self.clone().log_in(turn));
        }
    }

    async fn log_in(self: Arc<Self>, _turn: OwnedMutexGuard<()>) -> Result<Arc<Session>, Error> {
        let issued = Instant::now();
        let outcome = match keystone::log_in(&self.http, &self.config).await {
            Ok(grant) => Session::open(grant, issued, &self.http.client, &self.config).await.map(Arc::new),
            Err(error) => Err(error),
        };
        let mut state = self.state.lock();
        match &outcome {
            Ok(session) => {
                tracing::debug!(scope = ?session.scope, lifetime = ?session.lifetime(), "logged in");
                (state.session, state.failure, state.refusals) = (Some(session.clone()), None, 0);
                state.backoff.reset();
            }
            Err(error) => {
                let left =
                    state.session.as_ref().map(|session| session.lifetime().saturating_sub(session.age()));
                let wait =
                    state.wait_after(error, &self.config.login.method, left.filter(|left| !left.is_zero()));
                if state.session.is_some() && state.failure.is_none() {
                    tracing::warn!(%error, "cannot renew the token; using the old one while it lasts");
                }
                state.failure = Some((Arc::new(error.clone()), Instant::now() + wait));
            }
        }
        outcome
    }
}

impl State {
    fn new() -> Self {
        let backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(30));
        Self { session: None, failure: None, backoff, refusals: 0, unused_token_rejected: None, reread: None }
    }

    /// Ever more rarely, since most outages are no move.
    fn catalog_is_due(&mut self, age: Duration) -> bool {
        let recent = self.reread.filter(|(at, _)| at.elapsed() < LONGEST_RELOGIN_INTERVAL * 2);
        let (since, wait) =
            recent.map_or((age, RELOGIN_INTERVAL), |(at, wait)| (age.min(at.elapsed()), wait));
        if since > wait {
            self.reread = Some((Instant::now(), LONGEST_RELOGIN_INTERVAL.min(wait * 4)));
        }
        since > wait
    }

    /// `left` is what remains of a token in use. Keystone also says 401 while its directory is down, so a
    /// password that has worked is tried once more as that ends.
    fn wait_after(&mut self, error: &Error, method: &Method, left: Option<Duration>) -> Duration {
        let could_lock_the_user = matches!(method, Method::Password { .. }) && error.is_unauthorised();
        let wait = if could_lock_the_user {
            self.refusals += 1;
            Duration::from_secs(
                WAITS_AFTER_A_REFUSED_PASSWORD.into_iter().take(self.refusals).max().unwrap_or_default(),
            )
        } else {
            self.backoff.next_wait()
        };
        wait.min(left.unwrap_or(wait))
            .max(error.refusal().and_then(|refusal| refusal.retry_after).unwrap_or_default())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::login::InDomain;
    use crate::openstack::error::{Refusal, Service};

    #[test]
    fn a_refused_password_is_tried_at_most_five_times_in_the_first_hour() {
        let refused = Error::Refused(Arc::new(Refusal {
            service: Service::Keystone,
            origin: String::new(),
            redirect: None,
            status: reqwest::StatusCode::UNAUTHORIZED,
            fault: None,
            retry_after: None,
        }));
        let (mut state, method) =
            (State::new(), Method::Password { user: InDomain::Id("u".into()), password: "p".into() });
        let waits: Vec<_> = (0..5).map(|_| state.wait_after(&refused, &method, None)).collect();
        assert!(
            waits.iter().sum::<Duration>() > Duration::from_hours(1) && waits[4] > Duration::from_mins(30)
        );
        let left = Duration::from_mins(9);
        assert_eq!(state.wait_after(&refused, &method, Some(left)), left);
    }
}
