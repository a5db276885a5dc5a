//! One SQLite connection, on a thread of its own.

use std::{
    collections::{BTreeMap, HashMap},
    path::{Path, PathBuf},
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use rusqlite::{Connection, OpenFlags, functions::FunctionFlags, params_from_iter};
use tokio::sync::OwnedMutexGuard;
use tokio_util::sync::DropGuard;

use super::{
    busy::Busy,
    describe,
    indexes::SetAside,
    read, statements,
    write::{self, RowWriter},
};

use crate::{
    blocking::Blocking,
    convert::TextRows,
    error::{Result, fail},
    schema::{Change, LogicalType, TableName},
    store::{
        Batches, Encoded, Probe, RowChanges, Selection, StoredColumn, StoredTable, TableWrite,
        WritePlan,
        sql::{
            AccessMode, BatchLayout, Identity, Lock, RowStatement, Session, TextRow, TimeSyntax,
            ddl,
            dml::DmlDialect,
            ledger,
            tie_queries::{self, TieQueries},
        },
    },
};

pub(super) struct SqliteSession {
    thread: Blocking<Connection>,
    /// This transaction is the file's first.
    is_first: bool,
    resolves_conflicts: HashMap<TableName, bool>,
    /// None until rows are written.
    indexes: Option<Arc<Mutex<SetAside>>>,
    busy: Busy,
    _ends_waits: DropGuard,
    _turn: Option<OwnedMutexGuard<()>>,
}

impl SqliteSession {
    /// With a `turn`, the session writes.
    pub async fn open(
        path: PathBuf,
        name: String,
        turn: Option<OwnedMutexGuard<()>>,
    ) -> Result<Self> {
        let thread = Blocking::new("store", Connection::open_in_memory()?)?;
        let access = if turn.is_some() {
            AccessMode::Write
        } else {
            AccessMode::Read
        };
        let busy = Busy::default();
        let ends_waits = busy.abandoned.clone().drop_guard();
        let handler = busy.clone();
        let open = move |connection: &mut Connection| {
            open_file(connection, &path, access)?;
            handler.handle(connection, &name)?;
            match access {
                AccessMode::Write => begin_writing(connection),
                AccessMode::Read => {
                    begin_reading(connection)?;
                    Ok(false)
                }
            }
        };
        let is_first = busy.checked(thread.call(open).await)?;
        Ok(Self {
            thread,
            is_first,
            resolves_conflicts: HashMap::new(),
            indexes: None,
            busy,
            _ends_waits: ends_waits,
            _turn: turn,
        })
    }

    /// Whether the table's definition may have an `ON CONFLICT` clause.
    async fn resolves_conflicts(&mut self, table: &TableName) -> Result<bool> {
        if let Some(known) = self.resolves_conflicts.get(table) {
            return Ok(*known);
        }
        let name = table.name.clone();
        let definition = self
            .thread
            .call(move |connection| describe::definition(connection, &name))
            .await?;
        let resolves =
            definition.is_some_and(|(_, sql)| sql.to_ascii_uppercase().contains("CONFLICT"));
        self.resolves_conflicts.insert(table.clone(), resolves);
        Ok(resolves)
    }

    /// The connection with every index in place, for whatever reads a table, and for the commit.
    async fn indexed(&self) -> Result<&Blocking<Connection>> {
        if let Some(indexes) = self.indexes.clone() {
            self.thread
                .call(move |connection| {
                    indexes
                        .lock()
                        .unwrap_or_else(PoisonError::into_inner)
                        .restore(connection)
                })
                .await?;
        }
        Ok(&self.thread)
    }
}

/// Replaces the empty database in memory, which serves a reader if there is no file.
fn open_file(connection: &mut Connection, path: &Path, access: AccessMode) -> Result<()> {
    // A reader too opens the file for writing, so that it can roll back a crashed import and clear
    // the log after itself.
    let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
    if access == AccessMode::Write {
        *connection = Connection::open_with_flags(path, flags | OpenFlags::SQLITE_OPEN_CREATE)?;
    } else if path.exists() {
        *connection = Connection::open_with_flags(path, flags)?;
    }
    connection.set_prepared_statement_cache_capacity(64);
    Ok(())
}

fn begin_reading(connection: &Connection) -> Result<()> {
    connection.execute_batch("PRAGMA query_only = ON; BEGIN")?;
    // The first read takes the lock, and the snapshot.
    describe::definition(connection, ledger::FORMAT)?;
    Ok(())
}

fn add_functions(connection: &mut Connection) -> Result<()> {
    connection.create_scalar_function(
        statements::FLOAT_TEXT,
        1,
        FunctionFlags::SQLITE_UTF8,
        |call| {
            Ok(call
                .get::<Option<f64>>(0)?
                .map(|number| format!("{number:?}")))
        },
    )?;
    Ok(())
}

/// True if the transaction is the file's first to write.
fn begin_writing(connection: &mut Connection) -> Result<bool> {
    add_functions(connection)?;
    // The page size takes effect only in a new file.
    connection.execute_batch(
        "PRAGMA page_size = 16384; PRAGMA cache_size = -16384; PRAGMA foreign_keys = ON; PRAGMA synchronous = FULL; BEGIN IMMEDIATE",
    )?;
    let is_first =
        describe::values::<String>(connection, "SELECT name FROM sqlite_schema LIMIT 1", [])?
            .is_empty();
    let marker = ledger::FORMAT;
    if describe::definition(connection, marker)?.is_none() {
        for statement in ledger::create_tables(None, ledger::LedgerSyntax::PLAIN) {
            connection.execute_batch(&statement)?;
        }
        connection.execute_batch(&ledger::insert_version(None))?;
    } else if describe::definition(connection, ledger::RECEIPTS)?
        .is_some_and(|(_, sql)| !sql.contains(ledger::BY_TIME))
    {
        connection.execute_batch(&ledger::index_receipts(None))?;
    }
    Ok(is_first)
}

fn owned(parameters: &[&str]) -> Vec<String> {
    parameters.iter().copied().map(String::from).collect()
}

pub(super) async fn query(
    thread: &Blocking<Connection>,
    sql: &str,
    parameters: &[&str],
) -> Result<Vec<TextRow>> {
    let sql = sql.to_owned();
    let parameters = owned(parameters);
    let run = move |connection: &mut Connection| {
        let mut statement = connection.prepare_cached(&sql)?;
        let width = statement.column_count();
        Ok(statement
            .query_map(params_from_iter(parameters), |row| {
                (0..width).map(|at| row.get(at)).collect()
            })?
            .collect::<Result<_, _>>()?)
    };
    thread.call(run).await
}

#[async_trait]
impl Session for SqliteSession {
    async fn execute(&mut self, sql: &str, parameters: &[&str]) -> Result<u64> {
        let sql = sql.to_owned();
        let parameters = owned(parameters);
        self.thread
            .call(move |connection| {
                Ok(connection.execute(&sql, params_from_iter(parameters))? as u64)
            })
            .await
    }

    async fn query(&mut self, sql: &str, parameters: &[&str]) -> Result<Vec<TextRow>> {
        query(self.indexed().await?, sql, parameters).await
    }

    fn ledger_schema(&self) -> Option<&str> {
        None
    }

    fn tie_queries(&self) -> Option<&'static TieQueries> {
        Some(&tie_queries::SQLITE)
    }

    async fn prepare_for(&mut self, plan: &WritePlan) -> Result<()> {
        // The tables of a whole database may point at each other in a circle.
        if plan.tables.iter().any(|table| table.blueprint.is_some()) {
            self.execute("PRAGMA defer_foreign_keys = ON", &[]).await?;
        }
        Ok(())
    }

    fn default_schema(&self) -> Option<&str> {
        None
    }

    async fn resolve(&mut self, table: &TableName) -> Result<TableName> {
        table.check_no_catalog()?;
        let table = table.clone();
        self.thread
            .call(move |connection| describe::resolve(connection, &table))
            .await
    }

    async fn describe(&mut self, table: &TableName) -> Result<Option<(StoredTable, Identity)>> {
        let table = table.clone();
        self.indexed()
            .await?
            .call(move |connection| describe::describe(connection, &table))
            .await
    }

    async fn tables(&mut self) -> Result<Vec<(TableName, bool)>> {
        let sql = r"SELECT name, type FROM sqlite_schema WHERE type IN ('table', 'view') AND name NOT LIKE 'sqlite\_%' ESCAPE '\' ORDER BY name";
        let table = |row: TextRow| {
            (
                TableName::bare(row[0].clone().unwrap_or_default()),
                row[1].as_deref() == Some("view"),
            )
        };
        Ok(self.query(sql, &[]).await?.into_iter().map(table).collect())
    }

    async fn statements(&mut self, table: &TableName, changes: &[Change]) -> Result<Vec<String>> {
        let table = table.clone();
        let changes = changes.to_vec();
        self.indexed()
            .await?
            .call(move |connection| statements::statements(connection, &table, &changes))
            .await
    }

    fn create_as(
        &self,
        table: &TableName,
        options: &BTreeMap<String, String>,
        query: &str,
    ) -> Result<String> {
        if !options.is_empty() {
            fail!(
                Usage,
                "SQLite takes no table_options for a table that is made from a query"
            );
        }
        Ok(format!("CREATE TABLE {} AS {query}", ddl::table(table)))
    }

    async fn replace_view(&mut self, _: &TableName, _: &str) -> Result<bool> {
        Ok(false)
    }

    /// The transaction already holds the whole file.
    async fn lock(&mut self, _: &TableName, _: Lock) -> Result<()> {
        Ok(())
    }

    async fn write(
        &mut self,
        into: &TableName,
        table: &TableWrite,
        rows: Encoded,
        statement: &RowStatement,
        _: bool,
    ) -> Result<RowChanges> {
        let batch = rows.into_batch()?;
        let writer = RowWriter {
            table: into.clone(),
            layout: statement.layout(table),
            resolves_conflicts: self.resolves_conflicts(into).await?,
        };
        let upserts = statement.upserts;
        let indexes = self.indexes.get_or_insert_default().clone();
        let write = move |connection: &mut Connection| {
            if upserts {
                return writer.upsert(connection, &batch);
            }
            let mut indexes = indexes.lock().unwrap_or_else(PoisonError::into_inner);
            indexes.note_append(connection, &writer.table.name, batch.num_rows())?;
            writer.insert(connection, &batch)?;
            Ok(RowChanges::default())
        };
        let written = self.thread.call(write).await;
        self.busy.checked(written)
    }

    async fn allow_temporary_tables(&mut self) -> Result<()> {
        self.thread.call(add_functions).await?;
        self.execute("PRAGMA query_only = OFF", &[]).await?;
        Ok(())
    }

    async fn prepare_joins(
        &mut self,
        table: &TableName,
        columns: &[String],
        is_searched: bool,
    ) -> Result<()> {
        for statement in ddl::sqlite_join_preparation(table, columns, is_searched) {
            self.execute(&statement, &[]).await?;
        }
        Ok(())
    }

    async fn dml_dialect(&mut self, table: &TableName) -> Result<DmlDialect> {
        Ok(write::dialect(self.resolves_conflicts(table).await?))
    }

    fn widened(&self, value: &str, from: LogicalType, to: &StoredColumn) -> String {
        statements::widened_value(value, from, to.ty)
    }

    async fn find(&mut self, probe: Probe) -> Result<Vec<Option<bool>>> {
        let thread = self.indexed().await?;
        thread
            .call(move |connection| write::find(connection, probe))
            .await
    }

    async fn delete(&mut self, keys: Probe) -> Result<()> {
        let batch = keys.rows.into_batch()?;
        let writer = RowWriter {
            table: keys.table,
            layout: BatchLayout::whole(keys.columns, keys.key),
            resolves_conflicts: false,
        };
        let thread = self.indexed().await?;
        thread
            .call(move |connection| writer.delete(connection, &batch))
            .await
    }

    /// SQLite has neither comments nor owners. The receipt holds the provenance.
    async fn annotate(&mut self, _: &TableName, _: &str, _: Option<&str>) -> Result<()> {
        Ok(())
    }

    async fn read(&mut self, selection: Selection<'_>) -> Result<(SchemaRef, Batches)> {
        let sql = match selection {
            Selection::Table(table) => format!("SELECT * FROM {}", ddl::table(&table.name)),
            Selection::Query(sql) => sql.to_owned(),
        };
        let described = sql.clone();
        let columns = self
            .indexed()
            .await?
            .call(move |connection| read::columns(connection, &described))
            .await?;
        Ok((
            TextRows::new(&columns).schema(),
            self.thread
                .stream(move |connection, send| read::stream(connection, &sql, &columns, send)),
        ))
    }

    fn time_syntax(&self) -> Option<TimeSyntax> {
        Some(TimeSyntax::Text)
    }

    async fn read_where(
        &mut self,
        table: &StoredTable,
        condition: &str,
    ) -> Result<(SchemaRef, Batches)> {
        let sql = format!(
            "SELECT * FROM {} WHERE {condition}",
            ddl::table(&table.name)
        );
        self.read(Selection::Query(&sql)).await
    }

    async fn commit(&mut self) -> Result<()> {
        let is_first = self.is_first;
        let commit = move |connection: &mut Connection| {
            connection.execute_batch("COMMIT")?;
            // The first load skips the write-ahead log, which would write every page twice for
            // readers that do not exist yet. Neither step is needed for the commit to hold, so they
            // do not wait for readers and may fail.
            connection.busy_timeout(Duration::ZERO).ok();
            connection
                .query_row(
                    if is_first {
                        "PRAGMA journal_mode = WAL"
                    } else {
                        "PRAGMA wal_checkpoint(TRUNCATE)"
                    },
                    [],
                    |_| Ok(()),
                )
                .ok();
            Ok(())
        };
        let committed = self.indexed().await?.call(commit).await;
        committed.or_else(|cause| self.busy.checked(Err(cause)))
    }

    async fn close(self: Box<Self>) {
        self.busy.abandoned.cancel();
        self.thread.close().await;
    }
}
