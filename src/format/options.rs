//! The reading options of an import, checked once. They are all that a reader knows of the import.

use std::collections::HashSet;

use encoding_rs::Encoding;

use crate::{
    error::{Error, Result, error, fail},
    phrase::option,
    spec::{Assignment, ImportSpec, Nested, Size},
};

/// Offsets within a chunk are 32 bits, and unescaping can double a record.
const LARGEST_RECORD: usize = 1 << 30;
/// The JSON scanner recurses, and must stay within a worker's stack.
const DEEPEST: usize = 1000;

#[derive(Debug, Clone, Copy)]
pub(crate) struct Limits {
    /// The bytes of one record.
    pub record: usize,
    pub columns: usize,
    /// How deep values may nest.
    pub depth: usize,
    /// The bytes of memory for a part of a file that must be held whole.
    pub inflated: usize,
}

impl Limits {
    pub fn new(spec: &ImportSpec) -> Result<Self> {
        let limits = Self {
            record: spec.max_record_size.map_or(128 << 20, Size::bytes),
            columns: spec.max_columns.unwrap_or(2000),
            depth: spec.max_depth.unwrap_or(128),
            inflated: spec.max_inflated_size.map_or(512 << 20, Size::bytes),
        };
        if limits.record > LARGEST_RECORD || limits.depth > DEEPEST {
            fail!(
                Usage,
                [
                    option("max_record_size"),
                    " is at most 1GiB, and ",
                    option("max_depth"),
                    " at most {DEEPEST}"
                ]
            );
        }
        Ok(limits)
    }

    pub fn record_too_large(&self, source: &str, line: u64) -> Error {
        let limit = Size(self.record as u64);
        error!(
            Limit,
            [
                "{source}:{line}: the record is larger than {limit}; ",
                "look for a quote that never closes, or raise ",
                option("max_record_size")
            ]
        )
    }

    pub fn check_columns(&self, source: &str, columns: usize) -> Result<()> {
        let limit = self.columns;
        if columns > limit {
            fail!(
                Limit,
                [
                    "{source}: {columns} columns are more than {limit}; raise ",
                    option("max_columns")
                ]
            );
        }
        Ok(())
    }

    pub fn check_inflated(&self, source: &str, what: &str, bytes: u64) -> Result<()> {
        if bytes > self.inflated as u64 {
            let limit = Size(self.inflated as u64);
            fail!(
                Limit,
                [
                    "{source}: {what} would take more than {limit} of memory; raise ",
                    option("max_inflated_size")
                ]
            );
        }
        Ok(())
    }
}

/// Which sheets of a workbook to read.
#[derive(Debug, Clone)]
pub(crate) enum Sheets {
    FirstWithData,
    One(String),
    All,
    /// Each sheet goes into a table of its own, in this order.
    Named(Vec<String>),
}

/// Which lists of a nested document become tables.
#[derive(Debug, Clone)]
pub(crate) enum ChildLists {
    /// For each child table, the dotted paths of the lists that lead to it.
    Declared(Vec<Vec<String>>),
    All,
}

#[derive(Debug, Clone)]
pub(crate) struct ReadOptions {
    pub delimiter: Option<u8>,
    pub quote: Option<u8>,
    pub is_quote_stated: bool,
    pub is_format_stated: bool,
    pub escape: Option<u8>,
    pub encoding: Option<&'static Encoding>,
    pub skip_rows: Option<u64>,
    pub skip_footer: Option<usize>,
    pub header: Option<bool>,
    pub keep_empty_strings: bool,
    /// The dotted path of the records in a JSON document, or `root`.
    pub records: Option<String>,
    pub sheets: Sheets,
    /// Whether the members of nested objects become columns.
    pub flatten: bool,
    pub child_lists: ChildLists,
    /// Each column's old name, and its new one.
    pub aliases: Vec<Assignment>,
    /// If only some columns are used, their names in lower case.
    pub wanted: Option<HashSet<String>>,
    /// The dotted paths of the objects that are known to be stored as `json`.
    pub whole: HashSet<String>,
    /// Batches are changes, with [marks](super::batches::marks) and no key twice. No option sets it.
    pub has_marks: bool,
    pub limits: Limits,
}

impl ReadOptions {
    pub fn new(
        spec: &ImportSpec,
        sheets: Sheets,
        child_lists: ChildLists,
        wanted: Option<HashSet<String>>,
    ) -> Result<Self> {
        let quote = match spec.quote.as_deref() {
            None => Some("\""),
            Some("" | "none") => None,
            stated => stated,
        };
        let mut options = Self {
            delimiter: parse_sign("delimiter", spec.delimiter.as_deref())?,
            quote: parse_sign("quote", quote)?,
            is_quote_stated: spec.quote.is_some(),
            is_format_stated: spec.format.is_some(),
            escape: parse_sign("escape", spec.escape.as_deref())?,
            encoding: spec.encoding.as_deref().map(find_encoding).transpose()?,
            skip_rows: spec.skip_rows,
            skip_footer: spec.skip_footer,
            header: spec.has_header(),
            keep_empty_strings: spec.keep_empty_strings,
            records: spec.records.clone(),
            sheets,
            flatten: spec.nested != Nested::Json,
            child_lists,
            aliases: spec.alias.clone(),
            wanted,
            has_marks: false,
            whole: HashSet::new(),
            limits: Limits::new(spec)?,
        };
        if options.delimiter.is_some()
            && [options.quote, options.escape].contains(&options.delimiter)
        {
            fail!(
                Usage,
                [
                    option("delimiter"),
                    " must differ from ",
                    option("quote"),
                    " and ",
                    option("escape")
                ]
            );
        }
        // A quote that escapes a quote is the doubling that is always understood.
        if options.escape == options.quote {
            options.escape = None;
        }
        Ok(options)
    }
}

fn find_encoding(label: &str) -> Result<&'static Encoding> {
    // Python and iconv spell some names in ways that the web's list lacks.
    let spellings = [
        label.to_owned(),
        label.replace('_', "-"),
        label.replace(['-', '_'], ""),
        label.to_ascii_lowercase().replace("-sig", ""),
    ];
    for spelling in spellings {
        if let Some(encoding) = Encoding::for_label_no_replacement(spelling.as_bytes()) {
            return Ok(encoding);
        }
    }
    fail!(
        Usage,
        [
            option("encoding"),
            " {label:?} is unknown; ",
            "use a name such as utf-8, utf-16le, windows-1252 or shift_jis"
        ]
    )
}

/// The character that the option `key` is set to.
fn parse_sign(key: &'static str, text: Option<&str>) -> Result<Option<u8>> {
    Ok(match text.map(str::as_bytes) {
        None => None,
        Some(b"tab" | b"\\t") => Some(b'\t'),
        Some(b"space") => Some(b' '),
        Some(&[sign]) if !matches!(sign, b'\n' | b'\r' | 0) => Some(sign),
        Some(_) => fail!(
            Usage,
            [option(key), " takes one ASCII character, or the word tab"]
        ),
    })
}
