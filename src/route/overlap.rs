//! Decides which Node is routed when the pod CIDRs of several overlap. The API server does not prevent that.

use std::collections::BTreeMap;
use std::net::IpAddr;

use ipnet::IpNet;
use jiff::Timestamp;

/// One pod CIDR of one Node.
pub struct CidrClaim {
    pub host_index: usize,
    pub cidr: IpNet,
    pub is_routed: bool,
    pub created: Timestamp,
}

/// Returns each claim that gets no route, with the index of the host that it overlaps. A Node that is already
/// routed has precedence, and then the older one.
pub fn find_conflicts(mut claims: Vec<CidrClaim>) -> BTreeMap<(usize, IpNet), usize> {
    claims.sort_by_key(|claim| (!claim.is_routed, claim.created, claim.host_index));
    // By first address. These do not overlap.
    let mut granted = BTreeMap::<IpAddr, &CidrClaim>::new();
    let mut conflicts = BTreeMap::new();
    for claim in &claims {
        let nearest = granted.range(..=claim.cidr.broadcast()).next_back().map(|(_, other)| *other);
        match nearest.filter(|other| other.cidr.broadcast() >= claim.cidr.network()) {
            None => _ = granted.insert(claim.cidr.network(), claim),
            // The longer prefix wins on the router, so two such routes do not split any traffic.
            Some(other) if claim.is_routed && other.cidr != claim.cidr => {}
            Some(other) => _ = conflicts.insert((claim.host_index, claim.cidr), other.host_index),
        }
    }
    conflicts
}
