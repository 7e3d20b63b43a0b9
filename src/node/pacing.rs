//! When a Node is looked at again without being woken.

use std::time::Duration;

use tokio::time::Instant;

use super::lifecycle::Refusal;
use super::matching::Finding;
use super::plan::{Plan, State};
use super::view::NodeView;
use crate::backoff::Backoff;

const LONGEST_PAUSE: Duration = Duration::from_secs(20);

#[derive(Default)]
pub struct Pacing {
    retry: Option<(Trouble, Box<Backoff>)>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Trouble {
    ApiServer,
    CloudForANewNode,
    Cloud,
    /// Polls normally bring the news. This is for what they cannot see, such as a cell coming back.
    Unresolved,
    /// A foreign Node matches no server. It is most likely outside OpenStack.
    UnresolvedForeignNode,
}

impl Pacing {
    pub fn after_pass(&mut self, node: &NodeView, finding: &Finding, plan: &Plan) -> Option<Instant> {
        let trouble = match finding.get_lookup_result() {
            // Nodes that were turned away together come back together, and so share a batch.
            Finding::Unknown(error) => match error.paused_until() {
                Some(until) => return Some(until.min(Instant::now() + LONGEST_PAUSE)),
                None if node.is_waiting() => Trouble::CloudForANewNode,
                None => Trouble::Cloud,
            },
            Finding::NoMatch { .. } | Finding::Ambiguous(_) if plan.state == State::Foreign => {
                Trouble::UnresolvedForeignNode
            }
            Finding::NoMatch { .. } | Finding::Ambiguous(_) => Trouble::Unresolved,
            Finding::Absent { .. } if matches!(plan.refusal, Some(Refusal::TooMany(_))) => {
                Trouble::Unresolved
            }
            _ => {
                self.retry = None;
                return None;
            }
        };
        Some(self.after(trouble))
    }

    pub fn after(&mut self, trouble: Trouble) -> Instant {
        self.retry.take_if(|(earlier, _)| *earlier != trouble);
        let (shortest, longest) = match trouble {
            Trouble::ApiServer => (250, 15_000),
            Trouble::CloudForANewNode => (1000, 30_000),
            Trouble::Cloud => (2000, 120_000),
            Trouble::Unresolved => (15_000, 300_000),
            Trouble::UnresolvedForeignNode => (120_000, 3_600_000),
        };
        let new = || {
            (trouble, Box::new(Backoff::new(Duration::from_millis(shortest), Duration::from_millis(longest))))
        };
        Instant::now() + self.retry.get_or_insert_with(new).1.next_wait()
    }
}
