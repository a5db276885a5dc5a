//! Joining a table's small files into larger ones. The commit changes no row, so it conflicts only
//! with a writer that removes one of those files.

use std::{collections::BTreeMap, sync::Arc};

use tokio_util::sync::CancellationToken;

use super::{
    actions::NewVersion,
    commit::{self, LogOutcome},
    file_columns::FileColumns,
    file_reader::FileReader,
    files::{DataFiles, FILE_BYTES},
    live_file::LiveFile,
    replacement::Replacement,
    table::TableVersion,
};
use crate::{
    blocking::Blocking,
    error::{ErrorKind, Result},
    store::{StoredTable, TableWrite, WritePlan, by_table::TableTask},
};

const SMALL_FILE_BYTES: u64 = FILE_BYTES as u64 / 2;
const MEMORY: usize = 16 << 20;
/// A commit covers about this much, so that a conflict wastes little.
const BYTES_A_COMMIT: u64 = 8 * FILE_BYTES as u64;
const FILES_A_COMMIT: usize = 10_000;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Thoroughness {
    /// Every small file is joined.
    Full,
    /// A file is left out if it outweighs all smaller ones, so that a row is copied only a few
    /// times however often this runs.
    Routine,
}

/// The files to join, in lots that each commit at once. Those of a partition are together, oldest
/// first.
pub(super) fn lots(files: Vec<LiveFile>, thoroughness: Thoroughness) -> Vec<Vec<LiveFile>> {
    let mut partitions = BTreeMap::<_, Vec<LiveFile>>::new();
    for file in files {
        if file.size < SMALL_FILE_BYTES && file.hidden_rows.is_none() {
            let values = BTreeMap::from_iter(file.facts.partition_values.clone());
            partitions.entry(values).or_default().push(file);
        }
    }
    let mut lots: Vec<Vec<LiveFile>> = Vec::new();
    let mut bytes = 0;
    for mut files in partitions.into_values() {
        if thoroughness == Thoroughness::Routine {
            let largest = largest_worth_joining(&files);
            files.retain(|file| file.size <= largest);
        }
        if files.len() < 2 {
            continue;
        }
        for file in files {
            let has_room = |lot: &&mut Vec<_>| lot.len() < FILES_A_COMMIT && bytes < BYTES_A_COMMIT;
            let size = file.size;
            match lots.last_mut().filter(has_room) {
                Some(lot) => lot.push(file),
                None => {
                    bytes = 0;
                    lots.push(vec![file]);
                }
            }
            bytes += size;
        }
    }
    lots
}

fn largest_worth_joining(files: &[LiveFile]) -> u64 {
    let mut sizes = Vec::from_iter(files.iter().map(|file| file.size));
    sizes.sort_unstable();
    let mut smaller = 0;
    let mut largest = 0;
    for size in sizes {
        if size <= smaller {
            largest = size;
        }
        smaller += size;
    }
    largest
}

/// Gives how many files took the lot's place. It fails as stale if another writer has replaced one
/// of them.
pub(super) async fn compact(
    table: &Arc<TableVersion>,
    stored: &StoredTable,
    lot: Vec<LiveFile>,
) -> Result<usize> {
    let client = &table.client;
    let stop = CancellationToken::new();
    let _stop_if_dropped = stop.clone().drop_guard();
    let plan = WritePlan {
        tables: vec![TableWrite {
            expected: Some(stored.clone()),
            ..TableWrite::new(stored.name.clone())
        }],
        memory: MEMORY,
        ..WritePlan::default()
    };
    let task = TableTask::new(Arc::new(plan), 0);
    let columns = Arc::new(FileColumns::new(&table.name, stored.columns.clone())?);
    let reader = FileReader::new(client.clone(), columns.clone(), stop);
    let partition_by = stored.partition_by.clone();
    let output = Blocking::new(
        "store",
        DataFiles::new(client.clone(), task.clone(), partition_by),
    )?;
    let copying = output.call(move |output| {
        let mut write = |_, batch| output.write_in_order(&batch);
        let copied = lot
            .iter()
            .try_for_each(|file| reader.read(file, &columns.all(), None, &mut write));
        Ok((copied.and_then(|()| output.finish()), lot))
    });
    let committing = async {
        let (added, lot) = copying.await?;
        let replacement = Replacement::of_compaction(table.version, lot);
        if added.is_err() && replacement.has_lost(table).await? {
            return Err(task.overtaken());
        }
        let mut added = added?;
        for file in &mut added {
            file.data_change = false;
        }
        let new = Arc::new(NewVersion {
            task,
            records: Vec::new(),
            advances: Vec::new(),
            restored: Default::default(),
            added,
            replacement: Some(replacement),
        });
        // A process that ends during the commit must not take the files with it.
        let paths = output.call(|output| Ok(output.keep())).await?;
        match commit::commit(client, &new, &[]).await {
            Ok(LogOutcome::Committed { previous, keys }) => {
                if let Some(previous) = previous {
                    commit::tidy(&new, &previous, keys).await;
                }
                Ok(new.added.len())
            }
            Ok(LogOutcome::Declined(_)) => Err(new.task.overtaken()),
            Err(cause) if cause.kind() == ErrorKind::CommitUnknown => Err(cause),
            Err(cause) => {
                let give_up = |output: &mut DataFiles| {
                    output.give_up(paths);
                    Ok(())
                };
                output.call(give_up).await?;
                Err(cause)
            }
        }
    };
    let outcome = committing.await;
    output.close().await;
    outcome
}
