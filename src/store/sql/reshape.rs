//! Changes to the columns of a replica's table, which follow those of its source.

use super::{catalog::SqlCatalog, ddl, session::Lock};
use crate::{
    error::{ErrorKind, Result},
    schema::{TableName, names::quoted},
    store::{Catalog, Reshape},
};

impl SqlCatalog {
    /// As [`Store::reshape`](crate::store::Store::reshape).
    pub async fn reshape(&mut self, table: &TableName, step: &Reshape) -> Result<bool> {
        self.session.lock(table, Lock::Everyone).await?;
        let Some(before) = self.describe(table).await? else {
            return Ok(false);
        };
        let alter = format!("ALTER TABLE {}", ddl::table(table));
        match step {
            Reshape::Rename { from, to } => {
                let rename = format!("{alter} RENAME COLUMN {} TO {}", quoted(from), quoted(to));
                self.run(&rename, &[]).await?;
                if let Some((id, mut inferred)) = self.registration(table).await? {
                    for name in inferred.iter_mut().filter(|name| *name == from) {
                        name.clone_from(to);
                    }
                    self.register(table, Some((&id, &inferred))).await?;
                }
            }
            Reshape::Add { column, definition } => {
                let add = format!("{alter} ADD COLUMN {} {definition}", quoted(column));
                self.run(&add, &[]).await?;
            }
            Reshape::Retype { column, native } => {
                let Some(old) = before.column(column).map(|column| &column.native) else {
                    return Ok(false);
                };
                let column = quoted(column);
                let altered = format!(
                    "SELECT 'yes' FROM {} WHERE {column}::text::{native}::text::{old}::text <> {column}::text LIMIT 1",
                    ddl::table(table)
                );
                let retype = format!(
                    "{alter} ALTER COLUMN {column} TYPE {native} USING {column}::text::{native}"
                );
                let retyping = async {
                    let keeps_values = self.session.value(&altered, &[]).await?.is_none();
                    if keeps_values {
                        self.run(&retype, &[]).await?;
                    }
                    Ok(keeps_values)
                };
                let retyped: Result<bool> = retyping.await;
                match retyped {
                    Ok(true) => {}
                    Err(cause) if cause.kind() != ErrorKind::BadRow => return Err(cause),
                    _ => return Ok(false),
                }
            }
        }
        self.session.commit().await?;
        Ok(true)
    }
}
