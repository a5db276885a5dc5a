//! Noting when keys and receipts expire, and removing them afterwards.

use std::collections::BTreeMap;

use chrono::{DateTime, Utc};

use super::{
    catalog::SqlCatalog,
    expiry_note::ExpiryNote,
    ledger::{BATCHES, KEYS, RECEIPTS, damaged, time_text},
    session::text_at,
};
use crate::{error::Result, spec::Receipt};

const NOTES_A_STEP: usize = 200;
/// A note may stand for one receipt or for hundreds, which are in memory while they are removed.
const RECEIPTS_A_STEP: usize = 400;

/// `$first, $first + 1, ...`
pub(super) fn placeholders(first: usize, count: usize) -> String {
    Vec::from_iter((first..first + count).map(|at| format!("${at}"))).join(", ")
}

impl SqlCatalog {
    /// False if the note is there already. If its transaction is still open, this waits for the
    /// outcome.
    pub(super) async fn add_expiry_note(&mut self, note: &ExpiryNote) -> Result<bool> {
        let sql = format!("INSERT INTO {} VALUES ('', $1, $2)", self.own(BATCHES));
        let parameters = [note.due.as_str(), &note.commit];
        Ok(self.session.insert_new(&sql, &parameters).await? == 1)
    }

    pub(super) async fn note_expiry(&mut self, receipts: &[&Receipt]) -> Result<()> {
        for note in ExpiryNote::all(receipts) {
            self.add_expiry_note(&note).await?;
        }
        Ok(())
    }

    /// The oldest of the notes that are due.
    pub(super) async fn due_notes(&mut self, now: DateTime<Utc>) -> Result<Vec<ExpiryNote>> {
        let sql = format!(
            "SELECT committed_at, job FROM {} WHERE table_name = '' AND committed_at < $1 \
             ORDER BY committed_at LIMIT {NOTES_A_STEP}",
            self.own(BATCHES)
        );
        let rows = self.select(&sql, &[&time_text(now)]).await?;
        let notes = rows.iter().map(|row| ExpiryNote {
            due: text_at(row, 0).to_owned(),
            commit: text_at(row, 1).to_owned(),
        });
        Ok(notes.collect())
    }

    /// Removes the notes, and those receipts of their commits that have expired, with their keys.
    pub(super) async fn forget(&mut self, notes: &[ExpiryNote], now: DateTime<Utc>) -> Result<()> {
        let times = Vec::from_iter(
            notes
                .iter()
                .filter_map(|note| note.commit.split(' ').next()),
        );
        let sql = format!(
            "SELECT job FROM {} WHERE committed_at IN ({})",
            self.own(RECEIPTS),
            placeholders(1, times.len())
        );
        let jobs = self.select(&sql, &times).await?;
        let jobs = Vec::from_iter(jobs.iter().map(|row| text_at(row, 0)));
        for jobs in jobs.chunks(RECEIPTS_A_STEP) {
            self.forget_jobs(jobs, now).await?;
        }
        let sql = format!(
            "DELETE FROM {} WHERE table_name = '' AND committed_at <= $1 AND job IN ({})",
            self.own(BATCHES),
            placeholders(2, notes.len())
        );
        let mut parameters = Vec::from_iter(notes.last().map(|note| note.due.as_str()));
        parameters.extend(notes.iter().map(|note| note.commit.as_str()));
        self.run(&sql, &parameters).await
    }

    /// Removes those of the jobs' receipts that have expired.
    async fn forget_jobs(&mut self, jobs: &[&str], now: DateTime<Utc>) -> Result<()> {
        let receipts = self.own(RECEIPTS);
        let of_jobs = |count| format!("FROM {receipts} WHERE job IN ({})", placeholders(1, count));
        let sql = format!("SELECT receipt {}", of_jobs(jobs.len()));
        let mut expired = Vec::new();
        for row in self.select(&sql, jobs).await? {
            let receipt: Receipt = serde_json::from_str(text_at(&row, 0)).map_err(damaged)?;
            if receipt.expires_at.is_some_and(|due| due < now) {
                expired.push(receipt);
            }
        }
        if expired.is_empty() {
            return Ok(());
        }
        self.delete_keys(&expired).await?;
        let jobs = Vec::from_iter(expired.iter().map(|receipt| receipt.report.job.as_str()));
        self.run(&format!("DELETE {}", of_jobs(jobs.len())), &jobs)
            .await
    }

    /// The jobs are named too, since another process may have removed a key that a later import has
    /// then used.
    async fn delete_keys(&mut self, receipts: &[Receipt]) -> Result<()> {
        let mut by_table: BTreeMap<&str, (Vec<&str>, Vec<&str>)> = BTreeMap::new();
        for receipt in receipts {
            for [table, key] in &receipt.expiring_keys {
                let (keys, jobs) = by_table.entry(table).or_default();
                keys.push(key);
                jobs.push(&receipt.report.job);
            }
        }
        for (table, (keys, jobs)) in by_table {
            let sql = format!(
                "DELETE FROM {} WHERE table_name = $1 AND import_key IN ({}) AND job IN ({})",
                self.own(KEYS),
                placeholders(2, keys.len()),
                placeholders(2 + keys.len(), jobs.len())
            );
            self.run(&sql, &[&[table], &keys[..], &jobs].concat())
                .await?;
        }
        Ok(())
    }
}
