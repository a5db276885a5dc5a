//! A push, from its first byte to its report.
//!
//! One that is small and arrives at once goes to its table's lane, to share a commit. Any other
//! becomes a job in the ledger, and so does one that its lane hands back.

use std::{slice, sync::Arc, time::Duration};

use tokio::time::Instant;
use uuid::Uuid;

use super::{
    accounting::ArrivingPush,
    admission::QueuePermit,
    feed::{Feed, Gathered, HeldPieces},
    grouping::{Grouped, SmallPush},
    lease::{LeasedJob, RunnableBy},
    replica::Replica,
    request::{Claimant, RequestedImport, Requester},
};
use crate::{
    engine::{EntryRows, Job},
    error::{Error, Result},
    ledger::{JobKind, JobRecord},
    pipeline::Phase,
    spec::{ImportSpec, Report},
    waiting,
};

/// A push that takes longer to arrive becomes a job, which can be watched and cancelled.
const ARRIVAL_TIME: Duration = Duration::from_millis(500);

/// A push that runs by itself.
pub(super) struct LonePush {
    replica: Arc<Replica>,
    claimant: Claimant,
    feed: Box<dyn Feed>,
    held: HeldPieces,
    gathered: Gathered,
    /// Its turn in the queue, if it has joined that already.
    queued: Option<QueuePermit>,
}

impl Replica {
    /// The record of a push that begins now, for a reply that shows more than the report.
    pub fn record_of_push(
        &self,
        requester: &Requester,
        import: &RequestedImport,
        kind: JobKind,
    ) -> JobRecord {
        JobRecord {
            holder: self.ledger.holder().to_owned(),
            attempts: 1,
            ..requester.new_job(Uuid::now_v7(), kind, slice::from_ref(import))
        }
    }

    /// Imports what a client sends. Dropping the future rolls the import back, unless it is
    /// committing.
    pub async fn push(
        self: &Arc<Self>,
        requester: &Requester,
        mut import: RequestedImport,
        kind: JobKind,
        job: Uuid,
        mut feed: Box<dyn Feed>,
    ) -> Result<Report> {
        self.check_serving(requester)?;
        self.add_store_defaults(&mut import)?;
        import.spec.check()?;
        let claimant = requester.claimant_of(&import);

        let mut held = HeldPieces::new(self.room_for_pushes.enter(&claimant));
        let deadline = Instant::now() + ARRIVAL_TIME;
        let arriving = ArrivingPush {
            replica: self,
            requester,
            import: &import,
            job,
            kind,
        };
        let gathered = arriving
            .through(held.gather(&mut *feed, Some(deadline)))
            .await?;

        let mut queued = None;
        let mut _turn_to_change = None;
        if gathered == Gathered::Whole
            && let Some(rows) = feed.small_rows()
        {
            let push = SmallPush {
                job,
                kind,
                requester,
                import: &import,
                source: feed.name(),
                rows,
                advance: None,
            };
            let grouped = self.commit_in_group(push, &mut held).await;
            match grouped.inspect_err(|cause| arriving.fail(cause))? {
                Grouped::Failed(cause) => return Err(cause),
                Grouped::Committed(report) => return Ok(*report),
                Grouped::Alone(turn) => {
                    _turn_to_change = turn;
                    queued = Some(self.places.join_past_limit(&claimant));
                }
                Grouped::Unfit => {}
            }
        }
        if queued.is_none() && gathered != Gathered::Late {
            queued = Some(self.places.join(&claimant)?);
        }
        let push = LonePush {
            replica: self.clone(),
            claimant,
            feed,
            held,
            gathered,
            queued,
        };
        let record = requester.new_job(job, kind, slice::from_ref(&import));
        Box::pin(self.run_alone(requester, record, import.spec, push)).await
    }

    async fn run_alone(
        self: &Arc<Self>,
        requester: &Requester,
        record: JobRecord,
        mut spec: ImportSpec,
        push: LonePush,
    ) -> Result<Report> {
        // A spool of batches has them inflated.
        if push.feed.has_batches() {
            spec.max_inflated_size = Some(self.settings.max_batch);
        }
        let lease = self.new_lease(&record, RunnableBy::ThisReplica);
        let _stop_if_dropped = lease.stop.clone().drop_guard();
        let replica = self.clone();
        let scope = requester.tables.clone();
        let run = async move {
            let turn = match push.gathered {
                Gathered::Late => Some(replica.turn_at_ledger(&push.claimant).await),
                Gathered::Whole | Gathered::TooLarge => None,
            };
            let record = replica.ledger.add_running(&record, None).await?;
            drop(turn);
            let leased = LeasedJob::new(record, lease, scope).with_spec(&spec);
            replica
                .run(leased, None, |job| push.import(job, spec))
                .await
        };
        self.tasks.spawn(run).await?
    }

    /// What an import of the client's rows would do.
    pub async fn plan_push(
        &self,
        requester: &Requester,
        import: RequestedImport,
        mut feed: Box<dyn Feed>,
    ) -> Result<JobRecord> {
        self.check_serving(requester)?;
        self.store(import.store())?;
        feed.spill().await?;
        let claimant = requester.claimant_of(&import);
        self.receive_rest(&mut *feed, &claimant).await?;
        let rows = feed.finish().await?;
        self.plan(requester, import, rows).await
    }
}

impl LonePush {
    async fn import(mut self, job: Job, spec: ImportSpec) -> Result<Report> {
        let stop = job.stop().clone();
        let cancelled = || Err(Error::cancelled());
        job.progress().enter(Phase::Receiving);
        if self.gathered == Gathered::Late {
            let gathering = stop.run_until_cancelled(self.gather_late()).await;
            gathering.unwrap_or_else(cancelled)?;
        }
        if self.gathered == Gathered::TooLarge
            && let Some(report) = self.load_as_it_comes(&job, &spec).await?
        {
            return Ok(report);
        }
        if self.gathered != Gathered::Whole {
            job.progress().enter(Phase::Receiving);
            let receiving = stop.run_until_cancelled(self.spool_rest()).await;
            receiving.unwrap_or_else(cancelled)?;
        }
        let rows = self.feed.finish().await?;
        let places = &self.replica.places;
        let queued = self.queued.take();
        let queued = queued.unwrap_or_else(|| places.join_past_limit(&self.claimant));
        self.run_in_turn(queued, job, spec, rows).await
    }

    /// Goes on in the room for slow clients, so that any number of them leave the quick ones theirs.
    async fn gather_late(&mut self) -> Result<()> {
        let _shown = waiting::show("the client's rows");
        let mut room = self.replica.room_for_waiting.enter(&self.claimant);
        if room.grow(self.held.bytes) {
            self.held.room = room;
            self.gathered = self.held.gather(&mut *self.feed, None).await?;
        }
        Ok(())
    }

    /// None if the rows must all be on disk first.
    async fn load_as_it_comes(&mut self, job: &Job, spec: &ImportSpec) -> Result<Option<Report>> {
        let Some(stream) = self.feed.stream() else {
            return Ok(None);
        };
        let queued = match self.queued.take() {
            Some(queued) => queued,
            None => self.replica.places.join(&self.claimant)?,
        };
        // From here on the queue's limit bounds what the push holds.
        self.held.room.release();
        let rows = EntryRows::Given(self.feed.name().to_owned(), stream.clone());
        match self
            .run_in_turn(queued, job.for_one_run(), spec.clone(), rows)
            .await
        {
            Err(cause) if cause.asks_for_spool() => {
                self.feed.take_back(stream.take_stream().ok_or(cause)?)?;
                Ok(None)
            }
            outcome => outcome.map(Some),
        }
    }

    async fn spool_rest(&mut self) -> Result<()> {
        self.queued = None;
        let _shown = waiting::show("the client's rows");
        self.held.spill(&mut *self.feed).await?;
        self.replica
            .receive_rest(&mut *self.feed, &self.claimant)
            .await
    }

    fn run_in_turn(
        &self,
        queued: QueuePermit,
        job: Job,
        spec: ImportSpec,
        rows: EntryRows,
    ) -> impl Future<Output = Result<Report>> + use<> {
        let timeout = Some(self.replica.settings.queue_timeout);
        async move {
            job.progress().enter(Phase::Queued);
            let place = job
                .stop()
                .run_until_cancelled(queued.wait_to_run(timeout))
                .await;
            let _place = place.ok_or_else(Error::cancelled)??;
            job.run(vec![(spec, rows)]).await
        }
    }
}
