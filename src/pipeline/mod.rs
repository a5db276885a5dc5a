//! The four actors, their messages and their supervisor.
//!
//! ```text
//! source ═► inference ═► conversion ═► sink ─► one store transaction
//! ```
//!
//! Each actor is a struct with a `run` loop, and each arrow is a bounded channel. To follow an
//! import, start at [`supervisor`], which plans through [`preflight`] and loads through
//! [`attempt`].

mod attempt;
mod budget;
mod channel;
mod context;
mod conventions;
mod conversion;
mod converted;
mod cursor;
mod digest;
mod dry_run;
mod duplicates;
mod fingerprint;
mod in_memory;
mod inference;
mod key_hashes;
mod letters;
mod load;
mod marks;
mod notices;
mod outcome;
mod pass;
mod plan;
mod preflight;
mod preview;
mod provenance;
mod query;
mod rejects;
mod shaping;
mod sink;
mod small;
mod source;
mod stream;
mod supervisor;
mod tally;
mod typing;
mod workers;
mod write_plan;

#[cfg(test)]
mod tests;

pub(crate) use budget::Budget;
pub(crate) use context::Phase;
pub use context::Progress;
pub(crate) use context::{JobContext, JobOptions, Lease};
pub(crate) use cursor::{CursorMarks, CursorMove, HAS_CURSORS};
pub(crate) use dry_run::{DryRun, GraphRows};
pub(crate) use load::{BuildsGraph, Load, ReadsAgain, RowSource};
pub(crate) use outcome::{Imported, RefusedRow, RowBatch, RowOutcomes};
pub(crate) use preview::plan;
pub(crate) use query::Query;
pub(crate) use sink::process_user;
pub(crate) use small::{Prepared, Preparer, Recipe, SmallImport};
pub(crate) use stream::{BatchSpool, Incoming, Patience};
pub(crate) use supervisor::import;
pub(crate) use workers::WorkerPool;
