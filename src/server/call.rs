//! The frame around every handler of a gRPC call, which turns a failure into a status in the
//! caller's spelling.

use std::sync::Arc;

use futures::{Stream, StreamExt, TryStreamExt, stream::BoxStream};
use tonic::{Request, Response, Status, service::Interceptor};

use super::{
    caller::Caller,
    state::{Entrance, ServerState},
    status::status_of,
};
use crate::error::{Error, Result};

/// In a request's extensions, since tonic keeps its path from interceptors.
#[derive(Clone)]
pub(super) struct Method(pub http::Uri);

fn path_of(extensions: &http::Extensions) -> &str {
    extensions
        .get::<Method>()
        .map_or("", |method| method.0.path())
}

/// Refuses a request, or adds its [`Caller`], before the request's body is read.
#[derive(Clone)]
pub(super) struct Authenticator(pub Arc<ServerState>);

impl Interceptor for Authenticator {
    fn call(&mut self, mut request: Request<()>) -> Result<Request<()>, Status> {
        let entrance = Entrance::new(path_of(request.extensions()), request.extensions());
        let caller = self.0.admit(&entrance, request.metadata().as_ref())?;
        let caller = caller.ok_or_else(|| Status::unauthenticated(Entrance::NO_TOKEN))?;
        request.extensions_mut().insert(caller);
        Ok(request)
    }
}

pub(super) type Reply<T> = Result<Response<T>, Status>;
pub(super) type Replies<T> = BoxStream<'static, Result<T, Status>>;

/// Why a handler has no reply.
pub(super) enum CallFailure {
    Error(Error),
    /// For a code that no kind of error has, such as `UNIMPLEMENTED`.
    Status(Status),
}

impl From<Error> for CallFailure {
    fn from(cause: Error) -> Self {
        Self::Error(cause)
    }
}

impl From<Status> for CallFailure {
    fn from(status: Status) -> Self {
        Self::Status(status)
    }
}

/// Runs `handle` with the request's caller.
pub(super) async fn answer<Q, R, F: Future<Output = Result<R, CallFailure>>>(
    mut request: Request<Q>,
    handle: impl FnOnce(Caller, Request<Q>) -> F,
) -> Reply<R> {
    let Some(caller) = request.extensions_mut().remove::<Caller>() else {
        return Err(Status::internal("the caller is unknown"));
    };
    let spelling = caller.requester.spelling;
    let method = request.extensions().get::<Method>().cloned();
    let entrance = Entrance::new(
        method.as_ref().map_or("", |method| method.0.path()),
        request.extensions(),
    );
    // The call counts against its token's limit for as long as this clone lives.
    match handle(caller.clone(), request).await {
        Ok(reply) => Ok(Response::new(reply)),
        Err(CallFailure::Error(cause)) => {
            entrance.note_failure(caller.requester.name.as_deref(), cause.kind(), &cause);
            Err(status_of(&cause, spelling))
        }
        Err(CallFailure::Status(status)) => Err(status),
    }
}

/// A stream of replies, which may fail after its handler has returned. The call is open while it
/// lasts.
pub(super) fn replies<T>(
    stream: impl Stream<Item = Result<T>> + Send + 'static,
    caller: Caller,
) -> Replies<T> {
    let failure = move |cause: Error| {
        let name = caller.requester.name.as_deref();
        Entrance::of_open_call(&caller).note_failure(name, cause.kind(), &cause);
        status_of(&cause, caller.requester.spelling)
    };
    stream.map_err(failure).boxed()
}
