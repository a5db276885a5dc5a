//! Parallel `COPY`: workers fill a new table, each over a connection of its own.
//!
//! The workers cannot see a table that the import's transaction has created. So they fill a staging
//! table and commit it, and the import's transaction then renames the staging table to take the
//! table's place. A staging table whose import has ended is left over, and is dropped by a later
//! import.
//!
//! A standby could see some workers' commits without the others, and the change log would have the
//! rows under the wrong name. So workers are used only where no one follows the log.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use futures::{SinkExt, StreamExt, future::try_join_all};
use tokio::{
    sync::{
        Mutex,
        mpsc::{self, error::SendError},
    },
    time::{Instant, timeout},
};
use tokio_postgres::CopyOutStream;
use tokio_util::task::AbortOnDropHandle;

use super::{
    copy::{CopyData, CopyStatement, CopyWriter},
    locks::{job_lock, lock_id},
    pool::{ConnectionPool, Pooled},
    replication, settings, statements,
};
use crate::{
    error::{Error, Result, error, fail},
    retry::Backoff,
    schema::{Change, TableName, names::quoted},
    store::{
        StoredColumn, TableWrite,
        sql::{AccessMode, ddl},
        text_at,
    },
};

/// A pooler may have no connection to spare, and would keep the import waiting for itself.
const CONNECTING_TIME: Duration = Duration::from_secs(3);
const WAIT_FOR_READERS: Duration = Duration::from_secs(2);
/// The import's connection idles while the workers copy, and a worker idles while it waits for
/// rows.
const MAY_IDLE: &str = "SET LOCAL idle_in_transaction_session_timeout = 0";

/// A stored format: every release finds the tables that another left over by this prefix.
const STAGING_PREFIX: &str = "_weirgate_new_lanes_";

/// The tables that this role may drop, and whose names are like `$1`.
const OWN_TABLES_LIKE: &str = "
SELECT oid::regclass::text, relname::text FROM pg_class
WHERE relname LIKE $1 AND relkind = 'r' AND pg_has_role(relowner, 'USAGE')";

const PUBLICATIONS: &str =
    "SELECT pubname::text FROM pg_publication_tables WHERE tablename = $1::name";

/// The transactions of others that may have taken their snapshot since `$1`. weirgate's own writers
/// keep none.
const READERS: &str = "
SELECT l.virtualxid FROM pg_stat_activity a JOIN pg_locks l ON l.pid = a.pid AND l.locktype = 'virtualxid' AND l.virtualxid = l.virtualtransaction
WHERE a.datname = current_database() AND a.backend_xmin IS NOT NULL AND a.usesysid IS NOT NULL AND a.pid <> pg_backend_pid()
  AND NOT (a.application_name = current_setting('application_name') AND a.backend_xid IS NOT NULL)
  AND (a.query_start < to_timestamp($1::float8) - interval '1s') IS NOT TRUE";

/// Whether the table is new, and has no constraint that the workers could break between them.
pub(super) fn can_fill(table: &TableWrite) -> bool {
    let is_plain = |change: &Change| match change {
        Change::CreateTable {
            key, references, ..
        } => key.is_empty() && references.is_empty(),
        Change::DropTable | Change::AddIndex { unique: false, .. } => true,
        _ => false,
    };
    // The workers could not see the types and sequences that an exact copy has created.
    table.creates() && table.exact().is_none() && table.changes.iter().all(is_plain)
}

/// Whether anyone could tell a staging table from the table. Here and below, `import` is the
/// import's own connection.
pub(super) async fn is_observed(import: &Pooled) -> Result<bool> {
    Ok(!import
        .query(&replication::observers(), &[])
        .await?
        .is_empty())
}

/// Names a staging table for `table`, and takes the lock which shows that the staging table is not
/// left over.
pub(super) async fn reserve_staging_table(import: &Pooled, table: &TableName) -> Result<TableName> {
    let name = format!("{STAGING_PREFIX}{}", uuid::Uuid::now_v7().simple());
    let lock = format!(
        "SELECT pg_advisory_xact_lock({}); {MAY_IDLE}",
        lock_id(&name)
    );
    import.run(&lock).await?;
    Ok(table.sibling(name))
}

/// Opens a transaction for each worker, and commits the staging table. After an error, the import
/// can go on without them.
pub(super) async fn connect_workers(
    pool: &Arc<ConnectionPool>,
    staging: &TableName,
    table: &TableWrite,
    job: &str,
    workers: usize,
) -> Result<Vec<Pooled>> {
    let mut changes = table.changes.clone();
    changes.retain(|change| matches!(change, Change::CreateTable { .. }));
    let create = statements::statements(staging, &changes)?.join(";");
    let begin = format!(
        "{}; SELECT pg_advisory_xact_lock_shared({})",
        settings::begin(AccessMode::Write, MAY_IDLE),
        job_lock(job)
    );
    let connect = async {
        let mut connections = try_join_all((0..workers).map(|_| pool.begin(&begin))).await?;
        let first = connections.first_mut().ok_or_else(Error::cancelled)?;
        first.run(&create).await?;
        // A subscriber would get the rows early, and under a name that it does not know.
        if !first
            .query(PUBLICATIONS, &[&staging.name])
            .await?
            .is_empty()
        {
            fail!(StoreRefused, "a publication covers new tables");
        }
        first.begin(&format!("COMMIT; {begin}")).await?;
        Ok(connections)
    };
    let connected = timeout(CONNECTING_TIME, connect).await;
    connected.unwrap_or_else(|_| Err(error!(Busy, "no connection came in time")))
}

/// The rows that the import's own connection wrote before the workers began.
struct EarlierRows {
    rows: CopyOutStream,
    /// The `COPY` that takes them into the staging table.
    statement: String,
}

struct CopyWorker {
    connection: Pooled,
    statement: CopyStatement,
    /// All workers take their batches from one queue.
    inbox: Arc<Mutex<mpsc::Receiver<CopyData>>>,
}

impl CopyWorker {
    /// Gives the connection, whose transaction is still open.
    async fn run(self, earlier: Option<EarlierRows>) -> Result<Pooled> {
        let mut writer = CopyWriter::default();
        if let Err(cause) = self.fill(&mut writer, earlier).await {
            // The next send then fails, so the import learns of the error.
            self.inbox.lock().await.close();
            return Err(cause);
        }
        writer.end(&self.connection).await?;
        Ok(self.connection)
    }

    async fn fill(&self, writer: &mut CopyWriter, earlier: Option<EarlierRows>) -> Result<()> {
        if let Some(earlier) = earlier {
            self.take_over(earlier).await?;
        }
        while let Some(data) = self.next_batch().await {
            writer.send(&self.connection, &self.statement, data).await?;
        }
        Ok(())
    }

    async fn next_batch(&self) -> Option<CopyData> {
        self.inbox.lock().await.recv().await
    }

    async fn take_over(&self, earlier: EarlierRows) -> Result<()> {
        let watch = &self.connection.watch;
        let mut chunks = Box::pin(earlier.rows).ready_chunks(1000);
        let copy_in = self.connection.client.copy_in(&earlier.statement);
        let mut sink = Box::pin(watch.over(copy_in).await?);
        while let Some(rows) = watch
            .over(async { Ok::<_, Error>(chunks.next().await) })
            .await?
        {
            let rows = rows.into_iter().collect::<Result<Vec<_>, _>>()?;
            watch.over(sink.send(Bytes::from(rows.concat()))).await?;
        }
        watch.over(sink.as_mut().finish()).await?;
        Ok(())
    }
}

pub(super) struct ParallelCopy {
    /// The table in the import's transaction.
    pub table: TableName,
    staging: TableName,
    outbox: mpsc::Sender<CopyData>,
    workers: Vec<AbortOnDropHandle<Result<Pooled>>>,
}

impl ParallelCopy {
    /// Starts a worker on each connection. The first worker also moves the rows that `table` has
    /// already.
    pub async fn start(
        import: &Pooled,
        connections: Vec<Pooled>,
        table: &TableName,
        staging: TableName,
        columns: &[StoredColumn],
    ) -> Result<Self> {
        let staging_name = ddl::table(&staging);
        let copy_out = format!("COPY {} TO STDOUT (FORMAT binary)", ddl::table(table));
        let mut earlier = Some(EarlierRows {
            rows: import.watch.over(import.client.copy_out(&copy_out)).await?,
            statement: format!("COPY {staging_name} FROM STDIN (FORMAT binary)"),
        });
        let statement = CopyStatement::new(&staging_name, columns);
        let (outbox, inbox) = mpsc::channel(1);
        let inbox = Arc::new(Mutex::new(inbox));
        let mut workers = Vec::new();
        for connection in connections {
            let worker = CopyWorker {
                connection,
                statement: statement.clone(),
                inbox: inbox.clone(),
            };
            workers.push(AbortOnDropHandle::new(tokio::spawn(
                worker.run(earlier.take()),
            )));
        }
        Ok(Self {
            table: table.clone(),
            staging,
            outbox,
            workers,
        })
    }

    /// Fails if a worker has failed. [`Self::finish`] then gives the worker's error.
    pub async fn send(&self, data: CopyData) -> Result<(), SendError<CopyData>> {
        self.outbox.send(data).await
    }

    /// Commits the staging table, and within the import's transaction makes it the table.
    pub async fn finish(self, import: &Pooled) -> Result<()> {
        drop(self.outbox);
        let mut connections = Vec::new();
        for worker in self.workers {
            connections.push(worker.await??);
        }
        let clock = import
            .query("SELECT extract(epoch FROM clock_timestamp())::text", &[])
            .await?;
        let before_commits = clock.first().map_or("", |row| text_at(row, 0));
        try_join_all(connections.iter().map(|connection| connection.commit())).await?;
        for connection in connections {
            connection.give_back();
        }

        let table = ddl::table(&self.table);
        let staging = ddl::table(&self.staging);
        let can_rename =
            readers_have_ended(import, before_commits).await? && !is_observed(import).await?;
        let publish = if can_rename {
            format!(
                "DROP TABLE {table}; ALTER TABLE {staging} RENAME TO {}",
                quoted(&self.table.name)
            )
        } else {
            format!(
                "TRUNCATE {table}; INSERT INTO {table} SELECT * FROM {staging}; DROP TABLE {staging}"
            )
        };
        import.run(&publish).await
    }
}

/// Waits briefly for the transactions that may have taken a snapshot between the workers' commits,
/// since they would later see only some of the rows.
async fn readers_have_ended(import: &Pooled, since: &str) -> Result<bool> {
    import.run("SELECT pg_stat_clear_snapshot()").await?;
    let mut readers = import.query(READERS, &[since]).await?;
    let deadline = Instant::now() + WAIT_FOR_READERS;
    let mut backoff = Backoff::for_contention();
    while !readers.is_empty() && Instant::now() < deadline {
        let open = import
            .query(
                "SELECT virtualxid FROM pg_locks WHERE locktype = 'virtualxid'",
                &[],
            )
            .await?;
        readers.retain(|reader| open.contains(reader));
        backoff.pause().await;
    }
    Ok(readers.is_empty())
}

/// The staging tables of imports that have ended without their commit, by their names in SQL.
pub(super) async fn left_over(import: &Pooled) -> Result<Vec<String>> {
    let pattern = format!("{}%", STAGING_PREFIX.replace('_', r"\_"));
    let mut tables = Vec::new();
    for row in import.query(OWN_TABLES_LIKE, &[&pattern]).await? {
        let lock = lock_id(text_at(&row, 1));
        let if_free = format!("SELECT 'yes'::text WHERE pg_try_advisory_xact_lock_shared({lock})");
        if !import.query(&if_free, &[]).await?.is_empty() {
            tables.push(text_at(&row, 0).to_owned());
        }
    }
    Ok(tables)
}

/// A table that cannot be dropped does not fail the import, since the next import tries again. This gives
/// how many were dropped.
pub(super) async fn drop_staging_tables(pool: &Arc<ConnectionPool>, tables: &[String]) -> u64 {
    let mut dropped = 0;
    for table in tables {
        let dropping = async {
            let connection = pool.begin("BEGIN; SET LOCAL lock_timeout = '2s'").await?;
            let sql = format!("DROP TABLE IF EXISTS {table}; COMMIT");
            connection.client.batch_execute(&sql).await?;
            connection.give_back();
            Ok::<_, Error>(())
        };
        let outcome = timeout(2 * CONNECTING_TIME, dropping).await;
        dropped += u64::from(matches!(outcome, Ok(Ok(()))));
    }
    dropped
}
