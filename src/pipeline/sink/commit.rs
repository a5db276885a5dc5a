//! The commit, with its receipt, and the transaction that follows a commit of `--transaction-rows`.

use std::{sync::Arc, time::Instant};

use tokio::sync::OnceCell;

use super::{Destination, Sink, no_transaction};
use crate::{
    blocking,
    error::{Error, Result, error},
    pipeline::Phase,
    spec::{JobColumn, Receipt, Report, Status},
    store::{Commit, OpenTransaction, Provenance, StoredTable, TableWrite, WritePlan},
    waiting,
};

/// The user that this process runs as. Asking may go to a directory server, so it happens once.
pub(crate) async fn process_user() -> Result<&'static str> {
    static USER: OnceCell<String> = OnceCell::const_new();
    let ask = || blocking::run(|| Ok(whoami::username().unwrap_or_default()));
    Ok(USER.get_or_try_init(ask).await?)
}

impl Sink {
    /// With `resume_after`, more commits follow, and this one covers that many of the source's
    /// records.
    pub(super) async fn commit(&mut self, resume_after: Option<u64>) -> Result<Report> {
        let job = self.job.clone();
        job.unless_stopped(self.transaction()?.end_writes()).await?;
        self.job.progress.enter(Phase::Committing);
        self.tally.flush_rejects().await?;
        self.count_changes()?;
        let receipt = self.receipt(resume_after).await?;
        let commit = self.with_provenance(receipt).await?;
        if let Some(lease) = &self.job.options.lease {
            lease.confirm().await?;
        }
        let transaction = self.take_transaction()?;
        let started = Instant::now();
        // In a task of its own, and not raced against a stop: a commit cut short has no known
        // outcome.
        let receipt = tokio::spawn(waiting::inherit(
            transaction.commit(commit, self.job.stop.clone()),
        ))
        .await??;
        metrics::histogram!("weirgate_commit_seconds").record(started.elapsed());
        if let Some(records) = resume_after {
            self.committed_records = records;
            self.job.progress.enter(Phase::Loading);
        }
        Ok(receipt.report)
    }

    /// Takes over the counts that only the store knows.
    fn count_changes(&mut self) -> Result<()> {
        let plan = self.plan.clone();
        for (entry, layouts) in plan.layouts.iter().enumerate() {
            for (at, layout) in layouts.iter().enumerate() {
                if let Some(position) = self.position_of(&layout.write) {
                    let counts = self.transaction()?.row_changes(position);
                    self.tally.add_changes(entry, at, counts);
                }
            }
        }
        Ok(())
    }

    async fn receipt(&mut self, resume_after: Option<u64>) -> Result<Receipt> {
        let user = match self.job.options.caller.clone() {
            Some(caller) => caller,
            None => process_user().await?.to_owned(),
        };
        let write_plan = self.write_plan().ok_or_else(no_transaction)?;
        Ok(Receipt {
            key: write_plan.claims.first().map(|claim| claim.key.clone()),
            user,
            part: write_plan.part,
            resume_after,
            job_columns: self.job_columns(),
            report: Report {
                status: Status::Committed,
                partitions: self.job.options.partitions.clone(),
                ..self.tally.report()
            },
            ..Receipt::default()
        })
    }

    /// None unless the import asks for one. Dead letters have their job in any case.
    fn job_columns(&self) -> Vec<JobColumn> {
        let is_asked = self
            .loads
            .iter()
            .any(|load| load.intent.writing.job_column.is_some());
        let mut found = Vec::new();
        for (load, layouts) in self
            .loads
            .iter()
            .zip(&self.plan.layouts)
            .filter(|_| is_asked)
        {
            for layout in layouts.iter().filter(|layout| !layout.skipped) {
                let mut columns = layout.write.columns.iter();
                let column = columns.find(|column| {
                    column.holds_job || (load.holds_letters && column.name == "job")
                });
                found.extend(column.map(|column| JobColumn {
                    table: layout.write.name.clone(),
                    shown: layout.shown.clone(),
                    column: column.name.clone(),
                }));
            }
        }
        found
    }

    /// Adds where each table's rows came from.
    async fn with_provenance(&mut self, mut receipt: Receipt) -> Result<Commit> {
        let mut by_table = self.plan.query_provenance.clone();
        let first_of_graph = self.loads.iter().position(|load| load.graph.is_some());
        for (index, (load, layouts)) in self.loads.iter().zip(&self.plan.layouts).enumerate() {
            let mut provenance = load.provenance(&self.job).await?;
            // A graph's second entry only repeats its first.
            let is_repeat = load.graph.is_some() && first_of_graph != Some(index);
            if !is_repeat && !load.holds_letters {
                receipt.modes.push(load.intent.writing.mode);
                receipt.sources.extend_from_slice(&provenance.sources);
            }
            receipt.meta.extend(provenance.meta.clone());
            if let Some(cursor) = &load.cursor {
                receipt.cursors.push(cursor.reached().clone());
                let of_table = self.marks.entry(cursor.table.clone()).or_default();
                of_table.extend(cursor.marks(self.job.id));
            }
            // A file counts as loaded only once all of it is.
            if receipt.resume_after.is_some() {
                provenance.contents.clear();
            }
            for layout in layouts {
                let mut of_table: Provenance = provenance.clone();
                of_table
                    .contents
                    .extend(self.marks.remove(&layout.write.name).unwrap_or_default());
                of_table
                    .contents
                    .extend(load.marks_of_table(layout, &layouts[0]));
                by_table.insert(layout.write.name.clone(), of_table);
            }
        }
        Ok(Commit {
            receipt,
            provenance: by_table,
        })
    }

    /// Opens the next transaction, in which the tables are as the last commit left them.
    pub(super) async fn begin_next(&mut self) -> Result<()> {
        let mut next = WritePlan::clone(self.write_plan().ok_or_else(no_transaction)?);
        next.part += 1;
        let store = self.job.connect().await?;
        let mut catalog = store.catalog().await?;
        for table in &mut next.tables {
            let stored = catalog.describe(&table.name).await?;
            if !stored
                .as_ref()
                .is_some_and(|stored| still_takes(stored, table))
            {
                return Err(overtaken());
            }
            table.expected = stored;
            table.changes.clear();
            table.apply = table.apply.without_clearing();
        }
        drop(catalog);
        let next = Arc::new(next);
        let transaction = store.begin(next.clone()).await?.ok_or_else(overtaken)?;
        self.destination = Destination::store(
            next,
            OpenTransaction::new(transaction, store.capabilities().abilities),
        );
        Ok(())
    }
}

/// Whether the table still has the columns that the rows are converted for.
fn still_takes(stored: &StoredTable, write: &TableWrite) -> bool {
    write.columns.iter().all(|ours| {
        stored.column(&ours.name).is_some_and(|now| {
            now.untyped || now.native == ours.native || (now.ty == ours.ty && now.fit == ours.fit)
        })
    })
}

fn overtaken() -> Error {
    error!(
        Conflict,
        "another import took this one's key or changed its table between two commits"
    )
}
