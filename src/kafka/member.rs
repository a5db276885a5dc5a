//! A consumer's place in its group, and what it asks the brokers.

use std::{
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use futures::future::BoxFuture;
use rdkafka::{
    ClientContext, Offset, TopicPartitionList,
    consumer::{BaseConsumer, CommitMode, Consumer, ConsumerContext, Rebalance},
    error::{KafkaError, KafkaResult, RDKafkaErrorCode},
};
use tokio::sync::{oneshot, watch};

use super::{
    client::{KafkaSettings, REQUEST_TIMEOUT},
    offsets::{ByPartition, CommittedOffsets, LastReads, offset_list, offsets_in, partition_list},
    topic_id,
};
use crate::{
    blocking,
    error::{Error, Result, error},
    spec::Start,
};

/// Leaving spares the other members a session's timeout, and is not worth waiting for a broker that
/// is down.
pub(super) const LEAVE_TIMEOUT: Duration = Duration::from_secs(3);

type MemberClient = BaseConsumer<MemberContext>;

enum MemberState {
    Rebalancing,
    /// The member's partitions, which may be none, each with its topic.
    Assigned(Vec<(String, i32)>),
    /// The brokers have refused it for good.
    Refused(Error),
}

/// What librdkafka's callbacks write to.
struct MemberContext {
    settings: KafkaSettings,
    state: watch::Sender<MemberState>,
    /// librdkafka's last complaint, which says more than a timeout.
    complaint: Mutex<String>,
}

impl MemberContext {
    fn complaint(&self) -> MutexGuard<'_, String> {
        self.complaint
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
    }

    fn explain(&self, cause: &KafkaError, settings: &KafkaSettings) -> Error {
        let complaint = std::mem::take(&mut *self.complaint());
        let code = code_of(cause);
        match settings.lasting(code, &code.to_string()) {
            Some(lasting) => lasting,
            None if complaint.is_empty() => settings.unavailable(code),
            None => settings.unavailable(complaint),
        }
    }

    /// Ends only if the brokers refuse the member for good.
    async fn refusal(&self) -> Error {
        let mut state = self.state.subscribe();
        loop {
            if let MemberState::Refused(cause) = &*state.borrow_and_update() {
                return cause.clone();
            }
            // The sender is in `self`, so the channel cannot close.
            state.changed().await.ok();
        }
    }
}

fn code_of(cause: &KafkaError) -> RDKafkaErrorCode {
    cause
        .rdkafka_error_code()
        .unwrap_or(RDKafkaErrorCode::Unknown)
}

impl ClientContext for MemberContext {
    fn error(&self, error: KafkaError, reason: &str) {
        let code = code_of(&error);
        if let Some(lasting) = self.settings.lasting(code, reason) {
            self.state.send_replace(MemberState::Refused(lasting));
        } else if code != RDKafkaErrorCode::AllBrokersDown {
            reason.clone_into(&mut self.complaint());
        }
    }
}

impl ConsumerContext for MemberContext {
    fn post_rebalance(&self, consumer: &MemberClient, rebalance: &Rebalance) {
        let assignment = consumer.assignment().unwrap_or_default();
        consumer.pause(&assignment).ok();
        let elements = assignment.elements();
        let partitions = Vec::from_iter(
            elements
                .iter()
                .map(|element| (element.topic().to_owned(), element.partition())),
        );
        let is_settled = matches!(rebalance, Rebalance::Assign(_)) || !partitions.is_empty();
        self.state.send_modify(|state| match state {
            MemberState::Refused(_) => {}
            _ if is_settled => *state = MemberState::Assigned(partitions),
            _ => *state = MemberState::Rebalancing,
        });
    }
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Topic {
    /// A hash of the cluster's id and the topic's. It is stored, so it must not change between
    /// releases.
    pub id: i64,
    pub partitions: i32,
}

/// What the group has given a member.
pub(super) struct GroupAssignment {
    pub partitions: Vec<i32>,
    /// Ends at the next rebalance, or when the member is refused.
    pub revoked: BoxFuture<'static, ()>,
}

/// Closes once a member has left its group.
pub(super) type Departure = oneshot::Receiver<()>;

/// The member leaves the group when its last clone is dropped.
#[derive(Clone)]
pub(super) struct KafkaMember {
    client: Arc<MemberClient>,
    /// They name the topic that is asked about.
    settings: Arc<KafkaSettings>,
}

impl KafkaMember {
    pub fn join(settings: &KafkaSettings) -> Result<(Self, Departure)> {
        let (member, departure) = Self::start(settings)?;
        member.subscribe(&[&settings.topic])?;
        Ok((member, departure))
    }

    /// These take the place of any earlier topics.
    pub fn subscribe(&self, topics: &[&str]) -> Result<()> {
        let subscribed = self.client.subscribe(topics);
        subscribed.map_err(|cause| self.settings.unavailable(cause))
    }

    /// The same member, for another of its topics.
    pub fn for_topic(&self, settings: KafkaSettings) -> Self {
        Self {
            client: self.client.clone(),
            settings: Arc::new(settings),
        }
    }

    /// A client that only asks, and takes no partitions from the group.
    pub fn observe(settings: &KafkaSettings) -> Result<Self> {
        let (observer, _) = Self::start(settings)?;
        Ok(observer)
    }

    /// It is in no group until it subscribes.
    pub fn start(settings: &KafkaSettings) -> Result<(Self, Departure)> {
        let context = MemberContext {
            settings: settings.clone(),
            state: watch::Sender::new(MemberState::Rebalancing),
            complaint: Mutex::default(),
        };
        // The member reads no message, so where it would start is of no account.
        let changes = [
            ("auto.offset.reset", "latest"),
            ("enable.partition.eof", "false"),
        ];
        let client = Arc::new(settings.client(&changes, context)?);
        let polled = client.clone();
        let (leaving, departure) = oneshot::channel();
        let poll = move || {
            poll_until_unused(polled);
            drop(leaving);
        };
        std::thread::Builder::new()
            .name("kafka-member".to_owned())
            .spawn(poll)
            .map_err(Error::internal)?;
        let settings = Arc::new(settings.clone());
        Ok((Self { client, settings }, departure))
    }

    fn settings(&self) -> &KafkaSettings {
        &self.settings
    }

    /// Waits until the group has given the member its partitions.
    pub async fn assignment(&self) -> Result<GroupAssignment> {
        let mut state = self.client.context().state.subscribe();
        let settled = async {
            loop {
                match &*state.borrow_and_update() {
                    MemberState::Rebalancing => {}
                    MemberState::Assigned(all) => {
                        let own = all
                            .iter()
                            .filter(|(topic, _)| *topic == self.settings.topic);
                        return Ok(own.map(|(_, partition)| *partition).collect());
                    }
                    MemberState::Refused(cause) => return Err(cause.clone()),
                }
                state.changed().await.map_err(Error::internal)?;
            }
        };
        let group = self.settings().group().unwrap_or_default();
        let awaited = format!("its share of the partitions in group {group}");
        let partitions = self.settings().awaited(&awaited).bound(settled).await?;
        let revoked = Box::pin(async move {
            state.changed().await.ok();
        });
        Ok(GroupAssignment {
            partitions,
            revoked,
        })
    }

    /// Runs one of librdkafka's blocking calls, which gets the topic's name.
    async fn ask<T: Send + 'static>(
        &self,
        question: impl FnOnce(&MemberClient, &str) -> KafkaResult<T> + Send + 'static,
    ) -> Result<T> {
        let _turn = self.settings.turn_to_ask().await;
        let Self { client, settings } = self.clone();
        let asking = blocking::run(move || Ok(question(&client, &settings.topic)));
        let context = self.client.context();
        tokio::select! {
            answer = asking => answer?.map_err(|cause| context.explain(&cause, &self.settings)),
            cause = context.refusal() => Err(cause),
        }
    }

    pub async fn topic_names(&self) -> Result<Vec<String>> {
        let list = |client: &MemberClient, _: &str| {
            let known = client.fetch_metadata(None, REQUEST_TIMEOUT)?;
            Ok(known
                .topics()
                .iter()
                .map(|topic| topic.name().to_owned())
                .collect())
        };
        self.ask(list).await
    }

    /// Fails with `NotFound` if the topic does not exist.
    pub async fn topic(&self) -> Result<Topic> {
        let KafkaSettings { brokers, topic, .. } = self.settings();
        let described = self.ask(describe_topic).await?;
        described.ok_or_else(|| error!(NotFound, "Kafka at {brokers} has no topic {topic}"))
    }

    /// The offset at which each partition would start. The latest is that of the first open
    /// transaction, if there is one.
    pub async fn offsets(&self, partitions: &[i32], at: Start) -> Result<ByPartition> {
        if partitions.is_empty() {
            return Ok(ByPartition::new());
        }
        let mut offsets = ByPartition::new();
        let time = match at {
            Start::Earliest => Offset::Beginning,
            Start::Latest => Offset::End,
            Start::Time(time) => {
                // A partition with no message since the time starts at its end, as that was before
                // the question.
                offsets = Box::pin(self.offsets(partitions, Start::Latest)).await?;
                Offset::Offset(time.timestamp_millis().max(0))
            }
        };
        let asked = self.list(partitions, time)?;
        let answer = self
            .ask(move |client, _| offsets_in(&client.offsets_for_times(asked, REQUEST_TIMEOUT)?));
        offsets.extend(answer.await?);
        match partitions.iter().find(|at| !offsets.contains_key(at)) {
            Some(partition) => Err(self.settings().no_offset(*partition)),
            None => Ok(offsets),
        }
    }

    /// The group's own offsets, where it has any.
    pub async fn committed(&self, partitions: &[i32]) -> Result<CommittedOffsets> {
        let asked = self.list(partitions, Offset::Invalid)?;
        let answer = self.ask(move |client, _| {
            let committed = client.committed_offsets(asked, REQUEST_TIMEOUT)?;
            let mut last_read = LastReads::new();
            for element in committed.elements() {
                if let Ok(last) = serde_json::from_str(element.metadata()) {
                    last_read.insert(element.partition(), last);
                }
            }
            let next = offsets_in(&committed)?;
            Ok(CommittedOffsets { next, last_read })
        });
        answer.await
    }

    /// Commits offsets that are kept nowhere else, and waits for the answer.
    pub async fn commit(&self, offsets: &ByPartition, last_read: &LastReads) -> Result<()> {
        let awaited = self.settings().awaited("the answer to a commit of offsets");
        awaited
            .bound(self.send_offsets(offsets, last_read, CommitMode::Sync))
            .await
    }

    /// Tells the group of offsets that the store has, so that Kafka's tools show the lag. A failure
    /// does no harm.
    pub async fn publish(&self, offsets: &ByPartition, last_read: &LastReads) {
        self.send_offsets(offsets, last_read, CommitMode::Async)
            .await
            .ok();
    }

    async fn send_offsets(
        &self,
        offsets: &ByPartition,
        last_read: &LastReads,
        mode: CommitMode,
    ) -> Result<()> {
        if offsets.is_empty() {
            return Ok(());
        }
        let list = offset_list(&self.settings().topic, offsets)?;
        for mut element in list.elements() {
            if let Some(last) = last_read.get(&element.partition()) {
                element.set_metadata(serde_json::to_string(last).map_err(Error::internal)?);
            }
        }
        self.ask(move |client, _| client.commit(&list, mode)).await
    }

    fn list(&self, partitions: &[i32], offset: Offset) -> Result<TopicPartitionList> {
        let elements = partitions.iter().map(|partition| (*partition, offset));
        partition_list(&self.settings().topic, elements)
    }
}

/// Serves librdkafka's callbacks until no [`KafkaMember`] has the client, and then closes it.
fn poll_until_unused(client: Arc<MemberClient>) {
    while Arc::strong_count(&client) > 1 {
        client.poll(Duration::from_millis(20));
    }
    // Dropping the client would close it too, but would look only every 100 ms whether that is
    // done.
    if client.close_queue().is_ok() {
        while !client.closed() {
            client.poll(Duration::from_millis(2));
        }
    }
}

/// None if the topic does not exist.
fn describe_topic(client: &MemberClient, name: &str) -> KafkaResult<Option<Topic>> {
    // The request would otherwise go to the controller, which not every cluster names.
    let known = client.fetch_metadata(Some(name), REQUEST_TIMEOUT)?;
    let leaders = known
        .topics()
        .iter()
        .flat_map(|topic| topic.partitions())
        .map(|partition| partition.leader());
    let broker = leaders
        .chain(known.brokers().iter().map(|broker| broker.id()))
        .find(|broker| *broker >= 0)
        .unwrap_or_default();
    let described = match topic_id::describe(client.client(), name, broker, REQUEST_TIMEOUT) {
        Err(RDKafkaErrorCode::UnknownTopicOrPartition) => return Ok(None),
        described => described.map_err(KafkaError::MetadataFetch)?,
    };
    // Only a broker that has no topic ids needs the cluster's to tell topics apart.
    let cluster = if described.id == [0, 0] {
        let timed_out = KafkaError::MetadataFetch(RDKafkaErrorCode::OperationTimedOut);
        client
            .client()
            .fetch_cluster_id(REQUEST_TIMEOUT)
            .ok_or(timed_out)?
    } else {
        String::new()
    };
    let [high, low] = described.id;
    let hash = blake3::hash(format!("{cluster} {high} {low}").as_bytes());
    let first_bytes = hash.as_bytes().first_chunk().copied().unwrap_or_default();
    Ok(Some(Topic {
        id: i64::from_be_bytes(first_bytes) & i64::MAX,
        partitions: described.partitions as i32,
    }))
}
