//! One token with its catalog, as an osauth session.
//!
//! osauth's own logins cannot be forced to renew, lack trusts, and print their secrets, so it is
//! given a finished [`Grant`] and a new session is made for each. No osauth type leaves this file.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use async_trait::async_trait;
use osauth::services::ServiceType;
use osauth::{AuthType, EndpointFilters, ErrorKind, InterfaceType};
use reqwest::{Client, RequestBuilder};
use tokio::time::Instant;
use url::Url;

use super::error::{Error, Service};
use super::keystone::{Endpoint, Grant};
use super::microversion::Negotiation;
use crate::config::{CloudConfig, Interface};

/// Whose resources a session sees. "Not found" means nothing outside it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Scope {
    /// The host and port of Keystone.
    pub cloud: String,
    pub region: String,
    pub project: String,
}

impl std::fmt::Display for Scope {
    /// Cut short, since it may have been read from an annotation.
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { cloud, region, project } = self;
        write!(formatter, "project {project:.64} of region {region:.64?} at {cloud:.100}")
    }
}

pub struct Session {
    inner: osauth::Session,
    grant: Arc<Grant>,
    issued: Instant,
    accepted: AtomicBool,
    pub scope: Option<Arc<Scope>>,
    /// Begun afresh with each token, so that an upgraded Nova is noticed.
    pub microversion: Negotiation,
}

impl Session {
    pub async fn open(
        grant: Grant,
        issued: Instant,
        client: &Client,
        config: &CloudConfig,
    ) -> Result<Self, Error> {
        let grant = Arc::new(grant);
        let session = osauth::Session::new_with_client(client.clone(), Granted(grant.clone())).await;
        let mut inner = session.map_err(|error| Error::malformed(Service::Keystone, error))?;
        inner.set_endpoint_interface(match config.interface {
            Interface::Public => InterfaceType::Public,
            Interface::Internal => InterfaceType::Internal,
            Interface::Admin => InterfaceType::Admin,
        });
        if let Some(region) = &config.region {
            inner.set_region(region);
        }
        let nova = find_endpoint(&grant, Service::Nova.catalog_type(), inner.endpoint_filters()).ok();
        let scope = nova.zip(grant.project.clone()).map(|(nova, project)| Scope {
            cloud: config.identity_url.authority().to_owned(),
            region: nova.regions().next().unwrap_or_default().to_owned(),
            project,
        });
        let (accepted, microversion) = Default::default();
        Ok(Self { inner, grant, issued, accepted, scope: scope.map(Arc::new), microversion })
    }

    /// Each segment is escaped, so none can change the path. With none, Octavia's is its list of versions.
    pub async fn url(&self, service: Service, segments: &[String]) -> Result<Url, Error> {
        let mut url = self.inner.get_endpoint(service, segments).await.map_err(|error| {
            let text = error.to_string();
            Error::NoEndpoint(
                text.split_once(": ").map_or(text.as_str(), |(_kind, message)| message).to_owned(),
            )
        })?;
        if service == Service::Octavia && segments.is_empty() {
            let root = url.path().rsplit_once("/v2").map_or("", |(root, _)| root);
            url.set_path(&format!("{root}/"));
        }
        Ok(url)
    }

    pub async fn authenticate(
        &self,
        client: &Client,
        request: RequestBuilder,
    ) -> Result<RequestBuilder, Error> {
        let request = self.inner.auth_type().authenticate(client, request).await;
        request.map_err(|error| Error::malformed(Service::Keystone, error))
    }

    pub fn token(&self) -> &str {
        self.grant.token.to_str().unwrap_or_default()
    }

    pub fn age(&self) -> Duration {
        self.issued.elapsed()
    }

    pub fn lifetime(&self) -> Duration {
        self.grant.lifetime
    }

    pub fn mark_accepted(&self) {
        self.accepted.store(true, Ordering::Relaxed);
    }

    /// Whether any service has taken this token.
    pub fn was_accepted(&self) -> bool {
        self.accepted.load(Ordering::Relaxed)
    }
}

impl ServiceType for Service {
    fn catalog_type(&self) -> &'static str {
        match self {
            Self::Keystone => "identity",
            Self::Nova => "compute",
            Self::Neutron => "network",
            Self::Octavia => "load-balancer",
            Self::Barbican => "key-manager",
        }
    }

    /// Discovery would swap the catalog's URL for the service's idea of its own, and keep it.
    fn version_discovery_supported(&self) -> bool {
        false
    }
}

#[derive(Debug)]
struct Granted(Arc<Grant>);

#[async_trait]
impl AuthType for Granted {
    async fn authenticate(
        &self,
        _: &Client,
        request: RequestBuilder,
    ) -> Result<RequestBuilder, osauth::Error> {
        Ok(request.header("X-Auth-Token", self.0.token.clone()))
    }

    async fn get_endpoint(
        &self,
        _: &Client,
        kind: &str,
        filters: &EndpointFilters,
    ) -> Result<Url, osauth::Error> {
        find_endpoint(&self.0, kind, filters)
            .and_then(|endpoint| versioned(kind, &endpoint.url))
            .map_err(|problem| osauth::Error::new(ErrorKind::EndpointNotFound, problem))
    }

    async fn refresh(&self, _: &Client) -> Result<(), osauth::Error> {
        Ok(())
    }
}

fn find_endpoint<'a>(
    grant: &'a Grant,
    kind: &str,
    filters: &EndpointFilters,
) -> Result<&'a Endpoint, String> {
    let interface = filters.interfaces.first().map_or_default(ToString::to_string);
    let offered =
        || grant.catalog.iter().filter(|entry| entry.kind == kind).flat_map(|entry| &entry.endpoints);
    let in_region = |endpoint: &Endpoint| {
        filters.region.as_ref().is_none_or(|wanted| endpoint.regions().any(|region| region == wanted))
    };
    offered().find(|endpoint| endpoint.interface == interface && in_region(endpoint)).ok_or_else(|| {
        let describe = |endpoint: &Endpoint| format!("{} in {:?}", endpoint.interface, endpoint.regions().next().unwrap_or_default());
        let others = offered().map(describe).collect::<BTreeSet<_>>().into_iter().collect::<Vec<_>>().join(", ");
        let region = filters.region.as_ref().map_or_default(|region| format!(" in region {region:?}"));
        match (others.is_empty(), &grant.project) {
            (true, None) => "the login is for no project, so the catalog is empty; set `tenant-id`".to_owned(),
            (true, Some(_)) => format!("the catalog has no {kind} service"),
            (false, _) => format!("the catalog has no {interface} {kind} endpoint{region}, only {others}; check `region` and `os-endpoint-type`"),
        }
    })
}

/// Catalogs list a service with or without its version.
fn versioned(kind: &str, listed: &str) -> Result<Url, String> {
    let url = Url::parse(listed).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    let mut url = url.ok_or_else(|| format!("the catalog's {kind} endpoint is not an HTTP URL"))?;
    let path = url.path().trim_end_matches('/').to_owned();
    let has_version = path.split('/').any(|segment| matches!(segment, "v1" | "v2" | "v2.0" | "v2.1"));
    let (version, prefix) = match kind {
        "compute" => ("/v2.1", ""),
        "key-manager" => ("/v1", ""),
        "load-balancer" => ("/v2.0", "/lbaas"),
        _ => ("/v2.0", ""),
    };
    url.set_path(&format!("{path}{}{prefix}", if has_version { "" } else { version }));
    Ok(url)
}

#[cfg(test)]
mod tests {
    use super::versioned;

    #[test]
    fn the_version_is_added_only_where_it_is_missing() {
        for (kind, listed, expected) in [
            ("compute", "https://c:8774", "https://c:8774/v2.1"),
            ("compute", "https://c/compute/v2.1/", "https://c/compute/v2.1"),
            ("compute", "https://c/v2/ac8b03", "https://c/v2/ac8b03"),
            ("network", "https://c/networking/", "https://c/networking/v2.0"),
            ("load-balancer", "https://c:9876", "https://c:9876/v2.0/lbaas"),
            ("load-balancer", "https://c/lb/v2/", "https://c/lb/v2/lbaas"),
            ("network", "https://c:9696/v2.0", "https://c:9696/v2.0"),
        ] {
            assert_eq!(versioned(kind, listed).unwrap().as_str(), expected);
        }
        assert!(versioned("compute", "mailto:nova").is_err());
    }
}
