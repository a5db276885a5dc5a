//! The layout of weirgate's own tables in a SQL store. It is a stored format: change it only with a
//! new version and a migration.

use chrono::{DateTime, SecondsFormat, Utc};

use super::ddl;
use crate::{
    error::{Error, error},
    schema::TableName,
};

pub(super) const FORMAT_VERSION: u32 = 1;

/// The table whose presence shows that there is a ledger.
pub(in crate::store) const FORMAT: &str = "_weirgate_format";
pub(in crate::store) const RECEIPTS: &str = "_weirgate_receipts";
/// The index by which the latest receipts are found. It is a constraint, which all databases spell
/// alike.
pub(in crate::store) const BY_TIME: &str = "_weirgate_receipts_by_time";
pub(super) const CHECKPOINTS: &str = "_weirgate_offsets";
/// The receipts that expire.
pub(in crate::store) const BATCHES: &str = "_weirgate_batches";
pub(in crate::store) const KEYS: &str = "_weirgate_keys";
pub(super) const TABLES: &str = "_weirgate_tables";
pub(in crate::store) const CONTENTS: &str = "_weirgate_contents";
pub(super) const MIGRATIONS: &str = "_weirgate_migrations";

/// A time as the ledger keeps it, which sorts as text.
pub(super) fn time_text(time: DateTime<Utc>) -> String {
    time.to_rfc3339_opts(SecondsFormat::Micros, true)
}

pub(in crate::store) fn qualified(schema: Option<&str>, name: &str) -> String {
    ddl::table(&TableName {
        catalog: None,
        schema: schema.map(String::from),
        name: name.to_owned(),
    })
}

/// How a database spells the ledger's tables.
#[derive(Clone, Copy)]
pub(in crate::store) struct LedgerSyntax {
    pub text: &'static str,
    /// Text in a key needs a length.
    pub bounds_keys: bool,
    /// What follows the columns.
    pub ending: &'static str,
}

impl LedgerSyntax {
    pub const PLAIN: Self = Self {
        text: "TEXT",
        bounds_keys: false,
        ending: "",
    };
}

/// [`FORMAT`] comes last, for a database in which each statement commits by itself.
/// [`insert_version`] must follow.
pub(in crate::store) fn create_tables(
    schema: Option<&str>,
    LedgerSyntax {
        text,
        bounds_keys,
        ending,
    }: LedgerSyntax,
) -> Vec<String> {
    let [name, job, key] = [140, 40, 580].map(|length| {
        if bounds_keys {
            format!("VARCHAR({length}) NOT NULL")
        } else {
            format!("{text} NOT NULL")
        }
    });
    let tables = [
        (
            RECEIPTS,
            format!(
                "job {job}, part INTEGER NOT NULL, committed_at {job}, receipt {text} NOT NULL, PRIMARY KEY (job, part), \
                 CONSTRAINT {BY_TIME} UNIQUE (committed_at, part, job)"
            ),
        ),
        (
            KEYS,
            format!(
                "table_name {name}, import_key {key}, part INTEGER NOT NULL, job {job}, mode {job}, fingerprint {text}, PRIMARY KEY (table_name, import_key, part)"
            ),
        ),
        (
            TABLES,
            format!(
                "table_name {name} PRIMARY KEY, table_id {text} NOT NULL, inferred_columns {text} NOT NULL"
            ),
        ),
        (
            CONTENTS,
            format!(
                "table_name {name}, content {key}, job {job}, PRIMARY KEY (table_name, content, job)"
            ),
        ),
        (
            MIGRATIONS,
            format!(
                "scope {name}, number BIGINT NOT NULL, file {key}, checksum {name}, applied_at {job}, PRIMARY KEY (scope, number)"
            ),
        ),
        (
            CHECKPOINTS,
            format!(
                "table_name {name}, topic {key}, topic_partition INTEGER NOT NULL, next_offset BIGINT NOT NULL, topic_id BIGINT NOT NULL, \
                 filled INTEGER NOT NULL, PRIMARY KEY (table_name, topic, topic_partition)"
            ),
        ),
        (
            BATCHES,
            format!(
                "table_name {name}, committed_at {job}, job {job}, PRIMARY KEY (table_name, committed_at, job)"
            ),
        ),
        (FORMAT, "version INTEGER NOT NULL".to_owned()),
    ];
    let create = tables.into_iter().map(|(name, columns)| {
        format!(
            "CREATE TABLE IF NOT EXISTS {} ({columns}){ending}",
            qualified(schema, name)
        )
    });
    create.collect()
}

pub(in crate::store) fn insert_version(schema: Option<&str>) -> String {
    format!(
        "INSERT INTO {} VALUES ({FORMAT_VERSION})",
        qualified(schema, FORMAT)
    )
}

/// For a ledger that lacks [`BY_TIME`]. The index does not disturb older releases.
pub(in crate::store) fn index_receipts(schema: Option<&str>) -> String {
    format!(
        "CREATE INDEX IF NOT EXISTS {BY_TIME} ON {} (committed_at, part, job)",
        qualified(schema, RECEIPTS)
    )
}

pub(super) fn damaged(cause: impl std::fmt::Display) -> Error {
    error!(
        StoreRefused,
        "one of weirgate's own records in the store cannot be read ({cause}); was a _weirgate table edited?"
    )
}
