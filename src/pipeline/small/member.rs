//! The sink's work for a small import, with no transaction: counting its rows, and making its
//! writes and its receipt.

use std::collections::{BTreeMap, HashSet};

use tokio_util::sync::CancellationToken;

use super::{
    known_plan::KnownPlan,
    recipe::{DECODED_BYTES, SmallImport},
};
use crate::{
    error::{Result, fail},
    pipeline::{
        converted::ConvertedChunk,
        digest::RowsDigest,
        fingerprint::{Fingerprint, hash_of_files},
        in_memory::ConvertedRows,
        letters::Letters,
        plan::Plan,
        tally::Tally,
    },
    planner::Layout,
    spec::{Receipt, Report, Retention, SourceRecord, Status},
    store::{
        Claim, Commit, GroupMember, PendingRows, PendingWrite, Provenance, WritePlan, comparable,
    },
};

/// A plan's writes, by the position of their table among those of all its entries.
struct MemberWrites<'a> {
    plan: &'a Plan,
    writes: Vec<PendingWrite>,
    /// The keys of the rows so far, with their table.
    keys: HashSet<(usize, Vec<u8>)>,
}

impl MemberWrites<'_> {
    fn add(&mut self, mut chunk: ConvertedChunk) -> Result<()> {
        let layouts = &self.plan.layouts[chunk.load];
        let tables_before: usize = self.plan.layouts[..chunk.load].iter().map(Vec::len).sum();
        let records = 0..chunk.fates.len();
        for at in 0..chunk.tables.len() {
            let encoded_ahead = chunk.tables[at].encoded.take();
            let table = &chunk.tables[at];
            let write = &layouts[table.layout].write;
            let position = tables_before + table.layout;
            let rows = if let Some(encoded) = encoded_ahead {
                PendingRows::Whole(encoded)
            } else {
                let kept = table.kept(&records, &chunk.fates);
                if !write.key.is_empty() {
                    let keys = comparable(&table.identities(&write.key))?;
                    let is_new =
                        |row: &usize| self.keys.insert((position, keys.row(*row).data().to_vec()));
                    if !kept.iter().all(is_new) {
                        fail!(Conflict, "a key comes twice, which only the sink settles");
                    }
                }
                match chunk.changes(table, &kept, &write.key)? {
                    Some(changes) => PendingRows::Changed(changes),
                    None => {
                        PendingRows::Whole(self.plan.encode(&write.columns, &table.select(&kept)?)?)
                    }
                }
            };
            if rows.count() > 0 {
                self.writes.push(PendingWrite {
                    table: position,
                    rows,
                });
            }
        }
        Ok(())
    }
}

impl SmallImport {
    /// Fails if the import must run alone. `user` is this process's.
    pub(super) fn member(
        &self,
        known: &KnownPlan,
        rows: ConvertedRows,
        user: &str,
    ) -> Result<GroupMember> {
        let plan = &known.plan;
        let loads = &self.recipe.loads;
        let mut tally = Tally::new(self.job, self.spelling, plan.clone(), loads);
        let mut writes = MemberWrites {
            plan,
            writes: Vec::new(),
            keys: HashSet::new(),
        };
        for mut chunk in rows.chunks {
            tally.lost_nan.extend(std::mem::take(&mut chunk.lost_nan));
            tally.count(&chunk, &(0..chunk.fates.len()), &loads[0])?;
            writes.add(chunk)?;
        }
        let letters = Letters {
            rows: std::mem::take(&mut tally.letters),
            job: self.job,
            key: self.key.clone(),
        };
        let mut tables = Vec::from_iter(plan.layouts[0].iter().map(|layout| layout.write.clone()));
        if !letters.rows.is_empty() {
            for chunk in letters.convert(loads, 0, plan)? {
                tally.count(&chunk, &(0..chunk.fates.len()), &loads[chunk.load])?;
                writes.add(chunk)?;
            }
            tables.extend(plan.layouts[1].iter().map(|layout| layout.write.clone()));
        }
        if tables.len() > 1 && !plan.snapshot.capabilities().several_tables {
            fail!(Conflict, "this store commits one table at a time");
        }
        tally.notices.extend(rows.notices.into_vec());
        for layout in &plan.layouts[0] {
            if let Some(profile) = rows.profile.tables.get(&layout.source) {
                tally.notices.extend(layout.value_notices(profile));
            }
        }
        let mut report = tally.into_report();
        report.status = Status::Committed;
        Ok(GroupMember {
            plan: WritePlan {
                tables,
                ..self.write_plan(&plan.layouts[0], report.job.clone())
            },
            writes: writes.writes,
            commit: self.commit(&plan.layouts[0], report, rows.digest, user)?,
            assumed_marks: known.assumed_marks.clone(),
        })
    }

    fn write_plan(&self, layouts: &[Layout], job: String) -> WritePlan {
        let writing = &self.recipe.intent().writing;
        let claim = |layout: &Layout| {
            Some(Claim {
                table: layout.write.name.clone(),
                key: self.key.clone()?,
                mode: writing.mode,
            })
        };
        WritePlan {
            job,
            claims: layouts.iter().filter_map(claim).collect(),
            keep_keys: match writing.keep_keys {
                Retention::For(period) => Some(period.0),
                Retention::Forever => None,
            },
            advance: self.advance.clone(),
            spelling: self.spelling,
            memory: DECODED_BYTES,
            ..WritePlan::default()
        }
    }

    fn commit(
        &self,
        layouts: &[Layout],
        report: Report,
        digest: Option<RowsDigest>,
        user: &str,
    ) -> Result<Commit> {
        let load = &self.recipe.loads[0];
        let stop = CancellationToken::new();
        let inputs = self.rows.inputs();
        let mut provenance = Provenance::default();
        if self.key.is_some() {
            let content = match digest {
                Some(digest) => digest.to_string(),
                None => hash_of_files(inputs, &stop)?,
            };
            let fingerprint = Fingerprint::new(content, self.recipe.options_hash.clone());
            provenance.fingerprint = Some(fingerprint.to_string());
        }
        let source = match inputs.first() {
            Some(input) => input.record(&stop)?,
            None => SourceRecord {
                address: load.intent.source.clone(),
                ..SourceRecord::default()
            },
        };
        provenance.contents = inputs
            .iter()
            .flat_map(|input| load.marks_of_input(input))
            .collect();
        let of_table = |layout: &Layout| (layout.write.name.clone(), provenance.clone());
        Ok(Commit {
            provenance: BTreeMap::from_iter(layouts.iter().map(of_table)),
            receipt: Receipt {
                key: self.key.clone(),
                modes: vec![load.intent.writing.mode],
                user: self.caller.as_deref().unwrap_or(user).to_owned(),
                sources: vec![source],
                report,
                ..Receipt::default()
            },
        })
    }
}
