//! Carries out a plan. What fails holds up nothing that does not depend on it.

use std::collections::{BTreeMap, BTreeSet};

use futures::future::join_all;
use ipnet::IpNet;
use serde_json::json;
use uuid::Uuid;

use super::plan::{Observed, Plan};
use crate::openstack::{AddressPair, Cloud, Error, PortAccess, Route, Router, Write};

#[derive(Default)]
pub struct Failures {
    /// Pod CIDRs that lack their route or their pair.
    pub unrouted: BTreeMap<IpNet, Error>,
    /// Of a write that no traffic waits for.
    pub left_over: Option<Error>,
    /// Ports whose cluster tag is to be written again.
    pub untagged_ports: BTreeSet<Uuid>,
}

pub async fn apply(cloud: &Cloud, plan: &Plan, observed: &Observed, mark: &str) -> Failures {
    if let Some((_, error)) = write_tags(cloud, &plan.mark, mark, true).await.pop() {
        tracing::debug!(%error, "cannot mark the port of a deleted Node");
    }
    let not_withdrawn = edit_pairs(cloud, observed, &plan.withdraw, false).await;

    let mut writer = RouterWriter {
        cloud,
        router: observed.router.clone(),
        is_atomic: observed.features.atomic_routes,
        is_stale: false,
    };
    // A route waits for its pair, unless that can never go or another Node needs the destination.
    let waits = |route: &Route| {
        not_withdrawn.get(&route.destination).is_some_and(|error| !error.is_rejection())
            && plan.add.iter().all(|new| new.destination != route.destination)
    };
    let remove: Vec<_> = plan.remove.iter().copied().filter(|route| !waits(route)).collect();
    let mut failures = writer.change(&remove, &plan.add).await;
    failures.left_over = failures.left_over.or(not_withdrawn.into_values().next());

    let mut allow = plan.allow.clone();
    for cidrs in allow.values_mut() {
        cidrs.retain(|cidr| !failures.unrouted.contains_key(cidr));
    }
    for (cidr, error) in edit_pairs(cloud, observed, &allow, true).await {
        let ports = allow
            .iter()
            .filter(|(_, cidrs)| cidrs.contains(&cidr))
            .filter_map(|(id, _)| observed.ports.get(id));
        let mut pairs = ports.flat_map(|port| &port.allowed_address_pairs).filter_map(AddressPair::cidr);
        // The traffic passes meanwhile if the port has a wider pair.
        if pairs.any(|wider| wider.contains(&cidr)) {
            failures.left_over.get_or_insert(error);
        } else {
            failures.unrouted.insert(cidr, error);
        }
    }
    if failures.left_over.is_none() {
        let cluster_tag = observed.cluster_tag.as_deref().unwrap_or_default();
        let mut errors = write_tags(cloud, &plan.unmark, mark, false).await;
        let untag_errors = write_tags(cloud, &plan.untag, cluster_tag, false).await;
        errors.extend(untag_errors.into_iter().filter(|(_, error)| !error.is_rejection()));
        failures.left_over = errors.pop().map(|(_, error)| error);
    }
    // Last, because a tag raises the port's revision, and no traffic waits for it.
    if let Some(cluster_tag) = &observed.cluster_tag {
        let errors = write_tags(cloud, &plan.tag, cluster_tag, true).await;
        let (mut rejected, transient): (Vec<_>, Vec<_>) =
            errors.into_iter().partition(|(_, error)| error.is_rejection());
        if let Some((port, error)) = rejected.pop() {
            tracing::warn!(%port, %error, "cannot tag the port; its route stays if its Node is deleted while no replica leads");
        }
        for (port, error) in transient {
            failures.untagged_ports.insert(port);
            failures.left_over.get_or_insert(error);
        }
    }
    failures
}

/// Adds `tag` to `ports` if `is_desired`, and otherwise removes it. Returns the failed writes.
async fn write_tags(
    cloud: &Cloud,
    ports: &BTreeSet<Uuid>,
    tag: &str,
    is_desired: bool,
) -> Vec<(Uuid, Error)> {
    let writes: Vec<_> = ports.iter().map(|&port| Write::port_tag(port, tag, is_desired)).collect();
    let results = join_all(writes.iter().map(|write| cloud.write(write))).await;
    ports.iter().zip(results).filter_map(|(&port, result)| Some((port, result.err()?))).collect()
}

/// Returns the CIDRs for which it failed.
async fn edit_pairs(
    cloud: &Cloud,
    observed: &Observed,
    changes: &BTreeMap<Uuid, Vec<IpNet>>,
    are_wanted: bool,
) -> BTreeMap<IpNet, Error> {
    let edits = changes.iter().filter_map(|(id, cidrs)| {
        let edit = move |port: &PortAccess| {
            let mut pairs = port.allowed_address_pairs.clone();
            if are_wanted {
                let missing =
                    cidrs.iter().filter(|&&cidr| port.port_security_enabled && !port.has_pair(cidr));
                pairs.extend(
                    missing.map(|cidr| AddressPair { ip_address: cidr.to_string(), mac_address: None }),
                );
            } else {
                pairs.retain(|pair| !pair.cidr().is_some_and(|cidr| cidrs.contains(&cidr)));
            }
            (pairs != port.allowed_address_pairs).then(|| json!({"allowed_address_pairs": pairs}))
        };
        let port = observed.ports.get(id)?.clone();
        Some(async move { Box::pin(cloud.edit_port(port, edit)).await.err().map(|error| (cidrs, error)) })
    });
    let failed = join_all(edits.collect::<Vec<_>>()).await.into_iter().flatten();
    failed.flat_map(|(cidrs, error)| cidrs.iter().map(move |&cidr| (cidr, error.clone()))).collect()
}

struct RouterWriter<'a> {
    cloud: &'a Cloud,
    router: Router,
    is_atomic: bool,
    is_stale: bool,
}

impl RouterWriter<'_> {
    const ATTEMPTS: usize = 5;

    /// Neutron refuses a whole write for one bad route or one too many, so a refused one is halved.
    async fn change(&mut self, remove: &[Route], add: &[Route]) -> Failures {
        let mut failures = Failures::default();
        let mut writes =
            if self.is_atomic { vec![(&[][..], add), (remove, &[])] } else { vec![(remove, add)] };
        let mut lasting: Option<Error> = None;
        while let Some((remove, add)) = writes.pop() {
            let outcome = match &lasting {
                Some(error) => Err(error.clone()),
                None => self.write(remove, add).await,
            };
            let Err(error) = outcome else { continue };
            let may_be_one_routes_fault =
                lasting.is_none() && error.is_rejection() && !error.is_forbidden() && !error.is_overtaken();
            if may_be_one_routes_fault && !remove.is_empty() && !add.is_empty() {
                writes.extend([(&[][..], add), (remove, &[])]);
            } else if may_be_one_routes_fault && add.len() > 1 {
                let (first, second) = add.split_at(add.len() / 2);
                writes.extend([(remove, second), (remove, first)]);
            } else if error.is_request_too_large() && self.is_atomic && remove.len() > 1 {
                let (first, second) = remove.split_at(remove.len() / 2);
                writes.extend([(second, add), (first, add)]);
            } else {
                failures.unrouted.extend(add.iter().map(|route| (route.destination, error.clone())));
                failures.left_over = failures.left_over.or((!remove.is_empty()).then(|| error.clone()));
                lasting = (!may_be_one_routes_fault || error.is_router_full()).then_some(error);
            }
        }
        failures
    }

    async fn write(&mut self, remove: &[Route], add: &[Route]) -> Result<(), Error> {
        match (remove, add) {
            ([], []) => return Ok(()),
            ([], _) if self.is_atomic => self.cloud.write(&self.router.add_routes(add)).await?,
            _ if self.is_atomic => self.cloud.write(&self.router.remove_routes(remove)).await?,
            _ => self.rewrite(remove, add).await?,
        }
        for route in remove {
            tracing::info!(%route, "removed a route");
        }
        for route in add {
            tracing::info!(%route, "added a route");
        }
        Ok(())
    }

    async fn rewrite(&mut self, remove: &[Route], add: &[Route]) -> Result<(), Error> {
        let mut attempts = 0;
        loop {
            if std::mem::take(&mut self.is_stale)
                && let Some(router) = self.cloud.show(self.router.id).await?
            {
                self.router = router;
            }
            let outcome = self.cloud.write(&self.router.rewrite_routes(remove, add)).await;
            let is_overtaken = outcome.as_ref().is_err_and(Error::is_overtaken);
            (attempts, self.is_stale) = (attempts + 1, outcome.is_ok() || is_overtaken);
            if !is_overtaken || attempts == Self::ATTEMPTS {
                return outcome;
            }
        }
    }
}
