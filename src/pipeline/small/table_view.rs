//! What the store last said of the tables that a lane's imports write, as a [`Catalog`] that asks
//! the store only for what it has not said yet.

use std::collections::{HashMap, HashSet};

use arrow::datatypes::SchemaRef;
use async_trait::async_trait;

use crate::{
    error::{Error, Result},
    schema::{Change, TableName},
    spec::Receipt,
    store::{
        AssumedMark, Batches, Catalog, KeyUse, Selection, Store, StoredTable, migrations::Applied,
    },
};

#[derive(Default)]
pub(super) struct TableView {
    names: HashMap<TableName, TableName>,
    tables: HashMap<TableName, Option<StoredTable>>,
    marks: HashMap<TableName, HashMap<String, bool>>,
    /// The columns that are known to hold more than nulls.
    used_columns: HashSet<(TableName, String)>,
}

/// One import's use of the view.
pub(super) struct ViewCatalog<'a> {
    view: &'a mut TableView,
    store: &'a dyn Store,
    opened: Option<Box<dyn Catalog>>,
    /// Every answer about a mark, for the group's transaction to verify.
    pub assumed_marks: Vec<AssumedMark>,
}

impl TableView {
    pub fn catalog<'a>(&'a mut self, store: &'a dyn Store) -> ViewCatalog<'a> {
        ViewCatalog {
            view: self,
            store,
            opened: None,
            assumed_marks: Vec::new(),
        }
    }
}

impl ViewCatalog<'_> {
    async fn of_store(&mut self) -> Result<&mut dyn Catalog> {
        let catalog = match self.opened.take() {
            Some(catalog) => catalog,
            None => self.store.catalog().await?,
        };
        Ok(&mut **self.opened.insert(catalog))
    }
}

fn not_for_planning<T>() -> Result<T> {
    Err(Error::internal("a table's view serves only to plan"))
}

#[async_trait]
impl Catalog for ViewCatalog<'_> {
    async fn resolve(&mut self, table: &TableName) -> Result<TableName> {
        if !self.view.names.contains_key(table) {
            let name = self.of_store().await?.resolve(table).await?;
            self.view.names.insert(table.clone(), name);
        }
        Ok(self.view.names[table].clone())
    }

    async fn describe(&mut self, table: &TableName) -> Result<Option<StoredTable>> {
        if !self.view.tables.contains_key(table) {
            let stored = self.of_store().await?.describe(table).await?;
            self.view.tables.insert(table.clone(), stored);
        }
        Ok(self.view.tables[table].clone())
    }

    async fn has_values(&mut self, table: &TableName, column: &str) -> Result<bool> {
        let named = (table.clone(), column.to_owned());
        if self.view.used_columns.contains(&named) {
            return Ok(true);
        }
        let has_values = self.of_store().await?.has_values(table, column).await?;
        if has_values {
            self.view.used_columns.insert(named);
        }
        Ok(has_values)
    }

    async fn known_marks(
        &mut self,
        table: &TableName,
        marks: &[String],
    ) -> Result<HashSet<String>> {
        let known = self.view.marks.entry(table.clone()).or_default();
        let unknown = marks.iter().filter(|mark| !known.contains_key(*mark));
        let unknown = Vec::from_iter(unknown.cloned());
        let mut found = HashSet::new();
        if !unknown.is_empty() {
            found = self.of_store().await?.known_marks(table, &unknown).await?;
        }
        let known = self.view.marks.entry(table.clone()).or_default();
        for mark in unknown {
            let is_stored = found.contains(&mark);
            known.insert(mark, is_stored);
        }
        self.assumed_marks
            .extend(marks.iter().map(|mark| AssumedMark {
                table: table.clone(),
                mark: mark.clone(),
                is_stored: known[mark],
            }));
        Ok(marks.iter().filter(|mark| known[*mark]).cloned().collect())
    }

    async fn tables(&mut self) -> Result<Vec<(TableName, bool)>> {
        not_for_planning()
    }

    async fn statements(&mut self, _: &TableName, _: &[Change]) -> Result<Vec<String>> {
        not_for_planning()
    }

    async fn key_use(&mut self, _: &TableName, _: &str) -> Result<Option<KeyUse>> {
        not_for_planning()
    }

    async fn receipts(&mut self, _: Option<&str>, _: usize) -> Result<Vec<Receipt>> {
        not_for_planning()
    }

    async fn migrations(&mut self) -> Result<Vec<Applied>> {
        not_for_planning()
    }

    async fn read(&mut self, _: Selection<'_>) -> Result<(SchemaRef, Batches)> {
        not_for_planning()
    }
}
