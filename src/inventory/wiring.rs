//! Reads Neutron's view of many servers at once, and squares it with Nova's address cache.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use futures::future::try_join;
use parking_lot::Mutex;
use tokio::time::Instant;
use uuid::Uuid;

use super::{Nic, Wiring};
use crate::openstack::{CachedAddress, Cloud, Error, FloatingIp, Network, Port, Server};

/// What Neutron's lists show, by server.
pub struct Shown {
    nics: HashMap<Uuid, Vec<Nic>>,
    /// Neutron lists no port at all, as it does when it is broken or all are another project's.
    pub blind: bool,
}

impl Shown {
    pub fn nics_of(&self, server: Uuid) -> &[Nic] {
        self.nics.get(&server).map_or(&[], Vec::as_slice)
    }
}

pub struct Wirer {
    networks: Mutex<HashMap<Uuid, (Arc<Network>, Instant)>>,
    network_lifetime: Duration,
}

impl Wirer {
    pub fn new(network_lifetime: Duration) -> Self {
        Self { networks: Mutex::default(), network_lifetime }
    }

    pub async fn read(&self, cloud: &Cloud, servers: &[Uuid]) -> Result<Shown, Error> {
        let mut ports: Vec<Port> = cloud.find("device_id", servers).await?;
        if ports.is_empty() {
            return Ok(Shown { nics: HashMap::new(), blind: !cloud.shows_any_port().await? });
        }
        let ids: Vec<_> = ports.iter().map(|port| port.id).collect();
        let floating = cloud.floating_ips::<FloatingIp>("port_id", &ids);
        ports.sort_unstable_by_key(|port| port.id);
        ports.dedup_by_key(|port| port.id);
        let subports_and_networks = async {
            let subports = subports(cloud, &ports).await?;
            let networks = ports.iter().chain(subports.values()).map(|port| port.network_id).collect();
            Ok((self.networks(cloud, networks).await?, subports))
        };
        let (mut floating, (networks, mut subports)) = try_join(floating, subports_and_networks).await?;
        floating.sort_by_key(|floating| (floating.port_id, floating.ip));
        let nic = |port: Port, parent| Nic {
            network: networks.get(&port.network_id).cloned().unwrap_or_default(),
            floating: {
                let from = floating.partition_point(|floating| floating.port_id < Some(port.id));
                floating
                    .iter()
                    .skip(from)
                    .take_while(|floating| floating.port_id == Some(port.id))
                    .copied()
                    .collect()
            },
            port,
            parent,
        };
        let mut nics = HashMap::<Uuid, Vec<Nic>>::new();
        // Some drivers give a subport its parent's server too.
        ports.retain(|port| !subports.contains_key(&port.id));
        for port in ports {
            let Some(server) = port.server else { continue };
            let carried: Vec<_> = port.subports.iter().filter_map(|id| subports.remove(id)).collect();
            let parent = Some(port.id);
            let of_server = nics.entry(server).or_default();
            of_server.reserve_exact(1 + carried.len());
            of_server.push(nic(port, None));
            of_server.extend(carried.into_iter().map(|subport| nic(subport, parent)));
        }
        Ok(Shown { nics, blind: false })
    }

    async fn networks(
        &self,
        cloud: &Cloud,
        ids: BTreeSet<Uuid>,
    ) -> Result<HashMap<Uuid, Arc<Network>>, Error> {
        let is_fresh = |id: &Uuid| {
            self.networks.lock().get(id).is_some_and(|(_, read)| read.elapsed() < self.network_lifetime)
        };
        let due: Vec<_> = ids.iter().filter(|id| !is_fresh(id)).copied().collect();
        let mut listed: HashMap<_, _> = cloud
            .find::<Network>("id", &due)
            .await?
            .into_iter()
            .map(|network| (network.id, network))
            .collect();
        for id in due {
            let network = match listed.remove(&id) {
                Some(network) => network,
                // A port can be on a network that this project may not see.
                None => cloud.show(id).await?.unwrap_or(Network { id, ..Network::default() }),
            };
            self.networks.lock().insert(id, (Arc::new(network), Instant::now()));
        }
        let known = self.networks.lock();
        Ok(ids.into_iter().filter_map(|id| Some((id, known.get(&id)?.0.clone()))).collect())
    }

    pub fn sweep(&self) {
        let in_use = |network: &Arc<Network>, read: &Instant| {
            Arc::strong_count(network) > 1 || read.elapsed() < self.network_lifetime * 2
        };
        self.networks.lock().retain(|_, (network, read)| in_use(network, read));
    }
}

async fn subports(cloud: &Cloud, parents: &[Port]) -> Result<HashMap<Uuid, Port>, Error> {
    let ids: Vec<_> = parents.iter().flat_map(|port| &port.subports).copied().collect();
    let mut found: HashMap<_, _> =
        cloud.find::<Port>("id", &ids).await?.into_iter().map(|port| (port.id, port)).collect();
    for id in ids {
        if !found.contains_key(&id) {
            found.extend(cloud.show(id).await?.map(|port| (id, port)));
        }
    }
    Ok(found)
}

/// Settles each address that Nova lists and Neutron's lists lack. It may be another project's,
/// or left out by a bad list, so it is withdrawn only on Neutron's word about that very thing.
pub async fn reconcile(
    cloud: &Cloud,
    server: &mut Server,
    shown: &Shown,
    earlier: Option<&Wiring>,
) -> Result<Wiring, Error> {
    let mut wiring = if shown.blind {
        earlier.cloned().unwrap_or(Wiring { unconfirmed: true, ..Wiring::default() })
    } else {
        let mut wiring = Wiring { nics: shown.nics_of(server.id).to_vec(), ..Wiring::default() };
        for cached in &server.addresses {
            if is_withdrawn(cloud, server.id, cached, &mut wiring.nics, earlier.unwrap_or(&Wiring::default()))
                .await?
            {
                wiring.withdrawn.push((cached.mac.clone(), cached.ip));
            }
        }
        wiring
    };
    server.addresses.retain(|cached| !lists(&wiring.withdrawn, cached));
    wiring.nics.shrink_to_fit();
    Ok(wiring)
}

fn lists(withdrawn: &[(String, std::net::IpAddr)], cached: &CachedAddress) -> bool {
    withdrawn.iter().any(|(mac, ip)| *mac == cached.mac && *ip == cached.ip)
}

/// Adds to `nics` what turns out to be there after all.
async fn is_withdrawn(
    cloud: &Cloud,
    server: Uuid,
    cached: &CachedAddress,
    nics: &mut Vec<Nic>,
    earlier: &Wiring,
) -> Result<bool, Error> {
    let has_the_mac = |nic: &Nic| nic.port.mac.eq_ignore_ascii_case(&cached.mac);
    let earlier_nic = earlier.nics.iter().find(|nic| has_the_mac(nic));
    if let Some(missing) = earlier_nic.filter(|_| !nics.iter().any(has_the_mac)) {
        if cloud.show::<Port>(missing.port.id).await?.is_none_or(|port| port.server != Some(server)) {
            return Ok(true);
        }
        let with_subports =
            |nic: &&Nic| nic.port.id == missing.port.id || nic.parent == Some(missing.port.id);
        nics.extend(earlier.nics.iter().filter(with_subports).cloned());
    }
    let Some(nic) = nics.iter_mut().find(|nic| has_the_mac(nic)) else {
        return Ok(lists(&earlier.withdrawn, cached));
    };
    if !cached.floating {
        return Ok(!nic.port.fixed_ips.iter().any(|fixed| fixed.ip == cached.ip));
    }
    if nic.floating.iter().any(|floating| floating.ip == cached.ip) {
        return Ok(false);
    }
    if lists(&earlier.withdrawn, cached) {
        return Ok(true);
    }
    let seen_before =
        earlier_nic.and_then(|nic| nic.floating.iter().find(|floating| floating.ip == cached.ip));
    let current = match seen_before {
        Some(floating) => cloud.show::<FloatingIp>(floating.id).await?,
        None => cloud
            .floating_ips::<FloatingIp>("floating_ip_address", &[cached.ip])
            .await?
            .into_iter()
            .find(|floating| floating.ip == cached.ip),
    };
    match current {
        Some(floating) if floating.port_id == Some(nic.port.id) => {
            nic.floating.push(floating);
            nic.floating.sort_by_key(|floating| floating.ip);
            Ok(false)
        }
        Some(_) => Ok(true),
        None => Ok(seen_before.is_some()),
    }
}
