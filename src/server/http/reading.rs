//! Tables, jobs and consumers as JSON.

use std::sync::Arc;

use axum::{extract::State, http::request::Parts};
use serde_json::{Value, json};

use super::{
    frame::{self, Answer},
    query::{QueryParameters, number},
};
use crate::{
    error::{Result, error, fail},
    ledger::{JobRecord, JobState, ResumeOrder},
    server::{
        caller::{Caller, Right},
        listing::{self, JobsAsked},
        state::ServerState,
    },
    service::DEFAULT_STORE,
};

type Shared = State<Arc<ServerState>>;

/// Runs `handle` with the request's caller.
async fn answer(
    state: &ServerState,
    mut request: Parts,
    handle: impl AsyncFnOnce(&Caller, &mut Parts) -> Result<Value>,
) -> Answer {
    let caller = frame::admit(state, &request)?;
    let answer = match handle(&caller, &mut request).await {
        Ok(value) => frame::json(&value),
        Err(cause) => Err(cause.into()),
    };
    frame::noted(answer, &caller, &request)
}

fn store_of(request: &Parts) -> Result<String> {
    let [store] = QueryParameters::of(request)?.only(["store"])?;
    Ok(store.unwrap_or_else(|| DEFAULT_STORE.to_owned()))
}

pub(super) async fn tables(State(state): Shared, request: Parts) -> Answer {
    answer(&state, request, async |caller, request| {
        let store = store_of(request)?;
        caller.check(&store, Some(Right::Read))?;
        let names = state.replica.tables(&caller.requester, &store).await?;
        let tables = names.iter().map(|name| json!({ "name": name.to_string() }));
        Ok(json!({ "store": store, "tables": Vec::from_iter(tables) }))
    })
    .await
}

pub(super) async fn table(State(state): Shared, request: Parts) -> Answer {
    answer(&state, request, async |caller, request| {
        let store = store_of(request)?;
        caller.check(&store, None)?;
        let table = frame::path_part(request).await?;
        Ok(json!(
            state
                .replica
                .describe(&caller.requester, &store, &table)
                .await?
        ))
    })
    .await
}

fn job_as_json(job: JobRecord) -> Value {
    let progress = json!({
        "rows": job.progress.rows,
        "bytes": job.progress.bytes,
        "total_bytes": job.progress.total_bytes,
    });
    let error = job.outcome.as_ref().and_then(|outcome| outcome.error);
    json!({
        "job": job.id.to_string(),
        "status": job.state,
        "kind": job.origin.kind,
        "store": job.store,
        "targets": job.origin.targets,
        "caller": job.origin.caller,
        "replica": job.holder,
        "attempts": job.attempts,
        "created_at": job.created,
        "updated_at": job.updated,
        "phase": job.activity.as_ref().map(|activity| activity.phase),
        "waits_for": job.activity.and_then(|activity| activity.waits_for),
        "progress": (job.state == JobState::Running).then_some(progress),
        "retryable": error.is_some_and(|kind| kind.is_retryable()),
        "report": job.outcome.map(|outcome| outcome.report),
    })
}

pub(super) async fn jobs(State(state): Shared, request: Parts) -> Answer {
    answer(&state, request, async |caller, request| {
        let [store, table, status, page_size, page_token] = QueryParameters::of(request)?
            .only(["store", "table", "status", "page_size", "page_token"])?;
        let job_state = status
            .map(|status| serde_json::from_value(status.into()))
            .transpose();
        let asked = JobsAsked {
            store: store.as_deref().unwrap_or_default(),
            table: table.as_deref().unwrap_or_default(),
            state: job_state.map_err(|cause| error!(Usage, "the parameter \"status\": {cause}"))?,
            page_size: number("page_size", page_size)?.unwrap_or(0),
            page_token: page_token.as_deref().unwrap_or_default(),
        };
        let mut page = listing::jobs(&state.replica, caller, asked).await?;
        for outcome in page.jobs.iter_mut().filter_map(|job| job.outcome.as_mut()) {
            outcome.report.bad_rows.clear();
        }
        let jobs = Vec::from_iter(page.jobs.into_iter().map(job_as_json));
        Ok(json!({ "jobs": jobs, "next_page_token": page.next_token }))
    })
    .await
}

pub(super) async fn job(State(state): Shared, request: Parts) -> Answer {
    answer(&state, request, async |caller, request| {
        QueryParameters::of(request)?.only([])?;
        let id = frame::path_part(request).await?;
        let job = state.job_by_prefix(caller, &id, None).await?;
        Ok(job_as_json(caller.shown(job)))
    })
    .await
}

pub(super) async fn consumers(State(state): Shared, request: Parts) -> Answer {
    answer(&state, request, async |caller, request| {
        QueryParameters::of(request)?.only([])?;
        let mut consumers = Vec::new();
        for replica in state.replica.replicas().await {
            for listing in listing::consumers(replica.consumers, caller) {
                let mut consumer = json!(listing.status);
                consumer["store"] = listing.store.into();
                consumer["replica"] = replica.replica.clone().into();
                consumers.push(consumer);
            }
        }
        Ok(json!({ "consumers": consumers }))
    })
    .await
}

pub(super) async fn resume(State(state): Shared, request: Parts) -> Answer {
    answer(&state, request, async |caller, request| {
        let [partition, offset] =
            QueryParameters::of(request)?.only(["skip_partition", "skip_offset"])?;
        let skip = match (
            number("skip_partition", partition)?,
            number("skip_offset", offset)?,
        ) {
            (Some(partition), Some(offset)) => Some((partition, offset)),
            (None, None) => None,
            _ => fail!(
                Usage,
                "a message to skip needs both skip_partition and skip_offset"
            ),
        };
        let consumer = frame::path_part(request).await?;
        let reply = json!({ "consumer": consumer });
        state
            .resume_consumer(caller, ResumeOrder { consumer, skip })
            .await?;
        Ok(reply)
    })
    .await
}
