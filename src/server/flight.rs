//! The handlers of Arrow Flight, which route each call to pushes, reading, actions or Flight SQL.

use std::sync::Arc;

use arrow::{
    datatypes::{Schema, SchemaRef},
    ipc::writer::IpcWriteOptions,
};
use arrow_flight::{
    Action, ActionType, Criteria, Empty, FlightData, FlightDescriptor, FlightEndpoint, FlightInfo,
    HandshakeRequest, HandshakeResponse, PollInfo, PutResult, SchemaAsIpc, SchemaResult, Ticket,
    encode::FlightDataEncoderBuilder, error::FlightError, flight_service_server::FlightService,
    sql::Command,
};
use futures::{StreamExt, TryStreamExt, stream};
use serde::Deserialize;
use serde_json::{Map, Value};
use tonic::{Request, Response, Status, Streaming};

use super::{
    actions, auth,
    call::{CallFailure, Replies, Reply, answer, replies},
    caller::{Caller, Right},
    flight_sql,
    messages::Messages,
    push,
    state::ServerState,
    wire::json_object,
};
use crate::{
    error::{Error, Result, error},
    service::DEFAULT_STORE,
    spec::keys::checked_keys,
    store::Batches,
};

pub(super) struct Flight(pub Arc<ServerState>);

/// As JSON, this is also the table's Flight ticket.
#[derive(Deserialize)]
#[serde(remote = "Self")]
struct TableToRead {
    #[serde(default = "default_store")]
    store: String,
    table: String,
}

checked_keys!(TableToRead);

fn default_store() -> String {
    DEFAULT_STORE.to_owned()
}

impl TableToRead {
    fn authorized(options: Map<String, Value>, caller: &Caller) -> Result<Self> {
        let wanted: Self = serde_json::from_value(options.into())
            .map_err(|cause| error!(Usage, "in the table to read: {cause}"))?;
        caller.check(&wanted.store, Some(Right::Read))?;
        Ok(wanted)
    }

    fn ticket(&self) -> Ticket {
        Ticket::new(serde_json::json!({ "store": self.store, "table": self.table }).to_string())
    }
}

/// What a descriptor stands for.
struct DescribedFlight {
    schema: Schema,
    ticket: Ticket,
}

fn stream_of<T: Send + 'static>(
    items: impl IntoIterator<Item = T, IntoIter: Send + 'static>,
) -> Replies<T> {
    stream::iter(items).map(Ok).boxed()
}

fn info(descriptor: FlightDescriptor, ticket: Ticket) -> FlightInfo {
    FlightInfo::new()
        .with_descriptor(descriptor)
        .with_endpoint(FlightEndpoint::new().with_ticket(ticket))
}

fn encoded(schema: SchemaRef, batches: Batches, caller: &Caller) -> Replies<FlightData> {
    let batches = replies(batches, caller.clone()).map_err(FlightError::from);
    let messages = FlightDataEncoderBuilder::new()
        .with_schema(schema)
        .build(batches);
    messages.map_err(Status::from).boxed()
}

impl Flight {
    async fn describe(
        &self,
        caller: &Caller,
        descriptor: &FlightDescriptor,
    ) -> Result<DescribedFlight, CallFailure> {
        match flight_sql::command(&descriptor.cmd) {
            Some(Command::CommandGetSqlInfo(asked)) => Ok(DescribedFlight {
                schema: Schema::clone(&flight_sql::sql_info(asked)?.schema()),
                ticket: Ticket::new(descriptor.cmd.clone()),
            }),
            Some(_) => Err(flight_sql::unsupported().into()),
            None => {
                let wanted = TableToRead::authorized(push::options_of(descriptor)?, caller)?;
                let TableToRead { store, table } = &wanted;
                let schema = self
                    .0
                    .replica
                    .schema(&caller.requester, store, table)
                    .await?;
                Ok(DescribedFlight {
                    schema,
                    ticket: wanted.ticket(),
                })
            }
        }
    }

    /// The tables of the store `asked`, or if that is empty, of every store that the caller has.
    async fn list(&self, caller: &Caller, asked: &str) -> Result<Vec<FlightInfo>> {
        let replica = &self.0.replica;
        let stores: Vec<&str> = if asked.is_empty() {
            replica
                .store_names()
                .filter(|store| caller.has_store(store))
                .collect()
        } else {
            vec![asked]
        };
        let mut flights = Vec::new();
        for store in stores {
            caller.check(store, Some(Right::Read))?;
            for table in replica.tables(&caller.requester, store).await? {
                let found = TableToRead {
                    store: store.to_owned(),
                    table: table.to_string(),
                };
                let ticket = found.ticket();
                let path = FlightDescriptor::new_path(vec![found.store, found.table]);
                flights.push(info(path, ticket));
            }
        }
        Ok(flights)
    }

    async fn read(
        &self,
        caller: &Caller,
        ticket: &[u8],
    ) -> Result<Replies<FlightData>, CallFailure> {
        let (schema, batches) = match flight_sql::command(ticket) {
            Some(Command::CommandGetSqlInfo(asked)) => {
                let batch = flight_sql::sql_info(asked)?;
                (batch.schema(), stream::iter([Ok(batch)]).boxed())
            }
            Some(_) => return Err(flight_sql::unsupported().into()),
            None => {
                let options = json_object(ticket, "the ticket")?;
                let TableToRead { store, table } = TableToRead::authorized(options, caller)?;
                self.0
                    .replica
                    .read(&caller.requester, &store, &table)
                    .await?
            }
        };
        Ok(encoded(schema, batches, caller))
    }
}

#[tonic::async_trait]
impl FlightService for Flight {
    type DoPutStream = Replies<PutResult>;
    type HandshakeStream = Replies<HandshakeResponse>;
    type ListFlightsStream = Replies<FlightInfo>;
    type DoGetStream = Replies<FlightData>;
    type DoExchangeStream = Replies<FlightData>;
    type DoActionStream = Replies<arrow_flight::Result>;
    type ListActionsStream = Replies<ActionType>;

    async fn do_put(&self, request: Request<Streaming<FlightData>>) -> Reply<Self::DoPutStream> {
        answer(request, |caller, request| async move {
            let headers = request.metadata().clone();
            let messages = Messages::new(request, &self.0);
            push::receive(&self.0, caller, &headers, messages).await
        })
        .await
    }

    /// The password has been checked as a token by now, and goes back as one.
    async fn handshake(
        &self,
        request: Request<Streaming<HandshakeRequest>>,
    ) -> Reply<Self::HandshakeStream> {
        let mut reply = Response::new(stream_of([HandshakeResponse::default()]));
        if let Some(secret) = auth::secret(request.metadata().as_ref())
            && let Ok(header) = format!("Bearer {secret}").parse()
        {
            reply.metadata_mut().insert("authorization", header);
        }
        Ok(reply)
    }

    async fn list_flights(&self, request: Request<Criteria>) -> Reply<Self::ListFlightsStream> {
        answer(request, |caller, request| async move {
            let asked = String::from_utf8_lossy(&request.get_ref().expression);
            Ok(stream_of(self.list(&caller, &asked).await?))
        })
        .await
    }

    async fn get_flight_info(&self, request: Request<FlightDescriptor>) -> Reply<FlightInfo> {
        answer(request, |caller, request| async move {
            let descriptor = request.into_inner();
            let DescribedFlight { schema, ticket } = self.describe(&caller, &descriptor).await?;
            Ok(info(descriptor, ticket)
                .try_with_schema(&schema)
                .map_err(Error::from)?)
        })
        .await
    }

    async fn poll_flight_info(&self, request: Request<FlightDescriptor>) -> Reply<PollInfo> {
        let reply = self.get_flight_info(request).await?;
        Ok(reply.map(|info| PollInfo::new().with_info(info)))
    }

    async fn get_schema(&self, request: Request<FlightDescriptor>) -> Reply<SchemaResult> {
        answer(request, |caller, request| async move {
            let schema = self.describe(&caller, request.get_ref()).await?.schema;
            let options = IpcWriteOptions::default();
            let encoded = SchemaResult::try_from(SchemaAsIpc::new(&schema, &options));
            Ok(encoded.map_err(Error::from)?)
        })
        .await
    }

    async fn do_get(&self, request: Request<Ticket>) -> Reply<Self::DoGetStream> {
        answer(request, |caller, request| async move {
            self.read(&caller, &request.get_ref().ticket).await
        })
        .await
    }

    async fn do_exchange(
        &self,
        _: Request<Streaming<FlightData>>,
    ) -> Reply<Self::DoExchangeStream> {
        Err(Status::unimplemented(
            "this server has no DoExchange; use DoPut and DoGet",
        ))
    }

    async fn do_action(&self, request: Request<Action>) -> Reply<Self::DoActionStream> {
        answer(request, |caller, request| async move {
            let body = actions::run(&self.0, caller, request.into_inner()).await?;
            Ok(stream_of([arrow_flight::Result::new(body)]))
        })
        .await
    }

    async fn list_actions(&self, _: Request<Empty>) -> Reply<Self::ListActionsStream> {
        Ok(Response::new(stream_of(actions::types())))
    }
}
