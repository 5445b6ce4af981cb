//! Requests that cancel, reschedule, pause or resume pending messages.

use kdelay_protocol::{Rules, header};
use serde::{Deserialize, Serialize};

use super::json::HeaderText;
use super::request::{CheckedRequest, RequestRecord};

#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct MessageName {
    pub(crate) id: HeaderText,
    pub(crate) target: Option<String>,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct NewDueTime {
    pub(crate) id: HeaderText,
    pub(crate) target: Option<String>,
    #[serde(rename = "for")]
    pub(crate) delay: Option<HeaderText>,
    pub(crate) until: Option<HeaderText>,
    pub(crate) zone: Option<HeaderText>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum ChangeRequest {
    Cancel(MessageName),
    Reschedule(NewDueTime),
    Pause(MessageName),
    Resume(MessageName),
}

impl ChangeRequest {
    /// The value of `delay-op`, which is also the API's route.
    pub(crate) fn op(&self) -> &'static str {
        match self {
            Self::Cancel(_) => "cancel",
            Self::Reschedule(_) => "reschedule",
            Self::Pause(_) => "pause",
            Self::Resume(_) => "resume",
        }
    }

    pub(crate) fn check(&self, rules: &Rules) -> Result<CheckedRequest, String> {
        let (id, target, delay, until, zone) = match self.clone() {
            Self::Cancel(it) | Self::Pause(it) | Self::Resume(it) => {
                (it.id, it.target, None, None, None)
            }
            Self::Reschedule(it) if it.delay.iter().chain(&it.until).all(HeaderText::is_blank) => {
                return Err("a reschedule needs its new time: give `for` or `until`".into());
            }
            Self::Reschedule(it) => (it.id, it.target, it.delay, it.until, it.zone),
        };
        let controls = vec![
            (header::OP, Some(HeaderText(self.op().to_owned()))),
            (header::ID, Some(id)),
            (header::TARGET, target.map(HeaderText)),
            (header::FOR, delay),
            (header::UNTIL, until),
            (header::ZONE, zone),
        ];
        RequestRecord::default().with(controls).check(rules)
    }
}

/// The request that cancels a tag for one target, or for all.
pub(crate) fn cancel_tag(
    tag: HeaderText,
    target: Option<String>,
    rules: &Rules,
) -> Result<CheckedRequest, String> {
    let target = target.unwrap_or_else(|| header::EVERY_TARGET.to_owned());
    let controls = vec![
        (header::OP, Some(HeaderText("cancel".to_owned()))),
        (header::TAG, Some(tag)),
        (header::TARGET, Some(HeaderText(target))),
    ];
    RequestRecord::default().with(controls).check(rules)
}
