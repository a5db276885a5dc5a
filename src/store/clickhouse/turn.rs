//! Finishing a turn: its staging table is published, or withdrawn if the server refuses that.
//!
//! Every step can be repeated, so whoever finds the last turn unfinished helps to finish it.
//!
//! Only someone who knows the staging table's present name can publish it. A helper first renames
//! the table, and then looks for the mark of a withdrawal. Whoever withdraws first sets that mark,
//! and then checks that the table has not been renamed. So the two never both succeed.

use std::time::{Duration, Instant};

use super::{
    client::is_refusal,
    ledger::{CommitTurn, OwnTable, StageMark, TableLedger},
    quoting::{is_table, literal, table},
    rows::{PublishStep, TurnIntent},
};
use crate::{
    error::{Error, Result, error},
    retry::Backoff,
    waiting::{Awaited, Wait},
};

/// How long a turn's owner, or another helper, gets to finish the turn.
const OWNERS_TIME: Duration = Duration::from_secs(3);
/// How often a helper tries again after a refusal, which may only mean that another helper has
/// taken the staging table over.
const HELPER_RETRIES: usize = 3;

pub(super) enum TurnOutcome {
    Published,
    /// None of the rows is in the table, or ever will be.
    Withdrawn(Error),
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Finisher {
    /// The import that took the turn, on its first try.
    Owner,
    Helper,
}

fn taken_over() -> Error {
    Error::stale("another writer is finishing this commit")
}

pub(super) fn refused_earlier() -> Error {
    error!(
        StoreRefused,
        "ClickHouse refused the statement that publishes them"
    )
}

/// A helper's wait for one turn.
struct AwaitedTurn {
    number: u64,
    since: Instant,
    refusals: usize,
}

impl AwaitedTurn {
    fn new(number: u64) -> Self {
        Self {
            number,
            since: Instant::now(),
            refusals: 0,
        }
    }
}

impl TableLedger<'_> {
    /// Sees the last turn finished, and gives its number.
    pub async fn settle(&self) -> Result<u64> {
        let name = self.name;
        let rival = Awaited::lock(format!(
            "another import to finish its commit to table {name}"
        ));
        let mut wait = Wait::begin();
        let mut backoff = Backoff::for_contention();
        let mut awaited = AwaitedTurn::new(0);
        loop {
            let turn = self.last_turn().await?;
            if self.is_finished(&turn).await? {
                return Ok(turn.number);
            }
            wait.go_on(&rival)?;
            if awaited.number != turn.number {
                awaited = AwaitedTurn::new(turn.number);
            }
            if awaited.since.elapsed() >= OWNERS_TIME {
                let Err(cause) = self.finish(&turn, Finisher::Helper).await else {
                    return Ok(turn.number);
                };
                if cause.is_stale() {
                    awaited = AwaitedTurn::new(turn.number);
                } else if is_refusal(&cause) && awaited.refusals < HELPER_RETRIES {
                    awaited.refusals += 1;
                } else if is_refusal(&cause) && self.has_receipt(&turn.stage).await? {
                    // Only the clearing up is left, which this user may not do.
                    return Ok(turn.number);
                } else {
                    let what = format!("an earlier import into table {name} cannot be completed");
                    return Err(cause.within(what));
                }
            }
            backoff.pause().await;
        }
    }

    async fn is_finished(&self, turn: &CommitTurn) -> Result<bool> {
        if turn.number == 0 {
            return Ok(true);
        }
        let stage = &turn.stage;
        if self.staging_table(stage).await?.is_none() && self.has_receipt(stage).await? {
            return Ok(true);
        }
        self.has_mark(stage, StageMark::Withdrawn).await
    }

    /// Publishes the rows, writes the receipt and clears up.
    pub async fn finish(&self, turn: &CommitTurn, finisher: Finisher) -> Result<TurnOutcome> {
        let stage = &turn.stage;
        let intent = self.read_intent(stage).await?;
        let held = self.hold(stage, finisher).await?;
        match &held {
            Some(held) if held.uuid == intent.uuid => {
                let outcome = self
                    .publish_or_withdraw(stage, held, &intent, finisher)
                    .await?;
                if let TurnOutcome::Withdrawn(_) = outcome {
                    return Ok(outcome);
                }
            }
            // After an exchange, the staging table's name holds the replaced rows.
            Some(_) => {}
            // After a rename or an exchange, the table has the staging table's id.
            None if self.table_uuid().await?.as_ref() == Some(&intent.uuid) => {}
            None if self.has_receipt(stage).await? => return Ok(TurnOutcome::Published),
            None => {
                self.mark(stage, StageMark::Withdrawn).await?;
                let cause = Error::stale("their staging table was dropped");
                return Ok(TurnOutcome::Withdrawn(cause));
            }
        }
        match intent.step {
            PublishStep::MoveGroup => self.write_group_receipts(turn, &intent.members).await?,
            _ => self.write_receipt(turn).await?,
        }
        if let Some(comment) = &intent.comment {
            let sql = format!(
                "ALTER TABLE {} MODIFY COMMENT {}",
                table(self.name),
                literal(comment)
            );
            // The comment is only for people, so the commit stands without it.
            self.client.execute(&sql).await.ok();
        }
        if let Some(held) = held
            && intent.step != PublishStep::Rename
        {
            self.drop_if_allowed(&held.name).await?;
        }
        self.drop_turns_before(turn).await?;
        Ok(TurnOutcome::Published)
    }

    async fn table_uuid(&self) -> Result<Option<String>> {
        let condition = is_table("name", self.name);
        let sql = format!("SELECT toString(uuid) FROM system.tables WHERE {condition}");
        self.client.value(&sql).await
    }

    /// The staging table, under a name that only the caller knows.
    async fn hold(&self, stage: &str, finisher: Finisher) -> Result<Option<OwnTable>> {
        let mut held_name = stage.to_owned();
        if finisher == Finisher::Helper
            && let Some(found) = self.staging_table(stage).await?
        {
            // Under a new name, the table is out of reach of an owner that is only paused. An
            // exchange that came twice would swap the tables back.
            let id = uuid::Uuid::now_v7().simple().to_string();
            held_name = format!("{stage}_{}", &id[20..]);
            let sql = format!(
                "RENAME TABLE {} TO {}",
                self.sibling(&found.name),
                self.sibling(&held_name)
            );
            self.client.execute(&sql).await?;
        }
        match self.staging_table(stage).await? {
            Some(found) if found.name != held_name => Err(taken_over()),
            found => Ok(found),
        }
    }

    async fn publish_or_withdraw(
        &self,
        stage: &str,
        held: &OwnTable,
        intent: &TurnIntent,
        finisher: Finisher,
    ) -> Result<TurnOutcome> {
        let is_withdrawing =
            finisher == Finisher::Helper && self.has_mark(stage, StageMark::Withdrawing).await?;
        let refusal = if is_withdrawing {
            refused_earlier()
        } else {
            match self.publish(held, intent).await {
                Ok(()) => return Ok(TurnOutcome::Published),
                Err(cause) if is_refusal(&cause) => cause,
                Err(cause) => return Err(cause),
            }
        };
        if self.was_moved(held, intent).await? {
            return Ok(TurnOutcome::Published);
        }
        self.withdraw(stage, held).await?;
        Ok(TurnOutcome::Withdrawn(refusal))
    }

    async fn publish(&self, held: &OwnTable, intent: &TurnIntent) -> Result<()> {
        for statement in &intent.statements {
            self.client.execute(statement).await?;
        }
        let staged = self.sibling(&held.name);
        let target = table(self.name);
        let sql = match intent.step {
            PublishStep::Rename => format!("RENAME TABLE {staged} TO {target}"),
            PublishStep::Move | PublishStep::MoveGroup => {
                format!("ALTER TABLE {staged} MOVE PARTITION tuple() TO TABLE {target}")
            }
            PublishStep::Exchange => format!("EXCHANGE TABLES {staged} AND {target}"),
        };
        self.client.execute(&sql).await
    }

    /// Whether an earlier try has published the rows of an append.
    async fn was_moved(&self, held: &OwnTable, intent: &TurnIntent) -> Result<bool> {
        if !intent.step.moves() || intent.has_no_rows {
            return Ok(false);
        }
        let any_row = format!("SELECT '' FROM {} LIMIT 1", self.sibling(&held.name));
        Ok(self.client.value(&any_row).await?.is_none())
    }

    async fn withdraw(&self, stage: &str, held: &OwnTable) -> Result<()> {
        self.mark(stage, StageMark::Withdrawing).await?;
        let found = self.staging_table(stage).await?;
        if found.is_none_or(|found| found.name != held.name || found.uuid != held.uuid) {
            return Err(taken_over());
        }
        self.mark(stage, StageMark::Withdrawn).await?;
        self.drop_if_allowed(&held.name).await
    }
}
