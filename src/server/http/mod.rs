//! HTTP on the main port: pushes, tables, jobs and consumers as JSON, and the status page.

mod body;
mod chart;
mod frame;
mod openapi;
mod origin;
mod page;
mod problem;
mod push;
mod query;
mod reading;

use std::sync::Arc;

use axum::{
    Router,
    http::StatusCode,
    routing::{get, post},
};

use self::problem::Problem;
use super::state::ServerState;

pub(super) fn routes(state: Arc<ServerState>) -> Router {
    let unknown = async || {
        Problem::new(
            StatusCode::NOT_FOUND,
            "there is no such path; /v1/openapi.json lists them",
        )
    };
    let not_allowed = async || {
        Problem::new(
            StatusCode::METHOD_NOT_ALLOWED,
            "this path does not take this method",
        )
    };
    Router::new()
        .route("/", get(page::status))
        .route("/v1/openapi.json", get(openapi::document))
        .route("/v1/tables", get(reading::tables))
        .route("/v1/tables/{table}", get(reading::table).post(push::push))
        .route("/v1/jobs", get(reading::jobs))
        .route("/v1/jobs/{id}", get(reading::job))
        .route("/v1/consumers", get(reading::consumers))
        .route("/v1/consumers/{name}/resume", post(reading::resume))
        .fallback(unknown)
        .method_not_allowed_fallback(not_allowed)
        .with_state(state)
}
