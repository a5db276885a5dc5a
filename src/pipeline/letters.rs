//! An import's skipped rows as dead letters: rows of another table, which commit with the rest.
//!
//! That table is one more entry of the job. Its source has no rows, and the sink adds the letters
//! as it meets bad rows.

use std::sync::Arc;

use arrow::{
    array::{ArrayRef, Int64Array, RecordBatch, StringArray, TimestampMicrosecondArray},
    datatypes::{DataType, Field, Schema, SchemaRef, TimeUnit},
};
use chrono::Utc;

use super::{Load, RowSource, converted::ConvertedChunk, in_memory::FewRows, plan::Plan};
use crate::{
    error::{BadRow, Error, Result},
    planner::Intent,
    spec::{self, ImportSpec},
};

const UTC: &str = "UTC";

fn schema() -> SchemaRef {
    let text = |name| Field::new(name, DataType::Utf8, true);
    let time = DataType::Timestamp(TimeUnit::Microsecond, Some(UTC.into()));
    Arc::new(Schema::new(vec![
        Field::new("failed_at", time, true),
        text("job"),
        text("import_key"),
        text("table_name"),
        text("source"),
        Field::new("line", DataType::Int64, true),
        text("column_name"),
        text("value"),
        text("reason"),
        text("raw"),
    ]))
}

impl Load {
    /// The entry for the dead letters of `spec`, if it keeps any.
    pub fn for_letters(spec: &ImportSpec) -> Result<Option<Self>> {
        let Some(table) = &spec.dead_letters else {
            return Ok(None);
        };
        let letters = ImportSpec {
            keep_keys: spec.keep_keys,
            migrations: spec.migrations.clone(),
            owner: spec.owner.clone(),
            // Where tables commit one by one, the letters go first, and a rerun may repeat them.
            commit_each_table: true,
            ..ImportSpec::default().into_table(table)
        };
        let intent = Intent::new(letters, spec::Schema::default())?.with_source("bad rows", None);
        Ok(Some(Self {
            holds_letters: true,
            ..Self::new(intent, RowSource::Batches(schema(), Arc::new([])))
        }))
    }

    /// Whether this is the entry for the dead letters of `other`.
    pub(super) fn holds_letters_of(&self, other: &Self) -> bool {
        self.holds_letters && self.intent.target.table == other.intent.bad_rows.dead_letters
    }
}

/// Bad rows of one entry.
pub(super) struct Letters {
    pub rows: Vec<BadRow>,
    pub job: uuid::Uuid,
    pub key: Option<String>,
}

impl Letters {
    fn batch(&self) -> Result<RecordBatch> {
        // PostgreSQL's text cannot hold a NUL, which may be just what made the row bad.
        let texts = |of: &dyn Fn(&BadRow) -> Option<&str>| -> ArrayRef {
            let escaped = |row| of(row).map(|text| text.replace('\0', "\\u0000"));
            Arc::new(StringArray::from_iter(self.rows.iter().map(escaped)))
        };
        let count = self.rows.len();
        let same =
            |text: Option<&str>| -> ArrayRef { Arc::new(StringArray::from(vec![text; count])) };
        let now = TimestampMicrosecondArray::from_value(Utc::now().timestamp_micros(), count);
        let lines = self.rows.iter().map(|row| row.line.cast_signed());
        let columns = vec![
            Arc::new(now.with_timezone(UTC)) as ArrayRef,
            same(Some(&self.job.to_string())),
            same(self.key.as_deref()),
            texts(&|row| Some(&row.table)),
            texts(&|row| Some(&row.source)),
            Arc::new(Int64Array::from_iter_values(lines)),
            texts(&|row| row.column.as_deref()),
            texts(&|row| row.value.as_deref()),
            texts(&|row| Some(&row.reason)),
            texts(&|row| Some(&row.raw)),
        ];
        Ok(RecordBatch::try_new(schema(), columns)?)
    }

    /// The letters of the entry `load`, ready to be written.
    pub fn convert(&self, loads: &[Load], load: usize, plan: &Plan) -> Result<Vec<ConvertedChunk>> {
        let is_theirs = |letters: &Load| letters.holds_letters_of(&loads[load]);
        let position = loads.iter().position(is_theirs);
        let position = position.ok_or_else(|| Error::internal("dead letters have no table"))?;
        let batch = self.batch()?;
        let rows = FewRows {
            intent: &loads[position].intent,
            rows: &RowSource::Batches(batch.schema(), Arc::new([batch])),
            most_bytes: usize::MAX,
        };
        Ok(rows.convert(plan, position, self.job)?.chunks)
    }
}
