//! The way to the API server. Every write passes here, and so through the leader's fence.

use std::num::NonZeroU32;
use std::time::Duration;

use governor::{DefaultDirectRateLimiter, Quota, RateLimiter};
use kube::Client;
use tokio::sync::Semaphore;

use super::connection::Connection;
use super::lease::Fence;
use super::service_account::{NODE_CONTROLLER, SERVICE_CONTROLLER, ServiceAccount};
use crate::config::flags::KubeFlags;
use crate::transport::{certificate_advice, root_cause};

const URGENT_SLOTS: usize = 16;
/// How long each event waits for new Nodes to be written first.
const GIVE_WAY: Duration = Duration::from_millis(250);
const CALL_TIMEOUT: Duration = Duration::from_secs(20);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{}", describe(.0))]
    Kube(#[from] kube::Error),
    #[error("cannot use the kubeconfig's credentials: {}", advised(.0, ""))]
    Credentials(#[source] kube::Error),
    #[error("the API server did not answer within {0:?}")]
    TimedOut(Duration),
    #[error("this replica is no longer the leader")]
    NotLeader,
}

fn describe(error: &kube::Error) -> String {
    match error {
        kube::Error::Api(status) if status.is_forbidden() => {
            format!("{}; grant that in the RBAC rules (`check` lists all that are missing)", status.message)
        }
        kube::Error::Api(status) if status.code == 401 => {
            "the API server does not accept our credentials; renew those of the kubeconfig or the pod".into()
        }
        kube::Error::Api(status) => format!("the API server answered {}: {}", status.code, status.message),
        kube::Error::SerdeError(cause) => {
            format!("cannot decode the API server's response: {:.200}", cause.to_string())
        }
        other => format!(
            "cannot reach the API server: {}",
            advised(other, "; check the kubeconfig's server, or --master")
        ),
    }
}

fn advised(error: &kube::Error, otherwise: &str) -> String {
    let cause = root_cause(error);
    let advice = certificate_advice(&cause, "the kubeconfig's certificate-authority");
    format!("{cause}{}", advice.map_or(otherwise.into(), |advice| format!("; {advice}")))
}

impl Error {
    fn code(&self) -> Option<u16> {
        match self {
            Self::Kube(kube::Error::Api(status)) => Some(status.code),
            _ => None,
        }
    }

    pub fn is_conflict(&self) -> bool {
        self.code() == Some(409)
    }

    pub fn is_not_found(&self) -> bool {
        self.code() == Some(404)
    }

    /// Nothing can be created in a namespace that is being deleted.
    pub fn is_namespace_going(&self) -> bool {
        let Self::Kube(kube::Error::Api(status)) = self else { return false };
        self.is_not_found()
            || status
                .details
                .iter()
                .flat_map(|it| &it.causes)
                .any(|cause| cause.reason == "NamespaceTerminating")
    }

    pub fn is_unauthorised(&self) -> bool {
        self.code() == Some(401)
    }

    /// Whether the same request may succeed later.
    pub fn is_passing(&self) -> bool {
        self.code().is_none_or(|code| code >= 500 || matches!(code, 401 | 429))
    }
}

/// kube sets no deadline on reading an answer.
pub async fn within<T>(limit: Duration, call: impl Future<Output = kube::Result<T>>) -> Result<T, Error> {
    Ok(tokio::time::timeout(limit, Box::pin(call)).await.map_err(|_| Error::TimedOut(limit))??)
}

pub async fn call<T>(call: impl Future<Output = kube::Result<T>>) -> Result<T, Error> {
    within(CALL_TIMEOUT, call).await
}

/// Each kind of write has its own slots, so that none queues behind another.
#[derive(Clone, Copy, Debug)]
pub enum Priority {
    Urgent,
    Routine,
    Service,
    Event,
}

pub struct ApiServer {
    own: Client,
    /// For Nodes and events, and for Services.
    borrowed: Option<[ServiceAccount; 2]>,
    fence: Fence,
    urgent: Semaphore,
    routine: Semaphore,
    services: Semaphore,
    events: Semaphore,
    rate: Option<DefaultDirectRateLimiter>,
}

impl ApiServer {
    pub fn new(connection: &Connection, flags: &KubeFlags, fence: Fence) -> Result<Self, Error> {
        let own = connection.client()?;
        let interval =
            flags.kube_api_qps.and_then(|qps| Duration::try_from_secs_f64(qps.max(0.0).recip()).ok());
        let burst = NonZeroU32::new(flags.kube_api_burst).unwrap_or(NonZeroU32::MIN);
        let quota = interval.and_then(|interval| Quota::with_period(interval.min(CALL_TIMEOUT)));
        Ok(Self {
            borrowed: flags.use_service_account_credentials.then(|| {
                [NODE_CONTROLLER, SERVICE_CONTROLLER]
                    .map(|name| ServiceAccount::new(name, own.clone(), connection.clone()))
            }),
            own,
            fence,
            urgent: Semaphore::new(URGENT_SLOTS),
            routine: Semaphore::new(4),
            services: Semaphore::new(4),
            events: Semaphore::new(1),
            rate: quota.map(|quota| RateLimiter::direct(quota.allow_burst(burst))),
        })
    }

    /// The pod's own identity, for watches and the Lease.
    pub fn reader(&self) -> Client {
        self.own.clone()
    }

    /// For writes that go elsewhere.
    pub fn fence(&self) -> Fence {
        self.fence.clone()
    }

    /// An event costs the API server as much as a write to a Node, which matters when many are joining.
    async fn give_way(&self) {
        if self.urgent.available_permits() < URGENT_SLOTS / 2 {
            tokio::time::sleep(GIVE_WAY).await;
        }
    }

    pub async fn write<T, F>(&self, priority: Priority, send: impl FnOnce(Client) -> F) -> Result<T, Error>
    where
        F: Future<Output = kube::Result<T>>,
    {
        let slots = match priority {
            Priority::Urgent => &self.urgent,
            Priority::Routine => &self.routine,
            Priority::Service => &self.services,
            Priority::Event => &self.events,
        };
        let _slot = slots.acquire().await;
        if matches!(priority, Priority::Event) {
            self.give_way().await;
        }
        if let Some(rate) = &self.rate {
            Box::pin(rate.until_ready()).await;
        }
        let borrowed = self
            .borrowed
            .as_ref()
            .map(|[nodes, services]| if matches!(priority, Priority::Service) { services } else { nodes });
        let client = match borrowed {
            Some(account) => Box::pin(account.client()).await?,
            None => self.own.clone(),
        };
        if !self.fence.holds() {
            return Err(Error::NotLeader);
        }
        let outcome = Box::pin(call(send(client))).await;
        if let Some(account) = borrowed.filter(|_| outcome.as_ref().is_err_and(Error::is_unauthorised)) {
            account.forget_token().await;
        }
        outcome
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Report;
    use crate::metrics::Registry;
    use crate::runtime::connection::Metrics;

    /// A process that was frozen may reach a write before it reaches the task that would stop it.
    #[tokio::test]
    async fn no_write_passes_the_fence_without_a_lease() {
        for (flag, passes) in [("--leader-elect=true", false), ("--leader-elect=false", true)] {
            let (flags, _) =
                crate::cli::read(["occm", flag].map(Into::into), &mut Report::default()).unwrap();
            let connection = Connection::fixed(
                kube::Config::new("http://127.0.0.1:9".parse().unwrap()),
                Metrics::register(&Registry::default()).unwrap(),
            );
            let api = ApiServer::new(&connection, &flags.kube, Fence::new(&flags.election)).unwrap();
            let outcome = api.write(Priority::Urgent, async |_| Ok(())).await;
            assert_eq!(outcome.is_ok(), passes);
        }
    }
}
