//! Rows out of a database behind a driver, from one snapshot.

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use futures::{StreamExt, TryStreamExt, stream};

use super::{connection::DriverConnection, dialect::SqlDialect, session::PortableSession, types};
use crate::{
    convert::TextRows,
    error::{Result, fail},
    schema::TableName,
    store::{
        Batches, OWN_PREFIX, Selection, StoredColumn,
        postgres::{activity::Unanswered, snapshot},
        sql::{AccessMode, Session},
    },
};

/// A statement that reads a selection, and the columns that it gives.
struct Select {
    sql: String,
    columns: Vec<StoredColumn>,
}

impl DriverConnection {
    fn select_table(&self, table: &TableName, columns: Vec<StoredColumn>) -> Select {
        let value = |column: &StoredColumn| {
            let name = self.quoted(&TableName::bare(&column.name));
            types::selected(self.dialect, column, &name)
        };
        let values = Vec::from_iter(columns.iter().map(value)).join(", ");
        Select {
            sql: format!("SELECT {values} FROM {}", self.quoted(table)),
            columns,
        }
    }

    fn select_query(&mut self, sql: String) -> Result<Select> {
        let columns = self.query_columns(&sql)?;
        let aliases = Vec::from_iter((0..columns.len()).map(|at| format!("c{at}")));
        let values = columns
            .iter()
            .zip(&aliases)
            .map(|(column, alias)| types::selected(self.dialect, column, alias));
        let values = Vec::from_iter(values);
        // MariaDB would drop the order of a query within another.
        if values == aliases || self.dialect == SqlDialect::MariaDb {
            return Ok(Select { sql, columns });
        }
        let sql = format!(
            "WITH {OWN_PREFIX}_q ({}) AS ({sql}\n) SELECT {} FROM {OWN_PREFIX}_q",
            aliases.join(", "),
            values.join(", ")
        );
        Ok(Select { sql, columns })
    }
}

impl PortableSession {
    /// As [`Session::hold`], in MariaDB.
    pub(super) async fn hold_in_mariadb(&mut self, selections: &[Selection<'_>]) -> Result<()> {
        let mut tables = Vec::new();
        let mut queries = Vec::new();
        let mut unversioned = None;
        for selection in selections {
            match selection {
                Selection::Query(sql) => queries.push((*sql).to_owned()),
                Selection::Table(table) => {
                    // In MariaDB, a table has a refusal only if its engine has no transactions.
                    if selections.len() > 1 && !table.refusals.is_empty() {
                        unversioned = Some(table.name.clone());
                    }
                    tables.push(table.name.clone());
                }
            }
        }
        self.call(move |connection| {
            connection.hold_in_mariadb(&tables, &queries, unversioned.as_ref())
        })
        .await
    }

    /// As [`Session::read`].
    pub(super) async fn read_selection(
        &mut self,
        selection: Selection<'_>,
        condition: Option<&str>,
    ) -> Result<(SchemaRef, Batches)> {
        let was_held = self.is_held;
        self.hold(&[selection]).await?;
        // The table may have changed before it was locked.
        let mut latest = None;
        if !was_held && let Selection::Table(table) = selection {
            let Some((described, _)) = self.describe(&table.name).await? else {
                fail!(NotFound, "table {} was dropped", table.name);
            };
            latest = Some(described);
        }
        if self.reads_postgres() {
            self.check_row_security(selection).await?;
        }
        let mut select = self
            .select(latest.as_ref().map_or(selection, Selection::Table))
            .await?;
        if let Some(condition) = condition {
            select.sql += &format!(" WHERE {condition}");
        }
        Ok(self.stream(select))
    }

    fn reads_postgres(&self) -> bool {
        self.dialect == SqlDialect::Postgres && self.access == AccessMode::Read
    }

    async fn select(&mut self, selection: Selection<'_>) -> Result<Select> {
        match selection {
            Selection::Table(table) => {
                let name = table.name.clone();
                let columns = table.columns.clone();
                self.call(move |connection| Ok(connection.select_table(&name, columns)))
                    .await
            }
            Selection::Query(sql) => {
                let sql = sql.to_owned();
                self.call(move |connection| connection.select_query(sql))
                    .await
            }
        }
    }

    fn stream(&self, Select { sql, columns }: Select) -> (SchemaRef, Batches) {
        let columns: Arc<[_]> = columns
            .into_iter()
            .map(|column| (column.name, column.ty))
            .collect();
        let schema = TextRows::new(&columns).schema();
        let limits = self.limits;
        let checks_snapshot = self.reads_postgres();
        let batches = self.thread.stream(move |connection, send| {
            let mut is_wanted = true;
            connection.wire.read(&sql, &columns, limits, &mut |batch| {
                is_wanted = send(batch);
                is_wanted
            })?;
            // A function may lock a table only as the rows are read, so the check comes after them.
            if checks_snapshot
                && is_wanted
                && let Some(table) = connection.value(snapshot::REPLACED)?
            {
                return Err(snapshot::replaced(&table));
            }
            Ok(())
        });
        let watched = stream::try_unfold(
            (batches, self.watch.clone()),
            |(mut batches, watch)| async move {
                let batch = watch
                    .over(batches.try_next(), Unanswered::Statement)
                    .await?;
                Ok(batch.map(|batch| (batch, (batches, watch))))
            },
        );
        (schema, watched.boxed())
    }
}
