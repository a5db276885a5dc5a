//! A request's query parameters, as the options of an import or of a listing.

use axum::http::request::Parts;
use indexmap::IndexMap;
use percent_encoding::percent_decode_str;
use serde_json::{Map, Value};

use crate::{
    error::{Result, error, fail, listed},
    spec::ImportSpec,
};

/// The options that name other rows than the body, or another table than the path.
pub(super) const NOT_FOR_A_BODY: [&str; 22] = [
    "table",
    "source",
    "sources",
    "source_table",
    "source_tables",
    "exec",
    "commit",
    "query",
    "sql",
    "graph",
    "materialize",
    "max_text_size",
    "max_binary_size",
    "allow_row_security",
    "connections",
    "cursor",
    "cursor_lag",
    "reset_cursor",
    "min_age",
    "all_tables",
    "include",
    "exclude",
];

/// Each name with its values, in order.
pub(super) struct QueryParameters(IndexMap<String, Vec<String>>);

impl QueryParameters {
    pub fn of(request: &Parts) -> Result<Self> {
        let query = request.uri.query().unwrap_or_default();
        // The parser would replace such bytes without a word.
        if percent_decode_str(query).decode_utf8().is_err() {
            fail!(Usage, "the query is not UTF-8 text");
        }
        let mut parameters: IndexMap<_, Vec<_>> = IndexMap::new();
        for (name, value) in url::form_urlencoded::parse(query.as_bytes()) {
            parameters
                .entry(name.replace('-', "_"))
                .or_default()
                .push(value.into_owned());
        }
        Ok(Self(parameters))
    }

    /// The value of each of `known`, which must be all that the request has.
    pub fn only<const N: usize>(mut self, known: [&str; N]) -> Result<[Option<String>; N]> {
        let values = known.map(|name| self.0.shift_remove(name).unwrap_or_default());
        if let Some(unknown) = self.0.keys().next() {
            fail!(
                Usage,
                "the parameter {unknown:?} is unknown; this path takes [{}]",
                listed(known)
            );
        }
        if values.iter().any(|values| values.len() > 1) {
            fail!(Usage, "each parameter of this path may come once");
        }
        Ok(values.map(|mut values| values.pop()))
    }

    pub fn into_options(self) -> Result<Map<String, Value>> {
        let mut options = Map::new();
        for (name, mut values) in self.0 {
            if NOT_FOR_A_BODY.contains(&name.as_str()) {
                fail!(
                    Usage,
                    "the rows are the body and the table is in the path, so leave out {name:?}"
                );
            }
            let value = match values.len() {
                1 => typed(&name, values.remove(0)),
                _ => values.into(),
            };
            options.insert(name, value);
        }
        Ok(options)
    }
}

/// A parameter is text, unless its option takes none: `key=7` is text, and `max_errors=7` a number.
fn typed(name: &str, text: String) -> Value {
    let is_taken = |value: &Value| {
        let alone = Map::from_iter([(name.to_owned(), value.clone())]);
        ImportSpec::from_options(&alone).is_ok()
    };
    let json = match text.as_str() {
        "" => Some(Value::Bool(true)),
        _ => serde_json::from_str(&text)
            .ok()
            .filter(|json: &Value| !json.is_null()),
    };
    let text = Value::String(text);
    match json {
        // As text, a schema would be the name of a file.
        Some(json) if name == "schema" && json.is_object() => json,
        Some(json) if !is_taken(&text) && is_taken(&json) => json,
        _ => text,
    }
}

pub(super) fn number<T: std::str::FromStr>(name: &str, text: Option<String>) -> Result<Option<T>> {
    let parsed = text.map(|text| text.parse()).transpose();
    parsed.map_err(|_| {
        error!(
            Usage,
            "the parameter {name:?} must be a whole number within its range"
        )
    })
}
