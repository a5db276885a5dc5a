//! Rows out of PostgreSQL: by binary `COPY` if all their types allow it, and otherwise as text that
//! the readers' own grammar turns into types.

use std::pin::Pin;

use arrow::{array::RecordBatch, datatypes::SchemaRef};
use futures::{StreamExt, TryStreamExt, stream};
use tokio_postgres::{
    CopyOutStream, SimpleQueryMessage, SimpleQueryStream,
    types::{Kind, Type},
};

use super::{
    decode::{self, DecodedRows},
    session::PostgresSession,
    snapshot, types,
};
use crate::{
    convert::{TextRows, fit::Fit},
    error::{Result, fail},
    schema::{LogicalType, names::quoted},
    store::{
        Batches, Selection, StoredColumn,
        sql::{AccessMode, Session, ddl},
    },
};

/// The driver names its statements `s0`, `s1` and so on. A pooler that keeps statements gives them
/// other names.
const KEPT_STATEMENTS: &str =
    "SELECT name FROM pg_prepared_statements WHERE NOT from_sql AND name ~ '^s[0-9]+$'";

impl PostgresSession {
    /// As [`Session::read`], and with a condition as [`Session::read_where`].
    pub(super) async fn read_selection(
        &mut self,
        selection: Selection<'_>,
        condition: Option<&str>,
    ) -> Result<(SchemaRef, Batches)> {
        let was_held = self.is_held;
        self.hold(&[selection]).await?;
        let columns = match selection {
            Selection::Table(table) if was_held => table.columns.clone(),
            // The table may have changed before it was locked.
            Selection::Table(table) => match self.describe(&table.name).await? {
                Some((latest, _)) => latest.columns,
                None => fail!(NotFound, "table {} was dropped", table.name),
            },
            Selection::Query(sql) => query_columns(self, sql).await?,
        };
        if columns.is_empty() {
            fail!(Usage, "there are no columns to read");
        }
        let (mut sql, batch) = select(selection, &columns);
        if let Some(condition) = condition {
            sql += &format!(" WHERE {condition}");
        }
        let mut check = "";
        if self.access == AccessMode::Read {
            // With `row_security` off, a read that a policy would shorten fails.
            let setting = format!("SET LOCAL row_security = {}", self.allows_row_security);
            self.connection.run(&setting).await?;
            // A function may lock a table only as the rows are read, so the check comes after them.
            check = snapshot::REPLACED;
        }
        let schema = batch.schema();
        let client = &self.connection.client;
        let mut copy = None;
        if columns.iter().all(decode::takes) {
            let statement = format!(
                "COPY ({}) TO STDOUT (FORMAT binary)",
                std::mem::take(&mut sql)
            );
            let rows = self
                .connection
                .watch
                .over(client.copy_out(&statement))
                .await?;
            copy = Some((Box::pin(rows), DecodedRows::new(schema.clone(), &columns)));
        }
        let reader = ResultReader {
            copy,
            messages: Box::pin(client.simple_query_raw(&format!("{sql}; {check}")).await?),
            batch,
            has_ended: false,
        };
        let watch = self.connection.watch.clone();
        let batches = stream::try_unfold((reader, watch), |(mut reader, watch)| async move {
            let batch = watch.over(reader.next_batch()).await?;
            Ok(batch.map(|batch| (batch, (reader, watch))))
        });
        Ok((schema, batches.boxed()))
    }
}

/// The statement that reads these columns of a selection, and the empty batch for its rows.
fn select(selection: Selection<'_>, columns: &[StoredColumn]) -> (String, TextRows) {
    let mut names = Vec::from_iter(columns.iter().map(|column| column.name.clone()));
    let mut aliases = String::new();
    // A query's columns go by position, since it may name two alike.
    if let Selection::Query(_) = selection {
        names = Vec::from_iter((0..columns.len()).map(|at| format!("c{at}")));
        aliases = format!("({})", ddl::columns(&names));
    }
    let mut expressions = Vec::new();
    let mut typed = Vec::new();
    for (column, name) in columns.iter().zip(names) {
        let (expression, ty) = expression(column, &quoted(&name));
        expressions.push(expression);
        typed.push((column.name.clone(), ty));
    }
    let sql = format!(
        "SELECT {} FROM {} q {aliases}",
        expressions.join(", "),
        snapshot::relation(selection)
    );
    (sql, TextRows::new(&typed))
}

struct ResultReader {
    /// With a `COPY`, the messages are only those of the check that follows it.
    copy: Option<(Pin<Box<CopyOutStream>>, DecodedRows)>,
    messages: Pin<Box<SimpleQueryStream>>,
    batch: TextRows,
    has_ended: bool,
}

impl ResultReader {
    async fn next_batch(&mut self) -> Result<Option<RecordBatch>> {
        if self.has_ended {
            return Ok(None);
        }
        if let Some((rows, batch)) = &mut self.copy {
            while let Some(row) = rows.try_next().await? {
                if batch.add(&row)? {
                    return batch.take().map(Some);
                }
            }
            self.has_ended = true;
        }
        while let Some(message) = self.messages.try_next().await? {
            match message {
                SimpleQueryMessage::Row(row) if self.has_ended => {
                    return Err(snapshot::replaced(row.try_get(0)?.unwrap_or_default()));
                }
                SimpleQueryMessage::Row(row) => {
                    for at in 0..row.len() {
                        if let Some(text) = row.try_get(at)? {
                            self.batch
                                .set(at, |out| out.extend_from_slice(text.as_bytes()));
                        }
                    }
                    if self.batch.end_row() {
                        break;
                    }
                }
                SimpleQueryMessage::CommandComplete(_) => self.has_ended = true,
                _ => {}
            }
        }
        match &mut self.copy {
            Some((_, batch)) => batch.take().map(Some),
            None => self.batch.take().map(Some),
        }
    }
}

/// Preparing the query also proves that it is a single statement.
pub(super) async fn query_columns(
    session: &mut PostgresSession,
    sql: &str,
) -> Result<Vec<StoredColumn>> {
    let connection = &mut session.connection;
    let described = connection
        .watch
        .over(connection.client.prepare(sql))
        .await?;
    let columns = described
        .columns()
        .iter()
        .map(|column| described_column(column.name(), column.type_(), column.type_modifier()))
        .collect();
    // The driver looks up a type that is not built in with statements that it never closes.
    let was_looked_up = described
        .columns()
        .iter()
        .any(|column| Type::from_oid(column.type_().oid()).is_none());
    drop(described);
    if was_looked_up {
        connection.kept_statements = connection
            .query(KEPT_STATEMENTS, &[])
            .await?
            .into_iter()
            .flatten()
            .flatten()
            .collect();
    }
    Ok(columns)
}

fn described_column(name: &str, ty: &Type, modifier: i32) -> StoredColumn {
    match ty.kind() {
        Kind::Domain(base) => described_column(name, base, -1),
        // A user's type may have the name of one that is built in.
        Kind::Enum(_) | Kind::Composite(_) => types::column(name, ty.name(), "", modifier, false),
        kind => types::column(
            name,
            ty.name(),
            ty.name(),
            modifier,
            matches!(kind, Kind::Array(_)),
        ),
    }
}

/// How to select a column, and the type that it then has.
fn expression(column: &StoredColumn, value: &str) -> (String, LogicalType) {
    match (column.ty, &column.fit) {
        // `money` would be spelt with its sign of currency.
        (_, Fit::Array(LogicalType::Numeric, _)) => {
            (format!("to_jsonb({value}::numeric[])"), LogicalType::Json)
        }
        (_, Fit::Array(..)) => (format!("to_jsonb({value})"), LogicalType::Json),
        (LogicalType::Numeric, _) => (format!("{value}::numeric"), column.ty),
        // Plain WKB, where the column's type says the SRID.
        (LogicalType::Geometry(geometry), _) if geometry.srid != 0 => {
            (format!("st_asbinary({value})"), column.ty)
        }
        _ => (value.to_owned(), column.ty),
    }
}
