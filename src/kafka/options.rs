//! A consumer's options, checked against each other and the store, with their defaults.

use std::{sync::Arc, time::Duration};

use super::{
    client::KafkaSettings,
    envelope::envelope_names,
    reader::{BatchLimits, FetchOptions},
};
use crate::{
    engine::declared_schema,
    error::{Result, fail},
    follow::FollowOptions,
    phrase::{Spelling, option},
    planner::Intent,
    schema::{LogicalType, TableName, names},
    spec::{
        ConsumeSpec, ImportSpec, Mode, OnDuplicate, OnError, Period, Schema, SchemaSource, Size,
    },
    store::{Capabilities, Store, StoreHandle},
};

/// Producers can add keys without end, so a consumer's table is kept narrower than an import's.
const DEFAULT_COLUMNS: usize = 500;
const LARGEST_BATCH: usize = 1 << 30;

pub(super) struct ConsumerOptions {
    pub spec: ConsumeSpec,
    /// The options of each batch's import.
    pub import: ImportSpec,
    /// Says how that import names and types columns.
    pub intent: Arc<Intent>,
    pub topic: String,
    /// What errors and receipts call the topic.
    pub address: String,
    pub table: TableName,
    pub letters_table: TableName,
    pub has_binary_key: bool,
    /// How many topics share the memory for batches.
    pub topics: usize,
}

impl ConsumerOptions {
    pub fn new(spec: ConsumeSpec, settings: &KafkaSettings, store: &StoreHandle) -> Result<Self> {
        let table = match &spec.import.table {
            Some(table) => TableName::parse(table)?,
            // Debezium names a topic by its connector, its schema and its table.
            None if spec.envelope.is_some() => {
                TableName::bare(settings.topic.rsplit('.').next().unwrap_or_default())
            }
            None => TableName::bare(&settings.topic),
        };
        let schema = declared_schema(&spec.import)?;
        // What is behind a generic driver shows only once it is connected.
        if let Some(store) = store.connected() {
            check_store(&spec, &**store)?;
        }
        if upserts(&spec) && schema.tables.len() > 1 {
            let append = option("mode").set_to("append");
            fail!(
                Usage,
                [
                    "a consumer upserts into one table, and the schema has several; use ",
                    append
                ]
            );
        }
        let letters_table = match &spec.import.dead_letters {
            Some(letters) => TableName::parse(letters)?,
            None => table.sibling(format!("{}_dead_letters", table.name)),
        };
        check_apart(&table, &letters_table)?;
        check_envelope(&spec)?;
        let import = batch_import(&spec, &table, &schema);
        let intent = Intent::new(import.clone(), schema)?;
        let key_type = spec.key_column.as_ref().and_then(|key| intent.type_of(key));
        Ok(Self {
            spec,
            import,
            intent: Arc::new(intent),
            topics: 1,
            topic: settings.topic.clone(),
            address: format!("kafka://{}/{}", settings.brokers, settings.topic),
            table,
            letters_table,
            has_binary_key: key_type == Some(LogicalType::Binary),
        })
    }

    /// Settles what only a store that is connected can say.
    pub fn fit_to(&mut self, store: &dyn Store) -> Result<()> {
        check_store(&self.spec, store)?;
        // One column is kept free for the keys that overflow.
        let room = store.capabilities().max_columns - 1;
        self.import.max_columns = self.import.max_columns.map(|most| most.min(room));
        Ok(())
    }

    pub fn for_loop(&self, name: &str) -> FollowOptions {
        let keep_receipts = self.spec.keep_receipts;
        FollowOptions {
            name: name.to_owned(),
            source: format!("topic {}", self.topic),
            table: self.table.clone(),
            skips_bad_records: self.spec.import.skips_bad_rows(),
            letters_table: self.letters_table.clone(),
            letters_import: ImportSpec {
                migrations: self.spec.import.migrations.clone(),
                owner: self.spec.import.owner.clone(),
                ..ImportSpec::default()
            },
            ends: self.spec.until_end,
            keep_receipts: keep_receipts.map_or(FollowOptions::KEEP_RECEIPTS, |time| time.0),
            spelling: Spelling::Flags,
        }
    }

    pub fn batch_limits(&self, store: &Capabilities) -> BatchLimits {
        // Where each commit makes files, small batches would leave many small files.
        let bytes = if store.lays_out_files {
            64 << 20
        } else {
            32 << 20
        };
        let time = Duration::from_secs(if store.lays_out_files { 60 } else { 1 });
        let spec = &self.spec;
        let bytes = spec
            .batch_size
            .map_or(bytes, Size::bytes)
            .clamp(1, LARGEST_BATCH);
        BatchLimits {
            rows: spec.import.batch_rows.map_or(usize::MAX, usize::from),
            bytes: (bytes / self.topics).max(bytes.min(1 << 20)),
            time: spec
                .batch_time
                .map_or(time, |time| time.0.min(Period::LONGEST)),
            at_end: spec.until_end,
        }
    }

    pub fn fetch_options(&self) -> FetchOptions {
        let spec = &self.spec;
        FetchOptions {
            wants_headers: spec.headers_column.is_some()
                || spec.schema_registry.is_some()
                || spec.import.skips_bad_rows(),
            by_time: spec.last_message_wins(),
        }
    }
}

fn upserts(spec: &ConsumeSpec) -> bool {
    spec.import.mode == Some(Mode::Upsert)
}

fn batch_import(spec: &ConsumeSpec, table: &TableName, schema: &Schema) -> ImportSpec {
    ImportSpec {
        sources: Vec::new(),
        table: Some(table.to_string()),
        schema: Some(SchemaSource::Inline(schema.clone())),
        on_duplicate: if upserts(spec) {
            OnDuplicate::Last
        } else {
            spec.import.on_duplicate
        },
        // The import finds every bad row, and the consumer's own `on_error` decides what becomes of
        // their messages.
        on_error: OnError::Skip,
        dead_letters: None,
        batch_rows: None,
        max_columns: Some(spec.import.max_columns.unwrap_or(DEFAULT_COLUMNS)),
        ..spec.import.clone()
    }
}

fn check_store(spec: &ConsumeSpec, store: &dyn Store) -> Result<()> {
    let name = store.name();
    if store.checkpoints().is_none() && !spec.at_least_once {
        fail!(
            Usage,
            [
                "{name} cannot commit offsets with the rows, so a crash may double some; ",
                option("at_least_once"),
                " accepts that"
            ]
        );
    }
    if upserts(spec) && !store.capabilities().abilities.has_merges() {
        fail!(
            Usage,
            [
                "a consumer upserts into a store that has keys, and {name} has none; use ",
                option("mode").set_to("append")
            ]
        );
    }
    Ok(())
}

pub(super) fn check_apart(rows: &TableName, letters: &TableName) -> Result<()> {
    if names::same(&letters.plain(), &rows.plain()) {
        fail!(
            Usage,
            [
                option("dead_letters"),
                " names the table of the rows; give it another"
            ]
        );
    }
    Ok(())
}

fn check_envelope(spec: &ConsumeSpec) -> Result<()> {
    let envelope = Vec::from_iter(envelope_names(spec));
    if names::distinct(&envelope) != envelope {
        fail!(
            Usage,
            "the columns for a message's key, headers, partition, offset and timestamp each need a name of their own"
        );
    }
    Ok(())
}
