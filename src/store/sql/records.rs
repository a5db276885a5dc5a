//! Reading and writing the ledger's records: created tables, idempotency keys, receipts, content
//! marks and migrations.

use std::collections::{BTreeSet, HashMap, HashSet};

use chrono::Utc;

use super::{
    catalog::SqlCatalog,
    ledger::{
        CONTENTS, FORMAT, FORMAT_VERSION, KEYS, MIGRATIONS, RECEIPTS, TABLES, damaged, qualified,
        time_text,
    },
    session::{TextRow, text_at},
};
use crate::{
    error::{Error, Result, fail, newer_format},
    schema::TableName,
    spec::Receipt,
    store::{
        Claim, KeyUse,
        loaded::{FilePlace, LoadedFile},
        migrations::{Applied, Migration},
    },
};

const MARKS_A_STATEMENT: usize = 500;
/// Reading this many rows costs less than one more statement.
const ROWS_WORTH_A_STATEMENT: usize = 16;

/// The marks of one place, as a range of the primary key.
const OF_PLACE: &str = "table_name = $1 AND content > $2 AND content < $3";

impl SqlCatalog {
    /// The name in SQL of one of the ledger's tables.
    pub(super) fn own(&self, name: &str) -> String {
        qualified(self.session.ledger_schema(), name)
    }

    /// A store with no ledger has an empty one.
    pub(super) async fn select(&mut self, sql: &str, parameters: &[&str]) -> Result<Vec<TextRow>> {
        if self.has_ledger {
            self.session.query(sql, parameters).await
        } else {
            Ok(Vec::new())
        }
    }

    /// Runs a statement whose count of rows does not matter.
    pub(super) async fn run(&mut self, sql: &str, parameters: &[&str]) -> Result<()> {
        self.session.execute(sql, parameters).await?;
        Ok(())
    }

    pub(super) async fn open_ledger(&mut self) -> Result<()> {
        let marker = TableName::within(self.session.ledger_schema(), FORMAT);
        self.has_ledger = self.session.exists(&marker).await?;
        let sql = format!(
            "SELECT {} FROM {}",
            self.session.as_text("version"),
            self.own(FORMAT)
        );
        for row in self.select(&sql, &[]).await? {
            let version: u32 = text_at(&row, 0).parse().map_err(damaged)?;
            if version > FORMAT_VERSION {
                fail!(
                    StoreRefused,
                    "weirgate's tables in this store have {}",
                    newer_format(version, FORMAT_VERSION)
                );
            }
        }
        Ok(())
    }

    /// For a table that weirgate created: its id then, and the columns whose types it inferred.
    pub(super) async fn registration(
        &mut self,
        table: &TableName,
    ) -> Result<Option<(String, Vec<String>)>> {
        let sql = format!(
            "SELECT table_id, inferred_columns FROM {} WHERE table_name = $1",
            self.own(TABLES)
        );
        let rows = self.select(&sql, &[&table.to_string()]).await?;
        rows.first()
            .map(|row| {
                Ok((
                    text_at(row, 0).to_owned(),
                    serde_json::from_str(text_at(row, 1)).map_err(damaged)?,
                ))
            })
            .transpose()
    }

    pub(super) async fn register(
        &mut self,
        table: &TableName,
        registration: Option<(&str, &[String])>,
    ) -> Result<()> {
        let name = table.to_string();
        self.session
            .execute(
                &format!("DELETE FROM {} WHERE table_name = $1", self.own(TABLES)),
                &[&name],
            )
            .await?;
        let Some((id, inferred)) = registration else {
            return Ok(());
        };
        let inferred = serde_json::to_string(inferred).map_err(Error::internal)?;
        self.run(
            &format!("INSERT INTO {} VALUES ($1, $2, $3)", self.own(TABLES)),
            &[&name, id, &inferred],
        )
        .await
    }

    /// False if the key is taken. If its holder is still open, this waits for the outcome.
    pub(super) async fn claim(&mut self, claim: &Claim, job: &str, part: u32) -> Result<bool> {
        let sql = format!(
            "INSERT INTO {} VALUES ($1, $2, {part}, $3, $4, NULL)",
            self.own(KEYS)
        );
        Ok(self
            .session
            .insert_new(
                &sql,
                &[
                    &claim.table.to_string(),
                    &claim.key,
                    job,
                    &claim.mode.to_string(),
                ],
            )
            .await?
            == 1)
    }

    pub(super) async fn set_fingerprint(
        &mut self,
        claim: &Claim,
        part: u32,
        fingerprint: &str,
    ) -> Result<()> {
        let sql = format!(
            "UPDATE {} SET fingerprint = $1 WHERE table_name = $2 AND import_key = $3 AND part = {part}",
            self.own(KEYS)
        );
        self.run(&sql, &[fingerprint, &claim.table.to_string(), &claim.key])
            .await
    }

    pub(super) async fn latest_use(
        &mut self,
        table: &TableName,
        key: &str,
    ) -> Result<Option<KeyUse>> {
        let sql = format!(
            "SELECT k.mode, k.fingerprint, r.receipt FROM {} k LEFT JOIN {} r ON r.job = k.job AND r.part = k.part \
             WHERE k.table_name = $1 AND k.import_key = $2 ORDER BY k.part DESC LIMIT 1",
            self.own(KEYS),
            self.own(RECEIPTS)
        );
        let rows = self.select(&sql, &[&table.to_string(), key]).await?;
        let parse = |row: &TextRow| {
            Ok(KeyUse {
                mode: text_at(row, 0).to_owned(),
                fingerprint: row[1].clone(),
                receipt: serde_json::from_str(text_at(row, 2)).map_err(damaged)?,
            })
        };
        rows.first().map(parse).transpose()
    }

    /// False if this commit's receipt is there already. If its transaction is still open, this
    /// waits for the outcome.
    pub(super) async fn add_receipt(&mut self, receipt: &Receipt) -> Result<bool> {
        let sql = format!(
            "INSERT INTO {} VALUES ($1, {}, $2, $3)",
            self.own(RECEIPTS),
            receipt.part
        );
        let time = time_text(receipt.committed_at);
        let json = serde_json::to_string(receipt).map_err(Error::internal)?;
        Ok(self
            .session
            .insert_new(&sql, &[&receipt.report.job, &time, &json])
            .await?
            == 1)
    }

    pub(super) async fn latest_receipts(
        &mut self,
        job: Option<&str>,
        limit: usize,
    ) -> Result<Vec<Receipt>> {
        let filter = if job.is_some() { "WHERE job = $1" } else { "" };
        let sql = format!(
            "SELECT receipt FROM {} {filter} ORDER BY committed_at DESC, part DESC LIMIT {}",
            self.own(RECEIPTS),
            limit.min(i32::MAX as usize)
        );
        self.select(&sql, job.as_slice())
            .await?
            .iter()
            .map(|row| serde_json::from_str(text_at(row, 0)).map_err(damaged))
            .collect()
    }

    /// The store picks the receipts whose text could have one of the names, a page at a time.
    pub(super) async fn latest_receipts_of(
        &mut self,
        names: &[String],
        limit: usize,
    ) -> Result<Vec<Receipt>> {
        const PAGE: usize = 200;
        let any_sign = |sign: char| !sign.is_ascii_alphanumeric();
        let patterns = Vec::from_iter(
            names
                .iter()
                .map(|name| format!(r#"%"name":"{}"%"#, name.replace(any_sign, "%"))),
        );
        let parameters = Vec::from_iter(patterns.iter().map(String::as_str));
        let is_like =
            Vec::from_iter((1..=names.len()).map(|at| format!("receipt LIKE ${at}"))).join(" OR ");
        let mut found = Vec::new();
        for offset in (0..).step_by(PAGE) {
            let sql = format!(
                "SELECT receipt FROM {} WHERE {is_like} ORDER BY committed_at DESC, part DESC, job DESC LIMIT {PAGE} OFFSET {offset}",
                self.own(RECEIPTS)
            );
            let rows = self.select(&sql, &parameters).await?;
            for row in &rows {
                let receipt: Receipt = serde_json::from_str(text_at(row, 0)).map_err(damaged)?;
                if receipt.has_table(names) {
                    found.push(receipt);
                }
            }
            if rows.len() < PAGE || found.len() >= limit {
                break;
            }
        }
        found.truncate(limit);
        Ok(found)
    }

    /// A mark has a row for each import that showed it. So each query has a limit, and marks that
    /// it may have cut off are asked for again.
    pub(super) async fn stored_marks(
        &mut self,
        table: &TableName,
        marks: &[String],
    ) -> Result<HashSet<String>> {
        let name = table.to_string();
        let mut stored = HashSet::new();
        for marks in marks.chunks(MARKS_A_STATEMENT) {
            let mut open = Vec::from_iter(marks.iter().map(String::as_str));
            while !open.is_empty() {
                let asked = open.len();
                let list = Vec::from_iter((2..asked + 2).map(|at| format!("${at}"))).join(", ");
                let sql = format!(
                    "SELECT content FROM {} WHERE table_name = $1 AND content IN ({list}) LIMIT {asked}",
                    self.own(CONTENTS)
                );
                let rows = self
                    .select(&sql, &[&[name.as_str()], open.as_slice()].concat())
                    .await?;
                stored.extend(rows.iter().map(|row| text_at(row, 0).to_owned()));
                open.retain(|mark| !stored.contains(*mark));
                if rows.len() < asked || open.len() == asked {
                    break;
                }
            }
        }
        Ok(stored)
    }

    /// The table's whole record is read at once, unless it is much longer than the list of places.
    pub(super) async fn latest_files(
        &mut self,
        table: &TableName,
        places: &[FilePlace],
    ) -> Result<HashMap<FilePlace, LoadedFile>> {
        if places.len() > 1 {
            let limit = places.len() * ROWS_WORTH_A_STATEMENT;
            let [from, to] = FilePlace::BOUNDS;
            let sql = format!(
                "SELECT content FROM {} WHERE {OF_PLACE} LIMIT {limit}",
                self.own(CONTENTS)
            );
            let mut rows = self.select(&sql, &[&table.to_string(), from, to]).await?;
            if rows.len() < limit {
                rows.sort_unstable();
                return Ok(rows
                    .iter()
                    .filter_map(|row| LoadedFile::parse(text_at(row, 0)))
                    .collect());
            }
        }
        let mut files = HashMap::new();
        for place in places {
            if let Some(file) = self.latest_file(table, place).await? {
                files.insert(place.clone(), file);
            }
        }
        Ok(files)
    }

    async fn latest_file(
        &mut self,
        table: &TableName,
        place: &FilePlace,
    ) -> Result<Option<LoadedFile>> {
        let sql = format!(
            "SELECT content FROM {} WHERE {OF_PLACE} ORDER BY content DESC LIMIT 1",
            self.own(CONTENTS)
        );
        let rows = self
            .select(
                &sql,
                &[
                    &table.to_string(),
                    place.prefix(),
                    &format!("{}z", place.prefix()),
                ],
            )
            .await?;
        Ok(rows
            .first()
            .and_then(|row| LoadedFile::parse(text_at(row, 0)))
            .map(|(_, file)| file))
    }

    pub(super) async fn forget_file(&mut self, table: &TableName, place: &FilePlace) -> Result<()> {
        let sql = format!("DELETE FROM {} WHERE {OF_PLACE}", self.own(CONTENTS));
        self.run(
            &sql,
            &[
                &table.to_string(),
                place.prefix(),
                &format!("{}z", place.prefix()),
            ],
        )
        .await
    }

    pub(super) async fn add_contents(
        &mut self,
        table: &TableName,
        marks: &[String],
        job: &str,
    ) -> Result<()> {
        let name = table.to_string();
        for marks in Vec::from_iter(BTreeSet::from_iter(marks)).chunks(MARKS_A_STATEMENT) {
            let values: Vec<_> = (3..marks.len() + 3)
                .map(|at| format!("($1, $2, ${at})"))
                .collect();
            let sql = format!(
                "INSERT INTO {} (table_name, job, content) VALUES {}",
                self.own(CONTENTS),
                values.join(", ")
            );
            let parameters: Vec<&str> = [&name, job]
                .into_iter()
                .chain(marks.iter().map(|mark| mark.as_str()))
                .collect();
            self.session.insert_new(&sql, &parameters).await?;
        }
        Ok(())
    }

    pub(super) async fn forget_contents(&mut self, table: &TableName) -> Result<()> {
        self.run(
            &format!("DELETE FROM {} WHERE table_name = $1", self.own(CONTENTS)),
            &[&table.to_string()],
        )
        .await
    }

    /// Migrations are counted for each default schema, so that projects which share a database do
    /// not share numbers.
    fn scope(&self) -> String {
        self.session.default_schema().unwrap_or_default().to_owned()
    }

    pub(super) async fn applied_migrations(&mut self) -> Result<Vec<Applied>> {
        let sql = format!(
            "SELECT {}, file, checksum, applied_at FROM {} m WHERE scope = $1 ORDER BY m.number",
            self.session.as_text("number"),
            self.own(MIGRATIONS)
        );
        let parse = |row: &TextRow| {
            let number = text_at(row, 0).parse().map_err(damaged)?;
            let at = text_at(row, 3).parse().map_err(damaged)?;
            Ok(Applied {
                number,
                file: text_at(row, 1).to_owned(),
                checksum: text_at(row, 2).to_owned(),
                at,
            })
        };
        self.select(&sql, &[&self.scope()])
            .await?
            .iter()
            .map(parse)
            .collect()
    }

    /// False if the number is taken. If its holder is still open, this waits for the outcome.
    pub(super) async fn note_migration(&mut self, migration: &Migration) -> Result<bool> {
        let sql = format!(
            "INSERT INTO {} VALUES ($1, {}, $2, $3, $4)",
            self.own(MIGRATIONS),
            migration.number
        );
        let now = time_text(Utc::now());
        Ok(self
            .session
            .insert_new(
                &sql,
                &[&self.scope(), &migration.file, &migration.checksum, &now],
            )
            .await?
            == 1)
    }
}
