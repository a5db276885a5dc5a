//! Finding out that a partition's log has lost its tail, as after an unclean leader election.
//!
//! New messages then take offsets that were read already, so the offsets alone show nothing once
//! the log has grown back. The leader knows where each leader epoch ends in its log, and a message
//! that was read past that end is no longer there.

use std::{
    ops::ControlFlow,
    time::{Duration, Instant},
};

use rdkafka::{
    Offset,
    consumer::{Consumer, DefaultConsumerContext},
    error::RDKafkaErrorCode,
};
use tokio::sync::oneshot;

use super::{
    client::{KafkaSettings, REQUEST_TIMEOUT},
    offsets::{ByPartition, LastReads, ReadPositions, next_offsets, partition_list},
    queues::{FetchQueues, QueueLayout},
};
use crate::error::{Error, Result};

/// Takes in the last messages of a new batch, and fails if a partition's new leader lacks what was
/// read before them. The reader cannot do that, since librdkafka notices a truncation only once it
/// has had a message.
pub(super) async fn check_new_leaders(
    settings: &KafkaSettings,
    newest: &LastReads,
    positions: &mut ReadPositions,
) -> Result<()> {
    let mut outdated = positions.last_read.clone();
    outdated.retain(|partition, known| {
        let newest = newest.get(partition);
        newest.is_some_and(|newest| newest.leader_epoch != known.leader_epoch)
    });
    for (partition, cut) in truncations(settings, outdated).await? {
        if positions
            .next
            .get(&partition)
            .is_some_and(|next| cut < *next)
        {
            let reason = format!("the log of partition {partition} was cut back");
            return Err(settings.unavailable(reason));
        }
    }
    positions.last_read.extend(newest);
    Ok(())
}

/// For each partition that has lost its last message, the offset from which its log is no longer
/// the one that was read.
pub(super) async fn truncations(
    settings: &KafkaSettings,
    last_read: LastReads,
) -> Result<ByPartition> {
    if last_read.is_empty() {
        return Ok(ByPartition::new());
    }
    let _turn = settings.turn_to_ask().await;
    let settings = settings.clone();
    let (reply, answer) = oneshot::channel();
    // A thread of its own lets the answer go out before the client has closed, and does not hold up
    // the process's exit.
    let ask = move || match start_fetching(&settings, &last_read) {
        Ok(mut queues) => reply
            .send(find_cuts(&mut queues, &settings, &last_read))
            .ok(),
        Err(cause) => reply.send(Err(cause)).ok(),
    };
    std::thread::Builder::new()
        .name("kafka-epochs".to_owned())
        .spawn(ask)
        .map_err(Error::internal)?;
    answer.await.map_err(Error::internal)?
}

fn start_fetching(settings: &KafkaSettings, last_read: &LastReads) -> Result<FetchQueues> {
    // With any policy but `error`, librdkafka goes back to where the logs part, and its first fetch
    // shows where that is.
    let client = settings.client(&[("auto.offset.reset", "earliest")], DefaultConsumerContext)?;
    FetchQueues::start(
        client.into(),
        settings,
        &next_offsets(last_read),
        QueueLayout::Shared,
    )
}

/// The partitions whose first fetch starts before the offset that was asked for, and where it does.
fn find_cuts(
    queues: &mut FetchQueues,
    settings: &KafkaSettings,
    last_read: &LastReads,
) -> Result<ByPartition> {
    queues.seek_past(settings, last_read)?;
    let mut found = ByPartition::new();
    let mut deadline = Instant::now() + REQUEST_TIMEOUT;
    while let Some(silent) = last_read.keys().find(|at| !found.contains_key(at)) {
        if Instant::now() > deadline {
            return Err(settings.unavailable(format!(
                "the leader of partition {silent} does not say whether its log was cut back"
            )));
        }
        let mut answered = Vec::new();
        queues.take(Duration::from_millis(20), |fetched| {
            let has_offset = matches!(
                fetched.code(),
                RDKafkaErrorCode::NoError | RDKafkaErrorCode::PartitionEOF
            );
            if has_offset && !found.contains_key(&fetched.partition()) {
                found.insert(fetched.partition(), fetched.offset());
                answered.push((fetched.partition(), Offset::Invalid));
            }
            ControlFlow::Continue(())
        });
        // One partition's backlog would otherwise fill every fetch.
        if !answered.is_empty() {
            let answered = partition_list(&settings.topic, answered)?;
            let paused = queues.client().pause(&answered);
            paused.map_err(|cause| settings.unavailable(cause))?;
            deadline = Instant::now() + REQUEST_TIMEOUT;
        }
    }
    found.retain(|partition, offset| {
        last_read
            .get(partition)
            .is_some_and(|last| *offset < last.next)
    });
    Ok(found)
}
