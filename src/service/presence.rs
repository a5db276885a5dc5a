//! What this replica is doing, for itself and for the others to show.

use std::sync::{Mutex, PoisonError};

use tokio::time::{Duration, Instant};

use super::{meters::ImportLabels, replica::Replica};
use crate::{
    error::Result,
    ledger::{JobActivity, JobRecord, JobState, LaneStatus, ReplicaPresence},
};

/// Bounds each list in a replica's row of the ledger.
const MOST_LISTED: usize = 200;
/// A presence that has not changed is written this often.
const QUIET_PERIOD: Duration = Duration::from_secs(5);

/// What the ledger was last told, and when.
#[derive(Default)]
pub(super) struct LastAnnouncement(Mutex<Option<(ReplicaPresence, Instant)>>);

impl Replica {
    fn presence(&self) -> ReplicaPresence {
        let running = self.running();
        let mut activities = Vec::from_iter(running.iter().map(|(id, job)| (*id, job.activity())));
        let running_jobs = running.len();
        drop(running);
        activities.sort_unstable_by_key(|(id, _)| std::cmp::Reverse(*id));
        activities.truncate(MOST_LISTED);
        let waiting = self.lanes().into_iter().filter_map(|lane| {
            Some(LaneStatus {
                waits_for: lane.watch.current()?.to_string(),
                store: lane.store_name.clone(),
                table: lane.table.clone(),
                pushes: lane.pushes(),
            })
        });
        let mut streams = self.streams.statuses();
        let open_streams = streams.len();
        streams.sort_unstable_by_key(|stream| std::cmp::Reverse(stream.committed_at));
        streams.truncate(MOST_LISTED);
        ReplicaPresence {
            replica: self.ledger.holder().to_owned(),
            version: env!("CARGO_PKG_VERSION").to_owned(),
            started: self.started,
            is_stopping: self.stopping.is_cancelled(),
            running_jobs,
            activities,
            rates: self.meters.rates(),
            lanes: waiting.take(MOST_LISTED).collect(),
            open_streams,
            streams,
            consumers: self.consumers.listings(),
        }
    }

    pub(super) fn sample_rates(&self) {
        for (store, table, rows) in self.consumers.take_new_rows() {
            let labels = ImportLabels {
                store: &store,
                table: &table,
                caller: None,
            };
            self.meters.count_rows(labels, rows);
        }
        self.meters.sample();
    }

    pub(super) async fn announce_presence(&self, announced: &LastAnnouncement) -> Result<()> {
        let presence = self.presence();
        let announced = || announced.0.lock().unwrap_or_else(PoisonError::into_inner);
        let is_known = announced()
            .as_ref()
            .is_some_and(|(known, at)| *known == presence && at.elapsed() < QUIET_PERIOD);
        if !is_known {
            self.ledger.announce(&presence).await?;
            *announced() = Some((presence, Instant::now()));
        }
        Ok(())
    }

    /// This replica first. The others are left out while the ledger cannot be read.
    pub async fn replicas(&self) -> Vec<ReplicaPresence> {
        let mut others = self.ledger.other_replicas().await.unwrap_or_default();
        others.sort_by(|a, b| a.replica.cmp(&b.replica));
        others.insert(0, self.presence());
        others
    }

    /// Says of each running job what it is busy with, whichever replica runs it.
    pub(super) async fn add_activities(&self, jobs: &mut [JobRecord]) {
        let mut elsewhere = Vec::new();
        for job in jobs.iter_mut().filter(|job| job.state == JobState::Running) {
            job.activity = self
                .running()
                .get(&job.id)
                .map(|running| running.activity());
            if job.activity.is_none() {
                elsewhere.push(job);
            }
        }
        if elsewhere.is_empty() {
            return;
        }
        let others = self.ledger.other_replicas().await.unwrap_or_default();
        let known: Vec<(_, JobActivity)> = others
            .into_iter()
            .flat_map(|other| other.activities)
            .collect();
        for job in elsewhere {
            let found = known.iter().find(|(id, _)| *id == job.id);
            job.activity = found.map(|(_, activity)| activity.clone());
        }
    }
}
