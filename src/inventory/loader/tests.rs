use std::net::TcpListener;

use tokio::time::{advance, sleep};

use super::*;
use crate::config::{Config, Environment, Report};
use crate::inventory::Settings;
use crate::metrics::Registry;
use crate::openstack::Metrics;

const FIRST_ID: Uuid = Uuid::from_u128(1);
const SECOND_ID: Uuid = Uuid::from_u128(2);
const TICK: Duration = Duration::from_millis(1);

/// An inventory whose cloud never responds, so that every batch stays in flight.
struct TestEnv {
    inventory: Arc<Inventory>,
    _keystone: TcpListener,
}

impl TestEnv {
    fn new() -> Self {
        let keystone = TcpListener::bind("127.0.0.1:0").unwrap();
        let file = tempfile::NamedTempFile::new().unwrap();
        let address = keystone.local_addr().unwrap();
        std::fs::write(
            &file,
            format!("[Global]\nauth-url=http://{address}/v3\nuser-id=u\npassword=p\ntenant-id=t"),
        )
        .unwrap();
        let mut report = Report::default();
        let arguments = ["occm".into(), "--cloud-config".into(), file.path().into()];
        let (flags, _) = crate::cli::read(arguments, &mut report).unwrap();
        let config = Config::load(&flags, &Environment::default(), &mut report).unwrap();
        let cloud =
            Cloud::new(config.cloud, "test", Metrics::register(&Registry::default()).unwrap()).unwrap();
        let period = Duration::from_mins(5);
        let settings =
            Settings { full_read_period: period, anxious_period: period, metadata_keys: Vec::new() };
        Self { inventory: Inventory::new(cloud, settings), _keystone: keystone }
    }

    fn spawn_loader(&self, loader: &Arc<Loader>) {
        let loader = loader.clone();
        let inventory = self.inventory.clone();
        tokio::spawn(async move { loader.run(&inventory).await });
    }
}

#[tokio::test(start_paused = true)]
async fn lookups_of_one_server_share_a_request_that_is_recent_enough() {
    let loader = &TestEnv::new().inventory.urgent;
    assert!(loader.ask(FIRST_ID, None).1);
    assert!(!loader.ask(FIRST_ID, Some(Instant::now() + TICK)).1);
    let batch = loader.send(vec![FIRST_ID], None);
    advance(TICK).await;
    assert!(!loader.ask(FIRST_ID, Some(batch.sent)).1);
    assert!(loader.ask(FIRST_ID, Some(Instant::now())).1);
}

#[tokio::test(start_paused = true)]
async fn response_to_an_earlier_request_does_not_complete_a_later_lookup() {
    let loader = &TestEnv::new().inventory.urgent;
    let (earlier_lookup, _) = loader.ask(FIRST_ID, None);
    let batch = loader.send(vec![FIRST_ID], None);
    advance(TICK).await;
    let (later_lookup, _) = loader.ask(FIRST_ID, Some(Instant::now()));
    loader.finish(&batch.tickets[0], Some(Ok(Presence::Deleted)));
    assert!(earlier_lookup.borrow().is_some());
    assert!(later_lookup.borrow().is_none());
    assert_eq!(loader.unsent(), [FIRST_ID]);
}

#[tokio::test(start_paused = true)]
async fn batch_omits_a_server_that_is_already_in_flight() {
    let loader = &TestEnv::new().inventory.urgent;
    let _in_flight = loader.send(vec![FIRST_ID], None);
    let batch = loader.send(vec![FIRST_ID, SECOND_ID], None);
    assert_eq!(batch.tickets.iter().map(|ticket| ticket.id).collect::<Vec<_>>(), [SECOND_ID]);
}

#[tokio::test(start_paused = true)]
async fn refresh_lookups_are_sent_together_after_the_batch_delay() {
    let env = TestEnv::new();
    let loader = &env.inventory.refresh;
    env.spawn_loader(loader);
    let _first = loader.ask(FIRST_ID, None);
    sleep(LINGER / 2).await;
    let _second = loader.ask(SECOND_ID, None);
    sleep(TICK).await;
    assert_eq!(loader.unsent().len(), 2);
    sleep(LINGER / 2).await;
    assert_eq!(loader.unsent().len(), 0);
}

#[tokio::test(start_paused = true)]
async fn urgent_lookups_are_delayed_only_while_several_batches_are_in_flight() {
    let env = TestEnv::new();
    let loader = &env.inventory.urgent;
    env.spawn_loader(loader);
    let mut lookups = Vec::new();
    for in_flight_count in 0..=UNHURRIED_BATCHES {
        lookups.push(loader.ask(Uuid::new_v4(), None));
        sleep(TICK).await;
        assert_eq!(loader.unsent().len(), usize::from(in_flight_count == UNHURRIED_BATCHES));
    }
    sleep(LINGER).await;
    assert_eq!(loader.unsent().len(), 0);
}
