//! Where a server's settings come from: a file, which can be read again, and flags, which win.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use super::config::ServerSettings;
use crate::{
    error::{Result, error},
    pipeline_file::variables::from_yaml_with,
    spec::{FollowedSpec, SchemaSource, keys},
};

/// The keys of the settings that a running server takes up.
const RELOADED: [&str; 7] = [
    "tokens",
    "tls",
    "consumers",
    "credentials",
    "allow_options",
    "allow_sources",
    "allow_source",
];

/// All that a server is told.
#[derive(Default)]
pub struct ServerConfig {
    pub(super) settings: ServerSettings,
    pub(super) source: Option<ConfigSource>,
}

#[derive(Clone)]
pub(super) struct ConfigSource {
    pub path: PathBuf,
    apply_flags: Arc<dyn Fn(&mut ServerSettings) + Send + Sync>,
}

impl ConfigSource {
    /// This blocks.
    pub fn read(&self) -> Result<ServerSettings> {
        let path = &self.path;
        let yaml = std::fs::read_to_string(path)
            .map_err(|cause| error!(NotFound, "cannot read {}: {cause}", path.display()))?;
        let mut settings = ServerConfig::parse(&yaml, path)?.settings;
        (self.apply_flags)(&mut settings);
        Ok(settings)
    }
}

impl ServerConfig {
    /// Parses the text of the file at `path`, with `${VARIABLE}` from the environment.
    pub fn parse(yaml: &str, path: &Path) -> Result<Self> {
        let variable = |name: &str| std::env::var(name).ok();
        let mut settings: ServerSettings =
            from_yaml_with(yaml, &path.display().to_string(), &variable)?;
        settings.as_written = keys::parse_yaml(yaml).unwrap_or_default();
        Ok(Self {
            settings,
            source: None,
        })
    }

    /// Reads the file at `path`. The server then watches it for new tokens, certificates and
    /// consumers. This blocks.
    pub fn read(path: &Path) -> Result<Self> {
        let source = ConfigSource {
            path: path.to_owned(),
            apply_flags: Arc::new(|_| {}),
        };
        Ok(Self {
            settings: source.read()?,
            // A pipe cannot be read again.
            source: Some(source).filter(|_| path.is_file()),
        })
    }
}

#[cfg(feature = "cli")]
impl ServerConfig {
    /// Lets flags win over the file. `default_store` is the address of the store named `default`.
    pub(crate) fn override_with(&mut self, flags: ServerSettings, default_store: Option<String>) {
        let apply =
            move |file: &mut ServerSettings| file.override_with(&flags, default_store.clone());
        apply(&mut self.settings);
        if let Some(source) = &mut self.source {
            source.apply_flags = Arc::new(apply);
        }
    }

    pub(crate) fn log_format(&self) -> super::LogFormat {
        self.settings.log_format.unwrap_or_default()
    }
}

impl ServerSettings {
    fn files_of_consumer(&self, name: &str) -> Vec<PathBuf> {
        let FollowedSpec::Topic(spec) = &self.consumers[name] else {
            return Vec::new();
        };
        let mut files = Vec::from_iter(spec.kafka_config.clone());
        if let Some(SchemaSource::File(path)) = &spec.import.schema {
            files.push(path.clone());
        }
        files
    }

    /// The files that tokens, certificates and consumers are read from.
    pub(super) fn files(&self) -> Vec<PathBuf> {
        let mut files = Vec::from_iter(
            self.tokens
                .values()
                .filter_map(|token| token.secret_file.clone()),
        );
        if let Some(tls) = &self.tls {
            files.extend([tls.certificate.clone(), tls.key.clone()]);
            files.extend(tls.client_ca.clone());
        }
        files.extend(
            self.consumers
                .keys()
                .flat_map(|name| self.files_of_consumer(name)),
        );
        files
    }

    /// Differs whenever the consumer's options, or the files that they name, do. This blocks.
    pub(super) fn consumer_version(&self, name: &str) -> blake3::Hash {
        let options = self
            .as_written
            .get("consumers")
            .map(|consumers| &consumers[name]);
        let files = version_of(&self.files_of_consumer(name));
        blake3::hash(format!("{options:?} {files}").as_bytes())
    }

    /// The keys that `newer` has otherwise, and that a running server does not take up.
    pub(super) fn needing_restart<'a>(&'a self, newer: &'a Self) -> Vec<&'a str> {
        let keys = self.as_written.keys().chain(newer.as_written.keys());
        let mut changed = Vec::new();
        for key in keys.filter_map(|key| key.as_str()) {
            let is_reloaded = RELOADED.contains(&key.replace('-', "_").as_str());
            if !is_reloaded
                && self.as_written.get(key) != newer.as_written.get(key)
                && !changed.contains(&key)
            {
                changed.push(key);
            }
        }
        changed
    }
}

/// Differs whenever one of the files does. Their content is compared, since Kubernetes swaps a link
/// to change a mounted file. This blocks.
pub(super) fn version_of(files: &[PathBuf]) -> blake3::Hash {
    let mut hasher = blake3::Hasher::new();
    for file in files {
        hasher.update(blake3::hash(&std::fs::read(file).unwrap_or_default()).as_bytes());
    }
    hasher.finalize()
}
