//! Reads what a plan needs from Neutron. With nothing to change, that is the router alone.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::time::Duration;

use futures::future::try_join;
use tokio::time::Instant;
use uuid::Uuid;

use super::Error;
use super::cluster_tag::read_cluster_tag;
use super::hosts::Host;
use super::plan::{self, Memory, Observed, Situation};
use crate::config::RouteConfig;
use crate::openstack::{Cloud, Extension, FixedIp, NetworkOwner, PortAccess, Router, Subnet};

/// A cluster tag that someone removed is written again after this long.
const TAGGED_PORTS_TTL: Duration = Duration::from_hours(1);

#[derive(Clone, Copy, Debug, Default)]
pub struct Features {
    pub atomic_routes: bool,
    pub pairs: bool,
    pub tags: bool,
}

pub struct Observer {
    pub cloud: Cloud,
    pub config: RouteConfig,
    features: Option<Features>,
    /// The router's addresses, as of this revision of it.
    interfaces: Option<(u64, Vec<FixedIp>)>,
    /// A port can be marked only if the last pass was cut short, or was another process's.
    pub may_find_marks: bool,
    kube_client: kube::Client,
    cluster_tag: Option<String>,
    /// Those that were listed with the cluster tag, or have been tagged since.
    pub tagged_ports: BTreeSet<Uuid>,
    tagged_ports_expiry: Instant,
}

impl Observer {
    pub fn new(cloud: Cloud, kube_client: kube::Client, config: RouteConfig) -> Self {
        Self {
            cloud,
            config,
            features: None,
            interfaces: None,
            may_find_marks: true,
            kube_client,
            cluster_tag: None,
            tagged_ports: BTreeSet::new(),
            tagged_ports_expiry: Instant::now(),
        }
    }

    pub async fn observe(&mut self, hosts: &[Host], memory: &Memory) -> Result<Observed, Error> {
        self.cloud = self.cloud.pin().await?;
        let features = match self.features {
            Some(features) => features,
            None => *self.features.insert(features(&self.cloud).await?),
        };
        let id = self.config.router;
        let router: Router = self.cloud.show(id).await?.ok_or(Error::NoRouter(id))?;
        let interfaces = self.interfaces(&router).await?;
        let mut observed = Observed { features, router, interfaces, ..Observed::default() };
        let questions = Situation { config: &self.config, hosts, memory, observed: &observed }.questions();
        let (mut ports, (holders, vacant)) = try_join(
            self.cloud.find::<PortAccess>("id", &questions.ports),
            self.holders(&questions.next_hops, &observed.interfaces),
        )
        .await?;
        ports.extend(holders);
        if self.may_find_marks && features.tags {
            ports.extend(self.cloud.find("tags", &[plan::mark(&self.config)]).await?);
        }
        if features.tags && self.tagged_ports_expiry <= Instant::now() {
            ports.extend(self.list_tagged_ports().await?);
        }
        observed.cluster_tag.clone_from(&self.cluster_tag);
        observed.tagged_ports.clone_from(&self.tagged_ports);
        observed.ports = ports.into_iter().map(|port| (port.id, port)).collect::<BTreeMap<_, _>>();
        observed.vacant = vacant;
        Ok(observed)
    }

    async fn list_tagged_ports(&mut self) -> Result<Vec<PortAccess>, Error> {
        self.cluster_tag = read_cluster_tag(self.kube_client.clone()).await?;
        let mut ports: Vec<PortAccess> = self.cloud.find("tags", self.cluster_tag.as_slice()).await?;
        ports.retain(|port| self.cluster_tag.as_ref().is_some_and(|tag| port.tags.contains(tag)));
        self.tagged_ports = ports.iter().map(|port| port.id).collect();
        self.tagged_ports_expiry = Instant::now() + TAGGED_PORTS_TTL;
        Ok(ports)
    }

    /// After a failure, the cloud may no longer be what it was.
    pub fn forget(&mut self) {
        (self.features, self.interfaces, self.may_find_marks) = (None, None, true);
    }

    /// A further subnet on one of the router's ports does not raise its revision.
    pub fn doubt_interfaces(&mut self) {
        self.interfaces = None;
    }

    async fn interfaces(&mut self, router: &Router) -> Result<Vec<FixedIp>, Error> {
        if let Some((_, known)) =
            self.interfaces.as_ref().filter(|(at, _)| Some(*at) == router.revision_number)
        {
            return Ok(known.clone());
        }
        let ports: Vec<PortAccess> = self.cloud.find("device_id", &[router.id]).await?;
        let interfaces: Vec<_> = ports.into_iter().flat_map(|port| port.fixed_ips).collect();
        if interfaces.is_empty() {
            return Err(Error::NoInterface(router.id));
        }
        self.interfaces = router.revision_number.map(|revision| (revision, interfaces.clone()));
        Ok(interfaces)
    }

    /// The ports that have these addresses on the router's subnets, and the addresses that surely have none.
    async fn holders(
        &self,
        ips: &[IpAddr],
        interfaces: &[FixedIp],
    ) -> Result<(Vec<PortAccess>, BTreeSet<IpAddr>), crate::openstack::Error> {
        if ips.is_empty() {
            return Ok(Default::default());
        }
        // A list that lacks the router's own ports proves nothing of the others.
        let asked: Vec<_> = ips.iter().copied().chain(interfaces.iter().map(|own| own.ip)).collect();
        let subnets: Vec<Uuid> = interfaces.iter().map(|own| own.subnet_id).collect();
        let mut ports: Vec<PortAccess> = self.cloud.ports_with_address(&asked).await?;
        ports.retain(|port| port.fixed_ips.iter().any(|fixed| subnets.contains(&fixed.subnet_id)));
        let is_held = |ip: IpAddr| ports.iter().any(|port| port.has_address(ip));
        let mut vacant: BTreeSet<_> = ips.iter().copied().filter(|&ip| !is_held(ip)).collect();
        if !interfaces.iter().all(|own| is_held(own.ip)) {
            vacant.clear();
        }
        if !vacant.is_empty() {
            // Only the owner of a network sees the ports that other projects have on it.
            let project = self.cloud.pinned_scope().map(|scope| &scope.project);
            let mut own: Vec<Subnet> = self.cloud.find("id", &subnets).await?;
            let mut networks: Vec<NetworkOwner> = self
                .cloud
                .find("id", &own.iter().map(|subnet| subnet.network_id).collect::<Vec<_>>())
                .await?;
            networks.retain(|network| Some(&network.project_id) == project);
            own.retain(|subnet| networks.iter().any(|network| network.id == subnet.network_id));
            vacant.retain(|ip| own.iter().any(|subnet| subnet.cidr.contains(ip)));
        }
        Ok((ports, vacant))
    }
}

async fn features(cloud: &Cloud) -> Result<Features, Error> {
    let extensions: Vec<Extension> = cloud.select(&[]).await?;
    let has = |alias| extensions.iter().any(|extension| extension.alias == alias);
    let features = Features {
        atomic_routes: has("extraroute-atomic"),
        pairs: has("allowed-address-pairs"),
        tags: has("standard-attr-tag"),
    };
    if features.atomic_routes || has("extraroute") { Ok(features) } else { Err(Error::NoExtension) }
}
