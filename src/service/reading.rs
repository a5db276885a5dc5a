//! Describing and reading tables for a caller, who gets only users' tables within its scope.

use std::{fs::File, io::Seek};

use arrow::{
    array::RecordBatch,
    datatypes::{Schema, SchemaRef},
    ipc::{reader::StreamReader, writer::StreamWriter},
};
use futures::{StreamExt, TryStreamExt, stream};
use tokio::{runtime::Handle, sync::mpsc};
use tokio_stream::wrappers::ReceiverStream;

use super::{admission::RunPermit, replica::Replica, request::Requester};
use crate::{
    blocking,
    engine::{TableInfo, find_table},
    error::Result,
    pipeline::Patience,
    schema::TableName,
    source::Spool,
    store::{Batches, Catalog, Selection},
};

/// A table that is being read from one snapshot.
struct SnapshotRead {
    schema: SchemaRef,
    batches: Batches,
    _permit: RunPermit,
    /// The session that `batches` come from.
    _catalog: Box<dyn Catalog>,
}

impl Replica {
    pub async fn tables(&self, requester: &Requester, store: &str) -> Result<Vec<TableName>> {
        let _permit = self.run_permit(requester, store, "").await?;
        let mut catalog = self.store(store)?.engine.store.catalog().await?;
        let mut held = Vec::new();
        for (table, _) in catalog.tables().await? {
            // A store with no schemas has made the two parts of a name one.
            let in_parts = TableName::parse(&table.name).ok();
            let in_parts =
                in_parts.filter(|parts| parts.schema.is_some() && requester.tables.holds(parts));
            match in_parts {
                _ if requester.tables.holds(&table) => held.push(table),
                Some(parts) if catalog.resolve(&parts).await? == table => held.push(parts),
                _ => {}
            }
        }
        Ok(held)
    }

    pub async fn describe(
        &self,
        requester: &Requester,
        store: &str,
        table: &str,
    ) -> Result<TableInfo> {
        let _permit = self.run_permit(requester, store, table).await?;
        let store = self.store(store)?.engine.store.connect().await?;
        let mut catalog = store.catalog().await?;
        let stored = find_table(&*store, &mut *catalog, table, Some(&requester.tables)).await?;
        Ok(TableInfo::of(table, stored))
    }

    async fn scan(&self, requester: &Requester, store: &str, table: &str) -> Result<SnapshotRead> {
        let permit = self.run_permit(requester, store, table).await?;
        let store = self.store(store)?.engine.store.connect().await?;
        let mut catalog = store.catalog().await?;
        let stored = find_table(&*store, &mut *catalog, table, Some(&requester.tables)).await?;
        let (schema, batches) = catalog.read(Selection::Table(&stored)).await?;
        Ok(SnapshotRead {
            schema,
            batches,
            _permit: permit,
            _catalog: catalog,
        })
    }

    /// The schema of the batches that [`Replica::read`] gives.
    pub async fn schema(&self, requester: &Requester, store: &str, table: &str) -> Result<Schema> {
        let scan = self.scan(requester, store, table).await?;
        Ok(Schema::clone(&scan.schema))
    }

    /// Once the reader proves slow, the rest goes to disk. That ends the snapshot, and frees the
    /// run permit.
    pub async fn read(
        &self,
        requester: &Requester,
        store: &str,
        table: &str,
    ) -> Result<(SchemaRef, Batches)> {
        let scan = self.scan(requester, store, table).await?;
        let schema = scan.schema.clone();
        let (outbox, inbox) = mpsc::channel(1);
        let forwarding = tokio::spawn(scan.forward(outbox));
        let rest = stream::once(async { forwarding.await? }).try_flatten();
        let batches = ReceiverStream::new(inbox).map(Ok).chain(rest);
        Ok((schema, batches.boxed()))
    }
}

impl SnapshotRead {
    /// Sends batches for as long as the reader keeps up, and gives the rest from a spool.
    async fn forward(mut self, outbox: mpsc::Sender<RecordBatch>) -> Result<Batches> {
        let mut patience = Patience::new();
        while let Some(room) = patience.wait(outbox.reserve()).await {
            let batch = self.batches.try_next().await?;
            match (room, batch) {
                (Ok(room), Some(batch)) => room.send(batch),
                _ => return Ok(stream::empty().boxed()),
            }
        }
        let runtime = Handle::current();
        let Self {
            schema,
            batches,
            _permit,
            _catalog,
        } = self;
        let spool = blocking::run(move || spool(&schema, batches, &outbox, &runtime)).await?;
        Ok(read_back(spool))
    }
}

/// Writes `batches` to a temporary file, until they end or the reader of `outbox` goes.
fn spool(
    schema: &Schema,
    mut batches: Batches,
    outbox: &mpsc::Sender<RecordBatch>,
    runtime: &Handle,
) -> Result<StreamReader<File>> {
    let file = tempfile::tempfile().map_err(Spool::failed)?;
    let mut writer = StreamWriter::try_new(file, schema).map_err(Spool::failed)?;
    while !outbox.is_closed()
        && let Some(batch) = runtime.block_on(batches.next())
    {
        writer.write(&batch?).map_err(Spool::failed)?;
    }
    let mut file = writer.into_inner().map_err(Spool::failed)?;
    file.rewind().map_err(Spool::failed)?;
    Ok(StreamReader::try_new(file, None)?)
}

fn read_back(spool: StreamReader<File>) -> Batches {
    let batches = stream::try_unfold(spool, |mut spool| {
        blocking::run(move || {
            let batch = spool.next().transpose()?;
            Ok(batch.map(|batch| (batch, spool)))
        })
    });
    batches.boxed()
}
