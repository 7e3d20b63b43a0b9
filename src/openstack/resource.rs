//! Reads that are the same for every resource of Neutron and Octavia.

use std::collections::BTreeMap;

use futures::future::try_join_all;
use reqwest::StatusCode;
use serde::de::DeserializeOwned;
use uuid::Uuid;

use super::client::{Cloud, Request};
use super::error::{Error, Service};
use super::pager::{Listing, Span};

/// As many UUIDs as fit, with room to spare, in the 8,190-byte request line that Apache allows.
pub const FILTER_VALUES_PER_REQUEST: usize = 150;

const FILTER_BYTES: usize = 7200;

pub trait Resource: DeserializeOwned {
    const KIND: Kind;
    /// If empty, all.
    const FIELDS: &'static [&'static str] = &[];
    /// Whether a list may leave out a record that cannot be read. It may not if a lack leads to a write.
    const IS_LENIENT: bool = false;
}

#[derive(Clone, Copy)]
pub struct Kind {
    pub(super) service: Service,
    /// As in a URL.
    pub(super) collection: &'static str,
    /// What upstream's `request` labels begin with.
    pub(super) label: &'static str,
}

impl Kind {
    pub(super) const fn neutron(collection: &'static str, label: &'static str) -> Self {
        Self { service: Service::Neutron, collection, label }
    }

    pub(super) const fn octavia(collection: &'static str, label: &'static str) -> Self {
        Self { service: Service::Octavia, collection, label }
    }

    /// The key of one record in a body.
    pub(super) fn key(self) -> String {
        self.collection.trim_end_matches('s').replace('-', "_")
    }

    pub(super) fn request(self, verb: &str, id: Option<Uuid>) -> Request {
        let mut request = Request::new(self.service, format!("{}_{verb}", self.label), &[self.collection]);
        request.path.extend(id.map(|id| id.to_string()));
        request
    }

    fn is_missing(self, id: Uuid, error: &Error) -> bool {
        // A resource that exists but is hidden by Neutron's policy gets the general kind.
        error
            .fault(self.service, StatusCode::NOT_FOUND)
            .is_some_and(|fault| fault.kind == "HTTPNotFound" || fault.message.contains(&id.to_string()))
    }
}

pub(super) fn list_of<R: Resource>() -> Request {
    R::KIND.request("list", None).with_each("fields", R::FIELDS)
}

impl Cloud {
    /// Those that pass every filter. A repeated key allows any of its values.
    pub async fn select<R: Resource>(&self, filters: &[(&'static str, String)]) -> Result<Vec<R>, Error> {
        let mut request = list_of::<R>();
        request.query.extend_from_slice(filters);
        self.whole_list(request).await
    }

    pub(super) async fn whole_list<R: Resource>(&self, request: Request) -> Result<Vec<R>, Error> {
        let listing = self.list(request, Span::default()).await?;
        if listing.skipped > 0 && !R::IS_LENIENT {
            let problem = format!("one of the {} has an unexpected shape", R::KIND.collection);
            return Err(Error::malformed(R::KIND.service, problem));
        }
        Ok(listing.items)
    }

    /// Those whose `field` has any of `values`. With no values, nothing is asked.
    pub async fn find<R: Resource>(
        &self,
        field: &'static str,
        values: &[impl ToString],
    ) -> Result<Vec<R>, Error> {
        let values: Vec<_> = values.iter().map(ToString::to_string).collect();
        let length = |value: &String| {
            url::form_urlencoded::byte_serialize(value.as_bytes()).map(str::len).sum::<usize>()
        };
        let longest = values.iter().map(length).max().unwrap_or_default() + field.len() + "&=".len();
        let chunks = values.chunks((FILTER_BYTES / longest).clamp(1, FILTER_VALUES_PER_REQUEST));
        let lists = chunks.map(|chunk| self.whole_list::<R>(list_of::<R>().with_each(field, chunk)));
        Ok(try_join_all(lists).await?.into_iter().flatten().collect())
    }

    /// A stretch of all that this login can see.
    pub async fn page<R: Resource>(&self, span: Span) -> Result<Listing<R>, Error> {
        self.list(list_of::<R>(), span).await
    }

    /// `None` if the service itself says that this project can see no such thing.
    pub async fn show<R: Resource>(&self, id: Uuid) -> Result<Option<R>, Error> {
        match self.call::<BTreeMap<String, R>>(&R::KIND.request("get", Some(id))).await {
            Ok(mut reply) => match reply.body.pop_first() {
                Some((_, resource)) => Ok(Some(resource)),
                None => Err(Error::malformed(R::KIND.service, "it is empty")),
            },
            Err(error) if R::KIND.is_missing(id, &error) => Ok(None),
            Err(error) => Err(error),
        }
    }
}
