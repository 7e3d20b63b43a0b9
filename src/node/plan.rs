//! What one decision wants written. An empty part means no request.

use std::collections::BTreeMap;

use super::labels;
use super::lifecycle::{Refusal, Removal};
use super::seen::Seen;
use super::verdict::Verdict;
use super::view::{Address, NodeView, Taint};
use crate::runtime::events::Notice;

#[derive(Clone, Debug, Default)]
pub struct Plan {
    pub state: State,
    /// Absent where the Node is not ours, or nothing new can be said of it.
    pub verdict: Option<Verdict>,
    /// Written first, so that no Node is schedulable without its addresses.
    pub status: StatusChange,
    pub spec: SpecChange,
    /// Comes in place of any other change.
    pub removal: Option<Removal>,
    /// Why a Node whose server is absent stays.
    pub refusal: Option<Refusal>,
}

/// Where a Node stands once the plan is carried out.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, strum::IntoStaticStr)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum State {
    #[default]
    Initialised,
    /// It keeps the uninitialized taint, for the verdict's reason.
    Waiting,
    Foreign,
    Unmanaged,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct StatusChange {
    pub addresses: Option<Vec<Address>>,
    pub labels: labels::Changes,
    pub seen: Option<Seen>,
    pub condition: Option<Verdict>,
    /// To announce once it is written.
    pub notices: Vec<Notice>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct SpecChange {
    pub provider_id: Option<String>,
    /// The whole list, since no kind of patch removes just one.
    pub taints: Option<Vec<Taint>>,
    pub notices: Vec<Notice>,
}

impl Plan {
    pub fn nothing(node: &NodeView) -> Self {
        Self { state: if node.is_waiting() { State::Waiting } else { State::Initialised }, ..Self::default() }
    }

    /// The Node once this is written, in all that a route or a load balancer depends on.
    pub fn applied_to(&self, node: &NodeView) -> NodeView {
        let present = node.labels.iter().map(|(key, value)| (key.to_owned(), Some(value.to_owned())));
        let labels: labels::Changes = present.chain(self.status.labels.clone()).collect();
        let labels: BTreeMap<_, _> =
            labels.into_iter().filter_map(|(key, value)| Some((key, value?))).collect();
        NodeView {
            labels: labels.into(),
            addresses: self.status.addresses.as_ref().unwrap_or(&node.addresses).clone(),
            taints: self.spec.taints.as_ref().unwrap_or(&node.taints).clone(),
            ..node.clone()
        }
    }
}

impl StatusChange {
    pub fn is_empty(&self) -> bool {
        self.addresses.is_none() && self.labels.is_empty() && self.seen.is_none() && self.condition.is_none()
    }
}

impl SpecChange {
    pub fn is_empty(&self) -> bool {
        self.provider_id.is_none() && self.taints.is_none()
    }
}
