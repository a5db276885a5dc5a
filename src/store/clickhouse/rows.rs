//! The rows of the table of receipts, and the intent that they hold. They are a stored format.

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::store::by_table::CommitRecord;

/// The one statement that publishes a staging table's rows.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum PublishStep {
    /// For a new table.
    Rename,
    /// For an append.
    Move,
    /// A move, after which each of the intent's members gets a receipt.
    MoveGroup,
    /// For an overwrite.
    Exchange,
}

impl PublishStep {
    pub fn moves(self) -> bool {
        matches!(self, Self::Move | Self::MoveGroup)
    }
}

/// What a turn is to do.
#[derive(Serialize, Deserialize)]
pub(super) struct TurnIntent {
    pub step: PublishStep,
    /// The staging table's id, which stays with its rows through a rename or an exchange.
    pub uuid: String,
    /// The statements that add columns before a move.
    pub statements: Vec<String>,
    /// The table's comment after a move.
    pub comment: Option<String>,
    /// With no rows, an empty staging table does not show that the move has happened.
    #[serde(default)]
    pub has_no_rows: bool,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub members: Vec<RecordColumns>,
}

/// The columns that say whose a row is.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct RecordColumns {
    job: String,
    import_key: String,
    /// A migration's database, or when the row expires, or empty.
    scope: String,
    contents: Vec<String>,
    at: i64,
    entry: String,
}

impl RecordColumns {
    /// `database` is the address's.
    pub fn of(record: &CommitRecord, database: &str) -> Self {
        let job = record.receipt.as_ref().map(|receipt| &receipt.report.job);
        let scope = match record.migration {
            Some(_) => database.to_owned(),
            None => record.expires_at().map(scope_until).unwrap_or_default(),
        };
        Self {
            job: job.cloned().unwrap_or_default(),
            import_key: record.key.clone().unwrap_or_default(),
            scope,
            contents: record.contents.clone(),
            at: Utc::now().timestamp_micros(),
            entry: json!(record).to_string(),
        }
    }

    /// For a group's own rows, which only its turn needs.
    pub fn of_group() -> Self {
        let now = Utc::now();
        Self {
            scope: scope_until(now),
            at: now.timestamp_micros(),
            ..Self::default()
        }
    }
}

#[derive(Serialize)]
pub(super) struct LedgerRow<'a> {
    pub table_name: &'a str,
    pub stage: &'a str,
    pub turn: u64,
    pub replaces: u8,
    pub intent: &'a str,
    #[serde(flatten)]
    pub record: &'a RecordColumns,
}

/// Such scopes sort by their times.
fn scope_until(end: DateTime<Utc>) -> String {
    format!("until {:020}", end.timestamp_micros())
}

/// The condition for the rows that have expired by `now`.
pub(super) fn has_expired(now: DateTime<Utc>) -> String {
    let first = scope_until(DateTime::UNIX_EPOCH);
    format!("(scope BETWEEN '{first}' AND '{}')", scope_until(now))
}
