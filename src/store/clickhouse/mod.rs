//! ClickHouse, over HTTP with Arrow bodies.
//!
//! A [`load`] sends its rows to a [`staging`] table. Its [`commit`] takes the table's next
//! [`turn`], in which one atomic statement publishes the rows and the [`ledger`] gets the receipt.

mod address;
mod catalog;
mod client;
mod commit;
mod expiry;
mod ledger;
mod load;
mod owner;
mod quoting;
mod read;
mod rows;
mod settings;
mod speller;
mod staging;
mod statements;
mod turn;
mod type_name;
mod types;

#[cfg(test)]
mod conformance;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use arrow::array::RecordBatch;
use async_trait::async_trait;
use catalog::ClickHouseCatalog;
use chrono::Utc;
use client::ClickHouseClient;
use ledger::TableLedger;
use load::ClickHouseLoad;
use tokio_util::sync::CancellationToken;

use super::{
    Capabilities, Catalog, CheckpointName, Encoded, GroupMember, GroupOutcome, Store, StoreHandle,
    StoreKind, StoredColumn, Transaction, WritePlan,
    by_table::{self, SweepSchedule, TableLoad, TableStore, TableTask},
    migrations::Migration,
};
use crate::{
    error::Result,
    schema::{Column, TableName},
    spec::Maintenance,
};

pub(super) const KIND: StoreKind = StoreKind {
    prefixes: &["clickhouse:"],
    form: "clickhouse://HOST",
    has_path: false,
    takes_login_parameters: true,
    open: |address| Ok(StoreHandle::of(ClickHouse::new(address)?)),
};

struct ClickHouse {
    client: Arc<ClickHouseClient>,
    sweeps: SweepSchedule,
}

impl ClickHouse {
    fn new(address: &str) -> Result<Self> {
        let client = Arc::new(ClickHouseClient::new(address)?);
        Ok(Self {
            client,
            sweeps: SweepSchedule::new(),
        })
    }

    async fn clickhouse_catalog(&self) -> Result<ClickHouseCatalog> {
        self.client.probe().await?;
        Ok(ClickHouseCatalog::new(self.client.clone()))
    }
}

#[async_trait]
impl Store for ClickHouse {
    fn name(&self) -> &str {
        &self.client.name
    }

    fn capabilities(&self) -> Capabilities {
        Capabilities {
            abilities: by_table::abilities(),
            low_cardinality: true,
            lists_other_databases: true,
            max_name_bytes: 200,
            ..Capabilities::LEAST
        }
    }

    fn column_for(&self, column: &Column) -> StoredColumn {
        let declared = types::declared(column);
        let comment = declared.mark.unwrap_or_default();
        types::column(
            &column.name,
            &declared.native,
            &comment,
            self.client.years(),
        )
    }

    fn encode(&self, columns: &[StoredColumn], batch: &RecordBatch) -> Result<Encoded> {
        types::encode(columns, batch).map(Encoded::Batch)
    }

    async fn catalog(&self) -> Result<Box<dyn Catalog>> {
        Ok(Box::new(self.clickhouse_catalog().await?))
    }

    async fn begin(&self, plan: Arc<WritePlan>) -> Result<Option<Box<dyn Transaction>>> {
        let mut catalog = self.clickhouse_catalog().await?;
        by_table::begin(self, &mut catalog, plan).await
    }

    async fn commit_group(
        &self,
        members: &mut [GroupMember],
        _: &CancellationToken,
    ) -> Result<GroupOutcome> {
        self.client.probe().await?;
        by_table::commit_group(self, members).await
    }

    async fn forget_expired(&self, table: &TableName) -> Result<()> {
        let database = table.schema.as_deref().unwrap_or(self.client.database());
        let table = TableName::within(Some(&database.to_owned()), &table.name);
        if !self.sweeps.take_turn(&table.to_string()) {
            return Ok(());
        }
        TableLedger::new(&self.client, &table)
            .delete_expired(Utc::now())
            .await
    }

    async fn maintain(&self, tables: &[TableName], done: &mut Maintenance) -> Result<()> {
        self.client.probe().await?;
        let is_here = |table: &&TableName| {
            tables.len() == 1
                || table
                    .schema
                    .as_deref()
                    .is_none_or(|own| own == self.client.database())
        };
        // The catalogue lists other databases too.
        for table in tables.iter().filter(is_here) {
            self.forget_expired(table).await?;
            let ledger = TableLedger::new(&self.client, table);
            done.dropped_staging_tables += staging::drop_abandoned(&ledger).await?;
        }
        Ok(())
    }

    async fn migrate(&self, migration: &Migration) -> Result<bool> {
        by_table::migrate(self, migration).await
    }

    async fn has_batches_of(&self, source: &CheckpointName) -> Result<bool> {
        self.clickhouse_catalog()
            .await?
            .has_batches_of(source)
            .await
    }

    async fn identity(&self) -> Result<String> {
        self.clickhouse_catalog().await?.server_identity().await
    }
}

#[async_trait]
impl TableStore for ClickHouse {
    async fn load(&self, task: TableTask) -> Result<Box<dyn TableLoad>> {
        Ok(Box::new(
            ClickHouseLoad::begin(self.client.clone(), task).await?,
        ))
    }
}
