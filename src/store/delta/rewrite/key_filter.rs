//! A Bloom filter of an import's keys, whose size does not depend on their number. It spares the
//! join nearly all stored rows that have none of them.

use std::hash::BuildHasher;

use arrow::{array::ArrayRef, buffer::BooleanBuffer};

use crate::{error::Result, store::comparable};

pub(super) struct KeyFilter {
    words: Vec<u64>,
    hasher: foldhash::quality::RandomState,
}

impl KeyFilter {
    pub fn new(bytes: usize) -> Self {
        Self {
            words: vec![0; (bytes / 8).max(1)],
            hasher: Default::default(),
        }
    }

    /// A key's four bits lie in one word, so that it costs one read of memory.
    fn place(&self, key: &[u8]) -> (usize, u64) {
        let hash = self.hasher.hash_one(key);
        let bits = (0..4).fold(0, |bits, at| bits | 1 << (hash >> (6 * at) & 63));
        (
            (((hash >> 32) * self.words.len() as u64) >> 32) as usize,
            bits,
        )
    }

    pub fn add(&mut self, keys: &[ArrayRef]) -> Result<()> {
        for key in &comparable(keys)? {
            let (word, bits) = self.place(key.data());
            self.words[word] |= bits;
        }
        Ok(())
    }

    pub fn may_have(&self, keys: &[ArrayRef]) -> Result<BooleanBuffer> {
        let keys = comparable(keys)?;
        Ok(BooleanBuffer::collect_bool(keys.num_rows(), |row| {
            let (word, bits) = self.place(keys.row(row).data());
            self.words[word] & bits == bits
        }))
    }
}
