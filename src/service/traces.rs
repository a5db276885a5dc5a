//! Exporting each import as a trace by OTLP: one span, with a child for each of its phases.

use std::time::{Duration, SystemTime};

use opentelemetry::{
    Context, KeyValue,
    trace::{
        self, Span, SpanContext, SpanId, SpanKind, TraceContextExt, TraceFlags, TraceId,
        TraceState, Tracer, TracerProvider,
    },
};
use opentelemetry_otlp::{SpanExporter, WithExportConfig, WithTonicConfig};
use opentelemetry_sdk::{
    Resource,
    trace::{SdkTracer, SdkTracerProvider},
};
use tonic::transport::ClientTlsConfig;
use uuid::Uuid;

use super::meters::ImportLabels;
use crate::{
    blocking,
    error::{Error, Result, error},
    ledger::Trace,
    phrase::option,
    pipeline::Phase,
    spec::{Report, address},
};

const FLUSH_TIME: Duration = Duration::from_secs(2);

pub(super) struct EndedImport<'a> {
    pub job: Uuid,
    pub labels: ImportLabels<'a>,
    pub key: Option<&'a str>,
    pub parent: Option<&'a Trace>,
    /// Each with its start.
    pub phases: Vec<(Phase, SystemTime)>,
    pub outcome: Result<&'a Report, &'a Error>,
}

pub(super) struct Traces {
    provider: SdkTracerProvider,
    tracer: SdkTracer,
}

/// A job's id holds the millisecond at which the job began.
pub(super) fn start_of(job: Uuid) -> Option<SystemTime> {
    job.get_timestamp().map(SystemTime::from)
}

fn remote(parent: &Trace) -> Option<Context> {
    let flags = TraceFlags::default().with_sampled(!parent.is_unsampled);
    let span = SpanContext::new(
        TraceId::from_hex(&parent.trace_id).ok()?,
        SpanId::from_hex(&parent.parent_id).ok()?,
        flags,
        true,
        TraceState::default(),
    );
    Some(Context::new().with_remote_span_context(span))
}

impl EndedImport<'_> {
    /// An error's message may quote a value, so only its kind leaves the process.
    fn attributes(&self) -> Vec<KeyValue> {
        let text = |name: &'static str, text: &str| KeyValue::new(name, text.to_owned());
        let mut attributes = vec![
            text("weirgate.job", &self.job.to_string()),
            text("weirgate.store", self.labels.store),
            text("weirgate.table", self.labels.table),
        ];
        attributes.extend(
            self.labels
                .caller
                .map(|caller| text("weirgate.caller", caller)),
        );
        attributes.extend(self.key.map(|key| text("weirgate.key", key)));
        match self.outcome {
            Ok(report) => {
                let rows: u64 = report.tables.iter().map(|table| table.rows).sum();
                attributes.push(text("weirgate.status", &report.status.to_string()));
                attributes.push(KeyValue::new("weirgate.rows", rows.cast_signed()));
            }
            Err(cause) => attributes.push(text("error.type", &cause.kind().to_string())),
        }
        attributes
    }
}

impl Traces {
    /// It connects to nothing yet.
    pub fn new(endpoint: &str) -> Result<Self> {
        let mut exporter = SpanExporter::builder().with_tonic().with_endpoint(endpoint);
        if endpoint.starts_with("https:") {
            exporter = exporter.with_tls_config(ClientTlsConfig::new().with_native_roots());
        }
        let exporter = exporter
            .build()
            .ok()
            .filter(|_| endpoint.starts_with("http"));
        let exporter = exporter.ok_or_else(|| {
            let shown = address::masked(endpoint);
            error!(
                Usage,
                [
                    option("otlp_endpoint"),
                    " {shown}: write the collector's gRPC address, as http://HOST:4317"
                ]
            )
        })?;
        let mut resource = Resource::builder();
        if std::env::var_os("OTEL_SERVICE_NAME").is_none() {
            resource = resource.with_service_name("weirgate");
        }
        let provider = SdkTracerProvider::builder()
            .with_batch_exporter(exporter)
            .with_resource(resource.build())
            .build();
        Ok(Self {
            tracer: provider.tracer("weirgate"),
            provider,
        })
    }

    pub fn record(&self, import: EndedImport) {
        let now = SystemTime::now();
        let parent = import.parent.and_then(remote).unwrap_or_default();
        let mut span = self
            .tracer
            .span_builder("import")
            .with_kind(SpanKind::Server)
            .with_start_time(start_of(import.job).unwrap_or(now))
            .with_attributes(import.attributes())
            .start_with_context(&self.tracer, &parent);
        if let Err(cause) = import.outcome {
            span.set_status(trace::Status::error(cause.kind().to_string()));
        }
        let within = parent.with_span(span);
        let ends = import.phases.iter().skip(1).map(|(_, start)| *start);
        for ((phase, start), end) in import.phases.iter().zip(ends.chain([now])) {
            let builder = self
                .tracer
                .span_builder(phase.to_string())
                .with_start_time(*start);
            builder
                .start_with_context(&self.tracer, &within)
                .end_with_timestamp(end);
        }
        within.span().end_with_timestamp(now);
    }

    /// Sends the spans that wait, unless the collector is slow.
    pub async fn close(&self) {
        let provider = self.provider.clone();
        let close = move || Ok(provider.shutdown_with_timeout(FLUSH_TIME));
        if let Ok(Err(error)) = blocking::run(close).await {
            tracing::warn!(%error, "the last traces could not be sent");
        }
    }
}
