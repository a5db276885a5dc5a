//! The two columns that date a table's versions, and the rules for the time of their changes.

use std::sync::Arc;

use arrow::{
    array::{ArrayRef, AsArray, TimestampMicrosecondArray},
    compute::max,
    datatypes::TimestampMicrosecondType,
};
use chrono::{DateTime, Utc};

use crate::{
    error::{Result, fail},
    phrase::option,
    store::{
        VALID_FROM, VALID_TO, Versioning,
        delta::{file_columns::FileColumns, skipping::ValueRanges},
    },
};

#[derive(Clone, Copy)]
pub(super) struct VersionColumns {
    pub from: usize,
    pub to: usize,
    time: DateTime<Utc>,
}

fn instants(micros: impl IntoIterator<Item = Option<i64>>) -> ArrayRef {
    Arc::new(TimestampMicrosecondArray::from_iter(micros).with_timezone("UTC"))
}

impl VersionColumns {
    pub fn new(columns: &FileColumns, versioning: Versioning) -> Result<Self> {
        Ok(Self {
            from: columns.position(VALID_FROM)?,
            to: columns.position(VALID_TO)?,
            time: versioning.as_of.unwrap_or_else(Utc::now),
        })
    }

    /// For either of the two columns: nulls, but for the time of the changes in one row.
    pub fn times(self, column: usize, rows: usize, row: usize) -> Option<ArrayRef> {
        let micros = (0..rows).map(|at| (at == row).then(|| self.time.timestamp_micros()));
        [self.from, self.to]
            .contains(&column)
            .then(|| instants(micros))
    }

    /// For each of the two columns, the times after that of the changes.
    pub fn later_times(self, columns: &FileColumns) -> Result<Vec<ValueRanges>> {
        let later = instants([self.time.timestamp_micros() + 1, i64::MAX].map(Some));
        let of_column = |column| {
            let mut ranges = ValueRanges::new(columns.schema.field(column));
            ranges.add_span(&later).and(Ok(ranges))
        };
        [self.from, self.to].into_iter().map(of_column).collect()
    }

    pub fn latest(times: &ArrayRef) -> Option<i64> {
        max(times.as_primitive::<TimestampMicrosecondType>())
    }

    pub fn check_time_goes_on(self, table: &str, latest: Option<i64>) -> Result<()> {
        let time = self.time;
        if let Some(latest) = latest.filter(|latest| *latest > time.timestamp_micros()) {
            let latest =
                DateTime::from_timestamp_micros(latest).unwrap_or(DateTime::<Utc>::MAX_UTC);
            fail!(
                Schema,
                [
                    "table {table}: its history reaches {latest}, and cannot go back to {time}; pass a later ",
                    option("as_of")
                ]
            );
        }
        Ok(())
    }

    /// A version that ended as it began would hold at no time.
    pub fn check_lasts(self, table: &str, start: i64) -> Result<()> {
        let time = self.time;
        if start == time.timestamp_micros() {
            fail!(
                Schema,
                [
                    "table {table}: it has versions from {time}, which would end as they begin; pass a later ",
                    option("as_of")
                ]
            );
        }
        Ok(())
    }
}
