//! Finds a Service's load balancer: by the reclaim annotation, else by its UID tag, else by the ID annotation,
//! else by name.

use std::collections::BTreeSet;

use futures::future::{try_join, try_join_all, try_join3};
use uuid::Uuid;

use super::{Found, Subject, read_subnets, subnets_in};
use crate::openstack::octavia::{LoadBalancer, Status};
use crate::openstack::{Cloud, Error, Service};
use crate::service::names;
use crate::service::ownership::{self, Claim};
use crate::service::tree::{self, Tree};

pub async fn find(cloud: &Cloud, subject: Subject<'_>) -> Result<Found, Error> {
    let (names, annotated) = (&subject.desired.names, subject.service.annotated_id());
    let tag = names::uid_tag(&names.uid);
    let mut tagged = cloud.load_balancers_tagged(tag.clone()).await?;
    let is_list_empty = tagged.is_empty();
    // A Service that leaves one under upstream leaves its UID on it.
    let is_its_own = |it: &LoadBalancer| tree::is_tagged(it, names) || tree::is_ours_alone(it, names);
    tagged.retain(is_its_own);
    if let Some(reclaimed) = Box::pin(find_reclaimed(cloud, subject, &tagged)).await? {
        return Box::pin(move_to_reclaimed(cloud, subject, reclaimed, tagged)).await;
    }
    // The name of one that is gone may be another's by now.
    if !tagged.is_empty() || subject.service.is_gone {
        let mut found = among_own(cloud, subject, tagged).await?;
        if subject.lists_duplicates && subject.service.wants_balancer {
            found.duplicates = list_duplicates(cloud, subject, &found).await?;
        }
        return Ok(found);
    }
    let Some(id) = annotated else {
        let (current, legacy, elsewhere) = Box::pin(try_join3(
            named(cloud, names.name.clone()),
            named(cloud, names.legacy()),
            cloud.load_balancers_tagged_elsewhere(tag),
        ))
        .await?;
        let stranded = elsewhere.into_iter().filter(is_its_own).find_map(|it| Some((it.id, it.project_id?)));
        let found = Found { stranded, ..Found::default() };
        return first_granted(cloud, subject, [current, legacy].concat(), found).await;
    };
    let project = cloud.pinned_scope().map(|scope| &scope.project);
    match show(cloud, id).await {
        // The lists of its parts could be no better.
        Ok(Some(it)) if is_list_empty && it.tags.contains(&tag) && it.project_id.as_ref() == project => {
            Err(Error::Blind(Service::Octavia))
        }
        Ok(Some(balancer)) => first_granted(cloud, subject, vec![balancer], Found::default()).await,
        Ok(None) => {
            let successors = cloud.load_balancers_tagged(names::replaces_tag(id)).await?;
            first_granted(cloud, subject, successors, Found { vanished: Some(id), ..Found::default() }).await
        }
        Err(error) if error.is_forbidden() && !subject.service.wants_balancer => {
            Ok(Found { is_hidden: true, ..Found::default() })
        }
        Err(error) => Err(error),
    }
}

/// The load balancer that the reclaim annotation names, until it has this Service's UID tag.
async fn find_reclaimed(
    cloud: &Cloud,
    subject: Subject<'_>,
    own: &[LoadBalancer],
) -> Result<Option<LoadBalancer>, Error> {
    let names = &subject.desired.names;
    let Some(key) = subject.desired.reclaims.filter(|_| subject.service.wants_balancer) else {
        return Ok(None);
    };
    let key = key.to_string();
    let (by_uid, by_name) =
        try_join(cloud.load_balancers_tagged(names::uid_tag(&key)), named(cloud, names.name.clone())).await?;
    Ok(by_uid.into_iter().chain(by_name).find(|balancer| {
        balancer.provisioning_status != Status::PendingDelete
            && (tree::is_tagged(balancer, names) || tree::is_owned(balancer, names))
            && own.iter().all(|other| {
                other.id != balancer.id && !other.tags.contains(&names::replaces_tag(balancer.id))
            })
            && ownership::list_reclaim_keys(balancer, subject.cluster).contains(&key)
    }))
}

/// `own` were built before the annotation was set. They become surplus.
async fn move_to_reclaimed(
    cloud: &Cloud,
    subject: Subject<'_>,
    reclaimed: LoadBalancer,
    own: Vec<LoadBalancer>,
) -> Result<Found, Error> {
    let names = &subject.desired.names;
    let reclaim_error = if let Some(shared) =
        own.iter().find(|balancer| !tree::is_ours_alone(balancer, names))
    {
        format!("the Service shares load balancer {}. Recreate the Service with the annotation", shared.id)
    } else if !own.is_empty() && reclaimed.provisioning_status == Status::Error {
        describe_failed(&reclaimed)
    } else {
        return read_trees(cloud, subject, [reclaimed].into_iter().chain(own)).await;
    };
    Ok(Found { reclaim_error: Some(reclaim_error), ..among_own(cloud, subject, own).await? })
}

async fn list_duplicates(
    cloud: &Cloud,
    subject: Subject<'_>,
    found: &Found,
) -> Result<Vec<(Uuid, Vec<String>)>, Error> {
    let mut others = named(cloud, subject.desired.names.name.clone()).await?;
    others.retain(|other| found.list_load_balancers().all(|own| own.id != other.id));
    let duplicates =
        others.iter().map(|other| (other.id, ownership::list_reclaim_keys(other, subject.cluster)));
    Ok(duplicates.filter(|(_, keys)| !keys.is_empty()).collect())
}

async fn among_own(cloud: &Cloud, subject: Subject<'_>, mut own: Vec<LoadBalancer>) -> Result<Found, Error> {
    let annotated = subject.service.annotated_id();
    let tags = own.iter().flat_map(|balancer| &balancer.tags);
    let replaced_ids: BTreeSet<_> = tags.filter_map(|tag| names::parse_replaced_id(tag)).collect();
    let mut vanished = None;
    // One that had failed before it was adopted could not be tagged.
    for &id in replaced_ids.iter().filter(|&&id| annotated.is_none_or(|annotated| annotated == id)) {
        if own.iter().all(|balancer| balancer.id != id) {
            match show(cloud, id).await? {
                Some(replaced) => own.push(replaced),
                None => vanished = Some(id),
            }
        }
    }
    own.sort_by_cached_key(|balancer| {
        let status = balancer.provisioning_status;
        let is_replaced = replaced_ids.contains(&balancer.id);
        // If both have failed, the one that was to be replaced may still carry traffic.
        let has_lower_priority = if status == Status::Error { !is_replaced } else { is_replaced };
        (
            status == Status::PendingDelete,
            status == Status::Error,
            status == Status::PendingCreate,
            has_lower_priority,
            Some(balancer.id) != annotated,
            balancer.created_at.clone(),
            balancer.id,
        )
    });
    // A load balancer that enters ERROR while it is being reclaimed must not be deleted as surplus.
    let is_failed_reclaimed = |balancer: &LoadBalancer, key: Uuid| {
        let is_reclaimed = balancer.id == key || balancer.tags.contains(&names::uid_tag(&key.to_string()));
        is_reclaimed && balancer.provisioning_status == Status::Error && !replaced_ids.contains(&balancer.id)
    };
    let key = subject.desired.reclaims.filter(|_| subject.service.wants_balancer && own.len() > 1);
    let failed =
        key.and_then(|key| own.extract_if(1.., |balancer| is_failed_reclaimed(balancer, key)).next());
    let reclaim_error = failed.map(|balancer| describe_failed(&balancer));
    Ok(Found { reclaim_error, vanished, ..read_trees(cloud, subject, own).await? })
}

fn describe_failed(balancer: &LoadBalancer) -> String {
    format!("load balancer {} is in ERROR. Ask the cloud's operator to fail it over", balancer.id)
}

/// The first of `balancers` is the one to use.
async fn read_trees(
    cloud: &Cloud,
    subject: Subject<'_>,
    balancers: impl IntoIterator<Item = LoadBalancer>,
) -> Result<Found, Error> {
    let names = &subject.desired.names;
    let mut balancers = balancers.into_iter();
    let Some(first) = balancers.next() else { return Ok(Found::default()) };
    let surplus: Vec<_> = balancers.filter(|balancer| tree::is_ours_alone(balancer, names)).collect();
    Ok(Found {
        tree: Some(Tree::read(cloud, first, names).await?),
        surplus: try_join_all(surplus.into_iter().map(|balancer| Tree::read(cloud, balancer, names))).await?,
        ..Found::default()
    })
}

async fn first_granted(
    cloud: &Cloud,
    subject: Subject<'_>,
    candidates: Vec<LoadBalancer>,
    mut found: Found,
) -> Result<Found, Error> {
    let Subject { service, desired, cluster, .. } = subject;
    for candidate in candidates {
        let (id, tree) = (candidate.id, Tree::read(cloud, candidate, &desired.names).await?);
        let subnets = read_subnets(cloud, subnets_in(&tree)).await?;
        match ownership::claim(&tree, service, desired, cluster, &subnets) {
            Claim::Granted => return Ok(Found { tree: Some(tree), obstacle: None, ..found }),
            // Another cluster's namesake is no reason not to build our own.
            Claim::Foreign(keys) if service.annotated_id() != Some(id) => found.duplicates.push((id, keys)),
            claim => found.obstacle = Some((id, claim)),
        }
    }
    Ok(found)
}

async fn show(cloud: &Cloud, id: Uuid) -> Result<Option<LoadBalancer>, Error> {
    Ok(cloud
        .show::<LoadBalancer>(id)
        .await?
        .filter(|balancer| balancer.provisioning_status != Status::Deleted))
}

async fn named(cloud: &Cloud, name: String) -> Result<Vec<LoadBalancer>, Error> {
    let mut listed = cloud.load_balancers_named(name).await?;
    listed.retain(|balancer| balancer.provisioning_status != Status::PendingDelete);
    Ok(listed)
}
