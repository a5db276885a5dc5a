//! The CSV state machine. Vector compares find the few bytes that matter, and the machine steps
//! only on those.
//!
//! Cutting chunks, sampling the head and reading cells all run this one machine, so they cannot
//! disagree on a row's end. Ready-made tokenisers lack what weirgate needs: CR as a line end, a
//! plain quote within a cell, and faults that name a row.

use std::ops::ControlFlow;

use fearless_simd::{Level, dispatch, prelude::*, u8x64};

use crate::phrase::{Phrase, option, phrase};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct CsvDialect {
    pub delimiter: u8,
    pub quote: Option<u8>,
    pub escape: Option<u8>,
}

impl CsvDialect {
    /// Whether an escape makes `byte` plain. Before any other byte, except a control character's
    /// letter, the escape is itself plain, as in `\N` and `C:\data`.
    fn can_be_escaped(&self, byte: u8) -> bool {
        matches!(byte, b'\n' | b'\r')
            || [Some(self.delimiter), self.quote, self.escape].contains(&Some(byte))
    }

    /// What a letter stands for after a backslash, in a database's dump.
    fn control_character(&self, letter: u8) -> Option<u8> {
        let character = match letter {
            b'n' => b'\n',
            b't' => b'\t',
            b'r' => b'\r',
            _ => return None,
        };
        (self.escape == Some(b'\\') && !self.can_be_escaped(letter)).then_some(character)
    }

    /// Appends a cell's text without its escapes and doubled quotes.
    pub fn unescape(&self, written: &[u8], quoted: bool, out: &mut Vec<u8>) {
        let quote = if quoted { self.quote } else { None };
        let Some(either) = quote.or(self.escape) else {
            return out.extend_from_slice(written);
        };
        let mut rest = written;
        while let Some(at) = memchr::memchr2(either, self.escape.unwrap_or(either), rest)
            && let Some(&next) = rest.get(at + 1)
        {
            let sign = Some(rest[at]);
            let control = if sign == self.escape {
                self.control_character(next)
            } else {
                None
            };
            let drops_sign = sign == quote || control.is_some() || self.can_be_escaped(next);
            out.extend_from_slice(&rest[..at + usize::from(!drops_sign)]);
            out.push(control.unwrap_or(next));
            rest = &rest[at + 2..];
        }
        out.extend_from_slice(rest);
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum RowFault {
    /// The quote at this offset never closes.
    Unclosed(usize),
    TextAfterQuote,
}

impl RowFault {
    pub fn reason(self, inner_lines: u64) -> Phrase {
        match self {
            Self::Unclosed(_) => {
                phrase!["a quote never closes (", option("quote"), " sets the sign)"]
            }
            Self::TextAfterQuote if inner_lines == 0 => phrase![
                "text follows a closing quote (",
                option("quote"),
                " and ",
                option("escape"),
                " serve other dialects)"
            ],
            Self::TextAfterQuote => phrase![
                "text follows a quote that closes {inner_lines} line(s) later, ",
                "and all these lines count as one row"
            ],
        }
    }
}

/// Whether more of the source may follow a text.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum TextEnd {
    /// The text's last row ends with the text.
    Complete,
    /// The text's last row may go on, and so is left out.
    Partial,
}

/// Where a row lies in the text.
#[derive(Debug, Clone, Copy)]
pub(crate) struct RowSpan {
    pub start: usize,
    /// Before its line end.
    pub end: usize,
    /// After its line end; the same as `end` if it has none.
    pub next: usize,
    pub cells: usize,
    /// From 0, within the text.
    pub line: u64,
    /// Line ends within its cells.
    pub inner_lines: u64,
    pub fault: Option<RowFault>,
}

pub(crate) trait RowSink {
    /// A sink that needs only rows sets this to false, which is faster.
    const WANTS_CELLS: bool = true;

    /// A cell's span, without its quotes.
    fn cell(&mut self, _index: usize, _start: usize, _end: usize, _quoted: bool, _escaped: bool) {}

    /// Called after the row's cells.
    fn row(&mut self, row: RowSpan) -> ControlFlow<()>;
}

/// Gives the offset of every byte that is one of `signs`, in order.
struct SignFinder<'a, V: Simd, const N: usize> {
    simd: V,
    text: &'a [u8],
    signs: [u8; N],
    /// The offset of the 64 bytes that were compared last.
    block: usize,
    /// One bit for each sign in the block that is yet to be given.
    bits: u64,
}

impl<'a, V: Simd, const N: usize> SignFinder<'a, V, N> {
    #[inline(always)]
    fn new(simd: V, text: &'a [u8], signs: [u8; N]) -> Self {
        Self {
            simd,
            text,
            signs,
            block: 0usize.wrapping_sub(64),
            bits: 0,
        }
    }

    #[inline(always)]
    fn mask(&self, block: &[u8; 64]) -> u64 {
        let bytes = u8x64::from_slice(self.simd, block);
        let mut found = bytes.simd_eq(self.signs[0]);
        for sign in &self.signs[1..] {
            found |= bytes.simd_eq(*sign);
        }
        found.to_bitmask()
    }

    #[inline(always)]
    fn next(&mut self) -> Option<usize> {
        while self.bits == 0 {
            self.block = self.block.wrapping_add(64);
            let rest = self
                .text
                .get(self.block..)
                .filter(|rest| !rest.is_empty())?;
            self.bits = match rest.first_chunk() {
                Some(block) => self.mask(block),
                None => {
                    let mut padded = [0; 64];
                    padded[..rest.len()].copy_from_slice(rest);
                    self.mask(&padded) & ((1 << rest.len()) - 1)
                }
            };
        }
        let at = self.block + self.bits.trailing_zeros() as usize;
        self.bits &= self.bits - 1;
        Some(at)
    }
}

/// Gives the rows of `text`, which must start with a row, to `sink`.
pub(crate) fn tokenise<S: RowSink>(text: &[u8], dialect: &CsvDialect, end: TextEnd, sink: &mut S) {
    tokenise_with(Level::new(), text, dialect, end, sink);
}

/// `level` names the vector instructions. [`Level::new`] finds the best that this processor has.
fn tokenise_with<S: RowSink>(
    level: Level,
    text: &[u8],
    dialect: &CsvDialect,
    end: TextEnd,
    sink: &mut S,
) {
    let complete = end == TextEnd::Complete;
    let quote = dialect.quote.unwrap_or(b'\n');
    let delimiter = dialect.delimiter;
    match dialect.escape {
        None if S::WANTS_CELLS => {
            let signs = [b'\n', b'\r', quote, delimiter];
            dispatch!(level, simd => run(simd, text, dialect, complete, sink, signs))
        }
        None => {
            let signs = [b'\n', b'\r', quote];
            dispatch!(level, simd => run(simd, text, dialect, complete, sink, signs))
        }
        Some(escape) => {
            let signs = [b'\n', b'\r', quote, delimiter, escape];
            dispatch!(level, simd => run(simd, text, dialect, complete, sink, signs))
        }
    }
}

/// The machine itself, in one function so that its state stays in registers. `signs` holds the two
/// line ends and the quote, then the delimiter if `N > 3`, and the escape if `N > 4`.
#[inline(always)]
fn run<V: Simd, S: RowSink, const N: usize>(
    simd: V,
    text: &[u8],
    dialect: &CsvDialect,
    complete: bool,
    sink: &mut S,
    signs: [u8; N],
) {
    // What a sign means can depend on the next byte, so the last byte of a partial text is only
    // looked ahead to.
    let visible = if complete {
        text
    } else {
        &text[..text.len().saturating_sub(1)]
    };
    let mut finder = SignFinder::new(simd, visible, signs);
    let mut row = RowSpan {
        start: 0,
        end: 0,
        next: 0,
        cells: 0,
        line: 0,
        inner_lines: 0,
        fault: None,
    };
    // The current cell: where it starts, where its quote closed, and whether it needs unescaping.
    let mut start = 0;
    let mut closed = None;
    let mut escaped = false;
    let delimiter = dialect.delimiter;
    let sees_delimiters = N > 3;
    let ends_line =
        |at: usize| text[at] == b'\n' || (text[at] == b'\r' && text.get(at + 1) != Some(&b'\n'));
    let escapes = |at: usize| {
        N > 4
            && Some(text[at]) == dialect.escape
            && text
                .get(at + 1)
                .is_some_and(|next| dialect.can_be_escaped(*next))
    };
    let escapes_letter = |at: usize| {
        N > 4
            && Some(text[at]) == dialect.escape
            && text
                .get(at + 1)
                .is_some_and(|next| dialect.control_character(*next).is_some())
    };

    macro_rules! end_cell {
        ($end:expr) => {
            if S::WANTS_CELLS {
                match closed.take() {
                    None => sink.cell(row.cells, start, $end, false, escaped),
                    Some(close)
                        if close + 1 == $end
                            || without_end_spaces(&text[close + 1..$end]).is_empty() =>
                    {
                        sink.cell(row.cells, start + 1, close, true, escaped)
                    }
                    Some(_) => row.fault = Some(RowFault::TextAfterQuote),
                }
                row.cells += 1;
            }
        };
    }

    while let Some(at) = finder.next() {
        let byte = text[at];
        if sees_delimiters && byte == delimiter {
            end_cell!(at);
            start = at + 1;
            escaped = false;
        } else if byte == b'\n' || byte == b'\r' {
            end_cell!(at);
            let is_crlf = !ends_line(at);
            if is_crlf {
                finder.next();
            }
            start = at + 1 + usize::from(is_crlf);
            escaped = false;
            let ended = RowSpan {
                end: at,
                next: start,
                ..row
            };
            if sink.row(ended).is_break() {
                return;
            }
            row = RowSpan {
                start,
                cells: 0,
                line: row.line + row.inner_lines + 1,
                inner_lines: 0,
                fault: None,
                ..row
            };
        } else if escapes(at) {
            row.inner_lines += u64::from(ends_line(at + 1));
            escaped = true;
            finder.next();
        } else if escapes_letter(at) {
            escaped = true;
        } else if Some(byte) == dialect.quote
            && (at == start
                || opens_cell(&text[start..at], (!sees_delimiters).then_some(delimiter)))
        {
            start = at;
            closed = loop {
                let Some(inner) = finder.next() else {
                    row.fault = Some(RowFault::Unclosed(at));
                    break None;
                };
                if text[inner] == byte && text.get(inner + 1) != Some(&byte) {
                    break Some(inner);
                } else if text[inner] == byte || escapes(inner) {
                    row.inner_lines += u64::from(ends_line(inner + 1));
                    escaped = true;
                    finder.next();
                } else {
                    escaped |= escapes_letter(inner);
                    row.inner_lines += u64::from(ends_line(inner));
                }
            };
        }
    }
    if complete && row.start < text.len() {
        end_cell!(text.len());
        let _ = sink.row(RowSpan {
            end: text.len(),
            next: text.len(),
            ..row
        });
    }
}

/// Whether only spaces stand between a cell's start and a quote. If the machine does not stop at
/// delimiters, `unseen_delimiter` is given, and `before` may start at an earlier cell.
#[inline(always)]
fn opens_cell(before: &[u8], unseen_delimiter: Option<u8>) -> bool {
    before.last().copied() == unseen_delimiter
        || without_end_spaces(before)
            .last()
            .is_none_or(|last| Some(*last) == unseen_delimiter)
}

fn without_end_spaces(text: &[u8]) -> &[u8] {
    let last = text.iter().rposition(|byte| *byte != b' ');
    &text[..last.map_or(0, |last| last + 1)]
}

#[cfg(test)]
mod tests {
    use super::*;

    impl RowSink for Vec<String> {
        fn cell(&mut self, index: usize, start: usize, end: usize, quoted: bool, escaped: bool) {
            self.push(format!("{index} {start} {end} {quoted} {escaped}"));
        }

        fn row(&mut self, row: RowSpan) -> ControlFlow<()> {
            self.push(format!("{row:?}"));
            ControlFlow::Continue(())
        }
    }

    proptest::proptest! {
        #[test]
        fn vector_compares_find_the_signs_that_a_plain_search_does(text in r#"[aén ,,"\\\r\n\x00]{0,300}"#) {
            let (text, signs) = (text.as_bytes(), *b"\n\r\",\0");
            let expected = Vec::from_iter((0..text.len()).filter(|at| signs.contains(&text[*at])));
            for level in [Level::baseline(), Level::new()] {
                let found = dispatch!(level, simd => {
                    let mut finder = SignFinder::new(simd, text, signs);
                    Vec::from_iter(std::iter::from_fn(|| finder.next()))
                });
                proptest::prop_assert_eq!(&found, &expected);
            }
        }

        #[test]
        fn the_best_instructions_find_the_rows_that_the_least_do(
            text in r#"[aén ,,"\\\r\n]{0,300}"#,
            has_escape: bool,
            complete: bool,
        ) {
            let escape = has_escape.then_some(b'\\');
            let dialect = CsvDialect { delimiter: b',', quote: Some(b'"'), escape };
            let end = if complete { TextEnd::Complete } else { TextEnd::Partial };
            let found_with = |level| {
                let mut found = Vec::<String>::new();
                tokenise_with(level, text.as_bytes(), &dialect, end, &mut found);
                found
            };
            proptest::prop_assert_eq!(found_with(Level::new()), found_with(Level::baseline()));
        }
    }
}
