//! At least once: keeps one batch of deliveries in flight at most, beside the transactions.

use std::sync::Arc;
use std::time::Instant;

use kdelay_engine::{Abort, Batch, Delivery, Engine};

use super::backoff::Backoff;
use crate::clock::EngineTime;
use crate::commit::{Deliverer, Sent};
use crate::context::IntakeContext;
use crate::host::Host;
use crate::task::{Signal, Task};

pub(super) struct DeliveryPipeline<H: Host> {
    intake: Arc<IntakeContext<H>>,
    deliverer: Task<(Batch, EngineTime), Sent>,
    backoff: Backoff,
}

impl<H: Host> DeliveryPipeline<H> {
    /// `None` if the intake delivers in its transactions.
    pub(super) fn start(intake: &Arc<IntakeContext<H>>, signal: &Signal) -> Option<Self> {
        (intake.config.delivery == Delivery::AtLeastOnce).then(|| {
            tracing::info!("delivering at least once, so a crash may repeat some deliveries");
            let mut deliverer = Deliverer::new(Arc::clone(intake));
            let send = async move |_: &_, (batch, time)| deliverer.send(batch, time).await;
            let deliverer = Task::spawn(intake, "deliver", signal, send);
            Self { intake: Arc::clone(intake), deliverer, backoff: Backoff::new(intake.now()) }
        })
    }

    pub(super) fn is_throttled(&self, now: Instant) -> bool {
        self.backoff.is_throttled(now)
    }

    /// The end of the pause that it is in.
    pub(super) fn poll_timeout(&self, now: Instant) -> Option<Instant> {
        self.backoff.ends_at(now)
    }

    pub(super) fn begin(&self, engine: &mut Engine, sealed_for: EngineTime) {
        if self.poll_timeout(self.intake.now()).is_none()
            && let Some(batch) = engine.seal_deliveries()
        {
            self.deliverer.send((batch, sealed_for));
        }
    }

    /// Tells the engine how the batch in flight has ended, if it has. Returns why it failed.
    pub(super) fn poll(&mut self, engine: &mut Engine) -> Option<Result<(), Abort>> {
        let Sent { batch, acks, at, failure, throttled_until } = self.deliverer.poll()?;
        let counts = engine.deliveries_sent(batch, &acks, failure.as_ref().map(|it| &it.0));
        self.intake.meters.count_batch(&counts, at);
        let now = self.intake.now();
        match &failure {
            None => self.backoff.succeeded(),
            Some((abort, cause)) => match self.backoff.failed(abort, now) {
                Some(who) => tracing::warn!("{who}, and it will be tried again: {cause}"),
                None => tracing::debug!("deliveries were not sent: {cause}"),
            },
        }
        self.backoff.throttle(throttled_until);
        if self.is_throttled(now) {
            engine.slow_down();
        }
        Some(failure.map_or(Ok(()), |(abort, _)| Err(abort)))
    }
}
