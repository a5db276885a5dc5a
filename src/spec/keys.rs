//! Reading settings: `on-error` and `on_error` are one key, and an unknown key names the nearest
//! right one.

use std::fmt;

use serde::{
    Deserialize, Deserializer,
    de::{
        self, DeserializeOwned, DeserializeSeed, IntoDeserializer, MapAccess, SeqAccess, Visitor,
    },
};

use super::Assignment;
use crate::{
    error::{Result, error},
    schema::names::suggestion,
};

/// Implements `Deserialize` with checked keys, for a struct that derives it with
/// `#[serde(remote = "Self")]`.
macro_rules! checked_keys {
    ($($settings:ty),+) => {$(
        impl<'de> serde::Deserialize<'de> for $settings {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> std::result::Result<Self, D::Error> {
                Self::deserialize($crate::spec::keys::CheckedKeys(deserializer))
            }
        }
    )+};
}
pub(crate) use checked_keys;

type FieldNames = &'static [&'static str];

/// A deserializer that takes both spellings of a struct's keys, and refuses unknown ones.
pub(crate) struct CheckedKeys<D>(pub D);

impl<'de, D: Deserializer<'de>> Deserializer<'de> for CheckedKeys<D> {
    type Error = D::Error;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, D::Error> {
        self.0.deserialize_any(visitor)
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        fields: FieldNames,
        visitor: V,
    ) -> Result<V::Value, D::Error> {
        self.0.deserialize_map(KeyChecker(visitor, fields))
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf option unit unit_struct
        newtype_struct seq tuple tuple_struct map enum identifier ignored_any
    }
}

/// A visitor, or the map that it visits, beside the keys that are allowed.
struct KeyChecker<T>(T, FieldNames);

impl<'de, V: Visitor<'de>> Visitor<'de> for KeyChecker<V> {
    type Value = V::Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a map of settings")
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<V::Value, A::Error> {
        self.0.visit_map(KeyChecker(map, self.1))
    }
}

impl<'de, A: MapAccess<'de>> MapAccess<'de> for KeyChecker<A> {
    type Error = A::Error;

    fn next_key_seed<K: DeserializeSeed<'de>>(
        &mut self,
        seed: K,
    ) -> Result<Option<K::Value>, A::Error> {
        let Some(key) = self.0.next_key_seed(KnownKey(self.1))? else {
            return Ok(None);
        };
        seed.deserialize(key.into_deserializer()).map(Some)
    }

    fn next_value_seed<V: DeserializeSeed<'de>>(&mut self, seed: V) -> Result<V::Value, A::Error> {
        self.0.next_value_seed(seed)
    }
}

/// Reads a key as the field that it names.
struct KnownKey(FieldNames);

impl<'de> DeserializeSeed<'de> for KnownKey {
    type Value = &'static str;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Self::Value, D::Error> {
        deserializer.deserialize_any(self)
    }
}

// The check sits in the key's own visitor, so that the parser adds that key's line to the error.
impl Visitor<'_> for KnownKey {
    type Value = &'static str;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a setting's name")
    }

    fn visit_str<E: de::Error>(self, key: &str) -> Result<Self::Value, E> {
        let spelt = key.replace('-', "_");
        let known = self.0.iter().copied().find(|field| *field == spelt);
        known.ok_or_else(|| {
            // With no space after its colon, a key takes in its value, which may be a secret.
            if let Some((name, _)) = key.split_once([':', '=']) {
                return E::custom(format!(
                    "unknown key {name:?} with its value; part them by a colon and a space"
                ));
            }
            let hint = suggestion(&spelt, self.0.iter().copied());
            E::custom(format!("unknown key {key:?}{hint}"))
        })
    }

    // YAML reads the key `null` as no value.
    fn visit_unit<E: de::Error>(self) -> Result<Self::Value, E> {
        self.visit_str("null")
    }
}

/// The keys, aliases too, of the struct that `deserialize` reads. serde tells them only to a
/// deserializer.
pub(crate) fn field_names<T>(
    deserialize: impl FnOnce(FieldProbe<'_>) -> Result<T, de::value::Error>,
) -> FieldNames {
    let mut names: FieldNames = &[];
    // The probe has no data to give, so this always fails.
    deserialize(FieldProbe(&mut names)).ok();
    names
}

/// A deserializer that only notes the keys that it is asked for.
pub(crate) struct FieldProbe<'a>(&'a mut FieldNames);

impl<'de> Deserializer<'de> for FieldProbe<'_> {
    type Error = de::value::Error;

    fn deserialize_any<V: Visitor<'de>>(self, _: V) -> Result<V::Value, Self::Error> {
        Err(de::Error::custom("a probe has no data"))
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        fields: FieldNames,
        visitor: V,
    ) -> Result<V::Value, Self::Error> {
        *self.0 = fields;
        self.deserialize_any(visitor)
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf option unit unit_struct
        newtype_struct seq tuple tuple_struct map enum identifier ignored_any
    }
}

/// A single value of any kind, as text.
pub(crate) struct Scalar(pub String);

impl<'de> Deserialize<'de> for Scalar {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match <[String; 1]>::try_from(list(deserializer)?) {
            Ok([text]) => Ok(Self(text)),
            Err(_) => Err(de::Error::custom("expected a single value")),
        }
    }
}

/// An optional text, which may be written as a whole number.
pub(crate) fn text<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<String>, D::Error> {
    Ok(Option::<Scalar>::deserialize(deserializer)?.map(|scalar| scalar.0))
}

/// An option whose value may be left out: `true` gives an empty text.
pub(crate) fn flag_or_text<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<Option<String>, D::Error> {
    match serde_json::Value::deserialize(deserializer)? {
        serde_json::Value::Bool(is_on) => Ok(is_on.then(String::new)),
        // Over gRPC and HTTP, every value is text.
        serde_json::Value::String(flag) if flag == "true" => Ok(Some(String::new())),
        serde_json::Value::String(flag) if flag == "false" => Ok(None),
        other => text(other).map_err(de::Error::custom),
    }
}

/// One value or a list of them. A map gives `NAME=VALUE` for each entry.
pub(crate) fn list<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<String>, D::Error> {
    deserializer.deserialize_any(TextListVisitor)
}

/// A map, or `NAME=VALUE` alone or in a list.
pub(crate) fn assignments<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<Vec<Assignment>, D::Error> {
    list(deserializer)?
        .iter()
        .map(|text| text.parse().map_err(de::Error::custom))
        .collect()
}

struct TextListVisitor;

impl<'de> Visitor<'de> for TextListVisitor {
    type Value = Vec<String>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a value or a list of values")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Self::Value, E> {
        Ok(vec![text.to_owned()])
    }

    fn visit_bool<E: de::Error>(self, flag: bool) -> Result<Self::Value, E> {
        Ok(vec![flag.to_string()])
    }

    fn visit_i64<E: de::Error>(self, number: i64) -> Result<Self::Value, E> {
        Ok(vec![number.to_string()])
    }

    fn visit_u64<E: de::Error>(self, number: u64) -> Result<Self::Value, E> {
        Ok(vec![number.to_string()])
    }

    // The parser has already made `2024.10` and `2024.1` one value.
    fn visit_f64<E: de::Error>(self, _: f64) -> Result<Self::Value, E> {
        Err(E::custom(
            "put a number with a point in quotes here, so that it stays as it is written",
        ))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Self::Value, A::Error> {
        let mut texts = Vec::new();
        while let Some(Scalar(text)) = items.next_element()? {
            texts.push(text);
        }
        Ok(texts)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Self::Value, A::Error> {
        let mut texts = Vec::new();
        while let Some((Scalar(name), Scalar(value))) = entries.next_entry()? {
            texts.push(format!("{name}={value}"));
        }
        Ok(texts)
    }
}

/// Parses a YAML file's text, naming `file` in any error.
pub(crate) fn from_yaml<T: DeserializeOwned>(yaml: &str, file: impl fmt::Display) -> Result<T> {
    parse_yaml(yaml).map_err(|complaint| error!(Usage, "{file}: {complaint}"))
}

/// Parses a YAML file's text. An error is the parser's complaint, [`without_value`].
pub(crate) fn parse_yaml<T: DeserializeOwned>(yaml: &str) -> Result<T, String> {
    serde_norway::from_str(yaml.trim_start_matches('\u{feff}'))
        .map_err(|cause| without_value(&cause.to_string()))
}

/// The parser's complaint without the value that it quotes. A value in the wrong place may be a
/// secret, so only its kind is told.
pub(crate) fn without_value(complaint: &str) -> String {
    if let Some((before, rest)) = complaint.split_once("invalid type: ")
        && let Some((found, expected)) = rest.rsplit_once(", expected ")
    {
        let kind = found
            .split(['"', '`'])
            .next()
            .unwrap_or_default()
            .trim_end();
        return format!("{before}invalid type: {kind}, expected {expected}");
    }
    complaint.to_owned()
}
