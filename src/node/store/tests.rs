use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::timeout;

use super::*;
use crate::node::fixtures::{ID, instance};

fn build_node(name: &str, version: u32, overrides: &Value) -> PrunedNode {
    let mut node = json!({
        "metadata": {"name": name, "uid": name, "resourceVersion": version.to_string()},
        "spec": {"providerID": format!("openstack:///{ID}")},
    });
    for (section, fields) in overrides.as_object().into_iter().flatten() {
        for (key, value) in fields.as_object().unwrap() {
            node[section][key] = value.clone();
        }
    }
    serde_json::from_value(node).unwrap()
}

fn build_ready_status() -> Value {
    json!({"status": {"conditions": [{"type": "Ready", "status": "True"}]}})
}

/// Consumes the notification. Time is paused, so the timeout passes only when no task can run.
async fn take_notification(notify: &Notify) -> bool {
    timeout(Duration::from_mins(1), notify.notified()).await.is_ok()
}

#[test]
fn watch_event_does_not_replace_a_newer_write_response() {
    let store = Store::new(None);
    let slot = store.apply(&build_node("db", 1, &Value::Null), false).unwrap();
    store.offer(&slot, &build_node("db", 3, &build_ready_status()));
    assert!(store.apply(&build_node("db", 2, &Value::Null), false).is_none());
    assert!(slot.view().is_ready());
    assert_eq!(slot.current().resource_version, "3");
}

#[test]
fn list_replaces_a_newer_version() {
    let store = Store::new(None);
    let slot = store.apply(&build_node("db", 3, &build_ready_status()), false).unwrap();
    store.apply(&build_node("db", 2, &Value::Null), true);
    assert!(!slot.view().is_ready());
}

#[tokio::test(start_paused = true)]
async fn heartbeat_updates_the_version_and_notifies_nobody() {
    let store = Store::new(None);
    let slot = store.apply(&build_node("db", 1, &Value::Null), false).unwrap();
    let changes = store.changes.subscribe();
    store.apply(&build_node("db", 2, &json!({"status": {"images": []}})), false);
    assert_eq!(slot.current().resource_version, "2");
    assert!(!take_notification(&slot.changed).await);
    assert!(!changes.has_changed().unwrap());
}

#[tokio::test(start_paused = true)]
async fn recreated_node_gets_a_new_entry_and_ends_the_old_one() {
    let store = Store::new(None);
    let old_slot = store.apply(&build_node("db", 1, &Value::Null), false).unwrap();
    let recreated = build_node("db", 2, &json!({"metadata": {"uid": "new"}}));
    let new_slot = store.apply(&recreated, false).unwrap();
    assert!(old_slot.current().gone);
    assert!(take_notification(&old_slot.changed).await);
    assert_eq!(store.peers(&new_slot, Some(ID)).len(), 0);

    store.offer(&old_slot, &recreated);
    assert_eq!(old_slot.view().uid, "db");
}

#[tokio::test(start_paused = true)]
async fn node_is_woken_when_another_node_of_its_server_appears_turns_ready_or_is_removed() {
    let store = Store::new(None);
    let slot = store.apply(&build_node("db", 1, &Value::Null), false).unwrap();
    store.apply(&build_node("duplicate", 2, &Value::Null), false);
    assert!(take_notification(&slot.wake).await);
    assert_eq!(store.peers(&slot, Some(ID))[0].name, "duplicate");

    store.apply(&build_node("duplicate", 3, &json!({"metadata": {"labels": {"team": "a"}}})), false);
    assert!(!take_notification(&slot.wake).await);
    store.apply(&build_node("duplicate", 4, &build_ready_status()), false);
    assert!(take_notification(&slot.wake).await);
    store.remove("duplicate");
    assert!(take_notification(&slot.wake).await);
    assert_eq!(store.peers(&slot, Some(ID)).len(), 0);
}

#[tokio::test(start_paused = true)]
async fn lack_of_own_nodes_is_reported_only_after_every_lookup_and_until_one_is_found() {
    let store = Store::new(None);
    let without_provider_id = json!({"spec": {"providerID": null}});
    let [first, second] = ["first", "second"]
        .map(|name| store.apply(&build_node(name, 1, &without_provider_id), true).unwrap());
    store.changes.send_replace(true);
    let no_match = Finding::NoMatch { rejected: None };
    store.rank(&first, &no_match, &Plan::default());
    assert!(!store.has_no_own_node());
    store.rank(&second, &no_match, &Plan::default());
    assert!(store.has_no_own_node());
    assert!(take_notification(&first.wake).await);

    store.rank(&second, &Finding::Server(instance(&[]).into()), &Plan::default());
    assert!(!store.has_no_own_node());
}
