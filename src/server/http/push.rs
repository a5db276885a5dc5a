//! `POST /v1/tables/TABLE`: the headers and the query as an import's options, and the body as its
//! rows.

use std::sync::Arc;

use axum::{
    extract::{Request, State},
    http::{HeaderMap, StatusCode, header, request::Parts},
};
use mime::Mime;
use serde_json::{Map, Value};
use uuid::Uuid;

use super::{
    body::{BodyFeed, ContentEncoding, LingeringBody, too_large},
    frame::{self, Answer},
    problem::Problem,
    query::QueryParameters,
};
use crate::{
    error::{Result, error, fail, listed},
    ledger::JobKind,
    server::{caller::Caller, state::ServerState},
    spec::Format,
};

const IDEMPOTENCY_KEY: &str = "idempotency-key";

pub(super) const MEDIA_TYPES: [(&str, Format); 12] = [
    ("application/json", Format::Json),
    ("application/x-ndjson", Format::Jsonl),
    ("application/ndjson", Format::Jsonl),
    ("application/jsonl", Format::Jsonl),
    ("application/x-jsonlines", Format::Jsonl),
    ("application/jsonlines", Format::Jsonl),
    ("text/csv", Format::Csv),
    ("text/tab-separated-values", Format::Tsv),
    ("application/vnd.apache.arrow.stream", Format::Arrow),
    ("application/vnd.apache.arrow.file", Format::Arrow),
    ("application/vnd.apache.parquet", Format::Parquet),
    ("application/x-parquet", Format::Parquet),
];

pub(super) async fn push(State(state): State<Arc<ServerState>>, request: Request) -> Answer {
    let (mut request, body) = request.into_parts();
    let body = LingeringBody::new(body, request.headers.contains_key(header::EXPECT));
    let caller = frame::admit(&state, &request)?;
    let answer = import(&state, &caller, &mut request, body).await;
    frame::noted(answer, &caller, &request)
}

async fn import(
    state: &Arc<ServerState>,
    caller: &Caller,
    request: &mut Parts,
    body: LingeringBody,
) -> Answer {
    let mut options = QueryParameters::of(request)?.into_options()?;
    options.insert("table".to_owned(), frame::path_part(request).await?.into());
    let headers = &request.headers;
    add_key(&mut options, headers)?;
    let content_type = headers.get(header::CONTENT_TYPE);
    let content_type = content_type.and_then(|name| name.to_str().ok()?.parse::<Mime>().ok());
    if let Some(charset) = content_type
        .as_ref()
        .and_then(|name| name.get_param(mime::CHARSET))
        && charset != mime::UTF_8
    {
        options.entry("encoding").or_insert(charset.as_str().into());
    }
    if let Some(header) = content_type
        .as_ref()
        .and_then(|name| name.get_param("header"))
        && !options.contains_key("no_header")
    {
        options
            .entry("header")
            .or_insert((header != "absent").into());
    }
    let mut import = state.authorize(caller, options).await?;
    // An import in several commits resumes by its key, which must not expire.
    if import.spec.transaction_rows.is_none() {
        import.spec.keep_keys.get_or_insert(state.keep_keys);
    }
    let format = import
        .spec
        .format
        .or_else(|| format_of(content_type.as_ref()?));
    let format = format.ok_or_else(|| unknown_type(content_type.as_ref()))?;
    let encoding = encoding_of(headers)?;
    let length = headers.get(header::CONTENT_LENGTH);
    let length = length.and_then(|length| length.to_str().ok()?.parse::<u64>().ok());
    if length.is_some_and(|length| length > state.max_body_size().0) {
        return Err(too_large(state.max_body_size()).into());
    }
    let feed = Box::new(BodyFeed::new(body, encoding, format, state));
    let pushing = state.replica.push(
        &caller.requester,
        import,
        JobKind::Push,
        Uuid::now_v7(),
        feed,
    );
    frame::json(&pushing.await?)
}

fn format_of(content_type: &Mime) -> Option<Format> {
    let name = content_type.essence_str();
    let known = MEDIA_TYPES.iter().find(|(known, _)| *known == name);
    let is_json = content_type.suffix() == Some(mime::JSON);
    known
        .map(|(_, format)| *format)
        .or(is_json.then_some(Format::Json))
}

fn unknown_type(sent: Option<&Mime>) -> Problem {
    let sent = sent.map_or("missing", Mime::essence_str);
    let known = listed(MEDIA_TYPES.map(|(name, _)| name));
    let detail = format!(
        "the Content-Type is {sent}; give the parameter format, or a Content-Type among {known}"
    );
    Problem::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, detail)
}

fn encoding_of(headers: &HeaderMap) -> Result<ContentEncoding, Problem> {
    let mut names = headers.get_all(header::CONTENT_ENCODING).iter();
    let name = names
        .next()
        .map(|name| name.as_bytes().to_ascii_lowercase());
    match (name.as_deref(), names.next()) {
        (None | Some(b"" | b"identity"), None) => Ok(ContentEncoding::Identity),
        (Some(b"gzip" | b"x-gzip"), None) => Ok(ContentEncoding::Gzip),
        (Some(b"deflate"), None) => Ok(ContentEncoding::Deflate),
        (Some(b"zstd"), None) => Ok(ContentEncoding::Zstd),
        _ => Err(Problem::new(
            StatusCode::UNSUPPORTED_MEDIA_TYPE,
            "the Content-Encoding must be one of gzip, deflate and zstd",
        )),
    }
}

fn add_key(options: &mut Map<String, Value>, headers: &HeaderMap) -> Result<()> {
    for value in headers.get_all(IDEMPOTENCY_KEY) {
        let key = str::from_utf8(value.as_bytes()).ok().and_then(unquoted);
        let key = key.ok_or_else(|| {
            error!(
                Usage,
                "the Idempotency-Key must be UTF-8 text, bare or in double quotes"
            )
        })?;
        let key = Value::String(key);
        if options.get("key").is_some_and(|other| *other != key) {
            fail!(
                Usage,
                "the request has two different keys; give one Idempotency-Key"
            );
        }
        options.insert("key".to_owned(), key);
    }
    Ok(())
}

/// A quoted string of RFC 8941 is one of JSON too.
fn unquoted(value: &str) -> Option<String> {
    if value.starts_with('"') {
        serde_json::from_str(value).ok()
    } else {
        Some(value.to_owned())
    }
}
