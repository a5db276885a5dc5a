//! Where each partition is read from, and the gaps that would lose messages.

use std::collections::BTreeMap;

use super::{
    client::KafkaSettings,
    group::group_without_store,
    member::KafkaMember,
    offsets::{ByPartition, CommittedOffsets, LastReads, ReadPositions, TopicPosition},
    options::ConsumerOptions,
    truncation::truncations,
};
use crate::{
    error::{Result, fail},
    follow::{FollowContext, StoredCheckpoint},
    phrase::{option, phrase},
    spec::Start,
};

type TopicPositions = BTreeMap<i32, TopicPosition>;

/// What a consumer knows from before it resumes, and the store cannot tell it.
#[derive(Default)]
pub(super) struct ResumeMemory {
    /// Where the option `from` put each partition, until that is stored.
    pub start: Option<ChosenStart>,
    /// The offsets of the last stretch that was sent to the store.
    pub last_sent: CommittedOffsets,
}

pub(super) struct ChosenStart {
    topic_id: i64,
    next: ByPartition,
}

/// What the brokers say of a partition's log.
struct LogBounds {
    first: i64,
    end: i64,
    /// The offset from which the log is no longer the one that was read.
    diverges_at: Option<i64>,
}

/// Messages that the table or the topic has lost.
struct OffsetGap {
    description: String,
    resume_at: i64,
}

pub(super) struct Resuming<'a> {
    pub options: &'a ConsumerOptions,
    pub settings: &'a KafkaSettings,
    pub member: &'a KafkaMember,
    pub topic_id: i64,
    pub checkpoint: &'a StoredCheckpoint,
    pub context: &'a FollowContext,
}

impl Resuming<'_> {
    pub async fn find_positions(&self, remembered: &mut ResumeMemory) -> Result<ReadPositions> {
        let claimed = &self.checkpoint.claimed;
        let committed = self.member.committed(&claimed.parts).await?;
        let stored = self.stored_positions(&committed).await?;
        let next = if stored.is_empty() {
            self.choose_start(remembered).await?
        } else {
            remembered.start = None;
            ByPartition::new()
        };
        let mut positions = ReadPositions {
            topic_id: self.topic_id,
            assigned: claimed.owned.clone(),
            next,
            last_read: self.last_reads(&stored, [&remembered.last_sent, &committed]),
            in_group: stored
                .iter()
                .map(|(at, stored)| (*at, stored.next))
                .collect(),
        };
        self.place_partitions(&stored, &mut positions).await?;
        let own = positions.own();
        if self.checkpoint.positions.is_some() {
            self.member.publish(&own, &positions.last_read).await;
        } else {
            self.member.commit(&own, &positions.last_read).await?;
        }
        Ok(positions)
    }

    fn at(&self, next: i64) -> TopicPosition {
        let topic_id = self.topic_id;
        TopicPosition { next, topic_id }
    }

    /// The store's positions, or the group's if the store keeps none.
    async fn stored_positions(&self, committed: &CommittedOffsets) -> Result<TopicPositions> {
        if let Some(stored) = &self.checkpoint.positions {
            let typed = |(&partition, &position)| (partition, TopicPosition::from(position));
            return Ok(stored.iter().map(typed).collect());
        }
        let offsets = if committed.next.is_empty() {
            self.first_group_offsets().await?
        } else {
            committed.next.clone()
        };
        let typed = |(partition, next)| (partition, self.at(next));
        Ok(offsets.into_iter().map(typed).collect())
    }

    /// Choosing for all partitions at once keeps `latest` from moving on before a member gets to
    /// each.
    async fn choose_start(&self, remembered: &mut ResumeMemory) -> Result<ByPartition> {
        let from = self.options.spec.from;
        let all = &self.checkpoint.claimed.parts;
        let next = match remembered.start.take() {
            Some(start) if start.topic_id == self.topic_id && from != Start::Earliest => start.next,
            _ => self.member.offsets(all, from).await?,
        };
        remembered.start = Some(ChosenStart {
            topic_id: self.topic_id,
            next: next.clone(),
        });
        Ok(next)
    }

    /// This consumer or the group may know the message before a stored offset. What they know of
    /// another offset may be of a log whose gap has since been accepted.
    fn last_reads(&self, stored: &TopicPositions, known: [&CommittedOffsets; 2]) -> LastReads {
        let last_read = |partition: &i32| {
            let position = stored.get(partition)?;
            if position.topic_id != self.topic_id {
                return None;
            }
            let last = known
                .iter()
                .filter(|known| known.next.get(partition) == Some(&position.next))
                .find_map(|known| known.last_read.get(partition))?;
            Some((*partition, *last))
        };
        let assigned = &self.checkpoint.claimed.owned;
        assigned.iter().filter_map(last_read).collect()
    }

    /// Gives each assigned partition its next offset, once that is checked against the partition's
    /// log.
    async fn place_partitions(
        &self,
        stored: &TopicPositions,
        positions: &mut ReadPositions,
    ) -> Result<()> {
        let assigned = &self.checkpoint.claimed.owned;
        let earliest = self.member.offsets(assigned, Start::Earliest).await?;
        let latest = self.member.offsets(assigned, Start::Latest).await?;
        let truncations = truncations(self.settings, positions.last_read.clone()).await?;
        for ((partition, first), end) in earliest.into_iter().zip(latest.into_values()) {
            let chosen = positions.next.get(&partition).copied().unwrap_or(first);
            let position = stored.get(&partition).copied().unwrap_or(self.at(chosen));
            let diverges_at = truncations.get(&partition).copied();
            let log = LogBounds {
                first,
                end,
                diverges_at: diverges_at.filter(|offset| *offset < position.next),
            };
            let Some(gap) = self.find_gap(position, &log) else {
                positions.next.insert(partition, position.next);
                continue;
            };
            self.accept(&gap, partition)?;
            positions.next.insert(partition, gap.resume_at);
            positions.last_read.remove(&partition);
        }
        Ok(())
    }

    fn find_gap(&self, position: TopicPosition, log: &LogBounds) -> Option<OffsetGap> {
        let LogBounds {
            first,
            end,
            diverges_at,
        } = *log;
        let table = self.checkpoint.claimed.name.table.plain();
        let at = position.next;
        let is_same_topic = position.topic_id == self.topic_id;
        let description = if !is_same_topic {
            format!(
                "the topic was created anew after table {table} had reached offset {at}, so any later messages of the old one are gone"
            )
        } else if at < first {
            let last = first - 1;
            format!(
                "offsets {at} to {last} were removed, as by retention, before they reached table {table}"
            )
        } else if let Some(cut) = diverges_at {
            format!(
                "its log was cut back to offset {cut}, as by an unclean leader election, after table {table} had reached {at}, so the table has messages that the topic has lost"
            )
        } else if at > end {
            format!(
                "it ends at offset {end}, and table {table} had reached {at}, so it was cut back or created anew"
            )
        } else {
            return None;
        };
        // A log that was only cut back still has the messages that are stored. The group's offsets
        // have no topic id, and so cannot tell such a log from a new one.
        let is_cut = is_same_topic && at > end && self.checkpoint.positions.is_some();
        let resume_at = diverges_at.unwrap_or(if is_cut { end } else { first });
        Some(OffsetGap {
            description,
            resume_at: resume_at.max(first),
        })
    }

    /// Fails unless the user accepts gaps.
    fn accept(&self, gap: &OffsetGap, partition: i32) -> Result<()> {
        let topic = &self.options.topic;
        let offset = gap.resume_at;
        let gap = format!("topic {topic}, partition {partition}: {}", gap.description);
        let accept_gap = option("accept_gap");
        if !self.options.spec.accept_gap {
            fail!(
                NotFound,
                ["{gap}; ", accept_gap, " goes on from offset {offset}"]
            );
        }
        let notice = phrase![
            "{gap}; going on from offset {offset}, as ",
            accept_gap,
            " says"
        ];
        self.context.notice(notice);
        Ok(())
    }

    /// For a store that keeps no checkpoints, when the group has no offsets either.
    async fn first_group_offsets(&self) -> Result<ByPartition> {
        let name = &self.checkpoint.claimed.name;
        let has_batches = self.context.store().has_batches_of(name).await?;
        let inherited = if has_batches {
            self.offsets_of_group_without_store().await?
        } else {
            self.inherited_start().await?
        };
        if has_batches && inherited.is_empty() {
            self.accept_lost_offsets()?;
        }
        self.member.commit(&inherited, &LastReads::new()).await?;
        Ok(inherited)
    }

    async fn offsets_of_group_without_store(&self) -> Result<ByPartition> {
        if self.options.spec.group.is_some() {
            return Ok(ByPartition::new());
        }
        let group = group_without_store(self.options);
        let observer = KafkaMember::observe(&self.settings.clone().in_group(&group))?;
        let committed = observer.committed(&self.checkpoint.claimed.parts).await?;
        Ok(committed.next)
    }

    /// With no batch stored, the older group's offsets may be another store's. So they only keep
    /// `from` from moving on.
    async fn inherited_start(&self) -> Result<ByPartition> {
        let from = self.options.spec.from;
        if from == Start::Earliest {
            return Ok(ByPartition::new());
        }
        let mut inherited = self.offsets_of_group_without_store().await?;
        if inherited.is_empty() {
            return Ok(inherited);
        }
        let all = &self.checkpoint.claimed.parts;
        for (partition, first) in self.member.offsets(all, from).await? {
            if let Some(next) = inherited.get_mut(&partition) {
                *next = first.min(*next);
            }
        }
        Ok(inherited)
    }

    /// Fails unless the user accepts gaps.
    fn accept_lost_offsets(&self) -> Result<()> {
        let table = self.checkpoint.claimed.name.table.plain();
        let topic = &self.options.topic;
        let group = self.settings.group().unwrap_or_default();
        let gap = format!(
            "table {table} has messages of topic {topic}, and group {group} has no offsets: they have expired, are another group's, or the topic was created anew"
        );
        if !self.options.spec.accept_gap {
            fail!(
                NotFound,
                [
                    "{gap}; name that group with ",
                    option("group"),
                    ", or start at ",
                    option("from"),
                    " with ",
                    option("accept_gap")
                ]
            );
        }
        self.context.notice(phrase![
            "{gap}; starting at ",
            option("from"),
            ", as ",
            option("accept_gap"),
            " says"
        ]);
        Ok(())
    }
}
