//! One process of the service: a [`Replica`] admits work, runs jobs under leases, and takes over
//! the jobs of replicas that died.
//!
//! A replica keeps nothing that another would need. All such state is in the job ledger, the
//! staging area and the stores.

mod accounting;
mod admission;
mod backlog;
mod committing;
mod consumers;
mod expiring;
mod feed;
mod grouping;
mod lane;
mod lease;
mod meters;
mod presence;
mod pushing;
mod reading;
mod refusals;
mod replica;
mod request;
mod room;
mod running;
mod settings;
mod shared;
mod starting;
mod streams;
mod takeover;
mod traces;
mod undoing;
mod upkeep;
mod watching;

pub(crate) use consumers::CheckedConsumer;
pub(crate) use feed::{Feed, PUSHED_STREAM, SMALL_PUSH_BYTES};
pub(crate) use meters::{RATE_SAMPLES, SAMPLE_PERIOD};
pub(crate) use refusals::RefusalCause;
pub(crate) use replica::Replica;
pub(crate) use request::{DEFAULT_STORE, RequestedImport, Requester};
pub(crate) use settings::{ReplicaSettings, SourceGuards};
pub(crate) use streams::LogFeed;
