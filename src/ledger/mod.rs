//! The job ledger, which replicas share.
//!
//! Every change is one statement that names the state it expects, and every time is the database's
//! own. So replicas need no lock and no common clock.

mod database;
mod id_prefix;
mod jobs;
mod presence;
mod record;
mod rows;

pub(crate) use id_prefix::IdPrefix;
pub(crate) use jobs::{JobFilter, JobLedger, LeaseStatus, Renewal};
pub(crate) use presence::{
    ConsumerListing, LaneStatus, ReplicaPresence, ResumeOrder, StreamStatus, TableRate,
};
pub(crate) use record::{
    JobActivity, JobDefinition, JobKind, JobOrigin, JobOutcome, JobProgress, JobRecord, JobState,
    StagedPart, Trace, without_values,
};
