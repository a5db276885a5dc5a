//! The OpenAPI document: `openapi.yaml`, with what the code defines added to it.

use std::sync::Arc;

use axum::{extract::State, http::request::Parts};
use serde_json::{Value, json};

use super::{
    frame::{self, Answer},
    origin,
    push::MEDIA_TYPES,
};
use crate::{error::Error, server::state::ServerState};

/// It needs no token, since it says nothing of the stores.
pub(super) async fn document(State(state): State<Arc<ServerState>>, request: Parts) -> Answer {
    origin::check(&request, state.relies_on_loopback())?;
    let yaml = include_str!("openapi.yaml").replace("KEEP_KEYS", &state.keep_keys.to_string());
    let mut document: Value = serde_norway::from_str(&yaml).map_err(Error::internal)?;
    document["info"]["version"] = env!("CARGO_PKG_VERSION").into();
    let push = &mut document["paths"]["/v1/tables/{table}"]["post"];
    for (name, _) in MEDIA_TYPES {
        let content = &mut push["requestBody"]["content"][name];
        if content.is_null() {
            *content = json!({ "schema": { "type": "string", "format": "binary" } });
        }
    }
    #[cfg(feature = "cli")]
    if let Some(parameters) = push["parameters"].as_array_mut() {
        parameters.extend(options::parameters(state.keep_keys));
    }
    frame::json(&document)
}

/// An option's help and values are those of its flag, so a build without the command lists none.
#[cfg(feature = "cli")]
mod options {
    use std::{
        any::TypeId,
        num::{NonZeroU64, NonZeroUsize},
    };

    use clap::{Arg, ArgAction, Args, Command};
    use serde_json::{Value, json};

    use crate::{
        server::http::query::NOT_FOR_A_BODY,
        spec::{ImportSpec, Retention},
    };

    fn schema(flag: &Arg) -> Value {
        let parsed = flag.get_value_parser().type_id();
        let numbers = [
            TypeId::of::<u64>(),
            TypeId::of::<usize>(),
            TypeId::of::<i32>(),
            TypeId::of::<NonZeroU64>(),
            TypeId::of::<NonZeroUsize>(),
        ];
        let values = flag.get_possible_values();
        let one = if parsed == TypeId::of::<bool>() {
            json!({ "type": "boolean" })
        } else if numbers.iter().any(|number| parsed == *number) {
            json!({ "type": "integer" })
        } else if values.is_empty() {
            json!({ "type": "string" })
        } else {
            json!({ "type": "string", "enum": Vec::from_iter(values.iter().map(|value| value.get_name())) })
        };
        match flag.get_action() {
            ArgAction::Append => json!({ "type": "array", "items": one }),
            _ => one,
        }
    }

    pub fn parameters(keep_keys: Retention) -> Vec<Value> {
        let command = ImportSpec::augment_args(Command::new("import"));
        let parameter = |flag: &Arg| {
            let name = flag.get_long()?.replace('-', "_");
            let description = match name.as_str() {
                "keep_keys" => format!(
                    "How long the store keeps the key and the receipt: a time such as 12h, or forever; {keep_keys} by default"
                ),
                _ => flag.get_help()?.to_string(),
            };
            let parameter = json!({ "name": name, "in": "query", "description": description, "schema": schema(flag) });
            Some(parameter).filter(|_| !NOT_FOR_A_BODY.contains(&name.as_str()))
        };
        command.get_arguments().filter_map(parameter).collect()
    }
}
