//! Notices what others have done to any load balancer or floating IP, from two lists for all Services.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{Instant, sleep};
use uuid::Uuid;

use super::observe::Observed;
use crate::openstack::octavia::LoadBalancer;
use crate::openstack::{Cloud, Error, FloatingIp};

/// How a sync left things.
pub struct Watchpoint {
    balancer: Option<LoadBalancer>,
    floating_ip: Option<Uuid>,
    read: Instant,
}

pub struct Overview {
    balancers: HashMap<Uuid, LoadBalancer>,
    /// By port.
    floating_ips: HashMap<Uuid, Uuid>,
    read: Instant,
}

impl Watchpoint {
    pub fn of(observed: &Observed, read: Instant) -> Self {
        let balancer = observed.found.tree.as_ref().map(|tree| tree.balancer.clone());
        let floating_ip = balancer.as_ref().and_then(|balancer| observed.exposure.on(balancer));
        Self { balancer, floating_ip: floating_ip.map(|it| it.floating.id), read }
    }

    /// Only a hint, on which the Service's own parts are read.
    pub fn has_drifted(&self, overview: &Overview) -> bool {
        self.balancer.as_ref().filter(|_| overview.read > self.read).is_some_and(|balancer| {
            let floating_ip =
                balancer.floating_port().and_then(|port| overview.floating_ips.get(&port).copied());
            overview.balancers.get(&balancer.id) != Some(balancer) || floating_ip != self.floating_ip
        })
    }
}

/// Asks nothing while no Service is listening.
pub async fn poll(cloud: &Cloud, period: Duration, overviews: &watch::Sender<Option<Arc<Overview>>>) -> ! {
    loop {
        sleep(period).await;
        if overviews.receiver_count() > 0 {
            match overview(cloud).await {
                Ok(overview) => _ = overviews.send_replace(Some(overview.into())),
                Err(error) => tracing::debug!(%error, "cannot look for changes to load balancers"),
            }
        }
    }
}

async fn overview(cloud: &Cloud) -> Result<Overview, Error> {
    let read = Instant::now();
    let balancers = cloud.load_balancers().await?;
    let ports: Vec<_> = balancers.iter().filter_map(LoadBalancer::floating_port).collect();
    let floating_ips: Vec<FloatingIp> = cloud.floating_ips("port_id", &ports).await?;
    Ok(Overview {
        balancers: balancers.into_iter().map(|balancer| (balancer.id, balancer)).collect(),
        floating_ips: floating_ips.into_iter().filter_map(|it| Some((it.port_id?, it.id))).collect(),
        read,
    })
}
