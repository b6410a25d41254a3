//! `serve`: runs the proxy.

use std::io::IsTerminal;
use std::net::SocketAddr;

use tokio::runtime::Builder;

use super::print;
use crate::config::{self, Config, Flags};
use crate::server::{Reloader, Server, Stops};

pub(super) async fn run(flags: Flags) -> Result<(), String> {
    crate::observe::start_logging()?;
    let stop = Stops::listen()?;
    let (config, reloader) = Reloader::load(flags)?;
    if config.workers == 1 {
        return serve(config, stop, reloader).await;
    }
    // The configuration says how many threads there are, so their runtime can only start now.
    let runtime = super::runtime(Builder::new_multi_thread().worker_threads(config.workers))?;
    let outcome = runtime.spawn(serve(config, stop, reloader)).await;
    runtime.shutdown_background();
    outcome.map_err(|cause| cause.to_string())?
}

async fn serve(config: Config, stop: Stops, reloader: Reloader) -> Result<(), String> {
    let server = Server::bind(&config, crate::api::API).await?;
    // Where the output is collected, it stays JSON alone.
    if std::io::stdout().is_terminal() {
        greet(&config, server.address());
    }
    server.run(stop, Some(reloader)).await;
    Ok(())
}

/// Prints what a person needs to connect a client.
fn greet(config: &Config, address: SocketAddr) {
    let site = format!("{}://{}", if config.tls.is_some() { "https" } else { "http" }, config::reachable(address));
    let mut models: Vec<&str> = config.models.keys().map(String::as_str).collect();
    if config.any_chatbot.is_some() {
        models.push("any chatbot's name or id");
    }
    if config.default_model.is_some() {
        models.push("any other name");
    }
    print(format_args!("Base URL   {site}/v1\nModels     {}\nStore      {}", models.join(", "), config.store.location));
    if config.inspector.is_some() {
        print(format_args!("Inspector  {site}/inspect"));
    }
}
