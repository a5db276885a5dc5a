//! A connection that is known to reach one server process for all its life, and so may keep
//! settings and prepared statements. Behind a pooler, those would pass to other clients.

use std::{
    collections::HashMap,
    convert::Infallible,
    future::{Ready, ready},
    io,
    pin::Pin,
    task::{Context, Poll},
    time::{Duration, Instant},
};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio_postgres::{
    Statement,
    tls::{ChannelBinding, TlsConnect, TlsStream},
    types::Type,
};

use super::{connection::PostgresConnection, pool::ConnectionPool, watch::BackendWatch};
use crate::{error::Result, store::text_at};

/// Firewalls forget idle connections, and the server's own settings may change.
const LIFETIME: Duration = Duration::from_secs(60);
const KEPT_STATEMENTS: usize = 32;

/// A statement on this connection never waits long for a lock. Its caller then takes a way that can
/// say what it waits for.
const SETTINGS: &str = "SET lock_timeout = '100ms'; SET default_transaction_isolation = 'read committed'; \
    SET plan_cache_mode = force_generic_plan; SET jit = off; SET client_min_messages = error; \
    SELECT set_config('synchronous_commit', replace(current_setting('synchronous_commit'), 'off', 'on'), false)";

pub(super) struct DirectConnection {
    pub connection: PostgresConnection,
    pub watch: BackendWatch,
    opened: Instant,
    statements: HashMap<String, Statement>,
}

impl DirectConnection {
    /// None behind a pooler, which gives its clients process ids of its own.
    pub async fn open(pool: &ConnectionPool) -> Result<Option<Self>> {
        let connection = pool.connect().await?;
        let watch = BackendWatch {
            address: connection.address.clone(),
            backend: None,
        };
        let ask = connection.query_unwatched("SELECT pg_backend_pid()::text", &[]);
        let process = watch.over(ask).await?;
        let process = process.first().and_then(|row| text_at(row, 0).parse().ok());
        if process.is_none() || process != announced_process(&connection).await {
            return Ok(None);
        }
        watch
            .over(connection.client.batch_execute(SETTINGS))
            .await?;
        Ok(Some(Self {
            connection,
            watch,
            opened: Instant::now(),
            statements: HashMap::new(),
        }))
    }

    pub fn is_usable(&self) -> bool {
        self.opened.elapsed() < LIFETIME && !self.connection.client.is_closed()
    }

    /// `types` must be the same whenever `sql` is.
    pub async fn prepared(&mut self, sql: &str, types: &[Type]) -> Result<Statement> {
        if let Some(statement) = self.statements.get(sql) {
            return Ok(statement.clone());
        }
        if self.statements.len() >= KEPT_STATEMENTS {
            self.statements.clear();
        }
        let prepare = self.connection.client.prepare_typed(sql, types);
        let statement = self.watch.over(prepare).await?;
        self.statements.insert(sql.to_owned(), statement.clone());
        Ok(statement)
    }
}

/// The process id that the other end gave when the connection began. The driver shows it only in a
/// request to cancel, so this has one written into memory.
async fn announced_process(connection: &PostgresConnection) -> Option<i32> {
    let mut written = Vec::new();
    let token = connection.client.cancel_token();
    let sent = token.cancel_query_raw(Transcript(&mut written), PlainText);
    sent.await.ok()?;
    let [process @ .., _, _, _, _] = *written.last_chunk::<8>()?;
    Some(i32::from_be_bytes(process))
}

/// Keeps what is written to it, and agrees to TLS when it is asked.
struct Transcript<'a>(&'a mut Vec<u8>);

impl AsyncRead for Transcript<'_> {
    fn poll_read(
        self: Pin<&mut Self>,
        _: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        buffer.put_slice(&b"S"[..buffer.remaining().min(1)]);
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Transcript<'_> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        _: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.0.extend_from_slice(bytes);
        Poll::Ready(Ok(bytes.len()))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}

impl TlsStream for Transcript<'_> {
    fn channel_binding(&self) -> ChannelBinding {
        ChannelBinding::none()
    }
}

/// Leaves a transcript as it is, where the driver would begin TLS.
struct PlainText;

impl<'a> TlsConnect<Transcript<'a>> for PlainText {
    type Stream = Transcript<'a>;
    type Error = Infallible;
    type Future = Ready<Result<Transcript<'a>, Infallible>>;

    fn connect(self, transcript: Transcript<'a>) -> Self::Future {
        ready(Ok(transcript))
    }
}
