//! Requests of every kind for one id, in partitions whose nodes fall behind or crash. The model
//! checks what comes of them.

use fastrand::Rng;
use kdelay_protocol::IfPending::{Keep, KeepDue};
use kdelay_protocol::Misfire;
use kdelay_sim::target::SINGLE;
use kdelay_sim::{Kind, Request, When, pick};

use crate::story::*;

/// What a seed's requests are like. The shares are in percent.
struct Mix {
    series: u8,
    plain: u8,
    cancels: u8,
    moves: u8,
    pauses: u8,
    tags: u8,
    other_timing: u8,
    delay_ms: u64,
    remember_ms: Option<u64>,
    times: u64,
    misfire: Misfire,
}

impl Mix {
    fn new(rng: &mut Rng) -> Self {
        Self {
            series: pick(rng, &[0, 0, 30, 100, 100]),
            plain: pick(rng, &[0, 0, 20]),
            cancels: pick(rng, &[0, 0, 10]),
            moves: pick(rng, &[0, 0, 10]),
            pauses: pick(rng, &[0, 0, 0, 8]),
            tags: pick(rng, &[0, 0, 8]),
            other_timing: pick(rng, &[0, 0, 0, 20]),
            delay_ms: pick(rng, &[100, 600, 3_000]),
            remember_ms: pick(rng, &[None, None, Some(300), Some(5_000)]),
            times: pick(rng, &[2, 6, 12]),
            misfire: pick(rng, &[Misfire::Once, Misfire::All, Misfire::Skip]),
        }
    }

    fn request(&self, rng: &mut Rng, now: u64) -> Request {
        let (delay, mode) = (rng.u64(..self.delay_ms), rng.u8(..4));
        let mut is = |percent| rng.u8(..100) < percent;
        let kind = match () {
            () if is(self.cancels) => return cancel("a"),
            () if is(self.moves) => return reschedule("a", now + delay),
            () if is(self.pauses) => return pause("a", is(50)),
            () if is(self.tags) => return cancel_tag("x"),
            () if is(self.series) => {
                let every_ms = if is(self.other_timing) { 500 } else { 300 };
                let (times, misfire) = (Some(self.times), self.misfire);
                Kind::Series { every_ms, times, misfire, cron: false }
            }
            () => Kind::Once(When::For(delay)),
        };
        let mut request = Request::new(kind, SINGLE).id("a").value(now.to_string());
        request.remember_ms = self.remember_ms;
        request.tags.extend((self.tags > 0 && is(50)).then_some("x"));
        match (mode, kind) {
            _ if is(self.plain) => request,
            (0, _) => request.if_pending(Keep),
            (1, Kind::Once(_)) => Request { max_wait_ms: Some(self.delay_ms), ..request },
            _ => request.if_pending(KeepDue),
        }
    }
}

fn cross(seed: u64) {
    let mut rng = Rng::with_seed(seed);
    let (nodes, mix) = (rng.usize(2..=4), Mix::new(&mut rng));
    let (lag, gap) = (pick(&mut rng, &[1, 300, 1_500]), pick(&mut rng, &[15, 150, 400]));
    let (mut sim, mut partitions, trouble) = (cluster(nodes), nodes, Trouble::drawn(&mut rng));
    for _ in 0..40 {
        sim.send(rng.i32(0..partitions as i32), mix.request(&mut rng, sim.elapsed()));
        sim.delay_fetches(rng.usize(..nodes), rng.u64(..lag), rng.u64(..100));
        partitions += trouble.strike(&mut sim, &mut rng, nodes, partitions);
        sim.run_for(rng.u64(1..gap));
    }
    (0..nodes).for_each(|node| sim.delay_fetches(node, 0, 0));
    sim.run_for(2_000);
    sim.send(0, pause("a", false));
    sim.settle();
}

#[test]
fn no_promise_is_broken_and_the_nodes_come_to_rest() {
    for_seeds(150, cross);
}

#[test]
fn a_keep_that_has_lost_does_not_start_again_between_the_verdicts_of_one_series() {
    cross(4_573);
}
