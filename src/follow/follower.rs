//! The loop. It alone moves a checkpoint, and tells a source of a stretch only once the store has
//! committed it.

use std::{
    mem,
    sync::{Arc, PoisonError},
};

use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use super::{
    BadRecords, CheckpointOutcome, ClaimedCheckpoint, Follow, FollowContext, FollowOptions,
    OnNotice, PartPositions, SharedStatus, StoredCheckpoint, Stretch, StretchRefusal,
    context::NoticeLog,
    dead_letters::{SeparateLetters, letters_entry},
    importer::{CheckpointedImport, Importer, steps_between},
    lock_status,
    retries::{Resumption, Retries},
    summary::RunSummary,
};
use crate::{
    engine::{Engine, ImportEntry},
    error::{Error, ErrorKind, Result, fail},
    phrase::{option, phrase},
    pipeline::Imported,
    spec::Report,
    store::Step,
};

enum FollowState {
    /// The source is claimed, resumed and read, until something ends that.
    Following,
    /// The reader is dropped, for this cause.
    Interrupted(Error),
    /// The source has no more to give.
    CaughtUp,
    Stopped,
    Failed(Error),
}

/// How one try to store a stretch ended.
enum StretchOutcome {
    Durable(CheckpointOutcome),
    Refused(StretchRefusal),
}

/// One run of one source into one store.
pub(crate) struct Follower {
    engine: Engine,
    options: Arc<FollowOptions>,
    notices: Arc<NoticeLog>,
    status: SharedStatus,
    importer: Importer,
    retries: Retries,
    retry_count: metrics::Counter,
    summary: RunSummary,
}

impl Follower {
    pub fn new(
        engine: Engine,
        options: FollowOptions,
        on_notice: OnNotice,
        status: SharedStatus,
    ) -> Self {
        let options = Arc::new(options);
        let notices = Arc::new(NoticeLog::new(on_notice, options.spelling));
        let name = options.name.clone();
        let retry_count = metrics::counter!("weirgate_consumer_retries_total", "consumer" => name);
        retry_count.increment(0);
        Self {
            engine,
            importer: Importer::new(),
            retries: Retries::new(options.ends),
            retry_count,
            summary: RunSummary::new(options.clone(), notices.clone()),
            options,
            notices,
            status,
        }
    }

    /// Runs until it is stopped, the source ends, or it meets what waiting does not cure. The
    /// report sums up all commits.
    pub async fn run(
        mut self,
        source: &mut impl Follow,
        stop: &CancellationToken,
    ) -> Result<Report> {
        let up = metrics::gauge!("weirgate_consumer_up", "consumer" => self.options.name.clone());
        up.set(1);
        let mut state = FollowState::Following;
        let failure = loop {
            state = match state {
                FollowState::Following => match self.follow(source, stop).await {
                    Ok(()) => FollowState::CaughtUp,
                    Err(cause) => FollowState::Interrupted(cause),
                },
                FollowState::Interrupted(cause) => self.recover(cause, stop).await,
                FollowState::CaughtUp | FollowState::Stopped => break None,
                FollowState::Failed(cause) => break Some(cause),
            };
        };
        source.close().await;
        up.set(0);
        self.show_error(failure.as_ref());
        match failure {
            Some(cause) => Err(cause),
            None => Ok(self.summary.finish()),
        }
    }

    /// Decides whether the run goes on, and pauses if it does.
    async fn recover(&mut self, cause: Error, stop: &CancellationToken) -> FollowState {
        if !cause.kind().is_retryable() {
            return FollowState::Failed(cause);
        }
        if stop.is_cancelled() {
            return FollowState::Stopped;
        }
        // A store that is only slow has no outage.
        if self.importer.take_timed_out() {
            self.retries.end_outage();
        }
        let pause = match self.retries.after(&cause) {
            Ok(Resumption::AtOnce) => return FollowState::Following,
            Ok(Resumption::After(pause)) => pause,
            Err(cause) => return FollowState::Failed(cause),
        };
        self.retry_count.increment(1);
        let shown = humantime::format_duration(pause);
        let remark = phrase![&cause, "; trying again in {shown}"];
        self.notices.say(&remark);
        self.show_error(Some(&cause));
        match stop.run_until_cancelled(tokio::time::sleep(pause)).await {
            Some(()) => FollowState::Following,
            None => FollowState::Stopped,
        }
    }

    fn show_error(&self, cause: Option<&Error>) {
        lock_status(&self.status).error = cause.map(|cause| cause.spelt(self.options.spelling));
    }

    /// Follows the source under one claim. It ends well only when the source does.
    async fn follow(&mut self, source: &mut impl Follow, stop: &CancellationToken) -> Result<()> {
        let connected = stop.run_until_cancelled(self.engine.store.connect()).await;
        let context = &FollowContext {
            store: connected.ok_or_else(Error::cancelled)??,
            engine: self.engine.clone(),
            options: self.options.clone(),
            notices: self.notices.clone(),
            status: self.status.clone(),
            interrupted: stop.child_token(),
        };
        let claim = context.interruptible(source.claim(context)).await?;
        let interrupted = context.interrupted.clone();
        let _watching = AbortOnDropHandle::new(tokio::spawn(async move {
            claim.revoked.await;
            interrupted.cancel();
        }));
        let mut stored = Vec::new();
        for claimed in claim.checkpoints {
            stored.push(context.interruptible(take_over(claimed, context)).await?);
        }
        let resuming = source.resume(&stored, context);
        let mut reader = context.interruptible(resuming).await?;
        loop {
            let reading = source.next(&mut reader, context);
            let Some(stretch) = context.interruptible(reading).await? else {
                return Ok(());
            };
            let others = stretch.also_reached.iter().map(|(at, _)| *at);
            if others
                .chain([stretch.checkpoint])
                .any(|at| at >= stored.len())
            {
                return Err(Error::internal("a stretch's checkpoint was not claimed"));
            }
            self.store(stretch, &mut stored, source, &mut reader, context)
                .await?;
        }
    }

    /// Has the source revise a stretch until the store takes it.
    async fn store<S: Follow>(
        &mut self,
        mut stretch: Stretch,
        stored: &mut [StoredCheckpoint],
        source: &mut S,
        reader: &mut S::Reader,
        context: &FollowContext,
    ) -> Result<()> {
        let mut separate = None;
        let outcome = loop {
            self.store_letters_first(
                &stretch,
                &stored[stretch.checkpoint],
                &mut separate,
                context,
            )
            .await?;
            match self.commit(&mut stretch, stored, context).await? {
                StretchOutcome::Durable(outcome) => break outcome,
                StretchOutcome::Refused(refusal) => {
                    let revising = source.revise(reader, refusal, context);
                    stretch = context.interruptible(revising).await?;
                }
            }
        };
        self.summary.add_stretch(&stretch);
        self.status
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .new_rows += stretch.rows as u64;
        source.committed(reader, outcome, context).await?;
        self.show_error(None);
        if stretch.records > 0 {
            self.retries.reset();
        }
        if let BadRecords::Stop(fault) | BadRecords::SkipThenStop(_, fault) = stretch.bad {
            let remedy = option("on_error").set_to("skip");
            fail!(
                BadRow,
                [
                    fault,
                    "; all before it is stored, and ",
                    remedy,
                    " makes it a dead letter"
                ]
            );
        }
        Ok(())
    }

    /// Where tables commit one by one, dead letters must be stored before the checkpoint passes
    /// their records.
    async fn store_letters_first(
        &mut self,
        stretch: &Stretch,
        checkpoint: &StoredCheckpoint,
        separate: &mut Option<SeparateLetters>,
        context: &FollowContext,
    ) -> Result<()> {
        let Some(letters) = stretch.bad.letters() else {
            return Ok(());
        };
        if context.store.capabilities().several_tables {
            return Ok(());
        }
        let separate = match separate {
            Some(separate) => separate,
            None => {
                let opening = SeparateLetters::open(&checkpoint.claimed, context);
                separate.insert(context.interruptible(opening).await?)
            }
        };
        if let Some(report) = separate.store(letters, &mut self.importer, context).await? {
            self.summary.add_import(report);
        }
        Ok(())
    }

    /// Imports a stretch's entries with the steps of its checkpoint, unless there is nothing to
    /// store.
    async fn commit(
        &mut self,
        stretch: &mut Stretch,
        stored: &mut [StoredCheckpoint],
        context: &FollowContext,
    ) -> Result<StretchOutcome> {
        let checkpoint = &stored[stretch.checkpoint];
        let steps = moving_steps(checkpoint, &stretch.reached);
        let of_other = |(at, reached): &(usize, _)| {
            (
                stored[*at].claimed.name.clone(),
                moving_steps(&stored[*at], reached),
            )
        };
        let mut others = Vec::from_iter(stretch.also_reached.iter().map(of_other));
        others.retain(|(_, steps)| !steps.is_empty());
        let has_steps = !steps.is_empty() || !others.is_empty();
        let entries = take_entries(stretch, has_steps, &checkpoint.claimed, context).await?;
        let moves = !entries.is_empty() && has_steps;
        if !entries.is_empty() {
            let import = CheckpointedImport {
                entries,
                checkpoint: checkpoint.claimed.name.clone(),
                steps,
                others,
                progress: stretch.progress.clone(),
                is_unbounded: stretch.is_unbounded,
            };
            match self.importer.run(import, context).await {
                Ok(Imported::Done(report)) => self.summary.add_import(*report),
                Ok(Imported::BadRows(rows)) => {
                    return Ok(StretchOutcome::Refused(StretchRefusal::BadRows(rows)));
                }
                Err(cause) if cause.kind() == ErrorKind::Limit => {
                    return Ok(StretchOutcome::Refused(StretchRefusal::Limit(cause)));
                }
                Err(cause) => return Err(cause),
            }
        }
        let own = [(stretch.checkpoint, stretch.reached.clone())];
        for (at, reached) in own.iter().chain(&stretch.also_reached).filter(|_| moves) {
            if let Some(positions) = &mut stored[*at].positions {
                positions.extend(reached);
            }
        }
        Ok(StretchOutcome::Durable(
            match stored[stretch.checkpoint].positions {
                Some(_) if moves => CheckpointOutcome::Moved,
                Some(_) => CheckpointOutcome::Unmoved,
                None => CheckpointOutcome::NotKept,
            },
        ))
    }
}

/// A step for each part that the store has elsewhere.
fn moving_steps(checkpoint: &StoredCheckpoint, reached: &PartPositions) -> Vec<Step> {
    let Some(positions) = &checkpoint.positions else {
        return Vec::new();
    };
    let mut steps = steps_between(positions, reached);
    steps.retain(|step| step.from != Some(step.to));
    steps
}

/// Evicts the former owners of a checkpoint's parts, and reads where they left it.
async fn take_over(
    claimed: ClaimedCheckpoint,
    context: &FollowContext,
) -> Result<StoredCheckpoint> {
    // An owner that was paused may still hold its locks. If the store refuses to end that owner's
    // transaction, the next import waits for the locks.
    for part in &claimed.owned {
        match context.store.evict(&claimed.name.job_of(*part)).await {
            Err(cause) if cause.kind() != ErrorKind::StoreRefused => return Err(cause),
            _ => {}
        }
    }
    let positions = match context.store.checkpoints() {
        Some(checkpoints) => Some(checkpoints.positions(&claimed.name, &claimed.parts).await?),
        None => None,
    };
    Ok(StoredCheckpoint { claimed, positions })
}

/// What a stretch's import holds. Nothing, if no import is needed or possible.
async fn take_entries(
    stretch: &mut Stretch,
    has_steps: bool,
    checkpoint: &ClaimedCheckpoint,
    context: &FollowContext,
) -> Result<Vec<ImportEntry>> {
    let several_tables = context.store.capabilities().several_tables;
    let imports_rows = if stretch.rows > 0 || stretch.is_unbounded {
        true
    } else if !has_steps {
        false
    } else {
        // A store whose tables commit one by one has nowhere to keep a checkpoint until the table
        // exists.
        let describing = context.describe(&checkpoint.name.table);
        several_tables || context.interruptible(describing).await?.is_some()
    };
    let mut entries = mem::take(&mut stretch.entries);
    if !imports_rows {
        entries.clear();
    }
    if several_tables && let Some(letters) = stretch.bad.letters() {
        entries.push(letters_entry(letters.rows.clone(), &context.options));
    }
    Ok(entries)
}
