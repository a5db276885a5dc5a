//! The signals that end a command cleanly, so that it rolls back and removes its drafts and staging
//! tables.

use crate::error::{Result, error};

/// Runs `work` until it ends, or drops it at a signal.
pub(super) async fn interruptible<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    let stop = termination()?;
    tokio::select! {
        outcome = work => outcome,
        () = stop => Err(error!(Cancelled, "interrupted by a signal")),
    }
}

/// A future that ends on Ctrl-C, SIGTERM or SIGHUP. It listens from this call on, not from its
/// first poll.
#[cfg(unix)]
pub(super) fn termination() -> Result<impl Future<Output = ()> + Send> {
    use tokio::signal::unix::{SignalKind, signal};

    let mut kinds = vec![SignalKind::interrupt(), SignalKind::terminate()];
    if heeds_hangup() {
        kinds.push(SignalKind::hangup());
    }
    let mut signals = Vec::new();
    for kind in kinds {
        signals.push(signal(kind).map_err(crate::Error::internal)?);
    }
    Ok(async move {
        let arrivals = signals.iter_mut().map(|signal| Box::pin(signal.recv()));
        futures::future::select_all(arrivals).await;
    })
}

/// As [`termination`], for a server, which takes SIGHUP as the word to read its files again.
#[cfg(unix)]
pub(super) fn termination_but_hangup(
    on_hangup: impl Fn() + Send,
) -> Result<impl Future<Output = ()> + Send> {
    use tokio::signal::unix::{SignalKind, signal};

    let listen = |kind| signal(kind).map_err(crate::Error::internal);
    let mut interrupt = listen(SignalKind::interrupt())?;
    let mut terminate = listen(SignalKind::terminate())?;
    let mut hangup = listen(SignalKind::hangup())?;
    Ok(async move {
        loop {
            tokio::select! {
                _ = interrupt.recv() => return,
                _ = terminate.recv() => return,
                _ = hangup.recv() => on_hangup(),
            }
        }
    })
}

#[cfg(not(unix))]
pub(super) fn termination_but_hangup(
    _: impl Fn() + Send,
) -> Result<impl Future<Output = ()> + Send> {
    termination()
}

/// Listening for SIGHUP would undo `nohup`, which starts a process with that signal ignored. Only
/// Linux says which signals are ignored, in a file that the kernel answers from memory, so reading
/// it does not block.
#[cfg(unix)]
fn heeds_hangup() -> bool {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let ignored = status
        .lines()
        .find_map(|line| u128::from_str_radix(line.strip_prefix("SigIgn:")?.trim(), 16).ok());
    // The lowest bit stands for signal 1, which is SIGHUP.
    ignored.is_some_and(|signals| signals & 1 == 0)
}

#[cfg(not(unix))]
pub(super) fn termination() -> Result<impl Future<Output = ()> + Send> {
    Ok(async {
        tokio::signal::ctrl_c().await.ok();
    })
}
