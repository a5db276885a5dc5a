//! Fetching assigned partitions from given offsets, and cutting what comes into batches, on a
//! thread of its own.

use std::{
    collections::BTreeSet,
    ops::ControlFlow,
    sync::Arc,
    time::{Duration, Instant},
};

use rdkafka::{
    consumer::{Consumer, DefaultConsumerContext},
    error::{KafkaError, RDKafkaErrorCode},
};
use tokio::{runtime::Handle, sync::mpsc};

use super::{
    batch::MessageBatch,
    client::KafkaSettings,
    merge::TimestampMerge,
    offsets::{ByPartition, offsets_in},
    queues::{FetchQueues, Fetched, QueueLayout},
};
use crate::error::{Error, Result};

const POLL: Duration = Duration::from_millis(20);
/// With no messages, an empty batch comes this often, so that the topic is checked and gaps are
/// passed.
const IDLE: Duration = Duration::from_secs(2);

/// When a batch is closed.
#[derive(Clone, Copy)]
pub(super) struct BatchLimits {
    pub rows: usize,
    pub bytes: usize,
    /// From the batch's first message.
    pub time: Duration,
    /// Reading stops once every partition has been read to its end.
    pub at_end: bool,
}

impl BatchLimits {
    /// Whether the batch has as many rows or bytes as it may.
    pub fn is_reached(&self, batch: &MessageBatch) -> bool {
        batch.len() >= self.rows || batch.bytes >= self.bytes
    }
}

#[derive(Clone, Copy)]
pub(super) struct FetchOptions {
    /// Asking a message for its headers costs much, even if it has none.
    pub wants_headers: bool,
    /// The partitions are merged by their messages' timestamps.
    pub by_time: bool,
}

/// One batch fills while the one before it is stored. An error is the last item, and dropping the
/// receiver stops the reader.
pub(super) fn read(
    settings: &KafkaSettings,
    from: &ByPartition,
    limits: BatchLimits,
    fetch: FetchOptions,
) -> Result<mpsc::Receiver<Result<MessageBatch>>> {
    let mut settings = settings.clone();
    let mut layout = QueueLayout::Shared;
    let mut merge = None;
    if fetch.by_time && from.len() > 1 {
        settings = settings.for_queues(from.len());
        layout = QueueLayout::OneForEachPartition;
        merge = Some(TimestampMerge::new(from));
    }
    let (client, assigned) = match settings.shared_fetcher.clone() {
        Some(shared) => (shared.client, shared.assigned),
        None => (
            settings.client(&[], DefaultConsumerContext)?.into(),
            Arc::default(),
        ),
    };
    let (outbox, batches) = mpsc::channel(1);
    let (from, runtime) = (from.clone(), Handle::current());
    let fetch_all = move || {
        // The topic's last reader may not have given its partitions back yet.
        let _assigned = assigned.blocking_lock();
        let queues = match FetchQueues::start(client, &settings, &from, layout) {
            Ok(queues) => queues,
            Err(cause) => return drop(outbox.blocking_send(Err(cause))),
        };
        let filler = BatchFiller {
            limits,
            wants_headers: fetch.wants_headers,
            unfinished: from.into_keys().collect(),
            deadline: Instant::now(),
            failure: None,
        };
        BatchCutter {
            queues,
            settings,
            merge,
            filler,
            outbox,
        }
        .run(&runtime);
    };
    std::thread::Builder::new()
        .name("kafka-reader".to_owned())
        .spawn(fetch_all)
        .map_err(Error::internal)?;
    Ok(batches)
}

struct BatchCutter {
    queues: FetchQueues,
    settings: KafkaSettings,
    merge: Option<TimestampMerge>,
    filler: BatchFiller,
    outbox: mpsc::Sender<Result<MessageBatch>>,
}

/// Puts what the queues hand over into a batch, and says when to stop.
struct BatchFiller {
    limits: BatchLimits,
    wants_headers: bool,
    /// The partitions whose end has not been seen.
    unfinished: BTreeSet<i32>,
    deadline: Instant,
    failure: Option<KafkaError>,
}

impl BatchFiller {
    fn has_ended(&self) -> bool {
        self.limits.at_end && self.unfinished.is_empty()
    }

    fn is_full(&self, batch: &MessageBatch) -> bool {
        self.limits.is_reached(batch) || self.has_ended()
    }

    #[inline]
    fn add(&mut self, fetched: &Fetched, batch: &mut MessageBatch) -> ControlFlow<()> {
        match fetched.code() {
            RDKafkaErrorCode::NoError => {
                if batch.len() == 0 {
                    self.deadline = Instant::now() + self.limits.time;
                }
                batch.push(fetched, self.wants_headers);
            }
            RDKafkaErrorCode::PartitionEOF => {
                self.unfinished.remove(&fetched.partition());
                batch.pass(fetched.partition(), fetched.offset());
            }
            code => {
                let cause = KafkaError::MessageConsumption(code);
                if may_skip_messages(&cause) {
                    self.failure = Some(cause);
                    return ControlFlow::Break(());
                }
            }
        }
        if self.is_full(batch) {
            ControlFlow::Break(())
        } else {
            ControlFlow::Continue(())
        }
    }
}

impl BatchCutter {
    fn run(mut self, runtime: &Handle) {
        let mut last_count = 0;
        // Waiting for room first keeps a third batch from filling.
        while let Ok(room) = runtime.block_on(self.outbox.clone().reserve_owned()) {
            let mut batch = MessageBatch::with_capacity(last_count + last_count / 16);
            let filled = self.fill(&mut batch);
            batch.close();
            last_count = batch.len();
            let is_last = batch.is_last;
            room.send(Ok(batch));
            if let Err(cause) = filled {
                self.outbox.blocking_send(Err(cause)).ok();
                return;
            }
            if is_last {
                return;
            }
        }
    }

    fn fill(&mut self, batch: &mut MessageBatch) -> Result<()> {
        self.filler.deadline = Instant::now() + IDLE;
        while !self.filler.is_full(batch)
            && Instant::now() <= self.filler.deadline
            && !self.outbox.is_closed()
        {
            let taker = |fetched: Fetched| self.filler.add(&fetched, batch);
            match &mut self.merge {
                Some(merge) => merge.take(&mut self.queues, &self.settings, POLL, taker)?,
                None => self.queues.take(POLL, taker),
            }
            if let Some(cause) = self.filler.failure.take().or_else(|| self.client_failure()) {
                return Err(self.settings.unavailable(cause));
            }
        }
        self.pass_gaps(batch)?;
        batch.is_last = self.filler.has_ended();
        Ok(())
    }

    /// Moves the batch's offsets past what the client has skipped, such as the markers of
    /// transactions.
    fn pass_gaps(&self, batch: &mut MessageBatch) -> Result<()> {
        // A shared client may still have the place of an earlier reader, so only ends pass gaps there.
        if self.settings.shared_fetcher.is_some() {
            return Ok(());
        }
        let positions = self.queues.client().position();
        let passed = positions
            .and_then(|positions| offsets_in(&positions))
            .map_err(|cause| self.settings.unavailable(cause))?;
        let ahead = self.queues.ahead();
        for (partition, offset) in passed {
            if !ahead.contains(&partition) {
                batch.pass(partition, offset);
            }
        }
        Ok(())
    }

    /// The first error in the client's own queue that matters. A message that came this way would
    /// be out of its order.
    fn client_failure(&self) -> Option<KafkaError> {
        while let Some(polled) = self.queues.client().poll(Duration::ZERO) {
            let stray = KafkaError::MessageConsumption(RDKafkaErrorCode::State);
            let cause = polled.err().unwrap_or(stray);
            if may_skip_messages(&cause) {
                return Some(cause);
            }
        }
        None
    }
}

/// After such an error, reading starts again from the store's offsets.
fn may_skip_messages(cause: &KafkaError) -> bool {
    use RDKafkaErrorCode::*;
    !matches!(
        cause,
        KafkaError::MessageConsumption(
            BrokerTransportFailure | AllBrokersDown | Resolve | OperationTimedOut
        )
    )
}
