//! Finishes a turn whose stream broke, from what Rebyte has stored of it.

use std::time::Duration;

use serde_json::Value;

use super::decoder::{Follower, turn_fault};
use super::session::{Session, State};
use crate::tools::VendorCall;
use crate::vendors::common::api::Api;
use crate::vendors::{Fault, Step};

/// Looks at the turn. Once that waits or has ended, adds what the stream did not bring.
pub(super) async fn recover(api: &Api, follower: &mut Follower, steps: &mut Vec<Step>) -> Result<(), Fault> {
    let session = Session::new(api, &follower.state.session);
    let mut failures = 0;
    loop {
        match look(&session, follower).await {
            Ok(Some(Sighting { ending, items })) => {
                let ending = ending?;
                if !items.iter().all(|item| follower.item(item, steps)) {
                    return Err(Fault::garbled());
                }
                match ending {
                    Ending::Waits(calls) => follower.wait_for(calls, steps),
                    Ending::Completed(turn) => follower.complete(&turn["usage"], steps),
                }
                return Ok(());
            }
            // A look that finds the turn running is a sign of life.
            Ok(None) => {
                tokio::time::sleep(POLL_PAUSE).await;
                return Ok(());
            }
            Err(_) if failures < MAX_FAILED_POLLS => failures += 1,
            Err(_) => return Err(Fault::cut_short()),
        }
        tokio::time::sleep(POLL_PAUSE).await;
    }
}

struct Sighting {
    ending: Result<Ending, Fault>,
    items: Vec<Value>,
}

enum Ending {
    Waits(Vec<VendorCall>),
    Completed(Value),
}

/// `None` while the turn runs. An error means only that this look failed.
async fn look(session: &Session<'_>, follower: &mut Follower) -> Result<Option<Sighting>, Fault> {
    let turn = match follower.state.turn.as_str() {
        "" => session.fetch("/turns?order=desc&limit=1").await?["data"][0].clone(),
        id => session.fetch(&format!("/turns/{id}")).await?,
    };
    let status = turn["status"].as_str().filter(|_| follower.follows(&turn["id"]));
    let ending = match status {
        Some("completed") => Ok(Ending::Completed(turn)),
        Some("failed" | "cancelled") => Err(turn_fault(&turn)),
        _ => match follower.calls(&serde_json::from_slice(&session.read().await?).map_err(Fault::unreadable)?) {
            Ok(calls) if calls.is_empty() => return Ok(None),
            calls => calls.map(Ending::Waits),
        },
    };
    let State { turn, delivered, .. } = &follower.state;
    let items = if ending.is_ok() { session.items(turn, delivered).await? } else { Vec::new() };
    Ok(Some(Sighting { ending, items }))
}

const POLL_PAUSE: Duration = Duration::from_millis(500);
const MAX_FAILED_POLLS: u32 = 5;
