//! Decoding a batch of change events, as far as they can commit together: one import has one key,
//! and a truncation is an import of its own.

use std::{borrow::Cow, collections::HashSet};

use super::{
    avro_json::avro_to_json,
    batch::{KafkaMessage, MessageBatch},
    content::{DecodedBatch, MessageContent},
    debezium::{ChangeEvent, EventReader, EventText, KnownColumns, RowSchema},
    evolution::{Evolution, SchemaAdmission},
    registry::{self, KEY_HEADER, SchemaId, VALUE_HEADER},
    rules::{DecodingRules, MOST_GROWTH, SchemaReaders, json_text},
};
use crate::phrase::{Phrase, phrase};

struct MessagePart<'a> {
    json: Cow<'a, str>,
    schema: Option<(SchemaId, &'a serde_json::Value)>,
}

impl<'a> MessagePart<'a> {
    fn read(
        message: KafkaMessage,
        header: &str,
        bytes: &'a [u8],
        readers: &'a SchemaReaders,
    ) -> Result<Self, Phrase> {
        if !readers.is_empty()
            && let Some(framed) = registry::unframed(message, header, bytes)
            && let Some(reader) = readers.avro(framed.schema)?
        {
            let json = String::from_utf8(avro_to_json(reader, framed.data)?)
                .map_err(|cause| cause.to_string())?;
            return Ok(Self {
                json: json.into(),
                schema: Some((framed.schema, reader.written)),
            });
        }
        Ok(Self {
            json: json_text(bytes)?.into(),
            schema: None,
        })
    }

    fn text(&self) -> EventText<'_> {
        EventText {
            json: &self.json,
            schema: self.schema,
        }
    }
}

fn event_of(
    message: KafkaMessage,
    rules: &DecodingRules,
    readers: &SchemaReaders,
    events: &mut EventReader,
) -> Result<ChangeEvent, Phrase> {
    let key = message
        .key()
        .map(|key| MessagePart::read(message, KEY_HEADER, key, readers));
    let key = key
        .transpose()
        .map_err(|reason| phrase!["its key cannot be read: ", reason])?;
    let value = message.value().map(|value| {
        rules.check_size(value)?;
        MessagePart::read(message, VALUE_HEADER, value, readers)
    });
    let value = value.transpose()?;
    events.read(
        key.as_ref().map(MessagePart::text),
        value.as_ref().map(MessagePart::text),
    )
}

/// The messages before `start` are stored already, and get placeholders.
pub(super) fn decode_events(
    start: usize,
    batch: &MessageBatch,
    (rules, known): (&DecodingRules, &KnownColumns),
    readers: &SchemaReaders,
    decided: &mut HashSet<String>,
) -> DecodedBatch {
    let mut decoded = DecodedBatch::after(start, batch, rules.keeps_keys());
    let mut events = EventReader::new(known, rules.on());
    let mut evolution = Evolution::default();
    let (mut growth, mut deleted_key) = (0, None);
    for message in batch.messages(start..batch.len()) {
        let at = decoded.contents.len();
        let repeats_delete =
            message.value().is_none() && deleted_key.take().is_some_and(|key| message.key() == key);
        let own_key = rules.key(message, readers, &mut decoded.arena);
        let event = match &own_key {
            Err(reason) => Err(reason.clone()),
            Ok(_) if repeats_delete => Ok(ChangeEvent::Other),
            Ok(_) => event_of(message, rules, readers, &mut events),
        };
        let content = match event {
            Err(reason) => MessageContent::bad(reason),
            Ok(ChangeEvent::Other) => MessageContent::Batches(Box::default()),
            Ok(ChangeEvent::Truncation) if at > start => break,
            Ok(ChangeEvent::Truncation) => {
                decoded.truncates = true;
                MessageContent::Batches(Box::default())
            }
            Ok(ChangeEvent::Row {
                json,
                deletes,
                schema,
                key,
            }) => {
                let (id, schema) = schema.unzip();
                let types = || schema.as_deref().map(RowSchema::types).unwrap_or_default();
                if *decoded.row_key.get_or_insert_with(|| key.clone()) != key
                    || evolution.admit(at, id, types, decided) == SchemaAdmission::NextCommit
                {
                    break;
                }
                growth += json.len();
                deleted_key = deletes.then(|| message.key());
                let text = decoded.arena.keep(&json);
                if deletes {
                    MessageContent::Tombstone(Some(text))
                } else {
                    MessageContent::Row(text)
                }
            }
        };
        decoded.contents.push(content);
        if rules.keeps_keys() {
            decoded.keys.push(own_key.ok().flatten());
        }
        if decoded.truncates || growth > MOST_GROWTH {
            break;
        }
    }
    DecodedBatch {
        has_binary_keys: rules.has_binary_key,
        types: evolution.agreed(),
        differing_types: evolution.differing(),
        has_untyped_columns: events.has_untyped_columns,
        ..decoded
    }
}
