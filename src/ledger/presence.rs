//! What each replica says of itself, and orders that all replicas must carry out. The JSON of these
//! types is a stored format, though no row lives longer than minutes.

use std::time::Duration;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{
    jobs::JobLedger,
    record::JobActivity,
    rows::{id_of, json_at, to_json},
};
use crate::{error::Result, spec::ConsumerStatus};

/// A replica that has said nothing for this long is no longer listed.
const SILENT_FOR: Duration = Duration::from_secs(15);
/// Long enough for a replica that was restarting.
const ORDERS_LAST: Duration = Duration::from_secs(600);

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct ReplicaPresence {
    pub replica: String,
    pub version: String,
    pub started: DateTime<Utc>,
    pub is_stopping: bool,
    pub running_jobs: usize,
    /// Of some of the running jobs.
    pub activities: Vec<(Uuid, JobActivity)>,
    pub rates: Vec<TableRate>,
    pub lanes: Vec<LaneStatus>,
    pub open_streams: usize,
    /// The streams that were last active.
    pub streams: Vec<StreamStatus>,
    pub consumers: Vec<ConsumerListing>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct TableRate {
    pub store: String,
    pub table: String,
    /// The oldest first.
    pub rows_a_second: Vec<f32>,
}

/// Small pushes whose commit has waited long.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct LaneStatus {
    pub store: String,
    pub table: String,
    pub pushes: usize,
    pub waits_for: String,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct StreamStatus {
    pub store: String,
    pub table: String,
    pub name: String,
    pub caller: Option<String>,
    pub stored: u64,
    /// The last position that was received.
    pub received: u64,
    pub committed_at: DateTime<Utc>,
}

/// A consumer's store, and how the consumer is doing on one replica.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct ConsumerListing {
    pub store: String,
    pub status: ConsumerStatus,
}

/// Has a consumer that has stopped start again.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct ResumeOrder {
    pub consumer: String,
    /// The partition and the offset of a bad message that is to become a dead letter.
    pub skip: Option<(i32, i64)>,
}

impl JobLedger {
    pub async fn announce(&self, presence: &ReplicaPresence) -> Result<()> {
        let sql = "INSERT INTO _weirgate_jobs_replicas VALUES ($1, NOW, $2) \
            ON CONFLICT (holder) DO UPDATE SET seen = excluded.seen, presence = excluded.presence";
        self.database
            .query(sql, &[self.holder(), &to_json(presence)?])
            .await?;
        Ok(())
    }

    pub async fn leave(&self) -> Result<()> {
        let sql = "DELETE FROM _weirgate_jobs_replicas WHERE holder = $1";
        self.database.query(sql, &[self.holder()]).await?;
        Ok(())
    }

    /// Of the replicas but this one.
    pub async fn other_replicas(&self) -> Result<Vec<ReplicaPresence>> {
        let sql = format!(
            "SELECT presence FROM _weirgate_jobs_replicas WHERE holder <> $1 AND seen > NOW - {}",
            SILENT_FOR.as_millis()
        );
        let rows = self.database.query(&sql, &[self.holder()]).await?;
        rows.iter().map(|row| json_at(row, 0)).collect()
    }

    pub async fn add_order(&self, id: Uuid, order: &ResumeOrder) -> Result<()> {
        let sql = format!("INSERT INTO _weirgate_jobs_orders VALUES ('{id}', NOW, $1)");
        self.database.query(&sql, &[&to_json(order)?]).await?;
        Ok(())
    }

    pub async fn orders(&self) -> Result<Vec<(Uuid, ResumeOrder)>> {
        let sql = "SELECT id, body FROM _weirgate_jobs_orders ORDER BY id";
        let rows = self.database.query(sql, &[]).await?;
        rows.iter()
            .map(|row| Ok((id_of(row)?, json_at(row, 1)?)))
            .collect()
    }

    pub async fn prune_presence(&self) -> Result<()> {
        let last = ORDERS_LAST.as_millis();
        for (table, time) in [("replicas", "seen"), ("orders", "created")] {
            let sql = format!("DELETE FROM _weirgate_jobs_{table} WHERE {time} < NOW - {last}");
            self.database.query(&sql, &[]).await?;
        }
        Ok(())
    }
}
