//! Taking up the log where the store has it: whether that can be done, what the source must publish,
//! and which tables are copied first.

use std::{collections::BTreeMap, sync::Arc};

use tokio_util::task::AbortOnDropHandle;

use super::{
    batch::{FollowedTable, needs_resync},
    choice::SourceSurvey,
    copy::TableCopy,
    options::ReplicaOptions,
    reader::{DueCopies, StartingCopies},
    reshaping::Reshaping,
    server::{ServerFacts, SlotSnapshot, SourceServer},
    shape::TableShape,
    stamp::{ShapeChange, ShapeStamp, hash_of},
    state::{TableState, reached_in},
    table::ReplicaTable,
};
use crate::{
    engine::{SourceSnapshot, has_rows},
    error::{Result, fail, listed},
    follow::{FollowContext, StoredCheckpoint},
    phrase::{option, phrase},
    store::{StoredTable, VALID_FROM, postgres::Lsn},
};

/// Below this, a copy is over so soon that the other tables wait for it, and agree with it throughout.
const COPIED_BESIDE_FROM: u64 = 8 << 20;

/// `system` is the server's identifier and its timeline.
pub(super) fn origin_of(system: &str, facts: &ServerFacts) -> i64 {
    hash_of(&format!(
        "{system} {}",
        facts.publication.as_deref().unwrap_or_default()
    ))
}

pub(super) struct LogResumption<'a> {
    pub server: &'a SourceServer,
    pub options: &'a ReplicaOptions,
    pub context: &'a FollowContext,
    pub survey: &'a SourceSurvey,
    /// The tables' checkpoints in the survey's order, and then perhaps the replica's own.
    pub stored: &'a [StoredCheckpoint],
    pub states: Vec<Option<TableState>>,
}

/// A table that is to be copied, by its position.
pub(super) struct DueCopy {
    at: usize,
    recreates: bool,
}

impl LogResumption<'_> {
    pub fn has_begun(&self) -> bool {
        self.stored
            .iter()
            .flat_map(|stored| &stored.positions)
            .any(|positions| !positions.is_empty())
    }

    pub fn reached(&self, origin: i64) -> Lsn {
        let all = self.stored.iter().flat_map(|stored| &stored.positions);
        let of_origin = self
            .states
            .iter()
            .flatten()
            .filter(|state| state.origin == origin);
        let places = all.map(|positions| reached_in(positions, origin));
        places
            .chain(of_origin.map(|state| state.applied))
            .max()
            .unwrap_or(0)
    }

    /// The tables whose copies have followed them for as long as they have been published.
    pub fn in_step(&self, facts: &ServerFacts) -> Vec<&TableShape> {
        let tables = self.survey.tables.iter().zip(&self.states);
        let of_table = tables.filter_map(|(table, state)| {
            let entry = state.as_ref()?.stamp.entry;
            (facts.entry_of(table.shape.oid) == Some(entry)).then_some(&table.shape)
        });
        of_table.collect()
    }

    /// Whether some table can go on from the log.
    pub fn continues(&self, origin: i64) -> bool {
        self.states
            .iter()
            .flatten()
            .any(|state| state.origin == origin)
    }

    /// Once a replica of all tables runs, one that cannot be followed does not stop the others.
    pub fn check_tables(&self) -> Result<()> {
        let SourceSurvey {
            tables,
            obstacles,
            mistyped,
            ..
        } = self.survey;
        let source = self.server.name();
        let goes_on = self.has_begun() && self.options.spec.import.all_tables.is_some();
        if let Some(cause) = mistyped.as_ref().filter(|_| !goes_on) {
            return Err(cause.clone());
        }
        if !obstacles.is_empty() && (!goes_on || tables.is_empty()) {
            fail!(
                StoreRefused,
                "{source} cannot be replicated as it is; {}",
                obstacles.join("; ")
            );
        }
        if tables.is_empty() {
            fail!(NotFound, "{source} has no tables that are to be copied");
        }
        for obstacle in obstacles {
            self.context
                .notice(format!("a table is not followed, since {obstacle}"));
        }
        Ok(())
    }

    /// The server would start at the slot's own place without a word, whatever lies between.
    pub fn check_log_is_whole(&self, origin: i64, slot: &str) -> Result<()> {
        let facts = &self.survey.facts;
        let reached = self.reached(origin);
        let reason = match &facts.slot {
            _ if self.states.iter().all(Option::is_none) => return Ok(()),
            None => format!(
                "the slot {slot} is gone: it was dropped, or the source has failed over or been restored"
            ),
            Some(own) if own.is_lost => {
                format!(
                    "the source has removed log that the slot {slot} needs, as max_slot_wal_keep_size lets it"
                )
            }
            _ if facts.publication.is_none() => {
                format!("the publication {slot} was dropped, and the log lacks changes since")
            }
            _ if !self.continues(origin) => {
                format!(
                    "the source has failed over or been restored, or the publication {slot} was altered"
                )
            }
            _ if reached > facts.log_end => {
                "the copy is ahead of the source's log, so the source was restored".to_owned()
            }
            Some(own) if own.confirmed > reached => {
                format!(
                    "the slot {slot} is past the copy: it was moved or made anew, or the store was restored"
                )
            }
            _ => return Ok(()),
        };
        Err(needs_resync(&reason))
    }

    /// A first copy makes its table equal to the source's, so it must not be one with other rows.
    pub async fn check_no_rows_are_lost(&self) -> Result<()> {
        let mut catalog = self.context.store().catalog().await?;
        for (stored, _) in self
            .stored
            .iter()
            .zip(&self.states)
            .filter(|(_, state)| state.is_none())
        {
            let name = &stored.claimed.name.table;
            let table = catalog.describe(name).await?;
            if has_rows(&mut *catalog, table.as_ref()).await? {
                let others = &self.survey.facts.other_slots;
                let or_slot = match others.as_slice() {
                    [] => phrase![""],
                    _ => phrase![
                        ", and ",
                        option("slot"),
                        " goes on with one of ",
                        listed(others)
                    ],
                };
                fail!(
                    AlreadyExists,
                    [
                        "table {name} has rows that this replica did not write; ",
                        option("resync"),
                        " makes it equal to the source's",
                        or_slot
                    ]
                );
            }
        }
        Ok(())
    }

    /// Reshapes the copies. `facts` are from after the tables were published.
    pub async fn tables(
        &self,
        facts: &ServerFacts,
        origin: i64,
        due: &DueCopies,
    ) -> Result<(Vec<FollowedTable>, Vec<DueCopy>)> {
        let (mut tables, mut copies) = (Vec::new(), Vec::new());
        let store = self.context.store().capabilities();
        for (at, chosen) in self.survey.tables.iter().enumerate() {
            let shape = &chosen.shape;
            let (state, target) = (
                self.states[at].as_ref(),
                &self.stored[at].claimed.name.table,
            );
            let earlier = state
                .map(|state| &state.stamp)
                .filter(|stamp| stamp.oid == shape.oid);
            let stamp = ShapeStamp::of(
                shape,
                facts.entry_of(shape.oid).unwrap_or(0),
                earlier,
                &store,
            );
            let known_reason = due.lock().get(&shape.oid).copied();
            let mut change = match (state, known_reason) {
                (Some(state), None) if state.origin == origin => {
                    state.stamp.change_to(&stamp, shape, self.server).await?
                }
                (_, reason) => ShapeChange::Rows(reason.unwrap_or_default()),
            };
            let mut stored = self.context.describe(target).await?;
            let mut recreates = false;
            if change != ShapeChange::None
                && let Some(table) = stored.take()
            {
                let reshaped = Reshaping::run(table, shape, earlier, self.context).await?;
                let has_other_key = match earlier {
                    Some(earlier) => earlier.key != stamp.key,
                    None => self.lacks_key(at, &reshaped.stored),
                };
                recreates = reshaped.needs_new_table || has_other_key;
                if change == ShapeChange::Columns && (reshaped.needs_copy || recreates) {
                    change = ShapeChange::Rows("its columns have changed");
                }
                stored = Some(reshaped.stored).filter(|_| !recreates);
            }
            if recreates {
                self.check_may_recreate(at)?;
            }
            if let ShapeChange::Rows(reason) = change {
                if !reason.is_empty() {
                    self.context
                        .notice(format!("table {target} is copied again, since {reason}"));
                }
                copies.push(DueCopy { at, recreates });
            }
            let table = ReplicaTable::new(
                self.server.name(),
                target.clone(),
                chosen,
                (stored.as_ref(), earlier),
                store,
                self.options,
            );
            let [applied, commit_time, clock] = state.map_or([0; 3], |own| {
                [own.applied.cast_signed(), own.commit_time, own.clock]
            });
            tables.push(FollowedTable {
                table: Arc::new(table),
                is_unstored: earlier != Some(&stamp),
                state: TableState {
                    applied: applied.cast_unsigned(),
                    commit_time,
                    origin,
                    clock,
                    stamp,
                },
                is_paused: false,
                is_partitioned: shape.is_partitioned,
                seen_partitions: Vec::new(),
                layout: None,
            });
        }
        Ok((tables, copies))
    }

    /// For a copy of weirgate's that has followed another table of this name.
    fn lacks_key(&self, at: usize, stored: &StoredTable) -> bool {
        let store = self.context.store().capabilities();
        let key = self.survey.tables[at].shape.key();
        let mut key = Vec::from_iter(key.iter().map(|column| store.storable_name(&column.name)));
        if self.options.keeps_history() {
            key.push(VALID_FROM.to_owned());
        }
        let is_kept = if key.is_empty() {
            stored.keys.is_empty()
        } else {
            stored.has_key(&key)
        };
        self.states[at].is_some() && stored.ours && store.abilities.has_key_lookups() && !is_kept
    }

    fn check_may_recreate(&self, at: usize) -> Result<()> {
        let table = &self.stored[at].claimed.name.table;
        let store = self.context.store().capabilities();
        let why = format!("table {table} cannot take its source's new key or columns");
        if self.options.keeps_history() || (store.several_tables && !store.transactional_ddl) {
            fail!(
                Schema,
                "{why}; rename or drop it in the store, and it is copied anew"
            );
        }
        self.context.notice(format!(
            "{why}, so it is made anew, without any column that the source lacks"
        ));
        Ok(())
    }

    /// Locks the tables in the snapshot, and moves their states there. `now` is the source's time.
    pub async fn start_copies(
        &self,
        tables: &mut [FollowedTable],
        copies: Vec<DueCopy>,
        snapshot: SlotSnapshot,
        now: i64,
    ) -> Result<StartingCopies> {
        let chosen = Vec::from_iter(copies.iter().map(|copy| &self.survey.tables[copy.at]));
        let held = chosen
            .iter()
            .map(|table| StoredTable::new(table.own_name.clone()))
            .collect();
        let source = SourceSnapshot::named(
            self.server.tables().await?,
            held,
            Some(snapshot.name.clone()),
        );
        let mut entries = BTreeMap::new();
        for DueCopy { at, recreates } in copies {
            let followed = &mut tables[at];
            let state = &mut followed.state;
            (state.applied, state.commit_time) = (snapshot.position, 0);
            if followed.table.keeps_history {
                state.clock = now.max(state.clock + 1);
            }
            followed.is_unstored = true;
            let shape = &self.survey.tables[at].shape;
            let copy = TableCopy {
                table: followed.table.clone(),
                shape,
                recreates,
                time: state.clock,
            };
            entries.insert(at, copy.entry(&source).await?);
        }
        let store = self.context.store().capabilities();
        let others_can_go_on = entries.len() < tables.len()
            && !self.options.spec.until_end
            && (store.concurrent_writers || !store.several_tables);
        let parts = Vec::from_iter(chosen.iter().flat_map(|table| &table.shape.parts));
        if !others_can_go_on || self.server.bytes_of(&parts).await? < COPIED_BESIDE_FROM {
            return Ok(StartingCopies::InFirstBatch(entries, snapshot));
        }
        let mut imports = Vec::new();
        for (at, entry) in entries {
            let followed = &mut tables[at];
            (followed.is_paused, followed.is_unstored) = (true, false);
            imports.push(self.context.import_beside(
                entry,
                &self.stored[at],
                &followed.state.positions(),
            ));
        }
        let copying = tokio::spawn(async move {
            let _exported_until_the_end = snapshot;
            for import in imports {
                import.await?;
            }
            Ok(())
        });
        Ok(StartingCopies::Beside(AbortOnDropHandle::new(copying)))
    }
}
