//! The OpenStack client.
//!
//! ```text
//! nova, neutron, routing, access, octavia ─> resource, pager, write ─> client ─> gate ─> hedge ─> http
//!                                                                        └─> tokens ─> keystone, session
//! ```
//!
//! `balancer_lists` reads Octavia's lists, and through `crowd` shares one reading among many Services.

mod access;
mod balancer_lists;
mod client;
mod crowd;
mod error;
mod gate;
mod hedge;
mod http;
mod keystone;
mod lenient;
mod metrics;
mod microversion;
mod neutron;
mod nova;
pub mod octavia;
mod pager;
mod resource;
mod routing;
mod server;
mod session;
mod tls;
mod tokens;
mod write;

pub use access::{AddressPair, PortAccess, SecurityGroup, SecurityGroupRule};
pub use client::{Cloud, Lane};
pub use error::{Error, Service};
pub use http::SetupError;
pub use metrics::Metrics;
pub use neutron::{DescribedFloatingIp, FixedIp, FloatingIp, Network, Port, PortAttachment};
pub use nova::Listed;
pub use pager::Span;
pub use resource::FILTER_VALUES_PER_REQUEST;
pub use routing::{Extension, NetworkOwner, Route, Router, Subnet};
pub use server::{CachedAddress, Flavor, Power, Server};
pub use session::Scope;
pub use write::Write;
