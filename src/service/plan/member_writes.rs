//! Turns a change of a pool's members into requests that fit Octavia's limit on the size of a body.

use std::net::IpAddr;

use serde_json::{Map, Value, json};
use uuid::Uuid;

use super::step::changes;
use super::{Action, Context, Draft, Step};
use crate::openstack::Write;
use crate::openstack::octavia::{LoadBalancer, Member, MemberTuning};

/// Octavia updates every member of the pool in a batch, even an additive one. In a large pool, a batch therefore
/// takes as long as three or four writes of a single member.
const MIN_CHANGES_PER_BATCH: usize = 4;

pub struct DesiredMember<'a> {
    pub address: IpAddr,
    pub fields: Map<String, Value>,
    pub existing: Option<&'a Member>,
    /// Whether `existing` needs no write.
    pub is_current: bool,
}

pub struct MemberWriter<'a> {
    pub context: &'a Context<'a>,
    pub balancer: &'a LoadBalancer,
    pub pool: Uuid,
    /// Names the pool in the summary of a step.
    pub label: String,
}

pub fn omit_nulls(fields: impl IntoIterator<Item = (String, Value)>) -> Value {
    fields.into_iter().filter(|(_, value)| !value.is_null()).collect()
}

/// A batch update resets the fields that it omits, so those that were set by hand are repeated.
fn build_batch_entry(fields: Map<String, Value>, existing: Option<&Member>) -> Value {
    let Some(member) = existing else { return omit_nulls(fields) };
    let clears_monitor_port = member.monitor_port.is_some();
    let is_needed =
        |(key, value): &(String, Value)| !value.is_null() || (key == "monitor_port" && clears_monitor_port);
    fields.into_iter().chain(changes(&MemberTuning::USUAL, &member.tuning)).filter(is_needed).collect()
}

impl DesiredMember<'_> {
    fn build_batch_entry(&self) -> Value {
        build_batch_entry(self.fields.clone(), self.existing)
    }
}

impl MemberWriter<'_> {
    pub fn write(&self, desired: &[DesiredMember<'_>], surplus: &[&Member], draft: &mut Draft) {
        let outdated = || desired.iter().filter(|member| !member.is_current);
        if self.context.config.is_serial {
            outdated().for_each(|member| self.write_one(member, draft));
            return self.remove_surplus(desired, surplus, draft);
        }
        let entries: Vec<_> = desired.iter().map(DesiredMember::build_batch_entry).collect();
        let replacement = Write::replace_members(self.pool, &entries);
        if self.fits(&replacement) {
            let summary = format!("set the {} members of {}", desired.len(), self.label);
            // A new member that is rejected, as over a quota, must not keep the old ones in the pool.
            let mut fallback = Draft::default();
            if outdated().next().is_some() {
                self.remove_surplus(desired, surplus, &mut fallback);
            }
            let action = Action::Change(self.balancer.id, replacement);
            return draft.steps.push(Step { summary, action, fallback: fallback.steps });
        }
        // First, because a batch that removes members must list all that stay.
        self.remove_surplus(desired, surplus, draft);
        if self.context.features.supports_additive_batches() && outdated().count() >= MIN_CHANGES_PER_BATCH {
            self.upsert_in_batches(
                &outdated().map(DesiredMember::build_batch_entry).collect::<Vec<_>>(),
                draft,
            );
        } else {
            outdated().for_each(|member| self.write_one(member, draft));
        }
    }

    /// Waits until the pool has a desired member, except for the members of deleted servers.
    fn remove_surplus(&self, desired: &[DesiredMember<'_>], surplus: &[&Member], draft: &mut Draft) {
        let mut remaining: Vec<_> = desired.iter().filter_map(|member| member.existing).collect();
        let (removed, postponed): (Vec<_>, Vec<_>) = surplus.iter().partition(|member| {
            !remaining.is_empty() || self.context.observed.stale_addresses.contains(&member.address)
        });
        remaining.extend(postponed);
        self.remove(&removed, &remaining, draft);
    }

    pub fn remove(&self, removed: &[&Member], remaining: &[&Member], draft: &mut Draft) {
        if removed.len() >= MIN_CHANGES_PER_BATCH && !self.context.config.is_serial {
            let entries: Vec<_> = remaining.iter().map(|member| self.build_unchanged_entry(member)).collect();
            let replacement = Write::replace_members(self.pool, &entries);
            if self.fits(&replacement) {
                let summary = format!("remove {} members of {}", removed.len(), self.label);
                return draft.change(self.balancer, summary, replacement);
            }
        }
        for member in removed {
            let summary = format!("remove the member {} of {}", member.address, self.label);
            draft.change(self.balancer, summary, Write::delete::<Member>(member.id).in_pool(self.pool));
        }
    }

    /// The shortest entry that leaves `member` as it is. Octavia keeps its name and its subnet.
    fn build_unchanged_entry(&self, member: &Member) -> Value {
        let fields = [
            ("address", json!(member.address)),
            ("protocol_port", json!(member.protocol_port)),
            ("monitor_port", json!(member.monitor_port)),
            // The provider ovn takes the subnet from the request.
            ("subnet_id", json!(member.subnet_id.filter(|_| self.context.features.is_ovn))),
        ];
        build_batch_entry(fields.into_iter().map(|(key, value)| (key.into(), value)).collect(), Some(member))
    }

    fn upsert_in_batches(&self, entries: &[Value], draft: &mut Draft) {
        let Some(longest) = entries.iter().map(|entry| entry.to_string().len() + ",".len()).max() else {
            return;
        };
        let envelope = Write::upsert_members(self.pool, &[]).count_body_bytes();
        let batch_size = (self.context.observed.max_request_bytes.saturating_sub(envelope) / longest).max(1);
        for batch in entries.chunks(batch_size) {
            let summary = format!("add or update {} members of {}", batch.len(), self.label);
            draft.change(self.balancer, summary, Write::upsert_members(self.pool, batch));
        }
    }

    fn write_one(&self, member: &DesiredMember<'_>, draft: &mut Draft) {
        let write = if let Some(existing) = member.existing {
            let mut fields = member.fields.clone();
            fields
                .retain(|key, _| key == "monitor_port" || (key == "name" && !self.context.config.is_serial));
            Write::update::<Member>(existing.id, fields)
        } else {
            Write::create::<Member>(omit_nulls(member.fields.clone()))
        };
        let summary = format!("make {} a member of {}", member.address, self.label);
        draft.change(self.balancer, summary, write.in_pool(self.pool));
    }

    fn fits(&self, write: &Write) -> bool {
        write.count_body_bytes() <= self.context.observed.max_request_bytes
    }
}
