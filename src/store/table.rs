//! A table and its columns, as a store describes them to the planner.

use super::literal::Literal;
use crate::{
    convert::fit::Fit,
    phrase::Phrase,
    schema::{LogicalType, TableName, names},
    spec::Mode,
};

/// weirgate's own tables start with this, and no user's table may.
pub(crate) const OWN_PREFIX: &str = "_weirgate";

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct StoredColumn {
    pub name: String,
    pub ty: LogicalType,
    /// The store's own name for its type.
    pub native: String,
    pub fit: Fit,
    pub not_null: bool,
    pub has_default: bool,
    /// The store's id of the counter behind its default, which loaded values must advance.
    pub sequence: Option<u32>,
    /// The store computes it, and takes no value for it.
    pub generated: bool,
    /// It takes values of any type as they are.
    pub untyped: bool,
    /// The store parses its values from text.
    pub as_text: bool,
    /// If the store holds some values equal that differ, as `ada` and `Ada`: the type and collation
    /// that make it so.
    pub compared_as: Option<String>,
    /// For a column that is sent as text: the parts of that text, where the store would alter one
    /// without an error.
    pub literal: Option<Literal>,
    /// weirgate chose its type, and so may widen it.
    pub inferred: bool,
    /// Its type stays, though it may have been inferred.
    pub is_fixed: bool,
    /// In a write: it takes the job's id, which does not make a row differ from a stored one.
    pub holds_job: bool,
}

impl StoredColumn {
    pub fn new(name: &str, ty: LogicalType, native: impl Into<String>) -> Self {
        Self {
            name: name.to_owned(),
            ty,
            native: native.into(),
            fit: Fit::Any,
            not_null: false,
            has_default: false,
            sequence: None,
            generated: false,
            untyped: false,
            as_text: false,
            compared_as: None,
            literal: None,
            inferred: false,
            is_fixed: false,
            holds_job: false,
        }
    }
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct StoredTable {
    pub name: TableName,
    pub columns: Vec<StoredColumn>,
    pub is_view: bool,
    /// weirgate created it.
    pub ours: bool,
    /// It was created ahead of an import that has not committed.
    pub is_unfilled: bool,
    /// It has constraints or triggers, and so may refuse a row that fits its types.
    pub guarded: bool,
    /// It has a trigger, a rule or a policy, which can pass over a row without an error.
    pub may_skip_rows: bool,
    /// A foreign key points from it to itself, so a row may need a later one.
    pub references_itself: bool,
    /// The column sets that are unique.
    pub keys: Vec<Vec<String>>,
    /// In a store with no unique indexes: the key whose versions it was created to keep.
    pub history_key: Option<Vec<String>>,
    /// The columns of each index, in order.
    pub indexes: Vec<Vec<String>>,
    /// The other tables whose rows are deleted or changed when its rows are deleted.
    pub cascades_to: Vec<TableName>,
    pub partition_by: Vec<String>,
    /// Why it cannot be written in a mode, or in any.
    pub refusals: Vec<(Option<Mode>, Phrase)>,
}

impl StoredTable {
    /// A table that weirgate did not create, with no columns and no constraints.
    pub fn new(name: TableName) -> Self {
        Self {
            name,
            columns: Vec::new(),
            is_view: false,
            ours: false,
            is_unfilled: false,
            guarded: false,
            may_skip_rows: false,
            references_itself: false,
            keys: Vec::new(),
            history_key: None,
            indexes: Vec::new(),
            cascades_to: Vec::new(),
            partition_by: Vec::new(),
            refusals: Vec::new(),
        }
    }

    pub fn position(&self, column: &str) -> Option<usize> {
        names::position(
            self.columns.iter().map(|column| column.name.as_str()),
            column,
        )
    }

    pub fn column(&self, name: &str) -> Option<&StoredColumn> {
        self.position(name).map(|at| &self.columns[at])
    }

    pub fn has_key(&self, columns: &[String]) -> bool {
        self.keys.iter().any(|key| {
            key.len() == columns.len() && key.iter().all(|column| columns.contains(column))
        })
    }
}
