//! The bytes of some column chunks. Each chunk is read ahead, so that its pages cost few requests.

use std::{
    ops::Range,
    sync::{Arc, Mutex, PoisonError},
};

use bytes::Bytes;
use parquet::{errors::ParquetError, file::metadata::ColumnChunkMetaData};

use crate::{error::Error, source::Blob};

/// What is read ahead for all columns together.
const READ_AHEAD: usize = 8 << 20;

/// The bytes last fetched for a column chunk.
#[derive(Default)]
struct FetchedBytes {
    start: u64,
    bytes: Bytes,
}

struct ChunkRange {
    range: Range<u64>,
    fetched: Mutex<FetchedBytes>,
}

#[derive(Clone)]
pub(super) struct Ranges {
    blob: Blob,
    /// In the order of the file.
    chunks: Arc<[ChunkRange]>,
    /// For each chunk.
    read_ahead: usize,
    /// The Parquet reader turns errors into text, so the source's own is kept aside.
    failure: Arc<Mutex<Option<Error>>>,
}

impl Ranges {
    pub fn new<'a>(blob: &Blob, chunks: impl Iterator<Item = &'a ColumnChunkMetaData>) -> Self {
        let mut chunks = Vec::from_iter(chunks.map(ColumnChunkMetaData::byte_range));
        chunks.sort_unstable();
        let read_ahead = (READ_AHEAD / chunks.len().max(1))
            .max(8 << 10)
            .min(blob.read_size());
        let chunks = chunks
            .into_iter()
            .map(|(start, length)| ChunkRange {
                range: start..start.saturating_add(length),
                fetched: Mutex::default(),
            })
            .collect();
        Self {
            blob: blob.clone(),
            chunks,
            read_ahead,
            failure: Arc::default(),
        }
    }

    pub fn size(&self) -> u64 {
        self.blob.size
    }

    pub fn columns(&self) -> usize {
        self.chunks.len()
    }

    pub fn take_failure(&self) -> Option<Error> {
        self.failure
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .take()
    }

    fn fetch(&self, start: u64, length: usize) -> Result<Bytes, ParquetError> {
        match self.blob.read_range(start, length) {
            Ok(bytes) => Ok(bytes.into()),
            Err(cause) => {
                *self.failure.lock().unwrap_or_else(PoisonError::into_inner) = Some(cause);
                Err(ParquetError::General("the source failed".to_owned()))
            }
        }
    }

    fn chunk_at(&self, start: u64) -> Option<&ChunkRange> {
        let begun = self
            .chunks
            .partition_point(|chunk| chunk.range.start <= start);
        self.chunks[..begun]
            .last()
            .filter(|chunk| start < chunk.range.end)
    }

    pub fn get(&self, start: u64, length: usize) -> Result<Bytes, ParquetError> {
        let end = start.saturating_add(length as u64);
        let Some(chunk) = self.chunk_at(start).filter(|chunk| end <= chunk.range.end) else {
            return self.fetch(start, length);
        };
        let mut fetched = chunk.fetched.lock().unwrap_or_else(PoisonError::into_inner);
        if start < fetched.start || end > fetched.start + fetched.bytes.len() as u64 {
            let ahead = (chunk.range.end - start).min(self.read_ahead as u64) as usize;
            let bytes = self.fetch(start, ahead.max(length))?;
            *fetched = FetchedBytes { start, bytes };
        }
        let within = (start - fetched.start) as usize..(end - fetched.start) as usize;
        Ok(fetched.bytes.slice(within))
    }

    /// Up to `most` bytes, and none past the end of their chunk or of the file.
    pub fn get_up_to(&self, start: u64, most: u64) -> Result<Bytes, ParquetError> {
        let end = self
            .chunk_at(start)
            .map_or(self.size(), |chunk| chunk.range.end);
        self.get(start, end.saturating_sub(start).min(most) as usize)
    }
}
