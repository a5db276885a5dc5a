//! Storing each dead letter once.
//!
//! Where one commit can cover two tables, the letters are one more entry of their stretch's import.
//! Elsewhere they commit first, under a checkpoint of their own. A letter behind that checkpoint
//! may or may not be stored, since the bad rows of a stretch come to light in several rounds, so
//! such a letter is looked for in the table. Storing it moves no position, so each part also counts
//! its commits: of two rivals that both found the letter missing, only one can raise the count.

use std::{collections::HashSet, sync::Arc};

use arrow::{
    array::{BooleanArray, RecordBatch},
    compute::{cast, filter_record_batch},
};
use futures::TryStreamExt;

use super::{
    ClaimedCheckpoint, DeadLetters, FollowContext, FollowOptions, PartPositions,
    importer::{CheckpointedImport, Importer, steps_between},
};
use crate::{
    engine::{EntryRows, ImportEntry},
    error::{Error, Result},
    pipeline::{Imported, RowSource},
    spec::Report,
    store::{CheckpointName, Position, Selection, comparable},
};

/// The values of a letter's identity columns, as bytes that can be compared.
type LetterId = Vec<u8>;

pub(super) fn letters_entry(rows: RecordBatch, options: &FollowOptions) -> ImportEntry {
    let import = options.letters_import.clone();
    let row_source = RowSource::Batches(rows.schema(), Arc::new([rows]));
    (
        import.into_table(options.letters_table.to_string()),
        EntryRows::Given("bad messages".to_owned(), row_source),
    )
}

/// The part of the letters' checkpoint that counts the commits of `part`. A source's own parts are
/// not negative.
fn counter_of(part: i32) -> i32 {
    -1 - part
}

/// The dead letters of one stretch, in a store whose tables commit one by one.
pub(super) struct SeparateLetters {
    checkpoint: CheckpointName,
    /// Where the letters' checkpoint stood before this stretch.
    before: PartPositions,
    /// Where it stands now. None if the store keeps no checkpoints.
    positions: Option<PartPositions>,
    /// The letters of this stretch that the table is known to have.
    stored: HashSet<LetterId>,
}

impl SeparateLetters {
    pub async fn open(rows: &ClaimedCheckpoint, context: &FollowContext) -> Result<Self> {
        let checkpoint = CheckpointName {
            table: context.resolve(&context.options.letters_table).await?,
            source: format!("{} {}", rows.name.source, rows.name.table),
        };
        let parts = rows
            .owned
            .iter()
            .flat_map(|part| [*part, counter_of(*part)]);
        let parts = Vec::from_iter(parts);
        let positions = match context.store.checkpoints() {
            Some(checkpoints) => Some(checkpoints.positions(&checkpoint, &parts).await?),
            None => None,
        };
        Ok(Self {
            checkpoint,
            before: positions.clone().unwrap_or_default(),
            positions,
            stored: HashSet::new(),
        })
    }

    /// Commits those of the letters that the table lacks, if there are any.
    pub async fn store(
        &mut self,
        letters: &DeadLetters,
        importer: &mut Importer,
        context: &FollowContext,
    ) -> Result<Option<Report>> {
        let ids = identify(&letters.rows, letters)?;
        let found = context.interruptible(self.find_stored(letters, &ids, context));
        let found = found.await?;
        self.stored.extend(found);
        let is_new = Vec::from_iter(ids.iter().map(|id| !self.stored.contains(id)));
        if !is_new.contains(&true) {
            return Ok(None);
        }
        let reached = self.reached(letters, &is_new);
        let rows = filter_record_batch(&letters.rows, &BooleanArray::from(is_new))?;
        let import = CheckpointedImport {
            entries: vec![letters_entry(rows, &context.options)],
            checkpoint: self.checkpoint.clone(),
            steps: match &self.positions {
                Some(positions) => steps_between(positions, &reached),
                None => Vec::new(),
            },
            others: Vec::new(),
            progress: Vec::new(),
            is_unbounded: false,
        };
        let Imported::Done(report) = importer.run(import, context).await? else {
            return Err(Error::internal("a dead letter is a bad row"));
        };
        self.stored.extend(ids);
        if let Some(positions) = &mut self.positions {
            positions.extend(reached);
        }
        Ok(Some(*report))
    }

    /// For each part that has new letters: the furthest of their places and its stored position,
    /// and its next count of commits.
    fn reached(&self, letters: &DeadLetters, is_new: &[bool]) -> PartPositions {
        let stored_at = |part| self.positions.as_ref()?.get(&part);
        let mut reached = PartPositions::new();
        let places = letters.places.iter().zip(is_new);
        for (place, _) in places.filter(|(_, is_new)| **is_new) {
            let counter = counter_of(place.part);
            let commits = stored_at(counter).map_or(0, |Position([commits, _])| *commits);
            reached.insert(counter, Position([commits + 1, 0]));
            let stored = stored_at(place.part);
            let furthest = reached
                .entry(place.part)
                .or_insert(*stored.unwrap_or(&place.after));
            if !(letters.has_reached)(*furthest, place.after) {
                *furthest = place.after;
            }
        }
        reached
    }

    /// The letters that were stored before a failure. The table is read only if there may be any.
    async fn find_stored(
        &self,
        letters: &DeadLetters,
        ids: &[LetterId],
        context: &FollowContext,
    ) -> Result<Vec<LetterId>> {
        let mut doubtful = HashSet::new();
        for (id, place) in ids.iter().zip(&letters.places) {
            let before = self.before.get(&place.part);
            let is_behind = before.is_some_and(|at| (letters.has_reached)(*at, place.after));
            if is_behind && !self.stored.contains(id) {
                doubtful.insert(id);
            }
        }
        let mut found = Vec::new();
        if doubtful.is_empty() {
            return Ok(found);
        }
        let mut catalog = context.store.catalog().await?;
        let Some(table) = catalog.describe(&self.checkpoint.table).await? else {
            return Ok(found);
        };
        let (_, mut batches) = catalog.read(Selection::Table(&table)).await?;
        while let Some(batch) = batches.try_next().await? {
            let stored = identify(&batch, letters)?;
            found.extend(stored.into_iter().filter(|id| doubtful.contains(id)));
        }
        Ok(found)
    }
}

/// The id of each row, with the columns and types of `like`. Rows that lack one of the columns give
/// no ids.
fn identify(rows: &RecordBatch, like: &DeadLetters) -> Result<Vec<LetterId>> {
    let mut columns = Vec::new();
    for name in like.identity {
        let data_type = like.rows.schema_ref().field_with_name(name)?.data_type();
        let Some(column) = rows.column_by_name(name) else {
            return Ok(Vec::new());
        };

        columns.push(cast(column, data_type)?);
    }
    let ids = comparable(&columns)?;
    Ok(ids.iter().map(|id| id.as_ref().to_vec()).collect())
}
