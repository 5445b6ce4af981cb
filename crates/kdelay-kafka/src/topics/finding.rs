//! What is wrong with a topic, and how to fix it.

use crate::client::{Error, RDKafkaErrorCode};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Severity {
    Warning,
    /// Stops the start.
    Error,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Finding {
    pub severity: Severity,
    pub problem: String,
    /// A command that is safe to paste into a shell, or a comment where no command would help.
    pub remedy: String,
}

impl Finding {
    pub(super) fn warning(problem: String, remedy: String) -> Self {
        Self { severity: Severity::Warning, problem, remedy }
    }

    pub(super) fn error(problem: String, remedy: String) -> Self {
        Self { severity: Severity::Error, problem, remedy }
    }
}

/// For findings on which someone must act: trying again will not help.
pub(super) fn refusal(findings: &[Finding]) -> Error {
    let lines = findings.iter().map(|it| format!("{}\n help: {}", it.problem, it.remedy));
    Error::new(RDKafkaErrorCode::InvalidConfig, lines.collect::<Vec<_>>().join("\n"))
}

pub(super) fn needs_operator(error: Error, remedy: String) -> Error {
    if error.is_retriable() { error } else { refusal(&[Finding::error(error.detail, remedy)]) }
}
