//! One PostgreSQL connection with its open transaction.

use std::{collections::BTreeMap, sync::Arc};

use arrow::datatypes::SchemaRef;
use async_trait::async_trait;

use super::{
    append::Appender,
    common::{Notes, OnPostgres},
    connection::typed,
    copy::CopyWriter,
    definitions, describe,
    locks::job_lock,
    parallel_copy::{self, ParallelCopy},
    pool::{ConnectionPool, Pooled},
    replication, settings, statements, views,
};
use crate::{
    error::{ErrorKind, Result, fail},
    phrase::option,
    retry::Backoff,
    schema::{Change, TableName, names::quoted},
    store::{
        Batches, Encoded, ExactDatabase, Probe, RowChanges, Selection, Settled, Spread,
        StoredColumn, StoredTable, TableWrite, WritePlan,
        sql::{
            AccessMode, DependentView, Identity, Lock, RowStatement, Session, TextRow, TimeSyntax,
            apply, ddl,
            dml::DmlDialect,
            tie_queries::{self, TieQueries},
        },
    },
    waiting::{Awaited, Wait},
};

/// A waiting `ALTER TABLE` stalls every later reader, so an import waits for its lock only briefly,
/// and tries again.
const LOCK_WAIT: &str = "500ms";

const RELATION_KIND: &str = "SELECT relkind::text FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace WHERE nspname = $1::name AND relname = $2::name";

pub(super) struct PostgresSession {
    pub(super) connection: Pooled,
    pub(super) pool: Arc<ConnectionPool>,
    appender: Arc<Appender>,
    pub(super) access: AccessMode,
    /// The snapshot must not be taken anew: it has been read from, or the transaction writes.
    pub(super) is_held: bool,
    pub(super) allows_row_security: bool,
    exported_snapshot: Option<String>,
    pub(super) default_schema: Option<String>,
    pub(super) ledger_schema: Option<String>,
    notes: Notes,
    pub(super) copy: CopyWriter,
    pub(super) job: String,
    pub(super) spread: Spread,
    /// Enough of these make a parallel COPY worth its cost.
    pub(super) appended_bytes: usize,
    pub(super) parallel: Option<ParallelCopy>,
    /// The tables for which a parallel COPY was tried.
    pub(super) tried_in_parallel: Vec<TableName>,
    /// Those of the parallel COPYs. They outlast a rollback, and must then be dropped.
    pub(super) staging_tables: Vec<TableName>,
    commit: CommitState,
}

#[derive(PartialEq)]
enum CommitState {
    NotSent,
    Unanswered,
    Refused,
    Done,
}

impl PostgresSession {
    pub async fn open(
        pool: &Arc<ConnectionPool>,
        appender: &Arc<Appender>,
        access: AccessMode,
    ) -> Result<Self> {
        let begin = settings::begin(access, "");
        let mut session = Self {
            connection: pool.begin(&begin).await?,
            pool: pool.clone(),
            appender: appender.clone(),
            access,
            is_held: access == AccessMode::Write,
            allows_row_security: false,
            exported_snapshot: None,
            default_schema: None,
            ledger_schema: None,
            notes: Notes::default(),
            copy: CopyWriter::default(),
            job: String::new(),
            spread: Spread::default(),
            appended_bytes: 0,
            parallel: None,
            tried_in_parallel: Vec::new(),
            staging_tables: Vec::new(),
            commit: CommitState::NotSent,
        };
        session.find_schemas().await?;
        if access == AccessMode::Write {
            session.ensure_ledger(&begin).await?;
        }
        Ok(session)
    }

    fn on_postgres(&mut self) -> &mut dyn OnPostgres {
        self
    }

    pub(super) async fn ensure_schema(&mut self, schema: &str) -> Result<()> {
        let exists = "SELECT 'yes'::text FROM pg_namespace WHERE nspname = $1::name";
        if self.value(exists, &[schema]).await?.is_none() {
            self.advisory_lock(&format!("schema {schema}")).await?;
            let create = format!("CREATE SCHEMA IF NOT EXISTS {}", quoted(schema));
            self.execute(&create, &[]).await?;
        }
        Ok(())
    }

    /// Runs statements whose failure must not end the transaction. Their outcome is the inner
    /// result.
    pub(super) async fn attempt(&mut self, statements: &[&str]) -> Result<Result<()>> {
        self.execute("SAVEPOINT weirgate_attempt", &[]).await?;
        let mut outcome = Ok(());
        for statement in statements {
            let Err(cause) = self.execute(statement, &[]).await else {
                continue;
            };
            if cause.kind() == ErrorKind::StoreUnavailable {
                return Err(cause);
            }
            self.execute("ROLLBACK TO SAVEPOINT weirgate_attempt", &[])
                .await?;
            outcome = Err(cause);
            break;
        }
        self.execute("RELEASE SAVEPOINT weirgate_attempt", &[])
            .await?;
        Ok(outcome)
    }

    /// As [`Self::attempt`], for a statement that waits only so long for its locks.
    pub(super) async fn attempt_within(
        &mut self,
        lock_timeout: &str,
        statement: &str,
    ) -> Result<Result<()>> {
        let limit = format!("SET LOCAL lock_timeout = '{lock_timeout}'");
        self.attempt(&[&limit, statement, "SET LOCAL lock_timeout = DEFAULT"])
            .await
    }

    /// Runs a `LOCK TABLE` in short tries, between which the readers that queued behind it get
    /// through.
    async fn lock_in_tries(&mut self, table: &TableName, statement: &str) -> Result<()> {
        let awaited = Awaited::lock(format!(
            "a lock on table {table}, which stays in use by other transactions"
        ));
        let mut wait = Wait::begin();
        let mut backoff = Backoff::for_costly_try();
        loop {
            match self.attempt_within(LOCK_WAIT, statement).await? {
                Err(cause) if cause.kind() == ErrorKind::Conflict => wait.go_on(&awaited)?,
                outcome => return outcome,
            }
            backoff.pause().await;
        }
    }
}

#[async_trait]
impl OnPostgres for PostgresSession {
    fn notes(&mut self) -> &mut Notes {
        &mut self.notes
    }

    async fn begin_again(&mut self, first: &str) -> Result<()> {
        let begin = |first| format!("ROLLBACK; {}", settings::begin(AccessMode::Read, first));
        let Some(snapshot) = &self.exported_snapshot else {
            return self.connection.begin(&begin(first)).await;
        };
        // The snapshot is older than any lock. It is gone if its own connection has ended.
        let import = format!("SET TRANSACTION SNAPSHOT {}", statements::literal(snapshot));
        let begun = self.connection.begin(&begin(&import)).await;
        begun.map_err(|cause| cause.with_kind(ErrorKind::SourceUnavailable))
    }
}

#[async_trait]
impl Session for PostgresSession {
    async fn execute(&mut self, sql: &str, parameters: &[&str]) -> Result<u64> {
        self.end_copy().await?;
        self.connection
            .watch
            .over(
                self.connection
                    .client
                    .execute_typed(sql, &typed(parameters)),
            )
            .await
    }

    async fn query(&mut self, sql: &str, parameters: &[&str]) -> Result<Vec<TextRow>> {
        self.end_copy().await?;
        self.connection.query(sql, parameters).await
    }

    async fn work_for(&mut self, jobs: &[String]) -> Result<()> {
        let locks = Vec::from_iter(jobs.iter().map(|job| job_lock(job).to_string())).join(", ");
        let sql = format!(
            "SELECT pg_advisory_xact_lock_shared(id) FROM unnest(ARRAY[{locks}]::bigint[]) id"
        );
        self.execute(&sql, &[]).await?;
        Ok(())
    }

    async fn drop_left_over(&mut self) -> Result<u64> {
        let left_over = parallel_copy::left_over(&self.connection).await?;
        Ok(parallel_copy::drop_staging_tables(&self.pool, &left_over).await)
    }

    async fn prepare_for(&mut self, plan: &WritePlan) -> Result<()> {
        self.job = plan.job.clone();
        self.spread = plan.spread;
        self.drop_left_over().await?;
        for table in &plan.tables {
            self.on_postgres()
                .note_furthest_ids(&table.name, &table.columns)
                .await?;
        }
        Ok(())
    }

    fn ledger_schema(&self) -> Option<&str> {
        self.ledger_schema.as_deref()
    }

    fn default_schema(&self) -> Option<&str> {
        self.default_schema.as_deref()
    }

    async fn resolve(&mut self, table: &TableName) -> Result<TableName> {
        describe::resolve(self, table).await
    }

    async fn describe(&mut self, table: &TableName) -> Result<Option<(StoredTable, Identity)>> {
        describe::describe(self, table).await
    }

    /// Planning the query that describes a table takes longer than a small import's rows.
    async fn exists(&mut self, table: &TableName) -> Result<bool> {
        Ok(self
            .value(
                RELATION_KIND,
                &[table.schema.as_deref().unwrap_or_default(), &table.name],
            )
            .await?
            .is_some())
    }

    async fn tables(&mut self) -> Result<Vec<(TableName, bool)>> {
        describe::tables(self).await
    }

    async fn statements(&mut self, table: &TableName, changes: &[Change]) -> Result<Vec<String>> {
        if statements::has_geometry(changes)
            && self
                .value("SELECT to_regtype('geometry')::text", &[])
                .await?
                .is_none()
        {
            fail!(
                Schema,
                [
                    "a geometry column needs PostGIS: install it on the server (Debian's postgis package), run CREATE EXTENSION postgis in this \
                 database and keep its schema on the search_path; or store the WKB as it is with ",
                    option("type").set_to("COL=binary")
                ]
            );
        }
        self.on_postgres().check_droppable(table, changes).await?;
        statements::statements(table, changes)
    }

    fn own_rows(&self, table: &TableName) -> String {
        self.notes.own_rows(table)
    }

    async fn check_durable(&mut self, table: &TableName) -> Result<()> {
        self.on_postgres().check_logged(table).await
    }

    async fn hide_from_change_log(&mut self, table: &TableName) -> Result<bool> {
        if self.value(&replication::decoders(), &[]).await?.is_none() {
            return Ok(false);
        }
        let sql = format!("ALTER TABLE {} SET UNLOGGED", ddl::table(table));
        self.execute(&sql, &[]).await?;
        Ok(true)
    }

    async fn advance_sequences(
        &mut self,
        table: &TableName,
        columns: &[StoredColumn],
    ) -> Result<()> {
        for column in columns {
            self.on_postgres().advance_sequence(table, column).await?;
        }
        Ok(())
    }

    /// Unlogged, since a subscriber would halt at rows for a table that it lacks.
    fn create_work_table(&self, table: &TableName, query: &str) -> Result<String> {
        Ok(format!(
            "CREATE UNLOGGED TABLE {} AS {query}",
            ddl::table(table)
        ))
    }

    fn create_as(
        &self,
        table: &TableName,
        options: &BTreeMap<String, String>,
        query: &str,
    ) -> Result<String> {
        Ok(format!(
            "CREATE TABLE {}{} AS {query}",
            ddl::table(table),
            statements::table_options(options)?
        ))
    }

    async fn replace_view(&mut self, view: &TableName, query: &str) -> Result<bool> {
        Ok(self
            .attempt(&[&format!(
                "CREATE OR REPLACE VIEW {} AS {query}",
                ddl::table(view)
            )])
            .await?
            .is_ok())
    }

    async fn lock(&mut self, table: &TableName, lock: Lock) -> Result<()> {
        let schema = table.schema.as_deref().unwrap_or_default();
        self.ensure_schema(schema).await?;
        if lock > Lock::SchemaChanges {
            self.advisory_lock(&table.to_string()).await?;
        }
        let only = match self
            .value(RELATION_KIND, &[schema, &table.name])
            .await?
            .as_deref()
        {
            Some("r") => "ONLY ",
            Some("p") => "",
            _ => return Ok(()),
        };
        let statement = |mode| format!("LOCK TABLE {only}{} IN {mode} MODE", ddl::table(table));
        match lock {
            Lock::SchemaChanges | Lock::KeyedImports => {
                self.execute(&statement("ROW EXCLUSIVE"), &[]).await?;
                Ok(())
            }
            Lock::Writers => {
                self.lock_in_tries(table, &statement("SHARE ROW EXCLUSIVE"))
                    .await
            }
            Lock::Everyone => {
                self.lock_in_tries(table, &statement("ACCESS EXCLUSIVE"))
                    .await
            }
        }
    }

    async fn write(
        &mut self,
        into: &TableName,
        table: &TableWrite,
        rows: Encoded,
        statement: &RowStatement,
        fresh: bool,
    ) -> Result<RowChanges> {
        if statement.upserts {
            self.upsert(table, rows, statement).await
        } else {
            self.append(into, table, rows, statement, fresh).await?;
            Ok(RowChanges::default())
        }
    }

    async fn flush(&mut self) -> Result<()> {
        self.end_copy().await
    }

    async fn note_appendable(&mut self, table: &TableWrite) -> Result<()> {
        self.appender.clone().note(self, table).await
    }

    async fn temporary_options(&mut self) -> Result<String> {
        Ok(" ON COMMIT DROP".to_owned())
    }

    async fn allow_temporary_tables(&mut self) -> Result<()> {
        self.begin_again(settings::WRITABLE).await
    }

    /// The planner knows nothing of a temporary table until it is analysed.
    async fn prepare_joins(
        &mut self,
        table: &TableName,
        columns: &[String],
        _: bool,
    ) -> Result<()> {
        self.plan_by_index(false).await?;
        self.execute(&statements::analysis(table, columns), &[])
            .await?;
        Ok(())
    }

    async fn dml_dialect(&mut self, _: &TableName) -> Result<DmlDialect> {
        Ok(statements::DIALECT)
    }

    async fn allow_hash_joins(&mut self, allowed: bool) -> Result<()> {
        self.execute(settings::hash_joins(allowed), &[])
            .await
            .map(drop)
    }

    async fn merge_counted(&mut self, table: &TableName, sql: &str) -> Result<Option<[u64; 2]>> {
        self.merge_and_count(table, sql).await
    }

    async fn own_views_over(&mut self, table: &TableName) -> Result<Vec<DependentView>> {
        views::own_views_over(self, table).await
    }

    async fn find(&mut self, probe: Probe) -> Result<Vec<Option<bool>>> {
        apply::find(self, probe).await
    }

    async fn delete(&mut self, keys: Probe) -> Result<()> {
        apply::delete(self, keys).await
    }

    async fn annotate(
        &mut self,
        table: &TableName,
        comment: &str,
        owner: Option<&str>,
    ) -> Result<()> {
        // The rows are all written, and the user's own queries may come next.
        self.plan_by_index(false).await?;
        self.set_comment_and_owner(table, comment, owner).await
    }

    fn allow_row_security(&mut self, allowed: bool) {
        self.allows_row_security = allowed;
    }

    fn use_snapshot(&mut self, name: &str) {
        self.exported_snapshot = Some(name.to_owned());
    }

    async fn hold(&mut self, selections: &[Selection<'_>]) -> Result<()> {
        if self.is_held {
            return Ok(());
        }
        self.is_held = true;
        self.on_postgres().lock_then_snapshot(selections).await
    }

    async fn read(&mut self, selection: Selection<'_>) -> Result<(SchemaRef, Batches)> {
        self.read_selection(selection, None).await
    }

    async fn schema_of(&mut self, selection: Selection<'_>) -> Result<SchemaRef> {
        Ok(self.read_selection(selection, Some("false")).await?.0)
    }

    fn tie_queries(&self) -> Option<&'static TieQueries> {
        Some(&tie_queries::POSTGRES)
    }

    async fn exact_database(&mut self, tables: &[StoredTable]) -> Result<ExactDatabase> {
        definitions::of_tables(self, tables).await
    }

    fn time_syntax(&self) -> Option<TimeSyntax> {
        Some(TimeSyntax::WithZone)
    }

    async fn read_where(
        &mut self,
        table: &StoredTable,
        condition: &str,
    ) -> Result<(SchemaRef, Batches)> {
        self.read_selection(Selection::Table(table), Some(condition))
            .await
    }

    async fn settle(&mut self, selection: Selection<'_>, column: &str) -> Result<Settled> {
        self.settle_column(selection, column).await
    }

    async fn commit(&mut self) -> Result<()> {
        self.end_copy().await?;
        self.commit = CommitState::Unanswered;
        let committed = self.connection.commit().await;
        self.commit = match &committed {
            Ok(()) => CommitState::Done,
            Err(cause) if cause.kind() == ErrorKind::StoreUnavailable => CommitState::Unanswered,
            Err(_) => CommitState::Refused,
        };
        committed
    }

    async fn close(mut self: Box<Self>) {
        // Dropping a COPY fails it.
        self.copy = CopyWriter::default();
        self.parallel = None;
        match self.commit {
            CommitState::Done => return self.connection.give_back(),
            CommitState::Unanswered => self.connection.watch.end_transaction().await,
            CommitState::NotSent | CommitState::Refused => {}
        }
        self.connection.roll_back().await;
        let staging_tables = Vec::from_iter(self.staging_tables.iter().map(ddl::table));
        parallel_copy::drop_staging_tables(&self.pool, &staging_tables).await;
    }
}
