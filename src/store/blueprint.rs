//! What a copy of a whole database takes along beside its rows.

use std::sync::Arc;

use super::StoredColumn;
use crate::schema::{Reference, TableName};

/// When a store can check the foreign keys of tables that one import creates.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum ForeignKeys {
    Never,
    /// As each row comes, so it may point only at a table that is loaded already.
    AtOnce,
    AtCommit,
    /// They are added once all tables have their rows, and so are keys.
    AfterRows,
}

/// What a source says of a table beyond its [description](super::StoredTable).
#[derive(Debug, Default)]
pub(crate) struct TableTies {
    pub primary_key: Vec<String>,
    /// A target with no columns is the other table's primary key.
    pub references: Vec<Reference>,
    pub triggers: Vec<String>,
    /// The kinds of rule, such as checks, that only an exact copy keeps.
    pub untranslated: Vec<String>,
    /// The table whose rows include this one's.
    pub partition_of: Option<TableName>,
    /// Its rows are another server's.
    pub is_foreign: bool,
    /// Reading the table would give those of the tables that inherit from it too, and this does not.
    pub own_rows_query: Option<String>,
}

/// One table of a copy. Other tables have their names in the target.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct TableBlueprint {
    pub required: Vec<String>,
    pub key: Vec<String>,
    pub unique: Vec<Vec<String>>,
    pub indexes: Vec<Vec<String>>,
    pub references: Vec<Reference>,
    /// Between two databases of one kind, it takes the place of all the above.
    pub exact: Option<Arc<ExactTable>>,
}

/// A table in its database's own SQL.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct ExactTable {
    /// Gives each column as the text from which its type makes the same value.
    pub query: String,
    pub columns: Vec<ExactColumn>,
    /// The same for all tables of a copy.
    pub prerequisites: Arc<[Prerequisite]>,
    /// For a new table, once it has its rows.
    pub after_rows: Vec<String>,
    /// For a new table, once all have had those statements.
    pub foreign_keys: Vec<String>,
    /// They move sequences up to the source's, in every copy.
    pub positions: Vec<String>,
}

#[derive(Debug, PartialEq)]
pub(crate) struct ExactColumn {
    pub stored: StoredColumn,
    /// What follows its name.
    pub definition: String,
}

/// Something that tables need, such as a type or a sequence.
#[derive(Debug, PartialEq, Eq, serde::Deserialize)]
pub(crate) struct Prerequisite {
    /// Gives a row if the target has it already.
    pub exists: String,
    pub create: Vec<String>,
}

pub(crate) struct ExactDatabase {
    /// In the order in which they were asked for.
    pub tables: Vec<ExactTable>,
    /// Each a kind of thing, and its name.
    pub left_behind: Vec<(String, String)>,
}

/// A change to a copy's column that follows its source. All but the first are for exact copies, in
/// their database's own SQL.
pub(crate) enum Reshape {
    Rename { from: String, to: String },
    Retype { column: String, native: String },
    Add { column: String, definition: String },
}

impl ExactTable {
    pub fn without_constraints(&self) -> Self {
        Self {
            prerequisites: self.prerequisites.clone(),
            ..Self::default()
        }
    }

    pub fn column(&self, name: &str) -> Option<&ExactColumn> {
        self.columns
            .iter()
            .find(|column| column.stored.name == name)
    }
}
