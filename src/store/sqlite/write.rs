//! Rows into SQLite. They are bound straight to the statements of [`Dml`], since a staging table
//! would only add a copy.

use std::{ops::Range, sync::Arc};

use arrow::array::{ArrayRef, RecordBatch};
use rusqlite::{Connection, types::ValueRef};

use super::bind::{Binder, is_rendered};
use crate::{
    error::{Result, fail},
    schema::{LogicalType, TableName},
    store::{
        Probe, RowChanges, StoredColumn,
        sql::{
            BatchLayout, TimeSyntax,
            apply::discarded_row,
            dml::{Dml, DmlDialect, StagedRows},
        },
    },
    text::render::spellings,
};

/// A statement of this many values spreads its own cost, and is still cheap to bind.
const VALUES_A_STATEMENT: usize = 512;

/// Renders what SQLite keeps as text, so that the one writing thread only binds.
pub(super) fn encode(columns: &[StoredColumn], batch: &RecordBatch) -> Result<RecordBatch> {
    let mut arrays = Vec::new();
    for (column, array) in columns.iter().zip(batch.columns()) {
        let array: ArrayRef = if is_rendered(column.ty) {
            Arc::new(spellings(array, column.ty)?)
        } else {
            array.clone()
        };
        arrays.push((&column.name, array));
    }
    Ok(RecordBatch::try_from_iter(arrays)?)
}

pub(super) fn dialect(resolves_conflicts: bool) -> DmlDialect {
    DmlDialect {
        or_abort: resolves_conflicts,
        times: TimeSyntax::Text,
        is_same: |_, stored, value| format!("{stored} COLLATE BINARY IS {value}"),
        ..DmlDialect::STANDARD
    }
}

/// A table and the layout of a batch for it, owned so that they can go to the connection's thread.
pub(super) struct RowWriter {
    pub table: TableName,
    pub layout: BatchLayout,
    /// The table would by itself replace or ignore rows on a conflict.
    pub resolves_conflicts: bool,
}

impl RowWriter {
    fn dml(&self) -> Dml<'_> {
        let dialect = dialect(self.resolves_conflicts);
        Dml::new(
            &self.table,
            &self.layout,
            StagedRows::in_parameters(dialect, &self.layout),
        )
    }

    pub fn insert(&self, connection: &Connection, batch: &RecordBatch) -> Result<()> {
        let dml = self.dml();
        let mut done = 0;
        for step in [(VALUES_A_STATEMENT / self.layout.columns.len()).max(1), 1] {
            if done + step > batch.num_rows() {
                continue;
            }
            let mut insert = Binder::new(
                connection,
                &dml.insert_parameters(step),
                types(&self.layout),
                batch,
            )?;
            while done + step <= batch.num_rows() {
                insert_rows(&mut insert, done..done + step)?;
                done += step;
            }
        }
        Ok(())
    }

    pub fn delete(&self, connection: &Connection, batch: &RecordBatch) -> Result<()> {
        let dml = self.dml();
        let mut delete = Binder::new(connection, &dml.delete(), types(&self.layout), batch)?;
        let mut find = Binder::new(
            connection,
            &dml.select_matches("1"),
            types(&self.layout),
            batch,
        )?;
        for row in 0..batch.num_rows() {
            if delete.execute(row..row + 1)? == 0 && find.has_result(row)? {
                fail!(BadRow, "a trigger kept the row that was to be deleted");
            }
        }
        Ok(())
    }

    pub fn upsert(&self, connection: &Connection, batch: &RecordBatch) -> Result<RowChanges> {
        let dml = self.dml();
        // The batch may end with the mask, which the insert does not take.
        let with_mask = || types(&self.layout).chain([LogicalType::String]);
        let mut update = Binder::new(connection, &dml.update(), with_mask(), batch)?;
        let mut insert = Binder::new(
            connection,
            &dml.insert_missing(),
            types(&self.layout),
            batch,
        )?;
        let compare = dml.select_matches(&dml.is_unchanged());
        let mut compare = Binder::new(connection, &compare, with_mask(), batch)?;
        let mut counts = RowChanges::default();
        for row in 0..batch.num_rows() {
            match compare.truth(row)? {
                Some(true) => counts.unchanged += 1,
                Some(false) if update.execute(row..row + 1)? == 0 => return Err(discarded_row()),
                Some(false) => counts.updated += 1,
                None => {
                    insert_rows(&mut insert, row..row + 1)?;
                    counts.inserted += 1;
                }
            }
        }
        Ok(counts)
    }
}

fn types(layout: &BatchLayout) -> impl Iterator<Item = LogicalType> {
    layout.columns.iter().map(|column| column.ty)
}

fn insert_rows(insert: &mut Binder, rows: Range<usize>) -> Result<()> {
    let sent = rows.len();
    if insert.execute(rows)? != sent {
        return Err(discarded_row());
    }
    Ok(())
}

/// As [`KeyLookups::find`](crate::store::KeyLookups::find). Values are compared under their
/// columns' collations.
pub(super) fn find(connection: &Connection, probe: Probe) -> Result<Vec<Option<bool>>> {
    let batch = probe.rows.into_batch()?;
    let layout = BatchLayout::whole(probe.columns, probe.key);
    let dialect = DmlDialect {
        is_same: |_, stored, value| format!("{stored} IS {value}"),
        ..DmlDialect::STANDARD
    };
    let dml = Dml::new(
        &probe.table,
        &layout,
        StagedRows::in_parameters(dialect, &layout),
    );
    let sql = format!("{} LIMIT 1", dml.look_up());
    let mut query = Binder::new(connection, &sql, types(&layout), &batch)?;
    let mut found = Vec::with_capacity(batch.num_rows());
    for row in 0..batch.num_rows() {
        query.bind(row..row + 1)?;
        let mut result = query.statement.raw_query();
        let answer = result.next()?.map(|stored| stored.get_ref(0)).transpose()?;
        found.push(answer.map(|is_same| is_same == ValueRef::Text(b"1")));
    }
    Ok(found)
}
