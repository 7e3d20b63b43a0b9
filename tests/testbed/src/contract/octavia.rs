//! Octavia, and the floating IP of a load balancer.

use std::collections::BTreeSet;
use std::time::Duration;

use reqwest::Method;
use serde_json::{Value, json};
use uuid::Uuid;

use super::assert_fault;
use crate::tenant::{Reply, id, items, text};
use crate::{Balancer, Tenant, timed};

#[track_caller]
fn assert_refused(reply: &Reply, status: u16, is_busy: bool) {
    let says_busy = reply.json["faultstring"]
        .as_str()
        .map(|text| text.contains("immutable") || text.contains("Invalid state"));
    assert_eq!((reply.status, says_busy), (status, Some(is_busy)), "{}", reply.text);
}

pub async fn verify(demo: &Tenant, other: &Tenant, prefix: &str) {
    let versions = items(&demo.send("load-balancer", Method::GET, "/", Value::Null).await["versions"]);
    assert!(versions.iter().any(|version| version["id"] == "v2.26"));
    let balancer = create(demo, prefix).await;
    let path = format!("/loadbalancers/{}", balancer.id());
    assert_refused(&other.octavia(Method::GET, &path, Value::Null).await, 403, false);
    for (query, count) in [
        (format!("tags={prefix}&project_id={}", demo.project), 1),
        (format!("name={prefix}"), 1),
        (format!("name={prefix:.3}"), 0),
        (format!("tags={prefix:.3}"), 0),
    ] {
        let listed = demo.octavia(Method::GET, &format!("/loadbalancers?{query}"), Value::Null).await.ok();
        assert_eq!(items(&listed["loadbalancers"]).len(), count, "{query}");
    }
    for (kind, part) in [("listeners", balancer.listener(80)), ("pools", &balancer.listener(80)["pool"])] {
        assert_eq!(part["loadbalancers"], json!([{"id": balancer.id()}]));
        let all = demo
            .octavia(Method::GET, &format!("/{kind}?project_id={}", demo.project), Value::Null)
            .await
            .ok();
        let listed = items(&all[kind]).into_iter().find(|it| it["id"] == part["id"]).unwrap();
        assert_eq!(listed["loadbalancers"], part["loadbalancers"]);
    }
    let providers = demo.octavia(Method::GET, "/providers", Value::Null).await.ok();
    assert!(items(&providers["providers"]).iter().any(|it| it["name"] == balancer.record["provider"]));
    a_refused_part_leaks_the_port(demo).await;
    members(demo, &balancer).await;
    verify_large_batches(demo, &balancer).await;
    listeners(demo, &balancer).await;

    let fields = json!({"floating_network_id": demo.network("public").await, "port_id": balancer.record["vip_port_id"], "description": prefix});
    let floating = demo.create("floatingip", fields.clone()).await;
    let second =
        demo.attempt("network", Method::POST, "/v2.0/floatingips", json!({"floatingip": fields})).await;
    assert_fault(&second, 409, "FloatingIPPortAlreadyAssociated");
    assert_refused(&demo.octavia(Method::DELETE, &path, Value::Null).await, 400, false);
    timed("Octavia deletes", demo.delete_balancer(balancer.id())).await;
    let gone = demo.octavia(Method::GET, &path, Value::Null).await;
    assert_refused(&gone, 404, false);
    assert!(gone.text.contains(&balancer.id().to_string()));
    let left = demo.all("floatingips", &[("description", prefix), ("description", "another")]).await;
    assert_eq!((left.len(), &left[0]["port_id"]), (1, &Value::Null), "it stays allocated");
    demo.send("network", Method::DELETE, &format!("/v2.0/floatingips/{}", id(&floating)), Value::Null).await;
}

async fn create(demo: &Tenant, prefix: &str) -> Balancer {
    let mut subnets =
        demo.all("subnets", &[("network_id", &demo.network("private").await.to_string())]).await;
    subnets.sort_by_key(|subnet| subnet["ip_version"].as_u64());
    let members = ["10.0.15.1", "fd00:10::1:1"]
        .map(|ip| json!({"address": ip, "protocol_port": 30080, "monitor_port": 30081}));
    let monitor = json!({"type": "HTTP", "delay": 5, "timeout": 3, "max_retries": 1, "url_path": "/healthz"});
    let pool = json!({"name": "p", "protocol": "TCP", "lb_algorithm": "ROUND_ROBIN", "members": members, "healthmonitor": monitor, "session_persistence": {"type": "SOURCE_IP"}});
    let fields = json!({
        "name": prefix, "tags": [prefix], "vip_subnet_id": subnets[0]["id"], "additional_vips": [{"subnet_id": subnets[1]["id"]}],
        "listeners": [{"protocol": "TCP", "protocol_port": 80, "allowed_cidrs": ["::/0", "10.0.0.0/8"], "default_pool": pool}],
    });
    let created = demo.octavia(Method::POST, "/loadbalancers", json!({"loadbalancer": fields})).await.ok()["loadbalancer"].take();
    assert!(created["provisioning_status"] == "PENDING_CREATE" && created["vip_port_id"].is_string());
    let path = format!("/loadbalancers/{}", id(&created));
    assert_refused(
        &demo.octavia(Method::PUT, &path, json!({"loadbalancer": {"name": "early"}})).await,
        409,
        true,
    );
    assert_refused(
        &demo.octavia(Method::DELETE, &format!("{path}?cascade=true"), Value::Null).await,
        409,
        true,
    );
    let balancer = timed("Octavia builds", demo.balancer(id(&created))).await;
    assert_eq!(
        (balancer.shape(), &balancer.record["provisioning_status"]),
        (vec!["80 TCP TCP HTTP".into()], &json!("ACTIVE"))
    );
    assert!(text(&balancer.record["additional_vips"][0]["ip_address"]).starts_with("fd00:10:"));
    balancer
}

async fn a_refused_part_leaks_the_port(demo: &Tenant) {
    let ports = async || demo.all("ports", &[]).await.iter().map(id).collect::<BTreeSet<_>>();
    let before = ports().await;
    let monitor = json!({"type": "UDP-CONNECT", "delay": 1, "timeout": 1, "max_retries": 1});
    let pool =
        json!({"name": "p", "protocol": "UDP", "lb_algorithm": "ROUND_ROBIN", "healthmonitor": monitor});
    let listener = json!({"protocol": "UDP", "protocol_port": 53, "default_pool": pool});
    let fields = json!({"vip_network_id": demo.network("private").await, "listeners": [listener]});
    assert_refused(
        &demo.octavia(Method::POST, "/loadbalancers", json!({"loadbalancer": fields})).await,
        400,
        false,
    );
    assert_eq!(ports().await.difference(&before).count(), 1);
}

async fn members(demo: &Tenant, before: &Balancer) {
    let pool = &before.listener(80)["pool"];
    let members = ["10.0.15.1", "10.0.15.2"]
        .map(|ip| json!({"address": ip, "protocol_port": 30080, "monitor_port": null}));
    let drained = demo.drain_a_member(before).await;
    let before = &demo.balancer(before.id()).await;
    assert_eq!(before.tuning(&drained), Balancer::drained());
    // Its times have whole seconds.
    tokio::time::sleep(Duration::from_secs(1)).await;
    let path = format!("/pools/{}/members", id(pool));
    timed(
        "Octavia replaces members",
        demo.edit(before.id(), Method::PUT, &path, json!({"members": members})),
    )
    .await;
    let after = demo.balancer(before.id()).await;
    assert_eq!(after.members(80), ["10.0.15.1", "10.0.15.2"].map(String::from).into());
    let first =
        |pool: &Value| items(&pool["members"]).into_iter().find(|it| it["address"] == "10.0.15.1").unwrap();
    let kept = first(&after.listener(80)["pool"]);
    assert_eq!((&kept["id"], &kept["monitor_port"]), (&first(pool)["id"], &Value::Null));
    let usual = json!({"weight": 1, "admin_state_up": true, "backup": false, "monitor_address": null});
    assert_eq!(after.tuning(&drained), usual, "what a batch leaves out is reset");
    assert_ne!(
        after.record["updated_at"], before.record["updated_at"],
        "a change of a part shows on the whole"
    );
}

async fn verify_large_batches(demo: &Tenant, before: &Balancer) {
    let path = format!("/pools/{}/members", id(&before.listener(80)["pool"]));
    let build_batch = |bytes: usize| {
        let envelope = json!({"members": [], "padding": ""}).to_string().len();
        json!({"members": [], "padding": " ".repeat(bytes - envelope)})
    };
    let unknown_pool = format!("/pools/{}/members", Uuid::max());
    for (bytes, is_too_large) in [(114_688, false), (114_689, true)] {
        // Octavia drops a connection whose request body it has not read.
        let reply =
            demo.clone_with_new_client().octavia(Method::PUT, &unknown_pool, build_batch(bytes)).await;
        assert_eq!(reply.status == 413, is_too_large, "{}", reply.text);
    }

    let unnamed = json!({"address": "10.0.15.3", "protocol_port": 30080});
    let subnet = &before.record["vip_subnet_id"];
    let named = json!({"name": "third", "address": "10.0.15.3", "protocol_port": 30080, "subnet_id": subnet});
    demo.edit(before.id(), Method::PUT, &format!("{path}?additive_only=true"), json!({"members": [named]}))
        .await;
    assert_eq!(demo.balancer(before.id()).await.members(80).len(), 3);
    demo.edit(before.id(), Method::PUT, &path, json!({"members": [unnamed]})).await;
    let members = items(&demo.balancer(before.id()).await.listener(80)["pool"]["members"]);
    let kept_fields: Vec<_> = members.iter().map(|member| (&member["name"], &member["subnet_id"])).collect();
    assert_eq!(kept_fields, [(&json!("third"), subnet)]);
    demo.edit(before.id(), Method::PUT, &path, json!({"members": []})).await;
    assert_eq!(demo.balancer(before.id()).await.members(80).len(), 0);
}

async fn listeners(demo: &Tenant, before: &Balancer) {
    let (balancer, listener) = (before.id(), format!("/listeners/{}", id(before.listener(80))));
    let rival = json!({"listener": {"loadbalancer_id": balancer, "protocol": "HTTP", "protocol_port": 80}});
    assert_refused(&demo.octavia(Method::POST, "/listeners", rival).await, 409, false);
    let header = json!({"listener": {"insert_headers": {"X-Forwarded-For": "true"}}});
    assert_refused(&demo.octavia(Method::PUT, &listener, header).await, 400, false);

    let old = format!("/pools/{}", id(&before.listener(80)["pool"]));
    let cleared =
        demo.edit(balancer, Method::PUT, &old, json!({"pool": {"session_persistence": null}})).await;
    assert_eq!(cleared["pool"]["session_persistence"], Value::Null);
    let spare =
        json!({"pool": {"loadbalancer_id": balancer, "protocol": "PROXY", "lb_algorithm": "ROUND_ROBIN"}});
    let spare: Uuid = id(&demo.edit(balancer, Method::POST, "/pools", spare).await["pool"]);
    demo.edit(balancer, Method::PUT, &listener, json!({"listener": {"default_pool_id": spare}})).await;
    assert_eq!(demo.balancer(balancer).await.shape(), ["80 TCP PROXY -"]);
    demo.edit(balancer, Method::DELETE, &listener, Value::Null).await;
    let pools =
        demo.octavia(Method::GET, &format!("/pools?loadbalancer_id={balancer}"), Value::Null).await.ok();
    assert_eq!(items(&pools["pools"]).len(), 2, "a pool outlasts its listener");
}
