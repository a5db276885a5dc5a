//! Rows out of a Delta table, a file at a time.

use std::{collections::HashMap, sync::Arc};

use arrow::{
    array::{ArrayRef, RecordBatch, StringArray, new_null_array},
    datatypes::{DataType, Field, Schema, SchemaRef},
};
use deltalake_core::table::state::DeltaTableState;
use futures::{StreamExt, TryStreamExt, stream};
use parquet::{
    arrow::{
        ParquetRecordBatchStreamBuilder,
        arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions},
        async_reader::ParquetRecordBatchStream,
    },
    errors::ParquetError,
};

use super::{client::DeltaClient, data_file::DataFile, table::TableVersion};
use crate::{
    convert::{as_logical, typed::cast},
    error::{Result, fail},
    format::parquet::legacy_times::{Calendar, with_int96_as},
    schema::{LogicalType, names},
    store::{Batches, StoredColumn, StoredTable},
};

type PartitionValues = HashMap<String, Option<String>>;

/// A file that the log names.
struct AddedFile {
    modified: i64,
    data: DataFile,
    partition: PartitionValues,
}

/// What the files of one table are read with.
struct TableScan {
    client: Arc<DeltaClient>,
    columns: Vec<StoredColumn>,
    schema: SchemaRef,
}

struct FileScan {
    table: Arc<TableScan>,
    partition: PartitionValues,
    calendar: Calendar,
    batches: ParquetRecordBatchStream<DataFile>,
}

pub(super) fn read(
    client: Arc<DeltaClient>,
    stored: &StoredTable,
    table: &TableVersion,
    state: &DeltaTableState,
) -> Result<(SchemaRef, Batches)> {
    let files = readable_files(&client, stored, table, state)?;
    let columns = stored.columns.clone();
    let fields = Vec::from_iter(columns.iter().map(|column| column.ty.field(&column.name)));
    let schema = Arc::new(Schema::new(fields));
    let scan = Arc::new(TableScan {
        client,
        columns,
        schema: schema.clone(),
    });
    let each_file = stream::iter(files).then(move |file| scan.clone().batches_of(file));
    Ok((schema, each_file.try_flatten().boxed()))
}

/// Oldest first. Fails if the table uses a feature that weirgate does not read.
fn readable_files(
    client: &DeltaClient,
    stored: &StoredTable,
    table: &TableVersion,
    state: &DeltaTableState,
) -> Result<Vec<AddedFile>> {
    let name = &stored.name;
    if let Some(why) = table.protocol.why_unreadable(&table.usage) {
        fail!(StoreRefused, "table {name} cannot be read: {why}");
    }
    if table.usage.has_type("variant") {
        fail!(
            StoreRefused,
            "table {name} cannot be read: it has a variant column, whose encoding weirgate lacks"
        );
    }
    let mut files = Vec::new();
    for file in state.log_data().iter() {
        if file.deletion_vector_descriptor().is_some() {
            fail!(
                StoreRefused,
                "table {name} has deletion vectors, which weirgate does not read; \
                 rewrite it with REORG ... APPLY (PURGE)"
            );
        }
        let data = DataFile {
            objects: client.objects(&name.name)?,
            path: file.object_store_path(),
            size: file.size().cast_unsigned(),
        };
        files.push(AddedFile {
            modified: file.modification_time(),
            data,
            partition: file.partition_values_map(),
        });
    }
    files.sort_by(|a, b| (a.modified, &a.data.path).cmp(&(b.modified, &b.data.path)));
    Ok(files)
}

impl TableScan {
    async fn batches_of(self: Arc<Self>, file: AddedFile) -> Result<Batches> {
        let scan = self.client.ask(FileScan::open(self.clone(), file)).await?;
        Ok(stream::try_unfold(scan, FileScan::next).boxed())
    }
}

impl FileScan {
    async fn open(table: Arc<TableScan>, mut file: AddedFile) -> Result<Self, ParquetError> {
        let usual =
            ArrowReaderMetadata::load_async(&mut file.data, ArrowReaderOptions::new()).await?;
        // Delta's INT96 are instants to the microsecond. As nanoseconds, years outside 1677 to 2262
        // would wrap around.
        let schema = with_int96_as(usual.schema(), usual.parquet_schema(), |_, _| {
            LogicalType::Timestamptz.arrow_type()
        });
        let options = ArrowReaderOptions::new().with_schema(Arc::new(schema));
        let metadata = ArrowReaderMetadata::try_new(usual.metadata().clone(), options)?;
        let batches = ParquetRecordBatchStreamBuilder::new_with_metadata(file.data, metadata)
            .with_batch_size(2048)
            .build()?;
        Ok(Self {
            table,
            partition: file.partition,
            calendar: Calendar::of(usual.metadata().file_metadata()),
            batches,
        })
    }

    async fn next(mut self) -> Result<Option<(RecordBatch, Self)>> {
        let Some(batch) = self.table.client.ask(self.batches.try_next()).await? else {
            return Ok(None);
        };
        self.calendar.check(&batch)?;
        let mut arrays = Vec::new();
        for column in &self.table.columns {
            arrays.push(values(column, &batch, &self.partition)?);
        }
        let batch = RecordBatch::try_new(self.table.schema.clone(), arrays)?;
        Ok(Some((batch, self)))
    }
}

/// A partition's value is in the log, and a column that was added later is in no older file.
fn values(
    column: &StoredColumn,
    batch: &RecordBatch,
    partition: &PartitionValues,
) -> Result<ArrayRef> {
    let fields = batch.schema_ref().fields();
    let in_file = names::position(
        fields.iter().map(|field| field.name().as_str()),
        &column.name,
    );
    match (partition.get(&column.name), in_file) {
        (Some(Some(value)), _) if !value.is_empty() => repeated(column, value, batch.num_rows()),
        (None, Some(at)) => converted(&fields[at], batch.column(at), column.ty),
        _ => Ok(new_null_array(&column.ty.arrow_type(), batch.num_rows())),
    }
}

fn repeated(column: &StoredColumn, partition_value: &str, rows: usize) -> Result<ArrayRef> {
    let mut text = partition_value.to_owned();
    if column.ty == LogicalType::Timestamptz && !text.ends_with('Z') {
        text.push('Z');
    }
    let texts: ArrayRef = Arc::new(StringArray::from_iter_values(std::iter::repeat_n(
        &text, rows,
    )));
    as_logical(
        &Field::new(&column.name, DataType::Utf8, true),
        &texts,
        column.ty,
    )
}

fn converted(field: &Field, array: &ArrayRef, ty: LogicalType) -> Result<ArrayRef> {
    let wanted = ty.arrow_type();
    let (DataType::Timestamp(_, zone), DataType::Timestamp(..)) = (field.data_type(), &wanted)
    else {
        return as_logical(field, array, ty);
    };
    // The table's type says whether a timestamp is an instant, and a file's type may differ.
    let in_file = match zone {
        Some(_) => LogicalType::Timestamptz,
        None => LogicalType::Timestamp,
    };
    let micros = cast(&as_logical(field, array, in_file)?, &DataType::Int64)?;
    cast(&micros, &wanted)
}
