//! Sets in a SQL store. Each table's rows fill one temporary table (`staging`), and a few statements
//! join that to the table: `removal` takes out what the set lacks, and `write` puts in what differs.
//! A `rehearsal` runs the same conditions as queries.

mod history;
mod making_way;
mod rehearsal;
mod removal;
mod staging;
mod write;

pub(super) use self::{rehearsal::SqlRehearsal, staging::StagedSets};
