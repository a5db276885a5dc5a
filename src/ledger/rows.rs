//! Between the ledger's records and its rows, whose columns are all read as text.

use chrono::{DateTime, Utc};
use serde::{Serialize, de::DeserializeOwned};
use uuid::Uuid;

use super::record::{JobProgress, JobRecord, StagedPart};
use crate::{
    error::{Error, Result, error},
    store::{TextRow, text_at},
};

/// The columns that [`record_of`] reads.
pub(super) const RECORD: &str = "id, store, state, origin, holder, CAST(attempts AS TEXT), \
    CAST(cancel AS TEXT), CAST(created AS TEXT), CAST(updated AS TEXT), progress, outcome";

/// The columns that [`part_of`] reads.
pub(super) const PART: &str = "token, table_name, CAST(row_count AS TEXT)";

pub(super) fn damaged(cause: impl std::fmt::Display) -> Error {
    error!(
        Internal,
        "a record in the job ledger cannot be read ({cause}); was a _weirgate_jobs table edited?"
    )
}

pub(super) fn to_json(value: &impl Serialize) -> Result<String> {
    serde_json::to_string(value).map_err(Error::internal)
}

pub(super) fn json_at<T: DeserializeOwned>(row: &TextRow, column: usize) -> Result<T> {
    let text = row.get(column).and_then(Option::as_deref).unwrap_or("null");
    serde_json::from_str(text).map_err(damaged)
}

fn time_at(row: &TextRow, column: usize) -> Result<DateTime<Utc>> {
    Ok(DateTime::from_timestamp_millis(json_at(row, column)?).unwrap_or_default())
}

/// The job's id, which is the first column.
pub(super) fn id_of(row: &TextRow) -> Result<Uuid> {
    text_at(row, 0).parse().map_err(damaged)
}

pub(super) fn record_of(row: &TextRow) -> Result<JobRecord> {
    let [bytes, total_bytes, rows] = json_at(row, 9)?;
    Ok(JobRecord {
        id: id_of(row)?,
        store: text_at(row, 1).to_owned(),
        state: serde_json::from_value(text_at(row, 2).into()).map_err(damaged)?,
        origin: json_at(row, 3)?,
        holder: text_at(row, 4).to_owned(),
        attempts: json_at(row, 5)?,
        cancel_requested: text_at(row, 6) == "1",
        created: time_at(row, 7)?,
        updated: time_at(row, 8)?,
        progress: JobProgress {
            bytes,
            total_bytes,
            rows,
        },
        activity: None,
        outcome: json_at(row, 10)?,
    })
}

pub(super) fn part_of(row: &TextRow) -> Result<StagedPart> {
    Ok(StagedPart {
        token: text_at(row, 0).to_owned(),
        table: text_at(row, 1).to_owned(),
        rows: json_at(row, 2)?,
    })
}
