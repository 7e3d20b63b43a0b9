//! A project member's view of an OpenStack, real or simulated, over its public APIs.

use std::collections::BTreeSet;

use reqwest::Method;
use reqwest::header::HeaderMap;
use serde_json::{Value, json};
use uuid::Uuid;

use crate::{eventually, http_client, until};

#[derive(Clone)]
pub struct Tenant {
    pub token: String,
    pub user: String,
    pub project: String,
    catalog: Value,
    client: reqwest::Client,
}

#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    pub headers: HeaderMap,
    pub text: String,
    pub json: Value,
}

impl Reply {
    async fn to(request: reqwest::RequestBuilder) -> Self {
        let response = request.send().await.unwrap();
        let (status, headers) = (response.status().as_u16(), response.headers().clone());
        let text = response.text().await.unwrap();
        Self { status, headers, json: serde_json::from_str(&text).unwrap_or_default(), text }
    }

    #[track_caller]
    pub fn ok(self) -> Value {
        assert!(self.status < 300, "{}: {}", self.status, self.text);
        self.json
    }
}

pub fn text(value: &Value) -> String {
    value.as_str().unwrap_or_else(|| panic!("{value} is no string")).to_owned()
}

pub fn items(list: &Value) -> Vec<Value> {
    list.as_array().cloned().unwrap_or_default()
}

pub fn id(resource: &Value) -> Uuid {
    text(&resource["id"]).parse().unwrap()
}

pub async fn request_token(auth_url: &str, auth: Value) -> Reply {
    Reply::to(http_client().post(format!("{auth_url}/auth/tokens")).json(&json!({"auth": auth}))).await
}

/// Each user's project has the user's name.
pub fn password_login(user: &str, password: &str) -> Value {
    let domain = json!({"name": "Default"});
    json!({
        "identity": {"methods": ["password"], "password": {"user": {"name": user, "domain": domain, "password": password}}},
        "scope": {"project": {"name": user, "domain": domain}},
    })
}

impl Tenant {
    pub async fn log_in(auth_url: &str, user: &str, password: &str) -> Self {
        let reply = request_token(auth_url, password_login(user, password)).await;
        let token = reply.headers.get("x-subject-token").map(|token| token.to_str().unwrap().to_owned());
        let body = reply.ok()["token"].take();
        let (user, project) = (text(&body["user"]["id"]), text(&body["project"]["id"]));
        Self { token: token.unwrap(), user, project, catalog: body["catalog"].clone(), client: http_client() }
    }

    /// The same login, with a connection pool of its own.
    pub fn clone_with_new_client(&self) -> Self {
        Self { client: http_client(), ..self.clone() }
    }

    fn request(&self, kind: &str, method: Method, path: &str) -> reqwest::RequestBuilder {
        let entry = self.catalog.as_array().unwrap().iter().find(|entry| entry["type"] == kind).unwrap();
        let endpoint = entry["endpoints"]
            .as_array()
            .unwrap()
            .iter()
            .find(|endpoint| endpoint["interface"] == "public")
            .unwrap();
        let request = self.client.request(method, format!("{}{path}", text(&endpoint["url"])));
        request.header("x-auth-token", &self.token)
    }

    /// At the given minor microversion.
    pub async fn nova(&self, version: u16, path: &str, query: &[(&str, &str)]) -> Reply {
        let request = self.request("compute", Method::GET, path).query(query);
        Reply::to(request.header("x-openstack-nova-api-version", format!("2.{version}"))).await
    }

    pub async fn neutron(&self, path: &str, query: &[(&str, &str)]) -> Reply {
        Reply::to(self.request("network", Method::GET, &format!("/v2.0{path}")).query(query)).await
    }

    /// `kind` is the type of the service in the catalog.
    pub async fn send(&self, kind: &str, method: Method, path: &str, body: Value) -> Value {
        self.attempt(kind, method, path, body).await.ok()
    }

    pub async fn attempt(&self, kind: &str, method: Method, path: &str, body: Value) -> Reply {
        let request = self.request(kind, method, path).header("x-openstack-nova-api-version", "2.94");
        Reply::to(if body.is_null() { request } else { request.json(&body) }).await
    }

    /// Updates a Neutron resource, such as a `port`, if it is still at `revision`.
    pub async fn update(&self, resource: &str, id: Uuid, fields: Value, revision: Option<&Value>) -> Reply {
        let request = self
            .request("network", Method::PUT, &format!("/v2.0/{resource}s/{id}"))
            .json(&json!({resource: fields}));
        Reply::to(
            revision
                .into_iter()
                .fold(request, |request, at| request.header("if-match", format!("revision_number={at}"))),
        )
        .await
    }

    /// Of Neutron, such as `floatingips`.
    pub async fn all(&self, collection: &str, query: &[(&str, &str)]) -> Vec<Value> {
        items(&self.neutron(&format!("/{collection}"), query).await.ok()[collection.replace('-', "_")])
    }

    pub async fn router(&self) -> Value {
        self.all("routers", &[("name", "router")]).await.remove(0)
    }

    /// `action` is `add` or `remove`, and each route is `DESTINATION via NEXTHOP`.
    pub async fn change_routes(&self, action: &str, routes: &[&str]) -> Reply {
        let route = |text: &&str| {
            text.split_once(" via ")
                .map(|(destination, nexthop)| json!({"destination": destination, "nexthop": nexthop}))
        };
        let (path, routes) = (
            format!("/v2.0/routers/{}/{action}_extraroutes", id(&self.router().await)),
            Vec::from_iter(routes.iter().map(route)),
        );
        self.attempt("network", Method::PUT, &path, json!({"router": {"routes": routes}})).await
    }

    pub async fn routes(&self) -> BTreeSet<String> {
        let routes = items(&self.router().await["routes"]);
        routes
            .iter()
            .map(|route| format!("{} via {}", text(&route["destination"]), text(&route["nexthop"])))
            .collect()
    }

    /// Of a server's port on `private`.
    pub async fn pairs(&self, server: Uuid) -> BTreeSet<String> {
        items(&self.port_of(server, "private").await["allowed_address_pairs"])
            .iter()
            .map(|pair| text(&pair["ip_address"]))
            .collect()
    }

    /// Creates a Neutron resource, such as a `port`.
    pub async fn create(&self, resource: &str, fields: Value) -> Value {
        self.send("network", Method::POST, &format!("/v2.0/{resource}s"), json!({resource: fields})).await
            [resource]
            .take()
    }

    pub async fn network(&self, name: &str) -> Uuid {
        id(&self.neutron("/networks", &[("name", name)]).await.ok()["networks"][0])
    }

    pub async fn port_on(&self, network: &str) -> Value {
        self.create("port", json!({"network_id": self.network(network).await})).await
    }

    /// With one new port on each network, in order.
    pub async fn boot(&self, name: &str, networks: &[&str]) -> Uuid {
        let mut nics = Vec::new();
        for network in networks {
            nics.push(json!({"uuid": self.network(network).await}));
        }
        self.boot_as(
            json!({"name": name, "networks": if nics.is_empty() { json!("none") } else { json!(nics) }}),
        )
        .await
    }

    pub async fn boot_as(&self, mut server: Value) -> Uuid {
        let images = self.send("image", Method::GET, "/v2/images?name=blank", Value::Null).await;
        (server["imageRef"], server["flavorRef"]) = (images["images"][0]["id"].clone(), json!("small"));
        let id =
            id(&self.send("compute", Method::POST, "/servers", json!({"server": server})).await["server"]);
        self.wait_for(id, "ACTIVE").await;
        id
    }

    pub async fn server(&self, id: Uuid) -> Value {
        self.nova(90, &format!("/servers/{id}"), &[]).await.ok()["server"].take()
    }

    pub async fn wait_for(&self, id: Uuid, status: &str) -> Value {
        eventually(&format!("server {id} is {status}"), async || {
            let server = self.server(id).await;
            assert_ne!(server["status"], "ERROR", "{}", server["fault"]);
            (server["status"] == status && server["OS-EXT-STS:task_state"].is_null()).then_some(server)
        })
        .await
    }

    pub async fn act(&self, id: Uuid, action: Value) {
        self.send("compute", Method::POST, &format!("/servers/{id}/action"), action).await;
    }

    pub async fn rename(&self, id: Uuid, name: &str) {
        self.send("compute", Method::PUT, &format!("/servers/{id}"), json!({"server": {"name": name}})).await;
    }

    pub async fn attach(&self, id: Uuid, network: &str) {
        let body = json!({"interfaceAttachment": {"net_id": self.network(network).await}});
        self.send("compute", Method::POST, &format!("/servers/{id}/os-interface"), body).await;
    }

    pub async fn delete(&self, id: Uuid) {
        let path = format!("/servers/{id}");
        self.send("compute", Method::DELETE, &path, Value::Null).await;
        until("the server is gone", async || self.nova(1, &path, &[]).await.status == 404).await;
    }

    pub async fn port_of(&self, server: Uuid, network: &str) -> Value {
        let network = self.network(network).await.to_string();
        let ports = self.neutron("/ports", &[("device_id", &server.to_string())]).await.ok();
        ports["ports"].as_array().unwrap().iter().find(|port| port["network_id"] == *network).unwrap().clone()
    }

    pub async fn add_floating_ip(&self, port: &Value) -> Value {
        self.create(
            "floatingip",
            json!({"floating_network_id": self.network("public").await, "port_id": port["id"]}),
        )
        .await
    }

    /// Returns the parent port, on which no server may be booted before this, and the subport.
    pub async fn trunk(&self, parent: &str, carried: &str) -> (Value, Value) {
        let (parent, subport) = (self.port_on(parent).await, self.port_on(carried).await);
        let sub_ports =
            [json!({"port_id": subport["id"], "segmentation_type": "vlan", "segmentation_id": 101})];
        self.create("trunk", json!({"port_id": parent["id"], "sub_ports": sub_ports})).await;
        (parent, subport)
    }
}

/// A port's addresses, IPv4 first.
pub fn fixed_ips(port: &Value) -> Vec<String> {
    let mut ips: Vec<_> =
        port["fixed_ips"].as_array().unwrap().iter().map(|fixed| text(&fixed["ip_address"])).collect();
    ips.sort_by_key(|ip| ip.contains(':'));
    ips
}
