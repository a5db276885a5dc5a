//! What the sink receives: a chunk's rows for each of its tables, and what is to become of each
//! record.

use std::{ops::Range, sync::Arc};

use arrow::{
    array::{ArrayRef, BooleanArray, Int64Array, RecordBatch, UInt32Array},
    buffer::BooleanBuffer,
    compute::{filter_record_batch, take_arrays},
};

use super::budget::MemoryPermit;
use crate::{
    error::Result,
    store::{Changes, Encoded},
    text::cells::{ChildRow, Fault, Faults, Origin, Records},
};

/// What becomes of a record, and so of its rows in every table.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Fate {
    Kept,
    Filtered,
    /// Its root row's key came before, and the first stays.
    Duplicate,
    Bad,
}

/// What a keyed table's row is to the rows before it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Standing {
    First,
    /// It is written over an earlier one.
    Replaces,
    Dropped,
}

pub(super) struct ConvertedChunk {
    /// Its entry's position in the job.
    pub load: usize,
    pub origin: Arc<Origin>,
    pub records: Records,
    pub fates: Vec<Fate>,
    pub faults: Faults,

    /// The records that delete the row with their key.
    pub deleted: Option<BooleanBuffer>,
    pub tables: Vec<TableRows>,
    /// A notice for each column in which the store will turn a NaN into null.
    pub lost_nan: Vec<String>,
    pub _permit: MemoryPermit,
}

pub(super) struct TableRows {
    /// The table's position among its entry's.
    pub layout: usize,
    /// Every row, those of records that are not kept among them.
    pub batch: RecordBatch,
    /// Empty for a root table.
    pub child_rows: Vec<ChildRow>,
    /// By a column's position: the rows that lack it, and leave it to the stored row or the
    /// default.
    pub absent: Vec<(usize, BooleanBuffer)>,
    /// For a loose key, a number that rows share just if the store holds their keys equal.
    pub key_numbers: Vec<i64>,
    /// Where checks are deferred, a hash of each kept row's key.
    pub key_hashes: Vec<u64>,
    /// Empty unless the table is keyed.
    pub standings: Vec<Standing>,
    /// The kept rows as the store takes them, where the sink is not expected to drop more.
    pub encoded: Option<Encoded>,
}

impl ConvertedChunk {
    /// Whether the record deletes the row with its key.
    pub fn deletes(&self, record: usize) -> bool {
        self.deleted
            .as_ref()
            .is_some_and(|deleted| deleted.value(record))
    }

    /// Whether every row of these records is simply written. The fold has no early exit, so that it
    /// is vectorised.
    pub fn keeps_all(&self, records: &Range<usize>) -> bool {
        self.deleted.is_none()
            && self.tables.iter().all(|table| table.standings.is_empty())
            && self.fates[records.clone()]
                .iter()
                .fold(true, |all, fate| all & (*fate == Fate::Kept))
    }

    /// These rows of a table as changes. None if all are whole rows to write.
    pub fn changes(
        &self,
        table: &TableRows,
        rows: &[usize],
        key: &[usize],
    ) -> Result<Option<Changes>> {
        let deletes = |row: &usize| self.deletes(table.record_of(*row));
        let has_deletes = self.deleted.is_some() && rows.iter().any(deletes);
        if !has_deletes && table.absent.is_empty() {
            return Ok(None);
        }
        self.as_changes(table, rows, key).map(Some)
    }

    pub fn as_changes(&self, table: &TableRows, rows: &[usize], key: &[usize]) -> Result<Changes> {
        let deletes = |row: usize| self.deletes(table.record_of(row));
        let has_deletes = self.deleted.is_some() && rows.iter().any(|row| deletes(*row));
        let mask = |is_set: &dyn Fn(usize) -> bool| {
            rows.iter()
                .map(|row| is_set(*row))
                .collect::<BooleanBuffer>()
        };
        let positions = UInt32Array::from_iter_values(rows.iter().map(|row| *row as u32));
        Ok(Changes {
            rows: table.select(rows)?,
            deleted: has_deletes.then(|| mask(&deletes)),
            absent: table
                .absent
                .iter()
                .map(|(column, absent)| (*column, mask(&|row| absent.value(row))))
                .collect(),
            identities: take_arrays(&table.identities(key), &positions, None)?,
        })
    }

    /// A record has one fault, its first.
    pub fn reject(&mut self, record: usize, fault: Fault) {
        if self.fates[record] == Fate::Kept {
            self.fates[record] = Fate::Bad;
            self.faults.insert(record, fault);
        }
    }
}

impl TableRows {
    pub fn record_of(&self, row: usize) -> usize {
        self.child_rows
            .get(row)
            .map_or(row, |child| child.record as usize)
    }

    /// Columns that are equal in two rows just if the store holds their keys equal.
    pub fn identities(&self, key: &[usize]) -> Vec<ArrayRef> {
        match self.key_numbers.as_slice() {
            [] => key
                .iter()
                .map(|at| self.batch.column(*at).clone())
                .collect(),
            numbers => vec![Arc::new(Int64Array::from(numbers.to_vec()))],
        }
    }

    /// The rows of these records.
    pub fn rows_of(&self, records: &Range<usize>) -> Range<usize> {
        let first_of = |record: usize| {
            self.child_rows
                .partition_point(|child| (child.record as usize) < record)
        };
        if self.child_rows.is_empty() {
            records.clone()
        } else {
            first_of(records.start)..first_of(records.end)
        }
    }

    /// The rows of these records that are to be written.
    pub fn kept(&self, records: &Range<usize>, fates: &[Fate]) -> Vec<usize> {
        self.rows_of(records)
            .filter(|row| {
                fates[self.record_of(*row)] == Fate::Kept
                    && self.standings.get(*row) != Some(&Standing::Dropped)
            })
            .collect()
    }

    /// `rows` ascend.
    pub fn select(&self, rows: &[usize]) -> Result<RecordBatch> {
        let (Some(first), Some(last)) = (rows.first(), rows.last()) else {
            return Ok(self.batch.slice(0, 0));
        };
        let span = self.batch.slice(*first, last - first + 1);
        if rows.len() == span.num_rows() {
            return Ok(span);
        }
        let mut wanted = vec![false; span.num_rows()];
        for row in rows {
            wanted[row - first] = true;
        }
        Ok(filter_record_batch(&span, &BooleanArray::from(wanted))?)
    }
}
