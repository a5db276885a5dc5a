//! Taking fetched messages from librdkafka many at a time, which `rdkafka` offers only in its raw bindings.
//!
//! Its `poll` reads the clock three times, takes two locks and allocates for each message, and that doubles the reader's time.

#![expect(unsafe_code)]

use std::{
    ffi::{CStr, CString, c_void},
    ops::ControlFlow,
    ptr, slice,
    time::Duration,
};

use rdkafka::{bindings::*, consumer::BaseConsumer, consumer::Consumer, error::RDKafkaErrorCode};

/// A client whose partitions deliver their messages, ends and errors to one queue, each partition's in its order.
pub(super) struct Intake {
    client: BaseConsumer,
    queue: *mut rd_kafka_queue_t,
}

// SAFETY: librdkafka's queues are made for use from any thread.
unsafe impl Send for Intake {}

/// A message, or news of its partition.
pub(super) struct Fetched<'a>(&'a rd_kafka_message_t);

type Taker<'a> = &'a mut dyn FnMut(Fetched) -> ControlFlow<()>;

impl Intake {
    /// It comes before the partitions are assigned, since they would otherwise deliver to the client's own queue.
    pub fn new(client: BaseConsumer, topic: &str, partitions: impl Iterator<Item = i32>) -> Option<Self> {
        let (name, handle) = (CString::new(topic).ok()?, client.client().native_ptr());
        // SAFETY: `client` keeps the handle alive. A partition keeps its own queue, and where that forwards to.
        unsafe {
            let intake = Self { client, queue: rd_kafka_queue_new(handle) };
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

    /// Hands over what has come, or what comes first within `wait`. After a break, the rest stays queued.
    pub fn take(&self, wait: Duration, mut taker: Taker) {
        unsafe extern "C" fn hand_over(message: *mut rd_kafka_message_t, context: *mut c_void) {
            // SAFETY: the message lives until this returns, and `context` is that of the call below, on this thread.
            unsafe {
                let (handle, taker) = &mut *context.cast::<(*mut rd_kafka_t, &mut Taker)>();
                if taker(Fetched(&*message)).is_break() {
                    rd_kafka_yield(*handle);
                }
            }
        }
        let mut context: (*mut rd_kafka_t, &mut Taker) = (self.client.client().native_ptr(), &mut taker);
        // SAFETY: the queue lives as long as `self`, and the callback is not called after this returns.
        unsafe { rd_kafka_consume_callback_queue(self.queue, wait.as_millis() as i32, Some(hand_over), (&raw mut context).cast()) };
    }
}

impl Drop for Intake {
    fn drop(&mut self) {
        // SAFETY: it is destroyed once, and before the client. What is delivered to it from now on is discarded.
        unsafe { rd_kafka_queue_destroy(self.queue) }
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
        // SAFETY: the message is alive, and the kind of timestamp need not be asked for.
        unsafe { rd_kafka_message_timestamp(self.0, ptr::null_mut()) }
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
