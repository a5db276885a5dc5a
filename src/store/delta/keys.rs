//! A table's idempotency keys. One that lasts is a `txn`, and one that expires is in the
//! [index](super::key_index).

use std::sync::Arc;

use chrono::{DateTime, Utc};

use super::{
    client::DeltaClient,
    key_index::{FOLDER, KeyFiles, KeyIndex},
    key_run::{ExpiringKey, key_hash},
    ledger::{KEY_INDEX, KEY_INDEX_UNTIL, application},
    table::TableVersion,
};
use crate::{
    error::{Error, Result, fail},
    store::by_table::CommitRecord,
};

/// How long a file outlives its keys, for a reader whose clock is behind.
const CLOCK_SKEW_MILLIS: i64 = 3_600_000;

pub(super) fn files<'a>(client: &'a DeltaClient, table: &'a str) -> KeyFiles<'a> {
    KeyFiles {
        client,
        table,
        now: Utc::now().timestamp_millis(),
    }
}

async fn index_of(table: &TableVersion, files: &KeyFiles<'_>) -> Result<KeyIndex> {
    let until = table.version_of(KEY_INDEX_UNTIL).await?;
    match table.version_of(KEY_INDEX).await? {
        Some(id) if until > Some(files.now) => files.read(id).await,
        _ => Ok(KeyIndex::default()),
    }
}

/// The table's latest version, after a file of this version's index was found `missing`. Fails
/// unless a later commit can have swept the file away.
pub(super) async fn after_sweep(table: &TableVersion, missing: Error) -> Result<TableVersion> {
    table.remember().await?;
    let name = &table.name;
    let Some(latest) = TableVersion::open(table.client.clone(), name).await? else {
        return Err(missing);
    };
    let until = latest.version_of(KEY_INDEX_UNTIL).await?;
    let until = until.and_then(DateTime::from_timestamp_millis);
    if let Some(until) = until.filter(|until| *until > Utc::now())
        && latest.version_of(KEY_INDEX).await? == table.version_of(KEY_INDEX).await?
    {
        fail!(
            StoreRefused,
            [
                "table {name}: ",
                missing,
                ", so its keys cannot be checked; restore the folder {FOLDER}, ",
                "or wait until they expire at {until}"
            ]
        );
    }
    Ok(latest)
}

/// For each key, the version of its latest commit. It may be later than `table`.
pub(super) async fn versions(
    mut table: Arc<TableVersion>,
    keys: &[&str],
) -> Result<Vec<Option<u64>>> {
    if keys.is_empty() {
        return Ok(Vec::new());
    }
    loop {
        match versions_in(&table, keys).await {
            Err(missing) if missing.is_stale() => {
                table = Arc::new(after_sweep(&table, missing).await?);
            }
            found => return found,
        }
    }
}

async fn versions_in(table: &TableVersion, keys: &[&str]) -> Result<Vec<Option<u64>>> {
    let files = files(&table.client, &table.name);
    let hashes = Vec::from_iter(keys.iter().map(|key| key_hash(key)));
    let index = index_of(table, &files).await?;
    let mut versions = files.find(&index, &hashes).await?;
    for (key, version) in keys.iter().zip(&mut versions) {
        let lasting = table.version_of(&application("key", key)).await?;
        *version = lasting.map(i64::cast_unsigned).max(*version);
        if let Some(used) = *version {
            let freed = table.version_of(&application("freed", key)).await?;
            version.take_if(|_| freed >= Some(used.cast_signed()));
        }
    }
    Ok(versions)
}

/// Stores the index for the version after `table`. None if no key of the records expires.
pub(super) async fn next_index(
    files: &KeyFiles<'_>,
    table: Option<&TableVersion>,
    records: &[CommitRecord],
) -> Result<Option<KeyIndex>> {
    let version = table.map_or(0, TableVersion::next_version);
    let expiring = |record: &CommitRecord| {
        Some(ExpiringKey {
            hash: key_hash(record.key.as_ref()?),
            version,
            until: record.expires_at()?.timestamp_millis(),
        })
    };
    let keys = Vec::from_iter(records.iter().filter_map(expiring));
    if keys.is_empty() {
        return Ok(None);
    }
    let index = match table {
        Some(table) => index_of(table, files).await?,
        None => KeyIndex::default(),
    };
    files.add(index, keys, version).await.map(Some)
}

/// Removes the files of keys that have expired, which needs no commit.
pub(super) async fn sweep(client: &Arc<DeltaClient>, name: &str) -> Result<()> {
    let mut files = files(client, name);
    files.now -= CLOCK_SKEW_MILLIS;
    if files.list().await?.is_empty() {
        return Ok(());
    }
    let Some(table) = TableVersion::open(client.clone(), name).await? else {
        return Ok(());
    };
    match index_of(&table, &files).await {
        Ok(index) => files.sweep(&index, table.version).await,
        // Another writer has just swept.
        Err(missing) if missing.is_stale() => Ok(()),
        Err(cause) => Err(cause),
    }
}
