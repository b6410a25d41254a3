//! The `[limits]` and `[shutdown]` tables.

use std::time::Duration;

use serde::Deserialize;

use super::values;
use crate::json::fields::MAX_ELEMENTS;
use crate::tools::ToolList;

#[derive(Clone, Copy, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Limits {
    #[serde(deserialize_with = "values::size")]
    pub(crate) body_size: usize,
    /// The memory of all open requests: their bodies, what is parsed from them, and what they load from the store.
    #[serde(deserialize_with = "values::size")]
    pub(crate) all_bodies_size: usize,
    #[serde(deserialize_with = "values::size")]
    pub(crate) vendor_event_size: usize,
    #[serde(deserialize_with = "values::count::<_, 1024>")]
    pub(crate) nesting: usize,
    /// How many JSON values one body may have.
    #[serde(deserialize_with = "values::count::<_, 100_000_000>")]
    pub(crate) values: usize,
    #[serde(deserialize_with = "values::count::<_, MAX_ELEMENTS>")]
    pub(crate) items: usize,
    #[serde(deserialize_with = "values::count::<_, { ToolList::MAX_TOOLS }>")]
    pub(crate) tools: usize,
    #[serde(deserialize_with = "values::count::<_, 1_000_000>")]
    pub(crate) connections: usize,
    #[serde(deserialize_with = "values::count::<_, 1_000_000>")]
    pub(crate) turns: usize,
    /// How many rounds of calls the bridge runs for one response.
    #[serde(deserialize_with = "values::count::<_, 1000>")]
    pub(crate) tool_rounds: usize,
    /// The text of one result of a tool that the bridge runs.
    #[serde(deserialize_with = "values::size")]
    pub(crate) tool_result_size: usize,
    /// How long a request's headers may take, which is also how long an idle connection stays open.
    #[serde(deserialize_with = "values::wait")]
    pub(crate) header_wait: Duration,
    #[serde(deserialize_with = "values::wait")]
    pub(crate) body_wait: Duration,
    #[serde(deserialize_with = "values::wait")]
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

#[derive(Clone, Copy, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Shutdown {
    #[serde(deserialize_with = "values::pause")]
    pub(crate) delay: Duration,
    #[serde(deserialize_with = "values::pause")]
    pub(crate) drain: Duration,
}

impl Default for Shutdown {
    /// Ends within the 30 s that Kubernetes grants by default.
    fn default() -> Self {
        Self { delay: Duration::ZERO, drain: Duration::from_secs(25) }
    }
}
