//! Up to which value of a column every row has committed.
//!
//! A row takes its value before it commits. A counter gives it while the writer has its lock on the
//! table, and a clock at most as early as the transaction's start. So once the highest value is read,
//! a lower one can come only from a transaction that has such a lock, or that began before that time.

use std::time::{Duration, Instant};

use super::{read::query_columns, session::PostgresSession, snapshot};
use crate::{
    error::Result,
    retry::Backoff,
    schema::names::quoted,
    spec::CursorKind,
    store::{Selection, Settled, sql::Session},
};

const WAIT_FOR_WRITERS: Duration = Duration::from_secs(3);

/// The other transactions that write to a table which this one has read.
const WRITERS: &str = "
SELECT DISTINCT theirs.virtualtransaction FROM pg_locks theirs JOIN pg_locks ours USING (database, relation)
WHERE ours.pid = pg_backend_pid() AND relation >= 16384 AND theirs.mode = 'RowExclusiveLock'";

const OLDEST_START: &str = "(SELECT least(min(xact_start), clock_timestamp()) FROM pg_stat_activity
  WHERE datname = current_database() AND backend_type = 'client backend' AND pid <> pg_backend_pid())";

const SEES_ALL_STARTS: &str = "SELECT 'yes'::text WHERE pg_has_role('pg_read_all_stats', 'USAGE')";

impl PostgresSession {
    /// As [`Catalog::settle`](crate::store::Catalog::settle).
    pub(super) async fn settle_column(
        &mut self,
        selection: Selection<'_>,
        column: &str,
    ) -> Result<Settled> {
        let columns = match selection {
            Selection::Table(table) => table.columns.clone(),
            Selection::Query(sql) => query_columns(self, sql).await?,
        };
        let found = columns.iter().find(|stored| stored.name == column);
        let is_standby = self
            .value("SELECT 'yes'::text WHERE pg_is_in_recovery()", &[])
            .await?
            .is_some();
        let Some(kind) = found
            .and_then(|stored| CursorKind::of(stored.ty))
            .filter(|_| !is_standby)
        else {
            return Ok(Settled::Unknown);
        };
        let highest = as_number(kind, &format!("max({})", quoted(column)));
        let highest = self
            .number(&format!(
                "{highest} FROM {} q",
                snapshot::relation(selection)
            ))
            .await?;
        let oldest = match oldest_start(kind) {
            Some(start) => self.number(&as_number(kind, &start)).await?,
            None => None,
        };
        if !self.writers_end().await? {
            return Ok(Settled::NotYet);
        }
        Ok(Settled::UpTo {
            number: highest.unwrap_or(i64::MIN).min(oldest.unwrap_or(i64::MAX)),
            sees_all: oldest.is_none() || self.value(SEES_ALL_STARTS, &[]).await?.is_some(),
        })
    }

    /// `selected` is what follows a `SELECT`.
    async fn number(&mut self, selected: &str) -> Result<Option<i64>> {
        let text = self.value(&format!("SELECT {selected}"), &[]).await?;
        Ok(text.and_then(|text| text.parse().ok()))
    }

    /// Waits briefly for those that are writing now, and not for later ones.
    async fn writers_end(&mut self) -> Result<bool> {
        let mut writers = self.query(WRITERS, &[]).await?;
        let deadline = Instant::now() + WAIT_FOR_WRITERS;
        let mut backoff = Backoff::for_contention();
        while !writers.is_empty() && Instant::now() < deadline {
            backoff.pause().await;
            let open = self.query(WRITERS, &[]).await?;
            writers.retain(|writer| open.contains(writer));
        }
        Ok(writers.is_empty())
    }
}

/// The start of the oldest open transaction, as a value of the column. A time with no zone may have
/// been written in UTC or in the server's zone, so the earlier counts.
fn oldest_start(kind: CursorKind) -> Option<String> {
    let zone = "(SELECT reset_val FROM pg_settings WHERE name = 'TimeZone')";
    let local =
        format!("least({OLDEST_START} AT TIME ZONE 'UTC', {OLDEST_START} AT TIME ZONE {zone})");
    match kind {
        CursorKind::Int64 => None,
        CursorKind::Date => Some(format!("{local}::date")),
        CursorKind::Timestamp => Some(local),
        CursorKind::Timestamptz => Some(OLDEST_START.to_owned()),
    }
}

/// The text of a value's [number](crate::spec::CursorValue::number).
fn as_number(kind: CursorKind, value: &str) -> String {
    match kind {
        CursorKind::Int64 => format!("{value}::bigint::text"),
        CursorKind::Date => format!("({value} - date '1970-01-01')::text"),
        CursorKind::Timestamp | CursorKind::Timestamptz => {
            format!("(extract(epoch FROM {value}) * 1000000)::bigint::text")
        }
    }
}
