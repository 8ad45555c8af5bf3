//! Trace context in its W3C text form, and spans for OpenTelemetry. Without an exporter the context is only passed on.

use std::{collections::HashMap, sync::OnceLock};

pub use opentelemetry::trace::SpanKind;
use opentelemetry::{
    Context, KeyValue,
    propagation::TextMapPropagator,
    trace::{Span as _, Status, TraceContextExt, Tracer, TracerProvider},
};
use opentelemetry_otlp::{ExporterBuildError, SpanExporter};
use opentelemetry_sdk::{
    Resource,
    propagation::TraceContextPropagator,
    trace::{SdkTracer, SdkTracerProvider},
};

pub const HEADER: &str = "traceparent";

static TRACER: OnceLock<SdkTracer> = OnceLock::new();

/// Sends the last spans when it is dropped.
pub struct Exporter(SdkTracerProvider);

impl Drop for Exporter {
    fn drop(&mut self) {
        let _ = self.0.shutdown();
    }
}

#[derive(Debug, thiserror::Error)]
pub enum ExportError {
    #[error("{0}: {1}")]
    Setting(&'static str, String),
    #[error("OTEL_EXPORTER_OTLP_*: {0}")]
    Exporter(#[from] ExporterBuildError),
}

/// Exports over OTLP/HTTP, if the standard `OTEL_*` variables name an endpoint. `service` is the default name.
pub fn export(service: &'static str) -> Result<Option<Exporter>, ExportError> {
    let named =
        ["OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "OTEL_EXPORTER_OTLP_ENDPOINT"].map(|name| (name, std::env::var(name)));
    let Some((name, Ok(endpoint))) = named.into_iter().find(|(_, value)| value.as_ref().is_ok_and(|it| !it.is_empty()))
    else {
        return Ok(None);
    };
    // The exporter would pass over a bad one, and send to localhost.
    crate::hosts::parse_url(&endpoint).map_err(|cause| ExportError::Setting(name, cause))?;
    let mut resource = Resource::builder();
    if std::env::var_os("OTEL_SERVICE_NAME").is_none() {
        resource = resource.with_service_name(service);
    }
    let exporter = SpanExporter::builder().with_http().build()?;
    let provider = SdkTracerProvider::builder().with_resource(resource.build()).with_batch_exporter(exporter).build();
    TRACER.get_or_init(|| provider.tracer("quoron"));
    Ok(Some(Exporter(provider)))
}

fn context_of(traceparent: &str) -> Context {
    TraceContextPropagator::new().extract(&HashMap::from([(HEADER.to_owned(), traceparent.to_owned())]))
}

fn text_of(context: &Context) -> String {
    let mut headers = HashMap::new();
    TraceContextPropagator::new().inject_context(context, &mut headers);
    headers.remove(HEADER).unwrap_or_default()
}

/// Empty if it is not valid, as the standard asks.
pub fn normalize(traceparent: &str) -> String {
    if traceparent.is_empty() { String::new() } else { text_of(&context_of(traceparent)) }
}

/// It ends when it is dropped.
pub struct Span(Box<opentelemetry_sdk::trace::Span>);

impl Span {
    /// Starts a span below `traceparent`, and puts the new span's context there. `None` without an exporter.
    pub fn start(name: &str, kind: SpanKind, traceparent: &mut String) -> Option<Self> {
        let tracer = TRACER.get()?;
        let span =
            tracer.span_builder(name.to_owned()).with_kind(kind).start_with_context(tracer, &context_of(traceparent));
        *traceparent = text_of(&Context::new().with_remote_span_context(span.span_context().clone()));
        Some(Self(Box::new(span)))
    }

    pub fn set(&mut self, key: &'static str, value: impl Into<opentelemetry::Value>) {
        self.0.set_attribute(KeyValue::new(key, value));
    }

    pub fn fail(&mut self, cause: String) {
        self.0.set_status(Status::error(cause));
    }
}
