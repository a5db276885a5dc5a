//! One import that moves a checkpoint, under a time limit.

use std::{sync::Arc, time::Duration};

use futures::future::BoxFuture;
use tokio_util::sync::CancellationToken;

use super::{FollowContext, PartPositions, StoredCheckpoint};
use crate::{
    engine::{Engine, ImportEntry},
    error::{ErrorKind, Result, error},
    pipeline::{Imported, JobOptions},
    spec::PartitionReport,
    store::{Advance, CheckpointName, Step},
};

/// Far more than a batch needs, so that only one that is stuck is given up.
const FIRST_PATIENCE: Duration = Duration::from_secs(60);

pub(super) struct CheckpointedImport {
    pub entries: Vec<ImportEntry>,
    pub checkpoint: CheckpointName,
    pub steps: Vec<Step>,
    /// The other checkpoints that move.
    pub others: Vec<(CheckpointName, Vec<Step>)>,
    pub progress: Vec<PartitionReport>,
    /// It has no time limit.
    pub is_unbounded: bool,
}

impl CheckpointedImport {
    fn start(
        self,
        engine: &Engine,
        stop: CancellationToken,
        context: &FollowContext,
    ) -> BoxFuture<'static, Result<Imported>> {
        let advance_of = |(checkpoint, steps)| Advance {
            checkpoint,
            steps,
            others: Vec::new(),
            keep_receipt: None,
        };
        let advance = Advance {
            others: self.others.into_iter().map(advance_of).collect(),
            keep_receipt: Some(context.options.keep_receipts),
            ..advance_of((self.checkpoint, self.steps))
        };
        let options = JobOptions {
            advance: Some(Arc::new(advance)),
            partitions: self.progress,
            spelling: context.spelling(),
            ..JobOptions::default()
        };
        let job = engine
            .job()
            .with_options(uuid::Uuid::now_v7(), stop, options);
        Box::pin(job.run_or_hand_back(self.entries))
    }
}

impl FollowContext {
    /// An import for the source to run while the loop goes on. The loop must not move its checkpoint,
    /// and learns of the move only when it resumes.
    pub fn import_beside(
        &self,
        entry: ImportEntry,
        stored: &StoredCheckpoint,
        reached: &PartPositions,
    ) -> BoxFuture<'static, Result<()>> {
        let import = CheckpointedImport {
            entries: vec![entry],
            checkpoint: stored.claimed.name.clone(),
            steps: steps_between(&stored.positions.clone().unwrap_or_default(), reached),
            others: Vec::new(),
            progress: Vec::new(),
            is_unbounded: true,
        };
        let engine = Engine {
            resources: self.engine.resources.beside(),
            ..self.engine.clone()
        };
        let running = import.start(&engine, self.interrupted.child_token(), self);
        let notices = self.notices.clone();
        Box::pin(async move {
            if let Imported::Done(report) = running.await? {
                report
                    .notices
                    .into_iter()
                    .for_each(|notice| notices.add(notice));
            }
            Ok(())
        })
    }
}

pub(super) struct Importer {
    /// How long one import may take before a former owner is suspected of holding its locks. The
    /// next claim evicts it.
    patience: Duration,
    has_timed_out: bool,
}

impl Importer {
    pub fn new() -> Self {
        Self {
            patience: FIRST_PATIENCE,
            has_timed_out: false,
        }
    }

    /// An interruption rolls the import back. The future must still be awaited, since the import
    /// may be committing.
    pub async fn run(
        &mut self,
        import: CheckpointedImport,
        context: &FollowContext,
    ) -> Result<Imported> {
        let stop = context.interrupted.child_token();
        let is_unbounded = import.is_unbounded;
        let mut running = import.start(&context.engine, stop.clone(), context);
        if is_unbounded {
            return running.await;
        }
        if let Ok(outcome) = tokio::time::timeout(self.patience, &mut running).await {
            return outcome;
        }
        stop.cancel();
        let limit = humantime::format_duration(self.patience);
        self.patience = self.patience.saturating_mul(2);
        self.has_timed_out = true;
        running.await.map_err(|cause| match cause.kind() {
            ErrorKind::Cancelled => error!(StoreUnavailable, "a batch took more than {limit}"),
            _ => cause,
        })
    }

    /// Whether an import has passed its time limit since the last call.
    pub fn take_timed_out(&mut self) -> bool {
        std::mem::take(&mut self.has_timed_out)
    }
}

/// A step for each part of `reached`, also where it stays in place.
pub(super) fn steps_between(stored: &PartPositions, reached: &PartPositions) -> Vec<Step> {
    let step = |(&part, &to)| Step {
        part,
        from: stored.get(&part).copied(),
        to,
    };
    reached.iter().map(step).collect()
}
