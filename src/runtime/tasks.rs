//! Follows a watch, and keeps one task running for each object that needs one.

use std::collections::HashSet;
use std::sync::Arc;

use kube::api::ObjectMeta;
use kube::runtime::watcher::Event;
use tokio::task::{JoinError, JoinSet};

use super::watch::{Watch, Watched};

/// What a controller keeps of the objects that it watches.
pub trait Tracked {
    type Object: Watched;
    /// What one task works on.
    type Slot;

    fn key(metadata: &ObjectMeta) -> String;

    /// Returns a slot that is new. A list may go back in time, if etcd was restored.
    fn apply(&self, object: Self::Object, is_listed: bool) -> Option<Self::Slot>;

    fn delete(&self, object: Self::Object);

    /// Drops an object whose last version is unknown.
    fn remove(&self, key: &str);

    /// Called when a list has ended.
    fn keep_only(&self, listed: &HashSet<String>);

    /// It ends once its object is gone.
    fn task(self: Arc<Self>, slot: Self::Slot) -> impl Future<Output = ()> + Send + 'static;
}

/// Works until it is dropped, which stops every task. Returns only if one has panicked.
pub async fn run<T: Tracked>(tracked: Arc<T>, mut watch: Watch<T::Object>) -> JoinError {
    let (mut tasks, mut unstarted) = (JoinSet::new(), Vec::new());
    let mut listing = None::<HashSet<String>>;
    loop {
        let event = tokio::select! {
            event = watch.next() => event,
            Some(ended) = tasks.join_next() => match ended {
                Ok(()) => continue,
                Err(panic) => return panic,
            },
        };
        match event {
            Event::Init => listing = Some(HashSet::new()),
            Event::InitApply(item) => {
                listing.get_or_insert_default().insert(T::key(&item.metadata));
                unstarted.extend(log_if_invalid(item.object).and_then(|object| tracked.apply(object, true)));
            }
            Event::InitDone => tracked.keep_only(&listing.take().unwrap_or_default()),
            Event::Apply(item) => {
                unstarted.extend(log_if_invalid(item.object).and_then(|object| tracked.apply(object, false)));
            }
            Event::Delete(item) => match log_if_invalid(item.object) {
                Some(object) => tracked.delete(object),
                None => tracked.remove(&T::key(&item.metadata)),
            },
        }
        // A decision about one object depends on the others: a Node's peers, a load balancer's sharers.
        if listing.is_none() {
            for slot in std::mem::take(&mut unstarted) {
                tasks.spawn(tracked.clone().task(slot));
            }
        }
    }
}

/// The last valid version of the object, if there is one, stays in use.
fn log_if_invalid<K>(object: Result<K, String>) -> Option<K> {
    object.inspect_err(|error| tracing::error!(%error, "ignoring this version of the object")).ok()
}

#[cfg(test)]
mod tests;
