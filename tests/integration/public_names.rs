//! Snapshots of the names that users see. serde, strum and clap derive many of them from Rust identifiers, so a
//! rename would change them silently. `UPDATE_SNAPSHOTS=1` rewrites the files in `tests/snapshots`.

use std::collections::BTreeSet;

use openstack_cloud_controller_manager::config::{INERT, SECTIONS, Section};
use openstack_cloud_controller_manager::{cli, service};
use regex::Regex;
use serde_json::{Value, json};
use testbed::tenant::text;
use testbed::{Launch, Node, Registration, Service, repository};

use crate::{BINARY, Bed};

/// Their values depend on the environment or on timing.
const VARIABLE_LABELS: [&str; 6] = ["code", "host", "le", "method", "verb", "version"];
/// Keys of `check -o json` whose values are names, by path.
const ENUMERATED_KEYS: [&str; 4] =
    [".steps[].name", ".nodes[].state", ".nodes[].reason", ".nodes[].changes[].kind"];

#[track_caller]
fn assert_snapshot(name: &str, actual: &BTreeSet<String>) {
    let path = repository().join("tests/snapshots").join(name).with_extension("txt");
    if std::env::var_os("UPDATE_SNAPSHOTS").is_some() {
        let lines: Vec<_> = actual.iter().map(String::as_str).collect();
        std::fs::write(&path, lines.join("\n") + "\n").unwrap();
    }
    let expected: BTreeSet<_> = std::fs::read_to_string(&path).unwrap().lines().map(String::from).collect();
    let removed: Vec<_> = expected.difference(actual).collect();
    let added: Vec<_> = actual.difference(&expected).collect();
    assert!(removed.is_empty() && added.is_empty(), "{name}: removed {removed:#?}, added {added:#?}");
}

fn collect_json_paths(prefix: &str, value: &Value, paths: &mut BTreeSet<String>) {
    match value {
        Value::Object(fields) => {
            for (key, field) in fields {
                paths.insert(format!("{prefix}.{key}"));
                collect_json_paths(&format!("{prefix}.{key}"), field, paths);
            }
        }
        Value::Array(elements) => {
            for element in elements {
                collect_json_paths(&format!("{prefix}[]"), element, paths);
            }
        }
        Value::String(name) if ENUMERATED_KEYS.contains(&prefix) => {
            _ = paths.insert(format!("{prefix} = {name}"))
        }
        _ => {}
    }
}

/// Registers a Node for each state and each reason. Returns those that get a condition, each with its reason.
async fn register_node_of_each_kind(bed: &Bed) -> [(&'static str, &'static str); 9] {
    let boot = |name| bed.cloud.world().boot(name);
    let verified = boot("verified");
    let unreachable = boot("unreachable");
    let stopped = boot("stopped");
    let deleted = boot("deleted");
    boot("ambiguous");
    boot("ambiguous");
    bed.cloud.world().set_status(stopped, "SHUTOFF");
    bed.cloud.world().delete(deleted);
    bed.cloud.world().servers[&unreachable].in_down_cell = true;
    bed.cluster
        .register(Registration::named("verified").claiming(verified).untainted().pod_cidrs("10.244.1.0/24"))
        .await;
    let nodes = [
        Registration::named("misnamed").on(boot("other-name")),
        Registration::named("duplicate").on(verified),
        Registration::named("mismatch").claiming(boot("claimed")).on(boot("mismatch")),
        Registration::named("unknown"),
        Registration::named("ambiguous"),
        Registration::named("wrong-ip").on(boot("wrong-ip")).node_ip("192.0.2.1"),
        Registration::named("invalid").provider_id("openstack:///invalid"),
        Registration::named("unreachable").claiming(unreachable),
        Registration::named("stopped").on(stopped).ready("Unknown"),
        Registration::named("deleted").claiming(deleted).untainted().ready("Unknown"),
        Registration::named("foreign").provider_id("aws:///zone/i-1"),
        Registration::named("unmanaged")
            .labelled("node-restriction.kubernetes.io/openstack-unmanaged", "true"),
    ];
    bed.cluster.register_all(nodes).await;
    [
        ("verified", "Verified"),
        ("misnamed", "NameConflict"),
        ("duplicate", "DuplicateInstance"),
        ("mismatch", "InstanceMismatch"),
        ("unknown", "InstanceNotFound"),
        ("ambiguous", "AmbiguousInstance"),
        ("wrong-ip", "NodeIPMismatch"),
        ("invalid", "InvalidProviderID"),
        ("unreachable", "CloudUnreachable"),
    ]
}

fn launch_all_controllers(bed: &Bed) -> Launch {
    let router = bed.cloud.world().add_router();
    let sections = format!("[LoadBalancer]\nmanage-security-groups=true\n[Route]\nrouter-id={router}");
    bed.launch_with(&sections).args(["--cluster-cidr=10.244.0.0/16"])
}

#[test]
fn flags_keep_their_names_values_and_defaults() {
    let root = cli::definition();
    let mut lines = BTreeSet::new();
    for command in std::iter::once(&root).chain(root.get_subcommands()) {
        let prefix = if command.get_name() == root.get_name() { "controller" } else { command.get_name() };
        for argument in command.get_arguments() {
            let Some(long) = argument.get_long() else { continue };
            let short = argument.get_short().map_or_default(|short| format!(" -{short}"));
            let default = argument
                .get_default_values()
                .first()
                .map_or_default(|value| format!(" default={}", value.display()));
            lines.insert(format!("{prefix} --{long}{short}{default}"));
            let values = argument.get_possible_values();
            lines.extend(values.iter().map(|value| format!("{prefix} --{long}={}", value.get_name())));
        }
    }
    let ignored_flags = INERT.iter().flat_map(|group| group.options.iter().chain(group.switches));
    lines.extend(ignored_flags.map(|name| format!("ignored --{name}")));
    assert_snapshot("flags", &lines);
}

#[tokio::test]
async fn keys_and_annotations_keep_their_names() {
    let keys = SECTIONS.iter().flat_map(Section::keys).map(|key| format!("key {key}"));
    let mut lines: BTreeSet<_> =
        keys.chain(service::annotations().map(|name| format!("annotation {name}"))).collect();
    // The error for an invalid value lists the valid ones.
    let launch = Launch::bare(BINARY).conf("[NodeName]\nsource=?\nenforce=?");
    let log = launch.finish().await.1.log();
    for found in Regex::new(r#"(\w+): "\?" is not one of (.+)"#).unwrap().captures_iter(&log) {
        lines.extend(found[2].split(", ").map(|value| format!("key {} = {value}", &found[1])));
    }
    assert_snapshot("settings", &lines);
}

#[tokio::test]
async fn json_output_keeps_its_keys_and_enumerated_values() {
    let bed = Bed::new().await;
    register_node_of_each_kind(&bed).await;
    bed.cluster.create_service(Service::new("web", &["80"])).await;
    let metadata_url = format!("--metadata-url={}", bed.cloud.metadata_url(bed.cloud.world().boot("db")));
    let commands = [
        ("check", launch_all_controllers(&bed).args(["check", "-o=json"])),
        ("node-name", Launch::bare(BINARY).args(["node-name", "-o=json", &metadata_url])),
    ];
    let mut lines = BTreeSet::new();
    for (name, launch) in commands {
        let mut paths = BTreeSet::new();
        collect_json_paths("", &serde_json::from_str(&launch.finish().await.1.stdout()).unwrap(), &mut paths);
        lines.extend(paths.iter().map(|path| format!("{name} {path}")));
    }
    assert_snapshot("json", &lines);
}

#[tokio::test]
async fn metrics_and_event_sources_keep_their_names() {
    let bed = Bed::new().await;
    let expected_reasons = register_node_of_each_kind(&bed).await;
    let controller = launch_all_controllers(&bed).electing().secure().spawn();
    for (name, reason) in expected_reasons {
        bed.cluster.verdict(name, reason).await;
        let series = format!(r#"openstack_ccm_nodes{{reason="{reason}""#);
        testbed::until(&series, async || controller.metric(&series).await >= 1.0).await;
    }
    for state in ["foreign", "unmanaged"] {
        controller.metric_is(&format!(r#"openstack_ccm_nodes{{reason="None",state="{state}"}}"#), 1.0).await;
    }
    bed.cluster.wait("verified", Node::is_routed).await;
    bed.cluster.initialised("stopped").await;
    bed.cluster
        .patch("stopped", json!({"spec": {"podCIDRs": ["10.9.0.0/24"], "podCIDR": "10.9.0.0/24"}}))
        .await;
    bed.cluster.expose(Service::new("web", &["80"]).annotated("unknown-annotation", "1")).await;
    bed.cluster.delete_service("web").await;

    let mut lines = BTreeSet::new();
    for (object, reason) in [
        ("stopped", "Synced"),
        ("deleted", "DeletingNode"),
        ("stopped", "FailedToCreateRoute"),
        ("web", "EnsuredLoadBalancer"),
        ("web", "LoadBalancerSettingIgnored"),
    ] {
        let event = bed.cluster.event(object, reason).await;
        lines.insert(format!("event {reason} from {}", text(&event["source"]["component"])));
    }
    controller.ready().await;
    let metrics = controller.get("/metrics").await.1;
    let label_pattern = Regex::new(r#"(\w+)="([^"]*)""#).unwrap();
    let mut family = "";
    for line in metrics.lines() {
        if let Some(declaration) = line.strip_prefix("# TYPE ") {
            family = declaration.split(' ').next().unwrap();
            lines.insert(format!("metric {declaration}"));
        }
        for label in label_pattern.captures_iter(line).filter(|_| !line.starts_with('#')) {
            // Whether a resource is listed or read by ID depends on timing.
            let is_read = &label[1] == "request"
                && !["_create", "_update", "_delete"].iter().any(|verb| label[2].ends_with(verb));
            let value = if is_read || VARIABLE_LABELS.contains(&&label[1]) { "*" } else { &label[2] };
            lines.insert(format!("label {family} {}={value}", &label[1]));
        }
    }
    assert_snapshot("telemetry", &lines);
}
