//! Many chats go on while their vendor fails in every way, and then recovers. A second vendor is their fallback.

use std::cell::Cell;
use std::time::Duration;

use crate::rig::*;

const CHATS: usize = 16;

#[tokio::test]
async fn no_turn_fails_unless_its_reply_had_begun_and_every_history_stays_whole() {
    for kind in ["chat", "maiagent"] {
        let spare = Sandbox::start().await.unwrap();
        let tail = own_tables("spare", kind, &spare.url(kind), "");
        let backend = "timeouts = { first_byte = '300ms', idle = '300ms' }\ncool_down = '20ms'";
        let rig = Rig::with(Setup { backend, model: "fallbacks = ['spare']", tail: &tail, ..Setup::default() }).await;
        let outage = Outage { rig: &rig, spare: &spare, is_over: Cell::new(false) };

        let chats = futures_util::future::join_all((0..CHATS).map(|chat| outage.converse(chat)));
        let (chats, ()) = tokio::join!(chats, outage.fail_in_every_way());
        for (chat, (questions, last)) in chats.iter().enumerate() {
            let items = format!("/v1/responses/{}/input_items?order=asc&limit=100", last.id().as_str().unwrap());
            let items = rig.client.get(&items).await;
            let stored: Vec<&str> = items.listed().into_iter().filter(|text| text.starts_with("<q")).collect();
            assert_eq!(stored, questions[..stored.len()], "chat {chat}");
            assert!(items.body["has_more"] == true || stored.len() == questions.len());
        }
    }
}

struct Outage<'a> {
    rig: &'a Rig,
    spare: &'a Sandbox,
    is_over: Cell<bool>,
}

impl Outage<'_> {
    async fn fail_in_every_way(&self) {
        let raw = |status, headers| Reply::Raw { status, headers, body: "{}".to_owned() };
        for phase in 0..5 {
            let passed_over = self.rig.process.logged("model passed over", 0).await.len();
            for _ in 0..6 {
                self.rig.vendor.script(match phase {
                    0 => Reply::Beats(vec![stall()]),
                    1 => Reply::Beats(vec![Beat::Cut]),
                    2 => raw(429, vec![("retry-after", "0".to_owned())]),
                    3 => raw(500, Vec::new()),
                    _ => Reply::Beats(vec![say("Half"), Beat::Pause(Duration::from_millis(20)), Beat::Cut]),
                });
            }
            if phase < 4 {
                self.rig.process.logged("model passed over", passed_over + 6).await;
            }
        }
        self.is_over.set(true);
    }

    /// Goes on until the first vendor answers after the outage. Returns the questions, and the last response.
    async fn converse(&self, chat: usize) -> (Vec<String>, Outcome) {
        let mut turns = Vec::<(String, Outcome)>::new();
        loop {
            let question = format!("<q{chat}.{}>", turns.len());
            let past = || turns.iter().flat_map(|(question, answer)| [user(question), answer.call().clone()]);
            let body = match (chat % 4, turns.last()) {
                (0, Some((_, last))) => json!({"previous_response_id": last.id(), "input": question}),
                (1, Some((_, last))) => json!({"conversation": last.conversation(), "input": question}),
                _ => json!({"input": past().chain([user(&question)]).collect::<Value>()}),
            };
            let is_streamed = chat >= CHATS / 2;
            let was_over = self.is_over.get();
            let client = self.rig.client.through(if chat % 4 == 3 { Front::Chat } else { Front::Responses });
            let reply = client.post(with(body, json!({"stream": is_streamed, "store": true}))).await;
            if reply.body["status"] != "completed" {
                let has_begun = reply.events.iter().any(|event| event.to_string().contains("Half"));
                assert!(is_streamed && has_begun, "{question} failed before its first word: {}", reply.body);
                continue;
            }
            let is_back = was_over && reply.header("x-bridge-model") == "mai";
            turns.push((question, reply));
            let questions: Vec<String> = turns.iter().map(|(question, _)| question.clone()).collect();
            self.assert_heard(
                &questions,
                if turns[turns.len() - 1].1.header("x-bridge-model") == "spare" {
                    self.spare
                } else {
                    &self.rig.vendor
                },
            );
            if is_back {
                return (questions, turns.pop().unwrap().1);
            }
            tokio::time::sleep(Duration::from_millis(250)).await;
        }
    }

    /// The model that has answered the last question had heard each of them once, in order, and no other.
    fn assert_heard(&self, questions: &[String], vendor: &Sandbox) {
        let messages = vendor.messages();
        let last = messages.iter().rfind(|message| message.heard.contains(&questions[questions.len() - 1])).unwrap();
        let heard: String = match &last.conversation {
            None => last.heard.clone(),
            id => messages
                .iter()
                .filter(|message| message.conversation == *id)
                .map(|message| message.heard.as_str())
                .collect(),
        };
        let held: Vec<_> =
            heard.split("<q").skip(1).map(|rest| format!("<q{}>", rest.split_once('>').unwrap().0)).collect();
        assert_eq!(held, questions, "in:\n{heard}");
    }
}
