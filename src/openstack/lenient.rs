//! Deserialisers for fields that clouds and releases fill in differently.

use std::str::FromStr;

use serde::{Deserialize, Deserializer};

/// `null` is the same as empty.
pub fn or_default<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(
    deserializer: D,
) -> Result<T, D::Error> {
    Option::deserialize(deserializer).map(Option::unwrap_or_default)
}

/// Text that may or may not be a `T`, as `""` is no address and `dhcp…` is no server ID.
pub fn if_parsable<'de, D: Deserializer<'de>, T: FromStr>(deserializer: D) -> Result<Option<T>, D::Error> {
    Ok(Option::<String>::deserialize(deserializer)?.and_then(|text| text.parse().ok()))
}
