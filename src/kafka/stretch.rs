//! From a batch of messages to the stretches that the loop stores.
//!
//! A batch is usually one stretch. It is several if it grows too much when decoded, if a later
//! schema must wait for an earlier one, or if a delete comes before there is a table.

use std::{ops::Range, sync::Arc};

use arrow::buffer::BooleanBuffer;

use super::{
    batch::{KafkaMessage, MessageBatch},
    content::{DecodedBatch, MessageContent},
    decoder::MessageDecoder,
    envelope::{BadMessage, LETTER_IDENTITY, envelope_columns, letter_rows},
    offsets::{ByPartition, ReadPositions, TopicPosition},
    options::ConsumerOptions,
    registry::BatchSchemas,
};
use crate::{
    engine::{EntryRows, ImportEntry},
    error::Result,
    follow::{BadRecords, DeadLetters, FollowContext, LetterPlace, Stretch},
    format::messages::{MessageRecord, MessageRows, PathTypes},
    phrase::phrase,
    pipeline::{RefusedRow, RowSource},
    planner::Intent,
    schema::LogicalType,
    spec::{ImportSpec, Mode, OnDuplicate, PartitionReport},
};

/// A batch that is being stored.
pub(super) struct OpenBatch {
    messages: Arc<MessageBatch>,
    schemas: Arc<BatchSchemas>,
    pub decoded: DecodedBatch,
    /// Where each partition ends, for its lag.
    pub ends: ByPartition,
    /// The messages of the current stretch. Those before it are stored.
    pub range: Range<usize>,
    /// The import's options, if the current stretch was fitted to a table that is out of columns.
    pub fitted_import: Option<ImportSpec>,
    pub offered: OfferedStretch,
}

/// What is kept of the last stretch, for when the store has answered.
#[derive(Default)]
pub(super) struct OfferedStretch {
    /// For each row, the message that it is from.
    row_messages: Vec<u32>,
    /// Where each partition goes on.
    pub next: ByPartition,
    pub progress: Vec<PartitionReport>,
    pub skipped_tombstones: usize,
}

/// The rows of a stretch's good messages.
struct GatheredRows {
    records: Vec<MessageRecord>,
    /// For each row, the message that it is from.
    row_messages: Vec<u32>,
    /// The rows that delete, in order.
    deletes: Vec<usize>,
}

impl OpenBatch {
    pub async fn decode(messages: Arc<MessageBatch>, decoder: &mut MessageDecoder) -> Result<Self> {
        let schemas = decoder.look_up(&messages).await?;
        let decoded = decoder.decode(messages.clone(), schemas.clone(), 0).await?;
        Ok(Self {
            messages,
            schemas,
            decoded,
            ends: ByPartition::new(),
            range: 0..0,
            fitted_import: None,
            offered: OfferedStretch::default(),
        })
    }

    pub fn is_used_up(&self) -> bool {
        self.range.end == self.messages.len()
    }

    /// Decodes further messages, if the stretches so far have taken all that were decoded.
    pub async fn decode_more(&mut self, decoder: &mut MessageDecoder) -> Result<()> {
        let start = self.range.end;
        if start == self.decoded.contents.len() {
            // The old contents are freed before the new ones are made.
            self.decoded = DecodedBatch::default();
            let decoding = decoder.decode(self.messages.clone(), self.schemas.clone(), start);
            self.decoded = decoding.await?;
        }
        Ok(())
    }

    /// Whether a decoded message after the current stretch deletes a row.
    pub fn has_deletes(&self) -> bool {
        let uncut = &self.decoded.contents[self.range.end..];
        uncut.iter().any(MessageContent::deletes)
    }

    /// Makes all the messages that are decoded and not yet stored the next stretch.
    pub fn cut_all(&mut self) {
        self.cut_at(self.decoded.contents.len());
    }

    /// Cuts the next stretch for a table that does not exist. A tombstone's key has no type of its
    /// own, so the rows before it must first have made the table. With no rows before it, there is
    /// nothing to delete.
    pub fn cut_before_deletes(&mut self) {
        let contents = &mut self.decoded.contents;
        let mut end = self.range.end;
        let mut has_rows = false;
        let mut has_passed_delete = false;
        while let Some(content) = contents.get_mut(end) {
            if content.deletes() {
                if has_rows {
                    break;
                }
                *content = MessageContent::Tombstone(None);
                has_passed_delete = true;
            } else if !matches!(content, MessageContent::Tombstone(None)) {
                if has_passed_delete {
                    break;
                }
                has_rows = true;
            }
            end += 1;
        }
        self.cut_at(end);
    }

    fn cut_at(&mut self, end: usize) {
        self.range = self.range.end..end;
        self.fitted_import = None;
    }

    /// Marks the messages whose rows the import found bad. A message with several such rows keeps
    /// the reason of the first.
    pub fn mark_bad(&mut self, rows: Vec<RefusedRow>) {
        for refused in rows.into_iter().rev() {
            let message = self.offered.row_messages[refused.row] as usize;
            self.decoded.contents[message] = MessageContent::bad(refused.reason);
        }
    }

    /// The current range as a stretch. Unless bad messages are skipped, it stops short of them.
    pub fn stretch(
        &mut self,
        options: &ConsumerOptions,
        positions: &ReadPositions,
        context: &FollowContext,
    ) -> Result<Stretch> {
        let is_skipped = |bad: &BadMessage| {
            context.skips_bad_records()
                || context.is_excused(bad.message.partition(), bad.message.offset())
        };
        let (mut skipped, stopping): (Vec<_>, Vec<_>) =
            self.bad_messages().into_iter().partition(is_skipped);
        let stops = !stopping.is_empty();
        let next = if stops {
            self.next_short_of(&stopping, &positions.next, options)
        } else {
            self.next_before(self.range.end, &positions.next)
        };
        skipped.retain(|bad| !stops || is_before(bad.message, &next));
        let mut records = 0;
        let mut skipped_tombstones = 0;
        for at in self.range.clone() {
            if !stops || is_before(self.messages.message(at), &next) {
                let content = &self.decoded.contents[at];
                records += 1;
                skipped_tombstones +=
                    usize::from(matches!(content, MessageContent::Tombstone(None)));
            }
        }
        let mut rows = self.gather_rows(&next);
        let progress =
            PartitionReport::all(&options.topic, &positions.own_among(&next), &self.ends);
        let reached = |(&partition, &next)| (partition, positions.position(next));
        let stretch = Stretch {
            also_reached: Vec::new(),
            is_unbounded: false,
            checkpoint: 0,
            reached: next.iter().map(reached).collect(),
            entries: vec![self.entry(&mut rows, options)?],
            rows: rows.row_messages.len(),
            records,
            skipped_deletes: skipped_tombstones,
            bad: bad_records(
                &skipped,
                stopping.first(),
                &options.topic,
                positions,
                context,
            )?,
            progress: progress.clone(),
        };
        self.offered = OfferedStretch {
            row_messages: rows.row_messages,
            next,
            progress,
            skipped_tombstones,
        };
        Ok(stretch)
    }

    fn bad_messages(&self) -> Vec<BadMessage<'_>> {
        let mut bad = Vec::new();
        for at in self.range.clone() {
            if let MessageContent::Bad(reason) = &self.decoded.contents[at] {
                let message = self.messages.message(at);
                bad.push(BadMessage {
                    at,
                    message,
                    reason,
                });
            }
        }
        bad
    }

    /// Where each partition goes on after the messages before `end`.
    fn next_before(&self, end: usize, stored: &ByPartition) -> ByPartition {
        let mut next = stored.clone();
        if end < self.messages.len() {
            for message in self.messages.messages(self.range.start..end) {
                next.insert(message.partition(), message.offset() + 1);
            }
            return next;
        }
        for (partition, offset) in &self.messages.next {
            if let Some(next) = next.get_mut(partition) {
                *next = *offset.max(next);
            }
        }
        next
    }

    /// Where each partition goes on if its first bad message stops it.
    fn next_short_of(
        &self,
        bad: &[BadMessage],
        stored: &ByPartition,
        options: &ConsumerOptions,
    ) -> ByPartition {
        // Where the order between partitions counts, a bad message stops them all.
        if let Some(first) = bad.first()
            && options.spec.last_message_wins()
        {
            return self.next_before(first.at, stored);
        }
        let mut next = self.next_before(self.range.end, stored);
        for BadMessage { message, .. } in bad.iter().rev() {
            next.insert(message.partition(), message.offset());
        }
        next
    }

    /// The rows of the good messages before `next`.
    fn gather_rows(&self, next: &ByPartition) -> GatheredRows {
        let mut records = Vec::with_capacity(self.range.len());
        let mut row_messages = Vec::with_capacity(self.range.len());
        let mut deletes = Vec::new();
        // Messages come in long runs of one partition, so its limit is looked up once for each run.
        let mut partition = -1;
        let mut limit = None;
        let messages = self.messages.messages(self.range.clone());
        for (message, at) in messages.zip(self.range.start as u32..) {
            if partition != message.partition() {
                partition = message.partition();
                limit = next.get(&partition);
            }
            if limit.is_none_or(|limit| message.offset() >= *limit) {
                continue;
            }
            match &self.decoded.contents[at as usize] {
                MessageContent::Row(text) => {
                    records.push(MessageRecord::Json(*text));
                    row_messages.push(at);
                }
                MessageContent::Tombstone(Some(key)) => {
                    deletes.push(row_messages.len());
                    records.push(MessageRecord::Json(*key));
                    row_messages.push(at);
                }
                MessageContent::Batches(batches) => {
                    for rows in batches {
                        records.push(MessageRecord::Rows(Box::new(rows.clone())));
                        row_messages.extend(std::iter::repeat_n(at, rows.num_rows()));
                    }
                }
                MessageContent::Tombstone(None) | MessageContent::Bad(_) => {}
            }
        }
        GatheredRows {
            records,
            row_messages,
            deletes,
        }
    }

    /// Takes the records out of `rows`, as the entry of an import.
    fn entry(&self, rows: &mut GatheredRows, options: &ConsumerOptions) -> Result<ImportEntry> {
        let row_messages = &rows.row_messages;
        let mut differing_types = Vec::new();
        for (first_message, types) in &self.decoded.differing_types {
            let first_row = row_messages.partition_point(|at| (*at as usize) < *first_message);
            differing_types.push((first_row, undeclared(types, &options.intent)));
        }
        let is_delete = |row| rows.deletes.binary_search(&row).is_ok();
        let deleted = if rows.deletes.is_empty() {
            None
        } else {
            Some(BooleanBuffer::collect_bool(row_messages.len(), is_delete))
        };
        let messages = MessageRows {
            records: std::mem::take(&mut rows.records),
            arena: self.decoded.arena.share(),
            envelope: envelope_columns(&options.spec, &self.messages, &self.decoded, row_messages)?,
            deleted,
            types: self.decoded.types.clone(),
            differing_types,
        };
        let mut import = if row_messages.is_empty() {
            // With no rows there are no columns for an option to name.
            ImportSpec::default().into_table(options.table.to_string())
        } else {
            self.fitted_import
                .as_ref()
                .unwrap_or(&options.import)
                .clone()
        };
        match &self.decoded.row_key {
            _ if self.decoded.truncates => {
                (import.mode, import.allow_empty) = (Some(Mode::Overwrite), true)
            }
            _ if row_messages.is_empty() => {}
            Some(key) if key.is_empty() => {
                (import.mode, import.on_duplicate) = (Some(Mode::Append), OnDuplicate::Error)
            }
            Some(key) => import.on.clone_from(key),
            None => {}
        }
        let row_source = RowSource::Messages(Arc::new(messages));
        Ok((
            import,
            EntryRows::Given(options.address.clone(), row_source),
        ))
    }
}

fn is_before(message: KafkaMessage, next: &ByPartition) -> bool {
    let next = next.get(&message.partition());
    next.is_some_and(|next| message.offset() < *next)
}

fn bad_records(
    bad: &[BadMessage],
    stopping: Option<&BadMessage>,
    topic: &str,
    positions: &ReadPositions,
    context: &FollowContext,
) -> Result<BadRecords> {
    let fault = stopping.map(|first| {
        let partition = first.message.partition();
        let offset = first.message.offset();
        phrase![
            "topic {topic}, partition {partition}, offset {offset}: ",
            first.reason
        ]
    });
    if bad.is_empty() {
        return Ok(fault.map_or(BadRecords::None, BadRecords::Stop));
    }
    let place = |bad: &BadMessage| LetterPlace {
        part: bad.message.partition(),
        after: positions.position(bad.message.offset() + 1),
    };
    let letters = DeadLetters {
        rows: letter_rows(topic, bad, context.spelling())?,
        identity: LETTER_IDENTITY,
        places: bad.iter().map(place).collect(),
        has_reached: |stored, place| TopicPosition::from(stored).has_reached(place.into()),
    };
    Ok(match fault {
        Some(fault) => BadRecords::SkipThenStop(letters, fault),
        None => BadRecords::Skip(letters),
    })
}

/// Leaves out the types of columns that the user declared. Such a value is read straight as its
/// declared type, which for `json` also means whole.
fn undeclared(types: &Arc<PathTypes>, intent: &Intent) -> Arc<PathTypes> {
    let declared = |path: &str| intent.type_of(&intent.name_of(path));
    if types.iter().all(|(path, _)| declared(path).is_none()) {
        return types.clone();
    }
    let kept = |(path, ty): &(String, LogicalType)| match declared(path) {
        None => Some((path.clone(), *ty)),
        Some(LogicalType::Json) => Some((path.clone(), LogicalType::Json)),
        Some(_) => None,
    };
    Arc::new(types.iter().filter_map(kept).collect())
}
