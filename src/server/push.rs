//! `DoPut`: reading its command, and making an import, a shared import's part or a named stream
//! of its batches.

use std::sync::Arc;

use arrow_flight::{
    FlightData, FlightDescriptor, PutResult,
    flight_descriptor::DescriptorType,
    sql::{Command, DoPutUpdateResult},
};
use futures::{StreamExt, stream};
use prost::Message;
use serde::Deserialize;
use serde_json::{Map, Value};
use tonic::metadata::MetadataMap;
use uuid::Uuid;

use super::{
    batch_feed::{BatchFeed, SharedReader},
    call::{CallFailure, Replies, replies},
    caller::{Caller, Right},
    flight_sql,
    messages::Messages,
    push_stream::{CommitRule, PushReader},
    state::ServerState,
    wire::json_object,
};
use crate::{
    error::{Error, Result, error, fail},
    format::{Limits, ipc::Decoder},
    ledger::JobKind,
    service::PUSHED_STREAM,
    spec::{ImportSpec, Report, Size, keys::checked_keys},
};

/// Whose command a push starts with.
#[derive(Clone, Copy, PartialEq, Eq)]
enum PushProtocol {
    Weirgate,
    FlightSql,
}

/// The command of a part, whose other options are its shared import's.
#[derive(Deserialize)]
#[serde(remote = "Self")]
struct PartCommand {
    import: String,
    table: Option<String>,
}

checked_keys!(PartCommand);

/// A push whose command has been read, and whose schema has not.
struct PendingPush {
    first: FlightData,
    messages: Messages<FlightData>,
    rule: CommitRule,
    max_message_size: Size,
}

/// A push that was stored.
struct StoredPush {
    reply: Vec<u8>,
    rest: SharedReader,
}

fn no_start() -> Error {
    error!(
        Usage,
        "a stream starts with its descriptor and its schema; ADBC sends neither for no batches, so \
         give it one with no rows"
    )
}

pub(super) fn options_of(descriptor: &FlightDescriptor) -> Result<Map<String, Value>> {
    let entry = |key: &str, value: &str| (key.to_owned(), Value::from(value));
    Ok(match (descriptor.r#type(), descriptor.path.as_slice()) {
        (DescriptorType::Cmd, _) => json_object(&descriptor.cmd, "the command")?,
        (_, [table]) => Map::from_iter([entry("table", table)]),
        (_, [store, table]) => Map::from_iter([entry("store", store), entry("table", table)]),
        _ => fail!(Usage, "the path must be [table] or [store, table]"),
    })
}

/// What a push's command asks for.
#[cfg(any(fuzzing, test))]
pub(crate) fn spec_of_command(command: &[u8]) -> Result<ImportSpec> {
    let options = match flight_sql::command(command) {
        Some(Command::CommandStatementIngest(ingest)) => {
            flight_sql::ingest_options(ingest, &MetadataMap::new())?
        }
        _ => options_of(&FlightDescriptor::new_cmd(command.to_vec()))?,
    };
    ImportSpec::from_options(&options)
}

/// Removes `rows` and `commit` from `options`, since they are about the stream and not the import.
fn take_commit_rule(
    options: &mut Map<String, Value>,
    protocol: PushProtocol,
    headers: &MetadataMap,
) -> Result<CommitRule> {
    let rows = match options.remove("rows") {
        None => None,
        Some(rows) if rows.is_u64() => rows.as_u64(),
        Some(_) => fail!(Usage, r#""rows" must be a whole number"#),
    };
    let on_close = match options.remove("commit") {
        None => protocol == PushProtocol::FlightSql && flight_sql::cancels_on_failure(headers),
        Some(commit) if commit == "on_close" => true,
        Some(commit) if commit == "marker" => false,
        Some(_) => fail!(Usage, r#""commit" must be "marker" or "on_close""#),
    };
    let remedy = match protocol {
        PushProtocol::FlightSql => {
            "write the metadata \"commit\" after the last batch, or send the header \
             weirgate-options with {\"rows\": N}, or with {\"commit\": \"on_close\"} if this \
             client cancels when its input fails"
        }
        PushProtocol::Weirgate => {
            "write the metadata \"commit\" after the last batch, or declare \"rows\": N in the \
             command"
        }
    };
    Ok(CommitRule::Once {
        rows,
        on_close,
        remedy,
    })
}

/// Imports the stream, or stages it as a part, and gives the one reply.
pub(super) async fn receive(
    state: &Arc<ServerState>,
    caller: Caller,
    headers: &MetadataMap,
    mut messages: Messages<FlightData>,
) -> Result<Replies<PutResult>, CallFailure> {
    let first = messages.next().await?.ok_or_else(no_start)?;
    let descriptor = first.flight_descriptor.as_ref().ok_or_else(no_start)?;
    let (protocol, mut options) = match flight_sql::command(&descriptor.cmd) {
        Some(Command::CommandStatementIngest(ingest)) => (
            PushProtocol::FlightSql,
            flight_sql::ingest_options(ingest, headers)?,
        ),
        Some(_) => return Err(flight_sql::unsupported().into()),
        None => (PushProtocol::Weirgate, options_of(descriptor)?),
    };
    let mut push = PendingPush {
        first,
        messages,
        rule: CommitRule::AtPositions,
        max_message_size: Size(state.max_message_bytes as u64),
    };
    if protocol == PushProtocol::Weirgate
        && let Some(name) = options.remove("stream")
    {
        return Ok(push.open_stream(state, caller, name, options).await?);
    }
    push.rule = take_commit_rule(&mut options, protocol, headers)?;
    let stored = if protocol == PushProtocol::Weirgate && options.contains_key("import") {
        push.stage(state, &caller, options).await?
    } else {
        push.import(state, &caller, options, protocol).await?
    };
    let reply = PutResult {
        app_metadata: stored.reply.into(),
    };
    let late_batch = stream::once(async move { stored.rest.lock().await.refuse_more().await })
        .filter_map(|checked| std::future::ready(checked.err().map(Err)));
    Ok(replies(stream::iter([Ok(reply)]).chain(late_batch), caller))
}

fn reply_to_import(report: &Report, protocol: PushProtocol) -> Result<Vec<u8>> {
    match protocol {
        PushProtocol::Weirgate => serde_json::to_vec(report).map_err(Error::internal),
        PushProtocol::FlightSql => {
            let record_count = report
                .tables
                .first()
                .map_or(0, |table| table.rows.cast_signed());
            Ok(DoPutUpdateResult { record_count }.encode_to_vec())
        }
    }
}

impl PendingPush {
    async fn import(
        self,
        state: &Arc<ServerState>,
        caller: &Caller,
        options: Map<String, Value>,
        protocol: PushProtocol,
    ) -> Result<StoredPush> {
        let import = state.authorize(caller, options).await?;
        let feed = Box::new(self.open(&import.spec).await?);
        let rest = feed.reader();
        let pushing = state.replica.push(
            &caller.requester,
            import,
            JobKind::Push,
            Uuid::now_v7(),
            feed,
        );
        Ok(StoredPush {
            reply: reply_to_import(&pushing.await?, protocol)?,
            rest,
        })
    }

    async fn open_stream(
        mut self,
        state: &Arc<ServerState>,
        caller: Caller,
        name: Value,
        options: Map<String, Value>,
    ) -> Result<Replies<PutResult>> {
        let Value::String(name) = name else {
            fail!(Usage, r#""stream" must be the stream's name, as text"#)
        };
        let mut import = state.authorize(&caller, options).await?;
        import.spec.keep_keys.get_or_insert(state.keep_keys);
        self.messages.lift_size_limit();
        let check = {
            let state = state.clone();
            let caller = caller.clone();
            let store = import.store().to_owned();
            let spec = import.spec.clone();
            move || state.check_still_allowed(&caller, &store, &spec)
        };
        let feed = Box::new(self.open(&import.spec).await?.while_allowed(check));
        let opening = state
            .replica
            .open_stream(caller.requester.clone(), import, name, feed);
        let acknowledgements = opening.await?.map(|acknowledgement| {
            let json = serde_json::to_vec(&acknowledgement?).map_err(Error::internal)?;
            Ok(PutResult {
                app_metadata: json.into(),
            })
        });
        Ok(replies(acknowledgements, caller))
    }

    async fn stage(
        self,
        state: &ServerState,
        caller: &Caller,
        options: Map<String, Value>,
    ) -> Result<StoredPush> {
        let command: PartCommand = serde_json::from_value(options.into())
            .map_err(|cause| error!(Usage, "in the command of a part: {cause}"))?;
        let job = state
            .job(caller, &command.import, Some(Right::Write))
            .await?;
        let feed = Box::new(self.open(&ImportSpec::default()).await?);
        let rest = feed.reader();
        let part = state.replica.add_part(&job, command.table, feed).await?;
        Ok(StoredPush {
            reply: serde_json::to_vec(&part).map_err(Error::internal)?,
            rest,
        })
    }

    /// Reads the schema, which comes with the descriptor or right after it. The batches are decoded
    /// within the limits of `spec`.
    async fn open(mut self, spec: &ImportSpec) -> Result<BatchFeed> {
        let message = if self.first.data_header.is_empty() {
            self.messages.next().await?.ok_or_else(no_start)?
        } else {
            self.first
        };
        let limits = Limits::new(&ImportSpec {
            max_inflated_size: Some(self.max_message_size),
            ..spec.clone()
        })?;
        let decoder = Decoder::new(PUSHED_STREAM.into(), &message.data_header, limits)?;
        Ok(BatchFeed::new(PushReader::new(
            &message,
            decoder,
            self.messages,
            self.rule,
        )))
    }
}
