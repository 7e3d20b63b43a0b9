//! Neutron's routes, address pairs, tags and security groups.

use reqwest::Method;
use serde_json::{Value, json};
use uuid::Uuid;

use super::assert_fault;
use crate::Tenant;
use crate::tenant::{fixed_ips, id, items, text};

pub async fn verify(demo: &Tenant, server: Uuid, prefix: &str) {
    let aliases: Vec<_> = demo.all("extensions", &[]).await.iter().map(|it| text(&it["alias"])).collect();
    for alias in ["extraroute", "extraroute-atomic", "allowed-address-pairs", "standard-attr-tag"] {
        assert!(aliases.iter().any(|it| it == alias), "{alias}");
    }
    let port = demo.port_of(server, "private").await;
    routes(demo, &port).await;
    pairs_and_tags(demo, &port, prefix).await;
    groups(demo, &port, prefix).await;
    for (kind, fault) in [
        ("routers", "RouterNotFound"),
        ("subnets", "SubnetNotFound"),
        ("ports", "PortNotFound"),
        ("networks", "NetworkNotFound"),
        ("floatingips", "FloatingIPNotFound"),
    ] {
        let reply = demo.neutron(&format!("/{kind}/{}", Uuid::max()), &[]).await;
        assert_fault(&reply, 404, fault);
        assert!(reply.text.contains(&Uuid::max().to_string()));
    }
    let external = demo.all("networks", &[("router:external", "true")]).await;
    assert_eq!(Vec::from_iter(external.iter().map(|it| &it["name"])), ["public"]);
    let subnets = demo.all("subnets", &[("network_id", &text(&port["network_id"]))]).await;
    assert_eq!(subnets.len(), 2);
    assert_eq!(demo.all("networks", &[("name", "private")]).await[0]["project_id"], *demo.project);
}

async fn routes(demo: &Tenant, port: &Value) {
    let (router, ip) = (demo.router().await, &fixed_ips(port)[0]);
    let interfaces = demo.all("ports", &[("device_id", &text(&router["id"]))]).await;
    let subnets = Vec::from_iter(
        interfaces.iter().flat_map(|it| items(&it["fixed_ips"])).map(|fixed| fixed["subnet_id"].clone()),
    );
    assert!(items(&port["fixed_ips"]).iter().all(|fixed| subnets.contains(&fixed["subnet_id"])));

    let (first, second) = (format!("172.20.0.0/24 via {ip}"), "172.20.0.0/24 via 10.0.15.250");
    for _ in 0..2 {
        demo.change_routes("add", &[&first, second]).await.ok();
    }
    assert_eq!(demo.routes().await, [first.clone(), second.into()].into(), "a second next hop is added");
    assert_fault(
        &demo.change_routes("add", &["172.21.0.0/24 via 192.0.2.1", "172.22.0.0/24 via 10.0.15.250"]).await,
        400,
        "InvalidRoutes",
    );
    let many = Vec::from_iter((0..29).map(|number| format!("172.23.{number}.0/24 via {ip}")));
    assert_fault(
        &demo.change_routes("add", &Vec::from_iter(many.iter().map(String::as_str))).await,
        409,
        "OverQuota",
    );
    let stale =
        demo.update("router", id(&router), json!({"routes": []}), Some(&router["revision_number"])).await;
    assert_fault(&stale, 412, "RevisionNumberConstraintFailed");
    for _ in 0..2 {
        demo.change_routes("remove", &[second]).await.ok();
    }
    assert_eq!(demo.routes().await, [first].into(), "a refused write adds nothing");
    demo.update("router", id(&router), json!({"routes": []}), Some(&demo.router().await["revision_number"]))
        .await
        .ok();
}

async fn pairs_and_tags(demo: &Tenant, port: &Value, prefix: &str) {
    let pairs = json!({"allowed_address_pairs": [{"ip_address": "172.20.0.0/24"}]});
    let written = demo.update("port", id(port), pairs.clone(), None).await.ok()["port"].take();
    assert_eq!(written["allowed_address_pairs"][0]["mac_address"], port["mac_address"]);
    assert_eq!(written["port_security_enabled"], true);
    assert_fault(
        &demo.update("port", id(port), pairs, Some(&port["revision_number"])).await,
        412,
        "RevisionNumberConstraintFailed",
    );
    for (method, tagged) in [(Method::PUT, 1), (Method::DELETE, 0)] {
        demo.send("network", method, &format!("/v2.0/ports/{}/tags/{prefix}", id(port)), Value::Null).await;
        assert_eq!(demo.all("ports", &[("tags", prefix)]).await.len(), tagged);
    }
}

async fn groups(demo: &Tenant, port: &Value, prefix: &str) {
    let post =
        async |path: &str, body| demo.send("network", Method::POST, &format!("/v2.0/{path}"), body).await;
    let group =
        post("security-groups", json!({"security_group": {"name": prefix}})).await["security_group"].take();
    let rule = |port| json!({"security_group_id": group["id"], "direction": "ingress", "ethertype": "IPv4", "protocol": "sctp", "port_range_min": port, "port_range_max": port});
    post("security-group-rules", json!({"security_group_rules": [rule(1), rule(2)]})).await;
    let listed = demo.all("security-groups", &[("name", prefix), ("name", "no such group")]).await;
    assert_eq!(
        (listed.len(), items(&listed[0]["security_group_rules"]).len()),
        (1, 4),
        "with two for egress"
    );

    let path = format!("/v2.0/security-groups/{}", id(&group));
    demo.update("port", id(port), json!({"security_groups": [group["id"]]}), None).await.ok();
    assert_eq!(
        Vec::from_iter(demo.all("ports", &[("security_groups", &text(&group["id"]))]).await.iter().map(id)),
        [id(port)]
    );
    assert_fault(
        &demo.attempt("network", Method::DELETE, &path, Value::Null).await,
        409,
        "SecurityGroupInUse",
    );
    demo.update("port", id(port), json!({"security_groups": port["security_groups"]}), None).await.ok();
    demo.send("network", Method::DELETE, &path, Value::Null).await;
}
