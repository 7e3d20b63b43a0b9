//! Leader election on upstream's Lease, safe beside an upstream replica.
//!
//! No time in the Lease is trusted. It expires when it has stood unchanged for its duration by our
//! own monotonic clock, and every write to it is guarded by its version.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::coordination::v1 as coordination;
use kube::api::{ObjectMeta, PostParams};
use kube::{Api, Client};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use tokio::time::{Instant, sleep_until, timeout_at};

use super::api::{Error, within};
use super::decode::delegate_resource;
use super::health::{Health, Part};
use crate::config::flags::ElectionFlags;

/// Until when this process may write. It is checked before each write, because a process that was
/// frozen may run one before it runs the task that would stop it.
#[derive(Clone)]
pub struct Fence(Option<Arc<Mutex<Instant>>>);

impl Fence {
    pub fn new(election: &ElectionFlags) -> Self {
        Self(election.enabled.then(|| Arc::new(Instant::now().into())))
    }

    pub fn holds(&self) -> bool {
        self.0.as_ref().is_none_or(|until| Instant::now() < *until.lock())
    }

    fn set(&self, deadline: Instant) {
        if let Some(until) = &self.0 {
            *until.lock() = deadline;
        }
    }
}

/// A Lease whose timestamps stay text. Fields that are not used are written back unchanged.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
struct Lease {
    #[serde(deserialize_with = "deserialize_metadata")]
    metadata: ObjectMeta,
    spec: LeaseSpec,
}

delegate_resource!(Lease => coordination::Lease);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct LeaseSpec {
    holder_identity: String,
    lease_duration_seconds: Option<i32>,
    lease_transitions: Option<i32>,
    acquire_time: Option<String>,
    renew_time: Option<String>,
    #[serde(flatten)]
    other_fields: Map<String, Value>,
}

/// Omits `managedFields`, whose timestamps any writer can set. The API server keeps them in an update.
fn deserialize_metadata<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<ObjectMeta, D::Error> {
    let mut fields = Map::deserialize(deserializer)?;
    fields.remove("managedFields");
    serde_json::from_value(fields.into()).map_err(serde::de::Error::custom)
}

pub struct Election {
    leases: Api<Lease>,
    flags: ElectionFlags,
    identity: String,
    fence: Fence,
    health: Health,
    /// The Lease as last seen, and since when it has said that.
    observed: Option<(Lease, Instant)>,
    /// When the write that last made it ours was sent.
    renewed: Instant,
    /// Whether a claim was ever sent, answered or not.
    has_claimed: bool,
}

enum Attempt {
    Won,
    HeldByAnother { expires: Instant },
}

impl Election {
    pub fn new(client: Client, flags: ElectionFlags, fence: Fence, health: Health) -> Self {
        let hostname = std::fs::read_to_string("/proc/sys/kernel/hostname").unwrap_or_default();
        let identity = format!("{}_{}", hostname.trim(), uuid::Uuid::new_v4());
        let leases = Api::namespaced(client, &flags.namespace);
        Self {
            leases,
            flags,
            identity,
            fence,
            health,
            observed: None,
            renewed: Instant::now(),
            has_claimed: false,
        }
    }

    pub async fn win(&mut self) {
        self.health.expect(Part::Lease);
        let mut known_leader = String::new();
        loop {
            let next = Instant::now() + self.flags.retry_period;
            match self.attempt().await {
                Ok(Attempt::Won) => return tracing::info!(identity = self.identity, "leading"),
                Ok(Attempt::HeldByAnother { expires }) => {
                    let leader = self.observed.as_ref().map_or("", |(lease, _)| holder(lease));
                    if leader != known_leader {
                        tracing::info!(leader, "standing by");
                        leader.clone_into(&mut known_leader);
                    }
                    sleep_until(next.min(expires)).await;
                }
                Err(_) => sleep_until(next).await,
            }
        }
    }

    /// Renews the Lease, and returns once it is lost or the renew deadline has passed.
    pub async fn hold(&mut self) {
        let mut next = self.renewed + self.flags.retry_period;
        loop {
            let deadline = self.renewed + self.flags.renew_deadline;
            sleep_until(next.min(deadline)).await;
            next = Instant::now() + self.flags.retry_period;
            if !self.fence.holds()
                || matches!(
                    timeout_at(deadline, self.attempt()).await,
                    Err(_) | Ok(Ok(Attempt::HeldByAnother { .. }))
                )
            {
                return self.fence.set(Instant::now());
            }
        }
    }

    /// Lets a standby take over at its next look. All work must have stopped.
    pub async fn release(&mut self) {
        self.fence.set(Instant::now());
        if !self.has_claimed {
            return;
        }
        let release = async {
            // A renewal that was cut short may still have changed the version.
            let mut lease = self.leases.get(&self.flags.name).await?;
            if holder(&lease) == self.identity {
                lease.spec.holder_identity.clear();
                lease.spec.lease_duration_seconds = Some(1);
                self.leases.replace(&self.flags.name, &PostParams::default(), &lease).await?;
                tracing::info!("released the Lease");
            }
            Ok(())
        };
        if let Err(error) = within(Duration::from_secs(3), release).await {
            tracing::warn!(%error, "cannot release the Lease; a standby will wait for it to expire");
        }
    }

    async fn attempt(&mut self) -> Result<Attempt, Error> {
        let outcome = self.take().await;
        let failure = outcome.as_ref().err().filter(|error| !error.is_conflict());
        self.health.report(Part::Lease, failure.map(ToString::to_string));
        outcome
    }

    async fn take(&mut self) -> Result<Attempt, Error> {
        // Half, so that one request that hangs leaves time for another.
        let patience = self.flags.renew_deadline / 2;
        let found = within(patience, self.leases.get_opt(&self.flags.name)).await?;
        let exists = found.is_some();
        match (found, &mut self.observed) {
            (Some(lease), Some((known, _))) if known.spec == lease.spec => *known = lease,
            (Some(lease), observed) => *observed = Some((lease, Instant::now())),
            // The holder of a deleted Lease works on until it next looks, so its time must still run out.
            (None, _) => {}
        }
        if let Some((lease, since)) =
            self.observed.as_ref().filter(|(lease, _)| !["", &self.identity].contains(&holder(lease)))
        {
            let seconds = lease.spec.lease_duration_seconds.and_then(|seconds| seconds.try_into().ok());
            let expires = *since + seconds.map_or(self.flags.lease_duration, Duration::from_secs);
            if expires > Instant::now() {
                return Ok(Attempt::HeldByAnother { expires });
            }
        }
        let claim = self.claim(self.observed.as_ref().map(|(lease, _)| lease).filter(|_| exists));
        self.has_claimed = true;
        let (sent, params) = (Instant::now(), PostParams::default());
        let written = if exists {
            within(patience, self.leases.replace(&self.flags.name, &params, &claim)).await?
        } else {
            within(patience, self.leases.create(&params, &claim)).await?
        };
        (self.observed, self.renewed) = (Some((written, sent)), sent);
        self.fence.set(sent + self.flags.renew_deadline);
        Ok(Attempt::Won)
    }

    fn claim(&self, existing: Option<&Lease>) -> Lease {
        let now = Some(format!("{:.6}", Timestamp::now()));
        let mut spec = existing.map_or_default(|lease| lease.spec.clone());
        if existing.is_none_or(|lease| holder(lease) != self.identity) {
            spec.acquire_time.clone_from(&now);
            spec.lease_transitions = Some(spec.lease_transitions.map_or(0, |count| count.saturating_add(1)));
        }
        let seconds = self.flags.lease_duration.as_millis().div_ceil(1000).try_into().ok();
        Lease {
            metadata: existing.map_or_else(
                || ObjectMeta { name: Some(self.flags.name.clone()), ..ObjectMeta::default() },
                |lease| lease.metadata.clone(),
            ),
            spec: LeaseSpec {
                holder_identity: self.identity.clone(),
                lease_duration_seconds: seconds,
                renew_time: now,
                ..spec
            },
        }
    }
}

fn holder(lease: &Lease) -> &str {
    &lease.spec.holder_identity
}
