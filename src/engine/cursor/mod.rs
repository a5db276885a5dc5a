//! Reading only the rows of a database that are past a table's checkpoint.
//!
//! The checkpoint's own value is read again, since more rows may have come with it. It moves only as
//! far as the source says that no open transaction can still add a row.

mod sieve;

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use futures::StreamExt;

use self::sieve::CursorSieve;
use crate::{
    error::{Result, error, fail},
    phrase::{Phrase, option, phrase},
    pipeline::{CursorMarks, CursorMove, JobContext},
    schema::TableName,
    spec::{CursorRecord, CursorValue, ImportSpec, LoadedTies, Period},
    store::{Batches, Catalog, LowerBound, Selection, Settled, Store},
};

/// A read that is ready to begin.
pub(crate) struct CursorRead {
    pub moving: Arc<CursorMove>,
    pub notices: Vec<Phrase>,
    /// The least value that is read. None for all rows.
    pub bound: Option<LowerBound>,
    settled: Settled,
}

/// One table or query of a source database.
pub(super) struct CursorSource<'a> {
    pub store: &'a dyn Store,
    pub selection: Selection<'a>,
    /// Its name in messages.
    pub shown: String,
}

impl CursorRead {
    /// It must come before the source's snapshot is taken. `spec` names the target.
    pub(super) async fn prepare(
        spec: &ImportSpec,
        column: &str,
        source: CursorSource<'_>,
        job: &JobContext,
    ) -> Result<Self> {
        let store = job.connect().await?;
        let mut catalog = store.catalog().await?;
        let asked = store.capabilities().storable_table(&target_of(spec)?);
        let table = catalog.resolve(&asked).await?;
        job.options.tables.check_resolved(&asked, &table)?;
        let mut record = CursorRecord {
            table: asked.plain(),
            id: source.cursor_id(column).await?,
            source: source.shown.clone(),
            column: column.to_owned(),
            value: None,
            ties: (!spec.merges_rereads()).then(LoadedTies::default),
        };
        let marks = CursorMarks::read(&mut *catalog, &table, &record.id).await?;
        if !spec.reset_cursor {
            record.value = marks.value();
        }
        if record.value.is_some() && record.ties.is_some() {
            record.ties = Some(loaded_ties(&mut *catalog, &marks, &record).await?);
        }
        let is_stored = catalog.describe(&table).await?.is_some();
        drop(catalog);

        let settling = async {
            source
                .store
                .catalog()
                .await?
                .settle(source.selection, column)
                .await
        };
        let settled = settling
            .await
            .map_err(|cause| cause.within(&source.shown))?;
        let least = record.value.map(|value| lagged(value, spec)).transpose()?;
        Ok(Self {
            notices: notices(&record, settled, is_stored, spec),
            bound: least.map(|least| LowerBound {
                column: column.to_owned(),
                least,
            }),
            settled,
            moving: Arc::new(CursorMove::new(table, marks, record)),
        })
    }

    /// The rows that are to be loaded, of those that the source gives. It may give more than the
    /// bound asks for.
    pub fn sift(&self, schema: &SchemaRef, batches: Batches) -> Result<Batches> {
        let least = self.bound.as_ref().map(|bound| bound.least.number);
        let mut sieve = CursorSieve::new(self.moving.clone(), schema, least, self.settled)?;
        let moving = self.moving.clone();
        let check = futures::stream::once(async move { CursorSieve::check_ties(&moving) });
        let failure = check.filter_map(async |checked| checked.err().map(Err));
        Ok(batches
            .map(move |batch| sieve.sift(&batch?))
            .chain(failure)
            .boxed())
    }
}

impl CursorSource<'_> {
    async fn cursor_id(&self, column: &str) -> Result<String> {
        let relation = match self.selection {
            Selection::Table(table) => table.name.to_string(),
            Selection::Query(sql) => sql.to_owned(),
        };
        let all = serde_json::json!([self.store.identity().await?, relation, column]);
        Ok(blake3::hash(all.to_string().as_bytes()).to_hex()[..32].to_owned())
    }
}

fn target_of(spec: &ImportSpec) -> Result<TableName> {
    match (&spec.table, &spec.name) {
        (Some(table), _) => TableName::parse(table),
        (None, Some(name)) => Ok(TableName::bare(name)),
        (None, None) => fail!(
            Usage,
            [
                "a query has no name to give the table; pass ",
                option("table")
            ]
        ),
    }
}

/// From the receipt of the job that committed the checkpoint.
async fn loaded_ties(
    catalog: &mut dyn Catalog,
    marks: &CursorMarks,
    ours: &CursorRecord,
) -> Result<LoadedTies> {
    let job = marks.job().unwrap_or_default().to_string();
    let receipts = catalog.receipts(Some(&job), usize::MAX).await?;
    let mut cursors = receipts.into_iter().flat_map(|receipt| receipt.cursors);
    let earlier = cursors.find(|cursor| cursor.id == ours.id && cursor.table == ours.table);
    let table = &ours.table;
    earlier.and_then(|cursor| cursor.ties).ok_or_else(|| {
        error!(Usage, [
            "table {table} does not know which rows at its checkpoint it has, since job {job} had a key or its receipt is gone; pass ",
            option("mode").set_to("upsert"), " with ", option("on")
        ])
    })
}

/// The value that lies `--cursor-lag` before the checkpoint.
fn lagged(checkpoint: CursorValue, spec: &ImportSpec) -> Result<CursorValue> {
    let Some(lag) = &spec.cursor_lag else {
        return Ok(checkpoint);
    };
    let steps = match checkpoint.kind.micros() {
        Some(step) => lag.parse::<Period>()?.0.as_micros().div_ceil(step as u128),
        None => lag.parse().map_err(|_| {
            error!(
                Usage,
                [
                    option("cursor_lag"),
                    " must be a whole number, since the cursor's column is one"
                ]
            )
        })?,
    };
    Ok(CursorValue {
        number: checkpoint
            .number
            .saturating_sub(steps.try_into().unwrap_or(i64::MAX)),
        ..checkpoint
    })
}

fn notices(
    record: &CursorRecord,
    settled: Settled,
    is_stored: bool,
    spec: &ImportSpec,
) -> Vec<Phrase> {
    let CursorRecord {
        table,
        source,
        column,
        ..
    } = record;
    let mut notices = Vec::new();
    let is_first = record.value.is_none();
    if is_first && is_stored && !spec.reset_cursor {
        notices.push(phrase![
            "table {table} has no checkpoint for {column:?} of {source}, so all rows are read"
        ]);
    }
    match settled {
        Settled::NotYet => notices.push(phrase![
            "{source} has a transaction that stays open, so the checkpoint does not move; a later run goes on from it"
        ]),
        Settled::Unknown if is_first && spec.cursor_lag.is_none() => notices.push(phrase![
            "{source} cannot tell whether a row with an earlier {column:?} is still to commit; if one can be, use a key and ",
            option("cursor_lag")
        ]),
        Settled::UpTo { sees_all: false, .. } if is_first && spec.cursor_lag.is_none() => notices.push(phrase![
            "{source} shows other roles' transactions only once they write; grant pg_read_all_stats, or use a key and ",
            option("cursor_lag")
        ]),
        _ => {}
    }
    notices
}
