//! The parts into which an [`ImportSpec`] is checked. Each stage gets only the part that it acts
//! on.

use std::{
    collections::BTreeMap,
    num::{NonZeroU64, NonZeroUsize},
    path::PathBuf,
};

use chrono::{DateTime, Utc};
use serde_json::Value;

use crate::{
    error::Result,
    spec::{
        Assignment, Format, IfMissing, ImportSpec, Mode, NameStyle, OnChanged, OnDuplicate,
        Retention, SchemaChanges,
    },
};

/// What the source and inference actors need, beside the readers' own
/// [`ReadOptions`](crate::format::ReadOptions).
#[derive(Debug, Clone)]
pub(crate) struct SourceOptions {
    pub format: Option<Format>,
    pub sheet: Option<String>,
    pub source_column: Option<String>,
    pub same_schema: bool,
    pub sample_rows: Option<NonZeroU64>,
    pub batch_rows: Option<NonZeroUsize>,
}

/// How the source's columns become the table's.
#[derive(Debug, Clone)]
pub(crate) struct ShapeOptions {
    pub names: NameStyle,
    pub map: Vec<Assignment>,
    pub select: Vec<String>,
    pub filter: Option<String>,
    pub set: Vec<Assignment>,
    pub truncate_times: bool,
    pub srid: Option<i32>,
}

/// Which table the rows go to, and how its definition may change.
#[derive(Debug, Clone)]
pub(crate) struct TableOptions {
    /// As the user wrote it.
    pub table: Option<String>,
    /// The entry's name, or else the first source's, after which the table is named by default.
    pub name: Option<String>,
    pub if_missing: IfMissing,
    pub recreate: bool,
    pub schema_changes: Option<SchemaChanges>,
    pub migrations: Option<PathBuf>,
    pub order_by: Vec<String>,
    pub partition_by: Vec<String>,
    pub owner: Option<String>,
    pub table_options: Vec<Assignment>,
}

/// How the rows meet those that are stored, and how they commit.
#[derive(Debug, Clone)]
pub(crate) struct WriteOptions {
    pub mode: Mode,
    pub on: Vec<String>,
    pub within: Vec<String>,
    pub as_of: Option<DateTime<Utc>>,
    pub partial: bool,
    pub on_duplicate: OnDuplicate,
    pub allow_empty: bool,
    pub key: Option<String>,
    pub keep_keys: Retention,
    pub once: bool,
    pub on_changed: Option<OnChanged>,
    /// The sources may give no file, since all are loaded or too young.
    pub may_have_no_files: bool,
    pub job_column: Option<String>,
    pub commit_each_table: bool,
    pub transaction_rows: Option<NonZeroU64>,
    pub connections: Option<u8>,
    pub meta: BTreeMap<String, String>,
}

/// What becomes of bad rows.
#[derive(Debug, Clone)]
pub(crate) struct BadRowOptions {
    pub skips: bool,
    pub max_errors: Option<u64>,
    pub dead_letters: Option<String>,
    pub rejects: Option<PathBuf>,
    pub verbatim: bool,
}

impl SourceOptions {
    pub fn of(spec: &ImportSpec) -> Self {
        Self {
            format: spec.format,
            sheet: spec.sheet.clone(),
            source_column: spec.source_column.clone(),
            same_schema: spec.same_schema,
            sample_rows: spec.sample_rows,
            batch_rows: spec.batch_rows,
        }
    }
}

impl ShapeOptions {
    pub fn of(spec: &ImportSpec) -> Self {
        Self {
            names: spec.names,
            map: spec.map.clone(),
            select: spec.select.clone(),
            filter: spec.filter.clone(),
            set: spec.set.clone(),
            truncate_times: spec.truncate_times,
            srid: spec.srid,
        }
    }

    pub fn has_expressions(&self) -> bool {
        self.filter.is_some() || !self.set.is_empty()
    }
}

impl TableOptions {
    pub fn of(spec: &ImportSpec) -> Self {
        Self {
            table: spec.table.clone(),
            name: spec.name.clone(),
            if_missing: spec.if_missing,
            recreate: spec.recreate,
            schema_changes: spec.schema_changes,
            migrations: spec.migrations.clone(),
            order_by: spec.order_by.clone(),
            partition_by: spec.partition_by.clone(),
            owner: spec.owner.clone(),
            table_options: spec.table_options.clone(),
        }
    }
}

impl WriteOptions {
    pub fn of(spec: &ImportSpec) -> Result<Self> {
        Ok(Self {
            mode: spec.mode.unwrap_or_default(),
            on: spec.on.clone(),
            within: spec.within.clone(),
            as_of: spec.as_of_time()?,
            partial: spec.partial,
            on_duplicate: spec.on_duplicate,
            allow_empty: spec.allow_empty,
            key: spec.key.clone(),
            keep_keys: spec.keep_keys.unwrap_or_default(),
            once: spec.once,
            on_changed: spec.on_changed,
            may_have_no_files: spec.once || spec.min_age.is_some(),
            job_column: spec.job_column.clone(),
            commit_each_table: spec.commit_each_table,
            transaction_rows: spec.transaction_rows,
            connections: spec.connections,
            meta: by_name(&spec.meta),
        })
    }

    /// Whether all stored rows are deleted first.
    pub fn clears(&self) -> bool {
        self.mode == Mode::Overwrite && self.within.is_empty()
    }

    /// Whether the same rows in another order may store something else.
    pub fn depends_on_order(&self) -> bool {
        matches!(self.on_duplicate, OnDuplicate::Skip | OnDuplicate::Last)
            || self.transaction_rows.is_some()
    }
}

impl BadRowOptions {
    pub fn of(spec: &ImportSpec) -> Self {
        Self {
            skips: spec.skips_bad_rows(),
            max_errors: spec.max_errors,
            dead_letters: spec.dead_letters.clone(),
            rejects: spec.rejects.clone(),
            verbatim: spec.verbatim,
        }
    }
}

pub(crate) fn by_name(assignments: &[Assignment]) -> BTreeMap<String, String> {
    assignments
        .iter()
        .map(|assignment| (assignment.name.clone(), assignment.value.clone()))
        .collect()
}

/// The options that decide which values an import stores, and so belong to its key's fingerprint.
/// Only those that are not at their defaults, so that a release may add others.
pub(super) fn value_options(spec: &ImportSpec) -> Result<BTreeMap<String, Value>> {
    /// The options that name the input, or say only how the rows get there. Any other counts, a new
    /// one too.
    const OF_NO_VALUE: &str = "sources exec commit store source_tables query allow_row_security \
        max_text_size max_binary_size graph table mode if_missing key once on_changed allow_empty \
        schema_changes migrations order_by partition_by commit_each_table transaction_rows \
        connections owner meta table_options same_schema on_error rejects verbatim max_errors \
        batch_rows max_record_size max_columns max_depth max_inflated_size keep_keys dead_letters \
        min_age";
    // These paths do not count, and need not be UTF-8.
    let spec = ImportSpec {
        rejects: None,
        migrations: None,
        ..spec.clone()
    };
    let mut options = BTreeMap::from_iter(spec.to_options()?);
    for option in OF_NO_VALUE.split_whitespace() {
        options.remove(option);
    }
    Ok(options)
}
