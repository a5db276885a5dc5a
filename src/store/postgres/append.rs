//! A group of appends as one prepared statement, which commits by itself in one round trip.
//!
//! A group's ordinary transaction notes what it has verified of the table, with a stamp of the
//! catalogue's rows. The statement writes only while the stamp holds. Whatever else stops it, the
//! group takes the ordinary way, which finds the cause.

use std::{
    collections::HashMap,
    sync::{
        Arc, Mutex, MutexGuard, PoisonError,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use chrono::{TimeDelta, Utc};
use tokio_postgres::types::{ToSql, Type};
use tokio_util::sync::CancellationToken;

use super::{
    arrays::{self, ColumnArray},
    direct::DirectConnection,
    encode,
    locks::lock_id,
    pool::ConnectionPool,
};
use crate::{
    error::{Error, ErrorKind, Result},
    schema::TableName,
    store::{
        Encoded, GroupMember, PendingRows, TableWrite,
        group::assumed_marks,
        sql::{
            AtOnce, ExpiryNote, GroupRecords, KeyRow, Session, ddl,
            ledger::{BATCHES, CONTENTS, KEYS, RECEIPTS, qualified},
        },
        text_at, unless_stalled,
    },
};

/// The stamp does not cover the ledger's version, the search path or a table's partitions, so the
/// ordinary way verifies them this often.
const TRUSTED_FOR: Duration = Duration::from_secs(10);

/// Every change to a table's columns, rules, triggers or persistence rewrites one of these rows.
const STAMP: &str = "c.xmin::text || ARRAY(SELECT xmin FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0)::text";
/// A plan with a key relies on its unique index too.
const INDEX_STAMP: &str = " || ARRAY(SELECT xmin FROM pg_index WHERE indrelid = c.oid)::text";

/// A table's write, as a transaction has verified it.
struct VerifiedAppend {
    write: TableWrite,
    at: Instant,
    stamp: String,
    /// The statement, without and with new marks to store.
    sql: [String; 2],
    /// The array type of each column.
    arrays: Vec<Type>,
}

#[derive(Default)]
pub(super) struct Appender {
    verified: Mutex<HashMap<TableName, Arc<VerifiedAppend>>>,
    idle: Mutex<Vec<DirectConnection>>,
    is_behind_pooler: AtomicBool,
}

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn stamp_of(write: &TableWrite) -> String {
    let indexes = if write.key.is_empty() {
        ""
    } else {
        INDEX_STAMP
    };
    format!("{STAMP}{indexes}")
}

/// The types of the parameters that come before the columns.
const FIRST_TYPES: [Type; 17] = [
    Type::TEXT,
    Type::TEXT,
    Type::TEXT,
    Type::TEXT_ARRAY,
    Type::BOOL_ARRAY,
    Type::TEXT_ARRAY,
    Type::TEXT_ARRAY,
    Type::TEXT_ARRAY,
    Type::TEXT_ARRAY,
    Type::TEXT_ARRAY,
    Type::TEXT,
    Type::TEXT_ARRAY,
    Type::TEXT_ARRAY,
    Type::TEXT,
    Type::TEXT_ARRAY,
    Type::TEXT_ARRAY,
    Type::INT8,
];

/// It gives a row only if it has stored the group. A trigger that discards a row makes it divide by
/// zero. The comment keeps apart statements that differ only in their parameters' types.
fn statement(
    write: &TableWrite,
    ledger: Option<&str>,
    arrays: &[Type],
    adds_marks: bool,
) -> String {
    let [keys, receipts, batches, contents] =
        [KEYS, RECEIPTS, BATCHES, CONTENTS].map(|table| qualified(ledger, table));
    let stamp = stamp_of(write);
    let turn = if write.is_exclusive() {
        format!(
            "pg_advisory_xact_lock({})",
            lock_id(&write.name.to_string())
        )
    } else {
        String::new()
    };
    let marks = if adds_marks {
        format!(
            "marks AS (INSERT INTO {contents} SELECT $3, unnest($15), unnest($16) FROM go ON CONFLICT DO NOTHING),"
        )
    } else {
        String::new()
    };
    let table = ddl::table(&write.name);
    let columns = ddl::columns(write.columns.iter().map(|column| &column.name));
    let values = (1..=arrays.len()).map(|at| format!("unnest(${})", FIRST_TYPES.len() + at));
    let values = Vec::from_iter(values).join(", ");
    let types = Vec::from_iter(arrays.iter().map(Type::oid));
    format!(
        "WITH go AS MATERIALIZED (SELECT {turn} FROM pg_class c WHERE c.oid = to_regclass($1) AND {stamp} = $2
           AND $5 = ARRAY(SELECT EXISTS (SELECT FROM {contents} WHERE table_name = $3 AND content = mark OFFSET 0) FROM unnest($4) mark)),
         keys AS (INSERT INTO {keys} SELECT $3, unnest($6), 0, unnest($7), unnest($8), unnest($9) FROM go),
         receipts AS (INSERT INTO {receipts} SELECT unnest($10), 0, $11, unnest($12) FROM go),
         notes AS (INSERT INTO {batches} SELECT '', unnest($13), $14 FROM go), {marks}
         added AS (INSERT INTO {table} ({columns}) OVERRIDING SYSTEM VALUE SELECT {values} FROM go RETURNING 1)
         SELECT 1 / ((SELECT count(*) FROM added) = $17)::int FROM go /* {types:?} */"
    )
}

struct GroupRows {
    columns: Vec<ColumnArray>,
    count: i64,
}

/// The members' rows, if all are whole and for `write`.
fn rows_of(members: &[GroupMember], write: &TableWrite) -> Result<Option<GroupRows>> {
    let mut columns = vec![ColumnArray::default(); write.columns.len()];
    let mut count = 0;
    for member in members {
        if member.plan.advance.is_some() || member.plan.tables != std::slice::from_ref(write) {
            return Ok(None);
        }
        for pending in &member.writes {
            let PendingRows::Whole(Encoded::Bytes { body, rows }) = &pending.rows else {
                return Ok(None);
            };
            arrays::add_rows(&mut columns, body)?;
            count += *rows as i64;
        }
    }
    Ok(Some(GroupRows { columns, count }))
}

impl Appender {
    /// Notes that a transaction, which holds the table's lock, has found it as `write` expects.
    pub async fn note(&self, session: &mut dyn Session, write: &TableWrite) -> Result<()> {
        let is_plain = !write.apply.merges()
            && !write.columns.is_empty()
            && !encode::is_text(&write.columns)
            && write.columns.iter().all(|column| column.sequence.is_none());
        if !is_plain || self.is_behind_pooler.load(Relaxed) {
            return Ok(());
        }
        // Rules and row security treat `INSERT` otherwise than `COPY`.
        let sql = format!(
            "SELECT attname::text, typarray::text, {} FROM pg_class c
             JOIN pg_attribute ON attrelid = c.oid JOIN pg_type t ON t.oid = atttypid
             WHERE c.oid = to_regclass($1) AND relkind IN ('r', 'p') AND relpersistence = 'p'
               AND NOT relhasrules AND NOT relrowsecurity AND attnum > 0",
            stamp_of(write)
        );
        let stored = session.query(&sql, &[&ddl::table(&write.name)]).await?;
        let arrays = write.columns.iter().map(|column| {
            let row = stored.iter().find(|row| text_at(row, 0) == column.name)?;
            Type::from_oid(text_at(row, 1).parse().ok()?)
        });
        let Some(arrays) = arrays.collect::<Option<Vec<_>>>() else {
            return Ok(());
        };
        let ledger = session.ledger_schema();
        let append = VerifiedAppend {
            write: write.clone(),
            at: Instant::now(),
            stamp: text_at(&stored[0], 2).to_owned(),
            sql: [false, true].map(|adds_marks| statement(write, ledger, &arrays, adds_marks)),
            arrays,
        };
        let mut verified = locked(&self.verified);
        verified.retain(|_, append| append.at.elapsed() < TRUSTED_FOR);
        verified.insert(write.name.clone(), Arc::new(append));
        Ok(())
    }

    async fn connection(&self, pool: &ConnectionPool) -> Result<Option<DirectConnection>> {
        let kept = {
            let mut idle = locked(&self.idle);
            idle.retain(DirectConnection::is_usable);
            idle.pop()
        };
        if kept.is_some() || self.is_behind_pooler.load(Relaxed) {
            return Ok(kept);
        }
        let opened = DirectConnection::open(pool).await?;
        self.is_behind_pooler.store(opened.is_none(), Relaxed);
        Ok(opened)
    }

    /// As [`Driver::commit_at_once`](crate::store::sql::Driver::commit_at_once).
    pub async fn commit(
        &self,
        pool: &ConnectionPool,
        members: &mut [GroupMember],
        stop: &CancellationToken,
    ) -> Result<AtOnce> {
        let table = &members[0].plan.tables[0].name;
        let append = locked(&self.verified).get(table).cloned();
        let Some(append) = append.filter(|append| append.at.elapsed() < TRUSTED_FOR) else {
            return Ok(AtOnce::NotStored);
        };
        let Some(rows) = rows_of(members, &append.write)? else {
            return Ok(AtOnce::NotStored);
        };
        let connected = stop.run_until_cancelled(self.connection(pool)).await;
        let Some(mut connection) = connected.ok_or_else(Error::cancelled)?.ok().flatten() else {
            return Ok(AtOnce::NotStored);
        };

        let outcome = append.run(&mut connection, members, rows, stop).await?;
        if !matches!(outcome, AtOnce::Unanswered { .. }) && !stop.is_cancelled() {
            locked(&self.idle).push(connection);
        }
        Ok(outcome)
    }
}

impl VerifiedAppend {
    async fn run(
        &self,
        direct: &mut DirectConnection,
        members: &mut [GroupMember],
        rows: GroupRows,
        stop: &CancellationToken,
    ) -> Result<AtOnce> {
        let now = Utc::now();
        let mut records = GroupRecords::of(members, now)?;
        // The statement always adds a note, by which it can be barred if its answer is lost.
        if records.notes.is_empty() {
            let first = &members[0].commit.receipt;
            let due = now + TimeDelta::hours(1);
            records.notes.push(ExpiryNote::new(due, first));
        }
        let keys = KeyRow::all(members);
        let assumed = assumed_marks(members);
        let mut new_marks = Vec::new();
        let mut marking_jobs = Vec::new();
        for member in members.iter() {
            for mark in member
                .commit
                .provenance
                .values()
                .flat_map(|from| &from.contents)
            {
                new_marks.push(mark);
                marking_jobs.push(member.job());
            }
        }
        let first: [&(dyn ToSql + Sync); FIRST_TYPES.len()] = [
            &ddl::table(&self.write.name),
            &self.stamp,
            &self.write.name.to_string(),
            &Vec::from_iter(assumed.iter().map(|assumed| &assumed.mark)),
            &Vec::from_iter(assumed.iter().map(|assumed| assumed.is_stored)),
            &Vec::from_iter(keys.iter().map(|row| row.key)),
            &Vec::from_iter(keys.iter().map(|row| row.job)),
            &Vec::from_iter(keys.iter().map(|row| &row.mode)),
            &Vec::from_iter(keys.iter().map(|row| row.fingerprint)),
            &Vec::from_iter(members.iter().map(GroupMember::job)),
            &records.time,
            &records.receipts,
            &Vec::from_iter(records.notes.iter().map(|note| &note.due)),
            &records.notes[0].commit,
            &new_marks,
            &marking_jobs,
            &rows.count,
        ];
        let mut parameters = first.to_vec();
        parameters.extend(
            rows.columns
                .iter()
                .map(|column| column as &(dyn ToSql + Sync)),
        );
        let types = [&FIRST_TYPES[..], &self.arrays].concat();
        let sql = &self.sql[usize::from(!new_marks.is_empty())];
        let Some(Ok(statement)) = stop.run_until_cancelled(direct.prepared(sql, &types)).await
        else {
            return Ok(AtOnce::NotStored);
        };

        let mut is_stored = false;
        let execute = async {
            let client = &direct.connection.client;
            is_stored = !client.query(&statement, &parameters).await?.is_empty();
            Ok::<_, Error>(())
        };
        let answer = unless_stalled(stop, direct.watch.over_commit(execute)).await;
        Ok(match answer.unwrap_or_else(|| Err(Error::cancelled())) {
            Ok(()) if is_stored => AtOnce::Committed,
            Err(cause)
                if matches!(
                    cause.kind(),
                    ErrorKind::StoreUnavailable | ErrorKind::Cancelled
                ) =>
            {
                let bar = records.notes[0].clone();
                AtOnce::Unanswered { cause, bar }
            }
            _ => AtOnce::NotStored,
        })
    }
}
