//! An import's staging table, from its creation until it is published or dropped.
//!
//! An import drops its own staging table if it can. Otherwise the next import into the same table
//! does, but only once the staging table's import has ended or can no longer commit.

use std::{sync::Arc, time::Duration};

use tokio_util::task::AbortOnDropHandle;

use super::{
    client::{ClickHouseClient, is_refusal},
    ledger::{GROUP, TableLedger},
    owner::{self, OwnerState, StagingOwner},
    quoting::{database_of, literal, table},
    statements::{self, DURABLE},
};
use crate::{
    error::{Error, Result},
    retry::Backoff,
    schema::{Change, TableName},
    store::by_table::TableTask,
};

/// How often an import marks its staging table as alive, for the imports of other machines.
const HEARTBEAT: Duration = Duration::from_secs(600);
/// An import of another machine that has sent neither rows nor a mark for this long has ended.
const SILENCE: Duration = Duration::from_secs(3600);
/// How long an import that has failed tries to drop its staging table.
const DROPPING_TIME: Duration = Duration::from_secs(5);

pub(super) struct StagingTable {
    pub client: Arc<ClickHouseClient>,
    pub task: TableTask,
    /// The table's prefix, the hash of the import's key, and the owner's id.
    pub name: TableName,
    /// False once a turn may name the table, since the table must then stay for that turn.
    pub may_drop: bool,
    _owner: StagingOwner,
    _heartbeat: AbortOnDropHandle<()>,
}

impl StagingTable {
    /// Creates the staging table with the columns that the task's table will have.
    pub async fn create(client: Arc<ClickHouseClient>, task: TableTask) -> Result<Self> {
        let target = &task.table().name;
        let ledger = TableLedger::new(&client, target);
        ledger.prepare().await?;
        drop_abandoned(&ledger).await?;
        let owner = StagingOwner::new().await;
        let name = target.sibling(format!("{}{}", key_prefix(&ledger, &task), owner.id));
        let heartbeat = tokio::spawn(keep_alive(
            client.clone(),
            target.clone(),
            name.name.clone(),
        ));
        let staging = Self {
            client,
            task,
            name,
            may_drop: true,
            _owner: owner,
            _heartbeat: AbortOnDropHandle::new(heartbeat),
        };
        match staging.define().await {
            Ok(()) => Ok(staging),
            Err(cause) => {
                // A statement whose reply was lost may have created the table.
                staging.clear_away().await;
                Err(cause)
            }
        }
    }

    async fn define(&self) -> Result<()> {
        let write = self.task.table();
        let stage = table(&self.name);
        let mut definition = Vec::new();
        if !write.creates() {
            definition.push(format!("CREATE TABLE {stage} AS {}", table(&write.name)));
            definition.push(format!("ALTER TABLE {stage} MODIFY SETTING {DURABLE}"));
        }
        // The exchange takes the place of the drop.
        let changes = write.changes.strip_prefix(&[Change::DropTable]);
        definition.extend(statements::for_changes(
            &stage,
            changes.unwrap_or(&write.changes),
        )?);
        let Some((create, alterations)) = definition.split_first() else {
            return Err(Error::internal("a staging table has no definition"));
        };
        self.client.execute(create).await?;
        for alteration in alterations {
            self.unless_dropped(self.client.execute(alteration)).await?;
        }
        Ok(())
    }

    /// The ledger of the table that the rows are for.
    pub fn ledger(&self) -> TableLedger<'_> {
        TableLedger::new(&self.client, &self.task.table().name)
    }

    /// Awaits work on the staging table. An import of the same key that commits first drops this
    /// table, and the server's refusal then becomes the error for an overtaken task.
    pub async fn unless_dropped<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let outcome = work.await;
        if outcome.as_ref().is_err_and(is_refusal)
            && let Ok(None) = self.ledger().staging_table(&self.name.name).await
        {
            return Err(self.task.overtaken());
        }
        outcome
    }

    /// For an import that has used its key up, so that no other import with the key can commit.
    /// The commit stands whether or not this succeeds.
    pub async fn drop_rivals(&self) {
        let ledger = self.ledger();
        let rivals = ledger.tables(&key_prefix(&ledger, &self.task)).await;
        for rival in rivals.unwrap_or_default() {
            ledger.drop_table(&rival.name).await.ok();
        }
    }

    pub async fn clear_away(mut self) {
        if self.may_drop {
            self.may_drop = false;
            drop_persistently(self.client.clone(), self.name.clone()).await;
        }
    }
}

impl Drop for StagingTable {
    fn drop(&mut self) {
        if self.may_drop
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            runtime.spawn(drop_persistently(self.client.clone(), self.name.clone()));
        }
    }
}

/// The start of the names of all staging tables for one table and one key. Without a key, the job
/// counts as one.
fn key_prefix(ledger: &TableLedger, task: &TableTask) -> String {
    if task.is_group {
        return format!("{}{GROUP}_", ledger.staging_prefix());
    }
    let key = task.claim().map_or(&task.plan.job, |claim| &claim.key);
    let hash = blake3::hash(key.as_bytes()).to_hex();
    format!("{}{}_", ledger.staging_prefix(), &hash[..16])
}

async fn keep_alive(client: Arc<ClickHouseClient>, target: TableName, stage: String) {
    let ledger = TableLedger::new(&client, &target);
    loop {
        tokio::time::sleep(HEARTBEAT).await;
        // Several marks fit into `SILENCE`, so one may be lost.
        ledger.mark_alive(&stage).await.ok();
    }
}

/// Outlasts a cut connection or a short outage. After that, the table is left to the next import.
async fn drop_persistently(client: Arc<ClickHouseClient>, stage: TableName) {
    let ledger = TableLedger::new(&client, &stage);
    let dropping = Backoff::for_request().retry(
        || ledger.drop_table(&stage.name),
        |cause| cause.kind().is_retryable(),
    );
    tokio::time::timeout(DROPPING_TIME, dropping).await.ok();
}

/// Drops the staging tables that ended imports have left for the ledger's table, and gives how many
/// they were.
pub(super) async fn drop_abandoned(ledger: &TableLedger<'_>) -> Result<u64> {
    let prefix = ledger.staging_prefix();
    let mut abandoned = Vec::new();
    for [name, activity] in ledger.client.rows(&activity_query(ledger)).await? {
        let owner_id = name[prefix.len()..].split('_').nth(1).unwrap_or_default();
        let is_abandoned = match owner::state_of(owner_id).await {
            OwnerState::Running => false,
            OwnerState::Ended => true,
            OwnerState::Unknown => {
                activity == "silent" && !ledger.was_alive_within(&name, SILENCE).await?
            }
        };
        if is_abandoned {
            abandoned.push(name);
        }
    }
    if !abandoned.is_empty() {
        // An import may have taken a turn before it ended, and that turn needs the rows.
        ledger.settle().await?;
    }
    for name in &abandoned {
        ledger.drop_if_allowed(name).await?;
    }
    Ok(abandoned.len() as u64)
}

/// Selects each staging table's name, and `silent` if the table has not changed for [`SILENCE`].
fn activity_query(ledger: &TableLedger) -> String {
    let database = literal(database_of(ledger.name));
    let prefix = literal(&ledger.staging_prefix());
    let since = format!("now() - {}", SILENCE.as_secs());
    let with_new_rows = format!(
        "SELECT table FROM system.parts \
         WHERE database = {database} AND startsWith(table, {prefix}) \
         AND modification_time >= {since}"
    );
    format!(
        "SELECT name, \
         if(metadata_modification_time < {since} AND name NOT IN ({with_new_rows}), 'silent', '') \
         FROM system.tables WHERE database = {database} AND startsWith(name, {prefix})"
    )
}
