//! Asks the inventory what a decision about one Node needs.

use std::sync::Arc;

use futures::future::{join, try_join_all};
use uuid::Uuid;

use super::decide::Rules;
use super::matching::{self, Evidence, Finding};
use super::view::NodeView;
use crate::inventory::{Inquiry, Instance, Presence};
use crate::naming::{self, ProviderId};
use crate::openstack::Error;

/// More namesakes than this are not worth reading to break the tie.
const MAX_CANDIDATES: usize = 64;

/// `last_server` is the server that the previous lookup found.
pub async fn find(node: &NodeView, last_server: Option<Uuid>, inquiry: &Inquiry, rules: &Rules) -> Finding {
    let region = rules.config.region.as_deref();
    let outcome = match node.provider_id.as_deref().map(|text| ProviderId::parse(text, region)) {
        _ if node.unmanaged => Ok(Finding::Unmanaged),
        Some(ProviderId::Foreign) => {
            let result = Box::pin(resolve_foreign_node(node, last_server, inquiry, rules)).await;
            Ok(Finding::Foreign(Box::new(result.unwrap_or_else(Finding::Unknown))))
        }
        Some(ProviderId::Invalid) => Ok(Finding::InvalidProviderId),
        Some(ProviderId::Ours(id)) => by_provider_id(node, id, inquiry).await,
        None => Box::pin(without_provider_id(node, inquiry)).await,
    };
    outcome.unwrap_or_else(Finding::Unknown)
}

fn finding(id: Uuid, presence: Presence) -> Finding {
    match presence {
        Presence::Present(instance) => Finding::Server(instance),
        Presence::Deleted => Finding::Absent { id, evidence: Evidence::Deleted },
        Presence::NotFound(scope) => Finding::Absent { id, evidence: Evidence::NotFound(scope) },
    }
}

/// k3s, RKE2 and others set provider IDs of their own on OpenStack servers.
async fn resolve_foreign_node(
    node: &NodeView,
    last_server: Option<Uuid>,
    inquiry: &Inquiry,
    rules: &Rules,
) -> Result<Finding, Error> {
    let is_in_other_region = node.provider_id.as_deref().is_some_and(ProviderId::is_openstack);
    if is_in_other_region || !(rules.controllers.service || rules.controllers.route) {
        return Ok(Finding::Unmanaged);
    }
    if let Some(id) = node.system_uuid {
        match inquiry.lookup(id).await? {
            Presence::NotFound(_) => {}
            presence => return Ok(finding(id, presence)),
        }
    }
    // The inventory has this server in its cache, whereas each search by address is a request.
    if let Some(id) = last_server {
        match inquiry.lookup(id).await? {
            Presence::Present(instance) if !matching::shares_an_address(node, &instance) => {}
            Presence::NotFound(_) => {}
            presence => return Ok(finding(id, presence)),
        }
    }
    let ips: Vec<_> = node.reported_ips().take(MAX_CANDIDATES).collect();
    let mut ids = inquiry.find_by_address(&ips).await?;
    ids.truncate(MAX_CANDIDATES);
    Ok(matching::match_by_address(node, present(&ids, inquiry).await?))
}

async fn by_provider_id(node: &NodeView, id: Uuid, inquiry: &Inquiry) -> Result<Finding, Error> {
    let Some(machine) = node.system_uuid.filter(|&machine| machine != id) else {
        return Ok(finding(id, inquiry.lookup(id).await?));
    };
    let (claimed, machine) = Box::pin(join(inquiry.lookup(id), inquiry.lookup(machine))).await;
    match machine? {
        Presence::Present(machine) => Ok(Finding::Mismatch { claimed: id, machine }),
        _ => Ok(finding(id, claimed?)),
    }
}

async fn without_provider_id(node: &NodeView, inquiry: &Inquiry) -> Result<Finding, Error> {
    let seen = node.seen.as_ref().map(|seen| seen.server);
    if let Some(id) = node.system_uuid {
        match inquiry.lookup(id).await? {
            // On bare metal it is the hardware's UUID.
            Presence::NotFound(_) if seen != Some(id) => {}
            // The Node of a dead server is not the Node of its namesake.
            presence => return Ok(finding(id, presence)),
        }
    }
    let by_name = by_name(node, inquiry).await?;
    match (&by_name, seen) {
        (Finding::NoMatch { .. }, Some(id)) => Ok(match inquiry.lookup(id).await? {
            Presence::Present(_) => by_name,
            gone => finding(id, gone),
        }),
        _ => Ok(by_name),
    }
}

async fn by_name(node: &NodeView, inquiry: &Inquiry) -> Result<Finding, Error> {
    let exact = inquiry.named(&node.name).await?;
    if exact.len() > MAX_CANDIDATES {
        return Ok(Finding::Ambiguous(exact));
    }
    let exact = matching::by_display_name(node, present(&exact, inquiry).await?);
    match &exact {
        Finding::NoMatch { .. } => {}
        // A server that has the Node's address, under another spelling, is the better match.
        Finding::Server(instance) if matching::lacks_its_address(node, instance) => {}
        Finding::Ambiguous(_) if node.reported_ips().next().is_some() => {}
        _ => return Ok(exact),
    }
    let other = by_other_name(node, inquiry).await?;
    let is_better = matches!(other, Finding::Server(_)) || matches!(exact, Finding::NoMatch { .. });
    Ok(if is_better { other } else { exact })
}

async fn by_other_name(node: &NodeView, inquiry: &Inquiry) -> Result<Finding, Error> {
    let ips: Vec<_> = node.reported_ips().take(MAX_CANDIDATES).collect();
    let mut similar = inquiry.named_like(&node.name, &ips).await?;
    similar.extend(naming::id_in_name(&node.name).filter(|id| !similar.contains(id)));
    if similar.len() > MAX_CANDIDATES {
        return Ok(Finding::Ambiguous(similar));
    }
    Ok(matching::by_other_name(node, present(&similar, inquiry).await?))
}

/// One candidate that cannot be read leaves the whole question open.
async fn present(ids: &[Uuid], inquiry: &Inquiry) -> Result<Vec<Arc<Instance>>, Error> {
    let answers = try_join_all(ids.iter().map(|&id| inquiry.lookup(id))).await?;
    let alive = |presence| match presence {
        Presence::Present(instance) if instance.server.status != "SOFT_DELETED" => Some(instance),
        _ => None,
    };
    Ok(answers.into_iter().filter_map(alive).collect())
}

/// Whether what was found for one version of a Node is still the answer for a later one.
pub fn holds_for(observed: &NodeView, later: &NodeView, finding: &Finding) -> bool {
    let names_the_same = |text: &str| finding.server_id().is_some_and(|id| text.ends_with(&id.to_string()));
    let same_machine = (observed.system_uuid, observed.unmanaged) == (later.system_uuid, later.unmanaged);
    same_machine
        && match (&observed.provider_id, &later.provider_id) {
            (None, Some(set_since)) => names_the_same(set_since),
            // A match by name may have rested on these.
            (None, None) => {
                let found_by_uuid = finding.server_id().is_some_and(|id| Some(id) == later.system_uuid);
                let same_claims = observed.reported_ips().eq(later.reported_ips())
                    && (observed.is_waiting(), observed.readiness) == (later.is_waiting(), later.readiness);
                found_by_uuid
                    || same_claims
                    || matches!(finding, Finding::Server(instance) if matching::shares_an_address(later, instance))
            }
            (before, after) => {
                let may_be_matched_by_address = matches!(finding, Finding::Foreign(_));
                before == after
                    && (!may_be_matched_by_address || observed.reported_ips().eq(later.reported_ips()))
            }
        }
}
