//! What a group's commit adds to the ledger, as the text of its rows.

use chrono::{DateTime, Utc};

use super::{expiry_note::ExpiryNote, ledger::time_text};
use crate::{
    error::{Error, Result},
    store::GroupMember,
};

pub(in crate::store) struct KeyRow<'a> {
    /// Its member's position in the group.
    pub member: usize,
    pub table: String,
    pub key: &'a str,
    pub job: &'a str,
    pub mode: String,
    pub fingerprint: &'a str,
}

impl<'a> KeyRow<'a> {
    /// Sorted as any import sorts its claims, so that two transactions never wait for each other.
    pub fn all(members: &'a [GroupMember]) -> Vec<Self> {
        let mut claims = Vec::new();
        for (at, member) in members.iter().enumerate() {
            claims.extend(member.plan.claims.iter().map(|claim| (claim, at)));
        }
        claims.sort_unstable_by_key(|(claim, _)| (&claim.table, &claim.key));
        let rows = claims.into_iter().map(|(claim, at)| {
            let member = &members[at];
            let provenance = member.commit.provenance.get(&claim.table);
            let fingerprint = provenance.and_then(|from| from.fingerprint.as_deref());
            Self {
                member: at,
                table: claim.table.to_string(),
                key: &claim.key,
                job: member.job(),
                mode: claim.mode.to_string(),
                fingerprint: fingerprint.unwrap_or_default(),
            }
        });
        rows.collect()
    }

    /// All but `part`, which is 0.
    pub(super) fn columns(&self) -> [&str; 5] {
        [
            &self.table,
            self.key,
            self.job,
            &self.mode,
            self.fingerprint,
        ]
    }
}

pub(in crate::store) struct GroupRecords {
    /// The time of every receipt.
    pub time: String,
    /// Each member's receipt, as JSON.
    pub receipts: Vec<String>,
    pub notes: Vec<ExpiryNote>,
}

impl GroupRecords {
    /// Dates the members' receipts.
    pub fn of(members: &mut [GroupMember], now: DateTime<Utc>) -> Result<Self> {
        for member in members.iter_mut() {
            member.date(now);
        }
        let receipts = Vec::from_iter(members.iter().map(|member| &member.commit.receipt));
        let json = receipts.iter().map(serde_json::to_string);
        Ok(Self {
            time: time_text(now),
            receipts: json.collect::<Result<_, _>>().map_err(Error::internal)?,
            notes: ExpiryNote::all(&receipts),
        })
    }
}
