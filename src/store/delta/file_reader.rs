//! Some columns of a table's data file, a page at a time and on several cores. Every call blocks.

use std::{
    fs::File,
    io::{Seek, SeekFrom, Write},
    ops::Range,
    path::{Path, PathBuf},
    sync::{Arc, mpsc},
};

use arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions, new_null_array};
use object_store::ObjectStoreExt;
use parquet::{
    arrow::{
        ProjectionMask,
        arrow_reader::{ArrowReaderMetadata, ParquetRecordBatchReaderBuilder},
    },
    file::metadata::RowGroupMetaData,
};
use roaring::RoaringBitmap;
use tempfile::NamedTempFile;
use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;

use super::{client::DeltaClient, file_columns::FileColumns, live_file::LiveFile};
use crate::{
    error::{Error, Result, error, fail},
    format::parquet::legacy_times::Calendar,
    schema::names,
    source::Spool,
};

const BATCH_BYTES: i64 = 1 << 20;
const MOST_BATCH_ROWS: usize = 8192;
const FETCHED_AT_ONCE: u64 = 8 << 20;
const MOST_THREADS: usize = 4;

/// Takes a batch, and the position of its first row in the file.
pub(super) type TakeRows<'a> = &'a mut dyn FnMut(u32, RecordBatch) -> Result<()>;

pub(super) struct FileReader {
    client: Arc<DeltaClient>,
    columns: Arc<FileColumns>,
    runtime: Handle,
    stop: CancellationToken,
}

/// A column that a file holds: its position in the table, and among the file's own.
#[derive(Clone, Copy)]
struct HeldColumn {
    in_table: usize,
    in_file: usize,
}

/// One row group of a file that is on the disk.
struct GroupOnDisk<'a> {
    path: &'a Path,
    footer: &'a ArrowReaderMetadata,
    group: usize,
    batch_rows: usize,
}

impl FileReader {
    pub fn new(
        client: Arc<DeltaClient>,
        columns: Arc<FileColumns>,
        stop: CancellationToken,
    ) -> Self {
        Self {
            client,
            columns,
            runtime: Handle::current(),
            stop,
        }
    }

    fn footer(&self, file: &LiveFile) -> Result<ArrowReaderMetadata> {
        let mut data = self.client.data_file(&self.columns.table, file)?;
        self.runtime.block_on(self.client.ask(data.footer()))
    }

    fn unreadable(&self, file: &LiveFile, cause: impl std::fmt::Display) -> Error {
        let (table, path) = (&self.columns.table, &file.path);
        error!(
            StoreRefused,
            "table {table}: {path} cannot be read: {cause}"
        )
    }

    /// Gives the `columns` of the row groups that have one of the `wanted` rows, or of all.
    pub fn read(
        &self,
        file: &LiveFile,
        columns: &[usize],
        wanted: Option<&RoaringBitmap>,
        take: TakeRows,
    ) -> Result<()> {
        let footer = self.footer(file)?;
        let held = self.held_columns(file, &footer, columns);
        let mut first = 0u32;
        for (group, described) in footer.metadata().row_groups().iter().enumerate() {
            let rows = u32::try_from(described.num_rows()).ok();
            let Some(end) = rows.and_then(|rows| first.checked_add(rows)) else {
                fail!(Limit, "{} has more than {} rows", file.path, u32::MAX);
            };
            if wanted.is_none_or(|wanted| wanted.range_cardinality(first..end) > 0) {
                let (path, _copy) = self.on_disk(file, &footer, described, &held)?;
                let on_disk = GroupOnDisk {
                    path: &path,
                    footer: &footer,
                    group,
                    batch_rows: batch_rows(described),
                };
                self.read_group(file, &on_disk, columns, &held, first..end, take)?;
            }
            first = end;
        }
        Ok(())
    }

    /// In the file's order. A partition's value is in the log, and a column that was added later is
    /// in no older file.
    fn held_columns(
        &self,
        file: &LiveFile,
        footer: &ArrowReaderMetadata,
        columns: &[usize],
    ) -> Vec<HeldColumn> {
        let own = footer.schema().fields();
        let find = |in_table: &usize| {
            let name = self.columns.schema.field(*in_table).name();
            let in_file = names::position(own.iter().map(|field| field.name().as_str()), name)?;
            let is_partition = file.facts.partition_value(name).is_some();
            (!is_partition).then_some(HeldColumn {
                in_table: *in_table,
                in_file,
            })
        };
        let mut held = Vec::from_iter(columns.iter().filter_map(find));
        held.sort_by_key(|column| column.in_file);
        held.dedup_by_key(|column| column.in_file);
        held
    }

    /// From object storage, the row group's columns are fetched to their places in an empty file.
    fn on_disk(
        &self,
        file: &LiveFile,
        footer: &ArrowReaderMetadata,
        group: &RowGroupMetaData,
        held: &[HeldColumn],
    ) -> Result<(PathBuf, Option<NamedTempFile>)> {
        let table = &self.columns.table;
        if let Some(path) = self.client.local_path(table, file.path.as_ref()) {
            return Ok((path, None));
        }
        let mut ranges: Vec<Range<u64>> = Vec::new();
        for (leaf, chunk) in group.columns().iter().enumerate() {
            let root = footer.parquet_schema().get_column_root_idx(leaf);
            if held.iter().any(|column| column.in_file == root) {
                let (start, length) = chunk.byte_range();
                match ranges.last_mut().filter(|last| last.end == start) {
                    Some(last) => last.end += length,
                    None => ranges.push(start..start + length),
                }
            }
        }
        let objects = self.client.objects(table)?;
        let mut copy = NamedTempFile::new().map_err(Spool::failed)?;
        for range in ranges {
            copy.seek(SeekFrom::Start(range.start))
                .map_err(Spool::failed)?;
            for start in range.clone().step_by(FETCHED_AT_ONCE as usize) {
                self.check_goes_on()?;
                let piece = start..range.end.min(start + FETCHED_AT_ONCE);
                let fetching = self.client.ask(objects.get_range(&file.path, piece));
                let bytes = self.runtime.block_on(fetching)?;
                copy.write_all(&bytes).map_err(Spool::failed)?;
            }
        }
        Ok((copy.path().to_owned(), Some(copy)))
    }

    pub fn check_goes_on(&self) -> Result<()> {
        if self.stop.is_cancelled() {
            return Err(Error::cancelled());
        }
        Ok(())
    }

    /// Each thread decodes some of the columns, ahead of the caller.
    fn read_group(
        &self,
        file: &LiveFile,
        group: &GroupOnDisk,
        columns: &[usize],
        held: &[HeldColumn],
        rows: Range<u32>,
        take: TakeRows,
    ) -> Result<()> {
        let threads = rayon::current_num_threads().min(MOST_THREADS);
        std::thread::scope(|scope| {
            let mut decoded = Vec::new();
            for thread in 0..threads.min(held.len()) {
                let share = Vec::from_iter(held.iter().copied().skip(thread).step_by(threads));
                let (sender, receiver) = mpsc::sync_channel(2);
                scope.spawn(move || {
                    let mut send = |arrays| sender.send(Ok(arrays)).is_ok();
                    if let Err(cause) = self.decode(file, group, &share, &mut send) {
                        sender.send(Err(cause)).ok();
                    }
                });
                decoded.push(receiver);
            }
            for first in rows.clone().step_by(group.batch_rows) {
                self.check_goes_on()?;
                let mut arrays = Vec::new();
                for share in &decoded {
                    let too_short = |_| self.unreadable(file, "it has fewer rows than it says");
                    arrays.extend(share.recv().map_err(too_short)??);
                }
                let count = group.batch_rows.min((rows.end - first) as usize);
                take(first, self.assembled(file, columns, &arrays, count)?)?;
            }
            Ok(())
        })
    }

    /// `send` gets each array with its column's position, and says whether more is wanted.
    fn decode(
        &self,
        file: &LiveFile,
        group: &GroupOnDisk,
        share: &[HeldColumn],
        send: &mut dyn FnMut(Vec<(usize, ArrayRef)>) -> bool,
    ) -> Result<()> {
        let footer = group.footer;
        let calendar = Calendar::of(footer.metadata().file_metadata());
        let roots = share.iter().map(|column| column.in_file);
        let opened = File::open(group.path).map_err(|cause| self.unreadable(file, cause))?;
        let batches = ParquetRecordBatchReaderBuilder::new_with_metadata(opened, footer.clone())
            .with_row_groups(vec![group.group])
            .with_projection(ProjectionMask::roots(footer.parquet_schema(), roots))
            .with_batch_size(group.batch_rows)
            .build();
        for batch in batches.map_err(|cause| self.unreadable(file, cause))? {
            let batch = batch.map_err(|cause| self.unreadable(file, cause))?;
            calendar.check(&batch)?;
            let mut arrays = Vec::new();
            for (HeldColumn { in_table, .. }, values) in share.iter().zip(batch.columns()) {
                arrays.push((*in_table, self.columns.conformed(*in_table, values)?));
            }
            if !send(arrays) {
                break;
            }
        }
        Ok(())
    }

    fn assembled(
        &self,
        file: &LiveFile,
        columns: &[usize],
        decoded: &[(usize, ArrayRef)],
        rows: usize,
    ) -> Result<RecordBatch> {
        let schema = Arc::new(self.columns.schema.project(columns)?);
        let mut arrays = Vec::new();
        for (column, field) in columns.iter().zip(schema.fields()) {
            let held = decoded.iter().find(|(at, _)| at == column);
            arrays.push(match (held, file.facts.partition_value(field.name())) {
                (Some((_, values)), _) => values.clone(),
                (None, Some(Some(value))) => self.columns.repeated(*column, value, rows)?,
                (None, _) => new_null_array(field.data_type(), rows),
            });
        }
        let options = RecordBatchOptions::new().with_row_count(Some(rows));
        RecordBatch::try_new_with_options(schema, arrays, &options)
            .map_err(|cause| self.unreadable(file, cause))
    }
}

fn batch_rows(group: &RowGroupMetaData) -> usize {
    // A dictionary hides how long its texts are, unless the writer has noted that.
    let decoded = group.columns().iter().map(|chunk| {
        let texts = chunk.unencoded_byte_array_data_bytes().unwrap_or(0);
        chunk
            .uncompressed_size()
            .max(texts)
            .max(chunk.num_values().saturating_mul(8))
    });
    let row_bytes = decoded.fold(0, i64::saturating_add) / group.num_rows().max(1);
    ((BATCH_BYTES / row_bytes.max(1)) as usize).clamp(1, MOST_BATCH_ROWS)
}
