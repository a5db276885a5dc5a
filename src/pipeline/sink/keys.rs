//! Keys that come twice in one import, and what `--on-duplicate` makes of their rows.

use std::{collections::HashMap, ops::Range};

use arrow::{
    array::{ArrayRef, RecordBatch, UInt32Array},
    compute::take_arrays,
};

use super::Sink;
use crate::{
    error::{Error, ErrorKind, Result, excerpt},
    phrase::{option, phrase},
    pipeline::{
        converted::{ConvertedChunk, Fate, Standing},
        duplicates::{EarlierRow, SeenKeys},
    },
    planner::{ColumnSource, Layout},
    spec::OnDuplicate,
    store::comparable,
    text::{cells::Fault, render::ColumnView},
};

impl Sink {
    /// Applies `--on-duplicate` to keys that this import has had before.
    pub(super) async fn find_repeated_keys(
        &mut self,
        chunk: &mut ConvertedChunk,
        records: &Range<usize>,
    ) -> Result<()> {
        let plan = self.plan.clone();
        let intent = &self.loads[chunk.load].intent;
        if intent.read.has_marks {
            return Ok(());
        }
        let policy = intent.writing.on_duplicate;
        for at in 0..chunk.tables.len() {
            let table = &mut chunk.tables[at];
            let layout = &plan.layouts[chunk.load][table.layout];
            let has_generated_key = layout
                .inputs
                .iter()
                .any(|input| input.feed == ColumnSource::Generated);
            if layout.write.key.is_empty() || has_generated_key {
                continue;
            }
            if layout.defers_checks {
                self.note_key_hashes(chunk, at).await?;
                continue;
            }
            table
                .standings
                .resize(table.batch.num_rows(), Standing::First);
            let rows = table.kept(records, &chunk.fates);
            if layout.write.has_loose_key {
                self.number_keys(table, layout, &rows).await?;
            }
            let positions = UInt32Array::from_iter_values(rows.iter().map(|row| *row as u32));
            let keys = take_arrays(&table.identities(&layout.write.key), &positions, None)?;
            let earlier = self.note_keys(chunk, at, &rows, keys.clone()).await?;
            for (row, earlier) in rows.iter().zip(&earlier) {
                if let Some(EarlierRow { line, is_same }) = earlier {
                    self.settle_repeated_key(
                        chunk,
                        at,
                        *row,
                        *is_same,
                        &format!("came before, on line {line}"),
                    )?;
                }
            }
            // Rows that lack columns all stay, since the store folds them into one.
            let table = &mut chunk.tables[at];
            if policy == OnDuplicate::Last
                && table.absent.is_empty()
                && earlier.iter().any(Option::is_some)
            {
                keep_last_of_each_key(&keys, &rows, &mut table.standings)?;
            }
        }
        Ok(())
    }

    /// Adds the keys of these rows to those that the table has seen, and gives for each the first
    /// row that had it.
    async fn note_keys(
        &mut self,
        chunk: &mut ConvertedChunk,
        at: usize,
        rows: &[usize],
        keys: Vec<ArrayRef>,
    ) -> Result<Vec<Option<EarlierRow>>> {
        let table = &chunk.tables[at];
        let lines = Vec::from_iter(
            rows.iter()
                .map(|row| chunk.records.line(table.record_of(*row))),
        );
        let compared = match self.loads[chunk.load].intent.writing.on_duplicate {
            OnDuplicate::SkipSame => Some(table.select(rows)?),
            _ => None,
        };
        self.with_seen_keys((chunk.load, table.layout), move |seen| {
            seen.note(&keys, compared.as_ref(), &lines)
        })
        .await
    }

    /// The keys are on disk, so `work` runs on a thread that may block.
    async fn with_seen_keys<T: Send + 'static>(
        &mut self,
        table: (usize, usize),
        work: impl FnOnce(&mut SeenKeys) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let seen = self.seen_keys.remove(&table);
        let working = self.job.blocking(move |_| {
            let mut seen = seen.map_or_else(SeenKeys::new, Ok)?;
            let outcome = work(&mut seen)?;
            Ok((seen, outcome))
        });
        let (seen, outcome) = working.await?;
        self.seen_keys.insert(table, seen);
        Ok(outcome)
    }

    /// A row that the store refused does not hold its key. For each such key, this gives the next
    /// record in line, if one was dropped for the refused row's sake, and keeps that record after
    /// all.
    pub(super) async fn give_back_keys(
        &mut self,
        chunk: &mut ConvertedChunk,
        sent: &[usize],
        records: &Range<usize>,
    ) -> Result<Vec<usize>> {
        let policy = self.loads[chunk.load].intent.writing.on_duplicate;
        let refused = Vec::from_iter(
            sent.iter()
                .copied()
                .filter(|record| chunk.fates[*record] == Fate::Bad),
        );
        let Some(root) = chunk
            .tables
            .first_mut()
            .filter(|root| root.child_rows.is_empty())
        else {
            return Ok(Vec::new());
        };
        let table = (chunk.load, root.layout);
        if policy == OnDuplicate::Error
            || refused.is_empty()
            || !self.seen_keys.contains_key(&table)
        {
            return Ok(Vec::new());
        }
        let keys =
            comparable(&root.identities(&self.plan.layouts[chunk.load][root.layout].write.key))?;
        let mut freed_keys = Vec::new();
        let mut next_in_line = Vec::new();
        for record in refused {
            if root.standings[record] == Standing::First {
                freed_keys.push(keys.row(record).data().to_vec());
            }
            let mut dropped = records.clone().filter(|other| {
                let is_dropped = chunk.fates[*other] == Fate::Duplicate
                    || root.standings[*other] == Standing::Dropped;
                is_dropped && keys.row(*other) == keys.row(record)
            });
            let next = if policy == OnDuplicate::Last {
                dropped.next_back()
            } else {
                dropped.next()
            };
            if let Some(next) = next {
                chunk.fates[next] = Fate::Kept;
                root.standings[next] = Standing::First;
                next_in_line.push(next);
            }
        }
        self.with_seen_keys(table, move |seen| seen.forget(&freed_keys))
            .await?;
        Ok(next_in_line)
    }

    /// Settles a row whose key is not new. `how` completes `the key id = 7 ...`.
    pub(super) fn settle_repeated_key(
        &self,
        chunk: &mut ConvertedChunk,
        at: usize,
        row: usize,
        is_same: bool,
        how: &str,
    ) -> Result<()> {
        let load = &self.loads[chunk.load];
        let policy = load.intent.writing.on_duplicate;
        let table = &mut chunk.tables[at];
        let layout = &self.plan.layouts[chunk.load][table.layout];
        let record = table.record_of(row);
        if policy == OnDuplicate::Last {
            table.standings[row] = Standing::Replaces;
            return Ok(());
        }
        if policy == OnDuplicate::Skip || (policy == OnDuplicate::SkipSame && is_same) {
            // A child's row goes alone, and a root row takes its record's children with it.
            match layout.parent {
                Some(_) => table.standings[row] = Standing::Dropped,
                None => chunk.fates[record] = Fate::Duplicate,
            }
            return Ok(());
        }
        let differing = if policy == OnDuplicate::SkipSame {
            ", with other values"
        } else {
            ""
        };
        let key = key_text(layout, &table.batch, row);
        let fault = Fault {
            table: Some(table.layout),
            ..Fault::unreadable(format!("the key {key} {how}{differing}"))
        };
        if self.plan.purpose.writes_nothing() || load.takes_back_bad_rows() {
            chunk.reject(record, fault);
            return Ok(());
        }
        let remedy = phrase![
            "fix it, or say with ",
            option("on_duplicate").set_to("skip"),
            ", skip-same or last which row stays"
        ];
        Err(Error::for_row(
            ErrorKind::BadRow,
            self.tally.bad_row(chunk, record, &fault),
            remedy,
        ))
    }
}

/// One statement cannot write a key twice, so the last row with a key takes the first one's
/// standing, and the others go.
fn keep_last_of_each_key(
    keys: &[ArrayRef],
    rows: &[usize],
    standings: &mut [Standing],
) -> Result<()> {
    let keys = comparable(keys)?;
    let mut latest = HashMap::new();
    for (key, row) in keys.iter().zip(rows) {
        if let Some(before) = latest.insert(key, *row) {
            standings[*row] = standings[before];
            standings[before] = Standing::Dropped;
        }
    }
    Ok(())
}

fn key_text(layout: &Layout, batch: &RecordBatch, row: usize) -> String {
    let parts = layout.write.key.iter().map(|at| {
        let column = &layout.write.columns[*at];
        let value = ColumnView::new(batch.column(*at), column.ty)
            .text(row)
            .unwrap_or_default();
        format!("{} = {:?}", column.name, excerpt(value.as_bytes(), 200))
    });
    Vec::from_iter(parts).join(", ")
}
