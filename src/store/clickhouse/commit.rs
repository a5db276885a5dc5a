//! Committing a staging table: its intent is written, and then it competes for the next turn.

use std::time::Duration;

use super::{
    catalog::ClickHouseCatalog,
    ledger::{CommitTurn, StageMark, TableLedger},
    quoting::{is_table, literal, table},
    rows::{PublishStep, RecordColumns, TurnIntent},
    staging::StagingTable,
    statements,
    turn::{Finisher, TurnOutcome, refused_earlier},
};
use crate::{
    error::{Error, Result, error, fail},
    phrase::option,
    retry::Backoff,
    schema::TableName,
    spec::Receipt,
    store::{
        GroupMember, GroupOutcome, TableWrite,
        by_table::{self, CommitRecord},
        group::is_group_stale,
    },
};

/// Each lost turn is another writer's commit, so even a crowd gets through well within this.
const TRIES: usize = 1000;
/// How long the server is asked how a turn ended.
const SETTLING_TIME: Duration = Duration::from_secs(20);

pub(super) async fn commit(
    staging: &mut StagingTable,
    record: &CommitRecord,
    rows: usize,
) -> Result<()> {
    let intent = staging
        .unless_dropped(prepare(staging, record, rows))
        .await?;
    let columns = RecordColumns::of(record, staging.client.database());
    compete(staging, &columns, &intent, &[]).await?;
    let receipt = record.receipt.as_ref();
    let is_last_part = receipt.is_none_or(|receipt| receipt.resume_after.is_none());
    if is_last_part {
        staging.drop_rivals().await;
    }
    Ok(())
}

pub(super) async fn commit_group(
    staging: &mut StagingTable,
    members: &[GroupMember],
    rows: usize,
) -> Result<GroupOutcome> {
    let uuid = uuid_of(staging).await?;
    let database = staging.client.database();
    let columns = |member| RecordColumns::of(&CommitRecord::of_member(member), database);
    let intent = TurnIntent {
        step: PublishStep::MoveGroup,
        uuid,
        statements: Vec::new(),
        comment: None,
        has_no_rows: rows == 0,
        members: members.iter().map(columns).collect(),
    };
    compete(staging, &RecordColumns::of_group(), &intent, members).await
}

/// Makes the staging table ready to be published, and says how it will be.
async fn prepare(staging: &StagingTable, record: &CommitRecord, rows: usize) -> Result<TurnIntent> {
    let write = staging.task.table();
    let step = match write.expected {
        None => PublishStep::Rename,
        Some(_) if staging.task.replaces() => PublishStep::Exchange,
        Some(_) => PublishStep::Move,
    };
    let client = &staging.client;
    let is_target = is_table("name", &write.name);
    let sql = format!("SELECT comment FROM system.tables WHERE {is_target}");
    let present_comment = client.value(&sql).await?.unwrap_or_default();
    let mut comment = new_comment(write, record, &present_comment);
    if write.apply.clears() {
        restore_settings(staging).await?;
    }
    let mut statements = Vec::new();
    if step == PublishStep::Move {
        statements = statements::for_changes(&table(&write.name), &write.changes)?;
    } else {
        // The staging table becomes the table, and brings the comment with it.
        let comment = literal(&comment.take().unwrap_or(present_comment));
        let sql = format!(
            "ALTER TABLE {} MODIFY COMMENT {comment}",
            table(&staging.name)
        );
        client.execute(&sql).await?;
    }
    Ok(TurnIntent {
        step,
        uuid: uuid_of(staging).await?,
        statements,
        comment,
        has_no_rows: rows == 0,
        members: Vec::new(),
    })
}

/// None if the table's comment stays. Only a comment that weirgate wrote is replaced, and what
/// people have added to it is kept.
fn new_comment(write: &TableWrite, record: &CommitRecord, present: &str) -> Option<String> {
    let ours = match &record.comment {
        Some(comment) => comment.as_str(),
        None if write.creates() => Receipt::COMMENT_PREFIX,
        None => return None,
    };
    let addition = match Receipt::addition_to(present) {
        Some(addition) => addition,
        None if write.creates() || present == Receipt::COMMENT_PREFIX => "",
        None => return None,
    };
    Some(format!("{ours}{addition}"))
}

/// In an overwrite the staging table becomes the user's table, so it must not keep the settings
/// for syncing that weirgate gave it.
async fn restore_settings(staging: &StagingTable) -> Result<()> {
    let is_target = is_table("name", &staging.task.table().name);
    let if_unsynced = format!(
        "SELECT name FROM system.tables WHERE {is_target} AND engine_full NOT LIKE '%fsync%'"
    );
    if staging.client.value(&if_unsynced).await?.is_some() {
        let stage = table(&staging.name);
        let sql =
            format!("ALTER TABLE {stage} RESET SETTING fsync_after_insert, fsync_part_directory");
        staging.client.execute(&sql).await?;
    }
    Ok(())
}

async fn uuid_of(staging: &StagingTable) -> Result<String> {
    let Some(found) = staging.ledger().staging_table(&staging.name.name).await? else {
        return Err(staging.task.overtaken());
    };
    if found.uuid.bytes().all(|byte| b"0-".contains(&byte)) {
        fail!(
            StoreRefused,
            "the database of table {} is not Atomic, so no table in it can be published at one \
             instant",
            staging.task.table().name
        );
    }
    Ok(found.uuid)
}

/// Writes the intent, and tries for the next turn until this load has had one, or has been
/// overtaken. `members` is empty unless the load is a group's, and a lone load commits or fails.
async fn compete(
    staging: &mut StagingTable,
    record: &RecordColumns,
    intent: &TurnIntent,
    members: &[GroupMember],
) -> Result<GroupOutcome> {
    let stage = staging.name.name.clone();
    staging
        .ledger()
        .write_intent(&stage, record, intent)
        .await?;
    let mut backoff = Backoff::for_contention();
    for _ in 0..TRIES {
        let last = staging.ledger().settle().await?;
        if let Some(outcome) = obstacle(staging, members).await? {
            return Ok(outcome);
        }
        let turn = CommitTurn {
            number: last + 1,
            stage: stage.clone(),
        };
        staging.may_drop = false;
        let refusal = match take(&staging.ledger(), &turn).await? {
            Some(TurnOutcome::Published) => return Ok(GroupOutcome::Committed),
            Some(TurnOutcome::Withdrawn(cause)) => Some(cause),
            None => None,
        };
        // Whoever withdrew the turn may have failed to drop the staging table.
        staging.may_drop = true;
        if let Some(cause) = refusal {
            return Err(not_published(cause, &staging.task.table().name, intent));
        }
        backoff.pause().await;
    }
    let name = &staging.task.table().name;
    fail!(
        Conflict,
        "other writers keep committing to table {name} first; run it again"
    )
}

/// Why a group cannot take the next turn, if it cannot. Fails if the task is stale.
async fn obstacle(staging: &StagingTable, members: &[GroupMember]) -> Result<Option<GroupOutcome>> {
    let ledger = staging.ledger();
    let mut catalog = ClickHouseCatalog::new(staging.client.clone());
    let is_stale = if staging.task.is_group {
        is_group_stale(members, &mut catalog).await?
    } else {
        staging.task.is_stale(&mut catalog).await?
    };
    if is_stale || ledger.staging_table(&staging.name.name).await?.is_none() {
        return Err(staging.task.overtaken());
    }
    let claimed = by_table::claimed_keys(members);
    let keys = Vec::from_iter(claimed.iter().map(|(_, key)| *key));
    let used = ledger.used_keys(&keys).await?;
    let overtaken = claimed.iter().filter(|(_, key)| used.contains(*key));
    let overtaken = Vec::from_iter(overtaken.map(|(position, _)| *position));
    Ok((!overtaken.is_empty()).then_some(GroupOutcome::Overtaken(overtaken)))
}

/// None if another import got the turn. Once the turn may have been taken, only the server can say
/// how it ended, so the server is asked until it does.
async fn take(ledger: &TableLedger<'_>, turn: &CommitTurn) -> Result<Option<TurnOutcome>> {
    let cause = match take_as_owner(ledger, turn).await {
        Err(cause) => cause,
        decided => return decided,
    };
    let take_again = || async {
        ledger.try_to_take(turn).await?;
        settled_outcome(ledger, turn).await
    };
    let asking = Backoff::for_request().retry(take_again, |_| true);
    tokio::time::timeout(SETTLING_TIME, asking)
        .await
        .unwrap_or_else(|_| Err(outcome_unknown(cause)))
}

async fn take_as_owner(ledger: &TableLedger<'_>, turn: &CommitTurn) -> Result<Option<TurnOutcome>> {
    ledger.try_to_take(turn).await?;
    if ledger.last_turn().await? == *turn {
        return ledger.finish(turn, Finisher::Owner).await.map(Some);
    }
    settled_outcome(ledger, turn).await
}

async fn settled_outcome(
    ledger: &TableLedger<'_>,
    turn: &CommitTurn,
) -> Result<Option<TurnOutcome>> {
    ledger.settle().await?;
    if ledger.has_receipt(&turn.stage).await? {
        return Ok(Some(TurnOutcome::Published));
    }
    if ledger.has_mark(&turn.stage, StageMark::Withdrawn).await? {
        return Ok(Some(TurnOutcome::Withdrawn(refused_earlier())));
    }
    Ok(None)
}

fn outcome_unknown(cause: Error) -> Error {
    error!(
        CommitUnknown,
        [
            cause,
            "; the commit may be decided, and the next use of the table completes it; ",
            "run the import again with the same ",
            option("key")
        ]
    )
}

fn not_published(cause: Error, name: &TableName, intent: &TurnIntent) -> Error {
    let mut what = format!("the rows for table {name} were not published, and none was stored");
    if !intent.statements.is_empty() {
        what.push_str(", though the new columns may have been added");
    }
    cause.within(what)
}
