//! The choice, for each column of a Parquet row group, between weirgate's own encoder and the
//! `parquet` crate's.

use std::io::Write;

use arrow::{array::ArrayRef, datatypes::Field};
use parquet::{
    arrow::arrow_writer::{ArrowColumnWriter, compute_leaves},
    errors::Result,
    file::writer::SerializedRowGroupWriter,
    schema::types::ColumnDescPtr,
};

use super::encoder::FlatColumn;

/// With `false`, the `parquet` crate encodes every column.
const USES_OWN_ENCODER: bool = true;

/// How a column's first values in a row group are encoded.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum FirstEncoding {
    Dictionary,
    /// The column has filled a dictionary in an earlier row group.
    Plain,
}

pub(super) enum ColumnWriter {
    Own(Box<FlatColumn>),
    /// One writer for each leaf, of which a nested column may have several.
    Library(Vec<ArrowColumnWriter>),
}

impl ColumnWriter {
    pub fn choose(
        field: &Field,
        described: ColumnDescPtr,
        first: FirstEncoding,
        library: Vec<ArrowColumnWriter>,
    ) -> Self {
        if USES_OWN_ENCODER && FlatColumn::takes(field.data_type()) {
            let mut column = FlatColumn::new(described);
            column.is_plain = first == FirstEncoding::Plain;
            return Self::Own(Box::new(column));
        }
        Self::Library(library)
    }

    pub fn write(&mut self, field: &Field, array: &ArrayRef) -> Result<()> {
        match self {
            Self::Own(column) => column.write(array),
            Self::Library(writers) => {
                for (writer, leaf) in writers.iter_mut().zip(compute_leaves(field, array)?) {
                    writer.write(&leaf)?;
                }
                Ok(())
            }
        }
    }

    pub fn memory_size(&self) -> usize {
        match self {
            Self::Own(column) => column.memory_size(),
            Self::Library(writers) => writers.iter().map(ArrowColumnWriter::memory_size).sum(),
        }
    }

    /// How the column starts in the next row group.
    pub fn next_encoding(&self) -> FirstEncoding {
        match self {
            Self::Own(column) if column.is_plain => FirstEncoding::Plain,
            _ => FirstEncoding::Dictionary,
        }
    }

    pub fn append_to(self, group: &mut SerializedRowGroupWriter<impl Write + Send>) -> Result<()> {
        match self {
            Self::Own(column) => column.append_to(group),
            Self::Library(writers) => writers
                .into_iter()
                .try_for_each(|writer| writer.close()?.append_to_row_group(group)),
        }
    }
}
