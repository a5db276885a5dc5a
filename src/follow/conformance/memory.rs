//! A followed source in memory, written against the contract alone.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
};

use arrow::{
    array::{ArrayRef, Int64Array, RecordBatch, RecordBatchOptions, StringArray},
    datatypes::Schema,
};
use async_trait::async_trait;

use super::{RECORDS_A_STRETCH, SourceFixture, TestRecord};
use crate::{
    engine::{EntryRows, ImportEntry},
    error::Result,
    follow::{
        BadRecords, CheckpointOutcome, ClaimedCheckpoint, DeadLetters, Follow, FollowContext,
        LetterPlace, SourceClaim, StoredCheckpoint, Stretch, StretchRefusal,
    },
    format::{
        arena::Arena,
        messages::{MessageRecord, MessageRows},
    },
    phrase::{Phrase, phrase},
    pipeline::RowSource,
    schema::TableName,
    spec::ImportSpec,
    store::{CheckpointName, Position},
};

const PARTS: [i32; 2] = [0, 1];

/// Each record is there with its part. A part's position is the index at which its next record is
/// looked for.
#[derive(Clone, Default)]
pub(super) struct MemoryLog(Arc<Mutex<Vec<(i32, TestRecord)>>>);

#[async_trait]
impl SourceFixture for MemoryLog {
    type Source = MemorySource;

    async fn append(&self, part: i32, record: TestRecord) {
        self.0.lock().unwrap().push((part, record));
    }

    fn source(&self, import: ImportSpec) -> MemorySource {
        let log = self.clone();
        MemorySource { log, import }
    }
}

pub(super) struct MemorySource {
    log: MemoryLog,
    import: ImportSpec,
}

pub(super) struct MemoryReader {
    next: BTreeMap<i32, usize>,
    /// The records of the current stretch.
    taken: Vec<TakenRecord>,
}

struct TakenRecord {
    part: i32,
    index: usize,
    record: TestRecord,
    fault: Option<Phrase>,
}

fn position(next: usize) -> Position {
    Position([next as i64, 0])
}

fn next_index(position: Position) -> usize {
    position.0[0] as usize
}

#[async_trait]
impl Follow for MemorySource {
    type Reader = MemoryReader;

    async fn claim(&mut self, context: &FollowContext) -> Result<SourceClaim> {
        let table = TableName::parse(self.import.table.as_deref().unwrap())?;
        let name = CheckpointName {
            table: context.resolve(&table).await?,
            source: "memory".to_owned(),
        };
        Ok(SourceClaim {
            checkpoints: vec![ClaimedCheckpoint {
                name,
                parts: PARTS.into(),
                owned: PARTS.into(),
            }],
            revoked: Box::pin(std::future::pending()),
        })
    }

    async fn resume(
        &mut self,
        stored: &[StoredCheckpoint],
        _: &FollowContext,
    ) -> Result<MemoryReader> {
        let positions = stored[0].positions.as_ref().unwrap();
        let next = |part| (part, positions.get(&part).copied().map_or(0, next_index));
        Ok(MemoryReader {
            next: PARTS.map(next).into(),
            taken: Vec::new(),
        })
    }

    async fn next(
        &mut self,
        reader: &mut MemoryReader,
        context: &FollowContext,
    ) -> Result<Option<Stretch>> {
        for (index, &(part, record)) in self.log.0.lock().unwrap().iter().enumerate() {
            if index >= reader.next[&part] && reader.taken.len() < RECORDS_A_STRETCH {
                let is_unreadable = matches!(record, TestRecord::Unreadable);
                let fault = is_unreadable.then(|| "it cannot be read".into());
                reader.taken.push(TakenRecord {
                    part,
                    index,
                    record,
                    fault,
                });
            }
        }
        if reader.taken.is_empty() {
            return Ok(None);
        }
        self.stretch(reader, context).map(Some)
    }

    async fn revise(
        &mut self,
        reader: &mut MemoryReader,
        refusal: StretchRefusal,
        context: &FollowContext,
    ) -> Result<Stretch> {
        let refused = match refusal {
            StretchRefusal::BadRows(refused) => refused,
            StretchRefusal::Limit(cause) => return Err(cause),
        };
        let mut rows = Vec::from_iter(
            reader
                .taken
                .iter_mut()
                .filter(|taken| taken.fault.is_none()),
        );
        for refused in refused {
            rows[refused.row].fault = Some(phrase![refused.reason]);
        }
        self.stretch(reader, context)
    }

    async fn committed(
        &mut self,
        reader: &mut MemoryReader,
        _: CheckpointOutcome,
        _: &FollowContext,
    ) -> Result<()> {
        for taken in reader.taken.drain(..) {
            reader.next.insert(taken.part, taken.index + 1);
        }
        Ok(())
    }
}

impl MemorySource {
    fn stretch(&self, reader: &mut MemoryReader, context: &FollowContext) -> Result<Stretch> {
        let taken = &mut reader.taken;
        let bad = match taken.iter().position(|taken| taken.fault.is_some()) {
            None => BadRecords::None,
            Some(_) if context.skips_bad_records() => {
                BadRecords::Skip(dead_letters(taken, context)?)
            }
            Some(first) => {
                let TakenRecord { index, fault, .. } = taken.split_off(first).remove(0);
                BadRecords::Stop(phrase!["record {index}: ", fault.unwrap()])
            }
        };
        let good = taken.iter().filter(|taken| taken.fault.is_none());
        let good = Vec::from_iter(good.map(|taken| taken.record));
        let reached = |taken: &TakenRecord| (taken.part, position(taken.index + 1));
        Ok(Stretch {
            also_reached: Vec::new(),
            is_unbounded: false,
            checkpoint: 0,
            reached: taken.iter().map(reached).collect(),
            entries: vec![self.entry(&good)?],
            rows: good.len(),
            records: taken.len(),
            skipped_deletes: 0,
            bad,
            progress: Vec::new(),
        })
    }

    fn entry(&self, records: &[TestRecord]) -> Result<ImportEntry> {
        let mut arena = Arena::default();
        let mut keep = |record| MessageRecord::Json(arena.keep(json_of(record).as_bytes()));
        let rows = records.iter().map(|record| keep(*record)).collect();
        let is_delete = |record: &TestRecord| matches!(record, TestRecord::Delete { .. });
        let has_deletes = records.iter().any(is_delete);
        let count = RecordBatchOptions::new().with_row_count(Some(records.len()));
        let rows = MessageRows {
            records: rows,
            arena,
            envelope: RecordBatch::try_new_with_options(
                Arc::new(Schema::empty()),
                Vec::new(),
                &count,
            )?,
            deleted: has_deletes.then(|| records.iter().map(is_delete).collect()),
            types: Vec::new(),
            differing_types: Vec::new(),
        };
        let import = if records.is_empty() {
            ImportSpec::default().into_table(self.import.table.clone().unwrap())
        } else {
            self.import.clone()
        };
        let row_source = RowSource::Messages(Arc::new(rows));
        Ok((import, EntryRows::Given("memory".to_owned(), row_source)))
    }
}

fn json_of(record: TestRecord) -> String {
    match record {
        TestRecord::Row { id, quantity } => format!(r#"{{"id":{id},"quantity":{quantity}}}"#),
        TestRecord::Misfit { id } => format!(r#"{{"id":{id},"quantity":"many"}}"#),
        TestRecord::Delete { id } => format!(r#"{{"id":{id}}}"#),
        TestRecord::Unreadable => unreachable!("an unreadable record gives no row"),
    }
}

fn dead_letters(taken: &[TakenRecord], context: &FollowContext) -> Result<DeadLetters> {
    let mut indexes = Vec::new();
    let mut reasons = Vec::new();
    let mut places = Vec::new();
    for taken in taken {
        if let Some(fault) = &taken.fault {
            indexes.push(taken.index as i64);
            reasons.push(fault.spelt(context.spelling()));
            places.push(LetterPlace {
                part: taken.part,
                after: position(taken.index + 1),
            });
        }
    }
    let columns: [(_, ArrayRef); 2] = [
        ("record", Arc::new(Int64Array::from(indexes))),
        ("reason", Arc::new(StringArray::from(reasons))),
    ];
    Ok(DeadLetters {
        rows: RecordBatch::try_from_iter(columns)?,
        identity: &["record"],
        places,
        has_reached: |stored, place| next_index(stored) >= next_index(place),
    })
}
