//! A database's tables, from its own catalogue where its dialect is known, and else from the
//! driver.

use super::{
    catalog_queries::{CatalogQueries, queries},
    connection::DriverConnection,
    dialect::{SqlDialect, filled, literal},
    types,
};
use crate::{
    convert::fit::Fit,
    error::{Result, fail},
    schema::{TableName, names},
    store::{StoredColumn, StoredTable, TextRow, sql::Identity, text_at},
};

fn flag(row: &TextRow, at: usize) -> bool {
    text_at(row, at) == "1"
}

fn table_in(row: &TextRow) -> TableName {
    TableName::within(
        Some(text_at(row, 0)).filter(|schema| !schema.is_empty()),
        text_at(row, 1),
    )
}

impl DriverConnection {
    /// The tables that are named like `wanted` in any letter case, with their rows of the
    /// catalogue.
    fn named_like(&mut self, wanted: &TableName) -> Result<Vec<(TableName, TextRow)>> {
        let mut found = Vec::new();
        if let Some(queries) = queries(self.dialect) {
            let sql = format!(
                "SELECT s, t, v, e, m FROM ({}) listed WHERE lower(t) = lower({})",
                queries.tables,
                literal(&wanted.name)
            );
            found.extend(
                self.wire
                    .query(&sql)?
                    .into_iter()
                    .map(|row| (table_in(&row), row)),
            );
        } else {
            for name in indexmap::IndexSet::from([
                wanted.name.clone(),
                wanted.name.to_uppercase(),
                wanted.name.to_lowercase(),
            ]) {
                // With no schema asked for, the database's own search finds it.
                let keep = |(table, is_view): (TableName, bool)| {
                    (
                        TableName {
                            name: table.name,
                            ..wanted.clone()
                        },
                        vec![None, None, Some(u8::from(is_view).to_string())],
                    )
                };
                found.extend(
                    self.wire
                        .tables(Some(&wanted.sibling(name)))?
                        .into_iter()
                        .map(keep),
                );
            }
        }
        let in_schema = |table: &TableName| {
            names::same(
                table.schema.as_deref().unwrap_or_default(),
                wanted.schema.as_deref().unwrap_or_default(),
            )
        };
        found.retain(|(table, _)| in_schema(table) && names::same(&table.name, &wanted.name));
        found.sort_by_key(|(table, _)| table != wanted);
        Ok(found)
    }

    pub fn resolve(&mut self, asked: &TableName) -> Result<TableName> {
        let mut wanted = TableName {
            schema: asked.schema.clone().or(self.default_schema.clone()),
            ..asked.clone()
        };
        match self.dialect {
            SqlDialect::Sqlite => wanted = TableName::bare(asked.plain()),
            SqlDialect::DuckDb | SqlDialect::Postgres => {
                let own = self
                    .value("SELECT CAST(current_database() AS TEXT)")?
                    .unwrap_or_default();
                if let Some(other) = wanted
                    .catalog
                    .take()
                    .filter(|catalog| !names::same(catalog, &own))
                {
                    fail!(
                        NotFound,
                        "there is no catalog {other:?}; this database's is {own:?}"
                    );
                }
            }
            SqlDialect::MariaDb if wanted.schema.is_none() => {
                fail!(
                    Usage,
                    "the connection has no database; add Database=NAME, or write database.table"
                )
            }
            SqlDialect::MariaDb => wanted.check_no_catalog()?,
            SqlDialect::Other => {}
        }
        Ok(self
            .named_like(&wanted)?
            .into_iter()
            .next()
            .map_or(wanted, |(name, _)| name))
    }

    pub fn tables(&mut self) -> Result<Vec<(TableName, bool)>> {
        let Some(queries) = queries(self.dialect) else {
            return self.wire.tables(None);
        };
        let rows = self
            .wire
            .query(&format!("{} ORDER BY 1, 2", queries.tables))?;
        let shown = |name: TableName| {
            if name.schema == self.default_schema {
                TableName::bare(name.name)
            } else {
                name
            }
        };
        Ok(rows
            .iter()
            .map(|row| (shown(table_in(row)), flag(row, 2)))
            .collect())
    }

    pub fn describe(&mut self, name: &TableName) -> Result<Option<(StoredTable, Identity)>> {
        let Some((_, listing)) = self
            .named_like(name)?
            .into_iter()
            .find(|(found, _)| found == name)
        else {
            return Ok(None);
        };
        let mut table = StoredTable {
            is_view: flag(&listing, 2),
            guarded: true,
            // A trigger in MariaDB cannot skip a row, and PostgreSQL's are looked up.
            may_skip_rows: self.dialect == SqlDialect::Sqlite,
            ..StoredTable::new(name.clone())
        };
        let Some(queries) = queries(self.dialect) else {
            table.columns = self.columns_from_driver(name)?;
            return Ok(Some(identified(table, false)));
        };
        self.fill_from_catalogue(&mut table, &queries)?;
        let engine = text_at(&listing, 3);
        if !engine.is_empty() {
            let why =
                format!("its engine, {engine}, cannot roll an import back; change it to InnoDB");
            table.refusals.push((None, why.into()));
        }
        // MariaDB lists a table that is being created before it lists the table's columns.
        if table.columns.is_empty() {
            return Ok(None);
        }
        Ok(Some(identified(table, flag(&listing, 4))))
    }

    fn columns_from_driver(&mut self, table: &TableName) -> Result<Vec<StoredColumn>> {
        let no_rows = format!("SELECT * FROM {} WHERE 1 = 0", self.quoted(table));
        let column = |(name, ty): (String, _)| StoredColumn {
            fit: Fit::Unchecked,
            ..StoredColumn::new(&name, ty, types::native(SqlDialect::Other, ty).0)
        };
        Ok(self
            .wire
            .columns(&no_rows)?
            .into_iter()
            .map(column)
            .collect())
    }

    /// Adds the table's columns, its indexes, and what its foreign keys imply.
    fn fill_from_catalogue(
        &mut self,
        table: &mut StoredTable,
        queries: &CatalogQueries,
    ) -> Result<()> {
        let name = &table.name;
        let parameters = [name.schema.as_deref().unwrap_or_default(), &name.name];
        for row in &self.wire.query(&filled(queries.columns, &parameters))? {
            table.columns.push(StoredColumn {
                not_null: flag(row, 2),
                compared_as: row.get(6).cloned().flatten(),
                has_default: flag(row, 3),
                generated: flag(row, 4),
                ..types::column(
                    self.dialect,
                    text_at(row, 0),
                    text_at(row, 1),
                    text_at(row, 5),
                )
            });
        }
        let indexed = self.wire.query(&filled(queries.indexes, &parameters))?;
        for index in indexed.chunk_by(|a, b| a[0] == b[0]) {
            let columns = Vec::from_iter(index.iter().map(|row| text_at(row, 2).to_owned()));
            if flag(&index[0], 1) {
                table.keys.push(columns.clone());
            }
            table.indexes.push(columns);
        }
        let Some(dependents) = queries.dependents else {
            return Ok(());
        };
        for row in self.wire.query(&filled(dependents, &parameters))? {
            let dependent = table_in(&row);
            if dependent == *name {
                table.references_itself = true;
            } else if flag(&row, 2) {
                table.cascades_to.push(dependent);
            }
        }
        Ok(())
    }

    pub fn query_columns(&mut self, sql: &str) -> Result<Vec<StoredColumn>> {
        let dialect = self.dialect;
        if dialect == SqlDialect::DuckDb {
            return Ok(self
                .wire
                .query(&format!("DESCRIBE {sql}"))?
                .iter()
                .map(|row| types::column(dialect, text_at(row, 0), text_at(row, 1), ""))
                .collect());
        }
        let described = self.wire.columns(&if dialect == SqlDialect::Other {
            sql.to_owned()
        } else {
            format!("SELECT * FROM ({sql}\n) q LIMIT 0")
        })?;
        if dialect != SqlDialect::Postgres {
            return Ok(described
                .into_iter()
                .map(|(name, ty)| StoredColumn::new(&name, ty, ty))
                .collect());
        }
        // The drivers report an unbounded number as bounded, and an instant as having no zone.
        let aliases = Vec::from_iter((0..described.len()).map(|at| format!("c{at}")));
        let natives = Vec::from_iter(
            aliases
                .iter()
                .map(|alias| format!("pg_typeof({alias})::text")),
        )
        .join(", ");
        let sql = format!(
            "SELECT {natives} FROM (SELECT 1) one LEFT JOIN (SELECT * FROM ({sql}\n) q LIMIT 0) q ({}) ON true",
            aliases.join(", ")
        );
        let natives = self.wire.query(&sql)?.pop().unwrap_or_default();
        Ok(described
            .iter()
            .enumerate()
            .map(|(at, (name, _))| types::column(dialect, name, text_at(&natives, at), ""))
            .collect())
    }
}

/// These catalogues give a table no lasting id, so one with no mark is weirgate's while its columns
/// are as weirgate left them.
fn identified(table: StoredTable, marked: bool) -> (StoredTable, Identity) {
    let definition = String::from_iter(
        table
            .columns
            .iter()
            .map(|column| format!("{:?} {}\n", column.name, column.native)),
    );
    (
        table,
        Identity {
            id: blake3::hash(definition.as_bytes()).to_string(),
            marked,
            born_marked: marked,
        },
    )
}
