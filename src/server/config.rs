//! The service's settings, from its YAML file and its flags.

use std::{collections::HashMap, num::NonZeroUsize, path::PathBuf, time::Duration};

use indexmap::IndexMap;
use serde::Deserialize;

use super::{
    auth::TokenSettings,
    source_guard::{SourceCredentials, source_guard},
};
use crate::{
    error::{Result, fail},
    phrase::{Phrase, option, phrase},
    pipeline_file::{StoreSettings, stores},
    service::{ReplicaSettings, SourceGuards},
    source::SourceGuard,
    spec::{
        FollowedSpec, Period, Retention, Size,
        keys::{self, checked_keys},
        unique,
    },
};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[cfg_attr(feature = "cli", derive(clap::ValueEnum))]
#[serde(rename_all = "lowercase")]
pub(crate) enum LogFormat {
    #[default]
    Json,
    Text,
}

#[derive(Clone, Deserialize)]
#[serde(remote = "Self")]
pub(super) struct TlsSettings {
    #[serde(alias = "cert")]
    pub certificate: PathBuf,
    pub key: PathBuf,
    pub client_ca: Option<PathBuf>,
}

/// The settings that the file and the flags can give. A field's comment is also its flag's help.
#[derive(Default, Deserialize)]
#[cfg_attr(feature = "cli", derive(clap::Args))]
#[serde(remote = "Self", default)]
pub(crate) struct ServerSettings {
    #[cfg_attr(feature = "cli", arg(skip))]
    #[serde(deserialize_with = "stores")]
    pub(super) stores: IndexMap<String, StoreSettings>,
    #[cfg_attr(feature = "cli", arg(skip))]
    #[serde(deserialize_with = "unique")]
    pub(super) consumers: IndexMap<String, FollowedSpec>,
    #[cfg_attr(feature = "cli", arg(skip))]
    pub(super) tls: Option<TlsSettings>,
    #[cfg_attr(feature = "cli", arg(skip))]
    #[serde(deserialize_with = "unique")]
    pub(super) tokens: IndexMap<String, TokenSettings>,
    #[cfg_attr(feature = "cli", arg(skip))]
    #[serde(deserialize_with = "unique")]
    credentials: IndexMap<String, SourceCredentials>,
    #[cfg_attr(feature = "cli", arg(skip))]
    #[serde(deserialize_with = "keys::list")]
    pub(super) allow_options: Vec<String>,
    /// Where Flight, gRPC, HTTP pushes and the status page listen; 127.0.0.1:8815 by default
    #[cfg_attr(feature = "cli", arg(long, value_name = "ADDR"))]
    listen: Option<String>,
    /// Where /metrics, /healthz and /readyz are; 127.0.0.1:9464 by default
    #[cfg_attr(feature = "cli", arg(long, value_name = "ADDR"))]
    http: Option<String>,
    /// How logs are written; json by default
    #[cfg_attr(feature = "cli", arg(long, value_enum))]
    pub(super) log_format: Option<LogFormat>,
    /// Listen beyond loopback, though callers are not authenticated
    #[cfg_attr(feature = "cli", arg(long))]
    pub(super) allow_unauthenticated: bool,
    /// A folder or address below which callers may name sources, unless their token is limited;
    /// repeatable. By default there is none
    #[cfg_attr(feature = "cli", arg(long = "allow-source", value_name = "PREFIX"))]
    #[serde(alias = "allow_source", deserialize_with = "keys::list")]
    allow_sources: Vec<String>,
    /// The record of jobs, in PostgreSQL for replicas; sqlite:weirgate-jobs.db by default
    #[cfg_attr(feature = "cli", arg(long, value_name = "ADDRESS"))]
    ledger: Option<String>,
    /// The folder or object storage where parts of shared imports wait; weirgate-staging by default
    #[cfg_attr(feature = "cli", arg(long, value_name = "ADDRESS"))]
    staging: Option<String>,
    /// How long a replica may be silent before another takes over its jobs; 30s by default
    #[cfg_attr(feature = "cli", arg(long, value_name = "TIME"))]
    lease: Option<Period>,
    /// How long a shared import stays open after its last part; 1h by default
    #[cfg_attr(feature = "cli", arg(long, value_name = "TIME"))]
    shared_import_timeout: Option<Period>,
    /// How long the ledger keeps a job that has ended; 7d by default
    #[cfg_attr(feature = "cli", arg(long, value_name = "TIME"))]
    keep_jobs: Option<Period>,
    /// How long running imports may go on after SIGTERM; 5s by default
    #[cfg_attr(feature = "cli", arg(long, value_name = "TIME"))]
    grace_period: Option<Period>,
    /// When clients are asked to connect anew; 5m by default
    #[cfg_attr(feature = "cli", arg(long, value_name = "TIME"))]
    max_connection_age: Option<Period>,
    /// The budget for rows on their way to the stores; 256MiB by default
    #[cfg_attr(feature = "cli", arg(long, value_name = "SIZE"))]
    memory: Option<Size>,
    /// Threads that parse and convert; by default one for each core
    #[cfg_attr(feature = "cli", arg(long, value_name = "N"))]
    threads: Option<NonZeroUsize>,
    /// How many imports run at once; by default one for each 16MiB of --memory, from 2 to 16
    #[cfg_attr(feature = "cli", arg(long, value_name = "N"))]
    max_imports: Option<NonZeroUsize>,
    /// How many more may wait for each store; 64 by default
    #[cfg_attr(feature = "cli", arg(long, value_name = "N"))]
    max_waiting: Option<u16>,
    /// How long a connected caller waits for its turn; 60s by default
    #[cfg_attr(feature = "cli", arg(long, value_name = "TIME"))]
    queue_timeout: Option<Period>,
    /// The largest Flight message, and what it may inflate to; 256MiB by default
    #[cfg_attr(feature = "cli", arg(long, value_name = "SIZE"))]
    max_message_size: Option<Size>,
    /// The most that one push, part or upload may send; by default no limit, but 4GiB over HTTP
    #[cfg_attr(feature = "cli", arg(long, value_name = "SIZE"))]
    pub(super) max_stream_size: Option<Size>,
    /// How long a client may be silent; 5m by default
    #[cfg_attr(feature = "cli", arg(long, value_name = "TIME"))]
    idle_timeout: Option<Period>,
    /// How long stores keep the keys and receipts of HTTP pushes and named streams, unless those
    /// say otherwise; 7d by default
    #[cfg_attr(feature = "cli", arg(long, value_name = "TIME"))]
    keep_keys: Option<Retention>,
    /// The gRPC address of an OpenTelemetry collector, to which traces are sent; none by default
    #[cfg_attr(feature = "cli", arg(long, value_name = "URL"))]
    otlp_endpoint: Option<String>,
    /// The file's keys and values, by which a later reading is compared with this one.
    #[cfg_attr(feature = "cli", arg(skip))]
    #[serde(skip)]
    pub(super) as_written: serde_norway::Mapping,
}

checked_keys!(ServerSettings, TlsSettings);

fn or_seconds(period: Option<Period>, seconds: u64) -> Duration {
    period.map_or(Duration::from_secs(seconds), |period| period.0)
}

impl ServerSettings {
    pub(super) fn listen(&self) -> &str {
        self.listen.as_deref().unwrap_or("127.0.0.1:8815")
    }

    pub(super) fn http(&self) -> &str {
        self.http.as_deref().unwrap_or("127.0.0.1:9464")
    }

    /// Whether a caller needs a token or a certificate.
    pub(super) fn authenticates(&self) -> bool {
        !self.tokens.is_empty() || self.tls.as_ref().is_some_and(|tls| tls.client_ca.is_some())
    }

    fn memory(&self) -> usize {
        self.memory.map_or(256 << 20, Size::bytes)
    }

    /// The other half is for messages: those on their way, and those being cut into chunks. Small
    /// pushes take up to an eighth more.
    pub(super) fn rows_memory(&self) -> usize {
        self.memory() / 2
    }

    pub(super) fn keep_keys(&self) -> Retention {
        let week = Period(Duration::from_secs(7 * 86_400));
        self.keep_keys.unwrap_or(Retention::For(week))
    }

    pub(super) fn grace_period(&self) -> Duration {
        or_seconds(self.grace_period, 5)
    }

    /// Each import has buffers beside its share, so a small budget gets fewer by default.
    pub(super) fn max_imports(&self) -> usize {
        self.max_imports
            .map_or((self.memory() / (16 << 20)).clamp(2, 16), usize::from)
            .min(u16::MAX.into())
    }

    fn max_waiting(&self) -> usize {
        self.max_waiting.unwrap_or(64).into()
    }

    pub(super) fn max_message_bytes(&self) -> usize {
        self.max_message_size.map_or(256 << 20, Size::bytes)
    }

    pub(super) fn idle_timeout(&self) -> Duration {
        or_seconds(self.idle_timeout, 300)
    }

    pub(super) fn max_connection_age(&self) -> Duration {
        or_seconds(self.max_connection_age, 300)
    }

    /// What one client may send ahead: its part of a quarter of the budget, but no less than
    /// HTTP/2's own default.
    pub(super) fn stream_window(&self) -> u32 {
        let streams = self.max_imports() + self.max_waiting() * self.stores.len().max(1);
        (self.memory() / 4 / streams).clamp(64 << 10, 4 << 20) as u32
    }

    /// The largest message that an import may hold within its own share.
    pub(super) fn ordinary_message_bytes(&self) -> usize {
        self.memory() / 4 / self.max_imports()
    }

    fn guard(&self, prefixes: &[String], refusal: Phrase) -> Result<SourceGuard> {
        source_guard(
            prefixes,
            self.credentials.values().cloned().collect(),
            refusal,
        )
    }

    /// For callers whom no token limits.
    fn guard_of_server(&self) -> Result<SourceGuard> {
        let refusal = phrase![
            "this server may not read it; its operator allows folders and addresses with ",
            option("allow_source")
        ];
        self.guard(&self.allow_sources, refusal)
    }

    fn guard_of_token(&self, prefixes: &[String]) -> Result<SourceGuard> {
        let refusal = "this token may not use it; the server's operator allows folders and \
                       addresses under the token's `sources`";
        self.guard(prefixes, refusal.into())
    }

    fn token_guards(&self, of_server: &SourceGuard) -> Result<HashMap<String, SourceGuard>> {
        let mut guards = HashMap::new();
        for (name, token) in &self.tokens {
            let guard = if token.is_unlimited() {
                of_server.clone()
            } else {
                self.guard_of_token(&token.prefixes())
                    .map_err(|cause| cause.within(format!("token {name:?}")))?
            };
            guards.insert(name.clone(), guard);
        }
        Ok(guards)
    }

    /// This blocks, to resolve the allowed folders.
    pub(super) fn source_guards(&self) -> Result<SourceGuards> {
        let of_server = self.guard_of_server()?;
        Ok(SourceGuards {
            of_tokens: self.token_guards(&of_server)?,
            // Where there are tokens, a job whose token is no longer configured may read nothing.
            default: if self.tokens.is_empty() {
                of_server
            } else {
                self.guard_of_token(&[])?
            },
        })
    }

    pub(super) fn for_replica(&self) -> Result<ReplicaSettings> {
        let lease = or_seconds(self.lease, 30);
        if lease < Duration::from_secs(1) || self.max_connection_age().is_zero() {
            fail!(
                Usage,
                "`lease` must be at least 1s, and `max_connection_age` more than 0"
            );
        }
        let ledger = self.ledger.as_deref().unwrap_or("sqlite:weirgate-jobs.db");
        let staging = self.staging.as_deref().unwrap_or("weirgate-staging");
        Ok(ReplicaSettings {
            ledger: ledger.to_owned(),
            staging: staging.to_owned(),
            memory: Size(self.rows_memory() as u64),
            small_push_memory: self.memory() / 8,
            threads: self.threads.map_or(0, usize::from),
            max_imports: self.max_imports(),
            max_waiting: self.max_waiting(),
            queue_timeout: or_seconds(self.queue_timeout, 60),
            lease,
            open_for: or_seconds(self.shared_import_timeout, 3600),
            keep_jobs: or_seconds(self.keep_jobs, 7 * 86_400),
            grace_period: self.grace_period(),
            // Spooling expands what was compressed, and repeats dictionaries.
            max_batch: Size((self.max_message_bytes() as u64).saturating_mul(2)),
            otlp_endpoint: self.otlp_endpoint.clone(),
        })
    }
}

#[cfg(feature = "cli")]
impl ServerSettings {
    pub(super) fn override_with(&mut self, flags: &Self, default_store: Option<String>) {
        let file = self;
        if let Some(address) = default_store {
            let name = crate::service::DEFAULT_STORE.to_owned();
            file.stores.insert(name, StoreSettings::at(address));
        }
        file.allow_unauthenticated |= flags.allow_unauthenticated;
        file.allow_sources.extend_from_slice(&flags.allow_sources);
        macro_rules! flags_win {
            ($($setting:ident),+) => {$(
                if flags.$setting.is_some() {
                    file.$setting = Clone::clone(&flags.$setting);
                }
            )+};
        }
        flags_win!(
            listen,
            http,
            log_format,
            ledger,
            staging,
            lease,
            shared_import_timeout,
            keep_jobs,
            grace_period,
            max_connection_age,
            memory,
            threads,
            max_imports,
            max_waiting,
            queue_timeout,
            max_message_size,
            max_stream_size,
            idle_timeout,
            keep_keys,
            otlp_endpoint
        );
    }
}
