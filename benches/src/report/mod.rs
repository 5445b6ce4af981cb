//! Presents a run's results.

mod plots;
mod targets;

pub(crate) use self::plots::draw;
use crate::plan::USUAL_PAYLOAD_BYTES;
use crate::results::{Results, Setting};
use crate::systems::Kind;

pub(crate) fn markdown(results: &Results) -> String {
    let Setting { hardware, kafka, scale, payload_bytes, release_builds, seconds } =
        &results.setting;
    let mut text = format!(
        "# Benchmark\n\n{hardware}; Kafka {kafka}; {payload_bytes}-byte payloads; \
         scale {scale}; {seconds} s.\n"
    );
    if *scale != 1.0 || *payload_bytes != USUAL_PAYLOAD_BYTES || !release_builds {
        text += "\n**A trial run.** The targets are for release builds at the default sizes.\n";
    }
    let (targets, figures) = (targets::rows(results), figure_rows(results));
    if !targets.is_empty() {
        let head = ["what", "kdelay", "against", "ratio", "target", "met"].map(String::from);
        text += &format!("\n## Targets\n\n{}", table(&head, &targets));
    }
    if let [head, rows @ ..] = &figures[..]
        && !rows.is_empty()
    {
        text += &format!("\n## Figures\n\n{}", table(head, rows));
    }
    if !results.failures.is_empty() {
        text += &format!("\n## Failures\n\n```text\n{}\n```\n", results.failures.join("\n"));
    }
    text
}

/// A heading, and then a row for each figure with a column for each system.
fn figure_rows(results: &Results) -> Vec<Vec<String>> {
    let mut systems: Vec<_> = results.figures.iter().map(|figure| figure.system).collect();
    systems.sort();
    systems.dedup();
    let head = ["workload", "figure"].into_iter().chain(systems.iter().map(|it| it.title()));
    let ratio = systems.contains(&Kind::Baseline).then_some("kdelay / baseline");
    let mut rows = vec![head.chain(ratio).map(String::from).collect()];
    for figure in &results.figures {
        let mut row =
            vec![figure.workload.to_owned(), format!("{} ({})", figure.name, figure.unit)];
        let value = |system| results.get(system, figure.workload, &figure.name);
        let ratio = ratio.map(|_| Some(value(Kind::Kdelay)? / value(Kind::Baseline)?));
        let values = systems.iter().copied().map(value).chain(ratio);
        row.extend(values.map(|value| value.map(number).unwrap_or_default()));
        if !rows.contains(&row) {
            rows.push(row);
        }
    }
    rows
}

fn table(head: &[String], rows: &[Vec<String>]) -> String {
    let line = |cells: &[String]| format!("| {} |\n", cells.join(" | "));
    let body: String = rows.iter().map(|row| line(row)).collect();
    format!("{}{}|\n{body}", line(head), "|---".repeat(head.len()))
}

/// At least three digits, and commas between thousands.
pub(crate) fn number(value: f64) -> String {
    if value < 100.0 {
        return format!("{value:.*}", if value < 10.0 { 2 } else { 1 });
    }
    let mut text = format!("{value:.0}");
    for at in (1..text.len().saturating_sub(2)).rev().step_by(3) {
        text.insert(at, ',');
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_keep_three_digits_and_group_thousands() {
        let shown = [0.256, 12.34, 999.4, 1_000.0, 123_456.0, 10_000_000.0].map(number);
        assert_eq!(shown, ["0.26", "12.3", "999", "1,000", "123,456", "10,000,000"]);
    }
}
