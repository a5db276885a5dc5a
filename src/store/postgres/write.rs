//! Rows into PostgreSQL: `COPY` straight into the table, or into a staging table where keys are
//! matched.

use async_trait::async_trait;

use super::{
    copy::{CopyData, CopyStatement},
    parallel_copy::{self, ParallelCopy},
    session::PostgresSession,
    statements::DIALECT,
};
use crate::{
    error::Result,
    schema::{Change, TableName},
    store::{
        Encoded, OWN_PREFIX, StoredColumn, TableWrite,
        sql::{
            BatchLayout, RowStatement, Session,
            apply::{StagingSession, ToStage},
            ddl,
            dml::StagedRows,
        },
    },
};

/// No row if the server has no `MERGE`, or counts nothing.
const INSERTED_SO_FAR: &str = "SELECT pg_stat_get_xact_tuples_inserted($1::regclass)::text \
    WHERE current_setting('server_version_num')::int >= 150000 AND current_setting('track_counts')::bool";

fn names(columns: &[StoredColumn]) -> impl Iterator<Item = &str> {
    columns.iter().map(|column| column.name.as_str())
}

/// Whether the rows have all of the table's columns, in the table's order.
fn has_every_column(table: &TableWrite, statement: &RowStatement) -> bool {
    let kept = match &table.expected {
        Some(stored) if !table.creates() => stored.columns.as_slice(),
        _ => &[],
    };
    let added = table
        .changes
        .iter()
        .flat_map(Change::new_columns)
        .map(|column| column.name.as_str());
    statement.left_out.is_empty() && names(kept).chain(added).eq(names(&table.columns))
}

impl PostgresSession {
    /// As [`Session::write`], for rows that are only added.
    pub(super) async fn append(
        &mut self,
        into: &TableName,
        table: &TableWrite,
        rows: Encoded,
        statement: &RowStatement,
        fresh: bool,
    ) -> Result<()> {
        let data = CopyData::of(rows)?;
        // The staging table of a parallel COPY takes the table's place, and was not created in this
        // transaction.
        let fresh = fresh && !self.tried_in_parallel.contains(into);
        self.appended_bytes += data.body.len();
        let is_worth_workers =
            self.spread.connections > 1 && self.appended_bytes > self.spread.after_bytes;
        if fresh && is_worth_workers && parallel_copy::can_fill(table) {
            self.start_parallel_copy(into, table).await?;
        }
        if let Some(parallel) = &self.parallel
            && parallel.table == *into
            && parallel.send(data.clone()).await.is_ok()
        {
            return Ok(());
        }
        self.end_parallel_copy().await?;
        let name = ddl::table(into);
        let mut copy = if has_every_column(table, statement) {
            CopyStatement::unlisted(&name, &table.columns)
        } else {
            CopyStatement::new(&name, &statement.layout(table).columns)
        };
        copy.freezes = fresh;
        self.copy.send(&self.connection, &copy, data).await
    }

    /// If workers cannot be had, the rest of the import does not ask for them again.
    async fn start_parallel_copy(&mut self, into: &TableName, table: &TableWrite) -> Result<()> {
        self.end_copy().await?;
        self.tried_in_parallel.push(into.clone());
        if parallel_copy::is_observed(&self.connection).await? {
            tracing::info!(
                "loading over one connection, since a standby, a replication slot or an event trigger would see the others"
            );
        } else {
            let staging = parallel_copy::reserve_staging_table(&self.connection, into).await?;
            self.staging_tables.push(staging.clone());
            let workers = self.spread.connections;
            match parallel_copy::connect_workers(&self.pool, &staging, table, &self.job, workers)
                .await
            {
                Ok(connections) => {
                    let started = ParallelCopy::start(
                        &self.connection,
                        connections,
                        into,
                        staging,
                        &table.columns,
                    );
                    self.parallel = Some(started.await?);
                    return Ok(());
                }
                Err(cause) => tracing::info!(%cause, "loading over one connection"),
            }
        }
        self.spread.connections = 1;
        Ok(())
    }

    async fn end_parallel_copy(&mut self) -> Result<()> {
        let Some(parallel) = self.parallel.take() else {
            return Ok(());
        };
        self.appended_bytes = 0;
        parallel.finish(&self.connection).await
    }

    /// Must come before any other statement on the connection.
    pub(super) async fn end_copy(&mut self) -> Result<()> {
        self.end_parallel_copy().await?;
        self.copy.end(&self.connection).await
    }

    /// An empty temporary table with the types of these columns, and one more column if `extra`
    /// defines it.
    async fn empty_staging_table(
        &mut self,
        like: &TableName,
        columns: &[StoredColumn],
        extra: Option<String>,
    ) -> Result<String> {
        let table = ddl::table(like);
        let list = ddl::columns(names(columns));
        let hash = blake3::hash(format!("{table} {list} {extra:?}").as_bytes()).to_hex();
        let staging = format!("pg_temp.{OWN_PREFIX}_stage_{}", &hash[..16]);
        // A rollback to a savepoint may have taken the table away again, so the server is asked
        // each time.
        let found = self
            .value("SELECT to_regclass($1)::text", &[&staging])
            .await?;
        if found.is_some() {
            self.execute(&format!("TRUNCATE {staging}"), &[]).await?;
            return Ok(staging);
        }
        let create = format!(
            "CREATE TEMPORARY TABLE {staging} ON COMMIT DROP AS SELECT {list} FROM {table} WITH NO DATA"
        );
        self.execute(&create, &[]).await?;
        if let Some(column) = extra {
            self.execute(&format!("ALTER TABLE {staging} ADD COLUMN {column}"), &[])
                .await?;
        }
        Ok(staging)
    }

    /// As [`Session::merge_counted`]. `MERGE` gives only a sum, which the transaction's own
    /// statistics split.
    pub(super) async fn merge_and_count(
        &mut self,
        table: &TableName,
        sql: &str,
    ) -> Result<Option<[u64; 2]>> {
        let table = ddl::table(table);
        let number = |text: Option<String>| text?.parse::<u64>().ok();
        let Some(before) = number(self.value(INSERTED_SO_FAR, &[&table]).await?) else {
            return Ok(None);
        };
        let written = self.execute(sql, &[]).await?;
        let after = number(self.value(INSERTED_SO_FAR, &[&table]).await?);
        let inserted = after.unwrap_or(0).saturating_sub(before).min(written);
        Ok(Some([written - inserted, inserted]))
    }

    /// Forces the planner to join by index, or lets it choose again.
    pub(super) async fn plan_by_index(&mut self, by_index: bool) -> Result<()> {
        self.end_copy().await?;
        let value = if by_index { "off" } else { "DEFAULT" };
        let settings = ["enable_hashjoin", "enable_mergejoin", "enable_seqscan"]
            .map(|setting| format!("SET LOCAL {setting} = {value};"));
        self.connection.run(&settings.concat()).await
    }
}

#[async_trait]
impl StagingSession for PostgresSession {
    async fn stage(&mut self, batch: ToStage<'_>) -> Result<StagedRows> {
        let number = format!("{OWN_PREFIX}_row");
        let extra = if batch.is_numbered {
            Some(format!("{number} bigint GENERATED ALWAYS AS IDENTITY"))
        } else if batch.layout.has_mask() {
            Some(format!("{} text", BatchLayout::MASK))
        } else {
            None
        };
        // One table serves every batch, whichever columns the batch has, since each table would
        // hold locks to the end.
        let staging = self
            .empty_staging_table(batch.table, batch.possible_columns, extra)
            .await?;
        let copy = CopyStatement::new(&staging, &batch.layout.columns_with_mask());
        self.copy
            .send(&self.connection, &copy, CopyData::of(batch.rows)?)
            .await?;
        // Knowing nothing of a temporary table, the planner may scan the whole target for every
        // batch.
        self.plan_by_index(batch.is_indexed).await?;
        let last_column = if batch.is_numbered {
            // The identity counts on from earlier batches.
            format!("(s.{number} - (SELECT min({number}) FROM {staging}))::text")
        } else {
            format!("s.{}", BatchLayout::MASK)
        };
        Ok(StagedRows::by_name(
            DIALECT,
            staging,
            batch.layout,
            last_column,
        ))
    }
}
