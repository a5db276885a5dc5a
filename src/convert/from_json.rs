//! JSON as Arrow's structs, lists and maps of a given type.
//!
//! Arrow's own JSON reader rounds numbers and cuts times. Here each value passes the grammar of a
//! cell, and a row with one that does not fit is a misfit.

use std::{borrow::Cow, collections::BTreeMap, sync::Arc};

use arrow::{
    array::{
        Array, ArrayRef, AsArray, ListArray, MapArray, StringArray, StructArray, new_null_array,
    },
    buffer::{NullBuffer, OffsetBuffer},
    datatypes::{DataType, Field, FieldRef, Fields, Float64Type},
};
use indexmap::IndexMap;
use serde::Deserialize;
use serde_json::value::RawValue;

use super::{Converted, Reading, cells, scalar::fits_single, text_rows::is_plain};
use crate::{
    error::{Error, Result},
    infer::Evidence,
    schema::LogicalType,
    text::cells::{Cell, CellKind, Misfit},
};

/// A value at some depth of a row.
#[derive(Clone)]
struct JsonPart<'a> {
    row: usize,
    /// None for null.
    json: Option<Cow<'a, str>>,
    /// False within a struct that is itself null.
    is_there: bool,
}

/// For each row that does not fit, the first reason.
#[derive(Default)]
struct NestedParser(BTreeMap<usize, String>);

/// Misfits are null in the array.
pub(crate) fn parse(texts: &StringArray, data_type: &DataType) -> Result<Converted> {
    let field = Field::new("", data_type.clone(), true);
    let mut parts = Vec::from_iter(
        texts
            .iter()
            .enumerate()
            .map(|(row, json)| JsonPart::new(row, json)),
    );
    let mut parser = NestedParser::default();
    let mut array = parser.column(&parts, &field, "")?;
    let mut misfits = Vec::new();
    for (row, reason) in std::mem::take(&mut parser.0) {
        misfits.push(Misfit::new(row, texts.value(row).as_bytes(), reason));
        parts[row].json = None;
    }
    if !misfits.is_empty() {
        array = parser.column(&parts, &field, "")?;
    }
    Ok(Converted { array, misfits })
}

impl<'a> JsonPart<'a> {
    fn new(row: usize, json: Option<&'a str>) -> Self {
        Self {
            row,
            json: json
                .filter(|json| json.trim_ascii() != "null")
                .map(Cow::from),
            is_there: true,
        }
    }
}

fn validity(parts: &[JsonPart]) -> Option<NullBuffer> {
    Some(parts.iter().map(|part| part.json.is_some()).collect())
}

impl NestedParser {
    fn refuse(&mut self, part: &JsonPart, path: &str, reason: impl std::fmt::Display) {
        self.0.entry(part.row).or_insert_with(|| match path {
            "" => reason.to_string(),
            _ => format!("has a value at {path} that {reason}"),
        });
    }

    fn parsed<'a, T: Deserialize<'a> + Default>(
        &mut self,
        part: &'a JsonPart,
        path: &str,
        what: &str,
    ) -> T {
        let parsed = part.json.as_deref().map(serde_json::from_str).transpose();
        if parsed.is_err() {
            self.refuse(part, path, format_args!("is not {what}"));
        }
        parsed.ok().flatten().unwrap_or_default()
    }

    /// Once a row is refused, the array only stands in, since a null could be where none may.
    fn column(&mut self, parts: &[JsonPart], field: &Field, path: &str) -> Result<ArrayRef> {
        for part in parts.iter().filter(|_| !field.is_nullable()) {
            if part.is_there && part.json.is_none() {
                self.refuse(part, path, "is null, which the column does not take");
            }
        }
        let array = match field.data_type() {
            DataType::Struct(fields) => self.structs(parts, fields, path)?,
            DataType::List(item) => self.lists(parts, item, path)?,
            DataType::Map(entry, _) => self.maps(parts, entry, path)?,
            _ => Some(self.scalars(parts, field, path)?),
        };
        Ok(array.unwrap_or_else(|| new_null_array(field.data_type(), parts.len())))
    }

    fn structs(
        &mut self,
        parts: &[JsonPart],
        fields: &Fields,
        path: &str,
    ) -> Result<Option<ArrayRef>> {
        let mut members = vec![Vec::with_capacity(parts.len()); fields.len()];
        for part in parts {
            let mut object: IndexMap<String, &RawValue> = self.parsed(part, path, "an object");
            for (field, values) in fields.iter().zip(&mut members) {
                let value = object.swap_remove(field.name());
                values.push(JsonPart {
                    is_there: part.json.is_some(),
                    ..JsonPart::new(part.row, value.map(RawValue::get))
                });
            }
            if let Some((name, _)) = object.iter().find(|(_, value)| value.get() != "null") {
                let reason =
                    format_args!("has the member {name:?}, which the column's struct lacks");
                self.refuse(part, path, reason);
            }
        }
        let mut arrays = Vec::new();
        for (field, values) in fields.iter().zip(&members) {
            arrays.push(self.column(values, field, &format!("{path}.{}", field.name()))?);
        }
        self.unless_refused(|| StructArray::try_new(fields.clone(), arrays, validity(parts)))
    }

    fn lists(
        &mut self,
        parts: &[JsonPart],
        item: &FieldRef,
        path: &str,
    ) -> Result<Option<ArrayRef>> {
        let mut items = Vec::new();
        let mut lengths = Vec::new();
        for part in parts {
            let list: Vec<&RawValue> = self.parsed(part, path, "a list");
            lengths.push(list.len());
            items.extend(
                list.into_iter()
                    .map(|item| JsonPart::new(part.row, Some(item.get()))),
            );
        }
        let items = self.column(&items, item, &format!("{path}[]"))?;
        let offsets = OffsetBuffer::from_lengths(lengths);
        self.unless_refused(|| ListArray::try_new(item.clone(), offsets, items, validity(parts)))
    }

    fn maps(
        &mut self,
        parts: &[JsonPart],
        entry: &FieldRef,
        path: &str,
    ) -> Result<Option<ArrayRef>> {
        let DataType::Struct(halves) = entry.data_type() else {
            return Err(Error::internal("a map has no entries"));
        };
        let (mut keys, mut values, mut lengths) = (Vec::new(), Vec::new(), Vec::new());
        for part in parts {
            let object: IndexMap<String, &RawValue> = self.parsed(part, path, "an object");
            lengths.push(object.len());
            for (key, value) in object {
                let is_nested = halves[0].data_type().is_nested();
                let key = if is_nested {
                    key
                } else {
                    serde_json::Value::from(key).to_string()
                };
                keys.push(JsonPart {
                    json: Some(key.into()),
                    ..JsonPart::new(part.row, None)
                });
                values.push(JsonPart::new(part.row, Some(value.get())));
            }
        }
        let arrays = vec![
            self.column(&keys, &halves[0], &format!("{path}.key"))?,
            self.column(&values, &halves[1], &format!("{path}.value"))?,
        ];
        let offsets = OffsetBuffer::from_lengths(lengths);
        self.unless_refused(|| {
            let entries = StructArray::try_new(halves.clone(), arrays, None)?;
            MapArray::try_new(entry.clone(), offsets, entries, validity(parts), false)
        })
    }

    fn unless_refused<A: Array + 'static>(
        &self,
        build: impl FnOnce() -> Result<A, arrow::error::ArrowError>,
    ) -> Result<Option<ArrayRef>> {
        let array = self.0.is_empty().then(build).transpose()?;
        Ok(array.map(|array| Arc::new(array) as ArrayRef))
    }

    fn scalars(&mut self, parts: &[JsonPart], field: &Field, path: &str) -> Result<ArrayRef> {
        let ty = LogicalType::of_field(field).unwrap_or(LogicalType::String);
        let kind = match ty {
            LogicalType::String | LogicalType::Binary => CellKind::Literal,
            _ => CellKind::Text,
        };
        let mut text = Vec::new();
        let mut cells = Vec::new();
        for (at, part) in parts.iter().enumerate() {
            let start = text.len();
            match part.json.as_deref() {
                None => continue,
                Some(json) if json.starts_with('"') => {
                    text.extend(self.parsed::<String>(part, path, "text").into_bytes());
                }
                Some(json) => text.extend_from_slice(json.as_bytes()),
            }
            cells.push(Cell::new(start, text.len(), at, kind));
        }
        let reading = Reading::plain(ty);
        let wide = cells::convert(
            &text,
            &cells,
            parts.len(),
            &reading,
            &mut Evidence::default(),
        )?
        .array;
        // This cast gives a null for a whole number that is too large.
        let narrow = arrow::compute::cast(&wide, field.data_type())?;
        let doubles = wide.as_primitive_opt::<Float64Type>();
        let doubles = doubles.filter(|_| field.data_type() == &DataType::Float32);
        for cell in &cells {
            let at = cell.row();
            let is_rounded = doubles.is_some_and(|doubles| !fits_single(doubles.value(at)));
            if narrow.is_null(at) || is_rounded || !is_plain(cell.bytes(&text), ty) {
                let reason = format_args!("does not fit its {ty}, and is never rounded or cut");
                self.refuse(&parts[at], path, reason);
            }
        }
        Ok(narrow)
    }
}
