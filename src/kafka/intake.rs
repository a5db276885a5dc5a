//! Taking fetched messages from librdkafka many at a time, which `rdkafka` offers only in its raw bindings.
//!
//! Its `poll` reads the clock three times, takes two locks and allocates for each message, and that doubles the reader's time.

#![expect(unsafe_code)]

use std::{
    collections::{BTreeSet, VecDeque},
    ffi::{CStr, CString, c_void},
    ops::ControlFlow,
    ptr, slice,
    time::Duration,
};

use rdkafka::{bindings::*, consumer::BaseConsumer, consumer::Consumer, error::RDKafkaErrorCode};

/// The client stops fetching by its queue's length. Its callback interface empties the queue while it runs, and so has no bound.
const AT_ONCE: usize = 1000;

/// A client whose partitions deliver their messages, ends and errors to one queue, each partition's in its order.
pub(super) struct Intake {
    client: BaseConsumer,
    queue: *mut rd_kafka_queue_t,
    /// Out of the queue, and not handed over yet.
    waiting: VecDeque<*mut rd_kafka_message_t>,
}

// SAFETY: librdkafka's queues and messages are made for use from any thread.
unsafe impl Send for Intake {}

/// A message, or news of its partition.
pub(super) struct Fetched<'a>(&'a rd_kafka_message_t);

impl Intake {
    /// It comes before the partitions are assigned, since they would otherwise deliver to the client's own queue.
    pub fn new(client: BaseConsumer, topic: &str, partitions: impl Iterator<Item = i32>) -> Option<Self> {
        let (name, handle) = (CString::new(topic).ok()?, client.client().native_ptr());
        // SAFETY: `client` keeps the handle alive. A partition keeps its own queue, and where that forwards to.
        unsafe {
            let intake = Self { client, queue: rd_kafka_queue_new(handle), waiting: VecDeque::new() };
            for partition in partitions {
                let own = rd_kafka_queue_get_partition(handle, name.as_ptr(), partition).as_mut()?;
                rd_kafka_queue_forward(own, intake.queue);
                rd_kafka_queue_destroy(own);
            }
            Some(intake)
        }
    }

    pub fn client(&self) -> &BaseConsumer {
        &self.client
    }

    fn receive(&mut self, wait: Duration, room: &mut [*mut rd_kafka_message_t]) {
        // SAFETY: the queue lives as long as `self`, and at most `room.len()` messages are written.
        let count = unsafe { rd_kafka_consume_batch_queue(self.queue, wait.as_millis() as i32, room.as_mut_ptr(), room.len()) };
        self.waiting.extend(room.iter().take(usize::try_from(count).unwrap_or(0)));
    }

    /// Hands over some of what has come, or what comes first within `wait`. After a break, the rest waits for the next call.
    pub fn take(&mut self, wait: Duration, mut taker: impl FnMut(Fetched) -> ControlFlow<()>) {
        if self.waiting.is_empty() {
            self.receive(Duration::ZERO, &mut [ptr::null_mut(); AT_ONCE]);
        }
        if self.waiting.is_empty() {
            self.receive(wait, &mut [ptr::null_mut()]);
        }
        while let Some(message) = self.waiting.pop_front() {
            // SAFETY: the message is ours until it is destroyed, and the taker cannot keep it.
            let flow = unsafe {
                let flow = taker(Fetched(&*message));
                rd_kafka_message_destroy(message);
                flow
            };
            if flow.is_break() {
                break;
            }
        }
    }

    /// The partitions in which the client's position is past messages that were not handed over.
    pub fn ahead(&self) -> BTreeSet<i32> {
        // SAFETY: a message is alive while it waits.
        self.waiting.iter().map(|message| unsafe { (**message).partition }).collect()
    }
}

impl Drop for Intake {
    fn drop(&mut self) {
        // SAFETY: each is destroyed once, and before the client. What is delivered to the queue from now on is discarded.
        unsafe {
            self.waiting.drain(..).for_each(|message| rd_kafka_message_destroy(message));
            rd_kafka_queue_destroy(self.queue);
        }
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

    /// In milliseconds, and -1 if it has none.
    pub fn timestamp(&self) -> i64 {
        const NONE: rd_kafka_timestamp_type_t = rd_kafka_timestamp_type_t::RD_KAFKA_TIMESTAMP_NOT_AVAILABLE;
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

    pub fn headers(&self) -> impl Iterator<Item = (&[u8], Option<&[u8]>)> {
        const FOUND: rd_kafka_resp_err_t = rd_kafka_resp_err_t::RD_KAFKA_RESP_ERR_NO_ERROR;
        let mut all = ptr::null_mut();
        // SAFETY: the message is alive, and owns the headers that this parses.
        let has_any = unsafe { rd_kafka_message_headers(self.0, &raw mut all) } == FOUND;
        (0..).map_while(move |at| {
            let (mut name, mut value, mut length) = (ptr::null(), ptr::null(), 0);
            // SAFETY: the pointers are read only if there is such a header, whose name ends in a NUL.
            unsafe {
                (has_any && rd_kafka_header_get_all(all, at, &raw mut name, &raw mut value, &raw mut length) == FOUND)
                    .then(|| (CStr::from_ptr(name).to_bytes(), bytes(value, length)))
            }
        })
    }
}
