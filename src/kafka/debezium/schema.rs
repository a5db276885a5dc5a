//! The columns of an event's rows, from Kafka Connect's schema in JSON or from its Avro.

use indexmap::IndexMap;
use serde_json::Value;

use super::encoding::ValueEncoding;
use crate::{format::messages::PathTypes, schema::LogicalType, spec::TimeUnit};

#[derive(Debug, Default)]
pub(in crate::kafka) struct RowSchema(IndexMap<String, ValueEncoding>);

/// An Avro union of null and one type gives that type.
fn non_null(schema: &Value) -> &Value {
    let mut variants = schema.as_array().into_iter().flatten();
    variants
        .find(|variant| *variant != "null")
        .unwrap_or(schema)
}

/// Each field's name and schema. Kafka Connect's field is a schema with a name in it.
fn fields(record: &Value) -> impl Iterator<Item = (&str, &Value)> {
    let all = record["fields"].as_array().into_iter().flatten();
    all.filter_map(|field| match field["field"].as_str() {
        Some(name) => Some((name, field)),
        None => Some((field["name"].as_str()?, non_null(&field["type"]))),
    })
}

fn encoding_of(schema: &Value) -> ValueEncoding {
    use {LogicalType as Type, TimeUnit::*, ValueEncoding::*};
    let kind = schema["type"]
        .as_str()
        .or(schema.as_str())
        .unwrap_or_default();
    // Avro names a record that has come before in place of its type.
    let name = schema["connect.name"]
        .as_str()
        .or(schema["name"].as_str())
        .unwrap_or(kind);
    let parameter = |key: &str| {
        let given = schema["parameters"][key]
            .as_str()
            .or(schema["connect.parameters"][key].as_str());
        given?.parse::<i64>().ok()
    };
    let is_known =
        name.starts_with("io.debezium.") || name.starts_with("org.apache.kafka.connect.data.");
    match (
        name.rsplit('.')
            .next()
            .filter(|_| is_known)
            .unwrap_or_default(),
        kind,
    ) {
        ("Decimal", _) => {
            let scale = parameter("scale").unwrap_or(0);
            let precision = parameter("connect.decimal.precision")
                .filter(|digits| (0..=*digits).contains(&scale));
            Decimal(
                precision.map_or(Type::Numeric, |digits| Type::decimal_of(digits, scale)),
                scale,
            )
        }
        ("VariableScaleDecimal", _) => VariableDecimal,
        ("Date", _) => Days,
        ("Time", _) => Time(Some(Ms)),
        ("MicroTime", _) => Time(Some(Us)),
        ("NanoTime", _) => Time(Some(Ns)),
        ("Timestamp", _) => Timestamp(Some(Ms)),
        ("MicroTimestamp", _) => Timestamp(Some(Us)),
        ("NanoTimestamp", _) => Timestamp(Some(Ns)),
        ("ZonedTimestamp", _) => Plain(Some(Type::Timestamptz)),
        ("Uuid", _) => Plain(Some(Type::Uuid)),
        ("Json", _) => Json,
        (_, "int8" | "int16" | "int32" | "int64" | "int" | "long") => Plain(Some(Type::Int64)),
        (_, "float" | "double" | "float32" | "float64") => Plain(Some(Type::Float64)),
        (_, "boolean") => Plain(Some(Type::Boolean)),
        (_, "string") => Plain(Some(Type::String)),
        (_, "bytes") => Bytes,
        (_, "array") => List(Box::new(encoding_of(non_null(&schema["items"])))),
        _ => Plain(Some(Type::Json)),
    }
}

impl RowSchema {
    /// Of a key.
    pub fn of_record(record: &Value) -> Self {
        let columns =
            fields(non_null(record)).map(|(name, field)| (name.to_owned(), encoding_of(field)));
        Self(columns.collect())
    }

    /// Of an event, whose rows before and after have one schema. Avro spells it out only once.
    pub fn of_event(event: &Value) -> Self {
        let mut rows =
            fields(non_null(event)).filter(|(name, _)| ["before", "after"].contains(name));
        let row = rows.find(|(_, row)| row.is_object());
        row.map_or_else(Self::default, |(_, row)| Self::of_record(row))
    }

    pub(super) fn encoding(&self, column: &str) -> Option<&ValueEncoding> {
        self.0.get(column)
    }

    pub fn types(&self) -> PathTypes {
        let typed =
            |(name, encoding): (&String, &ValueEncoding)| Some((name.clone(), encoding.ty()?));
        self.0.iter().filter_map(typed).collect()
    }
}
