//! A pipeline file's queries, kept as views or tables.

use super::{
    catalog::SqlCatalog,
    ddl,
    dml::{Dml, DmlDialect, DmlSource, StagedRows},
    statement::BatchLayout,
};
use crate::{
    error::{Error, Result, error, fail},
    phrase::option,
    schema::{Change, TableName, names::quoted},
    spec::{ColumnReport, Materialize, Mode, TableReport},
    store::{Catalog, OWN_PREFIX, QueryWrite, StoredColumn, StoredTable},
};

/// Fails if the stored table must not take the query's `rows` rows.
fn check_writable(query: &QueryWrite, stored: &StoredTable, rows: u64) -> Result<()> {
    let name = &query.name;
    if query.mode == Some(Mode::Overwrite) {
        if rows == 0 && !query.allow_empty {
            fail!(
                Schema,
                "it gives no rows, so it would empty the table; set allow_empty if that is meant"
            );
        }
        if let Some(other) = stored.cascades_to.first() {
            fail!(
                Schema,
                "emptying {name} would also change {other} through a foreign key; use mode upsert"
            );
        }
    }
    let mut refusals = stored.refusals.iter();
    if let Some((_, why)) = refusals.find(|(only, _)| only.is_none() || *only == query.mode) {
        fail!(StoreRefused, ["table {name} cannot be written: ", why]);
    }
    Ok(())
}

/// The table's column for one of the result's. Their types must agree, since the store would cast
/// and round.
fn column_for(table: &StoredTable, given: &StoredColumn) -> Result<StoredColumn> {
    let name = &given.name;
    let Some(stored) = table.column(name) else {
        fail!(
            Schema,
            "the table has no column {name:?}; add it, or use mode overwrite with recreate"
        );
    };
    let is_same_type = stored.ty == given.ty && stored.fit == given.fit;
    if !(stored.untyped || given.untyped || is_same_type) {
        fail!(
            Schema,
            "its column {name:?} is {} and the table's is {}; cast it, or use mode overwrite with recreate",
            given.native,
            stored.native
        );
    }
    Ok(stored.clone())
}

impl SqlCatalog {
    /// Drops the views that will be created anew. The last goes first, since it may read the
    /// others.
    pub(super) async fn drop_views(&mut self, queries: &[QueryWrite]) -> Result<()> {
        let is_replaced = |query: &&QueryWrite| {
            query.materialize == Materialize::View
                && !matches!(query.mode, Some(Mode::Error | Mode::Ignore))
        };
        for query in queries.iter().rev().filter(is_replaced) {
            let stored = self.describe(&query.name).await?;
            if stored.is_some_and(|stored| stored.is_view) {
                self.run(&format!("DROP VIEW {}", ddl::table(&query.name)), &[])
                    .await?;
            }
        }
        Ok(())
    }

    /// Runs the first of `queries`, and may drop the views of the others. None if its mode says to
    /// leave what is there.
    pub(super) async fn materialize(
        &mut self,
        queries: &[QueryWrite],
        job: &str,
    ) -> Result<Option<TableReport>> {
        let query = &queries[0];
        let name = &query.name;
        let is_view = query.materialize == Materialize::View;
        let stored = self.describe(name).await?;
        if let Some(stored) = &stored {
            match query.mode {
                Some(Mode::Ignore) => return Ok(None),
                Some(Mode::Error) => fail!(
                    AlreadyExists,
                    [
                        "{name} exists, and ",
                        option("mode").set_to("error"),
                        " forbids that; choose another mode"
                    ]
                ),
                _ => {}
            }
            if stored.is_view != is_view {
                let kind = if stored.is_view { "view" } else { "table" };
                fail!(
                    Schema,
                    "{name} is a {kind}; drop it, or change `materialize`"
                );
            }
        }
        let rows = if is_view {
            self.define_view(queries, stored.as_ref()).await?;
            0
        } else {
            self.fill_table(queries, stored.as_ref(), job).await?
        };
        let made = self.describe(name).await?;
        let columns = made.iter().flat_map(|table| &table.columns);
        Ok(Some(TableReport {
            name: query.shown.clone(),
            view: is_view,
            rows,
            columns: columns
                .map(|column| ColumnReport::new(&column.name, column.ty))
                .collect(),
            ..TableReport::default()
        }))
    }

    async fn define_view(
        &mut self,
        queries: &[QueryWrite],
        stored: Option<&StoredTable>,
    ) -> Result<()> {
        let query = &queries[0];
        if stored.is_some() {
            if self.session.replace_view(&query.name, &query.sql).await? {
                return Ok(());
            }
            self.drop_views(queries).await?;
        }
        let view = ddl::table(&query.name);
        self.run(&format!("CREATE VIEW {view} AS {}", query.sql), &[])
            .await?;
        // SQLite looks for a view's tables and columns only when the view is read.
        self.session
            .query(&format!("SELECT 'row' FROM {view} LIMIT 0"), &[])
            .await?;
        Ok(())
    }

    /// The result goes to a staging table first, since the query may read the table that it
    /// replaces.
    async fn fill_table(
        &mut self,
        queries: &[QueryWrite],
        stored: Option<&StoredTable>,
        job: &str,
    ) -> Result<u64> {
        let query = &queries[0];
        let result = query
            .name
            .sibling(format!("{OWN_PREFIX}_query_{}", job.replace('-', "")));
        let staging = ddl::table(&result);
        self.run(&self.session.create_work_table(&result, &query.sql)?, &[])
            .await?;
        let rows = self.session.count(&staging).await?;
        if let Some(stored) = stored {
            check_writable(query, stored, rows)?;
        }
        match stored {
            None => self.create_like(query, &staging).await?,
            Some(_) if query.recreate => {
                self.drop_views(&queries[1..]).await?;
                self.run(&format!("DROP TABLE {}", ddl::table(&query.name)), &[])
                    .await?;
                self.create_like(query, &staging).await?;
            }
            Some(_) if query.mode == Some(Mode::Overwrite) => {
                self.empty(&query.name, stored).await?;
            }
            Some(_) => {}
        }
        self.apply_result(query, &result).await?;
        self.run(&format!("DROP TABLE {staging}"), &[]).await?;
        Ok(rows)
    }

    async fn create_like(&mut self, query: &QueryWrite, staging: &str) -> Result<()> {
        let no_rows = format!("SELECT * FROM {staging} LIMIT 0");
        let create = self
            .session
            .create_as(&query.name, &query.options, &no_rows)?;
        self.run(&create, &[]).await?;
        if query.key.is_empty() {
            return Ok(());
        }
        let key = Change::AddIndex {
            columns: query.key.clone(),
            unique: true,
        };
        self.change(&query.name, &[key]).await
    }

    async fn apply_result(&mut self, query: &QueryWrite, result: &TableName) -> Result<()> {
        let name = &query.name;
        let missing = || error!(Conflict, "{name} disappeared");
        let given = self.describe(result).await?.ok_or_else(missing)?;
        let table = self.describe(name).await?.ok_or_else(missing)?;
        let columns = given
            .columns
            .iter()
            .map(|column| column_for(&table, column));
        let mut layout = BatchLayout::whole(columns.collect::<Result<_>>()?, Vec::new());

        let staging = ddl::table(result);
        let upserts = query.mode == Some(Mode::Upsert);
        if upserts {
            self.check_keys(&staging, &query.key).await?;
            let position =
                |column: &String| given.position(column).ok_or_else(|| no_key_column(column));
            layout.key = query.key.iter().map(position).collect::<Result<_>>()?;
        }
        let values = given
            .columns
            .iter()
            .map(|column| format!("s.{}", quoted(&column.name)));
        let rows = StagedRows::new(
            DmlDialect::STANDARD,
            DmlSource::Table(staging),
            &layout,
            values.collect(),
            String::new(),
        );
        let dml = Dml::new(name, &layout, rows);
        let sql = if upserts {
            dml.insert_or_update()
        } else {
            dml.insert()
        };
        self.run(&sql, &[]).await?;
        self.session.advance_sequences(name, &layout.columns).await
    }

    async fn check_keys(&mut self, staging: &str, key: &[String]) -> Result<()> {
        let is_null = ddl::each(key, "{} IS NULL", " OR ");
        let key = ddl::columns(key);
        let sql = format!(
            "SELECT 'row' FROM {staging} GROUP BY {key} HAVING count(*) > 1 OR {is_null} LIMIT 1"
        );
        if !self.session.query(&sql, &[]).await?.is_empty() {
            fail!(
                Schema,
                "it gives a key ({key}) that is null or comes twice; make it unique in the query"
            );
        }
        Ok(())
    }
}

fn no_key_column(column: &str) -> Error {
    error!(
        Schema,
        "it gives no column {column:?}, which is in the key; select it"
    )
}
