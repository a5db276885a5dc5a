//! What a rewrite would do, from the same steps with nothing written.

use std::sync::Arc;

use async_trait::async_trait;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::{file_reader::FileReader, rewrite::Rewrite, table::TableVersion};
use crate::{
    blocking,
    error::{Error, Result},
    store::{Changes, PendingRows, Rehearsal, RowChanges, RowScope, Spared, TableWrite},
};

const MEMORY: usize = 32 << 20;

pub(super) struct DeltaRehearsal {
    tables: Vec<RehearsedRewrite>,
    stop: CancellationToken,
    _stop_if_dropped: DropGuard,
}

struct RehearsedRewrite {
    write: Arc<TableWrite>,
    table: Arc<TableVersion>,
    /// None for an overwrite, and while it works.
    rewrite: Option<Rewrite>,
    /// The rows that are only added.
    added: u64,
}

impl DeltaRehearsal {
    pub fn new(tables: Vec<(TableWrite, Arc<TableVersion>)>) -> Result<Self> {
        let rehearsed = |(write, table): (TableWrite, _)| {
            let clears = write.columns.is_empty()
                && write
                    .set
                    .as_ref()
                    .is_some_and(|set| set.scope == RowScope::AllRows && set.history.is_none());
            Ok(RehearsedRewrite {
                rewrite: (!clears)
                    .then(|| Rewrite::new(&write, MEMORY))
                    .transpose()?,
                write: Arc::new(write),
                table,
                added: 0,
            })
        };
        let stop = CancellationToken::new();
        Ok(Self {
            tables: tables.into_iter().map(rehearsed).collect::<Result<_>>()?,
            _stop_if_dropped: stop.clone().drop_guard(),
            stop,
        })
    }
}

impl RehearsedRewrite {
    async fn with_rewrite<T: Send + 'static>(
        &mut self,
        work: impl FnOnce(&mut Rewrite) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let rewrite = self.rewrite.take();
        let mut rewrite = rewrite.ok_or_else(|| Error::internal("an overwrite takes no rows"))?;
        let working = blocking::run(move || Ok((work(&mut rewrite)?, rewrite)));
        let (outcome, rewrite) = working.await?;
        self.rewrite = Some(rewrite);
        Ok(outcome)
    }

    async fn count(self, stop: CancellationToken) -> Result<RowChanges> {
        let Some(mut rewrite) = self.rewrite else {
            return Ok(RowChanges {
                deleted: self.table.count_rows().await?,
                ..RowChanges::default()
            });
        };
        let filter = rewrite.seal()?;
        let files = self.table.files(move |facts| filter.takes(facts)).await?;
        let reader = FileReader::new(self.table.client.clone(), rewrite.columns.clone(), stop);
        let rewritten = blocking::run(move || rewrite.apply(&reader, &files, None)).await?;
        let mut counts = rewritten.counts[0];
        counts.inserted += self.added;
        Ok(counts)
    }
}

#[async_trait]
impl Rehearsal for DeltaRehearsal {
    async fn stage(&mut self, table: usize, rows: Changes) -> Result<()> {
        let table = &mut self.tables[table];
        let write = table.write.clone();
        let rows = PendingRows::Changed(rows);
        let staging = table.with_rewrite(move |rewrite| rewrite.stage(0, &write.columns, rows));
        let added = staging.await?;
        table.added += added.map_or(0, |rows| rows.num_rows() as u64);
        Ok(())
    }

    async fn spare(&mut self, table: usize, spared: Spared) -> Result<()> {
        let table = &mut self.tables[table];
        if table.rewrite.is_none() {
            return Ok(());
        }
        table.with_rewrite(|rewrite| rewrite.spare(spared)).await
    }

    async fn counts(self: Box<Self>) -> Result<Vec<RowChanges>> {
        let mut counts = Vec::new();
        for table in self.tables {
            counts.push(table.count(self.stop.clone()).await?);
        }
        Ok(counts)
    }
}
