//! What all transactional SQL stores do alike. A store of this kind only supplies a [`Driver`] and
//! its [`Session`].
//!
//! An import is a `transaction`, which takes its locks in `begin` and writes its receipt in
//! `finish`. Between them, rows reach a table by the statements of [`dml`], which [`apply`] runs
//! on each batch, and `sets` on all of a table's rows. weirgate's own tables are laid out in
//! [`ledger`], and are read and written in `records` and `checkpoints`.

mod alter;
pub(super) mod apply;
mod begin;
pub(super) mod blueprint;
mod catalog;
mod changes;
mod checkpoints;
pub(super) mod ddl;
pub(super) mod dml;
mod driver;
mod expiry;
mod expiry_note;
mod files;
mod finish;
mod graph;
mod group;
mod group_records;
mod keys;
pub(super) mod ledger;
mod queries;
mod records;
mod reshape;
mod session;
mod sets;
mod statement;
mod store;
pub(super) mod tie_queries;
mod ties;
mod times;
mod transaction;
mod undo;
mod wanted;

pub(crate) use self::session::{TextRow, text_at};
pub(super) use self::{
    driver::{AccessMode, AtOnce, Driver, IdentifiedBy},
    expiry_note::ExpiryNote,
    group_records::{GroupRecords, KeyRow},
    session::{DependentView, Identity, Lock, Session},
    statement::{BatchLayout, RowStatement},
    store::{SqlLevel, SqlStore},
    times::TimeSyntax,
};
