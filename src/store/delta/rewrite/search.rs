//! Which stored rows an import may touch, found first by files' statistics and then by the few
//! columns that decide.

use arrow::{array::RecordBatch, buffer::BooleanBuffer};
use roaring::RoaringBitmap;

use super::{
    history::VersionColumns,
    key_filter::KeyFilter,
    parts::{NamedRows, SeenParts},
};
use crate::{
    error::Result,
    store::delta::{
        file_columns::FileColumns,
        file_reader::FileReader,
        live_file::LiveFile,
        skipping::{FileFilter, ValueRanges},
    },
};

/// The keys that the import has.
pub(super) struct SoughtKeys {
    pub columns: Vec<usize>,
    pub ranges: Vec<ValueRanges>,
    pub filter: KeyFilter,
}

/// The stored rows that go unless the import has their keys.
pub(super) enum SoughtScope {
    NoRows,
    AllRows,
    Within(SeenParts),
}

pub(super) struct RowSearch {
    pub keys: Option<SoughtKeys>,
    pub scope: SoughtScope,
    /// Rows that go in any case.
    pub named: Option<NamedRows>,
    pub versions: Option<VersionColumns>,
}

/// What a search found in one file, as positions there.
#[derive(Default)]
pub(super) struct FoundRows {
    pub removed: RoaringBitmap,
    /// The rows whose fate the join decides.
    pub joined: RoaringBitmap,
    /// Those of `joined` that are in scope.
    pub in_scope: RoaringBitmap,
    pub rows: u64,
    /// In a table of history, in microseconds.
    pub latest_time: Option<i64>,
}

impl RowSearch {
    pub fn file_filter(&self, table: &FileColumns) -> Result<FileFilter> {
        let mut filter = FileFilter::default();
        let is_current = self
            .versions
            .map(|versions| ValueRanges::of_null(table.schema.field(versions.to)));
        if let Some(keys) = &self.keys {
            filter.or(keys.ranges.iter().cloned().chain(is_current.clone()));
        }
        match &self.scope {
            SoughtScope::NoRows => {}
            SoughtScope::AllRows => filter.or(is_current),
            SoughtScope::Within(parts) => filter.or(parts.ranges.clone()),
        }
        if let Some(named) = &self.named {
            filter.or([named.ranges.clone()]);
        }
        if let Some(versions) = self.versions {
            for later in versions.later_times(table)? {
                filter.or([later]);
            }
        }
        if table.widens() {
            filter.or([]);
        }
        Ok(filter)
    }

    fn columns(&self) -> Vec<usize> {
        let mut columns = Vec::from_iter(self.keys.iter().flat_map(|keys| keys.columns.clone()));
        if let SoughtScope::Within(parts) = &self.scope {
            columns.extend(&parts.columns);
        }
        columns.extend(self.named.iter().map(|named| named.column));
        columns.extend(self.versions.iter().flat_map(|both| [both.from, both.to]));
        columns.sort_unstable();
        columns.dedup();
        columns
    }

    pub fn in_file(&self, reader: &FileReader, file: &LiveFile) -> Result<FoundRows> {
        let columns = self.columns();
        let mut found = FoundRows::default();
        reader.read(file, &columns, None, &mut |first, batch| {
            self.in_batch(&columns, first, &batch, &mut found)
        })?;
        Ok(found)
    }

    fn in_batch(
        &self,
        columns: &[usize],
        first: u32,
        batch: &RecordBatch,
        found: &mut FoundRows,
    ) -> Result<()> {
        let values = |column: &usize| batch.column(columns.partition_point(|at| at < column));
        let all_values = |of: &[usize]| Vec::from_iter(of.iter().map(values).cloned());
        let no_rows = || BooleanBuffer::new_unset(batch.num_rows());
        let named = self.named.as_ref();
        let is_named = named.map_or_else(no_rows, |named| named.has(values(&named.column)));
        let has_key = match &self.keys {
            Some(keys) => keys.filter.may_have(&all_values(&keys.columns))?,
            None => no_rows(),
        };
        let is_in_scope = match &self.scope {
            SoughtScope::NoRows => no_rows(),
            SoughtScope::AllRows => !&no_rows(),
            SoughtScope::Within(parts) => parts.has(&all_values(&parts.columns))?,
        };
        let (is_joined, is_removed) = match self.versions {
            // The join closes a version, where it would otherwise just go.
            Some(VersionColumns { from, to, .. }) => {
                let times = [from, to].map(|column| VersionColumns::latest(values(&column)));
                found.latest_time = found.latest_time.max(times[0]).max(times[1]);
                let ends = values(&to).nulls();
                let is_current = ends.map_or_else(no_rows, |ends| !ends.inner());
                (&(&has_key | &is_in_scope) & &is_current, no_rows())
            }
            None => (
                &has_key & &!&is_named,
                &is_named | &(&is_in_scope & &!&has_key),
            ),
        };
        for (positions, is_one) in [
            (&mut found.in_scope, &(&is_joined & &is_in_scope)),
            (&mut found.joined, &is_joined),
            (&mut found.removed, &is_removed),
        ] {
            positions.extend(is_one.set_indices_u32().map(|row| first + row));
        }
        found.rows += batch.num_rows() as u64;
        Ok(())
    }
}
