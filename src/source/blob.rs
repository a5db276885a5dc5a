//! Reading an input's stored bytes at any offset. Every read blocks, and fails if the bytes have
//! changed since they were pinned.

use std::{
    fs::{File, Metadata},
    io::{self, Read, Seek, SeekFrom},
    sync::{Arc, Mutex, PoisonError},
    time::SystemTime,
};

use bytes::Bytes;
use tokio_util::sync::CancellationToken;

use super::failure::{changed, unreadable};
use crate::error::{Error, Result, fail};

/// An object is fetched in ranges of this size, since one long request dies when it is consumed
/// slowly.
pub(super) const OBJECT_RANGE: usize = 4 << 20;
const FILE_BUFFER: usize = 64 << 10;

/// The storage behind a [`Blob`].
pub(super) trait ReadAt: Send + Sync {
    /// Fills all of `buffer` with the bytes from `start` on.
    fn read_at(&self, start: u64, buffer: &mut [u8], stop: &CancellationToken) -> Result<()>;

    /// How many bytes are worth reading at once.
    fn read_size(&self) -> usize {
        FILE_BUFFER
    }
}

/// What shows whether a local file has changed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct FileVersion {
    length: u64,
    pub modified: Option<SystemTime>,
}

impl FileVersion {
    pub fn of(metadata: &Metadata) -> Self {
        Self {
            length: metadata.len(),
            modified: metadata.modified().ok(),
        }
    }
}

/// A local file, or a part of a spool.
pub(super) struct DiskBytes {
    pub name: Arc<str>,
    pub file: Arc<Mutex<File>>,
    /// Where in `file` the bytes start.
    pub offset: u64,
    /// None for a spool, which no other process can change.
    pub pinned: Option<FileVersion>,
}

impl ReadAt for DiskBytes {
    fn read_at(&self, start: u64, buffer: &mut [u8], _: &CancellationToken) -> Result<()> {
        let mut file = self.file.lock().unwrap_or_else(PoisonError::into_inner);
        let read = file
            .seek(SeekFrom::Start(self.offset + start))
            .and_then(|_| file.read_exact(buffer));
        // A change explains a failed read, so it is reported first.
        if let Some(pinned) = self.pinned
            && let Ok(metadata) = file.metadata()
            && FileVersion::of(&metadata) != pinned
        {
            return Err(changed(&self.name));
        }
        read.map_err(|cause| unreadable(&self.name, &cause))
    }
}

impl ReadAt for Bytes {
    fn read_at(&self, start: u64, buffer: &mut [u8], _: &CancellationToken) -> Result<()> {
        let part = self
            .get(start as usize..)
            .and_then(|rest| rest.get(..buffer.len()));
        buffer.copy_from_slice(part.ok_or_else(|| Error::internal("a read is past the end"))?);
        Ok(())
    }

    fn read_size(&self) -> usize {
        self.len().clamp(1, FILE_BUFFER)
    }
}

/// Bytes that can be read at any offset.
#[derive(Clone)]
pub(crate) struct Blob {
    name: Arc<str>,
    pub size: u64,
    bytes: Arc<dyn ReadAt>,
    stop: CancellationToken,
}

impl Blob {
    pub(super) fn new(
        name: Arc<str>,
        size: u64,
        bytes: Arc<dyn ReadAt>,
        stop: &CancellationToken,
    ) -> Self {
        Self {
            name,
            size,
            bytes,
            stop: stop.clone(),
        }
    }

    /// How many bytes are worth reading at once.
    pub fn read_size(&self) -> usize {
        self.bytes.read_size()
    }

    pub fn read_range(&self, start: u64, length: usize) -> Result<Vec<u8>> {
        let end = start.checked_add(length as u64);
        if end.is_none_or(|end| end > self.size) {
            fail!(
                Malformed,
                "{}: the file is cut short or damaged (it points past its end); get a whole copy",
                self.name
            );
        }
        let mut bytes = vec![0; length];
        let mut at = start;
        for part in bytes.chunks_mut(OBJECT_RANGE) {
            self.read_at(at, part)?;
            at += part.len() as u64;
        }
        Ok(bytes)
    }

    fn read_at(&self, start: u64, buffer: &mut [u8]) -> Result<()> {
        if self.stop.is_cancelled() {
            return Err(Error::cancelled());
        }
        self.bytes.read_at(start, buffer, &self.stop)
    }
}

/// A [`Blob`] as a seekable reader, whose errors wrap weirgate's own.
#[derive(Clone)]
pub(crate) struct BlobReader {
    blob: Blob,
    at: u64,
}

impl BlobReader {
    pub fn new(blob: Blob) -> Self {
        Self::starting_at(blob, 0)
    }

    pub(super) fn starting_at(blob: Blob, at: u64) -> Self {
        Self { blob, at }
    }

    pub(super) fn is_at_end(&self) -> bool {
        self.at == self.blob.size
    }
}

impl Read for BlobReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let left = self.blob.size.saturating_sub(self.at);
        let count = left.min(buffer.len().min(OBJECT_RANGE) as u64) as usize;
        if count > 0 {
            self.blob
                .read_at(self.at, &mut buffer[..count])
                .map_err(io::Error::other)?;
        }
        self.at += count as u64;
        Ok(count)
    }
}

impl Seek for BlobReader {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let at = match to {
            SeekFrom::Start(at) => Some(at),
            SeekFrom::End(by) => self.blob.size.checked_add_signed(by),
            SeekFrom::Current(by) => self.at.checked_add_signed(by),
        };
        self.at = at.ok_or(io::ErrorKind::InvalidInput)?;
        Ok(self.at)
    }
}
