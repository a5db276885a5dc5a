//! A profile in the AWS command's own files, `~/.aws/config` and `~/.aws/credentials`.

use std::{collections::HashMap, env, io, path::PathBuf};

use ini::{Ini, ParseOption};
use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey};

use crate::error::{Result, fail};

/// The settings by which a profile gets its keys from elsewhere.
const INDIRECT_KEYS: [&str; 4] = [
    "role_arn",
    "sso_session",
    "sso_start_url",
    "credential_process",
];

#[derive(Default)]
pub(super) struct AwsProfile {
    /// None for the default profile.
    asked: Option<String>,
    settings: HashMap<String, String>,
}

fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}

impl AwsProfile {
    /// The one that `AWS_PROFILE` names, or else the default. It blocks.
    pub fn chosen() -> Result<Self> {
        let asked = variable("AWS_PROFILE");
        let name = asked.as_deref().unwrap_or("default");
        let mut settings = HashMap::new();
        let mut is_found = false;
        for (override_by, file) in [
            ("AWS_CONFIG_FILE", "config"),
            ("AWS_SHARED_CREDENTIALS_FILE", "credentials"),
        ] {
            let usual = || Some(env::home_dir()?.join(".aws").join(file));
            let Some(path) = variable(override_by).map(PathBuf::from).or_else(usual) else {
                continue;
            };
            let as_written = ParseOption {
                enabled_quote: false,
                enabled_escape: false,
                ..ParseOption::default()
            };
            let sections = match Ini::load_from_file_opt(&path, as_written) {
                Ok(sections) => sections,
                Err(ini::Error::Io(cause)) if cause.kind() == io::ErrorKind::NotFound => continue,
                // A service's home may be someone else's.
                Err(ini::Error::Io(_)) if asked.is_none() => continue,
                Err(cause) => fail!(Usage, "{} cannot be read: {cause}", path.display()),
            };
            for (title, section) in &sections {
                if title.is_some_and(|title| title.trim_start_matches("profile ").trim() == name) {
                    is_found = true;
                    let pairs = section.iter();
                    settings
                        .extend(pairs.map(|(key, value)| (key.to_lowercase(), value.to_owned())));
                }
            }
        }
        if asked.is_some() && !is_found {
            fail!(
                Usage,
                "AWS_PROFILE names {name:?}, which is in neither ~/.aws/config nor ~/.aws/credentials"
            );
        }
        if variable("AWS_DEFAULT_REGION").is_some() {
            settings.remove("region");
        }
        Ok(Self { asked, settings })
    }

    fn with(
        &self,
        builder: AmazonS3Builder,
        name: &str,
        key: AmazonS3ConfigKey,
    ) -> AmazonS3Builder {
        match self.settings.get(name) {
            Some(value) => builder.with_config(key, value),
            None => builder,
        }
    }

    /// A builder with the profile's region and endpoint.
    pub fn builder(&self) -> AmazonS3Builder {
        let builder = self.with(AmazonS3Builder::new(), "region", AmazonS3ConfigKey::Region);
        self.with(builder, "endpoint_url", AmazonS3ConfigKey::Endpoint)
    }

    /// None if the profile has no keys.
    pub fn with_keys(&self, builder: AmazonS3Builder) -> Result<Option<AmazonS3Builder>> {
        let indirect = INDIRECT_KEYS
            .iter()
            .find(|key| self.settings.contains_key(**key));
        if let (Some(name), Some(indirect)) = (&self.asked, indirect) {
            fail!(
                Usage,
                "the AWS profile {name:?} gets its keys by {indirect}, which weirgate does not follow; \
                 run `eval \"$(aws configure export-credentials --format env)\"` first"
            );
        }
        if indirect.is_some() || !self.settings.contains_key("aws_access_key_id") {
            return Ok(None);
        }
        let builder = self.with(builder, "aws_access_key_id", AmazonS3ConfigKey::AccessKeyId);
        let builder = self.with(
            builder,
            "aws_secret_access_key",
            AmazonS3ConfigKey::SecretAccessKey,
        );
        Ok(Some(self.with(
            builder,
            "aws_session_token",
            AmazonS3ConfigKey::Token,
        )))
    }
}
