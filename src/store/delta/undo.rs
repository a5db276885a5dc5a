//! Taking an append back: its rows, its key, and the marks of its files, in one commit for each
//! table.

use std::sync::Arc;

use super::{
    catalog::DeltaCatalog,
    client::DeltaClient,
    known::TxnVersions,
    ledger::{self, FORGOTTEN, application},
    load::DeltaLoad,
    table::TableVersion,
};
use crate::{
    error::{Error, Result, fail},
    retry::Backoff,
    spec::{JobColumn, Receipt, TableReport},
    store::{
        Catalog, TableWrite, WritePlan,
        by_table::{CommitRecord, TableLoad, TableTask},
        loaded::{FileRows, KNOWS_PLACES, LoadedFile, Unloaded},
    },
};

const MEMORY: usize = 32 << 20;

/// As [`Store::undo`](crate::store::Store::undo).
pub(super) async fn undo(
    client: &Arc<DeltaClient>,
    undone: &Receipt,
    mut receipt: Receipt,
) -> Result<Receipt> {
    client.check_conditional_puts().await?;
    for (part, column) in undone.job_columns.iter().enumerate() {
        receipt.part = part as u32;
        let try_once = || undo_in_table(client, &undone.report.job, column, receipt.clone());
        let outcome = Backoff::for_contention()
            .retry(try_once, Error::is_stale)
            .await;
        receipt = outcome.map_err(|cause| cause.within(format!("table {}", column.table)))?;
    }
    Ok(receipt)
}

async fn undo_in_table(
    client: &Arc<DeltaClient>,
    job: &str,
    column: &JobColumn,
    mut receipt: Receipt,
) -> Result<Receipt> {
    let mut catalog = DeltaCatalog::new(client.clone());
    let stored = catalog.describe(&column.table).await?;
    let Some(job_column) = stored
        .as_ref()
        .and_then(|table| table.column(&column.column))
    else {
        fail!(
            NotFound,
            "it is gone, or has lost its column {:?}",
            column.column
        );
    };
    let table = catalog.existing(&column.table).await?;
    let commits = commits_of(&table, job).await?;
    let marks = commits.iter().flat_map(|(_, record)| &record.contents);
    let places = Vec::from_iter(marks.filter_map(|mark| Some(LoadedFile::parse(mark)?.0)));
    let loaded = catalog.loaded_files(&column.table, &places).await?;
    let state_of = |place: &_| (Clone::clone(place), loaded.get(place).copied());
    let write = TableWrite {
        file_column: Some(job_column.clone()),
        unloaded: Some(Unloaded {
            files: places.iter().map(state_of).collect(),
            replaced: vec![FileRows::Named(job.to_owned())],
            ..Unloaded::default()
        }),
        expected: stored.clone(),
        ..TableWrite::new(column.table.clone())
    };
    catalog.check_may_rewrite(&write).await?;
    let restored = restored_transactions(&table, job, &commits).await?;
    let plan = WritePlan {
        tables: vec![write],
        memory: MEMORY,
        ..WritePlan::default()
    };
    let mut load = Box::new(DeltaLoad::new(
        client.clone(),
        TableTask::new(Arc::new(plan), 0),
    )?);
    load.restored = restored;
    let committing = async {
        receipt.report.tables.push(TableReport {
            name: column.shown.clone(),
            deleted: load
                .apply()
                .await?
                .iter()
                .map(|counts| counts.deleted)
                .sum(),
            ..TableReport::default()
        });
        load.finish().await?;
        load.commit(CommitRecord::of_import(&receipt, None, Default::default()))
            .await
    };
    let committed = committing.await;
    load.clear_away().await;
    committed.and(Ok(receipt))
}

/// The job's commits in the table, oldest first, each with its version.
async fn commits_of(table: &TableVersion, job: &str) -> Result<Vec<(u64, CommitRecord)>> {
    let mut commits = Vec::new();
    for version in (0..=table.version).rev() {
        let Some(mut info) = table.commit_info(version).await? else {
            break;
        };
        for record in ledger::records_in(&mut info)? {
            let own = record
                .receipt
                .as_ref()
                .filter(|receipt| receipt.report.job == job);
            if let Some(part) = own.map(|receipt| receipt.part) {
                commits.insert(0, (version, record));
                if part == 0 {
                    return Ok(commits);
                }
            }
        }
    }
    Ok(commits)
}

/// The `txn`s that the job has moved, as they were before it. A second undo restores none, since
/// they may be a later job's by then.
async fn restored_transactions(
    table: &TableVersion,
    job: &str,
    commits: &[(u64, CommitRecord)],
) -> Result<TxnVersions> {
    let mut restored = TxnVersions::new();
    let Some((first, _)) = commits.first() else {
        return Ok(restored);
    };
    let undone = application("undone", job);
    if table.version_of(&undone).await?.is_some() {
        return Ok(restored);
    }
    restored.insert(undone, first.cast_signed());
    let before = match first.checked_sub(1) {
        Some(version) => ledger::at_version(&table.client, &table.name, version).await?,
        None => Some(TxnVersions::new()),
    };
    let Some(before) = before else {
        fail!(NotFound, "its log no longer has the version before the job");
    };
    for (version, record) in commits {
        let version = version.cast_signed();
        if let Some(key) = &record.key {
            let freed = application("freed", key);
            let latest = table.version_of(&freed).await?.unwrap_or(version);
            restored.insert(freed, version.max(latest));
        }
        let is_of_rows = |mark: &&String| *mark != KNOWS_PLACES && !mark.starts_with("child:");
        for mark in record.contents.iter().filter(is_of_rows) {
            let place = LoadedFile::parse(mark).map(|(place, _)| place);
            let content = application(
                "content",
                place.as_ref().map_or(mark, |place| place.prefix()),
            );
            let latest = table.version_of(&content).await?;
            if place.is_some() && latest > Some(version) {
                fail!(
                    Conflict,
                    "a later job has loaded one of this job's files again, or moved its cursor on; undo that job first"
                );
            }
            if latest == Some(version) {
                let of_file = place.iter().flat_map(ledger::file_applications);
                for name in of_file.chain([content]) {
                    let earlier = before.get(&name).copied().unwrap_or(FORGOTTEN);
                    restored.insert(name, earlier);
                }
            }
        }
    }
    Ok(restored)
}
