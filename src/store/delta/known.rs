//! What a process remembers of a busy table's log, so that its next commit reads only the entries
//! that have come since.

use std::{collections::HashMap, sync::Arc};

use deltalake_core::kernel::Metadata;
use serde::{Deserialize, de::IgnoredAny};
use serde_json::Value;

/// Starts the name of each of weirgate's `txn`s.
pub(super) const PREFIX: &str = "weirgate-";
/// Each version copies the later `txn`s, so they are few.
const MOST_LATER: usize = 4096;

/// The version of each application.
pub(super) type TxnVersions = HashMap<String, i64>;

/// What only a `metaData` or a `protocol` action changes.
pub(super) struct TableDefinition {
    pub metadata: Metadata,
    pub schema: Value,
    pub protocol: Value,
}

/// All of one version but its files.
#[derive(Clone)]
pub(super) struct KnownVersion {
    pub version: u64,
    /// Of the version's log entry. It tells the table from a later one in the same folder.
    pub entry_hash: blake3::Hash,
    pub definition: Arc<TableDefinition>,
    pub earlier: Arc<TxnVersions>,
    pub later: TxnVersions,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct LogLine {
    txn: Option<TxnAction>,
    meta_data: Option<IgnoredAny>,
    protocol: Option<IgnoredAny>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct TxnAction {
    app_id: String,
    version: i64,
}

impl KnownVersion {
    pub fn version_of(&self, application: &str) -> Option<i64> {
        let later = self.later.get(application);
        later.or_else(|| self.earlier.get(application)).copied()
    }

    /// The next version. None if its entry changes the table's definition, or cannot be read.
    pub fn followed_by(mut self, entry: &[u8]) -> Option<Self> {
        for line in serde_json::Deserializer::from_slice(entry).into_iter::<LogLine>() {
            let line = line.ok()?;
            if line.meta_data.is_some() || line.protocol.is_some() {
                return None;
            }
            if let Some(txn) = line.txn.filter(|txn| txn.app_id.starts_with(PREFIX)) {
                self.later.insert(txn.app_id, txn.version);
            }
        }
        if self.later.len() > MOST_LATER {
            Arc::make_mut(&mut self.earlier).extend(std::mem::take(&mut self.later));
        }
        self.version += 1;
        self.entry_hash = blake3::hash(entry);
        Some(self)
    }
}
