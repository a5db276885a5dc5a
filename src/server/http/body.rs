//! A request's body as the service's feed: inflated as it comes, and within the server's limits.

use std::{
    io,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
    time::Duration,
};

use async_compression::{
    tokio::bufread::{GzipDecoder, ZlibDecoder, ZstdDecoder},
    zstd::DParameter,
};
use async_trait::async_trait;
use axum::body::{Body, BodyDataStream};
use bytes::Bytes;
use futures::{Stream, StreamExt, TryStreamExt};
use tokio::time::{Instant, timeout, timeout_at};
use tokio_util::io::{ReaderStream, StreamReader};

use crate::{
    blocking,
    engine::EntryRows,
    error::{Error, Result, error},
    phrase::option,
    pipeline::RowSource,
    server::{messages::silent_for, received::ReceivedBytes, state::ServerState},
    service::Feed,
    source::Input,
    spec::{Format, Size},
};

const NAME: &str = "request body";
const INFLATED_PIECE: usize = 64 << 10;
/// 8 MiB, which is the most that RFC 9659 lets an HTTP client ask for.
const ZSTD_WINDOW_LOG: u32 = 23;
/// How long the rest of a refused body is read.
const LINGERING_TIME: Duration = Duration::from_secs(5);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum ContentEncoding {
    Identity,
    Gzip,
    Deflate,
    Zstd,
}

/// A body that is read to its end even if it is refused. A client that is still sending would
/// otherwise see its connection reset, and not the answer.
pub(super) struct LingeringBody {
    data: Option<BodyDataStream>,
    /// False while the client waits to be told to send, and once the body has ended.
    is_sending: bool,
}

impl LingeringBody {
    pub fn new(body: Body, awaits_continue: bool) -> Self {
        Self {
            data: Some(body.into_data_stream()),
            is_sending: !awaits_continue,
        }
    }
}

impl Stream for LingeringBody {
    type Item = io::Result<Bytes>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.is_sending = true;
        let polled = self.data.as_mut().map(|data| data.poll_next_unpin(context));
        let piece = ready!(polled.unwrap_or(Poll::Ready(None)));
        self.is_sending = matches!(piece, Some(Ok(_)));
        Poll::Ready(piece.map(|piece| piece.map_err(io::Error::other)))
    }
}

impl Drop for LingeringBody {
    fn drop(&mut self) {
        if self.is_sending
            && let Some(mut data) = self.data.take()
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            let discard = async move { while let Some(Ok(_)) = data.next().await {} };
            runtime.spawn(async { timeout(LINGERING_TIME, discard).await });
        }
    }
}

type Pieces = Pin<Box<dyn Stream<Item = io::Result<Bytes>> + Send>>;

/// Each decoder reads on to the body's end, so that a body which is cut after a whole member fails.
fn inflated(body: LingeringBody, encoding: ContentEncoding) -> Pieces {
    macro_rules! pieces {
        ($decoder:expr) => {{
            let mut decoder = $decoder;
            decoder.multiple_members(true);
            Box::pin(ReaderStream::with_capacity(decoder, INFLATED_PIECE))
        }};
    }
    match encoding {
        ContentEncoding::Identity => Box::pin(body),
        ContentEncoding::Gzip => pieces!(GzipDecoder::new(StreamReader::new(body))),
        ContentEncoding::Deflate => pieces!(ZlibDecoder::new(StreamReader::new(body))),
        ContentEncoding::Zstd => {
            let window = [DParameter::window_log_max(ZSTD_WINDOW_LOG)];
            pieces!(ZstdDecoder::with_params(StreamReader::new(body), &window))
        }
    }
}

pub(super) fn too_large(limit: Size) -> Error {
    error!(
        Limit,
        [
            "the body is larger than {limit} as it is sent or once it is inflated, so nothing was \
             stored; split it, or have the server's ",
            option("max_stream_size"),
            " raised"
        ]
    )
}

pub(super) struct BodyFeed {
    pieces: Pieces,
    format: Format,
    limit: Size,
    idle_timeout: Duration,
    silent_since: Option<Instant>,
    /// The piece that was announced, or the end.
    ahead: Option<Option<Bytes>>,
    bytes: ReceivedBytes,
}

impl BodyFeed {
    pub fn new(
        body: LingeringBody,
        encoding: ContentEncoding,
        format: Format,
        state: &ServerState,
    ) -> Self {
        Self {
            pieces: inflated(body, encoding),
            format,
            limit: state.max_body_size(),
            idle_timeout: state.idle_timeout,
            silent_since: None,
            ahead: None,
            bytes: ReceivedBytes::default(),
        }
    }

    async fn read_piece(&mut self) -> Result<Option<Bytes>> {
        let since = *self.silent_since.get_or_insert_with(Instant::now);
        let read = timeout_at(since + self.idle_timeout, self.pieces.try_next()).await;
        self.silent_since = None;
        let piece = read.map_err(|_| silent_for(self.idle_timeout))?.map_err(|cause| {
            error!(
                Malformed,
                "the body is cut short, or is not as its Content-Encoding says ({cause}); nothing was stored"
            )
        })?;
        let size = piece.as_ref().map_or(0, Bytes::len) as u64;
        if self.bytes.size() + size > self.limit.0 {
            return Err(too_large(self.limit));
        }
        Ok(piece)
    }

    fn in_memory(&mut self) -> Option<Input> {
        Some(Input::in_memory(NAME, self.bytes.in_memory()?, self.format).into_body())
    }
}

#[async_trait]
impl Feed for BodyFeed {
    async fn announce(&mut self) -> Result<Option<usize>> {
        if self.ahead.is_none() {
            self.ahead = Some(self.read_piece().await?);
        }
        Ok(self.ahead.iter().flatten().map(Bytes::len).next())
    }

    async fn take(&mut self) -> Result<()> {
        let piece = self.ahead.take().flatten().unwrap_or_default();
        metrics::counter!("weirgate_bytes_received_total").increment(piece.len() as u64);
        self.bytes.add(piece).await
    }

    async fn spill(&mut self) -> Result<()> {
        self.bytes.spill().await
    }

    fn small_rows(&mut self) -> Option<RowSource> {
        Some(RowSource::Inputs(vec![Arc::new(self.in_memory()?)]))
    }

    fn name(&self) -> &str {
        NAME
    }

    async fn finish(&mut self) -> Result<EntryRows> {
        let input = match self.in_memory() {
            Some(input) => input,
            None => {
                let spool = std::mem::take(&mut self.bytes).into_spool().await?;
                let format = self.format;
                blocking::run(move || Input::spooled(NAME, spool, format))
                    .await?
                    .into_body()
            }
        };
        Ok(EntryRows::Body(Box::new(input)))
    }
}
