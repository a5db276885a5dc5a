//! A sorted file of keys that expire. It is a stored format.
//!
//! The file starts with the first 4 bytes of each key's hash, so that a search holds only those in
//! memory. Then come 32 bytes for each key: its hash, its commit's version and its end. All numbers
//! are big-endian.

use std::ops::Range;

use bytes::{Buf, BufMut, Bytes};
use serde::{Deserialize, Serialize};

const PREFIX_BYTES: usize = 4;
const KEY_BYTES: usize = 32;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct ExpiringKey {
    pub hash: u128,
    /// Of the commit that has the key's receipt.
    pub version: u64,
    /// In milliseconds.
    pub until: i64,
}

pub(super) fn key_hash(key: &str) -> u128 {
    blake3::hash(key.as_bytes())
        .as_bytes()
        .as_slice()
        .get_u128()
}

fn prefix_of(hash: u128) -> [u8; PREFIX_BYTES] {
    ((hash >> 96) as u32).to_be_bytes()
}

/// Describes one file.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct KeyRun {
    pub id: i64,
    pub keys: usize,
    /// When its last key ends.
    pub until: i64,
}

impl KeyRun {
    pub fn encode(id: i64, mut keys: Vec<ExpiringKey>) -> (Self, Bytes) {
        keys.sort();
        let mut file = Vec::with_capacity(keys.len() * (PREFIX_BYTES + KEY_BYTES));
        file.extend(keys.iter().flat_map(|key| prefix_of(key.hash)));
        for key in &keys {
            file.put_u128(key.hash);
            file.put_u64(key.version);
            file.put_i64(key.until);
        }
        let run = Self {
            id,
            keys: keys.len(),
            until: keys.iter().map(|key| key.until).max().unwrap_or_default(),
        };
        (run, file.into())
    }

    pub fn bytes_of_prefixes(self) -> Range<usize> {
        0..self.keys.saturating_mul(PREFIX_BYTES)
    }

    pub fn bytes_of_keys(self, positions: Range<usize>) -> Range<usize> {
        let first = self.bytes_of_prefixes().end;
        let offset = |position: usize| first.saturating_add(position.saturating_mul(KEY_BYTES));
        offset(positions.start)..offset(positions.end)
    }
}

/// The positions of the keys that may have this hash.
pub(super) fn candidates(prefixes: &[u8], hash: u128) -> Range<usize> {
    let (prefixes, _) = prefixes.as_chunks::<PREFIX_BYTES>();
    let wanted = prefix_of(hash);
    let first = prefixes.partition_point(|prefix| *prefix < wanted);
    first..prefixes.partition_point(|prefix| *prefix <= wanted)
}

pub(super) fn decoded(keys: &[u8]) -> impl Iterator<Item = ExpiringKey> {
    keys.as_chunks::<KEY_BYTES>().0.iter().map(|key| {
        let mut key = key.as_slice();
        ExpiringKey {
            hash: key.get_u128(),
            version: key.get_u64(),
            until: key.get_i64(),
        }
    })
}
