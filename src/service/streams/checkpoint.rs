//! A named stream's checkpoint in its store. Its name and its numbers are a stored format.

use std::sync::Arc;

use chrono::Utc;

use crate::{
    error::{Error, Result, error, fail},
    schema::TableName,
    spec::{TableScope, address::check_no_password},
    store::{Advance, CheckpointName, Position, Step, Store},
};

/// No Kafka topic has a colon in its name.
const PREFIX: &str = "stream:";
const PART: i32 = 0;
const LONGEST_NAME: usize = 200;

/// Where a stream stands, and who may move it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct StreamMark {
    pub position: u64,
    pub epoch: i64,
}

impl StreamMark {
    /// For a new writer. A time serves as its epoch, so that no epoch comes again after the table
    /// is dropped with its checkpoint.
    pub fn taken_over(stored: Option<Self>) -> Self {
        let next = stored.map_or(0, |stored| stored.epoch.saturating_add(1));
        Self {
            position: stored.map_or(0, |stored| stored.position),
            epoch: next.max(Utc::now().timestamp_micros()),
        }
    }

    fn stored(self) -> Position {
        Position([self.position.cast_signed(), self.epoch])
    }
}

#[derive(Clone)]
pub(super) struct StreamCheckpoint {
    store: Arc<dyn Store>,
    name: CheckpointName,
}

pub(super) fn check_name(name: &str) -> Result<()> {
    if name.is_empty() || name.len() > LONGEST_NAME || name.contains(char::is_control) {
        fail!(
            Usage,
            "a stream's name is 1 to {LONGEST_NAME} bytes of plain text"
        );
    }
    check_no_password("stream", name)
}

impl StreamCheckpoint {
    pub async fn find(
        store: Arc<dyn Store>,
        table: &str,
        stream: &str,
        scope: &TableScope,
    ) -> Result<Self> {
        if store.checkpoints().is_none() {
            fail!(
                Usage,
                "this store cannot commit a position with its rows, so it takes no named stream; \
                 push each batch with a key"
            );
        }
        let asked = store
            .capabilities()
            .storable_table(&TableName::parse(table)?);
        let table = store.catalog().await?.resolve(&asked).await?;
        scope.check_resolved(&asked, &table)?;
        let source = format!("{PREFIX}{stream}");
        Ok(Self {
            store,
            name: CheckpointName { table, source },
        })
    }

    /// The same for every writer of the stream into this store.
    pub fn id(&self) -> String {
        self.name.job_of(PART)
    }

    pub async fn read(&self) -> Result<Option<StreamMark>> {
        let checkpoints = self.store.checkpoints();
        let checkpoints =
            checkpoints.ok_or_else(|| Error::internal("the store has no checkpoints"))?;
        let positions = checkpoints.positions(&self.name, &[PART]).await?;
        Ok(positions
            .get(&PART)
            .map(|Position([position, epoch])| StreamMark {
                position: position.cast_unsigned(),
                epoch: *epoch,
            }))
    }

    pub fn advance(&self, from: Option<StreamMark>, to: StreamMark) -> Arc<Advance> {
        let step = Step {
            part: PART,
            from: from.map(StreamMark::stored),
            to: to.stored(),
        };
        Arc::new(Advance {
            checkpoint: self.name.clone(),
            steps: vec![step],
            keep_receipt: None,
        })
    }

    /// Ends the transactions that hold the checkpoint, as one of a frozen replica does.
    pub async fn evict(&self) -> Result<()> {
        self.store.evict(&self.id()).await
    }
}

pub(super) fn fenced(stream: &str) -> Error {
    error!(
        Conflict,
        "a newer writer has opened the stream {stream:?}, or its table was dropped; nothing past \
         the stored position was kept"
    )
}
