//! When a stored column takes another type. Only a type that weirgate inferred ever changes.

use super::{notice::Notice, state::TablePlanner};
use crate::{
    infer::Evidence,
    phrase::{option, phrase},
    schema::{Change, LogicalType},
    spec::SchemaChanges,
    store::StoredColumn,
};

impl TablePlanner<'_> {
    fn may_widen(&self, stored: &StoredColumn) -> bool {
        stored.inferred
            && !stored.is_fixed
            && self.snapshot.capabilities().widens
            && self.allowed_changes() == SchemaChanges::Widen
    }

    /// Whether the stored column holds anything but nulls. None if the store has not been asked.
    fn holds_values(&self, stored: &StoredColumn) -> Option<bool> {
        let column = (self.name.clone(), stored.name.clone());
        self.snapshot.has_values.get(&column).copied()
    }

    /// Whether a column is text only because it has had no value to take a type from. A key stays
    /// as it was made.
    ///
    /// Where the snapshot does not say, the column is noted in `maybe_unused`, so that the store is
    /// asked.
    pub(super) fn is_unused(&mut self, stored: &StoredColumn) -> bool {
        let mut indexes = self.stored.iter().flat_map(|table| &table.indexes);
        let is_indexed = indexes.any(|index| index.contains(&stored.name));
        if stored.ty != LogicalType::String || is_indexed || !self.may_widen(stored) {
            return false;
        }
        let Some(holds_values) = self.holds_values(stored) else {
            self.maybe_unused.push(stored.name.clone());
            return false;
        };
        !holds_values
    }

    /// Whether later values could show that a stored column of text should have another type.
    pub(super) fn may_leave_text(&self, name: &str) -> bool {
        let Some(stored) = self.stored_column(name) else {
            return false;
        };
        let may_be_unused = self.may_widen(stored) && self.holds_values(stored) != Some(true);
        may_be_unused || self.is_undecided_text(name)
    }

    pub(super) fn retype_unused(&mut self, stored: &StoredColumn, to: LogicalType) -> StoredColumn {
        self.notices.push(Notice::schema_change(format!(
            "column {:?} of table {} has held only nulls, and becomes {to}",
            stored.name, self.shown
        )));
        self.retype(stored, to)
    }

    /// The stored column, widened if the values need that and it is allowed.
    pub(super) fn widened(
        &mut self,
        stored: &StoredColumn,
        evidence: &Evidence,
        name: &str,
    ) -> StoredColumn {
        let rules = self.rules(name);
        let from = stored.ty;
        let mut to = evidence.widening(from, rules);
        if to == LogicalType::Float64 && from != to && self.exceeds_float(stored) {
            to = from.join(evidence.exact_type(rules));
        }
        if from == to || !self.may_widen(stored) {
            return stored.clone();
        }
        let column = format!("column {:?} of table {}", stored.name, self.shown);
        self.notices.push(Notice::schema_change(phrase![
            "{column} widens from {from} to {to}; ",
            option("schema_changes").set_to("add"),
            " forbids that"
        ]));
        self.retype(stored, to)
    }

    fn exceeds_float(&self, stored: &StoredColumn) -> bool {
        let column = (self.name.clone(), stored.name.clone());
        self.snapshot.exceeding_float.contains(&column)
    }

    fn retype(&mut self, stored: &StoredColumn, to: LogicalType) -> StoredColumn {
        self.changes.push(Change::WidenColumn {
            column: stored.name.clone(),
            from: stored.ty,
            to,
        });
        self.snapshot.retyped(stored, to)
    }
}
