//! All that a job learns before it loads: evidence from the sources, the tables as they are, and
//! what is done already.
//!
//! An import and a dry run share it. It outlasts a plan, since a job may plan many times.

mod children;
mod history;
mod migrating;
mod once;
mod planning;

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use super::{JobContext, Load, Query, pass, plan::Migrated, source::Extent};
use crate::{
    error::Result,
    infer::Profile,
    phrase::Phrase,
    schema::TableName,
    spec::{Receipt, Report},
    store::Store,
};

/// How much of what the types depend on the evidence covers.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Certainty {
    /// Only the first chunks.
    Guessed,
    /// All of it, but loading keeps no values that a message could quote.
    SeenWhileLoading,
    Surveyed,
}

pub(super) struct Preflight {
    pub job: JobContext,
    /// None where rows go to the caller with no regard for a store.
    pub store: Option<Arc<dyn Store>>,
    /// The entries that are still to be done.
    pub loads: Vec<Load>,
    pub queries: Vec<Query>,
    /// The evidence of each load.
    pub profiles: Vec<Profile>,
    pub certainty: Certainty,
    /// The last commit of an earlier run that did not finish.
    pub resumes: Option<Receipt>,
    /// By a table's name in reports.
    pub migrated: HashMap<String, Migrated>,
    /// The tables that this job has created or cleared already, and to which it now only adds.
    pub begun: HashSet<TableName>,
    /// The tables that have committed their entry's key, while its other tables have not.
    pub committed_tables: HashSet<TableName>,
    /// The reports of the entries that were done before this job, last entry first.
    earlier_reports: Vec<Report>,
    pub notices: Vec<Phrase>,
}

impl Preflight {
    pub fn new(
        job: JobContext,
        store: Option<Arc<dyn Store>>,
        loads: Vec<Load>,
        queries: Vec<Query>,
    ) -> Self {
        Self {
            job,
            store,
            loads,
            queries,
            profiles: Vec::new(),
            certainty: Certainty::Guessed,
            resumes: None,
            migrated: HashMap::new(),
            begun: HashSet::new(),
            committed_tables: HashSet::new(),
            earlier_reports: Vec::new(),
            notices: Vec::new(),
        }
    }

    pub async fn survey(&mut self, extent: Extent) -> Result<()> {
        let inferred = pass::survey(&self.job, &self.loads, extent).await?;
        self.profiles = inferred.profiles;
        self.certainty = if inferred.is_complete {
            Certainty::Surveyed
        } else {
            Certainty::Guessed
        };
        Ok(())
    }

    pub async fn spool_streams(&mut self) -> Result<()> {
        for load in &mut self.loads {
            load.spool(&self.job).await?;
        }
        Ok(())
    }

    pub fn put_notices_first(&self, report: &mut Report) {
        report
            .notices
            .splice(..0, self.job.options.spelling.of_all(&self.notices));
    }
}
