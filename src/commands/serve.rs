//! `serve`, and what `demo` shares with it.

use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use crate::config::Config;
use crate::server::Server;

pub(super) async fn run(config: &Config) -> Result<(), String> {
    start_logging()?;
    let stop = stop_signal()?;
    Server::bind(config).await?.run(stop).await;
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

/// Listens from now on, so that a signal during start-up is not lost.
#[cfg(unix)]
pub(super) fn stop_signal() -> Result<impl Future<Output = ()>, String> {
    use tokio::signal::unix::{SignalKind, signal};

    let listen = |kind| signal(kind).map_err(|cause| format!("cannot listen for signals: {cause}"));
    let (mut terminate, mut interrupt) = (listen(SignalKind::terminate())?, listen(SignalKind::interrupt())?);
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}

#[cfg(not(unix))]
pub(super) fn stop_signal() -> Result<impl Future<Output = ()>, String> {
    Ok(async { drop(tokio::signal::ctrl_c().await) })
}
