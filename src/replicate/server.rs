//! The source's server: what it must allow, and the publication and the slot that are made there.

use std::sync::Arc;

use serde::{Deserialize, de::DeserializeOwned};
use tokio::sync::OnceCell;

use super::shape::{SHAPES, TablePart, TableShape};
use crate::{
    blocking,
    error::{Error, Result, fail},
    phrase::option,
    schema::names::quoted,
    spec::{ReplicateSpec, SlotStatus},
    store::{
        self, Store, StoreHandle,
        postgres::{LoggedDatabase, Lsn, WalSender},
        text_at,
    },
    waiting::Awaited,
};

/// No other program's slot is ever taken or dropped, since weirgate's all begin with this.
const PREFIX: &str = "weirgate_";
/// It takes the slot's name, and gives [`ServerFacts`].
const FACTS: &str = include_str!("server.sql");

#[derive(Deserialize)]
pub(super) struct ServerFacts {
    pub version: u32,
    is_standby: bool,
    wal_level: String,
    has_senders: bool,
    /// This and the role are as SQL names them.
    database: String,
    pub role: String,
    may_create: bool,
    /// In microseconds since 1970.
    pub now: i64,
    pub log_end: Lsn,
    /// Text that differs once the publication is altered, or made anew.
    pub publication: Option<String>,
    pub published: Vec<PublishedTable>,
    pub slot: Option<SlotFacts>,
    pub other_slots: Vec<String>,
    pub tables: Vec<ListedTable>,
}

#[derive(Deserialize)]
pub(super) struct PublishedTable {
    pub table: u32,
    /// It differs once the table has left the publication and come back.
    pub entry: u32,
    pub name: String,
    is_whole: bool,
}

#[derive(Deserialize)]
pub(super) struct SlotFacts {
    pub is_active: bool,
    pub is_lost: bool,
    pub confirmed: Lsn,
    held_from: Option<Lsn>,
}

#[derive(Deserialize)]
pub(super) struct ListedTable {
    pub oid: u32,
    pub schema: String,
    pub name: String,
    pub is_in_default_schema: bool,
    /// Its bare name finds it.
    pub is_visible: bool,
    /// For a partition.
    pub parent: Option<u32>,
    pub is_of_extension: bool,
}

impl ServerFacts {
    /// What keeps the server from being followed, each with what mends it.
    pub fn obstacles(&self) -> Vec<String> {
        let mut found = Vec::new();
        if self.is_standby {
            found.push("it is a standby: give the primary's address".to_owned());
        }
        if self.wal_level != "logical" {
            let level = &self.wal_level;
            found.push(format!(
                "its wal_level is {level}: ALTER SYSTEM SET wal_level = logical, and restart it"
            ));
        }
        if !self.has_senders {
            found.push(
                "it allows no replication: ALTER SYSTEM SET max_wal_senders = 10, and restart it"
                    .to_owned(),
            );
        }
        if !self.may_create && self.publication.is_none() {
            let Self { database, role, .. } = self;
            found.push(format!("the role may not create a publication: GRANT CREATE ON DATABASE {database} TO {role}"));
        }
        found
    }

    /// The table's entry in the publication, if that has all of the table.
    pub fn entry_of(&self, table: u32) -> Option<u32> {
        let mut whole = self.published.iter().filter(|published| published.is_whole);
        Some(whole.find(|published| published.table == table)?.entry)
    }

    pub fn status(&self, name: &str) -> Option<SlotStatus> {
        let slot = self.slot.as_ref()?;
        Some(SlotStatus {
            slot: name.to_owned(),
            active: slot.is_active,
            lost: slot.is_lost,
            lag_bytes: self.log_end.saturating_sub(slot.confirmed),
            held_bytes: slot
                .held_from
                .map_or(0, |start| self.log_end.saturating_sub(start)),
            tables: self
                .published
                .iter()
                .map(|table| table.name.clone())
                .collect(),
        })
    }
}

/// A snapshot that has just the transactions which committed before a place in the log.
pub(super) struct SlotSnapshot {
    pub name: String,
    pub position: Lsn,
    /// The snapshot lasts while this connection does.
    _exporter: WalSender,
}

pub(super) struct SourceServer {
    pub database: LoggedDatabase,
    /// The same database, to read tables from.
    tables: StoreHandle,
    store: StoreHandle,
    slot: OnceCell<String>,
}

pub(super) fn parse_lsn(text: &str) -> Result<Lsn> {
    let half = |digits| Lsn::from_str_radix(digits, 16).ok();
    let halves = text.split_once('/');
    let position = halves.and_then(|(high, low)| Some(half(high)? << 32 | half(low)?));
    position.ok_or_else(|| Error::internal("the source sent a malformed position"))
}

impl SourceServer {
    /// It connects to nothing yet.
    pub fn new(spec: &ReplicateSpec, store: StoreHandle) -> Result<Self> {
        let given = spec.slot.as_deref();
        let slot =
            given.map(|name| format!("{PREFIX}{}", name.strip_prefix(PREFIX).unwrap_or(name)));
        let is_allowed = |sign: u8| matches!(sign, b'a'..=b'z' | b'0'..=b'9' | b'_');
        if slot
            .as_ref()
            .is_some_and(|name| name.len() > 63 || !name.bytes().all(is_allowed))
        {
            fail!(
                Usage,
                [
                    option("slot"),
                    " takes at most 54 small letters, digits and underscores"
                ]
            );
        }
        Ok(Self {
            database: LoggedDatabase::new(spec.source()?)?,
            tables: store::open(spec.source()?)?,
            store,
            slot: OnceCell::new_with(slot),
        })
    }

    pub fn name(&self) -> &str {
        &self.database.name
    }

    pub async fn tables(&self) -> Result<Arc<dyn Store>> {
        self.tables.connect().await
    }

    /// The name of the slot and the publication. It does not depend on the source's host, so that a
    /// failover is noticed.
    pub async fn slot(&self) -> Result<&str> {
        let derive = || async {
            const ABOUT: &str =
                "SELECT current_database()::text, current_setting('server_version_num')";
            let about = self.database.query(ABOUT, &[]).await?.concat();
            if text_at(&about, 1)
                .parse()
                .is_ok_and(|version: u32| version < 130_000)
            {
                fail!(
                    StoreRefused,
                    "{} is older than PostgreSQL 13; upgrade it",
                    self.name()
                );
            }
            // A store on disk is known by the folder around it, so that must be there from the start.
            if let Some(folder) =
                store::local_path(self.store.name()).and_then(|path| path.parent())
            {
                let folder = folder.to_owned();
                blocking::run(move || Ok(std::fs::create_dir_all(folder).ok())).await?;
            }
            let identity = self.store.connect().await?.identity().await?;
            let hash = blake3::hash(format!("{identity} {}", text_at(&about, 0)).as_bytes());
            Ok(format!("{PREFIX}{}", &hash.to_hex()[..12]))
        };
        Ok(self.slot.get_or_try_init(derive).await?)
    }

    async fn json<T: DeserializeOwned>(&self, sql: &str, parameter: &str) -> Result<T> {
        let row = self.database.query(sql, &[parameter]).await?.concat();
        serde_json::from_str(text_at(&row, 0)).map_err(Error::internal)
    }

    pub async fn facts(&self) -> Result<ServerFacts> {
        self.json(FACTS, self.slot().await?).await
    }

    /// Those of the tables that still exist.
    pub async fn shapes(&self, tables: impl Iterator<Item = u32>) -> Result<Vec<TableShape>> {
        self.json(SHAPES, &id_array(tables)).await
    }

    /// How much of the disk the rows of these parts take. It waits for a part that is locked.
    pub async fn bytes_of(&self, parts: &[&TablePart]) -> Result<u64> {
        const BYTES: &str =
            "SELECT coalesce(sum(pg_relation_size(id)), 0)::text FROM unnest($1::oid[]) id";
        self.json(BYTES, &id_array(parts.iter().map(|part| part.oid)))
            .await
    }

    async fn alter_publication(&self, change: &str, tables: &[&str]) -> Result<()> {
        if !tables.is_empty() {
            let name = quoted(self.slot().await?);
            let sql = format!(
                "ALTER PUBLICATION {name} {change} TABLE ONLY {}",
                tables.join(", ONLY ")
            );
            self.database.query(&sql, &[]).await?;
        }
        Ok(())
    }

    /// Takes all other tables out of the publication, and gives their names.
    pub async fn publish_no_more_than<'a>(
        &self,
        facts: &'a ServerFacts,
        wanted: &[&TableShape],
    ) -> Result<Vec<&'a str>> {
        let is_wanted = |published: &&PublishedTable| {
            published.is_whole && wanted.iter().any(|table| table.oid == published.table)
        };
        let others = facts
            .published
            .iter()
            .filter(|published| !is_wanted(published));
        let names = Vec::from_iter(others.map(|published| published.name.as_str()));
        self.alter_publication("DROP", &names).await?;
        Ok(names)
    }

    pub async fn publish(&self, facts: &ServerFacts, wanted: &[&TableShape]) -> Result<()> {
        if facts.publication.is_none() {
            let generated = if facts.version >= 180_000 {
                ", publish_generated_columns = stored"
            } else {
                ""
            };
            let name = quoted(self.slot().await?);
            let sql = format!(
                "CREATE PUBLICATION {name} WITH (publish_via_partition_root = true{generated})"
            );
            self.database.query(&sql, &[]).await?;
        }
        let missing = wanted
            .iter()
            .filter(|table| facts.entry_of(table.oid).is_none());
        let names = Vec::from_iter(missing.map(|table| table.qualified.as_str()));
        self.alter_publication("ADD", &names).await
    }

    /// Makes the replica's slot, or else one that ends with its snapshot. The server first waits for
    /// the transactions that are writing.
    pub async fn snapshot(&self, of_own_slot: bool) -> Result<SlotSnapshot> {
        let slot = if of_own_slot {
            self.slot().await?.to_owned()
        } else {
            format!("{PREFIX}copy_{} TEMPORARY", uuid::Uuid::now_v7().simple())
        };
        let command = format!("CREATE_REPLICATION_SLOT {slot} LOGICAL pgoutput EXPORT_SNAPSHOT");
        let mut exporter = self.database.wal_sender().await?;
        let awaited = Awaited::lock(format!("the open transactions of {} to end", self.name()));
        let created = awaited.patiently().bound(exporter.row(&command)).await?;
        Ok(SlotSnapshot {
            name: text_at(&created, 2).to_owned(),
            position: parse_lsn(text_at(&created, 1))?,
            _exporter: exporter,
        })
    }

    /// Removes the slot and the publication, if they are there.
    pub async fn remove(&self) -> Result<()> {
        const DROP_SLOT: &str = "SELECT pg_drop_replication_slot(slot_name)::text FROM pg_replication_slots \
                                 WHERE slot_name = $1::name AND database = current_database()";
        let name = self.slot().await?;
        self.database.query(DROP_SLOT, &[name]).await?;
        let drop_publication = format!("DROP PUBLICATION IF EXISTS {}", quoted(name));
        self.database.query(&drop_publication, &[]).await?;
        Ok(())
    }
}

fn id_array(ids: impl Iterator<Item = u32>) -> String {
    format!(
        "{{{}}}",
        Vec::from_iter(ids.map(|id| id.to_string())).join(",")
    )
}
