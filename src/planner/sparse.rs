//! Columns that records lack. For a batch of messages, the plan must not depend on which keys the
//! batch happens to have.

use std::collections::HashSet;

use super::{
    layout::ColumnSource,
    notice::Notice,
    state::{SourcedColumn, TablePlanner},
};
use crate::{
    infer::Seen,
    phrase::{option, phrase},
    schema::{LogicalType, names},
    spec::SchemaChanges,
};

impl TablePlanner<'_> {
    fn has_values(&self, column: &SourcedColumn) -> bool {
        match column.source {
            ColumnSource::Absent => false,
            ColumnSource::Source(at) => self.profile.columns[at].values > 0,
            ColumnSource::Generated | ColumnSource::Job | ColumnSource::Parent { .. } => true,
        }
    }

    /// Adds the columns that the table has or an option names, and that no message of the batch
    /// has.
    pub(super) fn add_absent(&self, columns: &mut Vec<SourcedColumn>) {
        if !self.intent.is_sparse || !self.is_root() {
            return;
        }
        let declared = self
            .declared
            .iter()
            .flat_map(|table| &table.columns)
            .map(|column| column.name.as_str());
        let of_table = format!("{}.", self.shown);
        let typed = self
            .intent
            .types
            .iter()
            .map(|(name, _)| name.strip_prefix(&of_table).unwrap_or(name));
        let select = &self.intent.shaping.select;
        let selected = select
            .iter()
            .flat_map(|list| list.split(','))
            .map(str::trim);
        let stored = self
            .stored_columns()
            .iter()
            .map(|column| column.name.as_str());

        let folded = |name: &str| self.storable_name(name).to_lowercase();
        let mut present: HashSet<_> = columns.iter().map(|column| folded(&column.name)).collect();
        for name in declared.chain(typed).chain(selected).chain(stored) {
            if present.insert(folded(name)) {
                columns.push(SourcedColumn::new(name, ColumnSource::Absent));
            }
        }
    }

    /// Adds the stored members of each object that some record makes null, since that record
    /// empties them.
    pub(super) fn add_members_of_nulls(&self, columns: &mut Vec<SourcedColumn>) {
        if !self.intent.read.flatten || !self.intent.shaping.select.is_empty() {
            return;
        }
        let mut prefixes = Vec::new();
        for (path, column) in self.profile.index.paths.iter().zip(&self.profile.columns) {
            if column.evidence.seen.contains(Seen::NULL) {
                prefixes.push(path.join(".") + ".");
            }
        }
        let is_member = |name: &str| prefixes.iter().any(|prefix| name.starts_with(prefix));
        let is_present = |name: &str| columns.iter().any(|column| names::same(&column.name, name));
        let members: Vec<_> = self
            .stored_columns()
            .iter()
            .filter(|stored| {
                !stored.generated && is_member(&stored.name) && !is_present(&stored.name)
            })
            .map(|stored| SourcedColumn::new(&stored.name, ColumnSource::Absent))
            .collect();
        columns.extend(members);
    }

    /// Takes out of `selected` the columns that are not to be stored, and gives those in which a
    /// value makes a bad row.
    pub(super) fn leave_out(
        &mut self,
        columns: &[SourcedColumn],
        selected: &mut Vec<String>,
    ) -> Vec<String> {
        let mut unwanted = Vec::new();
        if !self.intent.is_sparse {
            return unwanted;
        }
        for column in columns {
            let name = &column.name;
            if !self.is_left_out(column) || !selected.contains(name) {
                continue;
            }
            selected.retain(|other| other != name);
            if self.stored_column(name).is_some() {
                continue;
            }
            if self.has_values(column) {
                unwanted.push(name.clone());
            } else if !self.intent.shaping.select.is_empty() {
                self.notices.push(Notice::fit(phrase![
                    option("select"),
                    " names {name:?}, which has had no value, and is no column yet"
                ]));
            }
        }
        unwanted
    }

    fn is_left_out(&self, column: &SourcedColumn) -> bool {
        let name = &column.name;
        let sets = &self.intent.shaping.set;
        if sets.iter().any(|set| names::same(&set.name, name)) {
            return false;
        }
        if let Some(stored) = self.stored_column(name) {
            // A member of an object stays, since a null object empties it.
            let takes_default = stored.has_default && !name.contains('.');
            return column.source == ColumnSource::Absent && (stored.generated || takes_default);
        }
        let is_closed = self.stored.is_some() && self.allowed_changes() == SchemaChanges::None;
        is_closed || (!self.has_values(column) && self.declared_type(name).is_none())
    }

    /// The type that an expression sees in a column for which this batch has no values.
    pub(super) fn type_without_values(&self, column: &SourcedColumn) -> Option<LogicalType> {
        if !self.intent.is_sparse || self.has_values(column) {
            return None;
        }
        Some(self.stored_column(&column.name)?.ty)
    }
}
