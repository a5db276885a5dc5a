//! What stores do alike that have no transactions, and commit one table at a time by
//! compare-and-set.
//!
//! Such a store takes no locks, so a plan is checked when it begins, and again at each try to
//! commit. The store turns each [`TableTask`] into a [`TableLoad`], which commits its rows with a
//! [`CommitRecord`]. A [`group`] is one load with a record for each member.

mod group;
mod lately;
mod load;
mod migrate;
mod record;
mod task;
mod transaction;

pub(super) use group::{claimed_keys, commit_group};
pub(super) use lately::{Lately, SweepSchedule};
pub(super) use load::{TableLoad, TableStore};
pub(super) use migrate::migrate;
pub(super) use record::{CommitRecord, FORMAT, check_format, latest};
pub(super) use task::TableTask;
#[cfg(feature = "delta")]
pub(super) use transaction::merging_abilities;
pub(super) use transaction::{abilities, begin};
