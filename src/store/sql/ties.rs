//! Reading a table's primary key, foreign keys and triggers, for a copy of its database.

use super::session::{Session, TextRow, text_at};
use crate::{
    error::Result,
    schema::{Reference, TableName},
    store::TableTies,
};

fn texts_at(rows: &[TextRow], column: usize) -> Vec<String> {
    rows.iter()
        .filter_map(|row| row.get(column)?.clone())
        .collect()
}

/// The table whose schema and name are at this place of the row, and the next.
pub(super) fn table_at(row: &TextRow, column: usize) -> TableName {
    let schema = Some(text_at(row, column)).filter(|schema| !schema.is_empty());
    TableName::within(schema, text_at(row, column + 1))
}

pub(super) async fn of_table(session: &mut dyn Session, table: &TableName) -> Result<TableTies> {
    let mut ties = TableTies::default();
    let Some(queries) = session.tie_queries() else {
        return Ok(ties);
    };
    let asked = [table.schema.as_deref().unwrap_or_default(), &table.name];
    ties.primary_key = texts_at(&session.query(queries.primary_key, &asked).await?, 0);
    let references = session.query(queries.references, &asked).await?;
    let references = Vec::from_iter(references.chunk_by(|a, b| a.first() == b.first()));
    for columns in references {
        ties.references.push(Reference {
            columns: texts_at(columns, 1),
            table: session.resolve(&table_at(&columns[0], 2)).await?,
            target: texts_at(columns, 4),
        });
    }
    if let Some(triggers) = queries.triggers {
        ties.triggers = texts_at(&session.query(triggers, &asked).await?, 0);
    }
    ties.untranslated = texts_at(&session.query(queries.untranslated, &asked).await?, 0);
    if let Some(family) = queries.family
        && let Some(row) = session.query(family, &asked).await?.first()
    {
        ties.is_foreign = text_at(row, 0) == "true";
        let own_rows = || format!("SELECT * FROM {}", session.own_rows(table));
        ties.own_rows_query = (text_at(row, 1) == "true").then(own_rows);
        ties.partition_of = Some(table_at(row, 2)).filter(|root| !root.name.is_empty());
    }
    Ok(ties)
}
