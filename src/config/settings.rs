//! Values as they were written, each with where it came from.
//!
//! cloud.conf, clouds.yaml, the environment and annotations all end up here, under cloud.conf's key
//! names, so that each value is checked in one place. Nothing here is `Debug`: any value may be a secret.

use std::collections::BTreeMap;
use std::fmt;

use super::Report;
use super::gcfg::is_invisible;

#[derive(Clone)]
pub struct Setting {
    pub text: String,
    /// Such as `/etc/config/cloud.conf:4: password` or `OS_PASSWORD`.
    pub origin: String,
    /// What may have been meant as part of the value was read as a comment.
    pub cut: bool,
}

impl Setting {
    /// Why the value may not be what its author meant.
    pub fn doubt(&self) -> Option<String> {
        let cut = "was cut at an unquoted `#` or `;`, which starts a comment; put it in double quotes";
        Some(format!("{} {}", self.origin, self.cut.then_some(cut).or_else(|| oddity(&self.text))?))
    }

    /// For a value that is no secret, since errors may quote it.
    pub fn parse<T, E: fmt::Display>(
        &self,
        report: &mut Report,
        parser: impl FnOnce(&str) -> Result<T, E>,
    ) -> Option<T> {
        let cause = oddity(&self.text).map_or_default(|oddity| format!(". It {oddity}"));
        report.accept(&self.origin, parser(&self.text).map_err(|error| format!("{error}{cause}")))
    }
}

/// What an editor or a template may have left in a value.
pub(super) fn oddity(text: &str) -> Option<&'static str> {
    const QUOTES: [char; 5] = ['\'', '‘', '’', '“', '”'];
    const PLACEHOLDERS: [(&str, &str); 4] = [("{{", "}}"), ("${", "}"), ("<no value", ">"), ("<nil", ">")];
    let is_between = |(start, end)| text.split_once(start).is_some_and(|(_, rest)| rest.contains(end));
    match () {
        () if PLACEHOLDERS.into_iter().any(is_between) => {
            Some("looks like a template that was not filled in")
        }
        () if text.starts_with(QUOTES) && text.ends_with(QUOTES) => {
            Some("includes the single or curly quotes around it; use straight double quotes")
        }
        () if text.trim() != text || text.contains(is_invisible) => {
            Some("has a blank at one end, or a character that cannot be seen; retype it, in UTF-8")
        }
        () => None,
    }
}

/// The error message of each key whose value is invalid.
pub type KeyErrors = BTreeMap<&'static str, String>;

/// The keys of one section. The last value of a key counts, unless the key is a list.
#[derive(Clone, Default)]
pub struct Settings(BTreeMap<&'static str, Vec<Setting>>);

impl Settings {
    pub fn push(&mut self, key: &'static str, setting: Setting) {
        self.0.entry(key).or_default().push(setting);
    }

    pub fn clear(&mut self, key: &str) {
        self.0.remove(key);
    }

    /// An empty value is the same as none.
    pub fn get(&self, key: &str) -> Option<&Setting> {
        self.all(key).last().filter(|setting| !setting.text.is_empty())
    }

    /// Whether the key was written, even with no value.
    pub fn mentions(&self, key: &str) -> bool {
        !self.all(key).is_empty()
    }

    pub fn parse<T, E: fmt::Display>(
        &self,
        key: &str,
        report: &mut Report,
        parser: impl FnOnce(&str) -> Result<T, E>,
    ) -> Option<T> {
        self.get(key)?.parse(report, parser)
    }

    pub fn text(&self, key: &str) -> Option<String> {
        self.get(key).map(|setting| setting.text.clone())
    }

    pub fn has_any(&self, keys: &[&str]) -> bool {
        keys.iter().any(|key| self.get(key).is_some())
    }

    pub fn all(&self, key: &str) -> &[Setting] {
        self.0.get(key).map_or(&[], Vec::as_slice)
    }

    /// The items of a list key. Templates leave empty ones behind, which name nothing.
    pub fn list<T, E: fmt::Display>(
        &self,
        key: &str,
        report: &mut Report,
        parser: impl Fn(&str) -> Result<T, E>,
    ) -> Vec<T> {
        let mut items = Vec::new();
        for item in self.all(key) {
            if item.text.is_empty() {
                report.warn(&item.origin, "is empty, and is ignored");
                report.not_portable(&item.origin, "upstream takes an empty item for a name");
            } else if let Some(parsed) = item.parse(report, &parser) {
                items.push(parsed);
                oddity(&item.text).inspect(|oddity| report.warn(&item.origin, oddity));
            }
        }
        items
    }

    /// Returns those of `messages` that are about one of these settings.
    pub fn select_errors(&self, messages: &[String]) -> KeyErrors {
        let find_error = |key: &'static str| {
            let prefix = format!("{}: ", self.get(key)?.origin);
            Some((key, messages.iter().find(|message| message.starts_with(&prefix))?.clone()))
        };
        self.0.keys().copied().filter_map(find_error).collect()
    }

    /// Takes from `other` those of the `wanted` keys that have no value here.
    pub fn fill_from(&mut self, other: &Self, wanted: impl Fn(&str) -> bool) {
        for (&key, values) in &other.0 {
            if wanted(key) && self.get(key).is_none() && other.get(key).is_some() {
                self.0.insert(key, values.clone());
            }
        }
    }
}

pub fn boolean(text: &str) -> Result<bool, String> {
    match text.to_ascii_lowercase().as_str() {
        "true" | "t" | "yes" | "on" | "1" => Ok(true),
        "false" | "f" | "no" | "off" | "0" => Ok(false),
        _ => Err(format!("{text:?} is neither true nor false")),
    }
}

pub fn id(text: &str) -> Result<uuid::Uuid, String> {
    text.parse().map_err(|_| format!("{text:?} is not a UUID"))
}

pub fn number<T: std::str::FromStr + PartialOrd + fmt::Display>(
    range: std::ops::RangeInclusive<T>,
) -> impl Fn(&str) -> Result<T, String> {
    move |text| {
        let parsed = text.parse().ok().filter(|number| range.contains(number));
        parsed.ok_or_else(|| {
            format!("{text:?} is not a whole number from {} to {}", range.start(), range.end())
        })
    }
}

pub fn duration(text: &str) -> Result<std::time::Duration, String> {
    const A_YEAR: std::time::Duration = std::time::Duration::from_hours(8760);
    match text.parse::<kube::core::Duration>() {
        // The cap keeps every sum of an instant and a duration from overflowing.
        Ok(parsed) if !text.is_empty() && !parsed.is_negative() => Ok(A_YEAR.min(parsed.into())),
        _ => Err(format!("{text:?} is not a duration such as 500ms, 30s or 1m30s")),
    }
}

pub fn with_scheme(address: &str, default: &str) -> String {
    if address.contains("://") { address.into() } else { format!("{default}://{address}") }
}
