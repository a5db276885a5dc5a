//! A file on disk for input that cannot be read twice.
//!
//! A spool never has a name, so the system removes it on every exit, a kill included.

use std::{
    fs::File,
    io::{self, BufWriter, Read, Write},
    sync::{Arc, Mutex},
};

use tokio_util::sync::CancellationToken;

use crate::error::{Error, Result};

const BUFFER: usize = 1 << 18;

/// A spool that has all its bytes, and can be read.
pub(super) struct FinishedSpool {
    pub file: Arc<Mutex<File>>,
    pub size: u64,
}

pub(crate) struct Spool {
    file: BufWriter<File>,
    size: u64,
}

impl Spool {
    pub fn new() -> Result<Self> {
        let file = tempfile::tempfile().map_err(Self::failed)?;
        Ok(Self {
            file: BufWriter::with_capacity(BUFFER, file),
            size: 0,
        })
    }

    pub fn failed(cause: impl std::fmt::Display) -> Error {
        Error::disk(
            format!(
                "a spool file in {} (TMPDIR sets the folder)",
                std::env::temp_dir().display()
            ),
            cause,
        )
    }

    /// Spools all of `reader`; `unreadable` explains its errors.
    pub fn of(
        mut reader: impl Read,
        stop: &CancellationToken,
        unreadable: impl Fn(io::Error) -> Error,
    ) -> Result<Self> {
        let mut spool = Self::new()?;
        let mut buffer = vec![0; BUFFER];
        while !stop.is_cancelled() {
            match reader.read(&mut buffer) {
                Ok(0) => return Ok(spool),
                Ok(count) => spool.write_all(&buffer[..count]).map_err(Self::failed)?,
                Err(cause) if cause.kind() == io::ErrorKind::Interrupted => {}
                Err(cause) => return Err(unreadable(cause)),
            }
        }
        Err(Error::cancelled())
    }

    pub(super) fn finish(self) -> Result<FinishedSpool> {
        let file = self.file.into_inner().map_err(Self::failed)?;
        Ok(FinishedSpool {
            file: Arc::new(Mutex::new(file)),
            size: self.size,
        })
    }
}

impl Write for Spool {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let count = self.file.write(bytes)?;
        self.size += count as u64;
        Ok(count)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}
