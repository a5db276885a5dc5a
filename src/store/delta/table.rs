//! One version of one table, as its log gives it.

use std::sync::Arc;

use arrow::array::AsArray;
use deltalake_core::{
    kernel::{Action, Metadata},
    logstore::LogStoreRef,
    table::state::DeltaTableState,
};
use percent_encoding::percent_decode_str;
use serde_json::{Value, json};
use tokio::sync::OnceCell;

use super::{
    client::DeltaClient,
    known::{KnownVersion, TableDefinition, TxnVersions},
    ledger,
    live_file::{FileFacts, LiveFile},
    protocol::{FeatureUsage, TableProtocol},
};
use crate::{
    blocking,
    error::{Error, Result},
    store::by_table,
};

/// A table that has had more commits than this since it was remembered is read anew.
const MOST_ENTRIES_BEHIND: usize = 1000;

pub(super) struct TableVersion {
    pub client: Arc<DeltaClient>,
    pub name: String,
    pub log: LogStoreRef,
    pub version: u64,
    definition: Arc<TableDefinition>,
    pub protocol: TableProtocol,
    pub usage: FeatureUsage,
    /// Some if this version was reached from one that was remembered.
    known: Option<KnownVersion>,
    state: OnceCell<DeltaTableState>,
    /// All of weirgate's `txn`s, read at once, since the kernel replays the log for each one that
    /// it is asked for.
    transactions: OnceCell<Option<Arc<TxnVersions>>>,
    undated: OnceCell<TxnVersions>,
}

/// The table's latest version, if the log leads there from one that is remembered.
async fn caught_up(client: &DeltaClient, name: &str) -> Result<Option<KnownVersion>> {
    let Some(mut known) = client.known.get(name) else {
        return Ok(None);
    };
    let entry = client.log_entry(name, known.version).await?;
    if entry.is_none_or(|entry| blake3::hash(&entry) != known.entry_hash) {
        return Ok(None);
    }
    for _ in 0..MOST_ENTRIES_BEHIND {
        let Some(entry) = client.log_entry(name, known.version + 1).await? else {
            return Ok(Some(known));
        };
        match known.followed_by(&entry) {
            Some(next) => known = next,
            None => break,
        }
    }
    Ok(None)
}

impl TableVersion {
    /// The table's latest version. None if the folder holds no table.
    pub async fn open(client: Arc<DeltaClient>, name: &str) -> Result<Option<Self>> {
        let Some(known) = caught_up(&client, name).await? else {
            client.known.remove(name);
            return Self::read(client, name).await;
        };
        client.known.put(name, known.clone());
        let table = Self::new(client, name, known.version, known.definition.clone())?;
        Ok(Some(Self {
            known: Some(known),
            ..table
        }))
    }

    async fn read(client: Arc<DeltaClient>, name: &str) -> Result<Option<Self>> {
        let log = client.log_store(name)?;
        let of_table = |cause: Error| cause.within(format!("table {name}"));
        let exists = client.ask(log.is_delta_table_location()).await;
        if !exists.map_err(of_table)? {
            return Ok(None);
        }
        let state = client.ask(DeltaTableState::try_new(&*log, None)).await;
        let state = state.map_err(of_table)?;
        if let Some(version) = state.metadata().configuration().get(by_table::FORMAT) {
            by_table::check_format(&format!("table {name}"), version)?;
        }
        let definition = TableDefinition {
            metadata: state.metadata().clone(),
            schema: serde_json::to_value(&*state.schema()).map_err(Error::internal)?,
            protocol: json!(state.protocol()),
        };
        let table = Self::new(client, name, state.version(), Arc::new(definition))?;
        Ok(Some(Self {
            state: OnceCell::from(state),
            ..table
        }))
    }

    fn new(
        client: Arc<DeltaClient>,
        name: &str,
        version: u64,
        definition: Arc<TableDefinition>,
    ) -> Result<Self> {
        Ok(Self {
            log: client.log_store(name)?,
            client,
            name: name.to_owned(),
            version,
            protocol: serde_json::from_value(definition.protocol.clone())
                .map_err(Error::internal)?,
            usage: FeatureUsage::of(&json!(definition.metadata)),
            definition,
            known: None,
            state: OnceCell::new(),
            transactions: OnceCell::new(),
            undated: OnceCell::new(),
        })
    }

    /// Makes the next [`Self::open`] cheap, unless the table has `txn`s with no time.
    pub async fn remember(&self) -> Result<()> {
        if self.known.is_none()
            && let Some(transactions) = self.transactions().await?
            && transactions.contains_key(ledger::LASTING)
            && let Some(entry) = self.client.log_entry(&self.name, self.version).await?
        {
            let known = KnownVersion {
                version: self.version,
                entry_hash: blake3::hash(&entry),
                definition: self.definition.clone(),
                earlier: transactions.clone(),
                later: TxnVersions::new(),
            };
            self.client.known.put(&self.name, known);
        }
        Ok(())
    }

    /// With the list of files, which costs as much as the table has files.
    pub async fn state(&self) -> Result<&DeltaTableState> {
        let read = || {
            self.client
                .ask(DeltaTableState::try_new(&*self.log, Some(self.version)))
        };
        self.state.get_or_try_init(read).await
    }

    pub fn next_version(&self) -> u64 {
        self.version + 1
    }

    pub fn metadata(&self) -> &Metadata {
        &self.definition.metadata
    }

    pub fn property(&self, name: &str) -> Option<&String> {
        self.metadata().configuration().get(name)
    }

    pub fn fields(&self) -> Result<Vec<Value>> {
        serde_json::from_value(self.definition.schema["fields"].clone()).map_err(Error::internal)
    }

    /// None if the log no longer has that version.
    pub async fn commit_info(&self, version: u64) -> Result<Option<Value>> {
        let Some(entry) = self.client.log_entry(&self.name, version).await? else {
            return Ok(None);
        };
        let info_in = |line| {
            let mut action = serde_json::from_slice::<Value>(line).ok()?;
            action.get_mut("commitInfo").map(Value::take)
        };
        let mut lines = entry.split(|byte| *byte == b'\n');
        Ok(Some(lines.find_map(info_in).unwrap_or_default()))
    }

    fn expires_transactions(&self) -> bool {
        self.property(ledger::RETENTION).is_some()
    }

    async fn unexpired_version_of(&self, application: &str) -> Result<Option<i64>> {
        let state = self.state().await?;
        self.client
            .ask(state.transaction_version(&*self.log, application))
            .await
    }

    async fn transactions(&self) -> Result<Option<&Arc<TxnVersions>>> {
        let read = || async {
            let all = ledger::at_version(&self.client, &self.name, self.version).await;
            all.map(|all| all.map(Arc::new))
        };
        Ok(self.transactions.get_or_try_init(read).await?.as_ref())
    }

    pub async fn version_of(&self, application: &str) -> Result<Option<i64>> {
        if let Some(known) = &self.known {
            return Ok(known.version_of(application));
        }
        let found = match self.transactions().await? {
            Some(versions) => versions.get(application).copied(),
            None => self.unexpired_version_of(application).await?,
        };
        match found {
            None if self.expires_transactions() => {
                Ok(self.undated_transactions().await?.get(application).copied())
            }
            found => Ok(found),
        }
    }

    /// The `txn`s of weirgate's that have no time, which the next commit writes again.
    pub async fn undated_transactions(&self) -> Result<&TxnVersions> {
        let find = || async {
            if self.known.is_some() || self.unexpired_version_of(ledger::LASTING).await?.is_some() {
                return Ok(TxnVersions::new());
            }
            let version = self.version;
            if !self.expires_transactions()
                && let Some(all) = ledger::at_version(&self.client, &self.name, version).await?
            {
                return Ok(all);
            }
            ledger::in_whole_log(&self.client, &self.name, version).await
        };
        self.undated.get_or_try_init(find).await
    }

    /// The files that are `wanted`, oldest first.
    pub async fn files(
        self: &Arc<Self>,
        wanted: impl Fn(&FileFacts) -> bool + Send + 'static,
    ) -> Result<Vec<LiveFile>> {
        let (table, state) = (self.clone(), self.state().await?.clone());
        // A table may have very many files.
        blocking::run(move || table.files_in(&state, &wanted)).await
    }

    fn files_in(
        &self,
        state: &DeltaTableState,
        wanted: &dyn Fn(&FileFacts) -> bool,
    ) -> Result<Vec<LiveFile>> {
        let added = state
            .add_actions_batches(false)
            .map_err(|cause| self.client.failure(&cause))?;
        let mut paths = added
            .iter()
            .filter_map(|batch| batch.column_by_name("path")?.as_string_opt::<i32>())
            .flatten()
            .flatten();
        let mut files = Vec::new();
        for file in state.log_data().iter() {
            let path = paths
                .next()
                .filter(|path| percent_decode_str(path).decode_utf8_lossy() == file.path());
            let Some(path) = path else {
                return Err(Error::internal("two lists of a table's files differ"));
            };
            let facts = FileFacts {
                partition_values: file.partition_values_map(),
                stats: file.stats(),
            };
            if !wanted(&facts) {
                continue;
            }
            // Readers match a removal's path letter for letter, and `deltalake-core` would encode
            // the path anew.
            let mut removal = json!(Action::Remove(file.remove_action(true)));
            removal["remove"]["path"] = path.into();
            let vector = file.deletion_vector_descriptor();
            files.push(LiveFile {
                path: file.object_store_path(),
                size: file.size().cast_unsigned(),
                modified: file.modification_time(),
                facts,
                hidden_rows: vector.map(|vector| vector.cardinality.cast_unsigned()),
                removal,
            });
        }
        files.sort_by(|a, b| (a.modified, &a.path).cmp(&(b.modified, &b.path)));
        Ok(files)
    }

    pub async fn count_rows(self: &Arc<Self>) -> Result<u64> {
        let mut rows = 0;
        for file in self.files(|_| true).await? {
            let written = match file.facts.statistics().num_records {
                Some(rows) => rows,
                None => {
                    let mut data = self.client.data_file(&self.name, &file)?;
                    let footer = self.client.ask(data.footer()).await?;
                    footer.metadata().file_metadata().num_rows().cast_unsigned()
                }
            };
            rows += written.saturating_sub(file.hidden_rows.unwrap_or(0));
        }
        Ok(rows)
    }

    /// Why none of the table's rows may be changed or deleted alone.
    pub fn why_rows_are_fixed(&self) -> Option<&'static str> {
        if self.usage.is_on("delta.appendOnly") {
            Some("it is append-only")
        } else if self.usage.is_on("delta.enableChangeDataFeed") {
            Some("it has a change data feed, which weirgate does not write")
        } else {
            None
        }
    }
}
