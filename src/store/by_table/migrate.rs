//! A migration as a load with no rows, whose commit notes the migration.

use std::sync::Arc;

use chrono::Utc;

use super::{load::TableStore, record::CommitRecord, task::TableTask};
use crate::{
    error::{Error, Result, fail},
    retry::Backoff,
    store::{
        TableWrite, WritePlan,
        migrations::{Applied, Migration},
    },
};

/// [`Store::migrate`](crate::store::Store::migrate). It plans anew if another writer commits first.
pub(crate) async fn migrate(store: &impl TableStore, migration: &Migration) -> Result<bool> {
    Backoff::for_contention()
        .retry(|| try_to_migrate(store, migration), Error::is_stale)
        .await
}

async fn try_to_migrate(store: &impl TableStore, migration: &Migration) -> Result<bool> {
    let Some(table) = plan_table(store, migration).await? else {
        return Ok(false);
    };
    let plan = WritePlan {
        // Every try of one migration is one job, so that the winner can clear the others away.
        job: format!("migration {} {}", migration.number, migration.checksum),
        tables: vec![table],
        ..WritePlan::default()
    };
    let record = CommitRecord::of_migration(Applied {
        number: migration.number,
        file: migration.file.clone(),
        checksum: migration.checksum.clone(),
        at: Utc::now(),
    });
    let mut load = store.load(TableTask::new(Arc::new(plan), 0)).await?;
    let committing = async {
        load.apply().await?;
        load.finish().await?;
        load.commit(record).await
    };
    let committed = committing.await;
    load.clear_away().await;
    committed?;
    Ok(true)
}

/// None if the store has applied the migration already.
async fn plan_table(store: &impl TableStore, migration: &Migration) -> Result<Option<TableWrite>> {
    let mut catalog = store.catalog().await?;
    let name = catalog.resolve(&migration.content.table).await?;
    let applied = catalog.migrations().await?;
    if applied.iter().any(|done| done.number == migration.number) {
        return Ok(None);
    }
    let expected = catalog.describe(&name).await?;
    let changes = migration.content.changes.clone();
    // Asking for the statements refuses the changes that the store cannot make.
    catalog.statements(&name, &changes).await?;
    let table = TableWrite {
        expected,
        changes,
        ..TableWrite::new(name)
    };
    match &table.expected {
        Some(_) if table.creates() => fail!(Schema, "table {} exists already", table.name),
        None if !table.creates() => fail!(Schema, "table {} does not exist", table.name),
        _ => Ok(Some(table)),
    }
}
