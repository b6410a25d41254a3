//! `health`: asks a running bridge whether it is ready. A `scratch` image has no curl.

use std::time::Duration;

use http_body_util::Full;
use hyper::Request;

use super::{Setup, given, print};
use crate::backend::HttpClient;
use crate::config::{self, Keys};

pub(super) async fn run(setup: &Setup) -> Result<(), String> {
    let address = config::reachable(match (given(&setup.listen), given(&setup.config)) {
        (Some(listen), _) => config::address(&listen)?,
        (None, Some(_)) => setup.load(Keys::Skip)?.listen,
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

const WAIT: Duration = Duration::from_secs(3);
