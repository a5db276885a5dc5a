//! How far a table has come in a database that is read by a cursor.

use chrono::{DateTime, SecondsFormat};
use serde::{Deserialize, Serialize};

use crate::schema::LogicalType;

const MICROS_A_DAY: i64 = 86_400_000_000;

/// A value of a cursor's column: a whole number, or days or microseconds since 1970.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct CursorValue {
    pub kind: CursorKind,
    pub number: i64,
}

/// The numbers are a stored format.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum CursorKind {
    Int64 = 1,
    Date = 2,
    Timestamp = 3,
    Timestamptz = 4,
}

impl CursorKind {
    pub fn of(ty: LogicalType) -> Option<Self> {
        match ty {
            LogicalType::Int64 => Some(Self::Int64),
            LogicalType::Date => Some(Self::Date),
            LogicalType::Timestamp => Some(Self::Timestamp),
            LogicalType::Timestamptz => Some(Self::Timestamptz),
            _ => None,
        }
    }

    pub fn numbered(number: i64) -> Option<Self> {
        let all = [Self::Int64, Self::Date, Self::Timestamp, Self::Timestamptz];
        all.into_iter().find(|kind| *kind as i64 == number)
    }

    /// How many microseconds one step of the value is. None if it is no time.
    pub fn micros(self) -> Option<i64> {
        match self {
            Self::Int64 => None,
            Self::Date => Some(MICROS_A_DAY),
            Self::Timestamp | Self::Timestamptz => Some(1),
        }
    }
}

impl CursorValue {
    /// A time with no zone is given as if it were in UTC.
    pub fn time(self) -> Option<DateTime<chrono::Utc>> {
        DateTime::from_timestamp_micros(self.number.checked_mul(self.kind.micros()?)?)
    }

    pub fn text(self) -> String {
        match (self.kind, self.time()) {
            (_, None) => self.number.to_string(),
            (CursorKind::Date, Some(time)) => time.date_naive().to_string(),
            (CursorKind::Timestamp, Some(time)) => time.format("%FT%T%.f").to_string(),
            (_, Some(time)) => time.to_rfc3339_opts(SecondsFormat::AutoSi, true),
        }
    }
}

/// What a receipt keeps of a cursor. The table's marks hold the checkpoint itself, and name the job
/// whose receipt has this.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct CursorRecord {
    /// The target's name in the report.
    pub table: String,
    /// Tells this source and column from the table's others.
    pub id: String,
    pub source: String,
    pub column: String,
    /// None until a row is loaded.
    pub value: Option<CursorValue>,
    /// For an import with no key.
    pub ties: Option<LoadedTies>,
}

/// The loaded rows that have the checkpoint's own value.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct LoadedTies {
    /// The columns that the digests cover.
    pub columns: Vec<String>,
    pub digests: Vec<String>,
}
