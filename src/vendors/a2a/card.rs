//! Finds an agent's card, and reads from it where and how to talk to the agent.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use serde_json::Value;
use tokio::time::Instant;

use super::agent::{Agent, Version};
use crate::model::{Error, ErrorKind};
use crate::sync::lock;
use crate::vendors::Fault;
use crate::vendors::common::api::{self, Api};

pub(super) struct Discovery {
    pub(super) api: Api,
    latest: Mutex<Option<(Instant, Arc<Agent>)>>,
}

/// One way to reach the agent, as its card says.
struct Interface<'a> {
    url: &'a str,
    version: Version,
    tenant: Option<&'a str>,
}

impl Discovery {
    pub(super) fn new(api: Api) -> Self {
        Self { api, latest: Mutex::default() }
    }

    pub(super) async fn agent(&self) -> Result<Arc<Agent>, Fault> {
        let latest = lock(&self.latest).clone();
        if let Some((_, agent)) = latest.filter(|(read_at, _)| read_at.elapsed() < CARD_LIFE) {
            return Ok(agent);
        }
        let agent = Arc::new(self.discover().await.map_err(Fault::before_message)?);
        *lock(&self.latest) = Some((Instant::now(), agent.clone()));
        Ok(agent)
    }

    /// Has the card read again, since the agent may have moved or been upgraded.
    pub(super) fn forget(&self) {
        *lock(&self.latest) = None;
    }

    /// Looks below the agent's URL, where a host of many agents has each card, and then at the root.
    async fn discover(&self) -> Result<Agent, Fault> {
        let own_url = self.api.base_url().trim_end_matches('/');
        let root = own_url.splitn(4, '/').take(3).collect::<Vec<_>>().join("/");
        let places = if root == own_url { vec![own_url] } else { vec![own_url, &root] };
        for place in places {
            for name in CARD_NAMES {
                if let Some(card) = self.fetch(&format!("{place}/.well-known/{name}")).await? {
                    return self.read(&card, place == own_url);
                }
            }
        }
        let setting = self.api.url_setting();
        Err(wrong_url(format!("there is no agent card at /.well-known/agent-card.json; check {setting}")))
    }

    async fn fetch(&self, url: &str) -> Result<Option<Value>, Fault> {
        let Some(api) = self.api.at_same_origin(url) else { return Ok(None) };
        match api.get("").await? {
            Ok(response) => api::read_json(response).await.map(Some).map_err(|mut fault| {
                fault.error.message = format!("cannot read the agent's card: {}", fault.error.message);
                fault
            }),
            Err(refusal) if matches!(refusal.status, 404 | 405) => Ok(None),
            Err(refusal) => Err(api.fault(&refusal, api.url_setting())),
        }
    }

    /// `is_own` is false for a card at the root, which may be another agent's.
    fn read(&self, card: &Value, is_own: bool) -> Result<Agent, Fault> {
        let interfaces = interfaces(card);
        let own_url = self.api.base_url().trim_end_matches('/');
        let named = interfaces.iter().find(|interface| interface.url.trim_end_matches('/') == own_url);
        let Some(interface) = named.or(interfaces.first()) else {
            let setting = self.api.url_setting();
            return Err(wrong_url(format!(
                "the agent's card offers neither A2A 1.0 nor 0.3 over JSON-RPC; check {setting}"
            )));
        };
        let is_trusted = is_own || named.is_some();
        // Behind a proxy a card often names the server's own address. Any other origin would also get the key.
        let api = self.api.at_same_origin(interface.url).filter(|_| is_trusted).unwrap_or_else(|| self.api.clone());
        Ok(Agent {
            api,
            version: interface.version,
            tenant: interface.tenant.filter(|_| is_trusted).map(str::to_owned),
            streams: card["capabilities"]["streaming"] == true,
        })
    }
}

/// Lists the interfaces that the bridge speaks, in the card's order.
fn interfaces(card: &Value) -> Vec<Interface<'_>> {
    let list = |name: &str| card[name].as_array().into_iter().flatten();
    let of_1_0 = list("supportedInterfaces").map(|entry| (entry, &entry["protocolBinding"], &entry["protocolVersion"]));
    let main_of_0_3 = (card, &card["preferredTransport"], &card["protocolVersion"]);
    let more_of_0_3 = list("additionalInterfaces").map(|entry| (entry, &entry["transport"], &card["protocolVersion"]));
    let mut interfaces = Vec::new();
    for (entry, binding, version) in of_1_0.chain([main_of_0_3]).chain(more_of_0_3) {
        let is_json_rpc = binding.as_str().is_none_or(|binding| binding.eq_ignore_ascii_case("JSONRPC"));
        let version = match version.as_str().unwrap_or("0.3").split('.').next() {
            Some("0") => Version::V0_3,
            Some("1") => Version::V1_0,
            _ => continue,
        };
        if let Some(url) = entry["url"].as_str().filter(|_| is_json_rpc) {
            let tenant = entry["tenant"].as_str().filter(|tenant| !tenant.is_empty());
            interfaces.push(Interface { url, version, tenant });
        }
    }
    interfaces
}

fn wrong_url(message: String) -> Fault {
    Fault::refused(Error::vendor(ErrorKind::VendorUrlWrong, message))
}

/// The second is the name from before 0.3.
const CARD_NAMES: [&str; 2] = ["agent-card.json", "agent.json"];
const CARD_LIFE: Duration = Duration::from_mins(5);
