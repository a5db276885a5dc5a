//! Changes to a table's definition, in logical types. Receipts and migration files store them as
//! they are here.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{LogicalType, NestedType, TableName};

/// A column to create.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Column {
    /// Its name.
    pub name: String,
    /// Its type.
    #[serde(rename = "type")]
    pub ty: LogicalType,
    /// Whether it refuses nulls.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub required: bool,
    /// Whether the user chose the type, which then never widens.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub declared: bool,
    /// Whether it had few distinct values, for a store that has a type for that.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub low_cardinality: bool,
    /// For `json`, in a store that has structs, lists and maps: which of them it is.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) nested: Option<NestedType>,
    /// In an exact copy: what follows its name in the store's own SQL.
    #[serde(skip)]
    pub(crate) definition: Option<String>,
}

impl Column {
    pub(crate) fn new(name: &str, ty: LogicalType) -> Self {
        Self {
            name: name.to_owned(),
            ty,
            required: false,
            declared: false,
            low_cardinality: false,
            nested: None,
            definition: None,
        }
    }
}

/// A foreign key.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Reference {
    /// The columns that point.
    pub columns: Vec<String>,
    /// The table that they point at.
    pub table: TableName,
    /// Its columns, in the same order.
    pub target: Vec<String>,
}

/// One step of a schema change.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "action", rename_all = "snake_case", deny_unknown_fields)]
#[non_exhaustive]
pub enum Change {
    /// Drops the table, so that `--recreate` can create it anew.
    DropTable,
    /// Creates the table.
    #[non_exhaustive]
    CreateTable {
        /// Its primary key.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        key: Vec<String>,
        /// The store's own settings.
        #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
        options: BTreeMap<String, String>,
        /// Its columns.
        columns: Vec<Column>,
        /// Its foreign keys.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        references: Vec<Reference>,
        /// The columns by whose values its files are kept apart.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        partition_by: Vec<String>,
    },
    /// Adds a column at the end.
    #[non_exhaustive]
    AddColumn {
        /// The column.
        column: Column,
    },
    /// Gives a column a type that holds all its values and more.
    #[non_exhaustive]
    WidenColumn {
        /// The column's name.
        column: String,
        /// Its type before.
        from: LogicalType,
        /// Its type after.
        to: LogicalType,
    },
    /// Adds an index.
    #[non_exhaustive]
    AddIndex {
        /// The columns, in order.
        columns: Vec<String>,
        /// Whether they are a key.
        unique: bool,
    },
}

impl Change {
    pub(crate) fn new_columns(&self) -> &[Column] {
        match self {
            Self::CreateTable { columns, .. } => columns,
            Self::AddColumn { column } => std::slice::from_ref(column),
            _ => &[],
        }
    }

    pub(crate) fn new_columns_mut(&mut self) -> &mut [Column] {
        match self {
            Self::CreateTable { columns, .. } => columns,
            Self::AddColumn { column } => std::slice::from_mut(column),
            _ => &mut [],
        }
    }
}
