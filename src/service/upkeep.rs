//! What a replica does unasked: renewing its leases, taking over overdue jobs, telling the others
//! of itself, and clearing away what is old.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use futures::future::join_all;

use super::{
    meters::SAMPLE_PERIOD,
    presence::LastAnnouncement,
    replica::{Replica, RunningJob},
};
use crate::{
    blocking,
    error::{Result, error},
    ledger::{JobOutcome, JobProgress, JobRecord, JobState},
    spec::Maintenance,
};

/// How stale progress may be, and how long a cancel takes to reach another replica.
const TICK: Duration = Duration::from_millis(500);

const SECOND: Duration = Duration::from_secs(1);
/// How often a lane asks again for what its groups' transactions cannot verify.
const VIEW_PERIOD: Duration = Duration::from_secs(10);
const EXPIRY_PERIOD: Duration = Duration::from_secs(3);
const FIRST_SWEEP_AFTER: Duration = Duration::from_secs(60);
const SWEEP_PERIOD: Duration = Duration::from_secs(3600);
/// The ledger's time to renew leases grows with the square of their number in one statement.
const LEASES_A_STATEMENT: usize = 200;

/// Runs a chore for ever, and logs an outage once. The period stays the same after a failure,
/// since a renewal that backed off could cost a lease.
async fn every<F: Future<Output = Result<()>>>(
    period: Duration,
    name: &str,
    chore: impl Fn() -> F,
) {
    let mut was_failing = false;
    loop {
        let result = chore().await;
        if !was_failing && let Err(error) = &result {
            tracing::warn!(%error, "{name} fails");
        }
        was_failing = result.is_err();
        tokio::time::sleep(period).await;
    }
}

fn progress_of(running: &RunningJob) -> JobProgress {
    let progress = running.job.progress();
    JobProgress {
        bytes: progress.bytes(),
        total_bytes: progress.total_bytes(),
        rows: progress.rows(),
    }
}

impl Replica {
    /// Never ends. The chores run side by side, so that a slow one cannot cost a lease.
    pub async fn keep_up(self: Arc<Self>) {
        let lease = self.settings.lease;
        let tick = TICK.min(lease / 4);
        let announced = LastAnnouncement::default();
        tokio::join!(
            every(tick, "renewing leases", || self.renew_leases()),
            every(tick, "looking for overdue jobs", || self.handle_overdue()),
            every(lease, "clearing away old jobs", || self.prune()),
            every(TICK, "listing small pushes", || self
                .backlog
                .flush(&self.ledger)),
            every(SECOND, "telling the other replicas of this one", || self
                .announce_presence(&announced)),
            every(SECOND, "looking for orders to consumers", || self
                .obey_orders()),
            every(SAMPLE_PERIOD, "sampling rates", async || {
                self.sample_rates();
                Ok(())
            }),
            every(VIEW_PERIOD, "refreshing lanes", async || {
                self.refresh_lanes();
                Ok(())
            }),
            join_all(self.store_names().map(|store| self.keep_up_store(store))),
        );
    }

    /// Each store has chores of its own, so that one which hangs holds up no other.
    async fn keep_up_store(&self, store: &str) {
        tokio::join!(
            every(SECOND, "looking for newer writers of streams", || self
                .streams
                .find_fenced(store)),
            every(EXPIRY_PERIOD, "removing expired keys", || self
                .forget_expired(store)),
            async {
                tokio::time::sleep(FIRST_SWEEP_AFTER).await;
                every(SWEEP_PERIOD, "sweeping a store", || self.sweep(store)).await;
            },
        );
    }

    async fn forget_expired(&self, store: &str) -> Result<()> {
        let handle = &self.store(store)?.engine.store;
        let mut outcome = Ok(());
        for table in self.expiring.of_store(store) {
            outcome = outcome.and(handle.forget_expired(&table).await);
        }
        outcome
    }

    /// Removes what this replica has not seen expire, such as the keys from before its start.
    async fn sweep(&self, store: &str) -> Result<()> {
        let store = self.store(store)?.engine.store.connect().await?;
        store.maintain(&[], &mut Maintenance::default()).await
    }

    fn refresh_lanes(&self) {
        for served in self.stores.values() {
            let mut lanes = served.lanes();
            lanes.retain(|_, lane| Arc::strong_count(lane) > 1);
            for lane in lanes.values() {
                lane.preparer.forget_table();
            }
        }
    }

    async fn obey_orders(&self) -> Result<()> {
        if self.consumers.is_empty() {
            return Ok(());
        }
        let orders = self.ledger.orders().await?;
        if let Some((oldest, _)) = orders.first() {
            self.consumers.forget_orders_before(*oldest);
        }
        for (id, order) in &orders {
            self.consumers.obey(*id, order).await?;
        }
        Ok(())
    }

    async fn renew_leases(&self) -> Result<()> {
        let sent = Instant::now();
        let jobs: Vec<RunningJob> = self.running().values().cloned().collect();
        if jobs.is_empty() {
            return Ok(());
        }
        let mut due = Vec::from_iter(
            jobs.iter()
                .map(|running| (&running.lease, progress_of(running))),
        );
        due.retain(|(lease, progress)| lease.is_due(*progress));
        for due in due.chunks(LEASES_A_STATEMENT) {
            let progress =
                Vec::from_iter(due.iter().map(|(lease, progress)| (lease.job, *progress)));
            let renewals = self.ledger.renew(&progress).await?;
            for (lease, _) in due {
                lease.note_renewal(sent, &renewals);
            }
        }
        let cancelled = self.ledger.cancelled_jobs().await?;
        for running in jobs
            .iter()
            .filter(|running| cancelled.contains(&running.lease.job))
        {
            running.lease.cancel();
        }
        Ok(())
    }

    async fn handle_overdue(self: &Arc<Self>) -> Result<()> {
        for job in self.ledger.overdue().await? {
            if job.state == JobState::Open {
                self.expire(&job).await?;
            } else if !self.stopping.is_cancelled()
                && !self.running().contains_key(&job.id)
                && self.stores.contains_key(&job.store)
                && let Some(queued) = self.places.try_join(&self.claimant_of(&job))
            {
                self.tasks.spawn(self.clone().take_over(job, queued));
            }
        }
        Ok(())
    }

    async fn expire(&self, job: &JobRecord) -> Result<()> {
        let cause = error!(
            Cancelled,
            "the shared import expired with no commit, so nothing was stored; begin it again"
        );
        let outcome = JobOutcome::failed(job, &cause);
        if self.ledger.expire(job.id, &outcome).await?.is_some() {
            self.remove_parts(job.id).await;
        }
        Ok(())
    }

    async fn prune(&self) -> Result<()> {
        self.ledger.prune(self.settings.keep_jobs).await?;
        // A job is in the ledger before it has parts, so the staging area is listed first.
        let staging = self.staging.clone();
        let staged = blocking::run(move || staging.jobs()).await?;
        if !staged.is_empty() {
            let live = self.ledger.live_jobs().await?;
            for job in staged.into_iter().filter(|job| !live.contains(job)) {
                self.remove_parts(job).await;
            }
        }
        self.ledger.prune_presence().await
    }
}
