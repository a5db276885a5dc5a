//! A topic as a [`Follow`]: each partition is a part, and the group's assignment is the claim.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use tokio_util::task::AbortOnDropHandle;

use super::{
    batch::MessageBatch,
    client::KafkaSettings,
    debezium::KnownColumns,
    decoder::MessageDecoder,
    fitting::fit_to_table,
    group::group_name,
    lag::watch_lag,
    member::{Departure, KafkaMember, LEAVE_TIMEOUT, Topic},
    offsets::{ByPartition, CommittedOffsets, ReadPositions},
    options::{ConsumerOptions, check_apart},
    resume::{ResumeMemory, Resuming},
    schedule::ScheduledReader,
    stretch::OpenBatch,
    truncation::check_new_leaders,
};
use crate::{
    error::{Error, ErrorKind, Result, fail},
    follow::{
        CheckpointOutcome, ClaimedCheckpoint, Follow, FollowContext, SharedStatus, SourceClaim,
        StoredCheckpoint, Stretch, StretchRefusal,
    },
    phrase::{option, phrase},
    schema::TableName,
    spec::Start,
    store::CheckpointName,
};

/// The partitions' ends only give the report its lag, so a batch does not wait long for them.
const ENDS_TIMEOUT: Duration = Duration::from_secs(1);

pub(super) struct TopicSource {
    options: ConsumerOptions,
    settings: KafkaSettings,
    status: SharedStatus,
    decoder: MessageDecoder,
    /// None until the first claim joins the group.
    membership: Option<Membership>,
    /// For a topic of a pattern, whose member has joined for all.
    pub shared_member: Option<KafkaMember>,
    /// The topic's id at the last claim. A topic that is created anew has another.
    topic_id: i64,
    remembered: ResumeMemory,
    /// The table has run out of columns for the messages' fields, so each stretch is fitted to it.
    overflows: bool,
}

struct Membership {
    member: KafkaMember,
    /// None if the member is shared.
    departure: Option<Departure>,
    lag_watcher: AbortOnDropHandle<()>,
}

pub(super) struct TopicReader {
    member: KafkaMember,
    table: TableName,
    partitions: usize,
    positions: ReadPositions,
    batches: ScheduledReader,
    /// Whether an empty batch has yet to store the offsets at which the partitions start.
    owes_start: bool,
    /// The batch that the last stretch was cut from.
    open: Option<OpenBatch>,
}

impl TopicReader {
    fn take_open(&mut self) -> Result<OpenBatch> {
        let open = self.open.take();
        open.ok_or_else(|| Error::internal("no batch of messages is open"))
    }
}

#[async_trait]
impl Follow for TopicSource {
    type Reader = TopicReader;

    async fn claim(&mut self, context: &FollowContext) -> Result<SourceClaim> {
        let name = self.checkpoint_name(context).await?;
        let member = self.join(&name.table, context).await?;
        // A group gives out no partitions of a topic that is missing.
        self.topic(&member).await?;
        let assignment = member.assignment().await?;
        let topic = self.topic(&member).await?;
        self.topic_id = topic.id;
        let parts = Vec::from_iter(0..topic.partitions);
        // A key's messages may be in several partitions, and only one reader can put them in order.
        // The others stand by.
        let owned = if !self.options.spec.last_message_wins() {
            assignment.partitions
        } else if assignment.partitions.contains(&0) {
            parts.clone()
        } else {
            Vec::new()
        };
        Ok(SourceClaim {
            checkpoints: vec![ClaimedCheckpoint { name, parts, owned }],
            revoked: assignment.revoked,
        })
    }

    async fn resume(
        &mut self,
        stored: &[StoredCheckpoint],
        context: &FollowContext,
    ) -> Result<TopicReader> {
        let (Some(membership), [checkpoint]) = (&self.membership, stored) else {
            return Err(Error::internal("a topic is resumed without its claim"));
        };
        let resuming = Resuming {
            options: &self.options,
            settings: &self.settings,
            member: &membership.member,
            topic_id: self.topic_id,
            checkpoint,
            context,
        };
        let positions = resuming.find_positions(&mut self.remembered).await?;
        self.decoder.start_anew();
        let limits = self.options.batch_limits(&context.store().capabilities());
        let fetch = self.options.fetch_options();
        let spec = &self.options.spec;
        Ok(TopicReader {
            member: membership.member.clone(),
            table: checkpoint.claimed.name.table.clone(),
            partitions: checkpoint.claimed.parts.len(),
            batches: ScheduledReader::start(&self.settings, positions.own(), limits, fetch)?,
            positions,
            // Where `from` or `accept_gap` has put a partition must not be decided twice.
            owes_start: spec.from != Start::Earliest || spec.accept_gap,
            open: None,
        })
    }

    async fn next(
        &mut self,
        reader: &mut TopicReader,
        context: &FollowContext,
    ) -> Result<Option<Stretch>> {
        let Some(mut batch) = self.uncut_messages(reader, context).await? else {
            return Ok(None);
        };
        if batch.decoded.has_untyped_columns {
            let topic = &self.options.topic;
            context.notice(phrase![
                "the events of topic {topic} have no schemas, so a date, a time or a decimal is stored as it is encoded unless ",
                option("type"),
                " or the table says what it is"
            ]);
        }
        let needs_table = batch.has_deletes() && context.describe(&reader.table).await?.is_none();
        if needs_table {
            batch.cut_before_deletes();
        } else {
            batch.cut_all();
        }
        self.fit(&mut batch, &reader.table, context).await?;
        self.offer(batch, reader, context).map(Some)
    }

    async fn revise(
        &mut self,
        reader: &mut TopicReader,
        refusal: StretchRefusal,
        context: &FollowContext,
    ) -> Result<Stretch> {
        let mut batch = reader.take_open()?;
        match refusal {
            StretchRefusal::BadRows(rows) => batch.mark_bad(rows),
            StretchRefusal::Limit(cause) if self.overflows => return Err(cause),
            StretchRefusal::Limit(_) => {
                self.overflows = true;
                self.fit(&mut batch, &reader.table, context).await?;
            }
        }
        self.offer(batch, reader, context)
    }

    async fn committed(
        &mut self,
        reader: &mut TopicReader,
        outcome: CheckpointOutcome,
        context: &FollowContext,
    ) -> Result<()> {
        let batch = reader.take_open()?;
        let positions = &mut reader.positions;
        positions.next.clone_from(&batch.offered.next);
        let has_moved = match outcome {
            CheckpointOutcome::Moved => true,
            CheckpointOutcome::Unmoved => false,
            CheckpointOutcome::NotKept => {
                let mut moved = positions.next.clone();
                moved.retain(|partition, next| positions.in_group.get(partition) != Some(next));
                reader.member.commit(&moved, &positions.last_read).await?;
                positions.in_group.extend(&moved);
                !moved.is_empty()
            }
        };
        if has_moved {
            let own = positions.own();
            reader.member.publish(&own, &positions.last_read).await;
            self.remembered.start = None;
        }
        let spec = &self.options.spec;
        if batch.offered.skipped_tombstones > 0
            && !spec.delete_tombstones
            && spec.envelope.is_none()
        {
            let topic = &self.options.topic;
            context.notice(phrase![
                "topic {topic} has tombstones, which are skipped; in an upsert, ",
                option("delete_tombstones"),
                " deletes their rows"
            ]);
        }
        reader.open = Some(batch);
        Ok(())
    }

    async fn close(&mut self) {
        let Some(membership) = self.membership.take() else {
            return;
        };
        drop(membership.lag_watcher);
        drop(membership.member);
        if let Some(departure) = membership.departure {
            tokio::time::timeout(LEAVE_TIMEOUT, departure).await.ok();
        }
    }
}

impl TopicSource {
    pub fn new(
        options: ConsumerOptions,
        settings: KafkaSettings,
        status: SharedStatus,
    ) -> Result<Self> {
        Ok(Self {
            decoder: MessageDecoder::new(&options.spec, options.has_binary_key)?,
            options,
            settings,
            status,
            membership: None,
            shared_member: None,
            topic_id: 0,
            remembered: ResumeMemory::default(),
            overflows: false,
        })
    }

    /// Measures the lag from outside the group, if the group's name was ever settled.
    pub async fn observe_lag(self) {
        if self.settings.group().is_some()
            && let Ok(observer) = KafkaMember::observe(&self.settings)
        {
            watch_lag(observer, self.status).await;
        }
    }

    async fn checkpoint_name(&self, context: &FollowContext) -> Result<CheckpointName> {
        let table = context.resolve(&self.options.table).await?;
        // Only the store knows whether a name with a schema and one without are the same.
        if self.options.spec.import.dead_letters.is_some() {
            check_apart(&table, &context.resolve(&self.options.letters_table).await?)?;
        }
        let source = self.options.topic.clone();
        Ok(CheckpointName { table, source })
    }

    /// Joins the group on the first call. The default group's name depends on the store, so this
    /// cannot be done earlier.
    async fn join(&mut self, table: &TableName, context: &FollowContext) -> Result<KafkaMember> {
        if let Some(membership) = &self.membership {
            return Ok(membership.member.clone());
        }
        self.options.fit_to(context.store())?;
        let group = group_name(&self.options, context.store(), table).await?;
        self.settings = self.settings.clone().in_group(&group);
        let (member, departure) = match self.shared_member.take() {
            Some(member) => (member, None),
            None => KafkaMember::join(&self.settings)
                .map(|(member, departure)| (member, Some(departure)))?,
        };
        let watching = tokio::spawn(watch_lag(member.clone(), self.status.clone()));
        self.membership = Some(Membership {
            member: member.clone(),
            departure,
            lag_watcher: AbortOnDropHandle::new(watching),
        });
        Ok(member)
    }

    async fn topic(&self, member: &KafkaMember) -> Result<Topic> {
        find_topic(member, &self.options).await
    }

    /// The open batch if it has messages left, or else the next one. None once the consumer has
    /// caught up.
    async fn uncut_messages(
        &mut self,
        reader: &mut TopicReader,
        context: &FollowContext,
    ) -> Result<Option<OpenBatch>> {
        let mut progress = Vec::new();
        if let Some(mut batch) = reader.open.take() {
            if !batch.is_used_up() {
                batch.decode_more(&mut self.decoder).await?;
                return Ok(Some(batch));
            }
            // The batch is dropped here, before the next is taken, so that only two are ever held.
            progress = batch.offered.progress;
        }
        let messages = if std::mem::take(&mut reader.owes_start) {
            Some(MessageBatch::default())
        } else {
            let own = reader.positions.own();
            reader.batches.next(own, &progress).await?
        };
        if self.options.spec.envelope.is_some()
            && messages.as_ref().is_some_and(|batch| batch.len() > 0)
        {
            self.decoder.known_columns = Some(KnownColumns {
                intent: self.options.intent.clone(),
                stored: context.describe(&reader.table).await?.map(Arc::new),
                time_unit: self.options.spec.time_unit,
                has_several_partitions: reader.partitions > 1,
            });
        }
        match messages {
            Some(messages) => self.open(Arc::new(messages), reader).await.map(Some),
            None => Ok(None),
        }
    }

    /// Decodes a batch, and checks that its messages continue those that are stored.
    async fn open(
        &mut self,
        messages: Arc<MessageBatch>,
        reader: &mut TopicReader,
    ) -> Result<OpenBatch> {
        let positions = &mut reader.positions;
        let ends = reader.member.offsets(&positions.assigned, Start::Latest);
        let (topic, decoded, ends) = tokio::join!(
            find_topic(&reader.member, &self.options),
            OpenBatch::decode(messages.clone(), &mut self.decoder),
            tokio::time::timeout(ENDS_TIMEOUT, ends),
        );
        // The id is asked for after the fetch. If it is unchanged, the messages are from the topic
        // that the stored offsets count in.
        let topic = topic?;
        if topic.id != positions.topic_id {
            fail!(Conflict, "topic {} was created anew", self.options.topic);
        }
        // Partitions that were added may have messages that come before these, so all are claimed
        // and read again.
        let lacks_partitions = positions.assigned.len() < topic.partitions as usize;
        if self.options.spec.last_message_wins() && messages.len() > 0 && lacks_partitions {
            return Err(Error::cancelled());
        }
        let mut batch = decoded?;
        check_new_leaders(&self.settings, &messages.last_read, positions).await?;
        batch.ends = match ends {
            Ok(Ok(ends)) => ends,
            _ => ByPartition::new(),
        };
        Ok(batch)
    }

    /// Once the table has run out of columns, every stretch is rewritten to fit it.
    async fn fit(
        &self,
        batch: &mut OpenBatch,
        table: &TableName,
        context: &FollowContext,
    ) -> Result<()> {
        if self.overflows && !batch.range.is_empty() {
            let stored = context.describe(table).await?;
            let columns = stored.map(|table| table.columns).unwrap_or_default();
            fit_to_table(batch, &columns, &self.options, context);
        }
        Ok(())
    }

    /// Makes a stretch of the batch's current range, and keeps the batch for what the store
    /// answers.
    fn offer(
        &mut self,
        mut batch: OpenBatch,
        reader: &mut TopicReader,
        context: &FollowContext,
    ) -> Result<Stretch> {
        let stretch = batch.stretch(&self.options, &reader.positions, context)?;
        self.remembered.last_sent = CommittedOffsets {
            next: batch.offered.next.clone(),
            last_read: reader.positions.last_read.clone(),
        };
        reader.open = Some(batch);
        Ok(stretch)
    }
}

/// A topic that is missing may yet be created, unless the consumer is to end.
async fn find_topic(member: &KafkaMember, options: &ConsumerOptions) -> Result<Topic> {
    member.topic().await.map_err(|cause| match cause.kind() {
        ErrorKind::NotFound if options.spec.until_end => cause.noting("check its name"),
        ErrorKind::NotFound => cause.with_kind(ErrorKind::SourceUnavailable),
        _ => cause,
    })
}
