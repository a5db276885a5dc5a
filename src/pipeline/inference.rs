//! The inference actor: it has chunks decoded and typed in parallel, and checks in their order that
//! the plan still holds.
//!
//! Once a value changes the plan, it drops its outbox, which rolls the load back, and only gathers
//! evidence over the rest.

use std::{collections::HashMap, sync::Arc};

use futures::{FutureExt, StreamExt, future::BoxFuture, stream::FuturesOrdered};
use tokio::sync::mpsc;

use super::{
    JobContext, Load,
    budget::MemoryPermit,
    channel::{InferenceEnd, Message, receive, send},
    context::Stage,
    conventions,
    digest::RowsDigest,
    notices::Notices,
    plan::Plan,
    source::{SourceChunk, SourceEnd},
    typing::{self, TypedChunk, TypedRecords},
};
use crate::{
    error::Result,
    infer::{Observed, Profile},
    text::cells::Origin,
};

/// What the actor needs while rows are being loaded.
pub(super) struct ActiveLoad {
    pub plan: Arc<Plan>,
    /// For a plan that may yet change: the evidence that it was made from, and all that has come
    /// since.
    pub guess: Option<Vec<Profile>>,
    pub outbox: mpsc::Sender<Message<TypedChunk, InferenceEnd>>,
}

pub(super) struct Inference {
    job: JobContext,
    loads: Vec<Load>,
    /// None in a survey, and once a guess has proved wrong.
    loading: Option<ActiveLoad>,
    /// For each entry, the evidence of this pass.
    profiles: Vec<Profile>,
    digests: Vec<Option<RowsDigest>>,
    notices: Notices,
    /// The last source that had a row with fewer cells than its header.
    had_short_row: Option<Arc<Origin>>,
}

/// What a pass over the sources found.
pub(super) struct Inferred {
    pub profiles: Vec<Profile>,
    /// Whether the evidence covers all that the types depend on.
    pub is_complete: bool,
    /// Whether the load was given up for a better plan.
    pub gave_up_guess: bool,
}

/// A worker's result for one chunk.
struct Examined {
    load: usize,
    observed: Observed,
    /// None where no rows are being loaded.
    typed: Option<TypedRecords>,
    digest: Option<RowsDigest>,
    first_short_row: Option<u64>,
    permit: MemoryPermit,
}

pub(super) fn short_row_notice(origin: &Origin, line: u64) -> String {
    format!(
        "{}:{line}: this is the first row with fewer cells than the header; such rows are padded with nulls",
        origin.name
    )
}

impl Inference {
    pub fn new(job: JobContext, loads: Vec<Load>, loading: Option<ActiveLoad>) -> Self {
        Self {
            job,
            profiles: vec![Profile::default(); loads.len()],
            digests: vec![None; loads.len()],
            loads,
            loading,
            notices: Notices::default(),
            had_short_row: None,
        }
    }

    pub async fn run(
        mut self,
        mut inbox: mpsc::Receiver<Message<SourceChunk, SourceEnd>>,
    ) -> Result<Inferred> {
        let was_loading = self.loading.is_some();
        let mut pending = FuturesOrdered::new();
        let end = loop {
            let has_room = pending.len() < self.job.queue_length();
            let message = tokio::select! {
                biased;
                Some(examined) = pending.next() => {
                    self.take(examined?).await?;
                    continue;
                }
                message = receive(&mut inbox), if has_room => message,
            };
            // An end, an error, and a chunk that depends on the earlier ones all wait for those.
            let can_start_now =
                matches!(&message, Ok(Message::Item(item)) if !item.chunk.needs_history());
            while !can_start_now && let Some(examined) = pending.next().await {
                self.take(examined?).await?;
            }
            match message? {
                Message::Item(item) => pending.push_back(self.start(item)),
                Message::End(end) => break end,
            }
        };
        self.finish(end.notices).await?;
        Ok(Inferred {
            profiles: self.profiles,
            is_complete: end.is_complete,
            gave_up_guess: was_loading && self.loading.is_none(),
        })
    }

    /// Has a worker decode the chunk, gather its evidence and, while loading, type its values.
    fn start(&self, item: SourceChunk) -> BoxFuture<'static, Result<Examined>> {
        let SourceChunk {
            load,
            chunk,
            constants,
            sampled,
            is_digested,
            permit,
        } = item;
        let job = self.job.clone();
        let intent = self.loads[load].intent.clone();
        let plan = self.loading.as_ref().map(|loading| loading.plan.clone());
        let had_short_row = self.has_had_short_row(&chunk.origin);
        let is_all_sampled = sampled >= chunk.records;
        let examine = move || {
            let decoded = chunk.decode(&intent.read, &constants, had_short_row)?;
            let first_short_row = decoded.first_short_row;
            let writing = &intent.writing;
            let digest = is_digested.then(|| RowsDigest::of(&decoded, writing.depends_on_order()));
            let Some(plan) = plan else {
                let records = decoded.records.len();
                let sampled = if is_all_sampled {
                    records
                } else {
                    sampled.min(records)
                };
                let observed = typing::observe(&decoded, &intent, sampled);
                return Ok(Examined {
                    load,
                    observed,
                    typed: None,
                    digest,
                    first_short_row,
                    permit,
                });
            };
            job.reached(Stage::Inference)?;
            let (typed, observed) =
                typing::type_chunk(decoded, &intent, &plan.layouts[load], job.key_seed(writing))?;
            Ok(Examined {
                load,
                observed,
                typed: Some(typed),
                digest,
                first_short_row,
                permit,
            })
        };
        self.job.pool.start(examine).filled().boxed()
    }

    fn has_had_short_row(&self, origin: &Arc<Origin>) -> bool {
        self.had_short_row
            .as_ref()
            .is_some_and(|short| Arc::ptr_eq(short, origin))
    }

    /// Adds a chunk's evidence, and passes the chunk on if the plan still holds.
    async fn take(&mut self, examined: Examined) -> Result<()> {
        let Examined {
            load,
            observed,
            typed,
            digest,
            first_short_row,
            permit,
        } = examined;
        if let Some(digest) = digest {
            self.digests[load].get_or_insert_default().add(digest);
        }
        if let Some(line) = first_short_row
            && !self.has_had_short_row(&observed.origin)
        {
            self.notices.add(short_row_notice(&observed.origin, line));
            self.had_short_row = Some(observed.origin.clone());
        }
        let intent = &self.loads[load].intent;
        let max_columns = intent.read.limits.columns;
        if let Some(ActiveLoad {
            plan,
            guess: Some(guess),
            ..
        }) = &mut self.loading
        {
            let is_new_evidence = guess[load].absorb(observed.clone(), max_columns, false)?;
            if is_new_evidence && !plan.holds_for(&self.loads, guess) {
                tracing::debug!("the first guess was wrong; inferring over the rest");
                self.loading = None;
            }
        }
        self.profiles[load].absorb(observed, max_columns, intent.sourcing.same_schema)?;
        let (Some(loading), Some(records)) = (&self.loading, typed) else {
            return Ok(());
        };
        let chunk = TypedChunk {
            load,
            records,
            permit,
        };
        Stage::Inference
            .waits(send(&loading.outbox, Message::Item(chunk)))
            .await
    }

    /// Sends the end that allows a commit, unless the evidence of all rows gives another plan.
    async fn finish(&mut self, mut notices: Notices) -> Result<()> {
        for (load, digest) in self.loads.iter().zip(&self.digests) {
            if let Some(digest) = digest {
                load.rows_digest.get_or_init(|| *digest);
            }
        }
        let Some(ActiveLoad {
            plan,
            guess,
            outbox,
        }) = &self.loading
        else {
            return Ok(());
        };
        if guess.is_some() && !plan.holds_for(&self.loads, &self.profiles) {
            self.loading = None;
            return Ok(());
        }
        notices.extend(std::mem::take(&mut self.notices).into_vec());
        let mut marks = HashMap::new();
        for (layouts, profile) in plan.layouts.iter().zip(&self.profiles) {
            for layout in layouts {
                let Some(profile) = profile.tables.get(&layout.source) else {
                    continue;
                };
                notices.extend(layout.value_notices(profile));
                let table = &layout.write.name;
                let remembered = plan.snapshot.remembered.get(table);
                marks.insert(
                    table.clone(),
                    conventions::shown(layout, profile, remembered),
                );
            }
        }
        send(outbox, Message::End(InferenceEnd { notices, marks })).await
    }
}
