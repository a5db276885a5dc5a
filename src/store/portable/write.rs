//! Rows into a table, by way of a staging table whose types every driver can bind. Its columns are
//! `c0`, `c1` and so on.

use std::sync::Arc;

use arrow::{
    array::{ArrayRef, Int64Array, RecordBatch},
    compute::concat_batches,
    datatypes::{DataType, Field, Schema},
};
use async_trait::async_trait;
use bytes::Bytes;

use super::{
    connection::{BufferedRows, DriverConnection},
    dialect::{SqlDialect, literal},
    ingest::{OpenIngest, constraints_of, goes_straight_in},
    session::PortableSession,
    types,
};
use crate::{
    convert::{fit::Fit, typed::cast},
    error::{Result, fail},
    format::batches::bytes_in,
    schema::{LogicalType, TableName},
    store::{
        OWN_PREFIX, StoredColumn,
        sql::{
            BatchLayout, TimeSyntax,
            apply::{StagingSession, ToStage, discarded_row},
            ddl,
            dml::{Dml, DmlDialect, DmlSource, JoinSyntax, StagedRows},
        },
    },
    text::render,
};

/// DuckDB is slow to take small inserts, so rows are buffered until there are this many bytes, or
/// another statement is due.
const BUFFERED_BYTES: usize = 16 << 20;
/// From this many bytes for one table, a stream is worth its start and its two counts.
const STREAMED_BYTES: usize = 2 << 20;
/// MariaDB idles between two statements, for about a tenth of the time that one chunk takes. A
/// statement that is larger than this would wait for more chunks than the sink's queue holds.
const LOADED_BYTES: usize = 1 << 20;

/// The type in which a column's values travel.
fn carried(dialect: SqlDialect, ty: LogicalType) -> LogicalType {
    match (dialect, ty) {
        (_, LogicalType::Geometry(_)) => LogicalType::Binary,
        (_, LogicalType::Int64 | LogicalType::Float64 | LogicalType::Binary) => ty,
        (SqlDialect::MariaDb | SqlDialect::Sqlite, LogicalType::Boolean) => LogicalType::Int64,
        (SqlDialect::DuckDb, _)
            if !matches!(
                ty,
                LogicalType::Uuid | LogicalType::Numeric | LogicalType::Json
            ) =>
        {
            ty
        }
        _ => LogicalType::String,
    }
}

fn batch_of(arrays: Vec<ArrayRef>) -> Result<RecordBatch> {
    let fields = Vec::from_iter(
        arrays
            .iter()
            .enumerate()
            .map(|(at, array)| Field::new(format!("c{at}"), array.data_type().clone(), true)),
    );
    Ok(RecordBatch::try_new(Arc::new(Schema::new(fields)), arrays)?)
}

pub(super) fn encode(
    dialect: SqlDialect,
    columns: &[StoredColumn],
    batch: &RecordBatch,
) -> Result<RecordBatch> {
    let carry = |(column, array): (&StoredColumn, &ArrayRef)| match (
        carried(dialect, column.ty),
        column.ty,
    ) {
        (_, LogicalType::Timestamptz) if dialect == SqlDialect::MariaDb => {
            render::as_text(array, LogicalType::Timestamp)
        }
        (LogicalType::String, ty) => render::as_text(array, ty),
        (LogicalType::Int64, _) => cast(array, &DataType::Int64),
        _ => Ok(array.clone()),
    };
    batch_of(
        columns
            .iter()
            .zip(batch.columns())
            .map(carry)
            .collect::<Result<_>>()?,
    )
}

fn dml_dialect(dialect: SqlDialect) -> DmlDialect {
    let standard = DmlDialect::STANDARD;
    match dialect {
        SqlDialect::Postgres => DmlDialect {
            overrides_identity: true,
            deletes_may_skip: true,
            is_same: is_same_in_postgres,
            ..standard
        },
        SqlDialect::DuckDb => DmlDialect {
            is_same: is_same_in_duckdb,
            ..standard
        },
        SqlDialect::MariaDb => DmlDialect {
            joins: JoinSyntax::StraightJoin,
            times: TimeSyntax::WithoutZone,
            is_same: is_same_in_mariadb,
            ..standard
        },
        SqlDialect::Sqlite => DmlDialect {
            deletes_may_skip: true,
            times: TimeSyntax::Text,
            is_same: |_, stored, value| format!("{stored} COLLATE BINARY IS {value}"),
            ..standard
        },
        SqlDialect::Other => standard,
    }
}

/// Not every type has an equality, but each has a text.
fn is_same_in_postgres(column: &StoredColumn, stored: &str, value: &str) -> String {
    if !matches!(column.ty, LogicalType::String | LogicalType::Json) {
        return (DmlDialect::STANDARD.is_same)(column, stored, value);
    }
    format!(r#"CAST({stored} AS TEXT) COLLATE "C" IS NOT DISTINCT FROM CAST({value} AS TEXT)"#)
}

/// Text is compared as bytes, whatever the column's collation holds equal.
fn is_same_in_mariadb(column: &StoredColumn, stored: &str, value: &str) -> String {
    if !matches!(column.ty, LogicalType::String | LogicalType::Json) {
        return format!("{stored} <=> {value}");
    }
    let bytes = |text: &str| format!("CAST(CONVERT({text} USING utf8mb4) AS BINARY)");
    format!("{} <=> {}", bytes(stored), bytes(value))
}

/// Text is compared as bytes, whatever the column's collation holds equal.
fn is_same_in_duckdb(column: &StoredColumn, stored: &str, value: &str) -> String {
    if column.ty != LogicalType::String {
        return (DmlDialect::STANDARD.is_same)(column, stored, value);
    }
    format!("encode(CAST({stored} AS TEXT)) IS NOT DISTINCT FROM encode(CAST({value} AS TEXT))")
}

impl DriverConnection {
    /// The staged value at a position, as the column's type. The value is known to fit.
    fn value_at(&self, at: usize, column: &StoredColumn) -> String {
        let native = match (self.dialect, column.ty) {
            (_, _) if column.fit == Fit::Nothing => return "NULL".to_owned(),
            (
                SqlDialect::MariaDb,
                LogicalType::Decimal(..)
                | LogicalType::Date
                | LogicalType::Time
                | LogicalType::Timestamp
                | LogicalType::Timestamptz,
            ) => types::native(self.dialect, column.ty).0,
            // Beside a column of another binary collation, the server would not choose between the
            // two.
            (SqlDialect::MariaDb, LogicalType::String) => {
                return format!("s.c{at} COLLATE {}", self.binary_collation());
            }
            (SqlDialect::MariaDb | SqlDialect::Sqlite, _) => return format!("s.c{at}"),
            // A cast to a length would pad or cut, where an assignment refuses.
            (SqlDialect::Postgres, _)
                if column.native.starts_with("bit(")
                    || column.native.starts_with("bit varying(") =>
            {
                if column.native.ends_with(']') {
                    "varbit[]"
                } else {
                    "varbit"
                }
                .to_owned()
            }
            _ => column.native.clone(),
        };
        format!("CAST(s.c{at} AS {native})")
    }

    /// The staged value at a position, as the store compares it with the column.
    fn key_at(&self, at: usize, column: &StoredColumn) -> String {
        match column
            .compared_as
            .as_ref()
            .and_then(|compared| compared.split_once(" COLLATE "))
        {
            Some((_, collation)) if self.dialect == SqlDialect::MariaDb => {
                format!(
                    "CONVERT(s.c{at} USING {}) COLLATE {collation}",
                    collation.split('_').next().unwrap_or_default()
                )
            }
            _ => self.value_at(at, column),
        }
    }

    pub fn temporary_options(&self) -> &str {
        match self.dialect {
            SqlDialect::MariaDb => self.innodb_options(),
            SqlDialect::Postgres => " ON COMMIT DROP",
            SqlDialect::DuckDb | SqlDialect::Sqlite | SqlDialect::Other => "",
        }
    }

    /// Names an empty staging table for batches of this schema.
    fn empty_staging_table(&mut self, schema: &Schema) -> Result<String> {
        let define = |field: &Arc<Field>| {
            let ty = LogicalType::of_field(field).unwrap_or(LogicalType::String);
            format!("{} {}", field.name(), types::native(self.dialect, ty).0)
        };
        let definitions = Vec::from_iter(schema.fields().iter().map(define)).join(", ");
        let hash = blake3::hash(definitions.as_bytes()).to_hex();
        let name = format!("{OWN_PREFIX}_stage_{}", &hash[..16]);
        // A rollback to a savepoint may have taken the table away. PostgreSQL keeps a lock for each
        // table that is dropped.
        let create = format!(
            "CREATE TEMPORARY TABLE IF NOT EXISTS {name} ({definitions}){}",
            self.temporary_options()
        );
        let statements = match self.dialect {
            SqlDialect::MariaDb => [format!("DROP TEMPORARY TABLE IF EXISTS {name}"), create],
            SqlDialect::DuckDb => [format!("DROP TABLE IF EXISTS temp.{name}"), create],
            SqlDialect::Postgres => [create, format!("TRUNCATE {name}")],
            SqlDialect::Sqlite | SqlDialect::Other => [create, format!("DELETE FROM {name}")],
        };
        for statement in statements {
            self.wire.execute(&statement)?;
        }
        Ok(name)
    }

    /// Fills a staging table with just this batch, which is meant for `table`.
    fn stage(
        &mut self,
        table: &TableName,
        layout: &BatchLayout,
        batch: &RecordBatch,
    ) -> Result<StagedRows> {
        let staging = self.empty_staging_table(batch.schema_ref())?;
        self.wire.stage(&staging, batch)?;
        let sent = batch.num_rows();
        let counted = self.count(&staging)?;
        if counted != sent as u64 {
            fail!(
                StoreRefused,
                "the driver took {counted} of {sent} rows without saying why, so nothing was stored"
            );
        }
        let columns = &layout.columns;
        Ok(StagedRows {
            dialect: self.dml_dialect(table)?,
            source: DmlSource::Table(staging),
            values: (0..columns.len())
                .map(|at| self.value_at(at, &columns[at]))
                .collect(),
            key_values: layout
                .key
                .iter()
                .map(|at| self.key_at(*at, &columns[*at]))
                .collect(),
            last_column: format!("s.c{}", columns.len()),
        })
    }

    fn count(&mut self, table: &str) -> Result<u64> {
        let counted = self.value(&format!("SELECT count(*) FROM {table}"))?;
        Ok(counted.and_then(|rows| rows.parse().ok()).unwrap_or(0))
    }

    pub fn dml_dialect(&mut self, table: &TableName) -> Result<DmlDialect> {
        Ok(DmlDialect {
            or_abort: self.resolves_conflicts(table)?,
            ..dml_dialect(self.dialect)
        })
    }

    /// Whether the table is in SQLite, and may be defined to replace or skip a row that breaks a
    /// constraint.
    fn resolves_conflicts(&mut self, table: &TableName) -> Result<bool> {
        if self.dialect != SqlDialect::Sqlite {
            return Ok(false);
        }
        let sql = format!(
            "SELECT 1 FROM sqlite_master WHERE name = {} AND sql LIKE '%ON%CONFLICT%'",
            literal(&table.name)
        );
        Ok(self.value(&sql)?.is_some())
    }

    /// Writes the buffered rows.
    pub fn flush(&mut self) -> Result<()> {
        if let Some(mut ingest) = self.ingest.take() {
            ingest.finish()?;
            let counted = self.count(&ddl::table(&ingest.table));
            let unexplained =
                "DuckDB did not take the last rows; check its disk's free space, and memory_limit";
            let (stored, due) = (
                counted.map_err(|cause| cause.noting(unexplained))?,
                ingest.rows,
            );
            if stored != due {
                fail!(
                    StoreRefused,
                    "the driver left {stored} rows in place of {due} without saying why, so nothing was stored"
                );
            }
        }
        let Some(buffered) = self.buffered.take() else {
            return Ok(());
        };
        if self.load_data(&buffered)? {
            return Ok(());
        }
        let batch = match buffered.batches.as_slice() {
            [batch] => batch.clone(),
            batches => concat_batches(batches[0].schema_ref(), batches)?,
        };
        let sent = batch.num_rows() as u64;
        let layout = BatchLayout::whole(buffered.columns, Vec::new());
        let rows = self.stage(&buffered.table, &layout, &batch)?;
        // The joined copy is not needed while the database takes the rows in.
        drop(batch);
        let stored = self.counted(&Dml::new(&buffered.table, &layout, rows).insert())?;
        if stored.is_some_and(|stored| stored != sent) {
            return Err(discarded_row());
        }
        Ok(())
    }

    pub fn append(
        &mut self,
        table: TableName,
        columns: Vec<StoredColumn>,
        batch: RecordBatch,
        lines: Option<Bytes>,
    ) -> Result<()> {
        if let Some(ingest) = &mut self.ingest
            && (&ingest.table, &ingest.columns) == (&table, &columns)
        {
            return ingest.send(batch);
        }
        let differs =
            |buffered: &BufferedRows| buffered.table != table || buffered.columns != columns;
        if self.ingest.is_some() || self.buffered.as_ref().is_some_and(differs) {
            self.flush()?;
        }
        let buffered = self.buffered.get_or_insert_with(|| BufferedRows {
            table,
            columns,
            batches: Vec::new(),
            lines: Vec::new(),
            bytes: 0,
        });
        let was_small = buffered.bytes < STREAMED_BYTES;
        buffered.bytes += bytes_in(&batch);
        buffered.batches.push(batch);
        buffered.lines.extend(lines);
        let bytes = buffered.bytes;
        let enough = match self.dialect {
            SqlDialect::DuckDb => BUFFERED_BYTES,
            SqlDialect::MariaDb => LOADED_BYTES,
            SqlDialect::Postgres | SqlDialect::Sqlite | SqlDialect::Other => 0,
        };
        if self.dialect == SqlDialect::DuckDb && was_small && bytes >= STREAMED_BYTES {
            self.stream_buffered()?;
        }
        if self.buffered.is_some() && bytes >= enough {
            self.flush()?;
        }
        Ok(())
    }

    /// Makes the buffered rows the start of a stream, if their table can take one.
    fn stream_buffered(&mut self) -> Result<()> {
        let Some(buffered) = self.buffered.take() else {
            return Ok(());
        };
        let carried = buffered.batches[0].schema();
        let statement = match self.describe(&buffered.table)? {
            Some((stored, _))
                if goes_straight_in(&stored, &buffered.columns, &carried)
                    && self.value(&constraints_of(&stored.name))?.is_none() =>
            {
                self.wire.ingest(&buffered.table)?
            }
            _ => None,
        };
        let Some(statement) = statement else {
            self.buffered = Some(buffered);
            return Ok(());
        };
        let rows = self.count(&ddl::table(&buffered.table))?;
        let ingest =
            OpenIngest::start(statement, buffered.table, buffered.columns, &carried, rows)?;
        let ingest = self.ingest.insert(ingest);
        buffered
            .batches
            .into_iter()
            .try_for_each(|batch| ingest.send(batch))
    }
}

#[async_trait]
impl StagingSession for PortableSession {
    async fn stage(&mut self, batch: ToStage<'_>) -> Result<StagedRows> {
        let mut rows = batch.rows.into_batch()?;
        if batch.is_numbered {
            let mut arrays = rows.columns().to_vec();
            arrays.push(Arc::new(Int64Array::from_iter_values(
                0..rows.num_rows() as i64,
            )));
            rows = batch_of(arrays)?;
        }
        let table = batch.table.clone();
        let layout = batch.layout.clone();
        self.call(move |connection| connection.stage(&table, &layout, &rows))
            .await
    }
}
