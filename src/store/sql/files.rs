//! The rows that came from files which are loaded anew.

use super::session::Session;
use crate::{
    error::{Result, fail},
    schema::names::quoted,
    store::{TableWrite, loaded::FileRows},
};

const FILES_A_STATEMENT: usize = 100;

/// How many stored rows are those of the [replaced files](crate::store::loaded::Unloaded::replaced).
pub(super) async fn count_replaced(session: &mut dyn Session, table: &TableWrite) -> Result<u64> {
    let mut count = 0;
    for files in table.replaced_files().chunks(FILES_A_STATEMENT) {
        let rows = rows_of_files(session, table, files).await?;
        let sql = format!("SELECT {} FROM {rows}", session.as_text("count(*)"));
        let counted = session.value(&sql, &parameters(files)).await?;
        count += counted
            .and_then(|count| count.parse::<u64>().ok())
            .unwrap_or(0);
    }
    Ok(count)
}

/// Deletes those rows, and gives how many they were.
pub(super) async fn delete_replaced(session: &mut dyn Session, table: &TableWrite) -> Result<u64> {
    let count = count_replaced(session, table).await?;
    for files in table.replaced_files().chunks(FILES_A_STATEMENT) {
        let rows = rows_of_files(session, table, files).await?;
        session
            .execute(&format!("DELETE FROM {rows}"), &parameters(files))
            .await?;
    }
    if table.may_skip_rows() && count_replaced(session, table).await? > 0 {
        fail!(StoreRefused, "a trigger or a rule keeps some of them");
    }
    Ok(count)
}

fn parameters(files: &[FileRows]) -> Vec<&str> {
    files.iter().map(FileRows::text).collect()
}

/// What follows a `FROM`, with a parameter for each file.
async fn rows_of_files(
    session: &mut dyn Session,
    table: &TableWrite,
    files: &[FileRows],
) -> Result<String> {
    let Some(column) = &table.file_column else {
        fail!(
            Schema,
            "table {} has no column that names its rows' files",
            table.name
        );
    };
    let is_same = session.dml_dialect(&table.name).await?.is_same;
    let stored = quoted(&column.name);
    let is_of_file = |(at, file): (usize, &FileRows)| {
        let compared = match file {
            FileRows::Named(_) => stored.clone(),
            FileRows::StartingWith(start) => {
                format!("substr({stored}, 1, {})", start.chars().count())
            }
        };
        is_same(column, &compared, &format!("${}", at + 1))
    };
    let condition = Vec::from_iter(files.iter().enumerate().map(is_of_file)).join(" OR ");
    Ok(format!(
        "{} WHERE {condition}",
        session.own_rows(&table.name)
    ))
}
