//! What must hold for any bytes given to the parsers. `fuzz/` drives these, and a test replays its seeds and findings.

use std::collections::HashSet;

use bytes::Bytes;

use crate::backend::{self, fuzzing};
use crate::config::Limits;
use crate::item::{Item, ToolKind};
use crate::responses::{ConversationBody, Entry, Request};
use crate::tools::{Offer, Schemas, Source, ToolSet, VendorCall};

pub fn sse(input: &[u8]) {
    fuzzing::framing(input);
}

pub fn maiagent(input: &[u8]) {
    fuzzing::maiagent(input);
}

pub fn rebyte(input: &[u8]) {
    fuzzing::rebyte(input);
}

pub fn responses(input: &[u8]) {
    fuzzing::responses(input);
}

pub fn chat(input: &[u8]) {
    fuzzing::chat(input);
}

/// A refusal blames the client. What is accepted is JSON, and can be stored and read back.
pub fn request(input: &[u8]) {
    let (body, bounds) = (Bytes::copy_from_slice(input), Limits::default().bounds());
    let added =
        ConversationBody::parse(&body, bounds).map(|body| body.items.map(|items| items.input).unwrap_or_default());
    let json =
        serde_json::from_str::<serde::de::IgnoredAny>(String::from_utf8_lossy(input).trim_start_matches('\u{feff}'));
    assert!(json.is_ok() || input.is_empty() || added.is_err());
    let mut last_tools = None;
    let [first, again] = [(); 2].map(|()| Request::parse(&body, bounds, &mut last_tools));
    let tools = |parsed: &Result<Box<Request>, _>| {
        parsed.as_ref().ok().map(|request| request.tools.as_ref().map(|list| list.digest))
    };
    assert_eq!(tools(&first), tools(&again));
    for parsed in [again.map(|request| request.input), added] {
        assert!(parsed.as_ref().err().is_none_or(|error| error.status.is_client_error()));
        for (_, entry) in parsed.unwrap_or_default().entries {
            let Entry::Item(item) = entry else { continue };
            let stored = crate::json::text(&item);
            let read = serde_json::from_str::<Item>(&stored).map(|item| crate::json::text(&item));
            assert_eq!(read.ok(), Some(stored));
        }
    }
}

/// The input is a `tools` array, a line break, and a model's arguments.
pub fn tools(input: &[u8]) {
    let text = String::from_utf8_lossy(input);
    let (list, arguments) = text.split_once('\n').unwrap_or((&text, "{}"));
    let source = [Source { path: Source::CONFIGURED.to_owned(), json: list.to_owned().into() }];
    for limits in backend::PROFILES[..2].iter().map(|profile| profile.tool_limits) {
        let Ok(set) = ToolSet::fit(&source, limits, 64) else { continue };
        let (offer, mut names) = (Offer::new(set.into(), std::iter::empty()), HashSet::new());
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
    let targets = [request, tools, sse, maiagent, rebyte, responses, chat];
    for (name, target) in "request tools sse maiagent rebyte responses chat".split(' ').zip(targets) {
        let seeds = std::fs::read_dir(format!("{}/fuzz/seeds/{name}", env!("CARGO_MANIFEST_DIR"))).unwrap();
        assert!(seeds.map(|seed| target(&std::fs::read(seed.unwrap().path()).unwrap())).count() > 0);
    }
}
