//! Recent answers of the API server, so that each scrape is not a review.

use std::collections::HashMap;
use std::time::Duration;

use parking_lot::Mutex;
use ring::digest::{SHA256, digest};
use tokio::time::Instant;

/// Anyone can make up tokens.
const MAX_ENTRIES: usize = 256;

/// Keeps only a digest of each question, which may be a token.
#[derive(Default)]
pub struct Memo<T>(Mutex<HashMap<Vec<u8>, (T, Instant)>>);

impl<T: Clone> Memo<T> {
    /// `ask` gives the answer, and how long it holds.
    pub async fn get<E>(
        &self,
        question: &str,
        ask: impl Future<Output = Result<(T, Duration), E>>,
    ) -> Result<T, E> {
        let key = digest(&SHA256, question.as_bytes()).as_ref().to_vec();
        if let Some((answer, _)) = self.0.lock().get(&key).filter(|(_, until)| *until > Instant::now()) {
            return Ok(answer.clone());
        }
        let (answer, lifetime) = ask.await?;
        let mut entries = self.0.lock();
        entries.retain(|_, (_, until)| *until > Instant::now());
        if entries.len() < MAX_ENTRIES {
            entries.insert(key, (answer.clone(), Instant::now() + lifetime));
        }
        Ok(answer)
    }
}
