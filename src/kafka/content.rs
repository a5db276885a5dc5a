//! What each message of a batch holds.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use indexmap::IndexMap;

use super::{
    Batch, Message,
    avro::{Reader, SCALAR_COLUMN},
    envelope::columns,
    registry::{self, Found, KEY_HEADER, Registry, SchemaId, VALUE_HEADER},
};
use crate::{
    error::Result,
    format::{
        Limits,
        arena::{Arena, Span},
        ipc,
        messages::envelope_clash,
    },
    schema::{LogicalType, names},
    spec::{ConsumeSpec, Format, Nested, Size},
    text::json,
};

/// How much more than their own size the messages of one commit may take when decoded.
const MOST_GROWTH: usize = 64 << 20;

/// There is one for each message, so what is rare is boxed.
pub(crate) enum Content {
    Row(Span),
    Batches(Box<[arrow::array::RecordBatch]>),
    /// A tombstone, with its row's key as a JSON object if it is to delete that.
    Tombstone(Option<Span>),
    Bad(Box<str>),
}

impl Content {
    pub fn bad(reason: impl Into<Box<str>>) -> Self {
        Self::Bad(reason.into())
    }

    fn size(&self) -> usize {
        match self {
            Self::Row(text) => text.len(),
            Self::Batches(batches) => batches.iter().map(ipc::held_bytes).sum(),
            Self::Tombstone(_) | Self::Bad(_) => 0,
        }
    }
}

pub(crate) struct Contents {
    /// One for each message, up to the last that there was room for.
    pub contents: Vec<Content>,
    /// Each message's key as it is stored, if any is.
    keys: Vec<Option<Span>>,
    pub types: Vec<(String, LogicalType)>,
    /// The batch's bytes, and those that were made from them.
    pub arena: Arena,
}

impl Contents {
    pub(super) fn key(&self, message: usize) -> Option<&[u8]> {
        Some(self.arena.get((*self.keys.get(message)?)?))
    }
}

pub(crate) struct Decoder {
    rules: Arc<Rules>,
    registry: Option<Registry>,
}

struct Rules {
    spec: ConsumeSpec,
    limits: Limits,
    has_binary_key: bool,
}

type Readers<'a> = HashMap<SchemaId, Result<Reader<'a>, String>>;

impl Decoder {
    pub fn new(spec: &ConsumeSpec, has_binary_key: bool) -> Result<Self> {
        let rules = Rules { spec: spec.clone(), limits: Limits::new(&spec.import)?, has_binary_key };
        Ok(Self { rules: Arc::new(rules), registry: spec.schema_registry.as_deref().map(Registry::new).transpose()? })
    }

    /// The messages before `start` are done with, and get placeholders.
    pub async fn decode(&mut self, batch: Arc<Batch>, start: usize) -> Result<Contents> {
        let (rules, mut schemas, mut of_values) = (self.rules.clone(), HashMap::<SchemaId, Found>::new(), HashSet::new());
        if let Some(registry) = &mut self.registry {
            for message in batch.messages(start..batch.len()) {
                let value = message.value().and_then(|value| registry::unframed(message, VALUE_HEADER, value));
                of_values.extend(value.map(|(id, _)| id));
                for (id, _) in value.into_iter().chain(rules.framed_key(message)) {
                    if let std::collections::hash_map::Entry::Vacant(entry) = schemas.entry(id) {
                        entry.insert(registry.find(id).await?);
                    }
                }
            }
        }
        let decode = move || {
            let readers: Readers =
                schemas.iter().map(|(id, found)| (*id, found.as_ref().map_err(Clone::clone).and_then(|schema| schema.reader()))).collect();
            let mut types = IndexMap::<String, LogicalType>::new();
            for reader in of_values.iter().filter_map(|id| readers.get(id)?.as_ref().ok()) {
                for (path, ty) in reader.types(rules.spec.import.nested != Nested::Json, rules.limits.columns) {
                    types.entry(path).and_modify(|known| *known = known.join(ty)).or_insert(ty);
                }
            }
            let (mut contents, mut keys) = (Vec::with_capacity(batch.len()), Vec::new());
            contents.resize_with(start, || Content::Tombstone(None));
            keys.resize(rules.spec.key_column.as_ref().map_or(0, |_| start), None);
            let (mut growth, mut arena) = (0, batch.arena.share());
            for message in batch.messages(start..batch.len()) {
                let key = rules.key(message, &readers, &mut arena);
                let content = key.clone().and_then(|key| rules.content(message, key, &readers, &mut arena)).unwrap_or_else(Content::bad);
                growth += content.size().saturating_sub(message.spans().1.map_or(0, Span::len));
                contents.push(content);
                keys.extend(rules.spec.key_column.as_ref().map(|_| key.ok().flatten()));
                if growth > MOST_GROWTH {
                    break;
                }
            }
            Contents { contents, keys, types: types.into_iter().collect(), arena }
        };
        Ok(tokio::task::spawn_blocking(decode).await?)
    }
}

fn object_of(key: &str, value: &[u8]) -> Vec<u8> {
    let mut object = vec![b'{'];
    json::write_string(key.as_bytes(), &mut object);
    [&object, &b":"[..], value, b"}"].concat()
}

impl Rules {
    fn needs_key(&self, message: Message) -> bool {
        self.spec.key_column.is_some() || (self.spec.delete_tombstones && message.value().is_none())
    }

    fn framed_key<'m>(&self, message: Message<'m>) -> Option<(SchemaId, &'m [u8])> {
        registry::unframed(message, KEY_HEADER, message.key().filter(|_| self.needs_key(message) && !self.has_binary_key)?)
    }

    /// As text, unless its column is binary. An Avro key is its JSON, or its string.
    fn key(&self, message: Message, readers: &Readers, arena: &mut Arena) -> Result<Option<Span>, String> {
        let Some(key) = message.spans().0.filter(|_| self.needs_key(message)) else { return Ok(None) };
        if let Some(json) = self.framed_key(message).and_then(|(id, data)| readers.get(&id)?.as_ref().ok()?.to_json(data).ok()) {
            return Ok(Some(arena.keep(&serde_json::from_slice::<String>(&json).map_or(json, String::into_bytes))));
        }
        if !self.has_binary_key && simdutf8::basic::from_utf8(arena.get(key)).is_err() {
            return Err("its key is not UTF-8, and is stored as bytes with --key-column NAME --type NAME=binary".to_owned());
        }
        Ok(Some(key))
    }

    fn content(&self, message: Message, key: Option<Span>, readers: &Readers, arena: &mut Arena) -> Result<Content, String> {
        let (Some(value), (_, Some(span))) = (message.value(), message.spans()) else {
            let row_key = self.spec.delete_tombstones.then(|| self.row_key(key.map(|key| arena.get(key)))).transpose()?;
            return Ok(Content::Tombstone(row_key.map(|row_key| arena.keep(&row_key))));
        };
        if value.len() > self.limits.record {
            return Err(format!("it is larger than {}, which --max-record-size sets", Size(self.limits.record as u64)));
        }
        match self.spec.import.format {
            Some(Format::Avro) => {
                let (id, data) = registry::unframed(message, VALUE_HEADER, value).ok_or("it does not start with a schema's id")?;
                let reader = readers.get(&id).ok_or("its schema was not looked up")?.as_ref().map_err(Clone::clone)?;
                let json = reader.to_json(data)?;
                Ok(Content::Row(arena.keep(&if reader.is_record() { json } else { object_of(SCALAR_COLUMN, &json) })))
            }
            Some(Format::Arrow) => {
                let batches = ipc::read_whole("its value", value, self.limits).map_err(|cause| cause.to_string())?;
                let fields = || batches.iter().take(1).flat_map(|batch| batch.schema_ref().fields());
                if let Some(name) =
                    columns(&self.spec).into_iter().flatten().find(|name| fields().any(|field| names::same(field.name(), name)))
                {
                    return Err(envelope_clash(name));
                }
                if !batches.is_empty() && fields().next().is_none() {
                    return Err("it has rows with no columns".to_owned());
                }
                Ok(Content::Batches(batches.into()))
            }
            _ => {
                let text = registry::split_prefix(value).map_or(value, |(_, text)| text);
                let text = simdutf8::basic::from_utf8(text).map_err(|_| "it is not UTF-8, as JSON must be; see --format")?;
                Ok(Content::Row(span.tail(text.trim_start_matches('\u{feff}').len())))
            }
        }
    }

    /// A tombstone as a record that has only the table's key.
    fn row_key(&self, key: Option<&[u8]>) -> Result<Vec<u8>, String> {
        let (key, import) = (key.ok_or("it is a tombstone with no key")?, &self.spec.import);
        let on = Vec::from_iter(import.on.iter().flat_map(|list| list.split(',')).map(str::trim));
        let is_envelope = |name: &&str| columns(&self.spec).into_iter().flatten().any(|column| names::same(column, name));
        match Vec::from_iter(on.into_iter().filter(|name| !is_envelope(name))).as_slice() {
            [] => Ok(b"{}".to_vec()),
            _ if self.has_binary_key => Err("it is a tombstone, and its binary key is not the table's key".to_owned()),
            _ if key.starts_with(b"{") && json::is_json(key, self.limits.depth) => Ok(key.to_vec()),
            [column] => {
                let written = import.map.iter().find(|map| names::same(&map.name, column)).map_or(*column, |map| map.value.trim());
                // A JSON serializer puts a string in quotes.
                let (text, mut value) = (serde_json::from_slice::<String>(key).map_or(key.to_vec(), String::into_bytes), Vec::new());
                if str::from_utf8(key).is_ok_and(|key| key.parse::<i64>().is_ok_and(|number| number.to_string() == key)) {
                    value.extend_from_slice(key);
                } else {
                    json::write_string(&text, &mut value);
                }
                Ok(object_of(written, &value))
            }
            _ => Err("it is a tombstone whose key is not a JSON object, as a key of several columns must be".to_owned()),
        }
    }
}
