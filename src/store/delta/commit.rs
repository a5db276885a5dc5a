//! Putting a load's entry into the table's log, as the version after the one that was checked.
//!
//! `deltalake-core` would retry a commit without comparing keys, so the entry is put here.

use std::{
    collections::BTreeSet,
    sync::Arc,
    time::{Duration, Instant},
};

use bytes::Bytes;
use chrono::{DateTime, Utc};
use deltalake_core::{DeltaResult, DeltaTable, checkpoints, table::config::TablePropertiesExt};

use super::{
    actions::NewVersion,
    catalog::DeltaCatalog,
    client::{ConditionalPut, DeltaClient, LOG},
    key_index::KeyIndex,
    keys,
    table::TableVersion,
};
use crate::{
    error::{Error, Result, fail},
    phrase::{option, phrase},
    retry::Backoff,
    store::{GroupMember, GroupOutcome, by_table, group::is_group_stale},
    waiting::{Awaited, Wait},
};

/// Each lost race is another writer's commit, so even a crowd gets through well within this.
const TRIES: usize = 1000;
/// How often a put whose outcome is unknown is tried.
const SETTLING_TRIES: usize = 8;
/// No further try of such a put begins after this time.
const SETTLING_TIME: Duration = Duration::from_secs(60);
/// How long a data file may wait for its commit.
pub(super) const LONGEST_LOAD: Duration = Duration::from_secs(71 * 3600);
const CHECKPOINT_INTERVAL: u64 = 10;
/// Groups commit many times a second, and a checkpoint costs as much as the table has files.
const GROUP_CHECKPOINT_INTERVAL: u64 = 100;
/// Cleaning the log lists all of it, so groups do it only at every so many checkpoints.
const GROUP_CHECKPOINTS_A_CLEANUP: u64 = 10;

/// Who has a version of the log.
#[derive(PartialEq)]
enum VersionOwner {
    ThisLoad,
    Rival,
}

pub(super) enum LogOutcome {
    Committed {
        /// The version that the commit follows; none for a new table.
        previous: Option<Arc<TableVersion>>,
        keys: Option<KeyIndex>,
    },
    /// Only for a group. A lone load fails instead.
    Declined(GroupOutcome),
}

/// `members` is empty unless the load is a group's.
pub(super) async fn commit(
    client: &Arc<DeltaClient>,
    new: &Arc<NewVersion>,
    members: &[GroupMember],
) -> Result<LogOutcome> {
    let task = &new.task;
    let name = &task.table().name;
    let rivals = format!("other writers to stop committing to table {name} first");
    let rivals = Awaited::lock(rivals).patiently();
    let mut wait = Wait::begin();
    let mut backoff = Backoff::for_contention();
    let mut checked = new.replacement.as_ref().map_or(0, |files| files.version);
    for _ in 0..TRIES {
        check_files_are_fresh(new)?;
        let mut catalog = DeltaCatalog::new(client.clone());
        if let Some(advance) = &task.plan.advance {
            catalog.check_steps(advance).await?;
        }
        if task.is_stale(&mut catalog).await? {
            return Err(task.overtaken());
        }
        let previous = catalog.table(&name.name).await?;
        if let Some((replacement, table)) = new.replacement.as_ref().zip(previous.as_ref()) {
            let since = checked + 1..=table.version;
            if table.version < checked || !replacement.outlasts(client, &name.name, since).await? {
                return Err(task.overtaken());
            }
            checked = table.version;
        }
        if let Some(table) = previous.as_ref().filter(|_| task.is_group) {
            table.remember().await?;
            if let Some(outcome) = obstacle(members, table, &mut catalog).await? {
                return Ok(LogOutcome::Declined(outcome));
            }
        }
        if let Some(committed) = try_after(client, new, previous.clone()).await? {
            return Ok(committed);
        }
        // A writer that read the whole table at each try would never catch up with a busy rival.
        if let Some(table) = previous {
            table.remember().await?;
        }
        wait.go_on(&rivals)?;
        backoff.pause().await;
    }
    fail!(
        Conflict,
        "other writers keep committing to table {name} first; nothing was stored, so run it again"
    )
}

/// A vacuum takes an older file that the log does not name for a killed import's.
fn check_files_are_fresh(new: &NewVersion) -> Result<()> {
    let oldest = new.added.iter().map(|file| file.modification_time).min();
    let since = oldest.and_then(DateTime::from_timestamp_millis);
    if since.is_some_and(|since| since + LONGEST_LOAD < Utc::now()) {
        let (name, longest) = (
            &new.task.table().name,
            humantime::format_duration(LONGEST_LOAD),
        );
        fail!(
            Limit,
            [
                "the files for table {name} have waited {longest} for their commit, and may be vacuumed; ",
                "nothing was stored, so commit in parts with ",
                option("transaction_rows")
            ]
        );
    }
    Ok(())
}

/// Why the members cannot follow this version of the table, if they cannot.
async fn obstacle(
    members: &[GroupMember],
    table: &Arc<TableVersion>,
    catalog: &mut DeltaCatalog,
) -> Result<Option<GroupOutcome>> {
    if is_group_stale(members, catalog).await? {
        return Ok(Some(GroupOutcome::Stale));
    }
    let (claimants, claimed): (Vec<_>, Vec<_>) =
        by_table::claimed_keys(members).into_iter().unzip();
    let used = keys::versions(table.clone(), &claimed).await?;
    let uses = claimants.into_iter().zip(used);
    let mut overtaken =
        BTreeSet::from_iter(uses.filter_map(|(position, used)| used.and(Some(position))));
    for (position, member) in members.iter().enumerate() {
        if let Some(advance) = &member.plan.advance
            && catalog.moved_part(advance).await?.is_some()
        {
            overtaken.insert(position);
        }
    }
    let overtaken = Vec::from_iter(overtaken);
    Ok((!overtaken.is_empty()).then_some(GroupOutcome::Overtaken(overtaken)))
}

/// None if a rival has the version after `previous`.
async fn try_after(
    client: &DeltaClient,
    new: &Arc<NewVersion>,
    previous: Option<Arc<TableVersion>>,
) -> Result<Option<LogOutcome>> {
    let name = &new.task.table().name.name;
    let files = keys::files(client, name);
    let keys = keys::next_index(&files, previous.as_deref(), &new.records).await;
    let keys = match (keys, &previous) {
        (Err(missing), Some(table)) if missing.is_stale() => {
            keys::after_sweep(table, missing).await?;
            return Ok(None);
        }
        (keys, _) => keys?,
    };
    let version = previous.as_ref().map_or(0, |table| table.next_version());
    let entry = new
        .clone()
        .log_entry(previous.clone(), version, keys.as_ref())
        .await?;
    let owner = put(client, name, version, entry).await?;
    Ok((owner == VersionOwner::ThisLoad).then_some(LogOutcome::Committed { previous, keys }))
}

/// A put that failed may have landed, and its retry then meets its own file. So after anything but
/// success, the version is read back.
async fn put(
    client: &DeltaClient,
    table: &str,
    version: u64,
    entry: Bytes,
) -> Result<VersionOwner> {
    let path = format!("{LOG}/{version:020}.json");
    let deadline = Instant::now() + SETTLING_TIME;
    let mut backoff = Backoff::for_request();
    let mut failure: Option<Error> = None;
    for _ in 0..SETTLING_TRIES {
        let put_failure = match client.create(table, &path, entry.clone()).await {
            Ok(ConditionalPut::Created) => return Ok(VersionOwner::ThisLoad),
            Ok(ConditionalPut::AlreadyThere) => None,
            Err(cause) => Some(cause),
        };
        let read_failure = match client.log_entry(table, version).await {
            Ok(Some(found)) if found == entry => return Ok(VersionOwner::ThisLoad),
            Ok(Some(_)) => return Ok(VersionOwner::Rival),
            Ok(None) => None,
            Err(cause) => Some(cause),
        };
        let nothing_can_land = read_failure.is_none() && failure.is_none();
        match put_failure {
            Some(refusal) if nothing_can_land && !refusal.kind().is_retryable() => {
                return Err(refusal);
            }
            put_failure => failure = put_failure.or(read_failure).or(failure),
        }
        backoff.pause().await;
        if Instant::now() >= deadline {
            break;
        }
    }
    let cause = failure.map(|cause| phrase![cause, "; "]);
    fail!(
        CommitUnknown,
        [
            cause.unwrap_or_default(),
            "the commit was sent and its outcome is unknown; run the import again with the same ",
            option("key")
        ]
    )
}

/// Does what is due after the commit that followed `previous`. It only saves time and space, so a
/// failure is only logged.
pub(super) async fn tidy(new: &NewVersion, previous: &TableVersion, keys: Option<KeyIndex>) {
    let client = &previous.client;
    let version = previous.next_version();
    if let Some(keys) = keys.filter(KeyIndex::is_sweep_due)
        && let Err(cause) = keys::files(client, &previous.name)
            .sweep(&keys, version)
            .await
    {
        tracing::warn!(error = %cause, "old files of keys were not removed");
    }
    let (usual_interval, checkpoints_a_cleanup) = if new.task.is_group {
        (GROUP_CHECKPOINT_INTERVAL, GROUP_CHECKPOINTS_A_CLEANUP)
    } else {
        (CHECKPOINT_INTERVAL, 1)
    };
    let interval = previous.property("delta.checkpointInterval");
    let interval = interval.and_then(|interval| interval.parse().ok());
    let interval = interval.unwrap_or(usual_interval);
    // A followed source never stops adding to the log, and receipts that expire must leave it. So
    // such commits also remove the entries that are past the table's retention.
    let expires = new
        .records
        .iter()
        .any(|record| record.expires_at().is_some());
    let cleans = (expires || !new.advances.is_empty())
        && version.is_multiple_of(interval.saturating_mul(checkpoints_a_cleanup));
    if version.is_multiple_of(interval)
        && let Err(cause) = client
            .ask(write_checkpoint(previous, version, cleans))
            .await
    {
        tracing::warn!(error = %cause, "no checkpoint was written");
    }
}

/// Removes the log's entries that are past the table's retention.
pub(super) async fn clean_log(table: &TableVersion) -> Result<()> {
    let cleaning = write_checkpoint(table, table.version, true);
    table.client.ask(cleaning).await
}

async fn write_checkpoint(of: &TableVersion, version: u64, cleans: bool) -> DeltaResult<()> {
    let mut table = DeltaTable::new(of.log.clone());
    table.load_version(version).await?;
    checkpoints::create_checkpoint(&table, None).await?;
    if cleans
        && table
            .snapshot()?
            .table_config()
            .enable_expired_log_cleanup()
    {
        checkpoints::cleanup_metadata(&table, None).await?;
    }
    Ok(())
}
