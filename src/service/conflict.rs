//! Limits how often a field of a Service is written while another writer keeps reverting it.

use tokio::time::Instant;

use super::annotations::{ADDRESS, ID};
use super::view::ServiceView;
use crate::fingerprint;
use crate::runtime::contest::Contest;
use crate::runtime::events::Notice;

#[derive(Clone, Copy, PartialEq, strum::Display)]
#[strum(serialize_all = "lowercase")]
enum Field {
    Finalizer,
    Annotations,
    Status,
}

#[derive(Default)]
pub struct ConflictDetector(Contest<Field>);

impl ConflictDetector {
    /// Resets the contested fields of `new` to those of `old`, and returns when the first of them is due again.
    pub fn defer_contested_fields(&self, old: &ServiceView, new: &mut ServiceView) -> Option<Instant> {
        let mut due_times = Vec::new();
        for (field, hash) in hash_changed_fields(old, new) {
            let Some(due) = self.0.defers(field, hash) else { continue };
            due_times.push(due);
            match field {
                Field::Finalizer => new.has_finalizer = old.has_finalizer,
                Field::Annotations => new.annotations.clone_from(&old.annotations),
                Field::Status => new.ingress.clone_from(&old.ingress),
            }
        }
        due_times.into_iter().min()
    }

    /// Returns a warning for each field that this write shows to be contested.
    pub fn record_write(&mut self, old: &ServiceView, new: &ServiceView) -> Vec<Notice> {
        let contested = hash_changed_fields(old, new).filter(|&(field, hash)| self.0.wrote(field, hash));
        let build_warning = |(field, _)| {
            let message = format!(
                "Something keeps changing the Service's {field}, so that write is now repeated only every five \
                 minutes. Check the admission webhooks. If another controller serves LoadBalancer Services, give \
                 its Services a loadBalancerClass."
            );
            Notice::warning("Contested", message)
        };
        contested.map(build_warning).collect()
    }
}

/// The fields that differ, each with a hash of its new value.
fn hash_changed_fields(old: &ServiceView, new: &ServiceView) -> impl Iterator<Item = (Field, u64)> + use<> {
    let ingress: Vec<_> =
        new.ingress.iter().map(|entry| (&entry.ip, &entry.hostname, &entry.ip_mode)).collect();
    [
        (Field::Finalizer, old.has_finalizer != new.has_finalizer, fingerprint(new.has_finalizer)),
        (
            Field::Annotations,
            old.annotations != new.annotations,
            fingerprint([ID, ADDRESS].map(|key| new.annotation(key))),
        ),
        (Field::Status, old.ingress != new.ingress, fingerprint(ingress)),
    ]
    .into_iter()
    .filter_map(|(field, is_changed, hash)| is_changed.then_some((field, hash)))
}
