//! Taking fetched messages from librdkafka many at a time, and their leader epochs, which `rdkafka`
//! offers only in its raw bindings.
//!
//! `rdkafka`'s `poll` reads the clock three times, takes two locks and allocates for each message,
//! and that doubles the reader's time.

#![expect(unsafe_code)]

use std::{
    collections::{BTreeSet, VecDeque},
    ffi::{CStr, CString, c_void},
    ops::ControlFlow,
    ptr, slice,
    sync::Arc,
    time::Duration,
};

use rdkafka::{
    TopicPartitionList,
    bindings::*,
    consumer::{BaseConsumer, Consumer},
    error::RDKafkaErrorCode,
};

use super::{
    client::{KafkaSettings, REQUEST_TIMEOUT},
    offsets::{ByPartition, LastReads, next_offsets, offset_list, offsets_in},
};
use crate::error::{Error, Result};

/// The most messages that are taken from a queue in one call. librdkafka stops fetching by its
/// queue's length, so its callback interface, which empties the queue while it runs, would leave
/// memory with no bound.
pub(super) const AT_ONCE: usize = 1000;

/// A client whose partitions deliver their messages, ends and errors to queues, each partition's in
/// its order.
pub(super) struct FetchQueues {
    /// The queues are declared before the client, so that they are dropped first.
    queues: Vec<FetchQueue>,
    client: Arc<BaseConsumer>,
    /// Given back when this is dropped, if other topics use the client too.
    lent: Option<TopicPartitionList>,
}

impl Drop for FetchQueues {
    fn drop(&mut self) {
        if let Some(partitions) = &self.lent {
            self.client.incremental_unassign(partitions).ok();
        }
    }
}

struct FetchQueue {
    handle: *mut rd_kafka_queue_t,
    /// Out of the queue, and not handed over yet.
    waiting: VecDeque<*mut rd_kafka_message_t>,
}

// SAFETY: librdkafka's queues and messages are made for use from any thread.
unsafe impl Send for FetchQueue {}

/// A message, or news of its partition.
pub(super) struct Fetched<'a>(&'a rd_kafka_message_t);

#[derive(Clone, Copy)]
pub(super) struct MessageHeader<'a> {
    pub name: &'a [u8],
    pub value: Option<&'a [u8]>,
}

pub(super) enum QueueLayout {
    Shared,
    /// The queues are numbered in the order of their partitions.
    OneForEachPartition,
}

impl FetchQueue {
    fn receive(&mut self, wait: Duration, room: &mut [*mut rd_kafka_message_t]) {
        // SAFETY: the queue lives as long as `self`, and at most `room.len()` messages are written.
        let count = unsafe {
            rd_kafka_consume_batch_queue(
                self.handle,
                wait.as_millis() as i32,
                room.as_mut_ptr(),
                room.len(),
            )
        };
        self.waiting
            .extend(room.iter().take(usize::try_from(count).unwrap_or(0)));
    }

    /// If nothing waits, takes up to `most` of what has come, or what comes first within `wait`.
    fn refill(&mut self, wait: Duration, most: usize) {
        if self.waiting.is_empty() {
            self.receive(Duration::ZERO, &mut [ptr::null_mut(); AT_ONCE][..most]);
        }
        if self.waiting.is_empty() && !wait.is_zero() {
            self.receive(wait, &mut [ptr::null_mut()]);
        }
    }

    fn hand_over(&mut self, taker: impl FnOnce(Fetched) -> ControlFlow<()>) -> ControlFlow<()> {
        let Some(message) = self.waiting.pop_front() else {
            return ControlFlow::Break(());
        };
        // SAFETY: the message is ours until it is destroyed, and the taker cannot keep it.
        unsafe {
            let flow = taker(Fetched(&*message));
            rd_kafka_message_destroy(message);
            flow
        }
    }
}

impl Drop for FetchQueue {
    fn drop(&mut self) {
        // SAFETY: each is destroyed once, and before the client. What is delivered to the queue
        // from now on is discarded.
        unsafe {
            for message in self.waiting.drain(..) {
                rd_kafka_message_destroy(message);
            }
            rd_kafka_queue_destroy(self.handle);
        }
    }
}

impl FetchQueues {
    /// Starts fetching.
    pub fn start(
        client: Arc<BaseConsumer>,
        settings: &KafkaSettings,
        from: &ByPartition,
        layout: QueueLayout,
    ) -> Result<Self> {
        let name = CString::new(&*settings.topic).map_err(Error::internal)?;
        let handle = client.client().native_ptr();
        let count = match layout {
            QueueLayout::Shared => 1,
            QueueLayout::OneForEachPartition => from.len(),
        };
        // SAFETY: `client` keeps the handle alive.
        let new_queue = |_| FetchQueue {
            handle: unsafe { rd_kafka_queue_new(handle) },
            waiting: VecDeque::new(),
        };
        let mut started = Self {
            queues: (0..count).map(new_queue).collect(),
            client,
            lent: None,
        };
        // This comes before the partitions are assigned, since they would otherwise deliver to the
        // client's own queue.
        for (partition, queue) in from.keys().zip(started.queues.iter().cycle()) {
            // SAFETY: `intake` keeps the handle alive. A partition keeps its own queue, and where
            // that forwards to.
            unsafe {
                let own = rd_kafka_queue_get_partition(handle, name.as_ptr(), *partition).as_mut();
                let own = own.ok_or_else(|| settings.unavailable("a partition has no queue"))?;
                rd_kafka_queue_forward(own, queue.handle);
                rd_kafka_queue_destroy(own);
            }
        }
        let partitions = offset_list(&settings.topic, from)?;
        let shared = settings.shared_fetcher.as_ref();
        let assigned = if shared.is_some_and(|shared| Arc::ptr_eq(&shared.client, &started.client))
        {
            started
                .client
                .incremental_assign(started.lent.insert(partitions))
        } else {
            started.client.assign(&partitions)
        };
        assigned.map_err(|cause| settings.unavailable(cause))?;
        Ok(started)
    }

    pub fn client(&self) -> &BaseConsumer {
        &self.client
    }

    /// Goes on after these messages, once each partition's leader has said that its log still has
    /// that one.
    pub fn seek_past(&self, settings: &KafkaSettings, last_read: &LastReads) -> Result<()> {
        let name = CString::new(&*settings.topic).map_err(Error::internal)?;
        let places = offset_list(&settings.topic, &next_offsets(last_read))?;
        for (partition, last) in last_read {
            // SAFETY: the list is alive, and nothing else refers to its elements.
            unsafe {
                if let Some(place) =
                    rd_kafka_topic_partition_list_find(places.ptr(), name.as_ptr(), *partition)
                        .as_mut()
                {
                    rd_kafka_topic_partition_set_leader_epoch(place, last.leader_epoch);
                }
            }
        }
        self.client
            .seek_partitions(places, REQUEST_TIMEOUT)
            .and_then(|places| offsets_in(&places))
            .map_err(|cause| settings.unavailable(cause))?;
        Ok(())
    }

    /// Hands over some of what has come to the shared queue, or what comes first within `wait`.
    /// After a break, the rest waits for the next call.
    pub fn take(&mut self, wait: Duration, mut taker: impl FnMut(Fetched) -> ControlFlow<()>) {
        let queue = &mut self.queues[0];
        queue.refill(wait, AT_ONCE);
        while queue.hand_over(&mut taker).is_continue() {}
    }

    /// The first item of a queue, if it comes within `wait`.
    pub fn peek(&mut self, queue: usize, wait: Duration) -> Option<Fetched<'_>> {
        let most = AT_ONCE.div_ceil(self.queues.len());
        self.queues[queue].refill(wait, most);
        // SAFETY: a message is alive while it waits.
        self.queues[queue]
            .waiting
            .front()
            .map(|message| Fetched(unsafe { &**message }))
    }

    /// Hands over what [`Self::peek`] has shown.
    pub fn take_one(
        &mut self,
        queue: usize,
        taker: impl FnOnce(Fetched) -> ControlFlow<()>,
    ) -> ControlFlow<()> {
        self.queues[queue].hand_over(taker)
    }

    /// The partitions in which the client's position is past messages that were not handed over.
    pub fn ahead(&self) -> BTreeSet<i32> {
        // SAFETY: a message is alive while it waits.
        self.queues
            .iter()
            .flat_map(|queue| &queue.waiting)
            .map(|message| unsafe { (**message).partition })
            .collect()
    }
}

/// # Safety
/// `start` must be null, or the start of `length` bytes that live for `'a`.
unsafe fn bytes<'a>(start: *const c_void, length: usize) -> Option<&'a [u8]> {
    // SAFETY: the caller's promise.
    (!start.is_null()).then(|| unsafe { slice::from_raw_parts(start.cast(), length) })
}

impl Fetched<'_> {
    pub fn code(&self) -> RDKafkaErrorCode {
        self.0.err.into()
    }

    pub fn partition(&self) -> i32 {
        self.0.partition
    }

    pub fn offset(&self) -> i64 {
        self.0.offset
    }

    /// Only a message has one. It is negative if the broker has no epochs.
    pub fn leader_epoch(&self) -> i32 {
        // SAFETY: the message is alive.
        unsafe { rd_kafka_message_leader_epoch(self.0) }
    }

    /// In milliseconds, and -1 if it has none.
    pub fn timestamp(&self) -> i64 {
        const NONE: rd_kafka_timestamp_type_t =
            rd_kafka_timestamp_type_t::RD_KAFKA_TIMESTAMP_NOT_AVAILABLE;
        let mut kind = NONE;
        // SAFETY: the message is alive.
        let millis = unsafe { rd_kafka_message_timestamp(self.0, &raw mut kind) };
        // Kafka's oldest format has none, which librdkafka gives as 0.
        if kind == NONE { -1 } else { millis }
    }

    pub fn key(&self) -> Option<&[u8]> {
        // SAFETY: the message owns these bytes.
        unsafe { bytes(self.0.key, self.0.key_len) }
    }

    pub fn value(&self) -> Option<&[u8]> {
        // SAFETY: the message owns these bytes.
        unsafe { bytes(self.0.payload, self.0.len) }
    }

    pub fn headers(&self) -> impl Iterator<Item = MessageHeader<'_>> {
        const FOUND: rd_kafka_resp_err_t = rd_kafka_resp_err_t::RD_KAFKA_RESP_ERR_NO_ERROR;
        let mut all = ptr::null_mut();
        // SAFETY: the message is alive, and owns the headers that this parses.
        let has_any = unsafe { rd_kafka_message_headers(self.0, &raw mut all) } == FOUND;
        (0..).map_while(move |at| {
            if !has_any {
                return None;
            }
            let mut name = ptr::null();
            let mut value = ptr::null();
            let mut length = 0;
            // SAFETY: the pointers are read only if there is such a header, whose name ends in a
            // NUL.
            unsafe {
                let code = rd_kafka_header_get_all(
                    all,
                    at,
                    &raw mut name,
                    &raw mut value,
                    &raw mut length,
                );
                if code != FOUND {
                    return None;
                }
                Some(MessageHeader {
                    name: CStr::from_ptr(name).to_bytes(),
                    value: bytes(value, length),
                })
            }
        })
    }
}
