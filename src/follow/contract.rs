//! The [`Follow`] trait, and what passes between a source and the loop.

use std::collections::BTreeMap;

use arrow::array::RecordBatch;
use async_trait::async_trait;
use futures::future::BoxFuture;

use super::FollowContext;
use crate::{
    engine::ImportEntry,
    error::{Error, Result},
    phrase::Phrase,
    pipeline::RefusedRow,
    spec::PartitionReport,
    store::{CheckpointName, Position},
};

/// A source that goes on. Its records are ordered within each of its parts, which count from 0.
///
/// The loop calls `claim` and `resume`, and then `next` and `committed` in turn, with `revise`
/// between them whenever the store refuses a stretch. Any error drops the [`Reader`](Self::Reader).
/// If the error's kind is retryable, the loop starts again at `claim`: at once after `Cancelled`,
/// and otherwise after a pause.
///
/// The futures of `claim`, `resume`, `next` and `revise` are dropped when the loop is stopped or
/// the claim is revoked. Those of `committed` and `close` always run to their end, so they must not
/// wait without a limit.
#[async_trait]
pub(crate) trait Follow: Send {
    /// All that was read since the last `resume`. What must outlast a failure belongs in the source
    /// itself.
    type Reader: Send;

    /// Waits until this process may read, and says which checkpoints it will move.
    ///
    /// The loop then evicts any former owner from the store. A claim only saves work: if two
    /// processes hold one, the compare-and-set of the checkpoint still lets only one of them store
    /// each record.
    async fn claim(&mut self, context: &FollowContext) -> Result<SourceClaim>;

    /// Starts right after what the store holds, and trusts nothing that the source remembers over
    /// that. `stored` is in the order of the claim's checkpoints.
    async fn resume(
        &mut self,
        stored: &[StoredCheckpoint],
        context: &FollowContext,
    ) -> Result<Self::Reader>;

    /// Waits for the records that follow the last stretch, cut only where a commit may fall. None
    /// ends the run.
    async fn next(
        &mut self,
        reader: &mut Self::Reader,
        context: &FollowContext,
    ) -> Result<Option<Stretch>>;

    /// Gives the last stretch again, changed so that the store may take it. None of its rows were
    /// stored.
    ///
    /// Each call must change the stretch or fail, since the loop calls it for as long as the store
    /// refuses.
    async fn revise(
        &mut self,
        reader: &mut Self::Reader,
        refusal: StretchRefusal,
        context: &FollowContext,
    ) -> Result<Stretch>;

    /// The last stretch is durable. Only now may the source acknowledge its records, or let go of
    /// them.
    ///
    /// A stretch may be stored without this call, as when the reply to its commit is lost. `resume`
    /// then shows it.
    async fn committed(
        &mut self,
        reader: &mut Self::Reader,
        outcome: CheckpointOutcome,
        context: &FollowContext,
    ) -> Result<()>;

    /// Gives up the claim. It is called once, however the run ends, after the reader is dropped.
    async fn close(&mut self) {}
}

/// A position for each part of a source.
pub(crate) type PartPositions = BTreeMap<i32, Position>;

/// A process's right to read a source.
pub(crate) struct SourceClaim {
    /// Usually one. A source that fills several tables needs one for each where tables commit one
    /// by one.
    pub checkpoints: Vec<ClaimedCheckpoint>,
    /// Ends when the right is lost. The loop then rolls back what is not committing yet, and claims
    /// again.
    pub revoked: BoxFuture<'static, ()>,
}

pub(crate) struct ClaimedCheckpoint {
    /// Its table is [resolved](FollowContext::resolve).
    pub name: CheckpointName,
    /// All the parts whose positions the source needs to know.
    pub parts: Vec<i32>,
    /// The parts that this process reads.
    pub owned: Vec<i32>,
}

pub(crate) struct StoredCheckpoint {
    pub claimed: ClaimedCheckpoint,
    /// None if the store keeps no checkpoints. The source then needs a record of its own, and may
    /// repeat rows.
    pub positions: Option<PartPositions>,
}

/// Records that commit together.
pub(crate) struct Stretch {
    /// Which of the claim's checkpoints moves.
    pub checkpoint: usize,
    /// Where parts stand after these records. The loop makes a step for each part that the store
    /// has elsewhere.
    pub reached: PartPositions,
    /// The same for more checkpoints, in a store that commits several tables together.
    pub also_reached: Vec<(usize, PartPositions)>,
    /// The rows of the good records, by table. Rows that may be bad are given as
    /// `RowSource::Messages`.
    ///
    /// A stretch with no rows has an empty entry for the checkpoint's table, since a checkpoint
    /// moves only in an import.
    pub entries: Vec<ImportEntry>,
    pub rows: usize,
    /// Its entries have rows beyond that count, or so many that their import gets no time limit.
    pub is_unbounded: bool,
    /// How many records `reached` passes, with those that are bad or give no row.
    pub records: usize,
    /// The records among them that ask for a delete and were skipped.
    pub skipped_deletes: usize,
    pub bad: BadRecords,
    /// What the receipt and the report say of the source's progress.
    pub progress: Vec<PartitionReport>,
}

/// What becomes of a stretch's bad records. [`FollowContext::skips_bad_records`] says which the
/// user chose.
pub(crate) enum BadRecords {
    None,
    /// The stretch was cut short of a bad record, and the run fails once it is stored. The text
    /// gives place and reason.
    Stop(Phrase),
    /// The stretch passes its bad records, and they go to the table of dead letters.
    Skip(DeadLetters),
    /// The stretch passes records that an operator has excused, and stops short of another.
    SkipThenStop(DeadLetters, Phrase),
}

impl BadRecords {
    pub fn letters(&self) -> Option<&DeadLetters> {
        match self {
            Self::Skip(letters) | Self::SkipThenStop(letters, _) => Some(letters),
            Self::None | Self::Stop(_) => None,
        }
    }
}

/// Bad records as rows. The source chooses the columns, and no value in them may make a bad row.
pub(crate) struct DeadLetters {
    pub rows: RecordBatch,
    /// The columns that together tell one record from all others.
    pub identity: &'static [&'static str],
    /// One for each row.
    pub places: Vec<LetterPlace>,
    /// Whether a part that stands at the first position has come at least as far as the second.
    pub has_reached: fn(Position, Position) -> bool,
}

#[derive(Clone, Copy)]
pub(crate) struct LetterPlace {
    pub part: i32,
    /// The position right after the record.
    pub after: Position,
}

/// Why a stretch was not stored.
pub(crate) enum StretchRefusal {
    /// These rows are bad, in the order of the rows, and so are the records that gave them.
    BadRows(Vec<RefusedRow>),
    /// The rows pass a limit, such as that on a table's columns. A source that cannot reshape them
    /// returns the error.
    Limit(Error),
}

/// What a stretch that is durable did to its checkpoint.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum CheckpointOutcome {
    Moved,
    /// It was there already. Or the stretch had no rows, and the store keeps checkpoints in a table
    /// that is still to come.
    Unmoved,
    /// The store keeps no checkpoints.
    NotKept,
}
