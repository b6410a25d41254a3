//! Seeded property tests.
//! Generated clients edit, delete, trim, repeat, regenerate, stop and fail, and share their words.
//!
//! `tests/rules/run` removes one rule at a time, and shows that a test here then fails.

mod bridge;
mod client;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use self::bridge::{Bridge, Observed};
use self::client::{Application, Client};
use super::HistoryMode;

/// Lets a few users of one application chat, and shows `check` each turn. Returns how many turns it has counted.
fn run(check: impl Fn(&Client, &Observed<'_>) -> Result<bool, String>) -> usize {
    let mut counted = 0;
    for seed in 0..400 {
        let mut random = StdRng::seed_from_u64(seed);
        let application = Application::new(&mut random);
        let mut bridge = Bridge::default();
        let mut clients: Vec<Client> = (0..3).map(|person| Client::new(person, application)).collect();
        for turn in 0..24 {
            let client = &mut clients[random.random_range(0..3)];
            let mut visitor = client.visitor(10 + turn).filter(|_| random.random_bool(0.3));
            let client = visitor.as_mut().unwrap_or(client);
            let (request, outcome) = client.next_request(&mut random);
            let (observed, reply) = bridge.turn(&request, outcome);
            match check(client, &observed) {
                Ok(counts) => counted += usize::from(counts),
                Err(fault) => panic!("seed {seed}: {fault}\n{application:?}\n{request:#?}\n{observed:#?}"),
            }
            client.take_reply(reply, &mut random);
        }
    }
    counted
}

#[test]
fn every_new_item_is_heard() {
    let continued = run(|client, observed| {
        let mut heard: Vec<&String> = observed.conversation.lines.iter().collect();
        for line in client.lines() {
            let index = heard.iter().position(|other| **other == line).ok_or(format!("{line:?} was not heard"))?;
            heard.swap_remove(index);
        }
        match client.new_lines().into_iter().find(|line| !observed.sent.contains(line)) {
            Some(line) => Err(format!("{line:?} was taken for a repeat")),
            None => Ok(observed.is_continued),
        }
    });
    assert!(continued > 1500, "only {continued} turns continued a thread");
}

#[test]
fn no_thread_holds_anything_of_another_person() {
    let with_unshown_secret = run(|client, observed| {
        let conversation = observed.conversation;
        let secrets = || conversation.everything.iter().filter(|line| line.contains("secret"));
        if let Some(line) = secrets().find(|line| !line.contains(&client.secret())) {
            return Err(format!("{line:?} reached person {}", client.person));
        }
        // The vendor's own tools may have made something for each person, of which no request shows a trace.
        if client.application.replays_faithfully() && conversation.people.iter().any(|other| *other != client.person) {
            return Err(format!("person {} got a thread of {:?}", client.person, conversation.people));
        }
        let shown = client.lines();
        Ok(observed.is_continued && secrets().any(|line| !shown.contains(line)))
    });
    assert!(with_unshown_secret > 300, "only {with_unshown_secret} turns put the rules to the test");
}

#[test]
fn a_vendor_that_applies_each_update_has_the_requests_instructions() {
    let partial_updates = run(|client, observed| match &observed.conversation.instructions {
        held if *held == client.instructions() => Ok(observed.had_partial_update),
        held => Err(format!("the vendor has {held:?}")),
    });
    assert!(partial_updates > 100, "only {partial_updates} updates were lines");
}

#[test]
fn a_question_that_was_edited_or_deleted_is_forgotten_unless_the_history_is_tolerant() {
    let continued = run(|client, observed| {
        let count = |lines: &[String]| lines.iter().filter(|line| line.starts_with("Question")).count();
        let may_remember = client.application.mode == Some(HistoryMode::Tolerant);
        if !may_remember && count(&observed.conversation.lines) != count(&client.lines()) {
            return Err("the thread has a question that the request lacks".to_owned());
        }
        Ok(observed.is_continued && !may_remember)
    });
    assert!(continued > 1000, "only {continued} turns continued a thread");
}
