//! Describes this service in its traces. The SDK's own reader of `OTEL_RESOURCE_ATTRIBUTES` decodes nothing.

use opentelemetry::KeyValue;
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::resource::TelemetryResourceDetector;
use percent_encoding::percent_decode_str;

use crate::env::variable;

/// `OTEL_SERVICE_NAME` wins over `OTEL_RESOURCE_ATTRIBUTES`, and that over our own name and version.
pub(super) fn resource(warnings: &mut Vec<String>) -> Resource {
    let list = variable("OTEL_RESOURCE_ATTRIBUTES").unwrap_or_default();
    // The specification asks that one invalid entry be reported, and discard the whole list.
    let listed = parse_list(&list).unwrap_or_else(|entry| {
        warnings
            .push(format!("OTEL_RESOURCE_ATTRIBUTES is ignored: {entry:?} is not name=value in percent-encoded UTF-8"));
        Vec::new()
    });
    Resource::builder_empty()
        .with_detector(Box::new(TelemetryResourceDetector))
        .with_service_name(env!("CARGO_PKG_NAME"))
        .with_attribute(KeyValue::new("service.version", env!("CARGO_PKG_VERSION")))
        .with_attributes(listed)
        .with_attributes(variable("OTEL_SERVICE_NAME").map(|name| KeyValue::new("service.name", name)))
        .build()
}

/// Fails with the first invalid entry.
fn parse_list(list: &str) -> Result<Vec<KeyValue>, &str> {
    let entries = list.split(',').filter(|entry| !entry.trim().is_empty());
    entries.map(|entry| parse_entry(entry).ok_or(entry)).collect()
}

fn parse_entry(entry: &str) -> Option<KeyValue> {
    let (name, value) = entry.split_once('=')?;
    let name = decode(name).filter(|name| !name.is_empty())?;
    Some(KeyValue::new(name, decode(value)?))
}

fn decode(text: &str) -> Option<String> {
    // The decoder would let a stray percent sign through.
    let is_escape = |rest: &str| rest.as_bytes().get(..2).is_some_and(|pair| pair.iter().all(u8::is_ascii_hexdigit));
    if !text.split('%').skip(1).all(is_escape) {
        return None;
    }
    Some(percent_decode_str(text.trim()).decode_utf8().ok()?.into_owned())
}
