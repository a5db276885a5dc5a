//! The handlers of the control plane, `weirgate.v1`.

use std::sync::Arc;

use futures::{Stream, StreamExt, TryStreamExt, stream};
use tonic::{Request, Streaming};

use super::{
    call::{Replies, Reply, answer, replies},
    caller::{Caller, Right},
    listing::{self, JobsAsked},
    messages::Messages,
    proto::{ingest_service_server::IngestService, *},
    state::ServerState,
    upload, wire,
};
use crate::{
    engine::EntryRows,
    error::{Result, fail},
    ledger::{JobRecord, ResumeOrder},
    service::{DEFAULT_STORE, Replica},
};

pub(super) struct ControlPlane(pub Arc<ServerState>);

/// The job's state after `seen`. None once the job has ended.
async fn next_state(
    state: &ServerState,
    caller: &Caller,
    seen: &JobRecord,
) -> Result<Option<JobRecord>> {
    if seen.state.has_ended() {
        return Ok(None);
    }
    let now = state.replica.changed(seen).await?;
    if !caller.sees(&now) {
        fail!(
            NotFound,
            "the job has reached tables outside this token's scope"
        );
    }
    Ok(Some(now))
}

/// `first`, and every later state of the job.
fn states_from(
    first: JobRecord,
    state: Arc<ServerState>,
    caller: Caller,
) -> impl Stream<Item = Result<JobRecord>> {
    let later = stream::try_unfold(first.clone(), move |seen| {
        let state = state.clone();
        let caller = caller.clone();
        async move {
            let next = next_state(&state, &caller, &seen).await?;
            Ok(next.map(|now| (now.clone(), now)))
        }
    });
    stream::iter([Ok(first)]).chain(later)
}

/// One page of the jobs that a caller sees, and with the first page its consumers.
async fn list(
    replica: &Replica,
    caller: &Caller,
    request: ListJobsRequest,
) -> Result<ListJobsResponse> {
    let asked = JobsAsked {
        store: &request.store,
        table: &request.table,
        state: wire::state_of(request.status()),
        page_size: request.page_size,
        page_token: &request.page_token,
    };
    let page = listing::jobs(replica, caller, asked).await?;
    let mut consumers = listing::consumers(replica.consumers(), caller);
    consumers.retain(|listing| {
        request.page_token.is_empty()
            && (request.store.is_empty() || request.store == listing.store)
    });
    let brief = |job: JobRecord| Job {
        bad_rows: Vec::new(),
        report_json: String::new(),
        ..job.into()
    };
    Ok(ListJobsResponse {
        jobs: page.jobs.into_iter().map(brief).collect(),
        next_page_token: page.next_token.unwrap_or_default(),
        consumers: consumers.into_iter().map(Consumer::from).collect(),
    })
}

#[tonic::async_trait]
impl IngestService for ControlPlane {
    type WatchJobStream = Replies<WatchJobResponse>;

    async fn plan_job(&self, request: Request<PlanJobRequest>) -> Reply<PlanJobResponse> {
        answer(request, |caller, request| async move {
            let options = wire::options(request.into_inner().spec.unwrap_or_default())?;
            let import = self.0.authorize(&caller, options).await?;

            let job = self
                .0
                .replica
                .plan(&caller.requester, import, EntryRows::Sources)
                .await?;
            Ok(PlanJobResponse {
                job: Some(job.into()),
            })
        })
        .await
    }

    async fn start_job(&self, request: Request<StartJobRequest>) -> Reply<StartJobResponse> {
        answer(request, |caller, request| async move {
            let options = wire::options(request.into_inner())?;
            let import = self.0.authorize(&caller, options).await?;
            let job = self.0.replica.start(caller.requester, import).await?;
            Ok(StartJobResponse {
                job: Some(job.into()),
            })
        })
        .await
    }

    async fn upload(&self, request: Request<Streaming<UploadRequest>>) -> Reply<UploadResponse> {
        answer(request, |caller, request| async move {
            let messages = Messages::new(request, &self.0);
            let job = upload::import(&self.0, &caller, messages).await?;
            Ok(UploadResponse {
                job: Some(job.into()),
            })
        })
        .await
    }

    async fn get_job(&self, request: Request<GetJobRequest>) -> Reply<GetJobResponse> {
        answer(request, |caller, request| async move {
            let job = self
                .0
                .job_by_prefix(&caller, &request.get_ref().id, None)
                .await?;
            Ok(GetJobResponse {
                job: Some(caller.shown(job).into()),
            })
        })
        .await
    }

    async fn list_jobs(&self, request: Request<ListJobsRequest>) -> Reply<ListJobsResponse> {
        answer(request, |caller, request| async move {
            Ok(list(&self.0.replica, &caller, request.into_inner()).await?)
        })
        .await
    }

    async fn watch_job(&self, request: Request<WatchJobRequest>) -> Reply<Self::WatchJobStream> {
        answer(request, |caller, request| async move {
            let first = self
                .0
                .job_by_prefix(&caller, &request.get_ref().id, None)
                .await?;

            let states = states_from(first, self.0.clone(), caller.clone());
            let watcher = caller.clone();
            let reply = move |job| WatchJobResponse {
                job: Some(watcher.shown(job).into()),
            };
            Ok(replies(states.map_ok(reply), caller))
        })
        .await
    }

    async fn cancel_job(&self, request: Request<CancelJobRequest>) -> Reply<CancelJobResponse> {
        answer(request, |caller, request| async move {
            let id = &request.get_ref().id;
            let job = self
                .0
                .job_by_prefix(&caller, id, Some(Right::Write))
                .await?;
            let job = self.0.replica.cancel(job).await?;
            Ok(CancelJobResponse {
                job: Some(caller.shown(job).into()),
            })
        })
        .await
    }

    async fn undo_job(&self, request: Request<UndoJobRequest>) -> Reply<UndoJobResponse> {
        answer(request, |caller, request| async move {
            let id = &request.get_ref().id;
            let undone = self.0.job_by_prefix(&caller, id, None).await?;
            // Not even its own job may be undone by a token that may only append.
            caller.check(&undone.store, Some(Right::Write))?;
            let job = self.0.replica.undo(&caller.requester, &undone).await?;
            Ok(UndoJobResponse {
                job: Some(job.into()),
            })
        })
        .await
    }

    async fn resume_consumer(
        &self,
        request: Request<ResumeConsumerRequest>,
    ) -> Reply<ResumeConsumerResponse> {
        answer(request, |caller, request| async move {
            let ResumeConsumerRequest { name, skip } = request.into_inner();
            let order = ResumeOrder {
                consumer: name,
                skip: skip.map(|at| (at.partition, at.offset)),
            };
            self.0.resume_consumer(&caller, order).await?;
            Ok(ResumeConsumerResponse {})
        })
        .await
    }

    async fn describe_table(
        &self,
        request: Request<DescribeTableRequest>,
    ) -> Reply<DescribeTableResponse> {
        answer(request, |caller, request| async move {
            let DescribeTableRequest { store, table } = request.get_ref();
            let store = if store.is_empty() {
                DEFAULT_STORE
            } else {
                store
            };
            caller.check(store, None)?;
            let table = self
                .0
                .replica
                .describe(&caller.requester, store, table)
                .await?;
            Ok(table.into())
        })
        .await
    }

    async fn begin_shared_import(
        &self,
        request: Request<BeginSharedImportRequest>,
    ) -> Reply<BeginSharedImportResponse> {
        answer(request, |caller, request| async move {
            let BeginSharedImportRequest { store, key, tables } = request.into_inner();
            let tables = tables
                .into_iter()
                .map(wire::options)
                .collect::<Result<_>>()?;
            let job = self.0.begin_shared(caller, &store, &key, tables).await?;
            Ok(BeginSharedImportResponse {
                job: Some(job.into()),
            })
        })
        .await
    }

    async fn commit_shared_import(
        &self,
        request: Request<CommitSharedImportRequest>,
    ) -> Reply<CommitSharedImportResponse> {
        answer(request, |caller, request| async move {
            let CommitSharedImportRequest { id, tokens } = request.into_inner();
            let job = self.0.commit_shared(&caller, &id, tokens).await?;
            Ok(CommitSharedImportResponse {
                job: Some(job.into()),
            })
        })
        .await
    }

    async fn abort_shared_import(
        &self,
        request: Request<AbortSharedImportRequest>,
    ) -> Reply<AbortSharedImportResponse> {
        answer(request, |caller, request| async move {
            let job = self.0.abort_shared(&caller, &request.get_ref().id).await?;
            Ok(AbortSharedImportResponse {
                job: Some(job.into()),
            })
        })
        .await
    }
}
