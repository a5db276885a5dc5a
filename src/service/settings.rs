//! What a replica is told, with every default filled in.

use std::{collections::HashMap, time::Duration};

use crate::{source::SourceGuard, spec::Size};

pub(crate) struct ReplicaSettings {
    pub ledger: String,
    pub staging: String,
    /// The budget for rows.
    pub memory: Size,
    /// The budget for small pushes, which wait in memory.
    pub small_push_memory: usize,
    pub threads: usize,
    pub max_imports: usize,
    pub max_waiting: usize,
    pub queue_timeout: Duration,
    pub lease: Duration,
    /// How long a shared import stays open after its last part.
    pub open_for: Duration,
    pub keep_jobs: Duration,
    pub grace_period: Duration,
    /// The most that one batch of a spooled or staged stream may take.
    pub max_batch: Size,
    pub otlp_endpoint: Option<String>,
}

/// What callers may name as sources. It changes with the tokens.
pub(crate) struct SourceGuards {
    /// For a caller with no token, or with one that is no longer configured.
    pub default: SourceGuard,
    /// By a token's name.
    pub of_tokens: HashMap<String, SourceGuard>,
}
