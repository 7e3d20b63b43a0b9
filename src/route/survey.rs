//! One pass, planned and not carried out.

use serde::Serialize;

use super::observe::Observer;
use super::plan::{Memory, Obstacle, Situation};
use super::{Error, hosts};
use crate::config::RouteConfig;
use crate::node::Machine;
use crate::openstack::Cloud;

#[derive(Debug, Default, Serialize)]
pub struct Survey {
    pub changes: Vec<String>,
    pub problems: Vec<String>,
    /// Routes that overlap the cluster's CIDRs, and would stay.
    pub foreign: Vec<String>,
}

pub async fn survey(
    client: kube::Client,
    cloud: &Cloud,
    config: &RouteConfig,
    machines: &[Machine],
) -> Result<Survey, Error> {
    let (hosts, memory) = (hosts::of(machines), Memory::new());
    let observed = Observer::new(cloud.clone(), client, config.clone()).observe(&hosts, &memory).await?;
    let plan = Situation { config, hosts: &hosts, memory: &memory, observed: &observed }.plan();
    let mut survey =
        Survey { foreign: plan.foreign.iter().map(ToString::to_string).collect(), ..Survey::default() };
    for (verb, routes, pairs) in [("remove", &plan.remove, &plan.withdraw), ("add", &plan.add, &plan.allow)] {
        survey.changes.extend(routes.iter().map(|route| format!("{verb} the route {route}")));
        for (port, cidrs) in pairs {
            survey
                .changes
                .extend(cidrs.iter().map(|cidr| format!("{verb} the address pair {cidr} on port {port}")));
        }
    }
    for pods in plan.pods {
        // Such a route works, but the next Node would get none.
        let obstacle = pods.way.err().or((!config.contains(pods.cidr)).then_some(Obstacle::Outside));
        let problem = hosts
            .get(pods.host)
            .zip(obstacle)
            .map(|(host, obstacle)| format!("{} of {}: {obstacle}", pods.cidr, host.name));
        survey.problems.extend(problem);
    }
    Ok(survey)
}
