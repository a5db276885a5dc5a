//! Changing a table, in an import or a migration, and noting in the ledger what weirgate created.

use super::{
    catalog::{SqlCatalog, UNFILLED},
    session::Lock,
};
use crate::{
    error::{Error, ErrorKind, Result, fail},
    phrase::{option, phrase},
    schema::{Change, Column, LogicalType, TableName},
    store::{Catalog, StoredTable, migrations::Migration},
};

fn widens(changes: &[Change]) -> bool {
    changes
        .iter()
        .any(|change| matches!(change, Change::WidenColumn { .. }))
}

/// Adds a remedy to the store's refusal of `statement`, which is one of those for `changes`.
fn with_remedy(cause: Error, statement: &str, changes: &[Change]) -> Error {
    if cause.kind() != ErrorKind::StoreRefused {
        return cause;
    }
    if widens(changes) {
        return cause.noting(phrase![
            "a column must widen, so drop what depends on it and create that again afterwards, or forbid widening with ",
            option("schema_changes").set_to("add"),
        ]);
    }
    let adds_key = changes
        .iter()
        .any(|change| matches!(change, Change::AddIndex { unique: true, .. }));
    if adds_key && statement.starts_with("CREATE UNIQUE") {
        return cause.noting(phrase![
            "the key needs a unique index, so remove the stored rows that repeat it, or choose another ",
            option("on"),
        ]);
    }
    cause
}

/// The columns whose types weirgate inferred, after the changes. None if the table is someone
/// else's.
fn inferred_columns(before: Option<&StoredTable>, changes: &[Change]) -> Option<Vec<String>> {
    let undeclared = |columns: &[Column]| {
        let columns = columns.iter().filter(|column| !column.declared);
        Vec::from_iter(columns.map(|column| column.name.clone()))
    };
    let mut inferred = before.filter(|table| table.ours).map(|table| {
        let columns = table.columns.iter().filter(|column| column.inferred);
        Vec::from_iter(columns.map(|column| column.name.clone()))
    });
    for change in changes {
        match (change, &mut inferred) {
            (Change::DropTable, _) => inferred = None,
            (Change::CreateTable { columns, .. }, _) => inferred = Some(undeclared(columns)),
            (Change::AddColumn { column }, Some(names)) if !column.declared => {
                names.push(column.name.clone())
            }
            _ => {}
        }
    }
    inferred
}

/// A migration's file may have been edited, or written for another state of the table.
fn check_migration(
    table: &TableName,
    stored: Option<&StoredTable>,
    changes: &[Change],
) -> Result<()> {
    for change in changes {
        let Change::WidenColumn { column, from, to } = change else {
            continue;
        };
        let stored = stored
            .and_then(|table| table.column(column))
            .map(|column| column.ty);
        let is_wider = *from == LogicalType::String
            || (from.join(*to) == *to && (to.is_number() || to.has_date()));
        if stored != Some(*from) || !is_wider {
            let stored = stored.map_or("missing".to_owned(), |ty| ty.to_string());
            fail!(
                Schema,
                "column {column:?} of {table} is {stored}, so it cannot widen from {from} to {to}"
            );
        }
    }
    Ok(())
}

impl SqlCatalog {
    /// Runs the changes' statements. The caller holds the table's lock.
    pub async fn change(&mut self, table: &TableName, changes: &[Change]) -> Result<()> {
        for change in changes {
            self.check_values_survive(table, change).await?;
        }
        for statement in self.session.statements(table, changes).await? {
            if let Err(cause) = self.session.execute(&statement, &[]).await {
                let cause = cause
                    .with_store_kind()
                    .within(format!("changing table {table}"));
                return Err(with_remedy(cause, &statement, changes));
            }
        }
        Ok(())
    }

    async fn check_values_survive(&mut self, table: &TableName, change: &Change) -> Result<()> {
        let Change::WidenColumn { column, from, to } = change else {
            return Ok(());
        };
        if *from == LogicalType::Int64
            && *to == LogicalType::Float64
            && self.exceeds_float(table, column).await?
        {
            fail!(
                Conflict,
                "column {column:?} of {table} holds a whole number that float64 would alter; widen it to decimal instead"
            );
        }
        if *from == LogicalType::String && self.has_values(table, column).await? {
            return Err(Error::stale(format!(
                "column {column:?} of {table} holds text by now, so it cannot become {to}"
            )));
        }
        Ok(())
    }

    /// Deletes and counts all rows of a table, which is described by `stored`. `TRUNCATE` would stop
    /// readers, and show older snapshots an empty table.
    pub async fn empty(&mut self, table: &TableName, stored: Option<&StoredTable>) -> Result<u64> {
        let rows = self.session.own_rows(table);
        let delete = format!("DELETE FROM {rows}");
        let emptied = if stored.is_some_and(|stored| stored.may_skip_rows) {
            // A driver may count by `RETURNING`, which a rule forbids.
            let count = self.session.count(&rows).await?;
            self.run(&delete, &[]).await.and(Ok(Some(count)))
        } else {
            self.session.write_counted(&delete).await
        };
        let deleted = emptied.map_err(|cause| {
            cause
                .with_store_kind()
                .within(format!("emptying table {table}"))
        })?;
        let deleted = deleted.unwrap_or(0);
        if !stored.is_some_and(|stored| stored.guarded) {
            return Ok(deleted);
        }
        let left = self.session.count(&rows).await?;
        if left > 0 {
            fail!(
                StoreRefused,
                [
                    "a trigger or a rule keeps {left} of the rows of table {table}, so it cannot be overwritten; use ",
                    option("mode").set_to("upsert"),
                ]
            );
        }
        Ok(deleted)
    }

    /// Notes in the ledger what the changes made weirgate's own. `before` is the table without
    /// them.
    pub async fn record_changes(
        &mut self,
        table: &TableName,
        before: Option<&StoredTable>,
        changes: &[Change],
    ) -> Result<()> {
        if changes
            .iter()
            .any(|change| matches!(change, Change::CreateTable { .. }))
        {
            self.forget_contents(table).await?;
        }
        let Some(inferred) = inferred_columns(before, changes) else {
            // Someone else's table may have taken the name of one of ours, and is about to get our
            // comment.
            return self.register(table, None).await;
        };
        if changes.is_empty() && !before.is_some_and(|table| table.is_unfilled) {
            return Ok(());
        }
        let described = self.session.describe(table).await?;
        let id = described
            .map(|(_, identity)| identity.id)
            .unwrap_or_default();
        self.register(table, Some((&id, &inferred))).await
    }

    pub async fn mark_unfilled(&mut self, table: &TableName) -> Result<()> {
        let Some((id, inferred)) = self.registration(table).await? else {
            return Ok(());
        };
        let id = format!("{UNFILLED}{}", id.trim_start_matches(UNFILLED));
        self.register(table, Some((&id, &inferred))).await
    }

    /// Commits the migration. False if its number was applied already.
    pub async fn apply_migration(&mut self, migration: &Migration) -> Result<bool> {
        if !self.note_migration(migration).await? {
            return Ok(false);
        }
        let table = self.resolve(&migration.content.table).await?;
        let changes = &migration.content.changes;
        self.session.lock(&table, Lock::Everyone).await?;
        let before = self.describe(&table).await?;
        check_migration(&table, before.as_ref(), changes)?;

        let views = if widens(changes) {
            self.session.own_views_over(&table).await?
        } else {
            Vec::new()
        };
        for view in views.iter().rev() {
            self.run(&format!("DROP VIEW {}", view.name), &[]).await?;
        }
        self.change(&table, changes).await?;
        for view in &views {
            for statement in &view.recreate {
                let created = self.run(statement, &[]).await;
                created.map_err(|cause| {
                    cause.within(format!("making the view {} again", view.name))
                })?;
            }
        }
        self.record_changes(&table, before.as_ref(), changes)
            .await?;
        self.session.commit().await?;
        Ok(true)
    }
}
