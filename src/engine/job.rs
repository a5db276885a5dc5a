//! One run of the pipeline: admitting it, preparing its entries, and accounting for it.

use std::{sync::Arc, sync::atomic::Ordering::Relaxed};

use arrow::{array::RecordBatch, datatypes::SchemaRef};
use futures::{Stream, StreamExt};
use tokio::sync::OwnedSemaphorePermit;
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use super::{EntryRows, ImportEntry, Resources, database};
use crate::{
    error::{Error, Result, fail},
    phrase::option,
    pipeline::{
        self, Budget, Imported, JobContext, JobOptions, Load, Preparer, Progress, Query, RowSource,
    },
    spec::{ImportSpec, Mode, Report, Retention, Status},
    store::StoreHandle,
};

/// An import or a plan. Clones are handles to the same job, so one can watch or cancel what another
/// runs.
#[derive(Clone)]
pub struct Job {
    id: uuid::Uuid,
    store: Option<StoreHandle>,
    resources: Resources,
    progress: Arc<Progress>,
    stop: CancellationToken,
    options: Arc<JobOptions>,
}

impl Job {
    pub(super) fn new(store: Option<StoreHandle>, resources: Resources) -> Self {
        Self {
            id: uuid::Uuid::now_v7(),
            store,
            resources,
            progress: Arc::default(),
            stop: CancellationToken::new(),
            options: Arc::default(),
        }
    }

    /// The id in its report and its receipt.
    pub fn id(&self) -> String {
        self.id.to_string()
    }

    /// How far it has come.
    pub fn progress(&self) -> &Progress {
        &self.progress
    }

    /// Makes it roll back and fail, unless it is committing.
    pub fn cancel(&self) {
        self.stop.cancel();
    }

    pub(crate) fn stop(&self) -> &CancellationToken {
        &self.stop
    }

    /// For a replica or a followed source, which choose the job's id and can stop it.
    pub(crate) fn with_options(
        self,
        id: uuid::Uuid,
        stop: CancellationToken,
        options: JobOptions,
    ) -> Self {
        Self {
            id,
            stop,
            options: Arc::new(options),
            ..self
        }
    }

    /// Runs the entries in order, those with a query last, and commits all of them together.
    pub async fn import(self, entries: Vec<ImportSpec>) -> Result<Report> {
        self.run(
            entries
                .into_iter()
                .map(|spec| (spec, EntryRows::Sources))
                .collect(),
        )
        .await
    }

    /// Imports record batches of one schema.
    pub async fn import_batches(
        self,
        spec: ImportSpec,
        batches: Vec<RecordBatch>,
    ) -> Result<Report> {
        let Some(schema) = batches.first().map(RecordBatch::schema) else {
            fail!(
                Usage,
                "there are no batches, and so no schema; pass an empty batch"
            )
        };
        self.run(vec![(
            spec,
            EntryRows::Given(
                "record batches".to_owned(),
                RowSource::Batches(schema, batches.into()),
            ),
        )])
        .await
    }

    /// Imports a stream, as fast as the store takes it. Its end commits, so it must give an error
    /// if its producer fails.
    pub async fn import_stream(
        self,
        spec: ImportSpec,
        schema: SchemaRef,
        batches: impl Stream<Item = Result<RecordBatch>> + Send + 'static,
    ) -> Result<Report> {
        self.run(vec![(
            spec,
            EntryRows::Given(
                "pushed stream".to_owned(),
                RowSource::stream(schema, batches.boxed()),
            ),
        )])
        .await
    }

    /// What an import would do. With `write_migration`, its migration file is written for review,
    /// and not applied.
    pub async fn plan(self, spec: ImportSpec, write_migration: bool) -> Result<Report> {
        if write_migration && spec.migrations.is_none() {
            fail!(
                Usage,
                [
                    option("write"),
                    " needs the folder for the file; pass ",
                    option("migrations").set_to("DIR")
                ]
            );
        }
        self.plan_entry((spec, EntryRows::Sources), write_migration)
            .await
    }

    /// What [`Self::import`] would do with these entries. Queries in the store are not run.
    pub async fn plan_all(self, entries: Vec<ImportSpec>) -> Result<Report> {
        let entries = entries.into_iter().map(|spec| (spec, EntryRows::Sources));
        self.plan_entries(entries.collect(), false).await
    }

    pub(crate) async fn plan_entry(
        self,
        entry: ImportEntry,
        write_migration: bool,
    ) -> Result<Report> {
        self.plan_entries(vec![entry], write_migration).await
    }

    async fn plan_entries(
        self,
        entries: Vec<ImportEntry>,
        write_migration: bool,
    ) -> Result<Report> {
        let _stop_if_dropped = self.stop.clone().drop_guard();
        let (job, _permit) = self.admitted().await?;
        let mut all = Report {
            job: self.id(),
            status: Status::Planned,
            ..Report::default()
        };
        let mut loads = Vec::new();
        let mut graphs = Vec::new();
        for (spec, rows) in entries {
            if let Some(graph) = spec.graph.clone() {
                let spec = ImportSpec {
                    rejects: None,
                    ..spec
                };
                graphs.push(self.plan_graph(&job, spec, graph, rows).await?);
            } else if let (Some(name), Some(_), false) =
                (&spec.name, &spec.query, spec.has_sources())
            {
                Query::new(&spec)?;
                all.notices
                    .push(format!("the query {name} is not run for a plan"));
            } else {
                loads.extend(
                    self.loads_to_plan(&job, (spec, rows), &mut all.notices)
                        .await?,
                );
            }
        }
        if !loads.is_empty() {
            all.add(
                job.unless_stopped(pipeline::plan(job.clone(), loads, write_migration))
                    .await?,
            );
        }
        for report in graphs {
            all.add(report);
        }
        Ok(all)
    }

    async fn loads_to_plan(
        &self,
        job: &JobContext,
        entry: ImportEntry,
        notices: &mut Vec<String>,
    ) -> Result<Vec<Load>> {
        let spec = &entry.0;
        // What becomes of stored rows depends on the source's, and a cursor reads few.
        let only_schemas = spec.mode != Some(Mode::Upsert)
            && spec.option_for_sets().is_none()
            && spec.cursor.is_none();
        let unread = "a database's rows are not read for a plan, so none are counted or checked";
        if spec.reads_database() && only_schemas && !notices.iter().any(|notice| notice == unread) {
            notices.push(unread.to_owned());
        }
        let mut loads = Vec::new();
        for entry in job
            .unless_stopped(database::expand(entry, job, only_schemas))
            .await?
        {
            let mut load = self.prepare(job, entry).await?;
            load.spool(job).await?;
            loads.push(load);
        }
        Ok(loads)
    }

    pub(crate) async fn run(self, entries: Vec<ImportEntry>) -> Result<Report> {
        match self.run_or_hand_back(entries).await? {
            Imported::Done(report) => Ok(*report),
            Imported::BadRows(_) => Err(Error::internal(
                "bad rows were handed back to a caller that takes none",
            )),
        }
    }

    /// Every import passes here. Only a followed source calls it directly, since only its bad rows
    /// come back as [`Imported::BadRows`].
    pub(crate) async fn run_or_hand_back(self, entries: Vec<ImportEntry>) -> Result<Imported> {
        let _stop_if_dropped = self.stop.clone().drop_guard();
        // A replica has opened the job's span, with more in it.
        let span = if self.options.is_served {
            tracing::Span::current()
        } else {
            tracing::info_span!("job", id = %self.id)
        };
        let expires = |(spec, _): &ImportEntry| matches!(spec.keep_keys, Some(Retention::For(_)));
        let forgets = !self.options.is_served && entries.iter().any(expires);
        let outcome = self.import_entries(entries).instrument(span.clone()).await;
        if forgets
            && let Ok(Imported::Done(report)) = &outcome
            && let Err(error) = self.forget_expired(report).await
        {
            tracing::warn!(%error, "expired keys could not be removed");
        }
        span.in_scope(|| match &outcome {
            Ok(Imported::Done(report)) => self.account_for_run(Ok(report)),
            Ok(Imported::BadRows(rows)) => {
                tracing::info!(bad_rows = rows.len(), "the import was rolled back")
            }
            Err(cause) if cause.asks_for_spool() => {}
            Err(cause) => self.account_for_run(Err(cause)),
        });
        outcome
    }

    fn account_for_run(&self, outcome: Result<&Report, &Error>) {
        self.progress.is_accounted_for.store(true, Relaxed);
        account_for(outcome);
    }

    /// For a job that may have ended before it could run.
    pub(crate) fn account_for_end(&self, outcome: Result<&Report, &Error>) {
        if !self.progress.is_accounted_for.load(Relaxed) {
            self.account_for_run(outcome);
        }
    }

    async fn forget_expired(&self, report: &Report) -> Result<()> {
        let Some(store) = &self.store else {
            return Ok(());
        };
        for table in &report.tables {
            let forget = store.forget_expired(&table.name);
            self.stop.run_until_cancelled(forget).await.transpose()?;
        }
        Ok(())
    }

    async fn import_entries(&self, entries: Vec<ImportEntry>) -> Result<Imported> {
        tracing::info!("the import began");
        let (job, _permit) = self.admitted().await?;
        let mut queries = Vec::new();
        let mut with_rows = Vec::new();
        for (spec, rows) in entries {
            self.check_rejects(&job, &spec).await?;
            if spec.query.is_some() && spec.sources.is_empty() {
                queries.push(Query::new(&spec)?);
            } else {
                with_rows.push((spec, rows));
            }
        }
        if with_rows
            .iter()
            .filter(|(spec, _)| spec.graph.is_some())
            .count()
            > 1
        {
            fail!(
                Usage,
                "one commit takes one graph; run each graph's entry by itself, by its name"
            );
        }
        let expanded = job
            .unless_stopped(database::expand_together(with_rows, &job))
            .await?;
        let mut loads = Vec::new();
        let mut letters: Vec<Load> = Vec::new();
        for (spec, rows) in expanded.into_iter().flatten() {
            let is_known = |known: &Load| known.intent.target.table == spec.dead_letters;
            if !letters.iter().any(is_known) {
                letters.extend(Load::for_letters(&spec)?);
            }
            match spec.graph.clone() {
                Some(graph) => loads.extend(self.graph_loads(&job, spec, graph, rows).await?),
                None => loads.push(self.prepare(&job, (spec, rows)).await?),
            }
        }
        if let Some(target) = loads.first().map(|load| &load.intent.target)
            && let (None, Some(name)) = (&target.table, &target.name)
            && self.progress.table.set(name.clone()).is_ok()
        {
            tracing::Span::current().record("table", name);
        }
        loads.extend(letters);
        pipeline::import(job, loads, queries).await
    }

    /// Waits until the job may run. Its share of the memory lasts as long as the permit.
    pub(super) async fn admitted(&self) -> Result<(JobContext, OwnedSemaphorePermit)> {
        let admission = self.stop.run_until_cancelled(self.resources.admit()).await;
        let (budget, permit) = admission.ok_or_else(Error::cancelled)??;
        Ok((self.context(budget), permit))
    }

    fn context(&self, budget: Budget) -> JobContext {
        JobContext {
            id: self.id,
            store: self.store.clone(),
            pool: self.resources.pool.clone(),
            budget,
            progress: self.progress.clone(),
            stop: self.stop.clone(),
            options: self.options.clone(),
            #[cfg(test)]
            fault: None,
        }
    }

    /// For small imports into the job's store, whose memory their caller accounts for.
    pub(crate) fn preparer(&self) -> Preparer {
        Preparer::new(self.context(Budget::new(0)))
    }

    /// The same job with a stop of its own, for a run that may ask for its stream to be spooled, and
    /// is then followed by another.
    pub(crate) fn for_one_run(&self) -> Self {
        Self {
            options: Arc::new(JobOptions {
                caller_spools: true,
                ..JobOptions::clone(&self.options)
            }),
            stop: self.stop.child_token(),
            ..self.clone()
        }
    }
}

/// What a finished import has stored.
pub(crate) struct ImportCounts {
    pub status: Status,
    pub rows: u64,
    pub rejected: u64,
}

/// Adds a finished import to the process's totals.
pub(crate) fn count_import(outcome: Result<&Report, &Error>) -> ImportCounts {
    let status = outcome.map_or(Status::Failed, |report| report.status);
    let stored = match outcome {
        Ok(report) if status == Status::Committed => report.tables.as_slice(),
        _ => &[],
    };
    let rows = stored.iter().map(|table| table.rows).sum();
    let rejected = stored.iter().map(|table| table.rejected).sum();
    if status == Status::Committed {
        // A label that is a literal costs no allocation, which counts for small pushes.
        metrics::counter!("weirgate_imports_total", "status" => "committed").increment(1);
    } else {
        metrics::counter!("weirgate_imports_total", "status" => status.to_string()).increment(1);
    }
    metrics::counter!("weirgate_rows_total").increment(rows);
    metrics::counter!("weirgate_rejected_rows_total").increment(rejected);
    ImportCounts {
        status,
        rows,
        rejected,
    }
}

/// Logs and counts a finished import, from one place.
fn account_for(outcome: Result<&Report, &Error>) {
    let ImportCounts {
        status,
        rows,
        rejected,
    } = count_import(outcome);
    match outcome {
        Ok(_) => tracing::info!(%status, rows, rejected, "the import ended"),
        Err(error) => tracing::info!(%status, %error, "the import ended"),
    }
}
