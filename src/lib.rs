//! A reverse proxy that gives agent platforms an OpenAI Responses API. `docs/architecture.md` is the map.
//!
//! The product is the binary. The library exists so that tests and benchmarks can use the [`sandbox`].

#![deny(clippy::unwrap_used, clippy::expect_used, clippy::panic, clippy::unreachable)]

mod archive;
mod backend;
mod catalog;
mod commands;
mod config;
mod digest;
mod error;
#[cfg(any(test, feature = "fuzzing"))]
#[doc(hidden)]
pub mod fuzzing;
mod history;
mod http;
mod id;
mod inspector;
mod item;
mod json;
mod notice;
mod outcome;
mod responses;
pub mod sandbox;
mod schema;
mod seal;
mod server;
mod store;
mod sync;
mod telemetry;
mod tools;
mod turn;

pub use commands::main;
