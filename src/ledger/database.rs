//! The ledger's tables, and the way of each statement to them.
//!
//! The tables are a stored format: change them only with a new version.

use std::time::Duration;

use tokio::sync::Semaphore;

use super::rows::json_at;
use crate::{
    error::{Error, Result, error, fail, newer_format},
    store::{
        TextRow,
        autocommit::{self, Autocommit},
    },
};

const FORMAT_VERSION: u32 = 1;
const CONNECTIONS: usize = 4;
const STATEMENT_TIMEOUT: Duration = Duration::from_secs(15);

/// `due` is when a running job's lease ends, or an open job expires. `held` is 0 once a job is
/// handed back. `recipe` is the job's definition, and `pins` its inputs or the tokens of its parts.
const TABLES: &str = "
CREATE TABLE IF NOT EXISTS _weirgate_jobs_format (version INTEGER NOT NULL PRIMARY KEY);
CREATE TABLE IF NOT EXISTS _weirgate_jobs (
  id TEXT NOT NULL PRIMARY KEY, store TEXT NOT NULL, state TEXT NOT NULL, origin TEXT NOT NULL, holder TEXT NOT NULL,
  held INTEGER NOT NULL, attempts INTEGER NOT NULL, cancel INTEGER NOT NULL, due BIGINT, created BIGINT NOT NULL,
  updated BIGINT NOT NULL, progress TEXT NOT NULL, recipe TEXT, pins TEXT, outcome TEXT);
CREATE INDEX IF NOT EXISTS _weirgate_jobs_age ON _weirgate_jobs (created);
CREATE INDEX IF NOT EXISTS _weirgate_jobs_live ON _weirgate_jobs (state) WHERE state IN ('open', 'running');
CREATE TABLE IF NOT EXISTS _weirgate_jobs_parts (
  job TEXT NOT NULL, token TEXT NOT NULL, table_name TEXT NOT NULL, row_count BIGINT NOT NULL, PRIMARY KEY (job, token));";

/// These hold nothing that must last, so a ledger that lacks them gets them with no new version.
const PRESENCE_TABLES: &str = "
CREATE TABLE IF NOT EXISTS _weirgate_jobs_replicas (holder TEXT NOT NULL PRIMARY KEY, seen BIGINT NOT NULL, presence TEXT NOT NULL);
CREATE TABLE IF NOT EXISTS _weirgate_jobs_orders (id TEXT NOT NULL PRIMARY KEY, created BIGINT NOT NULL, body TEXT NOT NULL)";

pub(super) struct LedgerDatabase {
    database: Box<dyn Autocommit>,
    connections: Semaphore,
}

impl LedgerDatabase {
    /// Does not connect yet.
    pub fn new(address: &str) -> Result<Self> {
        Ok(Self {
            database: autocommit::open(address)?,
            connections: Semaphore::new(CONNECTIONS),
        })
    }

    /// Creates the tables if they are missing, and refuses those of a later release.
    pub async fn prepare(&self) -> Result<()> {
        const VERSION: &str = "SELECT CAST(max(version) AS TEXT) FROM _weirgate_jobs_format";
        let rows = match self.database.query(VERSION, &[]).await {
            Ok(rows) => rows,
            Err(_) => {
                let mark = format!(
                    "INSERT INTO _weirgate_jobs_format VALUES ({FORMAT_VERSION}) \
                     ON CONFLICT DO NOTHING"
                );
                self.database.define(&format!("{TABLES}{mark}")).await?;
                self.database.query(VERSION, &[]).await?
            }
        };
        let Some(row) = rows.first() else {
            return Ok(());
        };
        let version: u32 = json_at(row, 0)?;
        if version > FORMAT_VERSION {
            fail!(
                StoreRefused,
                "it has {}",
                newer_format(version, FORMAT_VERSION)
            );
        }
        let orders = self
            .database
            .query("SELECT id FROM _weirgate_jobs_orders LIMIT 1", &[]);
        if orders.await.is_err()
            && let Err(error) = self.database.define(PRESENCE_TABLES).await
        {
            tracing::warn!(%error, "the ledger has no tables for replicas and orders, so the status page shows one replica, and no consumer can be resumed; let its role create tables once");
        }
        Ok(())
    }

    /// `NOW` in the statement stands for the database's clock.
    pub async fn query(&self, sql: &str, parameters: &[&str]) -> Result<Vec<TextRow>> {
        let sql = sql.replace("NOW", self.database.now());
        let query = async {
            let _permit = self.connections.acquire().await.map_err(Error::internal)?;
            self.database.query(&sql, parameters).await
        };
        let cause = match tokio::time::timeout(STATEMENT_TIMEOUT, query).await {
            Ok(Ok(rows)) => return Ok(rows),
            Ok(Err(cause)) => cause,
            Err(_) => error!(StoreUnavailable, "it does not answer"),
        };
        metrics::counter!("weirgate_ledger_errors_total").increment(1);
        fail!(
            ServerUnavailable,
            ["the job ledger cannot be used: ", cause]
        )
    }
}
