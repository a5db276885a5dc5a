//! An import's Parquet files. One is open at a time. Every call blocks.

use std::{
    cell::RefCell,
    collections::HashMap,
    fs::{self, File},
    io::{Read, Seek},
    path::PathBuf,
    pin::pin,
    sync::Arc,
    time::Duration,
};

use arrow::{array::RecordBatch, compute::partition, datatypes::SchemaRef};
use deltalake_core::kernel::Add;
use object_store::ObjectStoreExt;
use tokio::runtime::Handle;

use super::{
    client::{DeltaClient, sync_folders},
    parquet_file::{FileDurability, ParquetFile},
    sort::Sorter,
    statistics,
};
use crate::{
    convert::typed::normalize,
    error::{Error, Result, fail},
    format::batches::bytes_in,
    phrase::option,
    source::{UPLOAD_PIECE, upload},
    store::by_table::TableTask,
    text::render::ColumnView,
    waiting::Wait,
};

pub(super) const FILE_BYTES: usize = 128 << 20;

/// Each partition column's name and value.
type FilePartition = Vec<(String, Option<String>)>;

fn unwritable(cause: impl std::fmt::Display) -> Error {
    Error::disk("a Delta data file", cause)
}

/// The log holds a partition's value, so the folder's name is only for people, and may be plain.
fn folder_of(partition: &FilePartition) -> String {
    let plain = |text: &str| {
        let start = String::from_iter(text.chars().take(100));
        start.replace(
            |c: char| !c.is_ascii_alphanumeric() && !"-._".contains(c),
            "_",
        )
    };
    let folder = |(name, value): &(String, Option<String>)| {
        let value = value.as_deref().unwrap_or("__HIVE_DEFAULT_PARTITION__");
        format!("{}={}/", plain(name), plain(value))
    };
    partition.iter().map(folder).collect()
}

struct OpenDataFile {
    path: String,
    partition: FilePartition,
    parquet: ParquetFile,
}

/// Dropping this removes the files, unless [`DataFiles::keep`] was called.
pub(super) struct DataFiles {
    client: Arc<DeltaClient>,
    task: TableTask,
    runtime: Handle,
    partition_by: Vec<String>,
    sorter: Option<Sorter>,
    open: Option<OpenDataFile>,
    /// Rows of the open file that are not yet worth waking the other cores for.
    waiting: Vec<RecordBatch>,
    waiting_bytes: usize,
    added: Vec<Add>,
    /// The paths of the files to remove on drop.
    written: Vec<String>,
}

impl DataFiles {
    pub fn new(client: Arc<DeltaClient>, task: TableTask, partition_by: Vec<String>) -> Self {
        Self {
            client,
            task,
            runtime: Handle::current(),
            partition_by,
            sorter: None,
            open: None,
            waiting: Vec::new(),
            waiting_bytes: 0,
            added: Vec::new(),
            written: Vec::new(),
        }
    }

    fn table(&self) -> &str {
        &self.task.table().name.name
    }

    pub fn memory(&self) -> usize {
        self.task.plan.memory.clamp(4 << 20, 256 << 20)
    }

    fn positions<'a>(
        batch: &RecordBatch,
        names: impl IntoIterator<Item = &'a String>,
    ) -> Vec<usize> {
        names
            .into_iter()
            .filter_map(|name| batch.schema_ref().index_of(name).ok())
            .collect()
    }

    pub fn write(&mut self, batch: RecordBatch) -> Result<()> {
        let keys = Self::positions(
            &batch,
            self.partition_by.iter().chain(&self.task.table().order),
        );
        if keys.is_empty() {
            return self.write_in_order(&batch);
        }
        let sorter = match self.sorter.take() {
            Some(sorter) => sorter,
            None => Sorter::new(batch.schema(), keys, self.memory())?,
        };
        self.sorter.insert(sorter).add(batch)
    }

    fn partition_of(&self, row: &RecordBatch) -> Result<FilePartition> {
        let value = |name: &String| {
            let Some((at, field)) = row.schema_ref().column_with_name(name) else {
                return Ok((name.clone(), None));
            };
            let column = normalize(field, row.column(at), 1)?;
            let text = column
                .ty
                .and_then(|ty| ColumnView::new(&column.array, ty).text(0));
            if text.as_deref() == Some("") {
                fail!(
                    StoreRefused,
                    [
                        "column {name:?} has an empty string, ",
                        "which as a partition Delta would read as null; replace it with ",
                        option("set")
                    ]
                );
            }
            Ok((name.clone(), text))
        };
        self.partition_by.iter().map(value).collect()
    }

    /// For rows that need no sort, since each partition's come together.
    pub fn write_in_order(&mut self, batch: &RecordBatch) -> Result<()> {
        if batch.num_rows() == 0 {
            return Ok(());
        }
        let keys = Self::positions(batch, &self.partition_by);
        let data = batch.project(&Vec::from_iter(
            (0..batch.num_columns()).filter(|at| !keys.contains(at)),
        ))?;
        if data.num_columns() == 0 {
            fail!(
                Schema,
                "the rows for table {} have no column that is not a partition",
                self.table()
            );
        }
        let runs = if keys.is_empty() {
            Vec::from_iter(std::iter::once(0..batch.num_rows()))
        } else {
            partition(batch.project(&keys)?.columns())?.ranges()
        };
        for rows in runs {
            let partition = self.partition_of(&batch.slice(rows.start, 1))?;
            let fits_open_file = self.open.as_ref().is_some_and(|open| {
                open.partition == partition
                    && open.parquet.bytes_written() < FILE_BYTES
                    && open.parquet.schema == data.schema()
            });
            if !fits_open_file {
                self.close_file()?;
                self.open = Some(self.open_file(partition, data.schema())?);
            }
            let rows = data.slice(rows.start, rows.len());
            self.waiting_bytes += bytes_in(&rows);
            self.waiting.push(rows);
            if self.waiting_bytes >= self.memory() / 8 {
                self.encode_waiting()?;
            }
        }
        Ok(())
    }

    fn encode_waiting(&mut self) -> Result<()> {
        let batches = std::mem::take(&mut self.waiting);
        self.waiting_bytes = 0;
        let memory = self.memory();
        if let Some(open) = &mut self.open
            && !batches.is_empty()
        {
            open.parquet.write(&batches, memory).map_err(unwritable)?;
        }
        Ok(())
    }

    fn local_path(&self, path: &str) -> Option<PathBuf> {
        self.client.local_path(self.table(), path)
    }

    fn open_file(&mut self, partition: FilePartition, schema: SchemaRef) -> Result<OpenDataFile> {
        let folder = folder_of(&partition);
        let number = self.added.len();
        let id = uuid::Uuid::now_v7();
        let path = format!("{folder}part-{number:05}-{id}.snappy.parquet");
        self.written.push(path.clone());
        let parquet = if let Some(local) = self.local_path(&path) {
            if let Some(parent) = local.parent() {
                fs::create_dir_all(parent).map_err(unwritable)?;
            }
            let file = File::create_new(&local).map_err(unwritable)?;
            ParquetFile::new(file, schema, FileDurability::Synced)
        } else {
            let file = tempfile::tempfile().map_err(unwritable)?;
            ParquetFile::new(file, schema, FileDurability::Temporary)
        };
        Ok(OpenDataFile {
            path,
            partition,
            parquet: parquet.map_err(unwritable)?,
        })
    }

    fn close_file(&mut self) -> Result<()> {
        self.encode_waiting()?;
        let Some(mut open) = self.open.take() else {
            return Ok(());
        };
        let metadata = open.parquet.finish().map_err(unwritable)?;
        let file = open.parquet.file();
        let size = file.metadata().map_err(unwritable)?.len();
        if let Some(path) = self.local_path(&open.path) {
            sync_folders(path.parent().unwrap_or(&path), open.partition.len() + 1)
                .map_err(unwritable)?;
        } else {
            self.upload(&open.path, file, size)?;
        }
        self.added.push(Add {
            stats: Some(statistics::of_file(
                &open.parquet.schema,
                &metadata,
                &open.parquet.unbounded,
            )?),
            path: open.path,
            partition_values: HashMap::from_iter(open.partition),
            size: size.cast_signed(),
            modification_time: chrono::Utc::now().timestamp_millis(),
            data_change: true,
            ..Add::default()
        });
        Ok(())
    }

    /// A whole file may rightly take long, so the wait starts anew with each piece.
    fn upload(&self, path: &str, mut file: &File, size: u64) -> Result<()> {
        file.rewind().map_err(unwritable)?;
        let wait = RefCell::new(Wait::begin());
        let awaited = self.client.awaited().patiently();
        let read_piece = |_| -> Result<Vec<u8>> {
            wait.replace(Wait::begin());
            let mut piece = Vec::with_capacity(UPLOAD_PIECE);
            let mut limited = file.take(UPLOAD_PIECE as u64);
            limited.read_to_end(&mut piece).map_err(unwritable)?;
            Ok(piece)
        };
        let objects = self.client.objects(self.table())?;
        let pieces = (0..size).step_by(UPLOAD_PIECE).map(read_piece);
        self.runtime.block_on(async {
            let failed = |cause: &object_store::Error| self.client.failure(cause);
            let mut sending = pin!(upload(objects, path.into(), pieces, &failed));
            loop {
                match tokio::time::timeout(Duration::from_millis(500), &mut sending).await {
                    Ok(sent) => return sent,
                    Err(_) => wait.borrow_mut().go_on(&awaited)?,
                }
            }
        })
    }

    /// Writes all rows so far, so that later ones share no file with them.
    pub fn end_file(&mut self) -> Result<()> {
        if let Some(sorter) = self.sorter.take() {
            sorter.finish(&mut |batch| self.write_in_order(&batch))?;
        }
        self.close_file()
    }

    pub fn finish(&mut self) -> Result<Vec<Add>> {
        self.end_file()?;
        Ok(std::mem::take(&mut self.added))
    }

    /// For when the log names the files, or may. It gives their paths.
    pub fn keep(&mut self) -> Vec<String> {
        std::mem::take(&mut self.written)
    }

    /// Undoes [`Self::keep`].
    pub fn give_up(&mut self, paths: Vec<String>) {
        self.written = paths;
    }
}

impl Drop for DataFiles {
    fn drop(&mut self) {
        for path in std::mem::take(&mut self.written) {
            if let Some(file) = self.local_path(&path) {
                fs::remove_file(&file).ok();
                // The partition's folders and the table's go too, if they are empty.
                for folder in file.ancestors().skip(1).take(path.split('/').count()) {
                    if fs::remove_dir(folder).is_err() {
                        break;
                    }
                }
            } else if let Ok(objects) = self.client.objects(self.table()) {
                let deleted = self
                    .runtime
                    .block_on(self.client.ask(objects.delete(&path.into())));
                // A store that does not answer would be waited for again with each file.
                if deleted.is_err_and(|cause| cause.kind().is_retryable()) {
                    return;
                }
            }
        }
    }
}
