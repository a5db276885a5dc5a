//! Who asks the service for what. The server has checked both by the time that they get here.

use std::{
    hash::{BuildHasher, Hash},
    net::IpAddr,
    sync::LazyLock,
};

use serde_json::{Map, Value};
use uuid::Uuid;

use crate::{
    ledger::{JobKind, JobOrigin, JobRecord, JobState, Trace},
    phrase::Spelling,
    spec::{ImportSpec, TableScope},
};

pub(crate) const DEFAULT_STORE: &str = "default";

/// On whose behalf work is done.
#[derive(Clone, Default)]
pub(crate) struct Requester {
    /// The name of the caller's token.
    pub name: Option<String>,
    /// Tells callers with no token apart.
    pub address: Option<IpAddr>,
    /// Whether other tokens are configured, for whom places must be left.
    pub has_rivals: bool,
    pub tables: TableScope,
    pub trace: Option<Trace>,
    pub spelling: Spelling,
}

/// An import that the caller may ask for: a whole request, or one table of a shared import.
pub(crate) struct RequestedImport {
    pub spec: ImportSpec,
    /// The spec as it was sent.
    pub options: Map<String, Value>,
}

impl RequestedImport {
    pub fn store(&self) -> &str {
        self.spec.store.as_deref().unwrap_or(DEFAULT_STORE)
    }

    /// Empty if the table is named after a source.
    pub fn table(&self) -> &str {
        self.spec.table.as_deref().unwrap_or_default()
    }
}

/// Whom a place or memory counts against, as hashes.
#[derive(Clone)]
pub(super) struct Claimant {
    pub store: u64,
    pub table: u64,
    pub caller: u64,
    pub has_rivals: bool,
    name: Option<String>,
}

fn hash(party: impl Hash) -> u64 {
    static HASHER: LazyLock<foldhash::quality::RandomState> = LazyLock::new(Default::default);
    HASHER.hash_one(party)
}

impl Claimant {
    /// The name of the caller's token.
    pub fn name(&self) -> Option<&str> {
        self.name.as_deref()
    }
}

impl Requester {
    /// `table` is empty for work that names none.
    pub(super) fn claimant(&self, store: &str, table: &str) -> Claimant {
        Claimant {
            store: hash(store),
            table: hash((store, table)),
            caller: match &self.name {
                Some(name) => hash(name),
                None => hash(self.address),
            },
            has_rivals: self.has_rivals,
            name: self.name.clone(),
        }
    }

    pub(super) fn claimant_of(&self, import: &RequestedImport) -> Claimant {
        let first_source = import.spec.sources.first();
        let table = import.spec.table.as_ref().or(first_source);
        self.claimant(import.store(), table.map_or("", String::as_str))
    }

    /// The record of a new job. `imports` share one store.
    pub(super) fn new_job(
        &self,
        id: Uuid,
        kind: JobKind,
        imports: &[RequestedImport],
    ) -> JobRecord {
        let state = match kind {
            JobKind::Shared => JobState::Open,
            JobKind::Started | JobKind::Upload | JobKind::Push => JobState::Running,
        };
        let origin = JobOrigin {
            kind: Some(kind),
            caller: self.name.clone(),
            targets: imports
                .iter()
                .filter_map(|import| import.spec.table.clone())
                .collect(),
            trace: self.trace.clone(),
            spelling: self.spelling,
        };
        let store = imports
            .first()
            .map_or(DEFAULT_STORE, RequestedImport::store);
        JobRecord::new(id, store, state, origin)
    }

    /// The requester of a job in the ledger, who may have called another replica.
    pub(super) fn of_job(record: &JobRecord, tables: TableScope) -> Self {
        Self {
            name: record.origin.caller.clone(),
            tables,
            trace: record.origin.trace.clone(),
            spelling: record.origin.spelling,
            ..Self::default()
        }
    }
}
