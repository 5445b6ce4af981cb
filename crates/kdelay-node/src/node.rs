//! Starts and stops the workers of every intake, and says whether they are well.

use std::sync::Arc;

use kdelay_engine::Config;
use tokio::sync::mpsc;

use crate::context::{IntakeContext, NodeContext};
use crate::host::Host;
use crate::intake_handle::{IntakeHandle, QueryError};
use crate::settings::{Layout, NodeSettings};
use crate::standby::{self, Stop};
use crate::task::Mailbox;
use crate::worker::{self, Input};

pub struct Node<H> {
    context: Arc<NodeContext<H>>,
    intakes: Vec<IntakeHandle<H>>,
    standbys: Vec<Mailbox<Stop>>,
}

impl<H: Host> Node<H> {
    /// The intakes' topics must exist. The workers join their groups in the background.
    pub fn start(host: H, settings: NodeSettings, intakes: Vec<(Config, Layout)>) -> Self {
        let node = Arc::new(NodeContext::new(host, settings));
        let new =
            |(config, layout)| Arc::new(IntakeContext::new(Arc::clone(&node), config, layout));
        // All first, since a worker's share of a rate limit depends on every intake.
        let contexts: Vec<_> = intakes.into_iter().map(new).collect();
        let mut standbys = Vec::new();
        let intakes = contexts.into_iter().map(|context| {
            let workers = (0..node.settings.workers).map(|index| worker::start(&context, index));
            let workers = Vec::from_iter(workers);
            let mailboxes = workers.clone();
            let join = move || mailboxes.iter().for_each(|worker| worker.post(Input::Join));
            if node.settings.standby {
                standbys.push(standby::start(&context, join))
            } else {
                join()
            }
            IntakeHandle { workers, context }
        });
        Self { intakes: intakes.collect(), standbys, context: node }
    }

    pub fn host(&self) -> &H {
        &self.context.host
    }

    pub fn instance_id(&self) -> &str {
        &self.context.settings.instance_id
    }

    pub fn intake(&self, name: &str) -> Result<&IntakeHandle<H>, QueryError> {
        let found = self.intakes.iter().find(|it| it.context.topics.intake == name);
        found.ok_or_else(|| QueryError::UnknownIntake(name.to_owned()))
    }

    /// Ok once every worker has joined its group and restored its partitions; otherwise, why not.
    pub fn readiness(&self) -> Result<(), String> {
        self.failure().map_or(Ok(()), Err)?;
        let now = self.host().now();
        self.intakes.iter().try_for_each(|it| it.context.board.check(|it| it.readiness(now)))
    }

    /// Ok unless a restart is the cure; otherwise, for what.
    pub fn liveness(&self) -> Result<(), String> {
        let now = self.host().now();
        self.intakes.iter().try_for_each(|it| it.context.board.check(|it| it.liveness(now)))
    }

    /// An error that the node cannot work around. The process should end.
    pub fn failure(&self) -> Option<String> {
        self.context.failure.get().cloned()
    }

    /// Finishes the batches in flight, leaves the groups and writes checkpoints.
    pub async fn stop(&self) {
        let (running, mut all_stopped) = mpsc::unbounded_channel();
        let workers = self.intakes.iter().flat_map(|intake| &intake.workers);
        workers.for_each(|worker| worker.post(Input::Stop(running.clone())));
        self.standbys.iter().for_each(|standby| standby.post(running.clone()));
        drop(running);
        all_stopped.recv().await;
    }
}
