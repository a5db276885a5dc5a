//! Large messages take turns, since tonic reserves a message's whole size as soon as its header
//! arrives.

use std::{
    pin::Pin,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst},
    },
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use futures::{FutureExt, future::BoxFuture};
use http_body::Frame;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tonic::{Status, body::Body};

use crate::service::SMALL_PUSH_BYTES;

/// The bytes of a gRPC message's header: a flag for compression, and the length.
const HEADER: usize = 5;
/// The bytes that one permit stands for.
const UNIT: usize = 1024;

/// In every request's extensions. While it is closed, a message that is not small stays unread
/// after its header. The task that polls the body must then look here, since nothing wakes it.
#[derive(Clone, Default)]
pub(super) struct Gate(Arc<GateState>);

#[derive(Default)]
struct GateState {
    is_closed: AtomicBool,
    held_back: AtomicUsize,
}

impl Gate {
    pub fn close(&self) {
        self.0.is_closed.store(true, SeqCst);
    }

    pub fn open(&self) {
        self.0.is_closed.store(false, SeqCst);
        self.0.held_back.store(0, SeqCst);
    }

    /// The size of the message that waits at the gate.
    pub fn held_back(&self) -> Option<usize> {
        Some(self.0.held_back.load(SeqCst)).filter(|bytes| *bytes > 0)
    }

    fn holds(&self, bytes: usize) -> bool {
        let holds = bytes > SMALL_PUSH_BYTES && self.0.is_closed.load(SeqCst);
        if holds {
            self.0.held_back.store(bytes, SeqCst);
        }
        holds
    }
}

/// The room that all messages above the ordinary size share.
#[derive(Clone)]
pub(super) struct Allowance {
    room: Arc<Semaphore>,
    ordinary: usize,
    largest: usize,
}

impl Allowance {
    pub fn new(ordinary: usize, largest: usize) -> Self {
        let largest = largest.min(u32::MAX as usize);
        Self {
            room: Arc::new(Semaphore::new(largest.div_ceil(UNIT))),
            ordinary,
            largest,
        }
    }

    pub fn largest(&self) -> usize {
        self.largest
    }

    /// In the new body each header is a frame of its own, and no frame crosses a message's end.
    pub fn ration(&self, mut request: http::Request<Body>) -> http::Request<Body> {
        let gate = request
            .extensions_mut()
            .get_or_insert_default::<Gate>()
            .clone();
        let allowance = self.clone();
        request.map(|body| {
            Body::new(RationedBody {
                body,
                allowance,
                gate,
                unread: Bytes::new(),
                header: Vec::new(),
                left: 0,
                turn: None,
                permit: None,
            })
        })
    }
}

struct RationedBody {
    body: Body,
    allowance: Allowance,
    gate: Gate,
    /// What `body` has given, and is not yet passed on.
    unread: Bytes,
    /// The next message's header so far.
    header: Vec<u8>,
    /// The bytes that are left of the current message.
    left: usize,
    /// A large message's wait for room, which holds back its header.
    turn: Option<BoxFuture<'static, Option<OwnedSemaphorePermit>>>,
    permit: Option<OwnedSemaphorePermit>,
}

impl RationedBody {
    /// Moves unread bytes into the header. Once it is whole, a large message starts to wait.
    fn read_header(&mut self) {
        let wanted = HEADER - self.header.len();
        self.header
            .extend(self.unread.split_to(wanted.min(self.unread.len())));
        let [_, a, b, c, d] = self.header[..] else {
            return;
        };
        self.left = u32::from_be_bytes([a, b, c, d]) as usize;
        // tonic refuses a message that is too large without reserving anything.
        if self.left > self.allowance.ordinary && self.left <= self.allowance.largest {
            let units = self.left.div_ceil(UNIT) as u32;
            let room = self.allowance.room.clone().acquire_many_owned(units);
            self.turn = Some(room.map(Result::ok).boxed());
        }
    }
}

impl http_body::Body for RationedBody {
    type Data = Bytes;
    type Error = Status;

    /// No frame crosses the end of a message. So a poll after a message's last frame means that
    /// the reader is done with the message, whose room can be freed.
    fn poll_frame(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Status>>> {
        let this = self.get_mut();
        let data = |bytes: Bytes| Poll::Ready(Some(Ok(Frame::data(bytes))));
        loop {
            if this.header.len() == HEADER && this.gate.holds(this.left) {
                return Poll::Pending;
            }
            if let Some(turn) = &mut this.turn {
                this.permit = ready!(turn.poll_unpin(context));
                this.turn = None;
            }
            if this.header.len() == HEADER {
                return data(std::mem::take(&mut this.header).into());
            }
            if this.left == 0 {
                this.permit = None;
            }
            if this.unread.is_empty() {
                match ready!(Pin::new(&mut this.body).poll_frame(context)) {
                    Some(Ok(frame)) if frame.is_data() => {
                        this.unread = frame.into_data().unwrap_or_default();
                    }
                    None if !this.header.is_empty() => {
                        let cut = Status::internal("the stream ends within a message");
                        return Poll::Ready(Some(Err(cut)));
                    }
                    other => return Poll::Ready(other),
                }
            } else if this.left > 0 {
                let part = this.unread.split_to(this.left.min(this.unread.len()));
                this.left -= part.len();
                return data(part);
            } else {
                this.read_header();
            }
        }
    }
}
