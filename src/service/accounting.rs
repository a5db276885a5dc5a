//! Telling the operator of an import that has ended: in the metrics, the traces, the log and the
//! ledger.

use std::time::SystemTime;

use scopeguard::ScopeGuard;
use uuid::Uuid;

use super::{
    lane::{Lane, PushOrigin},
    lease::LeasedJob,
    meters::ImportLabels,
    replica::Replica,
    request::{RequestedImport, Requester},
    traces::{EndedImport, start_of},
};
use crate::{
    engine::{Job, count_import},
    error::{Error, ErrorKind, Result, error},
    ledger::{JobKind, JobOrigin, JobOutcome, JobRecord, JobState},
    phrase::Spelling,
    spec::{Report, Retention, Status},
    store::GroupMember,
};

impl Replica {
    /// For a job that ran by itself.
    pub(super) fn account_for_job(
        &self,
        leased: &LeasedJob,
        job: &Job,
        outcome: Result<&Report, &Error>,
    ) {
        job.account_for_end(outcome);
        let JobRecord { store, origin, .. } = &leased.record;
        let labels = ImportLabels {
            store,
            table: (origin.targets.first())
                .or(job.progress().table.get())
                .map_or("", String::as_str),
            caller: origin.caller.as_deref(),
        };
        self.meters.count_import(labels, outcome);
        if let (Some(Retention::For(kept)), Ok(report)) = (leased.keep_keys, outcome) {
            for table in &report.tables {
                self.expiring.note(store, &table.name, kept.0);
            }
        }
        if let Some(traces) = &self.traces {
            traces.record(EndedImport {
                job: leased.record.id,
                labels,
                key: leased.key.as_deref(),
                parent: origin.trace.as_ref(),
                phases: job.progress().phases(),
                outcome,
            });
        }
    }

    /// For a push that shared its commit.
    pub(super) fn account_for_member(
        &self,
        lane: &Lane,
        member: &GroupMember,
        origin: &PushOrigin,
        outcome: Result<&Report, &Error>,
    ) {
        let push = JoblessPush {
            store: &lane.store_name,
            table: &lane.table,
            key: member.commit.receipt.key.as_deref(),
            spelling: member.plan.spelling,
            origin,
        };
        self.account_for_push(&push, outcome);
        // A stream's commits never end, and the status page shows the stream itself.
        if member.plan.advance.is_none() {
            self.list_push(&push, outcome);
        }
    }

    fn account_for_push(&self, push: &JoblessPush, outcome: Result<&Report, &Error>) {
        let JoblessPush {
            store,
            table,
            key,
            origin,
            ..
        } = *push;
        let caller = origin.claimant.name();
        let labels = ImportLabels {
            store,
            table,
            caller,
        };
        let counts = count_import(outcome);
        self.meters.count_import(labels, outcome);
        tracing::info!(
            id = %origin.job,
            store,
            table,
            key,
            caller,
            trace_id = origin.trace.as_ref().map(|trace| &trace.trace_id),
            status = %counts.status,
            rows = counts.rows,
            rejected = counts.rejected,
            error = outcome.err().map(tracing::field::display),
            "the import ended"
        );
        if let Some(traces) = &self.traces {
            traces.record(EndedImport {
                job: origin.job,
                labels,
                key,
                parent: origin.trace.as_ref(),
                phases: Vec::new(),
                outcome,
            });
        }
    }

    fn list_push(&self, push: &JoblessPush, outcome: Result<&Report, &Error>) {
        let origin = push.origin;
        if self.backlog.has_room_for(origin.claimant.table) {
            let origin_of_job = JobOrigin {
                kind: Some(origin.kind),
                caller: origin.claimant.name().map(String::from),
                targets: Vec::from_iter((!push.table.is_empty()).then(|| push.table.to_owned())),
                trace: origin.trace.clone(),
                spelling: push.spelling,
            };
            let record = JobRecord::new(origin.job, push.store, JobState::Running, origin_of_job);
            self.backlog.add(ended(record, outcome));
        }
    }
}

/// A push that has no job in the ledger.
struct JoblessPush<'a> {
    store: &'a str,
    table: &'a str,
    key: Option<&'a str>,
    spelling: Spelling,
    origin: &'a PushOrigin,
}

/// A push that has neither a job nor a place in a lane yet. If it is dropped, its client has gone.
pub(super) struct ArrivingPush<'a> {
    pub replica: &'a Replica,
    pub requester: &'a Requester,
    pub import: &'a RequestedImport,
    pub job: Uuid,
    pub kind: JobKind,
}

impl ArrivingPush<'_> {
    /// Accounts for the push if this step fails, or is dropped. A refusal is counted as such.
    pub async fn through<T>(&self, step: impl Future<Output = Result<T>>) -> Result<T> {
        let if_dropped = scopeguard::guard((), |()| self.fail(&client_gone()));
        let outcome = step.await;
        ScopeGuard::into_inner(if_dropped);
        outcome.inspect_err(|cause| self.fail(cause))
    }

    pub fn fail(&self, cause: &Error) {
        if cause.kind() == ErrorKind::Busy {
            return;
        }
        let push = JoblessPush {
            store: self.import.store(),
            table: self.import.table(),
            key: self.import.spec.key.as_deref(),
            spelling: self.requester.spelling,
            origin: &PushOrigin {
                job: self.job,
                kind: self.kind,
                claimant: self.requester.claimant_of(self.import),
                trace: self.requester.trace.clone(),
            },
        };
        self.replica.account_for_push(&push, Err(cause));
        self.replica.list_push(&push, Err(cause));
    }
}

fn client_gone() -> Error {
    error!(Cancelled, "the client went away, so nothing was stored")
}

/// The record of a job that is not in the ledger, once it has ended.
pub(super) fn ended(mut record: JobRecord, outcome: Result<&Report, &Error>) -> JobRecord {
    record.state = outcome
        .map_or(Status::Failed, |report| report.status)
        .into();
    record.created = start_of(record.id).unwrap_or_else(SystemTime::now).into();
    record.outcome = Some(match outcome {
        Ok(report) => JobOutcome::succeeded(report.clone()),
        Err(cause) => JobOutcome::failed(&record, cause),
    });
    record
}
