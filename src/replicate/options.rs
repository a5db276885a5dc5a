//! A replica's options, checked, and what follows from them for one store.

use std::time::Duration;

use crate::{
    error::{Result, fail},
    format::Limits,
    phrase::option,
    schema::{LogicalType, TableName, names},
    spec::{ImportSpec, Mode, Period, ReplicateSpec, Size},
    store::{Capabilities, Store},
};

pub(super) struct ReplicaOptions {
    pub spec: ReplicateSpec,
    pub largest_row: usize,
}

/// When a batch ends, which is always between two transactions.
#[derive(Clone, Copy)]
pub(super) struct BatchPolicy {
    /// Of the log's messages.
    pub bytes: usize,
    /// From the first change. None in a run that ends, where no one waits for a commit.
    pub time: Option<Duration>,
    /// A pause in the changes ends a batch, but not this soon after the last.
    pub least_gap: Duration,
    /// A batch may go on past the memory for it.
    pub spills: bool,
    /// How often a place is stored that has no changes before it, so that the log can go.
    pub idle_time: Duration,
}

impl ReplicaOptions {
    pub fn new(spec: ReplicateSpec) -> Result<Self> {
        spec.check()?;
        for declared in &spec.import.types {
            if !declared.name.contains('.')
                || declared.value.parse::<LogicalType>()? != LogicalType::String
            {
                fail!(
                    Usage,
                    [
                        "a replica has its source's types, but for text in place of one: ",
                        option("type").set_to("TABLE.COL=string")
                    ]
                );
            }
        }
        Ok(Self {
            largest_row: Limits::new(&spec.import)?.record,
            spec,
        })
    }

    pub fn keeps_history(&self) -> bool {
        self.spec.import.mode == Some(Mode::History)
    }

    /// Whether `--type` asks for the column as text.
    pub fn is_text(&self, table: &TableName, column: &str) -> bool {
        let spellings = [&table.name, &table.plain()].map(|table| format!("{table}.{column}"));
        let mut declared = self.spec.import.types.iter();
        declared.any(|declared| spellings.iter().any(|own| names::same(own, &declared.name)))
    }

    pub fn check_store(&self, store: &dyn Store) -> Result<()> {
        let (name, capabilities) = (store.name(), store.capabilities());
        if store.checkpoints().is_none() || !capabilities.abilities.has_sets() {
            fail!(
                Usage,
                "{name} cannot commit changes with their place in the log; replicate into PostgreSQL, SQLite, DuckDB, MariaDB or Delta"
            );
        }
        let import = &self.spec.import;
        if !capabilities.several_tables
            && !import.commit_each_table
            && import.source_tables.len() != 1
        {
            fail!(
                Usage,
                [
                    "{name} commits one table at a time, so a reader may see a part of a transaction; ",
                    option("commit_each_table"),
                    " accepts that"
                ]
            );
        }
        Ok(())
    }

    /// The options that every import into this table has.
    pub fn import_into(&self, table: &TableName) -> ImportSpec {
        let given = &self.spec.import;
        ImportSpec {
            table: Some(table.to_string()),
            owner: given.owner.clone(),
            table_options: given.table_options.clone(),
            max_record_size: given.max_record_size,
            ..ImportSpec::default()
        }
    }

    /// Where each commit makes files, small batches would leave many small files.
    pub fn batch_policy(&self, store: &Capabilities) -> BatchPolicy {
        let makes_files = store.lays_out_files;
        let usual = Duration::from_millis(if makes_files { 60_000 } else { 500 });
        let time = self
            .spec
            .batch_time
            .map_or(usual, |time| time.0.min(Period::LONGEST));
        let is_chosen = self.spec.batch_time.is_some();
        BatchPolicy {
            bytes: self.spec.batch_size.map_or(64 << 20, Size::bytes),
            time: (!self.spec.until_end).then_some(time),
            least_gap: if makes_files || is_chosen {
                time
            } else {
                Duration::ZERO
            },
            spills: makes_files,
            idle_time: Duration::from_secs(if makes_files { 600 } else { 10 }),
        }
    }
}
