//! One event, and what it does to its table. Each error here is the reason why its message is bad.

use std::{collections::HashMap, sync::Arc};

use indexmap::IndexMap;
use serde::Deserialize;
use serde_json::value::RawValue;

use super::{
    encoding::{ValueEncoding, is_unavailable},
    schema::RowSchema,
};
use crate::{
    convert::fit::Fit,
    kafka::registry::SchemaId,
    phrase::{Phrase, option, phrase},
    planner::Intent,
    schema::names,
    spec::TimeUnit,
    store::StoredTable,
    text::json::write_string,
};

type EventRow<'a> = IndexMap<String, &'a RawValue>;

/// A key or a value as JSON.
pub(in crate::kafka) struct EventText<'a> {
    pub json: &'a str,
    /// Set if it was Avro.
    pub schema: Option<(SchemaId, &'a serde_json::Value)>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct WithSchema<'a> {
    #[serde(borrow)]
    schema: &'a RawValue,
    #[serde(borrow)]
    payload: &'a RawValue,
}

#[derive(Deserialize)]
struct EventPayload<'a> {
    op: char,
    #[serde(borrow)]
    before: Option<EventRow<'a>>,
    #[serde(borrow)]
    after: Option<EventRow<'a>>,
}

/// What the events do not say: how values with no schema are encoded, and whether they are in order.
#[derive(Clone)]
pub(in crate::kafka) struct KnownColumns {
    pub intent: Arc<Intent>,
    pub stored: Option<Arc<StoredTable>>,
    pub time_unit: Option<TimeUnit>,
    pub has_several_partitions: bool,
}

pub(in crate::kafka) enum ChangeEvent {
    /// A row as JSON, with its schema and the columns of its key, which may be none.
    Row {
        json: Vec<u8>,
        deletes: bool,
        schema: Option<(SchemaId, Arc<RowSchema>)>,
        key: Vec<String>,
    },
    Truncation,
    /// It says nothing of the table's rows.
    Other,
}

/// Reads the events of one batch.
pub(in crate::kafka) struct EventReader<'a> {
    known: &'a KnownColumns,
    /// What `--on` names.
    on: Vec<String>,
    /// Each with whether it is a key's.
    schemas: HashMap<(SchemaId, bool), Arc<RowSchema>>,
    /// An event with no schema had a column whose type nothing gives.
    pub has_untyped_columns: bool,
}

struct Unwrapped<'t> {
    payload: &'t str,
    schema: Option<(SchemaId, Arc<RowSchema>)>,
}

impl<'a> EventReader<'a> {
    pub fn new(known: &'a KnownColumns, on: &[String]) -> Self {
        let on = on.iter().flat_map(|list| list.split(','));
        Self {
            known,
            on: on.map(|name| name.trim().to_owned()).collect(),
            schemas: HashMap::new(),
            has_untyped_columns: false,
        }
    }

    fn unwrapped<'t>(&mut self, text: &EventText<'t>, is_key: bool) -> Unwrapped<'t> {
        let read = if is_key {
            RowSchema::of_record
        } else {
            RowSchema::of_event
        };
        let mut known = |id, schema: &dyn Fn() -> RowSchema| {
            Some((
                id,
                self.schemas
                    .entry((id, is_key))
                    .or_insert_with(|| Arc::new(schema()))
                    .clone(),
            ))
        };
        if let Some((id, schema)) = text.schema {
            return Unwrapped {
                payload: text.json,
                schema: known(id, &|| read(schema)),
            };
        }
        let Ok(WithSchema { schema, payload }) = serde_json::from_str(text.json) else {
            return Unwrapped {
                payload: text.json,
                schema: None,
            };
        };
        let schema = Some(schema.get())
            .filter(|schema| *schema != "null")
            .and_then(|schema| {
                let hash = blake3::hash(schema.as_bytes());
                let id = uuid::Uuid::from_bytes(
                    hash.as_bytes().first_chunk().copied().unwrap_or_default(),
                );
                known(SchemaId::Guid(id), &|| {
                    read(&serde_json::from_str(schema).unwrap_or_default())
                })
            });
        Unwrapped {
            payload: payload.get(),
            schema,
        }
    }

    /// A message with no value deletes too, since compaction may have left nothing else of a delete.
    pub fn read(
        &mut self,
        key: Option<EventText>,
        value: Option<EventText>,
    ) -> Result<ChangeEvent, Phrase> {
        let key = key.map(|key| self.unwrapped(&key, true));
        let value = value
            .map(|value| self.unwrapped(&value, false))
            .filter(|value| value.payload != "null");
        let key_row: Option<EventRow> = match &key {
            Some(key) if self.on.is_empty() => serde_json::from_str(key.payload).map_err(|_| {
                phrase![
                    "its key is not a record of columns; name those with ",
                    option("on")
                ]
            })?,
            Some(key) => serde_json::from_str(key.payload).unwrap_or_default(),
            None => None,
        };
        let key_schema = key.and_then(|key| key.schema);
        let key_names = match &key_row {
            Some(row) if self.on.is_empty() => row
                .keys()
                .map(|name| self.known.intent.name_of(name))
                .collect(),
            _ => self.on.clone(),
        };
        let Some(Unwrapped { payload, schema }) = value else {
            return match self.only_key(key_row, &key_names) {
                Some(row) => self.row(&row, true, key_schema, key_names),
                None => Ok(ChangeEvent::Other),
            };
        };
        let EventPayload { op, before, after } = serde_json::from_str(payload)
            .map_err(|cause| phrase!["it is no event of Debezium's: {cause}"])?;
        if matches!(op, 'u' | 'd') && key_names.is_empty() {
            return Err(phrase![
                "it changes a row, and has no key; name the columns that identify one with ",
                option("on")
            ]);
        }
        match (op, after) {
            ('r' | 'c' | 'u', Some(mut after)) => {
                let old_key = self
                    .only_key(before.clone(), &key_names)
                    .filter(|_| op == 'u');
                let may_change_key =
                    key_row.is_some() && self.only_key(key_row, &key_names).is_none();
                if op == 'u' && may_change_key && old_key.is_none() {
                    return Err(phrase![
                        "it lacks the old value of a column that ",
                        option("on"),
                        " names, so the old row might stay; give the source's table REPLICA IDENTITY FULL"
                    ]);
                }
                if old_key
                    .iter()
                    .flatten()
                    .any(|(name, old)| after.get(name).is_some_and(|new| new.get() != old.get()))
                {
                    return Err(phrase![
                        "it changes a column that ",
                        option("on"),
                        " names, so the old row would stay"
                    ]);
                }
                leave_out_unavailable(&mut after, before.as_ref(), op == 'u')?;
                self.row(&after, false, schema, key_names)
            }
            ('d', _) => match (
                self.only_key(key_row, &key_names),
                self.only_key(before, &key_names),
            ) {
                (Some(row), _) => self.row(&row, true, key_schema.or(schema), key_names),
                (None, Some(row)) => self.row(&row, true, schema, key_names),
                (None, None) => Err(phrase![
                    "it deletes a row, and lacks a column that ",
                    option("on"),
                    " names"
                ]),
            },
            ('t', _) if self.known.has_several_partitions => Err(phrase![
                "it is a truncation, which has no order among the events of the topic's other partitions; \
                 give the topic one partition, or leave truncations out of it"
            ]),
            ('t', _) => Ok(ChangeEvent::Truncation),
            ('m', _) => Ok(ChangeEvent::Other),
            _ => Err(phrase![
                "it is no event of Debezium's: it has the op {op:?}, and no row for that"
            ]),
        }
    }

    /// None unless the row has a value for each column of the key.
    fn only_key<'t>(&self, row: Option<EventRow<'t>>, key: &[String]) -> Option<EventRow<'t>> {
        let is_of_key = |name: &str| {
            key.iter()
                .any(|own| names::same(own, &self.known.intent.name_of(name)))
        };
        let mut row = row?;
        row.retain(|name, value| is_of_key(name) && value.get() != "null");
        (row.len() == key.len() && !key.is_empty()).then_some(row)
    }

    fn row(
        &mut self,
        row: &EventRow,
        deletes: bool,
        schema: Option<(SchemaId, Arc<RowSchema>)>,
        key: Vec<String>,
    ) -> Result<ChangeEvent, Phrase> {
        let mut json = vec![b'{'];
        for (at, (name, value)) in row.iter().enumerate() {
            json.extend((at > 0).then_some(b','));
            write_string(name.as_bytes(), &mut json);
            json.push(b':');
            let written = match schema
                .as_ref()
                .and_then(|(_, schema)| schema.encoding(name))
            {
                Some(encoding) => encoding.write(value, &mut json),
                None => self
                    .encoding_of_column(name, value)
                    .and_then(|encoding| encoding.write(value, &mut json)),
            };
            written.map_err(|reason| phrase!["column {name:?} ", reason])?;
        }
        json.push(b'}');
        Ok(ChangeEvent::Row {
            json,
            deletes,
            schema,
            key,
        })
    }

    /// A type that weirgate inferred says nothing, since it came from values that were not decoded.
    fn encoding_of_column(
        &mut self,
        name: &str,
        value: &RawValue,
    ) -> Result<ValueEncoding, Phrase> {
        let KnownColumns {
            intent,
            stored,
            time_unit,
            ..
        } = self.known;
        let name = intent.name_of(name);
        let stored = stored.as_ref().and_then(|table| table.column(&name));
        // Debezium counts milliseconds for a column that has no more digits.
        let is_coarse = stored.is_some_and(|column| matches!(column.fit, Fit::SecondDigits(0..=3)));
        let of_stored = stored
            .filter(|column| !column.inferred || column.ty.has_date())
            .map(|column| column.ty);
        let Some(ty) = intent.type_of(&name).or(of_stored) else {
            self.has_untyped_columns = true;
            return Ok(ValueEncoding::Plain(None));
        };
        let in_millis = ValueEncoding::for_column(ty, Some(TimeUnit::Ms));
        if is_coarse && (time_unit.is_none() || in_millis.write(value, &mut Vec::new()).is_ok()) {
            return Ok(in_millis);
        }
        ValueEncoding::for_column(ty, *time_unit).unless_digits(value)
    }
}

/// A column that an update leaves out keeps its stored value. A new row has none to keep.
fn leave_out_unavailable<'t>(
    after: &mut EventRow<'t>,
    before: Option<&EventRow<'t>>,
    is_update: bool,
) -> Result<(), Phrase> {
    for (name, value) in after.iter_mut().filter(|(_, value)| is_unavailable(value)) {
        match before.and_then(|row| row.get(name)) {
            Some(old) if old.get() != "null" && !is_unavailable(old) => *value = old,
            _ if is_update => {}
            _ => {
                return Err(phrase![
                    "it gives a row a new key, and lacks the value of column {name:?}; give the source's table REPLICA IDENTITY FULL"
                ]);
            }
        }
    }
    after.retain(|_, value| !is_unavailable(value));
    Ok(())
}
