//! A second try at a copied table's set, if the store refuses it for the order of its changes.
//!
//! The source has let a unique value pass from one row to another, by steps that a copy never sees.

use super::staging::StagedSets;
use crate::{
    error::Result,
    store::{
        RowChanges,
        sql::session::{Session, text_at},
    },
};

const SAVEPOINT: &str = "weirgate_set";

/// What [`loosen`] has taken from a table, as the statements that give it back.
#[derive(Default)]
struct Loosened {
    own: Vec<String>,
    foreign_keys: Vec<String>,
}

impl StagedSets {
    pub(super) async fn write_making_way(
        &mut self,
        session: &mut dyn Session,
        at: usize,
    ) -> Result<RowChanges> {
        let savepoint = |verb: &str| format!("{verb}SAVEPOINT {SAVEPOINT}");
        session.execute(&savepoint(""), &[]).await?;
        let written = match self.get(at)?.write(session).await {
            Err(refusal) if !refusal.kind().is_retryable() => {
                session.execute(&savepoint("ROLLBACK TO "), &[]).await?;
                self.write_again(session, at).await.map_err(|_| refusal)?
            }
            written => written?,
        };
        session.execute(&savepoint("RELEASE "), &[]).await?;
        Ok(written)
    }

    async fn write_again(&mut self, session: &mut dyn Session, at: usize) -> Result<RowChanges> {
        let loosened = self.loosen(session, at).await?;
        let staged = self.get(at)?;
        let could_cascade = staged.table.expected.as_ref().is_some_and(|table| {
            loosened.foreign_keys.is_empty()
                && (table.references_itself || !table.cascades_to.is_empty())
        });
        let removes_first = self.waiting.contains(&at) && !could_cascade;
        let mut changes = RowChanges::default();
        if removes_first {
            changes.deleted = self.remove(session, staged).await?;
        }
        changes += staged.write(session).await?;
        for statement in &loosened.own {
            session.execute(statement, &[]).await?;
        }
        self.waiting.retain(|table| !removes_first || *table != at);
        self.dropped_keys.extend(loosened.foreign_keys);
        Ok(changes)
    }

    /// Lifts the rules that the store checks row by row, where it can.
    async fn loosen(&self, session: &mut dyn Session, at: usize) -> Result<Loosened> {
        let mut loosened = Loosened::default();
        let Some(sql) = session.tie_queries().and_then(|queries| queries.loosening) else {
            return Ok(loosened);
        };
        let name = &self.get(at)?.table.name;
        let asked = [name.schema.as_deref().unwrap_or_default(), &name.name];
        for rule in session.query(sql, &asked).await? {
            session.execute(text_at(&rule, 1), &[]).await?;
            let restoring = match text_at(&rule, 0) {
                "foreign key" => &mut loosened.foreign_keys,
                _ => &mut loosened.own,
            };
            restoring.push(text_at(&rule, 2).to_owned());
        }
        Ok(loosened)
    }
}
