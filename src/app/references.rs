//! Whether Neutron has the networks and subnets that cloud.conf names. A wrong name is otherwise no error:
//! it only matches nothing.

use std::collections::BTreeSet;
use std::time::Duration;

use uuid::Uuid;

use crate::config::{Config, nearest};
use crate::openstack::{Cloud, Error, Lane, Network, Span, Subnet};

const RETRY_INTERVAL: Duration = Duration::from_mins(1);
const NETWORKS_TO_COMPARE: usize = 500;

/// A project can use a network that it may not list, so these are no errors.
pub async fn unknown(cloud: &Cloud, config: &Config) -> Result<Vec<String>, Error> {
    let networking = &config.nodes.networking;
    let (mut names, mut networks, mut subnets) = (Vec::new(), Vec::new(), Vec::new());
    let mut floating = Vec::new();
    for (kind, listed) in [("internal", &networking.internal), ("public", &networking.public)] {
        names.extend(listed.names.iter().map(|name| (format!("{kind}-network-name"), name)));
        networks.extend(listed.ids.iter().map(|&id| (format!("{kind}-network-id"), id)));
    }
    for placement in config.load_balancers.iter().flat_map(|it| it.classes.values().chain([&it.placement])) {
        let set = |(key, id): (&str, Option<Uuid>)| Some((key.to_owned(), id?));
        networks.extend(set(("network-id", placement.network)));
        floating.extend(placement.floating_network);
        subnets.extend(
            [("subnet-id", placement.subnet), ("member-subnet-id", placement.member_subnet)]
                .into_iter()
                .filter_map(set),
        );
    }

    let mut unknown = BTreeSet::new();
    let found: Vec<Network> =
        cloud.find("name", &names.iter().map(|(_, name)| name).collect::<Vec<_>>()).await?;
    names.retain(|(_, name)| found.iter().all(|network| network.name != **name));
    if !names.is_empty() {
        let all = cloud.page::<Network>(Span { after: None, limit: Some(NETWORKS_TO_COMPARE) }).await?.items;
        for (key, name) in names {
            let hint = nearest(name, all.iter().map(|network| network.name.as_str()));
            let mut hint = hint.map_or_default(|(other, _)| format!("; the nearest is {other:?}"));
            if name.contains(',') {
                hint += "; for several networks, repeat the key";
            }
            unknown.insert(format!("{key}: this project can see no network named {name:?}{hint}"));
        }
    }
    if !floating.is_empty() {
        let external = cloud.external_networks().await?;
        let choices: Vec<_> = external.iter().map(|it| format!("{} ({})", it.id, it.name)).collect();
        for id in floating.into_iter().filter(|&id| external.iter().all(|it| it.id != id)) {
            unknown
                .insert(format!("floating-network-id: {id} is no external network; those are {choices:?}"));
        }
    }
    let ids = |named: &[(String, Uuid)]| named.iter().map(|(_, id)| *id).collect::<Vec<_>>();
    let found_networks =
        cloud.find::<Network>("id", &ids(&networks)).await?.into_iter().map(|it| it.id).collect();
    let found_subnets =
        cloud.find::<Subnet>("id", &ids(&subnets)).await?.into_iter().map(|it| it.id).collect();
    let kinds: [(_, _, Vec<Uuid>); 2] =
        [("network", networks, found_networks), ("subnet", subnets, found_subnets)];
    for (kind, named, found) in kinds {
        for (key, id) in named.into_iter().filter(|(_, id)| !found.contains(id)) {
            unknown.insert(format!(
                "{key}: this project can see no {kind} {id}; take the ID from `openstack {kind} list`"
            ));
        }
    }
    Ok(unknown.into_iter().collect())
}

/// Logs them, once Neutron answers.
pub(super) async fn warn(cloud: Cloud, config: Config) {
    loop {
        match unknown(&cloud.in_lane(Lane::Poll), &config).await {
            Ok(unknown) => return unknown.iter().for_each(|text| tracing::warn!("cloud.conf: {text}")),
            Err(_) => tokio::time::sleep(RETRY_INTERVAL).await,
        }
    }
}
