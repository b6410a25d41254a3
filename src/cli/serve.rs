//! `serve`: runs the proxy.

use std::io::IsTerminal;
use std::net::SocketAddr;

use super::print;
use crate::config::{self, Config, Flags};
use crate::server::{Reloader, Server, Stops};

pub(super) async fn run(flags: Flags) -> Result<(), String> {
    crate::observe::start_logging()?;
    let stop = Stops::listen()?;
    let (config, reloader) = Reloader::load(flags)?;
    let server = Server::bind(&config, crate::api::handle)?;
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
