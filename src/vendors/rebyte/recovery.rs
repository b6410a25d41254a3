//! Finishes a turn whose stream broke, from what Rebyte has stored of it.

use std::time::Duration;

use serde_json::Value;

use super::decoder::{TurnDecoder, early_end};
use super::session::{Session, State};
use crate::model::IncompleteReason;
use crate::tools::VendorCall;
use crate::vendors::common::api::Api;
use crate::vendors::{Fault, Step};

/// Polls the turn once. If it waits for results or has ended, adds what the stream did not bring.
pub(super) async fn recover(api: &Api, decoder: &mut TurnDecoder, steps: &mut Vec<Step>) -> Result<(), Fault> {
    let session = Session::new(api, &decoder.state.session);
    let mut failures = 0;
    loop {
        match poll(&session, decoder).await {
            Ok(Some(StoredTurn { ending, items })) => {
                let ending = ending?;
                for item in &items {
                    if !decoder.finish_item(item, steps) {
                        return Err(Fault::garbled());
                    }
                }
                match ending {
                    Ending::Waits(calls) => decoder.wait_for(calls, steps),
                    Ending::Ended(turn, incomplete) => decoder.complete(&turn["usage"], incomplete, steps),
                }
                return Ok(());
            }
            // Returning tells the idle timer that the vendor is alive.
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

struct StoredTurn {
    ending: Result<Ending, Fault>,
    items: Vec<Value>,
}

enum Ending {
    Waits(Vec<VendorCall>),
    Ended(Value, Option<IncompleteReason>),
}

/// Reads the stored turn, or `None` while it runs. An error means only that this poll failed.
async fn poll(session: &Session<'_>, decoder: &mut TurnDecoder) -> Result<Option<StoredTurn>, Fault> {
    let turn = match decoder.state.turn.as_str() {
        "" => session.fetch("/turns?order=desc&limit=1").await?["data"][0].clone(),
        id => session.fetch(&format!("/turns/{id}")).await?,
    };
    let status = turn["status"].as_str().filter(|_| decoder.follows(&turn["id"]));
    let ending = match status {
        Some("completed") => Ok(Ending::Ended(turn, None)),
        Some("failed" | "cancelled") => early_end(&turn).map(|reason| Ending::Ended(turn, Some(reason))),
        _ => match decoder.calls(&serde_json::from_slice(&session.read().await?).map_err(Fault::unreadable)?) {
            Ok(calls) if calls.is_empty() => return Ok(None),
            calls => calls.map(Ending::Waits),
        },
    };
    let State { turn, delivered, .. } = &decoder.state;
    let items = if ending.is_ok() { session.items(turn, delivered).await? } else { Vec::new() };
    Ok(Some(StoredTurn { ending, items }))
}

const POLL_PAUSE: Duration = Duration::from_millis(500);
const MAX_FAILED_POLLS: u32 = 5;
