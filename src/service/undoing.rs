//! Taking an append back for a caller.

use std::sync::Arc;

use uuid::Uuid;

use super::{accounting::ended, replica::Replica, request::Requester};
use crate::{
    error::Result,
    ledger::{JobKind, JobRecord},
    schema::TableName,
};

impl Replica {
    /// Gives the record of the new job.
    pub async fn undo(
        self: &Arc<Self>,
        requester: &Requester,
        undone: &JobRecord,
    ) -> Result<JobRecord> {
        self.check_serving(requester)?;
        for table in undone.tables() {
            requester.tables.check(&TableName::parse(table)?)?;
        }
        let first = undone.tables().next().map_or("", String::as_str);
        let permit = self.run_permit(requester, &undone.store, first).await?;
        let mut record = requester.new_job(Uuid::now_v7(), JobKind::Started, &[]);
        record.store.clone_from(&undone.store);
        record.origin.targets.clone_from(&undone.origin.targets);
        let (replica, job) = (self.clone(), undone.id.to_string());
        // In a task of its own, since a commit that is cut short has no known outcome.
        let undoing = self.tasks.spawn(async move {
            let _permit = permit;
            let engine = &replica.store(&record.store)?.engine;
            let caller = record.origin.caller.as_deref();
            let report = engine.undo_as(&job, record.id, caller).await?;
            tracing::info!(id = %record.id, store = record.store, caller, undone = job, "a job was undone");
            let record = ended(record, Ok(&report));
            replica.backlog.add(record.clone());
            Ok(record)
        });
        undoing.await?
    }
}
