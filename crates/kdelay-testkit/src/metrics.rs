//! Looks values up in Prometheus's text format.

/// One scrape.
#[derive(Clone, Debug)]
pub struct Metrics {
    text: String,
    samples: Vec<Sample>,
}

#[derive(Clone, Debug)]
struct Sample {
    name: String,
    labels: Vec<(String, String)>,
    value: f64,
}

impl Metrics {
    pub fn parse(text: &str) -> Self {
        let lines = text.lines().filter(|line| !line.is_empty() && !line.starts_with('#'));
        let parse = |line| Sample::parse(line).unwrap_or_else(|| panic!("not a sample: {line:?}"));
        Self { text: text.to_owned(), samples: lines.map(parse).collect() }
    }

    /// The sum of the series called `name` that have all of `labels`, or `None` if there is none.
    pub fn get(&self, name: &str, labels: &[(&str, &str)]) -> Option<f64> {
        let has = |sample: &Sample, &(key, value): &(&str, &str)| {
            sample.labels.iter().any(|label| label.0 == key && label.1 == value)
        };
        let named = self.samples.iter().filter(|sample| sample.name == name);
        let matching = named.filter(|sample| labels.iter().all(|label| has(sample, label)));
        matching.map(|sample| sample.value).reduce(|sum, value| sum + value)
    }

    pub fn text(&self) -> &str {
        &self.text
    }
}

impl Sample {
    fn parse(line: &str) -> Option<Self> {
        let (name, mut rest) = line.split_at(line.find(['{', ' '])?);
        let mut labels = Vec::new();
        while let Some((key, quoted)) = rest.trim_start_matches(['{', ',']).split_once("=\"") {
            let mut characters = quoted.chars();
            let mut value = String::new();
            loop {
                value.push(match characters.next()? {
                    '"' => break,
                    '\\' => characters.next().map(|c| if c == 'n' { '\n' } else { c })?,
                    other => other,
                });
            }
            labels.push((key.to_owned(), value));
            rest = characters.as_str();
        }
        let value = rest.trim_start_matches(['{', ',', '}']).split_whitespace().next()?;
        Some(Self { name: name.to_owned(), labels, value: value.parse().ok()? })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn series_are_found_by_name_and_any_subset_of_labels() {
        let metrics = Metrics::parse(
            "# HELP sent x\nsent{intake=\"a\",target=\"x\\\"} ,\"} 2\nsent{intake=\"a\"} 3\n\nup 1\n",
        );
        assert_eq!(metrics.get("sent", &[("intake", "a")]), Some(5.0));
        assert_eq!(metrics.get("sent", &[("target", "x\"} ,")]), Some(2.0));
        assert_eq!(metrics.get("sent", &[("intake", "b")]), None);
        assert_eq!(metrics.get("up", &[]), Some(1.0));
    }
}
