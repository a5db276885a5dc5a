//! From an address and the environment to an `object_store` client. Nothing here makes a request.

use std::{sync::Arc, time::Duration};

use object_store::{
    BackoffConfig, ObjectStore, RetryConfig,
    aws::{AmazonS3Builder, AmazonS3ConfigKey},
    azure::MicrosoftAzureBuilder,
    gcp::GoogleCloudStorageBuilder,
    http::HttpBuilder,
};

use super::{
    SourceGuard,
    aws_profile::AwsProfile,
    web::{Login, Web},
};
use crate::{
    error::{Result, error, fail},
    spec::address::{self, decoded},
};

/// Asking the instance-metadata address for credentials is opt-in: outside a cloud, that request
/// hangs or goes to a stranger.
pub(super) const INSTANCE_CREDENTIALS: &str = "WEIRGATE_INSTANCE_CREDENTIALS";

const AWS_CREDENTIALS: &[&str] = &[
    "AWS_ACCESS_KEY_ID",
    "AWS_WEB_IDENTITY_TOKEN_FILE",
    "AWS_CONTAINER_CREDENTIALS",
];
const GOOGLE_CREDENTIALS: &[&str] = &[
    "GOOGLE_SERVICE_ACCOUNT",
    "GOOGLE_APPLICATION_CREDENTIALS",
    "SERVICE_ACCOUNT",
];
const AZURE_CREDENTIALS: &[&str] = &[
    "AZURE_STORAGE_ACCOUNT_KEY",
    "AZURE_STORAGE_ACCESS_KEY",
    "AZURE_STORAGE_SAS",
    "AZURE_STORAGE_TOKEN",
    "AZURE_CLIENT_SECRET",
    "AZURE_FEDERATED_TOKEN_FILE",
    "AZURE_USE_AZURE_CLI",
    "AZURE_STORAGE_USE_EMULATOR",
];

/// `scheme://user:secret@bucket/key?query`, taken apart.
pub(super) struct ObjectAddress<'a> {
    /// As given, secrets and all.
    given: &'a str,
    masked: String,
    /// In lower case.
    scheme: String,
    login: Option<Login>,
    /// Everything after the login.
    location: &'a str,
    bucket: &'a str,
    key: &'a str,
    query: &'a str,
}

impl<'a> ObjectAddress<'a> {
    pub fn parse(given: &'a str) -> Result<Self> {
        let masked = address::masked(given);
        let Some((scheme, mut location)) = given.split_once("://") else {
            fail!(Usage, "{masked} is not an address")
        };
        let mut login = None;
        if let Some(end) = address::user_info_end(location) {
            let user_info = &location[..end];
            let (user, secret) = user_info.split_once(':').unwrap_or((user_info, ""));
            login = Some(Login {
                user: decoded(user),
                secret: decoded(secret),
            });
            location = &location[end + 1..];
        }
        let (path, query) = location
            .rsplit_once('?')
            .filter(|(_, query)| is_query(query))
            .unwrap_or((location, ""));
        let (bucket, key) = path.split_once('/').unwrap_or((path, ""));
        Ok(Self {
            given,
            masked,
            scheme: scheme.to_ascii_lowercase(),
            login,
            location,
            bucket,
            key,
            query,
        })
    }

    fn is_web(&self) -> bool {
        matches!(self.scheme.as_str(), "http" | "https")
    }

    /// The address up to its key, without secrets. A web address is shown whole.
    pub fn shown(&self) -> String {
        if self.is_web() {
            self.masked.clone()
        } else {
            format!("{}://{}/", self.scheme, self.bucket)
        }
    }

    pub fn key(&self) -> String {
        match self.key.split_once(['?', '#']) {
            Some((path, _)) if self.is_web() => decoded(path),
            _ => decoded(self.key),
        }
    }

    /// None for an object store's address. `guard` judges redirects.
    pub fn web(&self, guard: Option<SourceGuard>) -> Result<Option<Web>> {
        if !self.is_web() {
            return Ok(None);
        }
        Web::new(&self.scheme, self.location, self.login.as_ref(), guard).map(Some)
    }

    pub fn store(&self, web: Option<&Web>) -> Result<Arc<dyn ObjectStore>> {
        let masked = &self.masked;
        let built = match (self.scheme.as_str(), web) {
            ("s3" | "s3a", _) => self.s3()?.build().map(shared),
            ("gs" | "gcs", _) => self.google().build().map(shared),
            ("az" | "azure", _) => self.azure().build().map(shared),
            (_, Some(web)) => HttpBuilder::new()
                .with_url(web.url.clone())
                .with_http_connector(web.clone())
                .with_retry(request_retries())
                .build()
                .map(shared),
            (_, None) => fail!(
                Usage,
                "{masked}: a source's address starts with file, s3, gs, az or https"
            ),
        };
        built.map_err(|cause| {
            let detail = address::scrubbed(&cause.to_string(), self.given);
            error!(Usage, "{masked}: {detail}")
        })
    }

    fn google(&self) -> GoogleCloudStorageBuilder {
        let builder = GoogleCloudStorageBuilder::from_env()
            .with_bucket_name(self.bucket)
            .with_retry(request_retries());
        if has_credentials(GOOGLE_CREDENTIALS) {
            builder
        } else {
            builder.with_skip_signature(true)
        }
    }

    fn azure(&self) -> MicrosoftAzureBuilder {
        let builder = MicrosoftAzureBuilder::from_env()
            .with_container_name(self.bucket)
            .with_retry(request_retries());
        if has_credentials(AZURE_CREDENTIALS) {
            builder
        } else {
            builder.with_skip_signature(true)
        }
    }

    /// The profile, overridden by the `AWS_*` variables, and those by an address in pyarrow's form.
    fn s3(&self) -> Result<AmazonS3Builder> {
        // Keys that are given belong to no profile, unless one is named.
        let has_keys = self.login.is_some() || has_credentials(AWS_CREDENTIALS);
        let profile = match std::env::var_os("AWS_PROFILE").filter(|name| !name.is_empty()) {
            None if has_keys => AwsProfile::default(),
            _ => AwsProfile::chosen()?,
        };
        let builder = self.with_s3_query(self.s3_from_environment(profile.builder()))?;
        let builder = match &self.login {
            Some(login) => builder
                .with_access_key_id(&login.user)
                .with_secret_access_key(&login.secret),
            None if has_keys => builder,
            None => profile
                .with_keys(builder.clone())?
                .unwrap_or_else(|| builder.with_skip_signature(true)),
        };
        // Plain HTTP is used only where an endpoint asks for it.
        Ok(builder
            .with_bucket_name(self.bucket)
            .with_allow_http(true)
            .with_retry(request_retries()))
    }

    fn s3_from_environment(&self, mut builder: AmazonS3Builder) -> AmazonS3Builder {
        for (name, value) in std::env::vars_os() {
            let (Some(name), Some(value)) = (name.to_str(), value.to_str()) else {
                continue;
            };
            // The environment's session token does not go with the address's keys.
            let is_foreign_token = self.login.is_some() && name.contains("TOKEN");
            if name.starts_with("AWS_")
                && !value.is_empty()
                && !is_foreign_token
                && let Ok(key) = name.to_ascii_lowercase().parse()
            {
                builder = builder.with_config(key, value);
            }
        }
        builder
    }

    fn with_s3_query(&self, mut builder: AmazonS3Builder) -> Result<AmazonS3Builder> {
        let mut endpoint = None;
        let mut scheme = "https".to_owned();
        for (name, value) in url::form_urlencoded::parse(self.query.as_bytes()) {
            match &*name {
                "endpoint_override" => endpoint = Some(value.into_owned()),
                "scheme" => scheme = value.into_owned(),
                "region" => builder = builder.with_region(value),
                "allow_bucket_creation" | "allow_bucket_deletion" => {}
                _ => fail!(
                    Usage,
                    "{}: unknown parameter {name:?}; an S3 address takes endpoint_override, scheme and region",
                    self.masked
                ),
            }
        }
        if let Some(mut endpoint) = endpoint {
            if !endpoint.contains("://") {
                endpoint = format!("{scheme}://{endpoint}");
            }
            builder = builder.with_config(AmazonS3ConfigKey::S3Endpoint, endpoint);
        }
        Ok(builder)
    }
}

/// Whether the text after a `?` starts with a parameter. If not, the `?` is a glob's wildcard.
fn is_query(text: &str) -> bool {
    text.split_once('=')
        .is_some_and(|(name, _)| !name.contains(['/', '*']))
}

/// Whether a variable that starts with one of `prefixes` is set, or the machine's own credentials
/// are allowed.
fn has_credentials(prefixes: &[&str]) -> bool {
    let is_credential = |name: &str| {
        name.starts_with(INSTANCE_CREDENTIALS)
            || prefixes.iter().any(|prefix| name.starts_with(prefix))
    };
    std::env::vars_os()
        .any(|(name, value)| name.to_str().is_some_and(is_credential) && !value.is_empty())
}

/// How `object_store` itself repeats a request that fails.
fn request_retries() -> RetryConfig {
    RetryConfig {
        backoff: BackoffConfig {
            max_backoff: Duration::from_secs(3),
            ..BackoffConfig::default()
        },
        max_retries: 6,
        retry_timeout: Duration::from_secs(120),
    }
}

fn shared(store: impl ObjectStore) -> Arc<dyn ObjectStore> {
    Arc::new(store)
}
