//! Rows that a client sends, and receiving them without holding a place while the client is silent.

use std::time::Duration;

use async_trait::async_trait;
use tokio::time::{Instant, timeout, timeout_at};

use super::{replica::Replica, request::Claimant, room::Reservation};
use crate::{
    engine::EntryRows,
    error::Result,
    pipeline::{Incoming, RowSource},
};

/// What messages call pushed batches.
pub(crate) const PUSHED_STREAM: &str = "pushed stream";
/// A push of up to this size waits in memory, and may share its commit.
pub(crate) const SMALL_PUSH_BYTES: usize = 256 << 10;
/// A client that is silent for this long gives its place up.
const PAUSE: Duration = Duration::from_millis(100);

/// One client's rows, piece by piece. It keeps the pieces in memory until it is told to spill.
#[async_trait]
pub(crate) trait Feed: Send {
    /// Waits for the next piece, and gives about how many bytes it will take. None once the client
    /// has proved that the rows are whole. It may be dropped and called again.
    async fn announce(&mut self) -> Result<Option<usize>>;

    /// Receives the piece that was announced.
    async fn take(&mut self) -> Result<()>;

    /// Moves the pieces to disk, where later ones then go too.
    async fn spill(&mut self) -> Result<()>;

    /// Whether it needs much memory even while the client is silent, and so must keep its place.
    fn is_heavy(&self) -> bool {
        false
    }

    /// Whether its pieces are record batches, and no bytes of a file.
    fn has_batches(&self) -> bool {
        false
    }

    /// The rows, if they are in memory and in a form that a small import can read.
    fn small_rows(&mut self) -> Option<RowSource>;

    /// The rows in its batches so far.
    fn rows(&self) -> u64 {
        0
    }

    /// What messages call the rows.
    fn name(&self) -> &str;

    /// The pieces in memory and all that follow, if they can be loaded as they come.
    fn stream(&mut self) -> Option<RowSource> {
        None
    }

    /// Goes on after what an import has read of [`Feed::stream`].
    fn take_back(&mut self, _stream: Incoming) -> Result<()> {
        Ok(())
    }

    /// All pieces so far, which the feed then no longer holds.
    async fn finish(&mut self) -> Result<EntryRows>;
}

/// Why a feed was not read further into memory.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Gathered {
    Whole,
    /// There is more than a small push has, or than there is room for.
    TooLarge,
    Late,
}

/// What a feed holds in memory.
pub(super) struct HeldPieces {
    pub bytes: usize,
    pub room: Reservation,
}

impl HeldPieces {
    pub fn new(room: Reservation) -> Self {
        Self { bytes: 0, room }
    }

    /// Receives pieces into memory, for as long as they are few.
    pub async fn gather(
        &mut self,
        feed: &mut dyn Feed,
        deadline: Option<Instant>,
    ) -> Result<Gathered> {
        loop {
            let announced = match deadline {
                Some(deadline) => timeout_at(deadline, feed.announce()).await,
                None => Ok(feed.announce().await),
            };
            let Ok(announced) = announced else {
                return Ok(Gathered::Late);
            };
            let Some(bytes) = announced? else {
                return Ok(Gathered::Whole);
            };
            if self.bytes.saturating_add(bytes) > SMALL_PUSH_BYTES || !self.room.grow(bytes) {
                return Ok(Gathered::TooLarge);
            }
            self.bytes += bytes;
            feed.take().await?;
        }
    }

    pub async fn spill(&mut self, feed: &mut dyn Feed) -> Result<()> {
        feed.spill().await?;
        self.room.release();
        Ok(())
    }
}

impl Replica {
    /// Receives the rest of a feed that has spilled. It has a place only while pieces keep coming.
    pub(super) async fn receive_rest(
        &self,
        feed: &mut dyn Feed,
        claimant: &Claimant,
    ) -> Result<()> {
        let mut place = None;
        loop {
            if place.is_some() && !feed.is_heavy() {
                match timeout(PAUSE, feed.announce()).await {
                    Ok(announced) => announced.and(Ok(()))?,
                    Err(_) => place = None,
                }
            }
            if feed.announce().await?.is_none() {
                return Ok(());
            }
            if place.is_none() {
                let queued = self.places.join(claimant)?;
                place = Some(
                    queued
                        .wait_to_run(Some(self.settings.queue_timeout))
                        .await?,
                );
            }
            feed.take().await?;
        }
    }
}
