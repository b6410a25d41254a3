//! What an operator relies on.

mod bounds;
mod damage;
mod default_store;
mod deleting;
mod durability;
mod erasing;
mod every_route;
mod exporting;
mod failovers;
mod fairness;
mod faults;
mod formats;
mod growth;
mod lifetimes;
mod limits;
mod old_people;
mod old_threads;
mod outage;
mod replicas;
mod room;
mod shutdown;
mod telemetry;
mod tenants;
mod tls;
mod upgrades;

use crate::rig::*;

/// Runs a test on SQLite, in memory and on Redis.
async fn on_each_store(setup: Setup<'_>, test: impl AsyncFn(&Rig)) {
    let redis = has_redis().then(RedisServer::start);
    let urls =
        ["sqlite:own.db".to_owned(), "memory:".to_owned()].into_iter().chain(redis.as_ref().map(RedisServer::url));
    for url in urls {
        println!("store: {url}");
        test(&Rig::with(Setup { top: &format!("{}\nstore.url = '{url}'", setup.top), ..setup }).await).await;
    }
}

fn has_text(rig: &Rig, text: &str) -> bool {
    memchr::memmem::find(&rig.stored_bytes(), text.as_bytes()).is_some()
}

/// A user's message with a text file.
fn with_file(text: &str) -> Value {
    let data = base64::Engine::encode(&base64::prelude::BASE64_STANDARD, text);
    json!({"role": "user", "content": [{"type": "input_file", "filename": "a.txt", "file_data": data}]})
}

async fn create_conversation(client: &Client, text: &str) -> Outcome {
    client.post_to("/v1/conversations", json!({"items": [user(text)]})).await
}
