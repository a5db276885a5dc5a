//! Rows that are gathered first and then applied as one set, so that the store can tell which of its
//! own rows they change, repeat or lack.

use std::ops::AddAssign;

use async_trait::async_trait;
use chrono::{DateTime, Utc};

use super::{Changes, Encoded};
use crate::{error::Result, schema::TableName};

/// The columns between which a version in a table of history holds. The second is null while the
/// version is current.
pub(crate) const VALID_FROM: &str = "valid_from";
pub(crate) const VALID_TO: &str = "valid_to";

/// How a table takes a set.
///
/// If the table [merges](super::Apply::merges), a row replaces the stored row with its key unless
/// the two are equal, and the stored rows in scope whose keys the set lacks are removed. Otherwise
/// all stored rows in scope are removed, and all of the set is added.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct SetWrite {
    pub scope: RowScope,
    /// A row that is replaced or removed stays, as a closed version.
    pub history: Option<Versioning>,
    /// The rows are written as they come. Only their keys are staged, to tell what is removed.
    pub stages_only_keys: bool,
    /// A key may be staged again in a later call, and then its last row counts.
    pub repeats_keys: bool,
}

impl SetWrite {
    /// Whether another writer's row could make the result wrong, though it has none of the keys.
    pub fn needs_table_alone(&self) -> bool {
        self.history.is_some() || matches!(self.scope, RowScope::AllRows | RowScope::Within(_))
    }
}

/// The stored rows that a set stands for.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) enum RowScope {
    #[default]
    NoRows,
    /// All but those that are [spared](Sets::spare).
    AllRows,
    /// Those whose values of the columns at these positions occur in the set. Null equals null.
    Within(Vec<usize>),
    /// Those whose parent is in its own table's set or scope.
    OfParent(ParentLink),
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct ParentLink {
    /// An earlier table of the plan, which takes a set too.
    pub parent: TableName,
    pub parent_key: Vec<String>,
    /// The child's columns that hold the parent's key.
    pub columns: Vec<String>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct Versioning {
    /// When the changes happened, by default when they are applied. The store refuses a time before
    /// its latest, with an error of kind `Schema`.
    pub as_of: Option<DateTime<Utc>>,
}

/// What became of a table's rows.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct RowChanges {
    pub inserted: u64,
    pub updated: u64,
    pub deleted: u64,
    pub unchanged: u64,
}

impl AddAssign for RowChanges {
    fn add_assign(&mut self, other: Self) {
        self.inserted += other.inserted;
        self.updated += other.updated;
        self.deleted += other.deleted;
        self.unchanged += other.unchanged;
    }
}

/// The stored rows that stay although the set lacks them, since their records were bad.
pub(crate) enum Spared {
    /// With only the columns of the key.
    Keys(Encoded),
    /// For a bad record whose key is not known.
    Everything,
}

/// The store applies sets. Only such a store gets a plan with a [`SetWrite`].
#[async_trait]
pub(crate) trait Sets: Send {
    /// Adds whole rows to a table's set, or their keys if it stages only those. No key comes twice
    /// in one call. A refusal may surface only in a later call.
    async fn stage(&mut self, table: usize, rows: Encoded) -> Result<()>;

    /// It is not called while a savepoint is set.
    async fn spare(&mut self, table: usize, spared: Spared) -> Result<()>;

    /// Applies the sets of one entry's tables, which come parents first. Where rows of later tables
    /// could still point at a row, its removal waits for [`Self::finish`].
    async fn apply(&mut self, tables: &[usize]) -> Result<()>;

    /// Comes after all rows, and before the commit.
    async fn finish(&mut self) -> Result<()>;
}

/// Counts what sets would do, and changes nothing that others could see or wait for. A table is
/// named by its position among those that [`Store::rehearse`](super::Store::rehearse) got.
#[async_trait]
pub(crate) trait Rehearsal: Send {
    /// No row deletes.
    async fn stage(&mut self, table: usize, rows: Changes) -> Result<()>;

    async fn spare(&mut self, table: usize, spared: Spared) -> Result<()>;

    /// For each table, in order.
    async fn counts(self: Box<Self>) -> Result<Vec<RowChanges>>;
}
