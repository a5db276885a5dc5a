//! The messages of a client's stream, within the server's limits on silence and size.

use std::{future::poll_fn, task::Poll, time::Duration};

use futures::StreamExt;
use tokio::time::{Instant, timeout_at};
use tonic::{Code, Request, Status, Streaming};

use super::{allowance::Gate, body::StreamEnd, state::ServerState};
use crate::{
    error::{Error, Result, error, fail},
    phrase::option,
    spec::Size,
};

pub(super) struct Messages<T> {
    stream: Streaming<T>,
    end: StreamEnd,
    gate: Gate,
    /// What was read and is not yet taken: a message, the end, or a failure.
    ahead: Option<Result<Option<T>>>,
    idle_timeout: Duration,
    /// When the wait for the next message began.
    silent_since: Option<Instant>,
    received_bytes: u64,
    max_stream_size: Option<Size>,
}

pub(super) enum Announced<'a, T> {
    Small(&'a T),
    /// Only its header has been read, which gives this size.
    Large(usize),
    /// The client has really closed its side.
    End,
}

fn client_lost() -> Error {
    error!(
        Cancelled,
        "the client cancelled the stream or was lost, so nothing was stored"
    )
}

pub(super) fn silent_for(timeout: Duration) -> Error {
    error!(
        Cancelled,
        [
            "the client sent nothing for {timeout:?}, so its open import stored nothing; the server's ",
            option("idle_timeout"),
            " sets the limit"
        ]
    )
}

/// Why tonic could not give the next message.
fn unreadable(status: &Status) -> Error {
    match status.code() {
        Code::OutOfRange => error!(
            Limit,
            [
                "a message is larger than the server's ",
                option("max_message_size"),
                "; send smaller batches"
            ]
        ),
        Code::Internal => error!(Malformed, "a message cannot be read: {}", status.message()),
        _ => client_lost(),
    }
}

impl<T: prost::Message> Messages<T> {
    pub fn new(request: Request<Streaming<T>>, state: &ServerState) -> Self {
        let extensions = request.extensions();
        Self {
            end: extensions.get::<StreamEnd>().cloned().unwrap_or_default(),
            gate: extensions.get::<Gate>().cloned().unwrap_or_default(),
            stream: request.into_inner(),
            ahead: None,
            idle_timeout: state.idle_timeout,
            silent_since: None,
            received_bytes: 0,
            max_stream_size: state.max_stream_size,
        }
    }

    /// For a stream that has no end, and whose commits are many.
    pub fn lift_size_limit(&mut self) {
        self.max_stream_size = None;
    }

    /// Waits for the next message, but leaves a large one unread, so that it takes no memory yet.
    /// It may be dropped and called again.
    pub async fn announce(&mut self) -> Result<Announced<'_, T>> {
        if self.ahead.is_none() {
            self.gate.close();
            if let Some(bytes) = self.read_ahead().await {
                return Ok(Announced::Large(bytes));
            }
        }
        match &self.ahead {
            Some(Ok(Some(message))) => Ok(Announced::Small(message)),
            Some(Err(cause)) => Err(cause.clone()),
            _ => Ok(Announced::End),
        }
    }

    /// None only if the client really closed its side.
    pub async fn next(&mut self) -> Result<Option<T>> {
        if self.ahead.is_none() {
            self.gate.open();
            self.read_ahead().await;
        }
        self.ahead.take().unwrap_or_else(|| Err(client_lost()))
    }

    /// Gives the size of a message that the gate holds back. Otherwise it sets `ahead`.
    async fn read_ahead(&mut self) -> Option<usize> {
        let since = *self.silent_since.get_or_insert_with(Instant::now);
        let read = poll_fn(|context| match self.stream.poll_next_unpin(context) {
            Poll::Ready(received) => Poll::Ready(Ok(received)),
            Poll::Pending => self
                .gate
                .held_back()
                .map_or(Poll::Pending, |bytes| Poll::Ready(Err(bytes))),
        });
        let read = timeout_at(since + self.idle_timeout, read).await;
        self.silent_since = None;
        self.ahead = Some(match read {
            Ok(Ok(received)) => self.checked(received.transpose()),
            Ok(Err(bytes)) => return Some(bytes),
            Err(_) => Err(silent_for(self.idle_timeout)),
        });
        None
    }

    fn checked(&mut self, received: Result<Option<T>, Status>) -> Result<Option<T>> {
        let message = received.map_err(|status| unreadable(&status))?;
        if message.is_none() && !self.end.is_clean() {
            return Err(client_lost());
        }
        let bytes = message.as_ref().map_or(0, T::encoded_len) as u64;
        metrics::counter!("weirgate_bytes_received_total").increment(bytes);
        self.received_bytes += bytes;
        if let Some(limit) = self.max_stream_size
            && self.received_bytes > limit.0
        {
            fail!(
                Limit,
                [
                    "the stream is longer than the server's ",
                    option("max_stream_size"),
                    " of {limit}, so nothing was stored; split it"
                ]
            );
        }
        Ok(message)
    }
}
