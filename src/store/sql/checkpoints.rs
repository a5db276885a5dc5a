//! Checkpoints in a SQL store, and the receipts of old batches.
//!
//! The columns' names are a stored format: `topic` is the source's name, `topic_partition` the
//! part, and `next_offset` and `topic_id` the two numbers of its position.

use std::collections::BTreeMap;

use chrono::{DateTime, TimeDelta};

use super::{
    catalog::SqlCatalog,
    ledger::time_text,
    ledger::{BATCHES, CHECKPOINTS, RECEIPTS, damaged},
    session::text_at,
};
use crate::{
    error::Result,
    schema::TableName,
    spec::Receipt,
    store::{Advance, CheckpointName, Position, Step},
};

impl SqlCatalog {
    /// A position is `filled` once its table exists. If the table is then dropped, the position no
    /// longer counts.
    pub(super) async fn stored_positions(
        &mut self,
        checkpoint: &CheckpointName,
    ) -> Result<BTreeMap<i32, Position>> {
        let columns = ["topic_partition", "next_offset", "topic_id"]
            .map(|column| self.session.as_text(column))
            .join(", ");
        let still_counts = if self.session.exists(&checkpoint.table).await? {
            ""
        } else {
            " AND filled = 0"
        };
        let sql = format!(
            "SELECT {columns} FROM {} WHERE table_name = $1 AND topic = $2{still_counts}",
            self.own(CHECKPOINTS)
        );
        let table = checkpoint.table.to_string();
        let mut positions = BTreeMap::new();
        for row in self.select(&sql, &[&table, &checkpoint.source]).await? {
            let part = text_at(&row, 0).parse().map_err(damaged)?;
            let number = |at| text_at(&row, at).parse().map_err(damaged);
            positions.insert(part, Position([number(1)?, number(2)?]));
        }
        Ok(positions)
    }

    /// For a table that is missing, before any of its checkpoints moves.
    pub(super) async fn forget_dropped_checkpoints(&mut self, table: &TableName) -> Result<()> {
        let sql = format!(
            "DELETE FROM {} WHERE table_name = $1 AND filled = 1",
            self.own(CHECKPOINTS)
        );
        self.run(&sql, &[&table.to_string()]).await
    }

    pub(super) async fn mark_checkpoints_filled(&mut self, table: &TableName) -> Result<()> {
        let sql = format!(
            "UPDATE {} SET filled = 1 WHERE table_name = $1",
            self.own(CHECKPOINTS)
        );
        self.run(&sql, &[&table.to_string()]).await
    }

    /// Moves each part by compare-and-set. If an open transaction has moved one of the parts, this
    /// waits for its outcome.
    pub(super) async fn advance_checkpoint(&mut self, advance: &Advance) -> Result<()> {
        let table = &advance.checkpoint.table;
        let table_exists = self.session.exists(table).await?;
        if !table_exists {
            self.forget_dropped_checkpoints(table).await?;
        }
        match self.move_parts(advance, table_exists).await? {
            Some(part) => Err(advance.overtaken(part)),
            None => Ok(()),
        }
    }

    /// Gives the first part that is not where its step begins.
    pub(super) async fn move_parts(
        &mut self,
        advance: &Advance,
        table_exists: bool,
    ) -> Result<Option<i32>> {
        let CheckpointName { table, source } = &advance.checkpoint;
        let checkpoints = self.own(CHECKPOINTS);
        let table = table.to_string();
        let filled = u8::from(table_exists);
        for Step { part, from, to } in &advance.steps {
            let Position([first, second]) = to;
            let moved = match from {
                None => {
                    let sql = format!(
                        "INSERT INTO {checkpoints} VALUES ($1, $2, {part}, {first}, {second}, {filled})"
                    );
                    self.session.insert_new(&sql, &[&table, source]).await?
                }
                Some(Position([old_first, old_second])) => {
                    let unmoved = format!(
                        "WHERE table_name = $1 AND topic = $2 AND topic_partition = {part} \
                         AND next_offset = {old_first} AND topic_id = {old_second}"
                    );
                    let sql = format!(
                        "UPDATE {checkpoints} SET next_offset = {first}, topic_id = {second}, filled = {filled} {unmoved}"
                    );
                    match self.session.execute(&sql, &[&table, source]).await? {
                        // MariaDB does not count a row that an update leaves as it was.
                        0 if *from == Some(*to) => {
                            let sql = format!("SELECT topic FROM {checkpoints} {unmoved}");
                            self.session.query(&sql, &[&table, source]).await?.len() as u64
                        }
                        moved => moved,
                    }
                }
            };
            if moved != 1 {
                return Ok(Some(*part));
            }
        }
        Ok(None)
    }

    /// Notes that this batch's receipt expires, and deletes the receipts that have expired.
    pub(super) async fn prune_receipts(
        &mut self,
        advance: &Advance,
        receipt: &Receipt,
    ) -> Result<()> {
        let Some(kept) = advance.keep_receipt else {
            return Ok(());
        };
        let batches = self.own(BATCHES);
        let table = advance.checkpoint.table.to_string();
        let oldest = TimeDelta::from_std(kept)
            .ok()
            .and_then(|kept| receipt.committed_at.checked_sub_signed(kept));
        let oldest = time_text(oldest.unwrap_or_default().max(DateTime::UNIX_EPOCH));
        let expired = format!("FROM {batches} WHERE table_name = $1 AND committed_at < $2");
        let delete_receipts = format!(
            "DELETE FROM {} WHERE job IN (SELECT job {expired})",
            self.own(RECEIPTS)
        );
        self.run(&delete_receipts, &[&table, &oldest]).await?;
        self.run(&format!("DELETE {expired}"), &[&table, &oldest])
            .await?;

        let insert = format!("INSERT INTO {batches} VALUES ($1, $2, $3)");
        let now = time_text(receipt.committed_at);
        self.run(&insert, &[&table, &now, &receipt.report.job])
            .await
    }
}
