//! From what the user asked, what the values showed and what the store has, to what will be done.
//! No I/O.
//!
//! [`plan`] takes an [`Intent`], a profile and a [`Snapshot`], and gives a [`Layout`] for each
//! table. `table` lists the steps for one table, and each step has a file of its own.
//!
//! Planning is cheap and pure, so the inference actor checks its guess by planning again and
//! comparing.

mod columns;
mod conventions;
mod copies;
mod declarations;
mod definition;
mod entry;
mod flow;
mod intent;
mod keys;
mod layout;
mod naming;
mod notice;
mod options;
mod origins;
mod parts;
mod reading;
mod sets;
mod snapshot;
mod sparse;
mod state;
mod table;
mod target;
#[cfg(test)]
mod tests;
mod value_notices;
mod widening;
mod write;

pub(crate) use entry::{check_cascades, plan};
pub(crate) use intent::Intent;
pub(crate) use layout::{ColumnSource, ForeignCheck, InputColumn, Layout};
pub(crate) use notice::NoticeKind;
pub(crate) use parts::{BadRowOptions, WriteOptions, by_name};
pub(crate) use snapshot::{Remembered, Snapshot, changed};
