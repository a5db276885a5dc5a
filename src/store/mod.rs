//! Where rows go: the contract that every store keeps, a folder for each store, and the registry of
//! them.
//!
//! A [`Store`] describes its tables through a [`Catalog`], and carries out a [`WritePlan`] in a
//! [`Transaction`]. What only some stores can do is a trait of its own, and [`Abilities`] lists
//! those that a store has.

mod abilities;
pub(crate) mod autocommit;
mod blueprint;
mod by_table;
mod capabilities;
mod catalog;
mod changes;
mod checkpoint;
mod clickhouse;
mod contract;
#[cfg(feature = "delta")]
mod delta;
pub(crate) mod graph;
mod group;
mod handle;
mod identity;
mod literal;
pub(crate) mod loaded;
pub(crate) mod migrations;
mod neo4j;
mod plan;
mod portable;
pub(crate) mod postgres;
mod sets;
mod settle;
mod sql;
mod sqlite;
mod staleness;
mod table;
mod transaction;
mod type_marks;

#[cfg(test)]
pub(crate) mod conformance;

use std::path::Path;

pub(crate) use abilities::{Abilities, OpenTransaction};
pub(crate) use blueprint::{
    ExactColumn, ExactDatabase, ExactTable, ForeignKeys, Prerequisite, Reshape, TableBlueprint,
    TableTies,
};
pub(crate) use capabilities::Capabilities;
pub(crate) use catalog::{
    Batches, Catalog, KeyUse, LowerBound, ReadLimits, Selection, Settled, WantedRows,
};
pub(crate) use changes::{Changes, Encoded, comparable};
pub(crate) use checkpoint::{Advance, CheckpointName, Checkpoints, Position, Step};
pub(crate) use contract::Store;
pub(crate) use group::{AssumedMark, GroupMember, GroupOutcome, PendingRows, PendingWrite};
pub(crate) use handle::StoreHandle;
use handle::{Connect, StoreKind};
pub(crate) use plan::{
    Apply, Claim, Commit, Provenance, QueryWrite, Spread, TableWrite, WritePlan,
};
pub(crate) use portable::USUAL_DUCKDB;
pub(crate) use sets::{
    ParentLink, Rehearsal, RowChanges, RowScope, SetWrite, Sets, Spared, VALID_FROM, VALID_TO,
    Versioning,
};
use settle::{settled, unless_stalled};
pub(crate) use sql::{TextRow, blueprint::late_statements, text_at};
pub(crate) use table::{OWN_PREFIX, StoredColumn, StoredTable};
pub(crate) use transaction::{Graphs, KeyLookups, Merges, Probe, Savepoints, Tables, Transaction};

use crate::{
    error::{Result, fail},
    schema::names::suggestion,
    spec::address,
};

/// The registry. A new store adds its folder above and its line here, and touches nothing else.
const KINDS: &[StoreKind] = &[
    sqlite::KIND,
    postgres::KIND,
    #[cfg(feature = "delta")]
    delta::KIND,
    #[cfg(not(feature = "delta"))]
    StoreKind::left_out(&["delta:"], "delta:FOLDER"),
    clickhouse::KIND,
    portable::DUCKDB,
    portable::ADBC,
    #[cfg(feature = "odbc")]
    portable::ODBC,
    #[cfg(not(feature = "odbc"))]
    StoreKind::left_out(&["odbc:"], "odbc:CONNECTION"),
    neo4j::KIND,
];

pub(crate) const USUAL_ADDRESS: &str = "sqlite:weirgate.db";

/// The store of a caller who names none.
pub(crate) fn default_address() -> String {
    let chosen = std::env::var("WEIRGATE_STORE").ok();
    let chosen = chosen.filter(|address| !address.is_empty());
    chosen.unwrap_or_else(|| USUAL_ADDRESS.to_owned())
}

fn kind_of(address: &str) -> Option<&'static StoreKind> {
    KINDS.iter().find(|kind| {
        kind.prefixes
            .iter()
            .any(|prefix| address.starts_with(prefix))
    })
}

/// Checks a store's address. It does not connect yet.
pub(crate) fn open(address: &str) -> Result<StoreHandle> {
    match kind_of(address) {
        Some(kind) => (kind.open)(address),
        None => fail!(
            Usage,
            "{:?} is not a store's address; write {}{}",
            address::masked(address),
            address_forms(),
            nearest_scheme(address)
        ),
    }
}

fn nearest_scheme(address: &str) -> String {
    let Some((scheme, _)) = address.split_once(':') else {
        let is_file = [".db", ".sqlite", ".sqlite3"]
            .iter()
            .any(|suffix| address.ends_with(suffix));
        return if is_file {
            format!("; did you mean \"sqlite:{address}\"?")
        } else {
            String::new()
        };
    };
    let prefixes = KINDS
        .iter()
        .filter_map(|kind| kind.prefixes.first().copied());
    suggestion(&format!("{}:", scheme.to_lowercase()), prefixes)
}

/// Fails for a file or a folder that is not there, and names the nearest one beside it. This blocks.
pub(crate) fn check_exists(address: &str) -> Result<()> {
    let address = address.split('?').next().unwrap_or(address);
    let Some(path) = local_path(address).filter(|path| !path.exists()) else {
        return Ok(());
    };
    let folder = path
        .parent()
        .filter(|folder| !folder.as_os_str().is_empty());
    let beside = folder.unwrap_or(Path::new(".")).read_dir().into_iter();
    let names = beside.flatten().flatten().map(|entry| entry.file_name());
    let names = Vec::from_iter(names.filter_map(|name| name.into_string().ok()));
    let wanted = path.file_name().unwrap_or_default().to_string_lossy();
    let hint = suggestion(&wanted, names.iter().map(String::as_str));
    fail!(NotFound, "{} does not exist{hint}", path.display())
}

/// Whether an address names a store, and not a file.
pub(crate) fn is_store(address: &str) -> bool {
    kind_of(address).is_some()
}

pub(crate) fn takes_login_parameters(address: &str) -> bool {
    kind_of(address).is_some_and(|kind| kind.takes_login_parameters)
}

/// The file or folder of a store that is on this machine's disk.
pub(crate) fn local_path(address: &str) -> Option<&Path> {
    let (_, path) = address.split_once(':')?;
    let is_local =
        kind_of(address)?.has_path && !address::is_address(path) && !path.starts_with(":memory:");
    is_local.then(|| Path::new(path.strip_prefix("//").unwrap_or(path)))
}

/// How each store's address is written, for help and messages.
pub(crate) fn address_forms() -> String {
    let forms = Vec::from_iter(KINDS.iter().map(|kind| kind.form));
    let (last, others) = forms.split_last().unwrap_or((&"", &[]));
    format!("{} or {last}", others.join(", "))
}
