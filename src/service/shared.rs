//! Shared imports: many writers stage parts, and one commit publishes the parts that it names.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use uuid::Uuid;

use super::{
    feed::Feed,
    lease::{LeasedJob, RunnableBy},
    replica::Replica,
    request::{RequestedImport, Requester},
};
use crate::{
    blocking,
    engine::{EntryRows, Job},
    error::{Error, Result, error, fail, listed},
    ledger::{JobDefinition, JobKind, JobOutcome, JobRecord, JobState, StagedPart},
    pipeline::RowSource,
    spec::{ImportSpec, Report},
};

fn not_open(job: Uuid, state: JobState) -> Error {
    let state = match state {
        JobState::Running => "committing".to_owned(),
        _ => state.to_string().replace('_', " "),
    };
    error!(
        WrongState,
        "the shared import {job} is no longer open, but {state}"
    )
}

fn pruned(job: Uuid) -> Error {
    error!(NotFound, "the shared import {job} has ended and was pruned")
}

fn check_shared(job: &JobRecord) -> Result<()> {
    match job.origin.kind {
        Some(JobKind::Shared) => Ok(()),
        Some(kind) => fail!(
            WrongState,
            "job {} is not a shared import, but of the kind {kind}",
            job.id
        ),
        None => Err(not_open(job.id, job.state)),
    }
}

fn check_entry(spec: &ImportSpec) -> Result<()> {
    spec.check()?;
    if !spec.sources.is_empty()
        || spec.query.is_some()
        || spec.transaction_rows.is_some()
        || spec.once
    {
        fail!(
            Usage,
            "a shared import takes its rows from its parts, in one commit; leave out sources, \
             query, once and transaction_rows"
        );
    }
    Ok(())
}

fn as_set(names: &[String]) -> HashSet<&String> {
    names.iter().collect()
}

impl Replica {
    /// `imports` share one store and one key.
    pub async fn begin(
        &self,
        requester: Requester,
        imports: Vec<RequestedImport>,
    ) -> Result<JobRecord> {
        self.check_serving(&requester)?;
        let record = requester.new_job(Uuid::now_v7(), JobKind::Shared, &imports);
        self.store(&record.store)?;
        if imports.is_empty() || as_set(&record.origin.targets).len() < imports.len() {
            fail!(Usage, "a shared import needs its tables, each named once");
        }
        for import in &imports {
            check_entry(&import.spec)?;
        }
        let definition = JobDefinition {
            entries: imports.into_iter().map(|import| import.options).collect(),
            scope: requester.tables,
        };
        self.ledger
            .add_open(&record, &definition, self.settings.open_for)
            .await
    }

    pub async fn add_part(
        &self,
        job: &JobRecord,
        table: Option<String>,
        feed: Box<dyn Feed>,
    ) -> Result<StagedPart> {
        check_shared(job)?;
        if job.state != JobState::Open {
            return Err(not_open(job.id, job.state));
        }
        let table = match (table, job.origin.targets.as_slice()) {
            (None, [only]) => only.clone(),
            (Some(table), targets) if targets.contains(&table) => table,
            (_, targets) => fail!(
                Usage,
                r#""table" must be one of this shared import's: {}"#,
                listed(targets)
            ),
        };
        let part = self.stage(job, table, feed).await?;
        if self
            .ledger
            .keep_open(job.id, self.settings.open_for)
            .await?
            .is_some()
        {
            self.ledger.add_part(job.id, &part).await?;
            return Ok(part);
        }
        let now = self.ledger.get(job.id).await?;
        let state = now.map_or(JobState::Cancelled, |now| now.state);
        // A commit that is still under way removes every part when it ends.
        if state.has_ended() {
            self.remove_parts(job.id).await;
        }
        Err(not_open(job.id, state))
    }

    /// Reads a part to its end, and puts it into the staging area.
    async fn stage(
        &self,
        job: &JobRecord,
        table: String,
        mut feed: Box<dyn Feed>,
    ) -> Result<StagedPart> {
        let claimant = self.claimant_of(job);
        // A full queue refuses the part before it is sent.
        self.join_queue(&job.store, &claimant)?;
        let stop = self.grace_over.child_token();
        let _stop_if_dropped = stop.clone().drop_guard();
        let task = self.tasks.token();
        let receive = async {
            feed.spill().await?;
            self.receive_rest(&mut *feed, &claimant).await?;
            let queued = self.places.join_past_limit(&claimant);
            queued.wait_to_run(Some(self.settings.queue_timeout)).await
        };
        let permit = stop
            .run_until_cancelled(receive)
            .await
            .ok_or_else(Error::cancelled)??;
        let rows = feed.rows();
        let EntryRows::Given(_, RowSource::Inputs(spools)) = feed.finish().await? else {
            return Err(Error::internal("a part is not on disk"));
        };
        let id = job.id;
        let token = Uuid::now_v7().simple().to_string();
        let staging = self.staging.clone();
        blocking::run(move || {
            // The thread may outlive its caller, and counts as running work until it ends.
            let _task = task;
            let _permit = permit;
            staging.put(id, &token, &spools[0], &stop)?;
            Ok(StagedPart { token, table, rows })
        })
        .await
    }

    /// The job once it has ended, well or not, whichever replica ends it.
    pub async fn commit(
        self: &Arc<Self>,
        mut job: JobRecord,
        tokens: Vec<String>,
    ) -> Result<JobRecord> {
        // A job that is known only by its receipt has committed.
        if job.origin.kind.is_none() {
            return Ok(job);
        }
        check_shared(&job)?;
        if job.state == JobState::Open {
            let begin = self.clone().begin_commit(job, tokens.clone());
            job = self.tasks.spawn(begin).await??;
        }
        let Some(accepted) = self.ledger.pins::<String>(job.id).await? else {
            return Err(not_open(job.id, job.state));
        };
        if as_set(&accepted) != as_set(&tokens) {
            return Err(not_open(job.id, job.state).noting("its commit named other tokens"));
        }
        while !job.state.has_ended() {
            job = self.changed(&job).await?;
        }
        Ok(job)
    }

    async fn begin_commit(
        self: Arc<Self>,
        job: JobRecord,
        tokens: Vec<String>,
    ) -> Result<JobRecord> {
        let queued = self.join_queue(&job.store, &self.claimant_of(&job))?;
        let definition = self.ledger.definition(job.id).await?;
        let definition = definition.ok_or_else(|| pruned(job.id))?;
        let specs = definition
            .entries
            .iter()
            .map(ImportSpec::from_options)
            .collect::<Result<Vec<_>>>()?;
        let lease = self.new_lease(&job, RunnableBy::AnyReplica);
        if let Err(cause) = self.tokens_by_entry(&job, &specs, &tokens).await {
            // The tokens are not at fault if another commit has won, and cleared the parts away.
            let now = self.reread(job.id).await?;
            return if now.state == JobState::Open {
                Err(cause)
            } else {
                Ok(now)
            };
        }
        let Some(record) = self.ledger.begin_commit(job.id, &tokens).await? else {
            return self.reread(job.id).await;
        };
        let mut leased = LeasedJob::new(record.clone(), lease, definition.scope.clone());
        if let Some(first) = specs.first() {
            leased = leased.with_spec(first);
        }
        let import = {
            let replica = self.clone();
            let record = record.clone();
            move |job| replica.run_definition(record, definition, job)
        };
        self.tasks
            .spawn(self.clone().run(leased, Some(queued), import));
        Ok(record)
    }

    async fn reread(&self, job: Uuid) -> Result<JobRecord> {
        self.ledger.get(job).await?.ok_or_else(|| pruned(job))
    }

    /// Sorts a commit's tokens by the entry that their parts belong to, and fails if the commit
    /// cannot be accepted.
    async fn tokens_by_entry(
        &self,
        job: &JobRecord,
        specs: &[ImportSpec],
        tokens: &[String],
    ) -> Result<Vec<Vec<String>>> {
        let parts = self.ledger.parts(job.id).await?;
        let mut tables: HashMap<String, String> = parts
            .into_iter()
            .map(|part| (part.token, part.table))
            .collect();
        let targets = &job.origin.targets;
        let mut by_entry = vec![Vec::new(); specs.len()];
        for token in tokens {
            let table = tables.remove(token);
            let entry = table.and_then(|table| targets.iter().position(|target| *target == table));
            let Some(of_entry) = entry.and_then(|entry| by_entry.get_mut(entry)) else {
                fail!(
                    Usage,
                    "the token {token:?} is named twice, or is no part of this shared import, \
                     which stays open"
                )
            };
            of_entry.push(token.clone());
        }
        for (spec, of_entry) in specs.iter().zip(&by_entry) {
            if of_entry.is_empty() && (tokens.is_empty() || spec.removes_missing_rows()) {
                let table = spec.table.as_deref().unwrap_or_default();
                fail!(
                    Usage,
                    "no part of table {table} is named, so the shared import stays open; for no \
                     rows, push a part that has none"
                );
            }
        }
        Ok(by_entry)
    }

    /// Imports the parts that the accepted commit named.
    pub(super) async fn publish(
        &self,
        record: &JobRecord,
        specs: Vec<ImportSpec>,
        job: Job,
    ) -> Result<Report> {
        let tokens: Vec<String> = self.ledger.pins(record.id).await?.unwrap_or_default();
        let by_entry = self.tokens_by_entry(record, &specs, &tokens).await?;
        let mut entries = Vec::new();
        let mut notices = Vec::new();
        for (mut spec, tokens) in specs.into_iter().zip(by_entry) {
            if tokens.is_empty() {
                let table = spec.table.unwrap_or_default();
                notices.push(format!(
                    "the commit named no part of table {table}, which is left alone"
                ));
                continue;
            }
            spec.max_inflated_size = Some(self.settings.max_batch);
            entries.push((spec, self.staged_rows(record.id, tokens).await?));
        }
        let mut report = job.run(entries).await?;
        report.notices.extend(notices);
        Ok(report)
    }

    async fn staged_rows(&self, job: Uuid, tokens: Vec<String>) -> Result<EntryRows> {
        let name = format!("{} shared part(s)", tokens.len());
        let staging = self.staging.clone();
        let stop = self.grace_over.clone();
        let pin = move |token: &String| staging.pin(job, token, &stop).map(Arc::new);
        let inputs = blocking::run(move || tokens.iter().map(pin).collect()).await?;
        Ok(EntryRows::Given(name, RowSource::Inputs(inputs)))
    }

    pub async fn abort(&self, job: JobRecord) -> Result<JobRecord> {
        check_shared(&job)?;
        let cause = error!(
            Cancelled,
            "the shared import was aborted, so nothing was stored"
        );
        let outcome = JobOutcome::failed(&job, &cause);
        let now = match self.ledger.abort(job.id, &outcome).await? {
            Some(aborted) => aborted,
            None => self.ledger.get(job.id).await?.unwrap_or(job),
        };
        if !matches!(now.state, JobState::Cancelled | JobState::Failed) {
            return Err(not_open(now.id, now.state));
        }
        self.remove_parts(now.id).await;
        Ok(now)
    }

    /// Parts that cannot be removed now are found again when old jobs are pruned.
    pub(super) async fn remove_parts(&self, job: Uuid) {
        let staging = self.staging.clone();
        if let Err(error) = blocking::run(move || staging.remove(job)).await {
            tracing::warn!(%job, %error, "staged parts could not be removed");
        }
    }
}
