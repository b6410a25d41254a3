//! The `[limits]`, `[shutdown]` and `[stream]` tables.

use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;

use super::{schema, values};
use crate::json::fields::MAX_ELEMENTS;
use crate::tools::ToolList;

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Limits {
    /// The size of one request, both as it is sent and after it is decompressed.
    #[serde(deserialize_with = "values::size")]
    #[schemars(schema_with = "schema::size", extend("default" = "32MiB"))]
    pub(crate) body_size: usize,
    /// The memory of all open requests: their bodies, what is parsed from them, and what they load from the store.
    #[serde(deserialize_with = "values::size")]
    #[schemars(schema_with = "schema::size", extend("default" = "256MiB"))]
    pub(crate) all_bodies_size: usize,
    /// The size of a vendor's reply, or of one event in its stream.
    #[serde(deserialize_with = "values::size")]
    #[schemars(schema_with = "schema::size", extend("default" = "16MiB"))]
    pub(crate) vendor_event_size: usize,
    /// How many levels of JSON a request may have.
    #[serde(deserialize_with = "values::count::<_, 1024>")]
    #[schemars(range(min = 1, max = 1024))]
    pub(crate) nesting: usize,
    /// How many JSON values one body may have.
    #[serde(deserialize_with = "values::count::<_, 100_000_000>")]
    #[schemars(range(min = 1, max = 100_000_000))]
    pub(crate) values: usize,
    /// How many input items a request may have.
    #[serde(deserialize_with = "values::count::<_, MAX_ELEMENTS>")]
    #[schemars(range(min = 1, max = MAX_ELEMENTS))]
    pub(crate) items: usize,
    /// How many tools a turn may have.
    #[serde(deserialize_with = "values::count::<_, { ToolList::MAX_TOOLS }>")]
    #[schemars(range(min = 1, max = ToolList::MAX_TOOLS))]
    pub(crate) tools: usize,
    /// How many client connections may be open.
    #[serde(deserialize_with = "values::count::<_, 1_000_000>")]
    #[schemars(range(min = 1, max = 1_000_000))]
    pub(crate) connections: usize,
    /// How many turns may run at once.
    #[serde(deserialize_with = "values::count::<_, 1_000_000>")]
    #[schemars(range(min = 1, max = 1_000_000))]
    pub(crate) turns: usize,
    /// How many rounds of calls the bridge runs for one response.
    #[serde(deserialize_with = "values::count::<_, 1000>")]
    #[schemars(range(min = 1, max = 1000))]
    pub(crate) tool_rounds: usize,
    /// The size of the text in one result of a tool that the bridge runs.
    #[serde(deserialize_with = "values::size")]
    #[schemars(schema_with = "schema::size", extend("default" = "256KiB"))]
    pub(crate) tool_result_size: usize,
    /// How long a request's headers may take, which is also how long an idle connection stays open.
    #[serde(deserialize_with = "values::wait")]
    #[schemars(schema_with = "schema::time", extend("default" = "120s"))]
    pub(crate) header_wait: Duration,
    /// How long a request's body may take to arrive.
    #[serde(deserialize_with = "values::wait")]
    #[schemars(schema_with = "schema::time", extend("default" = "60s"))]
    pub(crate) body_wait: Duration,
    /// How long the bridge waits for a client that has stopped reading.
    #[serde(deserialize_with = "values::wait")]
    #[schemars(schema_with = "schema::time", extend("default" = "60s"))]
    pub(crate) reader_wait: Duration,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            body_size: 32 << 20,
            all_bodies_size: 256 << 20,
            vendor_event_size: 16 << 20,
            nesting: 128,
            values: 1_000_000,
            items: 50_000,
            tools: 2048,
            connections: 20_000,
            turns: 10_000,
            tool_rounds: 20,
            tool_result_size: 256 << 10,
            // Above the 90 s of common client pools, so that they close first.
            header_wait: Duration::from_secs(120),
            body_wait: Duration::from_secs(60),
            reader_wait: Duration::from_secs(60),
        }
    }
}

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Shutdown {
    /// How long the bridge goes on taking requests after `/readyz` has begun to fail.
    #[serde(deserialize_with = "values::pause")]
    #[schemars(schema_with = "schema::time", extend("default" = "0s"))]
    pub(crate) delay: Duration,
    /// How long running turns then have to finish.
    #[serde(deserialize_with = "values::pause")]
    #[schemars(schema_with = "schema::time", extend("default" = "25s"))]
    pub(crate) drain: Duration,
}

impl Default for Shutdown {
    /// Ends within the 30 s that Kubernetes grants by default.
    fn default() -> Self {
        Self { delay: Duration::ZERO, drain: Duration::from_secs(25) }
    }
}

/// The `[stream]` table: when a stream starts, and how often an idle one gets a heartbeat.
#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Pacing {
    /// How long a stream's status and headers are held back, so that a quick failure can have its own status.
    #[serde(deserialize_with = "values::wait")]
    #[schemars(schema_with = "schema::time", extend("default" = "3s"))]
    pub(crate) hold: Duration,
    /// How long a stream may be silent before the bridge sends a heartbeat.
    #[serde(deserialize_with = "values::wait")]
    #[schemars(schema_with = "schema::time", extend("default" = "10s"))]
    pub(crate) heartbeat: Duration,
}

impl Default for Pacing {
    fn default() -> Self {
        Self { hold: Duration::from_secs(3), heartbeat: Duration::from_secs(10) }
    }
}
