//! How one message's key and value are read. Each error here is the reason why that message is bad.

use std::collections::HashMap;

use super::{
    avro::{AvroReader, SCALAR_COLUMN},
    avro_json::avro_to_json,
    batch::KafkaMessage,
    content::MessageContent,
    envelope::envelope_names,
    registry::{
        self, BatchSchemas, FramedData, KEY_HEADER, RegisteredSchema, SchemaId, VALUE_HEADER,
    },
};
use crate::{
    error::Result,
    format::{
        Limits,
        arena::{Arena, Span},
        ipc,
        messages::{PathTypes, envelope_clash},
    },
    phrase::{Phrase, option, phrase},
    schema::names,
    spec::{ConsumeSpec, Format, Nested, Size},
    text::json,
};

/// How much more than their own size the messages of one commit may take when decoded.
pub(super) const MOST_GROWTH: usize = 64 << 20;

/// For each schema of a batch, its reader, or none if it is a JSON Schema.
pub(super) struct SchemaReaders<'a>(HashMap<SchemaId, Result<Option<AvroReader<'a>>, String>>);

impl<'a> SchemaReaders<'a> {
    pub fn new(schemas: &'a BatchSchemas) -> Self {
        let mut readers = HashMap::new();
        for (id, schema) in schemas {
            let reader = match schema {
                Ok(RegisteredSchema::Avro(schema)) => schema.reader().map(Some),
                Ok(RegisteredSchema::Json) => Ok(None),
                Err(reason) => Err(reason.clone()),
            };
            readers.insert(*id, reader);
        }
        Self(readers)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn avro(&self, id: SchemaId) -> Result<Option<&AvroReader<'a>>, String> {
        match self.0.get(&id) {
            Some(Ok(reader)) => Ok(reader.as_ref()),
            Some(Err(reason)) => Err(reason.clone()),
            None => Err("its schema was not looked up".to_owned()),
        }
    }
}

pub(super) fn value_schema(message: KafkaMessage) -> Option<SchemaId> {
    let framed = registry::unframed(message, VALUE_HEADER, message.value()?)?;
    Some(framed.schema)
}

pub(super) struct DecodingRules {
    spec: ConsumeSpec,
    limits: Limits,
    pub has_binary_key: bool,
}

impl DecodingRules {
    pub fn new(spec: &ConsumeSpec, has_binary_key: bool) -> Result<Self> {
        Ok(Self {
            spec: spec.clone(),
            limits: Limits::new(&spec.import)?,
            has_binary_key,
        })
    }

    pub fn keeps_keys(&self) -> bool {
        self.spec.key_column.is_some()
    }

    /// The types that an Avro schema gives to columns.
    pub fn types_of(&self, schema: Option<SchemaId>, readers: &SchemaReaders) -> PathTypes {
        let flatten = self.spec.import.nested != Nested::Json;
        match schema.map(|id| readers.avro(id)) {
            Some(Ok(Some(reader))) => reader.types(flatten, self.limits.columns),
            _ => PathTypes::new(),
        }
    }

    fn needs_key(&self, message: KafkaMessage) -> bool {
        self.keeps_keys() || (self.spec.delete_tombstones && message.value_span().is_none())
    }

    /// The key, if it is needed as text and seems to be in Confluent's framing.
    pub fn framed_key<'m>(&self, message: KafkaMessage<'m>) -> Option<FramedData<'m>> {
        if self.spec.envelope.is_none() && (self.has_binary_key || !self.needs_key(message)) {
            return None;
        }
        let key = message.key()?;
        let framed = if self.spec.schema_registry.is_some() {
            registry::unframed(message, KEY_HEADER, key)
        } else {
            registry::split_prefix(key)
        };
        // No schema has the id 0, which is how a small number in 8 bytes starts.
        framed.filter(|framed| framed.schema != SchemaId::Number(0))
    }

    fn framed_key_as_json(
        &self,
        key: FramedData,
        readers: &SchemaReaders,
    ) -> Result<Vec<u8>, String> {
        if self.spec.schema_registry.is_some()
            && let Some(reader) = readers.avro(key.schema)?
        {
            return avro_to_json(reader, key.data);
        }
        if str::from_utf8(key.data).is_ok() && json::is_json(key.data, self.limits.depth) {
            Ok(key.data.to_vec())
        } else {
            Err("it is not JSON".to_owned())
        }
    }

    /// The key as text, unless its column is binary. A key in Confluent's framing gives its JSON,
    /// or its string.
    pub fn key(
        &self,
        message: KafkaMessage,
        readers: &SchemaReaders,
        arena: &mut Arena,
    ) -> Result<Option<Span>, Phrase> {
        let key = match message.key_span() {
            Some(key) if self.needs_key(message) => key,
            _ => return Ok(None),
        };
        if let Some(framed) = self.framed_key(message).filter(|_| !self.has_binary_key) {
            match self.framed_key_as_json(framed, readers) {
                Ok(json) if json == b"null" => return Ok(None),
                Ok(json) => return Ok(Some(arena.keep(&unquoted(json)))),
                // Only a header, which leaves the key with no prefix, makes it certain that the key
                // has a schema.
                Err(reason) if framed.data.len() == key.len() => {
                    return Err(phrase!["its key cannot be read: {reason}"]);
                }
                Err(_) => {}
            }
        }
        if !self.has_binary_key && simdutf8::basic::from_utf8(arena.get(key)).is_err() {
            return Err(phrase![
                "its key is not UTF-8, and is stored as bytes with ",
                option("key_column").set_to("NAME"),
                " ",
                option("type").set_to("NAME=binary")
            ]);
        }
        Ok(Some(key))
    }

    pub fn content(
        &self,
        message: KafkaMessage,
        key: Option<Span>,
        readers: &SchemaReaders,
        arena: &mut Arena,
    ) -> Result<MessageContent, Phrase> {
        let (Some(value), Some(span)) = (message.value(), message.value_span()) else {
            if !self.spec.delete_tombstones {
                return Ok(MessageContent::Tombstone(None));
            }
            let key = key.ok_or("it is a tombstone with no key")?;
            let row_key = self.row_key(arena.get(key))?;
            return Ok(MessageContent::Tombstone(Some(arena.keep(&row_key))));
        };
        self.check_size(value)?;
        match self.spec.import.format {
            Some(Format::Avro) => {
                let row = avro_row(message, value, readers)?;
                Ok(MessageContent::Row(arena.keep(&row)))
            }
            Some(Format::Arrow) => self.arrow_rows(value),
            _ => Ok(MessageContent::Row(span.tail(json_text(value)?.len()))),
        }
    }

    pub fn check_size(&self, value: &[u8]) -> Result<(), Phrase> {
        if value.len() <= self.limits.record {
            return Ok(());
        }
        let limit = Size(self.limits.record as u64);
        Err(phrase![
            "it is larger than {limit}, which ",
            option("max_record_size"),
            " sets"
        ])
    }

    pub fn on(&self) -> &[String] {
        &self.spec.import.on
    }

    fn arrow_rows(&self, value: &[u8]) -> Result<MessageContent, Phrase> {
        let batches = ipc::read_whole("its value", value, self.limits)?;
        if let Some(first) = batches.first() {
            let fields = first.schema_ref().fields();
            let is_taken = |name: &&str| fields.iter().any(|field| names::same(field.name(), name));
            if let Some(name) = envelope_names(&self.spec).find(is_taken) {
                return Err(phrase![envelope_clash(name)]);
            }
            if fields.is_empty() {
                return Err("it has rows with no columns".into());
            }
        }
        Ok(MessageContent::Batches(batches.into()))
    }

    /// A tombstone's key as a record that has only the table's key.
    fn row_key(&self, key: &[u8]) -> Result<Vec<u8>, Phrase> {
        let is_envelope = |name: &str| envelope_names(&self.spec).any(|own| names::same(own, name));
        let on = self.spec.import.on.iter().flat_map(|list| list.split(','));
        let columns = Vec::from_iter(on.map(str::trim).filter(|name| !is_envelope(name)));
        if columns.is_empty() {
            return Ok(b"{}".to_vec());
        }
        if self.has_binary_key {
            return Err("it is a tombstone, and its binary key is not the table's key".into());
        }
        if key.trim_ascii_start().starts_with(b"{") && json::is_json(key, self.limits.depth) {
            return Ok(key.trim_ascii().to_vec());
        }
        // As text such a key would name no row, and so delete nothing.
        if key
            .iter()
            .any(|byte| byte.is_ascii_control() && !byte.is_ascii_whitespace())
        {
            return Err(phrase![
                "it is a tombstone whose key is neither text, JSON, nor Avro of a schema in ",
                option("schema_registry")
            ]);
        }
        let [column] = columns[..] else {
            return Err(
                "it is a tombstone whose key is not a JSON object, as a key of several columns must be".into(),
            );
        };
        let mut maps = self.spec.import.map.iter();
        let mapped = maps.find(|map| names::same(&map.name, column));
        let path = mapped.map_or(column, |map| map.value.trim());
        Ok(object_of(path, &plain_key_as_json(key)))
    }
}

/// The end of a value that is its JSON, after any schema id and byte order mark.
pub(super) fn json_text(value: &[u8]) -> Result<&str, Phrase> {
    let text = registry::split_prefix(value).map_or(value, |framed| framed.data);
    match simdutf8::basic::from_utf8(text) {
        Ok(text) => Ok(text.trim_start_matches('\u{feff}')),
        Err(_) => Err(phrase![
            "it is not UTF-8, as JSON must be; see ",
            option("format")
        ]),
    }
}

fn avro_row(
    message: KafkaMessage,
    value: &[u8],
    readers: &SchemaReaders,
) -> Result<Vec<u8>, String> {
    let framed = registry::unframed(message, VALUE_HEADER, value)
        .ok_or("it does not start with a schema's id")?;
    let reader = readers
        .avro(framed.schema)?
        .ok_or("its schema is JSON, not Avro")?;
    let json = avro_to_json(reader, framed.data)?;
    if reader.is_record() {
        Ok(json)
    } else {
        Ok(object_of(SCALAR_COLUMN, &json))
    }
}

/// A whole number as it is, and anything else as a string.
fn plain_key_as_json(key: &[u8]) -> Vec<u8> {
    let is_number = |text: &str| {
        text.parse::<i64>()
            .is_ok_and(|number| number.to_string() == text)
    };
    if str::from_utf8(key).is_ok_and(is_number) {
        return key.to_vec();
    }
    let mut value = Vec::new();
    json::write_string(&unquoted(key.to_vec()), &mut value);
    value
}

/// A JSON serializer puts a string in quotes. Any other text stays as it is.
fn unquoted(text: Vec<u8>) -> Vec<u8> {
    serde_json::from_slice::<String>(&text).map_or(text, String::into_bytes)
}

fn object_of(key: &str, value: &[u8]) -> Vec<u8> {
    let mut start = vec![b'{'];
    json::write_string(key.as_bytes(), &mut start);
    [&start, &b":"[..], value, b"}"].concat()
}
