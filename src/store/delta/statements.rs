//! Schema changes in Spark's SQL, for a plan to show. A change that Delta cannot make is refused.

use std::collections::BTreeMap;

use super::types::native;
use crate::{
    error::{Result, fail},
    phrase::option,
    schema::{Change, Column, LogicalType, NestedType},
};

/// Those of Delta's own properties that ask nothing of a writer which weirgate does not do.
const SUPPORTED_PROPERTIES: [&str; 4] = [
    "appendOnly",
    "checkpointInterval",
    "logRetentionDuration",
    "deletedFileRetentionDuration",
];

pub(super) fn statement(table: &str, change: &Change) -> Result<String> {
    let table = quoted(table);
    match change {
        Change::DropTable => Ok(format!("DROP TABLE {table}")),
        Change::AddColumn { column } => Ok(format!(
            "ALTER TABLE {table} ADD COLUMN {}",
            definition(column)
        )),
        Change::CreateTable {
            columns,
            options,
            partition_by,
            ..
        } => {
            check_partitions(columns, partition_by)?;
            check_properties(options)?;
            let columns = Vec::from_iter(columns.iter().map(definition)).join(",\n  ");
            let partitions = clause(
                "PARTITIONED BY",
                partition_by.iter().map(|name| quoted(name)),
            );
            let properties = options
                .iter()
                .map(|(name, value)| format!("{name:?} = {value:?}"));
            let properties = clause("TBLPROPERTIES", properties);
            Ok(format!(
                "CREATE TABLE {table} (\n  {columns}\n) USING DELTA{partitions}{properties}"
            ))
        }
        Change::WidenColumn { column, to, .. } => Ok(format!(
            "ALTER TABLE {table} ALTER COLUMN {} TYPE {}",
            quoted(column),
            native(*to)
        )),
        Change::AddIndex { .. } => fail!(
            Schema,
            "Delta has no indexes; this migration is for another store"
        ),
    }
}

pub(super) fn check_partition(column: &str, ty: LogicalType) -> Result<()> {
    match ty {
        LogicalType::String
        | LogicalType::Int64
        | LogicalType::Boolean
        | LogicalType::Date
        | LogicalType::Decimal(..) => Ok(()),
        _ => fail!(
            Usage,
            [
                "column {column:?} is {ty}, ",
                "and a partition is string, int64, decimal, boolean or date; derive one with ",
                option("set")
            ]
        ),
    }
}

fn check_partitions(columns: &[Column], partition_by: &[String]) -> Result<()> {
    for column in columns {
        if partition_by.contains(&column.name) {
            check_partition(&column.name, column.ty)?;
        }
    }
    if partition_by.len() >= columns.len() {
        fail!(Usage, "a Delta table needs a column that is no partition");
    }
    Ok(())
}

fn check_properties(properties: &BTreeMap<String, String>) -> Result<()> {
    for name in properties.keys() {
        if let Some(deltas_own) = name.strip_prefix("delta.")
            && !SUPPORTED_PROPERTIES.contains(&deltas_own)
        {
            fail!(
                Usage,
                [
                    option("table_option"),
                    " {name}: of Delta's own properties, weirgate keeps only to ",
                    SUPPORTED_PROPERTIES.join(", ")
                ]
            );
        }
    }
    Ok(())
}

fn quoted(name: &str) -> String {
    format!("`{}`", name.replace('`', "``"))
}

fn definition(column: &Column) -> String {
    let constraint = if column.required { " NOT NULL" } else { "" };
    let ty = column
        .nested
        .as_ref()
        .map_or_else(|| native(column.ty), nested_type);
    format!("{} {ty}{constraint}", quoted(&column.name))
}

fn nested_type(nested: &NestedType) -> String {
    match nested {
        NestedType::Plain(ty) => native(*ty),
        NestedType::List { item } => format!("array<{}>", nested_type(item)),
        NestedType::Map { key, value } => format!("map<{}, {}>", native(*key), nested_type(value)),
        NestedType::Struct { members } => {
            let member =
                |(name, ty): (&String, _)| format!("{}: {}", quoted(name), nested_type(ty));
            format!(
                "struct<{}>",
                Vec::from_iter(members.iter().map(member)).join(", ")
            )
        }
    }
}

/// Empty if there are no items.
fn clause(title: &str, items: impl Iterator<Item = String>) -> String {
    let items = Vec::from_iter(items);
    if items.is_empty() {
        return String::new();
    }
    format!(" {title} ({})", items.join(", "))
}
