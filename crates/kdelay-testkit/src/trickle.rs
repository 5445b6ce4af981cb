//! A steady flow of short delays to a healthy target, to run beside whatever a test breaks.
//!
//! Invariant: lateness is printed, never asserted.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use crate::{Audit, Collector, PATIENCE, Scenario, Sink, numbered_value};

const INTERVAL: Duration = Duration::from_millis(20);
/// Ends the flow of a test that hangs.
const MOST_MESSAGES: u64 = 30_000;

pub struct Trickle {
    deliveries: Collector,
    progress: Arc<Progress>,
    sender: Option<JoinHandle<()>>,
}

#[derive(Default)]
struct Progress {
    sent: AtomicU64,
    stopping: AtomicBool,
}

impl Trickle {
    /// Sends to the scenario's target, through each partition of the intake in turn. Returns once
    /// the first messages have arrived.
    #[track_caller]
    pub fn start(scenario: &Scenario<'_>) -> Self {
        let (producer, partitions) = (scenario.kafka.producer(), scenario.partitions as u64);
        let request = scenario.request(&scenario.target, "100ms");
        let progress = Arc::new(Progress::default());
        let shared = Arc::clone(&progress);
        let sender = thread::spawn(move || {
            let numbers = (0..MOST_MESSAGES).take_while(|_| !shared.stopping.load(SeqCst));
            producer.send_all(numbers.map(|number| {
                thread::sleep(INTERVAL);
                shared.sent.store(number + 1, SeqCst);
                let partition = (number % partitions) as i32;
                request.clone().partition(partition).value(numbered_value(number, 40))
            }));
        });
        let trickle = Self { deliveries: scenario.deliveries(), progress, sender: Some(sender) };
        trickle.flows();
        trickle
    }

    /// Waits for as many deliveries as have been requested by now, and half a second's more.
    #[track_caller]
    pub fn flows(&self) {
        self.deliveries.wait_for_count(self.progress.sent.load(SeqCst) as usize + 25, PATIENCE);
    }

    /// Stops sending, checks that each message arrived once, in order and not early, and prints
    /// how late they were.
    #[track_caller]
    pub fn finish(mut self, circumstances: &str) {
        self.progress.stopping.store(true, SeqCst);
        self.sender.take().map(JoinHandle::join).transpose().expect("sending the trickle");
        let sent = self.progress.sent.load(SeqCst);
        self.deliveries.wait_for_count(sent as usize, PATIENCE);
        self.deliveries.catch_up(PATIENCE);
        let mut audit = Audit::expecting(sent);
        self.deliveries.records().into_iter().for_each(|record| audit.accept(record));
        audit.report().assert_clean();
        let [median, most] = [0.5, 1.0].map(|quantile| audit.lateness_millis(quantile));
        println!("lateness {circumstances}: median {median} ms, most {most} ms, of {sent}");
    }
}

impl Drop for Trickle {
    fn drop(&mut self) {
        self.progress.stopping.store(true, SeqCst);
    }
}
