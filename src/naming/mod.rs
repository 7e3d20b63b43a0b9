//! The name rules. They do no I/O, so that the controller and the on-node commands share them.

mod identity;
pub mod legal;
pub mod nova;
mod provider_id;
#[cfg(test)]
mod tests;

pub use identity::{
    Identity, Policy, PortNames, Source, first_label, host_label, id_in_name, name_on_server,
};
pub use provider_id::{ProviderId, instance_id};
