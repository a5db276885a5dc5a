//! A `DoPut` stream as the service's feed.

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use futures::{StreamExt, stream};
use tokio::sync::Mutex;

use super::push_stream::PushReader;
use crate::{
    blocking,
    engine::EntryRows,
    error::{Error, Result},
    pipeline::{BatchSpool, Incoming, RowSource},
    service::{Feed, LogFeed, PUSHED_STREAM, SMALL_PUSH_BYTES},
};

/// An import may read from it on another thread, and the call's reply reads what follows the commit.
pub(super) type SharedReader = Arc<Mutex<PushReader>>;

pub(super) struct BatchFeed {
    schema: SchemaRef,
    reader: SharedReader,
    /// Where the batches go once the feed has spilled.
    spool: Option<BatchSpool>,
    check_allowed: Box<dyn Fn() -> Result<()> + Send>,
}

impl BatchFeed {
    pub fn new(reader: PushReader) -> Self {
        Self {
            schema: reader.decoder.schema.clone(),
            reader: Arc::new(Mutex::new(reader)),
            spool: None,
            check_allowed: Box::new(|| Ok(())),
        }
    }

    /// For a stream that lasts, whose token may be withdrawn meanwhile.
    pub fn while_allowed(self, check: impl Fn() -> Result<()> + Send + 'static) -> Self {
        Self {
            check_allowed: Box::new(check),
            ..self
        }
    }

    pub fn reader(&self) -> SharedReader {
        self.reader.clone()
    }

    /// The reader is locked by others only while an import streams from it.
    fn peek<T>(&self, look: impl FnOnce(&mut PushReader) -> T) -> Option<T> {
        Some(look(&mut *self.reader.try_lock().ok()?))
    }

    /// Runs `first`, and moves the batches that are then held to the spool.
    async fn write_to_spool(
        &mut self,
        first: impl FnOnce(&mut PushReader) -> Result<()> + Send + 'static,
    ) -> Result<()> {
        let mut reader = self.reader.clone().lock_owned().await;
        let mut spool = self
            .spool
            .take()
            .unwrap_or_else(|| BatchSpool::new(self.schema.clone()));
        let write = move || {
            first(&mut reader)?;
            while let Some(batch) = reader.held.pop_front() {
                spool.write(&batch)?;
            }
            Ok(spool)
        };
        self.spool = Some(blocking::run(write).await?);
        Ok(())
    }
}

#[async_trait]
impl Feed for BatchFeed {
    async fn announce(&mut self) -> Result<Option<usize>> {
        self.reader.lock().await.announce().await
    }

    async fn take(&mut self) -> Result<()> {
        let mut reader = self.reader.lock().await;
        let message = reader.receive().await?;
        if self.spool.is_none() {
            return reader.decode(message);
        }
        drop(reader);
        self.write_to_spool(move |reader| reader.decode(message))
            .await
    }

    async fn spill(&mut self) -> Result<()> {
        self.write_to_spool(|_| Ok(())).await
    }

    fn is_heavy(&self) -> bool {
        let dictionaries = self.peek(|reader| reader.decoder.dictionary_bytes());
        dictionaries.is_some_and(|bytes| bytes > SMALL_PUSH_BYTES as u64)
    }

    fn has_batches(&self) -> bool {
        true
    }

    fn small_rows(&mut self) -> Option<RowSource> {
        let batches = self.peek(|reader| reader.held.iter().cloned().collect())?;
        self.spool
            .is_none()
            .then(|| RowSource::Batches(self.schema.clone(), batches))
    }

    fn rows(&self) -> u64 {
        self.peek(|reader| reader.rows).unwrap_or_default()
    }

    fn name(&self) -> &str {
        PUSHED_STREAM
    }

    fn stream(&mut self) -> Option<RowSource> {
        let batches = stream::try_unfold(self.reader.clone(), async |reader| {
            let batch = reader.lock().await.next_batch().await?;
            Ok::<_, Error>(batch.map(|batch| (batch, reader)))
        });
        Some(RowSource::stream(self.schema.clone(), batches.boxed()))
    }

    fn take_back(&mut self, stream: Incoming) -> Result<()> {
        self.spool = Some(stream.into_copy()?);
        Ok(())
    }

    async fn finish(&mut self) -> Result<EntryRows> {
        let rows = match self.spool.take() {
            Some(spool) => {
                let input = blocking::run(move || spool.finish(PUSHED_STREAM)).await?;
                RowSource::Inputs(vec![Arc::new(input)])
            }
            None => {
                let batches = self.reader.lock().await.held.drain(..).collect();
                RowSource::Batches(self.schema.clone(), batches)
            }
        };
        let mut reader = self.reader.lock().await;
        if reader.position.take().is_some() {
            reader.rows = 0;
        }
        Ok(EntryRows::Given(PUSHED_STREAM.to_owned(), rows))
    }
}

impl LogFeed for BatchFeed {
    fn position(&self) -> Option<u64> {
        self.peek(|reader| reader.position)?
    }

    fn has_entry_ready(&mut self, most_bytes: usize) -> bool {
        self.peek(|reader| reader.has_position_ready(most_bytes))
            .unwrap_or(false)
    }

    fn check_allowed(&self) -> Result<()> {
        (self.check_allowed)()
    }
}
