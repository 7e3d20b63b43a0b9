//! What any controller needs around it: the API server, the Lease, events, health and logs.

pub mod api;
pub mod connection;
pub mod contest;
pub mod decode;
pub mod events;
pub mod health;
pub mod lease;
pub mod logging;
pub mod permissions;
pub mod reload;
pub mod serve;
mod service_account;
pub mod tasks;
pub mod watch;
