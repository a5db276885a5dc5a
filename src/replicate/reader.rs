//! One reading of the slot: when a batch ends, and the stretches that it becomes.

use std::{
    collections::{BTreeMap, HashMap, VecDeque},
    mem,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use futures::{StreamExt, TryStreamExt, stream};
use tokio::time::{Instant, timeout_at};
use tokio_util::task::AbortOnDropHandle;

use super::{
    batch::{BatchHalt, Batcher, GatheredChanges, ReadingLimit},
    fold::FoldedTable,
    options::BatchPolicy,
    rows::changed_rows,
    server::SlotSnapshot,
    state::reached_position,
    table::ReplicaTable,
};
use crate::{
    blocking::Blocking,
    engine::ImportEntry,
    error::Result,
    follow::{BadRecords, FollowContext, PartPositions, Stretch},
    pipeline::RowSource,
    store::postgres::{LogStream, Lsn},
};

/// A pause this long in the changes ends a batch.
const PAUSE: Duration = Duration::from_millis(50);
/// Fewer changes than this are stored too quickly to be worth a commit of their own.
const MANY_CHANGES: usize = 10_000;
/// How often a reader with no changes looks up.
const IDLE_TICK: Duration = Duration::from_secs(1);
/// A segment of the log, which is the least that the source can remove.
const LOG_SEGMENT: Lsn = 16 << 20;
/// The most that a batch's rows take in memory. The import spools the rest.
const ROWS_IN_MEMORY: usize = 24 << 20;

/// By their ids in the source, the tables that must be copied again, and why. It outlasts a reader.
#[derive(Clone, Default)]
pub(super) struct DueCopies(Arc<Mutex<HashMap<u32, &'static str>>>);

impl DueCopies {
    pub fn lock(&self) -> MutexGuard<'_, HashMap<u32, &'static str>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// The tables that a reader copies as it starts.
pub(super) enum StartingCopies {
    None,
    /// They commit with the other tables' changes up to the snapshot, so that all tables agree. The
    /// entries are by their tables' positions.
    InFirstBatch(BTreeMap<usize, ImportEntry>, SlotSnapshot),
    /// The other tables go on meanwhile. The slot is not confirmed, since the copies will need the log
    /// from their snapshot on.
    Beside(AbortOnDropHandle<Result<()>>),
}

pub(super) struct LogReader {
    stream: LogStream,
    batcher: Arc<Mutex<Batcher>>,
    /// Rows are folded on one thread, since the allocator keeps a batch's memory for each that folds.
    folding: Blocking<Arc<Mutex<Batcher>>>,
    pub copies: StartingCopies,
    policy: BatchPolicy,
    origin: i64,
    /// Where a run that ends does so.
    end: Option<Lsn>,
    /// The place that the store has, or will with the stretches in the queue.
    reached: Lsn,
    /// None until there is a first batch.
    last_batch: Option<Instant>,
    pub queue: VecDeque<Stretch>,
}

impl LogReader {
    pub fn new(
        stream: LogStream,
        batcher: Batcher,
        copies: StartingCopies,
        policy: BatchPolicy,
        (origin, reached): (i64, Lsn),
        end: Option<Lsn>,
    ) -> Result<Self> {
        let batcher = Arc::new(Mutex::new(batcher));
        Ok(Self {
            stream,
            folding: Blocking::new("batcher", batcher.clone())?,
            batcher,
            copies,
            policy,
            origin,
            end,
            reached,
            last_batch: None,
            queue: VecDeque::new(),
        })
    }

    pub fn batcher(&self) -> MutexGuard<'_, Batcher> {
        self.batcher.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The place of the snapshot whose tables are in this batch.
    pub fn copy_place(&self) -> Option<Lsn> {
        match &self.copies {
            StartingCopies::InFirstBatch(_, snapshot) => Some(snapshot.position),
            _ => None,
        }
    }

    pub fn is_at_end(&self) -> bool {
        self.end.is_some_and(|end| self.batcher().position >= end)
    }

    pub fn is_finished(&self) -> bool {
        self.last_batch.is_some() && self.is_at_end()
    }

    pub async fn finish(&mut self) {
        self.stream.finish().await;
    }

    /// Reads until a batch is due, or for a tick if there are no changes.
    pub async fn gather(&mut self) -> Result<BatchHalt> {
        let policy = self.policy;
        let copy_place = self.copy_place();
        // A batch with a copy goes all the way to its snapshot.
        let time = policy.time.filter(|_| copy_place.is_none());
        let tick = time.map(|_| Instant::now() + IDLE_TICK);
        let mut due = None;
        loop {
            let is_due = due.or(tick).is_some_and(|due| due <= Instant::now());
            let end = ReadingLimit {
                goal: copy_place.or(self.end),
                bytes: match copy_place {
                    Some(_) => usize::MAX,
                    None if is_due => 0,
                    None => policy.bytes,
                },
                spills: policy.spills || copy_place.is_some(),
            };
            let read = move |batcher: &mut Arc<Mutex<Batcher>>| {
                batcher
                    .lock()
                    .unwrap_or_else(PoisonError::into_inner)
                    .read(end)
            };
            let halt = self.folding.call(read).await?;
            let (is_in_transaction, has_changes, changes) = {
                let batcher = self.batcher();
                (
                    batcher.is_in_transaction(),
                    !batcher.gathered.fold.is_empty(),
                    batcher.gathered.changes,
                )
            };
            if halt != BatchHalt::OutOfMessages || (is_due && !is_in_transaction) {
                return Ok(halt);
            }
            let now = Instant::now();
            let mut deadline = tick;
            if has_changes && let Some(time) = time {
                let allowed = self.last_batch.map_or(now, |last| last + policy.least_gap);
                deadline = Some(*due.get_or_insert(now + time)).min(Some(allowed.max(now + PAUSE)));
            }
            // In a run that ends, the store takes a large batch while the source passes over other log.
            if time.is_none() && copy_place.is_none() && !policy.spills && changes >= MANY_CHANGES {
                deadline = Some(now + PAUSE);
            }
            let frames = match deadline.filter(|_| !is_in_transaction) {
                None => self.stream.next().await?,
                Some(deadline) => match timeout_at(deadline, self.stream.next()).await {
                    Ok(frames) => frames?,
                    Err(_) => return Ok(halt),
                },
            };
            self.batcher().unread = frames;
        }
    }

    pub fn has_something_to_store(&self) -> bool {
        let batcher = self.batcher();
        batcher.tables.iter().any(|table| table.is_unstored)
    }

    /// Whether it is time to store a place that has no changes before it.
    pub fn lets_log_go(&self) -> bool {
        let passed = self.batcher().position.saturating_sub(self.reached);
        let is_old = |last: Instant| last.elapsed() >= self.policy.idle_time;
        self.is_at_end()
            || passed >= LOG_SEGMENT
            || self
                .last_batch
                .is_none_or(|last| passed > 0 && is_old(last))
    }

    /// Queues the batch: as one stretch, or as one for each table where tables commit one by one. The
    /// replica's own checkpoint is claimed after the tables'.
    pub async fn end_batch(
        &mut self,
        due_copies: &DueCopies,
        context: &FollowContext,
    ) -> Result<()> {
        let commit_together = context.store().capabilities().several_tables;
        // With no checkpoint of the replica's own, two tables keep its place, so that one may be dropped.
        let (GatheredChanges { fold, changes, .. }, position, unstored) =
            self.take_batch(if commit_together { 1 } else { 2 });
        let is_unbounded = fold.has_spilled() || self.copy_place().is_some();
        let mut room = if fold.has_spilled() {
            0
        } else {
            ROWS_IN_MEMORY
        };
        let mut folded = self.folding.call(move |_| fold.finish()).await?;
        self.reached = self.reached.max(position);
        self.last_batch = Some(Instant::now());
        let whole = Stretch {
            checkpoint: self.batcher().tables.len(),
            reached: reached_position(self.reached, self.origin),
            also_reached: Vec::new(),
            entries: Vec::new(),
            rows: changes,
            is_unbounded,
            records: changes + usize::from(is_unbounded),
            skipped_deletes: 0,
            bad: BadRecords::None,
            progress: Vec::new(),
        };
        let mut tables = Vec::new();
        for (at, table, oid, positions) in unstored {
            let copy = match &mut self.copies {
                StartingCopies::InFirstBatch(entries, _) => entries.remove(&at),
                _ => None,
            };
            let entry = match copy {
                Some(entry) => entry,
                None => {
                    let folded = folded.remove(&(at as u32)).unwrap_or_default();
                    changes_entry(table, folded, (due_copies.clone(), oid), &mut room, context)
                        .await?
                }
            };
            tables.push((at, positions, entry));
        }
        self.queue = stretches(whole, tables, commit_together);
        Ok(())
    }

    /// With the tables to write, each with its position, its id and its checkpoint. Unchanged ones make
    /// them up to `least`, since a checkpoint moves only in an import.
    #[expect(clippy::type_complexity)]
    fn take_batch(
        &self,
        least: usize,
    ) -> (
        GatheredChanges,
        Lsn,
        Vec<(usize, Arc<ReplicaTable>, u32, PartPositions)>,
    ) {
        let batcher = &mut *self.batcher();
        let changed = batcher.tables.iter().filter(|table| table.is_unstored);
        let lacking = least.saturating_sub(changed.count());
        let tables = batcher.tables.iter_mut();
        let unchanged = tables.filter(|table| !table.is_unstored && !table.is_paused);
        for table in unchanged.take(lacking) {
            table.is_unstored = true;
        }
        let mut unstored = Vec::new();
        for (at, table) in batcher.tables.iter_mut().enumerate() {
            if mem::take(&mut table.is_unstored) {
                unstored.push((
                    at,
                    table.table.clone(),
                    table.state.stamp.oid,
                    table.state.positions(),
                ));
            }
        }
        (mem::take(&mut batcher.gathered), batcher.position, unstored)
    }

    /// All of the batch is durable.
    pub fn confirm(&mut self) {
        if !matches!(self.copies, StartingCopies::Beside(_)) {
            self.copies = StartingCopies::None;
            self.stream.confirm(self.batcher().position);
        }
    }
}

fn stretches(
    mut whole: Stretch,
    tables: Vec<(usize, PartPositions, ImportEntry)>,
    commit_together: bool,
) -> VecDeque<Stretch> {
    if commit_together {
        for (at, positions, entry) in tables {
            whole.also_reached.push((at, positions));
            whole.entries.push(entry);
        }
        return VecDeque::from([whole]);
    }
    let of_table = |(at, mut reached, entry): (usize, PartPositions, ImportEntry)| {
        reached.extend(&whole.reached);
        Stretch {
            checkpoint: at,
            reached,
            also_reached: Vec::new(),
            entries: vec![entry],
            rows: mem::take(&mut whole.rows),
            records: mem::take(&mut whole.records),
            bad: BadRecords::None,
            progress: Vec::new(),
            ..whole
        }
    };
    tables.into_iter().map(of_table).collect()
}

/// The rows stay in memory as far as there is `room`, which they use up.
async fn changes_entry(
    table: Arc<ReplicaTable>,
    folded: FoldedTable,
    (due_copies, oid): (DueCopies, u32),
    room: &mut usize,
    context: &FollowContext,
) -> Result<ImportEntry> {
    let replaces_all = !folded.truncations.is_empty() && !table.keeps_history;
    let on_missing_row = Box::new(move || {
        due_copies
            .lock()
            .insert(oid, "it lacks a row that its source has");
    });
    let (schema, mut batches) = changed_rows(
        table.clone(),
        folded,
        context.shared_store(),
        on_missing_row,
    );
    let mut first = Vec::new();
    let rows = loop {
        let Some(batch) = batches.try_next().await? else {
            break RowSource::Batches(schema, first.into());
        };
        *room = room.saturating_sub(batch.get_array_memory_size());
        first.push(batch);
        if *room == 0 {
            break RowSource::stream(schema, stream::iter(first).map(Ok).chain(batches).boxed());
        }
    };
    Ok(table.changes_entry(rows, replaces_all))
}
