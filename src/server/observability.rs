//! The second port: metrics and probes.

use std::{future::ready, sync::LazyLock};

use axum::{Router, http::StatusCode, routing::get};
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};
use tokio_util::sync::CancellationToken;

use super::config::ServerSettings;
use crate::service::RefusalCause;

const SECONDS: [f64; 12] = [
    0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 5.0, 30.0, 120.0,
];
const COUNTERS: [&str; 11] = [
    "rows",
    "rejected_rows",
    "bytes_read",
    "bytes_received",
    "refused",
    "takeovers",
    "lost_jobs",
    "ledger_errors",
    "groups",
    "grouped_pushes",
    "stream_dropped_batches",
];

/// A process has one recorder, whichever server installs it. Series start at 0, so that the first
/// event shows as a rise.
pub(super) fn recorder(settings: &ServerSettings) -> PrometheusHandle {
    static HANDLE: LazyLock<PrometheusHandle> = LazyLock::new(|| {
        let recorder = PrometheusBuilder::new()
            .set_buckets(&SECONDS)
            .unwrap_or_default()
            .build_recorder();
        let handle = recorder.handle();
        metrics::set_global_recorder(recorder).ok();
        handle
    });
    let handle = HANDLE.clone();
    for name in COUNTERS {
        metrics::counter!(format!("weirgate_{name}_total")).increment(0);
    }
    for status in ["committed", "already_committed", "skipped", "failed"] {
        metrics::counter!("weirgate_imports_total", "status" => status).increment(0);
    }
    for name in [
        "weirgate_memory_in_use_bytes",
        "weirgate_running_imports",
        "weirgate_queue_depth",
        "weirgate_open_streams",
    ] {
        metrics::gauge!(name).increment(0);
    }
    let callers = settings.tokens.keys().map(|name| Some(name.as_str()));
    for caller in callers.chain([None]) {
        for cause in RefusalCause::ALL {
            cause.counter(caller).increment(0);
        }
    }
    metrics::gauge!("weirgate_config_ok").set(1);
    metrics::gauge!("weirgate_memory_budget_bytes").set(settings.rows_memory() as f64);
    metrics::gauge!("weirgate_max_imports").set(settings.max_imports() as f64);
    handle
}

pub(super) fn routes(metrics: PrometheusHandle, stopping: CancellationToken) -> Router {
    let readiness = move || {
        ready(if stopping.is_cancelled() {
            (StatusCode::SERVICE_UNAVAILABLE, "stopping\n")
        } else {
            (StatusCode::OK, "ready\n")
        })
    };
    Router::new()
        .route("/metrics", get(move || ready(metrics.render())))
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(readiness))
}
