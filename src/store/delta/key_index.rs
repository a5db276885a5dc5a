//! The keys that expire, in files beside a table's log. They are a stored format.
//!
//! Such a key cannot be a `txn`. Only `delta.setTransactionRetentionDuration` removes one, and that
//! property would end other writers' `txn`s too.
//!
//! A commit with such keys first writes a new index, which has the latest keys and names the
//! [runs](super::key_run) that have the others. The commit's `txn` names that index, so the keys
//! count from the same instant as the rows. No file is ever changed. A file's id starts with the
//! version that it was written for, so once the table has that version, a file that the table's
//! index does not name will never be named.

use std::{collections::HashMap, ops::Range};

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use object_store::{ObjectStoreExt, path::Path};
use serde::{Deserialize, Serialize};

use super::{
    client::{ConditionalPut, DeltaClient},
    key_run::{self, ExpiringKey, KeyRun},
};
use crate::{
    blocking,
    error::{Error, Result, error},
};

/// `VACUUM` passes over a folder whose name starts with an underscore.
pub(super) const FOLDER: &str = "_weirgate_keys";
/// The bits of an id that tell rivals' files for one version apart.
const RANDOM_BITS: u32 = 24;
/// Every commit writes the latest keys again, so they are few.
const MOST_LATEST: usize = 1024;
/// Runs are merged in memory, where this many keys take 8 MiB.
const MOST_IN_A_RUN: usize = 1 << 18;
/// How much of a table's runs stays in memory between commits.
const KEPT_PREFIX_BYTES: usize = 16 << 20;
/// A sweep makes the readers of older versions start again, so not every commit makes one.
const COMMITS_A_SWEEP: u64 = 32;

#[derive(Default, Serialize, Deserialize)]
pub(super) struct KeyIndex {
    /// None for an index that is not stored.
    #[serde(skip)]
    id: Option<i64>,
    /// How many commits have written it.
    commits: u64,
    /// The oldest first.
    runs: Vec<KeyRun>,
    latest: Vec<ExpiringKey>,
}

impl KeyIndex {
    /// When its last key ends.
    pub fn until(&self) -> i64 {
        let of_runs = self.runs.iter().map(|run| run.until);
        let of_latest = self.latest.iter().map(|key| key.until);
        of_runs.chain(of_latest).max().unwrap_or_default()
    }

    pub fn id(&self) -> Option<i64> {
        self.id
    }

    pub fn is_sweep_due(&self) -> bool {
        self.commits % COMMITS_A_SWEEP == 1
    }

    fn drop_expired(&mut self, now: i64) {
        self.runs.retain(|run| run.until > now);
        self.latest.retain(|key| key.until > now);
    }
}

fn index_path(id: i64) -> String {
    format!("{FOLDER}/{id:020}.json")
}

fn run_path(id: i64) -> String {
    format!("{FOLDER}/{id:020}.keys")
}

/// The version that a file was written for.
fn version_in(path: &Path) -> Option<u64> {
    let (id, _) = path.filename()?.split_once('.')?;
    Some(id.parse::<u64>().ok()? >> RANDOM_BITS)
}

/// One table's files of keys. A call fails as [stale](Error::stale) if a file is missing, since a
/// later commit may have swept it away.
pub(super) struct KeyFiles<'a> {
    pub client: &'a DeltaClient,
    pub table: &'a str,
    /// In milliseconds. A key that ends by then counts as forgotten.
    pub now: i64,
}

impl KeyFiles<'_> {
    async fn get(&self, path: &str, range: Option<Range<usize>>) -> Result<Bytes> {
        let objects = self.client.objects(self.table)?;
        let location = Path::from(path);
        let get = async {
            match &range {
                Some(range) => {
                    let range = range.start as u64..range.end as u64;
                    objects.get_range(&location, range).await
                }
                None => objects.get(&location).await?.bytes().await,
            }
        };
        match self.client.awaited().outcome(get).await? {
            Ok(bytes) if range.is_some_and(|range| range.len() != bytes.len()) => {
                Err(self.unreadable(path, "it is cut short"))
            }
            Ok(bytes) => Ok(bytes),
            Err(object_store::Error::NotFound { .. }) => {
                Err(Error::stale(format!("{path} is missing")))
            }
            Err(cause) => Err(self.client.failure(&cause)),
        }
    }

    fn unreadable(&self, path: &str, cause: impl std::fmt::Display) -> Error {
        let table = self.table;
        error!(
            StoreRefused,
            "table {table}: {path} cannot be read ({cause}); restore it from a backup"
        )
    }

    async fn create(&self, path: &str, bytes: Bytes) -> Result<()> {
        match self.client.create(self.table, path, bytes.clone()).await? {
            ConditionalPut::Created => Ok(()),
            // A put that was sent twice meets its own file.
            ConditionalPut::AlreadyThere if self.get(path, None).await? == bytes => Ok(()),
            ConditionalPut::AlreadyThere => Err(error!(Busy, "{path} is taken; run it again")),
        }
    }

    /// Without what has expired.
    pub async fn read(&self, id: i64) -> Result<KeyIndex> {
        let path = index_path(id);
        let index = serde_json::from_slice(&self.get(&path, None).await?);
        let mut index: KeyIndex = index.map_err(|cause| self.unreadable(&path, cause))?;
        index.id = Some(id);
        index.drop_expired(self.now);
        Ok(index)
    }

    /// For each hash, the latest version that has its key.
    pub async fn find(&self, index: &KeyIndex, hashes: &[u128]) -> Result<Vec<Option<u64>>> {
        let mut found = HashMap::<u128, Option<u64>>::new();
        found.extend(hashes.iter().map(|hash| (*hash, None)));
        let in_runs = self.candidates(&index.runs, hashes).await?;
        for key in in_runs.iter().chain(&index.latest) {
            if key.until > self.now
                && let Some(version) = found.get_mut(&key.hash)
            {
                *version = Some(key.version).max(*version);
            }
        }
        Ok(hashes.iter().map(|hash| found[hash]).collect())
    }

    /// The runs' keys that may have one of the hashes.
    async fn candidates(&self, runs: &[KeyRun], hashes: &[u128]) -> Result<Vec<ExpiringKey>> {
        let remembered = self.client.key_prefixes.get(self.table).unwrap_or_default();
        let mut kept = HashMap::new();
        let mut seen_bytes = 0;
        let mut keys = Vec::new();
        for run in runs {
            let path = run_path(run.id);
            let prefixes = match remembered.get(run) {
                Some(prefixes) => prefixes.clone(),
                None => self.get(&path, Some(run.bytes_of_prefixes())).await?,
            };
            for hash in hashes {
                let positions = key_run::candidates(&prefixes, *hash);
                if !positions.is_empty() {
                    let bytes = self.get(&path, Some(run.bytes_of_keys(positions))).await?;
                    keys.extend(key_run::decoded(&bytes));
                }
            }
            seen_bytes += prefixes.len();
            if seen_bytes <= KEPT_PREFIX_BYTES {
                kept.insert(*run, prefixes);
            }
        }
        self.client.key_prefixes.put(self.table, kept);
        Ok(keys)
    }

    /// Stores the index that has these keys too, for the commit that is to be `version`.
    pub async fn add(
        &self,
        mut index: KeyIndex,
        keys: Vec<ExpiringKey>,
        version: u64,
    ) -> Result<KeyIndex> {
        let random = uuid::Uuid::now_v7().as_u64_pair().1 % (1 << RANDOM_BITS);
        let id = (version << RANDOM_BITS | random).cast_signed();
        index.id = Some(id);
        index.commits = index.commits.wrapping_add(1);
        index.latest.extend(keys);
        if index.latest.len() > MOST_LATEST {
            self.move_latest_to_a_run(&mut index, id).await?;
        }
        let json = serde_json::to_vec(&index).map_err(Error::internal)?;
        self.create(&index_path(id), json.into()).await?;
        Ok(index)
    }

    /// The new run takes in the runs that are not much larger, so that there are few.
    async fn move_latest_to_a_run(&self, index: &mut KeyIndex, id: i64) -> Result<()> {
        let mut keys = std::mem::take(&mut index.latest);
        while let Some(run) = index
            .runs
            .pop_if(|run| run.keys <= 2 * keys.len() && run.keys + keys.len() <= MOST_IN_A_RUN)
        {
            let all = run.bytes_of_keys(0..run.keys);
            let bytes = self.get(&run_path(run.id), Some(all)).await?;
            keys.extend(key_run::decoded(&bytes).filter(|key| key.until > self.now));
        }
        let (run, file) = blocking::run(move || Ok(KeyRun::encode(id, keys))).await?;
        index.runs.push(run);
        self.create(&run_path(id), file).await
    }

    pub async fn list(&self) -> Result<Vec<Path>> {
        let listed = self.client.objects(self.table)?.list(Some(&FOLDER.into()));
        let paths = listed.map_ok(|file| file.location);
        self.client.ask(paths.try_collect()).await
    }

    /// Removes the files that no version from `version` on can need. `index` is that version's.
    pub async fn sweep(&self, index: &KeyIndex, version: u64) -> Result<()> {
        let mut needed = Vec::from_iter(index.runs.iter().map(|run| run_path(run.id)));
        needed.extend(index.id.map(index_path));
        let mut unneeded = self.list().await?;
        unneeded.retain(|path| {
            version_in(path).is_some_and(|written_for| written_for <= version)
                && !needed.iter().any(|needed| needed == path.as_ref())
        });
        let objects = self.client.objects(self.table)?;
        let mut deletions = objects.delete_stream(stream::iter(unneeded).map(Ok).boxed());
        while let Some(deleted) = self.client.awaited().outcome(deletions.next()).await? {
            match deleted {
                Ok(_) | Err(object_store::Error::NotFound { .. }) => {}
                Err(cause) => return Err(self.client.failure(&cause)),
            }
        }
        Ok(())
    }
}
