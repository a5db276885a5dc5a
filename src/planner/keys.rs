//! A table's key, its link to its parent, and its declared foreign keys.

use super::{
    layout::{ColumnSource, ForeignCheck, Layout},
    state::{SourcedColumn, TablePlanner},
};
use crate::{
    error::{Result, fail},
    format::ChildLists,
    infer::Seen,
    schema::{LogicalType, Reference, TableName, names},
    store::{StoredColumn, StoredTable},
    text::cells::ColumnPath,
};

/// The key that a parent is given if it has none.
const GENERATED_KEY: &str = "_id";

/// What a declared foreign key points at.
struct ReferencedColumn<'a> {
    table: &'a StoredTable,
    column: &'a StoredColumn,
}

/// The name that a child's column has by default, if it holds this column of its parent's key.
pub(super) fn link_name(parent: &TableName, key: &str) -> String {
    format!("{}_{}", parent.name, key.trim_start_matches('_'))
}

impl<'a> TablePlanner<'a> {
    /// Puts first the columns that take the parent's key, and gives the foreign key that they are.
    pub(super) fn link_to_parent(
        &self,
        parent: &Layout,
        columns: &mut Vec<SourcedColumn>,
    ) -> Result<Reference> {
        let target = parent.key_names();
        let by_default = |key: &String| link_name(&parent.write.name, key);
        let link = match self.declared {
            Some(table) if !table.foreign_key.is_empty() => table.foreign_key.clone(),
            _ => target.iter().map(by_default).collect(),
        };
        if link.len() != target.len() && !target.is_empty() {
            fail!(
                Schema,
                "the foreign key of table {} has {} column(s), and the key of {} has {}",
                self.shown,
                link.len(),
                parent.shown,
                target.len()
            );
        }
        for (place, (name, &output)) in link.iter().zip(&parent.write.key).enumerate() {
            let source = match SourcedColumn::position(columns, name) {
                Some(own) => columns.remove(own).source.source(),
                None => None,
            };
            columns.insert(
                place,
                SourcedColumn::new(name, ColumnSource::Parent { output, source }),
            );
        }
        Ok(Reference {
            columns: link.iter().map(|name| self.storable_name(name)).collect(),
            table: parent.write.name.clone(),
            target,
        })
    }

    /// The key as the user gave it. A parent without one takes a root's `id` that is never null, or
    /// else gains a generated column.
    pub(super) fn choose_key(
        &self,
        columns: &mut Vec<SourcedColumn>,
        child_lists: &[ColumnPath],
    ) -> Vec<String> {
        if self.is_root() && !self.intent.writing.on.is_empty() {
            return self.intent.writing.on.clone();
        }
        if let Some(table) = self.declared
            && !table.key.is_empty()
        {
            return table.key.clone();
        }
        let was_generated = self
            .stored
            .and_then(|table| table.column(GENERATED_KEY))
            .is_some_and(|column| column.ty == LogicalType::Uuid);
        let may_have_children = matches!(self.intent.read.child_lists, ChildLists::All);
        let needs_key = !child_lists.is_empty() || (was_generated && may_have_children);
        let is_empty = self.profile.rows == 0 && columns.is_empty();
        if !needs_key || is_empty {
            return Vec::new();
        }
        if self.is_root()
            && !was_generated
            && let Some(id) = columns.iter().find(|column| self.is_id(column))
        {
            return vec![id.name.clone()];
        }
        let taken = columns.iter().map(|column| column.name.as_str());
        let name = names::distinct(taken.chain([GENERATED_KEY]))
            .pop()
            .unwrap_or_default();
        columns.insert(0, SourcedColumn::new(&name, ColumnSource::Generated));
        vec![name]
    }

    /// Whether the column is named like a key, and has a scalar in every row.
    fn is_id(&self, column: &SourcedColumn) -> bool {
        let Some(at) = column.source.source() else {
            return false;
        };
        let profile = &self.profile.columns[at];
        [GENERATED_KEY, "id"]
            .iter()
            .any(|id| names::same(&column.name, id))
            && profile.values >= self.profile.rows
            && !profile.evidence.seen.intersects(Seen::NESTED)
    }

    /// For a child whose lists are all empty: whether a column of its key has nothing to take its
    /// type from.
    pub(super) fn lacks_key_types(&self, key: &[String], columns: &[SourcedColumn]) -> bool {
        let is_untyped = |name: &String| {
            SourcedColumn::position(columns, name).is_none() && self.declared_type(name).is_none()
        };
        self.existing.is_none() && key.iter().any(is_untyped)
    }

    /// Adds the columns of the key that no row brings.
    pub(super) fn add_absent_key(key: &[String], columns: &mut Vec<SourcedColumn>) {
        let absent: Vec<_> = key
            .iter()
            .filter(|name| SourcedColumn::position(columns, name).is_none())
            .map(|name| SourcedColumn::new(name, ColumnSource::Absent))
            .collect();
        columns.extend(absent);
    }

    /// The column that `name` is declared to reference.
    fn referenced(&self, name: &str) -> Result<Option<ReferencedColumn<'a>>> {
        let Some(reference) = self
            .declared
            .and_then(|table| table.column(name)?.references.as_ref())
        else {
            return Ok(None);
        };
        let target = self.intent.referenced(reference)?;
        let found = self
            .snapshot
            .look_up(&self.snapshot.storable(&target.table)?)?;
        if found.name == self.name {
            fail!(
                Usage,
                "column {name:?} references its own table, which cannot be checked as rows stream; leave the reference out"
            );
        }
        let planned = self
            .earlier
            .iter()
            .find(|layout| layout.write.name == found.name)
            .map(|layout| &layout.after);
        if let Some(table) = planned.or(found.existing)
            && let Some(column) = table.column(target.column)
        {
            return Ok(Some(ReferencedColumn { table, column }));
        }
        fail!(
            Schema,
            "column {name:?} references {reference}, which is neither in the store nor loaded before it"
        )
    }

    /// A foreign key has the type of the column that it points at.
    pub(super) fn referenced_type(&self, name: &str) -> Result<Option<LogicalType>> {
        Ok(self.referenced(name)?.map(|target| target.column.ty))
    }

    /// Fills in the layout's checks, and gives the foreign keys that a new table can be given.
    pub(super) fn references(
        &self,
        layout: &mut Layout,
        parent_link: Option<Reference>,
    ) -> Result<Vec<Reference>> {
        let mut references = Vec::new();
        if let Some(link) = &parent_link
            && self.points_at_planned_key(link)
        {
            references.push(link.clone());
        }
        let linking = parent_link.map(|link| link.columns).unwrap_or_default();
        for (output, column) in layout.write.columns.iter().enumerate() {
            let Some(target) = self.referenced(&layout.outputs[output].name)? else {
                continue;
            };
            if linking.contains(&column.name) {
                continue;
            }
            self.check_same_type(column, &target)?;
            let table = target.table;
            let key = vec![target.column.name.clone()];
            layout.checks.push(ForeignCheck {
                output,
                table: table.name.clone(),
                target: target.column.clone(),
                indexed: table.indexes.iter().any(|index| index.starts_with(&key)),
            });
            if table.has_key(&key) {
                references.push(Reference {
                    columns: vec![column.name.clone()],
                    table: table.name.clone(),
                    target: key,
                });
            }
        }
        Ok(references)
    }

    fn points_at_planned_key(&self, link: &Reference) -> bool {
        self.earlier
            .iter()
            .any(|parent| parent.write.name == link.table && parent.after.has_key(&link.target))
    }

    fn check_same_type(&self, column: &StoredColumn, target: &ReferencedColumn) -> Result<()> {
        if target.column.ty != column.ty {
            fail!(
                Schema,
                "column {:?} of table {} is {}, and references {:?} of {}, which is {}; declare one type for both",
                column.name,
                self.shown,
                column.ty,
                target.column.name,
                target.table.name,
                target.column.ty
            );
        }
        Ok(())
    }
}
