//! Months and years, and the end of a series.

use super::*;

/// The first due times of a request that is sent at `sent`, in UTC.
fn times(sent: &str, text: &str, most: usize) -> Vec<String> {
    let source = Source { timestamp: instant(sent), ..SOURCE };
    let text = format!("delay-target=t|delay-id=a|{text}");
    let Schedule { due, series, .. } = scheduled(read_at(&Rules::default(), &text, source));
    let all = std::iter::successors(Some(due), |&due| series.as_ref()?.next_after(due));
    all.take(most).map(|due| due.to_rfc3339()[..16].to_owned()).collect()
}

#[test]
fn a_month_is_the_same_day_and_local_time_however_it_is_spelt() {
    for text in ["1mo", "P1M", "1 month", "1 mon", "@ 1 mon", "1MO", "p1m"] {
        let text = format!("delay-for={text}|delay-zone=Europe/Berlin");
        assert_eq!(times("2027-03-15T08:00Z", &text, 9), ["2027-04-15T07:00"], "{text}");
    }
    for (text, due) in
        [("1y", "2029-02-28T08:00"), ("P4Y", "2032-02-29T08:00"), ("1mo2d", "2028-03-31T08:00")]
    {
        assert_eq!(
            times("2028-02-29T08:00Z", &format!("delay-for={text}|delay-zone=UTC"), 9),
            [due]
        );
    }
}

#[test]
fn a_monthly_series_counts_from_its_start_and_clamps_to_the_end_of_a_month() {
    let expected = ["2027-01-31T08:00", "2027-02-28T08:00", "2027-03-31T07:00", "2027-04-30T07:00"];
    let monthly = |start| format!("delay-every=1mo|delay-zone=Europe/Berlin|{start}");
    assert_eq!(times("2027-01-02T00:00Z", &monthly("delay-until=2027-01-31 09:00"), 4), expected);
    assert_eq!(
        times("2027-03-01T00:00Z", &monthly("delay-until=2027-01-31 09:00"), 2),
        expected[2..]
    );
    assert_eq!(times("2027-01-31T08:00Z", &monthly("delay-for=0s"), 4), expected);
    assert_eq!(times("2027-01-31T08:00Z", &monthly("delay-for=1mo"), 3), expected[1..]);
    assert_eq!(times("2027-01-02T00:00Z", &monthly(""), 1), ["2027-01-31T23:00"]);
    let leap =
        times("2028-01-01T00:00Z", "delay-every=2y|delay-zone=UTC|delay-until=2028-02-29", 3);
    assert_eq!(leap, ["2028-02-29T00:00", "2030-02-28T00:00", "2032-02-29T00:00"]);
}

#[test]
fn a_local_time_that_a_clock_change_skips_moves_that_month_only() {
    let text = "delay-every=1mo|delay-zone=Europe/Berlin|delay-until=2027-02-28 02:30";
    let expected = ["2027-02-28T01:30", "2027-03-28T01:30", "2027-04-28T00:30"];
    assert_eq!(times("2027-02-01T00:00Z", text, 3), expected);
}

#[test]
fn a_series_may_fire_at_its_end_and_not_after() {
    for (end, count) in [("2027-01-03 09:00", 3), ("2027-01-03 08:59", 2)] {
        let text = format!("delay-cron=0 9 * * *|delay-zone=Europe/Berlin|delay-end={end}");
        assert_eq!(times("2027-01-01T00:00Z", &text, 9).len(), count);
    }
}

#[test]
fn what_has_no_one_meaning_is_refused_with_its_cause() {
    for (text, cause) in [
        ("delay-for=1mo", "add delay-zone"),
        ("delay-id=a|delay-every=1y", "add delay-zone"),
        ("delay-for=1M|delay-zone=UTC", "mo for months"),
        ("delay-id=a|delay-every=1mo1d|delay-zone=UTC", "whole months"),
        ("delay-for=11y|delay-zone=UTC", "past this intake's limit"),
        ("delay-for=1s|delay-spread=1mo", "no fixed length"),
        ("delay-for=1s|delay-end=2030-01-01T00:00Z", "applies only to a series"),
        ("delay-id=a|delay-every=1h|delay-end=2026-02-01T00:30Z", "before its delay-end"),
    ] {
        assert_invalid(text, cause);
    }
}
