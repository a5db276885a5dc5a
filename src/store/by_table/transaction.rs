//! A [`Transaction`] made of one load for each table.
//!
//! Every load is finished before the first one commits, so that little can fail between commits.

use std::sync::Arc;

use async_trait::async_trait;
use chrono::Utc;
use tokio_util::sync::CancellationToken;

use super::{
    load::{TableLoad, TableStore},
    record::CommitRecord,
    task::TableTask,
};
use crate::{
    error::{Error, Result},
    phrase::{option, phrase},
    spec::Receipt,
    store::{
        Abilities, Catalog, Changes, Commit, Encoded, Merges, PendingRows, RowChanges, Sets,
        Spared, Tables, Transaction, WritePlan,
    },
};

struct OpenLoad {
    task: TableTask,
    load: Box<dyn TableLoad>,
    /// Some once the rows are applied.
    changes: Option<RowChanges>,
}

#[derive(Default)]
struct TableByTable {
    /// In the order of the plan's tables.
    loads: Vec<OpenLoad>,
}

/// The abilities of the transactions that [`begin`] gives.
pub(crate) fn abilities() -> Abilities {
    Abilities::NONE.with_tables::<TableByTable>()
}

/// The same for a store whose loads [merge](TableLoad::merge).
#[cfg(feature = "delta")]
pub(crate) fn merging_abilities() -> Abilities {
    abilities()
        .with_merges::<TableByTable>()
        .with_sets::<TableByTable>()
}

/// [`Store::begin`](crate::store::Store::begin), given a fresh catalog of the store.
pub(crate) async fn begin(
    store: &impl TableStore,
    catalog: &mut dyn Catalog,
    plan: Arc<WritePlan>,
) -> Result<Option<Box<dyn Transaction>>> {
    let tasks = Vec::from_iter((0..plan.tables.len()).map(|at| TableTask::new(plan.clone(), at)));
    for task in &tasks {
        if task.is_stale(catalog).await? {
            return Ok(None);
        }
        // Asking for the statements refuses the changes that the store cannot make.
        let table = task.table();
        catalog.statements(&table.name, &table.changes).await?;
    }
    let mut transaction = Box::<TableByTable>::default();
    for task in tasks {
        match store.load(task.clone()).await {
            Ok(load) => transaction.loads.push(OpenLoad {
                task,
                load,
                changes: None,
            }),
            Err(cause) => {
                transaction.abort().await;
                return Err(cause);
            }
        }
    }
    Ok(Some(transaction))
}

impl TableByTable {
    async fn commit_each(&mut self, commit: Commit) -> Result<Receipt> {
        let Commit {
            mut receipt,
            provenance,
            ..
        } = commit;
        self.end_writes().await?;
        for OpenLoad { task, load, .. } in &mut self.loads {
            let notices = task.plan.spelling.of_all(load.finish().await?);
            receipt.report.notices.extend(notices);
        }
        receipt.committed_at = Utc::now();
        if let Some(OpenLoad { task, .. }) = self.loads.first() {
            let now = receipt.committed_at;
            task.plan.date(&mut receipt, now);
        }
        for (committed, OpenLoad { task, load, .. }) in self.loads.iter_mut().enumerate() {
            let from = provenance
                .get(&task.table().name)
                .cloned()
                .unwrap_or_default();
            let record = CommitRecord::of_import(&receipt, task.claim(), from);
            match load.commit(record).await {
                Ok(()) => {}
                Err(cause) if committed == 0 => return Err(cause),
                Err(cause) => return Err(failed_midway(cause, committed, task)),
            }
        }
        Ok(receipt)
    }
}

fn failed_midway(cause: Error, committed: usize, failed: &TableTask) -> Error {
    let name = &failed.table().name;
    cause.settled().noting(phrase![
        "the {committed} table(s) before {name} stay committed, and a rerun with the same ",
        option("key"),
        " adds the rest"
    ])
}

#[async_trait]
impl Tables for TableByTable {
    async fn write(&mut self, table: usize, rows: Encoded) -> Result<()> {
        self.loads[table].load.write(rows.into_batch()?).await
    }
}

#[async_trait]
impl Merges for TableByTable {
    async fn change(&mut self, table: usize, changes: Changes) -> Result<()> {
        let OpenLoad { task, load, .. } = &mut self.loads[table];
        load.merge(0, &task.table().columns, PendingRows::Changed(changes))
            .await
    }
}

/// A load applies all its rows as a set, when the writes end.
#[async_trait]
impl Sets for TableByTable {
    async fn stage(&mut self, table: usize, rows: Encoded) -> Result<()> {
        self.write(table, rows).await
    }

    async fn spare(&mut self, table: usize, spared: Spared) -> Result<()> {
        self.loads[table].load.spare(spared).await
    }

    async fn apply(&mut self, _tables: &[usize]) -> Result<()> {
        Ok(())
    }

    async fn finish(&mut self) -> Result<()> {
        Ok(())
    }
}

#[async_trait]
impl Transaction for TableByTable {
    async fn end_writes(&mut self) -> Result<()> {
        // A load may wait for its table's turn, so all transactions go in one order.
        let mut loads = Vec::from_iter(self.loads.iter_mut().filter(|open| open.changes.is_none()));
        loads.sort_by(|a, b| a.task.table().name.cmp(&b.task.table().name));
        for open in loads {
            open.changes = Some(open.load.apply().await?.pop().unwrap_or_default());
        }
        Ok(())
    }

    fn row_changes(&self, table: usize) -> RowChanges {
        self.loads[table].changes.unwrap_or_default()
    }

    async fn commit(mut self: Box<Self>, commit: Commit, _: CancellationToken) -> Result<Receipt> {
        let committed = self.commit_each(commit).await;
        // This clears away only what was not committed.
        self.abort().await;
        committed
    }

    async fn abort(self: Box<Self>) {
        for open in self.loads {
            open.load.clear_away().await;
        }
    }
}
