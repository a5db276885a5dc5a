//! A consumer's lag, for its status and its metrics.
//!
//! The lag is measured from the group's offsets, so that it covers every replica's partitions, and
//! grows while the store is down.

use std::time::Duration;

use super::member::KafkaMember;
use crate::{
    error::{ErrorKind, Result},
    follow::{SharedStatus, lock_status},
    spec::{PartitionReport, Start},
};

const INTERVAL: Duration = Duration::from_secs(2);

pub(super) async fn watch_lag(member: KafkaMember, status: SharedStatus) {
    loop {
        tokio::time::sleep(INTERVAL).await;
        let measured = measure(&member, &status).await;
        // The client would go on signing in with what was refused.
        if measured.is_err_and(|cause| cause.kind() == ErrorKind::Denied) {
            return;
        }
    }
}

async fn measure(member: &KafkaMember, status: &SharedStatus) -> Result<()> {
    let all = Vec::from_iter(0..member.topic().await?.partitions);
    let mut offsets = member.offsets(&all, Start::Earliest).await?;
    let ends = member.offsets(&all, Start::Latest).await?;
    offsets.extend(member.committed(&all).await?.next);
    let mut status = lock_status(status);
    status.partitions = PartitionReport::all(&status.topic, &offsets, &ends);
    for report in &status.partitions {
        let labels = [
            ("consumer", status.name.clone()),
            ("topic", report.topic.clone()),
            ("partition", report.partition.to_string()),
        ];
        metrics::gauge!("weirgate_consumer_lag", &labels).set(report.lag.unwrap_or(0) as f64);
    }
    Ok(())
}
