//! Test support. It shares no code with the product, so that it cannot share a mistake.
//!
//! Anything unexpected panics, which fails the test that is using it.

mod balancer;
pub mod cloud;
mod cluster;
pub mod contract;
mod controller;
pub mod lab;
mod metadata_proxy;
mod node;
pub mod pki;
mod proxy;
mod service;
pub mod tenant;

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

pub use balancer::Balancer;
pub use cloud::Cloud;
pub use cluster::{Audited, Cluster, LEASES};
pub use controller::{Controller, Launch};
pub use metadata_proxy::MetadataProxy;
pub use node::{Node, Registration, SHUTDOWN, UNINITIALIZED};
pub use proxy::ApiProxy;
pub use service::Service;
pub use tenant::Tenant;

/// Generous, because a test asserts what happens and never how fast.
pub const DEADLINE: Duration = Duration::from_secs(120);

pub fn repository() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").canonicalize().unwrap()
}

/// Asks until there is an answer.
pub async fn eventually<T>(what: &str, mut ask: impl AsyncFnMut() -> Option<T>) -> T {
    let started = Instant::now();
    loop {
        if let Some(answer) = ask().await {
            return answer;
        }
        assert!(started.elapsed() < DEADLINE, "gave up waiting until {what}");
        tokio::time::sleep(
            (started.elapsed() / 10).clamp(Duration::from_millis(10), Duration::from_millis(250)),
        )
        .await;
    }
}

pub async fn until(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    eventually(what, async || holds().await.then_some(())).await;
}

/// If it never does, the last reading is shown.
pub async fn until_it_holds<T: std::fmt::Debug>(
    what: &str,
    mut read: impl AsyncFnMut() -> T,
    holds: impl Fn(&T) -> bool,
) -> T {
    let started = Instant::now();
    eventually(what, async || {
        let value = read().await;
        assert!(started.elapsed() < DEADLINE - DEADLINE / 20, "{what} did not become as expected: {value:?}");
        holds(&value).then_some(value)
    })
    .await
}

/// Prints how long `wait` took. Times are reported, never asserted.
pub async fn timed<T>(what: &str, wait: impl Future<Output = T>) -> T {
    let started = Instant::now();
    let outcome = wait.await;
    println!("\n    measured: {what}: {:.2?}", started.elapsed());
    outcome
}

/// All of 127/8 is loopback, so each server can have its fixed port on an address of its own.
fn loopback_address() -> String {
    format!("127.{}.{}.{}", fastrand::u8(100..250), fastrand::u8(..), fastrand::u8(1..250))
}

/// Takes no proxy from the environment, and any certificate.
pub fn http_client() -> reqwest::Client {
    reqwest::Client::builder().no_proxy().danger_accept_invalid_certs(true).timeout(DEADLINE).build().unwrap()
}

#[track_caller]
pub fn assert_has(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "expected {part:?} in: {text}");
    }
}

/// Runs a script of `hack/` and returns what it printed.
pub fn run(command: &mut std::process::Command) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
    assert!(output.status.success(), "{command:?} failed: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

fn show_the_end(title: &str, log: &str) {
    let lines: Vec<_> = log.lines().collect();
    eprintln!("--- end of {title}\n{}", lines[lines.len().saturating_sub(25)..].join("\n"));
}
