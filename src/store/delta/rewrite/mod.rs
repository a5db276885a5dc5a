//! Changing and deleting some of a table's rows, by rewriting only the files that hold them. Every
//! call blocks.
//!
//! The import's rows wait in a sort by key. A [`search`] finds the stored rows that may have those
//! keys, and they enter the same sort. The [`join`] then gives the rows to add and to remove, and
//! each file that loses a row is copied without it.

mod history;
mod join;
mod key_filter;
mod parts;
mod search;
mod tagged;

use std::{collections::HashSet, sync::Arc};

use arrow::{
    array::{BooleanArray, RecordBatch},
    buffer::BooleanBuffer,
    compute::filter_record_batch,
};
use roaring::RoaringBitmap;

use self::{
    history::VersionColumns,
    join::KeyJoin,
    key_filter::KeyFilter,
    parts::{NamedRows, SeenParts},
    search::{FoundRows, RowSearch, SoughtKeys, SoughtScope},
    tagged::{RowTag, TaggedLayout},
};
use super::{
    file_columns::FileColumns,
    file_reader::FileReader,
    files::DataFiles,
    live_file::LiveFile,
    read::check_no_deletion_vectors,
    skipping::{FileFilter, ValueRanges},
    sort::Sorter,
    types,
};
use crate::{
    error::{Error, Result},
    schema::Change,
    store::{
        Changes, PendingRows, RowChanges, RowScope, Spared, StoredColumn, TableWrite, Versioning,
    },
};

/// Whether a write does more than add files, or replace them all.
pub(super) fn is_needed(write: &TableWrite) -> bool {
    let widens = |change: &Change| matches!(change, Change::WidenColumn { .. });
    write.apply.merges()
        || write.set.is_some()
        || !write.replaced_files().is_empty()
        || write.changes.iter().any(widens)
}

pub(super) struct Rewrite {
    pub columns: Arc<FileColumns>,
    layout: TaggedLayout,
    search: RowSearch,
    versioning: Option<Versioning>,
    /// For each column, whether another value there makes a row differ.
    compared: Vec<bool>,
    /// Some if the table merges.
    sorter: Option<Sorter>,
    members: usize,
}

pub(super) struct Rewritten {
    /// For each member.
    pub counts: Vec<RowChanges>,
    /// The positions of the files that go, among those that were read.
    pub replaced: HashSet<usize>,
}

impl Rewrite {
    pub fn new(write: &TableWrite, memory: usize) -> Result<Self> {
        let columns = FileColumns::after(write)?;
        let layout = TaggedLayout::new(&columns.schema);
        let in_table = |of_write: &[usize]| -> Result<Vec<usize>> {
            let position = |at: &usize| columns.position(&write.columns[*at].name);
            of_write.iter().map(position).collect()
        };
        let set = write.set.clone().unwrap_or_default();
        let scope = match &set.scope {
            RowScope::NoRows => SoughtScope::NoRows,
            RowScope::AllRows => SoughtScope::AllRows,
            RowScope::Within(within) if within.is_empty() => SoughtScope::NoRows,
            RowScope::Within(within) => {
                SoughtScope::Within(SeenParts::new(&columns, in_table(within)?))
            }
            RowScope::OfParent(_) => return Err(Error::internal("Delta has no child tables")),
        };
        let (mut keys, mut sorter) = (None, None);
        if write.apply.merges() || set.history.is_some() {
            let mut key = in_table(&write.key)?;
            // A source with no columns has no key, and only the join can close the versions.
            if key.is_empty() {
                let fields = columns.schema.fields();
                key = columns.all();
                key.retain(|at| !fields[*at].data_type().is_nested());
            }
            let ranges = |column: &usize| ValueRanges::new(columns.schema.field(*column));
            let order = layout.sort_keys(&key);
            sorter = Some(Sorter::new(layout.schema.clone(), order, memory)?);
            keys = Some(SoughtKeys {
                ranges: key.iter().map(ranges).collect(),
                columns: key,
                filter: KeyFilter::new(memory / 8),
            });
        }
        let replaced = write.replaced_files();
        let file_column = write.file_column.as_ref().filter(|_| !replaced.is_empty());
        let named = file_column.map(|column| NamedRows::new(&columns, &column.name, replaced));
        // A merge keeps the values of the columns that it lacks, so those compare equal.
        let is_compared = |name: &String| {
            let written = write.columns.iter().find(|column| column.name == *name);
            written.map_or(set.history.is_none(), |column| !column.holds_job)
        };
        let fields = columns.schema.fields().iter();
        Ok(Self {
            compared: fields.map(|field| is_compared(field.name())).collect(),
            search: RowSearch {
                keys,
                scope,
                named: named.transpose()?,
                versions: None,
            },
            columns: Arc::new(columns),
            layout,
            versioning: set.history,
            sorter,
            members: 1,
        })
    }

    /// Gives the rows back if they are only to be added. `member` is the import's position in its
    /// group, and `columns` are those of its rows.
    pub fn stage(
        &mut self,
        member: usize,
        columns: &[StoredColumn],
        rows: PendingRows,
    ) -> Result<Option<RecordBatch>> {
        self.members = self.members.max(member + 1);
        let (batch, deleted, absent) = match rows {
            PendingRows::Whole(rows) => (rows.into_batch()?, None, Vec::new()),
            PendingRows::Changed(changes) => {
                let batch = encoded(columns, &changes)?;
                (batch, changes.deleted, changes.absent)
            }
        };
        if let SoughtScope::Within(parts) = &mut self.search.scope {
            parts.add(&self.columns, &batch)?;
        }
        if self.sorter.is_none() {
            return Ok(Some(batch));
        }
        let tag = |row| match &deleted {
            Some(deleted) if deleted.value(row) => RowTag::Delete,
            _ => RowTag::Put,
        };
        let tags = (0..batch.num_rows()).map(tag).collect();
        let by_name = absent
            .iter()
            .map(|(at, lacks)| (&*columns[*at].name, lacks));
        let tagged = self
            .layout
            .of_import(&batch, tags, &Vec::from_iter(by_name), member)?;
        self.add_to_join(tagged)?;
        Ok(None)
    }

    pub fn spare(&mut self, spared: Spared) -> Result<()> {
        let Spared::Keys(keys) = spared else {
            self.search.scope = SoughtScope::NoRows;
            return Ok(());
        };
        let tags = vec![RowTag::Spare; keys.rows()];
        self.add_to_join(self.layout.of_import(&keys.into_batch()?, tags, &[], 0)?)
    }

    fn add_to_join(&mut self, tagged: RecordBatch) -> Result<()> {
        let (Some(keys), Some(sorter)) = (&mut self.search.keys, &mut self.sorter) else {
            return Ok(());
        };
        let values = tagged.project(&keys.columns)?;
        keys.filter.add(values.columns())?;
        for (ranges, values) in keys.ranges.iter_mut().zip(values.columns()) {
            ranges.add(values)?;
        }
        sorter.add(tagged)
    }

    /// Ends the import's rows, and gives the files that [`Self::apply`] needs. Call it once the
    /// table's version is chosen, so that the present is after all of that version's times.
    pub fn seal(&mut self) -> Result<FileFilter> {
        let versions = self
            .versioning
            .map(|versioning| VersionColumns::new(&self.columns, versioning));
        self.search.versions = versions.transpose()?;
        self.search.file_filter(&self.columns)
    }

    /// With no `output`, it only counts.
    pub fn apply(
        mut self,
        reader: &FileReader,
        files: &[LiveFile],
        mut output: Option<&mut DataFiles>,
    ) -> Result<Rewritten> {
        check_no_deletion_vectors(&self.columns.table, files)?;
        let search = |file| self.search.in_file(reader, file);
        let mut found: Vec<_> = files.iter().map(search).collect::<Result<_>>()?;
        if let Some(versions) = self.search.versions {
            let latest = found.iter().filter_map(|found| found.latest_time).max();
            versions.check_time_goes_on(&self.columns.table, latest)?;
        }
        let unmatched: u64 = found.iter().map(|found| found.removed.len()).sum();
        let mut counts = self.join(reader, files, &mut found, output.as_deref_mut())?;
        counts[0].deleted += unmatched;

        let mut replaced = HashSet::new();
        for (at, (file, found)) in files.iter().zip(&found).enumerate() {
            if found.removed.is_empty() && !self.columns.widens() {
                continue;
            }
            replaced.insert(at);
            if let Some(output) = &mut output
                && found.removed.len() < found.rows
            {
                output.end_file()?;
                reader.read(file, &self.columns.all(), None, &mut |first, batch| {
                    let is_kept = !&among(&found.removed, first, batch.num_rows());
                    output.write_in_order(&only(&batch, is_kept)?)
                })?;
            }
        }
        Ok(Rewritten { counts, replaced })
    }

    /// Adds the rows that the join removes to those that were `found`.
    fn join(
        &mut self,
        reader: &FileReader,
        files: &[LiveFile],
        found: &mut [FoundRows],
        mut output: Option<&mut DataFiles>,
    ) -> Result<Vec<RowChanges>> {
        let (Some(keys), Some(mut sorter)) = (self.search.keys.take(), self.sorter.take()) else {
            return Ok(vec![RowChanges::default(); self.members]);
        };
        drop(keys.filter);
        let all = self.columns.all();
        for (at, (file, found)) in files.iter().zip(&*found).enumerate() {
            if !found.joined.is_empty() {
                reader.read(file, &all, Some(&found.joined), &mut |first, batch| {
                    sorter.add(self.joined_rows(at, found, first, &batch)?)
                })?;
            }
        }
        let mut join = KeyJoin::new(
            &self.columns,
            &self.layout,
            &keys.columns,
            self.compared.clone(),
            self.search.versions,
            self.members,
        );
        let mut write = |rows: RecordBatch| match &mut output {
            Some(output) if rows.num_rows() > 0 => output.write(rows),
            _ => Ok(()),
        };
        sorter.finish(&mut |batch| {
            reader.check_goes_on()?;
            write(join.add(&batch)?)
        })?;
        write(join.finish()?)?;
        for (file, removed) in join.outcome.removed.bitmaps() {
            found[file as usize].removed |= removed;
        }
        Ok(join.outcome.counts)
    }

    fn joined_rows(
        &self,
        file: usize,
        found: &FoundRows,
        first: u32,
        batch: &RecordBatch,
    ) -> Result<RecordBatch> {
        let is_joined = among(&found.joined, first, batch.num_rows());
        let positions = Vec::from_iter(is_joined.set_indices_u32().map(|row| first + row));
        let tag = |row: &u32| match found.in_scope.contains(*row) {
            true => RowTag::InScope,
            false => RowTag::Stored,
        };
        let places = positions.iter().map(|row| tagged::place(file, *row));
        self.layout.of_table(
            &only(batch, is_joined)?,
            positions.iter().map(tag).collect(),
            places.collect(),
        )
    }
}

/// A row that deletes or lacks a column has a null there, even in a column that takes none.
fn encoded(columns: &[StoredColumn], changes: &Changes) -> Result<RecordBatch> {
    let nullable = |column: &StoredColumn| StoredColumn {
        not_null: false,
        ..column.clone()
    };
    types::encode(&Vec::from_iter(columns.iter().map(nullable)), &changes.rows)
}

/// For each of a batch's rows, whether it is one of `positions`.
fn among(positions: &RoaringBitmap, first: u32, rows: usize) -> BooleanBuffer {
    let mut is_among = vec![false; rows];
    for position in positions.range(first..first + rows as u32) {
        is_among[(position - first) as usize] = true;
    }
    is_among.into()
}

fn only(batch: &RecordBatch, is_kept: BooleanBuffer) -> Result<RecordBatch> {
    Ok(filter_record_batch(batch, &BooleanArray::from(is_kept))?)
}
