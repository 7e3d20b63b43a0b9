//! A Kubernetes cloud-controller-manager for OpenStack.
//!
//! `docs/architecture.md` has the diagram, and says which module may use which.

#![cfg_attr(not(test), warn(unused_crate_dependencies))]

pub mod app;
mod backoff;
pub mod check;
pub mod cli;
pub mod config;
pub mod host;
pub mod inventory;
pub mod metrics;
pub mod naming;
pub mod node;
pub mod openstack;
pub mod route;
pub mod runtime;
pub mod service;
mod transport;

pub const NAME: &str = env!("CARGO_PKG_NAME");
pub const VERSION: &str = env!("CARGO_PKG_VERSION");

/// For what is only ever compared, within one process.
fn fingerprint(value: impl std::hash::Hash) -> u64 {
    use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
    BuildHasherDefault::<DefaultHasher>::new().hash_one(value)
}

/// Property tests draw the same cases on every run, unless `PROPTEST_RNG_SEED` is set.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    let default = Config::default();
    let rng_seed = if default.rng_seed == RngSeed::Random { RngSeed::Fixed(1) } else { default.rng_seed };
    Config { rng_seed, cases: default.cases.max(2000), failure_persistence: None, ..default }
}
