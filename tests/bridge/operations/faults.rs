//! Many conversations, while the bridge and Redis are killed and the vendor misbehaves.
//!
//! `FAULT_TURNS` and `FAULT_SEED` choose the run. The seed fixes the requests and the faults, but not how they interleave.

use std::cell::{Cell, RefCell};
use std::collections::{HashMap, HashSet};
use std::time::Duration;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use crate::rig::*;

const TURNS_EACH: u64 = 10;
const AT_ONCE: usize = 20;
const TURNS_BETWEEN_KILLS: u64 = 45;

struct Storm<'a> {
    rig: RefCell<Rig>,
    redis: RefCell<Option<Deployment>>,
    setup: Setup<'a>,
    dice: RefCell<StdRng>,
    seed: u64,
    replies: Cell<u64>,
    acknowledged: Cell<u64>,
    /// The answers that the vendor was scripted to finish.
    whole_answers: RefCell<HashSet<String>>,
    heard: RefCell<Vec<sandbox::Message>>,
}

#[tokio::test]
async fn on_sqlite_nothing_is_lost_doubled_or_cut() {
    weather(None).await;
}

#[tokio::test]
async fn on_redis_nothing_is_lost_doubled_or_cut() {
    weather_on(Layout::Single).await;
}

#[tokio::test]
async fn on_a_cluster_nothing_is_lost_doubled_or_cut() {
    weather_on(Layout::Cluster).await;
}

#[tokio::test]
async fn behind_a_sentinel_nothing_is_lost_doubled_or_cut() {
    weather_on(Layout::Sentinel).await;
}

async fn weather_on(layout: Layout) {
    if has_redis() {
        weather(Some(Deployment::start(layout))).await;
    }
}

async fn weather(redis: Option<Deployment>) {
    use futures_util::StreamExt;

    let setting = |name, default| std::env::var(name).map_or(default, |value| value.parse().unwrap());
    let turns = setting("FAULT_TURNS", 200);
    let seed = setting("FAULT_SEED", 1);
    let url = redis.as_ref().map_or("sqlite:storm.db".to_owned(), Deployment::url);
    let setup = Setup { backend: "timeouts.idle = '300ms'", env: &[("BRIDGE_STORE", &url)], ..Setup::default() };
    let (replies, acknowledged, whole_answers, heard) = Default::default();
    let rig = Rig::with(setup).await.into();
    let dice = StdRng::seed_from_u64(seed).into();
    let storm = Storm { rig, redis: redis.into(), setup, dice, seed, replies, acknowledged, whole_answers, heard };

    let chats = futures_util::stream::iter(0..turns / TURNS_EACH).map(|chat| storm.converse(chat));
    let chats: Vec<_> = chats.buffer_unordered(AT_ONCE).collect().await;
    storm.client().until("/readyz", 200).await;
    storm.check_the_vendor();
    for chat in chats {
        storm.check_the_store(&chat).await;
    }
    println!("{turns} turns took {} requests and {} kills", storm.replies.get() / 2, turns / TURNS_BETWEEN_KILLS);
}

impl Storm<'_> {
    fn client(&self) -> Client {
        self.rig.borrow().client.clone()
    }

    /// Returns each question with its acknowledged response.
    async fn converse(&self, chat: u64) -> Vec<(String, Outcome)> {
        let mut dice = StdRng::seed_from_u64(self.seed << 32 | chat);
        let mut turns = Vec::<(String, Outcome)>::new();
        for turn in 0..TURNS_EACH {
            let question = format!("<q{chat}.{turn}>");
            let body = match (chat % 4, turns.last()) {
                (0, Some((_, last))) => json!({"previous_response_id": last.id(), "input": question}),
                (1, Some((_, last))) => json!({"conversation": last.conversation(), "input": question}),
                _ => {
                    let past = turns.iter().flat_map(|(question, answer)| [user(question), answer.call().clone()]);
                    json!({"input": past.chain([user(&question)]).collect::<Value>()})
                }
            };
            let front = if chat % 4 == 3 { Front::Chat } else { Front::Responses };
            let body = with(body, json!({"stream": dice.random_bool(0.5), "store": true}));
            let answer = self.insist(front, body, &question).await;
            assert!(
                self.whole_answers.borrow().contains(answer.text()),
                "a cut answer was called complete: {}",
                answer.body
            );
            self.kill_if_due();
            turns.push((question, answer));
        }
        turns
    }

    async fn insist(&self, front: Front, body: Value, question: &str) -> Outcome {
        for attempt in 1..200 {
            // A conversation would take a second try as a second message, so that needs a key.
            let client = self
                .client()
                .through(front)
                .header("idempotency-key", if body["conversation"].is_null() { "" } else { question });
            // A refusal on a continued thread makes the bridge ask a second time.
            (0..2).for_each(|_| self.script_a_reply());
            match client.try_post(body.clone()).await {
                Some(reply) if reply.body["status"] == "completed" => return reply,
                Some(reply) => {
                    let is_missing = reply.body["error"]["code"].as_str().unwrap().ends_with("not_found");
                    assert!(!is_missing, "an acknowledged turn was lost: {}", reply.body);
                }
                None => {}
            }
            tokio::time::sleep(Duration::from_millis(attempt * attempt)).await;
        }
        panic!("{question} was never answered");
    }

    fn script_a_reply(&self) {
        let rig = self.rig.borrow();
        let mut dice = self.dice.borrow_mut();
        self.heard.borrow_mut().extend(rig.vendor.take_messages());
        let start = format!("<a{}", self.replies.replace(self.replies.get() + 1));
        let pause = Beat::Pause(Duration::from_millis(dice.random_range(0..10)));
        match dice.random_range(0..25) {
            0 => rig.script([say(&start), pause, Beat::Cut]),
            1 => rig.script([say(&start), pause, Beat::Stop]),
            2 => rig.script([say(&start), pause, Beat::Fail]),
            3 => rig.script([say(&start), Beat::Pause(Duration::from_millis(600)), Beat::Cut]),
            4 => rig.script_raw([400, 429, 500, 503][dice.random_range(0..4)], "application/json", "{}"),
            _ => {
                rig.script([say(&start), pause, say(">")]);
                self.whole_answers.borrow_mut().insert(start + ">");
            }
        }
    }

    /// Right after an acknowledgement is when a late commit would be lost.
    fn kill_if_due(&self) {
        let count = self.acknowledged.get() + 1;
        self.acknowledged.set(count);
        match self.redis.borrow_mut().as_mut() {
            _ if !count.is_multiple_of(TURNS_BETWEEN_KILLS) => {}
            Some(redis) if (count / TURNS_BETWEEN_KILLS).is_multiple_of(2) => redis.fail(),
            _ => self.rig.borrow_mut().crash_and_restart(self.setup),
        }
    }

    /// Each vendor conversation holds the questions of one chat, from the first on, once each and in order.
    fn check_the_vendor(&self) {
        let mut conversations = HashMap::<String, String>::new();
        for message in self.heard.take().into_iter().chain(self.rig.borrow().vendor.take_messages()) {
            message.conversation.into_iter().for_each(|id| *conversations.entry(id).or_default() += &message.heard);
        }
        for text in conversations.values() {
            let held: Vec<_> = text.split("<q").skip(1).map(|rest| rest.split_once('>').unwrap().0).collect();
            let chat = held[0].split_once('.').unwrap().0;
            assert_eq!(held, (0..held.len()).map(|turn| format!("{chat}.{turn}")).collect::<Vec<_>>(), "in:\n{text}");
        }
    }

    async fn check_the_store(&self, chat: &[(String, Outcome)]) {
        let mut said = Vec::new();
        for (question, answer) in chat {
            said.push(question.as_str());
            let path = format!("/v1/responses/{}", answer.id().as_str().unwrap());
            let stored = self.client().get(&path).await.completed();
            assert_eq!(stored.text(), answer.text(), "an acknowledged turn was lost");
            if answer.body["object"] == "response" {
                assert_eq!(stored.body, answer.body);
            }
            assert_eq!(self.client().get(&format!("{path}/input_items?order=asc")).await.listed(), said);
            said.push(answer.text());
        }
    }
}
