//! Reads what the cloud holds of one Service, and no more than its plan will need.

mod exposure;
mod find;
mod firewalls;
mod stale_members;

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use futures::future::try_join3;
use tokio::sync::Mutex;
use tokio::time::Instant;
use uuid::Uuid;

pub use exposure::{Exposure, Supply};
pub use firewalls::Firewalls;

use super::desired::Desired;
use super::login::Login;
use super::ownership::{Claim, Cluster};
use super::tree::Tree;
use super::view::ServiceView;
use super::{Failure, names, refuse};
use crate::config::LoadBalancerConfig;
use crate::openstack::octavia::{DEFAULT_MAX_REQUEST_BYTES, LoadBalancer, Status};
use crate::openstack::{Cloud, Error, Network, PortAccess, SecurityGroup, Service, Subnet};

/// Ownership rests on tags.
const OLDEST_VERSION: u16 = 5;
const VERSION_LIFETIME: Duration = Duration::from_hours(1);
/// Any one member fits in a request of this size.
const MIN_REQUEST_BYTES: usize = 1024;

#[derive(Debug, Default)]
pub struct Observed {
    /// The minor part of Octavia's version.
    pub version: u16,
    /// The largest request body that Octavia is expected to accept.
    pub max_request_bytes: usize,
    pub found: Found,
    pub exposure: Exposure,
    /// The Service's own first, if it has one.
    pub groups: Vec<SecurityGroup>,
    /// Those that have one of the groups, and those that should.
    pub ports: Vec<PortAccess>,
    pub subnets: BTreeMap<Uuid, Subnet>,
    /// What is wrong with a TLS reference that no listener has yet.
    pub tls_problem: Option<String>,
    /// Read only while a new pool may get a health monitor that was not requested.
    pub firewalls: Firewalls,
    /// Addresses of members whose server no longer exists.
    pub stale_addresses: BTreeSet<IpAddr>,
}

#[derive(Debug, Default)]
pub struct Found {
    /// One that the Service has, or may take.
    pub tree: Option<Tree>,
    /// Others that it has: one that is being replaced, or a twin from a create whose answer was lost.
    pub surplus: Vec<Tree>,
    /// Those with the Service's name that are not its own, each with the values by which it can be reclaimed.
    pub duplicates: Vec<(Uuid, Vec<String>)>,
    /// Why the Service cannot move to the load balancer that the reclaim annotation names.
    pub reclaim_error: Option<String>,
    /// One that bars the way.
    pub obstacle: Option<(Uuid, Claim)>,
    /// The annotation's, if Octavia has no such load balancer.
    pub vanished: Option<Uuid>,
    /// Whether the annotation's is in another project.
    pub is_hidden: bool,
    /// Whether the configured subnet or network is visible. That shows the region to be right if no Node can.
    pub is_placement_visible: bool,
    /// One that was being built when the login changed, and its project.
    pub stranded: Option<(Uuid, String)>,
}

impl Found {
    /// The Service's load balancer, and then the surplus ones.
    pub fn list_load_balancers(&self) -> impl Iterator<Item = &LoadBalancer> {
        self.tree.iter().chain(&self.surplus).map(|tree| &tree.balancer)
    }

    /// The Service's UID in the cluster that it was restored from, while the load balancer still has it.
    pub fn former_uid(&self, desired: &Desired) -> Option<String> {
        let uid = desired.reclaims?.to_string();
        let tag = names::uid_tag(&uid);
        (uid != desired.names.uid && self.list_load_balancers().any(|balancer| balancer.tags.contains(&tag)))
            .then_some(uid)
    }

    /// The Service's UID, and then any former one.
    pub fn uids(&self, desired: &Desired) -> impl Iterator<Item = String> {
        [desired.names.uid.clone()].into_iter().chain(self.former_uid(desired))
    }
}

pub struct Observer {
    pub cloud: Cloud,
    pub config: LoadBalancerConfig,
    version: Mutex<Option<(u16, Instant)>>,
    max_request_bytes: AtomicUsize,
}

/// One Service, and what is known around it.
#[derive(Clone, Copy)]
pub struct Subject<'a> {
    pub service: &'a ServiceView,
    pub desired: &'a Desired,
    pub cluster: Cluster<'a>,
    /// Whether to look for others of the same name even if the Service has its load balancer.
    pub lists_duplicates: bool,
}

impl Observer {
    pub fn new(cloud: Cloud, config: LoadBalancerConfig) -> Self {
        Self { cloud, config, version: Mutex::default(), max_request_bytes: DEFAULT_MAX_REQUEST_BYTES.into() }
    }

    /// For an Octavia or a gateway with a lower limit than the default. Returns whether the limit was lowered.
    pub fn lower_request_limit(&self, rejected_bytes: usize) -> bool {
        let limit = rejected_bytes / 2;
        limit >= MIN_REQUEST_BYTES && self.max_request_bytes.fetch_min(limit, Ordering::Relaxed) > limit
    }

    /// A failure is never taken for a lack of features.
    pub async fn version(&self) -> Result<u16, Failure> {
        let mut known = self.version.lock().await;
        let version = match *known {
            Some((version, read)) if read.elapsed() < VERSION_LIFETIME => version,
            _ => known.insert((self.cloud.octavia_version().await?, Instant::now())).0,
        };
        if version < OLDEST_VERSION {
            return refuse(format!(
                "Octavia's API is at 2.{version}, and 2.{OLDEST_VERSION} is needed for tags"
            ));
        }
        Ok(version)
    }

    /// `cloud` is pinned to the scope for which the login was judged.
    pub async fn observe(&self, cloud: &Cloud, subject: Subject<'_>) -> Result<Observed, Failure> {
        let version = self.version().await?;
        let mut found = Box::pin(find::find(cloud, subject)).await?;
        if found.tree.is_none() && *subject.cluster.login == Login::Unconfirmed {
            found.is_placement_visible = is_placement_visible(cloud, subject.desired).await?;
        }
        let is_leaving = !subject.service.wants_balancer;
        // A release is final, so Neutron must see both before and after.
        if is_leaving {
            check_sight(cloud, subject.cluster.login).await?;
        }
        let (exposure, (groups, ports), subnets) = try_join3(
            exposure::read(cloud, subject, &found),
            self.groups(cloud, subject, &found),
            self.subnets(cloud, subject, &found),
        )
        .await?;
        let seeks_something = is_leaving
            || found.tree.is_some() && (!subject.desired.is_internal || self.config.manages_security_groups);
        if seeks_something && exposure.floating_ips.is_empty() && ports.is_empty() {
            check_sight(cloud, subject.cluster.login).await?;
        }
        let tls_problem = self.tls_problem(cloud, subject, &found).await;
        Ok(Observed {
            version,
            max_request_bytes: self.max_request_bytes.load(Ordering::Relaxed),
            firewalls: Box::pin(firewalls::read(cloud, subject, &self.config, &found)).await?,
            stale_addresses: Box::pin(stale_members::find_addresses(cloud, subject, &found)).await?,
            found,
            exposure,
            groups,
            ports,
            subnets,
            tls_problem,
        })
    }

    async fn groups(
        &self,
        cloud: &Cloud,
        Subject { service, desired, .. }: Subject<'_>,
        found: &Found,
    ) -> Result<(Vec<SecurityGroup>, Vec<PortAccess>), Error> {
        if service.wants_balancer && found.tree.is_none() {
            return Ok(Default::default());
        }
        let names: Vec<_> = found.uids(desired).map(|uid| desired.names.security_group(&uid)).collect();
        let mut groups = cloud.security_groups_named(&names).await?;
        groups.sort_by_key(|group| names.iter().position(|name| *name == group.name));
        let ids: Vec<_> = groups.iter().map(|group| group.id).collect();
        let mut ports: Vec<PortAccess> = cloud.find("security_groups", &ids).await?;
        if self.config.manages_security_groups && service.wants_balancer {
            let endpoints = desired.targets.iter().flat_map(|target| &target.endpoints);
            let known: BTreeSet<_> = ports.iter().map(|port| port.id).collect();
            let missing: BTreeSet<_> = endpoints
                .filter_map(|endpoint| Some(endpoint.wiring?.1))
                .filter(|id| !known.contains(id))
                .collect();
            ports.extend(cloud.find("id", &Vec::from_iter(missing)).await?);
        }
        Ok((groups, ports))
    }

    /// To place a new load balancer or its members, and for the rules of a security group.
    async fn subnets(
        &self,
        cloud: &Cloud,
        Subject { service, desired, .. }: Subject<'_>,
        found: &Found,
    ) -> Result<BTreeMap<Uuid, Subnet>, Error> {
        let may_create =
            found.tree.as_ref().is_none_or(|tree| tree.balancer.provisioning_status == Status::Error);
        let places_members = desired.placement.member_subnet.or(desired.placement.subnet).is_some();
        let needs_rules = self.config.manages_security_groups || firewalls::may_add_monitor(desired, found);
        if !service.wants_balancer || !(may_create || places_members || needs_rules) {
            return Ok(BTreeMap::new());
        }
        let placement = &desired.placement;
        let of_nodes = desired
            .targets
            .iter()
            .flat_map(|target| &target.endpoints)
            .map(|endpoint| endpoint.wiring.map(|(subnet, _)| subnet));
        let named = [placement.subnet, placement.member_subnet, self.config.placement.subnet];
        let ids = of_nodes.chain(named).flatten().chain(found.tree.iter().flat_map(subnets_in)).collect();
        let mut subnets = read_subnets(cloud, ids).await?;
        if may_create {
            let networks: BTreeSet<_> =
                subnets.values().map(|subnet| subnet.network_id).chain(placement.network).collect();
            let siblings: Vec<Subnet> = cloud.find("network_id", &Vec::from_iter(networks)).await?;
            subnets.extend(siblings.into_iter().map(|subnet| (subnet.id, subnet)));
        }
        Ok(subnets)
    }

    /// A listener may have to be deleted before one with TLS can be made, so the reference is tried first.
    async fn tls_problem(
        &self,
        cloud: &Cloud,
        Subject { service, desired, .. }: Subject<'_>,
        found: &Found,
    ) -> Option<String> {
        let is_in_use = |reference: &&String| {
            let mut listeners = found.tree.iter().flat_map(|tree| &tree.listeners);
            listeners.any(|listener| listener.settings.default_tls_container_ref.as_ref() == Some(reference))
        };
        let is_checked = self.config.checks_in_barbican && service.wants_balancer;
        let reference = desired.options.tls_reference.as_ref().filter(|it| is_checked && !is_in_use(it))?;
        // Only the ID is taken from it, since the token must not follow a user's URL.
        let mut segments = reference.trim_end_matches('/').rsplit('/');
        let id = segments.next().and_then(|id| id.parse().ok());
        let collection = segments
            .next()
            .and_then(|given| ["containers", "secrets"].into_iter().find(|&known| known == given));
        let Some((collection, id)) = collection.zip(id) else {
            return Some("it must end in containers/ID or secrets/ID".into());
        };
        cloud.check_in_barbican(collection, id).await.err().map(|error| error.to_string())
    }
}

/// Neutron leaves out of a list what its policy denies. If the Nodes are here, there are ports at least.
async fn check_sight(cloud: &Cloud, login: &Login) -> Result<(), Error> {
    if *login == Login::Right && !cloud.shows_any_port().await? {
        return Err(Error::Blind(Service::Neutron));
    }
    Ok(())
}

async fn is_placement_visible(cloud: &Cloud, Desired { placement, .. }: &Desired) -> Result<bool, Error> {
    let subnets =
        read_subnets(cloud, placement.subnet.into_iter().chain(placement.member_subnet).collect()).await?;
    Ok(!subnets.is_empty() || !cloud.find::<Network>("id", placement.network.as_slice()).await?.is_empty())
}

fn subnets_in(tree: &Tree) -> BTreeSet<Uuid> {
    let of_members = tree.pools.iter().flat_map(|full| &full.members).map(|member| member.subnet_id);
    of_members.chain(tree.balancer.vips().map(|(_, subnet)| subnet)).flatten().collect()
}

async fn read_subnets(cloud: &Cloud, ids: BTreeSet<Uuid>) -> Result<BTreeMap<Uuid, Subnet>, Error> {
    let ids = Vec::from_iter(ids);
    Ok(cloud.find::<Subnet>("id", &ids).await?.into_iter().map(|subnet| (subnet.id, subnet)).collect())
}
