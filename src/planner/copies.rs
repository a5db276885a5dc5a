//! A table of a whole database's copy, which takes its definition from the source.

use std::sync::Arc;

use super::{layout::Layout, reading::ReadAs, state::TablePlanner, target::ColumnTarget};
use crate::{
    convert::fit::Fit,
    error::{Result, fail},
    schema::{Change, Column, LogicalType, Reference},
    spec::Mode,
    store::{ExactColumn, ExactTable, ForeignKeys, StoredColumn, TableBlueprint},
};

fn column_of(exact: &ExactColumn) -> Column {
    Column {
        required: exact.stored.not_null,
        declared: true,
        definition: Some(exact.definition.clone()),
        ..Column::new(&exact.stored.name, exact.stored.ty)
    }
}

impl<'a> TablePlanner<'a> {
    fn exact(&self) -> Option<&'a ExactTable> {
        self.intent.blueprint.as_ref()?.exact.as_deref()
    }

    /// Whether this is a copy whose target computes the column itself.
    pub(super) fn is_left_to_target(&self, name: &str) -> bool {
        let of_source = || Some(&self.exact()?.column(name)?.stored);
        self.intent.blueprint.is_some()
            && (self.stored_column(name).or_else(of_source)).is_some_and(|column| column.generated)
    }

    /// In an exact copy, a column that has the source's type takes the source's text as it is.
    pub(super) fn verbatim_target(&mut self, name: &str) -> Result<Option<ColumnTarget>> {
        let Some(table) = self.exact() else {
            return Ok(None);
        };
        let Some(exact) = table.column(name) else {
            let source = &self.intent.source;
            fail!(
                Schema,
                "{source}: the column that is read as {name:?} cannot keep its name; rename it there"
            );
        };
        let column = match self.stored_column(name) {
            Some(stored) if stored.native == exact.stored.native => stored.clone(),
            Some(_) => return Ok(None),
            None => {
                self.check_may_add(name)?;
                let mut column = column_of(exact);
                // The rows that the table has would be null there. A new table gets the whole definition.
                if !exact.stored.has_default {
                    let nullable = exact.definition.trim_end_matches(" NOT NULL");
                    (column.required, column.definition) = (false, Some(nullable.to_owned()));
                }
                self.new_columns.push(column);
                StoredColumn {
                    sequence: None,
                    ..exact.stored.clone()
                }
            }
        };
        let verbatim = StoredColumn {
            ty: LogicalType::String,
            fit: Fit::Any,
            as_text: true,
            literal: None,
            ..column
        };
        let as_text = ReadAs::fixed(LogicalType::String);
        Ok(Some(self.target_for(name, verbatim, as_text)))
    }

    /// Adds the source's constraints to the changes that create the table, or leaves them for the
    /// store to build after the rows.
    pub(super) fn follow_blueprint(&mut self, layout: &mut Layout) {
        let Some(source) = &self.intent.blueprint else {
            return;
        };
        let capabilities = self.snapshot.capabilities();
        let storable = |names: &Vec<String>| -> Vec<String> {
            names
                .iter()
                .map(|name| capabilities.storable_name(name))
                .collect()
        };
        let reference = |to: &Reference| Reference {
            columns: storable(&to.columns),
            table: to.table.clone(),
            target: storable(&to.target),
        };
        let mut late = TableBlueprint {
            exact: source.exact.clone(),
            ..TableBlueprint::default()
        };
        let mut indexes = Vec::new();
        if let Some(Change::CreateTable {
            columns,
            key,
            references,
            ..
        }) = self.changes.last_mut()
        {
            let required = storable(&source.required);
            for column in columns.iter_mut() {
                column.required |= required.contains(&column.name);
            }
            if let Some(exact) = &source.exact {
                columns.retain(|column| column.definition.is_none());
                columns.splice(0..0, exact.columns.iter().map(column_of));
            }
            if self.mode == Mode::History {
                // A key has many versions, so none of the source's constraints holds.
                late.exact = source
                    .exact
                    .as_deref()
                    .map(|exact| Arc::new(exact.without_constraints()));
            } else {
                // The source has checked its key, and the new table's index does so again.
                layout.write.key.clear();
                *key = storable(&source.key);
                let unique = source.unique.iter().map(storable);
                *references = source.references.iter().map(reference).collect();
                if capabilities.foreign_keys == ForeignKeys::AfterRows {
                    late.key = std::mem::take(key);
                    late.references = std::mem::take(references);
                    late.unique = unique.collect();
                } else {
                    indexes.extend(unique.map(|columns| (columns, true)));
                }
            }
            indexes.extend(source.indexes.iter().map(|index| (storable(index), false)));
        }
        let add = |(columns, unique)| Change::AddIndex { columns, unique };
        self.changes.extend(indexes.into_iter().map(add));
        layout.write.blueprint = Some(Arc::new(late));
    }
}
