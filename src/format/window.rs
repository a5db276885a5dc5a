//! A text source as UTF-8, seen through a window that slides forward and knows its line.

use std::io::{self, BufRead, BufReader, Read};

use encoding_rs::{Decoder, DecoderResult, Encoding, UTF_8};

use super::{
    lines::{count_lines, line_end},
    reader::Reader,
};
use crate::{error::Result, source::Input};

/// Room for a transcoder's longest character.
const LEAST_STEP: usize = 16;
/// Enough for reads that are worth their call. A fuzzer's input is short, and must end the view in
/// many places.
const STEP: usize = if cfg!(fuzzing) { LEAST_STEP } else { 128 << 10 };

pub(super) struct Window<'a> {
    input: &'a Input,
    reader: Box<dyn Read + 'a>,
    buffer: Vec<u8>,
    /// By how much the buffer grows.
    step: usize,
    start: usize,
    end: usize,
    /// Whether the view reaches the source's end.
    pub at_end: bool,
    /// The line of the first byte in view, from 1.
    pub line: u64,
    /// The offset of the first byte in view, within the decoded text.
    pub offset: u64,
}

impl<'a> Window<'a> {
    pub fn open(source: &Reader<'a>, progress: &'a dyn Fn(u64)) -> Result<Self> {
        let input = source.input;
        let mut start = Vec::new();
        let mut bytes = input.stream(source.stop, progress)?;
        bytes
            .by_ref()
            .take(3)
            .read_to_end(&mut start)
            .map_err(|cause| input.failure(cause))?;
        if start.is_empty() {
            return Err(source.has_no_bytes());
        }
        let stated = source.options.encoding.unwrap_or(UTF_8);
        let (encoding, bom_length) = Encoding::for_bom(&start).unwrap_or((stated, 0));
        let bytes = io::Cursor::new(start.split_off(bom_length)).chain(bytes);
        let reader: Box<dyn Read> = if encoding == UTF_8 {
            Box::new(bytes)
        } else {
            Box::new(Transcoder {
                bytes: BufReader::new(bytes),
                decoder: Some(encoding.new_decoder_without_bom_handling()),
            })
        };
        Ok(Self {
            input,
            reader,
            buffer: Vec::new(),
            // Clearing a whole step would take longer than reading a small input.
            step: match input.compression {
                None => (input.size as usize).saturating_add(LEAST_STEP).min(STEP),
                Some(_) => STEP,
            },
            start: 0,
            end: 0,
            at_end: false,
            line: 1,
            offset: 0,
        })
    }

    pub fn view(&self) -> &[u8] {
        &self.buffer[self.start..self.end]
    }

    /// Brings at least `wanted` bytes into view, or all that are left.
    pub fn fill(&mut self, wanted: usize) -> Result<()> {
        let step = self.step;
        if self.view().len() >= wanted || self.at_end {
            return Ok(());
        }
        self.buffer.copy_within(self.start..self.end, 0);
        self.end -= self.start;
        self.start = 0;
        if self.buffer.len() > 4 * (wanted + step) {
            self.buffer.truncate(wanted + step);
            self.buffer.shrink_to_fit();
        }
        while self.end < wanted && !self.at_end {
            if self.buffer.len() < self.end + step {
                self.buffer.resize(self.end + step, 0);
            }
            let room = self.buffer.len().min(wanted + step);
            let count = self
                .reader
                .read(&mut self.buffer[self.end..room])
                .map_err(|cause| self.input.failure(cause))?;
            self.end += count;
            self.at_end = count == 0;
        }
        Ok(())
    }

    /// Brings more into view for a record that is still incomplete, or refuses one past the limit.
    pub fn grow(&mut self, source: &Reader) -> Result<()> {
        self.grow_beside(0, source)
    }

    /// As [`Window::grow`], where the last `held_back` bytes in view do not count as the record's.
    pub fn grow_beside(&mut self, held_back: usize, source: &Reader) -> Result<()> {
        let limits = &source.options.limits;
        let seen = self.view().len().saturating_sub(held_back);
        if seen > limits.record.saturating_add(2) {
            return Err(limits.record_too_large(&self.input.name, self.line));
        }
        self.fill((seen + seen / 2 + 1).min(limits.record + 3) + held_back)
    }

    /// Moves past `length` bytes that hold `lines` line ends.
    pub fn advance(&mut self, length: usize, lines: u64) {
        self.start += length;
        self.line += lines;
        self.offset += length as u64;
    }

    pub fn skip(&mut self, length: usize) {
        self.advance(length, count_lines(&self.view()[..length]));
    }

    /// Moves on to `offset`, or to the end, and gives the last byte that was passed.
    pub fn skip_to(&mut self, offset: u64) -> Result<Option<u8>> {
        let mut last = None;
        while self.offset < offset && !(self.at_end && self.view().is_empty()) {
            self.fill(2)?;
            let view = self.view();
            // A CR at the end of the view may be half of a CRLF.
            let whole = view.len() - usize::from(view.ends_with(b"\r") && !self.at_end);
            let length = (offset - self.offset).min(whole as u64) as usize;
            last = view[..length].last().copied().or(last);
            self.skip(length);
        }
        Ok(last)
    }

    /// The length of the first line with its end, once all of it is in view.
    pub fn first_line(&mut self, source: &Reader) -> Result<usize> {
        loop {
            match line_end(self.view(), 0) {
                Some(end) if end < self.view().len() => return Ok(end),
                _ if self.at_end => return Ok(self.view().len()),
                _ => self.grow(source)?,
            }
        }
    }
}

/// Turns another encoding into UTF-8. Bytes that do not decode become 0xff, which is never UTF-8,
/// so that the chunk's check names their line. `encoding_rs_io` would replace them silently.
struct Transcoder<R> {
    bytes: R,
    decoder: Option<Decoder>,
}

impl<R: BufRead> Read for Transcoder<R> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let Some(room) = out.len().checked_sub(1) else {
            return Ok(0);
        };
        while let Some(decoder) = &mut self.decoder {
            let bytes = self.bytes.fill_buf()?;
            let last = bytes.is_empty();
            let (outcome, read, written) =
                decoder.decode_to_utf8_without_replacement(bytes, &mut out[..room], last);
            self.bytes.consume(read);
            match outcome {
                DecoderResult::Malformed(..) => {
                    out[written] = 0xff;
                    return Ok(written + 1);
                }
                DecoderResult::InputEmpty if last => self.decoder = None,
                DecoderResult::InputEmpty | DecoderResult::OutputFull => {}
            }
            if written > 0 {
                return Ok(written);
            }
        }
        Ok(0)
    }
}
