//! The source actor: it reads each entry's sources in order, and is the only actor to take from the
//! budget.
//!
//! Readers block, so it has a thread of its own. While the budget is spent it reads nothing, which
//! is what slows a pushing client.

use std::sync::Arc;

use arrow::{array::RecordBatch, datatypes::SchemaRef};
use futures::{StreamExt, TryStreamExt};
use tokio::{runtime::Handle, sync::mpsc};

use super::{
    JobContext, Load, Patience, RowSource,
    budget::MemoryPermit,
    channel::{Message, send},
    context::Stage,
    notices::Notices,
    stream::with_schema,
};
use crate::{
    error::{Error, Result, fail},
    format::{Chunk, Constants, Flow, Outlet, Reader, Sizing, batches::Slicer},
    phrase::Phrase,
    source::Input,
    text::cells::Origin,
};

/// A first guess reads this many chunks of a file or sheet, and of this many files.
const GUESS_CHUNKS: usize = 3;
const GUESS_INPUTS: usize = 16;
/// A followed source guesses anew for every batch, so one chunk of this many messages will do.
const GUESS_MESSAGES: u64 = 1000;

/// How much of the sources a pass reads.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Extent {
    /// The first chunks.
    Guess,
    /// All that the types depend on, which `--sample-rows` limits.
    Survey,
    /// Every row, only to hash it.
    Digest,
    Load,
}

impl Extent {
    fn is_whole(self) -> bool {
        matches!(self, Self::Digest | Self::Load)
    }
}

/// A chunk of whole records, not decoded yet.
pub(super) struct SourceChunk {
    /// Its entry's position in the job.
    pub load: usize,
    pub chunk: Chunk,
    pub constants: Arc<Constants>,
    /// How many of its records count as evidence.
    pub sampled: usize,
    /// Whether its rows are hashed for the entry's idempotency key.
    pub is_digested: bool,
    pub permit: MemoryPermit,
}

pub(super) struct SourceEnd {
    pub notices: Notices,
    /// False if a guess left something unread.
    pub is_complete: bool,
}

pub(super) struct Source {
    pub job: JobContext,
    pub loads: Vec<Load>,
    /// For each entry, how many columns its rows become. None if it is not to be read.
    pub widths: Vec<Option<usize>>,
    pub extent: Extent,
    pub outbox: mpsc::Sender<Message<SourceChunk, SourceEnd>>,
    pub runtime: Handle,
}

impl Source {
    pub fn run(self) -> Result<()> {
        let inputs = self.loads.iter().flat_map(|load| load.row_source.inputs());
        self.job
            .progress
            .start_pass(inputs.map(|input| input.size).sum());
        let mut end = SourceEnd {
            notices: Notices::default(),
            is_complete: true,
        };
        for (index, (load, width)) in self.loads.iter().zip(&self.widths).enumerate() {
            let Some(width) = *width else { continue };
            let sizing = Sizing {
                bytes: self.job.budget.chunk_bytes(),
                rows: load.intent.sourcing.batch_rows.map(usize::from),
                width,
            };
            let mut entry = EntryReader {
                source: &self,
                load,
                index,
                sizing,
                end: &mut end,
                constants: Arc::default(),
                current: None,
            };
            entry.read()?;
        }
        for load in self.loads.iter().filter(|_| self.extent == Extent::Load) {
            if let RowSource::Database(_, rows) = &load.row_source {
                self.runtime.block_on(rows.release());
            }
        }
        self.wait(send(&self.outbox, Message::End(end)))
    }

    fn wait<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        self.runtime.block_on(self.job.unless_stopped(work))
    }
}

/// How much of one file or sheet has been sent.
struct OriginProgress {
    origin: Arc<Origin>,
    chunks: usize,
    records: u64,
}

/// Reads one entry, and is the outlet of its format's reader.
struct EntryReader<'a> {
    source: &'a Source,
    load: &'a Load,
    index: usize,
    sizing: Sizing,
    end: &'a mut SourceEnd,
    /// The columns that each row of the current input gets.
    constants: Arc<Constants>,
    current: Option<OriginProgress>,
}

impl EntryReader<'_> {
    fn read(&mut self) -> Result<()> {
        let intent = &self.load.intent;
        self.constants = Arc::new(Constants {
            partitions: Vec::new(),
            source_column: intent.sourcing.source_column.clone(),
        });
        match &self.load.row_source {
            RowSource::Inputs(inputs) => self.read_inputs(inputs),
            RowSource::Batches(schema, batches) => {
                self.read_batches(schema, batches.iter().cloned().map(Ok))
            }
            RowSource::Messages(messages) => {
                messages.read(&intent.source, &intent.read, self.sizing, self)
            }
            RowSource::Stream(schema, _) if self.source.extent.is_whole() => {
                self.read_stream(schema)
            }
            // A stream can be read only once, so its evidence is its schema.
            RowSource::Stream(schema, _) => self.read_batches(schema, std::iter::empty()),
            // A read cannot be given up cheaply, so a guess goes by the schema too.
            RowSource::Database(schema, _) if self.source.extent == Extent::Guess => {
                self.end.is_complete = false;
                self.read_batches(schema, std::iter::empty())
            }
            RowSource::Database(schema, rows) => {
                let source = self.source;
                let mut batches = source.wait(rows.read())?;
                let next = || source.wait(batches.try_next()).transpose();
                self.read_batches(schema, std::iter::from_fn(next))
            }
        }
    }

    fn read_inputs(&mut self, inputs: &[Arc<Input>]) -> Result<()> {
        let Source { job, extent, .. } = self.source;
        let intent = &self.load.intent;
        let progress = |bytes| {
            job.progress.advance(bytes, 0);
            metrics::counter!("weirgate_bytes_read_total").increment(bytes);
        };
        let limit = if *extent == Extent::Guess {
            GUESS_INPUTS
        } else {
            usize::MAX
        };
        self.end.is_complete &= inputs.len() <= limit;
        for (index, input) in inputs.iter().enumerate().take(limit) {
            self.constants = Arc::new(Constants {
                partitions: input.partitions.clone(),
                source_column: intent.sourcing.source_column.clone(),
            });
            let reader = Reader {
                input,
                index,
                options: &intent.read,
                sizing: self.sizing,
                stop: &job.stop,
                progress: &progress,
            };
            reader.read(self)?;
        }
        Ok(())
    }

    /// A stream that falls behind is put back, for the supervisor to spool.
    fn read_stream(&mut self, schema: &SchemaRef) -> Result<()> {
        let Self { source, load, .. } = *self;
        let name = &load.intent.source;
        let mut stream = load
            .row_source
            .take_stream()
            .ok_or_else(|| Error::internal("a stream was needed twice"))?;
        let mut patience = Patience::new();
        let mut is_behind = false;
        let mut next_batch = || {
            let Some(next) =
                source.wait(async { Ok(patience.wait(stream.batches.next()).await) })?
            else {
                is_behind = true;
                fail!(Conflict, "{name} is too slow to hold a transaction open")
            };
            let Some(batch) = next else { return Ok(None) };
            let batch = with_schema(batch?, schema, name)?;
            stream.keep(&batch);
            Ok(Some(batch))
        };
        let outcome = self.read_batches(schema, std::iter::from_fn(|| next_batch().transpose()));
        if is_behind {
            load.row_source.put_back(stream);
        }
        outcome
    }

    fn read_batches(
        &mut self,
        schema: &SchemaRef,
        batches: impl Iterator<Item = Result<RecordBatch>>,
    ) -> Result<()> {
        let intent = &self.load.intent;
        let origin = Arc::new(Origin {
            name: intent.source.as_str().into(),
            ..Origin::default()
        });
        let mut slicer = Slicer::start(
            origin,
            schema.clone(),
            self.sizing,
            intent.read.limits,
            self,
        )?;
        for batch in batches {
            let batch = with_schema(batch?, schema, &intent.source)?;
            if slicer.send(&batch, self)? == Flow::Enough {
                break;
            }
        }
        Ok(())
    }

    /// Counts a chunk, and gives how many chunks and records of its file or sheet came before it.
    fn count(&mut self, chunk: &Chunk) -> (usize, u64) {
        self.current
            .take_if(|current| !Arc::ptr_eq(&current.origin, &chunk.origin));
        let current = self.current.get_or_insert_with(|| OriginProgress {
            origin: chunk.origin.clone(),
            chunks: 0,
            records: 0,
        });
        let before = (current.chunks, current.records);
        current.chunks += 1;
        current.records += chunk.records as u64;
        before
    }
}

impl Outlet for EntryReader<'_> {
    fn send(&mut self, chunk: Chunk) -> Result<Flow> {
        let Source {
            job,
            extent,
            outbox,
            ..
        } = self.source;
        let records = chunk.records as u64;
        let (chunks_before, records_before) = self.count(&chunk);
        let sample = match self.load.intent.sourcing.sample_rows {
            Some(rows) if !extent.is_whole() => rows.get(),
            _ => u64::MAX,
        };
        let sampled = match extent {
            Extent::Digest => 0,
            _ => sample.saturating_sub(records_before).min(records) as usize,
        };
        let is_digested =
            *extent == Extent::Digest || (*extent == Extent::Load && self.load.is_known_by_rows());
        if *extent == Extent::Load {
            job.reached(Stage::Source)?;
        }
        self.source.wait(Stage::Source.waits(async {
            let permit = job.budget.take(chunk.cost).await?;
            let item = SourceChunk {
                load: self.index,
                chunk,
                constants: self.constants.clone(),
                sampled,
                is_digested,
                permit,
            };
            send(outbox, Message::Item(item)).await
        }))?;
        job.progress.advance(0, records);

        let has_many_messages =
            records >= GUESS_MESSAGES && self.load.row_source.messages().is_some();
        if *extent == Extent::Guess && (chunks_before + 1 >= GUESS_CHUNKS || has_many_messages) {
            self.end.is_complete = false;
            return Ok(Flow::Enough);
        }
        Ok(if records_before + records >= sample {
            Flow::Enough
        } else {
            Flow::More
        })
    }

    fn notice(&mut self, notice: Phrase) {
        self.end.notices.add(notice);
    }
}
