//! One attempt at a job under this replica's lease, and telling the ledger how the attempt went.

use std::{sync::Arc, time::Duration};

use tracing::Instrument;
use uuid::Uuid;

use super::{
    admission::QueuePermit,
    lease::{JobLease, LeasedJob, RunnableBy},
    replica::{Replica, RunningJob, replica_stopping},
    request::Requester,
};
use crate::{
    engine::Job,
    error::{Error, ErrorKind, Result},
    ledger::{
        JobDefinition, JobKind, JobOutcome, JobRecord, JobState, LeaseStatus, without_values,
    },
    pipeline::JobOptions,
    schema::TableName,
    spec::{ImportSpec, Report, Status},
};

/// A job that kills its replica must not kill them all for ever.
pub(super) const MAX_ATTEMPTS: u32 = 5;

/// What the ledger is told of an attempt.
#[derive(Clone, Copy)]
pub(super) enum AttemptEnd {
    Ended(JobState),
    /// Any replica may take the job after this long.
    HandedBack(Duration),
}

/// Keeps a job among the replica's running ones, whose leases are renewed, until it is dropped.
pub(super) struct RunningGuard<'a> {
    replica: &'a Replica,
    job: Uuid,
}

impl Drop for RunningGuard<'_> {
    fn drop(&mut self) {
        self.replica.running().remove(&self.job);
        self.replica.job_ended.notify_waiters();
    }
}

impl LeasedJob {
    /// A commit of unknown outcome is settled by another attempt, and a shared import's parts are
    /// costly to make again.
    fn is_worth_another_attempt(&self, cause: &Error) -> bool {
        if !self.lease.is_resumable() || self.record.attempts >= MAX_ATTEMPTS {
            return false;
        }
        match cause.kind() {
            ErrorKind::CommitUnknown | ErrorKind::ServerUnavailable => true,
            kind => kind.is_retryable() && self.record.origin.kind == Some(JobKind::Shared),
        }
    }
}

impl Replica {
    /// A store that says what it is only once it is connected is behind a generic driver, and all
    /// such stores have transactions.
    pub(super) fn has_atomic_receipt(&self, record: &JobRecord) -> bool {
        let Ok(served) = self.store(&record.store) else {
            return false;
        };
        let connected = served.engine.store.connected();
        connected.is_none_or(|store| store.capabilities().atomic_receipt)
    }

    /// Without an atomic receipt, another replica could not tell whether the job has committed.
    pub(super) fn new_lease(&self, record: &JobRecord, runnable_by: RunnableBy) -> Arc<JobLease> {
        let runnable_by = if self.has_atomic_receipt(record) {
            runnable_by
        } else {
            RunnableBy::ThisReplica
        };
        Arc::new(JobLease::new(
            record.id,
            runnable_by,
            self.ledger.clone(),
            self.settings.lease,
        ))
    }

    /// With its id as its key, a job happens once however often it is run.
    pub(super) fn keyed(&self, record: &JobRecord, mut spec: ImportSpec) -> Result<ImportSpec> {
        if spec.key.is_none() {
            spec.key = Some(record.id.to_string());
        }
        self.with_store_defaults(&record.store, spec)
    }

    /// The engine's job for an attempt.
    pub(super) fn engine_job(&self, leased: &LeasedJob) -> Result<Job> {
        let LeasedJob {
            record,
            lease,
            scope,
            ..
        } = leased;
        let requester = Requester::of_job(record, scope.clone());
        let options = JobOptions {
            lease: Some(lease.clone()),
            ..self.job_options(&requester)
        };
        let job = self.store(&record.store)?.engine.job();
        Ok(job.with_options(record.id, lease.stop.clone(), options))
    }

    pub(super) fn mark_running(&self, job: &Job, lease: &Arc<JobLease>) -> RunningGuard<'_> {
        let running = RunningJob {
            job: job.clone(),
            lease: lease.clone(),
        };
        self.running().insert(lease.job, running);
        RunningGuard {
            replica: self,
            job: lease.job,
        }
    }

    /// A job's first attempt. With no permit, `import` waits for its places itself.
    pub(super) async fn run<F: Future<Output = Result<Report>> + Send + 'static>(
        self: Arc<Self>,
        leased: LeasedJob,
        queued: Option<QueuePermit>,
        import: impl FnOnce(Job) -> F + Send + 'static,
    ) -> Result<Report> {
        let job = self.engine_job(&leased)?;
        let _running = self.mark_running(&job, &leased.lease);
        self.attempt(&leased, &job, queued, import(job.clone()))
            .instrument(leased.span())
            .await
    }

    /// Runs a job from what the ledger keeps of it.
    pub(super) async fn run_definition(
        self: Arc<Self>,
        record: JobRecord,
        definition: JobDefinition,
        job: Job,
    ) -> Result<Report> {
        let mut specs = Vec::new();
        for options in &definition.entries {
            specs.push(self.keyed(&record, ImportSpec::from_options(options)?)?);
        }
        if record.origin.kind == Some(JobKind::Shared) {
            self.publish(&record, specs, job).await
        } else {
            job.import(specs).await
        }
    }

    pub(super) async fn attempt(
        &self,
        leased: &LeasedJob,
        job: &Job,
        queued: Option<QueuePermit>,
        import: impl Future<Output = Result<Report>> + Send + 'static,
    ) -> Result<Report> {
        let (end, result) = match self.import_in_turn(leased, queued, import).await {
            Ok(report) => {
                let report = self.report_for_caller(leased, report).await;
                (AttemptEnd::Ended(report.status.into()), Ok(report))
            }
            Err(cause) if cause.kind() == ErrorKind::Cancelled && leased.lease.was_cancelled() => {
                (AttemptEnd::Ended(JobState::Cancelled), Err(cause))
            }
            Err(cause)
                if cause.kind() == ErrorKind::Cancelled && self.grace_over.is_cancelled() =>
            {
                let end = if leased.lease.is_resumable() {
                    AttemptEnd::HandedBack(Duration::ZERO)
                } else {
                    AttemptEnd::Ended(JobState::Failed)
                };
                (end, Err(replica_stopping().noting(cause)))
            }
            Err(cause) if leased.is_worth_another_attempt(&cause) => {
                (AttemptEnd::HandedBack(self.settings.lease), Err(cause))
            }
            Err(cause) => (AttemptEnd::Ended(JobState::Failed), Err(cause)),
        };
        self.account_for_job(leased, job, result.as_ref());
        let _turn = match result {
            Ok(_) => None,
            Err(_) => Some(self.turn_at_ledger(&self.claimant_of(&leased.record)).await),
        };
        self.record_end(&leased.record, end, &result).await;
        result
    }

    /// Waits for a run permit and imports. The end of the grace period stops both.
    async fn import_in_turn(
        &self,
        leased: &LeasedJob,
        queued: Option<QueuePermit>,
        import: impl Future<Output = Result<Report>> + Send + 'static,
    ) -> Result<Report> {
        let stop = leased.lease.stop.clone();
        let work = async move {
            let mut _permit = None;
            if let Some(queued) = queued {
                let permit = stop.run_until_cancelled(queued.wait_to_run(None)).await;
                _permit = Some(permit.ok_or_else(Error::cancelled)??);
            }
            import.await
        };
        // In a task of its own, so that a panic is this job's failure.
        let mut work = tokio::spawn(leased.lease.watch.over(work.in_current_span()));
        match self.grace_over.run_until_cancelled(&mut work).await {
            Some(joined) => joined?,
            None => {
                leased.lease.stop.cancel();
                work.await?
            }
        }
    }

    /// A repeated key is answered with the report of the job that committed it. That job is this
    /// one in an earlier attempt, or another, and callers share a table's keys.
    async fn report_for_caller(&self, leased: &LeasedJob, mut report: Report) -> Report {
        if report.job == leased.record.id.to_string() {
            if report.status == Status::AlreadyCommitted {
                report.status = Status::Committed;
            }
        } else if !self.is_of_same_caller(&leased.record, &report.job).await {
            report = without_values(&report);
            report.tables.retain(|table| {
                TableName::parse(&table.name).is_ok_and(|table| leased.scope.holds(&table))
            });
        }
        report
    }

    async fn is_of_same_caller(&self, record: &JobRecord, other_job: &str) -> bool {
        let Some(caller) = &record.origin.caller else {
            return true;
        };
        if let Ok(id) = other_job.parse()
            && let Ok(Some(other)) = self.ledger.get(id).await
        {
            return other.origin.caller.as_ref() == Some(caller);
        }
        let Ok(served) = self.store(&record.store) else {
            return false;
        };
        let receipt = served.engine.receipt(other_job);
        let receipt = self.grace_over.run_until_cancelled(receipt).await;
        matches!(receipt, Some(Ok(Some(receipt))) if receipt.user == *caller)
    }

    /// If the ledger cannot be told, the lease runs out, and whoever takes over finds the receipt.
    pub(super) async fn record_end(
        &self,
        record: &JobRecord,
        end: AttemptEnd,
        result: &Result<Report>,
    ) {
        let recorded = match end {
            AttemptEnd::Ended(state) => {
                let outcome = JobOutcome::of(record, result);
                self.ledger.end(record.id, state, &outcome).await
            }
            AttemptEnd::HandedBack(delay) => self.ledger.hand_back(record.id, delay).await,
        };
        match recorded {
            Ok(LeaseStatus::Held) => {
                if let AttemptEnd::HandedBack(_) = end {
                    tracing::info!("the job was handed back");
                } else if record.origin.kind == Some(JobKind::Shared) {
                    self.remove_parts(record.id).await;
                }
            }
            Ok(LeaseStatus::Lost) => tracing::warn!("another replica has taken the job over"),
            Err(error) => tracing::warn!(%error, "the job's end could not be recorded"),
        }
    }
}
