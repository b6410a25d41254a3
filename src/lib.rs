//! A reverse proxy that gives agent platforms OpenAI's and Anthropic's APIs.
//! `docs/contributing/architecture.md` is the map.
//!
//! The product is the binary. The library exists so that tests and benchmarks can use the [`sandbox`].

#![deny(clippy::unwrap_used, clippy::expect_used, clippy::panic, clippy::unreachable)]

mod api;
mod catalog;
mod cli;
mod config;
mod engine;
mod env;
#[cfg(any(test, feature = "fuzzing"))]
#[doc(hidden)]
pub mod fuzzing;
mod history;
mod http;
mod json;
mod mcp;
mod model;
mod observe;
mod quota;
pub mod sandbox;
mod schema;
mod seal;
mod server;
mod services;
mod store;
mod sync;
mod tools;
mod vendors;

pub use cli::main;
