//! A chunk of whole records in any format. Each decodes alone, so chunks can be decoded in
//! parallel.

use std::sync::Arc;

use arrow::{array::RecordBatch, buffer::BooleanBuffer};

use super::{
    aliases, batches::decode_batch, constants::Constants, csv::CsvChunk, envelope, json::JsonChunk,
    options::ReadOptions,
};
use crate::{
    error::Result,
    text::cells::{Decoded, Origin},
};

pub(crate) struct Chunk {
    pub origin: Arc<Origin>,
    /// The memory that the chunk takes, from decoding until the store has its rows.
    pub cost: usize,
    pub records: usize,
    pub(super) body: ChunkBody,
}

pub(super) enum ChunkBody {
    Csv(CsvChunk),
    Json(JsonChunk),
    Messages {
        json: JsonChunk,
        /// The columns that come beside the messages.
        envelope: RecordBatch,
        deleted: Option<BooleanBuffer>,
    },
    Batch {
        batch: RecordBatch,
        first_row: u64,
    },
    /// Decoded by the reader itself.
    Ready(Box<Decoded>),
}

impl Chunk {
    /// Whether decoding must know if an earlier row of the source was short.
    pub fn needs_history(&self) -> bool {
        matches!(&self.body, ChunkBody::Csv(chunk) if chunk.unterminated)
    }

    pub fn decode(
        self,
        options: &ReadOptions,
        constants: &Constants,
        earlier_short_row: bool,
    ) -> Result<Decoded> {
        let mut decoded = match self.body {
            ChunkBody::Csv(chunk) => {
                chunk.decode(self.origin, self.records, options, earlier_short_row)?
            }
            ChunkBody::Json(chunk) => chunk.decode(self.origin, options)?,
            ChunkBody::Messages {
                json,
                envelope,
                deleted,
            } => {
                let mut decoded = json.decode(self.origin, options)?;
                decoded.deleted = deleted;
                envelope::add_to(&mut decoded, &envelope, options)?;
                decoded
            }
            ChunkBody::Batch { batch, first_row } => {
                decode_batch(self.origin, batch, first_row, options)?
            }
            ChunkBody::Ready(decoded) => *decoded,
        };
        aliases::rename(&mut decoded, &options.aliases)?;
        constants.add_to(&mut decoded)?;
        Ok(decoded)
    }
}
