//! The lake's folder or bucket, and writing there durably. `object_store` never syncs a local
//! file, so local files are written here.

use std::{
    collections::HashMap,
    fs::{self, File},
    io::{self, Write},
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use bytes::Bytes;
use deltalake_core::logstore::{LogStoreRef, StorageConfig, default_logstore};
use futures::TryFutureExt;
use object_store::{
    ObjectStore, PutMode, local::LocalFileSystem, path::Path as ObjectPath, prefix::PrefixStore,
};
use tokio::{runtime::Handle, sync::OnceCell};
use url::Url;

use super::{
    data_file::DataFile, key_run::KeyRun, known::KnownVersion, live_file::LiveFile,
    writers::LocalWriters,
};
use crate::{
    blocking,
    error::{Error, Result, error, fail},
    source::Remote,
    spec::address,
    store::{OWN_PREFIX, by_table::Lately},
    waiting::Awaited,
};

/// The folder of a table's log.
pub(super) const LOG: &str = "_delta_log";
/// How long a table that is not used stays in memory. It is short, since the log's clean-up must
/// not reach the entries after a version that is remembered.
const REMEMBERED_FOR: Duration = Duration::from_secs(60);
const REMEMBERED_TABLES: usize = 64;

/// Where the tables are.
#[derive(Clone)]
pub(super) struct LakePlace {
    /// As given, secrets and all.
    address: String,
    /// None for object storage.
    folder: Option<PathBuf>,
}

impl LakePlace {
    pub fn parse(place: &str) -> Result<Self> {
        let path = match place.strip_prefix("file://") {
            Some(path) => Some(address::decoded(path)),
            None if address::is_address(place) => None,
            None => Some(place.to_owned()),
        };
        if place.is_empty() || (path.is_none() && place.starts_with("http")) {
            fail!(
                Usage,
                "write delta:FOLDER, or delta: before an s3, gs or az address"
            );
        }
        let folder = path.map(std::path::absolute).transpose();
        Ok(Self {
            address: place.to_owned(),
            folder: folder.map_err(Error::internal)?,
        })
    }
}

/// The outcome of a write that must not replace a file.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum ConditionalPut {
    Created,
    AlreadyThere,
}

pub(super) struct DeltaClient {
    place: LakePlace,
    store: Arc<dyn ObjectStore>,
    /// The lake within `store`.
    root: Url,
    honours_conditions: OnceCell<()>,
    pub known: Lately<KnownVersion>,
    /// The start of each run of keys that was searched last.
    pub key_prefixes: Lately<HashMap<KeyRun, Bytes>>,
    pub writers: LocalWriters,
}

impl DeltaClient {
    pub async fn connect(place: LakePlace) -> Result<Arc<Self>> {
        blocking::run(move || Self::connect_blocking(place).map(Arc::new)).await
    }

    fn connect_blocking(mut place: LakePlace) -> Result<Self> {
        let store: Arc<dyn ObjectStore>;
        let root: Option<Url>;
        if let Some(folder) = &mut place.folder {
            if let Ok(canonical) = fs::canonicalize(&folder) {
                *folder = canonical;
            }
            store = Arc::new(LocalFileSystem::new());
            // Parsing the address anew resolves each `..` in a folder that does not exist yet.
            let url = Url::from_directory_path(folder).ok();
            root = url.and_then(|url| url.as_str().parse().ok());
        } else {
            let remote = Remote::connect(&place.address, None, &Handle::current())?;
            let bucket = Url::parse(&remote.name("")).ok();
            let parts = remote.key.split('/').filter(|part| !part.is_empty());
            root = bucket.and_then(|bucket| below(bucket, parts));
            store = remote.store;
        }
        let Some(root) = root else {
            let shown = address::masked(&place.address);
            fail!(Usage, "{shown} cannot be the place of Delta tables")
        };
        Ok(Self {
            place,
            store,
            root,
            honours_conditions: OnceCell::new(),
            known: Lately::new(REMEMBERED_FOR, REMEMBERED_TABLES),
            key_prefixes: Lately::new(REMEMBERED_FOR, REMEMBERED_TABLES),
            writers: LocalWriters::new(),
        })
    }

    fn masked_address(&self) -> String {
        address::masked(&self.place.address)
    }

    /// The objects in a table's folder, or in the lake's.
    fn within(&self, table: Option<&str>) -> Result<Arc<dyn ObjectStore>> {
        let url = below(self.root.clone(), table);
        let url = url.ok_or_else(|| Error::internal("an address has no path"))?;
        let prefix = ObjectPath::from_url_path(url.path());
        let prefix = prefix.map_err(|cause| error!(Usage, "{url}: {cause}"))?;
        Ok(Arc::new(PrefixStore::new(self.store.clone(), prefix)))
    }

    pub fn objects(&self, table: &str) -> Result<Arc<dyn ObjectStore>> {
        self.within(Some(table))
    }

    pub fn data_file(&self, table: &str, file: &LiveFile) -> Result<DataFile> {
        Ok(DataFile {
            objects: self.objects(table)?,
            path: file.path.clone(),
            size: file.size,
        })
    }

    /// Delta's kernel decodes a path twice, and so would look for `a%20b` in `a b`. So the kernel
    /// gets the table as the root of a store.
    pub fn log_store(&self, table: &str) -> Result<LogStoreRef> {
        let objects = self.objects(table)?;
        let root = Url::parse("file:///").map_err(Error::internal)?;
        Ok(default_logstore(
            objects.clone(),
            objects,
            &root,
            &StorageConfig::default(),
        ))
    }

    /// None on object storage.
    pub fn local_path(&self, table: &str, path: &str) -> Option<PathBuf> {
        Some(self.place.folder.as_ref()?.join(table).join(path))
    }

    pub async fn folders(&self) -> Result<Vec<String>> {
        let listed = self
            .ask(self.within(None)?.list_with_delimiter(None))
            .await?;
        let names = listed
            .common_prefixes
            .iter()
            .filter_map(ObjectPath::filename);
        Ok(names.map(String::from).collect())
    }

    /// Whether the lake's own folder has a log.
    pub async fn is_a_table(&self) -> Result<bool> {
        let listed = self
            .ask(self.objects(LOG)?.list_with_delimiter(None))
            .await?;
        let mut files = listed.objects.iter();
        Ok(files.any(|file| file.location.extension() == Some("json")))
    }

    pub fn awaited(&self) -> Awaited {
        Awaited::answer(format!("an answer from {}", self.masked_address()))
    }

    /// Awaits work that may take many requests. `object_store` gives up on each of them by itself.
    pub async fn ask<T, E: std::error::Error + 'static>(
        &self,
        work: impl Future<Output = Result<T, E>>,
    ) -> Result<T> {
        let work = work.map_err(|cause| self.failure(&cause));
        self.awaited().patiently().bound(work).await
    }

    /// None if the log does not have that version.
    pub async fn log_entry(&self, table: &str, version: u64) -> Result<Option<Bytes>> {
        let log = self.log_store(table)?;
        let read = log
            .read_commit_entry(version)
            .map_err(|cause| self.failure(&cause));
        self.awaited().bound(read).await
    }

    pub fn failure(&self, cause: &(dyn std::error::Error + 'static)) -> Error {
        let text = cause.to_string();
        // A refusal's XML body can repeat the access key and the signature.
        let before_body = text.split("<?xml").next().unwrap_or_default();
        let message = address::scrubbed(before_body, &self.place.address);
        let place = self.masked_address();
        let mut causes = std::iter::successors(Some(cause), |cause| cause.source());
        match causes.find_map(|cause| cause.downcast_ref::<object_store::Error>()) {
            Some(object_store::Error::Generic { .. }) => {
                error!(
                    StoreUnavailable,
                    "{place}: {message}; check the address and the network"
                )
            }
            _ => error!(StoreRefused, "{place}: {message}"),
        }
    }

    /// Writes a file whole, unless it exists.
    pub async fn create(&self, table: &str, path: &str, bytes: Bytes) -> Result<ConditionalPut> {
        if let Some(path) = self.local_path(table, path) {
            return blocking::run(move || create_local(&path, &bytes)).await;
        }
        let objects = self.objects(table)?;
        let path = ObjectPath::from(path);
        let put = objects.put_opts(&path, bytes.into(), PutMode::Create.into());
        match self.awaited().outcome(put).await? {
            Ok(_) => Ok(ConditionalPut::Created),
            Err(object_store::Error::AlreadyExists { .. }) => Ok(ConditionalPut::AlreadyThere),
            Err(cause) => Err(self.failure(&cause)),
        }
    }

    /// Some stores that speak S3 ignore the condition, and two writers would then overwrite each
    /// other's commits.
    pub async fn check_conditional_puts(&self) -> Result<()> {
        if self.place.folder.is_none() {
            self.honours_conditions
                .get_or_try_init(|| self.probe())
                .await?;
        }
        Ok(())
    }

    async fn probe(&self) -> Result<()> {
        for _ in 0..2 {
            let put = self.create(OWN_PREFIX, "probe", Bytes::new()).await?;
            if put == ConditionalPut::AlreadyThere {
                return Ok(());
            }
        }
        fail!(
            StoreRefused,
            "{} ignores If-None-Match, so commits there would not be safe; upgrade it",
            self.masked_address()
        )
    }
}

fn below<'a>(mut url: Url, parts: impl IntoIterator<Item = &'a str>) -> Option<Url> {
    url.path_segments_mut()
        .ok()?
        .pop_if_empty()
        .extend(parts)
        .push("");
    Some(url)
}

fn create_local(path: &Path, bytes: &[u8]) -> Result<ConditionalPut> {
    match write_new(path, bytes) {
        Ok(()) => Ok(ConditionalPut::Created),
        Err(cause) if cause.kind() == io::ErrorKind::AlreadyExists && path.exists() => {
            Ok(ConditionalPut::AlreadyThere)
        }
        Err(cause) => Err(Error::disk(path.display(), cause)),
    }
}

fn write_new(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let folder = path.parent().unwrap_or(path);
    fs::create_dir_all(folder)?;
    let mut draft = tempfile::Builder::new()
        .prefix(".weirgate")
        .make_in(folder, |hidden| File::create_new(hidden))?;
    draft.write_all(bytes)?;
    draft.as_file().sync_all()?;
    draft.persist_noclobber(path)?;
    // The log's folder, the table's and the lake's.
    sync_folders(folder, 3)
}

/// A new name survives a loss of power only once its folder is synced, and so on upwards for new
/// folders. This blocks.
pub(super) fn sync_folders(folder: &Path, levels: usize) -> io::Result<()> {
    for folder in folder.ancestors().take(levels) {
        File::open(folder)?.sync_all()?;
    }
    Ok(())
}
