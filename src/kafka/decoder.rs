//! Decoding a batch: its schemas from the registry, and then as many messages as can commit
//! together.

use std::{
    collections::{HashSet, hash_map::Entry},
    sync::Arc,
};

use super::{
    batch::MessageBatch,
    content::{DecodedBatch, MessageContent},
    debezium::KnownColumns,
    events::decode_events,
    evolution::{Evolution, SchemaAdmission},
    registry::{BatchSchemas, SchemaRegistry},
    rules::{DecodingRules, MOST_GROWTH, SchemaReaders, value_schema},
};
use crate::{blocking, error::Result, spec::ConsumeSpec, waiting::Awaited};

pub(super) struct MessageDecoder {
    rules: Arc<DecodingRules>,
    registry: Option<SchemaRegistry>,
    /// The fields, by their paths in a message, whose columns got their types in an earlier commit.
    decided: HashSet<String>,
    /// Set if the messages are change events.
    pub known_columns: Option<KnownColumns>,
}

impl MessageDecoder {
    pub fn new(spec: &ConsumeSpec, has_binary_key: bool) -> Result<Self> {
        let rules = Arc::new(DecodingRules::new(spec, has_binary_key)?);
        let registry = spec.schema_registry.as_deref().map(SchemaRegistry::new);
        Ok(Self {
            rules,
            registry: registry.transpose()?,
            decided: HashSet::new(),
            known_columns: None,
        })
    }

    /// Forgets which types are decided, since the commit that decided them may have failed.
    pub fn start_anew(&mut self) {
        self.decided.clear();
    }

    /// The schemas that the batch's values and keys name.
    pub async fn look_up(&mut self, batch: &MessageBatch) -> Result<Arc<BatchSchemas>> {
        let Some(registry) = &mut self.registry else {
            return Ok(Arc::default());
        };
        let awaited = Awaited::answer(format!("the schema registry {}", registry.name()));
        let looking_up = async {
            let mut schemas = BatchSchemas::new();
            for message in batch.messages(0..batch.len()) {
                let key_schema = self.rules.framed_key(message).map(|key| key.schema);
                for id in value_schema(message).into_iter().chain(key_schema) {
                    if let Entry::Vacant(entry) = schemas.entry(id) {
                        entry.insert(registry.find(id).await?);
                    }
                }
            }
            Ok(Arc::new(schemas))
        };
        awaited.announce(looking_up).await
    }

    /// The messages before `start` are stored already, and get placeholders.
    pub async fn decode(
        &mut self,
        batch: Arc<MessageBatch>,
        schemas: Arc<BatchSchemas>,
        start: usize,
    ) -> Result<DecodedBatch> {
        let (rules, known) = (self.rules.clone(), self.known_columns.clone());
        let mut decided = std::mem::take(&mut self.decided);
        let decoding = blocking::run(move || {
            let readers = SchemaReaders::new(&schemas);
            let decoded = match &known {
                Some(known) => {
                    decode_events(start, &batch, (&rules, known), &readers, &mut decided)
                }
                None => decode_from(start, &batch, &rules, &readers, &mut decided),
            };
            Ok((decoded, decided))
        });
        let (decoded, decided) = decoding.await?;
        self.decided = decided;
        Ok(decoded)
    }
}

fn decode_from(
    start: usize,
    batch: &MessageBatch,
    rules: &DecodingRules,
    readers: &SchemaReaders,
    decided: &mut HashSet<String>,
) -> DecodedBatch {
    let keeps_keys = rules.keeps_keys();
    let DecodedBatch {
        mut contents,
        mut keys,
        mut arena,
        ..
    } = DecodedBatch::after(start, batch, keeps_keys);
    let mut evolution = Evolution::default();
    let mut growth = 0;
    for message in batch.messages(start..batch.len()) {
        if !readers.is_empty() {
            let id = value_schema(message);
            let types = || rules.types_of(id, readers);
            if evolution.admit(contents.len(), id, types, decided) == SchemaAdmission::NextCommit {
                break;
            }
        }
        let key = rules.key(message, readers, &mut arena);
        let content = match &key {
            Ok(key) => rules.content(message, *key, readers, &mut arena),
            Err(reason) => Err(reason.clone()),
        };
        let content = content.unwrap_or_else(MessageContent::bad);
        let own_size = message.value_span().map_or(0, |value| value.len());
        growth += content.size().saturating_sub(own_size);
        contents.push(content);
        if keeps_keys {
            keys.push(key.ok().flatten());
        }
        if growth > MOST_GROWTH {
            break;
        }
    }
    DecodedBatch {
        contents,
        keys,
        has_binary_keys: rules.has_binary_key,
        types: evolution.agreed(),
        differing_types: evolution.differing(),
        arena,
        ..DecodedBatch::default()
    }
}
