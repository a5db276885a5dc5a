//! The end of an import's transaction, up to the commit: late indexes, the ledger's records,
//! queries and the receipt.

use chrono::Utc;

use super::{begin::RowDestination, blueprint, catalog::SqlCatalog, ddl, session::Lock};
use crate::{
    error::{Result, fail},
    phrase::{option, phrase},
    schema::{TableName, names::quoted},
    spec::{Mode, Receipt},
    store::{Catalog, Commit, Provenance, StoredColumn, TableWrite, WritePlan},
};

/// What became of a new table that a stream filled under a hidden name.
#[derive(PartialEq)]
enum Published {
    AsNewTable,
    /// Another import created the table meanwhile, with these columns, and that one took the rows.
    IntoOtherTable,
}

impl SqlCatalog {
    /// Does all that is left but the commit itself.
    pub(super) async fn finish(
        &mut self,
        plan: &WritePlan,
        destinations: &[RowDestination],
        commit: Commit,
    ) -> Result<Receipt> {
        let mut receipt = commit.receipt;
        plan.date(&mut receipt, Utc::now());
        let unknown = Provenance::default();
        let provenance = |table: &TableName| commit.provenance.get(table).unwrap_or(&unknown);

        for (table, destination) in plan.tables.iter().zip(destinations) {
            self.complete_table(table, destination, receipt.modes.first())
                .await?;
            self.record_sources(plan, table, provenance(&table.name), &receipt)
                .await?;
        }
        let restored_keys =
            Vec::from_iter(destinations.iter().flat_map(|to| to.restored_keys.clone()));
        blueprint::complete(&mut *self.session, plan, &restored_keys).await?;
        if let Some(advance) = &plan.advance {
            self.prune_receipts(advance, &receipt).await?;
        }
        for (at, query) in plan.queries.iter().enumerate() {
            let name = &query.name;
            let made = self.materialize(&plan.queries[at..], &plan.job).await;
            let Some(report) =
                made.map_err(|cause| cause.within(format!("the query for {name}")))?
            else {
                let notice = phrase![
                    "{name} exists, so ",
                    option("mode").set_to("ignore"),
                    " leaves it alone"
                ];
                receipt.report.notices.push(notice.spelt(plan.spelling));
                continue;
            };
            let comment = receipt.comment(&[], &provenance(name).meta);
            self.session
                .annotate(name, &comment, query.owner.as_deref())
                .await?;
            receipt.report.tables.push(report);
        }
        for claim in &plan.claims {
            if let Some(fingerprint) = &provenance(&claim.table).fingerprint {
                self.set_fingerprint(claim, plan.part, fingerprint).await?;
            }
        }
        self.add_receipt(&receipt).await?;
        self.note_expiry(&[&receipt]).await?;
        Ok(receipt)
    }

    async fn complete_table(
        &mut self,
        table: &TableWrite,
        destination: &RowDestination,
        mode: Option<&Mode>,
    ) -> Result<()> {
        if !destination.late_changes.is_empty() {
            self.change(&destination.name, &destination.late_changes)
                .await?;
        }
        let is_hidden = destination.name != table.name;
        if !is_hidden || self.publish(table, destination, mode).await? == Published::AsNewTable {
            self.record_changes(&table.name, table.expected.as_ref(), &table.changes)
                .await?;
        }
        self.session
            .advance_sequences(&table.name, &table.columns)
            .await
    }

    /// Notes where a table's rows came from, in the ledger and in the table's comment.
    async fn record_sources(
        &mut self,
        plan: &WritePlan,
        table: &TableWrite,
        provenance: &Provenance,
        receipt: &Receipt,
    ) -> Result<()> {
        // Only `--once` holds the lock under which deleting a file's old marks cannot deadlock. An
        // import that stops within a file leaves them, and so does one that may be undone.
        if let Some(unloaded) = &table.unloaded
            && receipt.resume_after.is_none()
            && receipt.job_columns.is_empty()
        {
            for (place, state) in &unloaded.files {
                if state.is_some() {
                    self.forget_file(&table.name, place).await?;
                }
            }
        }
        self.add_contents(&table.name, &provenance.contents, &plan.job)
            .await?;
        if table.creates() {
            self.mark_checkpoints_filled(&table.name).await?;
        }
        // A followed source commits every second, and a new comment each time would bloat the
        // store's catalogue.
        if plan.advance.is_none() || !table.changes.is_empty() {
            let comment = receipt.comment(&provenance.sources, &provenance.meta);
            self.session
                .annotate(&table.name, &comment, table.owner.as_deref())
                .await?;
        }
        Ok(())
    }

    /// Gives a hidden new table its name, or moves its rows to the table of that name that another
    /// import has created meanwhile.
    async fn publish(
        &mut self,
        table: &TableWrite,
        hidden: &RowDestination,
        mode: Option<&Mode>,
    ) -> Result<Published> {
        let name = &table.name;
        self.session.lock(name, Lock::KeyedImports).await?;
        if let Some(other) = self.describe(name).await? {
            let has = |ours: &StoredColumn| {
                other
                    .columns
                    .iter()
                    .any(|theirs| theirs.name == ours.name && theirs.native == ours.native)
            };
            if !table.columns.iter().all(has) || mode != Some(&Mode::Append) {
                fail!(
                    Conflict,
                    "table {name} was created by someone else during this import; nothing was stored, so send it again"
                );
            }
            self.move_rows(table, &hidden.name).await?;
            return Ok(Published::IntoOtherTable);
        }
        if hidden.is_unlogged {
            // A reader of the change log must get the rows, and under the name that it knows.
            self.change(name, &table.changes).await?;
            self.move_rows(table, &hidden.name).await?;
        } else {
            let rename = format!(
                "ALTER TABLE {} RENAME TO {}",
                ddl::table(&hidden.name),
                quoted(&name.name)
            );
            self.run(&rename, &[]).await?;
        }
        Ok(Published::AsNewTable)
    }

    async fn move_rows(&mut self, table: &TableWrite, hidden: &TableName) -> Result<()> {
        let hidden = ddl::table(hidden);
        let columns = ddl::columns(table.columns.iter().map(|column| &column.name));
        let insert = format!(
            "INSERT INTO {} ({columns}) SELECT {columns} FROM {hidden}",
            ddl::table(&table.name)
        );
        self.run(&insert, &[]).await?;
        self.run(&format!("DROP TABLE {hidden}"), &[]).await
    }
}
