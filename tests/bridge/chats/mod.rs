//! A real chat stays one vendor conversation, however its application rewrites the history.

mod evidence;
mod habits;
mod instructions;
mod isolation;
mod long;
mod reasons;
mod stop_button;

use crate::rig::*;

/// A rig on each kind of store, with these settings for its model.
async fn on_each_store(model: &str, test: impl AsyncFn(&mut Rig)) {
    let redis = has_redis().then(RedisServer::start);
    let urls = ["memory:".to_owned(), "sqlite:bridge.db".to_owned()];
    for url in urls.into_iter().chain(redis.as_ref().map(RedisServer::url)) {
        println!("store: {url}");
        test(&mut Rig::with(Setup { model, env: &[("BRIDGE_STORE", &url)], ..Setup::default() }).await).await;
    }
}

/// The items of a reply as an application keeps them: without any id but a call's.
fn kept(reply: &Outcome) -> Vec<Value> {
    let keep = |item: &Value| match item["type"].as_str().unwrap() {
        "message" => assistant(item["content"][0]["text"].as_str().unwrap()),
        _ => {
            json!({"type": "function_call", "call_id": item["call_id"], "name": item["name"], "arguments": item["arguments"]})
        }
    };
    reply.output().iter().map(keep).collect()
}

/// A system prompt of 30 lines, with the time in its middle.
fn dated_prompt(minute: usize) -> String {
    let mut lines: Vec<String> =
        (1..30).map(|rule| format!("Rule {rule}: serve the customers of the tea shop.")).collect();
    lines.insert(15, format!("The time is 9:{minute:02}."));
    lines.join("\n")
}

const TOLERANT: &str = "history = 'tolerant'";
