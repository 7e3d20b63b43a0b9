//! The settings of the route controller.

use std::time::Duration;

use ipnet::IpNet;
use uuid::Uuid;

use super::Report;
use super::flags::Flags;
use super::settings::{Settings, id};

#[derive(Clone, Debug, Default)]
pub struct RouteConfig {
    pub router: Uuid,
    pub cluster_cidrs: Vec<IpNet>,
    /// How often the router is read when no Node has changed.
    pub period: Duration,
}

impl RouteConfig {
    /// `None` where there is no router to manage, which is the usual case.
    pub(super) fn read(settings: &Settings, flags: &Flags, report: &mut Report) -> Option<Self> {
        let setting = settings.get("router-id")?;
        let router = report.defer_errors(|report| setting.parse(report, id));
        let cluster_cidrs = report.accept("--cluster-cidr", cluster_cidrs(&flags.cluster_cidr));
        Some(Self {
            router: router?,
            cluster_cidrs: cluster_cidrs?,
            period: flags.route_reconciliation_period * 6,
        })
    }

    pub fn contains(&self, cidr: IpNet) -> bool {
        self.cluster_cidrs.iter().any(|cluster| cluster.contains(&cidr))
    }

    pub fn overlaps(&self, cidr: IpNet) -> bool {
        self.contains(cidr) || self.cluster_cidrs.iter().any(|cluster| cidr.contains(cluster))
    }
}

fn cluster_cidrs(text: &str) -> Result<Vec<IpNet>, String> {
    if text.is_empty() {
        return Err(
            "is needed with `router-id`; give the pods' CIDRs, or --configure-cloud-routes=false".into()
        );
    }
    let cidrs: Result<Vec<IpNet>, _> = text.split(',').map(|cidr| cidr.trim().parse()).collect();
    match cidrs.as_deref() {
        Ok(cidrs @ ([_] | [IpNet::V4(_), IpNet::V6(_)] | [IpNet::V6(_), IpNet::V4(_)])) => {
            Ok(cidrs.iter().map(IpNet::trunc).collect())
        }
        _ => Err(format!("{text:?} is not one CIDR, or one of each family with a comma between")),
    }
}
