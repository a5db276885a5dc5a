//! An instant in each database's SQL.

use chrono::{DateTime, Datelike, TimeDelta, Utc};

use crate::{
    schema::names::quoted, spec::CursorKind, store::LowerBound, text::render::write_timestamp,
};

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

    /// A condition that at least the rows within the bound meet. None if its time cannot be spelt.
    pub fn is_within(self, LowerBound { column, least }: &LowerBound) -> Option<String> {
        let time = least
            .time()
            .filter(|time| (2..=9999).contains(&time.year()));
        let least = match (least.kind, self) {
            (CursorKind::Int64, _) => least.number.to_string(),
            (CursorKind::Date, _) => time?.format("'%F'").to_string(),
            // Text may have any offset and separator, and only its date is sure to sort.
            (_, Self::Text) => (time? - TimeDelta::days(1)).format("'%F'").to_string(),
            (CursorKind::Timestamptz, _) => self.literal(time?),
            (CursorKind::Timestamp, _) => time?.format("'%F %T%.6f'").to_string(),
        };
        let column = quoted(column);
        Some(format!("({column} >= {least} OR {column} IS NULL)"))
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
