//! Errors as `application/problem+json` (RFC 9457). The status says whether to retry.

use axum::{
    http::{HeaderValue, StatusCode, header},
    response::{IntoResponse, Response},
};
use serde::Serialize;

use crate::{
    error::{BadRow, Error, ErrorKind},
    phrase::Spelling,
};

pub(super) const PROBLEM_JSON: &str = "application/problem+json";

#[derive(Serialize)]
struct ProblemBody {
    title: &'static str,
    status: u16,
    detail: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    kind: Option<ErrorKind>,
    retryable: bool,
    #[serde(flatten)]
    bad_row: Option<BadRow>,
}

pub(super) struct Problem(StatusCode, Box<ProblemBody>);

fn status_of(kind: ErrorKind) -> StatusCode {
    match kind {
        ErrorKind::Usage | ErrorKind::Malformed => StatusCode::BAD_REQUEST,
        ErrorKind::Denied => StatusCode::FORBIDDEN,
        ErrorKind::NotFound => StatusCode::NOT_FOUND,
        ErrorKind::AlreadyExists | ErrorKind::WrongState | ErrorKind::Cancelled => {
            StatusCode::CONFLICT
        }
        ErrorKind::Limit => StatusCode::PAYLOAD_TOO_LARGE,
        ErrorKind::BadRow
        | ErrorKind::Schema
        | ErrorKind::KeyConflict
        | ErrorKind::StoreRefused => StatusCode::UNPROCESSABLE_ENTITY,
        ErrorKind::Busy => StatusCode::TOO_MANY_REQUESTS,
        ErrorKind::SourceUnavailable
        | ErrorKind::StoreUnavailable
        | ErrorKind::ServerUnavailable
        | ErrorKind::Conflict
        | ErrorKind::CommitUnknown => StatusCode::SERVICE_UNAVAILABLE,
        ErrorKind::Disk => StatusCode::INSUFFICIENT_STORAGE,
        ErrorKind::Internal => StatusCode::INTERNAL_SERVER_ERROR,
    }
}

impl Problem {
    pub fn new(status: StatusCode, detail: impl Into<String>) -> Self {
        let body = ProblemBody {
            title: status.canonical_reason().unwrap_or_default(),
            status: status.as_u16(),
            detail: detail.into(),
            kind: None,
            retryable: false,
            bad_row: None,
        };
        Self(status, Box::new(body))
    }

    pub fn kind(&self) -> Option<ErrorKind> {
        self.1.kind
    }

    pub fn detail(&self) -> &str {
        &self.1.detail
    }
}

impl From<Error> for Problem {
    fn from(cause: Error) -> Self {
        let kind = cause.kind();
        let mut problem = Self::new(status_of(kind), cause.spelt(Spelling::Keys));
        problem.1.kind = Some(kind);
        problem.1.retryable = kind.is_retryable();
        problem.1.bad_row = cause.bad_row().cloned();
        problem
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let Self(status, body) = self;
        let json = serde_json::to_vec(&body).unwrap_or_default();
        let mut response = (status, [(header::CONTENT_TYPE, PROBLEM_JSON)], json).into_response();
        let headers = response.headers_mut();
        match status {
            StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE => {
                headers.insert(header::RETRY_AFTER, HeaderValue::from_static("1"));
            }
            // A browser asks for a password only for `Basic`, and the token serves as that.
            StatusCode::UNAUTHORIZED => {
                for scheme in [r#"Bearer realm="weirgate""#, r#"Basic realm="weirgate""#] {
                    headers.append(header::WWW_AUTHENTICATE, HeaderValue::from_static(scheme));
                }
            }
            _ => {}
        }
        response
    }
}
