//! From what the user typed to pinned inputs: paths, globs, folders, archives, addresses, pointer
//! files and standard input.
//!
//! The guard is asked before any path or address is read, wherever that path or address came from.

use std::{
    fs::File,
    io::Read,
    path::{Path, PathBuf},
    sync::Arc,
    time::SystemTime,
};

use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;

use super::{
    Compression, Input, SourceGuard, Spool, archive, check_path,
    failure::unreadable,
    file_name::{DeclaredContent, FileName},
    input::{ArchivedFile, PinnedBytes},
    lookup::{RemoteContent, look_up},
    object::{PinnedObject, Remote},
    partition,
    pointer::{self, is_pointer},
    producer,
    search::{FileSearch, FoundFile, WILDCARDS},
    surplus,
    web::Download,
};
use crate::{
    error::{Result, fail, listed},
    phrase::{Phrase, option, phrase},
    spec::{
        Format, GraphSource, ImportSpec,
        address::{self, decoded},
    },
};

/// One of the files in an upload's spool. `name` tells its format, and is never opened as a path.
pub(crate) struct Uploaded {
    pub name: String,
    pub stem: Option<String>,
    pub start: u64,
}

enum SourceLocation {
    StandardInput,
    Local(PathBuf),
    Remote,
}

impl SourceLocation {
    fn of(source: &str) -> Self {
        if source == "-" {
            return Self::StandardInput;
        }
        match source.split_once("://") {
            Some(("file", path)) if address::is_address(source) => {
                Self::Local(decoded(path.strip_prefix("localhost").unwrap_or(path)).into())
            }
            Some(_) if address::is_address(source) => Self::Remote,
            _ => Self::Local(source.into()),
        }
    }
}

/// What a zip file turned out to be.
#[derive(PartialEq, Eq)]
enum ZipContent {
    /// Its files have been added.
    Folder,
    /// An XLSX or ODS file, which the caller must add itself.
    Workbook,
}

/// Gathers an import's inputs. Every method blocks on the disk or the network.
pub(crate) struct Resolver<'a> {
    declared: DeclaredContent,
    guard: Option<&'a SourceGuard>,
    runtime: &'a Handle,
    stop: &'a CancellationToken,
    /// For `--once`, a folder with nothing to load is no error.
    may_find_none: bool,
    /// For `--min-age`: a file that changed after this is passed over.
    newest: Option<SystemTime>,
    too_young: Vec<String>,
    /// Whether a folder gave the file that is being added.
    is_in_folder: bool,
    /// How many pointer files led to the source that is being added.
    pointers_followed: usize,
    pub inputs: Vec<Input>,
    pub notices: Vec<Phrase>,
}

impl<'a> Resolver<'a> {
    pub fn new(
        format: Option<Format>,
        guard: Option<&'a SourceGuard>,
        runtime: &'a Handle,
        stop: &'a CancellationToken,
    ) -> Self {
        Self {
            declared: DeclaredContent {
                format,
                ..DeclaredContent::default()
            },
            guard,
            runtime,
            stop,
            may_find_none: false,
            newest: None,
            too_young: Vec::new(),
            is_in_folder: false,
            pointers_followed: 0,
            inputs: Vec::new(),
            notices: Vec::new(),
        }
    }

    /// Adds the sources of an import.
    pub fn add_all(&mut self, spec: &ImportSpec) -> Result<()> {
        self.declared.graph = spec.graph.as_ref().map(|graph| graph.from);
        self.declared.syntax = spec.graph.as_ref().and_then(|graph| graph.syntax);
        self.may_find_none = spec.once || spec.min_age.is_some();
        self.newest = spec
            .min_age
            .and_then(|age| SystemTime::now().checked_sub(age.0));
        for source in &spec.sources {
            let (stem, source) = spec.split_source(source);
            let first = self.inputs.len();
            self.add(source)?;
            self.pass_over_unpacked(first)?;
            if let Some(stem) = stem {
                for input in &mut self.inputs[first..] {
                    input.stem = Some(stem.to_owned());
                }
            }
        }
        if let Some(command) = &spec.exec {
            if self.guard.is_some() {
                fail!(
                    Denied,
                    "a server runs no command for a request; leave out exec"
                );
            }
            let output = producer::output_of(command, spec.exec_folder.as_deref(), self.stop)?;
            self.add_anonymous(&producer::output_name(), "", PinnedBytes::of_spool(output)?)?;
        }
        if !self.too_young.is_empty() {
            let count = self.too_young.len();
            self.notices.push(phrase![
                option("min_age"),
                " passes over {count} file(s) that may still be written: ",
                listed(&self.too_young)
            ]);
        }
        self.pass_over_empty_parts();
        for input in &self.inputs {
            producer::check_whole(input, spec, self.stop)?;
        }
        Ok(())
    }

    pub fn add(&mut self, source: &str) -> Result<()> {
        match SourceLocation::of(source) {
            SourceLocation::StandardInput => {
                self.allow(source)?;
                let stdin = std::io::stdin().lock();
                self.add_stream("standard input", "", stdin, producer::stdin_is_pipe())
            }
            SourceLocation::Local(path) => self.add_local(&path),
            SourceLocation::Remote => self.add_remote(source),
        }
    }

    pub fn add_uploaded(&mut self, spool: Spool, files: &[Uploaded]) -> Result<()> {
        let spool = spool.finish()?;
        for (at, Uploaded { name, stem, start }) in files.iter().enumerate() {
            let end = files.get(at + 1).map_or(spool.size, |next| next.start);
            let bytes = PinnedBytes::of_spool_part(&spool, *start..end);
            let first = self.inputs.len();
            if name.contains('.') {
                self.add_named(name, name, bytes)?;
            } else {
                self.add_anonymous(name, name, bytes)?;
            }
            if stem.is_some()
                && let Some(input) = self.inputs.get_mut(first)
            {
                input.stem.clone_from(stem);
            }
        }
        self.pass_over_empty_parts();
        Ok(())
    }

    /// Refuses a source that the guard would, without reading it.
    pub fn check(&self, source: &str) -> Result<()> {
        if let SourceLocation::Local(path) = SourceLocation::of(source) {
            return self.allow_path(&path);
        }
        self.allow(source)?;
        Ok(())
    }

    /// The address to read, with any credentials that the guard adds.
    fn allow(&self, source: &str) -> Result<String> {
        let Some(guard) = self.guard else {
            return Ok(source.to_owned());
        };
        guard(source).map_err(|cause| cause.within(address::masked(source)))
    }

    fn allow_path(&self, path: &Path) -> Result<()> {
        self.guard.map_or(Ok(()), |guard| check_path(guard, path))
    }

    /// Looks only at the inputs from `first` on, which one source gave.
    fn pass_over_unpacked(&mut self, first: usize) -> Result<()> {
        if self.declared.graph.is_none() {
            let mut added = self.inputs.split_off(first);
            let notice = surplus::drop_unpacked(&mut added, self.stop)?;
            self.notices.extend(notice);
            self.inputs.append(&mut added);
        }
        Ok(())
    }

    /// A graph keeps its empty files: each may be a table, and an empty RDF document is valid.
    fn pass_over_empty_parts(&mut self) {
        if self.declared.graph.is_none() {
            let notice = surplus::drop_empty_parts(&mut self.inputs, self.stop);
            self.notices.extend(notice);
        }
    }

    fn add_stream(
        &mut self,
        name: &str,
        path: &str,
        reader: impl Read,
        may_be_cut: bool,
    ) -> Result<()> {
        let spool = Spool::of(reader, self.stop, |cause| unreadable(name, &cause))?;
        let first = self.inputs.len();
        self.add_anonymous(name, path, PinnedBytes::of_spool(spool)?)?;
        for input in &mut self.inputs[first..] {
            // An archive marks its own end.
            input.may_be_cut = may_be_cut && !input.is_archived();
        }
        Ok(())
    }

    fn add_local(&mut self, path: &Path) -> Result<()> {
        self.allow_path(path)?;
        let name = path.to_string_lossy();
        match path.metadata() {
            Ok(metadata) if metadata.is_file() => self.add_named(
                &name,
                &name,
                PinnedBytes::of_file(path.to_owned(), &metadata),
            ),
            Ok(metadata) if metadata.is_dir() => {
                self.add_below(&name, path, &FileSearch::of_folder(&name))
            }
            Ok(_) => {
                let pipe = File::open(path).map_err(|cause| unreadable(&name, &cause))?;
                self.add_stream(&name, &name, pipe, true)
            }
            // SQLAlchemy's and JDBC's addresses get here, since their schemes are not plain words.
            Err(_) if address::has_password(&name) => {
                fail!(
                    Usage,
                    "{}: it is no file, and no address of a kind that weirgate knows",
                    address::masked(&name)
                )
            }
            Err(_) if name.contains(WILDCARDS) => {
                let search = FileSearch::of_local_glob(path)?;
                self.add_below(&name, &FileSearch::root_of_local_glob(path), &search)
            }
            Err(cause) => Err(unreadable(&name, &cause)),
        }
    }

    fn add_below(&mut self, name: &str, folder: &Path, search: &FileSearch) -> Result<()> {
        let exists = Path::new(".").join(folder).is_dir();
        let found = if exists {
            search.walk(folder, &|folder| self.allow_path(folder))?
        } else {
            Vec::new()
        };
        if found.is_empty() && search.is_glob() && !(exists && self.may_find_none) {
            fail!(NotFound, "{name}: no file matches; check the pattern");
        }
        let name_of = |file: &PathBuf| file.to_string_lossy().into_owned();
        self.add_readable(name, found, name_of, |resolver, file| {
            resolver.add_local(&file)
        })
    }

    fn add_remote(&mut self, source: &str) -> Result<()> {
        let remote = Remote::connect(&self.allow(source)?, self.guard.cloned(), self.runtime)?;
        let key = remote.key.as_str();
        let name = remote.name(key);
        match look_up(&remote, self.stop)? {
            RemoteContent::Object(object) => self.add_object(*object),
            RemoteContent::Downloaded(download) => self.add_download(&name, key, download),
            RemoteContent::Listed(found) if found.is_empty() => {
                let may_be_empty =
                    self.may_find_none && (key.ends_with('/') || key.contains(WILDCARDS));
                if !may_be_empty {
                    fail!(NotFound, "{name}: no such object; check the address");
                }
                Ok(())
            }
            RemoteContent::Listed(found) => {
                self.add_readable(&name, found, PinnedObject::name, Self::add_object)
            }
        }
    }

    fn add_object(&mut self, object: PinnedObject) -> Result<()> {
        let name = object.name();
        let key = object.key().to_owned();
        self.add_named(&name, &key, PinnedBytes::of_object(object))
    }

    fn add_download(&mut self, name: &str, key: &str, download: Download) -> Result<()> {
        if download.may_be_cut {
            self.notices.push(phrase![
                "{name}: the server gave no length, so a lost connection looks like the end"
            ]);
        }
        let first = self.inputs.len();
        self.add_named(name, key, PinnedBytes::of_spool(download.body)?)?;
        for input in &mut self.inputs[first..] {
            input.may_be_cut |= download.may_be_cut;
        }
        Ok(())
    }

    /// Adds the files that a pattern matched, and those of folders whose format is known. A notice
    /// names the others.
    fn add_readable<T>(
        &mut self,
        source: &str,
        files: Vec<FoundFile<T>>,
        name_of: impl Fn(&T) -> String,
        add: impl Fn(&mut Self, T) -> Result<()>,
    ) -> Result<()> {
        let (readable, unknown): (Vec<_>, Vec<_>) = files.into_iter().partition(|found| {
            found.folder.is_none() || self.declared.is_readable(&name_of(&found.file))
        });
        let remedy = self.declared.overruling_option();
        if !unknown.is_empty() {
            let names = listed(unknown.iter().map(|found| name_of(&found.file)));
            self.notices.push(phrase![
                "{source}: left out {names}, whose format is unknown; ",
                remedy.clone(),
                " reads every file"
            ]);
        }
        let first = self.inputs.len();
        self.add_each(readable, add)?;
        if self.inputs.len() == first && !self.may_find_none && !self.is_in_folder {
            fail!(
                NotFound,
                [
                    "{source}: the folder has no file of a known format; check the path, or pass ",
                    remedy
                ]
            );
        }
        Ok(())
    }

    /// The first file of each folder that is read whole takes that folder's name.
    fn add_each<T>(
        &mut self,
        found: Vec<FoundFile<T>>,
        add: impl Fn(&mut Self, T) -> Result<()>,
    ) -> Result<()> {
        let mut last_folder = None;
        for FoundFile { file, folder } in found {
            let first = self.inputs.len();
            let was_in_folder = std::mem::replace(&mut self.is_in_folder, folder.is_some());
            add(self, file)?;
            self.is_in_folder = was_in_folder;
            if folder != last_folder
                && let Some(name) = &folder
            {
                self.name_after(first, name);
            }
            if self.inputs.len() > first {
                last_folder = folder;
            }
        }
        Ok(())
    }

    /// Gives the input at `position` the stem of `path`. Related tables keep their own names.
    fn name_after(&mut self, position: usize, path: &str) {
        if self.declared.graph != Some(GraphSource::Tables)
            && let Some(input) = self.inputs.get_mut(position)
        {
            input.stem = Some(FileName::of(path.trim_end_matches('/')).stem.to_owned());
        }
    }

    /// Adds a stream's bytes, whose `path` may be empty or have no suffix to go by.
    fn add_anonymous(&mut self, name: &str, path: &str, bytes: PinnedBytes) -> Result<()> {
        let file_name = FileName::of(path);
        let format = self.declared.format.or(file_name.format);
        let mut input = Input::new(name, bytes, format.unwrap_or(Format::Csv));
        input.format_assumed = format.is_none();
        input.is_anonymous = true;
        input.stem = file_name
            .format
            .is_some()
            .then(|| file_name.stem.to_owned());
        input.syntax = self.declared.syntax_of(path);
        let start = input
            .open(self.stop)?
            .read_range(0, input.size.min(8) as usize)?;
        input.compression = file_name.compression.or(Compression::of_magic(&start));
        if start.starts_with(archive::MAGIC) && self.add_archive(&input, "")? == ZipContent::Folder
        {
            return Ok(());
        }
        self.inputs.push(input);
        Ok(())
    }

    /// Adds a file as the suffixes of `path` say: as data, as a pointer file or as an archive.
    fn add_named(&mut self, name: &str, path: &str, bytes: PinnedBytes) -> Result<()> {
        if self
            .newest
            .is_some_and(|newest| bytes.modified() > Some(newest))
        {
            self.too_young.push(name.to_owned());
            return Ok(());
        }
        let file_name = FileName::of(path);
        let format = self.declared.format.or(file_name.format);
        let mut input = Input::new(name, bytes, format.unwrap_or(Format::Csv));
        if input.is_archived() && (is_pointer(path) || archive::as_folder(path).is_some()) {
            fail!(
                Malformed,
                "{name}: an archive or a pointer file within an archive is not read; unpack the outer one"
            );
        }
        if is_pointer(path) {
            return self.follow(&input, path);
        }
        if let Some(folder) = archive::as_folder(path)
            && self.add_archive(&input, folder)? == ZipContent::Folder
        {
            return Ok(());
        }
        if self.declared.is_rdf() {
            input.syntax = self.declared.syntax_of(path);
            input.address = Some(input.document_address());
        } else if format.is_none() {
            fail!(
                Malformed,
                [
                    "{name}: its suffix names no known format; pass ",
                    option("format"),
                    " with csv, tsv, jsonl, json, parquet, arrow, xlsx, xls or ods"
                ]
            );
        }
        input.stem = Some(file_name.stem.to_owned());
        input.compression = file_name.compression;
        input.partitions = partition::of_path(path);
        self.inputs.push(input);
        Ok(())
    }

    /// Reads a zip archive as if it were a folder at the path `folder`.
    fn add_archive(&mut self, zip: &Input, folder: &str) -> Result<ZipContent> {
        let members = archive::members(&zip.name, &zip.open(self.stop)?)?;
        let may_be_workbook =
            zip.format_assumed || matches!(zip.format, Format::Xlsx | Format::Ods);
        if may_be_workbook && members.iter().any(|member| member.marks_workbook()) {
            return Ok(ZipContent::Workbook);
        }
        let search = FileSearch::of_folder(&zip.name);
        let shared = Arc::new(zip.clone());
        let mut found = Vec::new();
        for member in members {
            let path = member.path.clone();
            let file = ArchivedFile {
                archive: shared.clone(),
                member,
            };
            found.extend(search.judge(&path, file)?);
        }
        let first = self.inputs.len();
        self.add_readable(&zip.name, found, ArchivedFile::name, |resolver, file| {
            let name = file.name();
            let path = format!("{folder}/{}", file.member.path);
            resolver.add_named(&name, &path, PinnedBytes::of_archived(file))
        })?;
        self.name_after(first, folder);
        if zip.is_anonymous {
            for input in &mut self.inputs[first..] {
                input.is_anonymous = true;
                input.address = None;
                input.stem.take_if(|stem| stem.is_empty());
            }
        }
        Ok(ZipContent::Folder)
    }

    fn follow(&mut self, pointer_file: &Input, path: &str) -> Result<()> {
        let target = pointer::target(pointer_file, self.pointers_followed, self.stop)?;
        let first = self.inputs.len();
        self.pointers_followed += 1;
        let added = self.add(&target);
        self.pointers_followed -= 1;
        added.map_err(|cause| cause.within(&pointer_file.name))?;
        self.name_after(first, pointer::without_suffix(path));
        Ok(())
    }
}
