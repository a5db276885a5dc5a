//! Batches that come once, at the pace of whoever sends them.
//!
//! While they go straight into a transaction, a copy goes to disk. So a sender that proves slow
//! costs a rollback, which frees the table's locks, and not its import.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use arrow::{
    array::{RecordBatch, RecordBatchOptions},
    datatypes::SchemaRef,
    error::ArrowError,
    ipc::writer::StreamWriter,
};
use futures::StreamExt;
use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;

use crate::{
    error::{Error, Result, fail},
    source::{Input, Spool},
    spec::Format,
    store::Batches,
};

const PATIENCE: Duration = Duration::from_secs(5);

/// How long a lock may still be held for a peer's sake: a few seconds more than the time spent
/// working.
pub(crate) struct Patience {
    began: Instant,
    waited: Duration,
}

impl Patience {
    pub fn new() -> Self {
        Self {
            began: Instant::now(),
            waited: Duration::ZERO,
        }
    }

    /// Waits for the peer. None once patience has run out.
    pub async fn wait<T>(&mut self, peer: impl Future<Output = T>) -> Option<T> {
        let left = (PATIENCE + self.began.elapsed()).saturating_sub(self.waited * 2);
        let from = Instant::now();
        let outcome = tokio::time::timeout(left, peer).await.ok();
        self.waited += from.elapsed();
        outcome
    }
}

/// Batches on disk. The file is made when it is first needed, and every call blocks.
pub(crate) struct BatchSpool {
    schema: SchemaRef,
    writer: Option<StreamWriter<Spool>>,
}

/// A stream of batches, with the copy of those that were taken.
pub(crate) struct Incoming {
    schema: SchemaRef,
    pub batches: Batches,
    /// A full disk matters only once the copy is needed.
    copy: Result<BatchSpool>,
}

fn unwritable(cause: ArrowError) -> Error {
    if let ArrowError::IoError(_, cause) = cause {
        Spool::failed(cause)
    } else {
        cause.into()
    }
}

impl BatchSpool {
    pub fn new(schema: SchemaRef) -> Self {
        Self {
            schema,
            writer: None,
        }
    }

    fn take_writer(&mut self) -> Result<StreamWriter<Spool>> {
        match self.writer.take() {
            Some(writer) => Ok(writer),
            None => StreamWriter::try_new(Spool::new()?, &self.schema).map_err(unwritable),
        }
    }

    pub fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        let writer = self.take_writer()?;
        self.writer.insert(writer).write(batch).map_err(unwritable)
    }

    pub fn finish(mut self, name: &str) -> Result<Input> {
        let spool = self.take_writer()?.into_inner().map_err(unwritable)?;
        Input::spooled(name, spool, Format::Arrow)
    }
}

impl Incoming {
    pub(super) fn new(schema: SchemaRef, batches: Batches) -> Self {
        Self {
            copy: Ok(BatchSpool::new(schema.clone())),
            schema,
            batches,
        }
    }

    pub(super) fn keep(&mut self, batch: &RecordBatch) {
        if let Ok(copy) = &mut self.copy
            && let Err(cause) = copy.write(batch)
        {
            self.copy = Err(cause);
        }
    }

    pub fn into_copy(self) -> Result<BatchSpool> {
        self.copy
    }

    /// Reads the stream to its end, onto disk. It blocks.
    pub(super) fn spool(
        mut self,
        name: &str,
        runtime: &Handle,
        stop: &CancellationToken,
    ) -> Result<Input> {
        let mut copy = self.copy?;
        while let Some(batch) = runtime
            .block_on(stop.run_until_cancelled(self.batches.next()))
            .ok_or_else(Error::cancelled)?
        {
            copy.write(&with_schema(batch?, &self.schema, name)?)?;
        }
        copy.finish(name)
    }
}

/// The batch under the stream's own schema, whose field metadata says more than Arrow's types.
/// `name` is the stream's.
pub(super) fn with_schema(
    batch: RecordBatch,
    schema: &SchemaRef,
    name: &str,
) -> Result<RecordBatch> {
    if Arc::ptr_eq(batch.schema_ref(), schema) {
        return Ok(batch);
    }
    let shape = |schema: &SchemaRef| {
        Vec::from_iter(
            schema
                .fields()
                .iter()
                .map(|field| (field.name().clone(), field.data_type().clone())),
        )
    };
    let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
    match RecordBatch::try_new_with_options(schema.clone(), batch.columns().to_vec(), &options) {
        Ok(same) if shape(batch.schema_ref()) == shape(schema) => Ok(same),
        _ => fail!(
            Malformed,
            "{name}: a batch does not have the schema that was given for all; import it separately"
        ),
    }
}
