//! What Kubernetes accepts as a name or a label.

/// The longest DNS label, and also the longest value of a Kubernetes label.
pub const MAX_LABEL: usize = 63;
const MAX_NAME: usize = 253;

const LABEL_PUNCTUATION: [char; 3] = ['-', '_', '.'];

fn is_label_char(c: char) -> bool {
    c.is_ascii_alphanumeric() || LABEL_PUNCTUATION.contains(&c)
}

/// Whether `text` can be a label's value, or the part of its key after the slash.
pub fn is_label_value(text: &str) -> bool {
    !text.is_empty() && label_value(text) == text
}

/// The nearest legal label value, which is empty if nothing of `text` can be used.
///
/// Volumes are pinned to zone labels, so this must agree with upstream and the Cinder CSI driver
/// wherever their result is legal.
pub fn label_value(text: &str) -> String {
    let parts: Vec<_> = text.split(|c| !is_label_char(c)).filter(|part| !part.is_empty()).collect();
    let joined = parts.join("-");
    let cut: String = joined.trim_matches(LABEL_PUNCTUATION).chars().take(MAX_LABEL).collect();
    cut.trim_end_matches(LABEL_PUNCTUATION).to_owned()
}

/// Whether `name` can name a Node.
pub fn is_node_name(name: &str) -> bool {
    let is_dns_label = |label: &str| {
        (1..=MAX_LABEL).contains(&label.len())
            && label.bytes().all(|b| b.is_ascii_lowercase() || b.is_ascii_digit() || b == b'-')
            && label.trim_matches('-') == label
    };
    name.len() <= MAX_NAME && name.split('.').all(is_dns_label)
}

/// A DNS name as Kubernetes spells it: in lower case, without the final dot.
pub fn dns_name(text: &str) -> String {
    text.trim_end_matches('.').to_ascii_lowercase()
}

#[derive(Debug, thiserror::Error)]
#[error(
    "{0:?} cannot end a Node name: a domain has only letters, digits, hyphens and dots, \
     and at most 189 of them"
)]
pub struct IllegalDomain(String);

/// A domain under which every host label gives a legal Node name.
pub fn domain(text: &str) -> Result<String, IllegalDomain> {
    let domain = dns_name(text.strip_prefix('.').unwrap_or(text));
    if is_node_name(&domain) && domain.len() < MAX_NAME - MAX_LABEL {
        Ok(domain)
    } else {
        Err(IllegalDomain(text.to_owned()))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn illegal_runs_become_one_hyphen() {
        let cut_at_a_hyphen = format!("{}-tail", "a".repeat(62));
        for (text, expected) in [
            ("m1.small", "m1.small"),
            ("A_b-C.d", "A_b-C.d"),
            ("Zone 1: east", "Zone-1-east"),
            ("a - b", "a---b"),
            ("tmp flavor/é", "tmp-flavor"),
            ("節点", ""),
            (&cut_at_a_hyphen, &cut_at_a_hyphen[..62]),
        ] {
            assert_eq!(label_value(text), expected, "{text}");
        }
    }

    #[test]
    fn domains_are_normalised_or_refused() {
        assert_eq!(domain(".Lab.Example.").unwrap(), "lab.example");
        for text in ["", "a_b.example", "a..b", "-a.example", "a.org, b.org", &"a.".repeat(96)] {
            assert!(domain(text).is_err(), "{text}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_legal_label_value_is_unchanged(text in "[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?") {
            prop_assert!(is_label_value(&text));
        }
    }
}
