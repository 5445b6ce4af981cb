//! Reads a message from each line that is not blank.

use std::io::{BufRead, Read};

use anyhow::{Result, bail, ensure};

use super::input::{BYTE_ORDER_MARK, MAX_MESSAGE_BYTES, Visit};
use crate::message::NewMessage;

pub(super) fn each(mut input: impl BufRead, visit: Visit<'_>) -> Result<()> {
    let mut line = Vec::new();
    for number in 1.. {
        line.clear();
        let length = input.by_ref().take(MAX_MESSAGE_BYTES + 1).read_until(b'\n', &mut line)?;
        if length == 0 {
            break;
        }
        let unsent = |problem| format!("line {number} {problem}; nothing was sent");
        ensure!(length as u64 <= MAX_MESSAGE_BYTES, unsent("is over 16 MiB"));
        let Ok(text) = str::from_utf8(&line) else {
            bail!("{}\n help: save the file as UTF-8", unsent("is not UTF-8"));
        };
        let text = text.trim_start_matches(BYTE_ORDER_MARK);
        if !text.trim().is_empty() {
            visit(number, parse(text))?;
        }
    }
    Ok(())
}

fn parse(line: &str) -> Result<NewMessage, String> {
    if line.trim().contains("}\r{") {
        return Err("lines end in a carriage return alone; save the file with LF or CRLF".into());
    }
    // serde would take an array for the fields in their order.
    if !line.trim_start().starts_with('{') {
        return Err("this is not a JSON object; give one whole object on each line".into());
    }
    serde_json::from_str(line.trim_end())
        .map_err(|error| error.to_string().replace(" at line 1 column ", " at column "))
}
