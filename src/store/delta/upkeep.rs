//! All that keeps a table small and quick, on request or by itself in a writer that goes on.

use std::sync::Arc;

use super::{
    catalog::DeltaCatalog,
    client::DeltaClient,
    commit,
    compaction::{self, Thoroughness},
    file_columns::FileColumns,
    keys,
    protocol::CLUSTERING,
    table::TableVersion,
    vacuum::{Vacuumed, vacuum},
};
use crate::{
    error::Result,
    schema::TableName,
    spec::{MaintainedTable, Maintenance},
    store::{Catalog, StoredTable},
};

/// With `false`, only `weirgate maintain` compacts and vacuums a table.
const AUTOMATIC: &str = "weirgate.maintain";

/// Starts the table's routine upkeep, if this process has committed to it often enough.
pub(super) fn after_commit(table: &TableVersion) {
    if table
        .property(AUTOMATIC)
        .is_some_and(|on| on.eq_ignore_ascii_case("false"))
    {
        return;
    }
    let (client, name) = (table.client.clone(), TableName::bare(table.name.clone()));
    if let Some(permit) = client.writers.note_commit(&name.name) {
        tokio::spawn(async move {
            let mut done = Maintenance::default();
            match maintain(&client, &name, Thoroughness::Routine, &mut done).await {
                Ok(()) => tracing::debug!(?done, "the table was maintained"),
                Err(error) => tracing::warn!(%error, table = %name, "the table was not maintained"),
            }
            drop(permit);
        });
    }
}

pub(super) async fn maintain(
    client: &Arc<DeltaClient>,
    name: &TableName,
    thoroughness: Thoroughness,
    done: &mut Maintenance,
) -> Result<()> {
    let turn = client.writers.turn_to_rewrite(&name.name).await;
    let mut catalog = DeltaCatalog::new(client.clone());
    let described = catalog.describe(name).await?;
    let (Some(stored), Some(table)) = (described, catalog.table(&name.name).await?) else {
        return Ok(());
    };
    if let Some(why) = table.protocol.why_unwritable(&table.usage) {
        done.notices
            .push(format!("table {name} is left as it is: {why}"));
        return Ok(());
    }
    client.check_conditional_puts().await?;
    let mut report = MaintainedTable {
        name: name.to_string(),
        ..MaintainedTable::default()
    };
    if let Some(why) = compact(&table, &stored, thoroughness, &mut report).await? {
        done.notices
            .push(format!("table {name} was not compacted in full: {why}"));
    }
    drop(turn);
    if thoroughness == Thoroughness::Full || client.writers.vacuums.take_turn(&name.name) {
        let Vacuumed { files, bytes } = vacuum(client, &name.name).await?;
        (report.removed_files, report.removed_bytes) = (files, bytes);
    }
    if thoroughness == Thoroughness::Full {
        keys::sweep(client, &name.name).await?;
        if let Some(latest) = TableVersion::open(client.clone(), &name.name).await? {
            commit::clean_log(&latest).await?;
        }
    }
    done.tables.push(report);
    Ok(())
}

/// Gives the reason why small files are left, if some are.
async fn compact(
    table: &Arc<TableVersion>,
    stored: &StoredTable,
    thoroughness: Thoroughness,
    report: &mut MaintainedTable,
) -> Result<Option<String>> {
    let lots = compaction::lots(table.files(|_| true).await?, thoroughness);
    if lots.is_empty() {
        return Ok(None);
    }
    if table.protocol.has(CLUSTERING) {
        return Ok(Some(
            "it is clustered, which Spark's OPTIMIZE keeps up".to_owned(),
        ));
    }
    if let Some((_, why)) = stored.refusals.iter().find(|(mode, _)| mode.is_none()) {
        return Ok(Some(why.to_string()));
    }
    if let Err(cause) = FileColumns::new(&table.name, stored.columns.clone()) {
        return Ok(Some(cause.to_string()));
    }
    let mut left = None;
    for lot in lots {
        let files = lot.len() as u64;
        match compaction::compact(table, stored, lot).await {
            Ok(written) => {
                report.compacted_files += files;
                report.written_files += written as u64;
            }
            Err(cause) if cause.is_stale() => {
                left = Some("another writer replaced some of its files meanwhile".to_owned());
            }
            Err(cause) => return Err(cause),
        }
    }
    Ok(left)
}
