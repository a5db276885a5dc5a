//! A data file that a version of a table has, and what the log says of its rows.

use std::collections::HashMap;

use object_store::path::Path;
use serde::Deserialize;
use serde_json::{Map, Value};

pub(super) type PartitionValues = HashMap<String, Option<String>>;

/// What an `add` action says of a file's rows.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct FileFacts {
    pub partition_values: PartitionValues,
    pub stats: Option<String>,
}

/// Any of these may be missing, and then nothing is known.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct FileStatistics {
    pub num_records: Option<u64>,
    pub min_values: Map<String, Value>,
    pub max_values: Map<String, Value>,
    null_count: Map<String, Value>,
}

pub(super) struct LiveFile {
    pub path: Path,
    pub size: u64,
    pub modified: i64,
    pub facts: FileFacts,
    /// How many rows a deletion vector hides, if the file has one.
    pub hidden_rows: Option<u64>,
    /// The action that removes the file.
    pub removal: Value,
}

impl FileFacts {
    pub fn statistics(&self) -> FileStatistics {
        let parsed = self.stats.as_deref().map(serde_json::from_str);
        parsed.and_then(Result::ok).unwrap_or_default()
    }

    /// None unless the column is a partition. Delta reads an empty value as null.
    pub fn partition_value(&self, column: &str) -> Option<Option<&str>> {
        let value = self.partition_values.get(column)?.as_deref();
        Some(value.filter(|value| !value.is_empty()))
    }
}

impl FileStatistics {
    pub fn nulls(&self, column: &str) -> Option<u64> {
        self.null_count.get(column)?.as_u64()
    }

    /// Whether the column holds anything but nulls.
    pub fn has_values(&self, column: &str) -> Option<bool> {
        Some(self.nulls(column)? < self.num_records?)
    }
}
