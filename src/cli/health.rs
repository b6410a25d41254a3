//! `health`: asks a running bridge whether it is ready. A `scratch` image has no curl.

use std::net::SocketAddr;
use std::time::Duration;

use http_body_util::Full;
use hyper::Request;

use super::{Setup, given, print};
use crate::config::{self, Config, Keys};
use crate::http::HttpClient;

pub(super) async fn run(setup: &Setup) -> Result<(), String> {
    let address = config::reachable(address_of(setup)?);
    let request =
        Request::get(format!("http://{address}/readyz")).body(Full::default()).map_err(|cause| cause.to_string())?;
    match tokio::time::timeout(WAIT, HttpClient::new(None, WAIT)?.send(request)).await {
        Ok(Ok(response)) if response.status().is_success() => {
            print("ready");
            Ok(())
        }
        Ok(Ok(response)) => Err(format!("the bridge at {address} is not ready: it answered {}", response.status())),
        Ok(Err(_)) | Err(_) => Err(format!("no bridge answers at {address}")),
    }
}

/// Works out where the running bridge answers probes.
fn address_of(setup: &Setup) -> Result<SocketAddr, String> {
    let listen = given(&setup.listen);
    if setup.file().is_some() {
        match setup.load(Keys::Skip) {
            Ok(config) => return plain_http_address(&config),
            Err(cause) if listen.is_none() => return Err(cause),
            // A bridge goes on serving after a bad edit of its file.
            Err(_) => {}
        }
    }
    match listen {
        Some(listen) => config::address(&listen),
        None => Ok(config::DEFAULT_LISTEN),
    }
}

fn plain_http_address(config: &Config) -> Result<SocketAddr, String> {
    match config.admin_listen {
        Some(address) => Ok(address),
        None if config.tls.is_none() => Ok(config.listen),
        None => Err("with [tls], set admin_listen too, so that probes need no certificate".to_owned()),
    }
}

const WAIT: Duration = Duration::from_secs(3);
