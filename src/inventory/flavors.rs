//! Completes a server's flavor, of which its record shows either the ID or the name.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::OnceCell;
use tokio::time::{Instant, timeout};
use uuid::Uuid;

use crate::naming::legal;
use crate::openstack::{Cloud, Flavor, Server, Span};

/// A label is not worth keeping a Node waiting for.
const PATIENCE: Duration = Duration::from_secs(5);
const LIFETIME: Duration = Duration::from_hours(1);
const LIFETIME_OF_A_FAILURE: Duration = Duration::from_secs(20);

type Lookup = Arc<OnceCell<Option<String>>>;

/// Names by ID. The reverse is never kept: a flavor that was made anew has its old name and another ID.
#[derive(Default)]
pub struct Flavors(Mutex<HashMap<String, (Lookup, Instant)>>);

fn needs_its_id(Flavor { id, name }: &Flavor) -> bool {
    id.is_none() && name.as_deref().is_some_and(|name| !legal::is_label_value(name))
}

/// Gives a page of servers the IDs that they need, in one request.
pub async fn add_ids(cloud: &Cloud, span: Span, servers: &mut HashMap<Uuid, Server>) {
    if servers.values().filter(|server| needs_its_id(&server.flavor)).count() < 2 {
        return;
    }
    let again = timeout(PATIENCE, cloud.servers_with_flavor_ids(span)).await.ok().and_then(Result::ok);
    for Server { id, flavor, .. } in again.into_iter().flatten() {
        if let Some(server) = servers.get_mut(&id).filter(|server| needs_its_id(&server.flavor)) {
            server.flavor.id = flavor.id;
        }
    }
}

impl Flavors {
    /// The name, and the ID as well if the name is no legal label. Empty if that cannot be had.
    pub async fn complete(&self, cloud: &Cloud, server: &Server) -> Flavor {
        let shown = server.flavor.clone();
        let completed = match (&shown.id, &shown.name) {
            (Some(id), None) => {
                self.name_of(cloud, id).await.map(|name| Flavor { name: Some(name), ..shown })
            }
            _ if needs_its_id(&shown) => {
                let id =
                    timeout(PATIENCE, cloud.flavor_id_of(server.id)).await.ok().and_then(|id| id.ok()?);
                id.map(|id| Flavor { id: Some(id), ..shown })
            }
            _ => Some(shown),
        };
        completed.unwrap_or_default()
    }

    async fn name_of(&self, cloud: &Cloud, id: &str) -> Option<String> {
        let lookup =
            self.0.lock().entry(id.into()).or_insert_with(|| (Lookup::default(), Instant::now())).0.clone();
        lookup
            .get_or_init(|| async { timeout(PATIENCE, cloud.flavor_name(id)).await.ok()?.ok()? })
            .await
            .clone()
    }

    pub fn sweep(&self) {
        self.0.lock().retain(|_, (lookup, asked)| {
            asked.elapsed() < if lookup.get() == Some(&None) { LIFETIME_OF_A_FAILURE } else { LIFETIME }
        });
    }
}
