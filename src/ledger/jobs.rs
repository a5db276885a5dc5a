//! What a replica asks of the ledger. A change to a running job holds only under the job's lease.

use std::{collections::HashSet, time::Duration};

use serde::{Serialize, de::DeserializeOwned};
use uuid::Uuid;

use super::{
    database::LedgerDatabase,
    id_prefix::IdPrefix,
    record::{JobDefinition, JobOutcome, JobProgress, JobRecord, JobState, StagedPart},
    rows::{PART, RECORD, damaged, id_of, json_at, part_of, record_of, to_json},
};
use crate::{error::Result, store::text_at};

const JOBS_A_STATEMENT: usize = 100;
const LIVE: &str = "state IN ('open', 'running')";
/// `$1` is this replica.
const LEASED_HERE: &str = "state = 'running' AND holder = $1 AND held = 1";
const SET_CANCELLED: &str = "state = 'cancelled', outcome = $2, due = NULL";

pub(crate) struct JobLedger {
    pub(super) database: LedgerDatabase,

    /// This replica's name, which no other process ever had.
    holder: String,
    lease: Duration,
}

/// Which jobs to list.
#[derive(Default)]
pub(crate) struct JobFilter<'a> {
    pub before: Option<Uuid>,
    pub store: Option<&'a str>,
    pub state: Option<JobState>,
    pub id_prefix: Option<&'a IdPrefix>,
}

/// Whether a running job was still this replica's. If not, nothing was changed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum LeaseStatus {
    Held,
    Lost,
}

/// A lease that was extended.
pub(crate) struct Renewal {
    pub job: Uuid,
    pub cancel_requested: bool,
}

impl JobLedger {
    /// Does not connect yet.
    pub fn new(address: &str, lease: Duration) -> Result<Self> {
        let host = whoami::hostname().unwrap_or_default();
        let instance = Uuid::now_v7().simple().to_string();
        Ok(Self {
            database: LedgerDatabase::new(address)?,
            holder: format!("{host}-{}", &instance[20..]),
            lease,
        })
    }

    pub fn holder(&self) -> &str {
        &self.holder
    }

    pub async fn prepare(&self) -> Result<()> {
        self.database.prepare().await
    }

    async fn records(&self, sql: &str, parameters: &[&str]) -> Result<Vec<JobRecord>> {
        let rows = self.database.query(sql, parameters).await?;
        rows.iter().map(record_of).collect()
    }

    /// The job after the update; none if `condition` did not hold. `$1` is this replica, and
    /// `parameters` follow it.
    async fn update(
        &self,
        job: Uuid,
        set: &str,
        condition: &str,
        parameters: &[&str],
    ) -> Result<Option<JobRecord>> {
        // A database refuses a parameter that the statement does not use, hence the test of `$1`.
        let sql = format!(
            "UPDATE _weirgate_jobs SET {set}, updated = NOW \
             WHERE id = '{job}' AND {condition} AND $1 <> '' RETURNING {RECORD}"
        );
        let parameters = [&[self.holder.as_str()], parameters].concat();
        Ok(self.records(&sql, &parameters).await?.pop())
    }

    async fn update_leased(
        &self,
        job: Uuid,
        set: &str,
        parameters: &[&str],
    ) -> Result<LeaseStatus> {
        Ok(
            match self.update(job, set, LEASED_HERE, parameters).await? {
                Some(_) => LeaseStatus::Held,
                None => LeaseStatus::Lost,
            },
        )
    }

    /// The assignments that give this replica a job's lease.
    fn set_leased(&self) -> String {
        format!(
            "state = 'running', holder = $1, held = 1, attempts = attempts + 1, due = NOW + {}",
            self.lease.as_millis()
        )
    }

    /// Adds a job that this replica runs. With no definition, no other replica can run it.
    pub async fn add_running(
        &self,
        job: &JobRecord,
        definition: Option<&JobDefinition>,
    ) -> Result<JobRecord> {
        self.add(job, definition, self.lease).await
    }

    /// Adds a shared import, which expires after `open_for`.
    pub async fn add_open(
        &self,
        job: &JobRecord,
        definition: &JobDefinition,
        open_for: Duration,
    ) -> Result<JobRecord> {
        self.add(job, Some(definition), open_for).await
    }

    async fn add(
        &self,
        job: &JobRecord,
        definition: Option<&JobDefinition>,
        due_in: Duration,
    ) -> Result<JobRecord> {
        let JobRecord { id, state, .. } = job;
        let held = u8::from(*state == JobState::Running);
        let attempts = held;
        let due_in = due_in.as_millis();
        let sql = format!(
            "INSERT INTO _weirgate_jobs VALUES ('{id}', $1, '{state}', $2, $3, {held}, {attempts}, \
             0, NOW + {due_in}, NOW, NOW, '[0,0,0]', $4, NULL, NULL) RETURNING {RECORD}"
        );
        let origin = to_json(&job.origin)?;
        let definition = to_json(&definition)?;
        let mut added = self
            .records(&sql, &[&job.store, &origin, &self.holder, &definition])
            .await?;
        added.pop().ok_or_else(|| damaged("a new job is missing"))
    }

    /// Adds jobs that this replica has run to their end.
    pub async fn add_ended(&self, jobs: &[JobRecord]) -> Result<()> {
        for jobs in jobs.chunks(JOBS_A_STATEMENT) {
            let mut rows = Vec::new();
            let mut texts = vec![self.holder.clone()];
            for job in jobs {
                let JobRecord { id, state, .. } = job;
                let [store, origin, outcome] = [1, 2, 3].map(|next| texts.len() + next);
                let took = (job.updated - job.created).num_milliseconds().max(0);
                rows.push(format!(
                    "('{id}', ${store}, '{state}', ${origin}, $1, 1, 1, 0, NULL, NOW - {took}, NOW, \
                     '[0,0,0]', 'null', NULL, ${outcome})"
                ));
                texts.extend([
                    job.store.clone(),
                    to_json(&job.origin)?,
                    to_json(&job.outcome)?,
                ]);
            }
            let sql = format!(
                "INSERT INTO _weirgate_jobs VALUES {} ON CONFLICT DO NOTHING",
                rows.join(", ")
            );
            let parameters = Vec::from_iter(texts.iter().map(String::as_str));
            self.database.query(&sql, &parameters).await?;
        }
        Ok(())
    }

    /// This replica's running jobs that a caller has asked to cancel.
    pub async fn cancelled_jobs(&self) -> Result<HashSet<Uuid>> {
        let sql =
            format!("SELECT id FROM _weirgate_jobs WHERE {LIVE} AND {LEASED_HERE} AND cancel = 1");
        let rows = self.database.query(&sql, &[&self.holder]).await?;
        rows.iter().map(id_of).collect()
    }

    pub async fn get(&self, job: Uuid) -> Result<Option<JobRecord>> {
        let sql = format!("SELECT {RECORD} FROM _weirgate_jobs WHERE id = '{job}'");
        Ok(self.records(&sql, &[]).await?.pop())
    }

    /// The newest first, since ids sort by time.
    pub async fn list(&self, filter: &JobFilter<'_>, limit: usize) -> Result<Vec<JobRecord>> {
        let mut conditions = vec!["$1 IN ('', store)".to_owned()];
        if let Some(job) = filter.before {
            conditions.push(format!("id < '{job}'"));
        }
        if let Some(state) = filter.state {
            conditions.push(format!("state = '{state}'"));
        }
        if let Some(prefix) = filter.id_prefix {
            conditions.push(format!("id LIKE '{prefix}%'"));
        }
        let sql = format!(
            "SELECT {RECORD} FROM _weirgate_jobs WHERE {} ORDER BY id DESC LIMIT {limit}",
            conditions.join(" AND ")
        );
        self.records(&sql, &[filter.store.unwrap_or_default()])
            .await
    }

    async fn json_column<T: DeserializeOwned>(&self, job: Uuid, column: &str) -> Result<Option<T>> {
        let sql = format!("SELECT {column} FROM _weirgate_jobs WHERE id = '{job}'");
        let rows = self.database.query(&sql, &[]).await?;
        rows.first().map_or(Ok(None), |row| json_at(row, 0))
    }

    /// None for a job that only its first replica can run.
    pub async fn definition(&self, job: Uuid) -> Result<Option<JobDefinition>> {
        self.json_column(job, "recipe").await
    }

    /// What every attempt of the job reads: its inputs, or the tokens of its parts.
    pub async fn pins<P: DeserializeOwned>(&self, job: Uuid) -> Result<Option<Vec<P>>> {
        self.json_column(job, "pins").await
    }

    pub async fn set_pins(&self, job: Uuid, pins: &impl Serialize) -> Result<LeaseStatus> {
        self.update_leased(job, "pins = $2", &[&to_json(pins)?])
            .await
    }

    /// Notes progress and extends leases. A job that the result lacks is no longer this replica's.
    pub async fn renew(&self, jobs: &[(Uuid, JobProgress)]) -> Result<Vec<Renewal>> {
        let mut cases = String::new();
        let mut ids = Vec::new();
        for (job, progress) in jobs {
            let JobProgress {
                bytes,
                total_bytes,
                rows,
            } = progress;
            cases += &format!("WHEN '{job}' THEN '[{bytes},{total_bytes},{rows}]' ");
            ids.push(format!("'{job}'"));
        }
        let sql = format!(
            "UPDATE _weirgate_jobs SET due = NOW + {}, progress = CASE id {cases}END \
             WHERE id IN ({}) AND {LEASED_HERE} RETURNING id, CAST(cancel AS TEXT)",
            self.lease.as_millis(),
            ids.join(", ")
        );
        let rows = self.database.query(&sql, &[&self.holder]).await?;
        rows.iter()
            .map(|row| {
                Ok(Renewal {
                    job: id_of(row)?,
                    cancel_requested: text_at(row, 1) == "1",
                })
            })
            .collect()
    }

    pub async fn end(
        &self,
        job: Uuid,
        state: JobState,
        outcome: &JobOutcome,
    ) -> Result<LeaseStatus> {
        let set = format!("state = '{state}', outcome = $2, due = NULL");
        self.update_leased(job, &set, &[&to_json(outcome)?]).await
    }

    /// Lets any replica take the job after `delay`.
    pub async fn hand_back(&self, job: Uuid, delay: Duration) -> Result<LeaseStatus> {
        let set = format!("held = 0, due = NOW + {}", delay.as_millis());
        self.update_leased(job, &set, &[]).await
    }

    /// Running jobs whose lease has ended, and open ones that have expired.
    pub async fn overdue(&self) -> Result<Vec<JobRecord>> {
        let sql = format!(
            "SELECT {RECORD} FROM _weirgate_jobs WHERE {LIVE} AND due <= NOW ORDER BY id LIMIT 1000"
        );
        self.records(&sql, &[]).await
    }

    /// None unless the job's lease has ended.
    pub async fn take_over(&self, job: Uuid) -> Result<Option<JobRecord>> {
        self.update(
            job,
            &self.set_leased(),
            "state = 'running' AND due <= NOW",
            &[],
        )
        .await
    }

    /// None unless the job is running. A job that was handed back becomes due at once.
    pub async fn request_cancel(&self, job: Uuid) -> Result<Option<JobRecord>> {
        let set = "cancel = 1, due = CASE held WHEN 0 THEN NOW ELSE due END";
        self.update(job, set, "state = 'running'", &[]).await
    }

    /// None unless the job was open.
    pub async fn abort(&self, job: Uuid, outcome: &JobOutcome) -> Result<Option<JobRecord>> {
        self.update(job, SET_CANCELLED, "state = 'open'", &[&to_json(outcome)?])
            .await
    }

    /// None unless the job was open, and past its time.
    pub async fn expire(&self, job: Uuid, outcome: &JobOutcome) -> Result<Option<JobRecord>> {
        let condition = "state = 'open' AND due <= NOW";
        self.update(job, SET_CANCELLED, condition, &[&to_json(outcome)?])
            .await
    }

    /// Puts off an open job's expiry until `open_for` from now. None unless the job is open.
    pub async fn keep_open(&self, job: Uuid, open_for: Duration) -> Result<Option<JobRecord>> {
        let set = format!("due = NOW + {}", open_for.as_millis());
        self.update(job, &set, "state = 'open'", &[]).await
    }

    pub async fn add_part(&self, job: Uuid, part: &StagedPart) -> Result<()> {
        let sql = format!(
            "INSERT INTO _weirgate_jobs_parts VALUES ('{job}', $1, $2, {})",
            part.rows
        );
        self.database
            .query(&sql, &[&part.token, &part.table])
            .await?;
        Ok(())
    }

    pub async fn parts(&self, job: Uuid) -> Result<Vec<StagedPart>> {
        let sql = format!("SELECT {PART} FROM _weirgate_jobs_parts WHERE job = '{job}'");
        let rows = self.database.query(&sql, &[]).await?;
        rows.iter().map(part_of).collect()
    }

    /// Turns an open job into one that this replica runs, which shuts out pushes, abort and expiry.
    pub async fn begin_commit(&self, job: Uuid, tokens: &[String]) -> Result<Option<JobRecord>> {
        let set = format!("{}, pins = $2", self.set_leased());
        self.update(job, &set, "state = 'open'", &[&to_json(&tokens)?])
            .await
    }

    pub async fn live_jobs(&self) -> Result<HashSet<Uuid>> {
        let sql = format!("SELECT id FROM _weirgate_jobs WHERE {LIVE}");
        let rows = self.database.query(&sql, &[]).await?;
        rows.iter().map(id_of).collect()
    }

    /// Deletes the jobs that ended more than `keep` ago, and the parts of every job that has ended.
    pub async fn prune(&self, keep: Duration) -> Result<()> {
        let keep = keep.as_millis();
        // In steps, so that a long backlog does not run into the statement's timeout.
        let delete_jobs = format!(
            "DELETE FROM _weirgate_jobs WHERE id IN (SELECT id FROM _weirgate_jobs \
             WHERE created < NOW - {keep} AND updated < NOW - {keep} AND NOT {LIVE} LIMIT 5000) \
             RETURNING id"
        );
        while !self.database.query(&delete_jobs, &[]).await?.is_empty() {}
        let delete_parts = format!(
            "DELETE FROM _weirgate_jobs_parts \
             WHERE NOT EXISTS (SELECT 1 FROM _weirgate_jobs WHERE id = job AND {LIVE})"
        );
        self.database.query(&delete_parts, &[]).await?;
        Ok(())
    }
}
