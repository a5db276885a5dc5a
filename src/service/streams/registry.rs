//! The named streams that are open on this replica.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Instant,
};

use tokio_util::sync::CancellationToken;

use super::checkpoint::StreamCheckpoint;
use crate::{error::Result, ledger::StreamStatus};

/// How many checkpoints are read in one round, however many streams are open.
const CHECKS_A_ROUND: usize = 20;

pub(super) struct OpenStream {
    pub checkpoint: StreamCheckpoint,
    pub epoch: i64,
    /// Cancelled once a newer writer is known to have the stream.
    pub fenced: CancellationToken,
    status: Mutex<StreamStatus>,
    /// When the store last showed that the stream is still this writer's.
    confirmed: Mutex<Instant>,
}

impl OpenStream {
    pub fn new(checkpoint: StreamCheckpoint, epoch: i64, status: StreamStatus) -> Self {
        Self {
            checkpoint,
            epoch,
            fenced: CancellationToken::new(),
            status: Mutex::new(status),
            confirmed: Mutex::new(Instant::now()),
        }
    }

    pub fn status(&self) -> MutexGuard<'_, StreamStatus> {
        self.status.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn confirmed(&self) -> MutexGuard<'_, Instant> {
        self.confirmed
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
    }

    /// Its store's name, and its checkpoint's id.
    fn id(&self) -> (String, String) {
        (self.status().store.clone(), self.checkpoint.id())
    }
}

type StreamsById = HashMap<(String, String), Arc<OpenStream>>;

#[derive(Clone, Default)]
pub(in crate::service) struct OpenStreams(Arc<Mutex<StreamsById>>);

/// Keeps a stream listed until it is dropped.
pub(super) struct Registration {
    streams: OpenStreams,
    pub stream: Arc<OpenStream>,
}

impl OpenStreams {
    fn by_id(&self) -> MutexGuard<'_, StreamsById> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Of two writers of one stream, the one with the older epoch is fenced at once.
    pub(super) fn register(&self, stream: OpenStream) -> Registration {
        let stream = Arc::new(stream);
        let mut by_id = self.by_id();
        let listed = by_id.entry(stream.id()).or_insert_with(|| stream.clone());
        if listed.epoch < stream.epoch {
            std::mem::replace(listed, stream.clone()).fenced.cancel();
        } else if listed.epoch > stream.epoch {
            stream.fenced.cancel();
        }
        metrics::gauge!("weirgate_open_streams").increment(1);
        Registration {
            streams: self.clone(),
            stream,
        }
    }

    /// Ends this replica's writer of a stream, if it is older than `epoch`.
    pub(super) fn fence(&self, store: &str, checkpoint: &StreamCheckpoint, epoch: i64) {
        if let Some(listed) = self.by_id().get(&(store.to_owned(), checkpoint.id()))
            && listed.epoch < epoch
        {
            listed.fenced.cancel();
        }
    }

    pub fn statuses(&self) -> Vec<StreamStatus> {
        self.by_id()
            .values()
            .map(|stream| stream.status().clone())
            .collect()
    }

    /// Ends silent streams that a writer on another replica has taken. One that sends finds out by
    /// its next commit.
    pub async fn find_fenced(&self, store: &str) -> Result<()> {
        let mut streams = Vec::new();
        for ((of_store, _), stream) in self.by_id().iter() {
            if of_store == store {
                streams.push((*stream.confirmed(), stream.clone()));
            }
        }
        streams.sort_unstable_by_key(|(confirmed, _)| *confirmed);
        for (_, stream) in streams.into_iter().take(CHECKS_A_ROUND) {
            let stored = stream.checkpoint.read().await?;
            *stream.confirmed() = Instant::now();
            if stored.is_none_or(|stored| stored.epoch != stream.epoch) {
                stream.fenced.cancel();
            }
        }
        Ok(())
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        let id = self.stream.id();
        let mut by_id = self.streams.by_id();
        if by_id
            .get(&id)
            .is_some_and(|listed| Arc::ptr_eq(listed, &self.stream))
        {
            by_id.remove(&id);
        }
        metrics::gauge!("weirgate_open_streams").decrement(1);
    }
}
