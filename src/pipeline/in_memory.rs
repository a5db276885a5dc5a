//! The work of the first three actors, done in turn on one thread, for rows that are few and in
//! memory. For such rows the actors' channels would cost more than the work.

use std::sync::Arc;

use tokio_util::sync::CancellationToken;

use super::{
    RowSource,
    budget::MemoryPermit,
    converted::ConvertedChunk,
    digest::RowsDigest,
    inference::short_row_notice,
    notices::Notices,
    plan::Plan,
    shaping,
    typing::{self, TypedChunk},
};
use crate::{
    error::{Error, Result, fail},
    format::{Chunk, Constants, Flow, LARGEST_CHUNK, Outlet, Reader, Sizing, batches::Slicer},
    infer::Profile,
    phrase::Phrase,
    planner::Intent,
    text::cells::{Decoded, Origin},
};

/// One entry's rows, and how much memory they may take once they are decoded.
#[derive(Clone, Copy)]
pub(super) struct FewRows<'a> {
    pub intent: &'a Intent,
    pub rows: &'a RowSource,
    pub most_bytes: usize,
}

/// Rows that are ready for the sink.
pub(super) struct ConvertedRows {
    pub chunks: Vec<ConvertedChunk>,
    pub profile: Profile,
    pub notices: Notices,
    /// For rows that come from no file.
    pub digest: Option<RowsDigest>,
}

/// Decodes each chunk as the reader gives it.
struct Collector<'a> {
    intent: &'a Intent,
    constants: Constants,
    bytes_left: usize,
    has_short_row: bool,
    chunks: Vec<Decoded>,
    notices: Notices,
}

impl Outlet for Collector<'_> {
    fn send(&mut self, chunk: Chunk) -> Result<Flow> {
        let Some(left) = self.bytes_left.checked_sub(chunk.cost) else {
            fail!(Limit, "the rows are too large to be held at once")
        };
        self.bytes_left = left;
        let decoded = chunk.decode(&self.intent.read, &self.constants, self.has_short_row)?;
        if !self.has_short_row
            && let Some(line) = decoded.first_short_row
        {
            self.notices.add(short_row_notice(&decoded.origin, line));
            self.has_short_row = true;
        }
        self.chunks.push(decoded);
        Ok(Flow::More)
    }

    fn notice(&mut self, notice: Phrase) {
        self.notices.add(notice);
    }
}

impl<'a> FewRows<'a> {
    /// `width` is how many columns each row becomes.
    fn decode(self, width: usize) -> Result<Collector<'a>> {
        let intent = self.intent;
        let sizing = Sizing {
            bytes: LARGEST_CHUNK,
            rows: None,
            width,
        };
        let mut collector = Collector {
            intent,
            constants: Constants {
                partitions: Vec::new(),
                source_column: intent.sourcing.source_column.clone(),
            },
            bytes_left: self.most_bytes,
            has_short_row: false,
            chunks: Vec::new(),
            notices: Notices::default(),
        };
        match (self.rows, self.rows.inputs()) {
            (_, [input]) => {
                collector.constants.partitions = input.partitions.clone();
                let reader = Reader {
                    input,
                    index: 0,
                    options: &intent.read,
                    sizing,
                    stop: &CancellationToken::new(),
                    progress: &|_| {},
                };
                reader.read(&mut collector)?;
            }
            (RowSource::Batches(schema, batches), _) => {
                let origin = Arc::new(Origin {
                    name: intent.source.as_str().into(),
                    ..Origin::default()
                });
                let limits = intent.read.limits;
                let mut slicer =
                    Slicer::start(origin, schema.clone(), sizing, limits, &mut collector)?;
                for batch in batches.iter() {
                    slicer.send(batch, &mut collector)?;
                }
            }
            _ => return Err(Error::internal("the rows are not in memory")),
        }
        Ok(collector)
    }

    /// The evidence of every value.
    pub fn survey(self) -> Result<Profile> {
        let mut profile = Profile::default();
        for decoded in self.decode(0)?.chunks {
            let observed = typing::observe(&decoded, self.intent, decoded.records.len());
            profile.absorb(observed, self.intent.read.limits.columns, false)?;
        }
        Ok(profile)
    }

    /// Converts the rows as those of the plan's entry `load`. Generated keys are made from
    /// `key_seed`.
    pub fn convert(self, plan: &Plan, load: usize, key_seed: uuid::Uuid) -> Result<ConvertedRows> {
        let layouts = &plan.layouts[load];
        let width = layouts.iter().map(|layout| layout.width()).sum();
        let collector = self.decode(width)?;
        let mut converted = ConvertedRows {
            chunks: Vec::new(),
            profile: Profile::default(),
            notices: collector.notices,
            digest: None,
        };
        for decoded in collector.chunks {
            if self.rows.inputs().is_empty() {
                let digest = RowsDigest::of(&decoded, self.intent.writing.depends_on_order());
                converted.digest.get_or_insert_default().add(digest);
            }
            let (records, observed) = typing::type_chunk(decoded, self.intent, layouts, key_seed)?;
            let max_columns = self.intent.read.limits.columns;
            converted.profile.absorb(observed, max_columns, false)?;
            let typed = TypedChunk {
                load,
                records,
                permit: MemoryPermit::NONE,
            };
            converted.chunks.push(shaping::shape(typed, plan)?);
        }
        Ok(converted)
    }
}
