//! The one way for async code to call what blocks: a disk, a name lookup, a driver, or a long
//! computation.
//!
//! The runtime has as few as two threads. A call that blocks one of them stalls every other import,
//! lease and request.

mod thread;

pub(crate) use self::thread::Blocking;
use crate::error::Result;

/// Starts `work` at once, on a thread that may block. Dropping the future does not stop the work.
pub(crate) fn run<T, F>(work: F) -> impl Future<Output = Result<T>> + use<T, F>
where
    T: Send + 'static,
    F: FnOnce() -> Result<T> + Send + 'static,
{
    let span = tracing::Span::current();
    let running = tokio::task::spawn_blocking(move || span.in_scope(work));
    async { running.await? }
}
