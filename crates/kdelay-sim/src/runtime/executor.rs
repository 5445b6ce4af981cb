//! Runs the tasks of every process on one thread, each a random moment after it was woken.
//!
//! Invariant: the order of turns depends on the seed alone.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Wake, Waker};

use fastrand::Rng;
use parking_lot::Mutex;

use super::clock::{Clock, NEVER};
use super::logging;

/// A task that asks for this many turns in a row, with no pause, is spinning.
const MOST_RESTLESS_TURNS: u32 = 20_000;

type LocalFuture = Pin<Box<dyn Future<Output = ()>>>;
type Starter = Box<dyn FnOnce() -> LocalFuture + Send>;

/// How tasks and wakers reach the executor.
#[derive(Default)]
pub(crate) struct Inbox {
    woken: Vec<usize>,
    spawned: Vec<(usize, &'static str, Starter)>,
}

impl Inbox {
    pub(crate) fn spawn(
        &mut self,
        machine: usize,
        name: &'static str,
        task: impl AsyncFnOnce() + Send + 'static,
    ) {
        self.spawned.push((machine, name, Box::new(move || Box::pin(async move { task().await }))));
    }
}

struct TaskWaker(usize, Arc<Mutex<Inbox>>);

impl Wake for TaskWaker {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        self.1.lock().woken.push(self.0);
    }
}

struct Task {
    future: LocalFuture,
    waker: Waker,
    machine: usize,
    name: &'static str,
    turn_at: u64,
    held_until: u64,
    /// Calls to a disk take no virtual time, so a task that makes them waits before each turn.
    uses_disk: bool,
    restless_turns: u32,
}

/// How quickly one machine runs its tasks, in microseconds.
#[derive(Clone, Copy)]
pub(crate) struct Pace {
    pub longest_delay: u64,
    pub longest_disk_delay: u64,
    pub frozen_until: u64,
}

pub(crate) struct Executor {
    pub inbox: Arc<Mutex<Inbox>>,
    pub paces: Vec<Pace>,
    clock: Arc<Clock>,
    rng: Rng,
    /// A task's index is never used again, so a stale waker wakes nobody.
    tasks: Vec<Option<Task>>,
    /// An entry counts only if its time is still its task's.
    turns: BinaryHeap<Reverse<(u64, usize)>>,
    woken: Vec<usize>,
}

impl Executor {
    pub(crate) fn new(clock: Arc<Clock>, rng: Rng, paces: Vec<Pace>) -> Self {
        let (tasks, turns, woken) = Default::default();
        Self { inbox: Arc::default(), paces, clock, rng, tasks, turns, woken }
    }

    pub(crate) fn spawn(&mut self, machine: usize, name: &'static str, future: LocalFuture) {
        let id = self.tasks.len();
        self.tasks.push(Some(Task {
            future,
            waker: Arc::new(TaskWaker(id, Arc::clone(&self.inbox))).into(),
            machine,
            name,
            turn_at: NEVER,
            held_until: 0,
            uses_disk: false,
            restless_turns: 0,
        }));
        self.schedule(id, self.clock.now());
    }

    fn schedule(&mut self, id: usize, from: u64) {
        let Some(task) = &mut self.tasks[id] else { return };
        let pace = self.paces[task.machine];
        let longest = if task.uses_disk { pace.longest_disk_delay } else { pace.longest_delay };
        let from = from.max(pace.frozen_until).max(task.held_until);
        let at = from.saturating_add(self.rng.u64(1..=longest));
        if at < task.turn_at {
            task.turn_at = at;
            self.turns.push(Reverse((at, id)));
        }
    }

    /// When some task next has its turn.
    pub(crate) fn next_turn_at(&mut self) -> u64 {
        let mut inbox = self.inbox.lock();
        let spawned = std::mem::take(&mut inbox.spawned);
        std::mem::swap(&mut inbox.woken, &mut self.woken);
        drop(inbox);
        spawned.into_iter().for_each(|(machine, name, start)| self.spawn(machine, name, start()));
        while let Some(id) = self.woken.pop() {
            self.schedule(id, self.clock.now());
        }
        while let Some(&Reverse((at, id))) = self.turns.peek() {
            let Some(task) = self.tasks[id].as_mut().filter(|task| task.turn_at == at) else {
                self.turns.pop();
                continue;
            };
            if at >= task.held_until.max(self.paces[task.machine].frozen_until) {
                return at;
            }
            task.turn_at = NEVER;
            self.schedule(id, at);
        }
        NEVER
    }

    /// Gives the turn that [`Self::next_turn_at`] announced, and returns the task's machine.
    /// `used_disk` is asked afterwards.
    pub(crate) fn turn(&mut self, used_disk: impl FnOnce(usize) -> bool) -> usize {
        let Reverse((at, id)) = self.turns.pop().expect("a turn was announced");
        let task = self.tasks[id].as_mut().expect("a turn was announced");
        let machine = task.machine;
        logging::set_speaker(Some((machine, task.name)));
        let poll = task.future.as_mut().poll(&mut Context::from_waker(&task.waker));
        logging::set_speaker(None);
        let deadline = self.clock.take_deadline();
        (task.turn_at, task.uses_disk) = (NEVER, task.uses_disk | used_disk(machine));
        task.restless_turns = if deadline <= at + 1 { task.restless_turns + 1 } else { 0 };
        check!("spin", task.restless_turns < MOST_RESTLESS_TURNS, "{} never sleeps", task.name);
        if poll.is_ready() {
            self.tasks[id] = None;
        } else if deadline != NEVER {
            self.schedule(id, deadline);
        }
        machine
    }

    /// Keeps one of a machine's tasks from running, while the others go on.
    pub(crate) fn hold_one(&mut self, machine: usize, until: u64) {
        let tasks = self.tasks.iter_mut().flatten().filter(|task| task.machine == machine);
        if let Some(task) = self.rng.choice(tasks.collect::<Vec<_>>()) {
            trace!("node {machine}'s task {} is held up", task.name);
            task.held_until = until;
        }
    }

    pub(crate) fn drop_tasks(&mut self, machine: usize) {
        for task in &mut self.tasks {
            task.take_if(|task| task.machine == machine);
        }
        let unborn: Vec<_> =
            self.inbox.lock().spawned.extract_if(.., |it| it.0 == machine).collect();
        drop(unborn);
        self.paces[machine].frozen_until = 0;
    }
}
