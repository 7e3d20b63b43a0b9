//! A Service, cut down to what its load balancer depends on.

use std::collections::BTreeMap;
use std::net::IpAddr;

use k8s_openapi::api::core::v1::LoadBalancerIngress;
use uuid::Uuid;

use super::annotations;

pub const FINALIZER: &str = "service.kubernetes.io/load-balancer-cleanup";

#[derive(Clone, Debug, Default, PartialEq)]
#[expect(clippy::struct_excessive_bools, reason = "they are independent facts")]
pub struct ServiceView {
    pub namespace: String,
    pub name: String,
    pub uid: String,
    /// False once it is being deleted, or is of another type.
    pub wants_balancer: bool,
    pub has_finalizer: bool,
    pub is_gone: bool,
    /// Only those that may be meant for us.
    pub annotations: BTreeMap<String, String>,
    pub ports: Vec<Port>,
    pub families: Vec<Family>,
    pub source_ranges: Vec<String>,
    pub requested_ip: Option<String>,
    pub is_sticky: bool,
    /// `externalTrafficPolicy: Local`.
    pub is_local: bool,
    pub health_port: Option<u16>,
    pub ingress: Vec<LoadBalancerIngress>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(clippy::struct_field_names, reason = "it is the name in Kubernetes")]
pub struct Port {
    pub transport: Transport,
    pub number: u16,
    pub node_port: Option<u16>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::Display, strum::IntoStaticStr)]
#[strum(serialize_all = "UPPERCASE")]
pub enum Transport {
    Tcp,
    Udp,
    Sctp,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::Display)]
pub enum Family {
    IPv4,
    IPv6,
}

impl Transport {
    /// Of a Service's port, or under one of Octavia's protocols.
    pub fn of(protocol: &str) -> Self {
        match protocol {
            "UDP" => Self::Udp,
            "SCTP" => Self::Sctp,
            _ => Self::Tcp,
        }
    }
}

impl Family {
    pub fn of(ip: IpAddr) -> Self {
        if ip.is_ipv4() { Self::IPv4 } else { Self::IPv6 }
    }

    pub fn everyone(self) -> ipnet::IpNet {
        match self {
            Self::IPv4 => ipnet::Ipv4Net::default().into(),
            Self::IPv6 => ipnet::Ipv6Net::default().into(),
        }
    }
}

impl ServiceView {
    pub fn needs_us(&self) -> bool {
        self.wants_balancer || self.has_finalizer
    }

    /// The address that `spec.loadBalancerIP` names, while the Service wants a load balancer.
    pub fn get_pinned_ip(&self) -> Option<IpAddr> {
        self.requested_ip.as_ref().filter(|_| self.wants_balancer)?.parse().ok()
    }

    pub fn annotation(&self, key: &str) -> Option<&str> {
        self.annotations.get(key).map(String::as_str).filter(|value| !value.is_empty())
    }

    pub fn annotated_id(&self) -> Option<Uuid> {
        self.annotation(annotations::ID)?.parse().ok()
    }

    /// The addresses that this very Service has been given. A copy has its annotations, but not its status.
    pub fn published(&self) -> Vec<IpAddr> {
        let addresses = self
            .ingress
            .iter()
            .filter_map(|entry| entry.ip.as_deref().or(self.annotation(annotations::ADDRESS)));
        addresses.filter_map(|ip| ip.parse().ok()).collect()
    }
}
