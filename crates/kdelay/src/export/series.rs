//! A series in an export.

use kdelay_protocol::{Cadence, Series, UnixMillis};
use kdelay_slotlog::Recurrence;
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct SeriesLine {
    cadence: CadenceLine,
    times: Option<u64>,
    misfire: String,
    shift_ms: u64,
    end: Option<UnixMillis>,
    occurrence: u64,
    planned: UnixMillis,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase", deny_unknown_fields)]
enum CadenceLine {
    Cron { expression: String, zone: String },
    Every { interval_ms: u64, anchor: UnixMillis },
    Months { months: u64, anchor: UnixMillis, first: u64, zone: String },
}

impl From<&Recurrence> for SeriesLine {
    fn from(&Recurrence { ref series, occurrence, planned }: &Recurrence) -> Self {
        let cadence = match series.cadence.clone() {
            Cadence::Cron { expression, zone } => CadenceLine::Cron { expression, zone },
            Cadence::Every { interval_ms, anchor } => CadenceLine::Every { interval_ms, anchor },
            Cadence::Months { months, anchor, first, zone } => {
                CadenceLine::Months { months, anchor, first, zone }
            }
        };
        let (&Series { times, shift_ms, end, .. }, misfire) =
            (series, series.misfire.as_str().into());
        Self { cadence, times, misfire, shift_ms, end, occurrence, planned }
    }
}

impl SeriesLine {
    pub(super) fn recurrence(&self) -> Result<Recurrence, String> {
        let cadence = match self.cadence {
            CadenceLine::Cron { ref expression, ref zone } => {
                Cadence::Cron { expression: expression.clone(), zone: zone.clone() }
            }
            CadenceLine::Every { interval_ms, anchor } => Cadence::Every { interval_ms, anchor },
            CadenceLine::Months { months, anchor, first, ref zone } => {
                Cadence::Months { months, anchor, first, zone: zone.clone() }
            }
        };
        let misfire = self.misfire.parse().map_err(|error| format!("its misfire {error}"))?;
        let Self { times, shift_ms, end, occurrence, planned, .. } = *self;
        Ok(Recurrence {
            series: Series { cadence, times, misfire, shift_ms, end },
            occurrence,
            planned,
        })
    }
}
