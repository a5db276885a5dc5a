//! An instant in each database's SQL.

use chrono::{DateTime, Utc};

use crate::text::render::write_timestamp;

/// How a database keeps a `timestamptz`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(in crate::store) enum TimeSyntax {
    WithZone,
    /// MariaDB, whose sessions are in UTC.
    WithoutZone,
    /// SQLite.
    Text,
}

impl TimeSyntax {
    /// The time is cut to microseconds.
    pub fn literal(self, time: DateTime<Utc>) -> String {
        let plain = time.format("%F %T%.6f");
        match self {
            Self::WithZone => format!("CAST('{plain}+00' AS TIMESTAMP WITH TIME ZONE)"),
            Self::WithoutZone => format!("CAST('{plain}' AS DATETIME(6))"),
            Self::Text => {
                let mut text = Vec::new();
                write_timestamp(time.timestamp_micros(), 0, &mut text);
                format!("'{}Z'", String::from_utf8_lossy(&text))
            }
        }
    }

    /// An expression that sorts as the time in `value` does.
    pub fn in_order(self, value: &str) -> String {
        match self {
            // The `Z` after a whole second would sort behind that second's fractions.
            Self::Text => format!("rtrim({value}, 'Z')"),
            Self::WithZone | Self::WithoutZone => value.to_owned(),
        }
    }
}
