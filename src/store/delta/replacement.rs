//! The files that a commit takes out of a table, and whether other writers' commits have made that
//! wrong since the table was read.

use std::{collections::HashSet, sync::Arc};

use object_store::path::Path;
use serde::Deserialize;
use serde_json::Value;

use super::{
    client::DeltaClient,
    live_file::{FileFacts, LiveFile},
    skipping::FileFilter,
    table::TableVersion,
};
use crate::error::Result;

pub(super) struct Replacement {
    /// The version that was read.
    pub version: u64,
    /// A file that this takes would have been read, had it been there.
    filter: Arc<FileFilter>,
    /// The names of the files that were read.
    read: HashSet<String>,
    pub removals: Vec<Value>,
    /// False if the new files hold the same rows as the old.
    pub changes_rows: bool,
}

#[derive(Deserialize)]
struct FileActions {
    add: Option<AddedFile>,
    remove: Option<RemovedFile>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct AddedFile {
    data_change: bool,
    #[serde(flatten)]
    facts: FileFacts,
}

#[derive(Deserialize)]
struct RemovedFile {
    path: String,
}

/// Writers make it unique, and spell the rest of a path in several ways.
pub(super) fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

impl Replacement {
    /// `is_replaced` is asked of each position in `read`.
    pub fn new(
        version: u64,
        filter: Arc<FileFilter>,
        read: Vec<LiveFile>,
        is_replaced: impl Fn(usize) -> bool,
    ) -> Self {
        let names = read.iter().map(|file| file_name(file.path.as_ref()));
        let names = names.map(String::from).collect();
        let replaced = read
            .into_iter()
            .enumerate()
            .filter(|(at, _)| is_replaced(*at));
        Self {
            version,
            filter,
            read: names,
            removals: replaced.map(|(_, file)| file.removal).collect(),
            changes_rows: true,
        }
    }

    pub fn of_compaction(version: u64, files: Vec<LiveFile>) -> Self {
        let mut replacement = Self::new(version, Arc::default(), files, |_| true);
        replacement.changes_rows = false;
        for removal in &mut replacement.removals {
            removal["remove"]["dataChange"] = false.into();
        }
        replacement
    }

    /// Whether none of these versions has removed a file that was read, or added rows that would
    /// have been.
    pub async fn outlasts(
        &self,
        client: &DeltaClient,
        table: &str,
        versions: impl Iterator<Item = u64>,
    ) -> Result<bool> {
        for version in versions {
            let Some(entry) = client.log_entry(table, version).await? else {
                return Ok(false);
            };
            let mut lines = serde_json::Deserializer::from_slice(&entry).into_iter();
            if !lines.all(|line| line.is_ok_and(|line| !self.conflicts_with(&line))) {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Asked once a file could not be read, since it may have been replaced and vacuumed meanwhile.
    /// `table` is the version that was read.
    pub async fn has_lost(&self, table: &TableVersion) -> Result<bool> {
        let Ok(Some(latest)) = TableVersion::open(table.client.clone(), &table.name).await else {
            return Ok(false);
        };
        let later = table.next_version()..=latest.version;
        Ok(!self.outlasts(&table.client, &table.name, later).await?)
    }

    fn conflicts_with(&self, actions: &FileActions) -> bool {
        let was_read = |removed: &RemovedFile| {
            let path = Path::from_url_path(file_name(&removed.path));
            path.map_or(true, |name| self.read.contains(name.as_ref()))
        };
        let is_missed = |added: &AddedFile| added.data_change && self.filter.takes(&added.facts);
        actions.remove.as_ref().is_some_and(was_read) || actions.add.as_ref().is_some_and(is_missed)
    }
}
