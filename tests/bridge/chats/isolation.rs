//! Nobody gets another person's thread.
//!
//! Each round has a few people who ask stock questions and get stock answers. Each has a secret that only their vendor
//! conversation should hear, and that their later requests no longer show.

use std::collections::HashMap;

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use super::{TOLERANT, kept, on_each_store};
use crate::rig::*;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Identity {
    Anonymous,
    OneUserForAll,
    OwnUser,
    OwnChat,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum SecretPlace {
    FirstQuestion,
    AddedContext,
    Prompt,
    DroppedRound,
}

#[derive(Debug)]
struct Person {
    secret: String,
    identity: Identity,
    secret_place: SecretPlace,
    /// How many of the latest messages the application sends.
    window: usize,
    /// The items that the application has kept of each turn.
    history: Vec<Vec<Value>>,
}

struct Round<'a> {
    rig: &'a Rig,
    client: Client,
    random: StdRng,
    /// It is part of every stock text, so that one round's endings do not use up the next round's.
    name: String,
    /// A tool round with an id of the bridge, which the application puts after everyone's first question, or nothing.
    example: Vec<Value>,
    /// All that each vendor conversation has heard.
    heard: HashMap<String, String>,
    /// The turns that continued a thread with a secret that their request did not show.
    kept_secrets: usize,
}

#[tokio::test]
async fn people_with_the_same_replies_never_hear_each_others_secrets() {
    let next_seed = std::cell::Cell::new(0);
    on_each_store(TOLERANT, async |rig| {
        let mut kept_secrets = 0;
        for _ in 0..60 {
            kept_secrets += Round::run(rig, next_seed.replace(next_seed.get() + 1)).await;
        }
        assert!(kept_secrets > 25, "only {kept_secrets} turns put the rules to the test");
    })
    .await;
}

impl<'a> Round<'a> {
    async fn run(rig: &'a Rig, seed: u64) -> usize {
        let mut random = StdRng::seed_from_u64(seed);
        let client = rig.client.through(*FRONTS.choose(&mut random).unwrap());
        let name = format!("round {seed}");
        let mut round = Self { rig, client, random, name, example: Vec::new(), heard: HashMap::new(), kept_secrets: 0 };
        if round.random.random_bool(0.2) {
            let call =
                kept(&rig.turn(json!({"input": "Example", "tools": [get_order()]}), [order_call()]).await).remove(0);
            round.example = vec![call.clone(), output(&call, "shipped")];
        }

        let mut people = round.people();
        for _ in 0..20 {
            let person = &mut people[round.random.random_range(0..4)];
            round.act(person).await;
        }
        round.kept_secrets
    }

    /// Makes the users of one application, who mostly share its ways.
    fn people(&mut self) -> Vec<Person> {
        use {Identity::*, SecretPlace::*};
        let identities = [Anonymous, Anonymous, OneUserForAll, OneUserForAll, OwnUser, OwnChat];
        let usual_identity = *identities.choose(&mut self.random).unwrap();
        let secret_place = *[FirstQuestion, AddedContext, Prompt, DroppedRound].choose(&mut self.random).unwrap();
        let window = if self.example.is_empty() { *[2, 3, 4, 100].choose(&mut self.random).unwrap() } else { 100 };
        let person = |number| Person {
            secret: format!("secret-{number}"),
            identity: if self.random.random_bool(0.9) {
                usual_identity
            } else {
                *identities.choose(&mut self.random).unwrap()
            },
            secret_place,
            window,
            history: Vec::new(),
        };
        (0..4).map(person).collect()
    }

    async fn act(&mut self, person: &mut Person) {
        let answer = format!("Answer {} of {}", self.random.random_range(0..2), self.name);
        let is_first = person.history.is_empty();
        let is_regenerate = !is_first && self.random.random_bool(0.15);
        if is_regenerate {
            person.history.pop();
        }
        let mut turn = vec![user("Go on.")];
        match person.secret_place {
            SecretPlace::FirstQuestion if person.history.is_empty() => turn[0] = user(&person.secret),
            SecretPlace::AddedContext if self.random.random_bool(0.6) => {
                turn[0] = user(&format!("{}\nGo on.", person.secret))
            }
            _ => {}
        }
        let question = if person.secret_place == SecretPlace::FirstQuestion { turn[0].clone() } else { user("Go on.") };

        let example = if person.history.is_empty() { self.example.clone() } else { Vec::new() };
        turn.extend(example.clone());

        // An application may write a reply itself. Under one name for all, nothing could tell that from the model's.
        let may_write_reply = match person.identity {
            Identity::Anonymous => is_first,
            Identity::OneUserForAll => false,
            Identity::OwnUser | Identity::OwnChat => true,
        };
        if !(may_write_reply && self.random.random_bool(0.3)) {
            if person.secret_place == SecretPlace::DroppedRound && self.random.random_bool(0.6) {
                let call = kept(&self.send(person, &turn, vec![order_call()]).await).remove(0);
                turn.extend([call.clone(), output(&call, &person.secret)]);
            }
            // The application keeps the text of a stream that fails.
            let failure = self.random.random_bool(0.2).then_some(Beat::Fail);
            self.send(person, &turn, [say(&answer)].into_iter().chain(failure).collect()).await;
        }
        person.history.push([vec![question], example, vec![assistant(&answer)]].concat());
    }

    async fn send(&mut self, person: &Person, turn: &[Value], beats: Vec<Beat>) -> Outcome {
        let has_note = person.secret_place == SecretPlace::Prompt && self.random.random_bool(0.5);
        let note = if has_note { &person.secret } else { "" };
        let prompt = system(&format!("You serve the customers of a tea shop in {}.\n{note}", self.name));
        let history = person.history.concat();
        let window = &history[history.len().saturating_sub(person.window - 1)..];
        let own_name = format!("{} of {}", person.secret.replace("secret", "person"), self.name);
        let end_user = match person.identity {
            Identity::Anonymous => None,
            Identity::OneUserForAll | Identity::OwnChat => Some(&self.name),
            Identity::OwnUser => Some(&own_name),
        };
        let input = [&[prompt], window, turn].concat();
        let body = json!({"input": input, "user": end_user, "tools": [get_order()], "stream": true, "store": false});
        let chat = if person.identity == Identity::OwnChat { &own_name } else { "" };

        self.rig.script(beats);
        let reply = self.client.header("x-bridge-chat", chat).post(body.clone()).await;
        let message = self.rig.vendor.take_messages().pop().unwrap();
        let heard = self.heard.entry(message.conversation.unwrap()).or_default();
        heard.push_str(&message.heard);
        let own_secrets = heard.matches(&person.secret).count();
        assert_eq!(heard.matches("secret-").count(), own_secrets, "{}: {person:?} reached:\n{heard}", self.name);
        self.kept_secrets += usize::from(own_secrets > 0 && !body.to_string().contains(&person.secret));
        reply
    }
}

#[tokio::test]
async fn an_ending_that_two_threads_have_had_proves_nothing_after_one_has_moved_on_or_gone() {
    on_each_store(TOLERANT, async |rig| {
        for fate in ["moved on", "deleted"] {
            let ask = async |input: Value, answer: &str| {
                rig.turn(json!({"input": input, "user": "all"}), [say(answer)]).await
            };
            let ann = ask(json!([user("Ann's context. Hi")]), fate).await;
            if fate == "deleted" {
                assert_eq!(rig.client.delete(&ann.path("")).await.status, 200);
            } else {
                assert_eq!(ask(json!([assistant(fate), user("More")]), "More").await.thread(), "continued");
            }
            ask(json!([user("Bob's context. Hi")]), fate).await;
            assert_eq!(ask(json!([user("Hi"), assistant(fate), user("Who am I?")]), "?").await.thread(), "rebuilt");
        }
    })
    .await;
}

#[tokio::test]
async fn a_call_id_that_everyone_has_proves_nothing_with_the_reply_after_it() {
    let rig = Rig::with(Setup { model: TOLERANT, ..Setup::default() }).await;
    let call = kept(&rig.turn(json!({"input": "Example", "tools": [get_order()]}), [order_call()]).await).remove(0);
    let result = output(&call, "shipped");
    rig.turn(json!({"input": [user("Ann's context. Hi"), call, result]}), [say("Hello")]).await;
    rig.turn(json!({"input": [user("Hi"), call, result, assistant("Hello"), user("Who am I?")]}), []).await;
    assert!(!rig.context().contains("Ann's"), "{}", rig.context());
}

#[tokio::test]
async fn a_thread_that_heard_a_longer_question_is_not_found_by_the_same_history_alone() {
    let rig = Rig::with(Setup { model: TOLERANT, ..Setup::default() }).await;
    let ask =
        async |input: &[Value], answer: &str| rig.turn(json!({"input": input, "user": "all"}), [say(answer)]).await;
    let history = [user("Hi"), assistant("Hello"), user("More"), assistant("Sure"), user("Who am I?")];
    ask(&[user("Ann's context. Hi")], "Hello").await;
    assert_eq!(ask(&history[..3], "Sure").await.thread(), "continued");
    ask(&history[..3], "Sure").await;
    for _ in 0..2 {
        ask(&history, "Bob").await;
        assert!(!rig.context().contains("Ann's"), "{}", rig.context());
    }
}

#[tokio::test]
async fn a_thread_that_once_heard_other_instructions_is_not_found_by_the_same_history_alone() {
    let rig = Rig::start().await;
    let ann = rig.turn(json!({"input": "Hi", "instructions": "Ann's notes."}), [say("Hello")]).await;
    rig.turn(json!({"input": "More", "previous_response_id": ann.id()}), [say("Sure")]).await;
    let history = [user("Hi"), assistant("Hello"), user("More"), assistant("Sure"), user("Who am I?")];
    assert_eq!(rig.turn(json!({"input": history}), []).await.thread(), "rebuilt");
}

#[tokio::test]
async fn turns_that_end_alike_at_the_same_time_all_succeed_and_prove_nothing() {
    on_each_store(TOLERANT, async |rig| {
        let (wait, release) = gate();
        let mut turns = Vec::new();
        for number in 0..8 {
            rig.script([wait.clone(), say("Hello")]);
            turns.push(rig.client.spawn(json!({"input": format!("Context {number}. Hi"), "user": "all"})));
        }
        rig.vendor_has(8).await;
        release.notify_waiters();
        for turn in turns {
            turn.await.unwrap().completed();
        }
        let replay = json!({"input": [user("Hi"), assistant("Hello"), user("Who am I?")], "user": "all"});
        assert_eq!(rig.turn(replay, []).await.thread(), "rebuilt");
    })
    .await;
}

#[tokio::test]
async fn different_chat_ids_never_share_a_thread_whatever_else_they_show() {
    let rig = Rig::start().await;
    let in_chat = async |chat: &str, body: Value| {
        rig.script([say("Hello")]);
        rig.client.header("x-bridge-chat", chat).post(body).await.completed()
    };
    let first = in_chat("a", json!({"input": "Hi"})).await;
    for body in [
        json!({"input": [user("Hi"), assistant("Hello"), user("More")]}),
        json!({"input": [user("Hi"), first.output()[0], user("More")]}),
        json!({"previous_response_id": first.id(), "input": "More"}),
    ] {
        assert_eq!(in_chat("b", body).await.thread(), "rebuilt");
    }
    assert_eq!(
        in_chat("a", json!({"input": "Write a title."})).await.thread(),
        "new",
        "a chat id alone selects nothing"
    );
    assert_eq!(
        in_chat("a", json!({"input": [user("Hi"), assistant("Hello"), user("More")]})).await.thread(),
        "continued"
    );
}
