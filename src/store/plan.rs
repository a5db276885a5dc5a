//! The plan that a store carries out in one transaction.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use chrono::{DateTime, Utc};

use super::{
    Advance, ExactTable, RowScope, SetWrite, StoredColumn, StoredTable, TableBlueprint,
    loaded::FileRows,
};
use crate::{
    phrase::Spelling,
    schema::{Change, LogicalType, TableName},
    spec::{Materialize, Mode, Receipt, SourceRecord},
};

/// All that one transaction will do.
#[derive(Debug, Clone, Default)]
pub(crate) struct WritePlan {
    pub job: String,
    /// Which commit of the job this is, from 0.
    pub part: u32,
    /// Parents before children.
    pub tables: Vec<TableWrite>,
    pub queries: Vec<QueryWrite>,
    pub claims: Vec<Claim>,
    /// How long the keys and the receipt are kept. None is for ever.
    pub keep_keys: Option<Duration>,
    pub graph: Option<super::graph::GraphWrite>,
    /// Set for a batch of a followed source. It has steps only if the store has
    /// [checkpoints](super::Checkpoints).
    pub advance: Option<Arc<Advance>>,
    /// How the caller writes the options that the store's notices name.
    pub spelling: Spelling,
    /// A client sets the pace, so no lock that stops others may be held before the commit.
    pub paced: bool,
    /// The import's budget, by which a store sizes its own buffers.
    pub memory: usize,
    pub spread: Spread,
}

impl WritePlan {
    /// Gives the receipt its time, and says in it when it expires and which keys go with it.
    pub(super) fn date(&self, receipt: &mut Receipt, now: DateTime<Utc>) {
        receipt.committed_at = now;
        if let Some(kept) = self.keep_keys {
            receipt.expires_at = Some(now + kept);
            let named = |claim: &Claim| [claim.table.to_string(), claim.key.clone()];
            receipt.expiring_keys = self.claims.iter().map(named).collect();
        }
    }
}

/// How a table takes its rows.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Apply {
    /// Each row is added.
    #[default]
    Append,
    /// A row updates the stored row that has its key, or is added.
    Merge,
    /// The stored rows are deleted first. With `merges`, a row then updates an earlier row of this
    /// import that has its key.
    Replace { merges: bool },
}

impl Apply {
    pub fn merges(self) -> bool {
        matches!(self, Self::Merge | Self::Replace { merges: true })
    }

    pub fn clears(self) -> bool {
        matches!(self, Self::Replace { .. })
    }

    /// For a later commit of the same import, which must keep the rows of the earlier commits.
    pub fn without_clearing(self) -> Self {
        if self.merges() {
            Self::Merge
        } else {
            Self::Append
        }
    }
}

/// How many connections may fill a new table, once this many bytes of rows show that it is worth
/// them.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Spread {
    pub connections: usize,
    pub after_bytes: usize,
}

/// One table's part of a plan.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct TableWrite {
    pub name: TableName,
    /// The table as it was when the plan was made.
    pub expected: Option<StoredTable>,
    pub changes: Vec<Change>,
    pub apply: Apply,
    /// Set if the rows are staged, and applied together.
    pub set: Option<SetWrite>,
    /// The columns of the batches, as they are after the changes.
    pub columns: Vec<StoredColumn>,
    /// The positions of the key among the columns.
    pub key: Vec<usize>,
    /// Only the store can say whether two keys are the same.
    pub has_loose_key: bool,

    /// The store may refuse a row that fits its types, and has the savepoints to find that row.
    pub guarded: bool,
    /// Set for `--once`.
    pub unloaded: Option<super::loaded::Unloaded>,
    /// The stored column that names each row's file, where a changed file's rows are replaced.
    pub file_column: Option<StoredColumn>,
    pub owner: Option<String>,
    /// The columns by which a store that lays out files sorts the rows.
    pub order: Vec<String>,
    /// For a table of a whole database's copy: what its changes leave to be built after the rows.
    pub blueprint: Option<Arc<TableBlueprint>>,
}

impl TableWrite {
    /// A write that changes nothing yet, and has no columns.
    pub fn new(name: TableName) -> Self {
        Self {
            name,
            expected: None,
            changes: Vec::new(),
            apply: Apply::Append,
            set: None,
            columns: Vec::new(),
            key: Vec::new(),
            has_loose_key: false,
            guarded: false,
            unloaded: None,
            file_column: None,
            owner: None,
            order: Vec::new(),
            blueprint: None,
        }
    }

    /// The columns of the key, and one for a number.
    pub fn numbered_key(&self) -> Vec<StoredColumn> {
        let number = StoredColumn::new(
            &format!("{}_number", super::OWN_PREFIX),
            LogicalType::Int64,
            "BIGINT",
        );
        [self.key_columns(), vec![number]].concat()
    }

    pub fn key_columns(&self) -> Vec<StoredColumn> {
        self.key
            .iter()
            .map(|at| self.columns[*at].clone())
            .collect()
    }

    /// As [`Unloaded::replaced`](super::loaded::Unloaded::replaced).
    pub fn replaced_files(&self) -> &[FileRows] {
        self.unloaded
            .as_ref()
            .map_or(&[], |unloaded| &unloaded.replaced)
    }

    /// As [`StoredTable::may_skip_rows`].
    pub fn may_skip_rows(&self) -> bool {
        self.expected
            .as_ref()
            .is_some_and(|table| table.may_skip_rows)
    }

    /// Whether the table's set may delete stored rows.
    pub fn deletes_by_set(&self) -> bool {
        self.set
            .as_ref()
            .is_some_and(|set| set.history.is_none() && set.scope != RowScope::NoRows)
    }

    pub fn exact(&self) -> Option<&ExactTable> {
        self.blueprint.as_ref()?.exact.as_deref()
    }

    pub fn creates(&self) -> bool {
        self.changes
            .iter()
            .any(|change| matches!(change, Change::CreateTable { .. }))
    }

    /// Whether the rows that the table has now go.
    pub fn replaces_rows(&self) -> bool {
        self.apply.clears() || (self.creates() && self.expected.is_some())
    }

    /// Whether other imports into the table must wait for this write.
    pub fn is_exclusive(&self) -> bool {
        self.apply.clears()
            || !self.changes.is_empty()
            || !self.key.is_empty()
            || self.set.is_some()
            || self.unloaded.is_some()
    }

    /// Whether the write may stay open while a client sends. A plain new table may, since it is
    /// hidden until the commit.
    pub fn can_be_paced(&self) -> bool {
        !self.is_exclusive()
            || (self.key.is_empty()
                && matches!(self.changes.as_slice(), [Change::CreateTable { references, .. }] if references.is_empty()))
    }
}

/// A query in the store, kept as a view or a table.
#[derive(Debug, Clone)]
pub(crate) struct QueryWrite {
    pub name: TableName,
    /// The table's name in the report.
    pub shown: String,
    pub sql: String,
    pub materialize: Materialize,
    pub mode: Option<Mode>,
    pub recreate: bool,
    pub allow_empty: bool,
    pub key: Vec<String>,
    pub options: BTreeMap<String, String>,
    pub owner: Option<String>,
}

/// The use of an idempotency key on a table.
#[derive(Debug, Clone)]
pub(crate) struct Claim {
    pub table: TableName,
    pub key: String,
    pub mode: Mode,
}

/// Where one table's rows came from.
#[derive(Debug, Clone, Default)]
pub(crate) struct Provenance {
    pub sources: Vec<SourceRecord>,
    /// Stands for the content of all the sources.
    pub fingerprint: Option<String>,
    /// The marks that the table records, by which `--once` will know the sources.
    pub contents: Vec<String>,
    pub meta: BTreeMap<String, String>,
}

/// What is known only at the end of an import.
#[derive(Debug, Clone, Default)]
pub(crate) struct Commit {
    pub receipt: Receipt,
    pub provenance: BTreeMap<TableName, Provenance>,
}
