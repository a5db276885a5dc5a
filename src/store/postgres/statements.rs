//! Schema changes and comparisons in PostgreSQL's SQL.

use std::collections::BTreeMap;

use super::types;
use crate::{
    error::{Result, fail},
    schema::{Change, Column, Geometry, LogicalType, TableName, names::quoted},
    store::{
        StoredColumn,
        sql::{
            TimeSyntax, ddl,
            dml::{DmlDialect, JoinSyntax},
        },
    },
};

pub(super) const DIALECT: DmlDialect = DmlDialect {
    joins: JoinSyntax::DeleteUsing,
    overrides_identity: true,
    or_abort: false,
    updates_on_conflict: true,
    deletes_may_skip: true,
    chains_writes: true,
    times: TimeSyntax::WithZone,
    is_same,
};

/// Not every type has an exact equality, but each has a text. Equal numbers may differ in their
/// text, and the plainest types are compared faster as they are.
fn is_same(column: &StoredColumn, stored: &str, value: &str) -> String {
    let is_equal = format!("{stored} IS NOT DISTINCT FROM ({value})");
    match column.ty {
        LogicalType::Numeric => return is_equal,
        // Only zero has two spellings.
        LogicalType::Float64 => {
            return format!(
                "({is_equal} AND ({stored} IS DISTINCT FROM 0 OR {stored}::text = ({value})::text))"
            );
        }
        LogicalType::Json | LogicalType::Geometry(_) => {}
        _ if column.compared_as.is_none() => return is_equal,
        _ => {}
    }
    format!(r#"{stored}::text COLLATE "C" IS NOT DISTINCT FROM ({value})::text"#)
}

pub(in crate::store) fn analysis(table: &TableName, columns: &[String]) -> String {
    format!("ANALYZE {} ({})", ddl::table(table), ddl::columns(columns))
}

/// Text as a constant, whatever `standard_conforming_strings` is.
pub(super) fn literal(text: &str) -> String {
    format!(
        "{}'{}'",
        if text.contains('\\') { "E" } else { "" },
        text.replace('\\', "\\\\").replace('\'', "''")
    )
}

fn define(column: &Column) -> String {
    if let Some(exact) = &column.definition {
        return format!("{} {exact}", quoted(&column.name));
    }
    let definition = ddl::column(column, &types::native(column.ty));
    match column.ty {
        // A type modifier would also fix the dimensions, which are not known. PostGIS reads the
        // SRID from this check too.
        LogicalType::Geometry(Geometry {
            srid,
            dimensions: None,
        }) if srid != 0 => {
            format!(
                "{definition} CHECK (st_srid({}) = {srid})",
                quoted(&column.name)
            )
        }
        _ => definition,
    }
}

pub(super) fn has_geometry(changes: &[Change]) -> bool {
    let columns = changes.iter().flat_map(|change| match change {
        Change::CreateTable { columns, .. } => columns.as_slice(),
        Change::AddColumn { column } => std::slice::from_ref(column),
        _ => &[],
    });
    columns
        .into_iter()
        .any(|column| column.definition.is_none() && matches!(column.ty, LogicalType::Geometry(_)))
}

pub(super) fn statements(name: &TableName, changes: &[Change]) -> Result<Vec<String>> {
    let table = ddl::table(name);
    let mut statements = Vec::new();
    let mut alterations = Vec::new();
    let mut indexes = Vec::new();
    for change in changes {
        match change {
            Change::DropTable => statements.push(format!("DROP TABLE {table}")),
            Change::CreateTable {
                columns,
                key,
                references,
                options,
                ..
            } => {
                let body = ddl::table_body(columns.iter().map(define), key, references, ddl::table);
                statements.push(format!(
                    "CREATE TABLE {table} ({body}){}",
                    table_options(options)?
                ));
            }
            Change::AddColumn { column } => {
                alterations.push(format!("ADD COLUMN {}", define(column)))
            }
            Change::WidenColumn { column, from, to } => {
                let column = quoted(column);
                let native = types::native(*to);
                // A direct cast of a float to numeric keeps only 15 digits, and text is cast only
                // on request.
                let using = if matches!(from, LogicalType::Float64 | LogicalType::String) {
                    format!(" USING {column}::text::{native}")
                } else {
                    String::new()
                };
                alterations.push(format!("ALTER COLUMN {column} TYPE {native}{using}"));
            }
            Change::AddIndex { columns, unique } => {
                indexes.push(ddl::create_unnamed_index(name, columns, *unique))
            }
        }
    }
    // One statement, so that the table is rewritten at most once.
    if !alterations.is_empty() {
        statements.push(format!("ALTER TABLE {table} {}", alterations.join(", ")));
    }
    Ok([statements, indexes].concat())
}

pub(super) fn table_options(options: &BTreeMap<String, String>) -> Result<String> {
    if let Some(name) = options.keys().find(|name| {
        !name
            .bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || b"_.".contains(&byte))
    }) {
        fail!(
            Usage,
            "the table option {name:?} is not the name of a storage parameter, such as fillfactor"
        );
    }
    let parameters: Vec<_> = options
        .iter()
        .filter(|(name, _)| *name != "tablespace")
        .map(|(name, value)| format!("{name} = {}", literal(value)))
        .collect();
    let mut sql = String::new();
    if !parameters.is_empty() {
        sql += &format!(" WITH ({})", parameters.join(", "));
    }
    if let Some(space) = options.get("tablespace") {
        sql += &format!(" TABLESPACE {}", quoted(space));
    }
    Ok(sql)
}
