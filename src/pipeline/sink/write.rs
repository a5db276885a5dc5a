//! Sending a chunk's records to the store, and finding those that it refuses.

mod search;

use std::{collections::VecDeque, ops::Range};

use arrow::array::RecordBatch;

use self::search::RefusalSearch;
use super::{Destination, Sink, caller, sets::needs_checks};
use crate::{
    error::{Error, ErrorKind, Result},
    phrase::phrase,
    pipeline::converted::{ConvertedChunk, Fate},
    store::{Encoded, StoredColumn, TableWrite},
    text::cells::Fault,
};

/// Why the store refused some records.
struct StoreRefusal {
    fault: Fault,
    /// The record that the store seems to blame.
    named: Option<usize>,
}

/// An error while records were sent. `table` is the one that was being written, as a position among
/// its entry's tables.
pub(super) struct SendFailure {
    pub cause: Error,
    pub table: usize,
}

impl Sink {
    /// Settles the fate of each of these records, writes those that are kept, and counts them.
    pub(super) async fn write_records(
        &mut self,
        chunk: &mut ConvertedChunk,
        mut records: Range<usize>,
    ) -> Result<()> {
        let stops_at_first =
            !self.loads[chunk.load].intent.bad_rows.skips && !self.plan.purpose.writes_nothing();
        if stops_at_first && let Some((first_bad, _)) = chunk.faults.range(records.clone()).next() {
            records.end = first_bad + 1;
        }
        self.find_repeated_keys(chunk, &records).await?;
        if let Destination::Caller(caller) = &self.destination {
            caller::hand_over(caller, &self.plan, chunk, &records).await?;
            self.rehearsal.stage(&self.plan, chunk, &records).await?;
        } else if self.may_be_refused(chunk) {
            self.send_under_savepoints(chunk, &records, stops_at_first)
                .await?;
        } else {
            let sent = self.send(chunk, &records).await;
            sent.map_err(|failure| failure.cause.with_store_kind())?;
        }
        self.tally.count(chunk, &records, &self.loads[chunk.load])?;
        self.spare_bad_records(chunk, &records).await?;
        self.tally.flush_full_rejects().await
    }

    fn may_be_refused(&self, chunk: &ConvertedChunk) -> bool {
        let layouts = &self.plan.layouts[chunk.load];
        layouts.iter().any(|layout| layout.write.guarded)
            && chunk
                .tables
                .iter()
                .any(|table| layouts[table.layout].may_refuse(&table.batch))
    }

    /// A refused record gives up its key, so a record that was dropped as its duplicate is sent
    /// after all.
    async fn send_under_savepoints(
        &mut self,
        chunk: &mut ConvertedChunk,
        records: &Range<usize>,
        stops_at_first: bool,
    ) -> Result<()> {
        let references_itself = self.plan.layouts[chunk.load]
            .iter()
            .any(|layout| layout.after.references_itself);
        let mut waiting = VecDeque::from([records.clone()]);
        while let Some(part) = waiting.pop_front() {
            let sent = Vec::from_iter(
                part.clone()
                    .filter(|record| chunk.fates[*record] == Fate::Kept),
            );
            if references_itself {
                self.send_in_halves(chunk, &part).await?;
            } else {
                self.send_in_order(chunk, &part, stops_at_first).await?;
            }
            for record in self.give_back_keys(chunk, &sent, records).await? {
                self.find_repeated_keys(chunk, &(record..record + 1))
                    .await?;
                waiting.push_back(record..record + 1);
            }
        }
        Ok(())
    }

    /// A refusal may not say which row it was, so fewer and fewer records are sent until one is
    /// left.
    async fn send_in_order(
        &mut self,
        chunk: &mut ConvertedChunk,
        records: &Range<usize>,
        stops_at_first: bool,
    ) -> Result<()> {
        let mut search = RefusalSearch::new(records.clone());
        while let Some(part) = search.next_part() {
            let Some(StoreRefusal { fault, named }) = self.try_to_send(chunk, &part).await? else {
                search.stored(&part);
                continue;
            };
            search.refused(&part, named);
            if part.len() == 1 {
                chunk.reject(part.start, fault);
                if stops_at_first {
                    break;
                }
            }
        }
        Ok(())
    }

    /// For rows that may point at later ones. The parts stay as large as they can, since such rows
    /// pass only together.
    async fn send_in_halves(
        &mut self,
        chunk: &mut ConvertedChunk,
        records: &Range<usize>,
    ) -> Result<()> {
        let mut waiting = vec![records.clone()];
        let mut refused = Vec::new();
        while let Some(part) = waiting.pop() {
            let Some(refusal) = self.try_to_send(chunk, &part).await? else {
                continue;
            };
            if part.len() > 1 {
                let middle = part.start + part.len() / 2;
                waiting.extend([middle..part.end, part.start..middle]);
            } else {
                refused.push((part.start, refusal.fault));
            }
        }
        // Halving may have parted a row from the later one that it points at, so refused rows are
        // tried until none passes.
        let mut refused_before = usize::MAX;
        while refused.len() < refused_before {
            refused_before = refused.len();
            for (record, _) in std::mem::take(&mut refused).into_iter().rev() {
                if let Some(refusal) = self.try_to_send(chunk, &(record..record + 1)).await? {
                    refused.push((record, refusal.fault));
                }
            }
        }
        for (record, fault) in refused {
            chunk.reject(record, fault);
        }
        Ok(())
    }

    /// Writes all of the records, or none of them and says why.
    async fn try_to_send(
        &mut self,
        chunk: &mut ConvertedChunk,
        records: &Range<usize>,
    ) -> Result<Option<StoreRefusal>> {
        if !chunk.fates[records.clone()].contains(&Fate::Kept) {
            return Ok(None);
        }
        self.transaction()?.savepoints()?.set().await?;
        let SendFailure { cause, table } = match self.send(chunk, records).await {
            Err(failure) => failure,
            // The store may refuse the last table's rows only now.
            Ok(()) => match self.transaction()?.savepoints()?.release().await {
                Ok(()) => return Ok(None),
                Err(cause) => SendFailure {
                    cause,
                    table: chunk.tables.last().map_or(0, |table| table.layout),
                },
            },
        };
        let is_refusal = cause.kind() == ErrorKind::BadRow && cause.bad_row().is_none();
        if !is_refusal {
            return Err(cause);
        }
        if self.transaction()?.savepoints()?.roll_back().await.is_err() {
            return Err(cause.with_store_kind().within(&chunk.origin.name));
        }
        let named = cause
            .refused_row()
            .and_then(|row| record_of_sent_row(chunk, records, table, row));
        let fault = Fault {
            table: Some(table),
            ..Fault::unreadable(phrase!["the store refused the row: ", cause])
        };
        Ok(Some(StoreRefusal { fault, named }))
    }

    /// Looks up the keys of these records, and writes the rows of those that are still kept, table
    /// by table.
    async fn send(
        &mut self,
        chunk: &mut ConvertedChunk,
        records: &Range<usize>,
    ) -> Result<(), SendFailure> {
        for at in 0..chunk.tables.len() {
            let table = chunk.tables[at].layout;
            let looked_up = self.look_up_keys(chunk, at, records).await;
            looked_up.map_err(|cause| SendFailure { cause, table })?;
        }
        for at in 0..chunk.tables.len() {
            let table = chunk.tables[at].layout;
            let written = self.write_table(chunk, at, records).await;
            written.map_err(|cause| SendFailure { cause, table })?;
        }
        Ok(())
    }

    async fn write_table(
        &mut self,
        chunk: &mut ConvertedChunk,
        at: usize,
        records: &Range<usize>,
    ) -> Result<()> {
        let plan = self.plan.clone();
        let encoded_ahead = chunk.tables[at].encoded.take();
        let table = &chunk.tables[at];
        let write = &plan.layouts[chunk.load][table.layout].write;
        let Some(position) = self.position_of(write) else {
            return Ok(());
        };
        let is_staged = write.set.as_ref().is_some_and(|set| !set.stages_only_keys);
        if write.set.is_some() && !is_staged {
            let keys = table
                .select(&table.kept(records, &chunk.fates))?
                .project(&write.key)?;
            let keys = self.encode(write.key_columns(), keys).await?;
            self.send_whole(position, keys, true).await?;
        }
        let encoded = match encoded_ahead {
            Some(encoded) if records.len() == chunk.fates.len() => encoded,
            _ => {
                let rows = table.kept(records, &chunk.fates);
                match chunk.changes(table, &rows, &write.key)? {
                    Some(_) if is_staged => return Err(needs_checks()),
                    Some(changes) => {
                        return self
                            .transaction()?
                            .merges()?
                            .change(position, changes)
                            .await;
                    }
                    None => {
                        self.encode(write.columns.clone(), table.select(&rows)?)
                            .await?
                    }
                }
            }
        };
        self.send_whole(position, encoded, is_staged).await
    }

    async fn send_whole(&mut self, position: usize, rows: Encoded, is_staged: bool) -> Result<()> {
        if rows.rows() == 0 {
            Ok(())
        } else if is_staged {
            self.transaction()?.sets()?.stage(position, rows).await
        } else {
            self.transaction()?.tables()?.write(position, rows).await
        }
    }

    /// A table's position in the store's plan. None in a dry run, and for a table that an earlier
    /// run has committed.
    pub(super) fn position_of(&self, table: &TableWrite) -> Option<usize> {
        self.write_plan()?
            .tables
            .iter()
            .position(|planned| planned.name == table.name)
    }

    pub(super) fn encode(
        &self,
        columns: Vec<StoredColumn>,
        batch: RecordBatch,
    ) -> impl Future<Output = Result<Encoded>> + use<> {
        let plan = self.plan.clone();
        self.job
            .pool
            .start(move || plan.encode(&columns, &batch))
            .filled()
    }
}

/// The record of the row at this position in what was sent to a table.
fn record_of_sent_row(
    chunk: &ConvertedChunk,
    records: &Range<usize>,
    layout: usize,
    position: usize,
) -> Option<usize> {
    let table = chunk.tables.iter().find(|table| table.layout == layout)?;
    // Rows that lack columns may go in several statements, and in another order.
    if !table.absent.is_empty() {
        return None;
    }
    let row = *table.kept(records, &chunk.fates).get(position)?;
    Some(table.record_of(row))
}
