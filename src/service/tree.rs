//! A load balancer with its parts, and which of them are a given Service's.

use futures::future::{OptionFuture, try_join, try_join_all};
use uuid::Uuid;

use super::names::{self, Names};
use super::view::{Port, ServiceView, Transport};
use crate::openstack::octavia::{L7Policy, Listener, LoadBalancer, Member, Monitor, Pool};
use crate::openstack::{Cloud, Error};

#[derive(Debug, Default)]
pub struct Tree {
    pub balancer: LoadBalancer,
    pub listeners: Vec<Listener>,
    /// Without those that a user made on a load balancer of their own.
    pub pools: Vec<FullPool>,
}

#[derive(Debug, Default)]
pub struct FullPool {
    pub pool: Pool,
    pub members: Vec<Member>,
    pub monitor: Option<Monitor>,
    /// An L7 policy that redirects to it. Octavia does not delete such a pool.
    pub redirecting_policy: Option<Uuid>,
}

/// Whether it was made for this very Service.
pub fn is_owned(balancer: &LoadBalancer, names: &Names) -> bool {
    names.is_mine(&balancer.name, balancer) || balancer.name == names.legacy()
}

/// Whether it was made for any Service, and so goes when the last one leaves it.
pub fn is_disposable(balancer: &LoadBalancer, names: &Names) -> bool {
    names::is_kubernetes(&balancer.name) || is_owned(balancer, names)
}

pub fn is_tagged(balancer: &LoadBalancer, names: &Names) -> bool {
    balancer.tags.iter().any(|tag| names.is_mine(tag, balancer))
}

/// How many other Services use it.
pub fn sharers(balancer: &LoadBalancer, names: &Names) -> usize {
    balancer.tags.iter().filter(|tag| names::is_kubernetes(tag) && !names.is_mine(tag, balancer)).count()
}

/// Whether it was made for this Service, and no other uses it.
pub fn is_ours_alone(balancer: &LoadBalancer, names: &Names) -> bool {
    is_owned(balancer, names) && sharers(balancer, names) == 0
}

/// TCP, HTTP and TLS listeners compete for the same port.
pub fn listens_on(listener: &Listener, port: Port) -> bool {
    (Transport::of(&listener.protocol), listener.protocol_port) == (port.transport, port.number)
}

/// Upstream sends one empty tag where it means none.
fn is_untagged(listener: &Listener) -> bool {
    listener.settings.tags.iter().all(String::is_empty)
}

impl Tree {
    pub async fn read(cloud: &Cloud, balancer: LoadBalancer, names: &Names) -> Result<Self, Error> {
        let (listeners, mut pools) = cloud.parts_of(&balancer).await?;
        let is_a_services = |pool: &Pool| {
            let mut fronts =
                listeners.iter().filter(|listener| listener.settings.default_pool_id == Some(pool.id));
            names.is_my_pool(&pool.settings.name)
                || fronts.any(|listener| listener.settings.tags.iter().any(|tag| names::is_kubernetes(tag)))
        };
        pools.retain(|pool| is_disposable(&balancer, names) || is_a_services(pool));
        let policy_ids: Vec<_> =
            listeners.iter().flat_map(|listener| &listener.l7policies).map(|policy| policy.id).collect();
        let policies = try_join_all(policy_ids.into_iter().map(|id| cloud.show::<L7Policy>(id))).await?;
        let policies: Vec<_> = policies.into_iter().flatten().collect();
        let pools =
            try_join_all(pools.into_iter().map(|pool| FullPool::read(cloud, pool, &policies))).await?;
        Ok(Self { balancer, listeners, pools })
    }

    pub fn own_listeners<'a>(
        &'a self,
        names: &'a Names,
        service: &'a ServiceView,
    ) -> impl Iterator<Item = &'a Listener> {
        self.listeners.iter().filter(|listener| self.is_own_listener(listener, names, service))
    }

    /// An operator's listener usually has no tags either, so an untagged one also needs a generated name. A port
    /// of the Service is enough only on a load balancer that has no tagged or generated listener.
    pub fn is_own_listener(&self, listener: &Listener, names: &Names, service: &ServiceView) -> bool {
        let has_own_tag =
            |listener: &Listener| listener.settings.tags.iter().any(|tag| names.is_mine(tag, &self.balancer));
        let has_generated_name =
            |listener: &Listener| names.is_generated_listener_name(&listener.settings.name, &self.balancer);
        if !is_untagged(listener) {
            return has_own_tag(listener);
        }
        let is_adopted_by_port = || {
            service.ports.iter().any(|&port| listens_on(listener, port))
                && !self.listeners.iter().any(|other| has_own_tag(other) || has_generated_name(other))
        };
        is_owned(&self.balancer, names) && (has_generated_name(listener) || is_adopted_by_port())
    }

    pub fn own_members<'a>(
        &'a self,
        names: &'a Names,
        service: &'a ServiceView,
    ) -> impl Iterator<Item = &'a Member> {
        self.own_listeners(names, service)
            .filter_map(|listener| self.pool_of(listener))
            .flat_map(|full| &full.members)
    }

    /// Describes a child resource that no controller created, and that deleting the load balancer would lose.
    pub fn find_foreign_child(&self, names: &Names, service: &ServiceView) -> Option<String> {
        let is_of_a_service = |listener: &Listener| {
            let is_sharers_tag = |tag: &String| names::is_kubernetes(tag) && self.balancer.tags.contains(tag);
            self.is_own_listener(listener, names, service)
                || listener.settings.tags.iter().any(is_sharers_tag)
                || (is_untagged(listener)
                    && names.is_generated_listener_name(&listener.settings.name, &self.balancer))
        };
        if let Some(listener) = self.listeners.iter().find(|listener| !is_of_a_service(listener)) {
            return Some(format!("listener {} ({:?})", listener.id, listener.settings.name));
        }
        let describe_foreign_pool = |FullPool { pool, .. }: &FullPool| {
            let is_foreign =
                !pool.settings.name.starts_with("pool_") && self.listeners_of(pool.id).next().is_none();
            is_foreign.then(|| format!("pool {} ({:?})", pool.id, pool.settings.name))
        };
        let foreign_setting = self.listeners.iter().find_map(|listener| self.find_foreign_setting(listener));
        foreign_setting.or_else(|| self.pools.iter().find_map(describe_foreign_pool))
    }

    /// Describes a policy or a certificate of `listener` or its pool that no Service can ask for.
    pub fn find_foreign_setting(&self, listener: &Listener) -> Option<String> {
        let id = listener.id;
        if let Some(policy) = listener.l7policies.first() {
            Some(format!("L7 policy {} on listener {id}", policy.id))
        } else if !listener.sni_container_refs.is_empty() {
            Some(format!("an SNI certificate on listener {id}"))
        } else if listener.client_ca_tls_container_ref.is_some() {
            Some(format!("a client CA certificate on listener {id}"))
        } else {
            self.pool_of(listener)?.find_foreign_setting()
        }
    }

    pub fn pool_of(&self, listener: &Listener) -> Option<&FullPool> {
        self.pools.iter().find(|full| Some(full.pool.id) == listener.settings.default_pool_id)
    }

    pub fn listeners_of(&self, pool: Uuid) -> impl Iterator<Item = &Listener> {
        self.listeners.iter().filter(move |listener| listener.settings.default_pool_id == Some(pool))
    }

    /// This Service's pools that no listener uses: not yet, or no longer.
    pub fn spare_pools<'a>(&'a self, names: &'a Names) -> impl Iterator<Item = &'a FullPool> {
        self.pools.iter().filter(|full| {
            names.is_my_pool(&full.pool.settings.name) && self.listeners_of(full.pool.id).next().is_none()
        })
    }
}

impl FullPool {
    /// Describes a certificate of the pool, or a policy that uses it. No Service can ask for either.
    pub fn find_foreign_setting(&self) -> Option<String> {
        let id = self.pool.id;
        if self.pool.tls_container_ref.is_some() || self.pool.ca_tls_container_ref.is_some() {
            return Some(format!("a certificate on pool {id}"));
        }
        self.redirecting_policy.map(|policy| format!("the redirect of L7 policy {policy} to pool {id}"))
    }

    async fn read(cloud: &Cloud, pool: Pool, policies: &[L7Policy]) -> Result<Self, Error> {
        let monitor =
            async { OptionFuture::from(pool.healthmonitor_id.map(|id| cloud.show(id))).await.transpose() };
        let (members, monitor) = try_join(cloud.members(pool.id), monitor).await?;
        let redirecting_policy =
            policies.iter().find(|policy| policy.redirect_pool_id == Some(pool.id)).map(|policy| policy.id);
        Ok(Self { pool, members, monitor: monitor.flatten(), redirecting_policy })
    }
}
