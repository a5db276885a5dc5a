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
/// The epoch has a part of its own, which only a new writer moves. However busy an older writer
/// is, it cannot make the new one lose.
const EPOCH: i32 = 0;
const POSITION: i32 = 1;
const LONGEST_NAME: usize = 200;

/// Where a stream stands, and who may move it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct StreamMark {
    pub position: u64,
    pub epoch: i64,
}

/// A time serves as a new writer's epoch, so that no epoch comes again after the table is dropped
/// with its checkpoint.
pub(super) fn next_epoch(stored: Option<StreamMark>) -> i64 {
    let next = stored.map_or(0, |stored| stored.epoch.saturating_add(1));
    next.max(Utc::now().timestamp_micros())
}

fn step(part: i32, from: Option<i64>, to: i64) -> Step {
    Step {
        part,
        from: from.map(|from| Position([from, 0])),
        to: Position([to, 0]),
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
        self.name.job_of(EPOCH)
    }

    pub async fn read(&self) -> Result<Option<StreamMark>> {
        let checkpoints = self.store.checkpoints();
        let checkpoints =
            checkpoints.ok_or_else(|| Error::internal("the store has no checkpoints"))?;
        let parts = checkpoints
            .positions(&self.name, &[EPOCH, POSITION])
            .await?;
        let number = |part| parts.get(&part).map(|Position([number, _])| *number);
        Ok(number(EPOCH).map(|epoch| StreamMark {
            position: number(POSITION).unwrap_or(0).cast_unsigned(),
            epoch,
        }))
    }

    /// Fences every older writer.
    pub fn new_epoch(&self, stored: Option<StreamMark>, epoch: i64) -> Arc<Advance> {
        let mut steps = vec![step(EPOCH, stored.map(|stored| stored.epoch), epoch)];
        steps.extend(stored.is_none().then(|| step(POSITION, None, 0)));
        self.advance(steps)
    }

    /// Holds only while the epoch is still that of `from`.
    pub fn new_position(&self, from: StreamMark, to: u64) -> Arc<Advance> {
        let position = from.position.cast_signed();
        self.advance(vec![
            step(EPOCH, Some(from.epoch), from.epoch),
            step(POSITION, Some(position), to.cast_signed()),
        ])
    }

    fn advance(&self, steps: Vec<Step>) -> Arc<Advance> {
        Arc::new(Advance {
            others: Vec::new(),
            checkpoint: self.name.clone(),
            steps,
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
