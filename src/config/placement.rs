//! Where a load balancer, its members and its floating IP go. A `[LoadBalancer]` section, a class and
//! a Service's annotations all say so under the same names.

use regex_lite::Regex;
use uuid::Uuid;

use super::Report;
use super::settings::{KeyErrors, Settings, id};

#[derive(Clone, Debug, Default)]
pub struct Placement {
    pub subnet: Option<Uuid>,
    pub network: Option<Uuid>,
    pub member_subnet: Option<Uuid>,
    pub floating_network: Option<Uuid>,
    pub floating_subnets: Option<SubnetChoice>,
    /// The invalid values of the section of cloud.conf that it was read from.
    pub errors: KeyErrors,
}

/// A subnet must meet all that is set.
#[derive(Clone, Debug, Default)]
pub struct SubnetChoice {
    pub id: Option<Uuid>,
    pub name: Option<NamePattern>,
    /// A filter of Neutron's, with its value.
    pub tags: Option<(&'static str, String)>,
}

#[derive(Clone, Debug)]
pub struct NamePattern {
    regex: Regex,
    is_negated: bool,
}

impl Placement {
    pub const KEYS: &[&str] = &[
        "subnet-id",
        "network-id",
        "member-subnet-id",
        "floating-network-id",
        "floating-subnet-id",
        "floating-subnet",
        "floating-subnet-tags",
    ];

    pub fn read(settings: &Settings, report: &mut Report) -> Self {
        let choice = match settings.parse("floating-subnet-id", report, id) {
            Some(id) => SubnetChoice { id: Some(id), ..SubnetChoice::default() },
            None => SubnetChoice {
                id: None,
                name: settings.parse("floating-subnet", report, NamePattern::parse),
                tags: settings.text("floating-subnet-tags").map(|text| tag_filter(&text)),
            },
        };
        Self {
            subnet: settings.parse("subnet-id", report, id),
            network: settings.parse("network-id", report, id),
            member_subnet: settings.parse("member-subnet-id", report, id),
            floating_network: settings.parse("floating-network-id", report, id),
            floating_subnets: (choice.id.is_some() || choice.name.is_some() || choice.tags.is_some())
                .then_some(choice),
            errors: KeyErrors::new(),
        }
    }

    /// An invalid value fails only the Services that use it.
    pub(super) fn read_section(settings: &Settings, report: &mut Report) -> Self {
        let placement = report.defer_errors(|report| Self::read(settings, report));
        Self { errors: settings.select_errors(&report.deferred_errors), ..placement }
    }
}

impl NamePattern {
    /// A glob, or after `~` a regular expression, for the whole name. `!` before either negates it.
    fn parse(text: &str) -> Result<Self, String> {
        let (is_negated, rest) = text.strip_prefix('!').map_or((false, text), |rest| (true, rest));
        let from_glob = || regex_lite::escape(rest).replace(r"\*", ".*").replace(r"\?", ".");
        let pattern = rest.strip_prefix('~').map_or_else(from_glob, Into::into);
        // Alone first, so that no bracket of its own can close ours.
        match Regex::new(&pattern).and_then(|_| Regex::new(&format!("^(?:{pattern})$"))) {
            Ok(regex) => Ok(Self { regex, is_negated }),
            Err(error) => Err(format!("{text:?} is not a regular expression: {error}")),
        }
    }

    pub fn matches(&self, name: &str) -> bool {
        self.regex.is_match(name) != self.is_negated
    }
}

fn tag_filter(text: &str) -> (&'static str, String) {
    let filters = [("!&", "not-tags-any"), ("!", "not-tags"), ("&", "tags")];
    let prefixed =
        filters.into_iter().find_map(|(prefix, filter)| Some((filter, text.strip_prefix(prefix)?)));
    let (filter, list) = prefixed.unwrap_or(("tags-any", text));
    (filter, list.split(',').map(str::trim).collect::<Vec<_>>().join(","))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_subnet_is_chosen_by_glob_regular_expression_or_tags() {
        for (pattern, name, matches) in [
            ("ext-?*", "ext-12", true),
            ("ext.1", "ext-1", false),
            ("ext", "ext-1", false),
            ("!ext*", "ext-1", false),
            ("~ext-[0-9]+", "ext-12", true),
            ("~public", "non-public", false),
            ("~ext|ext-1", "ext-1", true),
            ("~a|b", "ab", false),
            ("~ext.*?", "ext-1", true),
            ("*-1", "a-1-1", true),
            ("!~ex", "ext", true),
        ] {
            assert_eq!(NamePattern::parse(pattern).unwrap().matches(name), matches, "{pattern}");
        }
        assert!(NamePattern::parse("~(").is_err() && NamePattern::parse("~a)|(b").is_err());
        for (text, filter) in
            [("a, b", "tags-any"), ("&a,b", "tags"), ("!a,b", "not-tags"), ("!&a,b", "not-tags-any")]
        {
            assert_eq!(tag_filter(text), (filter, "a,b".into()));
        }
    }
}
