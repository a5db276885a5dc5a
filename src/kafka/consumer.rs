//! A consumer as the command, the service and the library start it: a topic, and the loop that
//! follows it.

use std::sync::{Arc, Mutex, PoisonError};

use tokio_util::sync::CancellationToken;

use super::{client::KafkaSettings, options::ConsumerOptions, source::TopicSource};
use crate::{
    blocking,
    engine::{Engine, until},
    error::Result,
    follow::{FollowOptions, Follower, OnNotice, SharedStatus},
    phrase::Spelling,
    spec::{ConsumeSpec, ConsumerStatus, Report},
};

pub(crate) struct Consumer {
    engine: Engine,
    options: FollowOptions,
    source: TopicSource,
    pub on_notice: OnNotice,
    pub status: SharedStatus,
}

impl Consumer {
    /// Checks the options, and reads the files that they name. It connects to nothing yet.
    pub fn new(name: &str, engine: Engine, spec: ConsumeSpec) -> Result<Self> {
        spec.check()?;
        let settings = KafkaSettings::new(&spec)?;
        let options = ConsumerOptions::new(spec, &settings, &engine.store)?;
        let status = Arc::new(Mutex::new(ConsumerStatus {
            name: name.to_owned(),
            table: options.table.plain(),
            topic: settings.topic.clone(),
            ..ConsumerStatus::default()
        }));
        Ok(Self {
            engine,
            options: options.for_loop(name),
            source: TopicSource::new(options, settings, status.clone())?,
            on_notice: Box::new(|notice| tracing::warn!(notice)),
            status,
        })
    }

    /// Runs until it is stopped, has caught up under `until_end`, or meets what waiting does not
    /// cure.
    pub async fn run(mut self, stop: CancellationToken) -> Result<Report> {
        let follower = Follower::new(self.engine, self.options, self.on_notice, self.status);
        follower.run(&mut self.source, &stop).await
    }

    /// Runs beside a service, which goes on if the consumer fails. The lag is then still measured,
    /// since it grows.
    pub async fn serve(mut self, stop: CancellationToken) {
        self.options.spelling = Spelling::Keys;
        let follower = Follower::new(
            self.engine,
            self.options,
            self.on_notice,
            self.status.clone(),
        );
        let Err(cause) = follower.run(&mut self.source, &stop).await else {
            return;
        };
        tracing::error!(error = %cause.spelt(Spelling::Keys), "the consumer has stopped");
        self.status
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .has_stopped = true;
        stop.run_until_cancelled(self.source.observe_lag()).await;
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
