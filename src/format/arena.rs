//! The bytes of many messages in few allocations. A count of references for each message would cost more than parsing it.

use std::{num::NonZeroU32, sync::Arc};

const BLOCK: usize = 256 << 10;

/// Where some bytes are in an [`Arena`], and in those that share it.
#[derive(Clone, Copy)]
pub(crate) struct Span {
    /// Counted from 1, so that an `Option` of it takes no more room.
    block: NonZeroU32,
    start: u32,
    length: u32,
}

impl Span {
    pub fn len(self) -> usize {
        self.length as usize
    }

    /// Its last `length` bytes.
    pub fn tail(self, length: usize) -> Self {
        let length = self.length.min(length as u32);
        Self { start: self.start + (self.length - length), length, ..self }
    }
}

#[derive(Default)]
pub(crate) struct Arena {
    sealed: Vec<Arc<Vec<u8>>>,
    open: Vec<u8>,
}

impl Arena {
    /// Kafka's protocol keeps `bytes` below 2 GiB.
    pub fn keep(&mut self, bytes: &[u8]) -> Span {
        if self.open.capacity() - self.open.len() < bytes.len().max(1) {
            self.seal();
            self.open.reserve_exact(BLOCK.max(bytes.len()));
        }
        let (block, start) = (NonZeroU32::MIN.saturating_add(self.sealed.len() as u32), self.open.len() as u32);
        self.open.extend_from_slice(bytes);
        Span { block, start, length: bytes.len() as u32 }
    }

    pub fn get(&self, span: Span) -> &[u8] {
        let block = self.sealed.get(span.block.get() as usize - 1).map_or(&self.open, |block| block);
        &block[span.start as usize..][..span.len()]
    }

    /// Makes all that it holds so far free to share.
    pub fn seal(&mut self) {
        if self.open.capacity() > 0 {
            self.open.shrink_to_fit();
            self.sealed.push(Arc::new(std::mem::take(&mut self.open)));
        }
    }

    /// An arena that starts with the same bytes.
    pub fn share(&self) -> Self {
        let open = (self.open.capacity() > 0).then(|| Arc::new(self.open.clone()));
        Self { sealed: self.sealed.iter().cloned().chain(open).collect(), open: Vec::new() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spans_hold_across_blocks_and_in_a_shared_arena_that_grows() {
        let texts = Vec::from_iter([0, 5, BLOCK - 5, 0, 1, 2 * BLOCK, 0].into_iter().zip(1..).map(|(length, byte)| vec![byte; length]));
        let mut arena = Arena::default();
        let spans = Vec::from_iter(texts.iter().map(|text| arena.keep(text)));
        let mut shared = arena.share();
        let (ours, theirs) = (arena.keep(b"ours"), shared.keep(b"theirs"));
        arena.seal();
        for (span, text) in spans.into_iter().zip(&texts) {
            assert!(arena.get(span) == text && shared.get(span) == text);
        }
        assert_eq!((arena.get(ours), shared.get(theirs.tail(4))), (&b"ours"[..], &b"eirs"[..]));
    }
}
