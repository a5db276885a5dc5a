//! The jobs and the consumers that a caller sees.

use super::caller::Caller;
use crate::{
    error::{Result, error},
    ledger::{ConsumerListing, JobFilter, JobRecord, JobState},
    schema::names,
    service::Replica,
};

/// How many jobs are read from the ledger at a time, before those that a caller sees are picked.
pub(super) const LEDGER_PAGE: usize = 50;
const DEFAULT_PAGE: usize = 50;
const LARGEST_PAGE: usize = 1000;
/// A caller who sees few of many jobs gets a short page, and a token for the next.
const MOST_LEDGER_PAGES: usize = 200;

/// What is empty or 0 was not given.
#[derive(Default)]
pub(super) struct JobsAsked<'a> {
    pub store: &'a str,
    pub table: &'a str,
    pub state: Option<JobState>,
    pub page_size: u32,
    pub page_token: &'a str,
}

#[derive(Default)]
pub(super) struct JobsPage {
    /// The newest first, as the caller may see them.
    pub jobs: Vec<JobRecord>,
    pub next_token: Option<String>,
}

pub(super) async fn jobs(
    replica: &Replica,
    caller: &Caller,
    asked: JobsAsked<'_>,
) -> Result<JobsPage> {
    let page_size = match asked.page_size {
        0 => DEFAULT_PAGE,
        asked => LARGEST_PAGE.min(asked as usize),
    };
    let mut filter = JobFilter {
        store: Some(asked.store).filter(|store| !store.is_empty()),
        state: asked.state,
        ..JobFilter::default()
    };
    if !asked.page_token.is_empty() {
        let last_listed = asked.page_token.parse();
        filter.before = Some(
            last_listed
                .map_err(|_| error!(Usage, "the page token is not one that this service gave"))?,
        );
    }
    let mut page = JobsPage::default();
    // No store has a NUL in its name, and PostgreSQL would refuse the parameter.
    if asked.store.contains('\0') {
        return Ok(page);
    }
    for _ in 0..MOST_LEDGER_PAGES {
        let read = replica.jobs(&filter, LEDGER_PAGE).await?;
        filter.before = read
            .last()
            .filter(|_| read.len() == LEDGER_PAGE)
            .map(|job| job.id);
        let is_asked = |job: &JobRecord| {
            asked.table.is_empty() || job.tables().any(|table| names::same(table, asked.table))
        };
        let seen = read
            .into_iter()
            .filter(|job| is_asked(job) && caller.sees(job));
        page.jobs.extend(seen.map(|job| caller.shown(job)));
        // One job more than the page holds shows that there is a next page.
        if page.jobs.len() > page_size {
            page.jobs.truncate(page_size);
            filter.before = page.jobs.last().map(|job| job.id);
            break;
        }
        if filter.before.is_none() {
            break;
        }
    }
    page.next_token = filter.before.map(|id| id.to_string());
    Ok(page)
}

pub(super) fn consumers(
    mut listings: Vec<ConsumerListing>,
    caller: &Caller,
) -> Vec<ConsumerListing> {
    listings.retain(|listing| caller.sees_consumer(&listing.store, &listing.status.table));
    for ConsumerListing { store, status } in &mut listings {
        // A consumer's error may quote a message.
        if status.error.is_some() && !caller.may_read(store) {
            status.error =
                Some("it has an error, which only a token that may read is shown".to_owned());
        }
    }
    listings
}
