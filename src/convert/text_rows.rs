//! Rows that a store returns as text, gathered into typed batches. Nothing is guessed: a value
//! that is not in the plain spelling that programs write is refused.

use std::{collections::HashSet, sync::Arc};

use arrow::{
    array::{ArrayRef, RecordBatch, RecordBatchOptions, new_null_array},
    datatypes::{Field, Schema, SchemaRef},
};

use super::{Reading, cells, normalize::normalize};
use crate::{
    error::{Error, Result, UnreadableValue, error, excerpt, fail},
    infer::Evidence,
    phrase::{Phrase, option, phrase},
    schema::{LogicalType, names::distinct},
    text::{
        cells::{Cell, CellKind},
        number,
        render::ColumnView,
        temporal,
    },
};

/// Large enough to spread the cost of a batch, small enough to stay in a core's cache.
const BATCH_BYTES: usize = 1 << 20;

pub(crate) struct TextRows {
    schema: SchemaRef,
    types: Vec<LogicalType>,
    text: Vec<u8>,
    columns: Vec<Vec<Cell>>,
    rows: usize,
}

impl TextRows {
    pub fn new(columns: &[(String, LogicalType)]) -> Self {
        let mut names: Vec<String> = columns.iter().map(|(name, _)| name.clone()).collect();
        // A query may give two columns one name, of which most readers would keep only one.
        if names.iter().collect::<HashSet<_>>().len() < names.len() {
            names = distinct(names);
        }
        let fields = columns
            .iter()
            .zip(&names)
            .map(|((_, ty), name)| ty.field(name));
        let schema = Arc::new(Schema::new(Vec::from_iter(fields)));
        Self {
            schema,
            types: columns.iter().map(|(_, ty)| *ty).collect(),
            text: Vec::new(),
            columns: vec![Vec::new(); columns.len()],
            rows: 0,
        }
    }

    pub fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    /// Sets a value of the current row, as `write` appends it.
    pub fn set(&mut self, column: usize, write: impl FnOnce(&mut Vec<u8>)) {
        let start = self.text.len();
        write(&mut self.text);
        let kind = match self.types[column] {
            LogicalType::String | LogicalType::Binary => CellKind::Literal,
            _ => CellKind::Text,
        };
        self.columns[column].push(Cell::new(start, self.text.len(), self.rows, kind));
    }

    /// Ends the current row. True if a batch is due.
    pub fn end_row(&mut self) -> bool {
        self.rows += 1;
        self.text.len() + self.rows * self.types.len() * 16 >= BATCH_BYTES
    }

    /// The rows since the last call, as a batch.
    pub fn take(&mut self) -> Result<RecordBatch> {
        let mut arrays = Vec::new();
        for column in 0..self.columns.len() {
            arrays.push(self.array_of(column)?);
            self.columns[column].clear();
        }
        self.text.clear();
        let rows = std::mem::take(&mut self.rows);
        let options = RecordBatchOptions::new().with_row_count(Some(rows));
        Ok(RecordBatch::try_new_with_options(
            self.schema(),
            arrays,
            &options,
        )?)
    }

    fn array_of(&self, column: usize) -> Result<ArrayRef> {
        let name = self.schema.field(column).name();
        let ty = self.types[column];
        let cells = &self.columns[column];
        let bytes = |cell: &Cell| cell.bytes(&self.text);
        let reading = Reading::plain(ty);
        let converted = cells::convert(
            &self.text,
            cells,
            self.rows,
            &reading,
            &mut Evidence::default(),
        );
        if converted.is_err()
            && cells
                .iter()
                .any(|cell| str::from_utf8(bytes(cell)).is_err())
        {
            fail!(
                BadRow,
                [
                    "column {name:?} has text that is not UTF-8; set the connection's character set, or ",
                    read_it_as("binary")
                ]
            );
        }
        let array = converted?.array;
        let is_lost = |cell: &&Cell| array.is_null(cell.row()) || !is_plain(bytes(cell), ty);
        if let Some(lost) = cells.iter().find(is_lost) {
            return Err(unreadable_value(&excerpt(bytes(lost), 80), name, ty));
        }
        Ok(array)
    }
}

/// For a stored value that its column's logical type cannot hold.
pub(crate) fn unreadable_value(value: &str, name: &str, ty: LogicalType) -> Error {
    let fault = format!("the stored value {value:?} in column {name:?} is not {ty}");
    error!(BadRow, ["{fault}; ", read_it_as("text")]).of_unreadable(UnreadableValue {
        column: name.to_owned(),
        fault,
    })
}

/// The remedy for a stored value that cannot be read as its column's type.
fn read_it_as(ty: &str) -> Phrase {
    phrase!["read it with a ", option("query"), " that casts it to {ty}"]
}

/// The grammar also takes what people type, such as `03/04/2024` and `1,234`, whose meaning a
/// database does not settle.
pub(super) fn is_plain(text: &[u8], ty: LogicalType) -> bool {
    let text = text.trim_ascii();
    match ty {
        _ if ty.has_date() => text.get(..10).and_then(temporal::iso_date).is_some(),
        LogicalType::Int64
        | LogicalType::Float64
        | LogicalType::Decimal(..)
        | LogicalType::Numeric => {
            let is_bare = text
                .iter()
                .all(|byte| matches!(byte, b'0'..=b'9' | b'.' | b'-' | b'+' | b'e' | b'E'));
            (is_bare && !text.ends_with(b"-")) || number::non_finite(text).is_some()
        }
        LogicalType::Boolean => ["t", "f", "1", "0", "true", "false"]
            .iter()
            .any(|word| word.as_bytes().eq_ignore_ascii_case(text)),
        _ => true,
    }
}

/// A stored column as the logical type that it is known to have, whatever Arrow type its store gave
/// it.
pub(crate) fn as_logical(field: &Field, array: &ArrayRef, ty: LogicalType) -> Result<ArrayRef> {
    const DEPTH: usize = 1000;
    let name = field.name();
    let column = normalize(field, array, DEPTH)?;
    if !column.misfits.is_empty() || !column.nanos.is_empty() {
        fail!(
            BadRow,
            [
                "column {name:?} has a value that {ty} does not hold; ",
                read_it_as("text")
            ]
        );
    }
    let Some(own) = column.ty else {
        return Ok(new_null_array(&ty.arrow_type(), array.len()));
    };
    if own.arrow_type() == ty.arrow_type() {
        return Ok(column.array);
    }
    let view = ColumnView::new(&column.array, own);
    let mut rows = TextRows::new(&[(name.clone(), ty)]);
    for row in 0..array.len() {
        if !view.is_null(row) {
            rows.set(0, |out| view.write(row, out));
        }
        rows.end_row();
    }
    Ok(rows.take()?.column(0).clone())
}
