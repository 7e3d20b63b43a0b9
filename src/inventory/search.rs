//! Finds the servers that a Node's name might refer to. The name rules have the last word.

use std::collections::BTreeSet;
use std::net::IpAddr;

use futures::future::try_join3;
use uuid::Uuid;

use super::directory::Directory;
use crate::naming::first_label;
use crate::openstack::{Cloud, Error, Listed, Port};

/// Past this length, a host label may have been cut, or end in a piece of the UUID.
const RELIABLE_LENGTH: usize = 50;

pub async fn exactly(cloud: &Cloud, directory: &Directory, name: &str) -> Result<Vec<Uuid>, Error> {
    directory.count_question();
    if directory.is_crowded()
        && let Some(ids) = directory.named(cloud, name).await
    {
        return Ok(ids);
    }
    // Nova's match ignores case, so it is checked again.
    let listed = cloud.servers_with_name(&exact_pattern(name)).await?;
    Ok(listed.into_iter().filter(|server| server.name == name).map(|server| server.id).collect())
}

/// By display name and hostname, whatever their case, punctuation and domain. Neutron cannot filter
/// by DNS name, so ports are sought by address.
pub async fn loosely(cloud: &Cloud, name: &str, ips: &[IpAddr]) -> Result<Vec<Uuid>, Error> {
    let pattern = loose_pattern(first_label(name));
    let (by_name, by_hostname, by_port) = try_join3(
        cloud.servers_with_name(&pattern),
        cloud.servers_with_hostname(&pattern),
        find_by_address(cloud, ips),
    )
    .await?;
    // A service that ignores a filter lists everything.
    let by_name = by_name.into_iter().filter(|server| is_related(server, &letters(name)));
    let mut ids: Vec<_> = by_name.chain(by_hostname).map(|server| server.id).chain(by_port).collect();
    ids.sort_unstable();
    ids.dedup();
    Ok(ids)
}

/// The servers that have a port with one of `ips`.
pub async fn find_by_address(cloud: &Cloud, ips: &[IpAddr]) -> Result<BTreeSet<Uuid>, Error> {
    let mut ports = cloud.ports_with_address::<Port>(ips).await?;
    // A service that ignores a filter lists everything.
    ports.retain(|port| port.fixed_ips.iter().any(|fixed| ips.contains(&fixed.ip)));
    Ok(ports.iter().filter_map(|port| port.server).collect())
}

/// What every spelling of a Node name has in common: the letters and digits that it starts with.
pub fn letters(name: &str) -> String {
    alphanumerics(name.chars().take_while(|&c| c != '.').take(RELIABLE_LENGTH)).collect()
}

pub fn is_related(server: &Listed, letters: &str) -> bool {
    alphanumerics(server.name.chars()).take(letters.len()).eq(letters.chars())
}

fn alphanumerics(chars: impl Iterator<Item = char>) -> impl Iterator<Item = char> {
    chars.filter(char::is_ascii_alphanumeric).map(|c| c.to_ascii_lowercase())
}

fn exact_pattern(name: &str) -> String {
    let literal = |c: char| if c.is_alphanumeric() || c == '-' { c.to_string() } else { format!("\\{c}") };
    format!("^{}$", name.chars().map(literal).collect::<String>())
}

/// Nothing of the label but letters and digits reaches the pattern. Both cases are spelled out,
/// since `PostgreSQL` tells them apart.
fn loose_pattern(label: &str) -> String {
    const GAP: &str = "[^0-9A-Za-z]*";
    let mut pattern = format!("^{GAP}");
    for c in letters(label).chars() {
        pattern.extend(['[', c, c.to_ascii_uppercase(), ']']);
        pattern.push_str(GAP);
    }
    if label.len() < RELIABLE_LENGTH {
        pattern.push_str("([.].*)?$");
    }
    pattern
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use regex::Regex;

    use super::*;
    use crate::naming::{host_label, nova};

    #[test]
    fn a_dot_in_a_name_is_no_wildcard() {
        let pattern = Regex::new(&exact_pattern("db.lab")).unwrap();
        assert!(pattern.is_match("db.lab"));
        assert!(!["dbxlab", "db.lab2", "a-db.lab"].iter().any(|other| pattern.is_match(other)));
    }

    #[test]
    fn a_loose_search_does_not_list_the_neighbours() {
        let pattern = Regex::new(&loose_pattern("node-1")).unwrap();
        assert!(["Node_1", "node-1.lab", "node/1!"].iter().all(|name| pattern.is_match(name)));
        assert!(!["node-10", "a-node-1"].iter().any(|name| pattern.is_match(name)));
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_host_label_finds_the_display_name_it_came_from(name in "[a-cA-C1][-a-cA-C0-9_. /ü節]{0,40}") {
            for generation in nova::Generation::ALL {
                let label = host_label(&nova::hostname(&name, Uuid::nil(), generation), Uuid::nil());
                prop_assert!(Regex::new(&loose_pattern(&label)).unwrap().is_match(&name), "{label}");
            }
        }
    }
}
