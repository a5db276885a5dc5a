//! A decoded chunk of a source: its records, and their values by table and column.
//!
//! Cells are spans of one buffer, and a null has no cell, so a chunk's size follows its bytes
//! however sparse it is.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use arrow::{
    array::{Array, ArrayRef, AsArray, RecordBatch},
    buffer::BooleanBuffer,
};
use bytes::Bytes;

pub(crate) use super::cell_kind::CellKind;
use super::render::ColumnView;
use crate::{
    error::excerpt,
    phrase::Phrase,
    schema::{LogicalType, NestedType},
};

/// A value that is not null. The limit on a record's size keeps offsets and rows within their bits.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Cell {
    start: u32,
    end: u32,
    row_and_kind: u32,
}

impl Cell {
    #[inline]
    pub fn new(start: usize, end: usize, row: usize, kind: CellKind) -> Self {
        Self {
            start: start as u32,
            end: end as u32,
            row_and_kind: (row as u32) << 3 | kind as u32,
        }
    }

    /// Adds `value` to the buffer, as a cell.
    pub fn append(text: &mut Vec<u8>, value: &[u8], row: usize, kind: CellKind) -> Self {
        text.extend_from_slice(value);
        Self::new(text.len() - value.len(), text.len(), row, kind)
    }

    #[inline]
    pub fn row(self) -> usize {
        (self.row_and_kind >> 3) as usize
    }

    #[inline]
    pub fn kind(self) -> CellKind {
        match self.row_and_kind & 7 {
            0 => CellKind::Text,
            1 => CellKind::Literal,
            2 => CellKind::Number,
            3 => CellKind::Flag,
            4 => CellKind::Moment,
            5 => CellKind::Object,
            6 => CellKind::List,
            _ => CellKind::Records,
        }
    }

    #[inline]
    pub fn len(self) -> usize {
        (self.end - self.start) as usize
    }

    #[inline]
    pub fn bytes(self, text: &[u8]) -> &[u8] {
        &text[self.start as usize..self.end as usize]
    }

    /// The buffer up to the cell's end.
    #[inline]
    pub fn through(self, text: &[u8]) -> &[u8] {
        &text[..self.end as usize]
    }

    /// The buffer from the cell's start.
    #[inline]
    pub fn onwards(self, text: &[u8]) -> &[u8] {
        &text[self.start as usize..]
    }

    pub fn in_row(self, row: usize) -> Self {
        Self::new(self.start as usize, self.end as usize, row, self.kind())
    }
}

/// The values of a string array as cells of its own buffer.
pub(crate) fn cells_of_strings(array: &dyn Array, kind: CellKind) -> (&[u8], Vec<Cell>) {
    let strings = array.as_string::<i32>();
    let spans = strings
        .value_offsets()
        .windows(2)
        .enumerate()
        .filter(|(row, _)| strings.is_valid(*row));
    let cells = spans.map(|(row, span)| Cell::new(span[0] as usize, span[1] as usize, row, kind));
    (strings.value_data(), cells.collect())
}

/// A column's place in its source: one name, or the keys that lead to a nested JSON value.
pub(crate) type ColumnPath = Arc<[String]>;

/// Which of a source's tables some rows belong to.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub(crate) struct TablePath {
    /// The sheet, where each sheet is a table.
    pub sheet: Option<String>,
    /// The lists that lead to the table in a nested document, each a path within the one before.
    pub lists: Vec<ColumnPath>,
}

impl TablePath {
    pub fn child(&self, list: ColumnPath) -> Self {
        Self {
            sheet: self.sheet.clone(),
            lists: self.lists.iter().cloned().chain([list]).collect(),
        }
    }
}

pub(crate) enum Values {
    Cells(Vec<Cell>),
    Typed(TypedColumn),
}

/// A column of a typed source, in the Arrow type of its logical type.
pub(crate) struct TypedColumn {
    /// None for Arrow's null type.
    pub ty: Option<LogicalType>,
    pub array: ArrayRef,
    /// For each time, the nanoseconds past the microsecond in the array. Empty if none has any.
    pub nanos: Vec<u16>,
    /// Values that the logical type cannot hold. They are null in the array.
    pub misfits: Vec<Misfit>,
    /// The kinds of shape that a geometry layer says it holds.
    pub shapes: Option<String>,
    /// For JSON that was a struct, a list or a map.
    pub nested: Option<Arc<NestedType>>,
    /// In a batch of changes, the rows that say nothing of the column.
    pub absent: Option<BooleanBuffer>,
}

impl TypedColumn {
    pub fn new(ty: Option<LogicalType>, array: ArrayRef) -> Self {
        Self {
            ty,
            array,
            nanos: Vec::new(),
            misfits: Vec::new(),
            shapes: None,
            nested: None,
            absent: None,
        }
    }

    /// None for Arrow's null type.
    pub fn view(&self) -> Option<ColumnView<'_>> {
        Some(ColumnView::new(&self.array, self.ty?).with_nanos(&self.nanos))
    }
}

pub(crate) struct SourceColumn {
    pub path: ColumnPath,
    pub values: Values,
    /// Whether the column exists only if it has a value, like the field after a trailing separator.
    pub optional: bool,
}

/// Where a child table's row stands.
#[derive(Clone, Copy)]
pub(crate) struct ChildRow {
    pub record: u32,
    pub parent_row: u32,
    pub start: u32,
}

#[derive(Default)]
pub(crate) struct SourceTable {
    pub path: TablePath,
    pub rows: usize,
    /// Empty for a root table, whose rows are the chunk's records.
    pub child_rows: Vec<ChildRow>,
    pub columns: Vec<SourceColumn>,
    /// Whether names that differ in letter case are different columns, as JSON keys are.
    pub case_sensitive: bool,
    /// For records, which may lack a key: by dotted path, the rows that have the key with a null.
    pub nulls: Option<HashMap<String, Vec<u32>>>,
}

impl SourceTable {
    pub fn record_of(&self, row: usize) -> usize {
        self.child_rows
            .get(row)
            .map_or(row, |child| child.record as usize)
    }
}

/// A file, sheet or stream.
#[derive(Debug, Default)]
pub(crate) struct Origin {
    /// The name that messages show.
    pub name: Arc<str>,
    /// The file's position among the import's sources.
    pub index: usize,
    /// The header line, as written, that raw rows need above them.
    pub header: Option<String>,
}

#[derive(Clone, Copy)]
pub(crate) struct RecordSpan {
    pub line: u64,
    pub start: u32,
    pub end: u32,
}

/// Where a chunk's records stand, and what they were.
pub(crate) enum Records {
    Text {
        text: Bytes,
        spans: Vec<RecordSpan>,
        offset: u64,
    },
    Typed {
        batch: RecordBatch,
        first_row: u64,
        constants: Bytes,
    },
}

impl Records {
    pub fn len(&self) -> usize {
        match self {
            Self::Text { spans, .. } => spans.len(),
            Self::Typed { batch, .. } => batch.num_rows(),
        }
    }

    /// The buffer that cells are spans of.
    pub fn text(&self) -> &[u8] {
        match self {
            Self::Text { text, .. }
            | Self::Typed {
                constants: text, ..
            } => text,
        }
    }

    /// Adds a value to the buffer of [`Records::text`], as a cell of the first row.
    pub fn append(&mut self, value: &[u8], kind: CellKind) -> Cell {
        let (Self::Text { text, .. }
        | Self::Typed {
            constants: text, ..
        }) = self;
        *text = extended(std::mem::take(text), value);
        Cell::new(text.len() - value.len(), text.len(), 0, kind)
    }

    /// Whether the record is text that no line end follows.
    pub fn lacks_line_end(&self, record: usize) -> bool {
        let Self::Text { text, spans, .. } = self else {
            return false;
        };
        let end = spans[record].end as usize;
        let mut around = text.iter().skip(end.saturating_sub(1)).take(2);
        !around.any(|byte| matches!(byte, b'\n' | b'\r'))
    }

    pub fn line(&self, record: usize) -> u64 {
        match self {
            Self::Text { spans, .. } => spans[record].line,
            Self::Typed { first_row, .. } => first_row + record as u64,
        }
    }
}

/// `text` followed by `more`. Copies `text` only if it is shared and `more` is not empty.
pub(crate) fn extended(text: Bytes, more: &[u8]) -> Bytes {
    if more.is_empty() {
        return text;
    }
    let mut own = Vec::from(text);
    own.reserve_exact(more.len());
    own.extend_from_slice(more);
    own.into()
}

/// Why a record is bad.
#[derive(Debug, Clone, Default)]
pub(crate) struct Fault {
    /// The position of the record's table in the plan; none if the record could not be read at all.
    pub table: Option<usize>,
    pub column: Option<(String, LogicalType)>,
    pub value: Option<String>,
    pub reason: Phrase,
}

impl Fault {
    pub fn unreadable(reason: impl Into<Phrase>) -> Self {
        Self {
            reason: reason.into(),
            ..Self::default()
        }
    }
}

/// The first fault of each bad record of a chunk.
pub(crate) type Faults = BTreeMap<usize, Fault>;

/// A value that its column cannot take.
#[derive(Debug, Clone)]
pub(crate) struct Misfit {
    pub row: usize,
    pub value: Option<String>,
    /// Completes `"1.5" in column "qty" ...`.
    pub reason: Phrase,
}

impl Misfit {
    pub fn new(row: usize, value: &[u8], reason: impl Into<Phrase>) -> Self {
        Self {
            row,
            value: Some(excerpt(value, 200)),
            reason: reason.into(),
        }
    }
}

pub(crate) struct Decoded {
    pub origin: Arc<Origin>,
    pub records: Records,
    /// The root first, and each parent before its children. An unreadable record has a root row
    /// with no cells.
    pub tables: Vec<SourceTable>,
    pub faults: Faults,
    /// The line of the first row that was padded with nulls.
    pub first_short_row: Option<u64>,
    /// The records that delete the row with their key; none if no record does.
    pub deleted: Option<BooleanBuffer>,
}
