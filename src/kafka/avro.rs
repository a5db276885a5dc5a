//! A writer's Avro schema: whether it is safe to read by, and the types that it gives to columns.

use apache_avro::{
    Schema,
    reader::datum::GenericDatumReader,
    schema::{Name, ResolvedSchema},
};

use crate::{error::contain_panic, format::messages::PathTypes, schema::LogicalType};

/// The column of data that is no record.
pub(super) const SCALAR_COLUMN: &str = "value";
/// A claimed length is allocated before it is read, so it needs a bound.
const LARGEST_VALUE: usize = 64 << 20;
/// How many values that take no bytes one record may have.
const MOST_EMPTY_VALUES: usize = 500;

pub(super) struct WriterSchema {
    root: Schema,
    /// Each comes after those that it refers to.
    references: Vec<Schema>,
    written: serde_json::Value,
}

/// A schema without the attributes that do not affect how data is written. Registries and producers
/// accept defaults that do not fit their fields, and `apache-avro` would not.
fn for_writing(schema: &str) -> Result<String, String> {
    fn strip(part: &mut serde_json::Value) {
        match part {
            serde_json::Value::Object(members) => {
                members.retain(|name, _| {
                    !["default", "order", "aliases", "doc"].contains(&name.as_str())
                });
                for member in members.values_mut() {
                    strip(member);
                }
            }
            serde_json::Value::Array(items) => {
                for item in items {
                    strip(item);
                }
            }
            _ => {}
        }
    }
    let mut schema =
        serde_json::from_str(schema).map_err(|cause| format!("it is not JSON: {cause}"))?;
    strip(&mut schema);
    Ok(schema.to_string())
}

/// Leaves out any schema whose own references are not among these.
fn in_dependency_order(mut waiting: Vec<Schema>) -> Vec<Schema> {
    let mut ordered: Vec<Schema> = Vec::new();
    loop {
        let resolves = |next| {
            ResolvedSchema::new_with_schemata(ordered.iter().chain([next]).collect()).is_ok()
        };
        let Some(at) = waiting.iter().position(resolves) else {
            return ordered;
        };
        ordered.push(waiting.remove(at));
    }
}

impl WriterSchema {
    pub fn parse(root: &str, references: &[String]) -> Result<Self, String> {
        apache_avro::util::max_allocation_bytes(LARGEST_VALUE);
        let written = serde_json::from_str(root).unwrap_or_default();
        let root = for_writing(root)?;
        let references = references.iter().map(|text| for_writing(text));
        let references = references.collect::<Result<Vec<_>, _>>()?;
        let (root, references) = contain_panic(|| Schema::parse_str_with_list(&root, &references))?
            .map_err(|cause| cause.to_string())?;
        let references = in_dependency_order(references);
        let schema = Self {
            root,
            references,
            written,
        };
        let reader = schema.reader()?;
        if schema
            .references
            .iter()
            .chain([&schema.root])
            .any(|part| reader.repeats_empty_values(part))
        {
            return Err("it repeats values that take no bytes, so a few bytes could claim any number of them".to_owned());
        }
        drop(reader);
        Ok(schema)
    }

    pub fn reader(&self) -> Result<AvroReader<'_>, String> {
        let resolved = || {
            ResolvedSchema::new_with_schemata(self.references.iter().chain([&self.root]).collect())
                .map_err(|cause| cause.to_string())
        };
        let datum = GenericDatumReader::builder(&self.root)
            .resolved_writer_schemata(resolved()?)
            .build()
            .map_err(|cause| cause.to_string())?;
        Ok(AvroReader {
            root: &self.root,
            written: &self.written,
            datum,
            resolved: resolved()?,
        })
    }
}

pub(super) struct AvroReader<'a> {
    pub root: &'a Schema,
    /// The schema's JSON, which has the attributes that `apache-avro` drops.
    pub written: &'a serde_json::Value,
    pub datum: GenericDatumReader<'a>,
    resolved: ResolvedSchema<'a>,
}

impl AvroReader<'_> {
    /// Follows a reference to a named type.
    pub fn named<'s>(&'s self, schema: &'s Schema) -> &'s Schema {
        if let Schema::Ref { name } = schema {
            self.resolved
                .get_names()
                .get(name)
                .copied()
                .unwrap_or(schema)
        } else {
            schema
        }
    }

    /// The schema of a value that is not null: a union of null and one other type gives that type.
    fn non_null<'s>(&'s self, schema: &'s Schema) -> &'s Schema {
        let Schema::Union(union) = schema else {
            return self.named(schema);
        };
        let mut kinds = union
            .variants()
            .iter()
            .filter(|variant| !matches!(variant, Schema::Null));
        match (kinds.next(), kinds.next()) {
            (Some(only), None) => self.named(only),
            _ => schema,
        }
    }

    /// Whether a few bytes could stand for any number of values.
    fn repeats_empty_values(&self, schema: &Schema) -> bool {
        let mut steps = MOST_EMPTY_VALUES;
        match schema {
            Schema::Array(array) => {
                self.takes_no_bytes(&array.items, &mut steps)
                    || self.repeats_empty_values(&array.items)
            }
            Schema::Map(map) => self.repeats_empty_values(&map.types),
            Schema::Union(union) => union
                .variants()
                .iter()
                .any(|variant| self.repeats_empty_values(variant)),
            Schema::Record(_) if self.takes_no_bytes(schema, &mut steps) && steps == 0 => true,
            Schema::Record(record) => record
                .fields
                .iter()
                .any(|field| self.repeats_empty_values(&field.schema)),
            _ => false,
        }
    }

    /// Also true if the `steps` run out before a byte is found.
    fn takes_no_bytes(&self, schema: &Schema, steps: &mut usize) -> bool {
        let Some(left) = steps.checked_sub(1) else {
            return true;
        };
        *steps = left;
        match self.named(schema) {
            Schema::Null => true,
            Schema::Fixed(fixed) => fixed.size == 0,
            Schema::Record(record) => record
                .fields
                .iter()
                .all(|field| self.takes_no_bytes(&field.schema, steps)),
            _ => false,
        }
    }

    pub fn is_record(&self) -> bool {
        matches!(self.non_null(self.root), Schema::Record(_))
    }

    /// The type at each path that becomes a column, up to `most` of them.
    pub fn types(&self, flatten: bool, most: usize) -> PathTypes {
        let mut types = PathTypes::new();
        let mut waiting = vec![AvroField {
            path: String::new(),
            schema: self.root,
            within: Vec::new(),
        }];
        while types.len() < most
            && let Some(AvroField {
                path,
                schema,
                mut within,
            }) = waiting.pop()
        {
            match self.non_null(schema) {
                Schema::Record(record)
                    if (flatten || path.is_empty()) && !within.contains(&&record.name) =>
                {
                    within.push(&record.name);
                    let dot = if path.is_empty() { "" } else { "." };
                    for field in record.fields.iter().rev() {
                        waiting.push(AvroField {
                            path: format!("{path}{dot}{}", field.name),
                            schema: &field.schema,
                            within: within.clone(),
                        });
                    }
                }
                schema => match logical_type(schema) {
                    Some(ty) if path.is_empty() => types.push((SCALAR_COLUMN.to_owned(), ty)),
                    Some(ty) => types.push((path, ty)),
                    None => {}
                },
            }
        }
        types
    }
}

struct AvroField<'a> {
    path: String,
    schema: &'a Schema,
    /// The records around the field. A record that holds itself is not flattened again.
    within: Vec<&'a Name>,
}

/// None for a null, which makes no column.
fn logical_type(schema: &Schema) -> Option<LogicalType> {
    use LogicalType::*;
    Some(match schema {
        Schema::Null => return None,
        Schema::Boolean => Boolean,
        Schema::Int | Schema::Long => Int64,
        Schema::Float | Schema::Double => Float64,
        Schema::Bytes | Schema::Fixed(_) => Binary,
        Schema::String | Schema::Enum(_) => String,
        Schema::Decimal(decimal) if decimal.precision.get() <= 38 => {
            Decimal(decimal.precision.get() as u8, decimal.scale as u8)
        }
        Schema::Decimal(_) | Schema::BigDecimal => Numeric,
        Schema::Uuid(_) => Uuid,
        Schema::Date => Date,
        Schema::TimeMillis | Schema::TimeMicros => Time,
        Schema::TimestampMillis | Schema::TimestampMicros | Schema::TimestampNanos => Timestamptz,
        Schema::LocalTimestampMillis
        | Schema::LocalTimestampMicros
        | Schema::LocalTimestampNanos => Timestamp,
        Schema::Record(_)
        | Schema::Array(_)
        | Schema::Map(_)
        | Schema::Union(_)
        | Schema::Duration(_)
        | Schema::Ref { .. } => Json,
    })
}
