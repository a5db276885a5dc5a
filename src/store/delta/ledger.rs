//! weirgate's own records in a table's log. Their names are a stored format.
//!
//! Lasting keys, loaded files and checkpoints are `txn` actions, which must never expire. Under
//! `delta.setTransactionRetentionDuration`, Spark drops a `txn` that is too old, and also one that
//! has no time. So each is dated far ahead. Format version 1 allows a `txn` with no time, which the
//! next commit writes again.

use std::{ops::RangeInclusive, sync::Arc};

use arrow::{
    array::{AsArray, RecordBatch},
    datatypes::{DataType, Int64Type},
};
use futures::{StreamExt, TryStreamExt, future, stream};
use object_store::{ObjectMeta, ObjectStore, ObjectStoreExt};
use parquet::arrow::{ParquetRecordBatchStreamBuilder, ProjectionMask};
use serde_json::{Value, json};

use super::{
    client::{DeltaClient, LOG},
    data_file::DataFile,
    known::{PREFIX, TxnVersions},
};
use crate::{
    convert::typed::cast,
    error::Result,
    store::{by_table::CommitRecord, loaded::FilePlace},
};

/// The table property that says that weirgate created the table.
pub(super) const CREATED: &str = "weirgate.created";
/// The table property that lists, in JSON, the columns of the key whose versions the table keeps.
pub(super) const HISTORY_KEY: &str = "weirgate.history";
/// Starts the table property that notes an applied migration.
pub(super) const MIGRATION: &str = "weirgate.migration.";
/// The member of a `commitInfo` that holds the commit's record.
pub(super) const RECORD: &str = "weirgate";
/// The member that holds a group's records, in its place.
pub(super) const GROUP_RECORDS: &str = "weirgateGroup";
/// The `txn` whose version is the id of the index of keys that expire.
pub(super) const KEY_INDEX: &str = "weirgate-expiring-index";
/// The `txn` whose version is the time, in milliseconds, when the last of those keys ends.
pub(super) const KEY_INDEX_UNTIL: &str = "weirgate-expiring-until";
/// The `txn` whose version is that of the last commit which replaced the rows.
pub(super) const CLEARED: &str = "weirgate-cleared";
/// The `txn` that says that all of weirgate's `txn`s are dated. Every commit has it, so that a
/// reader finds it at once.
pub(super) const LASTING: &str = "weirgate-lasting";
/// The version of a mark whose job was undone, since no `txn` can be removed.
pub(super) const FORGOTTEN: i64 = -1;
pub(super) const RETENTION: &str = "delta.setTransactionRetentionDuration";
/// 9999-01-01, in milliseconds.
const FAR_AHEAD: i64 = 253_370_764_800_000;
const FILES_AT_ONCE: usize = 8;

pub(super) fn application(kind: &str, text: &str) -> String {
    format!(
        "{PREFIX}{kind}-{}",
        &blake3::hash(text.as_bytes()).to_hex()[..32]
    )
}

/// The `txn` whose version is the size of the file that was last loaded from a place, and the one
/// whose version is the file's digest.
pub(super) fn file_applications(place: &FilePlace) -> [String; 2] {
    ["size", "digest"].map(|kind| application(kind, place.prefix()))
}

/// The two `txn`s whose versions are the numbers of a part's position.
pub(super) fn position_applications(source: &str, part: i32) -> [String; 2] {
    ["offset", "topic"].map(|kind| format!("{PREFIX}{kind}-{source}-{part}"))
}

pub(super) fn action(application: &str, version: i64) -> Value {
    json!({ "txn": { "appId": application, "version": version, "lastUpdated": FAR_AHEAD } })
}

/// Empty for a commit that weirgate did not make.
pub(super) fn records_in(commit_info: &mut Value) -> Result<Vec<CommitRecord>> {
    let records = match commit_info.get_mut(GROUP_RECORDS).map(Value::take) {
        Some(Value::Array(records)) => records,
        _ => Vec::from_iter(commit_info.get_mut(RECORD).map(Value::take)),
    };
    records.into_iter().map(CommitRecord::parse).collect()
}

/// A commit, or a checkpoint of Delta's log, or a part of such a checkpoint.
struct LogFile {
    version: u64,
    /// For a checkpoint, how many files it has.
    parts: Option<usize>,
    file: ObjectMeta,
}

impl LogFile {
    fn of(file: ObjectMeta) -> Option<Self> {
        let name = file
            .location
            .as_ref()
            .strip_prefix(LOG)?
            .strip_prefix('/')?;
        let (version, kind) = name.split_once('.')?;
        let parts = match Vec::from_iter(kind.split('.')).as_slice() {
            ["json"] => None,
            _ if file.size == 0 => return None,
            ["checkpoint", "parquet"] | ["checkpoint", _, "parquet" | "json"] => Some(1),
            ["checkpoint", _, parts, "parquet"] => Some(parts.parse().ok()?),
            _ => return None,
        };
        Some(Self {
            version: version.parse().ok()?,
            parts,
            file,
        })
    }
}

/// In order of version.
async fn list(
    client: &DeltaClient,
    table: &str,
    versions: RangeInclusive<u64>,
) -> Result<Vec<LogFile>> {
    let listed = client.objects(table)?.list_with_offset(
        Some(&LOG.into()),
        &format!("{LOG}/{:020}", versions.start()).into(),
    );
    let wanted = listed.try_filter_map(|file| {
        future::ok(LogFile::of(file).filter(|file| versions.contains(&file.version)))
    });
    let mut files: Vec<LogFile> = client.ask(wanted.try_collect()).await?;
    files.sort_by_key(|file| (file.version, file.parts));
    Ok(files)
}

/// The last whole checkpoint and each commit after it up to `version`. None if the listed files
/// leave a gap.
fn segment(mut files: Vec<LogFile>, version: u64) -> Option<Vec<LogFile>> {
    let mut alike = files.chunk_by(|a, b| (a.version, a.parts) == (b.version, b.parts));
    let checkpoint = alike
        .rfind(|alike| alike[0].parts.is_some_and(|parts| alike.len() >= parts))
        .map(|alike| (alike[0].version, alike[0].parts));
    let first_commit = checkpoint.map_or(0, |(version, _)| version + 1);
    files.retain(|file| {
        Some((file.version, file.parts)) == checkpoint
            || (file.parts.is_none() && file.version >= first_commit)
    });
    let commits = files.iter().filter(|file| file.parts.is_none());
    let is_whole = commits.map(|file| file.version).eq(first_commit..=version);
    is_whole.then_some(files)
}

/// Where a listing can start, so that a long log costs no more than a short one. The answer
/// is only a hint.
async fn last_checkpoint(client: &DeltaClient, table: &str) -> Option<u64> {
    let objects = client.objects(table).ok()?;
    let path = format!("{LOG}/_last_checkpoint").into();
    let get = async { objects.get(&path).await?.bytes().await };
    let hint = client.ask(get).await.ok()?;
    serde_json::from_slice::<Value>(&hint).ok()?["version"].as_u64()
}

/// All of weirgate's `txn`s as of `version`. None if the log has been cleaned up since that
/// version was read.
pub(super) async fn at_version(
    client: &DeltaClient,
    table: &str,
    version: u64,
) -> Result<Option<TxnVersions>> {
    let hint = last_checkpoint(client, table)
        .await
        .filter(|hint| (1..=version).contains(hint));
    for first in hint.into_iter().chain([0]) {
        if let Some(files) = segment(list(client, table, first..=version).await?, version) {
            return in_files(client, table, files).await.map(Some);
        }
    }
    Ok(None)
}

/// All of weirgate's `txn`s up to `version`, with those that a checkpoint has let expire.
pub(super) async fn in_whole_log(
    client: &DeltaClient,
    table: &str,
    version: u64,
) -> Result<TxnVersions> {
    in_files(client, table, list(client, table, 0..=version).await?).await
}

async fn in_files(client: &DeltaClient, table: &str, files: Vec<LogFile>) -> Result<TxnVersions> {
    let objects = client.objects(table)?;
    let reads = Vec::from_iter(
        files
            .into_iter()
            .map(|file| in_file(client, objects.clone(), file.file)),
    );
    let mut each_file = stream::iter(reads).buffered(FILES_AT_ONCE);
    let mut versions = TxnVersions::new();
    while let Some(found) = each_file.try_next().await? {
        versions.extend(
            found
                .into_iter()
                .filter(|(application, _)| application.starts_with(PREFIX)),
        );
    }
    Ok(versions)
}

async fn in_file(
    client: &DeltaClient,
    objects: Arc<dyn ObjectStore>,
    file: ObjectMeta,
) -> Result<TxnVersions> {
    if file.location.extension() == Some("json") {
        let bytes = client
            .ask(async { objects.get(&file.location).await?.bytes().await })
            .await?;
        return Ok(bytes
            .split(|byte| *byte == b'\n')
            .filter_map(in_line)
            .collect());
    }
    let checkpoint = DataFile {
        objects,
        path: file.location,
        size: file.size,
    };
    let builder = client
        .ask(ParquetRecordBatchStreamBuilder::new(checkpoint))
        .await?;
    let columns = ProjectionMask::columns(builder.parquet_schema(), ["txn"]);
    let batches = builder.with_projection(columns).build();
    let mut batches = batches.map_err(|cause| client.failure(&cause))?;
    let mut versions = TxnVersions::new();
    while let Some(batch) = client.ask(batches.try_next()).await? {
        versions.extend(in_batch(&batch)?);
    }
    Ok(versions)
}

fn in_line(line: &[u8]) -> Option<(String, i64)> {
    memchr::memmem::find(line, b"\"txn\"")?;
    let action: Value = serde_json::from_slice(line).ok()?;
    Some((
        action["txn"]["appId"].as_str()?.to_owned(),
        action["txn"]["version"].as_i64()?,
    ))
}

fn in_batch(batch: &RecordBatch) -> Result<TxnVersions> {
    let Some(actions) = batch
        .column_by_name("txn")
        .and_then(|column| column.as_struct_opt())
    else {
        return Ok(TxnVersions::new());
    };
    let Some((ids, versions)) = actions
        .column_by_name("appId")
        .zip(actions.column_by_name("version"))
    else {
        return Ok(TxnVersions::new());
    };
    let ids = cast(ids, &DataType::Utf8)?;
    let versions = cast(versions, &DataType::Int64)?;
    let pairs = ids
        .as_string::<i32>()
        .iter()
        .zip(versions.as_primitive::<Int64Type>());
    Ok(pairs
        .filter_map(|(id, version)| Some((id?.to_owned(), version?)))
        .collect())
}
