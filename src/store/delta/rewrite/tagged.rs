//! The rows of a join, in one form for both sides: the table's columns, and then tags that say what
//! each row is.

use std::sync::Arc;

use arrow::{
    array::{ArrayRef, AsArray, BinaryArray, RecordBatch, UInt8Array, UInt64Array, new_null_array},
    buffer::BooleanBuffer,
    datatypes::{DataType, Field, Schema, SchemaRef, UInt8Type, UInt64Type},
};

use crate::{convert::typed::cast, error::Result};

/// The join takes the rows of one key in this order, and those of one side as they came.
#[derive(Clone, Copy)]
enum JoinSide {
    Table,
    Import,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum RowTag {
    Stored,
    /// A stored row that goes unless the import has its key.
    InScope,
    Put,
    Delete,
    /// The key of a bad record, whose stored row stays.
    Spare,
}

/// A stored row's file, among those that are read, and its position there.
pub(super) fn place(file: usize, row: u32) -> u64 {
    (file as u64) << 32 | u64::from(row)
}

#[derive(Clone)]
pub(super) struct TaggedLayout {
    pub schema: SchemaRef,
    /// How many columns are the table's.
    pub width: usize,
}

/// The tags of one batch.
pub(super) struct RowTags<'a> {
    tags: &'a [u8],
    origins: &'a [u64],
    absent: &'a BinaryArray,
}

impl TaggedLayout {
    pub fn new(table: &Schema) -> Self {
        let own = table.fields().iter();
        let own = own.map(|field| Field::clone(field).with_nullable(true));
        // No Delta column has a space in its name.
        let tags = [
            Field::new(" side", DataType::UInt8, true),
            Field::new(" tag", DataType::UInt8, true),
            Field::new(" origin", DataType::UInt64, true),
            Field::new(" absent", DataType::Binary, true),
        ];
        Self {
            schema: Arc::new(Schema::new(Vec::from_iter(own.chain(tags)))),
            width: table.fields().len(),
        }
    }

    pub fn sort_keys(&self, key: &[usize]) -> Vec<usize> {
        [key, &[self.width]].concat()
    }

    /// `origins` are the rows' [places](place).
    pub fn of_table(
        &self,
        rows: &RecordBatch,
        tags: Vec<RowTag>,
        origins: Vec<u64>,
    ) -> Result<RecordBatch> {
        let absent = new_null_array(&DataType::Binary, rows.num_rows());
        self.tagged(
            rows.columns().to_vec(),
            JoinSide::Table,
            tags,
            origins,
            absent,
        )
    }

    /// `rows` has some of the table's columns, and `absent` says which rows lack one of those.
    /// `member` is the import's position in its group.
    pub fn of_import(
        &self,
        rows: &RecordBatch,
        tags: Vec<RowTag>,
        absent: &[(&str, &BooleanBuffer)],
        member: usize,
    ) -> Result<RecordBatch> {
        let count = rows.num_rows();
        let mut columns = Vec::new();
        let mut lacking = Vec::new();
        for field in self.schema.fields().iter().take(self.width) {
            let given = rows.column_by_name(field.name());
            lacking.push(u8::from(given.is_none()));
            columns.push(match given {
                Some(values) => cast(values, field.data_type())?,
                None => new_null_array(field.data_type(), count),
            });
        }
        let mut sparse = Vec::new();
        for (name, lacks) in absent {
            sparse.push((self.schema.index_of(name)?, lacks));
        }
        let mask = |row: usize| {
            let mut mask = lacking.clone();
            for (column, lacks) in &sparse {
                mask[*column] |= u8::from(lacks.value(row));
            }
            mask
        };
        let masks = if sparse.is_empty() && !lacking.contains(&1) {
            new_null_array(&DataType::Binary, count)
        } else {
            Arc::new(BinaryArray::from_iter_values((0..count).map(mask)))
        };
        let origins = vec![member as u64; count];
        self.tagged(columns, JoinSide::Import, tags, origins, masks)
    }

    fn tagged(
        &self,
        mut columns: Vec<ArrayRef>,
        side: JoinSide,
        tags: Vec<RowTag>,
        origins: Vec<u64>,
        absent: ArrayRef,
    ) -> Result<RecordBatch> {
        columns.push(Arc::new(UInt8Array::from_value(side as u8, tags.len())));
        let tags = tags.into_iter().map(|tag| tag as u8);
        columns.push(Arc::new(UInt8Array::from_iter_values(tags)));
        columns.push(Arc::new(UInt64Array::from(origins)));
        columns.push(absent);
        Ok(RecordBatch::try_new(self.schema.clone(), columns)?)
    }

    pub fn tags<'a>(&self, rows: &'a RecordBatch) -> RowTags<'a> {
        let tags = &rows.columns()[self.width..];
        RowTags {
            tags: tags[1].as_primitive::<UInt8Type>().values(),
            origins: tags[2].as_primitive::<UInt64Type>().values(),
            absent: tags[3].as_binary(),
        }
    }
}

impl RowTags<'_> {
    pub fn tag(&self, row: usize) -> RowTag {
        use RowTag::*;
        [Stored, InScope, Put, Delete, Spare][usize::from(self.tags[row])]
    }

    /// A stored row's place, or the member whose row it is.
    pub fn origin(&self, row: usize) -> u64 {
        self.origins[row]
    }

    pub fn lacks(&self, row: usize, column: usize) -> bool {
        self.absent.value(row).get(column) == Some(&1)
    }
}
