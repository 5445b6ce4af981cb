//! The targets, each a bound on one of kdelay's figures or on its ratio to another of the same run.
//!
//! Invariant: a target whose figures were not all measured is never shown as met.

use super::number;
use crate::results::Results;
use crate::systems::Kind::{self, AtLeastOnce, Kdelay, Limit, Plain, Redis, Streams};

use self::Bound::{AtLeast, AtMost};

/// A workload, and the name of one of its figures.
type Name = (&'static str, &'static str);

const FURTHER: &str = "memory for each further message";

#[derive(Clone, Copy)]
enum Bound {
    AtLeast(f64),
    AtMost(f64),
}

struct Target {
    what: String,
    system: Kind,
    figure: Name,
    against: Option<(Kind, Name)>,
    bound: Bound,
    /// Taken off its own figure first.
    allowance: f64,
}

impl Target {
    fn new(what: &str, figure: Name, against: Option<(Kind, Name)>, bound: Bound) -> Self {
        Self { what: what.to_owned(), system: Kdelay, figure, against, bound, allowance: 0.0 }
    }
}

fn lateness_targets() -> Vec<Target> {
    let paces = [
        ("1,000", "lateness-1k", ["lateness-named-1k", "lateness-series-1k", "lateness-mixed-1k"]),
        (
            "20,000",
            "lateness-20k",
            ["lateness-named-20k", "lateness-series-20k", "lateness-mixed-20k"],
        ),
    ];
    let mut all = Vec::new();
    for (rate, unnamed, [named, series, mixed]) in paces {
        for name in ["p50", "p99"] {
            let target = |what: &str, workload, (against, title), most| {
                let what = format!("{what}: {name} at {rate}/s, against {title}");
                Target::new(&what, (workload, name), Some((against, (unnamed, name))), AtMost(most))
            };
            let (bare, plain) = ((Limit, "bare transactions"), (Plain, "a plain producer"));
            let at_least_once = |target| Target { system: AtLeastOnce, ..target };
            let less_one = target("At least once, less 1 ms", unnamed, plain, 1.5);
            all.extend([
                target("Unnamed", unnamed, bare, 1.5),
                target("Named", named, bare, 2.0),
                target("Series", series, bare, 2.0),
                target("Mixed", mixed, bare, 2.0),
                at_least_once(Target { allowance: 1.0, ..less_one }),
                at_least_once(target("At least once", unnamed, bare, 0.5)),
            ]);
        }
    }
    let (what, figure) = ("p99 at 50,000/s, against bare transactions", ("lateness-50k", "p99"));
    all.push(Target::new(what, figure, Some((Limit, figure)), AtMost(3.0)));
    for [many, few] in [["p50 with 256", "p50 with 4"], ["p99 with 256", "p99 with 4"]] {
        let (what, workload) =
            (format!("Named: {many} partitions, against 4"), "lateness-partitions");
        all.push(Target::new(
            &what,
            (workload, many),
            Some((Kdelay, (workload, few))),
            AtMost(5.0),
        ));
    }
    all
}

fn targets() -> Vec<Target> {
    let mut all = lateness_targets();
    let mut add = |what: &str, figure, against, bound| {
        all.push(Target::new(what, figure, against, bound));
    };

    let rates = [
        ("Intake, unnamed", "intake", 1.0),
        ("Drain of 2M due at once", "drain", 1.0),
        ("Named, 90% cancelled", "named", 0.8),
    ];
    for (what, workload, least) in rates {
        let relay = Some((Limit, ("relay", "rate")));
        add(&format!("{what}, against the relay"), (workload, "rate"), relay, AtLeast(least));
    }
    for (what, workload, _) in rates {
        let (what, figure) = (format!("{what}, against Kafka Streams"), (workload, "rate"));
        add(&what, figure, Some((Streams, figure)), AtLeast(3.0));
    }

    let named = ("named", "rate");
    add("Named, 90% cancelled, against Redis", named, Some((Redis, named)), AtLeast(1.0));

    let paces = [("1,000", "lateness-1k"), ("20,000", "lateness-20k"), ("50,000", "lateness-50k")];
    for (rate, workload) in paces {
        let (what, figure) = (format!("p99 at {rate}/s, against Kafka Streams"), (workload, "p99"));
        add(&what, figure, Some((Streams, figure)), AtMost(1.0 / 3.0));
    }

    for workload in ["growth-unnamed", "growth-named"] {
        for [large, small] in [["intake at 100M", "intake at 1M"], ["drain at 100M", "drain at 1M"]]
        {
            let what = format!("{workload}: {large}, against 1M");
            add(&what, (workload, large), Some((Kdelay, (workload, small))), AtLeast(0.8));
        }
    }
    add("Cancels of far ids at 100M", ("growth-named", "cancels at 100M"), None, AtLeast(30_000.0));

    let mut within = |what, workload, name, against, most| {
        add(what, (workload, name), Some((Kdelay, (workload, against))), AtMost(most));
    };
    let what = "p99 with 10M pending, through a cascade, a snapshot and scrapes, against none";
    within(what, "backlog-lateness", "p99 through compaction", "p99 with none", 1.25);
    let what = "p99 with 10M pending beside API pages, against none";
    within(what, "backlog-lateness", "p99 beside API pages", "p99 with none", 1.25);
    let what = "Restart with 10M and no data directory, against a read of the state topic";
    within(what, "backlog-restart", "without data", "plain read", 2.0);
    let what = "CPU for a message at 10M pending, against 1M";
    within(what, "backlog-memory", "intake CPU, late", "intake CPU, early", 1.5);
    let what = "CPU for a message with 128 partitions, against 4";
    within(what, "partitions", "CPU with 128", "CPU with 4", 1.5);

    for (what, workload, name, most) in [
        ("Restart with 10M and the data directory", "backlog-restart", "with data", 5.0),
        ("Memory for each further message, unnamed", "growth-unnamed", FURTHER, 0.5),
        ("Memory for each further message, named", "growth-named", FURTHER, 3.0),
        ("Memory with 100M named", "growth-named", "resident at 100M", 700.0),
        ("Restart with 100M, unnamed", "growth-unnamed", "restart at 100M", 2.0),
        ("Restart with 100M, named", "growth-named", "restart at 100M", 2.0),
        (
            "Slowest API page with 100M",
            "growth-named",
            "page of 100, slowest just after the load at 100M",
            100.0,
        ),
        ("Worst lateness with standbys, as one joins", "standby", "a join", 1_000.0),
        ("Worst lateness with standbys, after SIGTERM", "standby", "SIGTERM", 1_000.0),
        ("Worst lateness with standbys, after kill -9", "standby", "kill -9", 7_000.0),
        ("p99 when nearly idle", "lateness-50", "p99", 15.0),
        ("CPU when idle", "idle", "CPU", 1.0),
        ("Worst lateness of a trickle beside 1M due at once", "burst", "max of the trickle", 250.0),
        ("Worst lateness beside bad targets", "bad-targets", "max beside bad targets", 2_000.0),
        ("Takeover after SIGTERM", "takeover", "after SIGTERM", 2_000.0),
        ("Takeover after kill -9", "takeover", "after kill -9", 10_000.0),
        ("Takeover after a freeze", "takeover", "after a freeze", 10_000.0),
        ("Slowest API page with 10M pending", "backlog-memory", "page of 100, slowest", 100.0),
        ("Slowest API lookup with 10M pending", "backlog-named", "lookup, slowest", 50.0),
    ] {
        add(what, (workload, name), None, AtMost(most));
    }
    all
}

/// A row for each target whose workload ran on kdelay.
pub(super) fn rows(results: &Results) -> Vec<Vec<String>> {
    targets().into_iter().filter_map(|target| row(target, results)).collect()
}

fn row(target: Target, results: &Results) -> Option<Vec<String>> {
    let (workload, name) = target.figure;
    let own = results.get(target.system, workload, name)?;
    let unit = results.figures.iter().find(|it| it.workload == workload && it.name == name)?.unit;
    let show = |value| format!("{} {unit}", number(value)).replace(" /", "/");
    let (AtLeast(bound) | AtMost(bound)) = target.bound;

    // A target without another figure is a ratio to its own bound.
    let (against, goal, wording) = match target.against {
        Some((kind, (workload, name))) => (results.get(kind, workload, name), bound, number(bound)),
        None => (Some(bound), 1.0, show(bound)),
    };
    let ratio = against
        .map(|against| (own - target.allowance).max(0.0) / against)
        .filter(|ratio| ratio.is_finite());
    let (relation, met) = match target.bound {
        AtLeast(_) => ("at least", ratio.map(|ratio| ratio >= goal)),
        AtMost(_) => ("at most", ratio.map(|ratio| ratio <= goal)),
    };
    Some(vec![
        target.what,
        show(own),
        against.map(show).unwrap_or_default(),
        ratio.map(number).unwrap_or_default(),
        format!("{relation} {wording}"),
        met.map_or("not measured", |met| if met { "yes" } else { "**no**" }).to_owned(),
    ])
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::results::Figure;

    fn verdicts(figures: &[(Kind, &'static str, &str, f64)]) -> Vec<String> {
        let figures = figures.iter().map(|&(system, workload, name, value)| Figure {
            workload,
            system,
            name: name.into(),
            unit: "",
            value,
        });
        let results = Results { figures: figures.collect(), ..Results::default() };
        rows(&results).iter().map(|row| row[3].clone() + " " + &row[5]).collect()
    }

    #[test]
    fn a_ratio_is_of_medians_and_needs_both_figures() {
        let relay = [900.0, 100.0, 200.0].map(|rate| (Limit, "relay", "rate", rate));
        let with = |rate| verdicts(&[&relay[..], &[(Kdelay, "drain", "rate", rate)]].concat());
        assert_eq!(with(200.0), ["1.00 yes", " not measured"]);
        assert_eq!(with(150.0), ["0.75 **no**", " not measured"]);
    }

    #[test]
    fn an_absolute_target_is_a_ratio_to_its_bound() {
        assert_eq!(verdicts(&[(Kdelay, "lateness-50", "p99", 12.0)]), ["0.80 yes"]);
        assert_eq!(verdicts(&[(Kdelay, "lateness-50", "p99", 30.0)]), ["2.00 **no**"]);
    }
}
