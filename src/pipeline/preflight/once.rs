//! `--once`: which files, or which end of a file, the tables do not have yet.
//!
//! A file is known by its place, so that an edit is seen, and by its content, so that a copy is.

use std::{
    collections::{HashMap, HashSet},
    io::{BufRead, BufReader},
    sync::Arc,
};

use indexmap::IndexSet;
use tokio_util::sync::CancellationToken;

use crate::{
    error::{Result, fail, listed},
    format::{growth, start_of_sheet_names},
    phrase::{Phrase, option, phrase},
    pipeline::{JobContext, Load, RowSource, marks},
    schema::TableName,
    source::{BlobReader, Input},
    spec::{Format, OnChanged},
    store::{
        Catalog,
        loaded::{FilePlace, FileRows, KNOWS_PLACES, LoadedFile, Unloaded},
    },
};

/// How far the receipts are searched for what a table's own record does not say.
const SEARCHED_RECEIPTS: usize = 10_000;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum FileState {
    Loaded,
    /// No file was loaded from its place, but its content was.
    Copy,
    New,
    /// To be loaded from this offset.
    Changed(u64),
    /// To be loaded whole, in place of the rows that it gave before.
    Replaced,
}

/// An input, and what the tables' records say of its place.
struct Candidate {
    input: Arc<Input>,
    place: Option<FilePlace>,
    /// For each table, the file that it last loaded from there.
    by_table: Vec<Option<LoadedFile>>,
}

impl Candidate {
    fn earlier(&self) -> Option<LoadedFile> {
        self.by_table.iter().find_map(|file| *file)
    }
}

/// The tables' records of what they hold, with the answers that they have given so far.
struct LoadHistory<'a> {
    job: &'a JobContext,
    load: &'a Load,
    catalog: &'a mut dyn Catalog,
    tables: &'a [&'a TableName],
    /// For tables that know no places yet: by each source's name, its contents in the receipts,
    /// latest first. Some may have gone into other tables.
    in_receipts: Option<HashMap<String, IndexSet<String>>>,
    /// The contents of this import's earlier files.
    seen: HashSet<String>,
    /// For each mark that the store was asked about, whether one of the tables has it.
    answers: HashMap<String, bool>,
}

pub(super) struct DroppedFiles {
    pub notices: Vec<Phrase>,
    /// Whether less is to be loaded than before.
    pub is_less: bool,
}

/// Leaves the entry with what is to be loaded.
pub(super) async fn drop_loaded(
    job: &JobContext,
    load: &mut Load,
    catalog: &mut dyn Catalog,
    tables: &[&TableName],
) -> Result<DroppedFiles> {
    let RowSource::Inputs(inputs) = &load.row_source else {
        fail!(
            Usage,
            [
                option("once"),
                " goes by the content of files; give a stream a key instead"
            ]
        )
    };
    let mut history = LoadHistory {
        job,
        load,
        catalog,
        tables,
        in_receipts: None,
        seen: HashSet::new(),
        answers: HashMap::new(),
    };
    history.search_receipts().await?;
    let candidates = history.candidates(inputs).await?;
    history.ask_ahead(&candidates).await?;

    let mut due = Vec::new();
    let mut copies = Vec::new();
    let mut skipped = Vec::new();
    let mut grown = Vec::new();
    let mut replaced = Vec::new();
    let mut starts_elsewhere = false;
    let mut unloaded = vec![Unloaded::default(); tables.len()];
    let mut places = HashSet::new();
    for candidate in &candidates {
        let Candidate {
            input,
            place,
            by_table,
        } = candidate;
        let is_named_twice = place
            .as_ref()
            .is_some_and(|place| !places.insert(place.prefix()));
        let state = if is_named_twice {
            FileState::Loaded
        } else {
            history.judge(input, candidate.earlier()).await?
        };
        let start = match state {
            FileState::Changed(start) => start,
            FileState::New | FileState::Replaced => 0,
            FileState::Loaded | FileState::Copy => {
                if state == FileState::Copy {
                    copies.push(input.clone());
                }
                skipped.push(&*input.name);
                continue;
            }
        };
        for (unloaded, file) in unloaded.iter_mut().zip(by_table) {
            if state == FileState::New {
                unloaded.contents.extend(history.content_marks(input));
            }
            if state == FileState::Replaced {
                unloaded.replaced.push(rows_of(input));
            }
            if let Some(place) = place {
                unloaded.files.push((place.clone(), *file));
            }
        }
        if start != input.unloaded_from {
            starts_elsewhere = true;
            if start > 0 {
                grown.push(&*input.name);
            }
        }
        if state == FileState::Replaced {
            replaced.push(&*input.name);
        }
        due.push(Arc::new(input.after(start)));
    }
    load.row_source = RowSource::Inputs(due);
    load.unloaded = tables
        .iter()
        .map(|table| (*table).clone())
        .zip(unloaded)
        .collect();
    load.copies.extend(copies);
    Ok(DroppedFiles {
        notices: notices(&skipped, &grown, &replaced),
        is_less: starts_elsewhere || !skipped.is_empty(),
    })
}

fn rows_of(input: &Input) -> FileRows {
    match input.format {
        Format::Xlsx | Format::Xls | Format::Ods => {
            FileRows::StartingWith(start_of_sheet_names(input))
        }
        _ => FileRows::Named(input.name.to_string()),
    }
}

fn notices(skipped: &[&str], grown: &[&str], replaced: &[&str]) -> Vec<Phrase> {
    let mut notices = Vec::new();
    if !skipped.is_empty() {
        let count = skipped.len();
        notices.push(phrase![
            option("once"),
            " skips {count} file(s) whose content is loaded already: ",
            listed(skipped)
        ]);
    }
    if !grown.is_empty() {
        let count = grown.len();
        notices.push(phrase![
            option("once"),
            " loads only the new records of {count} file(s) that have grown: ",
            listed(grown)
        ]);
    }
    if !replaced.is_empty() {
        let count = replaced.len();
        notices.push(phrase![
            option("once"),
            " replaces the rows of {count} file(s) that have changed: ",
            listed(replaced)
        ]);
    }
    notices
}

impl LoadHistory<'_> {
    async fn candidates(&mut self, inputs: &[Arc<Input>]) -> Result<Vec<Candidate>> {
        let to_place = inputs.to_vec();
        let find_places = move |_: &_| {
            Ok(Vec::from_iter(
                to_place.iter().map(|input| marks::place_of(input)),
            ))
        };
        let places = self.job.blocking(find_places).await?;
        let asked = Vec::from_iter(places.iter().flatten().cloned());
        let mut loaded = Vec::new();
        for table in self.tables {
            loaded.push(self.catalog.loaded_files(table, &asked).await?);
        }
        let candidate = |(input, place): (&Arc<Input>, Option<FilePlace>)| Candidate {
            input: input.clone(),
            by_table: loaded
                .iter()
                .map(|files| files.get(place.as_ref()?).copied())
                .collect(),
            place,
        };
        Ok(inputs.iter().zip(places).map(candidate).collect())
    }

    async fn ask(&mut self, mut marks: Vec<String>) -> Result<()> {
        marks.retain(|mark| !self.answers.contains_key(mark));
        if marks.is_empty() {
            return Ok(());
        }
        for table in self.tables {
            let known = self.catalog.known_marks(table, &marks).await?;
            self.answers
                .extend(known.into_iter().map(|mark| (mark, true)));
        }
        for mark in marks {
            self.answers.entry(mark).or_insert(false);
        }
        Ok(())
    }

    async fn has_any(&mut self, marks: impl IntoIterator<Item = String>) -> Result<bool> {
        let marks = Vec::from_iter(marks);
        self.ask(marks.clone()).await?;
        Ok(marks
            .iter()
            .any(|mark| self.answers.get(mark) == Some(&true)))
    }

    /// Asks for all the files at once what judging them would ask for one by one.
    async fn ask_ahead(&mut self, candidates: &[Candidate]) -> Result<()> {
        let tags = candidates
            .iter()
            .filter_map(|candidate| tag_mark(&candidate.input, candidate.earlier()));
        self.ask(tags.collect()).await?;
        let mut contents = Vec::new();
        for candidate in candidates {
            let input = &candidate.input;
            if candidate.earlier().is_none() && !self.has_any(tag_mark(input, None)).await? {
                self.hash(input).await?;
                contents.extend(self.content_marks(input).pop());
            }
        }
        self.ask(contents).await
    }

    async fn search_receipts(&mut self) -> Result<()> {
        if self.tables.is_empty() || self.has_any([KNOWS_PLACES.to_owned()]).await? {
            return Ok(());
        }
        let receipts = self.catalog.receipts(None, SEARCHED_RECEIPTS).await?;
        let contents = self.in_receipts.insert(HashMap::new());
        for source in receipts.into_iter().flat_map(|receipt| receipt.sources) {
            contents
                .entry(source.address)
                .or_default()
                .extend(source.content);
        }
        Ok(())
    }

    /// The latest content that the receipts give for the input's name, and that the tables hold.
    async fn content_in_receipts(&mut self, input: &Input) -> Result<Option<String>> {
        let listed = self
            .in_receipts
            .as_ref()
            .and_then(|sources| sources.get(&*input.name));
        let contents = listed.cloned().unwrap_or_default();
        let marks_of = |content: &String| {
            [
                input.with_partitions(content),
                marks::of_tag(input, content),
            ]
        };
        self.ask(contents.iter().flat_map(marks_of).collect())
            .await?;
        for content in contents {
            if self.has_any(marks_of(&content)).await? {
                return Ok(Some(content));
            }
        }
        Ok(None)
    }

    /// Where each row names its file, equal content under another name gives other rows.
    fn content_marks(&self, input: &Input) -> Vec<String> {
        let by_name =
            self.load.intent.sourcing.source_column.is_some() && self.in_receipts.is_none();
        marks::of_content(input, by_name)
    }

    async fn hash(&mut self, input: &Arc<Input>) -> Result<String> {
        if let Some(hash) = input.known_hash() {
            return Ok(hash);
        }
        let input = input.clone();
        self.job
            .blocking(move |stop| input.content_hash(stop))
            .await
    }

    /// `earlier` is the file that was last loaded from the input's place.
    async fn judge(
        &mut self,
        input: &Arc<Input>,
        earlier: Option<LoadedFile>,
    ) -> Result<FileState> {
        let Some(earlier) = earlier else {
            return self.judge_by_content(input).await;
        };
        let is_same = self.has_any(tag_mark(input, Some(earlier))).await?
            || LoadedFile::new(input.size, &self.hash(input).await?) == earlier;
        if is_same {
            Ok(FileState::Loaded)
        } else {
            self.judge_change(input, Some(earlier)).await
        }
    }

    async fn judge_by_content(&mut self, input: &Arc<Input>) -> Result<FileState> {
        // An object that is known by its tag need not be fetched to be hashed.
        if self.has_any(tag_mark(input, None)).await? {
            return Ok(FileState::Copy);
        }
        self.hash(input).await?;
        let mark = self.content_marks(input).pop();
        if self.has_any(mark.clone()).await? || !self.seen.insert(mark.unwrap_or_default()) {
            return Ok(FileState::Copy);
        }
        let Some(content) = self.content_in_receipts(input).await? else {
            return Ok(FileState::New);
        };
        let searched = input.clone();
        let earlier = self
            .job
            .blocking(move |stop| head_with_hash(&searched, &content, stop))
            .await?;
        self.judge_change(input, earlier).await
    }

    async fn judge_change(
        &mut self,
        input: &Arc<Input>,
        earlier: Option<LoadedFile>,
    ) -> Result<FileState> {
        let now = input.clone();
        let intent = self.load.intent.clone();
        let find_new_records = move |stop: &_| {
            let Some(earlier) = earlier.filter(|earlier| earlier.size.cast_unsigned() < now.size)
            else {
                return Ok(None);
            };
            let head = now.head(earlier.size.cast_unsigned());
            if LoadedFile::new(head.size, &head.content_hash(stop)?) != earlier {
                return Ok(None);
            }
            growth::new_records_start(&now, &head, &intent.read, stop)
        };
        match self.job.blocking(find_new_records).await? {
            Some(start) => Ok(FileState::Changed(start)),
            None if self.load.intent.writing.on_changed == Some(OnChanged::Replace) => {
                self.judge_replacement(input).await
            }
            None if self.load.intent.writing.on_changed.is_some() => Ok(FileState::Changed(0)),
            None => fail!(
                KeyConflict,
                [
                    &input.name,
                    " has changed since it was loaded, and not only by new records at its end; nothing was stored, so pass ",
                    option("on_changed").set_to("append"),
                    " to load it whole beside its earlier rows, or with ",
                    option("mode").set_to("upsert"),
                    " over them, or ",
                    option("on_changed").set_to("replace"),
                    " to load it in their place",
                ]
            ),
        }
    }

    /// The file's earlier rows are found by its name, which differs with the way that leads to it.
    async fn judge_replacement(&mut self, input: &Input) -> Result<FileState> {
        if !self.has_any(marks::of_file_name(input)).await? {
            fail!(
                KeyConflict,
                [
                    &input.name,
                    " has changed, and its earlier rows are not known to have that name in a ",
                    option("source_column"),
                    "; give its path as it was given then, or delete those rows yourself and pass ",
                    option("on_changed").set_to("append")
                ]
            );
        }
        Ok(FileState::Replaced)
    }
}

/// The mark by which an object is known to be loaded, without fetching it.
fn tag_mark(input: &Input, earlier: Option<LoadedFile>) -> Option<String> {
    match earlier {
        Some(earlier) => marks::of_tagged_file(input, earlier),
        None => input.object_tag().map(|tag| marks::of_tag(input, &tag)),
    }
}

/// The start of the file that has this hash. A receipt has a file's hash and not its size, so each
/// line's end is tried.
fn head_with_hash(
    input: &Input,
    hash: &str,
    stop: &CancellationToken,
) -> Result<Option<LoadedFile>> {
    let Some(wanted) = hash
        .strip_prefix("blake3:")
        .and_then(|hex| blake3::Hash::from_hex(hex).ok())
    else {
        return Ok(None);
    };
    let blob = input.open(stop)?;
    let mut bytes = BufReader::with_capacity(blob.read_size(), BlobReader::new(blob));
    let mut hasher = blake3::Hasher::new();
    loop {
        let rest = bytes.fill_buf().map_err(|cause| input.failure(cause))?;
        // A file may have ended before its last line end, or after it.
        let length = memchr::memchr2(b'\n', b'\r', rest).map_or(rest.len(), |at| at.max(1));
        if length == 0 {
            return Ok(None);
        }
        hasher.update(&rest[..length]);
        if hasher.finalize() == wanted {
            return Ok(Some(LoadedFile::new(hasher.count(), hash)));
        }
        bytes.consume(length);
    }
}
