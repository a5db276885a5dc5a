//! A source table as its catalogue has it now, and whether its changes can be published.

use serde::Deserialize;

use super::spelling::ValueSpelling;
use crate::{
    schema::{LogicalType, names},
    store::{Prerequisite, postgres::column_of_type},
};

/// It takes an array of the tables' ids, and gives a list of [`TableShape`].
pub(super) const SHAPES: &str = include_str!("shape.sql");

#[derive(Clone, Deserialize)]
pub(super) struct TableShape {
    pub oid: u32,
    /// As SQL names it.
    pub qualified: String,
    pub is_partitioned: bool,
    is_owned: bool,
    is_readable: bool,
    has_row_security: bool,
    /// The highest number that a column has had.
    pub last_number: usize,
    pub columns: Vec<ShapeColumn>,
    /// Those of its columns' enums, by their ids.
    pub labels: Vec<(u32, String)>,
    /// The columns' numbers in each index that could identify a row, the likeliest first.
    keys: Vec<Vec<usize>>,
    /// The table, and its partitions at any depth.
    pub parts: Vec<TablePart>,
}

#[derive(Clone, Deserialize)]
pub(super) struct TablePart {
    pub oid: u32,
    pub qualified: String,
    pub is_leaf: bool,
    /// It changes when the part is truncated or rewritten.
    pub file: u32,
    /// The transaction that attached it.
    pub link: u32,
    is_logged: bool,
    /// All its rows came while it was a partition, and so are in the log.
    pub was_born_attached: bool,
    is_full: bool,
    /// The columns of its replica identity's index.
    identity: Vec<String>,
}

#[derive(Clone, Deserialize)]
pub(super) struct ShapeColumn {
    /// From 1. It outlasts a change of name.
    pub number: usize,
    pub name: String,
    pub type_oid: u32,
    pub modifier: i32,
    /// The transaction that last altered it.
    pub version: u32,
    /// False for a generated column whose values are not in the log.
    pub is_sent: bool,
    /// It gave the rows that were there a value when it was added.
    pub fills_rows: bool,
    pub expression_hash: Option<String>,
    /// How a copy can generate it, if that needs nothing of the user's.
    pub generation: Option<String>,
    /// Its type, under any domains.
    shown: String,
    is_array: bool,
    /// That type, or its item's.
    item_name: String,
    item_modifier: i32,
    is_built_in: bool,
    /// The name and the schema of the extension that has the type.
    extension: Option<(String, String)>,
    /// The user wants it as text.
    #[serde(skip)]
    pub is_text: bool,
}

impl ShapeColumn {
    fn keeps_type(&self) -> bool {
        !self.is_text && (self.is_built_in || self.extension.is_some())
    }

    /// Its type in a PostgreSQL copy. A user's own type can change with no word in the log, so it
    /// becomes text.
    pub fn native(&self) -> &str {
        if self.keeps_type() {
            &self.shown
        } else {
            "text"
        }
    }

    pub fn prerequisite(&self) -> Option<Prerequisite> {
        let (name, schema) = self.extension.as_ref().filter(|_| self.keeps_type())?;
        Some(Prerequisite {
            exists: format!(
                "SELECT 'yes'::text FROM pg_extension WHERE extname = '{}'",
                name.replace('\'', "''")
            ),
            create: vec![
                format!("CREATE SCHEMA IF NOT EXISTS {schema}"),
                format!(
                    "CREATE EXTENSION {} SCHEMA {schema} CASCADE",
                    names::quoted(name)
                ),
            ],
        })
    }

    /// Its type in a store of another kind, and how its text gets there.
    pub fn logical(&self) -> (LogicalType, ValueSpelling) {
        let ty = column_of_type("", "", &self.item_name, self.item_modifier, false).ty;
        let is_money = self.item_name == "money";
        match self.is_array {
            _ if self.is_text => (LogicalType::String, ValueSpelling::Plain),
            true if is_money => (LogicalType::Json, ValueSpelling::Array(LogicalType::String)),
            true => (LogicalType::Json, ValueSpelling::Array(ty)),
            false if is_money => (ty, ValueSpelling::Money(self.item_modifier.max(0) as usize)),
            false if self.shown.ends_with("[]") => (LogicalType::String, ValueSpelling::Plain),
            false => (ty, ValueSpelling::Plain),
        }
    }

    /// The type as which a query gives its values with no text between, if there is one.
    pub fn binary_type(&self) -> Option<&str> {
        let (ty, spelling) = self.logical();
        let is_plain = spelling == ValueSpelling::Plain && ty != LogicalType::String;
        (self.is_built_in && is_plain).then_some(&self.shown)
    }
}

impl TableShape {
    pub fn column(&self, number: usize) -> Option<&ShapeColumn> {
        let at = self
            .columns
            .binary_search_by_key(&number, |column| column.number);
        self.columns.get(at.ok()?)
    }

    fn leaves(&self) -> impl Iterator<Item = &TablePart> {
        self.parts.iter().filter(|part| part.is_leaf)
    }

    /// What follows `FROM`, without the tables that inherit from it.
    pub fn own_rows(&self) -> String {
        let only = if self.is_partitioned { "" } else { "ONLY " };
        format!("{only}{}", self.qualified)
    }

    /// The columns by which the log names a row in every partition. Empty if there are none.
    pub fn key(&self) -> Vec<&ShapeColumn> {
        let sent = |number: &usize| self.column(*number).filter(|column| column.is_sent);
        let mut keys = self
            .keys
            .iter()
            .filter_map(|key| key.iter().map(sent).collect());
        let is_in_log = |key: &Vec<&ShapeColumn>| {
            let is_identity = |part: &TablePart| {
                part.identity.len() == key.len()
                    && key
                        .iter()
                        .all(|column| part.identity.contains(&column.name))
            };
            self.leaves().all(|part| part.is_full || is_identity(part))
        };
        keys.find(is_in_log).unwrap_or_default()
    }

    /// Why the table cannot be replicated, each with what mends it. `version` is the server's.
    pub fn obstacles(&self, role: &str, version: u32, keeps_history: bool) -> Vec<String> {
        let table = &self.qualified;
        let mut found = Vec::new();
        let has_key = !self.key().is_empty();
        // From version 18, a column that is not sent may be no part of the replica identity.
        let has_virtual = version >= 180_000 && self.columns.iter().any(|column| !column.is_sent);
        for part in self.leaves() {
            let name = &part.qualified;
            if !part.is_logged {
                found.push(format!(
                    "{name} writes no log: ALTER TABLE {name} SET LOGGED"
                ));
            } else if has_virtual && part.is_full {
                found.push(format!(
                    "{name} has a virtual column, so publishing its whole rows would make its updates fail: \
                     give it a primary key, and ALTER TABLE {name} REPLICA IDENTITY DEFAULT"
                ));
            } else if !has_key && !part.is_full {
                found.push(format!(
                    "{name} has no usable replica identity, so publishing it would make its updates and deletes fail: \
                     give it a primary key that is not deferrable, or ALTER TABLE {name} REPLICA IDENTITY FULL"
                ));
            }
        }
        if keeps_history && !has_key && found.is_empty() {
            found.push(format!(
                "{table} needs a key for its history: ALTER TABLE {table} ADD PRIMARY KEY (...)"
            ));
        }
        if !self.is_owned {
            found.push(format!(
                "only its owner may publish {table}: GRANT its owner's role TO {role}, or ALTER TABLE {table} OWNER TO {role}"
            ));
        } else if !self.is_readable {
            found.push(format!(
                "{table} cannot be read: GRANT SELECT ON {table} TO {role}, and USAGE on its schema"
            ));
        } else if self.has_row_security {
            found.push(format!(
                "row-level security hides rows of {table}: ALTER ROLE {role} BYPASSRLS"
            ));
        }
        let own_names = Vec::from_iter(self.columns.iter().map(|column| column.name.clone()));
        if !self.columns.iter().any(|column| column.is_sent) {
            found.push(format!("{table} has no columns to copy"));
        } else if names::distinct(&own_names) != own_names {
            found.push(format!(
                "{table} has columns whose names differ only in case, or have a space at an end: rename them"
            ));
        }
        found
    }
}
