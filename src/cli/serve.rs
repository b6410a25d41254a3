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

fn greet(config: &Config, address: SocketAddr) {
    let site = format!("{}://{}", if config.tls.is_some() { "https" } else { "http" }, config::reachable(address));
    let others = [
        config.any_chatbot.as_ref().map(|_| "any chatbot id"),
        config.default_model.as_ref().map(|_| "any other name"),
    ];
    let models: Vec<&str> = config.models.keys().map(String::as_str).chain(others.into_iter().flatten()).collect();
    print(format_args!("Base URL   {site}/v1\nModels     {}\nStore      {}", models.join(", "), config.store.location));
    config.inspector.iter().for_each(|_| print(format_args!("Inspector  {site}/inspect")));
}
