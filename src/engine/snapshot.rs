//! A source database's snapshot, from which a job reads its tables as often as it needs.

use std::sync::Arc;

use async_trait::async_trait;
use futures::{StreamExt, TryStreamExt};
use tokio::sync::{Mutex, OwnedMappedMutexGuard, OwnedMutexGuard};

use crate::{
    error::{Error, Result},
    pipeline::{ReadsAgain, RowSource},
    spec::{ImportSpec, Size},
    store::{Batches, Catalog, ReadLimits, Selection, Store, StoredTable},
};

/// The catalogue that holds the snapshot, for one user at a time.
pub(crate) struct HeldCatalog(OwnedMappedMutexGuard<CatalogSlot, SnapshotCatalog>);

struct SnapshotCatalog(Box<dyn Catalog>);

/// Empty until the snapshot is taken.
type CatalogSlot = Option<SnapshotCatalog>;

pub(crate) struct SourceSnapshot {
    source: Arc<dyn Store>,
    tables: Vec<StoredTable>,
    /// The name of the snapshot, if another session has taken it.
    exported: Option<String>,
    catalog: Arc<Mutex<CatalogSlot>>,
}

/// How an entry's options say to read.
#[derive(Clone, Copy)]
pub(crate) struct ReadSettings {
    limits: ReadLimits,
    allows_row_security: bool,
}

pub(crate) enum SnapshotPart {
    Table(Box<StoredTable>),
    Query(String),
}

struct SnapshotRows {
    snapshot: Arc<SourceSnapshot>,
    part: SnapshotPart,
    settings: ReadSettings,
    /// For messages.
    name: String,
}

impl HeldCatalog {
    pub fn get(&mut self) -> &mut dyn Catalog {
        &mut *self.0.0
    }
}

impl ReadSettings {
    pub fn of(spec: &ImportSpec) -> Self {
        let defaults = ReadLimits::default();
        let limit = |size: Option<Size>, default| {
            size.map_or(default, |size| size.bytes().clamp(1, 1 << 30))
        };
        Self {
            limits: ReadLimits {
                text: limit(spec.max_text_size, defaults.text),
                binary: limit(spec.max_binary_size, defaults.binary),
            },
            allows_row_security: spec.allow_row_security,
        }
    }

    pub fn apply(self, catalog: &mut dyn Catalog) {
        catalog.limit_values(self.limits);
        catalog.allow_row_security(self.allows_row_security);
    }
}

impl SnapshotPart {
    fn selection(&self) -> Selection<'_> {
        match self {
            Self::Table(table) => Selection::Table(table),
            Self::Query(sql) => Selection::Query(sql),
        }
    }
}

impl SourceSnapshot {
    /// `tables` are all that will be read.
    pub fn of(source: Arc<dyn Store>, tables: Vec<StoredTable>) -> Arc<Self> {
        Self::named(source, tables, None)
    }

    pub fn named(
        source: Arc<dyn Store>,
        tables: Vec<StoredTable>,
        exported: Option<String>,
    ) -> Arc<Self> {
        Arc::new(Self {
            source,
            tables,
            exported,
            catalog: Arc::default(),
        })
    }

    /// A table may have changed before the snapshot was taken, so describe it again through this.
    pub async fn catalog(&self) -> Result<HeldCatalog> {
        let mut slot = self.catalog.clone().lock_owned().await;
        let catalog = match slot.take() {
            Some(catalog) => catalog,
            None => {
                let mut catalog = self.source.catalog().await?;
                if let Some(name) = &self.exported {
                    catalog.use_snapshot(name);
                }
                let selections = Vec::from_iter(self.tables.iter().map(Selection::Table));
                let held = catalog.hold(&selections).await;
                held.map_err(|cause| cause.within(self.source.name()))?;
                SnapshotCatalog(catalog)
            }
        };
        Ok(HeldCatalog(OwnedMutexGuard::map(slot, |slot| {
            slot.insert(catalog)
        })))
    }

    /// With `only_schema`, it has no rows.
    pub async fn rows(
        self: &Arc<Self>,
        part: SnapshotPart,
        settings: ReadSettings,
        name: &str,
        only_schema: bool,
    ) -> Result<RowSource> {
        let mut catalog = self.catalog().await?;
        settings.apply(catalog.get());
        let schema = catalog.get().schema_of(part.selection()).await;
        let schema = schema.map_err(|cause| cause.within(name))?;
        if only_schema {
            return Ok(RowSource::Batches(schema, Arc::default()));
        }
        let rows = SnapshotRows {
            snapshot: self.clone(),
            part,
            settings,
            name: name.to_owned(),
        };
        Ok(RowSource::Database(schema, Arc::new(rows)))
    }
}

#[async_trait]
impl ReadsAgain for SnapshotRows {
    async fn read(&self) -> Result<Batches> {
        let mut catalog = self.snapshot.catalog().await?;
        self.settings.apply(catalog.get());
        let read = catalog.get().read(self.part.selection()).await;
        let name = self.name.clone();
        let (_, batches) = read.map_err(|cause| cause.within(&name))?;
        let named = move |cause: Error| {
            let _held_until_dropped = &catalog;
            cause.with_store_kind().within(&name)
        };
        Ok(batches.map_err(named).boxed())
    }

    async fn release(&self) {
        self.snapshot.catalog.lock().await.take();
    }
}
