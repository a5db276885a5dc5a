//! A Parquet file, one row group at a time, whose columns are encoded side by side. Every call
//! blocks.

use std::{
    collections::HashSet,
    fs::File,
    io::{self, BufWriter, Write},
    thread::JoinHandle,
};

use arrow::{
    array::{Array, ArrayRef, AsArray, RecordBatch},
    datatypes::{DataType, Float32Type, Float64Type, SchemaRef},
};
use parquet::{
    arrow::{
        ArrowWriter,
        arrow_writer::{ArrowRowGroupWriterFactory, ArrowWriterOptions},
    },
    basic::Compression,
    errors::Result,
    file::{
        metadata::ParquetMetaData,
        properties::{EnabledStatistics, WriterProperties},
        writer::SerializedFileWriter,
    },
};
use rayon::prelude::*;

use super::{
    column_writer::{ColumnWriter, FirstEncoding},
    encoder::DICTIONARY_BYTES,
};

const GROUP_ROWS: usize = 1 << 20;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum FileDurability {
    /// The file is on the disk once it is finished.
    Synced,
    /// The file is only read back, for an upload.
    Temporary,
}

pub(super) struct ParquetFile {
    pub schema: SchemaRef,
    /// The columns with a NaN or an infinity.
    pub unbounded: HashSet<usize>,
    writer: SerializedFileWriter<BufWriter<File>>,
    factory: ArrowRowGroupWriterFactory,
    /// The current row group.
    columns: Vec<ColumnWriter>,
    rows: usize,
    /// For each column of the next row group.
    encodings: Vec<FirstEncoding>,
    durability: FileDurability,
    syncing: Option<JoinHandle<io::Result<()>>>,
}

impl ParquetFile {
    pub fn new(file: File, schema: SchemaRef, durability: FileDurability) -> Result<Self> {
        let properties = WriterProperties::builder()
            .set_compression(Compression::SNAPPY)
            .set_statistics_enabled(EnabledStatistics::Chunk)
            .set_offset_index_disabled(true)
            .set_dictionary_page_size_limit(DICTIONARY_BYTES);
        let options = ArrowWriterOptions::new()
            .with_properties(properties.build())
            .with_skip_arrow_metadata(true);
        let buffered = BufWriter::with_capacity(256 << 10, file);
        let writer = ArrowWriter::try_new_with_options(buffered, schema.clone(), options)?;
        let (writer, factory) = writer.into_serialized_writer()?;
        Ok(Self {
            encodings: vec![FirstEncoding::Dictionary; schema.fields().len()],
            schema,
            unbounded: HashSet::new(),
            writer,
            factory,
            columns: Vec::new(),
            rows: 0,
            durability,
            syncing: None,
        })
    }

    pub fn file(&self) -> &File {
        self.writer.inner().get_ref()
    }

    pub fn bytes_written(&self) -> usize {
        self.writer.bytes_written()
    }

    /// A row group ends when it takes `memory`.
    pub fn write(&mut self, batches: &[RecordBatch], memory: usize) -> Result<()> {
        if self.columns.is_empty() {
            self.start_group()?;
        }
        self.encode(batches)?;
        self.rows += batches.iter().map(RecordBatch::num_rows).sum::<usize>();
        let held: usize = self.columns.iter().map(ColumnWriter::memory_size).sum();
        if self.rows >= GROUP_ROWS || held >= memory {
            self.end_group()?;
            self.start_syncing()?;
        }
        Ok(())
    }

    fn start_group(&mut self) -> Result<()> {
        let group = self.writer.flushed_row_groups().len();
        let mut writers = self.factory.create_column_writers(group)?.into_iter();
        let leaves = self.writer.schema_descr();
        let mut leaf = 0;
        for (at, field) in self.schema.fields().iter().enumerate() {
            let described = leaves.column(leaf);
            let later = leaf..leaves.num_columns();
            let count = later
                .take_while(|leaf| leaves.get_column_root_idx(*leaf) == at)
                .count();
            leaf += count;
            let library = writers.by_ref().take(count).collect();
            let column = ColumnWriter::choose(field, described, self.encodings[at], library);
            self.columns.push(column);
        }
        Ok(())
    }

    fn encode(&mut self, batches: &[RecordBatch]) -> Result<()> {
        // Gives the column's position if the column is unbounded.
        let encode_column = |(at, column): (usize, &mut ColumnWriter)| {
            let mut is_bounded = true;
            for array in batches.iter().map(|batch| batch.column(at)) {
                column.write(self.schema.field(at), array)?;
                is_bounded &= is_finite(array);
            }
            Ok((!is_bounded).then_some(at))
        };
        let columns = self.columns.par_iter_mut().with_max_len(1).enumerate();
        let unbounded: Vec<_> = columns.map(encode_column).collect::<Result<_>>()?;
        self.unbounded.extend(unbounded.into_iter().flatten());
        Ok(())
    }

    fn end_group(&mut self) -> Result<()> {
        let columns = std::mem::take(&mut self.columns);
        if self.rows == 0 {
            return Ok(());
        }
        self.rows = 0;
        let mut group = self.writer.next_row_group()?;
        for (at, column) in columns.into_iter().enumerate() {
            self.encodings[at] = column.next_encoding();
            column.append_to(&mut group)?;
        }
        group.close()?;
        Ok(())
    }

    /// Has the disk take what is written while more is encoded, so that finishing waits little.
    fn start_syncing(&mut self) -> io::Result<()> {
        let is_idle = self.syncing.as_ref().is_none_or(JoinHandle::is_finished);
        if self.durability == FileDurability::Synced && is_idle {
            self.end_syncing()?;
            let file = self.file().try_clone()?;
            self.syncing = Some(std::thread::Builder::new().spawn(move || file.sync_data())?);
        }
        Ok(())
    }

    /// The system reports a failed write only once, so no sync's outcome may be dropped.
    fn end_syncing(&mut self) -> io::Result<()> {
        let Some(syncing) = self.syncing.take() else {
            return Ok(());
        };
        syncing
            .join()
            .unwrap_or_else(|_| Err(io::ErrorKind::Other.into()))
    }

    pub fn finish(&mut self) -> Result<ParquetMetaData> {
        self.end_group()?;
        let metadata = self.writer.finish()?;
        self.writer.inner_mut().flush()?;
        if self.durability == FileDurability::Synced {
            self.end_syncing()?;
            self.file().sync_all()?;
        }
        Ok(metadata)
    }
}

/// False for floats with a NaN or an infinity.
fn is_finite(array: &ArrayRef) -> bool {
    match array.data_type() {
        DataType::Float64 => {
            let numbers = array.as_primitive::<Float64Type>().values();
            numbers.iter().all(|number| number.is_finite())
        }
        DataType::Float32 => {
            let numbers = array.as_primitive::<Float32Type>().values();
            numbers.iter().all(|number| number.is_finite())
        }
        _ => true,
    }
}
