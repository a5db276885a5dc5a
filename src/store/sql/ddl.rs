//! The SQL for names and definitions that the stores spell alike.

use crate::{
    schema::{
        Column, LogicalType, Reference, TableName,
        names::{quoted, shortened},
    },
    store::StoredColumn,
};

pub(in crate::store) fn table(name: &TableName) -> String {
    name.parts().map(quoted).collect::<Vec<_>>().join(".")
}

pub(in crate::store) fn columns<S: AsRef<str>>(names: impl IntoIterator<Item = S>) -> String {
    names
        .into_iter()
        .map(|name| quoted(name.as_ref()))
        .collect::<Vec<_>>()
        .join(", ")
}

/// `pattern` for each name, with `{}` standing for the quoted name, joined by `separator`.
pub(in crate::store) fn each<S: AsRef<str>>(
    names: impl IntoIterator<Item = S>,
    pattern: &str,
    separator: &str,
) -> String {
    names
        .into_iter()
        .map(|name| pattern.replace("{}", &quoted(name.as_ref())))
        .collect::<Vec<_>>()
        .join(separator)
}

pub(in crate::store) fn column(column: &Column, native: &str) -> String {
    format!(
        "{} {native}{}",
        quoted(&column.name),
        if column.required { " NOT NULL" } else { "" }
    )
}

pub(in crate::store) fn foreign_key(
    to: &Reference,
    name_of: impl Fn(&TableName) -> String,
) -> String {
    format!(
        "FOREIGN KEY ({}) REFERENCES {} ({})",
        columns(&to.columns),
        name_of(&to.table),
        columns(&to.target)
    )
}

/// What stands between the brackets of a `CREATE TABLE`.
pub(in crate::store) fn table_body(
    definitions: impl Iterator<Item = String>,
    key: &[String],
    references: &[Reference],
    name_of: impl Fn(&TableName) -> String,
) -> String {
    let key = (!key.is_empty()).then(|| format!("PRIMARY KEY ({})", columns(key)));
    let references = references.iter().map(|to| foreign_key(to, &name_of));
    format!(
        "\n  {}\n",
        definitions
            .chain(key)
            .chain(references)
            .collect::<Vec<_>>()
            .join(",\n  ")
    )
}

/// A `CREATE INDEX` that leaves the index's name to the database.
pub(in crate::store) fn create_unnamed_index(
    on: &TableName,
    indexed: &[String],
    unique: bool,
) -> String {
    format!(
        "CREATE {} ON {} ({})",
        index_kind(unique),
        table(on),
        columns(indexed)
    )
}

pub(in crate::store) fn create_index(on: &TableName, indexed: &[String], unique: bool) -> String {
    let suffix = if unique { "key" } else { "order" };
    // The hash keeps `a_b (c)` apart from `a (b_c)`.
    let hash = blake3::hash(format!("{on} {indexed:?}").as_bytes()).to_hex();
    let name = quoted(&format!(
        "{}_{suffix}_{}",
        shortened(&on.name, 40),
        &hash[..6]
    ));
    format!(
        "CREATE {} {name} ON {} ({})",
        index_kind(unique),
        table(on),
        columns(indexed)
    )
}

/// A float becomes a decimal by its shortest spelling.
pub(in crate::store) fn widening_cast(value: &str, from: LogicalType, to: &StoredColumn) -> String {
    if from == LogicalType::Float64 {
        format!("CAST(CAST({value} AS TEXT) AS {})", to.native)
    } else {
        format!("CAST({value} AS {})", to.native)
    }
}

/// The statements by which SQLite learns a temporary table's size, and can search it.
pub(in crate::store) fn sqlite_join_preparation(
    on: &TableName,
    columns: &[String],
    is_searched: bool,
) -> Vec<String> {
    let index = is_searched.then(|| create_index(on, columns, false));
    index
        .into_iter()
        .chain([format!("ANALYZE temp.{}", table(on))])
        .collect()
}

fn index_kind(unique: bool) -> &'static str {
    if unique { "UNIQUE INDEX" } else { "INDEX" }
}
