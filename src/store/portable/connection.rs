//! The blocking side of a session: a driver's connection, its transaction, and the ledger's
//! creation.

use std::sync::{Arc, Mutex, PoisonError};

use arrow::array::RecordBatch;
use bytes::Bytes;
use tokio::sync::OwnedMutexGuard;

use super::{
    dialect::{SqlDialect, filled, literal},
    ingest::OpenIngest,
    watch::Whereabouts,
    wire::Wire,
};
use crate::{
    error::{Result, fail},
    schema::{TableName, names::quoted},
    store::{
        OWN_PREFIX, StoredColumn,
        postgres::{self, common::published_ledger, replication},
        sql::{
            AccessMode, Lock,
            ledger::{self, LedgerSyntax},
        },
    },
};

/// Appended rows that have not been sent yet.
pub(super) struct BufferedRows {
    pub table: TableName,
    pub columns: Vec<StoredColumn>,
    pub batches: Vec<RecordBatch>,
    /// For `LOAD DATA`: the lines of each batch that has them.
    pub lines: Vec<Bytes>,
    pub bytes: usize,
}

/// Every method blocks.
pub(super) struct DriverConnection {
    /// First, so that it ends before the connection rolls back.
    pub ingest: Option<OpenIngest>,
    pub wire: Box<dyn Wire>,
    pub dialect: SqlDialect,
    /// The server is MySQL, whose dialect is MariaDB's in all but a few names.
    pub is_mysql: bool,
    /// The server or the driver has refused `LOAD DATA LOCAL`.
    pub refuses_local_files: bool,
    pub default_schema: Option<String>,
    pub buffered: Option<BufferedRows>,
    whereabouts: Arc<Mutex<Whereabouts>>,
    /// Last, so that the next writer begins only once the connection is closed.
    _turn: Option<OwnedMutexGuard<()>>,
}

impl DriverConnection {
    pub fn new(
        wire: Box<dyn Wire>,
        dialect: SqlDialect,
        whereabouts: Arc<Mutex<Whereabouts>>,
        turn: Option<OwnedMutexGuard<()>>,
    ) -> Self {
        Self {
            ingest: None,
            wire,
            dialect,
            is_mysql: false,
            refuses_local_files: false,
            default_schema: None,
            buffered: None,
            whereabouts,
            _turn: turn,
        }
    }

    /// The first column of the first row.
    pub fn value(&mut self, sql: &str) -> Result<Option<String>> {
        Ok(self.wire.query(sql)?.into_iter().flatten().next().flatten())
    }

    /// Runs a statement that writes, and gives how many rows it reached, if that can be learnt.
    /// The ADBC drivers of PostgreSQL and DuckDB do not say by themselves.
    pub fn counted(&mut self, statement: &str) -> Result<Option<u64>> {
        let count = match self.dialect {
            // Older drivers lose the reason why a query failed, so the count goes by way of a
            // setting.
            SqlDialect::Postgres if !self.wire.counts_rows() => {
                let note = "SELECT set_config('weirgate.rows', count(*)::text, true) FROM stored";
                self.wire
                    .execute(&format!("WITH stored AS ({statement} RETURNING 1) {note}"))?;
                self.value("SELECT current_setting('weirgate.rows')")?
            }
            SqlDialect::DuckDb => self.value(statement)?,
            _ => return self.wire.execute(statement),
        };
        Ok(count.and_then(|count| count.parse().ok()))
    }

    /// The name as the driver quotes it.
    pub fn quoted(&self, name: &TableName) -> String {
        let quote = self.wire.quote().to_string();
        let quoted =
            |part: &str| format!("{quote}{}{quote}", part.replace(&quote, &quote.repeat(2)));
        Vec::from_iter(name.parts().map(quoted)).join(".")
    }

    pub fn lock(&mut self, name: &str, lock: Lock) -> Result<()> {
        if let Some(sql) = self.dialect.lock(name, lock)
            && self.value(&sql)?.as_deref() != Some("1")
        {
            fail!(
                Conflict,
                "{name} stays in use by another import; try again when that is done"
            );
        }
        Ok(())
    }

    pub fn ensure_schema(&mut self, schema: Option<&str>) -> Result<()> {
        let Some(schema) = schema.filter(|schema| Some(*schema) != self.default_schema.as_deref())
        else {
            return Ok(());
        };
        let exists = format!(
            "SELECT 1 FROM information_schema.schemata WHERE schema_name = {}",
            literal(schema)
        );
        if matches!(self.dialect, SqlDialect::DuckDb | SqlDialect::Postgres)
            && self.value(&exists)?.is_none()
        {
            self.lock(&format!("schema {schema}"), Lock::Everyone)?;
            self.wire
                .execute(&format!("CREATE SCHEMA IF NOT EXISTS {}", quoted(schema)))?;
        }
        Ok(())
    }

    /// `first` is a statement for PostgreSQL, where it comes before the snapshot is taken.
    pub fn begin_transaction(&mut self, access: AccessMode, first: &str) -> Result<()> {
        for statement in self.dialect.opening(access) {
            self.wire.execute(statement)?;
        }
        let whereabouts = match self.dialect {
            SqlDialect::Postgres => self.begin_in_postgres(access, first)?,
            SqlDialect::MariaDb => self.find_in_mariadb()?,
            SqlDialect::DuckDb | SqlDialect::Sqlite | SqlDialect::Other => return Ok(()),
        };
        *self
            .whereabouts
            .lock()
            .unwrap_or_else(PoisonError::into_inner) = whereabouts;
        Ok(())
    }

    /// Begins the session's transaction, and gives the ledger's schema. A writer first creates the
    /// ledger if it is missing.
    pub fn begin(&mut self, access: AccessMode) -> Result<Option<String>> {
        self.begin_transaction(access, "")?;
        if let Some(sql) = self.dialect.default_schema() {
            self.default_schema = self.value(sql)?;
        }
        let schema = self.ledger_schema()?;
        let marker = TableName::within(schema.as_ref(), ledger::FORMAT);
        if access == AccessMode::Read || self.describe(&marker)?.is_some() {
            return Ok(schema);
        }
        self.lock(ledger::FORMAT, Lock::Everyone)?;
        let mut publication = None;
        if self.describe(&marker)?.is_none() {
            publication = self.create_ledger(schema.as_deref())?;
        }
        self.wire.commit()?;
        if let Some(publication) = publication {
            return Err(published_ledger(&publication, &schema.unwrap_or_default()));
        }
        if self.dialect == SqlDialect::MariaDb {
            self.wire.execute("DO RELEASE_ALL_LOCKS()")?;
        }
        self.begin(access)
    }

    /// In PostgreSQL this is the schema that the native store uses, so that both know all
    /// idempotency keys.
    fn ledger_schema(&mut self) -> Result<Option<String>> {
        if self.dialect != SqlDialect::Postgres {
            return Ok(self.default_schema.clone());
        }
        let sql = filled(postgres::FIND_LEDGER, &[OWN_PREFIX, ledger::FORMAT]);
        Ok(self.wire.query(&sql)?.pop().and_then(|mut row| row.pop()?))
    }

    /// Gives the publication, if one would pass the new tables' rows to a subscriber. The tables
    /// then stay empty.
    fn create_ledger(&mut self, schema: Option<&str>) -> Result<Option<String>> {
        self.ensure_schema(schema)?;
        let syntax = match self.dialect {
            SqlDialect::MariaDb => LedgerSyntax {
                text: "LONGTEXT",
                bounds_keys: true,
                ending: self.innodb_options(),
            },
            dialect => LedgerSyntax {
                bounds_keys: dialect == SqlDialect::Other,
                ..LedgerSyntax::PLAIN
            },
        };
        for statement in ledger::create_tables(schema, syntax) {
            self.wire.execute(&statement)?;
        }
        if self.dialect == SqlDialect::Postgres {
            let sql = filled(
                replication::SUBSCRIBED_PUBLICATION,
                &[schema.unwrap_or_default(), ledger::FORMAT],
            );
            if let Some(publication) = self.value(&sql)? {
                return Ok(Some(publication));
            }
        }
        self.wire.execute(&ledger::insert_version(schema))?;
        Ok(None)
    }
}
