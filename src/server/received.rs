//! A client's bytes: in memory while they are few, and then in a spool.

use std::io::Write;

use bytes::Bytes;

use crate::{blocking, error::Result, source::Spool};

#[derive(Default)]
pub(super) struct ReceivedBytes {
    in_memory: Vec<u8>,
    /// Set once they have been asked for as a whole.
    whole: Option<Bytes>,
    spool: Option<Spool>,
    size: u64,
}

impl ReceivedBytes {
    pub fn size(&self) -> u64 {
        self.size
    }

    pub async fn add(&mut self, piece: Bytes) -> Result<()> {
        self.size += piece.len() as u64;
        if self.spool.is_some() {
            return self.write(piece).await;
        }
        // A piece may keep a connection's whole buffer alive, so it is copied.
        self.in_memory.extend_from_slice(&piece);
        Ok(())
    }

    async fn write(&mut self, piece: Bytes) -> Result<()> {
        let spool = self.spool.take();
        let write = move || {
            let mut spool = spool.map_or_else(Spool::new, Ok)?;
            spool.write_all(&piece).map_err(Spool::failed)?;
            Ok(spool)
        };
        self.spool = Some(blocking::run(write).await?);
        Ok(())
    }

    /// All of them, unless they are in the spool. No more may be added.
    pub fn in_memory(&mut self) -> Option<Bytes> {
        let whole = || std::mem::take(&mut self.in_memory).into();
        self.spool
            .is_none()
            .then(|| self.whole.get_or_insert_with(whole).clone())
    }

    pub async fn spill(&mut self) -> Result<()> {
        let Some(bytes) = self.in_memory() else {
            return Ok(());
        };
        self.whole = None;
        self.write(bytes).await
    }

    pub async fn into_spool(mut self) -> Result<Spool> {
        self.spill().await?;
        self.spool.map_or_else(Spool::new, Ok)
    }
}
