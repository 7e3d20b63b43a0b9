//! Waits that double after each failure, with jitter.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};

#[derive(Debug)]
pub struct Backoff {
    builder: ExponentialBuilder,
    waits: ExponentialBackoff,
    longest: Duration,
}

impl Backoff {
    pub fn new(shortest: Duration, longest: Duration) -> Self {
        // Jitter adds up to as much again.
        let builder = ExponentialBuilder::new().with_min_delay(shortest).with_max_delay(longest / 2);
        let builder = builder.with_jitter().without_max_times();
        Self { builder, waits: builder.build(), longest }
    }

    pub fn next_wait(&mut self) -> Duration {
        self.waits.next().unwrap_or(self.longest)
    }

    pub fn reset(&mut self) {
        self.waits = self.builder.build();
    }
}
