//! A table's folded changes as batches with marks.

use std::sync::Arc;

use arrow::{array::RecordBatch, datatypes::SchemaRef};
use futures::{StreamExt, stream};
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;

use super::{
    fold::{FoldedTable, filled},
    lookup::CopyLookup,
    pgoutput::{Tuple, TupleValue},
    spill::PendingRow,
    table::ReplicaTable,
};
use crate::{
    blocking,
    convert::TextRows,
    error::{Error, ErrorKind, Result, error},
    format::batches::marks::{ABSENT, DELETES, GIVEN, MARKS_COLUMN},
    schema::LogicalType,
    store::{Batches, ReadLimits, Store, VALID_FROM, VALID_TO},
    text::render::write_timestamp,
};

/// How many keys one query asks for.
const KEYS_AT_ONCE: usize = 2000;

/// Called when the copy lacks a row that the log says it has.
pub(super) type OnMissingRow = Box<dyn Fn() + Send + Sync>;

struct MarkedRows {
    table: Arc<ReplicaTable>,
    rows: TextRows,
    full: Vec<RecordBatch>,
}

/// A row that cannot be written before a stored row is read.
struct AwaitingRow {
    stored_key: Vec<u8>,
    /// With no values, it only ends the stored version.
    row: PendingRow,
}

fn time_text(micros: i64) -> Vec<u8> {
    let mut text = Vec::new();
    write_timestamp(micros, 0, &mut text);
    text.push(b'Z');
    text
}

impl MarkedRows {
    fn new(table: Arc<ReplicaTable>) -> Self {
        let mut columns =
            Vec::from_iter(table.columns.iter().map(|own| (own.name.clone(), own.ty)));
        if table.keeps_history {
            columns.extend([VALID_FROM, VALID_TO].map(|name| (name.to_owned(), table.time_type())));
        }
        columns.push((MARKS_COLUMN.to_owned(), LogicalType::String));
        Self {
            rows: TextRows::new(&columns),
            table,
            full: Vec::new(),
        }
    }

    fn add<'a>(
        &mut self,
        values: impl Iterator<Item = TupleValue<'a>> + Clone,
        deletes: bool,
    ) -> Result<()> {
        let (mut width, mut lacks_values) = (0, false);
        for value in values.clone() {
            match value {
                TupleValue::Text(text) => self.rows.set(width, |out| out.extend_from_slice(text)),
                TupleValue::Absent => lacks_values = true,
                TupleValue::Null => {}
            }
            width += 1;
        }
        if deletes {
            self.rows
                .set(width, |out| out.extend_from_slice(DELETES.as_bytes()));
        } else if lacks_values {
            let mark = |value| {
                (if value == TupleValue::Absent {
                    ABSENT
                } else {
                    GIVEN
                }) as u8
            };
            self.rows.set(width, |out| out.extend(values.map(mark)));
        }
        if self.rows.end_row() {
            self.end_batch()?;
        }
        Ok(())
    }

    fn end_batch(&mut self) -> Result<()> {
        let batch = self
            .rows
            .take()
            .map_err(|cause| self.table.with_text_remedy(cause))?;
        self.full.extend((batch.num_rows() > 0).then_some(batch));
        Ok(())
    }

    fn add_row(&mut self, values: &[u8], row: &PendingRow) -> Result<()> {
        if !self.table.keeps_history {
            return self.add(Tuple(values), false);
        }
        let (since, until) = (time_text(row.since), row.until.map(time_text));
        let times = [
            TupleValue::Text(&since),
            until.as_deref().map_or(TupleValue::Null, TupleValue::Text),
        ];
        self.add(Tuple(values).chain(times), false)
    }

    /// A row with this key, whose other values are absent.
    fn of_key<'a>(&self, key: &'a [u8]) -> Vec<TupleValue<'a>> {
        let mut values = vec![TupleValue::Absent; self.table.columns.len()];
        for (at, value) in self.table.key.iter().zip(Tuple(key)) {
            values[*at] = value;
        }
        values
    }

    fn end_version(&mut self, key: &[u8], since: &[u8], until: i64) -> Result<()> {
        let until = time_text(until);
        let times = [TupleValue::Text(since), TupleValue::Text(&until)];
        self.add(self.of_key(key).into_iter().chain(times), false)
    }

    /// Writes the next page's rows, and gives those that must wait. None at the end.
    fn add_page(&mut self, folded: &mut FoldedTable) -> Result<Option<Vec<AwaitingRow>>> {
        let page = folded.next_page()?;
        if page.is_empty() {
            return Ok(None);
        }
        let keeps_history = self.table.keeps_history;
        let mut awaiting = Vec::new();
        for (key, mut row) in page {
            if let Some(until) = row.closes_stored {
                let ending = PendingRow {
                    until: Some(until),
                    ..PendingRow::default()
                };
                awaiting.push(AwaitingRow {
                    stored_key: key.clone(),
                    row: ending,
                });
            }
            if let Some(truncation) = folded.truncations.get(row.epoch as usize) {
                if !keeps_history || *truncation == row.since {
                    continue;
                }
                row.until = Some(row.until.map_or(*truncation, |own| own.min(*truncation)));
            }
            // The store itself keeps the absent values of a row that stays in its place.
            let origin = row
                .origin
                .take()
                .filter(|origin| keeps_history || *origin != key);
            match (&row.values, origin) {
                (Some(_), Some(stored_key)) => awaiting.push(AwaitingRow { stored_key, row }),
                (Some(values), None) => self.add_row(values, &row)?,
                (None, _) if keeps_history || !folded.truncations.is_empty() => {}
                (None, _) => self.add(self.of_key(&key).into_iter(), true)?,
            }
        }
        self.end_batch()?;
        Ok(Some(awaiting))
    }
}

struct ChangeSender {
    table: Arc<ReplicaTable>,
    store: Arc<dyn Store>,
    outbox: mpsc::Sender<RecordBatch>,
    on_missing_row: OnMissingRow,
}

impl ChangeSender {
    async fn run(self, mut folded: FoldedTable) -> Result<()> {
        let mut rows = MarkedRows::new(self.table.clone());
        if let Some(time) = folded
            .truncations
            .first()
            .filter(|_| self.table.keeps_history)
        {
            self.end_all_versions(&mut rows, *time).await?;
        }
        loop {
            let awaiting;
            (rows, folded, awaiting) = blocking::run(move || {
                let awaiting = rows.add_page(&mut folded)?;
                Ok((rows, folded, awaiting))
            })
            .await?;
            self.send(&mut rows).await?;
            let Some(awaiting) = awaiting else {
                return Ok(());
            };
            // A store with no index reads all its rows for any number of keys.
            let at_once = if self.table.store.abilities.has_key_lookups() {
                KEYS_AT_ONCE
            } else {
                usize::MAX
            };
            for some in awaiting.chunks(at_once) {
                self.complete(&mut rows, some).await?;
            }
        }
    }

    async fn send(&self, rows: &mut MarkedRows) -> Result<()> {
        rows.end_batch()?;
        for batch in std::mem::take(&mut rows.full) {
            self.outbox
                .send(batch)
                .await
                .map_err(|_| Error::cancelled())?;
        }
        Ok(())
    }

    /// A version that a change ended before the truncation is written again later, with that time.
    async fn end_all_versions(&self, rows: &mut MarkedRows, time: i64) -> Result<()> {
        let mut lookup =
            CopyLookup::open(&*self.store, &self.table, None, &[], ReadLimits::default()).await?;
        while let Some(found) = lookup.next().await? {
            for stored in found {
                let mut key = Vec::new();
                self.table.write_key(&stored.values, &mut key);
                rows.end_version(&key, &stored.since, time)?;
            }
            self.send(rows).await?;
        }
        Ok(())
    }

    /// A driver that needs its buffers made beforehand gets larger ones until the values fit.
    async fn complete(&self, rows: &mut MarkedRows, awaiting: &[AwaitingRow]) -> Result<()> {
        let mut left = Vec::from_iter(awaiting.iter().map(Some));
        let mut limits = ReadLimits::default();
        loop {
            match self.look_up(rows, &mut left, limits).await {
                Err(cause) if cause.kind() == ErrorKind::Limit && limits.text < 1 << 30 => {
                    limits = ReadLimits {
                        text: limits.text * 4,
                        binary: limits.binary * 4,
                    };
                    left.retain(Option::is_some);
                }
                outcome => break outcome?,
            }
        }
        if left.iter().any(Option::is_some) {
            (self.on_missing_row)();
            return Err(error!(
                Conflict,
                "table {} lacks a row that its source has changed", self.table.target
            ));
        }
        Ok(())
    }

    /// Takes the rows that it has written out of `left`, which has no gaps at first.
    async fn look_up(
        &self,
        rows: &mut MarkedRows,
        left: &mut [Option<&AwaitingRow>],
        limits: ReadLimits,
    ) -> Result<()> {
        let keys = Vec::from_iter(
            left.iter()
                .flatten()
                .map(|awaiting| &awaiting.stored_key[..]),
        );
        let mut is_needed = vec![false; self.table.columns.len()];
        for values in left
            .iter()
            .flatten()
            .flat_map(|awaiting| &awaiting.row.values)
        {
            for (is_needed, value) in is_needed.iter_mut().zip(Tuple(values)) {
                *is_needed |= value == TupleValue::Absent;
            }
        }
        let mut lookup =
            CopyLookup::open(&*self.store, &self.table, Some(&keys), &is_needed, limits).await?;
        while let Some(found) = lookup.next().await? {
            for stored in found {
                for at in &stored.asked {
                    let Some(AwaitingRow { stored_key, row }) = left[*at].take() else {
                        continue;
                    };
                    match &row.values {
                        Some(values) => {
                            rows.add_row(&filled(values, &stored.values, |_| true), row)?
                        }
                        None => rows.end_version(
                            stored_key,
                            &stored.since,
                            row.until.unwrap_or_default(),
                        )?,
                    }
                    if !rows.full.is_empty() {
                        self.send(rows).await?;
                    }
                }
            }
        }
        self.send(rows).await
    }
}

/// Nothing is read before the batches are asked for.
pub(super) fn changed_rows(
    table: Arc<ReplicaTable>,
    folded: FoldedTable,
    store: Arc<dyn Store>,
    on_missing_row: OnMissingRow,
) -> (SchemaRef, Batches) {
    let schema = MarkedRows::new(table.clone()).rows.schema();
    let (outbox, inbox) = mpsc::channel(1);
    let sender = ChangeSender {
        table,
        store,
        outbox,
        on_missing_row,
    };
    let failure = stream::once(sender.run(folded)).filter_map(async |sent| sent.err().map(Err));
    (
        schema,
        stream::select(ReceiverStream::new(inbox).map(Ok), failure).boxed(),
    )
}
