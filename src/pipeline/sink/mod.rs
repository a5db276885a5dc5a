//! The sink actor, sole owner of an import's store transaction.
//!
//! Only [`Message::End`] leads to a commit. An inbox that just closes means that a stage upstream
//! died; `Pass::join` then reports that stage's error in place of the sink's.
//!
//! Each chunk passes `keys` (repeated keys), `lookups` (stored and foreign keys) and `write`. Rows
//! that were only staged are applied in `sets`, and `commit` ends the import.

mod caller;
mod commit;
mod graph;
mod keys;
mod lookups;
mod rehearsal;
mod sets;
mod write;

use std::{collections::HashMap, sync::Arc};

use tokio::sync::mpsc;

pub(crate) use self::commit::process_user;
use self::rehearsal::Rehearsing;
use super::{
    Imported, JobContext, Load,
    channel::{InferenceEnd, Message, receive},
    context::Stage,
    converted::ConvertedChunk,
    duplicates::SeenKeys,
    key_hashes::KeyHashes,
    letters::Letters,
    outcome::Delivery,
    plan::{Plan, Purpose},
    tally::Tally,
    workers::Slot,
};
use crate::{
    error::{Error, Result},
    phrase::{option, phrase},
    schema::TableName,
    store::{OpenTransaction, WritePlan},
};

pub(super) type SinkInbox = mpsc::Receiver<Message<Slot<ConvertedChunk>, InferenceEnd>>;

/// Where the sink's rows go.
pub(super) enum Destination {
    Store {
        plan: Arc<WritePlan>,
        /// None between two commits of one import, and while a graph is being written.
        transaction: Option<OpenTransaction>,
    },
    Caller(mpsc::Sender<Delivery>),
}

impl Destination {
    pub fn store(plan: Arc<WritePlan>, transaction: OpenTransaction) -> Self {
        Self::Store {
            plan,
            transaction: Some(transaction),
        }
    }
}

pub(super) struct Sink {
    job: JobContext,
    loads: Vec<Load>,
    plan: Arc<Plan>,
    destination: Destination,
    tally: Tally,
    /// The keys of the rows so far, by entry and table, to find those that repeat.
    seen_keys: HashMap<(usize, usize), SeenKeys>,
    /// In place of `seen_keys`, where checks are deferred.
    key_hashes: HashMap<(usize, usize), KeyHashes>,
    /// How many entries have had all their rows, and their sets applied.
    ended_entries: usize,
    rehearsal: Rehearsing,
    /// By table, the marks of its conventions, for the last commit.
    marks: HashMap<TableName, Vec<String>>,
    /// How many loose keys, which only the store can compare, it has been given.
    numbered_keys: i64,
    /// How many of the source's records have passed.
    records: u64,
    /// How many records earlier commits cover, this run's or those of the run that it resumes.
    committed_records: u64,
}

impl Sink {
    pub async fn new(
        job: JobContext,
        loads: Vec<Load>,
        plan: Arc<Plan>,
        destination: Destination,
    ) -> Result<Self> {
        let mut tally = Tally::new(job.id, job.options.spelling, plan.clone(), &loads);
        tally.open_rejects(&loads).await?;
        let committed_records = plan
            .resumes
            .as_ref()
            .and_then(|receipt| receipt.resume_after)
            .unwrap_or(0);
        if let Some(rows) = loads
            .first()
            .and_then(|load| load.intent.writing.transaction_rows)
        {
            tally.notices.add(phrase![
                option("transaction_rows"),
                " commits every {rows} rows, so this import is not atomic"
            ]);
            if committed_records > 0 {
                tally.notices.add(format!(
                    "resumed after the {committed_records} rows that were committed under this key"
                ));
            }
        }
        let beginning = async { Ok(Rehearsing::begin(&loads, &plan).await) };
        let rehearsal = job.unless_stopped(beginning).await?;
        Ok(Self {
            job,
            loads,
            plan,
            destination,
            tally,
            seen_keys: HashMap::new(),
            key_hashes: HashMap::new(),
            ended_entries: 0,
            rehearsal,
            marks: HashMap::new(),
            numbered_keys: 0,
            records: 0,
            committed_records,
        })
    }

    pub async fn run(mut self, inbox: SinkInbox) -> Result<Imported> {
        let outcome = match self.fill(inbox).await {
            Ok(()) => self.finish().await,
            Err(cause) => Err(cause),
        };
        if let Ok(transaction) = self.take_transaction() {
            transaction.abort().await;
        }
        let Err(cause) = outcome else {
            return outcome;
        };
        if cause.bad_row().is_some() {
            // The import's own error matters more than one of the rejects file.
            self.tally.publish_rejects().await.ok();
        }
        Err(self.noting_what_stays(cause))
    }

    /// Writes every chunk, up to the end that the source sent.
    async fn fill(&mut self, mut inbox: SinkInbox) -> Result<()> {
        let job = self.job.clone();
        loop {
            match job.unless_stopped(receive(&mut inbox)).await? {
                Message::Item(slot) => {
                    let chunk = job.unless_stopped(slot.filled()).await?;
                    self.take(chunk).await?;
                }
                Message::End(InferenceEnd { notices, marks }) => {
                    self.marks = marks;
                    self.tally.notices.extend(notices.into_vec());
                    return Ok(());
                }
            }
        }
    }

    /// Writes a chunk. With `--transaction-rows`, commits may fall within it.
    async fn take(&mut self, mut chunk: ConvertedChunk) -> Result<()> {
        let job = self.job.clone();
        job.reached(Stage::Sink)?;
        self.end_entries_before(chunk.load).await?;
        self.tally
            .lost_nan
            .extend(std::mem::take(&mut chunk.lost_nan));
        let records_per_commit = match self.loads[chunk.load].intent.writing.transaction_rows {
            Some(rows) if self.plan.purpose == Purpose::Import => rows.get(),
            _ => u64::MAX,
        };
        let mut start = 0;
        while start < chunk.fates.len() {
            if self.records.saturating_sub(self.committed_records) >= records_per_commit {
                self.commit(Some(self.records)).await?;
                job.unless_stopped(self.begin_next()).await?;
            }
            let is_committed = self.records < self.committed_records;
            let next_commit = if is_committed {
                self.committed_records
            } else {
                self.committed_records.saturating_add(records_per_commit)
            };
            let count = (next_commit - self.records).min((chunk.fates.len() - start) as u64);
            let records = start..start + count as usize;
            start = records.end;
            if is_committed {
                // An earlier run has stored these records, and later ones may repeat their keys.
                job.unless_stopped(self.find_repeated_keys(&mut chunk, &records))
                    .await?;
            } else {
                let writing = self.write_records(&mut chunk, records);
                job.unless_stopped(Stage::Sink.waits(writing)).await?;
                job.unless_stopped(self.write_letters(chunk.load)).await?;
            }
            self.records += count;
        }
        Ok(())
    }

    /// Writes the dead letters of the entry's bad rows since the last call.
    async fn write_letters(&mut self, load: usize) -> Result<()> {
        if self.tally.letters.is_empty() {
            return Ok(());
        }
        let letters = Letters {
            rows: std::mem::take(&mut self.tally.letters),
            job: self.job.id,
            key: self.loads[load].intent.writing.key.clone(),
        };
        let loads = self.loads.clone();
        let plan = self.plan.clone();
        let converting = self
            .job
            .pool
            .start(move || letters.convert(&loads, load, &plan));
        for mut chunk in converting.filled().await? {
            let records = 0..chunk.fates.len();
            self.write_records(&mut chunk, records).await?;
        }
        Ok(())
    }

    async fn finish(&mut self) -> Result<Imported> {
        if !self.tally.refused.is_empty() {
            return Ok(Imported::BadRows(std::mem::take(&mut self.tally.refused)));
        }
        self.end_sets().await?;
        self.write_graph().await?;
        self.tally.publish_rejects().await?;
        let report = match self.destination {
            Destination::Store { .. } => self.commit(None).await?,
            Destination::Caller(_) => self.tally.report(),
        };
        Ok(report.into())
    }

    fn noting_what_stays(&self, cause: Error) -> Error {
        match self.committed_records {
            0 => cause,
            records => cause.settled().noting(phrase![
                "the first {records} rows stay committed, and with the same ",
                option("key"),
                " and input a rerun resumes after them",
            ]),
        }
    }

    /// None in a dry run.
    fn write_plan(&self) -> Option<&Arc<WritePlan>> {
        match &self.destination {
            Destination::Store { plan, .. } => Some(plan),
            Destination::Caller(_) => None,
        }
    }

    fn transaction_slot(&mut self) -> Result<&mut Option<OpenTransaction>> {
        match &mut self.destination {
            Destination::Store { transaction, .. } => Ok(transaction),
            Destination::Caller(_) => Err(no_transaction()),
        }
    }

    fn transaction(&mut self) -> Result<&mut OpenTransaction> {
        self.transaction_slot()?.as_mut().ok_or_else(no_transaction)
    }

    fn take_transaction(&mut self) -> Result<OpenTransaction> {
        self.transaction_slot()?.take().ok_or_else(no_transaction)
    }
}

fn no_transaction() -> Error {
    Error::internal("no transaction is open")
}
