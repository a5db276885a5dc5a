//! Taking over a job whose lease has ended.
//!
//! The store is asked for the job's receipt before anything else, since the earlier attempt may
//! have committed. Only then is the job run again, cancelled, or given up as lost.

use std::sync::Arc;

use tracing::Instrument;

use super::{
    admission::QueuePermit,
    lease::{LeasedJob, RunnableBy},
    replica::{Replica, replica_stopping},
    running::{AttemptEnd, MAX_ATTEMPTS},
};
use crate::{
    engine::Job,
    error::{Error, Result, error},
    ledger::{JobDefinition, JobKind, JobRecord, JobState},
    spec::{ImportSpec, Report},
};

/// What the caller of a lost job can do.
fn remedy(record: &JobRecord) -> String {
    match record.origin.kind {
        Some(JobKind::Push | JobKind::Upload) => "send it again with the same key".to_owned(),
        _ => format!(
            "start it again with the same key, which is {} unless you gave one",
            record.id
        ),
    }
}

impl Replica {
    pub(super) async fn take_over(
        self: Arc<Self>,
        overdue: JobRecord,
        queued: QueuePermit,
    ) -> Result<()> {
        let definition = self.ledger.definition(overdue.id).await?;
        let lease = self.new_lease(&overdue, RunnableBy::given(definition.as_ref()));
        let Some(record) = self.ledger.take_over(overdue.id).await? else {
            return Ok(());
        };
        let scope = definition
            .as_ref()
            .map(|definition| definition.scope.clone());
        let mut leased = LeasedJob::new(record, lease, scope.unwrap_or_default());
        let first_entry = definition
            .iter()
            .flat_map(|definition| &definition.entries)
            .next();
        if let Some(Ok(spec)) = first_entry.map(ImportSpec::from_options) {
            leased = leased.with_spec(&spec);
        }
        let job = self.engine_job(&leased)?;
        let _running = self.mark_running(&job, &leased.lease);

        let span = leased.span();
        metrics::counter!("weirgate_takeovers_total").increment(1);
        span.in_scope(|| {
            tracing::info!(
                from = overdue.holder,
                attempt = leased.record.attempts,
                "taking the job over"
            );
        });
        self.resume(&leased, definition, job, queued)
            .instrument(span)
            .await;
        Ok(())
    }

    async fn resume(
        self: &Arc<Self>,
        leased: &LeasedJob,
        definition: Option<JobDefinition>,
        job: Job,
        queued: QueuePermit,
    ) {
        let record = &leased.record;
        let committed = self
            .grace_over
            .run_until_cancelled(self.fence(record))
            .await;
        match committed.unwrap_or_else(|| Err(replica_stopping())) {
            Ok(Some(report)) => {
                let end = AttemptEnd::Ended(JobState::Committed);
                self.record_end(record, end, &Ok(report)).await;
            }
            Err(cause) if record.attempts < MAX_ATTEMPTS => {
                let end = AttemptEnd::HandedBack(self.settings.lease);
                self.record_end(record, end, &Err(cause)).await;
            }
            Err(cause) => {
                let why = error!(
                    CommitUnknown,
                    ["its store cannot be asked for its receipt (", cause, ")"]
                );
                self.record_lost(record, why).await;
            }
            Ok(None) if record.cancel_requested => {
                let end = AttemptEnd::Ended(JobState::Cancelled);
                self.record_end(record, end, &Err(Error::cancelled())).await;
            }
            Ok(None) => match definition {
                Some(definition)
                    if leased.lease.is_resumable() && record.attempts <= MAX_ATTEMPTS =>
                {
                    let import =
                        self.clone()
                            .run_definition(record.clone(), definition, job.clone());
                    // No caller waits here: the attempt's result goes to the ledger.
                    self.attempt(leased, &job, Some(queued), import).await.ok();
                }
                _ => self.record_lost(record, self.why_lost(leased)).await,
            },
        }
    }

    /// Makes sure that no earlier attempt can still commit, and gives the report if one did.
    async fn fence(&self, record: &JobRecord) -> Result<Option<Report>> {
        let engine = &self.store(&record.store)?.engine;
        let id = record.id.to_string();
        engine.store.connect().await?.evict(&id).await?;
        let receipt = engine.receipt(&id).await?;
        Ok(receipt
            .filter(|receipt| receipt.resume_after.is_none())
            .map(|receipt| receipt.report))
    }

    fn why_lost(&self, leased: &LeasedJob) -> Error {
        if !self.has_atomic_receipt(&leased.record) {
            error!(
                ServerUnavailable,
                "its store has no atomic receipt, so its rows may or may not be stored"
            )
        } else if leased.lease.is_resumable() {
            error!(
                ServerUnavailable,
                "it was begun {MAX_ATTEMPTS} times without a commit"
            )
        } else if leased.record.origin.kind == Some(JobKind::Started) {
            error!(
                ServerUnavailable,
                "a source's address holds a secret, which the ledger does not keep (name it under \
                 `credentials` in the server's configuration); it did not commit"
            )
        } else {
            error!(
                ServerUnavailable,
                "its rows came from a client; it did not commit"
            )
        }
    }

    async fn record_lost(&self, record: &JobRecord, why: Error) {
        let error = why
            .noting(remedy(record))
            .within("the job's replica died, and it cannot be taken over");
        metrics::counter!("weirgate_lost_jobs_total").increment(1);
        tracing::warn!(%error, "the job is lost");
        let end = AttemptEnd::Ended(JobState::Lost);
        self.record_end(record, end, &Err(error)).await;
    }
}
