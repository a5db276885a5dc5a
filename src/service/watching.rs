//! Finding, watching and cancelling a job, whichever replica runs it.

use std::time::Duration;

use uuid::Uuid;

use super::{
    replica::{Replica, replica_stopping},
    request::Requester,
};
use crate::{
    error::{Result, fail},
    ledger::{JobFilter, JobKind, JobRecord},
    retry::Backoff,
};

/// However many other jobs end meanwhile, a watcher asks the ledger no more often than this.
const SHORTEST_POLL: Duration = Duration::from_millis(20);

impl Replica {
    /// The job as the ledger has it, or else as its receipt does.
    pub async fn job(&self, requester: &Requester, id: &str) -> Result<Option<JobRecord>> {
        let Ok(id) = id.parse() else { return Ok(None) };
        self.backlog.flush(&self.ledger).await?;
        if let Some(record) = self.current(id).await? {
            return Ok(Some(record));
        }
        // A store that cannot be asked matters only if no other store has the receipt.
        let mut failure = None;
        for store in self.store_names() {
            match self.job_of_receipt(requester, store, id).await {
                Ok(Some(record)) => return Ok(Some(record)),
                Ok(None) => {}
                Err(cause) => failure = Some(cause),
            }
        }
        failure.map_or(Ok(None), Err)
    }

    /// The newest first.
    pub async fn jobs(&self, filter: &JobFilter<'_>, limit: usize) -> Result<Vec<JobRecord>> {
        self.backlog.flush(&self.ledger).await?;
        let mut jobs = self.ledger.list(filter, limit).await?;
        self.add_activities(&mut jobs).await;
        Ok(jobs)
    }

    async fn current(&self, id: Uuid) -> Result<Option<JobRecord>> {
        let mut job = self.ledger.get(id).await?;
        self.add_activities(job.as_mut_slice()).await;
        Ok(job)
    }

    async fn job_of_receipt(
        &self,
        requester: &Requester,
        store: &str,
        id: Uuid,
    ) -> Result<Option<JobRecord>> {
        let _permit = self.run_permit(requester, store, "").await?;
        let receipt = self.store(store)?.engine.receipt(&id.to_string()).await?;
        let Some(receipt) = receipt.filter(|receipt| receipt.resume_after.is_none()) else {
            return Ok(None);
        };
        let mut record = JobRecord::of_report(store, receipt.report);
        record.created = receipt.committed_at;
        record.updated = receipt.committed_at;
        if self.guards.load().of_tokens.contains_key(&receipt.user) {
            record.origin.caller = Some(receipt.user);
        }
        Ok(Some(record))
    }

    /// The job once it differs from `seen`.
    pub async fn changed(&self, seen: &JobRecord) -> Result<JobRecord> {
        let mut backoff = Backoff::for_request();
        loop {
            let job_ended = self.job_ended.notified();
            let Some(now) = self.current(seen.id).await? else {
                fail!(NotFound, "job {} has ended and was pruned", seen.id)
            };
            if now != *seen {
                return Ok(now);
            }
            if self.stopping.is_cancelled() && !self.running().contains_key(&seen.id) {
                return Err(replica_stopping());
            }
            tokio::time::sleep(SHORTEST_POLL).await;
            tokio::time::timeout(backoff.next_pause(), job_ended)
                .await
                .ok();
        }
    }

    /// A job that runs on another replica stops when that replica next renews its leases.
    pub async fn cancel(&self, job: JobRecord) -> Result<JobRecord> {
        if job.state.has_ended() {
            return Ok(job);
        }
        if job.origin.kind == Some(JobKind::Shared) {
            return self.abort(job).await;
        }
        let marked = self.ledger.request_cancel(job.id).await?;
        if let Some(running) = self.running().get(&job.id) {
            running.lease.cancel();
        }
        match marked {
            Some(marked) => Ok(marked),
            None => Ok(self.ledger.get(job.id).await?.unwrap_or(job)),
        }
    }
}
