//! A small import, and the checked options that it shares with its producer's other imports.

use std::sync::Arc;

use arc_swap::ArcSwapOption;

use super::known_plan::KnownPlan;
use crate::{
    error::Result,
    phrase::Spelling,
    pipeline::{Load, RowSource, in_memory::FewRows},
    planner::Intent,
    spec::{Format, ImportSpec, Mode, Nested, Schema, SchemaSource, Size, TableScope},
    store::Advance,
};

/// The most that a small import's rows may take once they are decoded.
pub(super) const DECODED_BYTES: usize = 6 << 20;
/// Fewer bytes than these are converted in less time than it takes to wake a worker and hear back.
const TINY_BYTES: usize = 8 << 10;

pub(crate) struct SmallImport {
    pub job: uuid::Uuid,
    pub key: Option<String>,
    /// Who the receipt names, in place of this process's user.
    pub caller: Option<String>,
    pub scope: TableScope,
    pub spelling: Spelling,
    /// One input, or batches.
    pub rows: RowSource,
    /// The size of `rows`.
    pub bytes: usize,

    pub advance: Option<Arc<Advance>>,
    pub recipe: Arc<Recipe>,
}

/// An import's options but for its key, checked.
pub(crate) struct Recipe {
    /// The entry, with no rows, and that of its dead letters.
    pub(super) loads: Vec<Load>,
    /// The plan of the last import that had to be planned.
    pub(super) known: ArcSwapOption<KnownPlan>,
    /// The part of a key's fingerprint that covers the options.
    pub(super) options_hash: String,
    /// Whether the options keep the time and the stack that a byte needs within their usual bounds.
    is_light: bool,
}

impl Recipe {
    /// Whether an import with these options adds or updates rows and does nothing else, so that it
    /// may share a commit.
    pub fn allows(spec: &ImportSpec) -> bool {
        let mode = spec.mode.unwrap_or_default();
        let replaces_children = mode == Mode::Upsert && spec.nested == Nested::Tables;
        matches!(mode, Mode::Append | Mode::Upsert)
            && !replaces_children
            && spec.table.is_some()
            && !spec.has_sources()
            && !spec.once
            && spec.job_column.is_none()
            && spec.min_age.is_none()
            && !matches!(spec.schema, Some(SchemaSource::File(_)))
            && spec.query.is_none()
            && spec.graph.is_none()
            && spec.transaction_rows.is_none()
            && spec.sample_rows.is_none()
            && spec.rejects.is_none()
            && spec.migrations.is_none()
            && spec.owner.is_none()
            && spec.meta.is_empty()
    }

    /// For options that [`Self::allows`]. `source` names the rows in messages, and `is_named` says
    /// whether they are an input of that name.
    pub fn new(spec: &ImportSpec, source: &str, is_named: bool) -> Result<Self> {
        let schema = match &spec.schema {
            Some(SchemaSource::Inline(schema)) => schema.clone(),
            _ => Schema::default(),
        };
        let allowed = spec.max_inflated_size.map_or(u64::MAX, |size| size.0);
        let bounded = ImportSpec {
            key: None,
            max_inflated_size: Some(Size(allowed.min(DECODED_BYTES as u64))),
            ..spec.clone()
        };
        let intent = Intent::new(bounded, schema)?.with_source(source, None);
        let load = Load::new(intent, RowSource::Inputs(Vec::new()));
        let names = if is_named { vec![source] } else { Vec::new() };
        Ok(Self {
            options_hash: load.hash_of_options(&names, Vec::new()),
            loads: [load].into_iter().chain(Load::for_letters(spec)?).collect(),
            known: ArcSwapOption::empty(),
            is_light: !spec.has_expressions() && spec.max_depth.is_none(),
        })
    }

    pub(super) fn intent(&self) -> &Intent {
        &self.loads[0].intent
    }
}

impl SmallImport {
    pub(super) fn few_rows(&self) -> FewRows<'_> {
        FewRows {
            intent: self.recipe.intent(),
            rows: &self.rows,
            most_bytes: DECODED_BYTES,
        }
    }

    /// Whether it is converted on the caller's own thread.
    pub(super) fn is_tiny(&self) -> bool {
        let is_text = |format| {
            matches!(
                format,
                Format::Csv | Format::Tsv | Format::Json | Format::Jsonl
            )
        };
        let is_plain = self
            .rows
            .inputs()
            .iter()
            .all(|input| input.is_body && is_text(input.format));
        self.bytes <= TINY_BYTES && is_plain && self.recipe.is_light
    }
}
