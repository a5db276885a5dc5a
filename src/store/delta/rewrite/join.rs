//! What becomes of each key, from its stored rows and the import's, which arrive sorted.
//!
//! A row under construction is a list of positions in the current batch, one for each column. So
//! values are copied only once, and rows that lack columns need no path of their own.

use arrow::{
    array::{
        ArrayRef, AsArray, DynComparator, RecordBatch, UInt32Array, make_comparator, new_null_array,
    },
    compute::{SortOptions, concat, take},
    datatypes::TimestampMicrosecondType,
};
use roaring::RoaringTreemap;

use super::{
    history::VersionColumns,
    tagged::{RowTag, RowTags, TaggedLayout},
};
use crate::{
    convert::typed::normalize,
    error::{Result, excerpt, fail},
    phrase::option,
    store::{RowChanges, comparable, delta::file_columns::FileColumns},
};

/// Each batch starts with these rows: one of nulls, one with the time of the changes, and the two
/// rows of a key that the last batch left open.
const NULLS: u32 = 0;
const TIME: u32 = 1;
const CARRIED: [u32; 2] = [2, 3];
const FIRST_ROW: usize = 4;

pub(super) struct KeyJoin<'a> {
    columns: &'a FileColumns,
    layout: &'a TaggedLayout,
    key: &'a [usize],
    /// For each column, whether another value there makes a row differ.
    compared: Vec<bool>,
    versions: Option<VersionColumns>,
    /// The batch's columns, after the rows that each batch starts with.
    values: Vec<ArrayRef>,
    comparators: Vec<DynComparator>,
    open: OpenKey,
    /// For each column, the positions of the values to write.
    output: Vec<Vec<u32>>,
    pub outcome: JoinOutcome,
}

#[derive(Default)]
pub(super) struct JoinOutcome {
    /// The places of the stored rows that go.
    pub removed: RoaringTreemap,
    /// For each member.
    pub counts: Vec<RowChanges>,
}

/// What is known of the key whose rows are arriving.
#[derive(Default)]
struct OpenKey {
    bytes: Vec<u8>,
    /// The place of its first stored row, and whether that is in scope.
    stored: Option<(u64, bool)>,
    /// Delta lets a key repeat. These are the places of its other rows: out of scope, and in it.
    repeats: [RoaringTreemap; 2],
    /// The row before the member's puts, and after them. Either is empty if there is none.
    before: Vec<u32>,
    after: Vec<u32>,
    /// The member whose puts are not yet counted.
    member: Option<usize>,
    is_put: bool,
    is_spared: bool,
    is_changed: bool,
}

impl<'a> KeyJoin<'a> {
    pub fn new(
        columns: &'a FileColumns,
        layout: &'a TaggedLayout,
        key: &'a [usize],
        compared: Vec<bool>,
        versions: Option<VersionColumns>,
        members: usize,
    ) -> Self {
        let mut values = Vec::new();
        for (at, field) in columns.schema.fields().iter().enumerate() {
            let times = versions.and_then(|versions| versions.times(at, FIRST_ROW, TIME as usize));
            let nulls = || new_null_array(field.data_type(), FIRST_ROW);
            values.push(times.unwrap_or_else(nulls));
        }
        Self {
            columns,
            layout,
            key,
            compared,
            versions,
            values,
            comparators: Vec::new(),
            open: OpenKey::default(),
            output: vec![Vec::new(); layout.width],
            outcome: JoinOutcome {
                counts: vec![RowChanges::default(); members],
                ..JoinOutcome::default()
            },
        }
    }

    /// Gives the rows to write for the keys that have ended.
    pub fn add(&mut self, batch: &RecordBatch) -> Result<RecordBatch> {
        self.start_batch(batch)?;
        let keys = comparable(batch.project(self.key)?.columns())?;
        let tags = self.layout.tags(batch);
        for (row, key) in keys.iter().enumerate() {
            if key.data() != self.open.bytes {
                self.end_key()?;
                self.open.bytes.extend_from_slice(key.data());
            }
            self.add_row(&tags, row)?;
        }
        self.take_output()
    }

    pub fn finish(&mut self) -> Result<RecordBatch> {
        self.end_key()?;
        self.take_output()
    }

    fn start_batch(&mut self, batch: &RecordBatch) -> Result<()> {
        self.comparators.clear();
        for (column, values) in self.values.iter_mut().enumerate() {
            let mut kept = vec![NULLS, TIME];
            for (row, carried) in [&mut self.open.before, &mut self.open.after]
                .into_iter()
                .zip(CARRIED)
            {
                let position = row.get_mut(column);
                kept.push(position.map_or(NULLS, |at| std::mem::replace(at, carried)));
            }
            let kept = take(values, &UInt32Array::from(kept), None)?;
            *values = concat(&[&kept, batch.column(column)])?;
            self.comparators
                .push(make_comparator(values, values, SortOptions::default())?);
        }
        Ok(())
    }

    fn add_row(&mut self, tags: &RowTags, row: usize) -> Result<()> {
        let position = (FIRST_ROW + row) as u32;
        let origin = tags.origin(row);
        match tags.tag(row) {
            tag @ (RowTag::Stored | RowTag::InScope) if self.open.stored.is_none() => {
                self.open.stored = Some((origin, tag == RowTag::InScope));
                self.open.before.resize(self.layout.width, position);
                self.open.after.clone_from(&self.open.before);
            }
            RowTag::Stored | RowTag::InScope if self.versions.is_some() => {
                return self.refuse_repeated_key("current version");
            }
            tag @ (RowTag::Stored | RowTag::InScope) => {
                self.open.repeats[usize::from(tag == RowTag::InScope)].insert(origin);
            }
            RowTag::Spare => self.open.is_spared = true,
            RowTag::Delete => {
                self.count_puts();
                let open = &mut self.open;
                for repeats in &mut open.repeats {
                    self.outcome.removed |= std::mem::take(repeats);
                }
                open.before.clear();
                open.after.clear();
                open.is_changed = true;
            }
            RowTag::Put => self.put(tags, row)?,
        }
        Ok(())
    }

    fn put(&mut self, tags: &RowTags, row: usize) -> Result<()> {
        if !self.open.repeats[0].is_empty() {
            return self.refuse_repeated_key("row");
        }
        let member = Some(tags.origin(row) as usize);
        if self.open.member != member {
            self.count_puts();
        }
        let open = &mut self.open;
        if self.versions.is_some() && !open.is_put {
            // A new version takes nothing from the last.
            open.after.clear();
        }
        open.member = member;
        open.is_put = true;
        open.after.resize(self.layout.width, NULLS);
        for (column, position) in open.after.iter_mut().enumerate() {
            if !tags.lacks(row, column) {
                *position = (FIRST_ROW + row) as u32;
            }
        }
        Ok(())
    }

    /// Counts what a member's puts have made of the key.
    fn count_puts(&mut self) {
        let open = &mut self.open;
        let Some(member) = open.member.take() else {
            return;
        };
        let differs = |column: usize| {
            let [before, after] = [open.before[column], open.after[column]].map(|at| at as usize);
            self.compared[column] && self.comparators[column](before, after).is_ne()
        };
        let counts = &mut self.outcome.counts[member];
        if open.before.is_empty() {
            counts.inserted += 1;
        } else if (0..self.layout.width).any(differs) {
            counts.updated += 1;
        } else {
            counts.unchanged += 1;
            open.after.clone_from(&open.before);
            return;
        }
        open.is_changed = true;
        // History has one member, and needs the stored row to close it.
        if self.versions.is_none() {
            open.before.clone_from(&open.after);
        }
    }

    fn end_key(&mut self) -> Result<()> {
        self.count_puts();
        let open = &mut self.open;
        if !open.is_spared && !open.repeats[1].is_empty() {
            self.outcome.counts[0].deleted += open.repeats[1].len();
            self.outcome.removed |= &open.repeats[1];
        }
        let is_in_scope = open.stored.is_some_and(|(_, is_in_scope)| is_in_scope);
        if is_in_scope && !(open.is_put || open.is_spared || open.is_changed) {
            self.outcome.counts[0].deleted += 1;
            open.after.clear();
            open.is_changed = true;
        }
        if open.is_changed {
            self.replace_stored_row()?;
        }
        self.open.clear();
        Ok(())
    }

    fn replace_stored_row(&mut self) -> Result<()> {
        let open = &mut self.open;
        if let Some((place, _)) = open.stored {
            self.outcome.removed.insert(place);
        }
        if let Some(versions) = self.versions {
            if !open.before.is_empty() {
                let starts = self.values[versions.from].as_primitive::<TimestampMicrosecondType>();
                let start = starts.value(open.before[versions.from] as usize);
                versions.check_lasts(&self.columns.table, start)?;
                open.before[versions.to] = TIME;
                push_row(&mut self.output, &open.before);
            }
            if let Some(start) = open.after.get_mut(versions.from) {
                *start = TIME;
            }
        }
        push_row(&mut self.output, &open.after);
        Ok(())
    }

    fn take_output(&mut self) -> Result<RecordBatch> {
        let mut arrays = Vec::new();
        let columns = self.values.iter().zip(self.columns.schema.fields());
        for ((values, field), positions) in columns.zip(&mut self.output) {
            let positions = UInt32Array::from(std::mem::take(positions));
            let taken = take(values, &positions, None)?;
            if !field.is_nullable() && taken.null_count() > 0 {
                let (table, column) = (&self.columns.table, field.name());
                fail!(
                    Schema,
                    [
                        "table {table} requires the column {column:?}, which a new row lacks; supply it with ",
                        option("map"),
                        " or ",
                        option("set")
                    ]
                );
            }
            arrays.push(taken);
        }
        Ok(RecordBatch::try_new(self.columns.schema.clone(), arrays)?)
    }

    fn refuse_repeated_key(&self, what: &str) -> Result<()> {
        let mut parts = Vec::new();
        for column in self.key {
            let field = self.columns.schema.field(*column);
            let value = self.values[*column].slice(self.open.before[*column] as usize, 1);
            let value = normalize(field, &value, usize::MAX)?;
            let text = value.view().and_then(|view| view.text(0));
            let shown = excerpt(text.unwrap_or_default().as_bytes(), 200);
            parts.push(format!("{} = {shown:?}", field.name()));
        }
        let (table, key) = (&self.columns.table, parts.join(", "));
        fail!(
            Schema,
            [
                "table {table} has more than one {what} with {key}; give ",
                option("on"),
                " columns that tell its rows apart"
            ]
        )
    }
}

fn push_row(output: &mut [Vec<u32>], row: &[u32]) {
    for (positions, position) in output.iter_mut().zip(row) {
        positions.push(*position);
    }
}

impl OpenKey {
    /// Keeps the buffers for the next key.
    fn clear(&mut self) {
        self.bytes.clear();
        self.before.clear();
        self.after.clear();
        self.repeats.iter_mut().for_each(RoaringTreemap::clear);
        self.stored = None;
        (self.is_put, self.is_spared, self.is_changed) = (false, false, false);
    }
}
