//! `serve`, and what `demo` shares with it.

use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use crate::config::Flags;
use crate::server::{Reloader, Server, Stops};

pub(super) async fn run(flags: Flags) -> Result<(), String> {
    start_logging()?;
    let stop = Stops::listen()?;
    let (config, reloader) = Reloader::load(flags)?;
    Server::bind(&config)?.run(stop, Some(reloader)).await;
    Ok(())
}

/// One JSON object a line, on standard error. Libraries stay silent, since what they log may hold headers and bodies.
pub(super) fn start_logging() -> Result<(), String> {
    let level = match std::env::var("BRIDGE_LOG").unwrap_or_default().as_str() {
        "" => LevelFilter::INFO,
        level => level.parse().map_err(|_| "BRIDGE_LOG must be off, error, warn, info, debug or trace")?,
    };
    let lines =
        tracing_subscriber::fmt::layer().json().flatten_event(true).with_target(false).with_writer(std::io::stderr);
    let own = Targets::new().with_target(env!("CARGO_CRATE_NAME"), level);
    tracing_subscriber::registry()
        .with(lines.log_internal_errors(false))
        .with(own)
        .try_init()
        .map_err(|cause| cause.to_string())
}
