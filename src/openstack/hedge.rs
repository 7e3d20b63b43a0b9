//! Asks a second time when a request that many Nodes depend on seems to hang.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

const LEAST_PATIENCE: Duration = Duration::from_secs(2);
/// A request this many times slower than the last is not merely meeting a slow cloud.
const SLOWER: u32 = 4;

#[derive(Default)]
pub struct Hedge {
    last_took: Mutex<Duration>,
    /// One second request at a time, so that a struggling service gets little more to do.
    turn: tokio::sync::Mutex<()>,
}

impl Hedge {
    /// The outcome of whichever ends first. `may_repeat` is asked when the second is due.
    pub async fn run<T, E, F>(&self, send: impl Fn() -> F, may_repeat: impl Fn() -> bool) -> Result<T, E>
    where
        F: Future<Output = Result<T, E>>,
    {
        let patience = LEAST_PATIENCE.max(*self.last_took.lock() * SLOWER);
        let timed = || async {
            let began = Instant::now();
            Box::pin(send()).await.inspect(|_| *self.last_took.lock() = began.elapsed())
        };
        let second = async {
            sleep(patience).await;
            let _turn = self.turn.lock().await;
            if may_repeat() { Some(timed().await) } else { None }
        };
        tokio::select! {
            biased;
            outcome = timed() => outcome,
            Some(outcome) = second => outcome,
        }
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_cloud_that_is_merely_slow_is_soon_asked_only_once() {
        let (hedge, count) = (Hedge::default(), Cell::new(0));
        let send = || async {
            count.set(count.get() + 1);
            sleep(Duration::from_secs(5)).await;
            Ok::<_, ()>(())
        };
        futures::future::join_all((0..8).map(|_| hedge.run(send, || true))).await;
        assert!(count.replace(0) <= 10);
        futures::future::join_all((0..8).map(|_| hedge.run(send, || true))).await;
        assert_eq!(count.get(), 8);
    }
}
