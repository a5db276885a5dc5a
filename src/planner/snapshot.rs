//! What the planner knows of the store, and what a table is after a plan's changes.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use crate::{
    error::{Result, fail},
    infer::Conventions,
    phrase::option,
    schema::{Change, Column, LogicalType, TableName},
    store::{Capabilities, OWN_PREFIX, Store, StoredColumn, StoredTable},
};

/// The store, as far as planning needs it. With no store, batches go to the caller and nothing
/// limits them.
#[derive(Clone, Default)]
pub(crate) struct Snapshot {
    pub store: Option<Arc<dyn Store>>,
    /// By the name that was asked for: the store's own name for the table, and the table if it
    /// exists.
    pub tables: HashMap<TableName, (TableName, Option<StoredTable>)>,
    /// The stored columns that hold a whole number too large for a float.
    pub exceeding_float: HashSet<(TableName, String)>,
    /// For the stored columns that a plan has asked about: whether they hold anything but nulls.
    pub has_values: HashMap<(TableName, String), bool>,
    pub remembered: HashMap<TableName, Remembered>,
    /// The tables that this job has already created or cleared, and to which it only adds from here
    /// on.
    pub begun: HashSet<TableName>,
    /// By their root table: the stored child tables whose rows are replaced though the source has
    /// no list for them, parents first.
    pub absent_children: HashMap<TableName, Vec<StoredTable>>,
    /// The caller can give an attempt up, and plan again without this. See
    /// [`Layout::defers_checks`](super::Layout::defers_checks).
    pub may_defer_checks: bool,
    /// The store has refused a set of this job, and named no row.
    pub was_refused: bool,
    /// With no store, whether the caller takes more than one table.
    pub takes_several: bool,
}

/// What a table's earlier imports showed.
#[derive(Debug, Clone, Default)]
pub(crate) struct Remembered {
    pub by_column: HashMap<String, Conventions>,
    /// The columns that have had the currency sign which this import has there.
    pub same_currency: Vec<String>,
}

/// The store's answer for one table's name.
pub(super) struct TableLookup<'a> {
    /// The store's own name for the table.
    pub name: TableName,
    pub existing: Option<&'a StoredTable>,
}

impl Snapshot {
    pub fn capabilities(&self) -> Capabilities {
        match &self.store {
            Some(store) => store.capabilities(),
            None => Capabilities {
                several_tables: self.takes_several,
                transactional_ddl: true,
                ..Capabilities::LEAST
            },
        }
    }

    /// With no store there are no stored keys, so nothing rules a check out.
    pub(super) fn finds_keys(&self) -> bool {
        self.store.is_none() || self.capabilities().abilities.has_key_lookups()
    }

    pub(super) fn column_for(&self, column: &Column) -> StoredColumn {
        self.store.as_ref().map_or_else(
            || StoredColumn::new(&column.name, column.ty, column.ty),
            |store| store.column_for(column),
        )
    }

    /// The stored column, once it has the type `ty`.
    pub(super) fn retyped(&self, stored: &StoredColumn, ty: LogicalType) -> StoredColumn {
        let column = Column {
            required: stored.not_null,
            ..Column::new(&stored.name, ty)
        };
        StoredColumn {
            has_default: stored.has_default,
            ..self.column_for(&column)
        }
    }

    /// The name under which the store can keep a table.
    pub fn storable(&self, table: &TableName) -> Result<TableName> {
        if table.name.to_ascii_lowercase().starts_with(OWN_PREFIX) || table.name.contains('\0') {
            fail!(
                Usage,
                [
                    "{table} cannot be a table's name, since {OWN_PREFIX} starts weirgate's own; choose another with ",
                    option("table")
                ]
            );
        }
        let capabilities = self.capabilities();
        let mut signs = table.parts().flat_map(str::chars);
        if let Some(sign) = signs.find(|sign| *sign > capabilities.last_in_names) {
            fail!(
                Usage,
                [
                    "{table} cannot be a table's name, since this store's names cannot hold {sign}; choose another with ",
                    option("table")
                ]
            );
        }
        Ok(capabilities.storable_table(table))
    }

    pub(super) fn look_up(&self, table: &TableName) -> Result<TableLookup<'_>> {
        match self.tables.get(table) {
            Some((name, existing)) => Ok(TableLookup {
                name: name.clone(),
                existing: existing.as_ref(),
            }),
            None if self.store.is_none() => Ok(TableLookup {
                name: table.clone(),
                existing: None,
            }),
            None => fail!(Schema, "table {table} was not looked up"),
        }
    }
}

/// The table as it is after the changes. One that does not exist has no columns.
pub(crate) fn changed(
    name: &TableName,
    table: Option<StoredTable>,
    changes: &[Change],
    snapshot: &Snapshot,
) -> StoredTable {
    let empty = || StoredTable {
        ours: true,
        ..StoredTable::new(name.clone())
    };
    let mut table = table.unwrap_or_else(empty);
    for change in changes {
        match change {
            Change::DropTable => table = empty(),
            Change::CreateTable {
                columns,
                key,
                references,
                options,
                partition_by,
            } => {
                table.partition_by.clone_from(partition_by);
                table.columns = Vec::from_iter(columns.iter().map(|new| snapshot.column_for(new)));
                table.keys.clear();
                table.history_key = None;
                if !key.is_empty() {
                    table.keys.push(key.clone());
                }
                table.indexes = table.keys.clone();
                table.guarded = !(key.is_empty() && references.is_empty() && options.is_empty());
            }
            Change::AddColumn { column } => table.columns.push(snapshot.column_for(column)),
            Change::WidenColumn { column, to, .. } => {
                for stored in &mut table.columns {
                    if stored.name == *column {
                        *stored = snapshot.retyped(stored, *to);
                    }
                }
            }
            Change::AddIndex { columns, unique } => {
                if *unique {
                    table.keys.push(columns.clone());
                }
                table.indexes.push(columns.clone());
                table.guarded = true;
            }
        }
    }
    table
}
