//! The result of one check.

use std::io;

use kdelay_kafka::topics::{Finding, Severity};
use serde::Serialize;

use crate::commands::output::{self, Format};
use crate::http::wire::word;

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum CheckStatus {
    Ok,
    Warning,
    Error,
}

#[derive(Serialize)]
pub(super) struct CheckResult {
    pub(super) status: CheckStatus,
    pub(super) check: &'static str,
    pub(super) detail: String,
    remedy: Option<String>,
}

impl CheckResult {
    pub(super) fn ok(check: &'static str, detail: String) -> Self {
        Self { status: CheckStatus::Ok, check, detail, remedy: None }
    }

    pub(super) fn warning(check: &'static str, detail: String) -> Self {
        Self { status: CheckStatus::Warning, ..Self::ok(check, detail) }
    }

    pub(super) fn error(check: &'static str, detail: String) -> Self {
        Self { status: CheckStatus::Error, ..Self::ok(check, detail) }
    }

    pub(super) fn remedy(self, remedy: impl Into<String>) -> Self {
        Self { remedy: Some(remedy.into()), ..self }
    }

    pub(super) fn each(check: &'static str, findings: Vec<Finding>, if_none: String) -> Vec<Self> {
        if findings.is_empty() {
            return vec![Self::ok(check, if_none)];
        }
        let result = |Finding { severity, problem, remedy }| match severity {
            Severity::Warning => Self::warning(check, problem).remedy(remedy),
            Severity::Error => Self::error(check, problem).remedy(remedy),
        };
        findings.into_iter().map(result).collect()
    }

    pub(super) fn print(&self, format: &Format) -> io::Result<()> {
        format
            .print(self, &format!("{:<9}{:<14}{}", word(self.status), self.check, self.detail))?;
        let mut remedy = self.remedy.iter().filter(|_| !format.json);
        remedy.try_for_each(|remedy| output::line(&format!("{:<9}{remedy}", "  help:")))
    }
}
