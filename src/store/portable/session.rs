//! One connection of a generic driver, on a thread of its own.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use tokio::sync::OwnedMutexGuard;

use super::{
    coercions,
    connection::DriverConnection,
    dialect::{SqlDialect, filled},
    endpoint::DriverEndpoint,
    watch::DriverWatch,
    wire::{Insertion, Wire},
};
use crate::{
    blocking::Blocking,
    error::{Result, error, fail},
    schema::{Change, LogicalType, TableName},
    store::{
        Batches, Encoded, Probe, ReadLimits, RowChanges, Selection, StoredColumn, StoredTable,
        TableWrite, WritePlan,
        postgres::{
            activity::Unanswered,
            common::{Notes, OnPostgres},
            settings, statements,
        },
        sql::{
            AccessMode, Identity, Lock, RowStatement, Session, TextRow, TimeSyntax, apply, ddl,
            dml::DmlDialect,
            tie_queries::{self, TieQueries},
        },
    },
};

/// A driver that is stuck does not close. The server rolls back all the same, once the session is
/// ended or the process exits.
const CLOSING_TIME: Duration = Duration::from_secs(3);

pub(super) struct PortableSession {
    pub thread: Blocking<DriverConnection>,
    pub watch: DriverWatch,
    pub dialect: SqlDialect,
    pub access: AccessMode,
    default_schema: Option<String>,
    ledger_schema: Option<String>,
    pub limits: ReadLimits,
    /// The snapshot must not be taken anew: it has been read from, or the transaction writes.
    pub is_held: bool,
    pub allows_row_security: bool,
    pub notes: Notes,
}

impl PortableSession {
    /// `turn` keeps this process's other writers waiting until the connection is closed.
    pub async fn open(
        endpoint: &DriverEndpoint,
        dialect: SqlDialect,
        wire: Box<dyn Wire>,
        access: AccessMode,
        turn: Option<OwnedMutexGuard<()>>,
    ) -> Result<Self> {
        let whereabouts = Arc::default();
        let watch = DriverWatch {
            endpoint: endpoint.clone(),
            dialect,
            session: Arc::downgrade(&whereabouts),
        };
        let thread = Blocking::new(
            "store",
            DriverConnection::new(wire, dialect, whereabouts, turn),
        )?;
        let begin = thread.call(move |connection| {
            Ok((connection.begin(access)?, connection.default_schema.clone()))
        });
        let (ledger_schema, default_schema) = watch.over(begin, Unanswered::Statement).await?;
        Ok(Self {
            thread,
            watch,
            dialect,
            access,
            default_schema,
            ledger_schema,
            limits: ReadLimits::default(),
            is_held: access == AccessMode::Write,
            allows_row_security: false,
            notes: Notes::default(),
        })
    }

    /// Runs `work` on the connection's thread, once the buffered rows are written.
    pub async fn call<T: Send + 'static>(
        &mut self,
        work: impl FnOnce(&mut DriverConnection) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let call = self.thread.call(|connection: &mut DriverConnection| {
            connection.flush()?;
            work(connection)
        });
        self.watch.over(call, Unanswered::Statement).await
    }

    fn on_postgres(&mut self) -> Option<&mut dyn OnPostgres> {
        if self.dialect == SqlDialect::Postgres {
            Some(self)
        } else {
            None
        }
    }
}

#[async_trait]
impl Session for PortableSession {
    async fn execute(&mut self, sql: &str, parameters: &[&str]) -> Result<u64> {
        let sql = filled(sql, parameters);
        // A compare-and-set needs its count, which PostgreSQL's ADBC driver does not give by
        // itself.
        let count = if self.dialect == SqlDialect::Postgres && sql.starts_with("UPDATE ") {
            self.call(move |connection| connection.counted(&sql))
                .await?
        } else {
            self.call(move |connection| connection.wire.execute(&sql))
                .await?
        };
        Ok(count.unwrap_or(0))
    }

    async fn query(&mut self, sql: &str, parameters: &[&str]) -> Result<Vec<TextRow>> {
        let sql = filled(sql, parameters);
        self.call(move |connection| connection.wire.query(&sql))
            .await
    }

    async fn write_counted(&mut self, sql: &str) -> Result<Option<u64>> {
        let sql = sql.to_owned();
        self.call(move |connection| connection.counted(&sql)).await
    }

    fn as_text(&self, expression: &str) -> String {
        expression.to_owned()
    }

    async fn insert_new(&mut self, sql: &str, parameters: &[&str]) -> Result<u64> {
        let sql = filled(sql, parameters);
        // These have no `ON CONFLICT`, but their transaction survives the error.
        if matches!(self.dialect, SqlDialect::MariaDb | SqlDialect::Other) {
            return Ok(
                match self
                    .call(move |connection| connection.wire.insert_new(&sql))
                    .await?
                {
                    Insertion::Added(rows) => rows.unwrap_or(0).max(1),
                    Insertion::KeyTaken => 0,
                },
            );
        }
        let sql = format!("{sql} ON CONFLICT DO NOTHING");
        let count = self
            .call(move |connection| connection.counted(&sql))
            .await?;
        count.ok_or_else(|| {
            error!(
                StoreRefused,
                "the driver does not count the rows that it inserts"
            )
        })
    }

    fn ledger_schema(&self) -> Option<&str> {
        self.ledger_schema.as_deref()
    }

    fn tie_queries(&self) -> Option<&'static TieQueries> {
        match self.dialect {
            SqlDialect::Postgres => Some(&tie_queries::POSTGRES),
            SqlDialect::Sqlite => Some(&tie_queries::SQLITE),
            SqlDialect::MariaDb => Some(&tie_queries::MARIADB),
            SqlDialect::DuckDb => Some(&tie_queries::DUCKDB),
            SqlDialect::Other => None,
        }
    }

    fn default_schema(&self) -> Option<&str> {
        self.default_schema.as_deref()
    }

    async fn work_for(&mut self, jobs: &[String]) -> Result<()> {
        let names = Vec::from_iter(jobs.iter().map(|job| format!("job {job}")));
        self.call(move |connection| {
            for name in names {
                connection.lock(&name, Lock::SchemaChanges)?;
            }
            Ok(())
        })
        .await
    }

    async fn prepare_for(&mut self, plan: &WritePlan) -> Result<()> {
        let Some(postgres) = self.on_postgres() else {
            return Ok(());
        };
        for table in &plan.tables {
            postgres
                .note_furthest_ids(&table.name, &table.columns)
                .await?;
        }
        Ok(())
    }

    async fn resolve(&mut self, table: &TableName) -> Result<TableName> {
        let table = table.clone();
        self.call(move |connection| connection.resolve(&table))
            .await
    }

    async fn describe(&mut self, table: &TableName) -> Result<Option<(StoredTable, Identity)>> {
        let table = table.clone();
        let mut described = self
            .call(move |connection| connection.describe(&table))
            .await?;
        if self.dialect == SqlDialect::Postgres
            && let Some((table, _)) = &mut described
        {
            self.complete_from_postgres(table).await?;
        }
        Ok(described)
    }

    async fn exists(&mut self, table: &TableName) -> Result<bool> {
        let table = table.clone();
        self.call(move |connection| Ok(connection.describe(&table)?.is_some()))
            .await
    }

    async fn tables(&mut self) -> Result<Vec<(TableName, bool)>> {
        self.call(DriverConnection::tables).await
    }

    async fn statements(&mut self, table: &TableName, changes: &[Change]) -> Result<Vec<String>> {
        if let Some(postgres) = self.on_postgres() {
            postgres.check_droppable(table, changes).await?;
        }
        let table = table.clone();
        let changes = changes.to_vec();
        self.call(move |connection| connection.statements(&table, &changes))
            .await
    }

    fn own_rows(&self, table: &TableName) -> String {
        self.notes.own_rows(table)
    }

    async fn check_durable(&mut self, table: &TableName) -> Result<()> {
        let Some(postgres) = self.on_postgres() else {
            return Ok(());
        };
        postgres.check_logged(table).await
    }

    async fn advance_sequences(
        &mut self,
        table: &TableName,
        columns: &[StoredColumn],
    ) -> Result<()> {
        if let Some(postgres) = self.on_postgres() {
            for column in columns {
                postgres.advance_sequence(table, column).await?;
            }
            return Ok(());
        }
        let counted = columns
            .iter()
            .filter(|column| column.has_default && column.ty.is_number());
        let counted = Vec::from_iter(counted.map(|column| column.name.clone()));
        let table = table.clone();
        if counted.is_empty() {
            Ok(())
        } else {
            self.call(move |connection| connection.advance_sequences(&table, &counted))
                .await
        }
    }

    /// Unlogged in PostgreSQL, since a subscriber would halt at rows for a table that it lacks.
    fn create_work_table(&self, table: &TableName, query: &str) -> Result<String> {
        Ok(format!(
            "CREATE{} TABLE {} AS {query}",
            if self.dialect == SqlDialect::Postgres {
                " UNLOGGED"
            } else {
                ""
            },
            ddl::table(table)
        ))
    }

    fn create_as(
        &self,
        table: &TableName,
        options: &BTreeMap<String, String>,
        query: &str,
    ) -> Result<String> {
        if !options.is_empty() {
            fail!(Usage, "table_options are not taken through this driver");
        }
        Ok(format!("CREATE TABLE {} AS {query}", ddl::table(table)))
    }

    async fn replace_view(&mut self, _: &TableName, _: &str) -> Result<bool> {
        Ok(false)
    }

    async fn lock(&mut self, table: &TableName, lock: Lock) -> Result<()> {
        let table = table.clone();
        self.call(move |connection| {
            connection.ensure_schema(table.schema.as_deref())?;
            connection.lock(&table.to_string(), lock)
        })
        .await
    }

    async fn write(
        &mut self,
        _: &TableName,
        table: &TableWrite,
        rows: Encoded,
        statement: &RowStatement,
        _: bool,
    ) -> Result<RowChanges> {
        let lines = match &rows {
            Encoded::Spelt(_, lines) => Some(lines.clone()),
            _ => None,
        };
        let batch = rows.into_batch()?;
        let layout = statement.layout(table);
        coercions::check(self.dialect, &layout.columns, &batch)?;
        if statement.upserts {
            return apply::upsert(self, table, &layout, Encoded::Batch(batch)).await;
        }
        // Not through `call`, which would write the buffered rows that these may join.
        let (table, is_guarded) = (table.name.clone(), table.guarded);
        let append = self.thread.call(move |connection| {
            connection.append(table, layout.columns, batch, lines)?;
            // A refusal must come now, to be laid on one of these rows.
            if is_guarded {
                connection.flush()
            } else {
                Ok(())
            }
        });
        self.watch.over(append, Unanswered::Statement).await?;
        Ok(RowChanges::default())
    }

    async fn temporary_options(&mut self) -> Result<String> {
        self.call(|connection| Ok(connection.temporary_options().to_owned()))
            .await
    }

    async fn allow_temporary_tables(&mut self) -> Result<()> {
        if let Some(postgres) = self.on_postgres() {
            return postgres.begin_again(settings::WRITABLE).await;
        }
        if self.dialect == SqlDialect::MariaDb {
            // At a stricter level, filling a table from a query would lock the rows that it reads.
            let writable = "SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED, READ WRITE";
            self.execute(writable, &[]).await?;
            self.call(|connection| connection.wire.commit()).await?;
        }
        Ok(())
    }

    async fn prepare_joins(
        &mut self,
        table: &TableName,
        columns: &[String],
        is_searched: bool,
    ) -> Result<()> {
        let statements = match self.dialect {
            SqlDialect::Postgres => vec![statements::analysis(table, columns)],
            SqlDialect::Sqlite => ddl::sqlite_join_preparation(table, columns, is_searched),
            SqlDialect::DuckDb | SqlDialect::MariaDb | SqlDialect::Other => Vec::new(),
        };
        for statement in statements {
            self.execute(&statement, &[]).await?;
        }
        Ok(())
    }

    async fn allow_hash_joins(&mut self, allowed: bool) -> Result<()> {
        if self.dialect == SqlDialect::Postgres {
            self.execute(settings::hash_joins(allowed), &[]).await?;
        }
        Ok(())
    }

    async fn dml_dialect(&mut self, table: &TableName) -> Result<DmlDialect> {
        let table = table.clone();
        self.call(move |connection| connection.dml_dialect(&table))
            .await
    }

    fn widened(&self, value: &str, from: LogicalType, to: &StoredColumn) -> String {
        match self.dialect {
            SqlDialect::DuckDb | SqlDialect::Postgres => ddl::widening_cast(value, from, to),
            // These compare numbers and times of any two types by their values.
            SqlDialect::MariaDb | SqlDialect::Sqlite | SqlDialect::Other => value.to_owned(),
        }
    }

    async fn find(&mut self, probe: Probe) -> Result<Vec<Option<bool>>> {
        apply::find(self, probe).await
    }

    async fn delete(&mut self, keys: Probe) -> Result<()> {
        apply::delete(self, keys).await
    }

    /// The receipt holds the provenance.
    async fn annotate(&mut self, _: &TableName, _: &str, _: Option<&str>) -> Result<()> {
        Ok(())
    }

    fn limit_values(&mut self, limits: ReadLimits) {
        self.limits = limits;
    }

    fn allow_row_security(&mut self, allowed: bool) {
        self.allows_row_security = allowed;
    }

    async fn hold(&mut self, selections: &[Selection<'_>]) -> Result<()> {
        if self.is_held {
            return Ok(());
        }
        self.is_held = true;
        if self.dialect == SqlDialect::MariaDb {
            return self.hold_in_mariadb(selections).await;
        }
        match self.on_postgres() {
            Some(postgres) => postgres.lock_then_snapshot(selections).await,
            None => Ok(()),
        }
    }

    async fn read(&mut self, selection: Selection<'_>) -> Result<(SchemaRef, Batches)> {
        self.read_selection(selection, None).await
    }

    fn time_syntax(&self) -> Option<TimeSyntax> {
        match self.dialect {
            SqlDialect::DuckDb | SqlDialect::Postgres => Some(TimeSyntax::WithZone),
            SqlDialect::MariaDb => Some(TimeSyntax::WithoutZone),
            SqlDialect::Sqlite => Some(TimeSyntax::Text),
            SqlDialect::Other => None,
        }
    }

    async fn read_where(
        &mut self,
        table: &StoredTable,
        condition: &str,
    ) -> Result<(SchemaRef, Batches)> {
        self.read_selection(Selection::Table(table), Some(condition))
            .await
    }

    async fn commit(&mut self) -> Result<()> {
        let flush = self.thread.call(DriverConnection::flush);
        self.watch.over(flush, Unanswered::Statement).await?;
        let commit = self.thread.call(|connection| connection.wire.commit());
        self.watch.over(commit, Unanswered::Commit).await?;
        if self.dialect == SqlDialect::MariaDb {
            let on_disk = self.thread.call(DriverConnection::await_innodb_log);
            self.watch.over(on_disk, Unanswered::Commit).await?;
        }
        Ok(())
    }

    async fn close(self: Box<Self>) {
        // DuckDB works in this process, which must not exit under it.
        if self.dialect == SqlDialect::DuckDb {
            return self.thread.close().await;
        }
        tokio::time::timeout(CLOSING_TIME, self.thread.close())
            .await
            .ok();
    }
}
