//! Several people use the bridge at random, and one is erased at a random moment. Each word of theirs has their name.

use std::sync::Arc;

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use tokio::sync::Notify;
use tokio::task::JoinHandle;

use super::*;
use crate::files::upload_with;
use crate::operations::exporting::text_in;

const NAMES: [&str; 3] = ["Annabel", "Bartholomew", "Cordelia"];

#[derive(Default)]
struct Person {
    name: &'static str,
    /// The words that the store has acknowledged in clear.
    stored: Vec<String>,
    /// The routes of what is theirs.
    paths: Vec<String>,
    responses: Vec<Value>,
    conversations: Vec<String>,
    running: Vec<(JoinHandle<Outcome>, Arc<Notify>)>,
}

struct Traffic<'a> {
    rig: &'a Rig,
    replicas: [&'a Client; 2],
    random: StdRng,
    words: usize,
}

#[tokio::test]
async fn on_sqlite_no_trace_is_left_and_everybody_else_is_whole() {
    for seed in 0..8 {
        check(seed, "", Rig::stored_bytes).await;
    }
}

#[tokio::test]
async fn on_redis_no_trace_is_left_and_everybody_else_is_whole() {
    for seed in (8..11).filter(|_| has_redis()) {
        let server = RedisServer::start();
        let values = |_: &Rig| {
            let mut connection = redis::Client::open(server.url()).unwrap().get_connection().unwrap();
            let keys: Vec<Vec<u8>> = redis::cmd("KEYS").arg("*").query(&mut connection).unwrap();
            let values: Vec<Option<Vec<u8>>> = redis::cmd("MGET").arg(&keys).query(&mut connection).unwrap();
            keys.into_iter().chain(values.into_iter().flatten()).flatten().collect()
        };
        check(seed, &format!("store.url = '{}'", server.url()), values).await;
    }
}

async fn check(seed: u64, store: &str, stored_bytes: impl Fn(&Rig) -> Vec<u8>) {
    println!("seed {seed}");
    let server = McpServer::start().await;
    let setup =
        Setup { top: &format!("{store}\n[inspector]"), kinds: true, tail: &server.table("shop"), ..Setup::default() };
    let rig = Rig::with(setup).await;
    let (other_process, other) = rig.replica(setup);
    let mut traffic =
        Traffic { rig: &rig, replicas: [&rig.client, &other], random: StdRng::seed_from_u64(seed), words: 0 };
    let mut people = NAMES.map(|name| Person { name, ..Person::default() });
    for _ in 0..traffic.random.random_range(20..70) {
        let person = &mut people[traffic.random.random_range(0..NAMES.len())];
        traffic.act(person).await;
    }

    let [erased, others @ ..] = &mut people;
    let path = format!("/v1/end_users/{}", erased.name);
    erased.assert_is_whole(&rig.client).await;
    let mut named = remaining_in(&rig.client.delete(&path).await.body);
    for (turn, release) in erased.running.drain(..) {
        release.notify_one();
        turn.await.unwrap().error();
    }
    for person in others {
        for (turn, release) in person.running.drain(..) {
            release.notify_one();
            person.paths.push(turn.await.unwrap().completed().path(""));
        }
        person.assert_is_whole(&other).await;
    }

    let stored = stored_bytes(&rig);
    if let Some(at) = memchr::memmem::find(&stored, erased.name.as_bytes()) {
        panic!(
            "the store has a trace: {}",
            stored[at.saturating_sub(200)..].iter().take(400).copied().collect::<Vec<_>>().escape_ascii()
        );
    }
    assert!(memchr::memmem::find(&stored, NAMES[1].as_bytes()).is_some(), "the check can see content");
    assert_eq!(other.get(&path).await.body["data"], json!([]));
    for path in &erased.paths {
        other.get(path).await.refused(404, "not_found");
    }
    // This turn has the other replica catch up at once.
    other.post(json!({"user": "Dorothy", "input": "x"})).await.completed();
    for replica in traffic.replicas {
        assert_eq!(replica.get(&format!("/inspect/turns?search={}", erased.name)).await.body["turns"], json!([]));
    }

    let uploads = || rig.vendor.uploads().into_iter().map(|upload| String::from_utf8(upload.bytes).unwrap());
    until_none("uploads remain", || uploads().filter(|text| text.contains(erased.name)).collect()).await;
    let heard = |kind: &str| -> BTreeSet<String> {
        let messages = rig.vendor.messages().into_iter().filter(|message| message.kind == kind);
        messages
            .filter(|message| message.heard.contains(erased.name))
            .filter_map(|message| message.conversation)
            .collect()
    };
    let is_deleted =
        |id: &String| rig.vendor.requests().iter().any(|line| line.starts_with("DELETE") && line.contains(id));
    until_none("sessions remain", || heard("rebyte").into_iter().filter(|id| !is_deleted(id)).collect()).await;
    // A conversation whose id came only after the erasure is named in the log alone.
    let warnings = || [rig.process.log(), other_process.log()].join("\n");
    let is_logged =
        |id: &String| warnings().lines().any(|line| line.contains("remains at the vendor") && line.contains(id));
    until_none("conversations are not named", || heard("maiagent").into_iter().filter(|id| !is_logged(id)).collect())
        .await;
    named.retain(|id| !heard("maiagent").contains(id));
    assert_eq!(named, BTreeSet::new(), "these are somebody else's");
    assert!(!warnings().contains(erased.name));
}

/// The limit only keeps a broken test from hanging.
async fn until_none(what: &str, left: impl Fn() -> Vec<String>) {
    for _ in 0..3000 {
        if left().is_empty() {
            return;
        }
        tokio::time::sleep(std::time::Duration::from_millis(5)).await;
    }
    panic!("{what}: {:?}", left());
}

impl Person {
    async fn assert_is_whole(&self, client: &Client) {
        let export = text_in(&client.get(&format!("/v1/end_users/{}", self.name)).await.body);
        self.stored.iter().for_each(|word| assert!(export.contains(word), "{word} is missing"));
        assert!(NAMES.iter().all(|name| *name == self.name || !export.contains(name)));
        for path in &self.paths {
            assert_eq!(client.get(path).await.status, 200, "{path}");
        }
    }

    fn add_response(&mut self, response: &Outcome, word: String) {
        self.stored.push(word);
        self.paths.push(response.path(""));
        self.responses.push(response.id().clone());
    }
}

impl Traffic<'_> {
    async fn act(&mut self, person: &mut Person) {
        self.words += 1;
        let word = format!("{}-{}.", person.name, self.words);
        let mut client = (*self.replicas.choose(&mut self.random).unwrap()).clone();
        if self.random.random_ratio(1, 4) {
            client = client.header("idempotency-key", &self.words.to_string());
        }
        let field = *["user", "safety_identifier"].choose(&mut self.random).unwrap();
        let model = *["mai", "mai", "rebyte", "chat", "responses"].choose(&mut self.random).unwrap();
        let mut input = vec![user(&word)];
        input.extend(self.random.random_ratio(1, 4).then(|| with_file(&word)));
        let body =
            json!({field: person.name, "model": model, "input": input, "instructions": word, "metadata": {"k": word}});
        let way = self.random.random_range(0..10);
        println!("{word} goes to {model} in way {way}");
        match way {
            0..3 => self.answered_turn(person, &client, body, word).await,
            3..5 => self.conversation_turn(person, &client, body, word).await,
            5..7 => self.unfinished_turn(person, &client, body, word).await,
            _ => self.other_request(person, &client, body, word).await,
        }
    }

    async fn answered_turn(&mut self, person: &mut Person, client: &Client, mut body: Value, word: String) {
        if let Some(parent) = person.responses.choose(&mut self.random).filter(|_| self.random.random()) {
            body["previous_response_id"] = parent.clone();
            if self.random.random() {
                body = with(body, json!({"user": null, "safety_identifier": null}));
            }
        }
        match self.random.random_range(0..4) {
            0 => body = with(body, json!({"background": true, "stream": true})),
            1 => {
                body["tools"] = json!([{"type": "mcp", "server_label": "shop", "require_approval": "never"}]);
                self.rig.script([call("get_order", json!({"order_id": word}))]);
            }
            _ => {}
        }
        self.rig.script([think(&word), say(&word)]);
        person.add_response(&client.post(body).await.completed(), word);
    }

    async fn conversation_turn(&mut self, person: &mut Person, client: &Client, body: Value, word: String) {
        if person.conversations.is_empty() || self.random.random() {
            // One that is created with no `user` is known to be theirs only once their turn names it.
            let user = self.random.random_ratio(1, 3).then_some(person.name);
            let created = client.post_to("/v1/conversations", json!({"metadata": {"k": word}, "user": user})).await;
            person.paths.push(created.path(""));
            person.conversations.push(created.id().as_str().unwrap().to_owned());
            if user.is_some() {
                return person.stored.push(word);
            }
        }
        let id = person.conversations.last().unwrap().clone();
        let added = format!("{word}added");
        client.post_to(&format!("/v1/conversations/{id}/items"), json!({"items": [user(&added)]})).await;
        person.stored.push(added);
        let body = with(body, json!({"conversation": id}));
        if self.random.random() {
            self.rig.script([say(&word)]);
            person.add_response(&client.post(body).await.completed(), word);
        } else {
            self.rig.script([say(&word), Beat::Fail]);
            // Without a stream, a failure of MaiAgent never tells the conversation's id.
            client.post(with(body, json!({"stream": true}))).await.error();
        }
    }

    /// A turn that fails in the background, that its client stops, or that is still running at the erasure.
    async fn unfinished_turn(&mut self, person: &mut Person, client: &Client, body: Value, word: String) {
        let earlier = self.rig.vendor.messages().len();
        match self.random.random_range(0..4) {
            0 => {
                self.rig.script([say(&word), Beat::Fail]);
                let job = client.post(with(body, json!({"background": true, "stream": true}))).await;
                person.paths.push(job.path(""));
            }
            1 => {
                self.rig.script([say(&word), stall()]);
                self.replicas[0]
                    .begin(with(body, json!({"stream": true})))
                    .await
                    .read_until("output_text.delta", 1)
                    .await;
            }
            way => {
                let (wait, release) = gate();
                self.rig.script((way == 2).then(|| say(&word)).into_iter().chain([wait, say(&word)]));
                person.running.push((client.spawn(body), release));
                self.rig.vendor_has(earlier + 1).await;
            }
        }
    }

    async fn other_request(&mut self, person: &mut Person, client: &Client, body: Value, word: String) {
        let way = self.random.random_range(0..5);
        if way == 0 {
            let file =
                upload_with(client, "a.txt", word.as_bytes(), &[("purpose", "user_data"), ("user", person.name)]).await;
            person.paths.push(file.path(""));
            return person.stored.push(word);
        }
        self.rig.script([say(&format!("{word} END"))]);
        let chat = json!({"model": body["model"], "user": person.name, "messages": [user(&word)]});
        let reply = match way {
            1 => client.post(with(body, json!({"store": false}))).await,
            2 => client.post_to("/v1/responses/compact", body).await,
            3 => client.chat(with(chat, json!({"stop": "END"}))).await,
            _ => client.header("x-bridge-chat", "one").chat(with(chat, json!({"store": true}))).await,
        };
        assert_eq!(reply.status, 200, "{}", reply.body);
    }
}
