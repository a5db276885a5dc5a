//! The status page: what the replicas are doing, as far as the caller's token reaches. It has no
//! script, and `maud` escapes every text.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use axum::{
    extract::State,
    http::{header, request::Parts},
    response::{Html, IntoResponse},
};
use bytesize::ByteSize;
use chrono::{DateTime, Utc};
use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::{
    chart::chart,
    frame::{self, Answer},
};
use crate::{
    error::{Error, Result},
    ledger::{JobRecord, JobState, ReplicaPresence},
    server::{
        caller::Caller,
        listing::{self, JobsAsked},
        state::ServerState,
    },
    service::{RATE_SAMPLES, SAMPLE_PERIOD},
};

const POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'; img-src data:; frame-ancestors 'none'; base-uri 'none'";
const REFRESH_SECONDS: u32 = 10;
const SHOWN_JOBS: u32 = 20;
const SHOWN_ERRORS: u32 = 10;
const SHOWN_BAD_ROWS: usize = 5;
/// The rate "now" is the mean of this many samples.
const LATEST_SAMPLES: usize = 5;

pub(super) async fn status(State(state): State<Arc<ServerState>>, request: Parts) -> Answer {
    let caller = frame::admit(&state, &request)?;
    let jobs = async |job_state, page_size| {
        let asked = JobsAsked {
            state: job_state,
            page_size,
            ..JobsAsked::default()
        };
        Ok(listing::jobs(&state.replica, &caller, asked).await?.jobs)
    };
    let (replicas, running, recent, failed) = tokio::join!(
        state.replica.replicas(),
        jobs(Some(JobState::Running), SHOWN_JOBS),
        jobs(None, SHOWN_JOBS),
        jobs(Some(JobState::Failed), SHOWN_ERRORS),
    );
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta http-equiv="refresh" content=(REFRESH_SECONDS);
                title { "weirgate status" }
                link rel="icon" href="data:,";
                style { (PreEscaped(include_str!("page.css"))) }
            }
            body {
                header {
                    h1 { "weirgate" }
                    span.faint {
                        (Utc::now().format("%F %T UTC"))
                        @if let Some(name) = &caller.requester.name { ", as the token " (name) " sees it" }
                    }
                }
                (rates(&replicas, &caller))
                (running_jobs(running, &replicas, &caller))
                (consumers(&replicas, &caller))
                (streams(&replicas, &caller))
                (errors(failed))
                (recent_jobs(recent))
                (replica_list(&replicas))
            }
        }
    };
    let headers = [
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::CACHE_CONTROL, "no-store"),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    ];
    Ok((headers, Html(page.into_string())).into_response())
}

/// A heading that ends in `#` is that of numbers. `rows` are empty if there is nothing to show.
fn section(id: &str, title: &str, headings: &[&str], rows: Vec<Markup>, if_empty: &str) -> Markup {
    html! {
        section id=(id) {
            h2 { (title) }
            @if rows.is_empty() {
                p.faint { (if_empty) }
            } @else {
                table {
                    thead { tr { @for heading in headings {
                        th.number[heading.ends_with('#')] scope="col" { (heading.trim_end_matches('#')) }
                    } } }
                    tbody { @for row in rows { tr { (row) } } }
                }
            }
        }
    }
}

fn age(time: DateTime<Utc>) -> String {
    let seconds = (Utc::now() - time).num_seconds().max(0).unsigned_abs();
    let all = humantime::format_duration(Duration::from_secs(seconds)).to_string();
    Vec::from_iter(all.split(' ').take(2)).join(" ")
}

/// With a comma between thousands.
fn count(number: u64) -> String {
    match number / 1000 {
        0 => number.to_string(),
        thousands => format!("{},{:03}", count(thousands), number % 1000),
    }
}

fn rate(rows_a_second: f32) -> String {
    if rows_a_second < 10.0 {
        format!("{rows_a_second:.1}")
    } else {
        count(rows_a_second as u64)
    }
}

fn rates(replicas: &[ReplicaPresence], caller: &Caller) -> Markup {
    let mut by_table = BTreeMap::new();
    let all = replicas.iter().flat_map(|replica| &replica.rates);
    for table in all.filter(|table| caller.sees_table(&table.store, &table.table)) {
        let sums = by_table
            .entry((&table.store, &table.table))
            .or_insert([0.0; RATE_SAMPLES]);
        for (sum, rate) in sums.iter_mut().rev().zip(table.rows_a_second.iter().rev()) {
            *sum += rate;
        }
    }
    let period = humantime::format_duration(SAMPLE_PERIOD * RATE_SAMPLES as u32);
    let rows = by_table.iter().map(|((store, table), sums)| {
        let now = sums.iter().rev().take(LATEST_SAMPLES).sum::<f32>() / LATEST_SAMPLES as f32;
        let peak = rate(sums.iter().copied().fold(0.0, f32::max));
        html! {
            td { (table) } td { (store) }
            td.number { (rate(now)) } td.number { (peak) }
            td { (chart(sums, &format!("rows a second into {table}, at most {peak}"))) }
        }
    });
    let headings = [
        "Table",
        "Store",
        "Now#",
        "Peak#",
        &format!("The last {period}"),
    ];
    let if_empty = format!("No rows were stored in the last {period}.");
    section(
        "tables",
        "Rows a second",
        &headings,
        rows.collect(),
        &if_empty,
    )
}

fn job_link(job: &JobRecord) -> Markup {
    html! { a href={ "v1/jobs/" (job.id) } { code.short { (job.id) } } }
}

/// The tables that a job named, or else those that it wrote.
fn tables_of(job: &JobRecord) -> String {
    let written = job
        .outcome
        .iter()
        .flat_map(|outcome| &outcome.report.tables);
    match job.origin.targets.as_slice() {
        [] => Vec::from_iter(written.map(|table| table.name.as_str())).join(", "),
        targets => targets.join(", "),
    }
}

/// In place of a section whose jobs the ledger could not give.
fn unavailable(id: &str, title: &str, cause: &Error) -> Markup {
    html! { section id=(id) { h2 { (title) } p.bad { (cause) } } }
}

fn running_jobs(
    jobs: Result<Vec<JobRecord>>,
    replicas: &[ReplicaPresence],
    caller: &Caller,
) -> Markup {
    let jobs = match jobs {
        Ok(jobs) => jobs,
        Err(cause) => return unavailable("running", "Running jobs", &cause),
    };
    let mut rows = Vec::new();
    for replica in replicas {
        let lanes = replica.lanes.iter();
        rows.extend(lanes.filter(|lane| caller.sees_table(&lane.store, &lane.table)).map(|lane| html! {
            td { "small pushes: " (lane.pushes) } td { (lane.table) } td {} td { "committing" }
            td { (lane.waits_for) } td {} td {} td { (replica.replica) }
        }));
    }
    rows.extend(jobs.iter().map(|job| html! {
        td { (job_link(job)) } td { (tables_of(job)) } td { (job.origin.caller.as_deref().unwrap_or_default()) }
        td { @if let Some(activity) = &job.activity { (activity.phase) } }
        td { @if let Some(what) = job.activity.as_ref().and_then(|activity| activity.waits_for.as_ref()) { (what) } }
        td.number { (count(job.progress.rows)) } td.number { (age(job.created)) } td { (job.holder) }
    }));
    let headings = [
        "Job",
        "Table",
        "Caller",
        "Phase",
        "Waits for",
        "Rows read#",
        "Running for#",
        "Replica",
    ];
    section(
        "running",
        "Running jobs",
        &headings,
        rows,
        "No job is running.",
    )
}

fn recent_jobs(jobs: Result<Vec<JobRecord>>) -> Markup {
    let jobs = match jobs {
        Ok(jobs) => jobs,
        Err(cause) => return unavailable("recent", "Recent jobs", &cause),
    };
    let rows = jobs
        .iter()
        .filter(|job| job.state != JobState::Running)
        .map(|job| {
            let tables = job
                .outcome
                .iter()
                .flat_map(|outcome| &outcome.report.tables);
            let is_bad = matches!(job.state, JobState::Failed | JobState::Lost);
            html! {
                td { (job_link(job)) } td { (tables_of(job)) } td { (job.store) }
                td { (job.origin.caller.as_deref().unwrap_or_default()) }
                td.short.bad[is_bad] { (job.state.to_string().replace('_', " ")) }
                td.number { (count(tables.clone().map(|table| table.rows).sum())) }
                td.number { (count(tables.map(|table| table.rejected).sum())) }
                td.number { (age(job.updated)) " ago" }
            }
        });
    let headings = [
        "Job", "Table", "Store", "Caller", "Status", "Rows#", "Skipped#", "When#",
    ];
    section(
        "recent",
        "Recent jobs",
        &headings,
        rows.collect(),
        "No job has ended yet.",
    )
}

fn errors(jobs: Result<Vec<JobRecord>>) -> Markup {
    let jobs = match jobs {
        Ok(jobs) => jobs,
        Err(cause) => return unavailable("errors", "Latest errors", &cause),
    };
    html! {
        section id="errors" {
            h2 { "Latest errors" }
            @if jobs.is_empty() { p.faint { "No job has failed." } }
            @for job in &jobs { @if let Some(outcome) = &job.outcome {
                article {
                    p { strong { (tables_of(job)) } " " span.faint { (age(job.updated)) " ago, " (job_link(job)) } }
                    p.error { (outcome.report.error.as_deref().unwrap_or_default()) }
                    ul { @for row in outcome.report.bad_rows.iter().take(SHOWN_BAD_ROWS) {
                        li { (row.source) ", line " (row.line) @if !row.raw.is_empty() { ": " code { (row.raw) } } }
                    } }
                }
            } }
        }
    }
}

fn consumers(replicas: &[ReplicaPresence], caller: &Caller) -> Markup {
    let mut rows = Vec::new();
    for replica in replicas {
        for listing in listing::consumers(replica.consumers.clone(), caller) {
            let status = listing.status;
            let lag: i64 = status
                .partitions
                .iter()
                .filter_map(|partition| partition.lag)
                .sum();
            rows.push(html! {
                td { (status.name) } td { (status.topic) } td { (status.table) }
                td.number { @match status.lag_bytes.zip(status.held_bytes) {
                    Some((lag, held)) => { (ByteSize(lag)) " of log, holding back " (ByteSize(held)) }
                    None => { (count(lag.unsigned_abs())) }
                } }
                td.bad[status.error.is_some()] { @match (&status.error, status.has_stopped) {
                    (Some(error), true) => { "stopped: " (error) }
                    (Some(error), false) => { "trying again: " (error) }
                    (None, _) => { "running" }
                } }
                td { (replica.replica) }
            });
        }
    }
    let headings = [
        "Consumer",
        "Source",
        "Table",
        "Behind by#",
        "State",
        "Replica",
    ];
    section(
        "consumers",
        "Consumers",
        &headings,
        rows,
        "There are no consumers.",
    )
}

fn streams(replicas: &[ReplicaPresence], caller: &Caller) -> Markup {
    let mut rows = Vec::new();
    for replica in replicas {
        let streams = replica.streams.iter();
        rows.extend(streams.filter(|stream| caller.sees_table(&stream.store, &stream.table)).map(|stream| html! {
            td { (stream.name) } td { (stream.table) } td { (stream.caller.as_deref().unwrap_or_default()) }
            td.number { (count(stream.stored)) }
            td.number { (count(stream.received.saturating_sub(stream.stored))) }
            td.number { (age(stream.committed_at)) " ago" } td { (replica.replica) }
        }));
    }
    let headings = [
        "Stream",
        "Table",
        "Caller",
        "Stored position#",
        "Positions behind#",
        "Last commit#",
        "Replica",
    ];
    section(
        "streams",
        "Named streams",
        &headings,
        rows,
        "No named stream is open.",
    )
}

fn replica_list(replicas: &[ReplicaPresence]) -> Markup {
    let rows = replicas.iter().enumerate().map(|(at, replica)| html! {
        td { (replica.replica) @if at == 0 { span.faint { " (this one)" } } }
        td { (replica.version) } td { @if replica.is_stopping { "stopping" } @else { "serving" } }
        td.number { (age(replica.started)) } td.number { (replica.running_jobs) } td.number { (replica.open_streams) }
    });
    let headings = [
        "Replica",
        "Version",
        "State",
        "Up for#",
        "Running jobs#",
        "Open streams#",
    ];
    section("replicas", "Replicas", &headings, rows.collect(), "")
}
