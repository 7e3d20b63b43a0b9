//! A Node's addresses, from its server's.

use std::net::IpAddr;

use ipnet::IpNet;
use uuid::Uuid;

use super::view::{Address, NodeView};
use crate::config::{Networking, Networks};
use crate::inventory::Instance;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Problem {
    #[error("the kubelet's --node-ip, {0:?}, is not one IP address or one of each family")]
    Unreadable(String),
    #[error("the kubelet's --node-ip, {ip}, is not among the server's addresses ({}). Correct it and restart the kubelet", list(.offered))]
    NotOnServer { ip: IpAddr, offered: Vec<Address> },
    #[error(
        "the [Networking] section of cloud.conf excludes {0}, which is the kubelet's --node-ip. Correct one of the two"
    )]
    Excluded(IpAddr),
    #[error(
        "the [Networking] section of cloud.conf leaves none of the server's addresses, which are on the networks {0:?}. Name one of them there"
    )]
    NoneLeft(Vec<String>),
}

fn list(addresses: &[Address]) -> String {
    let ips: Vec<_> =
        addresses.iter().filter(|item| item.ip().is_some()).map(|item| item.address.as_str()).collect();
    if ips.is_empty() { "it has none".into() } else { ips.join(", ") }
}

/// One port's addresses, from Neutron where it shows them and otherwise from Nova.
#[derive(Default)]
struct Attachment<'a> {
    /// Nova's name for the network, then Neutron's. They differ for a while after a rename.
    network_names: Vec<&'a str>,
    network_id: Option<Uuid>,
    fixed: Vec<IpAddr>,
    floating: Vec<IpAddr>,
    is_subport: bool,
}

impl Attachment<'_> {
    fn is_on(&self, networks: &Networks) -> bool {
        networks.names.iter().any(|name| self.network_names.contains(&name.as_str()))
            || self.network_id.is_some_and(|id| networks.ids.contains(&id))
    }
}

/// The list that the Node should have. `None` means that the cloud shows nothing to go by.
pub fn desired(
    node: &NodeView,
    instance: &Instance,
    networking: &Networking,
) -> Result<Option<Vec<Address>>, Problem> {
    let attachments = attachments(instance);
    let offered = offered(&attachments, instance, networking);
    // Sorting can change which address leads, so this is repeated to leave the next pass nothing to do.
    let arranged =
        |present: &[Address]| sorted(keep_leaders(offered.clone(), present), &networking.sort_order);
    let mut addresses = arranged(&arranged(&node.addresses));
    if !addresses.iter().any(|item| item.kind == Address::HOSTNAME) {
        node.addresses
            .iter()
            .filter(|item| item.kind == Address::HOSTNAME)
            .for_each(|item| add(&mut addresses, item.clone()));
    }
    if let Some(provided) = &node.provided_ip {
        addresses = led_by_kubelet(addresses, provided, instance)?;
    }
    if !addresses.iter().any(|item| item.kind != Address::HOSTNAME) {
        let networks = networks(instance);
        return if networks.is_empty() { Ok(None) } else { Err(Problem::NoneLeft(networks)) };
    }
    let would_remove = || node.addresses.iter().any(|item| item.ip().is_some() && !addresses.contains(item));
    Ok(if instance.wiring.unconfirmed && !node.is_waiting() && would_remove() {
        None
    } else {
        Some(addresses)
    })
}

/// The names of those on which it has a fixed address.
pub fn networks(instance: &Instance) -> Vec<String> {
    let wired = attachments(instance).into_iter().filter(|at| !at.fixed.is_empty());
    let mut names: Vec<_> = wired.filter_map(|at| at.network_names.last().map(ToString::to_string)).collect();
    names.dedup();
    names
}

/// In the order of attachment, which only Nova knows, and with subports last.
fn attachments(instance: &Instance) -> Vec<Attachment<'_>> {
    let cached = &instance.server.addresses;
    let nics = instance.nics_as_attached();

    let mut found: Vec<(&str, Attachment<'_>)> = Vec::new();
    for entry in cached {
        let same = |(mac, at): &&mut (&str, Attachment<'_>)| {
            *mac == entry.mac && at.network_names == [entry.network.as_str()]
        };
        if !found.iter_mut().any(|item| same(&item)) {
            found.push((
                &entry.mac,
                Attachment { network_names: vec![&entry.network], ..Attachment::default() },
            ));
        }
        if let Some((_, attachment)) = found.iter_mut().find(same) {
            if entry.floating { &mut attachment.floating } else { &mut attachment.fixed }.push(entry.ip);
        }
    }
    let subports = nics.iter().flat_map(|parent| &parent.port.subports);
    let subports: Vec<_> =
        subports.filter_map(|id| instance.wiring.nics.iter().find(|nic| nic.port.id == *id)).collect();
    for nic in nics.into_iter().chain(subports) {
        let fixed: Vec<_> = nic.port.fixed_ips.iter().map(|fixed| fixed.ip).collect();
        // A MAC is unique only within a network, and a subport may share its parent's.
        let is_this_port = |(mac, at): &(&str, Attachment<'_>)| {
            let agrees = at.fixed.iter().any(|ip| fixed.contains(ip))
                || at.network_names.contains(&nic.network.name.as_str());
            nic.parent.is_none()
                && at.network_id.is_none()
                && mac.eq_ignore_ascii_case(&nic.port.mac)
                && agrees
        };
        let position = found.iter().position(is_this_port).unwrap_or_else(|| {
            found.push((
                &nic.port.mac,
                Attachment { is_subport: nic.parent.is_some(), ..Attachment::default() },
            ));
            found.len() - 1
        });
        if let Some((_, attachment)) = found.get_mut(position) {
            attachment.network_names.extend(Some(nic.network.name.as_str()).filter(|name| !name.is_empty()));
            attachment.network_id = Some(nic.port.network_id);
            attachment.fixed = fixed;
            attachment.floating.extend(nic.floating.iter().map(|floating| floating.ip));
        }
    }
    for (_, attachment) in &mut found {
        // This puts IPv4 first.
        attachment.fixed.sort_unstable();
        attachment.floating.sort_unstable();
    }
    found.into_iter().map(|(_, attachment)| attachment).collect()
}

/// Upstream's list, which this follows step by step so that a swap moves no address.
fn offered(attachments: &[Attachment<'_>], instance: &Instance, networking: &Networking) -> Vec<Address> {
    let server = &instance.server;
    let usable = |ip: &IpAddr| {
        (ip.is_ipv4() || !networking.ipv6_disabled)
            && !networking.excluded.iter().any(|cidr| cidr.contains(ip))
    };
    let mut list = Vec::new();
    for ip in attachments.iter().filter(|at| !at.is_subport).flat_map(|at| &at.fixed).filter(|ip| usable(ip))
    {
        add(&mut list, Address::new(Address::INTERNAL, ip));
    }
    for ip in [server.access_ipv4, server.access_ipv6].into_iter().flatten().filter(usable) {
        add(&mut list, Address::new(Address::EXTERNAL, ip));
    }
    list.extend(
        server
            .metadata("hostname")
            .filter(|name| !name.is_empty())
            .map(|name| Address::new(Address::HOSTNAME, name)),
    );

    let mut by_network: Vec<_> = attachments.iter().collect();
    by_network.sort_by_key(|attachment| attachment.network_names.first());
    for attachment in by_network {
        let public = attachment.is_on(&networking.public);
        let internal = !public && (networking.internal.is_empty() || attachment.is_on(&networking.internal));
        for ip in attachment.fixed.iter().filter(|ip| usable(ip)) {
            if !internal {
                list.retain(|item| item.ip() != Some(*ip));
            }
            if internal || public {
                add(&mut list, Address::new(if public { Address::EXTERNAL } else { Address::INTERNAL }, ip));
            }
        }
        for ip in attachment.floating.iter().filter(|ip| usable(ip)) {
            add(&mut list, Address::new(Address::EXTERNAL, ip));
        }
    }
    list
}

fn add(list: &mut Vec<Address>, item: Address) {
    if !list.contains(&item) {
        list.push(item);
    }
}

/// The first InternalIP of each family is the address that pods and the API server use.
fn keep_leaders(mut list: Vec<Address>, present: &[Address]) -> Vec<Address> {
    let internal = |item: &Address| item.ip().filter(|_| item.kind == Address::INTERNAL);
    let Some(first) = present.iter().find_map(internal) else { return list };
    let other_family = present.iter().filter_map(internal).find(|ip| ip.is_ipv4() != first.is_ipv4());
    for leader in other_family.into_iter().chain([first]) {
        let is_rival = |ip: IpAddr| leader == first || ip.is_ipv4() == leader.is_ipv4();
        let front = list.iter().position(|item| internal(item).is_some_and(is_rival));
        let position = list.iter().position(|item| internal(item) == Some(leader));
        if let Some(stretch) =
            front.zip(position).and_then(|(front, position)| list.get_mut(front..=position))
        {
            stretch.rotate_right(1);
        }
    }
    list
}

fn sorted(mut list: Vec<Address>, order: &[IpNet]) -> Vec<Address> {
    let rank = |ip: IpAddr| Some((order.iter().position(|cidr| cidr.contains(&ip))?, Some(ip)));
    list.sort_by_key(|item| item.ip().and_then(rank).unwrap_or((usize::MAX, None)));
    list
}

/// The kubelet's addresses go first, and are the only ones of their types.
fn led_by_kubelet(list: Vec<Address>, provided: &str, instance: &Instance) -> Result<Vec<Address>, Problem> {
    let ips = provided.split(',').map(str::parse).collect::<Result<Vec<IpAddr>, _>>().unwrap_or_default();
    if !matches!(ips[..], [_] | [IpAddr::V4(_), IpAddr::V6(_)] | [IpAddr::V6(_), IpAddr::V4(_)]) {
        return Err(Problem::Unreadable(provided.chars().take(100).collect()));
    }
    let mut led = Vec::new();
    for ip in ips {
        let before = led.len();
        led.extend(list.iter().filter(|item| item.ip() == Some(ip)).cloned());
        if led.len() == before {
            return Err(if instance.has_address(ip) {
                Problem::Excluded(ip)
            } else {
                Problem::NotOnServer { ip, offered: list }
            });
        }
    }
    let others: Vec<_> =
        list.into_iter().filter(|item| !led.iter().any(|leader| leader.kind == item.kind)).collect();
    led.extend(others);
    Ok(led)
}

#[cfg(test)]
mod tests;
