//! Each Service's next steps, planned and not carried out.

use std::collections::{HashMap, HashSet};
use std::net::IpAddr;

use futures::future::join_all;
use serde::Serialize;
use uuid::Uuid;

use super::decode::PrunedService;
use super::desired::Desired;
use super::login::Login;
use super::observe::{Observer, Subject};
use super::ownership::Cluster;
use super::plan::plan;
use super::view::ServiceView;
use super::{Failure, write};
use crate::config::LoadBalancerConfig;
use crate::node::Machine;
use crate::openstack::{Cloud, Lane};
use crate::runtime::{api, watch};

#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Row {
    pub name: String,
    pub load_balancer: Option<Uuid>,
    /// Others may follow, once these are done.
    pub changes: Vec<String>,
    pub warnings: Vec<String>,
    pub problem: Option<String>,
    /// What upstream would undo.
    #[serde(skip)]
    pub not_portable: Vec<String>,
}

pub async fn survey(
    client: kube::Client,
    cloud: &Cloud,
    config: &LoadBalancerConfig,
    machines: &[Machine],
) -> Result<Vec<Row>, api::Error> {
    let mut views = Vec::new();
    let decode_errors = watch::list(client, |service: PrunedService| {
        views.extend(Some(service.view).filter(ServiceView::needs_us))
    })
    .await?;
    let services: HashMap<_, _> =
        views.iter().map(|service| (service.uid.clone(), service.wants_balancer)).collect();
    let pinned_ips = views.iter().filter_map(ServiceView::get_pinned_ip).collect();
    let reader = Observer::new(cloud.in_lane(Lane::LoadBalancers), config.clone());
    let rows = views.iter().map(async |service| {
        let name = format!("{}/{}", service.namespace, service.name);
        let row = row(&reader, &name, service, machines, &services, &pinned_ips).await;
        row.unwrap_or_else(|failure| Row { name, problem: Some(failure.to_string()), ..Row::default() })
    });
    let invalid_rows = decode_errors.into_iter().map(|error| Row { problem: Some(error), ..Row::default() });
    Ok(join_all(rows).await.into_iter().chain(invalid_rows).collect())
}

async fn row(
    reader: &Observer,
    name: &str,
    service: &ServiceView,
    machines: &[Machine],
    services: &HashMap<String, bool>,
    pinned_ips: &HashSet<IpAddr>,
) -> Result<Row, Failure> {
    let cloud = reader.cloud.pin().await?;
    let login = &Login::judge(cloud.pinned_scope(), machines);
    let desired = &Desired::new(service, &reader.config, machines);
    let subject = Subject {
        service,
        desired,
        cluster: Cluster { machines, services, pinned_ips, login },
        lists_duplicates: true,
    };
    let observed = Box::pin(reader.observe(&cloud, subject)).await?;
    let plan = plan(subject, &reader.config, &observed);
    let mut changes: Vec<_> = plan.draft.steps.into_iter().map(|step| step.summary).collect();
    if changes.is_empty()
        && plan
            .outcome
            .as_ref()
            .is_ok_and(|outcome| write::after(service, outcome, desired, &reader.config) != *service)
    {
        changes.push("update the Service's status and annotations".into());
    }
    Ok(Row {
        not_portable: desired
            .report
            .not_portable
            .iter()
            .map(|text| format!("Service {name}: {text}"))
            .collect(),
        name: name.into(),
        load_balancer: observed.found.tree.map(|tree| tree.balancer.id),
        changes,
        warnings: plan.draft.notices.into_iter().map(|notice| notice.message.into()).collect(),
        problem: plan.outcome.err().map(|failure| failure.to_string()),
    })
}
