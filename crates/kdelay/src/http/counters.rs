//! Reads one intake's counters and lateness out of the metrics, so that the API and the
//! dashboards cannot disagree.

use kdelay_node::LATENESS_BUCKETS;

use super::wire::{Counters, Lateness};

pub(super) fn read(exposition: &str, intake: &str) -> (Counters, Lateness) {
    let mut counters = Counters::default();
    let mut cumulative = vec![0_u64; LATENESS_BUCKETS.len() + 1];
    for (name, labels, value) in exposition.lines().filter_map(sample) {
        if label(labels, "intake") != Some(intake) {
            continue;
        }
        match name {
            "kdelay_scheduled_total" => counters.scheduled += value,
            "kdelay_delivered_total" => counters.delivered += value,
            "kdelay_cancelled_total" => counters.cancelled += value,
            "kdelay_replaced_total" => counters.replaced += value,
            "kdelay_dead_letters_total" => counters.dead_letters += value,
            "kdelay_lateness_seconds_bucket" => {
                if let Some(bound) = label(labels, "le").and_then(|le| le.parse::<f64>().ok()) {
                    cumulative[LATENESS_BUCKETS.partition_point(|&known| known < bound)] += value;
                }
            }
            _ => {}
        }
    }
    let below = [0].iter().chain(&cumulative);
    let counts = cumulative.iter().zip(below).map(|(upto, below)| upto.saturating_sub(*below));
    (counters, Lateness { bounds_seconds: LATENESS_BUCKETS.to_vec(), counts: counts.collect() })
}

fn sample(line: &str) -> Option<(&str, &str, u64)> {
    let (name, rest) = line.split_once('{')?;
    let (labels, value) = rest.rsplit_once("} ")?;
    Some((name, labels, value.parse().ok()?))
}

/// Label values are topic names and keywords, which need no escapes.
fn label<'a>(labels: &'a str, name: &str) -> Option<&'a str> {
    let mut pairs = labels.split(',').filter_map(|pair| pair.split_once('='));
    pairs.find(|(found, _)| *found == name).map(|(_, value)| value.trim_matches('"'))
}

impl Counters {
    pub(super) fn add(&mut self, other: &Self) {
        self.scheduled += other.scheduled;
        self.delivered += other.delivered;
        self.cancelled += other.cancelled;
        self.replaced += other.replaced;
        self.dead_letters += other.dead_letters;
    }
}

impl Lateness {
    pub(super) fn empty() -> Self {
        let counts = vec![0; LATENESS_BUCKETS.len() + 1];
        Self { bounds_seconds: LATENESS_BUCKETS.to_vec(), counts }
    }

    /// Goes by bounds rather than position: during an upgrade, a peer's buckets may differ.
    pub(super) fn add(&mut self, other: &Self) {
        let bounds = other.bounds_seconds.iter().chain(&[f64::INFINITY]);
        for (bound, count) in bounds.zip(&other.counts) {
            self.counts[self.bounds_seconds.partition_point(|known| known < bound)] += count;
        }
    }

    /// The upper bound, in seconds, of the bucket that holds this share of the deliveries.
    pub(crate) fn quantile(&self, share: f64) -> Option<f64> {
        let wanted = (self.counts.iter().sum::<u64>() as f64 * share).max(1.0);
        let mut seen = 0;
        let bucket = self.counts.iter().position(|count| {
            seen += count;
            seen as f64 >= wanted
        })?;
        Some(self.bounds_seconds.get(bucket).copied().unwrap_or(f64::INFINITY))
    }
}

#[cfg(test)]
mod tests {
    use metrics::{counter, histogram};
    use metrics_exporter_prometheus::PrometheusBuilder;

    use super::*;

    #[test]
    fn one_intakes_figures_are_summed_over_its_other_labels() {
        let builder = PrometheusBuilder::new().set_buckets(LATENESS_BUCKETS).unwrap();
        let recorder = builder.build_recorder();
        metrics::with_local_recorder(&recorder, || {
            counter!("kdelay_delivered_total", "intake" => "a", "target" => "x").increment(2);
            counter!("kdelay_delivered_total", "intake" => "a", "target" => "y").increment(3);
            counter!("kdelay_delivered_total", "intake" => "ab", "target" => "a").increment(7);
            for seconds in [0.0, 0.0, LATENESS_BUCKETS[2], 1e12] {
                histogram!("kdelay_lateness_seconds", "intake" => "a").record(seconds);
            }
        });
        let (counters, lateness) = read(&recorder.handle().render(), "a");
        assert_eq!(counters.delivered, 5);
        assert_eq!(lateness.counts[..4], [2, 0, 1, 0]);
        assert_eq!(lateness.quantile(0.75), Some(LATENESS_BUCKETS[2]));
        assert_eq!(lateness.quantile(1.0), Some(f64::INFINITY));
        assert_eq!(Lateness::empty().quantile(0.5), None);
    }
}
