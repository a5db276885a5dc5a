//! A SQLite file as a [`Driver`].

use std::{path::PathBuf, sync::Arc};

use arrow::array::RecordBatch;
use async_trait::async_trait;
use tokio::sync::Mutex;

use super::{session::SqliteSession, types, write};
use crate::{
    convert::fit::Forbidden,
    error::{Result, fail},
    schema::Column,
    store::{
        Capabilities, Encoded, ForeignKeys, StoreHandle, StoreKind, StoredColumn, identity,
        sql::{AccessMode, Driver, IdentifiedBy, Session, SqlLevel, SqlStore},
    },
    waiting::Awaited,
};

pub(in crate::store) const KIND: StoreKind = StoreKind {
    prefixes: &["sqlite:"],
    form: "sqlite:PATH",
    has_path: true,
    takes_login_parameters: false,
    open: |address| {
        Ok(StoreHandle::of(SqlStore::new(Sqlite::new(
            identity::after_scheme(address),
        )?)))
    },
};

pub(super) struct Sqlite {
    name: String,
    pub path: PathBuf,
    /// This process's imports queue here, in order and with more patience than for SQLite's own
    /// lock.
    writer: Arc<Mutex<()>>,
}

impl Sqlite {
    pub fn new(path: &str) -> Result<Self> {
        let file = path.strip_prefix("//").unwrap_or(path);
        if matches!(file, "" | ":memory:") {
            fail!(
                Usage,
                "sqlite:{path} would keep nothing; write sqlite:PATH, or use `weirgate plan` for a dry run"
            );
        }
        // SQLite reads a name that starts with `file:` as a URI.
        Ok(Self {
            name: format!("sqlite:{path}"),
            path: PathBuf::from(".").join(file),
            writer: Arc::default(),
        })
    }
}

#[async_trait]
impl Driver for Sqlite {
    fn name(&self) -> &str {
        &self.name
    }

    fn identified_by(&self) -> IdentifiedBy<'_> {
        IdentifiedBy::File(identity::after_scheme(&self.name))
    }

    fn capabilities(&self) -> Capabilities {
        Capabilities {
            abilities: SqlLevel::Savepoints.abilities(),
            max_columns: 2000,
            nanoseconds: true,
            foreign_keys: ForeignKeys::AtCommit,
            forbidden: Forbidden {
                nul: false,
                nan: true,
            },
            ..Capabilities::SQL
        }
    }

    fn column_for(&self, column: &Column) -> StoredColumn {
        StoredColumn::new(&column.name, column.ty, types::declared(column.ty))
    }

    fn encode(&self, columns: &[StoredColumn], batch: &RecordBatch) -> Result<Encoded> {
        write::encode(columns, batch).map(Encoded::Batch)
    }

    async fn connect(&self, access: AccessMode) -> Result<Box<dyn Session>> {
        let mut turn = None;
        if access == AccessMode::Write {
            let awaited = Awaited::lock(format!("another import's lock on {}", self.name));
            let queueing = async { Ok(self.writer.clone().lock_owned().await) };
            turn = Some(awaited.patiently().bound(queueing).await?);
        }
        let session = SqliteSession::open(self.path.clone(), self.name.clone(), turn).await;
        Ok(Box::new(session.map_err(|cause| cause.within(&self.name))?))
    }
}
