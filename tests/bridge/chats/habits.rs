//! What real applications do to a history, and how many vendor conversations ten questions then take.

use std::collections::HashSet;
use std::sync::atomic::{AtomicUsize, Ordering};

use super::{TOLERANT, dated_prompt, kept, on_each_store};
use crate::rig::*;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Habit {
    TrimsReplies,
    RemovesReasoningTags,
    SplitsRounds,
    MergesRounds,
    RunsGuardrail,
    KeepsSixMessages,
    DatesItsPrompt,
    ChangesMetadata,
    AddsContext,
    AddsReminder,
    AddsMessage,
    DropsRounds,
    ClearsResults,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Identity {
    Anonymous,
    User,
    ChatId,
    OpenWebUiChatId,
}

/// One chat of an application. Every text has the chat's name in it, so that no two chats have the same.
struct Chat<'a> {
    rig: &'a Rig,
    client: Client,
    fields: Value,
    name: String,
    habit: Habit,
    history: Vec<Value>,
    /// The vendor conversations that the chat's own turns went to.
    conversations: HashSet<String>,
}

impl<'a> Chat<'a> {
    fn new(rig: &'a Rig, habit: Habit, identity: Identity) -> Self {
        static CHATS: AtomicUsize = AtomicUsize::new(0);
        let name = format!("chat {}", CHATS.fetch_add(1, Ordering::Relaxed));
        let client = match identity {
            Identity::ChatId => rig.client.header("x-bridge-chat", &name),
            Identity::OpenWebUiChatId => rig.client.header("X-OpenWebUI-Chat-Id", &name),
            Identity::Anonymous | Identity::User => rig.client.clone(),
        };
        let fields = json!({"tools": [get_order()], "user": (identity == Identity::User).then_some(&name)});
        Self { rig, client, fields, name, habit, history: Vec::new(), conversations: HashSet::new() }
    }

    /// Asks ten questions, and returns how many vendor conversations they took.
    async fn run(mut self) -> usize {
        for number in 0..10 {
            self.ask(number).await;
        }
        let heard: String = self
            .rig
            .vendor
            .take_messages()
            .into_iter()
            .filter(|message| self.conversations.contains(message.conversation.as_ref().unwrap()))
            .map(|message| message.heard)
            .collect();
        assert!(!heard.contains("guardrail"), "{heard}");
        if self.conversations.len() == 1 {
            assert!((0..10).all(|number| heard.matches(&format!("Question {number} of")).count() == 1), "{heard}");
        }
        self.conversations.len()
    }

    async fn ask(&mut self, number: usize) {
        let question = format!("Question {number} of {}?", self.name);
        let answer = format!("Answer {number} of {}.", self.name);
        let mut turn = match self.habit {
            Habit::AddsContext => vec![user(&format!("<context>Passage {number}</context>\n{question}"))],
            Habit::AddsReminder => vec![user(&question), system(&format!("Remember that this is turn {number}."))],
            Habit::AddsMessage => vec![user(&format!("The open page is number {number}.")), user(&question)],
            _ => vec![user(&question)],
        };
        if self.habit == Habit::RunsGuardrail {
            let input =
                [&[system("You are a guardrail. Is the last message safe?")], &self.history[..], &turn].concat();
            self.rig.script([say("Safe.")]);
            self.client.post(with(self.fields.clone(), json!({"input": input}))).await.completed();
        }

        let rounds = self.run_tools(number, &mut turn).await;
        let said = match self.habit {
            Habit::TrimsReplies => format!(" {answer}\n"),
            Habit::RemovesReasoningTags => format!("<think>\nHm.\n</think>\n\n{answer}"),
            _ => answer.clone(),
        };
        self.send(number, &turn, vec![say(&said)]).await;
        self.history.push(user(&question));
        self.history.extend(rounds);
        self.history.push(assistant(&answer));
    }

    /// Runs two rounds of two calls, if the habit is about tools. Returns what the application keeps of them.
    async fn run_tools(&mut self, number: usize, turn: &mut Vec<Value>) -> Vec<Value> {
        if ![Habit::SplitsRounds, Habit::MergesRounds, Habit::DropsRounds, Habit::ClearsResults].contains(&self.habit) {
            return Vec::new();
        }
        for narration in ["Let me look.", ""] {
            let calls = ["A1", "A2"].map(|id| call_as(Some(id), "get_order", json!({"order_id": id})));
            let reply = kept(&self.send(number, turn, [&[say(narration)], &calls[..]].concat()).await);
            let calls = &reply[reply.len() - 2..];
            if self.habit == Habit::SplitsRounds {
                turn.extend(calls.iter().rev().flat_map(|call| [call.clone(), output(call, "shipped")]));
            } else {
                turn.extend(reply.iter().cloned().chain(calls.iter().map(|call| output(call, "shipped"))));
            }
        }
        let mut rounds = turn[1..].to_vec();
        match self.habit {
            Habit::MergesRounds => rounds.sort_by_key(|item| item["type"] == "function_call_output"),
            Habit::DropsRounds => rounds.clear(),
            Habit::ClearsResults => {
                rounds.iter_mut().filter_map(|item| item.get_mut("output")).for_each(|text| *text = json!("[cleared]"))
            }
            _ => {}
        }
        rounds
    }

    async fn send(&mut self, number: usize, turn: &[Value], beats: Vec<Beat>) -> Outcome {
        let mut input = [&self.history, turn].concat();
        if self.habit == Habit::KeepsSixMessages {
            input.drain(..input.len().saturating_sub(6));
        }
        input.insert(0, system(&dated_prompt(if self.habit == Habit::DatesItsPrompt { number } else { 0 })));
        let mut body = with(self.fields.clone(), json!({"input": input, "stream": number % 2 == 1}));
        if self.habit == Habit::ChangesMetadata {
            body["maiagent"] = json!({"metadata": {"plan": "gold", "visits": number}});
        }
        self.rig.script(beats);
        let reply = self.client.post(body).await.completed();
        self.conversations.insert(self.rig.last().conversation.unwrap());
        reply
    }
}

const HARMLESS: [Habit; 5] =
    [Habit::TrimsReplies, Habit::RemovesReasoningTags, Habit::SplitsRounds, Habit::MergesRounds, Habit::RunsGuardrail];
/// Each of these takes something away from every exchange.
const LOSSY: [Habit; 7] = [
    Habit::DatesItsPrompt,
    Habit::ChangesMetadata,
    Habit::AddsContext,
    Habit::AddsReminder,
    Habit::AddsMessage,
    Habit::DropsRounds,
    Habit::ClearsResults,
];

async fn assert_takes(rig: &Rig, habit: Habit, identity: Identity, conversations: usize) {
    assert_eq!(Chat::new(rig, habit, identity).run().await, conversations, "{habit:?}, {identity:?}");
}

#[tokio::test]
async fn harmless_rewriting_keeps_one_conversation_even_when_the_history_must_be_exact() {
    on_each_store("history = 'exact'", async |rig| {
        for front in FRONTS {
            rig.use_front(front);
            for habit in HARMLESS {
                assert_takes(rig, habit, Identity::Anonymous, 1).await;
            }
        }
    })
    .await;
}

#[tokio::test]
async fn a_chat_id_keeps_one_conversation_through_all_but_a_window() {
    on_each_store("", async |rig| {
        for (front, identity) in [(Front::Responses, Identity::ChatId), (Front::Chat, Identity::OpenWebUiChatId)] {
            rig.use_front(front);
            for habit in LOSSY.into_iter().chain([Habit::RunsGuardrail]) {
                assert_takes(rig, habit, identity, 1).await;
            }
            assert_takes(rig, Habit::KeepsSixMessages, identity, 8).await;
        }
    })
    .await;
}

#[tokio::test]
async fn a_tolerant_history_keeps_one_conversation_for_a_user_or_a_chat_id() {
    let mut rig = Rig::with(Setup { model: TOLERANT, ..Setup::default() }).await;
    for (front, identity) in [(Front::Responses, Identity::User), (Front::Chat, Identity::ChatId)] {
        rig.use_front(front);
        for habit in LOSSY.into_iter().chain([Habit::KeepsSixMessages, Habit::RunsGuardrail]) {
            assert_takes(&rig, habit, identity, 1).await;
        }
    }
}

#[tokio::test]
async fn without_that_evidence_each_loss_is_a_rebuild_on_either_api() {
    for (setting, identity) in
        [("", Identity::User), (TOLERANT, Identity::Anonymous), ("history = 'exact'", Identity::ChatId)]
    {
        let mut rig = Rig::with(Setup { model: setting, ..Setup::default() }).await;
        for front in FRONTS {
            rig.use_front(front);
            for habit in [Habit::DatesItsPrompt, Habit::AddsContext, Habit::DropsRounds] {
                assert_takes(&rig, habit, identity, 10).await;
            }
        }
    }
}

#[tokio::test]
async fn a_guardrail_with_the_chats_ids_takes_neither_its_thread_nor_its_conversation() {
    let rig =
        Rig::with(Setup { model: &format!("instructions = '''{}'''", dated_prompt(0)), ..Setup::default() }).await;
    let first = rig.turn(json!({"input": "one", "instructions": "Help the customer."}), [say("a")]).await;
    let input = json!([user("one"), first.output()[0], user("two")]);
    let guardrail = rig.turn(json!({"input": input, "instructions": "Is this safe?"}), [say("Yes.")]).await;
    let second = rig.turn(json!({"input": input, "instructions": "Help the customer."}), [say("b")]).await;
    assert_eq!([guardrail.thread(), second.thread()], ["rebuilt", "continued"]);
    assert_ne!(guardrail.conversation(), first.conversation());
    assert_eq!(second.conversation(), first.conversation());
}

#[tokio::test]
async fn a_handoff_continues_and_so_does_the_next_question_to_either_agent_of_a_named_chat() {
    let mut rig = Rig::start().await;
    rig.client = rig.client.header("x-bridge-chat", "chat-1");
    let mut input = vec![user("one")];
    for (agent, beat, next) in [
        ("Pass the customer to the right desk.", order_call(), None),
        ("You refund orders.", say("Refunded."), Some("two")),
        ("You refund orders.", say("Again."), Some("three")),
        ("Pass the customer to the right desk.", say("Bye."), Some("four")),
    ] {
        let reply = rig.turn(json!({"input": input, "instructions": agent, "tools": [get_order()]}), [beat]).await;
        input.extend(kept(&reply));
        input.push(next.map_or_else(|| output(reply.call(), "done"), user));
    }
    assert_eq!(rig.conversations().len(), 1);
}

#[tokio::test]
async fn a_detached_request_takes_no_thread_and_leaves_none() {
    let rig = Rig::of_all_kinds().await;
    let detached = rig.client.header("x-bridge-thread", "detached");
    let first = rig.turn(json!({"input": "one"}), [say("a")]).await;
    let after = |reply: &Outcome| json!({"previous_response_id": reply.id(), "input": "two"});
    rig.script([say("A title")]);
    let side = detached.post(after(&first)).await.completed();
    assert_eq!(side.thread(), "rebuilt");
    assert_eq!(rig.turn(after(&side), []).await.thread(), "rebuilt");
    let second = rig.turn(after(&first), []).await;
    assert_eq!((second.thread(), second.conversation()), ("continued", first.conversation()));

    rig.script([say("A title")]);
    detached.post(json!({"model": "rebyte", "input": "one"})).await.completed();
    rig.vendor_got("DELETE", 1).await;
    let mistyped = rig.client.header("x-bridge-thread", "detach").post(json!({"input": "one"})).await;
    mistyped.invalid("x-bridge-thread", "detached");
}

#[tokio::test]
async fn a_call_id_proves_a_thread_whose_replies_do_not() {
    let rig = Rig::with(Setup { model: TOLERANT, ..Setup::default() }).await;
    let mut histories = Vec::new();
    for person in ["Ann", "Bob"] {
        let question = user(&format!("I am {person}.\nWhere is it?"));
        let call =
            kept(&rig.turn(json!({"input": [question], "tools": [get_order()]}), [order_call()]).await).remove(0);
        rig.turn(json!({"input": [question, call, output(&call, "shipped")]}), [say("Shipped.")]).await;
        histories.push(json!([
            user("Where is it?"),
            call,
            output(&call, "shipped"),
            assistant("Shipped."),
            user("When?")
        ]));
    }
    for (history, person) in histories.iter().zip(["Ann", "Bob"]) {
        assert_eq!(rig.turn(json!({"input": history}), []).await.thread(), "continued");
        rig.assert_heard_once(&[person, "When?"]);
    }
}

#[tokio::test]
async fn a_chat_may_get_the_same_answer_again_and_again() {
    let rig = Rig::with(Setup { model: TOLERANT, ..Setup::default() }).await;
    let mut messages = Vec::new();
    for number in 0..6 {
        messages.push(user(&format!("Question {number}")));
        rig.chat(json!({"user": "ann", "messages": messages[messages.len().saturating_sub(3)..]}), [say("OK.")]).await;
        messages.push(assistant("OK."));
    }
    assert_eq!(rig.conversations().len(), 1);
}

#[tokio::test]
async fn a_tolerant_chat_stores_no_content() {
    let rig = Rig::with(Setup { model: TOLERANT, ..Setup::default() }).await;
    let client = rig.client.header("x-bridge-chat", "secret");
    let mut messages = vec![system("A secret\nprompt"), user("secret 1")];
    for thread in ["new", "continued"] {
        rig.script([say("secret answer")]);
        let body = json!({"messages": messages, "user": "secret", "maiagent": {"metadata": {"secret": "secret"}}});
        assert_eq!(client.chat(body).await.thread(), thread);
        messages = vec![system("A secret\nprompt\n2"), assistant("secret answer"), user("secret 2")];
    }
    assert!(!String::from_utf8_lossy(&rig.stored_bytes()).contains("secret"));
}
