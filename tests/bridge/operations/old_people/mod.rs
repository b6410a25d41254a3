//! A store of format 2 with two end users' data: approvals, contacts, uploads, held results and a conversation.
//!
//! `people.db` and `people.rdb` were written by `record.rs`, with the release of format 2. They are never changed.

mod record;
mod servers;

use std::fs;
use std::path::PathBuf;

use self::servers::{Forwarders, Tables, restore_vendor};
use super::formats::{self, Place};
use crate::rig::*;

/// Each fixture, and the name that its store's file must have.
const FILES: [(&str, &str); 2] = [("people.db", "bridge.db"), ("people.rdb", "dump.rdb")];

/// A bridge on a copy of one fixture.
struct Case {
    rig: Rig,
    shop: McpServer,
    /// What the release answered, and what its vendor held.
    then: Value,
    place: Place,
    path: PathBuf,
    /// How long the bridge took to be ready.
    start_millis: u64,
}

/// Each moment gets a fresh copy, so that it is the first start that is killed.
#[tokio::test]
async fn they_open_whole_also_after_the_first_start_is_killed_at_any_moment() {
    let forwarders = Forwarders::start().await;
    for files in available_files() {
        let undisturbed = Case::open(&forwarders, files, None).await;
        undisturbed.check_everything().await;
        // The moments are spread over a start on this machine, and a little beyond.
        for step in 0..20 {
            let moment = undisturbed.start_millis * step / 16;
            Case::open(&forwarders, files, Some(moment)).await.check_everything().await;
        }
    }
}

#[tokio::test]
async fn erasing_one_person_removes_their_words_and_their_contact_and_leaves_the_others() {
    let forwarders = Forwarders::start().await;
    for files in available_files() {
        let case = Case::open(&forwarders, files, None).await;
        let Case { rig, then, .. } = &case;
        assert!(case.store_has("ANN-") && case.store_has("BOB-"));
        assert_eq!(rig.client.delete("/v1/end_users/ann").await.body["deleted"], true);

        for path in then["replies"]["ann"].as_object().unwrap().keys() {
            assert_eq!(rig.client.get(path).await.status, 404, "{path}");
        }
        assert!(!case.store_has("ANN-") && case.store_has("BOB-"));
        rig.post(then["requests"]["replay_open_approval"].clone()).await.refused(400, "approval_not_open");
        assert!(case.shop.calls().is_empty());
        eventually(|| case.contact_of("ann").is_none()).await;
        // The bridge remembers an upload for a year.
        if case.age_in_days() < 360 {
            eventually(|| rig.vendor.uploads().is_empty()).await;
        }

        case.check_replies("bob").await;
        case.check_replies("nobody").await;
        case.check_conversation().await;
        rig.turn(then["requests"]["held_result"].clone(), [say("Both done.")]).await;
        assert!(!rig.context().contains("ANN-HELD"), "{}", rig.context());
    }
}

fn available_files() -> impl Iterator<Item = (&'static str, &'static str)> {
    FILES.into_iter().filter(|(_, file)| *file != "dump.rdb" || has_redis())
}

fn fixture(name: &str) -> PathBuf {
    formats::fixtures().join("format-2").join(name)
}

impl Case {
    async fn open(forwarders: &Forwarders, (name, file): (&str, &str), kill_after: Option<u64>) -> Self {
        println!("{name}, killed after {kill_after:?} ms");
        let all: Value = serde_json::from_slice(&fs::read(fixture("people.json")).unwrap()).unwrap();
        let then = all[name].clone();
        let (url, place, path) = formats::place(file, Some(&fixture(name)));
        let (vendor, shop) = forwarders.start_servers().await;
        restore_vendor(&vendor, &then["vendor"]).await;
        let tables = Tables::new();
        let env = [("BRIDGE_STORE", url.as_str())];
        if let Some(millis) = kill_after {
            let home = tempfile::tempdir().unwrap();
            formats::start_and_kill(&tables.setup(&env).write(&home, &vendor), &url, millis).await;
        }
        let started = std::time::Instant::now();
        let rig = Rig::around(vendor, tables.setup(&env));
        rig.client.until("/readyz", 200).await;
        Self { rig, shop, then, place, path, start_millis: started.elapsed().as_millis() as u64 }
    }

    async fn check_everything(&self) {
        for person in ["ann", "bob", "nobody"] {
            self.check_replies(person).await;
        }
        self.check_approvals().await;
        self.check_held_result().await;
        self.check_conversation().await;
        self.check_files().await;
        self.check_idempotency_key().await;
        assert_eq!(self.rig.vendor.requests().iter().filter(|request| *request == "POST contacts").count(), 0);
    }

    async fn check_replies(&self, person: &str) {
        for (path, reply) in self.then["replies"][person].as_object().unwrap() {
            let now = self.rig.client.get(path).await.body;
            // A later release may add fields.
            assert_eq!(now, with(now.clone(), reply.clone()), "{path}");
        }
    }

    async fn check_approvals(&self) {
        let Self { rig, shop, then, .. } = self;
        let requests = &then["requests"];
        rig.post(requests["spent_approval"].clone()).await.refused(400, "approval_not_open");
        assert!(shop.calls().is_empty());

        rig.turn(requests["open_approval"].clone(), [say("Refunded.")]).await;
        assert_has(&rig.last().heard, "ANN-OPEN is refunded");
        assert_eq!(Some(rig.sent()["sender"].take()), self.contact_of("ann"));
        for again in ["open_approval", "replay_open_approval"] {
            rig.post(requests[again].clone()).await.refused(400, "approval_not_open");
        }
        assert_eq!(shop.calls(), ["ANN-OPEN"]);
    }

    async fn check_held_result(&self) {
        let calls = self.shop.calls();
        self.rig.turn(self.then["requests"]["held_result"].clone(), [say("Both done.")]).await;
        self.rig.assert_heard_once(&["ANN-HELD has shipped", "sunny"]);
        assert_eq!(self.shop.calls(), calls);
    }

    async fn check_conversation(&self) {
        let Self { rig, then, .. } = self;
        let next = rig.turn(then["requests"]["conversation"].clone(), [say("Still here.")]).await;
        assert_eq!((next.thread(), &json!(rig.last().conversation)), ("continued", &then["vendor"]["bobs_thread"]));
        rig.assert_heard_once(&["BOB-PENDING", "BOB-LAST"]);
        assert_eq!(Some(rig.sent()["sender"].take()), self.contact_of("bob"));
    }

    /// A rebuild sends the attachment again, so its bytes must have come from the store.
    async fn check_files(&self) {
        let Self { rig, then, .. } = self;
        for (request, content) in [("attachment", "ANN-RECEIPT"), ("file", "A price list.")] {
            rig.script([say("I see it.")]);
            let detached = rig.client.header("x-bridge-thread", "detached");
            detached.post(then["requests"][request].clone()).await.completed();
            let sent = rig.sent()["attachments"][0]["id"].take();
            let upload = rig.vendor.uploads().into_iter().find(|upload| upload.id == sent).unwrap();
            assert_eq!(upload.bytes, content.as_bytes());
        }
    }

    /// A key answers for a day. After that, its row must not keep the request from running.
    async fn check_idempotency_key(&self) {
        let Self { rig, then, .. } = self;
        let keyed = rig.client.header("idempotency-key", "bobs-key");
        let age_before = self.age_in_days();
        let repeat = keyed.post(then["requests"]["keyed"].clone()).await.completed();
        if age_before == self.age_in_days() {
            assert_eq!(*repeat.id() == then["keyed_response"], age_before == 0);
        }
    }

    fn age_in_days(&self) -> u64 {
        let now = std::time::UNIX_EPOCH.elapsed().unwrap().as_secs();
        now.saturating_sub(self.then["keyed_at"].as_u64().unwrap()) / (24 * 3600)
    }

    fn contact_of(&self, person: &str) -> Option<Value> {
        let mut contacts = self.rig.vendor.contacts().into_iter();
        contacts.find(|contact| contact.source_id == format!("default:{person}")).map(|contact| json!(contact.id))
    }

    /// Searches SQLite's files, or a new snapshot of Redis.
    fn store_has(&self, words: &str) -> bool {
        if let Place::Redis(redis) = &self.place {
            ask::<()>(redis, "CONFIG SET rdbcompression no");
            ask::<()>(redis, "SAVE");
        }
        let files = [self.path.clone(), self.path.with_extension("db-wal")];
        files.iter().any(|file| String::from_utf8_lossy(&fs::read(file).unwrap_or_default()).contains(words))
    }
}
