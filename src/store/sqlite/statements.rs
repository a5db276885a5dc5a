//! Schema changes in SQLite's SQL.

use std::collections::BTreeMap;

use rusqlite::Connection;

use super::{
    describe::{self, MARK},
    types,
};
use crate::{
    error::{Result, error, fail},
    phrase::option,
    schema::{Change, LogicalType, TableName, names::quoted},
    store::{OWN_PREFIX, sql::ddl},
};

/// A function of the connection, since SQLite's own cast to text does not give a float's shortest
/// digits.
pub(super) const FLOAT_TEXT: &str = "weirgate_float_text";

pub(super) fn statements(
    connection: &Connection,
    name: &TableName,
    changes: &[Change],
) -> Result<Vec<String>> {
    let table = ddl::table(name);
    let define = |column: &crate::schema::Column| ddl::column(column, &types::declared(column.ty));
    let mut statements = rebuild(connection, name, changes)?;
    for change in changes {
        statements.push(match change {
            Change::DropTable => format!("DROP TABLE {table}"),
            Change::CreateTable {
                columns,
                key,
                references,
                options,
                ..
            } => {
                let body = ddl::table_body(columns.iter().map(define), key, references, |table| {
                    ddl::table(&describe::flat(table))
                });
                format!(
                    "CREATE TABLE {table} ( {MARK}{body}){}",
                    table_options(options)?
                )
            }
            Change::AddColumn { column } => {
                format!("ALTER TABLE {table} ADD COLUMN {}", define(column))
            }
            Change::AddIndex { columns, unique } => ddl::create_index(name, columns, *unique),
            Change::WidenColumn { .. } => continue,
        });
    }
    Ok(statements)
}

pub(super) fn table_options(options: &BTreeMap<String, String>) -> Result<String> {
    let mut words = Vec::new();
    for (name, value) in options {
        match (
            name.to_ascii_lowercase().replace([' ', '-'], "_").as_str(),
            value.parse::<bool>(),
        ) {
            ("strict" | "without_rowid", Ok(false)) => {}
            ("strict", Ok(true)) => words.push(" STRICT"),
            ("without_rowid", Ok(true)) => words.push(" WITHOUT ROWID"),
            _ => fail!(
                Usage,
                "SQLite's table options are strict and without_rowid, each true or false, not {name:?}"
            ),
        }
    }
    Ok(words.join(","))
}

/// SQLite cannot change a column's type, so the table is made anew, with its indexes and triggers.
fn rebuild(connection: &Connection, name: &TableName, changes: &[Change]) -> Result<Vec<String>> {
    if !changes
        .iter()
        .any(|change| matches!(change, Change::WidenColumn { .. }))
    {
        return Ok(Vec::new());
    }
    let missing = || {
        error!(
            Schema,
            "table {name} does not exist yet; apply the pending migrations first"
        )
    };
    let (_, mut create) = describe::definition(connection, &name.name)?.ok_or_else(missing)?;
    let (stored, _) = describe::describe(connection, name)?.ok_or_else(missing)?;
    let table = ddl::table(name);
    let old = quoted(&format!("{OWN_PREFIX}_old"));
    // Foreign keys of other tables follow a rename, or act on a drop, so the rows move and the name
    // stays.
    if let Some(other) = stored.cascades_to.first() {
        fail!(
            Schema,
            [
                "widening a column of {name} rebuilds it, which would change {other} through a foreign key; widen it by hand, or pass ",
                option("schema_changes").set_to("add")
            ]
        );
    }
    let kept: Vec<_> = stored
        .columns
        .iter()
        .filter(|column| !column.generated)
        .map(|column| &column.name)
        .collect();
    let mut values: Vec<String> = kept.iter().map(|column| quoted(column)).collect();
    for change in changes {
        let Change::WidenColumn { column, from, to } = change else {
            continue;
        };
        let defined_as = |ty| format!("{} {}", quoted(column), types::declared(ty));
        let written = defined_as(*from);
        let at = match kept.iter().position(|name| *name == column) {
            Some(at) if create.matches(&written).count() == 1 => at,
            _ => fail!(
                Schema,
                "column {column:?} of {name} is not defined as weirgate wrote it; widen it to {to} by hand"
            ),
        };
        create = create.replace(&written, &defined_as(*to));
        values[at] = widened_value(&values[at], *from, *to);
    }
    let attached = describe::values(
        connection,
        "SELECT sql FROM sqlite_schema WHERE tbl_name = ?1 COLLATE NOCASE AND type IN ('index', 'trigger') AND sql IS NOT NULL",
        [&name.name],
    )?;
    let steps = [
        "PRAGMA defer_foreign_keys = ON".to_owned(),
        format!("CREATE TABLE {old} AS SELECT * FROM {table}"),
        format!("DROP TABLE {table}"),
        create,
        format!(
            "INSERT INTO {table} ({}) SELECT {} FROM {old}",
            ddl::columns(kept),
            values.join(", ")
        ),
        format!("DROP TABLE {old}"),
    ];
    Ok(steps.into_iter().chain(attached).collect())
}

pub(super) fn widened_value(value: &str, from: LogicalType, to: LogicalType) -> String {
    let zeros = |count: u8| "0".repeat(count.into());
    match (from, to) {
        (LogicalType::Date, _) => {
            format!("CASE length({value}) WHEN 10 THEN {value} || 'T00:00:00' ELSE {value} END")
        }
        (LogicalType::Float64, _) => format!("{FLOAT_TEXT}({value})"),
        (LogicalType::Int64 | LogicalType::Decimal(_, 0), LogicalType::Decimal(_, scale @ 1..)) => {
            format!("{value} || '.{}'", zeros(scale))
        }
        (LogicalType::Decimal(_, before), LogicalType::Decimal(_, after)) => {
            format!("{value} || '{}'", zeros(after.saturating_sub(before)))
        }
        _ => value.to_owned(),
    }
}
