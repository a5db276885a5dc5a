//! A database behind a generic driver as a [`Driver`], and the addresses that lead to one.

use std::sync::Arc;

use arrow::array::RecordBatch;
use async_trait::async_trait;
use tokio::sync::Mutex;

#[cfg(feature = "odbc")]
use super::odbc::Odbc;
use super::{
    adbc::Adbc,
    dialect::SqlDialect,
    endpoint::DriverEndpoint,
    load_data, mariadb,
    session::PortableSession,
    types,
    wire::{Connector, Wire},
    write,
};
use crate::{
    blocking::Blocking,
    error::Result,
    schema::Column,
    store::{
        Capabilities, Connect, Encoded, Store, StoreHandle, StoreKind, StoredColumn, identity,
        postgres,
        sql::{AccessMode, Driver, IdentifiedBy, Session, SqlStore},
    },
    waiting::Awaited,
};

pub(in crate::store) const DUCKDB: StoreKind = StoreKind {
    prefixes: &["duckdb:"],
    form: "duckdb:PATH",
    has_path: true,
    takes_login_parameters: false,
    open: |address| {
        let connector = Adbc::duckdb(identity::after_scheme(address))?;
        let endpoint = DriverEndpoint::new(address, connector);
        Ok(StoreHandle::of(Portable::store(
            endpoint,
            SqlDialect::DuckDb,
        )))
    },
};

pub(in crate::store) const ADBC: StoreKind = StoreKind {
    prefixes: &["adbc:"],
    form: "adbc:DRIVER",
    has_path: false,
    takes_login_parameters: false,
    open: |address| Ok(of_unknown_dialect(address, Adbc::new(address)?)),
};

#[cfg(feature = "odbc")]
pub(in crate::store) const ODBC: StoreKind = StoreKind {
    prefixes: &["odbc:"],
    form: "odbc:CONNECTION",
    has_path: false,
    takes_login_parameters: false,
    open: |address| Ok(of_unknown_dialect(address, Odbc::new(address))),
};

/// Only a first connection shows which database is behind the driver, and so what the store can do.
fn of_unknown_dialect(address: &str, connector: impl Connector) -> StoreHandle {
    let endpoint = DriverEndpoint::new(address, connector);
    StoreHandle::on_first_use(&endpoint.name, endpoint.clone())
}

#[async_trait]
impl Connect for DriverEndpoint {
    async fn connect(&self) -> Result<Arc<dyn Store>> {
        let (_, dialect) = self.open(AccessMode::Read).await?;
        Ok(Arc::new(Portable::store(self.clone(), dialect)))
    }
}

struct Portable {
    endpoint: DriverEndpoint,
    dialect: SqlDialect,
    /// This process's imports into an embedded database queue here.
    writer: Arc<Mutex<()>>,
}

impl Portable {
    fn store(endpoint: DriverEndpoint, dialect: SqlDialect) -> SqlStore {
        SqlStore::new(Self {
            endpoint,
            dialect,
            writer: Arc::default(),
        })
    }

    async fn wire(&self, access: AccessMode) -> Result<Box<dyn Wire>> {
        // DuckDB has a wait of its own, for its file.
        let (wire, _) = if self.dialect == SqlDialect::DuckDb {
            self.endpoint.open_unbounded(access).await?
        } else {
            self.endpoint.open(access).await?
        };
        Ok(wire)
    }
}

#[async_trait]
impl Driver for Portable {
    fn name(&self) -> &str {
        &self.endpoint.name
    }

    fn identified_by(&self) -> IdentifiedBy<'_> {
        match self.name().split_once(':').unwrap_or_default() {
            ("duckdb", place) => IdentifiedBy::File(place.split('?').next().unwrap_or(place)),
            ("adbc", driver) if driver.contains("postgres") => IdentifiedBy::PostgresServer,
            _ => IdentifiedBy::Address,
        }
    }

    fn capabilities(&self) -> Capabilities {
        self.dialect.capabilities()
    }

    fn column_for(&self, column: &Column) -> StoredColumn {
        let (native, mark) = types::native(self.dialect, column.ty);
        StoredColumn {
            ty: column.ty,
            ..types::column(
                self.dialect,
                &column.name,
                &native,
                &mark.unwrap_or_default(),
            )
        }
    }

    fn encode(&self, columns: &[StoredColumn], batch: &RecordBatch) -> Result<Encoded> {
        let carried = write::encode(self.dialect, columns, batch)?;
        if self.dialect != SqlDialect::MariaDb {
            return Ok(Encoded::Batch(carried));
        }
        let lines = load_data::lines_of(&carried);
        Ok(Encoded::Spelt(carried, lines))
    }

    async fn connect(&self, access: AccessMode) -> Result<Box<dyn Session>> {
        let mut turn = None;
        if access == AccessMode::Write
            && matches!(self.dialect, SqlDialect::DuckDb | SqlDialect::Sqlite)
        {
            let awaited = Awaited::lock(format!("another import's lock on {}", self.name()));
            let queueing = async { Ok(self.writer.clone().lock_owned().await) };
            turn = Some(awaited.patiently().bound(queueing).await?);
        }
        let wire = self.wire(access).await?;
        let session = PortableSession::open(&self.endpoint, self.dialect, wire, access, turn).await;
        Ok(Box::new(
            session.map_err(|cause| cause.within(self.name()))?,
        ))
    }

    async fn evict(&self, job: &str) -> Result<()> {
        let evict = match self.dialect {
            SqlDialect::Postgres => evict_in_postgres,
            SqlDialect::MariaDb => mariadb::evict,
            SqlDialect::DuckDb | SqlDialect::Sqlite | SqlDialect::Other => return Ok(()),
        };
        let job = job.to_owned();
        let mut wire = self.wire(AccessMode::Write).await?;
        let evicting = Blocking::new("store", ())?.call(move |()| evict(&mut *wire, &job));
        Awaited::answer(format!("{} to answer", self.name()))
            .bound(evicting)
            .await
    }
}

fn evict_in_postgres(wire: &mut dyn Wire, job: &str) -> Result<()> {
    wire.execute(&postgres::locks::eviction(job))?;
    Ok(())
}
