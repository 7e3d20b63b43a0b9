//! Lists, page by page.
//!
//! A `next` link only says that there is more. Its URL is the service's idea of its own address,
//! which behind a proxy is often wrong, so the marker goes on our own request.

use std::collections::{BTreeMap, HashSet};

use jiff::Timestamp;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;

use super::client::{Cloud, Request};
use super::error::Error;
use super::http;

/// Enough for 20,000 items where the operator has cut pages to 100.
pub const MAX_PAGES: usize = 200;

/// Bounds the memory that one of Neutron's answers takes. Nova has a lower limit of its own.
const LARGEST_PAGE: usize = 2000;

pub struct Listing<T> {
    pub items: Vec<T>,
    /// Whether the list ended, rather than reached the limit.
    pub complete: bool,
    /// How many records could not be read.
    pub skipped: usize,
    /// When the first page was answered, by the service's clock.
    pub date: Timestamp,
}

/// Which part of a list to read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Span {
    pub after: Option<uuid::Uuid>,
    pub limit: Option<usize>,
}

type Body = BTreeMap<String, Box<RawValue>>;

struct Page<'a> {
    records: Vec<&'a RawValue>,
    /// The marker of the following page.
    next: Option<String>,
}

impl<'a> Page<'a> {
    fn of(body: &'a Body, collection: &str) -> Option<Self> {
        #[derive(Deserialize)]
        struct Link {
            rel: String,
        }
        #[derive(Deserialize)]
        struct Identified {
            id: String,
        }

        let records: Vec<&RawValue> = parse(body.get(collection)?)?;
        let links: Option<Vec<Link>> =
            body.get(&format!("{collection}_links")).map_or(Some(None), |links| parse(links))?;
        let last =
            records.iter().rev().find_map(|record| parse::<Identified>(record)).map(|record| record.id);
        let more = links.into_iter().flatten().any(|link| link.rel == "next");
        Some(Self { records, next: last.filter(|_| more) })
    }
}

fn parse<'a, T: Deserialize<'a>>(raw: &'a RawValue) -> Option<T> {
    serde_json::from_str(raw.get()).ok()
}

impl Cloud {
    /// A record that cannot be read is left out, as absence from a list proves nothing anyway.
    pub(super) async fn list<T: DeserializeOwned>(
        &self,
        request: Request,
        span: Span,
    ) -> Result<Listing<T>, Error> {
        let service = request.service;
        let collection = request
            .path
            .iter()
            .rfind(|segment| *segment != "detail")
            .map_or_default(|name| name.replace('-', "_"));
        let not_a_list = || Error::malformed(service, format!("it has no list of {collection}"));
        let mut marker = span.after.map(|id| id.to_string());
        let mut markers: HashSet<_> = marker.iter().cloned().collect();
        let (mut items, mut date, mut remaining, mut records) = (Vec::new(), None, span.limit, 0);
        for _ in 0..MAX_PAGES {
            let paged = request
                .clone()
                .with_each("limit", remaining.map(|wanted| wanted.min(LARGEST_PAGE)))
                .with_each("marker", marker);
            let check = |body: &Body| match Page::of(body, &collection).ok_or_else(not_a_list)?.next {
                Some(next) if markers.contains(&next) => Err(Error::PageRepeats(service)),
                _ => Ok(()),
            };
            let reply = self.call_checked(&paged, check).await?;
            let page = Page::of(&reply.body, &collection).ok_or_else(not_a_list)?;
            let date = *date.get_or_insert_with(|| http::date(&reply.headers));
            records += page.records.len();
            items.extend(page.records.iter().filter_map(|record| parse(record)));
            remaining = remaining.map(|remaining| remaining.saturating_sub(page.records.len()));
            match page.next {
                Some(next) if remaining != Some(0) => {
                    markers.insert(next.clone());
                    marker = Some(next);
                }
                next => {
                    let skipped = records - items.len();
                    if skipped > 0 {
                        tracing::debug!(skipped, "left unreadable records out of a list of {collection}");
                    }
                    return Ok(Listing { items, complete: next.is_none(), skipped, date });
                }
            }
        }
        Err(Error::TooManyPages(service))
    }
}
