//! One writer of a named stream: taking the stream over, and committing what it sends.

use std::{sync::Arc, time::Instant};

use chrono::Utc;
use futures::{StreamExt, stream, stream::BoxStream};

use super::{
    acknowledgements::{self, Acknowledgement, Acknowledger},
    checkpoint::{StreamMark, check_name, fenced},
    registry::Registration,
    target::StreamTarget,
};
use crate::{
    engine::EntryRows,
    error::{Error, ErrorKind, Result, fail},
    pipeline::RowSource,
    service::{
        feed::{Feed, Gathered, HeldPieces, SMALL_PUSH_BYTES},
        replica::{Replica, replica_stopping},
        request::{RequestedImport, Requester},
    },
    spec::{ImportSpec, Mode, OnDuplicate, OnError},
};

/// A feed that comes in entries: batches, of which the last has a position. [`Feed::announce`]
/// gives none at the end of each entry, and [`Feed::finish`] begins the next.
pub(crate) trait LogFeed: Feed {
    /// The position that ended the entry. None if the client has closed the stream instead.
    fn position(&self) -> Option<u64>;

    /// Whether a whole entry of at most this size has arrived, so that reading it takes no wait.
    fn has_entry_ready(&mut self, most_bytes: usize) -> bool;

    /// Fails once the client may no longer write.
    fn check_allowed(&self) -> Result<()>;
}

/// Rows that reach a position.
struct LogEntry {
    position: u64,
    rows: RowSource,
}

struct LogWriter {
    target: StreamTarget,
    feed: Box<dyn LogFeed>,
    mark: StreamMark,
    registration: Registration,
    acknowledger: Acknowledger,
}

fn check_options(spec: &ImportSpec) -> Result<()> {
    spec.check()?;
    let adds_rows = matches!(spec.mode.unwrap_or_default(), Mode::Append | Mode::Upsert);
    let is_one_import = spec.key.is_some() || spec.once || spec.transaction_rows.is_some();
    let has_other_rows = spec.has_sources() || spec.query.is_some() || spec.graph.is_some();
    if spec.table.is_none()
        || !adds_rows
        || is_one_import
        || has_other_rows
        || spec.rejects.is_some()
    {
        fail!(
            Usage,
            "a named stream appends or upserts into the table that it names, batch after batch; \
             leave out key, once, transaction_rows, rejects, sources, query and graph"
        );
    }
    Ok(())
}

impl Replica {
    /// Takes the stream over. The first reply has its stored position, and the others follow the
    /// commits. Dropping the replies ends the stream.
    pub async fn open_stream(
        self: &Arc<Self>,
        requester: Requester,
        mut import: RequestedImport,
        name: String,
        mut feed: Box<dyn LogFeed>,
    ) -> Result<BoxStream<'static, Result<Acknowledgement>>> {
        self.check_serving(&requester)?;
        self.add_store_defaults(&mut import)?;
        check_name(&name)?;
        check_options(&import.spec)?;
        let gone = self.grace_over.child_token();
        let end_if_dropped = gone.clone().drop_guard();
        let target = StreamTarget {
            replica: self.clone(),
            claimant: requester.claimant_of(&import),
            requester,
            import,
            name,
            gone,
        };
        let no_rows = feed
            .small_rows()
            .ok_or_else(|| Error::internal("a stream has no schema"))?;
        let (mark, registration) = target.take_over(no_rows).await?;
        let (acknowledger, acknowledgements) = acknowledgements::channel();
        let writer = LogWriter {
            target,
            feed,
            mark,
            registration,
            acknowledger,
        };
        let writing = self.tasks.spawn(writer.run());
        let first = Acknowledgement {
            position: mark.position,
            ..Acknowledgement::default()
        };
        let failure = stream::once(async move {
            let _end_if_dropped = end_if_dropped;
            writing.await?
        });
        let failure = failure.filter_map(async |ended| ended.err().map(Err));
        Ok(stream::iter([first])
            .chain(acknowledgements)
            .map(Ok)
            .chain(failure)
            .boxed())
    }
}

/// A client that was only silent must not take the end for a newer writer's.
fn worth_reopening(cause: Error) -> Error {
    if cause.kind() != ErrorKind::Cancelled {
        return cause;
    }
    let cause = cause.with_kind(ErrorKind::ServerUnavailable);
    cause.noting("open the stream again, and go on from the position that it gives")
}

/// The rows of several entries, which are all in memory, or of one.
fn joined(entries: &[LogEntry]) -> RowSource {
    let RowSource::Batches(schema, _) = &entries[0].rows else {
        return entries[0].rows.clone();
    };
    let mut all = Vec::new();
    for entry in entries {
        if let RowSource::Batches(_, batches) = &entry.rows {
            all.extend_from_slice(batches);
        }
    }
    RowSource::Batches(schema.clone(), all.into())
}

impl LogWriter {
    async fn run(mut self) -> Result<()> {
        let outcome = self.write_all().await;
        if let Err(cause) = &outcome {
            let target = &self.target;
            let table = target.import.table();
            let caller = &target.requester.name;
            tracing::info!(stream = target.name, table, caller, error = %cause, "the stream ended");
            if !cause.kind().is_retryable() {
                target.note_failure(cause);
            }
        }
        outcome
    }

    async fn write_all(&mut self) -> Result<()> {
        let replica = self.target.replica.clone();
        let stream = self.registration.stream.clone();
        let gone = self.target.gone.clone();
        let name = self.target.name.clone();
        loop {
            let mut held = HeldPieces::new(replica.room_for_waiting.enter(&self.target.claimant));
            let mut entries = Vec::new();
            let received = tokio::select! {
                biased;
                () = stream.fenced.cancelled() => return Err(fenced(&name)),
                () = replica.stopping.cancelled() => return Err(replica_stopping()),
                () = gone.cancelled() => return Err(Error::cancelled()),
                received = self.receive(&mut entries, &mut held) => received,
            };
            self.feed.check_allowed()?;
            self.commit_entries(&entries, &mut held).await?;
            if let Some(unstored_rows) = received.map_err(worth_reopening)? {
                if unstored_rows > 0 {
                    self.acknowledge(Acknowledgement {
                        unstored_rows,
                        ..Acknowledgement::default()
                    });
                }
                return Ok(());
            }
        }
    }

    fn acknowledge(&self, reply: Acknowledgement) {
        self.acknowledger.send(Acknowledgement {
            position: self.mark.position,
            ..reply
        });
    }

    /// Waits for an entry, and adds those that have arrived with it. If the client has closed the
    /// stream, this gives how many rows came after the last position.
    async fn receive(
        &mut self,
        entries: &mut Vec<LogEntry>,
        held: &mut HeldPieces,
    ) -> Result<Option<u64>> {
        loop {
            let is_small = held.gather(&mut *self.feed, None).await? == Gathered::Whole;
            if !is_small {
                // The earlier entries commit first, and this one is read again from its start.
                if !entries.is_empty() {
                    return Ok(None);
                }
                held.spill(&mut *self.feed).await?;
                let target = &self.target;
                target
                    .replica
                    .receive_rest(&mut *self.feed, &target.claimant)
                    .await?;
            }
            let Some(position) = self.feed.position() else {
                return Ok(Some(self.feed.rows()));
            };
            let EntryRows::Given(_, rows) = self.feed.finish().await? else {
                return Err(Error::internal("a stream's rows are no batches"));
            };
            if position
                > entries
                    .last()
                    .map_or(self.mark.position, |last| last.position)
            {
                self.registration.stream.status().received = position;
                entries.push(LogEntry { position, rows });
            } else {
                metrics::counter!("weirgate_stream_dropped_batches_total").increment(1);
                self.acknowledge(Acknowledgement {
                    dropped: 1,
                    ..Acknowledgement::default()
                });
            }
            if !is_small || !self.feed.has_entry_ready(SMALL_PUSH_BYTES - held.bytes) {
                return Ok(None);
            }
        }
    }

    /// Within one import, a key that repeats could be skipped, where a later import would update it.
    fn may_join_entries(&self) -> bool {
        let spec = &self.target.import.spec;
        let refuses_repeats =
            spec.on_duplicate == OnDuplicate::Error && spec.on_error != OnError::Skip;
        let has_key =
            spec.mode == Some(Mode::Upsert) || !spec.on.is_empty() || spec.schema.is_some();
        !has_key || refuses_repeats || spec.on_duplicate == OnDuplicate::Last
    }

    /// If the entries fail together, they are tried one by one, so that the position stops just
    /// short of the one at fault.
    async fn commit_entries(&mut self, entries: &[LogEntry], held: &mut HeldPieces) -> Result<()> {
        if entries.len() > 1 && self.may_join_entries() {
            match self.commit(entries, held).await {
                Err(cause) if !cause.kind().is_retryable() => {}
                outcome => return outcome,
            }
        }
        for entry in entries.chunks(1) {
            let place = format!("the batch at position {}", entry[0].position);
            self.commit(entry, held)
                .await
                .map_err(|cause| cause.within(place))?;
        }
        Ok(())
    }

    async fn commit(&mut self, entries: &[LogEntry], held: &mut HeldPieces) -> Result<()> {
        let stream = self.registration.stream.clone();
        let to = StreamMark {
            position: entries[entries.len() - 1].position,
            ..self.mark
        };
        let advance = stream.checkpoint.new_position(self.mark, to.position);
        let report = match self.target.commit(joined(entries), advance, held).await {
            Ok(report) => report,
            Err(cause) => return Err(self.target.explained(cause, &stream).await),
        };
        self.mark = to;
        *stream.confirmed() = Instant::now();
        {
            let mut status = stream.status();
            status.stored = to.position;
            status.committed_at = Utc::now();
        }
        let table = report.tables.first();
        self.acknowledge(Acknowledgement {
            rows: table.map_or(0, |table| table.rows),
            rejected: table.map_or(0, |table| table.rejected),
            notices: report.notices,
            ..Acknowledgement::default()
        });
        Ok(())
    }
}
