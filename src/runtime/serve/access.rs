//! Who may read what over HTTPS. The API server decides, as it does for upstream.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use hyper::header::AUTHORIZATION;
use hyper::{Request, StatusCode};
use k8s_openapi::api::authentication::v1::{TokenReview, TokenReviewSpec, UserInfo};
use k8s_openapi::api::authorization::v1::{
    NonResourceAttributes, SubjectAccessReview, SubjectAccessReviewSpec,
};
use k8s_openapi::api::core::v1 as core;
use kube::api::{ObjectMeta, PostParams};
use kube::{Api, Client};
use rustls::pki_types::CertificateDer;
use tokio::sync::watch;

use super::certificate::Material;
use super::client_certificate::Authorities;
use super::memo::Memo;
use crate::config::flags::ServingFlags;
use crate::config::tls::certificates;
use crate::runtime::api::{Error, call};
use crate::runtime::decode::{delegate_resource, deserialize_identity};

/// Where the API server publishes the authorities of its own clients.
const AUTHORITIES: (&str, &str) = ("kube-system", "extension-apiserver-authentication");
const AUTHORITIES_LIFETIME: Duration = Duration::from_secs(10);

#[derive(Clone, Debug, serde::Deserialize)]
struct ConfigMap {
    #[serde(deserialize_with = "deserialize_identity")]
    metadata: ObjectMeta,
    data: Option<BTreeMap<String, String>>,
}

delegate_resource!(ConfigMap => core::ConfigMap);

pub struct Access {
    flags: ServingFlags,
    material: watch::Receiver<Material>,
    authentication: Client,
    authorization: Client,
    authorities: Memo<Option<Authorities>>,
    users: Memo<Option<UserInfo>>,
    verdicts: Memo<bool>,
    /// Anyone can cause a review, so a run of failures is logged once.
    failing: AtomicBool,
}

impl Access {
    pub fn new(
        flags: ServingFlags,
        material: watch::Receiver<Material>,
        authentication: Client,
        authorization: Client,
    ) -> Self {
        let (authorities, users, verdicts, failing) = Default::default();
        Self { flags, material, authentication, authorization, authorities, users, verdicts, failing }
    }

    pub async fn check(&self, request: &Request<()>, chain: &[CertificateDer<'_>]) -> Result<(), StatusCode> {
        let path = request.uri().path();
        if self.flags.authorization_always_allow_paths.iter().any(|open| covers(open, path)) {
            return Ok(());
        }
        let outcome = self.review(request, chain).await;
        let was_failing = self.failing.swap(outcome.is_err(), Ordering::Relaxed);
        match outcome {
            Ok(Some(true)) => Ok(()),
            Ok(Some(false)) => Err(StatusCode::FORBIDDEN),
            Ok(None) => Err(StatusCode::UNAUTHORIZED),
            Err(error) => {
                if !was_failing {
                    tracing::warn!(%error, "cannot review a request; serving metrics needs the role system:auth-delegator");
                }
                Err(StatusCode::SERVICE_UNAVAILABLE)
            }
        }
    }

    /// Whether the caller is allowed, if it is anyone.
    async fn review(
        &self,
        request: &Request<()>,
        chain: &[CertificateDer<'_>],
    ) -> Result<Option<bool>, Error> {
        let user = match (self.owner_of(chain).await, bearer_token(request)) {
            (None, Some(token)) => self.users.get(token, self.identify(token)).await?,
            (user, _) => user,
        };
        let Some(user) = user else { return Ok(None) };
        if user.groups.iter().flatten().any(|group| group == "system:masters") {
            return Ok(Some(true));
        }
        let path = request.uri().path();
        self.verdicts.get(&format!("{:?}", (&user, path)), self.allows(user, path)).await.map(Some)
    }

    async fn owner_of(&self, chain: &[CertificateDer<'_>]) -> Option<UserInfo> {
        chain.first()?;
        let from_file = self.material.borrow().client_authorities.clone();
        let authorities = match from_file {
            None if !self.flags.authentication_skip_lookup => {
                let Ok(found) = self.authorities.get("", self.look_up_authorities()).await;
                found
            }
            given => given,
        };
        authorities?.identify(chain)
    }

    async fn look_up_authorities(&self) -> Result<(Option<Authorities>, Duration), !> {
        let (namespace, name) = AUTHORITIES;
        let found =
            call(Api::<ConfigMap>::namespaced(self.authentication.clone(), namespace).get(name)).await;
        let found = found.inspect_err(|error| tracing::warn!(%error, "cannot check client certificates"));
        let pem = found.ok().and_then(|map| map.data?.remove("client-ca-file"));
        Ok((pem.and_then(|pem| Authorities::new(certificates(&pem).ok()?)), AUTHORITIES_LIFETIME))
    }

    async fn identify(&self, token: &str) -> Result<(Option<UserInfo>, Duration), Error> {
        let review = TokenReview {
            spec: TokenReviewSpec { token: Some(token.into()), audiences: None },
            ..TokenReview::default()
        };
        let status =
            call(Api::all(self.authentication.clone()).create(&PostParams::default(), &review)).await?.status;
        let user = status.filter(|status| status.authenticated == Some(true)).and_then(|status| status.user);
        Ok((user, self.flags.authentication_token_webhook_cache_ttl))
    }

    async fn allows(&self, user: UserInfo, path: &str) -> Result<(bool, Duration), Error> {
        let spec = SubjectAccessReviewSpec {
            user: user.username,
            uid: user.uid,
            groups: user.groups,
            extra: user.extra,
            non_resource_attributes: Some(NonResourceAttributes {
                path: Some(path.into()),
                verb: Some("get".into()),
            }),
            resource_attributes: None,
        };
        let review = SubjectAccessReview { spec, ..SubjectAccessReview::default() };
        let status =
            call(Api::all(self.authorization.clone()).create(&PostParams::default(), &review)).await?.status;
        Ok(if status.is_some_and(|status| status.allowed) {
            (true, self.flags.authorization_webhook_cache_authorized_ttl)
        } else {
            (false, self.flags.authorization_webhook_cache_unauthorized_ttl)
        })
    }
}

fn covers(pattern: &str, path: &str) -> bool {
    let (pattern, path) = (pattern.trim_start_matches('/'), path.trim_start_matches('/'));
    pattern.strip_suffix('*').map_or(pattern == path, |prefix| path.starts_with(prefix))
}

fn bearer_token(request: &Request<()>) -> Option<&str> {
    let (scheme, token) = request.headers().get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    Some(token.trim()).filter(|token| scheme.eq_ignore_ascii_case("bearer") && !token.is_empty())
}
