//! `health`: asks a running bridge whether it is ready. A `scratch` image has no curl.

use std::net::SocketAddr;
use std::time::Duration;

use http_body_util::Full;
use hyper::Request;

use super::{Setup, given, print};
use crate::config::{self, Config, Keys};
use crate::http::HttpClient;

pub(super) async fn run(setup: &Setup) -> Result<(), String> {
    let address = config::reachable(match (given(&setup.listen), given(&setup.config)) {
        (listen, Some(_)) => match setup.load(Keys::Skip) {
            Ok(config) => probed(&config)?,
            // A bridge goes on serving after a bad edit of its file.
            Err(cause) => config::address(&listen.ok_or(cause)?)?,
        },
        (Some(listen), None) => config::address(&listen)?,
        (None, None) => config::DEFAULT_LISTEN,
    });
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

fn probed(config: &Config) -> Result<SocketAddr, &'static str> {
    let plain = config.admin_listen.or(config.tls.is_none().then_some(config.listen));
    plain.ok_or("with [tls], set admin_listen too, so that probes need no certificate")
}

const WAIT: Duration = Duration::from_secs(3);
