//! Makes a producer's transactional calls on a thread of their own, so that each ends in time.
//!
//! librdkafka's own time-outs do not cover every step of those calls: without a coordinator it
//! overruns them, and some steps wait for its other threads with no limit at all.
//!
//! Invariant: once a call has overrun, no other is made. It could still take effect at any time.

use std::time::Duration;

use crossbeam_channel::{Receiver, Sender};

use super::abandoned::AbandonedClient;
use super::timeout::GRACE;
use super::{Error, RDKafkaErrorCode, Result, log};

type Call = Box<dyn FnOnce() -> Result<()> + Send>;

pub(super) struct CallThread {
    calls: Sender<Call>,
    results: Receiver<Result<()>>,
    overrun: Option<&'static str>,
}

impl CallThread {
    pub(super) fn start() -> Result<Self> {
        let (calls, incoming) = crossbeam_channel::bounded::<Call>(2);
        let (reply, results) = crossbeam_channel::bounded(2);
        let run = move || incoming.into_iter().for_each(|call| drop(reply.send(call())));
        std::thread::Builder::new().name("kafka-calls".into()).spawn(run).map_err(|error| {
            Error::new(RDKafkaErrorCode::CriticalSystemResource, error.to_string())
        })?;
        Ok(Self { calls, results, overrun: None })
    }

    /// `what` completes "no answer to".
    pub(super) fn call(
        &mut self,
        what: &'static str,
        timeout: Duration,
        call: impl FnOnce() -> Result<()> + Send + 'static,
    ) -> Result<()> {
        if let Some(earlier) = self.overrun {
            let detail = format!("{earlier} went unanswered, so this producer must be replaced");
            return Err(Error::new(RDKafkaErrorCode::State, detail));
        }
        self.calls.send(Box::new(call)).expect("the thread lives as long as this does");
        self.results.recv_timeout(timeout + GRACE).unwrap_or_else(|_| {
            self.overrun = Some(what);
            // The call keeps its client open until it returns, and only then is this one reached.
            let abandoned = AbandonedClient::new();
            let _ = self.calls.try_send(Box::new(move || {
                drop(abandoned);
                Ok(())
            }));
            let detail = format!("no answer to {what} in {timeout:?}");
            let error = Error::new(RDKafkaErrorCode::OperationTimedOut, detail);
            log::error(&error);
            Err(error)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_call_that_never_returns_times_out_and_is_the_last() {
        let mut thread = CallThread::start().unwrap();
        assert_eq!(thread.call("the first", Duration::from_secs(60), || Ok(())), Ok(()));

        let (_release, held) = crossbeam_channel::bounded::<()>(0);
        let hang = move || held.recv().map_err(|_| RDKafkaErrorCode::Fail.into());
        assert!(thread.call("the abort", Duration::ZERO, hang).unwrap_err().is_retriable());
        let refusal = thread.call("the next", Duration::ZERO, || Ok(())).unwrap_err();
        assert!(refusal.detail.starts_with("the abort went unanswered"), "{refusal}");
    }
}
