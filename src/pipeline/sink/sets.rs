//! Tables that take their rows as a set: sparing the stored rows of bad records, and having the
//! sets applied once an entry's rows are all staged.

use std::ops::Range;

use super::{Destination, Sink};
use crate::{
    error::{Error, Result, error, fail},
    phrase::{option, phrase},
    pipeline::converted::{ConvertedChunk, TableRows},
    planner::Layout,
    spec::Format,
    store::{RowScope, Spared},
    text::cells::Fault,
};

/// Ends an attempt that [defers its checks](Layout::defers_checks), so that the next makes them.
pub(super) fn needs_checks() -> Error {
    error!(StoreRefused, "the rows must be checked batch by batch")
}

impl Sink {
    /// Notes the keys of a chunk whose checks are deferred.
    pub(super) async fn note_key_hashes(
        &mut self,
        chunk: &mut ConvertedChunk,
        at: usize,
    ) -> Result<()> {
        let table = &mut chunk.tables[at];
        let slot = (chunk.load, table.layout);
        let mut hashes = self.key_hashes.remove(&slot).unwrap_or_default();
        if hashes.add(&std::mem::take(&mut table.key_hashes)) {
            hashes = self
                .job
                .blocking(move |_| hashes.spill().and(Ok(hashes)))
                .await?;
        }
        self.key_hashes.insert(slot, hashes);
        Ok(())
    }

    /// Keeps a stored row from being removed because its record was skipped.
    pub(super) async fn spare_bad_records(
        &mut self,
        chunk: &ConvertedChunk,
        records: &Range<usize>,
    ) -> Result<()> {
        if chunk.faults.range(records.clone()).next().is_none() {
            return Ok(());
        }
        let plan = self.plan.clone();
        for (at, layout) in plan.layouts[chunk.load].iter().enumerate() {
            let table = chunk.tables.iter().find(|table| table.layout == at);
            let is_of_chunk = table.is_some() || chunk.tables.is_empty();
            let covers_all = layout
                .write
                .set
                .as_ref()
                .is_some_and(|set| set.scope == RowScope::AllRows);
            if !is_of_chunk || !covers_all || layout.write.expected.is_none() {
                continue;
            }
            let spared = self.spared(chunk, records, layout, table).await?;
            match self.position_of(&layout.write) {
                Some(position) => self.transaction()?.sets()?.spare(position, spared).await?,
                None => self.rehearsal.spare(&layout.write.name, spared).await,
            }
        }
        Ok(())
    }

    async fn spared(
        &mut self,
        chunk: &ConvertedChunk,
        records: &Range<usize>,
        layout: &Layout,
        table: Option<&TableRows>,
    ) -> Result<Spared> {
        let inputs = self.loads[chunk.load].row_source.inputs();
        let has_cells = inputs
            .iter()
            .any(|input| matches!(input.format, Format::Csv | Format::Tsv));
        let mut bad = Vec::new();
        for (record, fault) in chunk.faults.range(records.clone()) {
            // A value that is bad at the very end may be one that was cut short, with all rows after.
            let may_be_cut = has_cells && chunk.records.lacks_line_end(*record);
            if may_be_cut || !table.is_some_and(|table| has_sure_key(layout, table, *record, fault))
            {
                let shown = &layout.shown;
                self.tally.notices.add(format!(
                    "no row of table {shown} counts as missing, since a bad row has no sure key or its file may be cut off"
                ));
                return Ok(Spared::Everything);
            }
            bad.push(*record);
        }
        let Some(table) = table else {
            return Ok(Spared::Everything);
        };
        let keys = table.select(&bad)?.project(&layout.write.key)?;
        Ok(Spared::Keys(
            self.encode(layout.write.key_columns(), keys).await?,
        ))
    }

    /// Applies the sets of the entries before this one, whose rows have all come.
    pub(super) async fn end_entries_before(&mut self, entry: usize) -> Result<()> {
        let job = self.job.clone();
        while self.ended_entries < entry {
            let ended = self.ended_entries;
            self.ended_entries += 1;
            self.check_not_emptied(ended)?;
            job.unless_stopped(self.apply_sets(ended)).await?;
        }
        Ok(())
    }

    async fn apply_sets(&mut self, entry: usize) -> Result<()> {
        let plan = self.plan.clone();
        let mut positions = Vec::new();
        for (at, layout) in plan.layouts[entry].iter().enumerate() {
            if let Some(hashes) = self.key_hashes.remove(&(entry, at))
                && self.job.blocking(move |_| hashes.has_repeat()).await?
            {
                return Err(needs_checks());
            }
            if layout.write.set.is_some() {
                positions.extend(self.position_of(&layout.write));
            }
        }
        if positions.is_empty() {
            return Ok(());
        }
        self.transaction()?.sets()?.apply(&positions).await
    }

    /// After the last row of the last entry.
    pub(super) async fn end_sets(&mut self) -> Result<()> {
        self.end_entries_before(self.loads.len()).await?;
        let job = self.job.clone();
        match &self.destination {
            Destination::Store { plan, .. }
                if plan.tables.iter().any(|table| table.set.is_some()) =>
            {
                job.unless_stopped(self.transaction()?.sets()?.finish())
                    .await
            }
            Destination::Store { .. } => Ok(()),
            Destination::Caller(_) => {
                job.unless_stopped(self.rehearsal.count_into(&mut self.tally))
                    .await
            }
        }
    }

    fn check_not_emptied(&mut self, entry: usize) -> Result<()> {
        let intent = &self.loads[entry].intent;
        for (at, layout) in self.plan.layouts[entry].iter().enumerate() {
            let has_no_rows = self
                .tally
                .table(entry, at)
                .is_some_and(|table| table.rows == 0);
            let unloaded = self.loads[entry].unloaded.get(&layout.write.name);
            if has_no_rows
                && !intent.writing.allow_empty
                && unloaded.is_some_and(|files| !files.replaced.is_empty())
            {
                let source = &intent.source;
                fail!(
                    Schema,
                    [
                        "{source} gives no rows, so ",
                        option("on_changed").set_to("replace"),
                        " would only delete; pass ",
                        option("allow_empty"),
                        " if that is meant"
                    ]
                );
            }
            if layout.parent.is_none()
                && layout.stands_for_all_rows()
                && has_no_rows
                && !intent.writing.allow_empty
            {
                let source = &intent.source;
                let table = &layout.shown;
                let outcome = match &layout.write.set {
                    Some(set) if set.history.is_some() => {
                        phrase![" would close every version in table {table}"]
                    }
                    _ => phrase![" would empty table {table}"],
                };
                fail!(
                    Schema,
                    [
                        "{source} gives no rows, so ",
                        option("mode").set_to(intent.writing.mode),
                        outcome,
                        "; pass ",
                        option("allow_empty"),
                        " if that is meant"
                    ]
                );
            }
        }
        Ok(())
    }
}

/// Whether a bad record was read whole, and its fault does not lie in its key.
fn has_sure_key(layout: &Layout, table: &TableRows, record: usize, fault: &Fault) -> bool {
    let is_sure = |at: &usize| {
        let stored = &layout.write.columns[*at];
        let may_be_at_fault = match &fault.column {
            Some((name, _)) => {
                fault.table == Some(table.layout)
                    && [&stored.name, &layout.outputs[*at].name].contains(&name)
            }
            // The store may have refused a key that only it can parse.
            None => stored.as_text || stored.compared_as.is_some(),
        };
        !may_be_at_fault && table.batch.column(*at).is_valid(record)
    };
    fault.table.is_some() && !layout.write.key.is_empty() && layout.write.key.iter().all(is_sure)
}
