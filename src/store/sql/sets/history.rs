//! A set in a table of history, where a row is never changed, but closed and followed by another.

use chrono::{DateTime, Utc};

use super::staging::StagedSet;
use crate::{
    error::{Result, fail},
    phrase::option,
    schema::names::quoted,
    store::{
        RowChanges, VALID_FROM, VALID_TO,
        sql::{apply, session::Session},
    },
};

impl StagedSet {
    /// Gives the changes a time, if the plan has none. Under the table's lock, the present is after
    /// every earlier import's.
    pub fn fix_time(&mut self) {
        if let Some(history) = &mut self.set.history {
            history.as_of.get_or_insert_with(Utc::now);
        }
    }

    fn time(&self) -> Option<DateTime<Utc>> {
        self.set.history?.as_of
    }

    fn time_in_sql(&self) -> Option<String> {
        Some(self.dialect.times.literal(self.time()?))
    }

    /// For a table of history: the condition that the stored row `t` is a current version.
    pub fn is_current(&self) -> Option<String> {
        self.set
            .history
            .map(|_| format!("t.{} IS NULL", quoted(VALID_TO)))
    }

    /// For a table of history: the assignment that closes a version.
    pub fn closing(&self) -> Option<String> {
        Some(format!("{} = {}", quoted(VALID_TO), self.time_in_sql()?))
    }

    /// The condition that a column of the stored row `t` compares so with the time of the changes.
    fn compares(&self, column: &str, operator: &str) -> String {
        let times = self.dialect.times;
        let stored = times.in_order(&format!("t.{}", quoted(column)));
        let ours = times.in_order(&self.time_in_sql().unwrap_or_default());
        format!("{stored} {operator} {ours}")
    }

    pub async fn check_time_goes_on(&self, session: &mut dyn Session) -> Result<()> {
        let Some(time) = self.time() else {
            return Ok(());
        };
        let latest = format!(
            "max(coalesce(t.{}, t.{}))",
            quoted(VALID_TO),
            quoted(VALID_FROM)
        );
        let sql = format!(
            "SELECT {} FROM {} t WHERE {} OR {}",
            session.as_text(&latest),
            self.own_rows,
            self.compares(VALID_FROM, ">"),
            self.compares(VALID_TO, ">"),
        );
        if let Some(latest) = session.value(&sql, &[]).await? {
            fail!(
                Schema,
                [
                    "its history reaches {latest}, and cannot go back to {time}; pass a later ",
                    option("as_of")
                ]
            );
        }
        Ok(())
    }

    /// A version that ended as it began would hold at no time, and share its key with the next.
    /// `is_removed` is the condition for the versions whose keys the set lacks.
    pub async fn check_versions_last(
        &self,
        session: &mut dyn Session,
        is_removed: Option<String>,
    ) -> Result<()> {
        let Some(time) = self.time() else {
            return Ok(());
        };
        let begins_then = self.compares(VALID_FROM, "=");
        let mut closed =
            Vec::from_iter(is_removed.map(|is_removed| {
                format!("SELECT 'yes' FROM {} t WHERE {is_removed}", self.own_rows)
            }));
        if self.has_rows() {
            closed.push(self.current_dml().select_changed("'yes'"));
        }
        for query in closed {
            let sql = format!("{query} AND {begins_then} LIMIT 1");
            if session.value(&sql, &[]).await?.is_some() {
                fail!(
                    Schema,
                    [
                        "it has versions from {time}, which would end as they begin; pass a later ",
                        option("as_of")
                    ]
                );
            }
        }
        Ok(())
    }

    /// Closes the versions that differ from the set's rows, and opens one for each row that then
    /// has none.
    pub async fn add_versions(&self, session: &mut dyn Session, size: u64) -> Result<RowChanges> {
        let time = self.time_in_sql().unwrap_or_default();
        let dml = self.current_dml();
        let equal = apply::unchanged_if(session, &dml, self.table.may_skip_rows()).await?;
        let closed = session
            .write_counted(&dml.set_where_changed(VALID_TO, &time))
            .await?;
        let opened = session
            .write_counted(&dml.insert_missing_with(VALID_FROM, &time))
            .await?;
        let [closed, opened] = [closed, opened].map(|count| count.unwrap_or(0));
        if equal.is_some_and(|equal| equal + opened < size) {
            fail!(StoreRefused, "a trigger or a rule discarded a version");
        }
        Ok(RowChanges {
            inserted: opened.saturating_sub(closed),
            updated: closed,
            unchanged: size.saturating_sub(opened),
            deleted: 0,
        })
    }
}
