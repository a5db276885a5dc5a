//! The command's calls to a server's control plane.

use std::time::{Duration, Instant};

use serde_json::{Map, Value};
use tokio_util::sync::CancellationToken;
use tonic::{
    Code, Request, Status,
    metadata::AsciiMetadataValue,
    service::{Interceptor, interceptor::InterceptedService},
    transport::Channel,
};

use super::upload::LocalFiles;
use crate::{
    ErrorKind, GraphSource, ImportSpec, Mapping, MappingSource, Report, SchemaSource, blocking,
    error::{Error, Result, error, fail},
    ledger::JobState,
    pipeline_file::read_text,
    retry::Backoff,
    server::{
        proto::{self, ingest_service_client::IngestServiceClient},
        status::error_in,
        wire::{FLAG_SPELLING, SPELLING_HEADER, state_of},
    },
    spec::{address, keys},
};

/// How long a watch goes on trying while replicas restart.
const RECONNECT_FOR: Duration = Duration::from_secs(30);

/// Adds the token to each request, and asks for messages that spell options as flags.
#[derive(Clone)]
struct CommandHeaders {
    authorization: Option<AsciiMetadataValue>,
}

impl CommandHeaders {
    fn from_environment() -> Result<Self> {
        let token = std::env::var("WEIRGATE_TOKEN").unwrap_or_default();
        if token.is_empty() {
            return Ok(Self {
                authorization: None,
            });
        }
        let Ok(header) = format!("Bearer {}", token.trim()).parse() else {
            fail!(Usage, "WEIRGATE_TOKEN must be ASCII")
        };
        Ok(Self {
            authorization: Some(header),
        })
    }
}

impl Interceptor for CommandHeaders {
    fn call(&mut self, mut request: Request<()>) -> Result<Request<()>, Status> {
        let headers = request.metadata_mut();
        if let Some(authorization) = &self.authorization {
            headers.insert("authorization", authorization.clone());
        }
        headers.insert(
            SPELLING_HEADER,
            AsciiMetadataValue::from_static(FLAG_SPELLING),
        );
        Ok(request)
    }
}

#[derive(Clone)]
pub(in crate::cli) struct ServiceClient {
    client: IngestServiceClient<InterceptedService<Channel, CommandHeaders>>,
    store: String,
    /// The server's address, for people.
    pub name: String,
}

/// How far a watch has come, across its connections.
struct JobWatch {
    /// The whole id once the server has given it, since the start of an id may stand for several
    /// jobs by the next connection.
    id: String,
    /// Since when no connection has given a state.
    failing_since: Option<Instant>,
    backoff: Backoff,
}

fn error_of(status: Status) -> Error {
    if let Some(cause) = error_in(&status) {
        return cause;
    }
    match status.code() {
        Code::Unauthenticated => {
            error!(Denied, "the server wants another token; set WEIRGATE_TOKEN")
        }
        _ => error!(
            ServerUnavailable,
            "the call to the server failed: {}; check --server and the --tls options",
            status.message()
        ),
    }
}

fn required(job: Option<proto::Job>) -> Result<proto::Job> {
    job.ok_or_else(|| Error::internal("the server's reply has no job"))
}

/// Drops `call` when `stop` ends, which rolls back the import that the call feeds.
async fn interruptibly<T>(
    call: impl Future<Output = Result<T>>,
    stop: impl Future<Output = ()>,
) -> Result<T> {
    tokio::select! {
        result = call => result,
        () = stop => fail!(
            Cancelled,
            "interrupted by a signal; the import rolls back unless it was committing"
        ),
    }
}

/// The spec with its mapping in place of the mapping's local file. This blocks.
fn with_inline_mapping(mut spec: ImportSpec) -> Result<ImportSpec> {
    if let Some(graph) = &mut spec.graph
        && let Some(MappingSource::File(path)) = &graph.mapping
    {
        let written: Mapping = keys::from_yaml(&read_text(path)?, path.display())?;
        let anchored = written.anchored(path.parent().unwrap_or(path))?;
        graph.mapping = Some(MappingSource::Inline(anchored));
    }
    Ok(spec)
}

/// The spec's options, with its schema in place of the schema's local file. This blocks.
fn options_to_send(spec: &ImportSpec) -> Result<Map<String, Value>> {
    let mut options = spec.to_options()?;
    if let Some(SchemaSource::File(path)) = &spec.schema {
        let schema = keys::from_yaml(&read_text(path)?, path.display())?;
        options.insert("schema".to_owned(), schema);
    }
    Ok(options)
}

impl ServiceClient {
    pub(super) fn new(channel: Channel, store: String, name: String) -> Result<Self> {
        let headers = CommandHeaders::from_environment()?;
        let client = IngestServiceClient::with_interceptor(channel, headers)
            .max_decoding_message_size(usize::MAX);
        Ok(Self {
            client,
            store,
            name,
        })
    }

    async fn request(&self, spec: ImportSpec) -> Result<proto::StartJobRequest> {
        let options = blocking::run(move || options_to_send(&spec)).await?;
        Ok(proto::StartJobRequest {
            store: self.store.clone(),
            options_json: Value::from(options).to_string(),
            ..Default::default()
        })
    }

    /// `stop` cancels the import. `started` hears the id of a job that goes on without this
    /// process.
    pub async fn import(
        &mut self,
        spec: ImportSpec,
        plan: bool,
        stop: impl Future<Output = ()>,
        started: impl FnOnce(&str),
    ) -> Result<Report> {
        let spec = blocking::run(move || with_inline_mapping(spec)).await?;
        let is_read_by_server = |source: &&String| {
            spec.reads_database() || address::is_address(spec.split_source(source).1)
        };
        let read_by_server = spec.sources.iter().filter(is_read_by_server).count();
        let job = if read_by_server == 0 && !spec.is_graph_from(GraphSource::Mapping) {
            interruptibly(self.upload(spec, plan), stop).await?
        } else if read_by_server < spec.sources.len() {
            fail!(
                Usage,
                "with --server, the sources are either all local, and uploaded, or all addresses \
                 that the server reads"
            )
        } else if plan {
            interruptibly(self.plan(spec), stop).await?
        } else {
            let id = self.start(spec).await?.id;
            started(&id);
            self.watch_or_cancel(&id, stop).await?
        };
        report_of(&job)
    }

    async fn plan(&mut self, spec: ImportSpec) -> Result<proto::Job> {
        let request = proto::PlanJobRequest {
            spec: Some(self.request(spec).await?),
        };
        let reply = self.client.plan_job(request).await.map_err(error_of)?;
        required(reply.into_inner().job)
    }

    async fn start(&mut self, spec: ImportSpec) -> Result<proto::Job> {
        let request = self.request(spec).await?;
        let reply = self.client.start_job(request).await.map_err(error_of)?;
        required(reply.into_inner().job)
    }

    /// The job once it has ended. If `stop` ends first, the job is cancelled.
    async fn watch_or_cancel(
        &mut self,
        id: &str,
        stop: impl Future<Output = ()>,
    ) -> Result<proto::Job> {
        tokio::select! {
            job = self.watch(id, |_| {}) => return job,
            () = stop => {}
        }
        self.cancel(id).await?;
        self.watch(id, |_| {}).await
    }

    async fn upload(&mut self, spec: ImportSpec, plan: bool) -> Result<proto::Job> {
        let without_sources = ImportSpec {
            sources: Vec::new(),
            exec: None,
            commit: None,
            ..spec.clone()
        };
        let start = proto::UploadStart {
            spec: Some(self.request(without_sources).await?),
            plan,
        };
        let stop = CancellationToken::new();
        let _stop_if_dropped = stop.clone().drop_guard();
        let files = LocalFiles::find(spec, stop.clone()).await?;
        let local_notices = files.notices.clone();
        let (messages, reader) = files.messages(start, stop);
        let reply = self.client.upload(messages).await;
        if reply.is_err() {
            reader.check().await?;
        }
        let mut job = required(reply.map_err(error_of)?.into_inner().job)?;
        job.notices.splice(..0, local_notices);
        Ok(job)
    }

    pub async fn list(&mut self, limit: usize, table: String) -> Result<proto::ListJobsResponse> {
        let mut all = proto::ListJobsResponse::default();
        let mut page_token = String::new();
        while all.jobs.len() < limit {
            let request = proto::ListJobsRequest {
                page_size: u32::try_from(limit - all.jobs.len()).unwrap_or(u32::MAX),
                page_token,
                store: self.store.clone(),
                status: 0,
                table: table.clone(),
            };
            let page = self
                .client
                .list_jobs(request)
                .await
                .map_err(error_of)?
                .into_inner();
            all.jobs.extend(page.jobs);
            if all.consumers.is_empty() {
                all.consumers = page.consumers;
            }
            page_token = page.next_page_token;
            if page_token.is_empty() {
                break;
            }
        }
        Ok(all)
    }

    pub async fn get(&mut self, id: &str) -> Result<proto::Job> {
        let request = proto::GetJobRequest { id: id.to_owned() };
        let reply = self.client.get_job(request).await.map_err(error_of)?;
        required(reply.into_inner().job)
    }

    pub async fn cancel(&mut self, id: &str) -> Result<proto::Job> {
        let request = proto::CancelJobRequest { id: id.to_owned() };
        let reply = self.client.cancel_job(request).await.map_err(error_of)?;
        required(reply.into_inner().job)
    }

    pub async fn undo(&mut self, id: &str) -> Result<proto::Job> {
        let request = proto::UndoJobRequest { id: id.to_owned() };
        let reply = self.client.undo_job(request).await.map_err(error_of)?;
        required(reply.into_inner().job)
    }

    /// The job once it has ended. The watch outlasts a replica that stops.
    pub async fn watch(&mut self, id: &str, show: impl Fn(&proto::Job)) -> Result<proto::Job> {
        let mut watch = JobWatch {
            id: id.to_owned(),
            failing_since: None,
            backoff: Backoff::for_request(),
        };
        loop {
            let cause = match self.watch_once(&mut watch, &show).await {
                Ok(job) => return Ok(job),
                Err(status) => error_of(status),
            };
            let failing_since = watch.failing_since.get_or_insert_with(Instant::now);
            if !cause.kind().is_retryable() || failing_since.elapsed() >= RECONNECT_FOR {
                return Err(cause);
            }
            watch.backoff.pause().await;
        }
    }

    /// Follows the job over one connection.
    async fn watch_once(
        &mut self,
        watch: &mut JobWatch,
        show: &impl Fn(&proto::Job),
    ) -> Result<proto::Job, Status> {
        let request = proto::WatchJobRequest {
            id: watch.id.clone(),
        };
        let mut states = self.client.watch_job(request).await?.into_inner();
        while let Some(job) = states.message().await?.and_then(|reply| reply.job) {
            watch.id = job.id.clone();
            watch.failing_since = None;
            if state_of(job.status()).is_none_or(JobState::has_ended) {
                return Ok(job);
            }
            show(&job);
        }
        Err(Status::unavailable("the stream ended early"))
    }
}

/// The report of a job that has ended, or its error.
pub(in crate::cli) fn report_of(job: &proto::Job) -> Result<Report> {
    let report: Report = serde_json::from_str(&job.report_json).map_err(Error::internal)?;
    let Some(message) = report.error else {
        return Ok(Report {
            notices: job.notices.clone(),
            ..report
        });
    };
    // The kind only decides the exit status here, and a job's failure is no wrong usage of this
    // command.
    let bad_row = report.bad_rows.into_iter().next();
    Err(Error::new(ErrorKind::StoreRefused, message).with_row(bad_row))
}
