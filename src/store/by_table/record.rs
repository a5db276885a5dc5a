//! What a commit stores beside its rows. The record's JSON is a stored format.

use std::cmp::Reverse;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

use crate::{
    error::{Result, error, fail, newer_format},
    spec::Receipt,
    store::{Claim, GroupMember, KeyUse, Provenance, migrations::Applied},
};

const FORMAT_VERSION: u32 = 1;
/// Names the version of all that is kept beside the records. Version 1 does not write this name.
pub(crate) const FORMAT: &str = "weirgate.format";

pub(crate) fn check_format(what: &str, version: &str) -> Result<()> {
    match version.parse::<u32>() {
        Ok(version) if version <= FORMAT_VERSION => Ok(()),
        _ => fail!(
            StoreRefused,
            "{what} has {}",
            newer_format(version, FORMAT_VERSION)
        ),
    }
}

/// One commit of one table: an import's or a migration's.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct CommitRecord {
    version: u32,
    pub receipt: Option<Receipt>,
    pub key: Option<String>,
    mode: String,
    fingerprint: Option<String>,
    /// The marks by which `--once` knows the import's sources.
    pub contents: Vec<String>,
    pub migration: Option<Applied>,
    /// For the table's comment, in a store that has one.
    #[serde(skip)]
    pub comment: Option<String>,
}

impl CommitRecord {
    pub fn of_import(receipt: &Receipt, claim: Option<&Claim>, from: Provenance) -> Self {
        Self {
            version: FORMAT_VERSION,
            comment: Some(receipt.comment(&from.sources, &from.meta)),
            receipt: Some(receipt.clone()),
            key: claim.map(|claim| claim.key.clone()),
            mode: claim
                .map(|claim| claim.mode.to_string())
                .unwrap_or_default(),
            fingerprint: from.fingerprint,
            contents: from.contents,
            migration: None,
        }
    }

    /// A group leaves the table's comment as it is.
    pub fn of_member(member: &GroupMember) -> Self {
        let from = member.plan.tables.first();
        let from = from.and_then(|table| member.commit.provenance.get(&table.name));
        let from = from.cloned().unwrap_or_default();
        Self {
            comment: None,
            ..Self::of_import(&member.commit.receipt, member.plan.claims.first(), from)
        }
    }

    pub(super) fn of_migration(applied: Applied) -> Self {
        Self {
            version: FORMAT_VERSION,
            migration: Some(applied),
            ..Self::default()
        }
    }

    pub fn parse(json: serde_json::Value) -> Result<Self> {
        if let Some(version) = json["version"].as_u64() {
            check_format("a receipt", &version.to_string())?;
        }
        serde_json::from_value(json).map_err(|cause| {
            error!(
                StoreRefused,
                "one of weirgate's own records in the store cannot be read ({cause})"
            )
        })
    }

    pub fn expires_at(&self) -> Option<DateTime<Utc>> {
        self.receipt.as_ref()?.expires_at
    }

    pub fn into_key_use(self) -> Option<KeyUse> {
        Some(KeyUse {
            mode: self.mode,
            fingerprint: self.fingerprint,
            receipt: self.receipt?,
        })
    }
}

/// The receipts, newest first and each once, though an import leaves one with each of its tables.
pub(crate) fn latest(mut receipts: Vec<Receipt>, limit: usize) -> Vec<Receipt> {
    receipts.sort_by_key(|receipt| Reverse((receipt.committed_at, receipt.part)));
    receipts.dedup_by(|a, b| a.report.job == b.report.job && a.part == b.part);
    receipts.truncate(limit);
    receipts
}
