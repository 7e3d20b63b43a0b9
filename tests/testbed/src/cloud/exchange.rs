//! A request and a response, as the simulated services see them.

use std::time::Duration;

use hyper::HeaderMap;
use serde::Serialize;
use serde_json::{Value, json};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Service {
    Keystone,
    Nova,
    Neutron,
    Octavia,
    Other,
}

#[derive(Clone, Debug)]
pub struct Request {
    pub service: Service,
    pub method: String,
    /// Below the service's prefix, such as `/v2.1/servers`.
    pub path: String,
    pub query: Vec<(String, String)>,
    pub headers: HeaderMap,
    pub body: Value,
}

impl Request {
    pub fn segments(&self) -> Vec<&str> {
        self.path.split('/').skip(1).collect()
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    pub fn params(&self, name: &str) -> Vec<&str> {
        self.query.iter().filter(|(key, _)| key == name).map(|(_, value)| value.as_str()).collect()
    }

    /// Of repeated parameters, the last.
    pub fn param(&self, name: &str) -> Option<&str> {
        self.params(name).pop()
    }

    pub fn is_write(&self) -> bool {
        self.method != "GET" && self.service != Service::Keystone
    }

    pub fn is_poll(&self) -> bool {
        self.param("changes-since").is_some()
    }
}

pub struct Response {
    pub status: u16,
    pub headers: Vec<(&'static str, String)>,
    pub body: String,
    /// What the real service would spend on it.
    pub cost: Duration,
}

impl Response {
    pub fn text(status: u16, body: impl Into<String>) -> Self {
        Self { status, headers: Vec::new(), body: body.into(), cost: Duration::ZERO }
    }

    pub fn json(status: u16, body: impl Serialize) -> Self {
        Self::text(status, serde_json::to_string(&body).unwrap()).header("content-type", "application/json")
    }

    pub fn unauthorised() -> Self {
        let message = "The request you have made requires authentication.";
        Self::json(401, json!({"error": {"code": 401, "title": "Unauthorized", "message": message}}))
    }

    pub fn header(mut self, name: &'static str, value: impl ToString) -> Self {
        self.headers.push((name, value.to_string()));
        self
    }

    pub fn costing(self, milliseconds: f64) -> Self {
        Self { cost: Duration::from_secs_f64(milliseconds / 1000.0), ..self }
    }
}

/// The links of a full page. Their host is wrong, as it is behind many a proxy.
pub fn next_link(request: &Request, marker: impl ToString) -> Value {
    let mut url = url::Url::parse("http://backend.invalid").unwrap().join(&request.path).unwrap();
    let others = request.query.iter().filter(|(key, _)| key != "marker");
    url.query_pairs_mut().extend_pairs(others).append_pair("marker", &marker.to_string());
    json!([{"rel": "next", "href": url.as_str()}])
}
