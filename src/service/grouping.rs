//! A small push's way through its table's lane: being planned, waiting for its group, and what
//! follows if the group does not take it.

use std::{sync::Arc, time::Duration};

use tokio::{sync::OwnedMutexGuard, time::timeout};
use uuid::Uuid;

use super::{
    feed::HeldPieces,
    lane::{Lane, MemberEnd, PushOrigin},
    refusals::RefusalCause,
    replica::Replica,
    request::{Claimant, RequestedImport, Requester},
};
use crate::{
    error::{Error, Result},
    ledger::JobKind,
    pipeline::{Prepared, Recipe, RowSource, SmallImport},
    spec::Report,
    store::{Advance, GroupMember},
};

/// What a member takes beside its rows: its plan, its receipt, and the request that waits for it.
const MEMBER_BYTES: usize = 6 << 10;
/// What each column of its table, and each bad row, adds to that.
const COLUMN_BYTES: usize = 1 << 10;
/// A table that changes this often under one push leaves it to the supervisor, which plans again
/// for longer.
const MOST_PLANS: usize = 4;

pub(super) struct SmallPush<'a> {
    pub job: Uuid,
    pub kind: JobKind,
    pub requester: &'a Requester,
    pub import: &'a RequestedImport,
    /// What messages call the rows.
    pub source: &'a str,
    pub rows: RowSource,
    pub advance: Option<Arc<Advance>>,
}

/// Held while a push changes a table, so that those which need the same change wait and then share
/// a commit.
pub(super) struct TurnToChange {
    lane: Arc<Lane>,
    _turn: OwnedMutexGuard<()>,
}

impl Drop for TurnToChange {
    fn drop(&mut self) {
        self.lane.preparer.forget_table();
    }
}

pub(super) enum Grouped {
    Committed(Box<Report>),
    /// Its group failed, which has been accounted for.
    Failed(Error),
    /// Nothing was stored, and the push must run by itself.
    Alone(Option<TurnToChange>),
    /// Its options rule a group out, or there is no room for it.
    Unfit,
}

fn bytes_of(member: &GroupMember) -> usize {
    let report = &member.commit.receipt.report;
    let columns: usize = report.tables.iter().map(|table| table.columns.len()).sum();
    let rows: usize = member.writes.iter().map(|write| write.rows.bytes()).sum();
    MEMBER_BYTES + (columns + report.bad_rows.len()) * COLUMN_BYTES + rows
}

impl Replica {
    pub(super) async fn commit_in_group(
        self: &Arc<Self>,
        push: SmallPush<'_>,
        held: &mut HeldPieces,
    ) -> Result<Grouped> {
        if !Recipe::allows(&push.import.spec) {
            return Ok(Grouped::Unfit);
        }
        let requester = push.requester;
        let claimant = requester.claimant_of(push.import);
        let lane = self.lane(push.import)?;
        let is_named = !push.rows.inputs().is_empty();
        let Ok(recipe) = lane.recipe(push.import, push.source, is_named) else {
            return Ok(Grouped::Unfit);
        };
        let import = Arc::new(SmallImport {
            job: push.job,
            key: push.import.spec.key.clone(),
            caller: requester.name.clone(),
            scope: requester.tables.clone(),
            spelling: requester.spelling,
            rows: push.rows,
            bytes: held.bytes,
            advance: push.advance,
            recipe,
        });
        for _ in 0..MOST_PLANS {
            let member = match lane.preparer.by_known_plan(&import).await {
                Some(member) => member,
                None => match Box::pin(self.plan_member(&lane, &claimant, &import)).await? {
                    Ok(member) => member,
                    Err(turn) => return Ok(Grouped::Alone(turn)),
                },
            };
            if !held.room.grow(bytes_of(&member)) {
                return Ok(Grouped::Unfit);
            }
            let origin = PushOrigin {
                job: push.job,
                kind: push.kind,
                trace: requester.trace.clone(),
                claimant: claimant.clone(),
            };
            match self.wait_in_lane(&lane, *member, origin).await? {
                MemberEnd::Committed(report) => return Ok(Grouped::Committed(report)),
                MemberEnd::Failed(cause) => return Ok(Grouped::Failed(cause)),
                MemberEnd::Alone => break,
                MemberEnd::Stale => {}
            }
        }
        Ok(Grouped::Alone(None))
    }

    /// The inner error means that the push runs alone.
    async fn plan_member(
        &self,
        lane: &Arc<Lane>,
        claimant: &Claimant,
        import: &Arc<SmallImport>,
    ) -> Result<Result<Box<GroupMember>, Option<TurnToChange>>> {
        let plan = async {
            let mut turn = None;
            loop {
                let place = self.group_places.join_past_limit(claimant);
                place.take_turn(None).await?;
                let prepared = lane.preparer.by_new_plan(import).await?;
                drop(place);
                match prepared {
                    Prepared::Member(member) => return Ok(Ok(member)),
                    Prepared::Alone => return Ok(Err(None)),
                    Prepared::ChangesTable => match turn.take() {
                        Some(_turn) => {
                            let lane = lane.clone();
                            return Ok(Err(Some(TurnToChange { lane, _turn })));
                        }
                        None => turn = Some(lane.changing.clone().lock_owned().await),
                    },
                }
            }
        };
        let timed_out = |_| Err(RefusalCause::QueueTimeout.busy(import.caller.as_deref()));
        timeout(self.settings.queue_timeout, plan)
            .await
            .unwrap_or_else(timed_out)
    }

    async fn wait_in_lane(
        self: &Arc<Self>,
        lane: &Arc<Lane>,
        member: GroupMember,
        origin: PushOrigin,
    ) -> Result<MemberEnd> {
        let job = origin.job;
        let mut end = self.enqueue(lane, member, origin);
        // A lone push gets its turn without waiting, whatever the limit is.
        let limit = self.settings.queue_timeout.max(Duration::from_millis(100));
        if let Ok(ended) = timeout(limit, &mut end).await {
            return ended.map_err(Error::internal);
        }
        match lane.withdraw(job) {
            Some(origin) => Err(RefusalCause::QueueTimeout.busy(origin.claimant.name())),
            None => end.await.map_err(Error::internal),
        }
    }
}
