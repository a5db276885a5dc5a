//! Taking an append back: its rows, its keys, and the marks of its files, in one transaction.

use super::{
    catalog::SqlCatalog,
    ledger::{CONTENTS, KEYS, damaged},
    session::{Lock, text_at},
};
use crate::{
    error::{Result, fail},
    schema::{TableName, names::quoted},
    spec::{JobColumn, Receipt, TableReport},
    store::{
        Catalog, StoredTable,
        loaded::{KNOWS_PLACES, LoadedFile},
    },
};

impl SqlCatalog {
    /// As [`Store::undo`](crate::store::Store::undo), up to the commit.
    pub(super) async fn undo(&mut self, undone: &Receipt, receipt: &mut Receipt) -> Result<()> {
        let job = &undone.report.job;
        let mut tables = Vec::from_iter(undone.job_columns.iter().map(|column| &column.table));
        tables.sort();
        for table in tables {
            self.session.lock(table, Lock::Writers).await?;
        }
        // Children go before the parents that they point at.
        for column in undone.job_columns.iter().rev() {
            let table = &column.table;
            let undoing = async {
                self.free_files(table, job).await?;
                let forget = format!(
                    "DELETE FROM {} WHERE table_name = $1 AND job = $2",
                    self.own(KEYS)
                );
                self.run(&forget, &[&table.to_string(), job]).await?;
                self.delete_rows_of(column, job).await
            };
            let deleted = undoing
                .await
                .map_err(|cause| cause.with_store_kind().within(format!("table {table}")))?;
            receipt.report.tables.insert(
                0,
                TableReport {
                    name: column.shown.clone(),
                    deleted,
                    ..TableReport::default()
                },
            );
        }
        self.add_receipt(receipt).await?;
        Ok(())
    }

    async fn delete_rows_of(&mut self, column: &JobColumn, job: &str) -> Result<u64> {
        let name = &column.column;
        let stored = self.describe(&column.table).await?;
        let Some(stored) = stored.filter(|table| table.column(name).is_some()) else {
            fail!(NotFound, "it is gone, or has lost its column {name:?}");
        };
        if let Some(other) = stored.cascades_to.first() {
            fail!(
                StoreRefused,
                "deleting its rows would also delete or change rows of {other}, through its foreign key"
            );
        }
        // A job's id is a UUID, so it needs no escaping. As a literal it suits text and uuid alike.
        let job = job.parse::<uuid::Uuid>().map_err(damaged)?;
        let all = self.session.own_rows(&column.table);
        let of_job = format!("{all} WHERE {} = '{job}'", quoted(name));
        let deleted = self.session.count(&of_job).await?;
        let others = self
            .count_if_checked(&stored, &all)
            .await?
            .map(|all| all - deleted);
        self.run(&format!("DELETE FROM {of_job}"), &[]).await?;
        if self.count_if_checked(&stored, &all).await? != others {
            fail!(
                StoreRefused,
                "a trigger or a foreign key keeps some of the job's rows, or deletes others with them"
            );
        }
        Ok(deleted)
    }

    /// None for a table in which a delete takes just the rows that it names.
    async fn count_if_checked(&mut self, table: &StoredTable, rows: &str) -> Result<Option<u64>> {
        if !table.may_skip_rows && !table.references_itself {
            return Ok(None);
        }
        self.session.count(rows).await.map(Some)
    }

    /// Forgets what the job's files showed. The marks that say what the table is stay.
    async fn free_files(&mut self, table: &TableName, job: &str) -> Result<()> {
        let name = table.to_string();
        let contents = self.own(CONTENTS);
        let of_job = format!("FROM {contents} WHERE table_name = $1 AND job = $2");
        for row in self
            .select(&format!("SELECT content {of_job}"), &[&name, job])
            .await?
        {
            let mark = text_at(&row, 0);
            let Some((place, _)) = LoadedFile::parse(mark) else {
                continue;
            };
            let later = format!(
                "SELECT job FROM {contents} WHERE table_name = $1 AND content > $2 AND content < $3 AND job <> $4 ORDER BY content DESC LIMIT 1"
            );
            let end = format!("{}z", place.prefix());
            if let Some(later) = self
                .session
                .value(&later, &[&name, mark, &end, job])
                .await?
            {
                fail!(
                    Conflict,
                    "job {later} has since loaded one of this job's files again, or moved its cursor on; undo that job first"
                );
            }
        }
        let forget = format!("DELETE {of_job} AND content <> $3 AND content NOT LIKE 'child:%'");
        self.run(&forget, &[&name, job, KNOWS_PLACES]).await
    }
}
