//! Deleting the data files that no version within a table's retention has.
//!
//! `deltalake-core`'s own would commit to the log with a retry that compares no keys, and would take
//! deletion vectors for unused files.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use chrono::Utc;
use deltalake_core::table::config::TablePropertiesExt;
use futures::{StreamExt, TryStreamExt, future::ready, stream};
use object_store::ObjectMeta;

use super::{
    client::DeltaClient, commit::LONGEST_LOAD, replacement::file_name, table::TableVersion,
};
use crate::error::Result;

/// A file that the log has never named may be a running import's, so it stays at least this long.
const UNNAMED_FILES_STAY: Duration = LONGEST_LOAD.saturating_add(Duration::from_secs(3600));

#[derive(Default)]
pub(super) struct Vacuumed {
    pub files: u64,
    pub bytes: u64,
}

fn is_data_file(object: &ObjectMeta) -> bool {
    let is_hidden = |part: &str| part.starts_with(['_', '.']) && !part.contains('=');
    let path = object.location.as_ref();
    path.ends_with(".parquet") && !path.split('/').any(is_hidden)
}

/// Any other folder may be another table, or a user's.
fn is_in_partition_or_root(object: &ObjectMeta) -> bool {
    let mut folders = object.location.as_ref().rsplit('/').skip(1);
    folders.all(|folder| folder.contains('='))
}

pub(super) async fn vacuum(client: &Arc<DeltaClient>, name: &str) -> Result<Vacuumed> {
    let objects = client.objects(name)?;
    // The listing comes first, so that the log is known for every file in it.
    let listing = objects
        .list(None)
        .try_filter(|object| ready(is_data_file(object)));
    let mut unused: Vec<_> = client.ask(listing.try_collect()).await?;
    let Some(table) = TableVersion::open(client.clone(), name).await? else {
        return Ok(Vacuumed::default());
    };
    let state = table.state().await?;
    // A log may spell a path in several ways, so the name alone is enough to keep a file.
    let name_of = |path: &str| file_name(path).to_owned();
    let mut kept = HashSet::new();
    kept.extend(state.log_data().iter().map(|file| name_of(&file.path())));
    let mut removed_at = HashMap::new();
    let note = state.all_tombstones(&*table.log).try_for_each(|tombstone| {
        let time = tombstone.deletion_timestamp().unwrap_or(i64::MAX);
        let latest = removed_at
            .entry(tombstone.path().into_owned())
            .or_insert(time);
        *latest = time.max(*latest);
        ready(Ok(()))
    });
    client.ask(note).await?;

    let retention = state.table_config().deleted_file_retention_duration();
    let now = Utc::now().timestamp_millis();
    let is_older = |time: i64, age: Duration| {
        u128::try_from(now.saturating_sub(time)).is_ok_and(|passed| passed >= age.as_millis())
    };
    let retained = removed_at
        .iter()
        .filter(|(_, time)| !is_older(**time, retention));
    kept.extend(retained.map(|(path, _)| name_of(path)));
    unused.retain(|object| {
        let path = object.location.as_ref();
        let written = object.last_modified.timestamp_millis();
        let is_abandoned =
            is_in_partition_or_root(object) && is_older(written, retention.max(UNNAMED_FILES_STAY));
        !kept.contains(file_name(path)) && (removed_at.contains_key(path) || is_abandoned)
    });
    let vacuumed = Vacuumed {
        files: unused.len() as u64,
        bytes: unused.iter().map(|object| object.size).sum(),
    };
    let paths = stream::iter(unused).map(|object| Ok(object.location));
    let deleted = objects
        .delete_stream(paths.boxed())
        .map(|deleted| match deleted {
            Ok(_) | Err(object_store::Error::NotFound { .. }) => Ok(()),
            Err(cause) => Err(cause),
        });
    client.ask(deleted.try_collect::<()>()).await?;
    Ok(vacuumed)
}
