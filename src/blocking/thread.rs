//! A thread of its own for a blocking driver's connection, or for other state whose calls block.

use std::sync::mpsc;

use arrow::array::RecordBatch;
use futures::{
    FutureExt, StreamExt,
    stream::{self, BoxStream},
};
use tokio::sync::oneshot;
use tokio_stream::wrappers::ReceiverStream;

use crate::error::{Error, Result};

type QueuedCall<C> = Box<dyn FnOnce(&mut C) + Send>;

/// Runs calls in order. After this handle is dropped, the thread drops the connection.
pub(crate) struct Blocking<C> {
    calls: mpsc::Sender<QueuedCall<C>>,
    closed: oneshot::Receiver<()>,
}

impl<C: Send + 'static> Blocking<C> {
    pub fn new(thread_name: &str, mut connection: C) -> Result<Self> {
        let (calls, inbox) = mpsc::channel::<QueuedCall<C>>();
        let (closing, closed) = oneshot::channel();
        let run = move || {
            for call in inbox {
                call(&mut connection);
            }
            drop(connection);
            closing.send(()).ok();
        };
        std::thread::Builder::new()
            .name(thread_name.to_owned())
            .spawn(run)
            .map_err(Error::internal)?;
        Ok(Self { calls, closed })
    }

    /// Starts the call at once; the future only waits for it.
    pub fn call<T: Send + 'static, F: FnOnce(&mut C) -> Result<T> + Send + 'static>(
        &self,
        work: F,
    ) -> impl Future<Output = Result<T>> + use<C, T, F> {
        let (reply, result) = oneshot::channel();
        self.calls
            .send(Box::new(move |connection| {
                reply.send(work(connection)).ok();
            }))
            .ok();
        async {
            result
                .await
                .unwrap_or_else(|_| Err(Error::internal("a thread for blocking calls panicked")))
        }
    }

    /// `read` sends batches for as long as they are wanted. Its error ends the stream.
    pub fn stream(
        &self,
        read: impl FnOnce(&mut C, &mut dyn FnMut(RecordBatch) -> bool) -> Result<()> + Send + 'static,
    ) -> BoxStream<'static, Result<RecordBatch>> {
        let (sender, batches) = tokio::sync::mpsc::channel(2);
        let reading = self.call(move |connection| {
            read(connection, &mut |batch| sender.blocking_send(batch).is_ok())
        });
        ReceiverStream::new(batches)
            .map(Ok)
            .chain(
                reading
                    .map(|outcome| stream::iter(outcome.err().map(Err)))
                    .flatten_stream(),
            )
            .boxed()
    }

    pub async fn close(self) {
        drop(self.calls);
        self.closed.await.ok();
    }
}
