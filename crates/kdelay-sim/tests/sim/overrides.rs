//! Rate limits that are reached, and the limits and redirects that operators set while running.

use kdelay_protocol::EventKind;
use kdelay_sim::target::{ABSENT, ELSEWHERE, LIMITED, PAUSABLE};
use kdelay_sim::{Request, Setup, Sim};

use crate::story::*;

fn burst(sim: &mut Sim, target: &'static str, partitions: i32, count: i32) {
    (0..count).for_each(|n| sim.send(n % partitions, Request { target, ..unnamed("", 0) }));
}

/// Deliveries a second, over five seconds.
fn rate(sim: &mut Sim) -> usize {
    sim.run_for(1_500);
    let before = delivered(sim).len();
    sim.run_for(5_000);
    (delivered(sim).len() - before) / 5
}

fn four_nodes() -> Sim {
    let mut sim = started(Setup { nodes: 4, partitions: 4, rate: 400.0, ..Setup::default() });
    sim.run_for(2_000);
    sim
}

#[test]
fn a_limit_is_reached_and_kept_however_the_messages_lie() {
    for partitions in 1..=4 {
        let mut sim = four_nodes();
        burst(&mut sim, LIMITED, partitions, 4_000);
        let rate = rate(&mut sim);
        assert!((380..=410).contains(&rate), "{rate} a second from {partitions} partitions");
        sim.settle();
    }
}

#[test]
fn nodes_that_cannot_read_the_others_reports_keep_to_their_shares() {
    let mut sim = four_nodes();
    (0..4).for_each(|node| sim.delay_fetches(node, 0, 20_000));
    burst(&mut sim, LIMITED, 4, 4_000);
    assert!((380..=410).contains(&rate(&mut sim)));
}

#[test]
fn a_limit_that_is_set_goes_over_the_configured_one_and_outlasts_a_rebuild() {
    let mut sim = four_nodes();
    sim.set_limit(LIMITED, Some(50.0));
    burst(&mut sim, LIMITED, 1, 5_000);
    assert!((46..=54).contains(&rate(&mut sim)));
    sim.kill_all();
    (0..4).for_each(|node| sim.delete_directory(node));
    sim.start_all();
    sim.run_for(2_000);
    assert!((46..=54).contains(&rate(&mut sim)));
    sim.set_limit(LIMITED, None);
    assert!((380..=410).contains(&rate(&mut sim)));
}

#[test]
fn a_redirect_moves_deliveries_and_leaves_ids_under_the_old_name() {
    let mut sim = cluster(2);
    for (id, due) in [("early", 500), ("cancelled", 3_000), ("late", 3_000), ("after", 5_000)] {
        sim.send(0, Request { target: ABSENT, ..schedule(id, due) });
    }
    sim.run_until(1_000);
    sim.set_redirect(ABSENT, Some(ELSEWHERE));
    sim.send(1, Request { target: ABSENT, ..cancel("cancelled") });
    sim.run_until(4_000);
    sim.set_redirect(ABSENT, None);
    sim.settle();
    assert_eq!((delivered(&sim), count(&sim, EventKind::DeadLettered)), (vec!["early", "late"], 1));
    let event = sim.history().events.iter().find(|it| it.event == EventKind::Delivered).unwrap();
    assert_eq!(
        [&event.target, &event.redirected_to].map(Option::as_deref),
        [Some(ABSENT), Some(ELSEWHERE)]
    );
}

#[test]
fn a_pause_of_the_new_topic_holds_what_is_redirected_to_it() {
    let mut sim = cluster(1);
    sim.set_paused(PAUSABLE[0], true);
    sim.set_redirect(PAUSABLE[1], Some(PAUSABLE[0]));
    sim.send(0, Request { target: PAUSABLE[1], ..unnamed("held", 500) });
    sim.run_until(2_000);
    assert_eq!(delivered(&sim), NOTHING);
    sim.settle();
    assert_eq!(delivered(&sim), ["held"]);
}

#[test]
fn the_event_of_a_change_names_the_request_that_made_it() {
    let mut sim = cluster(2);
    sim.send(0, schedule("a", 9_000));
    sim.send(0, schedule("b", 9_000).tag("t"));
    for request in [reschedule("a", 8_000), cancel("a"), cancel_tag("t")] {
        sim.run_for(500);
        sim.send(1, request);
    }
    sim.settle();
    let changes = sim.history().events.iter().filter_map(|it| it.by.as_ref()?.split('@').next());
    assert_eq!(Vec::from_iter(changes), ["delay/1/0", "delay/1/1", "delay/1/2"]);
}
