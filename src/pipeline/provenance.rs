//! What a commit records of where each table's rows came from.

use super::{JobContext, Load, marks};
use crate::{
    error::Result,
    planner::Layout,
    source::Input,
    spec::SourceRecord,
    store::{Provenance, loaded::KNOWS_PLACES},
};

impl Load {
    /// It costs a pass over each source that no pass has hashed yet.
    pub(super) async fn provenance(&self, job: &JobContext) -> Result<Provenance> {
        let writing = &self.intent.writing;
        let mut provenance = Provenance {
            meta: writing.meta.clone(),
            ..Provenance::default()
        };
        if writing.key.is_some() {
            provenance.fingerprint = Some(self.fingerprint(job).await?.to_string());
        }
        if self.named.is_empty() {
            provenance.sources.push(SourceRecord {
                address: self.intent.source.clone(),
                ..SourceRecord::default()
            });
            return Ok(provenance);
        }
        let load = self.clone();
        let add_files = move |stop: &_| {
            let inputs = if load.graph.is_some() {
                &load.named
            } else {
                load.row_source.inputs()
            };
            for input in inputs {
                provenance.sources.push(input.record(stop)?);
                provenance.contents.extend(load.marks_of_input(input));
            }
            provenance
                .contents
                .extend(load.copies.iter().flat_map(|copy| marks::of_file(copy)));
            Ok(provenance)
        };
        job.blocking(add_files).await
    }

    /// The marks by which `--once` will know an input that was hashed. Pushed bodies never end, so
    /// only one that asks for that leaves any.
    pub(super) fn marks_of_input(&self, input: &Input) -> Vec<String> {
        if input.is_body && !self.intent.writing.once {
            return Vec::new();
        }
        let mut marks = marks::of_content(input, false);
        marks.extend(marks::of_file(input));
        if self.intent.sourcing.source_column.is_some() {
            marks.extend(marks::of_content(input, true));
            marks.extend(marks::of_file_name(input));
        }
        marks
    }

    /// The marks that say what a table is, beside those of its files. `root` is the entry's first
    /// table.
    pub(super) fn marks_of_table(&self, layout: &Layout, root: &Layout) -> Vec<String> {
        let starts_empty = layout.write.creates() || layout.write.apply.clears();
        let mut marks = Vec::new();
        if self.intent.writing.once || (starts_empty && !self.named.is_empty()) {
            marks.push(KNOWS_PLACES.to_owned());
        }
        if starts_empty && layout.parent.is_some() {
            marks.push(marks::of_child(&root.write.name));
        }
        marks
    }
}
