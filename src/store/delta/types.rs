//! Logical types as Delta's and back, and batches as the files hold them.

use std::sync::Arc;

use arrow::{
    array::{ArrayRef, AsArray, RecordBatch, RecordBatchOptions, StringArray},
    datatypes::{DataType, Field, Schema},
};
use serde_json::{Value, json};

use crate::{
    convert::{fit::Fit, from_json, typed::cast},
    error::Result,
    schema::{Column, LogicalType, NestedType},
    store::{StoredColumn, type_marks},
    text::render,
};

const MARK: &str = "weirgate";
/// Marks a column whose type came from its values, and so may widen.
const INFERRED: &str = "weirgate.inferred";
/// Where Spark notes that a `string` is a `char(n)` or a `varchar(n)`.
const DECLARED_TYPE: &str = "__CHAR_VARCHAR_TYPE_STRING";
pub(super) const ZONELESS: &str = "timestamp_ntz";

pub(super) fn native(ty: LogicalType) -> String {
    match type_marks::plain(ty) {
        LogicalType::Int64 => "long".to_owned(),
        LogicalType::Float64 => "double".to_owned(),
        LogicalType::Timestamp => ZONELESS.to_owned(),
        LogicalType::Timestamptz => "timestamp".to_owned(),
        alike => alike.to_string(),
    }
}

/// A field of a table's schema string.
pub(super) fn field(column: &Column) -> Value {
    let mut metadata = json!({});
    if type_marks::plain(column.ty) != column.ty && column.nested.is_none() {
        metadata[MARK] = type_marks::mark(column.ty).into();
    }
    if !column.declared && column.nested.is_none() {
        metadata[INFERRED] = true.into();
    }
    json!({
        "name": column.name,
        "type": column.nested.as_ref().map_or_else(|| native(column.ty).into(), nested_type),
        "nullable": !column.required,
        "metadata": metadata,
    })
}

fn nested_type(nested: &NestedType) -> Value {
    match nested {
        NestedType::Plain(ty) => native(*ty).into(),
        NestedType::List { item } => {
            json!({ "type": "array", "elementType": nested_type(item), "containsNull": true })
        }
        NestedType::Map { key, value } => json!({
            "type": "map",
            "keyType": native(*key),
            "valueType": nested_type(value),
            "valueContainsNull": true,
        }),
        NestedType::Struct { members } => {
            let field = |(name, member)| json!({ "name": name, "type": nested_type(member), "nullable": true, "metadata": {} });
            json!({ "type": "struct", "fields": Vec::from_iter(members.iter().map(field)) })
        }
    }
}

/// Makes a field of a table's schema string wider, and keeps what others have noted on it.
pub(super) fn widen(stored: &mut Value, to: LogicalType) {
    let wider = field(&Column::new("", to));
    stored["type"] = wider["type"].clone();
    if let Some(metadata) = stored["metadata"].as_object_mut() {
        metadata.remove(MARK);
        if let Some(mark) = wider["metadata"].get(MARK) {
            metadata.insert(MARK.to_owned(), mark.clone());
        }
    }
}

/// A field's type as files hold it. None if weirgate cannot check some value within it.
fn arrow_field(field: &Value) -> Option<Field> {
    let is_checked = field["metadata"].get(DECLARED_TYPE).is_none();
    let data_type = arrow_type(&field["type"]).filter(|_| is_checked)?;
    Some(Field::new(
        field["name"].as_str()?,
        data_type,
        field["nullable"] != false,
    ))
}

fn arrow_type(ty: &Value) -> Option<DataType> {
    let part = |name: &str, of: &str, is_nullable: bool| {
        Some(Field::new(name, arrow_type(&ty[of])?, is_nullable))
    };
    match ty["type"].as_str() {
        None => in_files(&stored(&json!({ "type": ty.as_str()? }))),
        Some("array") => {
            let item = part("element", "elementType", ty["containsNull"] != false)?;
            Some(DataType::List(item.into()))
        }
        Some("map") => {
            let key = part("key", "keyType", false)?;
            let value = part("value", "valueType", ty["valueContainsNull"] != false)?;
            let entry = Field::new_struct("key_value", vec![key, value], false);
            Some(DataType::Map(entry.into(), false))
        }
        Some(_) => {
            let fields = ty["fields"]
                .as_array()
                .filter(|fields| !fields.is_empty())?;
            let fields: Option<Vec<_>> = fields.iter().map(arrow_field).collect();
            Some(DataType::Struct(fields?.into()))
        }
    }
}

/// None for a column that takes no values.
pub(super) fn in_files(column: &StoredColumn) -> Option<DataType> {
    Some(match &column.fit {
        Fit::Nothing => return None,
        Fit::Bits(8) => DataType::Int8,
        Fit::Bits(16) => DataType::Int16,
        Fit::Bits(_) => DataType::Int32,
        Fit::Single => DataType::Float32,
        Fit::Nested(data_type) => data_type.clone(),
        _ => type_marks::plain(column.ty).arrow_type(),
    })
}

pub(super) fn column_for(column: &Column) -> StoredColumn {
    stored(&field(column))
}

/// The `n` of a type `base(n)`.
fn length_of(native: &str, base: &str) -> Option<usize> {
    let (name, arguments) = type_marks::split_type(native);
    if !name.eq_ignore_ascii_case(base) {
        return None;
    }
    arguments.first()?.parse().ok()
}

/// Spark compares a `char(n)` with padded text, and skips files by their statistics, so a short
/// value would be missed.
fn padded(texts: &StringArray, length: usize) -> ArrayRef {
    let pad =
        |text: &str| text.to_owned() + &" ".repeat(length.saturating_sub(text.chars().count()));
    Arc::new(
        texts
            .iter()
            .map(|text| text.map(pad))
            .collect::<StringArray>(),
    )
}

pub(super) fn stored(field: &Value) -> StoredColumn {
    let native = field["type"]
        .as_str()
        .or(field["type"]["type"].as_str())
        .unwrap_or_default();
    let native = match field["metadata"][DECLARED_TYPE].as_str() {
        Some(declared) if native == "string" => declared,
        _ => native,
    };
    let (ty, fit) = match native {
        _ if let Some(length) = length_of(native, "varchar").or(length_of(native, "char")) => {
            (LogicalType::String, Fit::Characters(length))
        }
        _ if field["type"].is_object() => {
            let fit = arrow_field(field).map(|field| Fit::Nested(field.data_type().clone()));
            (LogicalType::Json, fit.unwrap_or(Fit::Nothing))
        }
        "byte" => (LogicalType::Int64, Fit::Bits(8)),
        "short" => (LogicalType::Int64, Fit::Bits(16)),
        "integer" => (LogicalType::Int64, Fit::Bits(32)),
        "long" => (LogicalType::Int64, Fit::Any),
        "float" => (LogicalType::Float64, Fit::Single),
        ZONELESS => (LogicalType::Timestamp, Fit::Any),
        "timestamp" => (LogicalType::Timestamptz, Fit::Any),
        _ => native
            .parse()
            .map_or((LogicalType::Json, Fit::Nothing), |ty| (ty, Fit::Any)),
    };
    let marked = field["metadata"][MARK]
        .as_str()
        .and_then(type_marks::marked)
        .filter(|marked| type_marks::plain(*marked) == ty);
    let column = StoredColumn::new(
        field["name"].as_str().unwrap_or_default(),
        marked.unwrap_or(ty),
        native,
    );
    StoredColumn {
        fit,
        not_null: field["nullable"] == false,
        inferred: field["metadata"][INFERRED] == true,
        ..column
    }
}

pub(super) fn encode_values(column: &StoredColumn, array: &ArrayRef) -> Result<ArrayRef> {
    match &column.fit {
        Fit::Bits(_) | Fit::Single if let Some(narrow) = in_files(column) => cast(array, &narrow),
        Fit::Nested(data_type) => Ok(from_json::parse(array.as_string(), data_type)?.array),
        Fit::Characters(length) if length_of(&column.native, "char").is_some() => Ok(padded(
            render::as_text(array, column.ty)?.as_string(),
            *length,
        )),
        _ if type_marks::plain(column.ty) == LogicalType::String => {
            render::as_text(array, column.ty)
        }
        _ => Ok(array.clone()),
    }
}

/// The batch as the files hold it. A column that takes no values is left out, and reads as null.
pub(super) fn encode(columns: &[StoredColumn], batch: &RecordBatch) -> Result<RecordBatch> {
    let mut fields = Vec::new();
    let mut arrays = Vec::new();
    for (column, array) in columns.iter().zip(batch.columns()) {
        if column.fit == Fit::Nothing {
            continue;
        }
        let array = encode_values(column, array)?;
        fields.push(Field::new(
            &column.name,
            array.data_type().clone(),
            !column.not_null,
        ));
        arrays.push(array);
    }
    let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
    Ok(RecordBatch::try_new_with_options(
        Arc::new(Schema::new(fields)),
        arrays,
        &options,
    )?)
}
