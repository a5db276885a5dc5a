//! A table's columns in the Arrow types of its files, and the values of any of its files in those
//! types. Other writers spell one Delta type in several ways.

use std::{collections::HashMap, sync::Arc};

use arrow::{
    array::{
        Array, ArrayRef, AsArray, ListArray, MapArray, StringArray, StructArray, new_null_array,
    },
    datatypes::{DataType, Field, Fields, Schema, SchemaRef},
};

use super::types;
use crate::{
    convert::{as_logical, typed::cast},
    error::{Error, Result, fail},
    schema::{Change, Column, LogicalType, names},
    store::{StoredColumn, TableWrite},
};

pub(super) struct FileColumns {
    pub table: String,
    pub schema: SchemaRef,
    columns: Vec<StoredColumn>,
    /// By position: the type that stored files still have for a column that widens.
    widened_from: HashMap<usize, LogicalType>,
}

impl FileColumns {
    pub fn new(table: &str, columns: Vec<StoredColumn>) -> Result<Self> {
        let mut fields = Vec::new();
        for column in &columns {
            let Some(data_type) = types::in_files(column) else {
                fail!(
                    StoreRefused,
                    "the files of table {table} cannot be rewritten: weirgate does not write the type of column {:?}",
                    column.name
                );
            };
            fields.push(Field::new(&column.name, data_type, !column.not_null));
        }
        Ok(Self {
            table: table.to_owned(),
            schema: Arc::new(Schema::new(fields)),
            columns,
            widened_from: HashMap::new(),
        })
    }

    /// As the write's changes leave the table.
    pub fn after(write: &TableWrite) -> Result<Self> {
        let kept = write.expected.iter().filter(|_| !write.creates());
        let mut columns = Vec::from_iter(kept.flat_map(|table| table.columns.clone()));
        let mut widened_from = HashMap::new();
        for change in &write.changes {
            columns.extend(change.new_columns().iter().map(types::column_for));
            if let Change::WidenColumn { column, from, to } = change {
                // A migration's file may have been written for another state of the table.
                let may_widen = |stored: &StoredColumn| {
                    stored.name == *column && stored.ty == *from && !stored.is_fixed
                };
                let Some(at) = columns.iter().position(may_widen) else {
                    let table = &write.name;
                    fail!(
                        Schema,
                        "table {table} has no column {column:?} that can widen from {from} to {to}"
                    );
                };
                widened_from.entry(at).or_insert(columns[at].ty);
                columns[at] = types::column_for(&Column {
                    required: columns[at].not_null,
                    ..Column::new(column, *to)
                });
            }
        }
        Ok(Self {
            widened_from,
            ..Self::new(&write.name.name, columns)?
        })
    }

    pub fn widens(&self) -> bool {
        !self.widened_from.is_empty()
    }

    pub fn all(&self) -> Vec<usize> {
        (0..self.columns.len()).collect()
    }

    pub fn position(&self, name: &str) -> Result<usize> {
        Ok(self.schema.index_of(name)?)
    }

    /// A partition's value, as the log spells it, for each of some rows.
    pub fn repeated(&self, column: usize, value: &str, rows: usize) -> Result<ArrayRef> {
        let texts = StringArray::from_iter_values(std::iter::repeat_n(value, rows));
        cast(&texts, self.schema.field(column).data_type())
    }

    /// A stored file's values of a column.
    pub fn conformed(&self, column: usize, values: &ArrayRef) -> Result<ArrayRef> {
        let stored = &self.columns[column];
        let Some(from) = self.widened_from.get(&column) else {
            return conformed(values, self.schema.field(column).data_type());
        };
        if *from == LogicalType::String && values.null_count() < values.len() {
            let (table, name) = (&self.table, &stored.name);
            return Err(Error::stale(format!(
                "column {name:?} of {table} holds text by now, so it cannot become {}",
                stored.ty
            )));
        }
        let before = cast(values, &from.arrow_type())?;
        let widened = as_logical(&from.field(&stored.name), &before, stored.ty)?;
        types::encode_values(stored, &widened)
    }
}

fn conformed(array: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
    let nulls = array.nulls().cloned();
    Ok(match (array.data_type(), to) {
        (from, _) if from == to => array.clone(),
        (DataType::Struct(_), DataType::Struct(fields)) => {
            Arc::new(members_by_name(array.as_struct(), fields)?)
        }
        (DataType::List(_), DataType::List(item)) => {
            let list = array.as_list::<i32>();
            let items = conformed(list.values(), item.data_type())?;
            let offsets = list.offsets().clone();
            Arc::new(ListArray::try_new(item.clone(), offsets, items, nulls)?)
        }
        (DataType::Map(..), DataType::Map(entry, is_sorted))
            if let DataType::Struct(fields) = entry.data_type() =>
        {
            let map = array.as_map();
            let halves = map.entries().columns().iter().zip(fields);
            let halves = halves.map(|(half, field)| conformed(half, field.data_type()));
            let entries =
                StructArray::try_new(fields.clone(), halves.collect::<Result<_>>()?, None)?;
            let offsets = map.offsets().clone();
            let map = MapArray::try_new(entry.clone(), offsets, entries, nulls, *is_sorted);
            Arc::new(map?)
        }
        _ => cast(array, to)?,
    })
}

/// A member that was added later is in no older file.
fn members_by_name(array: &StructArray, fields: &Fields) -> Result<StructArray> {
    let mut members = Vec::new();
    for field in fields {
        members.push(
            match names::position(array.column_names().into_iter(), field.name()) {
                Some(at) => conformed(array.column(at), field.data_type())?,
                None => new_null_array(field.data_type(), array.len()),
            },
        );
    }
    let nulls = array.nulls().cloned();
    Ok(StructArray::try_new(fields.clone(), members, nulls)?)
}
