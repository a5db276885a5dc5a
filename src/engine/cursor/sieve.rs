//! Which of a source's rows are past the checkpoint, and how far they take it.

use std::{collections::HashMap, sync::Arc};

use arrow::{
    array::{AsArray, BooleanArray, RecordBatch},
    compute::filter_record_batch,
    datatypes::{DataType, Int64Type, SchemaRef},
};

use crate::{
    convert::typed::cast,
    error::{Result, fail, listed},
    phrase::option,
    pipeline::CursorMove,
    schema::{LogicalType, names},
    spec::{CursorKind, CursorRecord, CursorValue},
    store::Settled,
    text::render::ColumnView,
};

/// A receipt keeps a digest of each row at the checkpoint's value.
const MOST_TIES: usize = 10_000;

pub(super) struct CursorSieve {
    moving: Arc<CursorMove>,
    position: usize,
    kind: CursorKind,
    least: Option<i64>,
    /// The checkpoint does not pass this. None if it does not move at all.
    limit: Option<i64>,
    /// None where a key merges the rows that are read again.
    rereads: Option<Rereads>,
}

/// The rows at the earlier checkpoint's value that the table has already.
struct Rereads {
    columns: Vec<String>,
    /// How many rows have each digest.
    unseen: HashMap<String, usize>,
}

impl CursorSieve {
    pub fn new(
        moving: Arc<CursorMove>,
        schema: &SchemaRef,
        least: Option<i64>,
        settled: Settled,
    ) -> Result<Self> {
        let start = moving.reached().clone();
        let (position, kind) = find_column(&start, schema)?;
        let rereads = start.ties.map(|ties| {
            let mut unseen = HashMap::new();
            for digest in ties.digests {
                *unseen.entry(digest).or_default() += 1;
            }
            Rereads {
                columns: ties.columns,
                unseen,
            }
        });
        let limit = match settled {
            Settled::Unknown => Some(i64::MAX),
            Settled::UpTo { number, .. } => Some(number),
            Settled::NotYet => None,
        };
        Ok(Self {
            moving,
            position,
            kind,
            least,
            limit,
            rereads,
        })
    }

    pub fn sift(&mut self, batch: &RecordBatch) -> Result<RecordBatch> {
        let values = cast(batch.column(self.position), &DataType::Int64)?;
        let values = Vec::from_iter(values.as_primitive::<Int64Type>());
        let mut is_kept = Vec::with_capacity(values.len());
        for (row, value) in values.iter().enumerate() {
            is_kept.push(self.keeps(batch, row, *value)?);
        }
        let is_settled =
            |row: &usize| is_kept[*row] && values[*row].is_some() && values[*row] <= self.limit;
        let settled = Vec::from_iter((0..values.len()).filter(is_settled));
        if let Some(highest) = settled.iter().filter_map(|row| values[*row]).max() {
            let at_highest = settled
                .into_iter()
                .filter(|row| values[*row] == Some(highest));
            self.reach(highest, batch, at_highest);
        }
        Ok(filter_record_batch(batch, &BooleanArray::from(is_kept))?)
    }

    fn keeps(&mut self, batch: &RecordBatch, row: usize, value: Option<i64>) -> Result<bool> {
        let Some(rereads) = &mut self.rereads else {
            return Ok(value.is_none() || value >= self.least);
        };
        if value.is_none() {
            let CursorRecord { source, column, .. } = &*self.moving.reached();
            fail!(
                Schema,
                [
                    "{source} has a row whose {column:?} is null, which no checkpoint can pass; leave such rows out with a ",
                    option("query"),
                    ", or read them each time with ",
                    option("mode").set_to("upsert")
                ]
            );
        }
        // A row past the limit would be read again by the next run.
        if value < self.least || value > self.limit {
            return Ok(false);
        }
        if value > self.least {
            return Ok(true);
        }
        let unseen = rereads
            .unseen
            .entry(digest(batch, &rereads.columns, row))
            .or_default();
        let is_new = *unseen == 0;
        *unseen = unseen.saturating_sub(1);
        Ok(is_new)
    }

    /// Notes that these rows, which are loaded, have this value.
    fn reach(&self, number: i64, batch: &RecordBatch, rows: impl Iterator<Item = usize>) {
        let record = &mut *self.moving.reached();
        let before = record.value.map(|value| value.number);
        if before > Some(number) {
            return;
        }
        let value = CursorValue {
            kind: self.kind,
            number,
        };
        record.value = Some(value);
        let Some(ties) = &mut record.ties else {
            return;
        };
        if before < Some(number) {
            ties.columns = batch
                .schema_ref()
                .fields()
                .iter()
                .map(|field| field.name().clone())
                .collect();
            ties.digests.clear();
        }
        // One more than the most is enough to show that there are too many.
        for row in rows.take((MOST_TIES + 1).saturating_sub(ties.digests.len())) {
            ties.digests.push(digest(batch, &ties.columns, row));
        }
    }

    /// Comes after the last batch, since a higher value may follow any number of ties.
    pub fn check_ties(moving: &CursorMove) -> Result<()> {
        let CursorRecord {
            source,
            column,
            value,
            ties,
            ..
        } = &*moving.reached();
        if let (Some(value), Some(ties)) = (value, ties)
            && ties.digests.len() > MOST_TIES
        {
            let value = value.text();
            fail!(
                Limit,
                [
                    "{source} has more than {MOST_TIES} rows whose {column:?} is {value}, which only a key can tell from later ones; pass ",
                    option("mode").set_to("upsert"),
                    " with ",
                    option("on")
                ]
            );
        }
        Ok(())
    }
}

fn find_column(cursor: &CursorRecord, schema: &SchemaRef) -> Result<(usize, CursorKind)> {
    let CursorRecord { source, column, .. } = cursor;
    let Some((position, field)) = schema.column_with_name(column) else {
        let known = Vec::from_iter(schema.fields().iter().map(|field| field.name().as_str()));
        fail!(
            Schema,
            [
                "{source}: ",
                option("cursor"),
                " names {column:?}, and the columns are ",
                listed(&known),
                names::suggestion(column, known)
            ]
        );
    };
    let ty = LogicalType::of_field(field).unwrap_or(LogicalType::String);
    let Some(kind) = CursorKind::of(ty) else {
        fail!(
            Schema,
            [
                "{source}: column {column:?} is {ty}, and a ",
                option("cursor"),
                " is a whole number, a date or a timestamp"
            ]
        );
    };
    if cursor.value.is_some_and(|value| value.kind != kind) {
        fail!(
            Schema,
            [
                "{source}: column {column:?} has become {ty} since the checkpoint; start again with ",
                option("reset_cursor")
            ]
        );
    }
    Ok((position, kind))
}

/// Of the values as text, which is the same in every release. A column that is gone counts as null.
fn digest(batch: &RecordBatch, columns: &[String], row: usize) -> String {
    let text_of = |name: &String| {
        let (at, field) = batch.schema_ref().column_with_name(name)?;
        ColumnView::new(batch.column(at), LogicalType::of_field(field)?).text(row)
    };
    let values = serde_json::json!(Vec::from_iter(columns.iter().map(text_of)));
    blake3::hash(values.to_string().as_bytes()).to_hex()[..20].to_owned()
}
