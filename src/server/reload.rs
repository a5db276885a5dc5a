//! Reading tokens, certificates and consumers again while the server runs.
//!
//! Everything is checked before anything is replaced, so a broken file leaves the server as it was.

use std::{sync::Arc, time::Duration};

use indexmap::IndexMap;
use tokio::sync::Notify;

use super::{
    auth::Tokens,
    config::ServerSettings,
    config_file::{ConfigSource, version_of},
    grants,
    state::ServerState,
    tls,
    transport::CurrentTls,
};
use crate::{
    blocking,
    error::{Result, fail},
    service::{CheckedConsumer, SourceGuards},
};

const POLL_PERIOD: Duration = Duration::from_secs(1);

/// Has a running server read its tokens, certificates and consumers again.
#[derive(Clone, Default)]
pub struct Reloader(pub(super) Arc<Notify>);

impl Reloader {
    /// Returns at once. The log says how it went.
    pub fn reload(&self) {
        self.0.notify_one();
    }
}

/// The parts of a configuration that can change, checked.
struct Reloaded {
    settings: Arc<ServerSettings>,
    tokens: Tokens,
    granted_options: Vec<String>,
    guards: SourceGuards,
    tls: Option<Arc<rustls::ServerConfig>>,
    consumers: IndexMap<String, CheckedConsumer>,
}

#[derive(Clone)]
pub(super) struct ConfigWatch {
    pub source: Option<ConfigSource>,
    /// As the server began.
    pub first: Arc<ServerSettings>,
    pub state: Arc<ServerState>,
    pub tls: Option<CurrentTls>,
}

impl ConfigWatch {
    /// Never ends. `loaded` is the version of the files that the server began with.
    pub async fn run(self, asked: Reloader, mut loaded: blake3::Hash) {
        let mut settings = self.first.clone();
        let mut last_seen = loaded;
        // What was wrong may be a file that only the new settings name, so a failure is tried again.
        let mut failure = None;
        loop {
            let is_asked = tokio::time::timeout(POLL_PERIOD, asked.0.notified())
                .await
                .is_ok();
            let files = self.source.iter().map(|source| source.path.clone());
            let files = Vec::from_iter(files.chain(settings.files()));
            let Ok(seen) = blocking::run(move || Ok(version_of(&files))).await else {
                continue;
            };
            // Files that still change may be half written, or a certificate may lack its new key.
            let has_settled = std::mem::replace(&mut last_seen, seen) == seen;
            let is_news = is_asked || seen != loaded;
            if !(is_asked || (has_settled && (is_news || failure.is_some()))) {
                continue;
            }
            loaded = seen;
            let watch = self.clone();
            match blocking::run(move || watch.check()).await {
                Ok(reloaded) => (settings, failure) = (self.apply(reloaded), None),
                Err(error) if !is_news && failure == Some(error.to_string()) => {}
                Err(error) => {
                    failure = Some(error.to_string());
                    metrics::gauge!("weirgate_config_ok").set(0);
                    tracing::error!(%error, "the configuration was not reloaded, and the old one stays");
                }
            }
        }
    }

    /// This blocks.
    fn check(&self) -> Result<Reloaded> {
        let settings = match &self.source {
            Some(source) => Arc::new(source.read()?),
            None => self.first.clone(),
        };
        let had_tokens = !self.state.tokens.load().is_empty();
        if (had_tokens && settings.tokens.is_empty())
            || (self.first.authenticates() && !settings.authenticates())
        {
            fail!(
                Usage,
                "it would let callers in with no token or certificate, which takes a restart"
            );
        }
        if settings.tls.is_some() != self.tls.is_some() {
            fail!(Usage, "turning TLS on or off takes a restart");
        }
        let replica = &self.state.replica;
        let former = self.state.tokens.load();
        Ok(Reloaded {
            tokens: Tokens::new(&settings.tokens, replica.store_names(), Some(&former))?,
            granted_options: grants::granted_options(&settings.allow_options)?,
            guards: settings.source_guards()?,
            tls: settings.tls.as_ref().map(tls::configuration).transpose()?,
            consumers: replica
                .check_consumers(&settings.consumers, |name| settings.consumer_version(name))?,
            settings,
        })
    }

    fn apply(&self, reloaded: Reloaded) -> Arc<ServerSettings> {
        let state = &self.state;
        state.replica.set_guards(reloaded.guards);
        state
            .granted_options
            .store(Arc::new(reloaded.granted_options));
        state.tokens.store(Arc::new(reloaded.tokens));
        if let (Some(current), Some(tls)) = (&self.tls, reloaded.tls) {
            current.store(tls);
        }
        state.replica.run_consumers(reloaded.consumers);
        let fixed = self.first.needing_restart(&reloaded.settings);
        if !fixed.is_empty() {
            tracing::warn!(
                settings = fixed.join(", "),
                "these settings have changed, and take effect only at a restart"
            );
        }
        metrics::gauge!("weirgate_config_ok").set(1);
        tracing::info!("the configuration was reloaded");
        reloaded.settings
    }
}
