//! The stored rows that an import stands for, apart from those with its keys: the parts that
//! `--within` finds in it, and the rows of the files that it loads anew.

use std::{collections::HashSet, sync::Arc};

use arrow::{
    array::{ArrayRef, AsArray, RecordBatch, StringArray, new_null_array},
    buffer::BooleanBuffer,
};

use crate::{
    error::{Result, fail},
    phrase::option,
    spec::Mode,
    store::{
        comparable,
        delta::{
            file_columns::FileColumns,
            skipping::{ValueRanges, past_all_with},
        },
        loaded::FileRows,
    },
};

const MOST_PARTS_MEBIBYTES: usize = 32;
/// What a set takes for an entry beside its bytes.
const ENTRY_BYTES: usize = 40;

/// The combinations of values that the import's rows have in some columns.
pub(super) struct SeenParts {
    pub columns: Vec<usize>,
    pub ranges: Vec<ValueRanges>,
    seen: HashSet<Box<[u8]>>,
    bytes: usize,
}

impl SeenParts {
    pub fn new(table: &FileColumns, columns: Vec<usize>) -> Self {
        let ranges = |column: &usize| ValueRanges::new(table.schema.field(*column));
        Self {
            ranges: columns.iter().map(ranges).collect(),
            columns,
            seen: HashSet::new(),
            bytes: 0,
        }
    }

    pub fn add(&mut self, table: &FileColumns, rows: &RecordBatch) -> Result<()> {
        let values_of = |column: &usize| {
            let field = table.schema.field(*column);
            let given = rows.column_by_name(field.name()).cloned();
            given.unwrap_or_else(|| new_null_array(field.data_type(), rows.num_rows()))
        };
        let values = Vec::from_iter(self.columns.iter().map(values_of));
        for (row, part) in comparable(&values)?.iter().enumerate() {
            if !self.seen.contains(part.data()) {
                self.seen.insert(part.data().into());
                self.bytes += part.data().len() + ENTRY_BYTES;
                for (ranges, values) in self.ranges.iter_mut().zip(&values) {
                    ranges.add(&values.slice(row, 1))?;
                }
            }
        }
        if self.bytes > MOST_PARTS_MEBIBYTES << 20 {
            let table = &table.table;
            fail!(
                Limit,
                [
                    "table {table}: the distinct values for ",
                    option("within"),
                    " take more than {MOST_PARTS_MEBIBYTES} MiB; name columns with fewer values, or use ",
                    option("mode").set_to(Mode::Upsert)
                ]
            );
        }
        Ok(())
    }

    /// `values` are those of [`Self::columns`].
    pub fn has(&self, values: &[ArrayRef]) -> Result<BooleanBuffer> {
        let parts = comparable(values)?;
        Ok(parts
            .iter()
            .map(|part| self.seen.contains(part.data()))
            .collect())
    }
}

/// The rows that have one of some texts in a column, or start with one.
pub(super) struct NamedRows {
    pub column: usize,
    pub ranges: ValueRanges,
    names: HashSet<String>,
    starts: Vec<String>,
}

impl NamedRows {
    pub fn new(table: &FileColumns, column: &str, rows: &[FileRows]) -> Result<Self> {
        let column = table.position(column)?;
        let mut named = Self {
            column,
            ranges: ValueRanges::new(table.schema.field(column)),
            names: HashSet::new(),
            starts: Vec::new(),
        };
        for rows in rows {
            let last = match rows {
                FileRows::Named(name) => {
                    named.names.insert(name.clone());
                    name.clone()
                }
                FileRows::StartingWith(start) => {
                    named.starts.push(start.clone());
                    past_all_with(start)
                }
            };
            let span: ArrayRef = Arc::new(StringArray::from(vec![rows.text(), &last]));
            named.ranges.add_span(&span)?;
        }
        Ok(named)
    }

    pub fn has(&self, values: &ArrayRef) -> BooleanBuffer {
        let Some(texts) = values.as_string_opt::<i32>() else {
            return BooleanBuffer::new_unset(values.len());
        };
        let is_named = |text: &str| {
            self.names.contains(text) || self.starts.iter().any(|start| text.starts_with(start))
        };
        texts
            .iter()
            .map(|text| text.is_some_and(is_named))
            .collect()
    }
}
