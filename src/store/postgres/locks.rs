//! The ids of advisory locks. Other releases that work in the same database must derive the same
//! ids.

pub(crate) fn lock_id(name: &str) -> i64 {
    let hash = blake3::hash(format!("weirgate {name}").as_bytes());
    let first = hash.as_bytes().first_chunk();
    first.map_or(0, |bytes| i64::from_le_bytes(*bytes) & i64::MAX)
}

/// The lock that all of a job's sessions share, and by which they can be found.
pub(super) fn job_lock(job: &str) -> i64 {
    lock_id(&format!("job {job}"))
}

/// A statement that ends the sessions which work for a job.
pub(in crate::store) fn eviction(job: &str) -> String {
    format!(
        "SELECT count(pg_terminate_backend(pid)) FROM pg_locks WHERE locktype = 'advisory' AND mode = 'ShareLock' AND objsubid = 1
         AND (classid::bigint << 32 | objid::bigint) = {} AND database = (SELECT oid FROM pg_database WHERE datname = current_database())",
        job_lock(job)
    )
}
