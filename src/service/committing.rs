//! Committing a lane's groups, one after another. A lone push commits at once, and those that come
//! during a commit form the next group.

use std::{
    panic::AssertUnwindSafe,
    sync::Arc,
    time::{Duration, Instant},
};

use futures::FutureExt;
use tokio::sync::oneshot;

use super::{
    lane::{Awaiting, CommitGroup, Lane, MemberEnd, PushOrigin},
    replica::{Replica, replica_stopping},
};
use crate::{
    error::{Error, ErrorKind, Result, error},
    phrase::option,
    store::{GroupMember, GroupOutcome},
};

/// The store's message names only the group's first job.
fn for_each_member(cause: Error) -> Error {
    match cause.kind() {
        ErrorKind::CommitUnknown => error!(
            CommitUnknown,
            [
                "the store was lost during the commit, whose outcome is unknown; send the push again with the same ",
                option("key")
            ]
        ),
        ErrorKind::Cancelled => replica_stopping().noting(cause),
        _ => cause,
    }
}

impl Replica {
    /// Adds a member to the lane, and sees to it that the lane is served.
    pub(super) fn enqueue(
        self: &Arc<Self>,
        lane: &Arc<Lane>,
        member: GroupMember,
        origin: PushOrigin,
    ) -> oneshot::Receiver<MemberEnd> {
        let (end, ended) = oneshot::channel();
        if lane.add(member, Awaiting { origin, end }) {
            // In a task of its own, since a commit that is cut short has no known outcome.
            self.tasks
                .spawn(lane.watch.over(self.clone().serve_lane(lane.clone())));
        }
        ended
    }

    async fn serve_lane(self: Arc<Self>, lane: Arc<Lane>) {
        while let Some(claimant) = lane.next_claimant() {
            let place = self.group_places.join_past_limit(&claimant);
            place.take_turn(None).await.ok();
            let mut parts = vec![lane.next_group()];
            while let Some(group) = parts.pop() {
                parts.extend(self.commit_group(&lane, group).await);
            }
        }
    }

    /// Gives what is to be tried again, the part to try first last.
    async fn commit_group(&self, lane: &Lane, mut group: CommitGroup) -> Vec<CommitGroup> {
        if group.members.is_empty() {
            return Vec::new();
        }
        let began = Instant::now();
        match self.try_group(lane, &mut group.members).await {
            Ok(GroupOutcome::Committed) => self.acknowledge(lane, group, began.elapsed()),
            Ok(GroupOutcome::Stale) => {
                lane.preparer.forget_table();
                group.end_all(|| MemberEnd::Stale);
            }
            Ok(GroupOutcome::Overtaken(positions)) if !positions.is_empty() => {
                group.take_out(&positions).end_all(|| MemberEnd::Alone);
                return vec![group];
            }
            Ok(GroupOutcome::Refused) if group.members.len() > 1 => {
                return vec![group.split(), group];
            }
            Ok(_) => group.end_all(|| MemberEnd::Alone),
            Err(cause) if cause.kind().is_retryable() || cause.kind() == ErrorKind::Internal => {
                let cause = for_each_member(cause);
                for (member, awaiting) in group.members.iter().zip(&group.awaiting) {
                    self.account_for_member(lane, member, &awaiting.origin, Err(&cause));
                }
                group.end_all(|| MemberEnd::Failed(cause.clone()));
            }
            // The cause may lie with one member, and each learns its own by running alone.
            Err(_) => {
                lane.preparer.forget_table();
                group.end_all(|| MemberEnd::Alone);
            }
        }
        Vec::new()
    }

    async fn try_group(&self, lane: &Lane, members: &mut [GroupMember]) -> Result<GroupOutcome> {
        if self.grace_over.is_cancelled() {
            return Err(Error::cancelled());
        }
        let store = lane.store.connect().await?;
        let commit = AssertUnwindSafe(store.commit_group(members, &self.grace_over));
        let outcome = commit.catch_unwind().await;
        outcome.unwrap_or_else(|payload| Err(Error::panicked(&*payload)))
    }

    fn acknowledge(&self, lane: &Lane, group: CommitGroup, took: Duration) {
        self.meters.count_group(group.members.len(), took);
        let kept = group
            .members
            .iter()
            .filter_map(|member| member.plan.keep_keys);
        if let Some(longest) = kept.max() {
            self.expiring.note(&lane.store_name, &lane.table, longest);
        }
        for (member, awaiting) in group.members.into_iter().zip(group.awaiting) {
            let report = &member.commit.receipt.report;
            self.account_for_member(lane, &member, &awaiting.origin, Ok(report));
            let report = Box::new(member.commit.receipt.report);
            awaiting.end.send(MemberEnd::Committed(report)).ok();
        }
    }
}
