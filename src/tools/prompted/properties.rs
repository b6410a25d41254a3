//! The scanner on replies that are split at every position.

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use serde_json::json;

use super::fuzzing::{NONCE, Scanned, nonce, scan, scanning};
use super::{CallScanner, Nonce};
use crate::model::Violation;

/// Scans a reply, in which `LABEL` stands for the label of a call, and requires the same for every split of it.
fn scanned(reply: &str) -> Scanned {
    let reply = reply.replace("LABEL", "tool_call_NONCE").replace("NONCE", NONCE);
    let whole = scan([reply.as_str()]);
    for (at, _) in reply.char_indices() {
        assert_eq!(scan(<[&str; 2]>::from(reply.split_at(at))), whole, "{reply:?} at {at}");
    }
    whole
}

fn calls(calls: &[(&str, &str)]) -> Result<Vec<(String, String)>, Violation> {
    Ok(calls.iter().map(|(name, arguments)| ((*name).to_owned(), (*arguments).to_owned())).collect())
}

/// Text that is made of the pieces of fences, labels, tags and JSON.
fn pieces(with_nonce: bool) -> impl Strategy<Value = String> {
    let mut pieces = vec!["`", "```", "\n", " ", "json", "tool_call_", "tool_result_", "t", "7k", "{", "}", "[", "]"];
    pieces.extend(["\"", "\\", ",", "訂", "</think>", r#"{"name":"f"}"#, "```tool_call_2bad2bad\n"]);
    if with_nonce {
        pieces.extend(["7kq2m9xw", "7KQ2M9XW", "```tool_call_7kq2m9xw\n", "\ntool_result_7kq2m9xw", "<think>"]);
    }
    prop::collection::vec(prop::sample::select(pieces), 0..12).prop_map(|pieces| pieces.concat())
}

proptest! {
    #![proptest_config(Config { cases: 64, rng_seed: RngSeed::Fixed(1024), failure_persistence: None, ..Config::default() })]

    #[test]
    fn every_call_comes_out_as_it_was_written_and_none_of_it_as_text(
        before in pieces(false),
        values in prop::collection::vec(pieces(false), 1..3),
        after in pieces(false),
    ) {
        let text = format!("{before}.");
        let arguments: Vec<String> = values.iter().map(|value| json!({"a": [value]}).to_string()).collect();
        let blocks: Vec<String> = arguments.iter().map(|arguments| nonce().call_block("f", arguments)).collect();
        let expected = arguments.into_iter().map(|arguments| ("f".to_owned(), arguments)).collect();
        let reply = format!("{text}\n\n{}\n{after}", blocks.join("\n"));
        prop_assert_eq!(scanned(&reply), Scanned { text, calls: Ok(expected) });
    }

    #[test]
    fn a_call_that_is_cut_anywhere_is_never_completed(value in pieces(false)) {
        let json = json!({"name": "f", "arguments": {"a": value}}).to_string();
        for (at, _) in json.char_indices() {
            let cut = scan([format!("```tool_call_{NONCE}\n").as_str(), json.split_at(at).0]);
            prop_assert!(cut.text.is_empty() && cut.calls.is_err(), "{cut:?}");
        }
    }

    #[test]
    fn any_reply_keeps_the_nonce_hidden_and_is_only_text_once_it_is_quoted(first in pieces(true), second in pieces(true)) {
        scanned(&first);
        scanning((first + &second).as_bytes());
    }
}

#[test]
fn the_ways_in_which_models_stray_from_the_form_change_no_value() {
    let one = [("f", r#"{"a":1.0}"#)];
    let two = [("f", "{}"), ("g", "{}")];
    for (reply, expected) in [
        ("```LABEL\n{\"name\":\"f\",\"arguments\":{\"a\":1.0}}", &one[..]),
        ("```` LABEL {\"name\":\"f\",\"parameters\":{\"a\":1.0},\"id\":1}````", &one),
        ("```json\nLABEL\n{\"name\":\"f\",\"arguments\":\"{\\\"a\\\":1.0}\"}\n```", &one),
        ("LABEL:\n```json\n{\"arguments\":{\"a\":1.0},\"name\":\"f\"}\n```", &one),
        ("```TOOL_CALL_7KQ2M9XW\n[{\"name\":\"f\"}, {\"name\":\"g\",\"arguments\":null}]\n```", &two),
        ("```LABEL\n{\"name\":\"f\"},\n{\"name\":\"g\"}\n```", &two),
        ("```LABEL\n{\"name\":\"f\"}\n```LABEL\n{\"name\":\"g\"}", &two),
        ("```LABEL\n{\"name\":\"f\"}\n```\nAnd then:\n```LABEL\n{\"name\":\"g\"}\n```\nDone!", &two),
        ("```LABEL\n{\"name\":\"f\"}\n```\n```tool_result_NONCE\n7\n```\n```LABEL\n{\"name\":\"g\"}\n```", &two[..1]),
        ("```LABEL\n{\"name\":\"f\",\"arguments\":{\"a\":\"it's\n```\t\"}}\n```", &[("f", r#"{"a":"it's\n```\t"}"#)]),
        ("```LABEL\n{\"name\":\"f\",\"arguments\":{\"a\":\"NONCE\"}}\n```", &[("f", r#"{"a":"********"}"#)]),
    ] {
        assert_eq!(scanned(reply), Scanned { text: String::new(), calls: calls(expected) }, "{reply}");
    }
}

#[test]
fn a_call_that_cannot_be_read_is_a_violation_that_names_the_fault() {
    for (block, words) in [
        ("{\"name\":\"f\",\"order_id\":\"A1\"}\n```", "unknown field `order_id`"),
        ("{\"name\":\"f\",\"arguments\":{\"a\":1}\n```\nDone.", "EOF"),
        ("{'name':'f'}\n```", "key must be a string"),
        ("get_order(a=1)\n```", "expected value"),
        ("[]\n```", "no call"),
        ("{\"name\":\"f\"}\n```\n```LABEL\n{\"arguments\":{}}\n```", "missing field `name`"),
    ] {
        let Scanned { text, calls } = scanned(&format!("Wait.\n```LABEL\n{block}"));
        assert_eq!(text, "Wait.");
        assert!(matches!(&calls, Err(Violation::UnreadableCall { cause, .. }) if cause.contains(words)), "{calls:?}");
    }
}

#[test]
fn a_call_that_is_only_named_or_considered_is_not_made() {
    let named = scanned("I write `LABEL` or LABEL {\"name\":\"f\"}.");
    assert_eq!(named.text, "I write `tool_call_********` or tool_call_******** {\"name\":\"f\"}.");
    assert_eq!(named.calls, calls(&[]));

    let block = "\n```LABEL\n{\"name\":\"f\"}\n```\n";
    assert_eq!(scanned(&format!("Well. <think>{block}</think> No.")).calls, Err(Violation::CallInReasoning));
    for before in ["Well. <think>Hm.</think>", "The tag is `<think>`."] {
        assert_eq!(scanned(&format!("{before}{block}")).calls, calls(&[("f", "{}")]));
    }
}

#[test]
fn text_waits_only_while_it_may_open_a_call() {
    let nonce = nonce();
    let mut scanner = CallScanner::new(&nonce);
    let chunks = ["Use it", " so: ", "`x", "`\n``", "`py", "\nto", "m"];
    assert_eq!(chunks.map(|chunk| scanner.feed(chunk)), ["Use it", " so:", " `x", "`", "\n```py", "", "\ntom"]);
}

#[test]
fn a_nonce_survives_the_store_and_a_damaged_one_is_refused() {
    let nonce = Nonce::random();
    assert_eq!(serde_json::from_value::<Nonce>(json!(nonce)).unwrap(), nonce);
    assert_ne!(nonce, Nonce::random());
    assert!(serde_json::from_value::<Nonce>(json!("")).is_err());
}
