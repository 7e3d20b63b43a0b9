//! Selects a Service's networks and subnets from its annotations, its class and cloud.conf.

use uuid::Uuid;

use crate::config::placement::Placement;
use crate::config::settings::{KeyErrors, Settings};
use crate::config::{LoadBalancerConfig, Report};

/// Applies upstream's order of precedence, which is not the same for every setting. Also returns the invalid
/// values of cloud.conf that nothing overrides.
pub fn select_placement(
    given: &Settings,
    config: &LoadBalancerConfig,
    is_internal: bool,
    report: &mut Report,
) -> (Placement, KeyErrors) {
    let (annotated, keys) = (Placement::read(given, report), &config.placement);
    let find_class = |name: &str| {
        let known = || format!("{name:?} is not one of cloud.conf's classes, {:?}", config.classes.keys());
        config.classes.get(name).cloned().ok_or_else(known)
    };
    let class = given.parse("class", report, find_class).unwrap_or_default();
    let (first, second) = if is_internal { (&annotated, &class) } else { (&class, &annotated) };
    let no_keys = Placement::default();
    let unless_emptied = if given.mentions("floating-network-id") { &no_keys } else { keys };
    let mut errors = KeyErrors::new();
    let mut choose_id =
        |key, sources, get: fn(&Placement) -> Option<Uuid>| choose(&[key], sources, get, &mut errors);
    let placement = Placement {
        subnet: choose_id("subnet-id", [first, second, keys], |source| source.subnet),
        network: choose_id("network-id", [first, second, keys], |source| source.network),
        member_subnet: choose_id("member-subnet-id", [&annotated, &class, keys], |source| {
            source.member_subnet
        }),
        floating_network: choose_id("floating-network-id", [&class, &annotated, unless_emptied], |source| {
            source.floating_network
        }),
        floating_subnets: choose(
            &["floating-subnet-id", "floating-subnet"],
            [&class, &annotated, keys],
            |source| source.floating_subnets.clone(),
            &mut errors,
        ),
        errors: KeyErrors::new(),
    };
    (placement, errors)
}

/// The value of the first source that sets one of `keys`. If that is invalid, it is added to `errors`.
fn choose<T>(
    keys: &[&'static str],
    sources: [&Placement; 3],
    get: fn(&Placement) -> Option<T>,
    errors: &mut KeyErrors,
) -> Option<T> {
    for source in sources {
        if let Some((key, error)) = keys.iter().find_map(|key| source.errors.get_key_value(key)) {
            errors.insert(key, error.clone());
            return None;
        }
        if let Some(value) = get(source) {
            return Some(value);
        }
    }
    None
}
