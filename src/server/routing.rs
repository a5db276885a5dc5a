//! Sending each request on the main port to gRPC or to the HTTP interface.

use std::{
    convert::Infallible,
    sync::Arc,
    task::{Context, Poll},
};

use futures::{
    FutureExt, TryFutureExt,
    future::{BoxFuture, Either},
};
use http::{Request, Response, Version, header};
use tonic::{
    body::Body,
    codec::CompressionEncoding::Gzip,
    service::{Routes, interceptor::InterceptedService},
};
use tonic_health::pb::health_server::{Health, HealthServer};
use tower::Service;

use super::{
    allowance::Allowance,
    body,
    call::{Authenticator, Method},
    config::ServerSettings,
    control::ControlPlane,
    flight::Flight,
    gzip,
    proto::ingest_service_server::IngestServiceServer,
    state::ServerState,
};
use crate::error::{Error, Result};

const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/weirgate.binpb"));

#[derive(Clone)]
pub(super) struct MainPort {
    grpc: Routes,
    http: axum::Router,
    for_plain: Allowance,
    for_compressed: Allowance,
}

fn grpc_routes(state: &Arc<ServerState>, health: HealthServer<impl Health>) -> Result<Routes> {
    let reflection = || {
        tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(DESCRIPTORS)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
            .register_encoded_file_descriptor_set(tonic_types::pb::FILE_DESCRIPTOR_SET)
    };
    let reflection_v1 = reflection().build_v1().map_err(Error::internal)?;
    let reflection_v1alpha = reflection().build_v1alpha().map_err(Error::internal)?;
    let control = IngestServiceServer::new(ControlPlane(state.clone()))
        .max_decoding_message_size(state.max_message_bytes)
        .accept_compressed(Gzip);
    let flight =
        arrow_flight::flight_service_server::FlightServiceServer::new(Flight(state.clone()))
            .max_decoding_message_size(state.max_message_bytes)
            .accept_compressed(Gzip);
    let authenticator = Authenticator(state.clone());
    let routes = Routes::new(health.accept_compressed(Gzip))
        .add_service(reflection_v1.accept_compressed(Gzip))
        .add_service(reflection_v1alpha.accept_compressed(Gzip))
        .add_service(InterceptedService::new(control, authenticator.clone()))
        .add_service(InterceptedService::new(flight, authenticator));
    Ok(routes.prepare())
}

/// A web page can send gRPC's content type too, but only with an `Origin`, and without TLS only
/// over HTTP/1.
fn is_grpc(request: &Request<Body>) -> bool {
    let headers = request.headers();
    let content_type = headers.get(header::CONTENT_TYPE);
    request.version() == Version::HTTP_2
        && content_type.is_some_and(|name| name.as_bytes().starts_with(b"application/grpc"))
        && !headers.contains_key(header::ORIGIN)
}

impl MainPort {
    pub fn new(
        settings: &ServerSettings,
        state: &Arc<ServerState>,
        health: HealthServer<impl Health>,
    ) -> Result<Self> {
        let allowance = || {
            Allowance::new(
                settings.ordinary_message_bytes(),
                settings.max_message_bytes(),
            )
        };
        Ok(Self {
            grpc: grpc_routes(state, health)?,
            http: super::http::routes(state.clone()),
            for_plain: allowance(),
            for_compressed: allowance(),
        })
    }

    /// What every gRPC request's body passes through before tonic reads it.
    fn filtered(&self, mut request: Request<Body>) -> Request<Body> {
        // Health and reflection need no token, so tonic inflates them within its own small limit.
        if !request.uri().path().starts_with("/grpc.") {
            let method = Method(request.uri().clone());
            request.extensions_mut().insert(method);
            request = gzip::inflate(body::watch(request), &self.for_compressed);
        }
        self.for_plain.ration(request)
    }
}

impl Service<Request<Body>> for MainPort {
    type Response = Response<Body>;
    type Error = Infallible;
    type Future = Either<
        <Routes as Service<Request<Body>>>::Future,
        BoxFuture<'static, Result<Response<Body>, Infallible>>,
    >;

    /// Both routers are always ready.
    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<Body>) -> Self::Future {
        if is_grpc(&request) {
            let request = self.filtered(request);
            return Either::Left(self.grpc.call(request));
        }
        let answer = self.http.call(request);
        Either::Right(answer.map_ok(|response| response.map(Body::new)).boxed())
    }
}
