//! The calls on one session, and what the bridge remembers of it between turns.

use std::fmt;

use bytes::Bytes;
use hyper::Response;
use hyper::body::Incoming;
use serde_json::{Value, json};

use super::input::cancel_event;
use crate::http::read_body;
use crate::json;
use crate::model::Error;
use crate::vendors::common::api::{Api, JSON};
use crate::vendors::common::ids;
use crate::vendors::common::refusal::Refusal;
use crate::vendors::{Delivery, Fault};

/// What the bridge remembers of a session. Each field is empty while it is not known.
///
/// It is stored as words in this order, so that is part of the store's format.
#[derive(Clone, Default)]
pub(super) struct State {
    pub(super) session: String,
    /// The digest of the settings that it was created with.
    pub(super) settings: String,
    /// One Rebyte turn spans all its tool rounds.
    pub(super) turn: String,
    /// The last item of that turn which a client has had.
    pub(super) delivered: String,
}

impl State {
    pub(super) fn parse(state: &str) -> Self {
        let mut words = state.split(' ');
        let mut word = || words.next().unwrap_or_default().to_owned();
        Self { session: word(), settings: word(), turn: word(), delivered: word() }
    }
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {} {} {}", self.session, self.settings, self.turn, self.delivered)
    }
}

pub(super) const SESSIONS: &str = "agents/sessions";

pub(super) struct Session<'a> {
    api: &'a Api,
    path: String,
}

impl<'a> Session<'a> {
    pub(super) fn new(api: &'a Api, id: &str) -> Self {
        Self { api, path: format!("{SESSIONS}/{id}") }
    }

    /// Opens the stream of events. It is live only, so this must return before anything is posted.
    pub(super) async fn subscribe(&self) -> Result<Response<Incoming>, Fault> {
        self.api.get(&format!("{}/events", self.path)).await?.map_err(|refusal| self.fault(&refusal, false))
    }

    /// Posts input events. Returns the turn that the events belong to, where Rebyte says.
    pub(super) async fn post(&self, events: Vec<Value>, are_results: bool) -> Result<Option<String>, Fault> {
        let path = format!("{}/events", self.path);
        let body = json::bytes(&json!({"events": events}));
        let key = ids::random_hex();
        let response =
            post_at_most_once(self.api, &path, body.into(), &key, |refusal| self.fault(refusal, are_results)).await?;
        let body = read_body(response.into_body(), MAX_RECEIPT_BYTES).await.unwrap_or_default();
        let receipt: Value = serde_json::from_slice(&body).unwrap_or_default();
        Ok(ids::path_safe(&receipt["turn_id"]).map(str::to_owned))
    }

    /// Reads the session itself, unparsed, so that the arguments of its calls keep their bytes.
    pub(super) async fn read(&self) -> Result<Bytes, Fault> {
        let response = self.api.get(&self.path).await?.map_err(|refusal| self.fault(&refusal, false))?;
        read_body(response.into_body(), self.api.max_event_bytes).await.map_err(|_| Fault::cut_short())
    }

    /// Reads what is at `rest` below the session.
    pub(super) async fn fetch(&self, rest: &str) -> Result<Value, Fault> {
        self.api.fetch(&format!("{}{rest}", self.path), "sessions").await
    }

    /// Lists the turn's items after the one named, oldest first. Rebyte has not always filtered by turn.
    pub(super) async fn items(&self, turn: &str, after: &str) -> Result<Vec<Value>, Fault> {
        let mut items = Vec::new();
        let mut cursor = after.to_owned();
        for _ in 0..MAX_PAGES {
            let from = if cursor.is_empty() { String::new() } else { format!("&after={cursor}") };
            let page = self.fetch(&format!("/items?order=asc&limit=100&turn_id={turn}{from}")).await?;
            let data = page["data"].as_array().ok_or_else(Fault::garbled)?;
            let is_text = |item: &&Value| item["role"] == "assistant" || item["type"] == "reasoning";
            items.extend(data.iter().filter(|item| item["turn_id"] == turn).filter(is_text).cloned());
            if page["has_more"] != true {
                return Ok(items);
            }
            cursor =
                data.iter().rev().find_map(|item| ids::path_safe(&item["id"])).ok_or_else(Fault::garbled)?.to_owned();
        }
        Err(Fault::garbled())
    }

    /// Cancels and deletes the session. Closing its stream would do neither.
    pub(super) async fn retire(&self) -> Result<(), Error> {
        let cancel = json::bytes(&json!({"events": [cancel_event()]}));
        // Whether anything was running does not matter to the deletion.
        self.api.post(&format!("{}/events", self.path), JSON, cancel).await.ok();
        self.api.delete(&self.path).await
    }

    /// Makes the fault for a refusal. Results are refused once their turn has expired or was cancelled.
    fn fault(&self, refusal: &Refusal, are_results: bool) -> Fault {
        let is_lost = matches!(refusal.status, 403 | 404 | 409 | 410) || (are_results && refusal.status == 400);
        self.api.fault(refusal, "sessions").lost_if(is_lost)
    }
}

/// Posts a body. If the answer is lost, the post is repeated under the same key, which Rebyte carries out only once.
pub(super) async fn post_at_most_once(
    api: &Api,
    path: &str,
    body: Bytes,
    key: &str,
    fault: impl Fn(&Refusal) -> Fault,
) -> Result<Response<Incoming>, Fault> {
    match api.post_keyed(path, body.clone(), key).await.and_then(|reply| reply.map_err(|refusal| fault(&refusal))) {
        Err(lost) if lost.delivery == Delivery::Unknown => {
            api.post_keyed(path, body, key).await.ok().and_then(Result::ok).ok_or(lost)
        }
        reply => reply,
    }
}

const MAX_RECEIPT_BYTES: usize = 64 << 10;
const MAX_PAGES: usize = 100;
