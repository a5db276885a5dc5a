//! A `DoPut` stream as record batches, which end only on the client's explicit word.
//!
//! Client libraries may close a stream cleanly after their producer has failed, so the end of a
//! stream does not prove that it is whole.

use std::collections::VecDeque;

use arrow::{array::RecordBatch, buffer::Buffer};
use arrow_flight::FlightData;
use futures::FutureExt;
use serde::Deserialize;

use super::messages::{Announced, Messages};
use crate::{
    error::{Error, Result, error, fail},
    format::ipc::Decoder,
    spec::keys::checked_keys,
};

const COMMIT_MARKER: &[u8] = b"commit";

/// What proves that the rows so far are whole.
pub(super) enum CommitRule {
    /// The commit marker does, and so may the stream's end.
    Once {
        /// The number of rows that the client declared.
        rows: Option<u64>,
        on_close: bool,
        /// How this kind of client can give a proof.
        remedy: &'static str,
    },
    /// Each message that has a position does.
    AtPositions,
}

/// The metadata of a named stream's batch.
#[derive(Deserialize)]
#[serde(remote = "Self")]
struct BatchMetadata {
    position: u64,
}

checked_keys!(BatchMetadata);

fn position_in(metadata: &[u8]) -> Result<Option<u64>> {
    if metadata.is_empty() {
        return Ok(None);
    }
    let read = serde_json::from_slice(metadata).ok();
    let position = read.map(|BatchMetadata { position }| position);
    let position = position.filter(|position| i64::try_from(*position).is_ok());
    position.map(Some).ok_or_else(|| {
        error!(
            Usage,
            r#"a named stream's metadata is {{"position": N}}, with a whole number below 2^63"#
        )
    })
}

pub(super) struct PushReader {
    messages: Messages<FlightData>,
    pub decoder: Decoder,
    rule: CommitRule,
    /// Batches that were received, and that no import or spool has yet.
    pub held: VecDeque<RecordBatch>,
    /// Since the stream's start, or its last position.
    pub rows: u64,
    has_marker: bool,
    pub position: Option<u64>,
}

impl PushReader {
    /// `messages` are those after `schema`, the message that `decoder` was made from.
    pub fn new(
        schema: &FlightData,
        decoder: Decoder,
        messages: Messages<FlightData>,
        rule: CommitRule,
    ) -> Self {
        Self {
            has_marker: matches!(rule, CommitRule::Once { .. })
                && schema.app_metadata == COMMIT_MARKER,
            messages,
            decoder,
            rule,
            held: VecDeque::new(),
            rows: 0,
            position: None,
        }
    }

    /// As [`Feed::announce`](crate::service::Feed::announce).
    pub async fn announce(&mut self) -> Result<Option<usize>> {
        let mut is_closed = false;
        if !self.has_marker && self.position.is_none() {
            match self.messages.announce().await? {
                Announced::Small(message) => return Ok(Some(weight(message))),
                Announced::Large(bytes) => return Ok(Some(bytes)),
                Announced::End => is_closed = true,
            }
        }
        let CommitRule::Once {
            rows,
            on_close,
            remedy,
        } = self.rule
        else {
            return Ok(None);
        };
        if is_closed && rows.is_none() && !on_close {
            fail!(
                Usage,
                "the stream ended without a commit, so nothing was stored; {remedy}"
            );
        }
        match rows {
            Some(declared) if declared != self.rows => Err(self.miscount(declared)),
            _ => Ok(None),
        }
    }

    fn miscount(&self, declared: u64) -> Error {
        error!(
            Usage,
            "the command declared {declared} rows and the stream had {}, so nothing was stored",
            self.rows
        )
    }

    /// The message that was announced.
    pub async fn receive(&mut self) -> Result<FlightData> {
        Ok(self.messages.next().await?.unwrap_or_default())
    }

    /// Adds the message's batch, if it has one, to those that are held.
    pub fn decode(&mut self, message: FlightData) -> Result<()> {
        if !message.data_header.is_empty() {
            let body = aligned(message.data_body);
            if let Some(batch) = self.decoder.decode(&message.data_header, &body)? {
                self.rows += batch.num_rows() as u64;
                self.held.push_back(batch);
            }
        }
        match self.rule {
            CommitRule::AtPositions => self.position = position_in(&message.app_metadata)?,
            CommitRule::Once {
                rows: Some(declared),
                ..
            } if self.rows > declared => {
                return Err(self.miscount(declared));
            }
            CommitRule::Once { .. } => self.has_marker = message.app_metadata == COMMIT_MARKER,
        }
        Ok(())
    }

    /// None means commit. The source actor calls this on its own thread, so decoding does not hold
    /// up the runtime.
    pub async fn next_batch(&mut self) -> Result<Option<RecordBatch>> {
        while self.held.is_empty() && self.announce().await?.is_some() {
            let message = self.receive().await?;
            self.decode(message)?;
        }
        Ok(self.held.pop_front())
    }

    /// Whether a message with a position, of at most this size, has arrived.
    pub fn has_position_ready(&mut self, most_bytes: usize) -> bool {
        match self.messages.announce().now_or_never() {
            Some(Ok(Announced::Small(message))) => {
                !message.app_metadata.is_empty() && weight(message) <= most_bytes
            }
            _ => false,
        }
    }

    /// Reads the rest of the stream, and fails if it has another batch.
    pub async fn refuse_more(&mut self) -> Result<()> {
        while let Ok(Some(message)) = self.messages.next().await {
            if !message.data_header.is_empty() {
                fail!(
                    Usage,
                    "a batch came after the commit and was not stored; those before it were"
                );
            }
        }
        Ok(())
    }
}

fn weight(message: &FlightData) -> usize {
    if message.data_header.is_empty() {
        return 0;
    }
    let decoded = Decoder::weight(&message.data_header, &message.data_body);
    decoded.saturating_add(message.data_header.len())
}

/// A message's body starts anywhere in its frame, and Arrow realigns only some kinds of buffer.
fn aligned(body: bytes::Bytes) -> Buffer {
    if body.as_ptr().cast::<u64>().is_aligned() {
        body.into()
    } else {
        Buffer::from_slice_ref(body)
    }
}
