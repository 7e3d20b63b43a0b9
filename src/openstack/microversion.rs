//! Which microversion to ask of Nova: the lowest that has what we read, since each later one
//! makes its lists slower.

use std::sync::atomic::{AtomicU16, Ordering};

use reqwest::RequestBuilder;
use reqwest::header::HeaderMap;

use super::http::header;

/// Understood by every Nova, unlike `OpenStack-API-Version`, which came in 2.27.
const HEADER: &str = "X-OpenStack-Nova-API-Version";

/// The minor part of `2.x`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Microversion(u16);

impl Microversion {
    pub const BASE: Self = Self(1);
    pub const ACTIONS_OF_DELETED_SERVERS: Self = Self(21);
    const FLAVOR_NAME: Self = Self(47);
    /// A server in a cell that is down gets a stub, where it got the 500 of a failing Nova.
    const DOWN_CELLS: Self = Self(69);
    pub const HOSTNAME: Self = Self(90);
    const USEFUL: [Self; 5] =
        [Self::HOSTNAME, Self::DOWN_CELLS, Self::FLAVOR_NAME, Self::ACTIONS_OF_DELETED_SERVERS, Self::BASE];

    pub fn apply(self, request: RequestBuilder) -> RequestBuilder {
        request.header(HEADER, self.to_string()).header("OpenStack-API-Version", format!("compute {self}"))
    }
}

impl std::fmt::Display for Microversion {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "2.{}", self.0)
    }
}

/// Steps down on a 406. That spares a current cloud the discovery request, and follows a Nova
/// whose replicas are of different releases.
#[derive(Debug)]
pub struct Negotiation {
    wanted: AtomicU16,
    served: AtomicU16,
}

impl Default for Negotiation {
    fn default() -> Self {
        Self { wanted: Microversion::HOSTNAME.0.into(), served: 0.into() }
    }
}

impl Negotiation {
    pub fn wanted(&self) -> Microversion {
        Microversion(self.wanted.load(Ordering::Relaxed))
    }

    /// Returns whether there is a lower one to try.
    pub fn refused(&self, version: Microversion) -> bool {
        let lower = Microversion::USEFUL.into_iter().find(|&candidate| candidate < version);
        lower.inspect(|lower| _ = self.wanted.fetch_min(lower.0, Ordering::Relaxed)).is_some()
    }

    /// The legacy `/v2` endpoint ignores the header, and sends none back.
    pub fn answered(&self, headers: &HeaderMap) {
        let served = header(headers, HEADER).and_then(|text| text.strip_prefix("2.")?.parse().ok());
        self.served.store(served.unwrap_or(Microversion::BASE.0), Ordering::Relaxed);
    }

    /// Unknown until Nova has answered.
    pub fn served(&self) -> Option<Microversion> {
        Some(self.served.load(Ordering::Relaxed)).filter(|&minor| minor > 0).map(Microversion)
    }
}
