//! One file or object, pinned, and the ways to read and identify it.
//!
//! Receipts and the ledger store the hashes, tags and pins that are spelt here.

use std::{
    fs::{File, Metadata},
    io::{self, BufReader, Read},
    ops::Range,
    path::{Path, PathBuf},
    sync::{Arc, Mutex, OnceLock},
    time::SystemTime,
};

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use tokio_util::sync::CancellationToken;
use url::Url;

use super::{
    Blob, BlobReader, Compression, Spool,
    archive::{MemberInflater, ZipMember},
    blob::{DiskBytes, FileVersion, ReadAt},
    failure::{self, unreadable},
    object::PinnedObject,
    spool::FinishedSpool,
};
use crate::{
    error::{Error, Result},
    spec::{Format, RdfSyntax, SourceRecord},
};

/// Where an input's bytes are.
#[derive(Clone)]
enum InputPlace {
    File { path: PathBuf, version: FileVersion },
    Spool { file: Arc<Mutex<File>>, start: u64 },
    Memory(Bytes),
    Object(Arc<PinnedObject>),
    Archived(Arc<ArchivedFile>),
}

/// A file within a zip archive.
pub(super) struct ArchivedFile {
    pub archive: Arc<Input>,
    pub member: ZipMember,
}

impl ArchivedFile {
    pub fn name(&self) -> String {
        self.member.name_within(&self.archive.name)
    }

    fn inflater(&self) -> MemberInflater {
        let archive = self.archive.clone();
        MemberInflater::new(self.name(), self.member.clone(), move |stop| {
            archive.open(stop)
        })
    }
}

/// Bytes that are pinned, and whose format is not known yet.
pub(super) struct PinnedBytes {
    place: InputPlace,
    size: u64,
}

impl PinnedBytes {
    pub fn of_file(path: PathBuf, metadata: &Metadata) -> Self {
        let version = FileVersion::of(metadata);
        Self {
            place: InputPlace::File { path, version },
            size: metadata.len(),
        }
    }

    pub fn of_spool(spool: Spool) -> Result<Self> {
        let spool = spool.finish()?;
        Ok(Self::of_spool_part(&spool, 0..spool.size))
    }

    pub fn of_spool_part(spool: &FinishedSpool, part: Range<u64>) -> Self {
        Self {
            place: InputPlace::Spool {
                file: spool.file.clone(),
                start: part.start,
            },
            size: part.end - part.start,
        }
    }

    pub fn of_object(object: PinnedObject) -> Self {
        Self {
            size: object.meta.size,
            place: InputPlace::Object(Arc::new(object)),
        }
    }

    /// When the file or the object last changed, if it is one.
    pub fn modified(&self) -> Option<SystemTime> {
        match &self.place {
            InputPlace::File { version, .. } => version.modified,
            InputPlace::Object(object) => Some(object.meta.last_modified.into()),
            InputPlace::Spool { .. } | InputPlace::Memory(_) | InputPlace::Archived(_) => None,
        }
    }

    pub fn of_archived(file: ArchivedFile) -> Self {
        Self {
            size: file.member.size,
            place: InputPlace::Archived(Arc::new(file)),
        }
    }
}

#[derive(Clone)]
pub(crate) struct Input {
    /// The path or address, with secrets masked.
    pub name: Arc<str>,
    /// The file name without suffixes.
    pub stem: Option<String>,
    pub format: Format,
    /// Whether neither a suffix nor the user gave the format.
    pub format_assumed: bool,
    pub syntax: Option<RdfSyntax>,
    /// For an RDF document that is no stream: its URL without secrets, or the name that it was
    /// uploaded under.
    pub address: Option<String>,
    pub compression: Option<Compression>,
    pub size: u64,
    /// Whether the bytes came through a pipe, or another channel on which a sender's failure looks
    /// like the end.
    pub may_be_cut: bool,
    /// Whether this is a stream, whose name identifies no file.
    pub(super) is_anonymous: bool,
    /// Whether this is the body of a request.
    pub is_body: bool,
    /// The offset, in the decoded text, of the first record that `--once` has not loaded.
    pub unloaded_from: u64,
    /// The `name=value` folders in the path.
    pub partitions: Vec<(String, Option<String>)>,
    /// Where a JSON document's records are, once a pass has found out.
    pub records_path: OnceLock<Option<String>>,
    place: InputPlace,
    hash: OnceLock<blake3::Hash>,
}

/// An input's name, and what shows whether it is still the same.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Pin {
    pub name: String,
    version: String,
}

impl Input {
    pub(super) fn new(name: &str, bytes: PinnedBytes, format: Format) -> Self {
        Self {
            name: name.into(),
            stem: None,
            format,
            format_assumed: false,
            syntax: None,
            address: None,
            compression: None,
            size: bytes.size,
            may_be_cut: false,
            is_anonymous: false,
            is_body: false,
            unloaded_from: 0,
            partitions: Vec::new(),
            records_path: OnceLock::new(),
            place: bytes.place,
            hash: OnceLock::new(),
        }
    }

    pub fn spooled(name: &str, spool: Spool, format: Format) -> Result<Self> {
        Ok(Self::new(name, PinnedBytes::of_spool(spool)?, format))
    }

    pub fn in_memory(name: &str, bytes: Bytes, format: Format) -> Self {
        let size = bytes.len() as u64;
        let place = InputPlace::Memory(bytes);
        Self::new(name, PinnedBytes { place, size }, format)
    }

    /// Marks the input as the body of a request.
    pub fn into_body(self) -> Self {
        Self {
            is_anonymous: true,
            is_body: true,
            ..self
        }
    }

    pub fn is_archived(&self) -> bool {
        matches!(self.place, InputPlace::Archived(_))
    }

    /// The file on disk that holds the bytes, which may be an archive.
    pub fn local_path(&self) -> Option<&PathBuf> {
        match &self.place {
            InputPlace::File { path, .. } => Some(path),
            InputPlace::Archived(file) => file.archive.local_path(),
            InputPlace::Spool { .. } | InputPlace::Memory(_) | InputPlace::Object(_) => None,
        }
    }

    /// The path with its links resolved, for an input on disk.
    fn real_path(&self) -> Option<PathBuf> {
        let mut real = self.local_path()?.canonicalize().ok()?;
        if let InputPlace::Archived(file) = &self.place {
            real.push(&file.member.path);
        }
        Some(real)
    }

    /// The full path or address, which is the same from any working folder. A stream has none.
    pub fn full_address(&self) -> Option<String> {
        match self.local_path() {
            Some(_) => Some(self.real_path()?.to_string_lossy().into_owned()),
            None if self.is_anonymous => None,
            None => Some(self.name.to_string()),
        }
    }

    /// The value for [`Input::address`]: a URL with no login or query, else the name.
    pub(super) fn document_address(&self) -> String {
        let of_file = |path: &Path| Url::from_file_path(path).ok();
        let url = match self.local_path() {
            Some(_) => self.real_path().as_deref().and_then(of_file),
            None => Url::parse(&self.name)
                .ok()
                .or_else(|| of_file(Path::new(&*self.name))),
        };
        let Some(mut url) = url else {
            return self.name.to_string();
        };
        url.set_query(None);
        // These fail only for a URL that can have no login.
        url.set_username("").ok();
        url.set_password(None).ok();
        url.into()
    }

    /// The file as it was when it had only its first `size` bytes.
    pub fn head(&self, size: u64) -> Self {
        Self {
            size,
            hash: OnceLock::new(),
            ..self.clone()
        }
    }

    pub fn after(&self, unloaded_from: u64) -> Self {
        Self {
            unloaded_from,
            ..self.clone()
        }
    }

    /// The bytes as they are stored.
    pub fn open(&self, stop: &CancellationToken) -> Result<Blob> {
        let bytes: Arc<dyn ReadAt> = match &self.place {
            InputPlace::File { path, version } => {
                let file = File::open(path).map_err(|cause| unreadable(&self.name, &cause))?;
                Arc::new(DiskBytes {
                    name: self.name.clone(),
                    file: Arc::new(Mutex::new(file)),
                    offset: 0,
                    pinned: Some(*version),
                })
            }
            InputPlace::Spool { file, start } => Arc::new(DiskBytes {
                name: self.name.clone(),
                file: file.clone(),
                offset: *start,
                pinned: None,
            }),
            InputPlace::Memory(bytes) => Arc::new(bytes.clone()),
            InputPlace::Object(object) => object.clone(),
            InputPlace::Archived(file) => Arc::new(file.inflater()),
        };
        Ok(Blob::new(self.name.clone(), self.size, bytes, stop))
    }

    /// The bytes from first to last, decompressed. `progress` hears how many stored bytes were
    /// read.
    pub fn stream<'a>(
        &'a self,
        stop: &CancellationToken,
        progress: &'a dyn Fn(u64),
    ) -> Result<Box<dyn Read + 'a>> {
        let hasher = self.hash.get().is_none().then(blake3::Hasher::new);
        let blob = self.open(stop)?;
        let read_size = blob.read_size();
        let stored = HashingReader {
            reader: BlobReader::new(blob),
            hasher,
            hash: &self.hash,
            progress,
        };
        let buffered = BufReader::with_capacity(read_size, stored);
        match self.compression {
            Some(compression) => compression
                .decoder(buffered)
                .map_err(|cause| self.failure(cause)),
            None => Ok(Box::new(buffered)),
        }
    }

    /// The bytes at any offset, decompressed onto disk first if need be.
    pub fn blob(&self, stop: &CancellationToken) -> Result<Blob> {
        if self.compression.is_none() && !self.is_archived() {
            return self.open(stop);
        }
        let spool = Spool::of(self.stream(stop, &|_| {})?, stop, |cause| {
            self.failure(cause)
        })?;
        Self::spooled(&self.name, spool, self.format)?.open(stop)
    }

    /// The error behind a failed read of [`Input::stream`].
    pub fn failure(&self, cause: io::Error) -> Error {
        failure::of_read(&self.name, cause)
    }

    pub fn object_tag(&self) -> Option<String> {
        match &self.place {
            InputPlace::Object(object) => object.tag(),
            InputPlace::Archived(file) => {
                let tag = file.archive.object_tag()?;
                Some(format!("{tag}/{}", file.member.path))
            }
            InputPlace::File { .. } | InputPlace::Spool { .. } | InputPlace::Memory(_) => None,
        }
    }

    /// The hash of the stored bytes. Reads them all, unless an earlier pass has done so.
    pub fn content_hash(&self, stop: &CancellationToken) -> Result<String> {
        let hash = match self.hash.get() {
            Some(hash) => *hash,
            None => {
                let blob = self.open(stop)?;
                let reader = BufReader::with_capacity(blob.read_size(), BlobReader::new(blob));
                let mut hasher = blake3::Hasher::new();
                hasher
                    .update_reader(reader)
                    .map_err(|cause| self.failure(cause))?;
                *self.hash.get_or_init(|| hasher.finalize())
            }
        };
        Ok(format!("blake3:{hash}"))
    }

    pub fn pin(&self, stop: &CancellationToken) -> Result<Pin> {
        let version = match &self.place {
            InputPlace::File { version, .. } => version
                .modified
                .map(|time| chrono::DateTime::<chrono::Utc>::from(time).to_rfc3339())
                .unwrap_or_default(),
            InputPlace::Object(object) => object
                .meta
                .e_tag
                .clone()
                .unwrap_or_else(|| object.meta.last_modified.to_rfc3339()),
            InputPlace::Spool { .. } | InputPlace::Memory(_) => self.content_hash(stop)?,
            InputPlace::Archived(file) => file.archive.pin(stop)?.version,
        };
        Ok(Pin {
            name: self.name.to_string(),
            version: format!("{} {version}", self.size),
        })
    }

    /// What a receipt keeps of this input.
    pub fn record(&self, stop: &CancellationToken) -> Result<SourceRecord> {
        let content = match self.object_tag() {
            Some(tag) => tag,
            None => self.content_hash(stop)?,
        };
        let version = match &self.place {
            InputPlace::Object(object) => object.meta.version.clone(),
            _ => None,
        };
        Ok(SourceRecord {
            address: self.name.to_string(),
            content: Some(content),
            version,
        })
    }

    /// Extends the mark `content` with the values that the partition folders add to each row.
    pub fn with_partitions(&self, content: &str) -> String {
        let mut mark = content.to_owned();
        for (name, value) in &self.partitions {
            let folder = format!("{name}={}", value.as_deref().unwrap_or_default());
            mark.push(' ');
            mark.push_str(&blake3::hash(folder.as_bytes()).to_hex());
        }
        mark
    }

    /// The [`Input::content_hash`], if a pass has already computed it.
    pub fn known_hash(&self) -> Option<String> {
        self.hash.get().map(|hash| format!("blake3:{hash}"))
    }
}

/// Hashes the bytes as they pass, so that the receipt costs no pass of its own.
struct HashingReader<'a> {
    reader: BlobReader,
    hasher: Option<blake3::Hasher>,
    hash: &'a OnceLock<blake3::Hash>,
    progress: &'a dyn Fn(u64),
}

impl Read for HashingReader<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.reader.read(buffer)?;
        if let Some(hasher) = &mut self.hasher {
            hasher.update(&buffer[..count]);
            if self.reader.is_at_end() {
                self.hash.get_or_init(|| hasher.finalize());
            }
        }
        (self.progress)(count as u64);
        Ok(count)
    }
}
