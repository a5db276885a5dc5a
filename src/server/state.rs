//! What the server's handlers share, and the checks that every request passes.

use std::{fmt::Display, net::IpAddr, sync::Arc, time::Duration};

use arc_swap::ArcSwap;
use http::HeaderMap;
use serde_json::{Map, Value};
use uuid::Uuid;

use super::{
    auth::Tokens,
    caller::{Caller, Right},
    grants,
    listing::LEDGER_PAGE,
    transport,
};
use crate::{
    blocking,
    error::{ErrorKind, Result, excerpt, fail},
    ledger::{IdPrefix, JobFilter, JobRecord, ResumeOrder},
    schema::TableName,
    service::{RefusalCause, Replica, RequestedImport},
    source::check_path,
    spec::{GraphTables, ImportSpec, Mode, NAMED_STORE, OnDuplicate, Retention, Size, address},
};

/// A few bytes of a compressed body can fill a disk, so HTTP has a limit where Flight has none.
const DEFAULT_BODY_SIZE: Size = Size(4 << 30);

pub(super) struct ServerState {
    pub replica: Arc<Replica>,
    pub tokens: ArcSwap<Tokens>,
    pub granted_options: ArcSwap<Vec<String>>,
    /// The main port is on loopback and has no TLS, and the operator has not vouched for the network.
    pub is_local: bool,
    pub idle_timeout: Duration,
    pub max_message_bytes: usize,
    pub max_stream_size: Option<Size>,
    /// For HTTP pushes and named streams.
    pub keep_keys: Retention,
}

/// Where a call came from and what it asked for, for the record of a refusal.
pub(super) struct Entrance<'a> {
    path: &'a str,
    address: Option<IpAddr>,
}

impl<'a> Entrance<'a> {
    pub const NO_TOKEN: &'static str =
        "the token is missing or wrong; send the header `authorization: Bearer TOKEN`";

    pub fn new(path: &'a str, extensions: &http::Extensions) -> Self {
        Self {
            path,
            address: transport::peer(extensions),
        }
    }

    /// For a stream of replies that has begun.
    pub fn of_open_call(caller: &Caller) -> Self {
        Self {
            path: "an open stream",
            address: caller.requester.address,
        }
    }

    fn log_denial(&self, caller: Option<&str>, reason: &dyn Display) {
        let path = percent_encoding::percent_decode_str(self.path).decode_utf8_lossy();
        tracing::warn!(
            caller,
            address = self.address.map(tracing::field::display),
            call = excerpt(address::masked(&path).as_bytes(), 200),
            %reason,
            "a call was denied"
        );
    }

    /// Counts a failure if it is a refusal, and logs a denial.
    pub fn note_failure(&self, caller: Option<&str>, kind: ErrorKind, reason: &dyn Display) {
        match kind {
            ErrorKind::Denied => {
                RefusalCause::Denied.count(caller);
                self.log_denial(caller, reason);
            }
            ErrorKind::Limit => RefusalCause::TooLarge.count(caller),
            _ => {}
        }
    }
}

/// Appending changes no stored row, though it may add a table or a column.
fn right_for(spec: &ImportSpec) -> Right {
    let appends = matches!(
        spec.mode.unwrap_or_default(),
        Mode::Append | Mode::Error | Mode::Ignore
    );
    let does_more = spec.graph.is_some()
        || spec.all_tables.is_some()
        || spec.on_changed.is_some()
        || spec.reset_cursor
        || spec.on_duplicate == OnDuplicate::Last
        || (spec.query.is_some() && spec.sources.is_empty());
    if appends && !does_more {
        Right::Append
    } else {
        Right::Write
    }
}

fn check_tables(caller: &Caller, spec: &ImportSpec) -> Result<()> {
    for table in spec.table.iter().chain(&spec.dead_letters) {
        caller.requester.tables.check(&TableName::parse(table)?)?;
    }
    Ok(())
}

impl ServerState {
    /// None if the token is missing or wrong, and an error if it is past its limits.
    pub fn admit(&self, entrance: &Entrance, headers: &HeaderMap) -> Result<Option<Caller>> {
        let caller = self.tokens.load().caller(headers, entrance.address)?;
        if caller.is_none() {
            RefusalCause::Unauthenticated.count(None);
            entrance.log_denial(None, &"the token is missing or wrong");
        }
        Ok(caller)
    }

    /// Whether nothing but its address keeps callers out.
    pub fn relies_on_loopback(&self) -> bool {
        self.is_local && self.tokens.load().is_empty()
    }

    pub fn max_body_size(&self) -> Size {
        self.max_stream_size.unwrap_or(DEFAULT_BODY_SIZE)
    }

    /// For a call that lasts: fails if its token is gone, or no longer allows what it is doing.
    pub fn check_still_allowed(
        &self,
        caller: &Caller,
        store: &str,
        spec: &ImportSpec,
    ) -> Result<()> {
        let tokens = self.tokens.load();
        let Some(caller) = tokens.current(caller) else {
            fail!(
                Denied,
                "this token has been withdrawn; open the stream again with another"
            )
        };
        caller.check(store, Some(right_for(spec)))?;
        check_tables(caller, spec)
    }

    pub async fn resume_consumer(&self, caller: &Caller, order: ResumeOrder) -> Result<()> {
        let mut consumers = self.replica.consumers().into_iter();
        let listing = consumers.find(|listing| {
            listing.status.name == order.consumer
                && caller.sees_consumer(&listing.store, &listing.status.table)
        });
        let Some(listing) = listing else {
            fail!(
                NotFound,
                "there is no such consumer; check its name in the server's configuration"
            )
        };
        caller.check(&listing.store, Some(Right::Write))?;
        if order
            .skip
            .is_some_and(|(partition, offset)| partition < 0 || offset < 0)
        {
            fail!(Usage, "a message's partition and offset are 0 or more");
        }
        tracing::info!(consumer = order.consumer, skip = ?order.skip, caller = caller.requester.name, "a consumer is told to resume");
        self.replica.resume_consumer(order).await
    }

    /// Reads a request's options, and refuses what the caller may not ask.
    pub async fn authorize(
        self: &Arc<Self>,
        caller: &Caller,
        options: Map<String, Value>,
    ) -> Result<RequestedImport> {
        let import = RequestedImport {
            spec: ImportSpec::from_options(&options)?,
            options,
        };
        if import.spec.graph.is_none() && grants::named_paths(&import.spec)?.is_empty() {
            self.check_import(caller, &import)?;
            return Ok(import);
        }
        let state = self.clone();
        let caller = caller.clone();
        blocking::run(move || {
            state.check_import(&caller, &import)?;
            Ok(import)
        })
        .await
    }

    /// This blocks if the options name a path or a graph.
    fn check_import(&self, caller: &Caller, import: &RequestedImport) -> Result<()> {
        let spec = &import.spec;
        caller.check(import.store(), Some(right_for(spec)))?;
        self.check_entry(caller, spec)?;
        if spec.query.is_some() && spec.sources.is_empty() {
            caller.check(import.store(), Some(Right::Read))?;
        }
        for entry in spec.mapped_entries()? {
            self.check_entry(caller, &entry)?;
        }
        if let Some(graph) = &spec.graph {
            let GraphTables { nodes, edges } = GraphTables::of(graph.name())?;
            caller.requester.tables.check(&nodes)?;
            caller.requester.tables.check(&edges)?;
        }
        Ok(())
    }

    fn check_entry(&self, caller: &Caller, spec: &ImportSpec) -> Result<()> {
        let scope = &caller.requester.tables;
        grants::check_options(spec, &self.granted_options.load())?;
        let paths = grants::named_paths(spec)?;
        if caller.is_limited {
            for path in paths {
                check_path(&self.replica.guard(&caller.requester), path)?;
            }
        }
        spec.check_names()?;
        if spec.query.is_some() && !scope.is_everything() {
            fail!(
                Denied,
                "a query can read any table, so it needs a token whose scope is all of them"
            );
        }
        if spec.reads_database() {
            for source in &spec.sources {
                let Some(store) = source.strip_prefix(NAMED_STORE) else {
                    fail!(
                        Denied,
                        "a request may not give a database's address or a driver; name one of the \
                         server's stores as {NAMED_STORE}NAME"
                    )
                };
                caller.check_source_store(store)?;
            }
        }
        check_tables(caller, spec)
    }

    /// Opens a shared import. An empty `store` or `key` is one that was not given.
    pub async fn begin_shared(
        self: &Arc<Self>,
        caller: Caller,
        store: &str,
        key: &str,
        tables: Vec<Map<String, Value>>,
    ) -> Result<JobRecord> {
        let mut imports = Vec::new();
        for mut options in tables {
            for (name, value) in [("store", store), ("key", key)] {
                if options.contains_key(name) {
                    fail!(
                        Usage,
                        "the {name} is that of the whole shared import; give it beside the tables"
                    );
                }
                if !value.is_empty() {
                    options.insert(name.to_owned(), value.into());
                }
            }
            if options.contains_key("graph") {
                fail!(Usage, "a shared import is of tables, and takes no graph");
            }
            imports.push(self.authorize(&caller, options).await?);
        }
        self.replica.begin(caller.requester, imports).await
    }

    /// Publishes a shared import, and gives the job as the caller may see it. A job that failed
    /// gives its error.
    pub async fn commit_shared(
        &self,
        caller: &Caller,
        id: &str,
        tokens: Vec<String>,
    ) -> Result<JobRecord> {
        let job = self.job(caller, id, Some(Right::Write)).await?;
        let job = caller.shown(self.replica.commit(job, tokens).await?);
        if let Some(outcome) = job.outcome.clone() {
            outcome.into_result()?;
        }
        Ok(job)
    }

    pub async fn abort_shared(&self, caller: &Caller, id: &str) -> Result<JobRecord> {
        let job = self.job(caller, id, Some(Right::Write)).await?;
        Ok(caller.shown(self.replica.abort(job).await?))
    }

    /// A job that the caller does not see is answered as one that does not exist.
    pub async fn job(&self, caller: &Caller, id: &str, right: Option<Right>) -> Result<JobRecord> {
        let Some(job) = self
            .replica
            .job(&caller.requester, id)
            .await?
            .filter(|job| caller.sees(job))
        else {
            fail!(
                NotFound,
                "neither the ledger nor a store's receipts have such a job; check the id"
            )
        };
        caller.check_job(&job, right)?;
        Ok(job)
    }

    /// As [`ServerState::job`], but `id` may also be the start of an id in the ledger.
    pub async fn job_by_prefix(
        &self,
        caller: &Caller,
        id: &str,
        right: Option<Right>,
    ) -> Result<JobRecord> {
        if id.parse::<Uuid>().is_err()
            && let Some(prefix) = IdPrefix::parse(id)
        {
            let id = self.whole_id(caller, &prefix).await?;
            return self.job(caller, &id, right).await;
        }
        self.job(caller, id, right).await
    }

    /// The one id that starts with `prefix`, among the jobs that the caller sees.
    async fn whole_id(&self, caller: &Caller, prefix: &IdPrefix) -> Result<String> {
        let mut filter = JobFilter {
            id_prefix: Some(prefix),
            ..JobFilter::default()
        };
        let mut ids = Vec::new();
        loop {
            let page = self.replica.jobs(&filter, LEDGER_PAGE).await?;
            let seen = page.iter().filter(|job| caller.sees(job));
            ids.extend(seen.map(|job| job.id.to_string()));
            prefix.check_unique(&ids)?;
            if page.len() < LEDGER_PAGE {
                break;
            }
            filter.before = page.last().map(|job| job.id);
        }
        let Some(id) = ids.pop() else {
            fail!(
                NotFound,
                "the ledger has no job whose id starts with {prefix}; one that it has pruned is \
                 found by its whole id"
            )
        };
        Ok(id)
    }
}
