//! Whether the login is for the project and region that the cluster is in.
//!
//! Under any other, every list is empty, as if nothing were left of a Service.

use super::observe::Found;
use super::view::ServiceView;
use super::{Failure, refuse};
use crate::node::{Machine, Standing};
use crate::openstack::Scope;

const ADVICE: &str = "Check the project and region in cloud.conf";

#[derive(Clone, Debug, PartialEq)]
pub enum Login {
    /// A Node's server was seen under it.
    Right,
    /// The Nodes' servers were seen only under another.
    Wrong(Scope),
    /// No Node's server was ever seen.
    Unconfirmed,
    NoNodes,
}

impl Login {
    pub fn judge(scope: Option<&Scope>, machines: &[Machine]) -> Self {
        let seen = || machines.iter().filter_map(Machine::last_scope);
        let is_unconfirmed = |it: &Machine| {
            matches!(it.standing, Standing::Unread | Standing::Unconfirmed | Standing::External)
        };
        match seen().next() {
            Some(_) if seen().any(|seen| Some(&seen) == scope) => Self::Right,
            Some(elsewhere) => Self::Wrong(elsewhere),
            None if machines.iter().any(is_unconfirmed) => Self::Unconfirmed,
            None => Self::NoNodes,
        }
    }

    /// Fails if no load balancer was found, and that may be for looking in the wrong place.
    pub fn vouch_for(&self, found: &Found, service: &ServiceView) -> Result<(), Failure> {
        let was_served = !service.ingress.is_empty();
        match self {
            _ if found.tree.is_some() => Ok(()),
            // The Nodes cannot tell, since an administrator's login sees their servers from any project.
            _ if let Some((id, project)) = &found.stranded => refuse(format!(
                "its load balancer {id} is in project {project:.64}, which this login is not for. \
                 {ADVICE}, or delete that load balancer"
            )),
            Self::Wrong(home) => refuse(format!(
                "this login is not for {home}, where the Nodes' servers were last seen. {ADVICE}"
            )),
            Self::Unconfirmed | Self::NoNodes if was_served && found.is_hidden => refuse(format!(
                "the load balancer is in another project, and no Node's server can be found. {ADVICE}"
            )),
            Self::Unconfirmed if was_served && !found.is_placement_visible => refuse(format!(
                "neither the load balancer nor any Node's server can be found. {ADVICE}. If the Nodes are not \
                 servers of this project, set subnet-id"
            )),
            _ => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::LoadBalancerIngress;

    use super::*;

    #[test]
    fn with_no_word_from_the_nodes_only_a_service_that_was_served_waits() {
        for (login, was_served, is_hidden, waits) in [
            (Login::Right, true, true, false),
            (Login::Unconfirmed, true, false, true),
            (Login::Unconfirmed, false, true, false),
            (Login::NoNodes, true, true, true),
            (Login::NoNodes, true, false, false),
            (Login::NoNodes, false, true, false),
        ] {
            let ingress = Vec::from_iter(was_served.then(LoadBalancerIngress::default));
            let service = ServiceView { ingress, ..ServiceView::default() };
            let verdict = login.vouch_for(&Found { is_hidden, ..Found::default() }, &service);
            assert_eq!(verdict.is_err(), waits, "{login:?} {was_served} {is_hidden}");
        }
    }
}
