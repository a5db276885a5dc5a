//! One ODBC connection. Rows go in as parameter arrays, and come out in blocks whose every value is
//! checked for being cut.
//!
//! Values are fetched as text wherever a driver might round them into the type that it declares.

use std::sync::Arc;

use arrow::{
    array::{AsArray, RecordBatch},
    datatypes::DataType as ArrowType,
};
use arrow_odbc::{
    OdbcWriter, WriterError,
    odbc_api::{
        self, ColumnDescription, Connection, Cursor, DataType, ResultSetMetadata,
        buffers::{BufferDesc, ColumnarDynBuffer},
    },
};

use super::errors::failure;
use crate::{
    convert::TextRows,
    error::{Error, Result, contain_panic, error, fail},
    phrase::option,
    schema::{LogicalType, TableName},
    spec::Size,
    store::{
        ReadLimits, TextRow,
        portable::{
            dialect::SqlDialect,
            errors::{is_integrity_violation, refusal},
            wire::{Insertion, ResultColumns, Wire},
        },
    },
    text::render,
};

/// The buffers of one fetch or one insert. Each row takes its columns' whole width there, but
/// touches little of it.
const BLOCK_BYTES: usize = 16 << 20;
const BLOCK_ROWS: usize = 2048;
/// Enough for any flag, whole number, bounded decimal, date or UUID as text.
const SHORT_TEXT: usize = 96;

pub(super) struct OdbcWire {
    /// None only while the wire is dropped.
    pub connection: Option<Connection<'static>>,
    pub address: Arc<str>,
    pub dialect: SqlDialect,
    pub quote: char,
}

fn logical(ty: DataType, is_unsigned: bool) -> LogicalType {
    match ty {
        DataType::Bit => LogicalType::Boolean,
        DataType::BigInt if is_unsigned => LogicalType::Decimal(20, 0),
        DataType::TinyInt | DataType::SmallInt | DataType::Integer | DataType::BigInt => {
            LogicalType::Int64
        }
        DataType::Real | DataType::Float { .. } | DataType::Double => LogicalType::Float64,
        DataType::Numeric { precision, scale } | DataType::Decimal { precision, scale }
            if precision > 0 && scale >= 0 =>
        {
            LogicalType::decimal_of(precision as i64, scale.into())
        }
        DataType::Numeric { .. } | DataType::Decimal { .. } => LogicalType::Numeric,
        DataType::Date => LogicalType::Date,
        DataType::Time { .. } => LogicalType::Time,
        DataType::Timestamp { .. } => LogicalType::Timestamp,
        DataType::Binary { .. } | DataType::Varbinary { .. } | DataType::LongVarbinary { .. } => {
            LogicalType::Binary
        }
        DataType::Other {
            data_type: odbc_api::sys::SqlDataType::EXT_GUID,
            ..
        } => LogicalType::Uuid,
        _ => LogicalType::String,
    }
}

fn text_rows(mut cursor: impl Cursor) -> Result<Vec<TextRow>, odbc_api::Error> {
    let width = cursor.num_result_cols()?.cast_unsigned();
    let mut rows = Vec::new();
    let mut text = Vec::new();
    while let Some(mut row) = cursor.next_row()? {
        let value = |at| {
            Ok(row
                .get_text(at, &mut text)?
                .then(|| String::from_utf8_lossy(&text).into_owned()))
        };
        rows.push(
            (1..=width)
                .map(value)
                .collect::<Result<_, odbc_api::Error>>()?,
        );
    }
    Ok(rows)
}

impl OdbcWire {
    fn failure(&self, cause: &odbc_api::Error) -> Error {
        failure(cause, self.dialect, &self.address)
    }

    fn connection(&self) -> Result<&Connection<'static>> {
        self.connection
            .as_ref()
            .ok_or_else(|| Error::internal("the connection is closed"))
    }

    fn with<T>(
        &self,
        work: impl FnOnce(&Connection<'static>) -> Result<T, odbc_api::Error>,
    ) -> Result<T> {
        work(self.connection()?).map_err(|cause| self.failure(&cause))
    }

    /// A declared width is trusted only to make a buffer smaller than the limit, and only where the
    /// database enforces it.
    fn buffer(&self, declared: DataType, ty: LogicalType, limits: ReadLimits) -> BufferDesc {
        let is_enforced = !matches!(self.dialect, SqlDialect::Sqlite | SqlDialect::Postgres)
            && matches!(
                declared,
                DataType::Char { .. }
                    | DataType::Varchar { .. }
                    | DataType::WChar { .. }
                    | DataType::WVarchar { .. }
            );
        match (logical(declared, false), ty) {
            (LogicalType::Float64, LogicalType::Float64) if self.dialect != SqlDialect::Sqlite => {
                BufferDesc::F64 { nullable: true }
            }
            (LogicalType::Binary, LogicalType::Binary | LogicalType::Geometry(_)) => {
                BufferDesc::Binary {
                    max_bytes: limits.binary,
                }
            }
            (_, LogicalType::Binary | LogicalType::Geometry(_)) => BufferDesc::Text {
                max_str_len: limits.binary * 2 + 2,
            },
            (_, LogicalType::String | LogicalType::Json | LogicalType::Numeric) => {
                let max_str_len = match declared.utf8_len() {
                    Some(bytes) if is_enforced => bytes.get().min(limits.text),
                    _ => limits.text,
                };
                BufferDesc::Text { max_str_len }
            }
            _ => BufferDesc::Text {
                max_str_len: SHORT_TEXT,
            },
        }
    }
}

fn too_long((name, ty): &(String, LogicalType), limits: ReadLimits) -> Error {
    let (setting, limit) = if matches!(ty, LogicalType::Binary | LogicalType::Geometry(_)) {
        (option("max_binary_size"), limits.binary)
    } else {
        (option("max_text_size"), limits.text)
    };
    let limit = Size(limit as u64);
    error!(
        Limit,
        [
            "a value in column {name:?} is longer than {limit}, or than its declared type, and is never cut; raise ",
            setting
        ]
    )
}

/// True if `rows` has become a full batch.
fn add_block(block: &ColumnarDynBuffer, rows: &mut TextRows) -> bool {
    let mut is_due = false;
    for row in 0..block.num_rows() {
        for at in 0..block.num_cols() {
            let column = block.column(at);
            if let Some(texts) = column.as_text() {
                if let Some(text) = texts.get(row) {
                    rows.set(at, |out| out.extend_from_slice(text));
                }
            } else if let Some(bytes) = column.as_binary() {
                if let Some(bytes) = bytes.get(row) {
                    rows.set(at, |out| render::write_binary(bytes, out));
                }
            } else if let Some(number) = column
                .as_nullable_slice::<f64>()
                .and_then(|numbers| numbers.get(row).copied())
            {
                rows.set(at, |out| render::write_float(number, out));
            }
        }
        is_due = rows.end_row();
    }
    is_due
}

/// The bytes that a row takes in parameter arrays, which are as wide as their longest value.
fn bound_width(batch: &RecordBatch) -> usize {
    let longest = |offsets: &[i32]| {
        offsets
            .array_windows()
            .map(|[start, end]| (end - start) as usize)
            .max()
            .unwrap_or(0)
    };
    let width = |array: &arrow::array::ArrayRef| match array.data_type() {
        ArrowType::Utf8 => longest(array.as_string::<i32>().value_offsets()),
        ArrowType::Binary => longest(array.as_binary::<i32>().value_offsets()),
        _ => 8,
    };
    batch.columns().iter().map(|array| width(array) + 8).sum()
}

/// How many rows the statement changed, if the driver says.
fn execute(connection: &Connection, sql: &str) -> Result<Option<u64>, odbc_api::Error> {
    let mut statement = connection.preallocate()?;
    let has_rows = statement.execute(sql, ())?.is_some();
    if has_rows {
        return Ok(None);
    }
    Ok(statement.row_count()?.map(|rows| rows as u64))
}

impl Wire for OdbcWire {
    fn counts_rows(&self) -> bool {
        true
    }

    fn execute(&mut self, sql: &str) -> Result<Option<u64>> {
        self.with(|connection| execute(connection, sql))
    }

    fn insert_new(&mut self, sql: &str) -> Result<Insertion> {
        self.with(|connection| match execute(connection, sql) {
            Err(odbc_api::Error::Diagnostics { record, .. })
                if is_integrity_violation(record.state.as_str()) =>
            {
                Ok(Insertion::KeyTaken)
            }
            outcome => outcome.map(Insertion::Added),
        })
    }

    fn query(&mut self, sql: &str) -> Result<Vec<TextRow>> {
        self.with(|connection| {
            connection
                .execute(sql, (), None)?
                .map_or(Ok(Vec::new()), text_rows)
        })
    }

    fn stage(&mut self, table: &str, batch: &RecordBatch) -> Result<()> {
        let sql = format!(
            "INSERT INTO {table} VALUES ({})",
            vec!["?"; batch.num_columns()].join(", ")
        );
        let statement = self
            .connection()?
            .prepare(&sql)
            .map_err(|cause| self.failure(&cause))?;
        let capacity = (BLOCK_BYTES / bound_width(batch))
            .min(batch.num_rows())
            .max(1);
        let written = OdbcWriter::new(capacity, batch.schema_ref(), statement)
            .and_then(|mut writer| writer.write_batch(batch).and_then(|()| writer.flush()));
        written.map_err(|cause| match cause {
            WriterError::ExecuteStatment(cause) => self.failure(&cause),
            other => refusal("", &other.to_string(), &self.address),
        })
    }

    fn columns(&mut self, sql: &str) -> Result<Vec<(String, LogicalType)>> {
        fn described(
            result: &mut impl ResultSetMetadata,
        ) -> Result<Vec<(String, LogicalType)>, odbc_api::Error> {
            let width = result.num_result_cols()?.cast_unsigned();
            let column = |at| {
                // Not the column's attributes, where SQLite's driver gives C types.
                let mut column = ColumnDescription::default();
                result.describe_col(at, &mut column)?;
                Ok((
                    result.col_name(at)?,
                    logical(column.data_type, result.column_is_unsigned(at)?),
                ))
            };
            (1..=width).map(column).collect()
        }
        // Some drivers know a result's columns only once it is run.
        let prepared = if self.dialect == SqlDialect::Sqlite {
            Vec::new()
        } else {
            self.with(|connection| described(&mut connection.prepare(sql)?))?
        };
        let columns = match prepared {
            none if none.is_empty() => self.with(|connection| {
                connection
                    .execute(sql, (), None)?
                    .map_or(Ok(none), |mut cursor| described(&mut cursor))
            })?,
            columns => columns,
        };
        if columns.is_empty() {
            fail!(Usage, "there are no columns to read");
        }
        Ok(columns)
    }

    fn read(
        &mut self,
        sql: &str,
        columns: &ResultColumns,
        limits: ReadLimits,
        send: &mut dyn FnMut(RecordBatch) -> bool,
    ) -> Result<()> {
        let failed = |cause| match cause {
            odbc_api::Error::TooLargeValueForBuffer { buffer_index, .. } => {
                too_long(&columns[buffer_index], limits)
            }
            cause => self.failure(&cause),
        };
        let Some(mut cursor) = self.connection()?.execute(sql, (), None).map_err(failed)? else {
            fail!(Usage, "the query gives no rows")
        };
        let buffers = (1..)
            .zip(columns)
            .map(|(at, (_, ty))| {
                Ok(self.buffer(cursor.col_data_type(at).map_err(failed)?, *ty, limits))
            })
            .collect::<Result<Vec<_>>>()?;
        let capacity = (BLOCK_BYTES
            / buffers
                .iter()
                .map(BufferDesc::bytes_per_row)
                .sum::<usize>()
                .max(1))
        .clamp(1, BLOCK_ROWS);
        let buffer = ColumnarDynBuffer::try_from_descs(capacity, buffers).map_err(failed)?;
        let mut blocks = cursor.bind_buffer(buffer).map_err(failed)?;
        let mut rows = TextRows::new(columns);
        while let Some(block) = blocks.fetch_with_truncation_check(true).map_err(failed)? {
            if add_block(block, &mut rows) && !send(rows.take()?) {
                return Ok(());
            }
        }
        send(rows.take()?);
        Ok(())
    }

    fn tables(&mut self, like: Option<&TableName>) -> Result<Vec<(TableName, bool)>> {
        let part = |pick: fn(&TableName) -> Option<&str>| like.and_then(pick).unwrap_or_default();
        let catalog = part(|like| like.catalog.as_deref());
        let schema = part(|like| like.schema.as_deref());
        let name = part(|like| Some(&like.name));
        let rows = self.with(|connection| {
            text_rows(
                connection
                    .preallocate()?
                    .tables_cursor(catalog, schema, name, "")?,
            )
        })?;
        let table = |row: &TextRow| match row.as_slice() {
            [_, schema, Some(name), Some(kind), ..] if !kind.contains("SYSTEM") => Some((
                TableName::within(schema.as_ref().filter(|schema| !schema.is_empty()), name),
                kind == "VIEW",
            )),
            _ => None,
        };
        Ok(rows.iter().filter_map(table).collect())
    }

    fn quote(&self) -> char {
        self.quote
    }

    fn commit(&mut self) -> Result<()> {
        self.with(Connection::commit)
    }
}

impl Drop for OdbcWire {
    /// `odbc-api` panics if a connection that is lost cannot be closed.
    fn drop(&mut self) {
        self.with(Connection::rollback).ok();
        contain_panic(|| self.connection = None).ok();
    }
}
