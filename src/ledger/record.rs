//! What the ledger keeps of a job. The JSON of these types is a stored format.

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use uuid::Uuid;

use crate::{
    error::{Error, ErrorKind, Result},
    phrase::Spelling,
    pipeline::Phase,
    spec::{Report, Status, TableReport, TableScope},
};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum JobState {
    Open,
    Running,
    Committed,
    AlreadyCommitted,
    Skipped,
    Planned,
    Failed,
    Cancelled,
    Lost,
}

impl JobState {
    pub fn has_ended(self) -> bool {
        !matches!(self, Self::Open | Self::Running)
    }
}

impl From<Status> for JobState {
    fn from(status: Status) -> Self {
        match status {
            Status::Committed => Self::Committed,
            Status::AlreadyCommitted => Self::AlreadyCommitted,
            Status::Skipped => Self::Skipped,
            Status::Planned => Self::Planned,
            Status::Failed => Self::Failed,
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum JobKind {
    Started,
    Upload,
    Push,
    Shared,
}

macro_rules! shown_as_stored {
    ($($name:ty),+) => {$(
        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                self.serialize(f)
            }
        }
    )+};
}

shown_as_stored!(JobState, JobKind);

/// The ids in a `traceparent` header.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Trace {
    pub trace_id: String,
    pub parent_id: String,
    /// The caller does not record this trace.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_unsampled: bool,
}

/// Who asked for what.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct JobOrigin {
    /// None for a job that is known only by its receipt.
    pub kind: Option<JobKind>,
    pub caller: Option<String>,
    /// The tables that the request named.
    pub targets: Vec<String>,
    pub trace: Option<Trace>,
    /// How the caller writes options. Every replica that runs the job words its messages so.
    #[serde(default)]
    pub spelling: Spelling,
}

/// All that another replica needs to run a job. A definition holds no secret.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct JobDefinition {
    /// The options of each entry.
    pub entries: Vec<Map<String, Value>>,
    pub scope: TableScope,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct JobProgress {
    pub bytes: u64,
    pub total_bytes: u64,
    pub rows: u64,
}

/// What a running job is busy with.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct JobActivity {
    pub phase: Phase,
    pub waits_for: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct JobOutcome {
    pub report: Report,
    pub error: Option<ErrorKind>,
}

impl JobOutcome {
    pub fn of(job: &JobRecord, result: &Result<Report>) -> Self {
        match result {
            Ok(report) => Self::succeeded(report.clone()),
            Err(cause) => Self::failed(job, cause),
        }
    }

    pub fn succeeded(report: Report) -> Self {
        Self {
            report,
            error: None,
        }
    }

    pub fn failed(job: &JobRecord, cause: &Error) -> Self {
        let report = Report {
            error: Some(cause.spelt(job.origin.spelling)),
            ..Report::failed(&job.id.to_string(), cause)
        };
        Self {
            report,
            error: Some(cause.kind()),
        }
    }

    pub fn into_result(self) -> Result<Report> {
        let Some(kind) = self.error else {
            return Ok(self.report);
        };
        let message = self.report.error.unwrap_or_default();
        let bad_row = self.report.bad_rows.into_iter().next();
        Err(Error::new(kind, message).with_row(bad_row))
    }
}

/// What a report may tell another caller: names and counts. Errors, notices and bad rows are left
/// out, since they quote values and sources.
pub(crate) fn without_values(report: &Report) -> Report {
    const WITHHELD: &str =
        "the job is another caller's, so its messages and bad rows are not shown";
    let counts = |table: &TableReport| TableReport {
        preview: None,
        ..table.clone()
    };
    let mut shown = Report {
        job: report.job.clone(),
        status: report.status,
        tables: report.tables.iter().map(counts).collect(),
        ..Report::default()
    };
    if report.error.is_some() {
        shown.error = Some(WITHHELD.to_owned());
    } else {
        shown.notices.push(WITHHELD.to_owned());
    }
    shown
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct JobRecord {
    pub id: Uuid,
    pub store: String,
    pub state: JobState,
    pub origin: JobOrigin,
    /// The replica that runs the job, or ran it last.
    pub holder: String,
    pub attempts: u32,
    pub cancel_requested: bool,
    pub created: DateTime<Utc>,
    pub updated: DateTime<Utc>,
    pub progress: JobProgress,
    /// From its replica's presence, and not from its row.
    pub activity: Option<JobActivity>,
    pub outcome: Option<JobOutcome>,
}

impl JobRecord {
    /// Those that it named, and those in its report.
    pub fn tables(&self) -> impl Iterator<Item = &String> {
        let reported = self
            .outcome
            .iter()
            .flat_map(|outcome| &outcome.report.tables);
        self.origin
            .targets
            .iter()
            .chain(reported.map(|table| &table.name))
    }

    pub fn new(id: Uuid, store: &str, state: JobState, origin: JobOrigin) -> Self {
        Self {
            id,
            store: store.to_owned(),
            state,
            origin,
            holder: String::new(),
            attempts: 0,
            cancel_requested: false,
            created: Utc::now(),
            updated: Utc::now(),
            progress: JobProgress::default(),
            activity: None,
            outcome: None,
        }
    }

    /// A job that is not in the ledger: a plan, or a job that was pruned.
    pub fn of_report(store: &str, report: Report) -> Self {
        let id = report.job.parse().unwrap_or_default();
        Self::new(id, store, JobState::Running, JobOrigin::default()).ended_with(report)
    }

    pub fn ended_with(self, report: Report) -> Self {
        Self {
            state: report.status.into(),
            outcome: Some(JobOutcome::succeeded(report)),
            ..self
        }
    }
}

/// A staged part of a shared import.
#[derive(Debug, Clone, Serialize)]
pub(crate) struct StagedPart {
    pub token: String,
    pub table: String,
    pub rows: u64,
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{error::error, phrase::option};

    #[test]
    fn an_origin_that_was_stored_without_a_spelling_has_flags() {
        let stored = r#"{"kind": "push", "caller": null, "targets": ["orders"], "trace": null}"#;

        let origin: JobOrigin = serde_json::from_str(stored).unwrap();

        assert_eq!(origin.spelling, Spelling::Flags);
    }

    #[test]
    fn a_failure_is_kept_in_its_callers_spelling() {
        let origin = JobOrigin {
            spelling: Spelling::Keys,
            ..JobOrigin::default()
        };
        let job = JobRecord::new(Uuid::nil(), "default", JobState::Running, origin);

        let outcome = JobOutcome::failed(&job, &error!(Limit, ["raise ", option("max_errors")]));

        assert_eq!(outcome.report.error.unwrap(), r#"raise "max_errors""#);
    }
}
