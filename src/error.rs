//! The one error type. A message says where, what, and what to do, and never shows a secret.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::phrase::{Phrase, Spelling, phrase};

/// A result whose error is weirgate's [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong, coarsely enough to decide on a retry.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
#[non_exhaustive]
pub enum ErrorKind {
    /// The options are wrong or contradict each other.
    Usage,
    /// A source cannot be read as its format.
    Malformed,
    /// A row cannot be stored as it is.
    BadRow,
    /// The input is past a stated limit.
    Limit,
    /// The source's columns and the table's do not go together.
    Schema,
    /// The table exists, and the mode forbids that.
    AlreadyExists,
    /// A source, table or job does not exist.
    NotFound,
    /// The caller may not do this.
    Denied,
    /// The key was used for another import.
    KeyConflict,
    /// A source could not be reached, or changed while it was read.
    SourceUnavailable,
    /// The store could not be reached, or was lost before the commit.
    StoreUnavailable,
    /// The store refused a statement.
    StoreRefused,
    /// Another writer got in the way; nothing was stored.
    Conflict,
    /// The commit was sent, and its outcome could not be learnt. Retry with the same key.
    CommitUnknown,
    /// A local file could not be written.
    Disk,
    /// The import was stopped, and rolled back.
    Cancelled,
    /// A server has too much work waiting.
    Busy,
    /// A server cannot be reached, is stopping, or has lost its ledger.
    ServerUnavailable,
    /// A job is past the point at which this can be done.
    WrongState,
    /// A fault in weirgate.
    Internal,
}

impl ErrorKind {
    /// Whether the same request may succeed later.
    pub fn is_retryable(self) -> bool {
        use ErrorKind::*;
        matches!(
            self,
            SourceUnavailable
                | StoreUnavailable
                | ServerUnavailable
                | Busy
                | Conflict
                | CommitUnknown
                | Cancelled
        )
    }
}

impl fmt::Display for ErrorKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// A stored value that its column's logical type cannot hold, for a reader with its own remedy.
#[derive(Debug, Clone)]
pub(crate) struct UnreadableValue {
    pub column: String,
    pub fault: String,
}

/// Why an operation failed.
#[derive(Debug, Clone, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    kind: ErrorKind,
    message: Phrase,
    bad_row: Option<Box<BadRow>>,

    /// A conflict that has stored nothing, and that a new plan may avoid.
    is_stale: bool,
    /// The import has stored nothing, and has left its stream for the caller to spool.
    needs_spool: bool,
    unreadable: Option<Box<UnreadableValue>>,
    /// Where a store says so: which of the rows in one statement it refused, from 0.
    refused_row: Option<u32>,
}

impl Error {
    /// An error of `kind`, such as a caller's stream of batches yields when its producer fails.
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self::phrased(kind, message.into().into())
    }

    pub(crate) fn phrased(kind: ErrorKind, message: Phrase) -> Self {
        Self {
            kind,
            message,
            bad_row: None,
            is_stale: false,
            needs_spool: false,
            unreadable: None,
            refused_row: None,
        }
    }

    /// The message, with options as the caller writes them. `Display` gives flags.
    pub(crate) fn spelt(&self, spelling: Spelling) -> String {
        self.message.spelt(spelling)
    }

    pub(crate) fn with_kind(self, kind: ErrorKind) -> Self {
        Self { kind, ..self }
    }

    /// The kind of failure.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// The row that failed the import, if one did.
    pub fn bad_row(&self) -> Option<&BadRow> {
        self.bad_row.as_deref()
    }

    pub(crate) fn for_row(kind: ErrorKind, row: BadRow, remedy: impl Into<Phrase>) -> Self {
        Self::phrased(kind, phrase!["{row}; ", remedy]).with_row(Some(row))
    }

    pub(crate) fn with_row(self, row: Option<BadRow>) -> Self {
        Self {
            bad_row: row.map(Box::new),
            ..self
        }
    }

    pub(crate) fn with_refused_row(self, refused_row: Option<u32>) -> Self {
        Self {
            refused_row,
            ..self
        }
    }

    pub(crate) fn refused_row(&self) -> Option<usize> {
        self.refused_row.map(|row| row as usize)
    }

    /// A conflict that has stored nothing, so that the import can be planned anew.
    pub(crate) fn stale(message: impl Into<String>) -> Self {
        Self {
            is_stale: true,
            ..Self::new(ErrorKind::Conflict, message)
        }
    }

    pub(crate) fn is_stale(&self) -> bool {
        self.is_stale
    }

    pub(crate) fn needs_spool() -> Self {
        Self {
            needs_spool: true,
            ..Self::new(ErrorKind::Conflict, "the stream must be spooled first")
        }
    }

    pub(crate) fn asks_for_spool(&self) -> bool {
        self.needs_spool
    }

    pub(crate) fn of_unreadable(self, value: UnreadableValue) -> Self {
        Self {
            unreadable: Some(Box::new(value)),
            ..self
        }
    }

    pub(crate) fn unreadable(&self) -> Option<&UnreadableValue> {
        self.unreadable.as_deref()
    }

    /// Makes a conflict final, since a part was committed that a new plan would store again.
    pub(crate) fn settled(self) -> Self {
        Self {
            is_stale: false,
            ..self
        }
    }

    pub(crate) fn cancelled() -> Self {
        Self::new(
            ErrorKind::Cancelled,
            "the import was cancelled and rolled back",
        )
    }

    pub(crate) fn within(mut self, place: impl Into<Phrase>) -> Self {
        self.message = phrase![place, ": ", self.message];
        self
    }

    pub(crate) fn noting(mut self, remark: impl Into<Phrase>) -> Self {
        self.message = phrase![self.message, "; ", remark];
        self
    }

    /// For a refusal by the store that cannot be laid on one row of the source.
    pub(crate) fn with_store_kind(mut self) -> Self {
        if self.kind == ErrorKind::BadRow {
            self.kind = ErrorKind::StoreRefused;
        }
        self
    }

    pub(crate) fn disk(what: impl fmt::Display, cause: impl fmt::Display) -> Self {
        Self::new(
            ErrorKind::Disk,
            format!("cannot write {what}: {cause}; check its folder, permissions and free space"),
        )
    }

    pub(crate) fn internal(cause: impl fmt::Display) -> Self {
        Self::new(
            ErrorKind::Internal,
            format!("internal error: {cause}; please report it"),
        )
    }

    pub(crate) fn panicked(payload: &(dyn std::any::Any + Send)) -> Self {
        Self::internal(panic_message(payload))
    }
}

impl From<Error> for Phrase {
    fn from(error: Error) -> Self {
        error.message
    }
}

impl From<&Error> for Phrase {
    fn from(error: &Error) -> Self {
        error.message.clone()
    }
}

impl From<arrow::error::ArrowError> for Error {
    fn from(cause: arrow::error::ArrowError) -> Self {
        Self::internal(cause)
    }
}

impl From<tokio::task::JoinError> for Error {
    fn from(cause: tokio::task::JoinError) -> Self {
        cause
            .try_into_panic()
            .map_or_else(|_| Self::cancelled(), |payload| Self::panicked(&*payload))
    }
}

/// Builds an [`Error`] from a kind's name and a format string, or the parts of a [`phrase!`] in
/// square brackets.
macro_rules! error {
    ($kind:ident, [$($part:tt)+] $(,)?) => {
        $crate::error::Error::phrased($crate::error::ErrorKind::$kind, $crate::phrase::phrase![$($part)+])
    };
    ($kind:ident, $($message:tt)+) => {
        $crate::error::Error::new($crate::error::ErrorKind::$kind, format!($($message)+))
    };
}

/// Returns early with an [`Error`].
macro_rules! fail {
    ($($error:tt)+) => {
        return Err($crate::error::error!($($error)+))
    };
}

pub(crate) use {error, fail};

/// A row that could not be stored.
///
/// Shown as: `orders.csv:812: "1.5" in column "qty" is not int64`
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct BadRow {
    /// The file, object, sheet or stream, with secrets masked.
    pub source: String,
    /// The line where the row starts, from 1. In a source without lines, the row's number.
    pub line: u64,
    /// The table that it was meant for.
    pub table: String,
    /// The column at fault, if a single one is.
    pub column: Option<String>,
    /// The value at fault, shortened if long.
    pub value: Option<String>,
    /// What is wrong.
    pub reason: String,
    /// The row as it stood in the source. Reports shorten it; a rejects file does not.
    pub raw: String,
}

impl BadRow {
    /// What is wrong, without the place.
    pub(crate) fn fault(&self) -> String {
        let subject = match (&self.value, &self.column) {
            (Some(value), Some(column)) => format!("{value:?} in column {column:?} "),
            (None, Some(column)) => format!("column {column:?} "),
            (Some(value), None) => format!("at {value:?}, "),
            (None, None) => String::new(),
        };
        subject + &self.reason
    }
}

impl fmt::Display for BadRow {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}: {}", self.source, self.line, self.fault())
    }
}

/// The innermost of a library's nested errors, which says the most.
pub(crate) fn root_cause<'a>(
    cause: &'a (dyn std::error::Error + 'static),
) -> &'a (dyn std::error::Error + 'static) {
    cause.source().map_or(cause, root_cause)
}

/// The start of a value, short enough for a message.
pub(crate) fn excerpt(text: &[u8], limit: usize) -> String {
    let head = String::from_utf8_lossy(&text[..text.len().min(limit)]);
    if text.len() <= limit {
        head.into_owned()
    } else {
        format!("{}…", head.trim_end_matches('\u{fffd}'))
    }
}

/// Names in quotes, for a message. A long list is cut short.
pub(crate) fn listed<S: AsRef<str>>(names: impl IntoIterator<Item = S>) -> String {
    const SHOWN: usize = 20;
    let mut names = names.into_iter();
    let shown: Vec<String> = names
        .by_ref()
        .take(SHOWN)
        .map(|name| format!("{:?}", name.as_ref()))
        .collect();
    match names.count() {
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}

/// The end of a message that refuses what a later release has stored.
pub(crate) fn newer_format(found: impl fmt::Display, known: impl fmt::Display) -> String {
    format!("format version {found}, and this weirgate reads up to {known}; upgrade weirgate")
}

thread_local! {
    static CONTAINING: std::cell::Cell<bool> = const { std::cell::Cell::new(false) };
}

/// Runs a library's decoder, which may panic on damaged input, and gives the panic's message as an
/// error.
pub(crate) fn contain_panic<T>(decode: impl FnOnce() -> T) -> Result<T, String> {
    let outer = CONTAINING.replace(true);
    let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(decode));
    CONTAINING.set(outer);
    outcome.map_err(|payload| panic_message(&*payload).to_owned())
}

/// Keeps from the process's panic hook those panics that are about to be reported as bad input.
pub(crate) fn hide_contained_panics() {
    let hook = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        if !CONTAINING.get() {
            hook(panic);
        }
    }));
}

fn panic_message(payload: &(dyn std::any::Any + Send)) -> &str {
    payload
        .downcast_ref::<String>()
        .map(String::as_str)
        .or_else(|| payload.downcast_ref::<&str>().copied())
        .unwrap_or("a panic")
}
