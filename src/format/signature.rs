//! The format that a file's first bytes show, for the error when its name says another.

use super::reader::Reader;
use crate::{
    error::{Error, error},
    phrase::{Phrase, option, phrase},
    source::Compression,
};

/// Enough bytes for every signature, and for the spaces before one.
pub(super) const LENGTH: u64 = 256;

/// What a file that starts with `start` looks like, and what to do about it.
fn describe(start: &[u8]) -> Option<Phrase> {
    let pass = |format| phrase!["pass ", option("format").set_to(format)];
    let unread = |what| phrase![what, ", which no ", option("format"), " reads"];
    let text = start.strip_prefix("\u{feff}".as_bytes()).unwrap_or(start);
    Some(match text.trim_ascii_start() {
        [b'P', b'A', b'R', b'1', ..] => phrase!["Parquet; ", pass("parquet")],
        [b'A', b'R', b'R', b'O', b'W', b'1', ..] | [0xff, 0xff, 0xff, 0xff, ..] => {
            phrase!["Arrow; ", pass("arrow")]
        }
        [b'P', b'K', 3, 4, ..] => {
            phrase![
                "a workbook or a zip archive; ",
                pass("xlsx"),
                ", or give it the suffix .zip"
            ]
        }
        [0xd0, 0xcf, 0x11, 0xe0, ..] => phrase!["an XLS workbook; ", pass("xls")],
        [b'F', b'E', b'A', b'1', ..] => {
            phrase![unread("Feather of version 1"), "; save it as version 2"]
        }
        [b'{' | b'[', ..] => phrase!["JSON; ", pass("json")],
        [b'<', ..] => phrase![unread("HTML or XML"), "; check whatever downloaded it"],
        text if text.starts_with(b"version https://git-lfs") => {
            phrase![unread("a Git LFS pointer"), "; run git lfs pull"]
        }
        _ if Compression::of_magic(start).is_some() => phrase![
            "compressed data, which ",
            option("format"),
            " does not undo; add its compression's suffix, such as .gz"
        ],
        _ => return None,
    })
}

pub(super) fn is_known(start: &[u8]) -> bool {
    describe(start).is_some()
}

impl Reader<'_> {
    /// The error for a file that starts with `start`, as no file of `format` does.
    pub(super) fn misnamed(&self, format: &str, start: &[u8]) -> Error {
        let name = &self.input.name;
        match describe(start) {
            Some(_) if self.input.is_body && Compression::of_magic(start).is_some() => error!(
                Malformed,
                "{name}: it is not {format}, but looks like compressed data; name its compression \
                 in the header Content-Encoding"
            ),
            Some(other) => error!(
                Malformed,
                ["{name}: it is not {format}, but looks like ", other]
            ),
            None => error!(
                Malformed,
                [
                    "{name}: it is not {format}; name its format with ",
                    option("format"),
                    ", such as ",
                    option("format").set_to("csv")
                ]
            ),
        }
    }
}
