//! Tables in PostgreSQL's own SQL, for an exact copy in another database. The server spells every
//! statement itself.

use std::sync::Arc;

use serde::Deserialize;

use crate::{
    error::{Error, Result},
    schema::names::quoted,
    store::{
        ExactColumn, ExactDatabase, ExactTable, Prerequisite, StoredColumn, StoredTable,
        sql::{Session, ddl},
    },
};

/// It takes the tables' names as a JSON list, and gives [`Definitions`].
const DEFINITIONS: &str = include_str!("definitions.sql");

#[derive(Deserialize)]
struct Definitions {
    tables: Vec<TableDefinitions>,
    prerequisites: Vec<Prerequisite>,
    /// For the sequences that no table owns.
    positions: Vec<String>,
    left_behind: Vec<(String, String)>,
}

#[derive(Deserialize)]
struct TableDefinitions {
    /// For each column, its definition, and whether the copy generates it too.
    columns: Vec<(String, bool)>,
    after_rows: Vec<String>,
    foreign_keys: Vec<String>,
    positions: Vec<String>,
}

pub(super) async fn of_tables(
    session: &mut dyn Session,
    tables: &[StoredTable],
) -> Result<ExactDatabase> {
    let names = serde_json::Value::from_iter(tables.iter().map(|table| ddl::table(&table.name)));
    // With no search path, each name is spelt with its schema.
    let set_path = "SELECT set_config('search_path', $1, true)";
    let path = session
        .value("SELECT current_setting('search_path')", &[])
        .await?;
    session.query(set_path, &[""]).await?;
    let json = session.value(DEFINITIONS, &[&names.to_string()]).await?;
    session
        .query(set_path, &[&path.unwrap_or_default()])
        .await?;
    let mut all: Definitions =
        serde_json::from_str(&json.unwrap_or_default()).map_err(Error::internal)?;

    let prerequisites: Arc<[Prerequisite]> = all.prerequisites.into();
    let exact = |(table, defined): (&StoredTable, TableDefinitions)| {
        let column = |(stored, (definition, generated)): (&StoredColumn, _)| ExactColumn {
            stored: StoredColumn {
                generated,
                ..stored.clone()
            },
            definition,
        };
        let texts =
            Vec::from_iter(table.columns.iter().map(|column| as_text(&column.name))).join(", ");
        ExactTable {
            query: format!("SELECT {texts} FROM {}", session.own_rows(&table.name)),
            columns: table
                .columns
                .iter()
                .zip(defined.columns)
                .map(column)
                .collect(),
            prerequisites: prerequisites.clone(),
            after_rows: defined.after_rows,
            foreign_keys: defined.foreign_keys,
            positions: [defined.positions, std::mem::take(&mut all.positions)].concat(),
        }
    };
    Ok(ExactDatabase {
        tables: tables.iter().zip(all.tables).map(exact).collect(),
        left_behind: all.left_behind,
    })
}

/// A cast to text would trim a `char(n)`, and `IS NULL` holds for a record whose fields are null.
pub(crate) fn as_text(column: &str) -> String {
    let name = quoted(column);
    format!("CASE num_nulls({name}) WHEN 0 THEN format('%s', {name}) END AS {name}")
}
