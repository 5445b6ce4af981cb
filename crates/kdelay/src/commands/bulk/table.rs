//! Reads a message from each row of CSV that is not empty. The first such row names the columns.
//!
//! Invariant: a row has the number that a spreadsheet shows, and no cell's content is passed over.

use std::io::BufRead;

use anyhow::{Context, Result, bail, ensure};
use csv::{ByteRecord, ReaderBuilder, StringRecord, Terminator};

use super::input::{MAX_MESSAGE_BYTES, Visit};
use crate::message::{Column, NewMessage};

const DELIMITERS: [u8; 4] = *b",;\t|";
/// Put after the file. A quote that is never closed takes in all that follows, this too.
const LAST_ROW: &str = "\0the end";

pub(super) fn each(mut input: impl BufRead, visit: Visit<'_>) -> Result<()> {
    let head = input.fill_buf()?;
    ensure!(
        head.contains(&b'\n') || !head.trim_ascii_end().contains(&b'\r'),
        "rows end in a carriage return alone; save the file with LF or CRLF"
    );
    // No column's name holds a delimiter, so the first that follows a letter is the file's.
    let names = head.iter().skip_while(|byte| !byte.is_ascii_alphabetic());
    let delimiter = names.take_while(|&&byte| byte != b'\n').find(|it| DELIMITERS.contains(it));
    let delimiter = delimiter.copied().unwrap_or(b',');
    let end = format!("\n{LAST_ROW}\n");
    // With one terminator, lines can be counted. A carriage return is trimmed like a space.
    let mut reader = ReaderBuilder::new()
        .delimiter(delimiter)
        .terminator(Terminator::Any(b'\n'))
        .has_headers(false)
        .flexible(true)
        .from_reader(input.chain(end.as_bytes()));

    let (mut record, mut columns, mut breaks_in_cells) = (ByteRecord::new(), None, 0);
    while reader.read_byte_record(&mut record)? && record.as_slice() != LAST_ROW.as_bytes() {
        let bytes = record.as_slice();
        breaks_in_cells += bytes.iter().filter(|&&byte| byte == b'\n').count() as u64;
        let is_open = bytes.ends_with(end.as_bytes());
        let number = reader.position().line() - breaks_in_cells - u64::from(!is_open);
        let unsent = |problem| format!("row {number} {problem}; nothing was sent");
        ensure!(!is_open, unsent("opens a quote that is never closed"));
        ensure!(bytes.len() as u64 <= MAX_MESSAGE_BYTES, unsent("is over 16 MiB"));
        let Ok(mut row) = StringRecord::from_byte_record(record.clone()) else {
            bail!("{}\n help: save the file as CSV UTF-8", unsent("is not UTF-8"));
        };
        let is_quoted_late =
            |cell: &str| cell.starts_with(' ') && cell.trim_start().starts_with('"');
        ensure!(!row.iter().any(is_quoted_late), unsent("has a space before an opening quote"));
        row.trim();
        match &columns {
            _ if row.as_slice().is_empty() => {}
            // Excel's way to name the delimiter.
            None if row.as_slice().eq_ignore_ascii_case("sep=") => {}
            None => {
                columns = Some(
                    headings(&row).with_context(|| format!("nothing was sent: row {number}"))?,
                )
            }
            Some(columns) => visit(number, message(columns, &row))?,
        }
    }
    Ok(())
}

/// `None` for a column without a name.
fn headings(row: &StringRecord) -> Result<Vec<Option<Column>>> {
    let mut columns = Vec::new();
    for heading in row {
        let column = Column::named(heading);
        ensure!(
            column.is_some() || heading.is_empty(),
            "{:?} is not a column\n help: the first row names the columns, from these: {}",
            heading.chars().take(100).collect::<String>(),
            Column::all().map(Column::name).collect::<Vec<_>>().join(", ")
        );
        if let Some(twice) = column.filter(|it| !it.may_repeat() && columns.contains(&column)) {
            bail!("two columns are named {}; keep one", twice.name());
        }
        columns.push(column);
    }
    Ok(columns)
}

fn message(columns: &[Option<Column>], row: &StringRecord) -> Result<NewMessage, String> {
    let mut message = NewMessage::default();
    for (index, cell) in row.iter().enumerate().filter(|(_, cell)| !cell.is_empty()) {
        let Some(Some(column)) = columns.get(index) else {
            return Err(format!(
                "cell {} is in no named column; name or remove that column, or put quotes around \
                 a cell that holds the delimiter",
                index + 1
            ));
        };
        if is_rounded(cell) && ["until", "start", "end"].contains(&column.name().as_str()) {
            return Err(format!(
                "{} is {cell}, a time that the spreadsheet has rounded; format the column as text \
                 or as whole numbers, and save it again",
                column.name()
            ));
        }
        column.fill(&mut message, cell)?;
    }
    Ok(message)
}

/// A spreadsheet saves a long number as it shows it, such as `1.79914E+12`.
fn is_rounded(cell: &str) -> bool {
    let digits = cell.strip_suffix("E+12").map(|number| number.replace(['.', ','], ""));
    digits.is_some_and(|it| it.len() < "1799139600000".len() && it.parse::<u64>().is_ok())
}
