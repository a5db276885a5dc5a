//! A store as the source of an import: its tables or a query, all from one snapshot.

use std::{collections::HashMap, sync::Arc};

use arrow::datatypes::SchemaRef;
use futures::{StreamExt, TryStreamExt};
use indexmap::IndexMap;

use super::{
    EntryRows, ImportEntry,
    cursor::{CursorRead, CursorSource},
    find_table,
    snapshot::{ReadSettings, SnapshotPart, SourceSnapshot},
    whole_database,
};
use crate::{
    error::{Error, Result, error, fail},
    pipeline::{JobContext, RowSource},
    schema::TableName,
    spec::{ImportSpec, NAMED_STORE, NameStyle, TableScope, address},
    store::{self, Batches, Catalog, Selection, Store, StoreHandle, StoredTable},
};

/// What the entry reads from, if that is a database.
fn source_of(spec: &ImportSpec, job: &JobContext) -> Result<Option<StoreHandle>> {
    let source = match spec.sources.first() {
        Some(source) if spec.reads_database() => source,
        _ => return Ok(None),
    };
    match (source.strip_prefix(NAMED_STORE), &job.options.guard) {
        (Some(name), _) => job
            .options
            .stores
            .get(name)
            .cloned()
            .map(Some)
            .ok_or_else(|| {
                error!(
                    NotFound,
                    "there is no store named {:?} to read from",
                    address::masked(name)
                )
            }),
        (None, None) => store::open(source).map(Some),
        (None, Some(_)) => {
            fail!(
                Denied,
                "a request may not give a database's address; name one of the server's stores as {NAMED_STORE}NAME"
            )
        }
    }
}

/// The source's tables that the job may read, without its views.
pub(super) async fn tables(spec: &ImportSpec, job: &JobContext) -> Result<Vec<String>> {
    let Some(source) = source_of(spec, job)? else {
        return Ok(Vec::new());
    };
    let mut tables = source.catalog().await?.tables().await?;
    tables.retain(|(table, is_view)| !is_view && job.options.tables.holds(table));
    // Some stores list other databases too.
    if tables.iter().any(|(table, _)| table.schema.is_none()) {
        tables.retain(|(table, _)| table.schema.is_none());
    }
    if tables.is_empty() {
        fail!(
            NotFound,
            "{} has no tables; check its address",
            source.name()
        );
    }
    Ok(tables
        .into_iter()
        .map(|(table, _)| table.to_string())
        .collect())
}

/// One table or query of an entry.
struct SourceSelection<'a> {
    /// Which of the entries it belongs to.
    entry: usize,
    spec: &'a ImportSpec,
    from: &'a str,
    to: Option<&'a str>,
}

impl<'a> SourceSelection<'a> {
    fn all_of(entry: usize, spec: &'a ImportSpec) -> Vec<Self> {
        let tables = spec.source_tables.iter().map(|table| {
            table
                .split_once('=')
                .map_or((table.as_str(), None), |(from, to)| (from, Some(to)))
        });
        tables
            .chain(spec.query.as_ref().map(|_| ("(a query)", None)))
            .map(|(from, to)| Self {
                entry,
                spec,
                from,
                to,
            })
            .collect()
    }

    fn query(&self) -> Option<&'a str> {
        self.spec
            .query
            .as_deref()
            .map(|sql| sql.trim().trim_end_matches(';'))
    }

    /// The options under which its rows are imported.
    fn options(&self) -> Result<ImportSpec> {
        let mut options = ImportSpec {
            sources: Vec::new(),
            source_tables: Vec::new(),
            query: None,
            cursor: None,
            cursor_lag: None,
            reset_cursor: false,
            ..self.spec.clone()
        };
        if self.spec.query.is_none() {
            options.table = self.to.map(String::from).or(options.table);
            options.name = options
                .name
                .filter(|_| self.spec.source_tables.len() == 1)
                .or(Some(TableName::parse(self.from)?.name));
        }
        Ok(options)
    }

    async fn table(
        &self,
        catalog: &mut dyn Catalog,
        source: &dyn Store,
        job: &JobContext,
    ) -> Result<StoredTable> {
        // A caller of a service reads only users' tables, within its scope.
        let scope: Option<&TableScope> = job.options.guard.as_ref().map(|_| &job.options.tables);
        find_table(source, catalog, self.from, scope)
            .await
            .map_err(|cause| cause.within(source.name()))
    }

    fn shown(&self, source: &dyn Store) -> String {
        format!("{} {}", source.name(), self.from)
    }

    /// It comes before the snapshot is taken.
    async fn cursor(&self, source: &dyn Store, job: &JobContext) -> Result<Option<CursorRead>> {
        let Some(column) = &self.spec.cursor else {
            return Ok(None);
        };
        let stored;
        let selection = match self.query() {
            Some(sql) => Selection::Query(sql),
            None => {
                stored = self
                    .table(&mut *source.catalog().await?, source, job)
                    .await?;
                Selection::Table(&stored)
            }
        };
        let ImportSpec { table, name, .. } = self.options()?;
        let spec = ImportSpec {
            table,
            name,
            ..self.spec.clone()
        };
        let source = CursorSource {
            store: source,
            selection,
            shown: self.shown(source),
        };
        CursorRead::prepare(&spec, column, source, job)
            .await
            .map(Some)
    }

    fn entry(
        &self,
        name: String,
        rows: RowSource,
        cursor: Option<CursorRead>,
    ) -> Result<ImportEntry> {
        let rows = match cursor {
            Some(cursor) => EntryRows::PastCursor(name, rows, Box::new(cursor)),
            None => EntryRows::Given(name, rows),
        };
        Ok((self.options()?, rows))
    }

    /// Its name in messages, and its rows.
    async fn read(
        &self,
        catalog: &mut dyn Catalog,
        source: &dyn Store,
        job: &JobContext,
        cursor: Option<&CursorRead>,
    ) -> Result<(String, SchemaRef, Batches)> {
        ReadSettings::of(self.spec).apply(catalog);
        let stored;
        let selection = match self.query() {
            Some(sql) => Selection::Query(sql),
            None => {
                stored = self.table(catalog, source, job).await?;
                Selection::Table(&stored)
            }
        };
        let read = match cursor.and_then(|cursor| cursor.bound.as_ref()) {
            Some(bound) => catalog.read_from(selection, bound).await,
            None => catalog.read(selection).await,
        };
        let name = self.shown(source);
        let (schema, batches) = read.map_err(|cause| cause.within(&name))?;
        let shown = name.clone();
        let named = move |cause: Error| cause.with_store_kind().within(&shown);
        let mut batches = batches.map_err(named).boxed();
        if let Some(cursor) = cursor {
            batches = cursor.sift(&schema, batches)?;
        }
        Ok((name, schema, batches))
    }
}

/// The entry as one for each of its tables. With `only_schemas`, none has rows.
pub(super) async fn expand(
    entry: ImportEntry,
    job: &JobContext,
    only_schemas: bool,
) -> Result<Vec<ImportEntry>> {
    entry.0.check()?;
    let Some(source) = source_of(&entry.0, job)? else {
        return Ok(vec![entry]);
    };
    if entry.0.all_tables.is_some() {
        return whole_database::entries(&entry.0, source.connect().await?, job, only_schemas).await;
    }
    let parts = SourceSelection::all_of(0, &entry.0);
    let mut entries = Vec::new();
    if !only_schemas {
        return read_together(&parts, &*source.connect().await?, job).await;
    }
    for part in &parts {
        // A result that is left unread would hold up the connection, so each has its own.
        let (name, schema, _) = part
            .read(
                &mut *source.catalog().await?,
                &*source.connect().await?,
                job,
                None,
            )
            .await?;
        entries.push((
            ImportSpec {
                allow_empty: true,
                ..part.options()?
            },
            EntryRows::Given(name, RowSource::Batches(schema, Arc::default())),
        ));
    }
    Ok(entries)
}

/// As [`expand`] for each entry, in order, with one snapshot for all that read one database. A
/// graph's entry stays as it is.
pub(super) async fn expand_together(
    entries: Vec<ImportEntry>,
    job: &JobContext,
) -> Result<Vec<Vec<ImportEntry>>> {
    let mut sources = IndexMap::<String, (StoreHandle, Vec<SourceSelection>)>::new();
    let mut read = HashMap::<usize, Vec<ImportEntry>>::new();
    for (at, (spec, _)) in entries
        .iter()
        .enumerate()
        .filter(|(_, (spec, _))| spec.graph.is_none())
    {
        spec.check()?;
        let Some(source) = source_of(spec, job)? else {
            continue;
        };
        if spec.all_tables.is_some() {
            let source = source.connect().await?;
            read.insert(at, whole_database::entries(spec, source, job, false).await?);
        } else {
            sources
                .entry(spec.sources.concat())
                .or_insert((source, Vec::new()))
                .1
                .extend(SourceSelection::all_of(at, spec));
        }
    }
    for (source, parts) in sources.into_values() {
        let source = source.connect().await?;
        let of_parts = if can_read_in_place(&parts, &*source, job).await? {
            read_in_place(&parts, source, job).await?
        } else {
            read_together(&parts, &*source, job).await?
        };
        for (part, entry) in parts.iter().zip(of_parts) {
            read.entry(part.entry).or_default().push(entry);
        }
    }
    Ok(entries
        .into_iter()
        .enumerate()
        .map(|(at, entry)| read.remove(&at).unwrap_or_else(|| vec![entry]))
        .collect())
}

/// Whether the parts need no spool: they can be read twice, and the snapshot that stays open
/// meanwhile keeps neither the source's writers nor this import waiting.
async fn can_read_in_place(
    parts: &[SourceSelection<'_>],
    source: &dyn Store,
    job: &JobContext,
) -> Result<bool> {
    let is_plain = |part: &SourceSelection| {
        let spec = part.spec;
        spec.query.is_none() && spec.cursor.is_none() && spec.transaction_rows.is_none()
    };
    if !source.capabilities().concurrent_writers || !parts.iter().all(is_plain) {
        return Ok(false);
    }
    let target = job.connect().await?;
    let is_hidden = job
        .store
        .as_ref()
        .is_some_and(StoreHandle::is_behind_driver);
    if !is_hidden && !target.capabilities().concurrent_writers {
        return Ok(true);
    }
    // The target may be the source's own database, where a table that is read cannot be altered.
    let mut catalog = target.catalog().await?;
    for part in parts {
        let ImportSpec {
            table, name, names, ..
        } = part.options()?;
        let asked = match table {
            Some(table) => TableName::parse(&table)?,
            None if names == NameStyle::Keep => TableName::bare(name.unwrap_or_default()),
            None => return Ok(false),
        };
        let name = catalog
            .resolve(&target.capabilities().storable_table(&asked))
            .await?;
        if catalog.describe(&name).await?.is_some() {
            return Ok(!is_hidden && source.identity().await? != target.identity().await?);
        }
    }
    Ok(true)
}

/// An entry for each part, which is a table.
async fn read_in_place(
    parts: &[SourceSelection<'_>],
    source: Arc<dyn Store>,
    job: &JobContext,
) -> Result<Vec<ImportEntry>> {
    let mut catalog = source.catalog().await?;
    let mut tables = Vec::new();
    for part in parts {
        tables.push(part.table(&mut *catalog, &*source, job).await?);
    }
    drop(catalog);
    let snapshot = SourceSnapshot::of(source.clone(), tables);
    let mut entries = Vec::new();
    for part in parts {
        let table = part
            .table(snapshot.catalog().await?.get(), &*source, job)
            .await?;
        let (name, settings) = (part.shown(&*source), ReadSettings::of(part.spec));
        let rows = snapshot
            .rows(SnapshotPart::Table(table.into()), settings, &name, false)
            .await?;
        entries.push(part.entry(name, rows, None)?);
    }
    Ok(entries)
}

/// An entry for each part, whose rows can be read once.
async fn read_together(
    parts: &[SourceSelection<'_>],
    source: &dyn Store,
    job: &JobContext,
) -> Result<Vec<ImportEntry>> {
    let mut cursors = Vec::new();
    for part in parts {
        cursors.push(part.cursor(source, job).await?);
    }
    let mut catalog = source.catalog().await?;
    if let [part] = parts {
        let cursor = cursors.pop().flatten();
        let (name, schema, batches) = part
            .read(&mut *catalog, source, job, cursor.as_ref())
            .await?;
        // The catalog holds the snapshot, so it lives until the rows have ended.
        let ended = futures::stream::once(async move { drop(catalog) }).filter_map(async |()| None);
        let rows = RowSource::stream(schema, batches.chain(ended).boxed());
        return Ok(vec![part.entry(name, rows, cursor)?]);
    }
    let mut tables = Vec::new();
    for part in parts {
        if part.query().is_none() {
            tables.push(part.table(&mut *catalog, source, job).await?);
        }
    }
    let selections = Vec::from_iter(
        tables.iter().map(Selection::Table).chain(
            parts
                .iter()
                .filter_map(SourceSelection::query)
                .map(Selection::Query),
        ),
    );
    catalog
        .hold(&selections)
        .await
        .map_err(|cause| cause.within(source.name()))?;
    let mut entries = Vec::new();
    for (part, cursor) in parts.iter().zip(cursors) {
        let (name, schema, batches) = part
            .read(&mut *catalog, source, job, cursor.as_ref())
            .await?;
        // One snapshot reads one table at a time, and one commit needs all their schemas at once.
        let row_source = RowSource::stream(schema, batches)
            .spooled(&name, job)
            .await?;
        entries.push(part.entry(name, row_source, cursor)?);
    }
    Ok(entries)
}
