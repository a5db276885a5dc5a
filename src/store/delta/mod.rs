//! Delta Lake, in a folder or on object storage. A table is a folder, and an import is one entry
//! of the table's log.
//!
//! A [`load`] writes Parquet [`files`], and a [`commit`] puts the log entry that names them. A
//! [`rewrite`] changes stored rows, and [`upkeep`] compacts and vacuums.

mod actions;
mod catalog;
mod client;
mod column_writer;
mod commit;
mod compaction;
mod data_file;
mod encoder;
mod file_columns;
mod file_reader;
mod files;
mod key_index;
mod key_run;
mod keys;
mod known;
mod ledger;
mod live_file;
mod load;
mod parquet_file;
mod protocol;
mod read;
mod rehearsal;
mod replacement;
mod rewrite;
mod skipping;
mod sort;
mod statements;
mod statistics;
mod table;
mod types;
mod undo;
mod upkeep;
mod vacuum;
mod values;
mod writers;

#[cfg(test)]
mod conformance;
#[cfg(test)]
mod tests;

use std::{collections::BTreeMap, sync::Arc};

use arrow::array::RecordBatch;
use async_trait::async_trait;
use catalog::DeltaCatalog;
use client::{DeltaClient, LakePlace};
use compaction::Thoroughness;
use load::DeltaLoad;
use rehearsal::DeltaRehearsal;
use tokio::sync::OnceCell;
use tokio_util::sync::CancellationToken;

use super::{
    Capabilities, Catalog, CheckpointName, Checkpoints, Encoded, GroupMember, GroupOutcome,
    Position, Rehearsal, Store, StoreHandle, StoreKind, StoredColumn, TableWrite, Transaction,
    WritePlan,
    by_table::{self, SweepSchedule, TableLoad, TableStore, TableTask},
    identity,
    migrations::Migration,
};
use crate::{
    error::Result,
    schema::{Column, TableName},
    spec::{Maintenance, Receipt, address},
};

pub(super) const KIND: StoreKind = StoreKind {
    prefixes: &["delta:"],
    form: "delta:FOLDER",
    has_path: true,
    takes_login_parameters: false,
    open: |address| Ok(StoreHandle::of(Delta::new(address)?)),
};

struct Delta {
    name: String,
    place: LakePlace,
    /// Made on first use, since making it reads the disk.
    client: OnceCell<Arc<DeltaClient>>,
    sweeps: SweepSchedule,
}

impl Delta {
    fn new(address: &str) -> Result<Self> {
        let place = identity::after_scheme(address);
        let name = if address::is_address(place) {
            format!("delta:{}", address::masked(place))
        } else {
            address.to_owned()
        };
        let place = LakePlace::parse(place).map_err(|cause| cause.within(&name))?;
        Ok(Self {
            name,
            place,
            client: OnceCell::new(),
            sweeps: SweepSchedule::new(),
        })
    }

    async fn client(&self) -> Result<Arc<DeltaClient>> {
        let connect = || DeltaClient::connect(self.place.clone());
        self.client.get_or_try_init(connect).await.cloned()
    }

    async fn delta_catalog(&self) -> Result<DeltaCatalog> {
        Ok(DeltaCatalog::new(self.client().await?))
    }
}

#[async_trait]
impl Store for Delta {
    fn name(&self) -> &str {
        &self.name
    }

    fn capabilities(&self) -> Capabilities {
        Capabilities {
            abilities: by_table::merging_abilities(),
            widens: true,
            nested_columns: true,
            transactional_ddl: true,
            atomic_receipt: true,
            lays_out_files: true,
            not_in_names: " \t\n\r,;{}()=",
            ..Capabilities::LEAST
        }
    }

    fn column_for(&self, column: &Column) -> StoredColumn {
        types::column_for(column)
    }

    fn encode(&self, columns: &[StoredColumn], batch: &RecordBatch) -> Result<Encoded> {
        types::encode(columns, batch).map(Encoded::Batch)
    }

    async fn catalog(&self) -> Result<Box<dyn Catalog>> {
        Ok(Box::new(self.delta_catalog().await?))
    }

    async fn begin(&self, plan: Arc<WritePlan>) -> Result<Option<Box<dyn Transaction>>> {
        let mut catalog = self.delta_catalog().await?;
        // The commit compares the steps again. A batch that has lost already writes no files.
        if let Some(advance) = &plan.advance {
            catalog.check_steps(advance).await?;
        }
        for table in &plan.tables {
            catalog.check_may_rewrite(table).await?;
        }
        by_table::begin(self, &mut catalog, plan).await
    }

    async fn rehearse(&self, tables: &[TableWrite]) -> Result<Box<dyn Rehearsal>> {
        let mut catalog = self.delta_catalog().await?;
        let mut versions = Vec::new();
        for table in tables {
            catalog.check_may_rewrite(table).await?;
            versions.push((table.clone(), catalog.existing(&table.name).await?));
        }
        Ok(Box::new(DeltaRehearsal::new(versions)?))
    }

    async fn maintain(&self, tables: &[TableName], done: &mut Maintenance) -> Result<()> {
        let client = self.client().await?;
        for table in tables {
            upkeep::maintain(&client, table, Thoroughness::Full, done).await?;
        }
        Ok(())
    }

    async fn commit_group(
        &self,
        members: &mut [GroupMember],
        _: &CancellationToken,
    ) -> Result<GroupOutcome> {
        if let Some(write) = members
            .iter()
            .flat_map(|member| &member.plan.tables)
            .find(|write| write.apply.merges())
            && self
                .delta_catalog()
                .await?
                .check_may_rewrite(write)
                .await
                .is_err()
        {
            return Ok(GroupOutcome::Refused);
        }
        by_table::commit_group(self, members).await
    }

    async fn forget_expired(&self, table: &TableName) -> Result<()> {
        if !self.sweeps.take_turn(&table.name) {
            return Ok(());
        }
        keys::sweep(&self.client().await?, &table.name).await
    }

    async fn undo(&self, undone: &Receipt, receipt: Receipt) -> Result<Receipt> {
        undo::undo(&self.client().await?, undone, receipt).await
    }

    async fn migrate(&self, migration: &Migration) -> Result<bool> {
        by_table::migrate(self, migration).await
    }

    fn checkpoints(&self) -> Option<&dyn Checkpoints> {
        Some(self)
    }

    async fn identity(&self) -> Result<String> {
        identity::of_place(identity::after_scheme(&self.name)).await
    }
}

#[async_trait]
impl Checkpoints for Delta {
    async fn positions(
        &self,
        checkpoint: &CheckpointName,
        parts: &[i32],
    ) -> Result<BTreeMap<i32, Position>> {
        self.delta_catalog()
            .await?
            .positions(checkpoint, parts)
            .await
    }
}

#[async_trait]
impl TableStore for Delta {
    async fn load(&self, task: TableTask) -> Result<Box<dyn TableLoad>> {
        let client = self.client().await?;
        client.check_conditional_puts().await?;
        Ok(Box::new(DeltaLoad::new(client, task)?))
    }
}
