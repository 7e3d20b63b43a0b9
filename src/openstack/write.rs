//! A change to the cloud, as a value that a pure function can plan.

use reqwest::Method;
use serde::de::IgnoredAny;
use serde_json::{Value, json};
use uuid::Uuid;

use super::client::{Cloud, Request};
use super::error::Error;
use super::resource::Resource;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Write(pub(super) Request);

impl Write {
    pub fn create<R: Resource>(fields: impl serde::Serialize) -> Self {
        Self::new(Method::POST, R::KIND.request("create", None), Some(json!({R::KIND.key(): fields})))
    }

    /// All or none. Only Neutron can.
    pub fn create_all<R: Resource>(records: &[Value]) -> Self {
        Self::new(Method::POST, R::KIND.request("create", None), Some(json!({R::KIND.key() + "s": records})))
    }

    pub fn update<R: Resource>(id: Uuid, fields: impl serde::Serialize) -> Self {
        Self::new(Method::PUT, R::KIND.request("update", Some(id)), Some(json!({R::KIND.key(): fields})))
    }

    pub fn delete<R: Resource>(id: Uuid) -> Self {
        Self::new(Method::DELETE, R::KIND.request("delete", Some(id)), None)
    }

    pub(super) fn new(method: Method, request: Request, body: Option<Value>) -> Self {
        Self(Request { method, body: body.map(|body| body.to_string()), ..request })
    }

    pub fn count_body_bytes(&self) -> usize {
        self.0.body.as_ref().map_or(0, String::len)
    }

    /// Neutron refuses it if the resource has changed since it had this revision.
    pub fn guarded(self, revision: Option<u64>) -> Self {
        Self(Request { revision, ..self.0 })
    }
}

impl Cloud {
    /// It is sent once: after a failure, only a new read can tell what became of it.
    pub async fn write(&self, Write(request): &Write) -> Result<(), Error> {
        match self.call::<IgnoredAny>(request).await {
            Err(error) if request.method == Method::DELETE && error.is_about_something_gone() => Ok(()),
            outcome => outcome.map(drop),
        }
    }
}
