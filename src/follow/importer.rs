//! One import that moves a checkpoint, under a time limit.

use std::{sync::Arc, time::Duration};

use super::{FollowContext, PartPositions};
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
    pub progress: Vec<PartitionReport>,
}

pub(super) struct Importer {
    engine: Engine,
    /// How long one import may take before a former owner is suspected of holding its locks. The
    /// next claim evicts it.
    patience: Duration,
    has_timed_out: bool,
}

impl Importer {
    pub fn new(engine: Engine) -> Self {
        Self {
            engine,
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
        let advance = Advance {
            checkpoint: import.checkpoint,
            steps: import.steps,
            keep_receipt: Some(context.options.keep_receipts),
        };
        let options = JobOptions {
            advance: Some(Arc::new(advance)),
            partitions: import.progress,
            spelling: context.spelling(),
            ..JobOptions::default()
        };
        let stop = context.interrupted.child_token();
        let id = uuid::Uuid::now_v7();
        let job = self.engine.job().with_options(id, stop.clone(), options);
        let mut running = Box::pin(job.run_or_hand_back(import.entries));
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
