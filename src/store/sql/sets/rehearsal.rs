//! What sets would do, from queries that join temporary tables to the tables as they are. It takes
//! no lock and needs no ledger.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, StringArray};
use async_trait::async_trait;

use super::staging::{StagedSet, StagedSets, whole_layout};
use crate::{
    blocking,
    error::{Result, fail},
    schema::names::quoted,
    store::{
        Changes, Rehearsal, RowChanges, Spared, StoredColumn, TableWrite,
        sql::{
            changes,
            driver::{AccessMode, Driver},
            files,
            session::Session,
            statement::BatchLayout,
        },
    },
};

pub(in crate::store::sql) struct SqlRehearsal {
    driver: Arc<dyn Driver>,
    session: Box<dyn Session>,
    staged: StagedSets,
}

impl SqlRehearsal {
    pub async fn begin(driver: Arc<dyn Driver>, tables: &[TableWrite]) -> Result<Self> {
        let mut session = driver.connect(AccessMode::Read).await?;
        if tables.iter().any(|table| !table.columns.is_empty()) {
            session.allow_temporary_tables().await?;
        }
        let mut staged = StagedSets::default();
        for (at, table) in tables.iter().enumerate() {
            let own_rows = rows_after_changes(&mut *session, table).await?;
            let mut layout = whole_layout(table);
            if table.apply.merges() {
                layout.sparse = (0..layout.columns.len()).collect();
            }
            let mut set = StagedSet::create(&mut *session, table, layout, at.to_string()).await?;
            set.own_rows = own_rows;
            staged.sets.insert(at, set);
        }
        Ok(Self {
            driver,
            session,
            staged,
        })
    }

    async fn count(&mut self, table: usize) -> Result<RowChanges> {
        let session = &mut *self.session;
        self.staged.prepare(session, table).await?;
        let staged = self.staged.get(table)?;
        let mut counts = RowChanges {
            inserted: staged.size(session).await?,
            ..RowChanges::default()
        };
        if let Some(is_removed) = self.staged.is_removed(staged)? {
            let removed = format!("{} t WHERE {is_removed}", staged.own_rows);
            counts.deleted = session.count(&removed).await?;
        }
        counts.deleted += files::count_replaced(session, &staged.table).await?;
        if staged.matches_keys() {
            let dml = staged.current_dml();
            let of = |query: String| format!("({query}) found");
            counts.unchanged = session.count(&of(dml.select_unchanged("1 AS one"))).await?;
            counts.updated = session.count(&of(dml.select_changed("1 AS one"))).await?;
            counts.inserted = counts
                .inserted
                .saturating_sub(counts.unchanged + counts.updated);
        }
        Ok(counts)
    }
}

/// The table's rows in SQL, with the columns that the import would first add or widen.
async fn rows_after_changes(session: &mut dyn Session, table: &TableWrite) -> Result<String> {
    let Some((stored, _)) = session.describe(&table.name).await? else {
        fail!(NotFound, "table {} does not exist yet", table.name);
    };
    let own_rows = session.own_rows(&table.name);
    let is_stored = |column: &&StoredColumn| {
        stored
            .column(&column.name)
            .is_some_and(|now| now.untyped || now.native == column.native)
    };
    let changed = Vec::from_iter(table.columns.iter().filter(|column| !is_stored(column)));
    if changed.is_empty() {
        return Ok(own_rows);
    }
    let mut values = Vec::new();
    for column in &stored.columns {
        if !changed.iter().any(|other| other.name == column.name) {
            values.push(quoted(&column.name));
        }
    }
    for column in changed {
        let name = quoted(&column.name);
        let value = match stored.column(&column.name) {
            Some(now) => session.widened(&name, now.ty, column),
            None => session.widened("NULL", column.ty, column),
        };
        values.push(format!("{value} AS {name}"));
    }
    Ok(format!("(SELECT {} FROM {own_rows})", values.join(", ")))
}

/// The rows with [`BatchLayout::MASK`] as their last column, which has a digit for every column.
fn with_mask(mut changes: Changes) -> Result<Changes> {
    let absent = std::mem::take(&mut changes.absent);
    let mask = |row: usize| {
        let mut digits = vec!['0'; absent.last()?.0 + 1];
        for (column, _) in absent.iter().filter(|(_, lacks)| lacks.value(row)) {
            digits[*column] = '1';
        }
        Some(String::from_iter(digits))
    };
    let rows = &changes.rows;
    let masks: ArrayRef = Arc::new(StringArray::from_iter((0..rows.num_rows()).map(mask)));
    let names = rows
        .schema_ref()
        .fields()
        .iter()
        .map(|field| field.name().as_str());
    let columns = names.zip(rows.columns().iter().cloned());
    let rows = RecordBatch::try_from_iter(columns.chain([(BatchLayout::MASK, masks)]))?;
    Ok(Changes { rows, ..changes })
}

#[async_trait]
impl Rehearsal for SqlRehearsal {
    async fn stage(&mut self, table: usize, mut rows: Changes) -> Result<()> {
        let staged = self.staged.get(table)?;
        let has_mask = staged.layout.has_mask();
        let staging = staged.staging.clone();
        let driver = self.driver.clone();
        let encoding = blocking::run(move || {
            if has_mask {
                rows = with_mask(rows)?;
            }
            changes::statements(&*driver, &staging, &rows)
        });
        for (_, rows) in encoding.await?.writes {
            self.staged.stage(&mut *self.session, table, rows).await?;
        }
        Ok(())
    }

    async fn spare(&mut self, table: usize, spared: Spared) -> Result<()> {
        self.staged.spare(&mut *self.session, table, spared).await
    }

    async fn counts(mut self: Box<Self>) -> Result<Vec<RowChanges>> {
        let mut counts = Vec::new();
        for table in 0..self.staged.sets.len() {
            counts.push(self.count(table).await?);
        }
        self.session.close().await;
        Ok(counts)
    }
}
