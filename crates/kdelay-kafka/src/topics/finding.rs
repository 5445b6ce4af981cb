//! What is wrong with a topic, and how to fix it.

use std::fmt;

use crate::client;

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

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}\n help: {}", self.problem, self.remedy)
    }
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum SetupError {
    /// Someone must act: trying again will not help.
    #[error("{}", .0.iter().map(Finding::to_string).collect::<Vec<_>>().join("\n"))]
    Refused(Vec<Finding>),
    #[error(transparent)]
    Kafka(#[from] client::Error),
}

impl From<Finding> for SetupError {
    fn from(finding: Finding) -> Self {
        Self::Refused(vec![finding])
    }
}

pub(super) fn needs_operator(error: client::Error, remedy: String) -> SetupError {
    if error.is_retriable() {
        return error.into();
    }
    Finding::error(error.detail, remedy).into()
}
