//! The topic's address, and librdkafka's settings.

use std::{sync::Arc, time::Duration};

use rdkafka::{
    ClientConfig,
    consumer::{BaseConsumer, ConsumerContext, DefaultConsumerContext},
    error::{KafkaError, RDKafkaErrorCode},
};
use tokio::sync::{Mutex, OwnedSemaphorePermit, Semaphore};

use crate::{
    error::{Error, Result, error, fail},
    phrase::option,
    spec::{Assignment, ConsumeSpec, address},
    waiting::Awaited,
};

/// For one question to a broker.
pub(super) const REQUEST_TIMEOUT: Duration = Duration::from_secs(5);

/// What a user may change.
const DEFAULTS: [(&str, &str); 11] = [
    ("client.id", "weirgate"),
    ("check.crcs", "true"),
    ("enable.metrics.push", "false"),
    ("session.timeout.ms", "15000"),
    ("heartbeat.interval.ms", "1000"),
    // This is how partitions that were added are found.
    ("topic.metadata.refresh.interval.ms", "5000"),
    ("reconnect.backoff.max.ms", "3000"),
    // This also bounds a fetch. Each message that waits takes some 400 bytes more.
    ("queued.max.messages.kbytes", "2048"),
    ("queued.min.messages", "50000"),
    // With the usual second, a full queue would run dry before the next fetch.
    ("fetch.queue.backoff.ms", "5"),
    // A fetch that finds nothing holds up the broker's other partitions for this long, and the news
    // of a partition's end.
    ("fetch.wait.max.ms", "50"),
];

/// What exactly-once rests on.
const FIXED: [(&str, &str); 5] = [
    ("enable.auto.commit", "false"),
    ("enable.auto.offset.store", "false"),
    ("auto.offset.reset", "error"),
    ("isolation.level", "read_committed"),
    ("enable.partition.eof", "true"),
];
/// What weirgate sets from its own options, and other names for those or for a fixed setting.
const RESERVED: [&str; 4] = [
    "auto.commit.enable",
    "group.id",
    "bootstrap.servers",
    "metadata.broker.list",
];

#[derive(Clone)]
pub(super) struct KafkaSettings {
    pub topic: String,
    pub brokers: String,
    config: ClientConfig,
    /// Set for the topics of a pattern.
    pub shared_fetcher: Option<SharedFetcher>,
}

/// One client that fetches for several topics.
#[derive(Clone)]
pub(super) struct SharedFetcher {
    pub client: Arc<BaseConsumer>,
    /// Held while this topic's partitions are assigned to the client.
    pub assigned: Arc<Mutex<()>>,
    /// Each question to the brokers takes a thread, so only a few are asked at once.
    questions: Arc<Semaphore>,
}

fn is_secret(setting: &str) -> bool {
    [
        "password",
        "secret",
        "key.pem",
        "passphrase",
        "oauthbearer.config",
        "jaas",
    ]
    .iter()
    .any(|word| setting.contains(word))
}

fn settings_in_file(spec: &ConsumeSpec) -> Result<Vec<Assignment>> {
    let Some(path) = &spec.kafka_config else {
        return Ok(Vec::new());
    };
    let text = std::fs::read_to_string(path)
        .map_err(|cause| error!(Usage, "cannot read {}: {cause}", path.display()))?;
    let lines = text
        .trim_start_matches('\u{feff}')
        .lines()
        .map(str::trim)
        .zip(1..)
        .filter(|(line, _)| !line.is_empty() && !line.starts_with('#'));
    lines
        .map(|(line, number)| {
            line.parse()
                .map_err(|_| error!(Usage, "{}:{number}: write NAME=VALUE", path.display()))
        })
        .collect()
}

/// The brokers and the topic of `kafka://HOST:PORT/TOPIC`.
fn split_address(address: &str) -> Option<(&str, &str)> {
    let (brokers, topic) = address.strip_prefix("kafka://")?.split_once('/')?;
    let is_allowed = |sign: u8| sign.is_ascii_alphanumeric() || b"._-*".contains(&sign);
    let is_topic = !topic.is_empty() && !topic.contains("**") && topic.bytes().all(is_allowed);
    let are_brokers = !brokers.is_empty() && !brokers.contains('@');
    (is_topic && are_brokers).then_some((brokers, topic))
}

/// A user may repeat a fixed setting with its own value.
fn is_users_to_set(name: &str, value: &str) -> bool {
    let name = name.strip_prefix("topic.").unwrap_or(name);
    match FIXED.iter().find(|(fixed, _)| *fixed == name) {
        Some((_, fixed_value)) => *fixed_value == value,
        None => !RESERVED.contains(&name),
    }
}

fn config_with(given: &[Assignment]) -> Result<ClientConfig> {
    let mut config = ClientConfig::new();
    for (name, value) in DEFAULTS.into_iter().chain(FIXED) {
        config.set(name, value);
    }
    // Under the newer group protocol the broker sets the session's times.
    let protocol = given
        .iter()
        .rfind(|setting| setting.name == "group.protocol");
    if protocol.is_some_and(|setting| setting.value.trim() == "consumer") {
        config
            .remove("session.timeout.ms")
            .remove("heartbeat.interval.ms");
    }
    for Assignment { name, value } in given {
        if !is_users_to_set(name, value.trim()) {
            fail!(
                Usage,
                [
                    "the Kafka setting {name} is weirgate's to set, so that no message is lost or doubled; see ",
                    option("group"),
                    " and ",
                    option("from")
                ]
            );
        }
        config.set(name, value.trim());
    }
    Ok(config)
}

impl KafkaSettings {
    pub fn new(spec: &ConsumeSpec) -> Result<Self> {
        let [source] = spec.import.sources.as_slice() else {
            fail!(
                Usage,
                "a consumer has one address; write a * in it to follow several topics"
            )
        };
        let Some((brokers, topic)) = split_address(source) else {
            let shown = address::masked(source);
            fail!(
                Usage,
                [
                    "{shown:?} is not kafka://HOST:PORT/TOPIC; credentials and other settings go in ",
                    option("kafka_config")
                ]
            )
        };
        let given = [settings_in_file(spec)?, spec.kafka.clone()].concat();
        let mut config = config_with(&given)?;
        config.set("bootstrap.servers", brokers);
        let settings = Self {
            topic: topic.to_owned(),
            brokers: brokers.to_owned(),
            config,
            shared_fetcher: None,
        };
        // librdkafka checks each name and value here.
        if let Err(cause) = settings.config.create_native_config() {
            return Err(settings.refused(cause));
        }
        Ok(settings)
    }

    pub fn in_group(mut self, group: &str) -> Self {
        self.config.set("group.id", group);
        self
    }

    pub fn is_pattern(&self) -> bool {
        self.topic.contains('*')
    }

    pub fn with_shared_fetcher(mut self) -> Result<Self> {
        /// Any number of partitions have queues, each of this share of the usual room.
        const QUEUES: usize = 8;
        let client = self
            .clone()
            .for_queues(QUEUES)
            .client(&[], DefaultConsumerContext)?;
        self.shared_fetcher = Some(SharedFetcher {
            client: Arc::new(client),
            assigned: Arc::default(),
            questions: Arc::new(Semaphore::new(4)),
        });
        Ok(self)
    }

    /// For one of a pattern's topics.
    pub fn for_topic(&self, topic: &str) -> Self {
        let mut settings = Self {
            topic: topic.to_owned(),
            ..self.clone()
        };
        if let Some(reader) = &mut settings.shared_fetcher {
            reader.assigned = Arc::default();
        }
        settings
    }

    pub async fn turn_to_ask(&self) -> Option<OwnedSemaphorePermit> {
        self.shared_fetcher
            .as_ref()?
            .questions
            .clone()
            .acquire_owned()
            .await
            .ok()
    }

    pub fn group(&self) -> Option<&str> {
        self.config.get("group.id")
    }

    /// For a client whose partitions each have a queue, and so share the room of one.
    pub fn for_queues(mut self, queues: usize) -> Self {
        let whole = |setting| self.config.get(setting)?.parse::<u64>().ok();
        let share = |setting, least: u64| {
            whole(setting).map_or(least, |whole| (whole / queues as u64).max(least.min(whole)))
        };
        let kilobytes = share("queued.max.messages.kbytes", 64);
        let messages = share("queued.min.messages", 1000);
        self.config
            .set("queued.max.messages.kbytes", kilobytes.to_string())
            .set("queued.min.messages", messages.to_string())
            .set(
                "max.partition.fetch.bytes",
                (kilobytes.min(1 << 16) << 10).to_string(),
            )
            // A partition whose queue is full is left out of a fetch, and must wait until that has
            // ended.
            .set("fetch.wait.max.ms", "10");
        self
    }

    pub fn client<C: ConsumerContext>(
        &self,
        changes: &[(&str, &str)],
        context: C,
    ) -> Result<BaseConsumer<C>> {
        let mut config = self.config.clone();
        for (name, value) in changes {
            config.set(*name, *value);
        }
        config
            .create_with_context(context)
            .map_err(|cause| self.refused(cause))
    }

    fn refused(&self, cause: KafkaError) -> Error {
        let reason = if let KafkaError::ClientConfig(_, reason, ..) = cause {
            reason
        } else {
            cause.to_string()
        };
        error!(Usage, "the Kafka settings: {}", self.scrubbed(&reason))
    }

    fn scrubbed(&self, message: &str) -> String {
        let secrets = self
            .config
            .config_map()
            .into_iter()
            .filter(|(name, value)| is_secret(name) && !value.is_empty());
        secrets.fold(message.to_owned(), |message, (_, secret)| {
            message.replace(secret, "***")
        })
    }

    pub fn unavailable(&self, reason: impl std::fmt::Display) -> Error {
        error!(
            SourceUnavailable,
            "Kafka at {}, topic {}: {}",
            self.brokers,
            self.topic,
            self.scrubbed(&reason.to_string())
        )
    }

    pub fn no_offset(&self, partition: i32) -> Error {
        self.unavailable(format!("partition {partition} gives no offset"))
    }

    /// For what librdkafka would wait for without end.
    pub fn awaited(&self, what: &str) -> Awaited {
        let Self { brokers, topic, .. } = self;
        Awaited::answer(format!("{what} from Kafka at {brokers}, topic {topic}"))
    }

    /// An error, if it is one that waiting does not cure. librdkafka gives a refused sign-in and a
    /// connection that was lost during one the same code, so only its words tell them apart. The
    /// same goes for a handshake.
    pub fn lasting(&self, code: RDKafkaErrorCode, reason: &str) -> Option<Error> {
        use RDKafkaErrorCode::*;
        let lasts = match code {
            Authentication => !["Disconnected", "transport failure", "imed out"]
                .iter()
                .any(|words| reason.contains(words)),
            SSL => reason.contains("certificate verify failed"),
            TopicAuthorizationFailed
            | GroupAuthorizationFailed
            | InvalidSessionTimeout
            | InconsistentGroupProtocol
            | Fatal => true,
            _ => false,
        };
        lasts.then(|| {
            error!(
                Denied,
                [
                    self.unavailable(reason),
                    "; check the ",
                    option("kafka"),
                    " settings and the account's rights"
                ]
            )
        })
    }
}
