//! A server's life: checking its configuration, opening its ports, serving, and stopping.

use std::{net::SocketAddr, pin::pin, sync::Arc, time::Duration};

use arc_swap::ArcSwap;
use futures::FutureExt;
use indexmap::IndexMap;
use tokio::{
    net::{TcpListener, lookup_host},
    time::Instant,
};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};
use tonic_health::{ServingStatus, server::HealthReporter};

use super::{
    auth::Tokens,
    config::ServerSettings,
    config_file::{ServerConfig, version_of},
    grants, observability,
    reload::{ConfigWatch, Reloader},
    routing::MainPort,
    state::ServerState,
    tls, transport,
};
use crate::{
    blocking,
    error::{Error, Result, error, fail},
    phrase::{NamedOption, option, phrase},
    service::{CheckedConsumer, Replica},
};

/// The names whose health a client may ask for. The empty one is the whole server's.
const SERVICES: [&str; 3] = [
    "",
    "weirgate.v1.IngestService",
    "arrow.flight.protocol.FlightService",
];
const METRICS_UPKEEP: Duration = Duration::from_secs(5);
/// The least time that the last replies get, once every job has ended.
const LAST_REPLIES: Duration = Duration::from_secs(1);

/// A configuration that has passed every check which needs no network.
struct CheckedConfig {
    watch: ConfigWatch,
    /// Of the files that it was read from.
    version: blake3::Hash,
    consumers: IndexMap<String, CheckedConsumer>,
}

async fn resolve(address: &str, given_as: NamedOption) -> Result<Vec<SocketAddr>> {
    match lookup_host(address).await {
        Ok(resolved) => Ok(resolved.collect()),
        Err(cause) => fail!(Usage, [given_as, " {address}: {cause}; write HOST:PORT"]),
    }
}

/// Gives whether the main port is on loopback.
async fn check_addresses(settings: &ServerSettings) -> Result<bool> {
    resolve(settings.http(), option("http")).await?;
    let listen = settings.listen();
    let addresses = resolve(listen, option("listen")).await?;
    let is_local = addresses.iter().all(|address| address.ip().is_loopback());
    if !is_local && !settings.authenticates() && !settings.allow_unauthenticated {
        fail!(
            Usage,
            [
                "anyone who reaches {listen} could use the stores; configure `tokens` or \
                 `tls.client_ca`, or pass ",
                option("allow_unauthenticated"),
                " if the network keeps others out"
            ]
        );
    }
    Ok(is_local)
}

impl CheckedConfig {
    async fn new(config: ServerConfig) -> Result<Self> {
        let settings = Arc::new(config.settings);
        let replica = blocking::run({
            let settings = settings.clone();
            move || {
                Replica::new(
                    &settings.stores,
                    settings.for_replica()?,
                    settings.source_guards()?,
                )
            }
        })
        .await?;
        let is_local = check_addresses(&settings).await?;
        blocking::run(move || {
            let files = config.source.iter().map(|source| source.path.clone());
            let version = version_of(&Vec::from_iter(files.chain(settings.files())));
            let consumers = replica
                .check_consumers(&settings.consumers, |name| settings.consumer_version(name))?;
            let tls = settings.tls.as_ref().map(tls::configuration).transpose()?;
            let watch = ConfigWatch {
                source: config.source,
                state: Arc::new(state(&settings, replica, is_local)?),
                first: settings,
                tls: tls.map(|tls| Arc::new(ArcSwap::new(tls))),
            };
            Ok(Self {
                watch,
                version,
                consumers,
            })
        })
        .await
    }
}

/// This blocks, to read the tokens' files.
fn state(settings: &ServerSettings, replica: Replica, is_local: bool) -> Result<ServerState> {
    let tokens = Tokens::new(&settings.tokens, replica.store_names(), None)?;
    Ok(ServerState {
        replica: Arc::new(replica),
        tokens: ArcSwap::from_pointee(tokens),
        granted_options: ArcSwap::from_pointee(grants::granted_options(&settings.allow_options)?),
        // With TLS, a browser refuses a name that the certificate does not have.
        is_local: is_local && settings.tls.is_none() && !settings.allow_unauthenticated,
        idle_timeout: settings.idle_timeout(),
        max_message_bytes: settings.max_message_bytes(),
        max_stream_size: settings.max_stream_size,
        keep_keys: settings.keep_keys(),
    })
}

async fn report_health(reporter: &HealthReporter, status: ServingStatus) {
    for service in SERVICES {
        reporter.set_service_status(service, status).await;
    }
}

struct OpenPort {
    listener: TcpListener,
    address: SocketAddr,
}

impl OpenPort {
    async fn bind(address: &str, given_as: NamedOption) -> Result<Self> {
        let bound = TcpListener::bind(address).await.and_then(|listener| {
            let address = listener.local_addr()?;
            Ok(Self { listener, address })
        });
        bound.map_err(|cause| {
            error!(
                Denied,
                [
                    "cannot listen on {address}: {cause}; choose another address with ",
                    given_as
                ]
            )
        })
    }
}

/// A service whose ports are open.
pub struct Server {
    config: CheckedConfig,
    grpc: OpenPort,
    http: OpenPort,
    reloader: Reloader,
}

impl Server {
    /// Checks the configuration, with no port opened and nothing connected to.
    pub async fn check(config: ServerConfig) -> Result<()> {
        CheckedConfig::new(config).await?;
        Ok(())
    }

    /// Checks the configuration, and opens the ledger and both ports. It connects to no store yet.
    pub async fn bind(config: ServerConfig) -> Result<Self> {
        let config = CheckedConfig::new(config).await?;
        let grpc = OpenPort::bind(config.watch.first.listen(), option("listen")).await?;
        let http = OpenPort::bind(config.watch.first.http(), option("http")).await?;
        let prepared = config.watch.state.replica.ledger.prepare().await;
        prepared
            .map_err(|cause| cause.within(phrase!["the job ledger (", option("ledger"), ")"]))?;
        Ok(Self {
            config,
            grpc,
            http,
            reloader: Reloader::default(),
        })
    }

    /// A handle by which the running server can be told to read its files again.
    pub fn reloader(&self) -> Reloader {
        self.reloader.clone()
    }

    /// Where Flight, the control plane and HTTP listen.
    pub fn grpc_address(&self) -> SocketAddr {
        self.grpc.address
    }

    /// Where `/metrics`, `/healthz` and `/readyz` are.
    pub fn http_address(&self) -> SocketAddr {
        self.http.address
    }

    /// Serves until `stop` ends. The server then turns unready, and hands back the jobs that the
    /// grace period does not finish.
    pub async fn run(self, stop: impl Future<Output = ()>) -> Result<()> {
        let (health, health_service) = tonic_health::server::health_reporter();
        report_health(&health, ServingStatus::Serving).await;
        let CheckedConfig {
            watch,
            version,
            consumers,
        } = self.config;
        let settings = watch.first.clone();
        let state = watch.state.clone();
        let metrics = observability::recorder(&settings);
        let stopping = CancellationToken::new();

        let port = MainPort::new(&settings, &state, health_service)?;
        // The consumers start before the ports answer, so that the first call already finds them.
        state.replica.run_consumers(consumers);
        let server = transport::builder(&settings);
        let connections = transport::connections(self.grpc.listener);
        let stopped = stopping.clone().cancelled_owned();
        let grpc = tokio::spawn(match watch.tls.clone() {
            Some(tls) => {
                let secured = transport::secured(connections, tls);
                server
                    .serve_with_incoming_shutdown(port, secured, stopped)
                    .boxed()
            }
            None => server
                .serve_with_incoming_shutdown(port, connections, stopped)
                .boxed(),
        });
        let probes = observability::routes(metrics.clone(), stopping.clone());
        let http = axum::serve(self.http.listener, probes);
        let _http = AbortOnDropHandle::new(tokio::spawn(http.into_future()));
        let _upkeep = AbortOnDropHandle::new(tokio::spawn(state.replica.clone().keep_up()));
        let watching = AbortOnDropHandle::new(tokio::spawn(watch.run(self.reloader, version)));

        let mut stop = pin!(stop);
        while tokio::time::timeout(METRICS_UPKEEP, &mut stop)
            .await
            .is_err()
        {
            metrics.run_upkeep();
        }

        tracing::info!("stopping");
        drop(watching);
        report_health(&health, ServingStatus::NotServing).await;
        stopping.cancel();
        let grace_end = Instant::now() + settings.grace_period();
        state.replica.drain().await;
        // Reads and last replies are on their way. The wait for them is bounded, since a client
        // that only watches health would keep its connection for ever.
        let deadline = grace_end.max(Instant::now() + LAST_REPLIES);
        match tokio::time::timeout_at(deadline, grpc).await {
            Ok(served) => served?.map_err(Error::internal),
            Err(_) => Ok(()),
        }
    }
}
