//! Compares the project's unfiltered lists with what is known, a page at a time so as to keep none.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use uuid::Uuid;

use super::Instance;
use crate::openstack::{Cloud, Error, Port, Span};

const PAGE_SIZE: usize = 1000;

/// The servers whose ports or floating IPs differ, or `None` if the project has more than `limit` of either.
pub async fn in_whole_project(
    cloud: &Cloud,
    instances: &[Arc<Instance>],
    limit: usize,
) -> Result<Option<HashSet<Uuid>>, Error> {
    let nics =
        || instances.iter().flat_map(|instance| instance.wiring.nics.iter().map(|nic| (instance.id(), nic)));
    let ours: HashSet<_> = instances.iter().map(|instance| instance.id()).collect();
    let mut unseen: HashMap<_, _> = nics().map(|(server, nic)| (nic.port.id, (server, nic))).collect();
    let (mut rewired, mut listed, mut after) = (HashSet::new(), 0, None);
    loop {
        let page = cloud.page::<Port>(Span { after, limit: Some(PAGE_SIZE.min(limit - listed)) }).await?;
        (listed, after) = (listed + page.items.len(), page.items.last().map(|port| port.id));
        for port in page.items {
            match unseen.remove(&port.id) {
                Some((_, nic)) if nic.port == port => {}
                known => rewired.extend(
                    known
                        .map(|(server, _)| server)
                        .into_iter()
                        .chain(port.server)
                        .filter(|id| ours.contains(id)),
                ),
            }
        }
        match (page.complete, after) {
            // Neutron lists no port at all when it is broken, or all are another project's.
            (true, _) if listed == 0 => return Ok(Some(rewired)),
            (true, _) => break,
            (false, Some(_)) if listed < limit => {}
            (false, _) => return Ok(None),
        }
    }
    // A subport may be another project's, and its parent shows when it goes.
    rewired.extend(unseen.into_values().filter(|(_, nic)| nic.parent.is_none()).map(|(server, _)| server));

    let Some(floating) = cloud.all_floating_ips(limit).await? else { return Ok(None) };
    let floating: BTreeSet<_> = floating.iter().map(|floating| (floating.port_id, floating.ip)).collect();
    for (server, nic) in nics().filter(|(_, nic)| nic.parent.is_none()) {
        let port = Some(nic.port.id);
        let shown =
            floating.range((port, [0; 4].into())..).take_while(|(on, _)| *on == port).map(|(_, ip)| *ip);
        rewired.extend((!shown.eq(nic.floating.iter().map(|floating| floating.ip))).then_some(server));
    }
    Ok(Some(rewired))
}
