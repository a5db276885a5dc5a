//! From values to verdicts. Pure functions.
//!
//! [`Evidence`] sums up a column's values, and merges in any grouping to the same result. That is
//! why a verdict does not depend on chunk size or thread count. A [`Profile`] holds the evidence of
//! every column of an import.

mod column;
mod convention;
mod evidence;
mod outline;
mod profile;
mod rules;
mod tally;
mod verdict;

pub(crate) use column::ColumnProfile;
pub(crate) use convention::Conventions;
pub(crate) use evidence::{Evidence, Seen};
pub(crate) use outline::Outline;
pub(crate) use profile::{
    ColumnIndex, Observed, ObservedColumn, ObservedTable, Profile, TableProfile,
};
pub(crate) use rules::{NullWords, Presence, Rules};
pub(crate) use tally::PlainTally;
pub(crate) use verdict::Choice;
