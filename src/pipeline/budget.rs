//! Memory as a budget in bytes. Only the source takes from it, and a permit travels with its chunk
//! until the sink is done.

use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::{
    error::{Error, Result},
    format::LARGEST_CHUNK,
};

/// Permits count in these, so that any budget fits their 32 bits.
const UNIT: usize = 1024;
/// A chunk costs about eight times its text, and enough must be under way to keep every core and
/// the store busy.
const CHUNKS_OF_TEXT: usize = 64;

#[derive(Clone)]
pub(crate) struct Budget {
    free: Arc<Semaphore>,
    units: u32,
}

pub(super) struct MemoryPermit(Option<OwnedSemaphorePermit>);

impl Budget {
    pub fn new(bytes: usize) -> Self {
        let units = (bytes / UNIT).clamp(1, u32::MAX as usize >> 4) as u32;
        Self {
            free: Arc::new(Semaphore::new(units as usize)),
            units,
        }
    }

    pub(super) fn bytes(&self) -> usize {
        self.units as usize * UNIT
    }

    /// How much text goes into one chunk.
    pub(super) fn chunk_bytes(&self) -> usize {
        (self.bytes() / CHUNKS_OF_TEXT).min(LARGEST_CHUNK)
    }

    #[cfg(test)]
    pub(super) fn free_bytes(&self) -> usize {
        self.free.available_permits() * UNIT
    }

    /// A chunk that is larger than the whole budget takes all of it, and so runs alone.
    pub(super) async fn take(&self, bytes: usize) -> Result<MemoryPermit> {
        let units = bytes.div_ceil(UNIT).clamp(1, self.units as usize) as u32;
        let taken = self.free.clone().acquire_many_owned(units).await;
        let permit = MemoryPermit(Some(taken.map_err(Error::internal)?));
        metrics::gauge!("weirgate_memory_in_use_bytes").increment(permit.bytes());
        Ok(permit)
    }
}

impl MemoryPermit {
    /// For rows that another budget covers.
    pub const NONE: Self = Self(None);

    fn bytes(&self) -> f64 {
        let units = self.0.as_ref().map_or(0, OwnedSemaphorePermit::num_permits);
        (units * UNIT) as f64
    }
}

impl Drop for MemoryPermit {
    fn drop(&mut self) {
        if self.0.is_some() {
            metrics::gauge!("weirgate_memory_in_use_bytes").decrement(self.bytes());
        }
    }
}
