//! Reading SQLite's own catalogue.

use rusqlite::{Connection, OptionalExtension, Params, types::FromSql};

use super::types;
use crate::{
    error::Result,
    schema::TableName,
    store::{StoredColumn, StoredTable, sql::Identity},
};

/// SQLite keeps a table's `CREATE` as written, so this comment lasts as long as the table.
pub(super) const MARK: &str = "/* created by weirgate */";

pub(super) fn values<T: FromSql>(
    connection: &Connection,
    sql: &str,
    parameters: impl Params,
) -> Result<Vec<T>> {
    Ok(connection
        .prepare_cached(sql)?
        .query_map(parameters, |row| row.get(0))?
        .collect::<Result<_, _>>()?)
}

/// SQLite has no schemas, so `sales.orders` is one name there.
pub(super) fn flat(table: &TableName) -> TableName {
    TableName::bare(
        table
            .schema
            .as_ref()
            .filter(|schema| *schema != "main")
            .map_or_else(
                || table.name.clone(),
                |schema| format!("{schema}.{}", table.name),
            ),
    )
}

/// The `compared_as` of the column `c` of a table. SQLite shows a collation only in an index.
macro_rules! compared_as {
    ($table:literal) => {
        concat!(
            "(SELECT c.type || ' COLLATE ' || x.coll FROM pragma_index_list(",
            $table,
            r#") l, pragma_index_xinfo(l.name) x WHERE l."unique" AND x.key AND x.name = c.name AND upper(x.coll) IN ('NOCASE', 'RTRIM'))"#
        )
    };
}
pub(in crate::store) use compared_as;

/// Names match in any letter case, so an existing table's spelling stands for all.
pub(super) fn resolve(connection: &Connection, table: &TableName) -> Result<TableName> {
    let table = flat(table);
    let stored: Vec<String> = values(
        connection,
        "SELECT name FROM sqlite_schema WHERE type IN ('table', 'view') AND name = ?1 COLLATE NOCASE",
        [&table.name],
    )?;
    Ok(stored.into_iter().next().map_or(table, TableName::bare))
}

/// The word `table` or `view`, and the `CREATE` statement.
pub(super) fn definition(connection: &Connection, table: &str) -> Result<Option<(String, String)>> {
    let mut statement =
        connection.prepare_cached("SELECT type, sql FROM sqlite_schema WHERE type IN ('table', 'view') AND name = ?1 COLLATE NOCASE")?;
    Ok(statement
        .query_row([table], |row| Ok((row.get(0)?, row.get(1)?)))
        .optional()?)
}

/// A table's columns, and the names of those in its primary key.
fn columns_and_key(
    connection: &Connection,
    table: &str,
) -> Result<(Vec<StoredColumn>, Vec<String>)> {
    let mut statement = connection.prepare_cached(concat!(
        r#"SELECT name, type, "notnull", dflt_value IS NOT NULL, pk, hidden, "#,
        compared_as!("?1"),
        " FROM pragma_table_xinfo(?1) c WHERE hidden <> 1"
    ))?;
    let mut columns = Vec::new();
    let mut key = Vec::new();
    let mut rows = statement.query([table])?;
    while let Some(row) = rows.next()? {
        let name: String = row.get(0)?;
        columns.push(StoredColumn {
            not_null: row.get(2)?,
            has_default: row.get(3)?,
            generated: row.get::<_, i64>(5)? > 1,
            compared_as: row.get(6)?,
            ..types::column(&name, &row.get::<_, String>(1)?)
        });
        if row.get::<_, i64>(4)? > 0 {
            key.push(name);
        }
    }
    // A lone INTEGER key is the row id, which SQLite fills in.
    for column in &mut columns {
        if key == [column.name.as_str()] && column.native.eq_ignore_ascii_case("integer") {
            column.has_default = true;
        }
    }
    Ok((columns, key))
}

/// The columns of each whole index that meets `condition`.
fn indexes_where(
    connection: &Connection,
    table: &str,
    condition: &str,
) -> Result<Vec<Vec<String>>> {
    let sql = format!("SELECT name FROM pragma_index_list(?1) WHERE NOT partial AND {condition}");
    let names: Vec<String> = values(connection, &sql, [table])?;
    let columns = "SELECT coalesce(name, '') FROM pragma_index_info(?1) ORDER BY seqno";
    names
        .iter()
        .map(|index| values(connection, columns, [index]))
        .collect()
}

const TRIGGERS: &str =
    "SELECT 1 FROM sqlite_schema WHERE tbl_name = ?1 COLLATE NOCASE AND type = 'trigger'";

/// Whether the table may refuse a row that fits its types. A word that is only part of a name errs
/// on the safe side.
fn is_guarded(connection: &Connection, table: &str, definition: &str) -> Result<bool> {
    const WORDS: [&str; 7] = [
        "CHECK",
        "UNIQUE",
        "PRIMARY",
        "REFERENCES",
        "STRICT",
        " AS ",
        "VIRTUAL",
    ];
    let attached: Vec<String> = values(
        connection,
        "SELECT name FROM sqlite_schema WHERE tbl_name = ?1 COLLATE NOCASE AND (type = 'trigger' OR sql LIKE 'CREATE UNIQUE%')",
        [table],
    )?;
    let definition = definition.to_ascii_uppercase();
    Ok(!attached.is_empty() || WORDS.iter().any(|word| definition.contains(word)))
}

pub(super) fn describe(
    connection: &Connection,
    table: &TableName,
) -> Result<Option<(StoredTable, Identity)>> {
    const CASCADES_TO: &str = r#"SELECT DISTINCT t.name FROM sqlite_schema t, pragma_foreign_key_list(t.name) k
        WHERE t.type = 'table' AND k."table" = ?1 COLLATE NOCASE AND t.name <> ?1 AND k.on_delete NOT IN ('NO ACTION', 'RESTRICT')"#;
    const TO_ITSELF: &str =
        r#"SELECT 1 FROM pragma_foreign_key_list(?1) WHERE "table" = ?1 COLLATE NOCASE"#;

    let name = &table.name;
    let Some((kind, sql)) = definition(connection, name)? else {
        return Ok(None);
    };
    let (columns, primary_key) = columns_and_key(connection, name)?;
    let cascades_to: Vec<String> = values(connection, CASCADES_TO, [name])?;
    let mut stored = StoredTable {
        columns,
        is_view: kind == "view",
        guarded: is_guarded(connection, name, &sql)?,
        may_skip_rows: !values::<i64>(connection, TRIGGERS, [name])?.is_empty(),
        references_itself: !values::<i64>(connection, TO_ITSELF, [name])?.is_empty(),
        keys: indexes_where(connection, name, r#""unique""#)?,
        indexes: indexes_where(connection, name, "true")?,
        cascades_to: cascades_to.into_iter().map(TableName::bare).collect(),
        ..StoredTable::new(table.clone())
    };
    if !primary_key.is_empty() {
        stored.keys.push(primary_key.clone());
        stored.indexes.push(primary_key);
    }
    let identity = Identity {
        id: String::new(),
        marked: sql.contains(MARK),
        born_marked: false,
    };
    Ok(Some((stored, identity)))
}
