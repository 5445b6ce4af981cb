//! Reads a file that a person wrote, whose editor may have added a byte order mark.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};

pub(super) fn read_text(path: &Path) -> Result<String> {
    let text =
        fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))?;
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}
