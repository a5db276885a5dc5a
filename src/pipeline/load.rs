//! One entry of a job: its options, and where its rows come from.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError},
};

use arrow::{array::RecordBatch, datatypes::SchemaRef};
use async_trait::async_trait;
use futures::TryStreamExt;
use tokio::runtime::Handle;

use super::{CursorMove, Incoming, JobContext, digest::RowsDigest};

use crate::{
    error::{Error, Result, fail},
    format::messages::MessageRows,
    phrase::Phrase,
    planner::Intent,
    schema::TableName,
    source::{Input, partition},
    spec::{GraphTables, Report},
    store::{
        Batches, Store,
        graph::{GraphWrite, GraphWriter},
        loaded::Unloaded,
    },
};

#[derive(Clone)]
pub(crate) struct Load {
    pub intent: Arc<Intent>,
    pub row_source: RowSource,
    /// The files that the user named, those that `--once` skips among them. A key stands for all of
    /// these.
    pub named: Vec<Arc<Input>>,
    /// For `--once`: what each table's record said.
    pub unloaded: HashMap<TableName, Unloaded>,
    /// For `--once`: the files that are skipped as copies, whose places the tables do not know yet.
    pub copies: Vec<Arc<Input>>,
    pub cursor: Option<Arc<CursorMove>>,
    /// The digest of rows that come from no file, once a pass has seen them all.
    pub rows_digest: Arc<OnceLock<RowsDigest>>,
    pub notices: Vec<Phrase>,
    /// Set on the two entries that stand for a graph: that of its nodes, and then that of its
    /// edges.
    pub graph: Option<Arc<dyn BuildsGraph>>,
    /// Set on the entry whose table takes other entries' dead letters.
    pub holds_letters: bool,
}

/// Fills a graph within an import's transaction.
pub(crate) trait BuildsGraph: Send + Sync {
    fn plan(&self, tables: GraphTables) -> GraphWrite;

    /// What decides the graph beside its files: its settings, in a form that is the same in every
    /// release, and its tables.
    fn recipe(&self) -> Result<(serde_json::Value, &[Load])>;

    /// Writes the graph, and blocks. The report's two tables hold the counts of the nodes and of
    /// the edges.
    fn write(
        &self,
        job: &JobContext,
        graph: &mut dyn GraphWriter,
        is_empty: bool,
        replaces: bool,
    ) -> Result<Report>;
}

/// Where the source actor gets an entry's rows.
#[derive(Clone)]
pub(crate) enum RowSource {
    Inputs(Vec<Arc<Input>>),
    Batches(SchemaRef, Arc<[RecordBatch]>),
    Messages(Arc<MessageRows>),
    /// A stream can be read once, at the pace of whoever sends it.
    Stream(SchemaRef, Arc<Mutex<Option<Incoming>>>),
    Database(SchemaRef, Arc<dyn ReadsAgain>),
}

/// Rows that each pass reads from their database anew, so that they need no spool.
#[async_trait]
pub(crate) trait ReadsAgain: Send + Sync {
    async fn read(&self) -> Result<Batches>;

    /// Lets go of the snapshot, once all of a job's rows are read. Another pass takes a new one.
    async fn release(&self);
}

impl RowSource {
    pub fn stream(schema: SchemaRef, batches: Batches) -> Self {
        Self::Stream(
            schema.clone(),
            Arc::new(Mutex::new(Some(Incoming::new(schema, batches)))),
        )
    }

    pub fn inputs(&self) -> &[Arc<Input>] {
        if let Self::Inputs(inputs) = self {
            inputs
        } else {
            &[]
        }
    }

    pub(super) fn is_stream(&self) -> bool {
        matches!(self, Self::Stream(..))
    }

    pub(super) fn messages(&self) -> Option<&MessageRows> {
        if let Self::Messages(messages) = self {
            Some(messages)
        } else {
            None
        }
    }

    fn slot(&self) -> Option<MutexGuard<'_, Option<Incoming>>> {
        if let Self::Stream(_, slot) = self {
            Some(slot.lock().unwrap_or_else(PoisonError::into_inner))
        } else {
            None
        }
    }

    pub fn take_stream(&self) -> Option<Incoming> {
        self.slot()?.take()
    }

    pub(super) fn put_back(&self, stream: Incoming) {
        if let Some(mut slot) = self.slot() {
            *slot = Some(stream);
        }
    }

    /// Whether it is a stream that can still be read whole.
    pub(super) fn is_unspent(&self) -> bool {
        self.slot().is_some_and(|slot| slot.is_some())
    }

    /// A job with a place among the service's does not keep it while it waits for a stream's end.
    fn check_may_wait(&self, job: &JobContext) -> Result<()> {
        if job.options.caller_spools && self.is_unspent() {
            return Err(Error::needs_spool());
        }
        Ok(())
    }

    /// Reads a stream to its end, onto disk.
    pub async fn spooled(&self, name: &str, job: &JobContext) -> Result<Self> {
        self.check_may_wait(job)?;
        let Some(stream) = self.take_stream() else {
            return Ok(self.clone());
        };
        let name = name.to_owned();
        let runtime = Handle::current();
        let input = job
            .blocking(move |stop| stream.spool(&name, &runtime, stop))
            .await?;
        Ok(Self::Inputs(vec![Arc::new(input)]))
    }

    /// A stream that is not needed is read to its end all the same, so that a retrying client needs
    /// no special code.
    pub(super) async fn drain(&self, job: &JobContext) -> Result<()> {
        self.check_may_wait(job)?;
        let Some(mut stream) = self.take_stream() else {
            return Ok(());
        };
        while job
            .unless_stopped(stream.batches.try_next())
            .await?
            .is_some()
        {}
        Ok(())
    }
}

impl Load {
    pub fn new(intent: Intent, row_source: RowSource) -> Self {
        Self {
            intent: Arc::new(intent),
            row_source,
            named: Vec::new(),
            unloaded: HashMap::new(),
            copies: Vec::new(),
            cursor: None,
            rows_digest: Arc::default(),
            notices: Vec::new(),
            graph: None,
            holds_letters: false,
        }
    }

    pub fn of_inputs(mut intent: Intent, named: Vec<Arc<Input>>) -> Self {
        let folders = named.iter().flat_map(|input| &input.partitions);
        let folders = folders.filter_map(|(name, value)| Some((name.clone(), value.clone()?)));
        intent.folder_labels = folders
            .filter(|(_, value)| !partition::is_canonical(value))
            .collect();
        let source = match named.as_slice() {
            [] => String::new(),
            [only] => only.name.to_string(),
            [first, others @ ..] => format!("{} and {} more", first.name, others.len()),
        };
        let stem = named.first().and_then(|first| first.stem.as_deref());
        let load = Self::new(
            intent.with_source(&source, stem),
            RowSource::Inputs(named.clone()),
        );
        Self { named, ..load }
    }

    pub async fn spool(&mut self, job: &JobContext) -> Result<()> {
        self.row_source = self.row_source.spooled(&self.intent.source, job).await?;
        Ok(())
    }

    /// Whether a part of the entry is committed before its end, which no rollback could undo.
    pub(super) fn commits_in_steps(&self) -> bool {
        self.intent.writing.transaction_rows.is_some() || self.intent.target.migrations.is_some()
    }

    /// Whether its bad rows go back to the caller as
    /// [`Imported::BadRows`](super::Imported::BadRows).
    pub(super) fn takes_back_bad_rows(&self) -> bool {
        self.row_source.messages().is_some()
    }

    /// Whether its key stands for the rows themselves, since they come from no file.
    pub(super) fn is_known_by_rows(&self) -> bool {
        self.intent.writing.key.is_some() && self.named.is_empty() && self.graph.is_none()
    }

    pub(super) fn check_store(&self, store: &dyn Store) -> Result<()> {
        if self.graph.is_none() && !store.capabilities().abilities.has_tables() {
            fail!(
                Usage,
                "{} holds graphs, and no tables; use `weirgate graph`, with no plain tables in its mapping",
                store.name()
            );
        }
        Ok(())
    }
}
