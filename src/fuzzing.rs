//! What must hold for any bytes given to the parsers. `fuzz/` drives these, and a test replays its seeds and findings.

use std::collections::HashSet;

use bytes::Bytes;
#[cfg(test)]
use rand::prelude::*;
#[cfg(test)]
use serde_json::Value;

use crate::api::responses::ConversationBody;
use crate::api::{self};
use crate::config::Limits;
use crate::json::JsonBody;
use crate::model::{Entry, Error, Input, Item, ToolKind};
use crate::tools::{Offer, Schemas, Source, ToolList, ToolSet, VendorCall};
use crate::vendors::{KINDS, fuzzing};

pub fn sse(input: &[u8]) {
    fuzzing::framing(input);
}

pub fn maiagent(input: &[u8]) {
    fuzzing::maiagent(input);
}

pub fn rebyte(input: &[u8]) {
    fuzzing::rebyte(input);
}

pub fn dify(input: &[u8]) {
    fuzzing::dify(input);
}

pub fn responses(input: &[u8]) {
    fuzzing::responses(input);
}

pub fn chat(input: &[u8]) {
    fuzzing::chat(input);
}

pub fn messages(input: &[u8]) {
    fuzzing::messages(input);
}

pub fn ag_ui(input: &[u8]) {
    fuzzing::ag_ui(input);
}

pub fn a2a(input: &[u8]) {
    fuzzing::a2a(input);
}

/// The input is the reply of a model that has its tools by prompt.
pub fn prompted_calls(input: &[u8]) {
    crate::tools::scanning(input);
}

/// The input is a body for the Responses routes.
pub fn request(input: &[u8]) {
    crate::json::assert_agrees_with_serde(&String::from_utf8_lossy(input));
    check_parsed(input, parse(input, api::responses::parse).map(|request| request.input));
    check_parsed(input, parse(input, ConversationBody::parse).map(|body| body.items.unwrap_or_default().input));
}

/// The input is a body for Chat Completions. Its tools are accepted, or refused under this API's names.
pub fn chat_request(input: &[u8]) {
    let parsed = parse(input, api::chat::parse);
    if let Ok((request, _)) = &parsed
        && let Some(tools) = &request.tools
        && let Err(error) = ToolList::parse(&tools.bytes)
    {
        let error = request.client.error(error.within("tools"));
        assert!(!error.kind.is_server_failure());
        assert!(error.param.starts_with("tools") || error.param.starts_with("functions"));
    }
    check_parsed(input, parsed.map(|(request, _)| request.input));
}

/// The input is a body for Anthropic's Messages API. The same holds for it.
pub fn messages_request(input: &[u8]) {
    let parsed = parse(input, api::messages::parse);
    if let Ok((request, _)) = &parsed
        && let Some(tools) = &request.tools
        && let Err(error) = ToolList::parse(&tools.bytes)
    {
        let error = request.client.error(error.within("tools"));
        assert!(!error.kind.is_server_failure() && error.param.starts_with("tools"));
    }
    check_parsed(input, parsed.map(|(request, _)| request.input));
}

fn parse<T>(input: &[u8], parser: fn(&JsonBody<'_>, &Limits) -> Result<T, Error>) -> Result<T, Error> {
    let limits = Limits::default();
    parser(&JsonBody::read(&Bytes::copy_from_slice(input), limits.nesting, limits.values, |_| Ok(()))?, &limits)
}

/// A refusal blames the client. What is accepted is JSON, and can be stored and read back.
fn check_parsed(body: &[u8], parsed: Result<Input, Error>) {
    let input = match parsed {
        Ok(input) => input,
        Err(error) => return assert!(!error.kind.is_server_failure()),
    };
    let text = String::from_utf8_lossy(body);
    assert!(serde_json::from_str::<serde::de::IgnoredAny>(text.trim_start_matches('\u{feff}')).is_ok());
    for (_, entry) in input.entries {
        let Entry::Item(item) = entry else { continue };
        let stored = crate::json::text(&item);
        let read = serde_json::from_str::<Item>(&stored).map(|item| crate::json::text(&item));
        assert_eq!(read.ok(), Some(stored));
    }
}

/// The input is a `tools` array, a line break, and a model's arguments.
pub fn tools(input: &[u8]) {
    let text = String::from_utf8_lossy(input);
    let (list, arguments) = text.split_once('\n').unwrap_or((&text, "{}"));
    let source = [Source { path: Source::CONFIGURED.to_owned(), json: list.to_owned().into() }];
    for limits in KINDS[..2].iter().map(|kind| kind.profile.tool_limits) {
        let Ok(set) = ToolSet::fit(&source, &Default::default(), limits, 64) else { continue };
        let offer = Offer::new(set.into(), std::iter::empty());
        let mut names = HashSet::new();
        assert!(offer.sent().count() <= limits.max_tools);
        for tool in offer.sent() {
            assert!((1..=64).contains(&tool.name.len()) && names.insert(&tool.name));
            assert!(tool.name.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c)));
            if let Schemas::Recased { max_chars } = limits.schemas {
                assert!(tool.schema.get().chars().count() <= max_chars);
            }
            let read = offer.read(&VendorCall::from_text(None, tool.name.clone(), arguments));
            if let Some((_, arguments)) = read.ok().filter(|(name, _)| name.kind != ToolKind::Custom) {
                assert!(
                    arguments.starts_with('{') && serde_json::from_str::<serde::de::IgnoredAny>(&arguments).is_ok()
                );
            }
        }
    }
}

#[test]
fn every_seed_and_finding_passes() {
    type Target = fn(&[u8]);
    let targets: [(&str, Target); _] = [
        ("request", request),
        ("chat_request", chat_request),
        ("messages_request", messages_request),
        ("tools", tools),
        ("prompted_calls", prompted_calls),
        ("sse", sse),
        ("maiagent", maiagent),
        ("rebyte", rebyte),
        ("dify", dify),
        ("responses", responses),
        ("chat", chat),
        ("messages", messages),
        ("ag_ui", ag_ui),
        ("a2a", a2a),
    ];
    for (name, target) in targets {
        let seeds = std::fs::read_dir(format!("{}/fuzz/seeds/{name}", env!("CARGO_MANIFEST_DIR"))).unwrap();
        assert!(seeds.map(|seed| target(&std::fs::read(seed.unwrap().path()).unwrap())).count() > 0);
    }
}

/// Random bytes are seldom JSON, so this shuffles the seeds' events, and swaps values between them.
#[test]
fn agents_events_pass_in_any_order_and_shape() {
    let mut random = StdRng::seed_from_u64(1);
    for (name, target) in ["ag_ui", "a2a", "messages"].into_iter().zip([ag_ui, a2a, messages]) {
        let seeds = std::fs::read_dir(format!("{}/fuzz/seeds/{name}", env!("CARGO_MANIFEST_DIR"))).unwrap();
        let mut paths: Vec<_> = seeds.map(|seed| seed.unwrap().path()).collect();
        paths.sort();
        let text: String = paths.iter().map(|path| std::fs::read_to_string(path).unwrap() + "\n").collect();
        let parse = |line: &str| serde_json::from_str(line.trim_start_matches("data: ")).ok();
        let events: Vec<Value> = text.lines().filter_map(parse).collect();
        for _ in 0..500 {
            let mut stream = String::new();
            for _ in 0..8 {
                let mut event = events.choose(&mut random).unwrap().clone();
                let mut other = events.choose(&mut random).unwrap().clone();
                if random.random_ratio(1, 3) {
                    std::mem::swap(some_part(&mut event, &mut random), some_part(&mut other, &mut random));
                }
                stream += &format!("data: {event}\n\n");
            }
            target(stream.as_bytes());
        }
    }
}

#[test]
fn a_messages_request_passes_in_any_shape() {
    let seed: Value = serde_json::from_str(include_str!("../fuzz/seeds/messages_request/loop")).unwrap();
    assert!(parse(seed.to_string().as_bytes(), api::messages::parse).is_ok());
    let mut random = StdRng::seed_from_u64(1);
    for _ in 0..3000 {
        let mut body = seed.clone();
        std::mem::swap(some_part(&mut body, &mut random), some_part(&mut seed.clone(), &mut random));
        messages_request(body.to_string().as_bytes());
    }
}

#[cfg(test)]
fn some_part<'a>(value: &'a mut Value, random: &mut StdRng) -> &'a mut Value {
    let count = value.as_object().map(serde_json::Map::len).or(value.as_array().map(Vec::len)).unwrap_or(0);
    if count == 0 || random.random_ratio(1, 5) {
        return value;
    }
    let index = random.random_range(0..count);
    match value {
        Value::Object(members) => some_part(members.values_mut().nth(index).unwrap(), random),
        items => some_part(&mut items[index], random),
    }
}
