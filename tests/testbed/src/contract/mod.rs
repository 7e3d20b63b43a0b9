//! What the product relies on in OpenStack. It runs against the simulated cloud and the real one,
//! so that the first cannot drift from the second.

mod octavia;
mod writes;

use reqwest::Method;
use serde_json::{Value, json};
use uuid::Uuid;

use crate::tenant::{Reply, fixed_ips, id, password_login, request_token, text};
use crate::{Tenant, until};

pub struct Subject {
    pub auth_url: String,
    pub password: String,
    /// The ID and secret of an application credential of `demo`.
    pub credential: (String, String),
}

pub async fn verify(subject: &Subject) {
    let demo = Tenant::log_in(&subject.auth_url, "demo", &subject.password).await;
    let other = Tenant::log_in(&subject.auth_url, "other", &subject.password).await;
    // The real cloud outlives a test run.
    let prefix = format!("c{:.7}", Uuid::new_v4().simple().to_string());
    logins(subject, &demo).await;
    let older = demo.boot(&format!("{prefix}_One.a"), &["storage", "private"]).await;
    let newer = demo.boot(&format!("{prefix}/two?"), &["private"]).await;
    records(&demo, older, &prefix).await;
    filters(&demo, [older, newer], &prefix).await;
    paging(&demo, [older, newer]).await;
    ports(&demo, &other, [older, newer]).await;
    writes::verify(&demo, newer, &prefix).await;
    octavia::verify(&demo, &other, &prefix).await;
    addresses(&demo, newer).await;
    trunks(&demo, &prefix).await;
    deletion(&demo, &other, [older, newer]).await;
}

fn ids(reply: Reply, kind: &str) -> Vec<Uuid> {
    reply.ok()[kind].as_array().unwrap().iter().map(id).collect()
}

#[track_caller]
fn assert_fault(reply: &Reply, status: u16, kind: &str) {
    let found = reply.json[kind]["message"].is_string() || reply.json["NeutronError"]["type"] == kind;
    assert!(reply.status == status && found, "expected {status} {kind}, got {} {}", reply.status, reply.text);
}

async fn logins(subject: &Subject, demo: &Tenant) {
    let log_in = |auth| request_token(&subject.auth_url, auth);
    assert_fault(&log_in(password_login("demo", "wrong")).await, 401, "error");

    let (id, secret) = &subject.credential;
    let identity = json!({"methods": ["application_credential"], "application_credential": {"id": id, "secret": secret}});
    let scope = json!({"project": {"id": demo.project}});
    let token = log_in(json!({"identity": identity})).await.ok()["token"].take();
    assert_eq!(token["project"]["id"], *demo.project);
    assert!(
        text(&token["issued_at"]).parse::<jiff::Timestamp>().unwrap()
            < text(&token["expires_at"]).parse().unwrap()
    );
    assert_fault(&log_in(json!({"identity": identity, "scope": scope})).await, 401, "error");
    log_in(json!({"identity": {"methods": ["token"], "token": {"id": demo.token}}, "scope": scope}))
        .await
        .ok();

    let mut stranger = demo.clone();
    stranger.token = "expired".into();
    assert_fault(&stranger.nova(1, "/servers", &[]).await, 401, "error");
    assert_fault(&stranger.neutron("/ports", &[]).await, 401, "error");
}

async fn records(demo: &Tenant, server: Uuid, prefix: &str) {
    let path = format!("/servers/{server}");
    let at = async |version| demo.nova(version, &path, &[]).await.ok()["server"].take();
    let (base, named, hidden, current) = (at(1).await, at(47).await, at(89).await, at(90).await);
    assert_eq!((&base["flavor"]["id"], &base["flavor"]["original_name"]), (&json!("small"), &Value::Null));
    assert_eq!(
        (&named["flavor"]["id"], &named["flavor"]["original_name"]),
        (&Value::Null, &json!("m1.small"))
    );
    assert_eq!(hidden["OS-EXT-SRV-ATTR:hostname"], Value::Null);
    assert_eq!(current["OS-EXT-SRV-ATTR:hostname"], format!("{prefix}-one-a"));
    assert_eq!((text(&current["hostId"]).len(), &current["accessIPv4"]), (56, &json!("")));
    assert!(text(&current["OS-EXT-AZ:availability_zone"]).starts_with("az-"));
    assert_eq!(demo.nova(1, "/flavors/small", &[]).await.ok()["flavor"]["name"], "m1.small");
    let no_flavor = demo.nova(1, "/flavors/absent", &[]).await;
    assert_fault(&no_flavor, 404, "itemNotFound");
    assert!(no_flavor.text.contains("absent"));

    let reply = demo.nova(90, &path, &[]).await;
    assert_eq!(reply.headers["x-openstack-nova-api-version"], "2.90");
    assert!(reply.headers.contains_key("date"));
    assert!(
        reply.text.find(r#""storage""#).unwrap() < reply.text.find(r#""private""#).unwrap(),
        "attachment order"
    );
    assert_fault(&demo.nova(999, &path, &[]).await, 406, "computeFault");
    let wrong_path = demo.nova(1, "/nothing", &[]).await;
    assert_eq!((wrong_path.status, &wrong_path.json["itemNotFound"]), (404, &Value::Null));

    for (name, hostname) in [
        ("節点-1", "1"),
        ("lol/what?This is. Ümlauts rule!", "lolwhatthis-is--ümlauts-rule"),
        ("---", "Server-"),
    ] {
        let id = demo.boot(name, &[]).await;
        let expected = if hostname == "Server-" { format!("Server-{id}") } else { hostname.to_owned() };
        assert_eq!(demo.server(id).await["OS-EXT-SRV-ATTR:hostname"], expected);
        demo.delete(id).await;
    }
}

async fn filters(demo: &Tenant, [older, newer]: [Uuid; 2], prefix: &str) {
    let find = async |version, key, value: String| {
        ids(demo.nova(version, "/servers", &[(key, &value)]).await, "servers")
    };
    assert_eq!(find(1, "name", prefix[1..].to_owned()).await, [newer, older], "unanchored, newest first");
    assert_eq!(find(1, "name", format!("^{prefix}_ONE..$")).await, [older], "any case");
    assert_eq!(find(1, "name", format!("^{prefix}/two?$")).await, Vec::<Uuid>::new(), "a pattern");
    assert_eq!(find(1, "name", format!(r"^{prefix}/two\?$")).await, [newer]);
    assert_eq!(find(1, "name", format!("^{prefix}[^0-9A-Za-z]*[oO][nN][eE]([.].*)?$")).await, [older]);
    assert_eq!(find(1, "name", format!("^{prefix}(_One|/two)")).await, Vec::<Uuid>::new(), "no alternatives");
    assert_eq!(find(90, "hostname", format!("^{prefix}tw[oO]$")).await, [newer]);
    assert!(find(89, "hostname", format!("^{prefix}two$")).await.contains(&older), "ignored below 2.90");
    assert!(find(90, "uuid", newer.to_string()).await.contains(&older), "ignored for a member");
    assert_fault(&demo.nova(1, "/servers", &[("name", "a(")]).await, 400, "badRequest");
    assert_fault(&demo.nova(75, "/servers", &[("fields", "id")]).await, 400, "badRequest");
}

async fn paging(demo: &Tenant, [older, newer]: [Uuid; 2]) {
    for path in ["/servers", "/servers/detail"] {
        let first = demo.nova(90, path, &[("limit", "1")]).await;
        assert_eq!(first.json["servers_links"][0]["rel"], "next");
        assert_eq!(ids(first, "servers"), [newer]);
        assert_eq!(
            ids(demo.nova(90, path, &[("limit", "1"), ("marker", &newer.to_string())]).await, "servers"),
            [older]
        );
        assert_fault(&demo.nova(90, path, &[("marker", &Uuid::max().to_string())]).await, 400, "badRequest");
    }
    let mut reversed = ids(demo.nova(90, "/servers", &[]).await, "servers");
    reversed.reverse();
    let ascending = [("sort_key", "created_at"), ("sort_dir", "asc"), ("marker", &older.to_string())];
    assert_eq!(ids(demo.nova(90, "/servers", &ascending[..2]).await, "servers"), reversed);
    assert_eq!(ids(demo.nova(90, "/servers", &ascending).await, "servers"), [newer]);
    let page = demo.neutron("/ports", &[("limit", "1")]).await.ok();
    assert!(page["ports_links"].as_array().unwrap().iter().any(|link| link["rel"] == "next"));
}

async fn ports(demo: &Tenant, other: &Tenant, servers: [Uuid; 2]) {
    let [older, newer] = servers.map(|id| id.to_string());
    let query = [
        ("device_id", &*older),
        ("device_id", &newer),
        ("fields", "id"),
        ("fields", "dns_name"),
        ("fields", "no_such_field"),
    ];
    let listed = demo.neutron("/ports", &query).await;
    assert!(listed.json["ports"].as_array().unwrap().iter().all(|port| port.as_object().unwrap().len() == 2));
    let listed = ids(listed, "ports");
    assert!(listed.len() == 3 && listed.is_sorted(), "by ID, not as attached");
    assert_eq!(ids(other.neutron("/ports", &query).await, "ports"), Vec::<Uuid>::new());

    let port = demo.port_of(servers[1], "private").await;
    let hostname = text(&demo.server(servers[1]).await["OS-EXT-SRV-ATTR:hostname"]);
    assert_eq!(port["dns_assignment"][0]["fqdn"], format!("{hostname}.lab.example."));
    assert_fault(&demo.neutron("/ports", &[("dns_name", &hostname)]).await, 400, "HTTPBadRequest");
    let by_address = format!("ip_address={}", fixed_ips(&port)[1]);
    let query = [("fixed_ips", "ip_address=192.0.2.1"), ("fixed_ips", &by_address)];
    assert_eq!(ids(demo.neutron("/ports", &query).await, "ports"), [id(&port)]);
    assert_fault(&demo.neutron("/ports", &[("changed_since", "2027-01-01")]).await, 400, "HTTPBadRequest");
    assert_fault(&demo.neutron("/nothing", &[]).await, 404, "HTTPNotFound");
    let many = |count| vec![("device_id", older.as_str()); count];
    assert_eq!(demo.neutron("/ports", &many(160)).await.status, 200);
    assert!(demo.neutron("/ports", &many(180)).await.json.is_null(), "the web server's own error");
}

async fn changed_since(demo: &Tenant, path: &str, since: jiff::Timestamp) -> Vec<Value> {
    demo.nova(90, path, &[("changes-since", &since.to_string())]).await.ok()["servers"]
        .as_array()
        .unwrap()
        .clone()
}

async fn addresses(demo: &Tenant, server: Uuid) {
    let updated: jiff::Timestamp = text(&demo.server(server).await["updated"]).parse().unwrap();
    let later = updated + std::time::Duration::from_secs(1);
    let is_changed =
        async |since| changed_since(demo, "/servers", since).await.iter().any(|item| id(item) == server);
    assert!(is_changed(updated).await, "the bound is inclusive");
    until("that second is over", async || jiff::Timestamp::now() > later).await;

    let port = demo.port_of(server, "private").await;
    let floating = demo.add_floating_ip(&port).await;
    let ip = text(&floating["floating_ip_address"]);
    for query in [("port_id", &*text(&port["id"])), ("floating_ip_address", &ip)] {
        assert_eq!(ids(demo.neutron("/floatingips", &[query]).await, "floatingips"), [id(&floating)]);
    }
    let cached = json!({"version": 4, "addr": ip, "OS-EXT-IPS:type": "floating", "OS-EXT-IPS-MAC:mac_addr": port["mac_address"]});
    until("Nova lists the floating IP", async || {
        demo.server(server).await["addresses"]["private"][2] == cached
    })
    .await;
    demo.attach(server, "storage").await;
    assert!(!is_changed(later).await, "addresses do not count as a change");
    demo.send("network", Method::DELETE, &format!("/v2.0/floatingips/{}", id(&floating)), Value::Null).await;

    let before = demo.server(server).await;
    demo.rename(server, "renamed").await;
    assert!(is_changed(later).await);
    demo.act(server, json!({"os-stop": null})).await;
    let stopped = demo.wait_for(server, "SHUTOFF").await;
    assert_eq!(stopped["OS-EXT-SRV-ATTR:hostname"], before["OS-EXT-SRV-ATTR:hostname"]);
    assert_eq!(stopped["addresses"]["storage"], before["addresses"]["storage"]);
}

async fn trunks(demo: &Tenant, prefix: &str) {
    let (parent, subport) = demo.trunk("private", "storage").await;
    let server =
        demo.boot_as(json!({"name": format!("{prefix}-trunk"), "networks": [{"port": parent["id"]}]})).await;
    let listed =
        demo.neutron("/ports", &[("device_id", &server.to_string()), ("fields", "trunk_details")]).await.ok();
    assert_eq!(listed["ports"].as_array().unwrap().len(), 1, "a subport is not found by its server");
    assert_eq!(listed["ports"][0]["trunk_details"]["sub_ports"][0]["port_id"], subport["id"]);
    assert!(!demo.server(server).await["addresses"].to_string().contains(&fixed_ips(&subport)[0]));
}

async fn deletion(demo: &Tenant, other: &Tenant, [older, newer]: [Uuid; 2]) {
    let (path, actions) = (format!("/servers/{newer}"), format!("/servers/{newer}/os-instance-actions"));
    let alive_elsewhere = other.nova(90, &path, &[]).await;
    assert_fault(&alive_elsewhere, 404, "itemNotFound");
    assert!(alive_elsewhere.text.contains(&newer.to_string()));

    let since = text(&demo.server(newer).await["updated"]).parse().unwrap();
    demo.delete(newer).await;
    assert_eq!(demo.nova(90, &path, &[]).await.json, alive_elsewhere.json, "the two cannot be told apart");
    let newest = demo.nova(21, &actions, &[]).await.ok()["instanceActions"][0].take();
    assert_eq!((&newest["action"], &newest["instance_uuid"]), (&json!("delete"), &json!(newer)));
    for unproven in [demo.nova(20, &actions, &[]).await, other.nova(90, &actions, &[]).await] {
        assert_fault(&unproven, 404, "itemNotFound");
        assert!(unproven.text.contains(&newer.to_string()));
    }
    assert!(changed_since(demo, "/servers", since).await.iter().any(|item| id(item) == newer));
    assert!(
        changed_since(demo, "/servers/detail", since)
            .await
            .iter()
            .any(|item| id(item) == newer && item["status"] == "DELETED")
    );
    let after_it = demo.nova(90, "/servers", &[("limit", "1"), ("marker", &newer.to_string())]).await;
    assert_eq!(ids(after_it, "servers"), [older], "a deleted marker still works");
    demo.delete(older).await;
}
