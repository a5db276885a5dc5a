//! weirgate's own tables in a ClickHouse database. They are a stored format.
//!
//! ClickHouse has no transactions, but only one `CREATE TABLE` of a name succeeds. So each commit
//! of a table is a numbered turn: an empty table whose comment names the staging table. Creating
//! the turn decides who commits.
//!
//! The table of receipts has three kinds of rows. An intent has turn 0, and is written before its
//! turn is taken. A receipt is a copy of an intent with the turn's number. A mark says how a
//! staging table stands. A group has one intent, with no key, which holds its members' receipts.

use std::{collections::HashSet, time::Duration};

use chrono::Utc;
use serde_json::json;

use super::{
    client::{ClickHouseClient, is_refusal},
    quoting::{database_of, literal, quoted, table},
    rows::{LedgerRow, RecordColumns, TurnIntent, has_expired},
    statements::DURABLE,
};
use crate::{
    error::{Result, fail},
    schema::TableName,
    store::by_table::{CommitRecord, FORMAT, check_format},
};

pub(super) const RECEIPTS: &str = "_weirgate_receipts";
const RECEIPT_COLUMNS: &str = "table_name String, stage String, turn UInt64, job String, \
                               import_key String, scope String, replaces UInt8, \
                               contents Array(String), at Int64, entry String, intent String";
/// Well within the default `max_query_size`.
const LIST_BYTES: usize = 128 << 10;
/// The server's clock, in the unit of the column `at`.
const NOW_MICROS: &str = "toUnixTimestamp64Micro(now64(6))";
/// In the name of a group's staging table, this stands in place of a key's hash.
pub(super) const GROUP: &str = "group";

/// How a staging table stands. A mark is a row whose `stage` is the table's name and one word.
#[derive(Clone, Copy)]
pub(super) enum StageMark {
    /// At the row's time, the table's import was running.
    Alive,
    /// The server has refused to publish the rows.
    Withdrawing,
    /// The rows will never be published.
    Withdrawn,
}

impl StageMark {
    fn on(self, stage: &str) -> String {
        match self {
            Self::Alive => format!("{stage} alive"),
            Self::Withdrawing => format!("{stage} withdrawing"),
            Self::Withdrawn => format!("{stage} withdrawn"),
        }
    }
}

/// A turn or a staging table, as the server lists it.
pub(super) struct OwnTable {
    pub name: String,
    pub uuid: String,
    comment: String,
}

/// Number 0 stands for a table that has had no turn.
#[derive(Default, PartialEq)]
pub(super) struct CommitTurn {
    pub number: u64,
    /// The staging table's first name.
    pub stage: String,
}

/// The records of one table.
pub(super) struct TableLedger<'a> {
    pub client: &'a ClickHouseClient,
    pub name: &'a TableName,
}

pub(super) fn parsed_record(text: &str) -> Result<CommitRecord> {
    CommitRecord::parse(serde_json::from_str(text).unwrap_or_default())
}

/// The texts as lists that each fit into a statement.
fn lists(texts: &[&str]) -> Vec<String> {
    let literals = Vec::from_iter(texts.iter().map(|text| literal(text)));
    let longest = literals.iter().map(|text| text.len() + ", ".len()).max();
    let chunks = literals.chunks((LIST_BYTES / longest.unwrap_or(1)).max(1));
    chunks.map(|chunk| chunk.join(", ")).collect()
}

/// The condition for the receipts that still count.
pub(super) fn is_live_receipt() -> String {
    format!("turn > 0 AND NOT {}", has_expired(Utc::now()))
}

impl<'a> TableLedger<'a> {
    pub fn new(client: &'a ClickHouseClient, name: &'a TableName) -> Self {
        Self { client, name }
    }

    /// Another table in this table's database, for a statement.
    pub fn sibling(&self, name: &str) -> String {
        table(&self.name.sibling(name))
    }

    fn prefix(&self, kind: &str) -> String {
        let hash = blake3::hash(self.name.name.as_bytes()).to_hex();
        format!("_weirgate_{kind}_{}_", &hash[..16])
    }

    /// What the names of this table's staging tables start with.
    pub fn staging_prefix(&self) -> String {
        self.prefix("stage")
    }

    /// The tables whose names start with `prefix`, in order.
    pub async fn tables(&self, prefix: &str) -> Result<Vec<OwnTable>> {
        let database = literal(database_of(self.name));
        let prefix = literal(prefix);
        let sql = format!(
            "SELECT name, toString(uuid), comment FROM system.tables \
             WHERE database = {database} AND startsWith(name, {prefix}) ORDER BY name"
        );
        let listed = |[name, uuid, comment]: [String; 3]| OwnTable {
            name,
            uuid,
            comment,
        };
        let rows = self.client.rows(&sql).await?;
        Ok(rows.into_iter().map(listed).collect())
    }

    /// The staging table that was created as `stage`. A helper may have added to its name.
    pub async fn staging_table(&self, stage: &str) -> Result<Option<OwnTable>> {
        Ok(self.tables(stage).await?.pop())
    }

    pub async fn drop_table(&self, name: &str) -> Result<()> {
        let table = self.sibling(name);
        let sql = format!("DROP TABLE IF EXISTS {table} SETTINGS max_table_size_to_drop = 0");
        self.client.execute(&sql).await
    }

    /// A table that is left over harms no commit, so a user who may not drop it goes on.
    pub async fn drop_if_allowed(&self, name: &str) -> Result<()> {
        match self.drop_table(name).await {
            Err(cause) if is_refusal(&cause) => Ok(()),
            dropped => dropped,
        }
    }

    /// Whether the table of receipts exists. Fails if its comment is like `weirgate.format=2`.
    pub async fn exists(&self) -> Result<bool> {
        let Some(receipts) = self.tables(RECEIPTS).await?.into_iter().next() else {
            return Ok(false);
        };
        if let Some((FORMAT, version)) = receipts.comment.split_once('=') {
            check_format(&self.sibling(RECEIPTS), version)?;
        }
        Ok(true)
    }

    async fn database_engine(&self) -> Result<Option<String>> {
        let database = literal(database_of(self.name));
        let sql = format!("SELECT engine FROM system.databases WHERE name = {database}");
        self.client.value(&sql).await
    }

    /// In a `Replicated` database each server has rows of its own, and a statement may run after
    /// its answer. An `Overlay` is the default database of an embedded engine, whose tables are in
    /// an `Atomic` one.
    pub async fn check_database(&self) -> Result<()> {
        match self.database_engine().await?.as_deref() {
            None | Some("Atomic" | "Overlay") => Ok(()),
            Some(engine) => fail!(
                StoreRefused,
                "the engine of database {} is {engine}, and only in an Atomic one can rows be \
                 published at one instant; choose another database",
                database_of(self.name)
            ),
        }
    }

    /// Creates the database and the table of receipts, where they are missing.
    pub async fn prepare(&self) -> Result<()> {
        if self.exists().await? {
            return Ok(());
        }
        if self.database_engine().await?.is_none() {
            let database = quoted(database_of(self.name));
            let sql = format!("CREATE DATABASE IF NOT EXISTS {database}");
            self.client.execute(&sql).await?;
            self.check_database().await?;
        }
        let sql = format!(
            "CREATE TABLE IF NOT EXISTS {} ({RECEIPT_COLUMNS}) ENGINE = MergeTree \
             ORDER BY (table_name, import_key, stage) SETTINGS {DURABLE}",
            self.sibling(RECEIPTS)
        );
        self.client.execute(&sql).await
    }

    /// The `FROM` and `WHERE` of this table's rows among the receipts.
    pub fn own_rows(&self) -> String {
        let name = literal(&self.name.name);
        format!("FROM {} WHERE table_name = {name}", self.sibling(RECEIPTS))
    }

    /// One expression of this table's rows. `rest` is a condition, and any clauses after it.
    async fn select(&self, expression: &str, rest: &str) -> Result<Vec<String>> {
        if !self.exists().await? {
            return Ok(Vec::new());
        }
        let sql = format!("SELECT {expression} {} AND {rest}", self.own_rows());
        let rows = self.client.rows::<1>(&sql).await?;
        Ok(rows.into_flattened())
    }

    pub async fn has_row(&self, condition: &str) -> Result<bool> {
        let found = self
            .select("stage", &format!("{condition} LIMIT 1"))
            .await?;
        Ok(!found.is_empty())
    }

    pub async fn latest_under_key(&self, key: &str) -> Result<Option<CommitRecord>> {
        let key = literal(key);
        let is_live = is_live_receipt();
        let rest = format!("import_key = {key} AND {is_live} ORDER BY turn DESC LIMIT 1");
        let latest = self.select("entry", &rest).await?.pop();
        latest.as_deref().map(parsed_record).transpose()
    }

    pub async fn used_keys(&self, keys: &[&str]) -> Result<HashSet<String>> {
        let mut used = HashSet::new();
        for list in lists(keys) {
            let condition = format!("import_key IN ({list}) AND {}", is_live_receipt());
            used.extend(self.select("import_key", &condition).await?);
        }
        Ok(used)
    }

    /// The condition for a staging table's intent and receipt. Those of a group have no key, and
    /// saying so lets the server use its index.
    fn is_of_stage(&self, stage: &str) -> String {
        let is_group = stage.starts_with(&format!("{}{GROUP}_", self.staging_prefix()));
        let key = if is_group { "import_key = '' AND " } else { "" };
        format!("{key}stage = {}", literal(stage))
    }

    /// Whether a batch of this followed source has been committed.
    pub async fn has_receipt_from(&self, source: &str) -> Result<bool> {
        // A receipt's report names the source of each of its partitions.
        let mention = literal(&format!("\"topic\":\"{source}\""));
        self.has_row(&format!("turn > 0 AND position(entry, {mention}) > 0"))
            .await
    }

    /// Among the marks of `--once` since the table's rows were last replaced, the latest for each
    /// `wanted` value of `key`. `key` is an expression of `mark`.
    pub async fn latest_marks(&self, key: &str, wanted: Vec<&str>) -> Result<Vec<String>> {
        let cleared = format!("SELECT max(turn) {} AND replaces", self.own_rows());
        let rest = format!("turn > 0 AND turn >= ({cleared}) ORDER BY turn DESC LIMIT 1 BY {key}");
        let key_of_each = key.replace("mark", "each");
        let mut marks = Vec::new();
        for list in lists(&wanted) {
            let found = format!(
                "arrayJoin(arrayFilter(each -> {key_of_each} IN ({list}), contents)) AS mark"
            );
            marks.extend(self.select(&found, &rest).await?);
        }
        Ok(marks)
    }

    pub async fn write_intent(
        &self,
        stage: &str,
        record: &RecordColumns,
        intent: &TurnIntent,
    ) -> Result<()> {
        let row = json!(LedgerRow {
            table_name: &self.name.name,
            stage,
            turn: 0,
            replaces: u8::from(!intent.step.moves()),
            intent: &json!(intent).to_string(),
            record,
        });
        self.insert(row.to_string()).await
    }

    pub async fn read_intent(&self, stage: &str) -> Result<TurnIntent> {
        let rest = format!("{} AND intent != '' LIMIT 1", self.is_of_stage(stage));
        let json = self.select("intent", &rest).await?.pop();
        match serde_json::from_str(&json.unwrap_or_default()) {
            Ok(intent) => Ok(intent),
            Err(cause) => fail!(
                StoreRefused,
                "the record of {stage} in {RECEIPTS} cannot be read ({cause})"
            ),
        }
    }

    async fn insert(&self, rows: String) -> Result<()> {
        let receipts = self.sibling(RECEIPTS);
        let statement =
            format!("INSERT INTO {receipts} SETTINGS async_insert = 0 FORMAT JSONEachRow");
        let insert = self.client.insert(&statement, rows.into());
        self.client.awaited().bound(insert).await
    }

    pub async fn mark(&self, stage: &str, mark: StageMark) -> Result<()> {
        let row = json!({ "table_name": self.name.name, "stage": mark.on(stage) });
        self.insert(row.to_string()).await
    }

    pub async fn has_mark(&self, stage: &str, mark: StageMark) -> Result<bool> {
        let mark = literal(&mark.on(stage));
        self.has_row(&format!("import_key = '' AND stage = {mark}"))
            .await
    }

    /// The mark has the server's time, so that the clocks of two machines are never compared.
    pub async fn mark_alive(&self, stage: &str) -> Result<()> {
        let sql = format!(
            "INSERT INTO {} (table_name, stage, at) SELECT {}, {}, {NOW_MICROS}{}",
            self.sibling(RECEIPTS),
            literal(&self.name.name),
            literal(&StageMark::Alive.on(stage)),
            self.client.profile().await?.for_select()?
        );
        self.client.execute(&sql).await
    }

    pub async fn was_alive_within(&self, stage: &str, time: Duration) -> Result<bool> {
        let mark = literal(&StageMark::Alive.on(stage));
        let micros = time.as_micros();
        self.has_row(&format!("stage = {mark} AND at >= {NOW_MICROS} - {micros}"))
            .await
    }

    /// Copies the turn's intent as its receipt.
    pub async fn write_receipt(&self, turn: &CommitTurn) -> Result<()> {
        let sql = format!(
            "INSERT INTO {} SELECT * REPLACE (toUInt64({}) AS turn) {} AND stage = {} LIMIT 1{}",
            self.sibling(RECEIPTS),
            turn.number,
            self.own_rows(),
            literal(&turn.stage),
            self.client.profile().await?.for_select()?
        );
        self.client.execute(&sql).await
    }

    /// Writes the group's own receipt and its members', in one insert.
    pub async fn write_group_receipts(
        &self,
        turn: &CommitTurn,
        members: &[RecordColumns],
    ) -> Result<()> {
        let own = RecordColumns::of_group();
        let line = |record| {
            let row = json!(LedgerRow {
                table_name: &self.name.name,
                stage: &turn.stage,
                turn: turn.number,
                replaces: 0,
                intent: "",
                record,
            });
            format!("{row}\n")
        };
        let lines = String::from_iter(members.iter().chain([&own]).map(line));
        self.insert(lines).await
    }

    pub async fn has_receipt(&self, stage: &str) -> Result<bool> {
        self.has_row(&format!("{} AND turn > 0", self.is_of_stage(stage)))
            .await
    }

    pub async fn last_turn(&self) -> Result<CommitTurn> {
        let prefix = self.prefix("turn");
        let Some(last) = self.tables(&prefix).await?.pop() else {
            return Ok(CommitTurn::default());
        };
        Ok(CommitTurn {
            number: last.name[prefix.len()..].parse().unwrap_or(0),
            stage: last.comment,
        })
    }

    /// The caller learns from [`Self::last_turn`] who got the turn.
    pub async fn try_to_take(&self, turn: &CommitTurn) -> Result<()> {
        let name = format!("{}{:020}", self.prefix("turn"), turn.number);
        let sql = format!(
            "CREATE TABLE IF NOT EXISTS {} (turn UInt8) ENGINE = Null COMMENT {}",
            self.sibling(&name),
            literal(&turn.stage)
        );
        self.client.execute(&sql).await
    }

    pub async fn drop_turns_before(&self, turn: &CommitTurn) -> Result<()> {
        let prefix = self.prefix("turn");
        for table in self.tables(&prefix).await? {
            let number = table.name[prefix.len()..].parse::<u64>();
            if number.is_ok_and(|number| number < turn.number) {
                self.drop_if_allowed(&table.name).await?;
            }
        }
        Ok(())
    }
}
