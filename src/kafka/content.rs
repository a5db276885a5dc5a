//! What each message of a batch holds, once it is decoded.

use std::sync::Arc;

use arrow::array::RecordBatch;

use super::batch::MessageBatch;
use crate::{
    format::{
        arena::{Arena, Span},
        ipc,
        messages::PathTypes,
    },
    phrase::Phrase,
};

/// There is one for each message, so what is rare is boxed.
pub(super) enum MessageContent {
    /// One row, as JSON.
    Row(Span),
    Batches(Box<[RecordBatch]>),
    /// A tombstone, with its row's key as a JSON object if it is to delete that row.
    Tombstone(Option<Span>),
    Bad(Box<Phrase>),
}

impl MessageContent {
    pub fn bad(reason: impl Into<Phrase>) -> Self {
        Self::Bad(Box::new(reason.into()))
    }

    pub fn deletes(&self) -> bool {
        matches!(self, Self::Tombstone(Some(_)))
    }

    pub fn size(&self) -> usize {
        match self {
            Self::Row(text) => text.len(),
            Self::Batches(batches) => batches.iter().map(ipc::held_bytes).sum(),
            Self::Tombstone(_) | Self::Bad(_) => 0,
        }
    }
}

#[derive(Default)]
pub(super) struct DecodedBatch {
    /// One for each message, up to the last that can commit with the first.
    pub contents: Vec<MessageContent>,
    /// Each message's key as it is stored. Empty unless the keys have a column.
    pub keys: Vec<Option<Span>>,
    pub has_binary_keys: bool,
    /// The types on which the messages' schemas agree.
    pub types: PathTypes,
    /// The other types that the schemas give, from each of these messages on.
    pub differing_types: Vec<(usize, Arc<PathTypes>)>,
    /// For change events: the columns of their key, which may be none.
    pub row_key: Option<Vec<String>>,
    /// Its one message empties the table.
    pub truncates: bool,
    /// Change events with no schema have columns that were not decoded.
    pub has_untyped_columns: bool,
    /// The batch's bytes, and those that were made from them.
    pub arena: Arena,
}

impl DecodedBatch {
    /// With placeholders for the messages before `start`.
    pub fn after(start: usize, batch: &MessageBatch, keeps_keys: bool) -> Self {
        let mut contents = Vec::with_capacity(batch.len());
        contents.resize_with(start, || MessageContent::Tombstone(None));
        Self {
            contents,
            keys: vec![None; if keeps_keys { start } else { 0 }],
            arena: batch.arena.share(),
            ..Self::default()
        }
    }

    pub fn key(&self, message: usize) -> Option<&[u8]> {
        let key = (*self.keys.get(message)?)?;
        Some(self.arena.get(key))
    }
}
