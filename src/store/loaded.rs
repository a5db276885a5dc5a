//! What a table remembers of the files that were loaded into it, for `--once`. The marks are a
//! stored format.

/// A table with this mark knows its files by their places. Other tables know only their contents.
pub(crate) const KNOWS_PLACES: &str = "places";

/// A file as it was when it was last loaded. Both numbers fit Delta's `txn` actions.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct LoadedFile {
    pub size: i64,
    pub digest: i64,
}

/// Stands for a file's path or address. A mark has only letters and digits, so that every
/// collation sorts marks alike.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct FilePlace(String);

impl FilePlace {
    /// The marks of all places sort between these.
    pub const BOUNDS: [&str; 2] = ["file", "filf"];

    pub fn of(address: &str) -> Self {
        let hash = blake3::hash(address.as_bytes()).to_hex();
        Self(format!("file{}x", &hash[..32]))
    }

    /// What each mark of this place starts with.
    pub fn prefix(&self) -> &str {
        &self.0
    }
}

impl LoadedFile {
    /// `content` is the file's hash, or an object's tag.
    pub fn new(size: u64, content: &str) -> Self {
        let hash = blake3::hash(content.as_bytes());
        let first_bytes = hash.as_bytes().first_chunk().copied();
        let digest = first_bytes.map_or(0, u64::from_le_bytes);
        Self {
            size: size.cast_signed(),
            digest: (digest >> 1).cast_signed(),
        }
    }

    /// A later mark of one place sorts after an earlier one.
    pub fn mark(self, place: &FilePlace) -> String {
        format!(
            "{}{:020}x{}x{}",
            place.0,
            chrono::Utc::now().timestamp_micros(),
            self.size,
            self.digest
        )
    }

    /// None for a mark of another kind.
    pub fn parse(mark: &str) -> Option<(FilePlace, Self)> {
        if !mark.starts_with("file") {
            return None;
        }
        let [place, _time, size, digest] = Vec::from_iter(mark.split('x')).try_into().ok()?;
        let file = Self {
            size: size.parse().ok()?,
            digest: digest.parse().ok()?,
        };
        Some((FilePlace(format!("{place}x")), file))
    }
}

/// What an import with `--once` found in a table's record, and relies on until it commits.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Unloaded {
    /// The marks of contents that the table does not have.
    pub contents: Vec<String>,
    pub files: Vec<(FilePlace, Option<LoadedFile>)>,
    /// The files whose earlier rows are deleted first.
    pub replaced: Vec<FileRows>,
}

/// What a file's rows have in their table's [file column](super::TableWrite::file_column).
#[derive(Debug, Clone, PartialEq)]
pub(crate) enum FileRows {
    Named(String),
    /// A workbook's rows name their sheet too.
    StartingWith(String),
}

impl FileRows {
    pub fn text(&self) -> &str {
        let (Self::Named(text) | Self::StartingWith(text)) = self;
        text
    }
}
