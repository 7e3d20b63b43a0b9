//! The domain of this server's network.

use std::path::{Path, PathBuf};

use crate::config::read_text;
use crate::naming::legal::{self, IllegalDomain};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("--source=fqdn needs --domain, as {} cannot be read: {problem}", .path.display())]
    Unreadable { path: PathBuf, problem: String },
    #[error("--source=fqdn needs --domain, as the resolver has no `search` or `domain` setting")]
    Unknown,
    #[error("--source=fqdn needs --domain, as the resolver's domain {0}")]
    Illegal(#[from] IllegalDomain),
    #[error("cannot choose among several --domain, as the resolver searches none of them, only {0:?}")]
    NotListed(Vec<String>),
}

pub fn find(listed: &[String], resolv_conf: &Path) -> Result<String, Error> {
    if let [only] = listed {
        return Ok(only.clone());
    }
    let text =
        read_text(resolv_conf).map_err(|problem| Error::Unreadable { path: resolv_conf.into(), problem })?;
    choose(listed, &search_list(&text))
}

fn choose(listed: &[String], searched: &[&str]) -> Result<String, Error> {
    if listed.is_empty() {
        return Ok(legal::domain(searched.first().ok_or(Error::Unknown)?)?);
    }
    let searched: Vec<_> = searched.iter().map(|domain| legal::dns_name(domain)).collect();
    searched.iter().find(|domain| listed.contains(domain)).cloned().ok_or(Error::NotListed(searched))
}

/// Of `search` and `domain` lines, the last counts. systemd writes `search .` for none.
fn search_list(resolv_conf: &str) -> Vec<&str> {
    let mut lines = resolv_conf.lines().rev().map(str::split_whitespace);
    let last = lines.find_map(|mut words| matches!(words.next(), Some("search" | "domain")).then_some(words));
    let words = last.into_iter().flatten();
    words.take_while(|word| !word.starts_with(['#', ';'])).filter(|&word| word != ".").collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_domain_is_the_resolvers_first_or_the_first_that_is_listed() {
        let both = ["a.example".to_owned(), "b.example".to_owned()];
        for (listed, text, expected) in [
            (&[][..], "search A.Example. b.example\r\n", Some("a.example")),
            (&[], "search old.example\ndomain\tb.example\n# search c.example", Some("b.example")),
            (&both, "search other.example b.example. a.example", Some("b.example")),
            (&both, "search other.example", None),
            (&[], "nameserver 127.0.0.53\nsearch .", None),
            (&[], "search # none", None),
            (&[], "search under_score.example b.example", None),
        ] {
            assert_eq!(choose(listed, &search_list(text)).ok().as_deref(), expected, "{text}");
        }
    }
}
