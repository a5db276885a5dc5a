//! A PostgreSQL database as a [`Driver`].

use std::sync::Arc;

use arrow::array::RecordBatch;
use async_trait::async_trait;
use tokio::sync::OnceCell;
use tokio_util::sync::CancellationToken;

use super::{
    append::Appender,
    encode,
    locks::{eviction, job_lock},
    pool::{ConnectionPool, Pooled},
    session::PostgresSession,
    types,
};
use crate::{
    convert::fit::Forbidden,
    error::Result,
    schema::{Column, LogicalType},
    spec::address::masked,
    store::{
        Capabilities, Encoded, ForeignKeys, GroupMember, StoreHandle, StoreKind, StoredColumn,
        sql::{AccessMode, AtOnce, Driver, IdentifiedBy, Session, SqlLevel, SqlStore},
    },
};

pub(in crate::store) const KIND: StoreKind = StoreKind {
    prefixes: &["postgres:", "postgresql:"],
    form: "postgres://USER@HOST/DATABASE",
    has_path: false,
    takes_login_parameters: true,
    open: |address| Ok(StoreHandle::of(SqlStore::new(Postgres::new(address)?))),
};

pub(in crate::store) const SYSTEM_COLUMNS: &[&str] =
    &["tableoid", "xmin", "cmin", "xmax", "cmax", "ctid"];

pub(in crate::store) struct Postgres {
    name: String,
    pool: Arc<ConnectionPool>,
    appender: Arc<Appender>,
    /// Whether a statement that commits by itself would be answered before it is durable.
    pub(super) commits_lazily: OnceCell<bool>,
}

impl Postgres {
    pub fn new(address: &str) -> Result<Self> {
        let name = masked(address);
        let pool = ConnectionPool::new(address).map_err(|cause| cause.within(&name))?;
        Ok(Self {
            name,
            pool,
            appender: Arc::default(),
            commits_lazily: OnceCell::new(),
        })
    }

    pub(super) async fn connection(&self) -> Result<Pooled> {
        self.pool
            .take()
            .await
            .map_err(|cause| cause.within(&self.name))
    }

    /// Runs statements that leave no transaction open.
    pub(super) async fn run(&self, statements: &str) -> Result<()> {
        let connection = self.connection().await?;
        connection.run(statements).await?;
        connection.give_back();
        Ok(())
    }
}

#[async_trait]
impl Driver for Postgres {
    fn name(&self) -> &str {
        &self.name
    }

    fn identified_by(&self) -> IdentifiedBy<'_> {
        IdentifiedBy::PostgresServer
    }

    fn capabilities(&self) -> Capabilities {
        Capabilities {
            abilities: SqlLevel::Savepoints.abilities(),
            concurrent_writers: true,
            foreign_keys: ForeignKeys::AfterRows,
            exact_copies: true,
            owners: true,
            max_columns: 1600,
            max_name_bytes: 63,
            reserved_columns: SYSTEM_COLUMNS,
            forbidden: Forbidden {
                nul: true,
                nan: false,
            },
            ..Capabilities::SQL
        }
    }

    fn column_for(&self, column: &Column) -> StoredColumn {
        StoredColumn {
            as_text: column.ty == LogicalType::Numeric,
            ..StoredColumn::new(&column.name, column.ty, types::native(column.ty))
        }
    }

    fn encode(&self, columns: &[StoredColumn], batch: &RecordBatch) -> Result<Encoded> {
        let rows = batch.num_rows();
        Ok(match encode::refusal(columns, batch) {
            Some(cause) => Encoded::Refused { cause, rows },
            None => Encoded::Bytes {
                body: encode::rows(columns, batch),
                rows,
            },
        })
    }

    async fn connect(&self, access: AccessMode) -> Result<Box<dyn Session>> {
        Ok(Box::new(
            PostgresSession::open(&self.pool, &self.appender, access)
                .await
                .map_err(|cause| cause.within(&self.name))?,
        ))
    }

    async fn commit_at_once(
        &self,
        members: &mut [GroupMember],
        stop: &CancellationToken,
    ) -> Result<AtOnce> {
        self.appender.commit(&self.pool, members, stop).await
    }

    async fn evict(&self, job: &str) -> Result<()> {
        let end = eviction(job);
        let await_end = format!("SELECT pg_advisory_xact_lock({})", job_lock(job));
        self.run(&format!(
            "BEGIN; SET LOCAL lock_timeout = '30s'; {end}; {await_end}; COMMIT"
        ))
        .await
    }
}
