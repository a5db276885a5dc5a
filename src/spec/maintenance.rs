//! What `weirgate maintain` has done to a store.

use serde::{Deserialize, Serialize};

/// The outcome of [`Engine::maintain`](crate::Engine::maintain).
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Maintenance {
    /// The tables that are kept as files.
    pub tables: Vec<MaintainedTable>,
    /// How many staging tables of imports that had ended were dropped.
    pub dropped_staging_tables: u64,
    /// What was left undone, and why.
    pub notices: Vec<String>,
}

/// What became of one table's files.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct MaintainedTable {
    /// The table.
    pub name: String,
    /// How many small files were joined.
    pub compacted_files: u64,
    /// How many files took their place.
    pub written_files: u64,
    /// How many unused files were deleted.
    pub removed_files: u64,
    /// Their size.
    pub removed_bytes: u64,
}
