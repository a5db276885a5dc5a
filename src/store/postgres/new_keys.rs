//! Upserts into a table that has lately had only new keys, as a log of events does.
//!
//! `COPY` adds a row in a third of the time that a staged upsert takes. So the next batch for such a
//! table is first copied under a savepoint, and is staged only if the table's unique index refuses it.

use super::session::PostgresSession;
use crate::{
    error::{ErrorKind, Result},
    store::{
        Encoded, OWN_PREFIX, RowChanges, TableWrite,
        sql::{RowStatement, Session, apply},
    },
};

/// Fewer rows gain too little to be worth a refusal in the server's log.
const LEAST_ROWS: usize = 1000;
/// A server may meet ever new tables. One that is forgotten only has a batch staged.
const MOST_TABLES: usize = 10_000;

impl PostgresSession {
    pub(super) async fn upsert(
        &mut self,
        table: &TableWrite,
        rows: Encoded,
        statement: &RowStatement,
    ) -> Result<RowChanges> {
        let sent = rows.rows() as u64;
        // A trigger would see the try, and a row that lacks values may need the stored row's.
        let may_copy = rows.rows() >= LEAST_ROWS
            && !table.may_skip_rows()
            && statement.left_out.is_empty()
            && statement.sparse.is_empty()
            && has_unique_key(table);
        let is_growing = may_copy && self.pool.growing_tables().remove(&table.name);
        let changes = if is_growing && self.try_copy(table, rows.clone(), statement).await? {
            RowChanges {
                inserted: sent,
                ..RowChanges::default()
            }
        } else {
            apply::upsert(self, table, &statement.layout(table), rows).await?
        };
        if may_copy && changes.inserted == sent {
            let mut growing = self.pool.growing_tables();
            if growing.len() >= MOST_TABLES {
                growing.clear();
            }
            growing.insert(table.name.clone());
        }
        Ok(changes)
    }

    /// False if the table has refused a row, and has none of them.
    async fn try_copy(
        &mut self,
        table: &TableWrite,
        rows: Encoded,
        statement: &RowStatement,
    ) -> Result<bool> {
        let savepoint = format!("SAVEPOINT {OWN_PREFIX}_new_keys");
        self.execute(&savepoint, &[]).await?;
        let copying = async {
            self.append(&table.name, table, rows, statement, false)
                .await?;
            self.end_copy().await
        };
        let is_copied = match copying.await {
            Ok(()) => true,
            Err(cause) if cause.kind() == ErrorKind::BadRow => {
                self.execute(&format!("ROLLBACK TO {savepoint}"), &[])
                    .await?;
                false
            }
            Err(cause) => return Err(cause),
        };
        self.execute(&format!("RELEASE {savepoint}"), &[]).await?;
        Ok(is_copied)
    }
}

/// Only an index on just the key refuses every row that an upsert would match.
fn has_unique_key(table: &TableWrite) -> bool {
    let key = table.key_columns();
    let is_key = |unique: &Vec<String>| {
        unique.len() == key.len() && key.iter().all(|column| unique.contains(&column.name))
    };
    let stored = table.expected.as_ref().filter(|_| table.changes.is_empty());
    !table.has_loose_key && stored.is_some_and(|stored| stored.keys.iter().any(is_key))
}
