//! Appends to MariaDB through `LOAD DATA LOCAL`, which is over twice as fast as parameter arrays.
//!
//! Where an `INSERT` would fail, that statement cuts the value or skips the row, and only warns. So
//! rows that give any warning are rolled back and inserted the usual way, which names their fault.

use std::{
    fs::File,
    io::{self, Seek, Write},
};

use arrow::{array::RecordBatch, datatypes::DataType};
use bytes::Bytes;

use super::connection::{BufferedRows, DriverConnection};
use crate::{
    error::{ErrorKind, Result},
    format::batches::bytes_in,
    schema::{LogicalType, TableName, names::quoted},
    store::{OWN_PREFIX, StoredColumn, sql::ddl},
    text::render::{ColumnView, Typed},
};

/// In hex, these signs mean the same whatever the session's `sql_mode`.
const LAYOUT: &str =
    "CHARACTER SET utf8mb4 FIELDS TERMINATED BY X'09' ESCAPED BY X'5C' LINES TERMINATED BY X'0A'";

/// The rows as the statement reads them. `batch` is [carried](super::write::encode) already.
pub(super) fn lines_of(batch: &RecordBatch) -> Bytes {
    let views = Vec::from_iter(batch.columns().iter().map(|array| {
        let ty = match array.data_type() {
            DataType::Int64 => LogicalType::Int64,
            DataType::Float64 => LogicalType::Float64,
            DataType::Binary => LogicalType::Binary,
            _ => LogicalType::String,
        };
        ColumnView::new(array, ty)
    }));
    let mut lines = Vec::with_capacity(bytes_in(batch));
    for row in 0..batch.num_rows() {
        for (at, view) in views.iter().enumerate() {
            if at > 0 {
                lines.push(b'\t');
            }
            match view.values {
                _ if view.is_null(row) => lines.extend_from_slice(b"\\N"),
                Typed::String(texts) => write_escaped(texts.value(row).as_bytes(), &mut lines),
                // Raw bytes could pass for the start of a character, and hide an escape.
                Typed::Binary(bytes) => lines.extend(hex::encode(bytes.value(row)).bytes()),
                _ => view.write(row, &mut lines),
            }
        }
        lines.push(b'\n');
    }
    lines.into()
}

fn write_escaped(mut text: &[u8], out: &mut Vec<u8>) {
    while let Some(at) = memchr::memchr3(b'\\', b'\t', b'\n', text) {
        out.extend_from_slice(&text[..at]);
        out.extend_from_slice(match text[at] {
            b'\t' => b"\\t",
            b'\n' => b"\\n",
            _ => b"\\\\",
        });
        text = &text[at + 1..];
    }
    out.extend_from_slice(text);
}

fn statement(path: &str, table: &TableName, columns: &[StoredColumn]) -> String {
    let (mut fields, mut from_hex) = (Vec::new(), Vec::new());
    for (at, column) in columns.iter().enumerate() {
        if matches!(column.ty, LogicalType::Binary | LogicalType::Geometry(_)) {
            fields.push(format!("@{OWN_PREFIX}_{at}"));
            from_hex.push(format!(
                "{} = UNHEX(@{OWN_PREFIX}_{at})",
                quoted(&column.name)
            ));
        } else {
            fields.push(quoted(&column.name));
        }
    }
    format!(
        "LOAD DATA LOCAL INFILE '{path}' INTO TABLE {} {LAYOUT} ({}){}{}",
        ddl::table(table),
        fields.join(", "),
        if from_hex.is_empty() { "" } else { " SET " },
        from_hex.join(", ")
    )
}

/// A file with no name, which a kill cannot leave behind, and the path by which the driver opens it.
#[cfg(unix)]
fn file_with(lines: &[Bytes]) -> io::Result<(File, String)> {
    let mut file = tempfile::tempfile()?;
    lines.iter().try_for_each(|lines| file.write_all(lines))?;
    file.rewind()?;
    let path = format!("/dev/fd/{}", std::os::fd::AsRawFd::as_raw_fd(&file));
    Ok((file, path))
}

#[cfg(not(unix))]
fn file_with(_: &[Bytes]) -> io::Result<(File, String)> {
    Err(io::ErrorKind::Unsupported.into())
}

impl DriverConnection {
    /// False if nothing was stored, and the rows must be inserted.
    pub fn load_data(&mut self, buffered: &BufferedRows) -> Result<bool> {
        let BufferedRows {
            table,
            columns,
            batches,
            lines,
            ..
        } = buffered;
        // MySQL forbids it by default, and gives no count of warnings to a prepared statement.
        if lines.len() != batches.len() || self.is_mysql || self.refuses_local_files {
            return Ok(false);
        }
        let rows: usize = batches.iter().map(RecordBatch::num_rows).sum();
        let Ok((_file, path)) = file_with(lines) else {
            return Ok(false);
        };
        self.wire.execute(&format!("SAVEPOINT {OWN_PREFIX}_load"))?;
        let roll_back = format!("ROLLBACK TO SAVEPOINT {OWN_PREFIX}_load");
        match self.wire.execute(&statement(&path, table, columns)) {
            Ok(stored) => {
                let warnings = self.value("SELECT @@warning_count")?;
                if stored == Some(rows as u64) && warnings.as_deref() == Some("0") {
                    return Ok(true);
                }
                self.wire.execute(&roll_back)?;
            }
            Err(cause) => {
                if cause.kind().is_retryable() || self.wire.execute(&roll_back).is_err() {
                    return Err(cause);
                }
                self.refuses_local_files = cause.kind() != ErrorKind::BadRow;
            }
        }
        Ok(false)
    }
}
