//! Wall-clock time, which the systems under test share with the benchmark, and waiting.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Result, bail};

/// How long a system may go without progress before its workload fails.
pub(crate) const PATIENCE: Duration = Duration::from_secs(60);

pub(crate) const fn millis(count: u64) -> Duration {
    Duration::from_millis(count)
}

pub(crate) fn now_micros() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().expect("the clock is past 1970").as_micros() as u64
}

pub(crate) fn now_millis() -> u64 {
    now_micros() / 1000
}

pub(crate) fn sleep_until(unix_millis: u64) {
    thread::sleep(Duration::from_micros((unix_millis * 1000).saturating_sub(now_micros())));
}

/// Polls until `progress` reaches `goal`, for as long as it keeps rising.
pub(crate) fn await_count(
    what: &str,
    goal: u64,
    period: Duration,
    mut progress: impl FnMut() -> Result<u64>,
) -> Result<()> {
    let (mut most, mut rose_at) = (0, Instant::now());
    loop {
        match progress()? {
            count if count >= goal => return Ok(()),
            count if count > most => (most, rose_at) = (count, Instant::now()),
            _ if rose_at.elapsed() > PATIENCE => bail!("{what} stalled at {most} of {goal}"),
            _ => {}
        }
        thread::sleep(period);
    }
}

/// Runs `body` while another thread runs `background`, whose flag turns true when `body` ends.
pub(crate) fn alongside<T, U: Send>(
    background: impl FnOnce(&AtomicBool) -> Result<U> + Send,
    body: impl FnOnce() -> Result<T>,
) -> Result<(U, T)> {
    /// Raises the flag on a panic too, or the scope would never end.
    struct Raise<'a>(&'a AtomicBool);
    impl Drop for Raise<'_> {
        fn drop(&mut self) {
            self.0.store(true, Ordering::Relaxed);
        }
    }

    let ended = AtomicBool::new(false);
    thread::scope(|scope| {
        let other = scope.spawn(|| background(&ended));
        let outcome = {
            let _raise = Raise(&ended);
            body()
        };
        let other = other.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        Ok((other?, outcome?))
    })
}

/// Takes a sample every `period` until the flag is true, for use with [`alongside`].
pub(crate) fn sample_every<T>(
    period: Duration,
    ended: &AtomicBool,
    mut sample: impl FnMut() -> T,
) -> Result<Vec<T>> {
    let mut samples = vec![sample()];
    while !ended.load(Ordering::Relaxed) {
        thread::sleep(period);
        samples.push(sample());
    }
    Ok(samples)
}
