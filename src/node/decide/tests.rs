use jiff::Timestamp;
use uuid::Uuid;

use super::*;
use crate::node::fixtures::{ID, instance, new_node, scope, taint};
use crate::node::lifecycle::{Refusal, Removal};
use crate::node::matching::Evidence;
use crate::node::view::{Condition, Readiness};
use crate::openstack::Error;

fn rules() -> Rules {
    Rules {
        config: NodeConfig::default(),
        controllers: Controllers { node: true, lifecycle: true, service: false, route: false },
    }
}

fn db() -> Instance {
    instance(&[("private", &["10.0.0.5"])])
}

fn found(instance: Instance, peers: &[&NodeView]) -> Observation {
    Observation {
        peers: peers.iter().map(|&peer| Arc::new(peer.clone())).collect(),
        ..alone(Finding::Server(instance.into()))
    }
}

fn alone(finding: Finding) -> Observation {
    Observation { finding, peers: Vec::new(), census: None, may_have_other_controller: false }
}

fn absent(evidence: Evidence) -> Observation {
    alone(Finding::Absent { id: ID, evidence })
}

/// What the API server would make of the plan.
fn carried_out(mut node: NodeView, plan: Plan) -> NodeView {
    let Plan { status, spec, .. } = plan;
    let kept = node.labels.iter().map(|(key, value)| (key.to_owned(), value.to_owned()));
    let changed = status.labels.into_iter().map(|(key, value)| (key, value.unwrap()));
    node.labels = kept.chain(changed).collect::<std::collections::BTreeMap<_, _>>().into();
    let condition = |verdict: Verdict| Condition::new(Some(verdict.reason), &verdict.message);
    NodeView {
        addresses: status.addresses.unwrap_or(node.addresses),
        seen: status.seen.or(node.seen),
        identity: status.condition.map(condition).or(node.identity),
        provider_id: spec.provider_id.or(node.provider_id),
        taints: spec.taints.unwrap_or(node.taints),
        ..node
    }
}

/// Initialised as the server `db`, whatever its name.
fn working(name: &str, readiness: Readiness, created: i64) -> NodeView {
    let node = carried_out(new_node("db"), decide(&new_node("db"), &found(db(), &[]), &rules()));
    NodeView { name: name.into(), readiness, created: Timestamp::from_second(created).unwrap(), ..node }
}

fn reason(plan: &Plan) -> Option<Reason> {
    plan.verdict.as_ref().map(|verdict| verdict.reason)
}

fn writes_nothing(plan: &Plan) -> bool {
    plan.status.is_empty() && plan.spec.is_empty() && plan.removal.is_none()
}

#[test]
fn a_new_node_is_initialised_once_and_keeps_its_other_taints() {
    let mut node = new_node("db");
    node.taints.push(taint("dedicated"));
    let plan = decide(&node, &found(db(), &[]), &rules());
    assert_eq!(plan.spec.provider_id, Some(format!("openstack:///{ID}")));
    assert_eq!(plan.spec.taints, Some(vec![taint("dedicated")]));
    assert_eq!((plan.state, reason(&plan)), (State::Initialised, Some(Reason::Verified)));
    assert!(writes_nothing(&decide(&carried_out(node, plan), &found(db(), &[]), &rules())));
}

#[test]
fn a_node_whose_addresses_cannot_be_set_keeps_its_taint() {
    let wrong_ip = NodeView { provided_ip: Some("10.9.9.9".into()), ..new_node("db") };
    let mut building = instance(&[]);
    building.server.status = "BUILD".into();
    for (node, server, expected) in
        [(wrong_ip, db(), Reason::NodeIPMismatch), (new_node("db"), building, Reason::CloudUnreachable)]
    {
        let plan = decide(&node, &found(server, &[]), &rules());
        assert_eq!(
            (reason(&plan), plan.state, plan.status.addresses),
            (Some(expected), State::Waiting, None)
        );
        assert!(plan.spec.is_empty());
    }
}

#[test]
fn an_outage_is_shown_only_on_a_waiting_node_with_no_other_verdict() {
    let outage = alone(Finding::Unknown(Error::CellDown));
    assert_eq!(reason(&decide(&new_node("db"), &outage, &rules())), Some(Reason::CloudUnreachable));
    let held = carried_out(new_node("other"), decide(&new_node("other"), &found(db(), &[]), &rules()));
    for node in [held, working("db", Readiness::Silent, 0)] {
        assert!(writes_nothing(&decide(&node, &outage, &rules())));
    }
}

#[test]
fn a_misnamed_new_node_is_held_with_addresses_but_no_provider_id() {
    let plan = decide(&new_node("ldm-0110069"), &found(db(), &[]), &rules());
    assert!(plan.spec.is_empty() && plan.status.addresses.is_some() && !plan.status.labels.is_empty());
    let message = plan.verdict.unwrap().message;
    assert!(
        [r#""ldm-0110069""#, r#"names it "db""#, &ID.to_string(), "join again"]
            .iter()
            .all(|part| message.contains(part)),
        "{message}"
    );
}

#[test]
fn warn_reports_the_name_and_initialises_with_no_further_write() {
    let mut rules = rules();
    rules.config.enforce = Enforce::Warn;
    let plan = decide(&new_node("other"), &found(db(), &[]), &rules);
    assert_eq!((reason(&plan), plan.state), (Some(Reason::NameConflict), State::Initialised));
    assert!(writes_nothing(&decide(&carried_out(new_node("other"), plan), &found(db(), &[]), &rules)));
}

#[test]
fn a_working_node_is_only_told_about_its_name() {
    let successor = working("db", Readiness::Ready, 20);
    for (peers, expected) in [(&[][..], Reason::NameConflict), (&[&successor], Reason::DuplicateInstance)] {
        let plan = decide(&working("old", Readiness::Silent, 10), &found(db(), peers), &rules());
        assert!(plan.spec.is_empty() && plan.removal.is_none());
        assert_eq!((reason(&plan), plan.status.notices.len()), (Some(expected), 1));
    }
}

#[test]
fn a_claim_on_a_ready_nodes_server_gets_nothing_and_does_not_unseat_it() {
    let incumbent = working("db", Readiness::Ready, 10);
    let plan = decide(&new_node("db.novalocal"), &found(db(), &[&incumbent]), &rules());
    assert_eq!(reason(&plan), Some(Reason::DuplicateInstance));
    assert!(plan.spec.is_empty() && StatusChange { condition: None, ..plan.status }.is_empty());

    let untainted_rival = working("db.novalocal", Readiness::Ready, 20);
    assert!(writes_nothing(&decide(&incumbent, &found(db(), &[&untainted_rival]), &rules())));
    let dead = working("db", Readiness::Silent, 10);
    assert_eq!(decide(&new_node("db.novalocal"), &found(db(), &[&dead]), &rules()).state, State::Initialised);
}

#[test]
fn a_held_node_is_removed_only_once_its_server_has_moved_on() {
    use Readiness::{NotReady, Ready, Silent};
    for (readiness, keep, peer, removed) in [
        (NotReady, false, working("db", NotReady, 20), true),
        (Silent, false, working("db", Ready, 5), true),
        (Ready, false, working("db", Ready, 20), false),
        (Silent, true, working("db", Ready, 20), false),
        (NotReady, false, working("db", Ready, 5), false),
        (Silent, false, working("db", Silent, 5), false),
        (Silent, false, working("also-wrong", Ready, 20), false),
    ] {
        let held =
            NodeView { readiness, keep, created: Timestamp::from_second(10).unwrap(), ..new_node("wrong") };
        assert_eq!(
            decide(&held, &found(db(), &[&peer]), &rules()).removal.is_some(),
            removed,
            "{readiness:?} {keep} {peer:?}"
        );
    }
}

#[test]
fn deletion_needs_evidence_and_a_node_that_is_neither_ready_nor_kept() {
    let silent = working("db", Readiness::Silent, 0);
    let here = || Evidence::NotFound(Some(scope("demo")));
    let mut other_region = (*scope("demo")).clone();
    other_region.region = "west".into();
    for (node, evidence, expected) in [
        (silent.clone(), Evidence::Deleted, Ok(Removal::DeletionRecord(ID))),
        (silent.clone(), here(), Ok(Removal::SeenBefore(ID))),
        (silent.clone(), Evidence::NotFound(Some(scope("other"))), Err(Refusal::NoProof)),
        (silent.clone(), Evidence::NotFound(Some(other_region.into())), Err(Refusal::NoProof)),
        (silent.clone(), Evidence::NotFound(None), Err(Refusal::NoProof)),
        (NodeView { seen: None, ..silent.clone() }, here(), Err(Refusal::NoProof)),
        (
            NodeView { seen: Some(Seen::new(Uuid::max(), &scope("demo"))), ..silent.clone() },
            here(),
            Err(Refusal::NoProof),
        ),
        (NodeView { keep: true, ..silent.clone() }, Evidence::Deleted, Err(Refusal::KeepAnnotation)),
        (working("db", Readiness::Ready, 0), Evidence::Deleted, Err(Refusal::Ready)),
    ] {
        let plan = decide(&node, &absent(evidence), &rules());
        assert_eq!((plan.removal, plan.refusal), (expected.clone().ok(), expected.clone().err()));
        assert_eq!(plan.status.notices.len(), usize::from(expected.is_err()), "a refusal is announced");
        assert!(plan.spec.is_empty() && plan.status.addresses.is_none() && plan.status.labels.is_empty());
    }
}

#[test]
fn the_stop_holds_back_only_the_weaker_evidence() {
    let node = working("db", Readiness::Silent, 0);
    for (missing, nodes, stopped) in
        [(1, 1, false), (2, 10, false), (2, 9, true), (20, 100, false), (21, 100, true)]
    {
        let removed = |evidence| {
            decide(
                &node,
                &Observation { census: Some(Census { missing, nodes }), ..absent(evidence) },
                &rules(),
            )
            .removal
            .is_some()
        };
        assert_eq!(removed(Evidence::NotFound(Some(scope("demo")))), !stopped, "{missing} of {nodes}");
        assert!(removed(Evidence::Deleted));
    }
}

#[test]
fn the_shutdown_taint_follows_a_not_ready_nodes_server() {
    let tainted_after = |status: &str, readiness, before: bool| {
        let (mut node, mut server) = (working("db", readiness, 0), db());
        node.taints.extend(before.then(|| taint(keys::SHUTDOWN_TAINT)));
        server.server.status = status.into();
        let plan = decide(&node, &found(server, &[]), &rules());
        carried_out(node, plan).has_taint(keys::SHUTDOWN_TAINT)
    };
    for status in ["SHUTOFF", "SHELVED", "SHELVED_OFFLOADED", "SUSPENDED", "PAUSED", "SOFT_DELETED"] {
        assert!(tainted_after(status, Readiness::Silent, false), "{status}");
        assert!(!tainted_after(status, Readiness::Ready, true), "{status}");
    }
    assert!(!tainted_after("ACTIVE", Readiness::Silent, true));
    for status in ["ERROR", "RESIZE", "UNKNOWN"] {
        assert!(
            tainted_after(status, Readiness::Silent, true)
                && !tainted_after(status, Readiness::Silent, false),
            "{status}"
        );
    }
}

#[test]
fn a_node_that_is_not_ours_is_left_alone() {
    let mut node = new_node("db");
    node.taints.push(taint(keys::SHUTDOWN_TAINT));
    assert!(writes_nothing(&decide(
        &node,
        &alone(Finding::Foreign(Box::new(Finding::Server(db().into())))),
        &rules()
    )));
    let unmanaged = decide(&node, &alone(Finding::Unmanaged), &rules());
    assert!(unmanaged.status.is_empty());
    assert_eq!(
        unmanaged.spec,
        SpecChange { taints: Some(vec![taint(keys::SHUTDOWN_TAINT)]), ..SpecChange::default() }
    );
}

#[test]
fn each_controller_can_be_switched_off_alone() {
    let only = |node, lifecycle| Rules {
        controllers: Controllers { node, lifecycle, ..rules().controllers },
        ..rules()
    };
    let dead = working("db", Readiness::Silent, 0);
    assert!(writes_nothing(&decide(&new_node("db"), &found(db(), &[]), &only(false, true))));
    assert!(decide(&dead, &absent(Evidence::Deleted), &only(false, true)).removal.is_some());
    assert_eq!(
        decide(&dead, &absent(Evidence::Deleted), &only(true, false)).refusal,
        Some(Refusal::ControllerOff)
    );
}
