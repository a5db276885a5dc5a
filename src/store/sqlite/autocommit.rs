//! One SQLite connection that stays open, and commits each statement.

use std::{path::PathBuf, time::Duration};

use async_trait::async_trait;
use rusqlite::Connection;
use tokio::sync::OnceCell;

use super::{driver::Sqlite, session};
use crate::{
    blocking::Blocking,
    error::Result,
    store::{autocommit::Autocommit, sql::TextRow},
};

pub(in crate::store) struct SqliteAutocommit {
    path: PathBuf,
    thread: OnceCell<Blocking<Connection>>,
}

impl SqliteAutocommit {
    pub fn new(path: &str) -> Result<Self> {
        Ok(Self {
            path: Sqlite::new(path)?.path,
            thread: OnceCell::new(),
        })
    }

    async fn thread(&self) -> Result<&Blocking<Connection>> {
        let connect = async || {
            let thread = Blocking::new("store", Connection::open_in_memory()?)?;
            let path = self.path.clone();
            let prepare = move |connection: &mut Connection| {
                *connection = Connection::open(path)?;
                connection.busy_timeout(Duration::from_secs(5))?;
                // Another process may be switching the same new file, and either mode works.
                connection
                    .query_row("PRAGMA journal_mode = WAL", [], |_| Ok(()))
                    .ok();
                Ok(connection.execute_batch("PRAGMA synchronous = FULL")?)
            };
            thread.call(prepare).await?;
            Ok(thread)
        };
        self.thread.get_or_try_init(connect).await
    }
}

#[async_trait]
impl Autocommit for SqliteAutocommit {
    fn now(&self) -> &'static str {
        "CAST(unixepoch('subsec') * 1000 AS INTEGER)"
    }

    async fn query(&self, sql: &str, parameters: &[&str]) -> Result<Vec<TextRow>> {
        // SQLite numbers `$2` by where it first stands, and `?2` as it says.
        session::query(self.thread().await?, &sql.replace('$', "?"), parameters).await
    }

    async fn define(&self, statements: &str) -> Result<()> {
        let statements = statements.to_owned();
        let run = move |connection: &mut Connection| {
            let transaction =
                connection.transaction_with_behavior(rusqlite::TransactionBehavior::Immediate)?;
            transaction.execute_batch(&statements)?;
            Ok(transaction.commit()?)
        };
        self.thread().await?.call(run).await
    }
}
