//! A consumer as the command, the service and the library start it: a topic, and the loop that
//! follows it.

use std::sync::{Arc, Mutex};

use tokio_util::sync::CancellationToken;

use super::{
    client::KafkaSettings, options::ConsumerOptions, pattern::TopicPattern, source::TopicSource,
};
use crate::{
    blocking,
    engine::{Engine, until},
    error::{Result, fail},
    follow::{FollowOptions, Follower, OnNotice, SharedStatus, lock_status},
    phrase::{Spelling, option},
    spec::{ConsumeSpec, ConsumerStatus, Report, Start},
};

enum ConsumedTopics {
    One(Box<TopicSource>),
    Matching(Box<(ConsumeSpec, KafkaSettings)>),
}

pub(crate) struct Consumer {
    engine: Engine,
    options: FollowOptions,
    topics: ConsumedTopics,
    pub on_notice: OnNotice,
    pub status: SharedStatus,
}

impl Consumer {
    /// Checks the options, and reads the files that they name. It connects to nothing yet.
    pub fn new(name: &str, engine: Engine, spec: ConsumeSpec) -> Result<Self> {
        let spec = spec.with_envelope_defaults();
        spec.check()?;
        let settings = KafkaSettings::new(&spec)?;
        if settings.is_pattern()
            && spec
                .import
                .table
                .as_ref()
                .is_some_and(|table| !table.contains('*'))
        {
            fail!(
                Usage,
                [
                    "each topic of a pattern has its own table, so ",
                    option("table"),
                    " needs a *, as in raw_*"
                ]
            );
        }
        if settings.is_pattern() && spec.from == Start::Latest {
            fail!(
                Usage,
                [
                    option("from").set_to("latest"),
                    " would skip the first messages of each topic that joins the pattern later; give a time instead"
                ]
            );
        }
        let options = ConsumerOptions::new(spec.clone(), &settings, &engine.store)?;
        let status = Arc::new(Mutex::new(ConsumerStatus {
            name: name.to_owned(),
            table: options.table.plain(),
            topic: settings.topic.clone(),
            ..ConsumerStatus::default()
        }));
        Ok(Self {
            engine,
            options: options.for_loop(name),
            topics: if settings.is_pattern() {
                ConsumedTopics::Matching(Box::new((spec, settings)))
            } else {
                ConsumedTopics::One(Box::new(TopicSource::new(
                    options,
                    settings,
                    status.clone(),
                )?))
            },
            on_notice: Box::new(|notice| tracing::warn!(notice)),
            status,
        })
    }

    /// Runs until it is stopped, has caught up under `until_end`, or meets what waiting does not
    /// cure.
    pub async fn run(self, stop: CancellationToken) -> Result<Report> {
        self.follow(&stop).await.0
    }

    /// With the source of a consumer that has one topic.
    async fn follow(self, stop: &CancellationToken) -> (Result<Report>, Option<Box<TopicSource>>) {
        match self.topics {
            ConsumedTopics::One(mut source) => {
                let follower =
                    Follower::new(self.engine, self.options, self.on_notice, self.status);
                (follower.run(&mut *source, stop).await, Some(source))
            }
            ConsumedTopics::Matching(given) => {
                let (spec, settings) = *given;
                let pattern = TopicPattern {
                    name: self.options.name,
                    engine: self.engine,
                    spec,
                    settings,
                    on_notice: Arc::new(self.on_notice),
                    status: self.status,
                    spelling: self.options.spelling,
                };
                (pattern.run(stop).await, None)
            }
        }
    }

    /// Runs beside a service, which goes on if the consumer fails. The lag is then still measured,
    /// since it grows.
    pub async fn serve(mut self, stop: CancellationToken) {
        self.options.spelling = Spelling::Keys;
        let status = self.status.clone();
        let (Err(cause), source) = self.follow(&stop).await else {
            return;
        };
        tracing::error!(error = %cause.spelt(Spelling::Keys), "the consumer has stopped");
        lock_status(&status).has_stopped = true;
        if let Some(source) = source {
            stop.run_until_cancelled(source.observe_lag()).await;
        }
    }
}

impl Engine {
    /// Follows a Kafka topic into a table until `stop` ends, or until it has caught up if the spec
    /// says so.
    ///
    /// Notices and retries are logged as they come. The report sums up all batches.
    pub async fn consume(
        &self,
        spec: ConsumeSpec,
        stop: impl Future<Output = ()>,
    ) -> Result<Report> {
        let engine = self.clone();
        let consumer = blocking::run(move || Consumer::new("", engine, spec)).await?;
        until(stop, |stopping| consumer.run(stopping)).await
    }
}
