//! Telling the operator of an import that has ended: in the metrics, the traces, the log and the
//! ledger.

use std::time::SystemTime;

use super::{
    lane::{Lane, PushOrigin},
    lease::LeasedJob,
    meters::ImportLabels,
    replica::Replica,
    traces::{EndedImport, start_of},
};
use crate::{
    engine::{Job, count_import},
    error::Error,
    ledger::{JobOrigin, JobOutcome, JobRecord, JobState},
    spec::{Report, Retention, Status},
    store::GroupMember,
};

impl Replica {
    /// For a job that ran by itself, and has logged its own end.
    pub(super) fn account_for_job(
        &self,
        leased: &LeasedJob,
        job: &Job,
        outcome: Result<&Report, &Error>,
    ) {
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

    /// For a push that shared its commit, and so is not in the ledger yet.
    pub(super) fn account_for_member(
        &self,
        lane: &Lane,
        member: &GroupMember,
        origin: &PushOrigin,
        outcome: Result<&Report, &Error>,
    ) {
        let labels = ImportLabels {
            store: &lane.store_name,
            table: &lane.table,
            caller: origin.claimant.name(),
        };
        let key = member.commit.receipt.key.as_deref();
        let counts = count_import(outcome);
        self.meters.count_import(labels, outcome);
        tracing::info!(
            id = member.job(),
            store = labels.store,
            table = labels.table,
            key,
            caller = labels.caller,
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
        // A stream's commits never end, and the status page shows the stream itself.
        if member.plan.advance.is_none() && self.backlog.has_room_for(origin.claimant.table) {
            let origin_of_job = JobOrigin {
                kind: Some(origin.kind),
                caller: labels.caller.map(String::from),
                targets: vec![lane.table.clone()],
                trace: origin.trace.clone(),
                spelling: member.plan.spelling,
            };
            let record = JobRecord::new(
                origin.job,
                &lane.store_name,
                JobState::Running,
                origin_of_job,
            );
            self.backlog.add(ended(record, outcome));
        }
    }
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
