//! How a request becomes work: a plan, or a job that goes on by itself.
//!
//! A job is begun in a task of its own, since a handler is dropped at any await when its client
//! goes.

use std::{slice, sync::Arc};

use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

use super::{
    admission::QueuePermit,
    lease::{LeasedJob, RunnableBy},
    replica::Replica,
    request::{RequestedImport, Requester},
};
use crate::{
    blocking,
    engine::EntryRows,
    error::{Result, fail},
    ledger::{JobDefinition, JobKind, JobRecord},
    source::{Resolver, SourceGuard},
    spec::{GraphSource, ImportSpec, address},
};

/// The files and objects that an import reads, each of which `guard` lets through. This blocks.
fn allowed_sources(
    spec: &ImportSpec,
    guard: &SourceGuard,
    runtime: &Handle,
) -> Result<Vec<String>> {
    let mapped = spec.mapped_entries()?;
    let mut sources = Vec::new();
    for entry in mapped.iter().chain([spec]) {
        if entry.reads_database() {
            continue;
        }
        for source in &entry.sources {
            let (_, source) = entry.split_source(source);
            Resolver::new(None, Some(guard), runtime, &CancellationToken::new()).check(source)?;
            sources.push(source.to_owned());
        }
    }
    Ok(sources)
}

impl Replica {
    /// The job is not in the ledger, since a plan stores nothing.
    pub async fn plan(
        &self,
        requester: &Requester,
        import: RequestedImport,
        rows: EntryRows,
    ) -> Result<JobRecord> {
        let store = import.store().to_owned();
        let _permit = self.run_permit(requester, &store, import.table()).await?;
        let job = self.store(&store)?.engine.job().with_options(
            Uuid::now_v7(),
            self.grace_over.child_token(),
            self.job_options(requester),
        );
        let spec = self.with_store_defaults(&store, import.spec)?;
        let report = job.plan_entry((spec, rows), false).await?;
        Ok(JobRecord::of_report(&store, report))
    }

    /// Starts an import whose sources the server reads. Returns once the ledger has the job.
    pub async fn start(
        self: &Arc<Self>,
        requester: Requester,
        import: RequestedImport,
    ) -> Result<JobRecord> {
        let spec = &import.spec;
        if spec.sources.is_empty()
            && spec.query.is_none()
            && !spec.is_graph_from(GraphSource::Mapping)
        {
            fail!(Usage, "there is nothing to import; name a source");
        }
        spec.check()?;
        let queued = self.join_queue(import.store(), &requester.claimant_of(&import))?;
        let start = self.clone().start_queued(requester, import, queued);
        self.tasks.spawn(start).await?
    }

    async fn start_queued(
        self: Arc<Self>,
        requester: Requester,
        import: RequestedImport,
        queued: QueuePermit,
    ) -> Result<JobRecord> {
        let spec = import.spec.clone();
        let guard = self.guard(&requester);
        let runtime = Handle::current();
        let sources = blocking::run(move || allowed_sources(&spec, &guard, &runtime)).await?;

        let record = requester.new_job(Uuid::now_v7(), JobKind::Started, slice::from_ref(&import));
        // The ledger keeps no secret, so a job whose sources hold one gets no definition there.
        let has_secret = sources
            .iter()
            .any(|source| address::masked(source) != *source);
        let definition = (!has_secret).then(|| JobDefinition {
            entries: vec![import.options],
            scope: requester.tables.clone(),
        });
        let lease = self.new_lease(&record, RunnableBy::given(definition.as_ref()));
        let record = self
            .ledger
            .add_running(&record, definition.as_ref())
            .await?;

        let leased =
            LeasedJob::new(record.clone(), lease, requester.tables).with_spec(&import.spec);
        let spec = self.keyed(&record, import.spec)?;
        let run = self
            .clone()
            .run(leased, Some(queued), |job| job.import(vec![spec]));
        self.tasks.spawn(run);
        Ok(record)
    }
}
