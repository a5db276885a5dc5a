//! The databases whose SQL is known here, what each can promise, and how its sessions begin and
//! lock.

use crate::{
    convert::fit::Forbidden,
    store::{
        Capabilities, ForeignKeys, postgres,
        sql::{AccessMode, Lock, SqlLevel},
    },
};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum SqlDialect {
    DuckDb,
    Postgres,
    /// MySQL too.
    MariaDb,
    Sqlite,
    /// Standard SQL, and whatever the driver says.
    Other,
}

impl SqlDialect {
    pub fn of(product: &str) -> Self {
        let known = [
            ("duckdb", Self::DuckDb),
            ("postgresql", Self::Postgres),
            ("mariadb", Self::MariaDb),
            ("mysql", Self::MariaDb),
            ("sqlite", Self::Sqlite),
        ];
        known
            .into_iter()
            .find(|(name, _)| product.to_ascii_lowercase().starts_with(name))
            .map_or(Self::Other, |(_, dialect)| dialect)
    }

    fn level(self) -> SqlLevel {
        match self {
            Self::Other => SqlLevel::Inserts,
            Self::DuckDb => SqlLevel::Keys,
            Self::Postgres | Self::MariaDb | Self::Sqlite => SqlLevel::Savepoints,
        }
    }

    pub fn capabilities(self) -> Capabilities {
        let (max_columns, max_name_bytes) = match self {
            Self::Postgres => (1600, 63),
            Self::MariaDb => (1017, 64),
            Self::Sqlite => (2000, usize::MAX),
            Self::DuckDb | Self::Other => (usize::MAX, usize::MAX),
        };
        Capabilities {
            abilities: self.level().abilities(),
            several_tables: true,
            transactional_ddl: !matches!(self, Self::MariaDb | Self::Other),
            runs_queries: !matches!(self, Self::MariaDb | Self::Other),
            atomic_receipt: true,
            joins_by_index: self != Self::DuckDb,
            widens: !matches!(self, Self::Sqlite | Self::Other),
            lists_other_databases: matches!(self, Self::MariaDb | Self::Other),
            foreign_keys: match self {
                Self::Postgres => ForeignKeys::AfterRows,
                Self::MariaDb | Self::Sqlite => ForeignKeys::AtOnce,
                Self::DuckDb | Self::Other => ForeignKeys::Never,
            },
            max_columns,
            max_name_bytes,
            last_in_names: if self == Self::MariaDb {
                '\u{ffff}'
            } else {
                char::MAX
            },
            reserved_columns: if self == Self::Postgres {
                postgres::SYSTEM_COLUMNS
            } else {
                &[]
            },
            // Drivers pass text on as C strings.
            forbidden: Forbidden {
                nul: self != Self::DuckDb,
                nan: self == Self::Sqlite,
            },
            ..Capabilities::LEAST
        }
    }

    /// What a new session runs first, except in PostgreSQL. After these, names are quoted and texts
    /// escaped as in standard SQL.
    pub fn opening(self, access: AccessMode) -> Vec<&'static str> {
        let writes = access == AccessMode::Write;
        match self {
            Self::MariaDb => vec![
                "SET SESSION sql_mode = 'ANSI_QUOTES,STRICT_ALL_TABLES,NO_BACKSLASH_ESCAPES,NO_ENGINE_SUBSTITUTION,NO_AUTO_VALUE_ON_ZERO', time_zone = '+00:00', net_write_timeout = 3600",
                "SET SESSION character_set_client = utf8mb4, character_set_connection = utf8mb4, character_set_results = utf8mb4",
                // A server's own values of these could shorten a result, or let in a row that
                // breaks a constraint.
                "SET SESSION sql_select_limit = 18446744073709551615, group_concat_max_len = 1073741824, sql_auto_is_null = 0, \
                 foreign_key_checks = 1, unique_checks = 1, sql_safe_updates = 0, sql_big_selects = 1, completion_type = 'NO_CHAIN' \
                 /*M! , max_recursive_iterations = 4294967295, system_versioning_asof = DEFAULT, check_constraint_checks = 1 */",
                if writes {
                    "SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED"
                } else {
                    "SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY"
                },
            ],
            // The driver's own transaction would ask for the write lock only after reading, when
            // SQLite cannot wait for it.
            Self::Sqlite if writes => vec!["COMMIT", "BEGIN IMMEDIATE"],
            Self::DuckDb | Self::Postgres | Self::Sqlite | Self::Other => Vec::new(),
        }
    }

    pub fn default_schema(self) -> Option<&'static str> {
        match self {
            Self::DuckDb | Self::Postgres => Some("SELECT CAST(current_schema() AS TEXT)"),
            Self::MariaDb => Some("SELECT DATABASE()"),
            Self::Sqlite | Self::Other => None,
        }
    }

    /// A query that waits for a lock on a name, and gives 1. The lock lasts as long as the
    /// session's work.
    pub fn lock(self, name: &str, lock: Lock) -> Option<String> {
        let id = postgres::locks::lock_id(name);
        match self {
            Self::Postgres => Some(format!(
                "SELECT '1' FROM pg_advisory_xact_lock{}({id})",
                if lock == Lock::SchemaChanges {
                    "_shared"
                } else {
                    ""
                }
            )),
            Self::MariaDb => Some(format!("SELECT GET_LOCK('weirgate {id}', 86400)")),
            Self::DuckDb | Self::Sqlite | Self::Other => None,
        }
    }
}

pub(super) fn literal(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}

/// The statement with its `$1`, `$2` written in, since drivers differ most in how they bind
/// parameters.
pub(super) fn filled(sql: &str, parameters: &[&str]) -> String {
    let mut parts = sql.split('$');
    let first = parts.next().unwrap_or_default().to_owned();
    parts.fold(first, |sql, part| {
        let (number, rest) = part.split_at(
            part.find(|c: char| !c.is_ascii_digit())
                .unwrap_or(part.len()),
        );
        match number
            .parse::<usize>()
            .ok()
            .and_then(|number| parameters.get(number.checked_sub(1)?))
        {
            Some(value) => sql + &literal(value) + rest,
            None => sql + "$" + part,
        }
    })
}
