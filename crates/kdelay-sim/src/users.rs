//! What users do: send requests, in transactions or not, pause targets and ask about messages.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

use kdelay_engine::{Matched, Query, Reply};
use kdelay_node::{Answer, IntakeHandle, QueryError};
use kdelay_protocol::UnixMillis;
use kdelay_slotlog::{Notice, Rate};

use crate::coverage::Seen;
use crate::host::SimHost;
use crate::kafka::topics::{Own, Stored};
use crate::machine::intake_of;
use crate::request::{Kind, RawRecord, Request, Selection};
use crate::sim::Sim;

async fn ask(
    intake: &IntakeHandle<SimHost>,
    query: Query,
) -> Result<(Vec<i32>, Reply), QueryError> {
    let messages = |it: Answer<_>| (it.partitions, Reply::Messages(it.value));
    match query {
        Query::List(mut list) => {
            let (mut all, mut partitions) = (Vec::new(), None::<Vec<i32>>);
            loop {
                let Answer { partitions: mut answered, value: page } =
                    intake.list(list.clone()).await?;
                answered.retain(|it| partitions.as_ref().is_none_or(|before| before.contains(it)));
                (list.limit, list.after) = (list.limit - page.messages.len(), page.stopped_at);
                all.extend(page.messages);
                if list.after.is_none() {
                    all.retain(|it| answered.contains(&it.partition));
                    return Ok((answered, Reply::Messages(all)));
                }
                partitions = Some(answered);
            }
        }
        Query::Match(mut query) => {
            let mut counts = BTreeMap::<i32, u64>::new();
            loop {
                let parts = intake.matching(query.clone()).await?.value;
                let goes_on = parts.values().any(|part| part.next.is_some());
                for (partition, part) in parts {
                    *counts.entry(partition).or_default() += part.matched;
                    query.after.insert(partition, part.next);
                }
                if !goes_on {
                    counts.retain(|partition, _| query.after[partition].is_none());
                    let all = Matched { matched: counts.values().sum(), ..Matched::default() };
                    return Ok((counts.into_keys().collect(), Reply::Matched(all)));
                }
            }
        }
        Query::Count(count) => {
            intake.count(count).await.map(|it| (it.partitions, Reply::Counts(it.value)))
        }
        Query::Find { target, id, preview_bytes } => {
            intake.find(target.as_deref(), &id, preview_bytes).await.map(messages)
        }
        Query::Watch { .. } | Query::CancelProgress(_) => {
            panic!("that has a call of its own")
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
        let options = (&request.tags, request.if_pending, request.max_wait_ms, request.remember_ms);
        trace!("request {origin:?}: {kind:?} {target} {id:?} {options:?}, {bytes} bytes");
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

    /// The same for a request.
    pub fn send_stamped(&mut self, partition: i32, timestamp: u64, request: Request) {
        trace!("request for {partition}, stamped {timestamp}: {:?}", request.if_pending);
        self.send_raw(partition, timestamp, request.record(self.setup.config.rules.dialect));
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

    pub fn set_limit(&mut self, target: &'static str, per_second: Option<f64>) {
        self.model.iter_mut().for_each(|model| _ = model.limits.insert(target));
        self.set_override(Notice::Limit {
            target: target.into(),
            rate: per_second.and_then(Rate::new),
        });
    }

    pub fn set_redirect(&mut self, target: &'static str, to: Option<&'static str>) {
        self.model.iter_mut().for_each(|model| model.redirects.extend(to.map(|to| (target, to))));
        self.set_override(Notice::Redirect { target: target.into(), to: to.map(Into::into) });
    }

    fn set_override(&mut self, notice: Notice) {
        trace!("an operator sets {notice:?}");
        self.append(
            (Own::Ids, 0),
            None,
            RawRecord { value: Some(notice.encode()), ..RawRecord::default() },
        );
    }

    /// An operator cancels what has been requested up to this millisecond, which then passes.
    pub fn cancel_matching(&mut self, selection: Selection) {
        let now = self.now();
        let value = Some(Notice::cancel(selection.filter(), UnixMillis(now)).encode());
        let offset = self.append((Own::Ids, 0), None, RawRecord { value, ..RawRecord::default() });
        trace!("an operator cancels {selection:?}");
        self.observe_clocks();
        if let Some(model) = &mut self.model {
            // Its partition is none of the intake's, and wins every tie.
            let request = Request::new(Kind::CancelFilter(selection), "");
            model.appended((i32::MAX - 1, offset), now, request, 0);
        }
        self.run_for(1);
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
