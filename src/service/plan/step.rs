//! What a plan is made of.

use serde::Serialize;
use serde_json::{Map, Value, json};
use uuid::Uuid;

use super::Outcome;
use crate::openstack::octavia::{LoadBalancer, Part, Status};
use crate::openstack::{PortAccess, Write};
use crate::runtime::events::Notice;

#[derive(Default)]
pub struct Draft {
    /// In order. None does harm if one before it was refused.
    pub steps: Vec<Step>,
    pub notices: Vec<Notice>,
}

#[derive(Clone, PartialEq)]
pub struct Step {
    /// It follows "cannot".
    pub summary: String,
    pub action: Action,
    /// Applied only if `action` is rejected.
    pub fallback: Vec<Step>,
}

#[derive(Clone, PartialEq)]
pub enum Action {
    /// The first of these that is accepted.
    Send(Vec<Write>),
    /// After it, this load balancer takes no other write for a while.
    Change(Uuid, Write),
    Wait(Uuid),
    Group {
        group: Uuid,
        ports: Vec<PortAccess>,
        is_wanted: bool,
    },
}

impl Draft {
    pub fn push(&mut self, summary: impl Into<String>, action: Action) {
        self.steps.push(Step { summary: summary.into(), action, fallback: Vec::new() });
    }

    pub fn send(&mut self, summary: impl Into<String>, write: Write) {
        self.push(summary, Action::Send(vec![write]));
    }

    pub fn change(&mut self, balancer: &LoadBalancer, summary: impl Into<String>, write: Write) {
        self.push(summary, Action::Change(balancer.id, write));
    }

    /// Brings a part to the `new` settings. Octavia keeps those of an update that it failed to apply, so a
    /// part in ERROR is updated again.
    pub fn update<P: Part>(&mut self, balancer: &LoadBalancer, what: &str, part: &P, new: &P::Settings) {
        let (id, status, old) = part.state();
        let mut fields = changes(old, new);
        let verb = format!("set {} of", fields.keys().map(String::as_str).collect::<Vec<_>>().join(", "));
        let verb = match (fields.is_empty(), status) {
            (false, _) => verb,
            (true, Status::Error) => {
                fields.extend(json!(old).get("name").map(|name| ("name".into(), name.clone())));
                "reapply".into()
            }
            (true, _) => return,
        };
        self.change(balancer, format!("{verb} {what}"), Write::update::<P>(id, fields));
    }

    pub fn wait_for(&mut self, balancer: &LoadBalancer) -> Outcome {
        self.push(format!("wait for load balancer {}", balancer.id), Action::Wait(balancer.id));
        Outcome::Unfinished
    }

    /// Warns that `resource` would have been deleted but for `foreign_child`.
    pub fn warn_retained(&mut self, resource: &str, foreign_child: &str) {
        let message = format!(
            "{resource} is not deleted, because that would also delete {foreign_child}, which the controller did not \
             create. Delete it by hand when it is no longer needed."
        );
        self.notices.push(Notice::warning("LoadBalancerRetained", message));
    }

    /// Tells of something that the Service asks for and does not get, although it works.
    pub fn ignore(&mut self, what: &str) {
        self.notices.push(Notice::warning("LoadBalancerSettingIgnored", format!("Not applied: {what}.")));
    }
}

/// The fields of `new` that differ. From the default, these are the fields of a create.
pub fn changes<T: Serialize>(old: &T, new: &T) -> Map<String, Value> {
    let (old, new) = (json!(old), json!(new));
    let fields = new.as_object().into_iter().flatten();
    fields
        .filter(|(key, value)| old.get(key) != Some(value))
        .map(|(key, value)| (key.clone(), value.clone()))
        .collect()
}
