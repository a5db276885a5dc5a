//! The actions of one log entry: the receipt, the schema change, weirgate's `txn`s and the files.

use std::sync::Arc;

use bytes::Bytes;
use chrono::Utc;
use deltalake_core::kernel::{Action, Add};
use serde_json::{Value, json};

use super::{
    key_index::KeyIndex,
    known::TxnVersions,
    ledger::{
        self, CLEARED, CREATED, GROUP_RECORDS, HISTORY_KEY, KEY_INDEX, KEY_INDEX_UNTIL, LASTING,
        MIGRATION, RECORD, application,
    },
    protocol::{CLUSTERING, FeatureUsage, TableProtocol},
    replacement::Replacement,
    table::TableVersion,
    types,
};
use crate::{
    blocking,
    error::{Result, fail},
    phrase::option,
    schema::Change,
    store::{
        Advance,
        by_table::{CommitRecord, TableTask},
        loaded::LoadedFile,
        migrations::Applied,
    },
};

/// What a load commits. Its methods take the table as it is before, or none for a new table.
pub(super) struct NewVersion {
    pub task: TableTask,
    /// One, or one for each member of a group.
    pub records: Vec<CommitRecord>,
    pub advances: Vec<Arc<Advance>>,
    pub added: Vec<Add>,
    /// Some if the added files take the place of some stored ones.
    pub replacement: Option<Replacement>,
    /// The `txn`s that an undo sets back.
    pub restored: TxnVersions,
}

impl NewVersion {
    fn migration(&self) -> Option<&Applied> {
        self.records.first()?.migration.as_ref()
    }

    /// One action a line. `keys` is the index that has this version's keys that expire.
    pub async fn log_entry(
        self: Arc<Self>,
        table: Option<Arc<TableVersion>>,
        version: u64,
        keys: Option<&KeyIndex>,
    ) -> Result<Bytes> {
        let before = table.as_deref();
        let mut actions = vec![json!({ "commitInfo": self.commit_info(before).await? })];
        let metadata = self.metadata(before)?;
        if let Some(protocol) = changed_protocol(before, metadata.as_ref()) {
            actions.push(json!({ "protocol": protocol }));
        }
        if let Some(metadata) = metadata {
            actions.push(json!({ "metaData": metadata }));
        }
        for (application, version) in self.transactions(before, version).await? {
            actions.push(ledger::action(&application, version));
        }
        if let Some(keys) = keys {
            actions.extend(keys.id().map(|id| ledger::action(KEY_INDEX, id)));
            actions.push(ledger::action(KEY_INDEX_UNTIL, keys.until()));
        }
        let cleared = match &table {
            Some(table) if self.task.replaces() => table.files(|_| true).await?,
            _ => Vec::new(),
        };
        // A table may have very many files.
        blocking::run(move || {
            actions.extend(cleared.into_iter().map(|file| file.removal));
            if let Some(replacement) = &self.replacement {
                actions.extend_from_slice(&replacement.removals);
            }
            actions.extend(
                self.added
                    .iter()
                    .map(|file| json!(Action::Add(file.clone()))),
            );
            let lines = actions.iter().map(|action| format!("{action}\n"));
            Ok(String::from_iter(lines).into())
        })
        .await
    }

    async fn commit_info(&self, table: Option<&TableVersion>) -> Result<Value> {
        let now = Utc::now().timestamp_millis();
        let replaces = self.task.replaces();
        let (operation, parameters) = match (self.migration(), &self.replacement) {
            (Some(_), _) => ("UPDATE SCHEMA", json!({ "mode": "Append" })),
            (_, Some(files)) if files.changes_rows => ("MERGE", json!({})),
            (_, Some(_)) => ("OPTIMIZE", json!({})),
            _ if replaces && table.is_some() => ("WRITE", json!({ "mode": "Overwrite" })),
            _ => ("WRITE", json!({ "mode": "Append" })),
        };
        let mut info = json!({
            "timestamp": now,
            "operation": operation,
            "operationParameters": parameters,
            "isBlindAppend": !replaces && self.replacement.is_none(),
            "engineInfo": concat!("weirgate/", env!("CARGO_PKG_VERSION")),
            "txnId": uuid::Uuid::now_v7().to_string(),
        });
        match self.records.as_slice() {
            [] => {}
            [only] => info[RECORD] = json!(only),
            several => info[GROUP_RECORDS] = json!(several),
        }
        if let Some(table) = table
            && table.usage.is_on("delta.enableInCommitTimestamps")
        {
            let last = table.commit_info(table.version).await?;
            let last = last.and_then(|info| info["inCommitTimestamp"].as_i64());
            let after_last = last.map_or(now, |last| now.max(last.saturating_add(1)));
            info["inCommitTimestamp"] = after_last.into();
        }
        Ok(info)
    }

    /// As a property of a new table.
    fn history_key(&self) -> Option<(String, Value)> {
        let write = self.task.table();
        write.set.as_ref()?.history?;
        let names = Value::from_iter(write.key.iter().map(|at| write.columns[*at].name.as_str()));
        Some((HISTORY_KEY.to_owned(), names.to_string().into()))
    }

    /// The table's metadata afterwards, if the metadata changes.
    fn metadata(&self, table: Option<&TableVersion>) -> Result<Option<Value>> {
        let name = &self.task.table().name;
        let changes = &self.task.table().changes;
        if changes.is_empty() && self.migration().is_none() {
            return Ok(None);
        }
        let mut metadata = table.map_or_else(new_metadata, |table| json!(table.metadata()));
        let mut fields = table
            .map(TableVersion::fields)
            .transpose()?
            .unwrap_or_default();
        for change in changes {
            if let Change::CreateTable {
                partition_by,
                options,
                ..
            } = change
            {
                if table.is_some_and(|table| table.protocol.has(CLUSTERING)) {
                    fail!(
                        Schema,
                        [
                            "table {name} is clustered by its columns, ",
                            "so they cannot be replaced; leave out ",
                            option("recreate")
                        ]
                    );
                }
                fields.clear();
                metadata["partitionColumns"] = json!(partition_by);
                metadata["configuration"][CREATED] = "true".into();
                if let Some(properties) = metadata["configuration"].as_object_mut() {
                    properties.remove(HISTORY_KEY);
                    properties.extend(self.history_key());
                }
                for (property, value) in options {
                    metadata["configuration"][property] = value.as_str().into();
                }
            }
            if let Change::WidenColumn { column, to, .. } = change {
                for field in fields.iter_mut().filter(|field| field["name"] == *column) {
                    types::widen(field, *to);
                }
            }
            fields.extend(change.new_columns().iter().map(types::field));
        }
        if let Some(applied) = self.migration() {
            let property = format!("{MIGRATION}{}", applied.number);
            metadata["configuration"][property] = json!(applied).to_string().into();
        }
        let schema = json!({ "type": "struct", "fields": fields });
        if let Err(cause) = serde_json::from_value::<deltalake_core::StructType>(schema.clone()) {
            fail!(Schema, "table {name} cannot have these columns: {cause}");
        }
        metadata["schemaString"] = schema.to_string().into();
        Ok(Some(metadata))
    }

    async fn transactions(
        &self,
        table: Option<&TableVersion>,
        version: u64,
    ) -> Result<TxnVersions> {
        let version = version.cast_signed();
        let mut versions = match table {
            Some(table) => table.undated_transactions().await?.clone(),
            None => TxnVersions::new(),
        };
        versions.extend(self.restored.clone());
        versions.insert(LASTING.to_owned(), version);
        if self.task.replaces() {
            versions.insert(CLEARED.to_owned(), version);
        }
        let lasting = self
            .records
            .iter()
            .filter(|record| record.expires_at().is_none());
        for key in lasting.filter_map(|record| record.key.as_ref()) {
            versions.insert(application("key", key), version);
        }
        for mark in self.records.iter().flat_map(|record| &record.contents) {
            let Some((place, file)) = LoadedFile::parse(mark) else {
                versions.insert(application("content", mark), version);
                continue;
            };
            let [size, digest] = ledger::file_applications(&place);
            versions.insert(application("content", place.prefix()), version);
            versions.insert(size, file.size);
            versions.insert(digest, file.digest);
        }
        for advance in &self.advances {
            for step in &advance.steps {
                let names = ledger::position_applications(&advance.checkpoint.source, step.part);
                versions.extend(names.into_iter().zip(step.to.0));
            }
        }
        Ok(versions)
    }
}

fn new_metadata() -> Value {
    json!({
        "id": uuid::Uuid::now_v7().to_string(),
        "format": { "provider": "parquet", "options": {} },
        "createdTime": Utc::now().timestamp_millis(),
        "configuration": {},
    })
}

/// The table's protocol afterwards, if the protocol changes. A protocol that lacks a feature which
/// the table already uses is mended too.
fn changed_protocol(
    table: Option<&TableVersion>,
    metadata: Option<&Value>,
) -> Option<TableProtocol> {
    let before = table.map(|table| &table.protocol);
    let new_usage = metadata.map(FeatureUsage::of);
    let usage = new_usage.as_ref().or(table.map(|table| &table.usage))?;
    let after = before.cloned().unwrap_or_default().covering(usage);
    (Some(&after) != before).then_some(after)
}
