//! The topics that match a pattern, each followed into its own table.
//!
//! Each topic has its own loop and checkpoint, as if it had a consumer to itself. They share the
//! group's member, the client that fetches, the store's connections and the memory for batches.

use std::{collections::HashMap, sync::Arc, time::Duration};

use futures::{StreamExt, future::BoxFuture, stream::FuturesUnordered};
use tokio_util::sync::CancellationToken;

use super::{
    client::KafkaSettings,
    member::{Departure, KafkaMember, LEAVE_TIMEOUT},
    options::ConsumerOptions,
    source::TopicSource,
};
use crate::{
    blocking,
    engine::Engine,
    error::{Error, Result, fail},
    follow::{FollowOptions, Follower, OnNotice, SharedStatus, lock_status},
    phrase::{Spelling, option},
    retry::Backoff,
    spec::{ConsumeSpec, Report, Status},
    waiting::Wait,
};

/// How often new topics are looked for, and the topics' statuses are summed up.
const LOOK_INTERVAL: Duration = Duration::from_secs(2);

pub(super) struct TopicPattern {
    pub name: String,
    pub engine: Engine,
    pub spec: ConsumeSpec,
    /// Its topic is the pattern.
    pub settings: KafkaSettings,
    pub on_notice: Arc<OnNotice>,
    pub status: SharedStatus,
    pub spelling: Spelling,
}

/// The topics that are being followed.
#[derive(Default)]
struct FollowedTopics {
    statuses: Vec<(String, SharedStatus)>,
    /// By their tables' names in lower case.
    topic_of_table: HashMap<String, String>,
    runs: FuturesUnordered<BoxFuture<'static, Result<Report>>>,
}

/// The `*` in the table's name stands for what the pattern's own do, from its first to its last.
fn table_for(template: &str, pattern: &str, topic: &str) -> String {
    let start = pattern.find('*').unwrap_or(0);
    let tail = pattern
        .rfind('*')
        .map_or(0, |last| pattern.len() - last - 1);
    let own = topic
        .get(start..topic.len().saturating_sub(tail))
        .unwrap_or(topic);
    template.replace('*', &own.replace('.', "_"))
}

impl TopicPattern {
    pub async fn run(mut self, stop: &CancellationToken) -> Result<Report> {
        let Some(joined) = stop.run_until_cancelled(self.join()).await else {
            return Ok(Report {
                status: Status::Skipped,
                ..Report::default()
            });
        };
        let (member, departure) = joined?;
        // One topic's failure stops all, so that it does not go unnoticed.
        let stop = stop.child_token();
        let mut topics = FollowedTopics::default();
        let mut report = Report {
            status: Status::Skipped,
            ..Report::default()
        };
        let mut outcome = Ok(());
        let mut outage = None;
        loop {
            let looks =
                !stop.is_cancelled() && (topics.statuses.is_empty() || !self.spec.until_end);
            if topics.runs.is_empty() && !looks {
                break;
            }
            let is_first = topics.statuses.is_empty() && outage.is_none();
            let look = async {
                if !is_first {
                    tokio::time::sleep(LOOK_INTERVAL).await;
                }
                if looks {
                    member.topic_names().await.map(Some)
                } else {
                    Ok(None)
                }
            };
            let step = tokio::select! {
                Some(ended) = topics.runs.next() => ended.map(|of_topic| add_report(&mut report, of_topic)),
                () = stop.cancelled(), if looks => Ok(()),
                found = look => self.take_up(found, &mut topics, &member, &mut outage, &stop).await,
            };
            if let Err(cause) = step {
                outcome = outcome.and(Err(cause));
                stop.cancel();
            }
            self.sum_up(&topics);
        }
        drop((topics, member));
        tokio::time::timeout(LEAVE_TIMEOUT, departure).await.ok();
        lock_status(&self.status).error = outcome
            .as_ref()
            .err()
            .map(|cause| cause.spelt(self.spelling));
        outcome.map(|()| report)
    }

    /// The default group's name is derived, and must not change between releases.
    async fn join(&mut self) -> Result<(KafkaMember, Departure)> {
        if self.spec.group.is_none() {
            let identity = || async { self.engine.store.connect().await?.identity().await };
            let waits = |cause: &Error| cause.kind().is_retryable() && !self.spec.until_end;
            let identity = Backoff::for_outage().retry(identity, waits).await?;
            let place = format!(
                "{identity} {}",
                self.spec.import.table.as_deref().unwrap_or_default()
            );
            let hash = blake3::hash(place.as_bytes()).to_hex();
            self.spec.group = Some(format!(
                "weirgate-{}-{}",
                self.settings.topic.replace('*', "_"),
                &hash[..12]
            ));
        }
        let group = self.spec.group.as_deref().unwrap_or_default();
        self.settings = self
            .settings
            .clone()
            .in_group(group)
            .with_shared_fetcher()?;
        KafkaMember::start(&self.settings)
    }

    /// Starts a loop for each topic that is new. `found` is none if no one has looked.
    async fn take_up(
        &self,
        found: Result<Option<Vec<String>>>,
        topics: &mut FollowedTopics,
        member: &KafkaMember,
        outage: &mut Option<Wait>,
        stop: &CancellationToken,
    ) -> Result<()> {
        let KafkaSettings {
            topic: pattern,
            brokers,
            ..
        } = &self.settings;
        let mut names = match found {
            Ok(None) => return Ok(()),
            Ok(Some(names)) => names,
            // The topics' own loops tell of an outage.
            Err(cause) if cause.kind().is_retryable() && !topics.statuses.is_empty() => {
                return Ok(());
            }
            Err(cause) if cause.kind().is_retryable() => {
                lock_status(&self.status).error = Some(cause.spelt(self.spelling));
                let waited = outage
                    .get_or_insert_with(Wait::begin)
                    .go_on(&self.settings.awaited("its topics"));
                return waited.or_else(|limit| {
                    if self.spec.until_end {
                        Err(cause.noting(limit))
                    } else {
                        Ok(())
                    }
                });
            }
            Err(cause) => return Err(cause),
        };
        let matcher = glob::Pattern::new(pattern).map_err(Error::internal)?;
        let is_followed = |name: &String| topics.statuses.iter().any(|(own, _)| own == name);
        // Kafka's own topics begin so, and Debezium's heartbeats do.
        names.retain(|name| matcher.matches(name) && !name.starts_with("__") && !is_followed(name));
        names.sort();
        if names.is_empty() && topics.statuses.is_empty() {
            if self.spec.until_end {
                fail!(
                    NotFound,
                    "Kafka at {brokers} has no topic that matches {pattern}; check the pattern"
                );
            }
            if outage.replace(Wait::begin()).is_none() {
                (self.on_notice)(&format!("waiting for a topic that matches {pattern}"));
            }
        }
        let all = topics.statuses.len() + names.len();
        let mut runs = Vec::new();
        for topic in names {
            runs.push(self.follow(topic, all, topics, member, stop).await?);
        }
        if !runs.is_empty() {
            member.subscribe(&Vec::from_iter(
                topics.statuses.iter().map(|(topic, _)| topic.as_str()),
            ))?;
            topics.runs.extend(runs);
        }
        Ok(())
    }

    /// The run of one among `all` topics. It begins when it is awaited.
    async fn follow(
        &self,
        topic: String,
        all: usize,
        topics: &mut FollowedTopics,
        member: &KafkaMember,
        stop: &CancellationToken,
    ) -> Result<BoxFuture<'static, Result<Report>>> {
        let mut spec = self.spec.clone();
        let template = spec.import.table.take();
        spec.import.table =
            template.map(|template| table_for(&template, &self.settings.topic, &topic));
        let settings = self.settings.for_topic(&topic);
        let (store, own_settings) = (self.engine.store.clone(), settings.clone());
        let mut options =
            blocking::run(move || ConsumerOptions::new(spec, &own_settings, &store)).await?;
        options.topics = all;
        let table = options.table.plain();
        if let Some(other) = topics
            .topic_of_table
            .insert(table.to_lowercase(), topic.clone())
        {
            let remedy = option("table").set_to("'*'");
            fail!(
                Usage,
                [
                    "topics {other} and {topic} would both go to table {table}; ",
                    remedy,
                    " names each by more of its topic"
                ]
            );
        }
        let status = SharedStatus::default();
        {
            let (mut own, whole) = (lock_status(&status), lock_status(&self.status));
            (own.name, own.topic, own.excused) =
                (self.name.clone(), topic.clone(), whole.excused.clone());
        }
        let for_loop = FollowOptions {
            spelling: self.spelling,
            ..options.for_loop(&self.name)
        };
        let mut source = TopicSource::new(options, settings.clone(), status.clone())?;
        source.shared_member = Some(member.for_topic(settings));
        let on_notice = self.on_notice.clone();
        let follower = Follower::new(
            self.engine.clone(),
            for_loop,
            Box::new(move |notice| on_notice(notice)),
            status.clone(),
        );
        topics.statuses.push((topic, status));
        let stop = stop.clone();
        Ok(Box::pin(
            async move { follower.run(&mut source, &stop).await },
        ))
    }

    fn sum_up(&self, topics: &FollowedTopics) {
        if topics.statuses.is_empty() {
            return;
        }
        let mut whole = lock_status(&self.status);
        (whole.partitions, whole.error) = (Vec::new(), None);
        for (_, status) in &topics.statuses {
            let mut own = lock_status(status);
            whole.partitions.extend(own.partitions.iter().cloned());
            whole.new_rows += std::mem::take(&mut own.new_rows);
            whole.error = whole.error.take().or(own.error.clone());
        }
    }
}

fn add_report(all: &mut Report, mut of_topic: Report) {
    if of_topic.status == Status::Committed {
        (all.status, all.job) = (of_topic.status, of_topic.job.clone());
    }
    all.tombstones += of_topic.tombstones;
    all.partitions.append(&mut of_topic.partitions);
    all.add(of_topic);
}
