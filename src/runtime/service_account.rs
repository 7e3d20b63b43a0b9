//! `--use-service-account-credentials`: acting as one of Kubernetes' own controller accounts.

use std::time::Duration;

use k8s_openapi::api::authentication::v1::{TokenRequest, TokenRequestSpec};
use k8s_openapi::api::core::v1 as core;
use kube::api::{ObjectMeta, PostParams};
use kube::{Api, Client};
use tokio::sync::Mutex;
use tokio::time::Instant;

use super::api::{Error, call};
use super::connection::Connection;

pub const NAMESPACE: &str = "kube-system";
pub const NODE_CONTROLLER: &str = "node-controller";
pub const SERVICE_CONTROLLER: &str = "service-controller";
const ASKED_LIFETIME: Duration = Duration::from_hours(1);

pub struct ServiceAccount {
    name: &'static str,
    accounts: Api<core::ServiceAccount>,
    connection: Connection,
    /// With the time at which its token is due for renewal.
    current: Mutex<Option<(Client, Instant)>>,
}

impl ServiceAccount {
    pub fn new(name: &'static str, own: Client, connection: Connection) -> Self {
        Self { name, accounts: Api::namespaced(own, NAMESPACE), connection, current: Mutex::default() }
    }

    pub async fn client(&self) -> Result<Client, Error> {
        let mut current = self.current.lock().await;
        if let Some((client, _)) = current.as_ref().filter(|(_, due)| *due > Instant::now()) {
            return Ok(client.clone());
        }
        let granted = match self.request_token().await {
            Err(error) if error.is_not_found() => self.create().await.map(|()| self.request_token())?.await?,
            other => other?,
        };
        // The API server may grant less than was asked.
        let seconds = granted.spec.expiration_seconds.and_then(|seconds| seconds.try_into().ok());
        let lifetime = seconds.map_or(ASKED_LIFETIME, Duration::from_secs).min(ASKED_LIFETIME);
        let client =
            self.connection.with_token(granted.status.map_or_default(|status| status.token)).client()?;
        *current = Some((client.clone(), Instant::now() + lifetime.mul_f32(0.8)));
        Ok(client)
    }

    /// The account was deleted, or the cluster's signing key has changed.
    pub async fn forget_token(&self) {
        *self.current.lock().await = None;
    }

    async fn request_token(&self) -> Result<TokenRequest, Error> {
        let spec = TokenRequestSpec {
            expiration_seconds: ASKED_LIFETIME.as_secs().try_into().ok(),
            ..TokenRequestSpec::default()
        };
        let request = TokenRequest { spec, ..TokenRequest::default() };
        call(self.accounts.create_token_request(self.name, &PostParams::default(), &request)).await
    }

    async fn create(&self) -> Result<(), Error> {
        let metadata = ObjectMeta { name: Some(self.name.into()), ..ObjectMeta::default() };
        let account = core::ServiceAccount { metadata, ..core::ServiceAccount::default() };
        match call(self.accounts.create(&PostParams::default(), &account)).await {
            Err(error) if !error.is_conflict() => Err(error),
            _ => Ok(()),
        }
    }
}
