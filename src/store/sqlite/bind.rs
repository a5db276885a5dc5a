//! An encoded batch as the parameters of a statement.

#![expect(unsafe_code)]

use std::ops::Range;

use arrow::array::RecordBatch;
use rusqlite::{
    CachedStatement, Connection, ToSql, ffi,
    types::{Assign, Null},
};

use crate::{
    error::{Result, fail},
    schema::LogicalType,
    text::render::{ColumnView, Typed},
};

pub(super) fn is_rendered(ty: LogicalType) -> bool {
    matches!(
        ty,
        LogicalType::Decimal(..) | LogicalType::Time | LogicalType::Uuid
    ) || ty.has_date()
}

/// UTF-8 that SQLite reads where it lies. Copying it took a third of an import's time.
struct Lent<'a>(&'a [u8]);

impl ToSql for Lent<'_> {
    #[inline(always)]
    fn to_sql(&self, parameter: Assign) -> rusqlite::Result<()> {
        // SAFETY: only `Binder` binds these. It borrows their batch for as long as it has the
        // statement, and a cached statement clears its parameters when it is dropped.
        unsafe { parameter.assign_text_slice(self.0, ffi::SQLITE_STATIC()) }
    }
}

pub(super) struct Binder<'a> {
    pub statement: CachedStatement<'a>,
    /// Each column, and whether its bytes are text.
    columns: Vec<(ColumnView<'a>, bool)>,
}

impl<'a> Binder<'a> {
    pub fn new(
        connection: &'a Connection,
        sql: &str,
        types: impl Iterator<Item = LogicalType>,
        batch: &'a RecordBatch,
    ) -> Result<Self> {
        let view = |(ty, array)| {
            (
                ColumnView::new(
                    array,
                    if is_rendered(ty) {
                        LogicalType::Binary
                    } else {
                        ty
                    },
                ),
                is_rendered(ty),
            )
        };
        Ok(Self {
            statement: connection.prepare_cached(sql)?,
            columns: types.zip(batch.columns()).map(view).collect(),
        })
    }

    /// Binds the rows one after another. It goes by column, which keeps the choice of type out of
    /// the inner loop.
    pub fn bind(&mut self, rows: Range<usize>) -> Result<()> {
        let width = self.columns.len();
        for (at, (view, rendered)) in self.columns.iter().enumerate() {
            macro_rules! each {
                ($row:ident => $value:expr) => {
                    for (offset, $row) in rows.clone().enumerate() {
                        let parameter = offset * width + at + 1;
                        if view.is_null($row) {
                            self.statement.raw_bind_parameter(parameter, Null)?;
                        } else {
                            self.statement.raw_bind_parameter(parameter, $value)?;
                        }
                    }
                };
            }
            match view.values {
                Typed::Boolean(flags) => each!(row => flags.value(row)),
                Typed::Int64(numbers) => each!(row => numbers[row]),
                Typed::Float64(numbers) => each!(row => numbers[row]),
                Typed::String(texts) | Typed::Numeric(texts) | Typed::Json(texts) => {
                    each!(row => Lent(texts.value(row).as_bytes()))
                }
                Typed::Binary(texts) if *rendered => each!(row => Lent(texts.value(row))),
                Typed::Binary(bytes) | Typed::Geometry(bytes, _) => each!(row => bytes.value(row)),
                _ => fail!(Internal, "a column reached SQLite without being encoded"),
            }
        }
        Ok(())
    }

    /// Whether the query gives any result for this row.
    pub fn has_result(&mut self, row: usize) -> Result<bool> {
        self.bind(row..row + 1)?;
        Ok(self.statement.raw_query().next()?.is_some())
    }

    /// Whether the query's first result for this row is true. None if there is no result.
    pub fn truth(&mut self, row: usize) -> Result<Option<bool>> {
        self.bind(row..row + 1)?;
        let mut results = self.statement.raw_query();
        Ok(results.next()?.map(|result| result.get(0)).transpose()?)
    }

    /// Gives how many rows the statement changed.
    pub fn execute(&mut self, rows: Range<usize>) -> Result<usize> {
        self.bind(rows)?;
        Ok(self.statement.raw_execute()?)
    }
}
