//! What a caller's token reaches: stores, tables, sources, and other callers' jobs.

use serde::Deserialize;

use super::limits::CallPermit;
use crate::{
    error::{Result, fail},
    ledger::{JobRecord, without_values},
    schema::TableName,
    service::Requester,
    spec::{NAMED_STORE, address},
};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Right {
    Read,
    Write,
    /// A part of `Write`: adding rows, and the tables and columns that they need.
    Append,
}

/// In the extensions of every request that was let in. The default caller may do everything, and a
/// list that is `None` limits nothing.
#[derive(Clone, Default)]
pub(super) struct Caller {
    pub requester: Requester,
    pub stores: Option<Vec<String>>,
    pub rights: Option<Vec<Right>>,
    /// The stores among the token's `sources`.
    pub source_stores: Option<Vec<String>>,
    /// Whether anything narrows the token.
    pub is_limited: bool,
    /// Of the secret that the caller gave.
    pub secret_hash: Option<blake3::Hash>,
    pub _permit: CallPermit,
}

impl Caller {
    pub fn has_store(&self, store: &str) -> bool {
        self.stores
            .as_ref()
            .is_none_or(|stores| stores.iter().any(|name| name == store))
    }

    fn has_right(&self, right: Right) -> bool {
        self.rights.as_ref().is_none_or(|rights| {
            rights.contains(&right) || (right == Right::Append && rights.contains(&Right::Write))
        })
    }

    fn has_table(&self, table: &str) -> bool {
        TableName::parse(table).is_ok_and(|table| self.requester.tables.holds(&table))
    }

    /// With no `right`, either will do.
    pub fn check(&self, store: &str, right: Option<Right>) -> Result<()> {
        if !self.has_store(store) {
            fail!(
                Denied,
                "the store {:?} is outside this token's scope; name another, or ask the server's \
                 operator",
                address::masked(store)
            );
        }
        match right.filter(|right| !self.has_right(*right)) {
            Some(Right::Read) => {
                fail!(Denied, "this token may not read; ask the server's operator")
            }
            Some(Right::Write) if self.has_right(Right::Append) => fail!(
                Denied,
                "this token may only append rows; ask the server's operator"
            ),
            Some(Right::Write | Right::Append) => fail!(
                Denied,
                "this token may not write; ask the server's operator"
            ),
            None => Ok(()),
        }
    }

    /// A token that may only append may still feed, commit and cancel the jobs that it began.
    pub fn check_job(&self, job: &JobRecord, right: Option<Right>) -> Result<()> {
        let is_own_write = right == Some(Right::Write) && self.began(job);
        self.check(
            &job.store,
            if is_own_write {
                Some(Right::Append)
            } else {
                right
            },
        )
    }

    /// A token with no `sources` of its own may copy what it could also read.
    pub fn check_source_store(&self, store: &str) -> Result<()> {
        let Some(stores) = &self.source_stores else {
            return self.check(store, Some(Right::Read));
        };
        if !stores.iter().any(|name| name == store) {
            fail!(
                Denied,
                "{NAMED_STORE}{} is not among this token's `sources`; ask the server's operator",
                address::masked(store)
            );
        }
        Ok(())
    }

    pub fn may_read(&self, store: &str) -> bool {
        self.has_store(store) && self.has_right(Right::Read)
    }

    fn began(&self, job: &JobRecord) -> bool {
        self.requester.name.is_some() && self.requester.name == job.origin.caller
    }

    /// A job that the caller sees, without what the caller may not learn from another's job.
    pub fn shown(&self, mut job: JobRecord) -> JobRecord {
        if !self.is_limited || self.began(&job) {
            return job;
        }
        let Some(outcome) = &mut job.outcome else {
            return job;
        };
        if self.may_read(&job.store) {
            // A raw row may hold columns that no table gets.
            for row in &mut outcome.report.bad_rows {
                row.raw.clear();
            }
        } else {
            outcome.report = without_values(&outcome.report);
        }
        job
    }

    /// A caller sees its own jobs, and those whose tables are all within its scope.
    pub fn sees(&self, job: &JobRecord) -> bool {
        if !self.has_store(&job.store) {
            return false;
        }
        if self.began(job) || self.requester.tables.is_everything() {
            return true;
        }
        job.tables().next().is_some() && job.tables().all(|table| self.has_table(table))
    }

    /// The `table` of a consumer that writes several has a `*`.
    pub fn sees_consumer(&self, store: &str, table: &str) -> bool {
        if table.contains('*') {
            return self.has_store(store) && self.requester.tables.holds_all(table);
        }
        self.sees_table(store, table)
    }

    pub fn sees_table(&self, store: &str, table: &str) -> bool {
        self.has_store(store) && self.has_table(table)
    }
}
