//! Limits how often a field of a Node is written while another writer keeps reverting it.

use tokio::time::Instant;

use super::plan::{Plan, SpecChange, StatusChange};
use super::view::NodeView;
use crate::fingerprint;
use crate::runtime::contest::Contest;
use crate::runtime::events::Notice;

#[derive(Clone, Copy, PartialEq, strum::Display)]
enum Field {
    #[strum(to_string = "addresses")]
    Addresses,
    #[strum(to_string = "labels")]
    Labels,
    #[strum(to_string = "annotation node.openstack.org/seen")]
    SeenAnnotation,
    #[strum(to_string = "condition CloudIdentity")]
    Condition,
    #[strum(to_string = "taints or provider ID")]
    Spec,
}

#[derive(Default)]
pub struct ConflictDetector(Contest<Field>);

impl ConflictDetector {
    /// Removes the contested fields from `plan`, and returns when the first of them is due again.
    pub fn defer_contested_fields(&self, node: &NodeView, plan: &mut Plan) -> Option<Instant> {
        let mut due_times = Vec::new();
        for (field, hash) in hash_status_fields(node, &plan.status).chain(hash_spec(&plan.spec)) {
            let Some(due) = self.0.defers(field, hash) else { continue };
            due_times.push(due);
            match field {
                Field::Addresses => {
                    plan.status.addresses = None;
                    // A Node must not become schedulable without its addresses.
                    if node.is_waiting() {
                        plan.spec = SpecChange::default();
                    }
                }
                Field::Labels => plan.status.labels.clear(),
                Field::SeenAnnotation => plan.status.seen = None,
                Field::Condition => {
                    let reason = plan.status.condition.take().map(|verdict| verdict.reason.into());
                    plan.status.notices.retain(|notice| Some(notice.reason) != reason);
                }
                Field::Spec => plan.spec = SpecChange::default(),
            }
        }
        due_times.into_iter().min()
    }

    /// Returns a warning when this write shows a field to be contested.
    pub fn record_status_write(&mut self, node: &NodeView, change: &StatusChange) -> Option<Notice> {
        self.record_write(hash_status_fields(node, change))
    }

    /// Returns a warning when this write shows the spec to be contested.
    pub fn record_spec_write(&mut self, change: &SpecChange) -> Option<Notice> {
        self.record_write(hash_spec(change).into_iter())
    }

    fn record_write(&mut self, fields: impl Iterator<Item = (Field, u64)>) -> Option<Notice> {
        let contested: Vec<_> = fields
            .filter(|&(field, hash)| self.0.wrote(field, hash))
            .map(|(field, _)| field.to_string())
            .collect();
        (!contested.is_empty()).then(|| {
            let message = format!(
                "Another writer keeps reverting the Node's {}, so that write is now repeated only every five \
                 minutes. Check that the kubelet has --cloud-provider=external, and that no other cloud controller \
                 or admission webhook changes the Node.",
                contested.join(", ")
            );
            Notice::warning("Contested", message)
        })
    }
}

/// The fields that `change` writes, each with a hash of its value. The write that initialises a Node does not
/// count towards the corrections after it.
fn hash_status_fields(node: &NodeView, change: &StatusChange) -> impl Iterator<Item = (Field, u64)> + use<> {
    let is_uninitialized = node.is_waiting();
    [
        (Field::Addresses, change.addresses.as_ref().map(fingerprint)),
        (Field::Labels, (!change.labels.is_empty()).then(|| fingerprint(&change.labels))),
        (Field::SeenAnnotation, change.seen.as_ref().map(fingerprint)),
        (Field::Condition, change.condition.as_ref().map(|verdict| fingerprint(&verdict.message))),
    ]
    .into_iter()
    .filter_map(move |(field, hash)| Some((field, fingerprint((hash?, is_uninitialized)))))
}

fn hash_spec(change: &SpecChange) -> Option<(Field, u64)> {
    let taint_keys: Vec<_> = change.taints.iter().flatten().map(|taint| &taint.key).collect();
    (!change.is_empty()).then(|| (Field::Spec, fingerprint((&change.provider_id, taint_keys))))
}
