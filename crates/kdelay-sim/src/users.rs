//! What users do: send requests, in transactions or not, pause targets and ask about messages.

use std::rc::Rc;
use std::sync::Arc;

use kdelay_engine::{Query, Reply};
use kdelay_node::{Answer, IntakeHandle, QueryError};
use kdelay_slotlog::Notice;

use crate::coverage::Seen;
use crate::host::SimHost;
use crate::kafka::topics::{Own, Stored};
use crate::machine::intake_of;
use crate::request::{RawRecord, Request};
use crate::sim::Sim;

async fn ask(
    intake: &IntakeHandle<SimHost>,
    query: Query,
) -> Result<(Vec<i32>, Reply), QueryError> {
    let messages = |it: Answer<_>| (it.partitions, Reply::Messages(it.value));
    match query {
        Query::List(list) => {
            intake.list(list).await.map(|it| (it.partitions, Reply::Messages(it.value.messages)))
        }
        Query::Count(count) => {
            intake.count(count).await.map(|it| (it.partitions, Reply::Counts(it.value)))
        }
        Query::Find { target, id, preview_bytes } => {
            intake.find(target.as_deref(), &id, preview_bytes).await.map(messages)
        }
        Query::Watch { .. } | Query::Match(_) | Query::CancelProgress(_) => {
            panic!("a watch has a call of its own")
        }
    }
}

impl Sim {
    pub(crate) fn append(
        &mut self,
        place: (Own, i32),
        timestamp: Option<u64>,
        record: RawRecord,
    ) -> u64 {
        let transaction = self.producing.as_ref().map(|it| it.0).filter(|_| place.0 == Own::Intake);
        let (log_append_time, timestamp) = (timestamp.is_none(), timestamp.unwrap_or(self.now()));
        let stored = Stored { timestamp, log_append_time, record: Arc::new(record) };
        let mut cluster = self.cluster.lock();
        cluster.wake_readers(place);
        cluster.topics.log_mut(place.0, place.1).append(transaction, stored)
    }

    /// Appends a request, within the producer's transaction if one is open.
    pub fn send(&mut self, partition: i32, request: Request) {
        let record = request.record(self.setup.config.rules.dialect);
        let (now, bytes) = (self.now(), record.bytes());
        let origin = (partition, self.append((Own::Intake, partition), None, record));
        let Request { kind, target, id, .. } = &request;
        trace!("request {origin:?}: {kind:?} {target} {id:?}, {bytes} bytes");
        self.producing.iter_mut().for_each(|(_, origins)| origins.push(origin));
        self.observe_clocks();
        if let Some(model) = &mut self.model {
            model.appended(origin, now, request, bytes);
        }
    }

    /// Appends a request as another producer would, whose records wait behind an open transaction.
    pub fn send_outside_transaction(&mut self, partition: i32, request: Request) {
        let producing = self.producing.take();
        self.send(partition, request);
        self.producing = producing;
    }

    /// Appends any record with any timestamp. The model cannot follow that, and stops checking.
    pub fn send_raw(&mut self, partition: i32, timestamp: u64, record: RawRecord) {
        self.model = None;
        self.append((Own::Intake, partition), Some(timestamp), record);
    }

    pub fn begin_producer_transaction(&mut self) {
        let mut cluster = self.cluster.lock();
        cluster.trouble(Seen::OpenProducerTransaction, 0);
        self.producing.get_or_insert((cluster.new_number(), Vec::new()));
    }

    pub fn end_producer_transaction(&mut self, commit: bool) {
        let Some((transaction, origins)) = self.producing.take() else { return };
        trace!("the producer's transaction commits: {commit}");
        let mut cluster = self.cluster.lock();
        cluster.disturb(0);
        for partition in 0..cluster.topics.intake.len() {
            cluster.topics.intake[partition].end_transaction(transaction, commit);
            cluster.wake_readers((Own::Intake, partition as i32));
        }
        if let Some(model) = self.model.as_mut().filter(|_| !commit) {
            origins.into_iter().for_each(|origin| model.withdrawn(origin));
            cluster.note(Seen::AbortedProducerTransaction);
        }
    }

    pub fn set_paused(&mut self, target: &'static str, paused: bool) {
        trace!("{target} paused: {paused}");
        self.history.coverage.note(if paused { Seen::Pause } else { Seen::Resume });
        let (now, value) =
            (self.now(), Some(Notice::Pause { target: target.into(), paused }.encode()));
        self.append((Own::Ids, 0), None, RawRecord { value, ..RawRecord::default() });
        if let Some(model) = &mut self.model {
            let since = model.paused.remove(target).unwrap_or(now);
            model.paused.extend(paused.then_some((target, since)));
            model.resumed.extend((!paused).then_some((target, now)));
        }
    }

    /// Watches a message on every node. The replies go into the history.
    pub fn watch(&mut self, target: &'static str, id: &'static str) {
        for (index, machine) in self.machines.iter().enumerate() {
            let Some(node) = machine.node.clone() else { continue };
            let follow_ups = Rc::clone(&self.follow_ups);
            let note = move |reply| {
                follow_ups.borrow_mut().push(Box::new(|sim| sim.history.watched.push(reply)))
            };
            let watch = async move {
                let answer = intake_of(&node).watch(target, id.as_bytes()).await;
                let watches = answer.expect("a node takes a watch").value;
                note(Reply::Watching(!watches.is_empty()));
                for watch in watches {
                    let mut outcome = None;
                    while outcome.is_none() {
                        kdelay_node::Host::sleep(node.host(), std::time::Duration::from_millis(50))
                            .await;
                        outcome = watch.outcome.try_recv().ok();
                    }
                    outcome.map(Reply::Outcome).into_iter().for_each(&note);
                }
            };
            self.executor.spawn(index, "api", Box::pin(watch));
        }
    }

    /// Puts a query to every node; the model checks the replies. With `quiet`, every partition must
    /// answer, and nothing excuses one that is behind.
    pub fn query(&mut self, query: &Query, quiet: bool) {
        let asked = self.model.as_ref().map(|model| Rc::new(model.query(query, self.now())));
        self.open_queries += if quiet { self.partitions() } else { 0 };
        for (index, machine) in self.machines.iter().enumerate() {
            let Some(node) = machine.node.clone() else { continue };
            let (query, asked, follow_ups) =
                (query.clone(), asked.clone(), Rc::clone(&self.follow_ups));
            let task = async move {
                let Ok((partitions, reply)) = ask(intake_of(&node), query).await else { return };
                follow_ups.borrow_mut().push(Box::new(move |sim| {
                    sim.open_queries -= if quiet { partitions.len() } else { 0 };
                    sim.excuse_present_faults();
                    let excused_until =
                        if quiet { 0 } else { sim.cluster.lock().excuses.disturbed_until };
                    let checked = sim.model.as_ref().filter(|model| model.is_exact).zip(asked);
                    let seen = checked.and_then(|(model, asked)| {
                        model.check_reply(&asked, (&partitions, &reply), excused_until)
                    });
                    seen.into_iter().for_each(|seen| sim.history.coverage.note(seen));
                }));
            };
            self.executor.spawn(index, "api", Box::pin(task));
        }
    }
}
