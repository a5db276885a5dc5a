//! The frame around every HTTP handler: who is calling, and what is told of a refusal.

use axum::{
    extract::{FromRequestParts, Path},
    http::{StatusCode, header, request::Parts},
    response::{IntoResponse, Response},
};
use serde::Serialize;

use super::{origin, problem::Problem};
use crate::{
    error::{Error, error},
    server::{
        caller::Caller,
        state::{Entrance, ServerState},
    },
};

pub(super) type Answer = Result<Response, Problem>;

/// The request's caller, if it is let in.
pub(super) fn admit(state: &ServerState, request: &Parts) -> Result<Caller, Problem> {
    let entrance = Entrance::new(request.uri.path(), &request.extensions);
    if let Err(cause) = origin::check(request, state.relies_on_loopback()) {
        entrance.note_failure(None, cause.kind(), &cause);
        return Err(cause.into());
    }
    state
        .admit(&entrance, &request.headers)?
        .ok_or_else(|| Problem::new(StatusCode::UNAUTHORIZED, Entrance::NO_TOKEN))
}

/// Notes a refusal in the log and the metrics.
pub(super) fn noted(answer: Answer, caller: &Caller, request: &Parts) -> Answer {
    if let Err(problem) = &answer
        && let Some(kind) = problem.kind()
    {
        let entrance = Entrance::new(request.uri.path(), &request.extensions);
        entrance.note_failure(caller.requester.name.as_deref(), kind, &problem.detail());
    }
    answer
}

/// The one variable part of the request's path.
pub(super) async fn path_part(request: &mut Parts) -> Result<String, Error> {
    let found = Path::<String>::from_request_parts(request, &()).await;
    found
        .map(|Path(part)| part)
        .map_err(|_| error!(Usage, "the path is not UTF-8 text"))
}

pub(super) fn json(value: &impl Serialize) -> Answer {
    let mut body = Vec::with_capacity(512);
    serde_json::to_writer(&mut body, value).map_err(Error::internal)?;
    body.push(b'\n');
    let content_type = header::HeaderValue::from_static("application/json");
    Ok(([(header::CONTENT_TYPE, content_type)], body).into_response())
}
