//! For a preview: how many rows the import would insert, update, delete and leave unchanged.

use std::ops::Range;

use crate::{
    error::{Error, ErrorKind, Result},
    phrase::phrase,
    pipeline::{
        Load,
        converted::ConvertedChunk,
        plan::{Plan, Purpose},
        tally::Tally,
    },
    planner::Layout,
    schema::TableName,
    store::{Rehearsal, SetWrite, Spared, TableWrite},
};

/// A preview is of use without these counts, so a store's failure only ends the rehearsal.
#[derive(Default)]
pub(super) struct Rehearsing {
    /// None where there is nothing to count.
    rehearsal: Option<Result<Box<dyn Rehearsal>>>,
    tables: Vec<RehearsedTable>,
}

struct RehearsedTable {
    name: TableName,
    entry: usize,
    layout: usize,
    takes_rows: bool,
}

/// None for a table whose stored rows stay as they are.
fn rehearsed(load: &Load, layout: &Layout) -> Option<TableWrite> {
    let name = &layout.write.name;
    let unloaded = load
        .unloaded
        .get(name)
        .filter(|files| !files.replaced.is_empty());
    let only_deletes = || {
        unloaded.map(|_| TableWrite {
            set: Some(SetWrite::default()),
            file_column: layout.write.file_column.clone(),
            expected: layout.write.expected.clone(),
            ..TableWrite::new(name.clone())
        })
    };
    Some(TableWrite {
        unloaded: unloaded.cloned(),
        ..layout
            .as_set(load.intent.writing.on_duplicate)
            .or_else(only_deletes)?
    })
}

impl Rehearsing {
    pub async fn begin(loads: &[Load], plan: &Plan) -> Self {
        let mut rehearsing = Self::default();
        let store = plan.snapshot.store.as_ref();
        let store = store.filter(|store| store.capabilities().abilities.has_sets());
        let Some(store) = store.filter(|_| plan.purpose == Purpose::Preview) else {
            return rehearsing;
        };
        let mut writes = Vec::new();
        for (entry, (load, layouts)) in loads.iter().zip(&plan.layouts).enumerate() {
            for (layout, planned) in layouts.iter().enumerate() {
                if let Some(write) = rehearsed(load, planned) {
                    let name = write.name.clone();
                    rehearsing.tables.push(RehearsedTable {
                        name,
                        entry,
                        layout,
                        takes_rows: !write.columns.is_empty(),
                    });
                    writes.push(write);
                }
            }
        }
        if !writes.is_empty() {
            rehearsing.rehearsal = Some(store.rehearse(&writes).await);
        }
        rehearsing
    }

    fn position(&self, name: &TableName) -> Option<usize> {
        self.tables.iter().position(|table| table.name == *name)
    }

    fn end_on(&mut self, failure: Option<Error>) {
        if let Some(cause) = failure {
            self.rehearsal = Some(Err(cause));
        }
    }

    pub async fn stage(
        &mut self,
        plan: &Plan,
        chunk: &ConvertedChunk,
        records: &Range<usize>,
    ) -> Result<()> {
        for table in &chunk.tables {
            let write = &plan.layouts[chunk.load][table.layout].write;
            if let Some(position) = self.position(&write.name)
                && let Some(Ok(rehearsal)) = &mut self.rehearsal
                && self.tables[position].takes_rows
            {
                let rows =
                    chunk.as_changes(table, &table.kept(records, &chunk.fates), &write.key)?;
                let staged = rehearsal.stage(position, rows).await;
                self.end_on(staged.err());
            }
        }
        Ok(())
    }

    pub async fn spare(&mut self, table: &TableName, spared: Spared) {
        if let Some(position) = self.position(table)
            && let Some(Ok(rehearsal)) = &mut self.rehearsal
        {
            let outcome = rehearsal.spare(position, spared).await;
            self.end_on(outcome.err());
        }
    }

    pub async fn count_into(&mut self, tally: &mut Tally) -> Result<()> {
        let counts = match self.rehearsal.take() {
            None => return Ok(()),
            Some(Ok(rehearsal)) => rehearsal.counts().await,
            Some(Err(cause)) => Err(cause),
        };
        match counts {
            Ok(counts) => {
                for (table, counts) in self.tables.iter().zip(counts) {
                    tally.add_changes(table.entry, table.layout, counts);
                }
            }
            // The import itself would fail so.
            Err(cause) if cause.kind() == ErrorKind::Schema => return Err(cause),
            Err(cause) => tally.notices.add(phrase![
                "the rows that would be inserted, updated and deleted are not counted: ",
                cause
            ]),
        }
        Ok(())
    }
}
