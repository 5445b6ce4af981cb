//! Reads an export line by line, and names the line of whatever is wrong with it.

use std::io::{BufRead, Read};

use anyhow::{Context, Result, anyhow, bail, ensure};
use kdelay_protocol::{Rules, UnixMillis};
use serde::{Deserialize, Serialize};

use super::entry::{Entry, Line};

const VERSION: u32 = 1;
/// The largest request, with every byte escaped.
const MAX_LINE_BYTES: u64 = 640 << 20;

/// The first line.
#[derive(Serialize, Deserialize)]
#[serde(tag = "type", rename = "kdelay-export")]
pub(crate) struct Heading {
    pub(crate) version: u32,
    /// Random. An import remembers its progress under it.
    pub(crate) id: String,
    pub(crate) intake: String,
    pub(crate) partitions: u32,
    pub(crate) at: UnixMillis,
    /// Kafka's id of the state topic that was read, in hex.
    #[serde(skip_serializing_if = "Option::is_none")]
    state_id: Option<String>,
}

impl Heading {
    pub(crate) fn new(
        intake: &str,
        partitions: u32,
        at: UnixMillis,
        state_id: Option<u128>,
    ) -> Self {
        let id = format!("{:032x}", fastrand::u128(..));
        // A broker without topic ids gives zero.
        let state_id = state_id.filter(|&it| it != 0).map(|it| format!("{it:x}"));
        Self { version: VERSION, id, intake: intake.to_owned(), partitions, at, state_id }
    }

    pub(crate) fn is_of(&self, state_id: u128) -> bool {
        self.state_id == Some(format!("{state_id:x}"))
    }
}

pub(crate) struct Reader<R> {
    input: R,
    text: Vec<u8>,
    number: u64,
}

impl<R: BufRead> Reader<R> {
    pub(crate) fn new(input: R) -> Result<(Self, Heading)> {
        #[derive(Deserialize)]
        struct Versioned {
            version: u32,
        }
        let mut reader = Self { input, text: Vec::new(), number: 0 };
        ensure!(
            reader.advance()?,
            "line 1: the file is empty; check that kdelay export ended well"
        );
        let (text, number) = (
            reader.text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&reader.text),
            reader.number,
        );
        if let Ok(Versioned { version: version @ 2.. }) = serde_json::from_slice(text) {
            bail!(
                "line {number}: the export has version {version}, and this kdelay reads {VERSION}; use a newer one"
            );
        }
        let heading = serde_json::from_slice(text).ok().with_context(|| {
            format!(
                "line {number}: this is not how an export begins; it must be uncompressed UTF-8 from \
                 kdelay export\n help: `kdelay send --file` loads messages of your own"
            )
        })?;
        Ok((reader, heading))
    }

    /// To the next line that is not blank. False at the end.
    fn advance(&mut self) -> Result<bool> {
        loop {
            self.text.clear();
            self.number += 1;
            let read = self.input.by_ref().take(MAX_LINE_BYTES).read_until(b'\n', &mut self.text);
            if read.with_context(|| format!("line {} cannot be read", self.number))? == 0 {
                return Ok(false);
            } else if !self.text.trim_ascii().is_empty() {
                return Ok(true);
            }
        }
    }

    /// Hands over each entry with its line and its text. Returns how many there were.
    pub(crate) fn for_each(
        mut self,
        rules: &Rules,
        mut each: impl FnMut(Entry<'_>, &Line<'_>, &[u8]) -> Result<()>,
    ) -> Result<u64> {
        let mut entries = 0;
        loop {
            let (has_more, number) = (self.advance()?, self.number);
            ensure!(
                has_more,
                "line {number}: the file ends without its last line, so it has been cut short"
            );
            let text = self.text.trim_ascii();
            let line: Line = serde_json::from_slice(text).map_err(|error| match error.is_eof() {
                true => anyhow!("line {number}: it ends too early, so the file has been cut short or damaged"),
                false => anyhow!("line {number}: {}", error.to_string().replace(" at line 1 column", " at column")),
            })?;
            match line.check(rules).map_err(|why| anyhow!("line {number}: {why}"))? {
                Entry::End(said) => {
                    ensure!(
                        said == entries,
                        "line {number}: it counts {said} entries, and the file has {entries}; if you \
                         removed some on purpose, correct that count"
                    );
                    ensure!(
                        !self.advance()?,
                        "line {}: it follows the export's last line; import one at a time",
                        self.number
                    );
                    return Ok(entries);
                }
                entry => {
                    each(entry, &line, text).with_context(|| format!("stopped at line {number}"))?
                }
            }
            entries += 1;
        }
    }
}
