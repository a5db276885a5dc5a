//! Arrow IPC messages into batches.
//!
//! Arrow's readers allocate whatever a message claims, and panic on some bad offsets. So each claim
//! is checked first, and each panic becomes an error.

use std::{
    collections::HashMap,
    io::{self, Read},
    sync::Arc,
};

use arrow::{
    array::{Array, ArrayRef, RecordBatch},
    buffer::Buffer,
    datatypes::SchemaRef,
    ipc::{self, CompressionType, MessageHeader},
};

use crate::{
    error::{Error, Result, contain_panic, error},
    format::{Limits, geoparquet, pandas::RangeIndex},
};

/// Decodes the messages of one stream.
pub(crate) struct Decoder {
    name: Arc<str>,
    limits: Limits,
    pub schema: SchemaRef,
    pub(super) index: Option<RangeIndex>,
    dictionaries: HashMap<i64, ArrayRef>,
}

pub(super) fn damaged(name: &str, cause: impl std::fmt::Display) -> Error {
    error!(
        Malformed,
        "{name}: it is not valid Arrow data ({cause}); check whatever wrote it"
    )
}

fn contained<T>(name: &str, decode: impl FnOnce() -> Result<T>) -> Result<T> {
    contain_panic(decode).unwrap_or_else(|cause| Err(damaged(name, cause)))
}

impl Decoder {
    /// Starts from the stream's first message, its schema.
    pub fn new(name: Arc<str>, header: &[u8], limits: Limits) -> Result<Self> {
        let message =
            ipc::root_as_message(header).map_err(|_| damaged(&name, "no schema comes first"))?;
        Self::of_schema(name, message.header_as_schema(), limits)
    }

    pub(super) fn of_schema(
        name: Arc<str>,
        schema: Option<ipc::Schema>,
        limits: Limits,
    ) -> Result<Self> {
        let schema = schema.ok_or_else(|| damaged(&name, "no schema comes first"))?;
        if !schema.endianness().equals_to_target_endianness() {
            return Err(damaged(&name, "its byte order is not this machine's"));
        }
        let schema = contained(&name, || {
            let schema = Arc::new(ipc::convert::fb_to_schema(schema));
            // A type with impossible parameters fails here, not in a worker.
            Ok(RecordBatch::new_empty(schema).schema())
        })?;
        let index = RangeIndex::of(&schema);
        let schema = geoparquet::mark_geometries(&schema, &[])?;
        Ok(Self {
            name,
            limits,
            schema,
            index,
            dictionaries: HashMap::new(),
        })
    }

    /// The message's batch; none for a dictionary.
    pub fn decode(&mut self, header: &[u8], body: &Buffer) -> Result<Option<RecordBatch>> {
        let name = self.name.clone();
        contained(&name, || {
            let message = ipc::root_as_message(header).map_err(|cause| damaged(&name, cause))?;
            let version = message.version();
            if let Some(batch) = message.header_as_record_batch() {
                self.read_batch(batch, body, version).map(Some)
            } else if let Some(dictionary) = message.header_as_dictionary_batch() {
                self.read_dictionary(dictionary, body, version)?;
                Ok(None)
            } else if message.header_type() == MessageHeader::Schema {
                Err(damaged(&name, "a second schema"))
            } else {
                Err(damaged(&name, "an unknown message"))
            }
        })
    }

    /// About how many bytes a message takes once it is decoded. One that is compressed or cannot be
    /// read may take any number.
    pub fn weight(header: &[u8], body: &[u8]) -> usize {
        let Ok(message) = ipc::root_as_message(header) else {
            return usize::MAX;
        };
        let dictionary = message.header_as_dictionary_batch();
        let batch = message
            .header_as_record_batch()
            .or(dictionary.and_then(|values| values.data()));
        let Some(batch) = batch else {
            return body.len();
        };
        let mut bytes = body.len() as u64;
        if batch.compression().is_some() {
            for buffer in batch
                .buffers()
                .iter()
                .flatten()
                .filter(|buffer| buffer.length() != 0)
            {
                let claim = body
                    .get(buffer.offset() as usize..)
                    .and_then(<[u8]>::first_chunk);
                let claim = claim.map_or(i64::MAX, |claim| i64::from_le_bytes(*claim));
                bytes = bytes.saturating_add(claim.max(0).unsigned_abs());
            }
        }
        // Nulls and runs take no bytes in a message.
        let lengths = batch
            .nodes()
            .into_iter()
            .flatten()
            .map(|node| node.length());
        let longest = lengths.fold(batch.length(), i64::max).unsigned_abs();
        usize::try_from(bytes.max(longest)).unwrap_or(usize::MAX)
    }

    /// The bytes that stay in memory for as long as the stream.
    pub fn dictionary_bytes(&self) -> u64 {
        let size = |values: &ArrayRef| values.to_data().get_slice_memory_size().unwrap_or(0) as u64;
        self.dictionaries.values().map(size).sum()
    }

    fn read_batch(
        &self,
        batch: ipc::RecordBatch,
        body: &Buffer,
        version: ipc::MetadataVersion,
    ) -> Result<RecordBatch> {
        self.check_claims(batch, body)?;
        let schema = self.schema.clone();
        ipc::reader::read_record_batch(body, batch, schema, &self.dictionaries, None, &version)
            .map_err(|cause| damaged(&self.name, cause))
    }

    fn read_dictionary(
        &mut self,
        dictionary: ipc::DictionaryBatch,
        body: &Buffer,
        version: ipc::MetadataVersion,
    ) -> Result<()> {
        if let Some(batch) = dictionary.data() {
            self.check_claims(batch, body)?;
        }
        let dictionaries = &mut self.dictionaries;
        ipc::reader::read_dictionary(body, dictionary, &self.schema, dictionaries, &version)
            .map_err(|cause| damaged(&self.name, cause))?;
        let held = self.dictionary_bytes();
        self.limits
            .check_inflated(&self.name, "its dictionaries", held)
    }

    fn check_claims(&self, batch: ipc::RecordBatch, body: &[u8]) -> Result<()> {
        // Nulls and runs take no bytes, so their number needs a bound of its own.
        let longest = batch
            .nodes()
            .iter()
            .flatten()
            .map(|node| node.length())
            .fold(batch.length(), i64::max);
        self.limits
            .check_inflated(&self.name, "one batch", longest.unsigned_abs())?;
        let Some(compression) = batch.compression() else {
            return Ok(());
        };
        let mut total = 0u64;
        for buffer in batch
            .buffers()
            .iter()
            .flatten()
            .filter(|buffer| buffer.length() != 0)
        {
            let bytes = body
                .get(buffer.offset() as usize..)
                .and_then(|rest| rest.get(..buffer.length() as usize));
            let (claim, compressed) = bytes
                .and_then(<[u8]>::split_first_chunk)
                .ok_or_else(|| damaged(&self.name, "a buffer lies outside its message"))?;
            // A negative size marks a buffer that is not compressed.
            let Ok(claim) = u64::try_from(i64::from_le_bytes(*claim)) else {
                continue;
            };
            total = total.saturating_add(claim);
            self.limits.check_inflated(&self.name, "one batch", total)?;
            let is_lz4 = compression.codec() == CompressionType::LZ4_FRAME;
            if is_lz4 && claim > 0 && !inflates_to(compressed, claim) {
                return Err(damaged(
                    &self.name,
                    "a buffer is not of the size that it claims",
                ));
            }
        }
        Ok(())
    }
}

/// Whether an LZ4 frame holds exactly `size` bytes, found without keeping them.
fn inflates_to(frame: &[u8], size: u64) -> bool {
    let mut bytes = lz4_flex::frame::FrameDecoder::new(frame).take(size + 1);
    io::copy(&mut bytes, &mut io::sink()).is_ok_and(|inflated| inflated == size)
}
