//! The replies of a named stream. A producer may write for long without reading them, so those that
//! it has not taken fold into one.

use std::sync::{Arc, Mutex, PoisonError};

use futures::{Stream, stream};
use serde::Serialize;
use tokio::sync::mpsc;

/// What has happened since the last reply.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub(crate) struct Acknowledgement {
    /// Everything up to here is stored.
    pub position: u64,
    pub rows: u64,
    /// Bad rows that were skipped.
    #[serde(skip_serializing_if = "is_zero")]
    pub rejected: u64,
    /// Batches at or below the stored position.
    #[serde(skip_serializing_if = "is_zero")]
    pub dropped: u64,
    /// The rows that came after the last position, when the stream ended.
    #[serde(skip_serializing_if = "is_zero")]
    pub unstored_rows: u64,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub notices: Vec<String>,
}

fn is_zero(count: &u64) -> bool {
    *count == 0
}

const KEPT_NOTICES: usize = 20;

pub(super) struct Acknowledger {
    unsent: Arc<Mutex<Option<Acknowledgement>>>,
    wake: mpsc::Sender<()>,
}

/// The replies end once the acknowledger is dropped.
pub(super) fn channel() -> (Acknowledger, impl Stream<Item = Acknowledgement> + use<>) {
    let unsent = Arc::new(Mutex::new(None));
    let (wake, woken) = mpsc::channel(1);
    let replies = stream::unfold((unsent.clone(), woken), async |(unsent, mut woken)| {
        loop {
            woken.recv().await?;
            let reply = unsent.lock().unwrap_or_else(PoisonError::into_inner).take();
            if let Some(reply) = reply {
                return Some((reply, (unsent, woken)));
            }
        }
    });
    (Acknowledger { unsent, wake }, replies)
}

impl Acknowledger {
    pub fn send(&self, next: Acknowledgement) {
        let mut unsent = self.unsent.lock().unwrap_or_else(PoisonError::into_inner);
        let reply = unsent.get_or_insert_default();
        reply.position = next.position;
        reply.rows += next.rows;
        reply.rejected += next.rejected;
        reply.dropped += next.dropped;
        reply.unstored_rows += next.unstored_rows;
        for notice in next.notices {
            if reply.notices.len() < KEPT_NOTICES && !reply.notices.contains(&notice) {
                reply.notices.push(notice);
            }
        }
        // A full channel has a wake-up waiting already.
        self.wake.try_send(()).ok();
    }
}
