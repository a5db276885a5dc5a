//! The connections of the main port: accepting them, their TLS, and the settings of HTTP.

use std::{convert::Infallible, net::IpAddr, sync::Arc, time::Duration};

use arc_swap::ArcSwap;
use futures::{Stream, StreamExt};
use tokio::{
    net::{TcpListener, TcpStream},
    time::timeout,
};
use tokio_rustls::{TlsAcceptor, server::TlsStream};
use tonic::transport::{
    self,
    server::{TcpConnectInfo, TcpIncoming, TlsConnectInfo},
};

use super::config::ServerSettings;

const STREAMS_OF_A_CONNECTION: u32 = 256;
const KEEPALIVE: Duration = Duration::from_secs(20);
/// A process with no file left to open would otherwise try again at full speed.
const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(100);

pub(super) type CurrentTls = Arc<ArcSwap<rustls::ServerConfig>>;

pub(super) fn builder(settings: &ServerSettings) -> transport::Server {
    transport::Server::builder()
        .accept_http1(true)
        .initial_stream_window_size(settings.stream_window())
        // A stalled import holds its stream's window, so the connection's must cover every stream.
        .initial_connection_window_size(settings.stream_window() * STREAMS_OF_A_CONNECTION)
        .max_concurrent_streams(STREAMS_OF_A_CONNECTION)
        .max_frame_size(settings.stream_window().min(256 << 10))
        .max_connection_age(settings.max_connection_age())
        .http2_keepalive_interval(Some(KEEPALIVE))
        .http2_keepalive_timeout(Some(KEEPALIVE * 3))
}

pub(super) fn connections(
    listener: TcpListener,
) -> impl Stream<Item = Result<TcpStream, Infallible>> {
    let incoming = TcpIncoming::from(listener)
        .with_nodelay(Some(true))
        .with_keepalive(Some(KEEPALIVE));
    incoming.filter_map(async |accepted| match accepted {
        Ok(connection) => Some(Ok(connection)),
        Err(error) => {
            tracing::warn!(%error, "a connection could not be accepted");
            tokio::time::sleep(PAUSE_AFTER_FAILURE).await;
            None
        }
    })
}

/// Handshakes run side by side, so that a silent client holds up no other.
pub(super) fn secured(
    connections: impl Stream<Item = Result<TcpStream, Infallible>>,
    tls: CurrentTls,
) -> impl Stream<Item = Result<TlsStream<TcpStream>, Infallible>> {
    let handshakes = connections.map(move |Ok(connection)| {
        let handshake = TlsAcceptor::from(tls.load_full()).accept(connection);
        tokio::spawn(timeout(KEEPALIVE, handshake))
    });
    let finished = handshakes.buffer_unordered(usize::MAX);
    finished.filter_map(async |ended| Some(Ok(ended.ok()?.ok()?.ok()?)))
}

/// The address that a request came from.
pub(super) fn peer(extensions: &http::Extensions) -> Option<IpAddr> {
    let secured = || {
        extensions
            .get::<TlsConnectInfo<TcpConnectInfo>>()
            .map(TlsConnectInfo::get_ref)
    };
    let connection = extensions.get::<TcpConnectInfo>().or_else(secured)?;
    Some(connection.remote_addr?.ip())
}
