//! Applying the sets of one entry, in an order that foreign keys and unique indexes allow.

use super::staging::{StagedSet, StagedSets};
use crate::{
    error::{Error, Result, fail},
    store::{
        RowChanges, RowScope,
        sql::{apply, dml::Dml, session::Session},
    },
};

impl StagedSets {
    /// As [`Sets::apply`](crate::store::Sets::apply). `counts` has a place for each of the plan's
    /// tables.
    pub async fn apply(
        &mut self,
        session: &mut dyn Session,
        tables: &[usize],
        counts: &mut [RowChanges],
    ) -> Result<()> {
        let is_last_entry = tables.last().is_some_and(|last| last + 1 == counts.len());
        for at in tables {
            self.prepare(session, *at).await?;
        }
        // A removed row gives up its unique values, so removals come first where they can.
        for at in tables.iter().rev() {
            let staged = self.get(*at)?;
            let references_itself = staged
                .table
                .expected
                .as_ref()
                .is_some_and(|table| table.references_itself);
            let is_child = matches!(staged.set.scope, RowScope::OfParent(_));
            if staged.matches_keys() && !is_child && (references_itself || !is_last_entry) {
                self.waiting.push(*at);
            } else {
                let removed = self.remove(session, staged).await;
                counts[*at].deleted += removed.map_err(|cause| staged.failure(cause))?;
            }
        }
        for at in tables {
            let staged = self.get(*at)?;
            let written = staged.write(session, !self.waiting.contains(at)).await;
            counts[*at] += written.map_err(|cause| staged.failure(cause))?;
        }
        Ok(())
    }

    pub(super) async fn prepare(&mut self, session: &mut dyn Session, table: usize) -> Result<()> {
        let staged = self.get_mut(table)?;
        // Only a time that was given can be that of an earlier import.
        let may_repeat_time = staged
            .set
            .history
            .is_some_and(|history| history.as_of.is_some());
        staged.fix_time();
        staged
            .seal(session)
            .await
            .map_err(|cause| staged.failure(cause))?;
        let staged = self.get(table)?;
        let mut checked = staged.check_time_goes_on(session).await;
        if checked.is_ok() && may_repeat_time {
            checked = staged
                .check_versions_last(session, self.is_removed(staged)?)
                .await;
        }
        checked.map_err(|cause| staged.failure(cause))
    }

    /// As [`Sets::finish`](crate::store::Sets::finish).
    pub async fn finish(
        &mut self,
        session: &mut dyn Session,
        counts: &mut [RowChanges],
    ) -> Result<()> {
        while let Some(at) = self.waiting.pop() {
            let staged = self.get(at)?;
            let removing = async {
                let removed = self.remove(session, staged).await?;
                staged
                    .check_no_cascade(session, self.is_removed(staged)?)
                    .await?;
                Ok(removed)
            };
            counts[at].deleted += removing.await.map_err(|cause| staged.failure(cause))?;
        }
        Ok(())
    }
}

impl StagedSet {
    /// A refusal of a set cannot be laid on one row.
    fn failure(&self, cause: Error) -> Error {
        cause
            .with_store_kind()
            .within(format!("table {}", self.table.name))
    }

    /// The statements for the stored rows that count, which in a table of history are the current.
    pub fn current_dml(&self) -> Dml<'_> {
        self.dml().matching_only(self.is_current())
    }

    /// `has_removed` means that the removal is done.
    async fn write(&self, session: &mut dyn Session, has_removed: bool) -> Result<RowChanges> {
        if !self.has_rows() || self.set.stages_only_keys {
            return Ok(RowChanges::default());
        }
        let size = self.size(session).await?;
        if self.set.history.is_some() {
            return self.add_versions(session, size).await;
        }
        if !self.matches_keys() {
            return self.add_all(session, size).await;
        }
        let may_skip_rows = self.table.may_skip_rows();
        let is_all_matched = has_removed
            && self.set.scope == RowScope::AllRows
            && self.spared_keys.is_none()
            && !self.spares_everything;
        if is_all_matched && !may_skip_rows && session.has_merge().await? {
            return self.merge_at_once(session, size).await;
        }
        // A rival's insert is kept out by a lock, or fails an attempt that is then made in batches.
        let dml = self.dml().without_conflict_clause();
        apply::merge(session, &dml, size, may_skip_rows).await
    }

    async fn add_all(&self, session: &mut dyn Session, size: u64) -> Result<RowChanges> {
        let added = session.write_counted(&self.dml().insert()).await?;
        if added.is_some_and(|added| added != size) {
            return Err(apply::discarded_row());
        }
        Ok(RowChanges {
            inserted: size,
            ..RowChanges::default()
        })
    }

    /// One join in place of two. `MERGE` gives only a sum, but where every stored row has a key of
    /// the set, the table's size tells how many rows are new.
    async fn merge_at_once(&self, session: &mut dyn Session, size: u64) -> Result<RowChanges> {
        let inserted = size.saturating_sub(session.count(&self.own_rows).await?);
        let written = session
            .write_counted(&self.dml().merge())
            .await?
            .unwrap_or(0);
        Ok(RowChanges {
            inserted,
            updated: written.saturating_sub(inserted),
            unchanged: size.saturating_sub(written),
            deleted: 0,
        })
    }

    /// A foreign key from the table to itself may delete or change rows of the set along with a
    /// removed row that they point at.
    async fn check_no_cascade(
        &self,
        session: &mut dyn Session,
        is_removed: Option<String>,
    ) -> Result<()> {
        let references_itself = self
            .table
            .expected
            .as_ref()
            .is_some_and(|table| table.references_itself);
        if !references_itself || is_removed.is_none() || self.set.history.is_some() {
            return Ok(());
        }
        let dml = self.dml();
        // A trigger may have changed rows as they were written.
        let intact = if self.table.may_skip_rows() {
            dml.select_matches("1 AS one")
        } else {
            dml.select_unchanged("1 AS one")
        };
        if session.count(&format!("({intact}) intact")).await? < self.size(session).await? {
            fail!(
                StoreRefused,
                "deleting the rows that the source lacks would delete or change rows of the source that point at them"
            );
        }
        Ok(())
    }
}
