//! Notices that another writer keeps undoing a correction, so that the two do not fight at full speed.

use std::hash::Hash;
use std::time::Duration;

use tokio::time::Instant;

use crate::fingerprint;

/// After the same correction this many times in a row, someone else is writing too.
const CORRECTIONS: u32 = 3;
const INTERVAL: Duration = Duration::from_mins(5);

/// The last correction of each field of one object. Fields count separately, so that a change to one
/// hides no conflict over another.
pub struct Contest<Field>(Vec<Correction<Field>>);

struct Correction<Field> {
    field: Field,
    fingerprint: u64,
    times: u32,
    last: Instant,
}

impl<Field> Default for Contest<Field> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<Field: Copy + PartialEq> Contest<Field> {
    /// When `value` may next be written to `field`, if not now.
    pub fn defers(&self, field: Field, value: impl Hash) -> Option<Instant> {
        let earlier = self.0.iter().find(|correction| correction.field == field)?;
        let is_contested = earlier.times >= CORRECTIONS && earlier.fingerprint == fingerprint(value);
        let due = earlier.last + INTERVAL;
        (is_contested && due > Instant::now()).then_some(due)
    }

    /// Returns true when this write shows `field` to be contested.
    pub fn wrote(&mut self, field: Field, value: impl Hash) -> bool {
        let fingerprint = fingerprint(value);
        let earlier = self.0.extract_if(.., |correction| correction.field == field).next();
        let times = earlier
            .filter(|earlier| earlier.fingerprint == fingerprint && earlier.last.elapsed() < INTERVAL * 2)
            .map_or(1, |earlier| earlier.times.saturating_add(1));
        self.0.reserve_exact(1);
        self.0.push(Correction { field, fingerprint, times, last: Instant::now() });
        times == CORRECTIONS
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn repeated_write_is_deferred_although_other_fields_change() {
        let mut contest = Contest::default();
        for count in 1..=CORRECTIONS {
            assert_eq!(contest.defers("condition", "Verified"), None);
            assert_eq!(contest.wrote("condition", "Verified"), count == CORRECTIONS);
            assert!(!contest.wrote("labels", count));
        }
        assert_eq!(contest.defers("condition", "Verified"), Some(Instant::now() + INTERVAL));
        assert_eq!(contest.defers("condition", "NameConflict"), None);
        tokio::time::advance(INTERVAL).await;
        assert_eq!(contest.defers("condition", "Verified"), None);
    }
}
