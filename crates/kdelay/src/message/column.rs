//! A message's fields as the columns of a table.

use kdelay_protocol::header;
use serde_json::Deserializer;

use super::NewMessage;
use super::json::{self, Content, HeaderText};

/// The fields that are not simply a control header.
const OTHER_FIELDS: [&str; 8] =
    ["start", "tag", "tags", "key", "key_base64", "value", "value_base64", "headers"];

/// The name of a field, or of the control header that it gives.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Column(&'static str);

/// So that `Max Late`, `max_late`, `maxLate` and `delay-max-late` are one name.
fn folded(name: &str) -> String {
    let name = name.to_lowercase().replace(|c: char| c.is_whitespace() || "-_".contains(c), "");
    name.strip_prefix("delay").unwrap_or(&name).to_owned()
}

impl Column {
    pub(crate) fn all() -> impl Iterator<Item = Self> {
        let controls = NewMessage::default().controls().map(|(header, _)| header);
        controls.into_iter().chain(OTHER_FIELDS).map(Self)
    }

    pub(crate) fn named(heading: &str) -> Option<Self> {
        let heading = folded(heading);
        Self::all().find(|column| folded(column.0) == heading)
    }

    /// As JSON spells it.
    pub(crate) fn name(self) -> String {
        self.0.trim_start_matches("delay-").replace('-', "_")
    }

    pub(crate) fn may_repeat(self) -> bool {
        self.0 == "tag"
    }

    /// Puts a cell that is not empty into its field.
    pub(crate) fn fill(self, message: &mut NewMessage, cell: &str) -> Result<(), String> {
        let text = |text: &str| HeaderText(text.to_owned());
        match self.0 {
            "start" => message.start = Some(text(whole_number(cell))),
            "tag" => message.tags.push(text(cell)),
            "tags" if cell.starts_with('[') => {
                let tags = from_json(cell, |json| json::tags(json));
                message.tags.extend(tags.ok_or("tags is not a JSON list; write it as a, b")?);
            }
            "tags" => message.tags.extend(cell.split([',', ';']).map(|tag| text(tag.trim()))),
            "key" => message.key = Some(Content(cell.to_owned())),
            "value" => message.value = Some(Content(cell.to_owned())),
            "key_base64" => message.key_base64 = Some(cell.to_owned()),
            "value_base64" => message.value_base64 = Some(cell.to_owned()),
            "headers" => {
                let fix = r#"headers is not a JSON object; write it as {"lang": "de"}"#;
                message.headers = from_json(cell, |json| json::headers(json)).ok_or(fix)?;
            }
            control => {
                let is_number = [header::UNTIL, header::END, header::PARTITION, header::TIMES];
                let cell = if is_number.contains(&control) { whole_number(cell) } else { cell };
                let field = message.controls().into_iter().find(|(header, _)| *header == control);
                *field.expect("every other column is a control").1 = Some(text(cell));
            }
        }
        Ok(())
    }
}

/// Data frames write 42 as 42.0 in a column that has gaps.
fn whole_number(cell: &str) -> &str {
    cell.strip_suffix(".0").filter(|whole| whole.parse::<u64>().is_ok()).unwrap_or(cell)
}

fn from_json<'a, T>(
    cell: &'a str,
    read: impl FnOnce(&mut Deserializer<serde_json::de::StrRead<'a>>) -> serde_json::Result<T>,
) -> Option<T> {
    let mut json = Deserializer::from_str(cell);
    read(&mut json).ok().filter(|_| json.end().is_ok())
}
