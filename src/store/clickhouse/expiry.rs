//! Deleting the keys and receipts that have expired. Lookups pass over them before that.

use chrono::{DateTime, TimeDelta, Utc};

use super::{
    ledger::{RECEIPTS, TableLedger},
    quoting::literal,
    rows::has_expired,
};
use crate::error::Result;

/// A writer that was paused learns from the receipts whether its turn was published, so no younger
/// row is deleted.
const LEAST_AGE: TimeDelta = TimeDelta::days(1);
/// A deletion rewrites parts, so it waits until some row has been due for this long.
const PATIENCE: TimeDelta = TimeDelta::hours(1);

fn is_due(now: DateTime<Utc>) -> String {
    let written_by = (now - LEAST_AGE).timestamp_micros();
    format!("{} AND at < {written_by}", has_expired(now))
}

impl TableLedger<'_> {
    /// The server deletes the rows in the background.
    pub async fn delete_expired(&self, now: DateTime<Utc>) -> Result<()> {
        if !self.exists().await? {
            return Ok(());
        }
        let is_unneeded = self.is_of_no_open_turn().await?;
        let is_overdue = format!("{} AND {is_unneeded}", is_due(now - PATIENCE));
        if !self.has_row(&is_overdue).await? {
            return Ok(());
        }
        let condition = format!("{} AND {is_unneeded}", is_due(now));
        self.keep_marks(&condition).await?;
        let sql = format!(
            "ALTER TABLE {} DELETE WHERE table_name = {} AND {condition}",
            self.sibling(RECEIPTS),
            literal(&self.name.name)
        );
        self.client.execute(&sql).await
    }

    /// A staging table needs its intent, and the last turn needs its receipt.
    async fn is_of_no_open_turn(&self) -> Result<String> {
        let staging = self.tables(&self.staging_prefix()).await?;
        let mut stages = Vec::from_iter(staging.iter().map(|table| literal(&table.name)));
        stages.push(literal(&self.last_turn().await?.stage));
        Ok(format!("stage NOT IN ({})", stages.join(", ")))
    }

    /// Copies what `--once` needs of these rows into rows that have no key and never expire.
    async fn keep_marks(&self, condition: &str) -> Result<()> {
        let columns = "table_name, stage, turn, replaces, contents, at";
        let sql = format!(
            "INSERT INTO {} ({columns}) SELECT {columns} {} AND {condition} \
             AND turn > 0 AND (replaces OR notEmpty(contents)){}",
            self.sibling(RECEIPTS),
            self.own_rows(),
            self.client.profile().await?.for_select()?
        );
        self.client.execute(&sql).await
    }
}
