//! Chunking never matters, streamed equals plain, and a cut stream is never called complete.

use proptest::prelude::*;
use proptest::sample::Index;

use super::check;
use crate::rig::*;

#[derive(Clone, Debug)]
enum Piece {
    Text(String),
    Call(Option<String>, String),
    Citation(String),
}

fn pieces() -> impl Strategy<Value = Vec<Piece>> {
    let text = || "(\\PC|[\n\r\"\\\\訂😀]|data: ){0,6}";
    let piece = prop_oneof![
        4 => text().prop_map(Piece::Text),
        1 => (proptest::option::of("[ab]"), text()).prop_map(|(id, order)| Piece::Call(id, order)),
    ];
    (prop::collection::vec(piece, 0..6), proptest::option::of("[a-z]{1,4}".prop_map(Piece::Citation)))
        .prop_map(|(pieces, citation)| pieces.into_iter().chain(citation).collect())
}

fn beats(pieces: &[Piece]) -> Vec<Beat> {
    let beat = |piece: &Piece| match piece {
        Piece::Text(text) => say(text),
        Piece::Call(id, order) => call_as(id.as_deref(), "get_order", json!({"order_id": order})),
        Piece::Citation(name) => Beat::Fields(json!({"citations": [{"filename": name}]})),
    };
    pieces.iter().map(beat).collect()
}

fn request(stream: bool) -> Value {
    json!({"input": "x", "tools": [get_order()], "stream": stream})
}

/// JSON text without what differs between any two turns.
fn anonymous(reply: &Outcome, value: &Value) -> String {
    let mut text = value.to_string();
    for id in [reply.id(), reply.conversation()] {
        text = text.replace(id.as_str().unwrap().split_once('_').unwrap().1, "");
    }
    for time in [&reply.body["created_at"], &reply.body["completed_at"]] {
        text = text.replace(&format!("_at\":{time}"), "_at\":0");
    }
    if let Some(time) = reply.events.first().and_then(|chunk| chunk.get("created")) {
        text = text.replace(&time.to_string(), "0");
    }
    text
}

/// The bytes of a streamed reply, and what the client made of them.
async fn recorded(rig: &Rig, pieces: &[Piece]) -> (String, Outcome) {
    let reply = rig.turn(request(true), beats(pieces)).await;
    (rig.vendor.messages().pop().unwrap().reply, reply)
}

#[test]
fn streamed_equals_plain() {
    check(150, pieces(), async |rig, pieces| {
        let plain = rig.turn(request(false), beats(&pieces)).await;
        let streamed = rig.turn(request(true), beats(&pieces)).await;
        assert_eq!(anonymous(&plain, &plain.body), anonymous(&streamed, &streamed.body));
        let said: String = pieces
            .iter()
            .filter_map(|piece| if let Piece::Text(text) = piece { Some(text.as_str()) } else { None })
            .collect();
        assert_eq!(plain.text(), said);
    });
}

#[test]
fn chunk_boundaries_and_line_endings_never_matter() {
    // Each beat is one HTTP chunk, which hyper hands over singly. `None` cuts at every byte.
    let cuts = proptest::option::weighted(0.8, prop::collection::vec(any::<Index>(), 1..8));
    check(100, (pieces(), cuts, "\n|\r\n|\r"), async |rig, (pieces, cuts, ending)| {
        let (wire, whole) = recorded(rig, &pieces).await;
        let wire = wire.replace('\n', &ending).into_bytes();
        let mut cuts: Vec<usize> = cuts
            .map_or_else(|| (0..wire.len()).collect(), |cuts| cuts.iter().map(|cut| cut.index(wire.len())).collect());
        cuts.extend([0, wire.len()]);
        cuts.sort_unstable();
        cuts.dedup();
        let chunked = rig
            .turn(
                request(true),
                cuts.windows(2).map(|cut| Beat::Bytes(wire[cut[0]..cut[1]].to_vec())).chain([Beat::Stop]),
            )
            .await;
        assert_eq!(anonymous(&chunked, &json!(chunked.events)), anonymous(&whole, &json!(whole.events)));
    });
}

#[test]
fn a_stream_cut_anywhere_before_its_end_marker_fails() {
    check(150, (pieces(), any::<Index>(), any::<bool>()), async |rig, (pieces, cut, cleanly)| {
        let (wire, whole) = recorded(rig, &pieces).await;
        let kept = wire.as_bytes()[..cut.index(wire.trim_end().len())].to_vec();
        rig.script([Beat::Bytes(kept), if cleanly { Beat::Stop } else { Beat::Cut }]);
        let reply = rig.post(request(true)).await;
        if reply.status == 200 {
            reply.failed("server_error");
            assert!(whole.text().starts_with(reply.text()) && reply.output().len() <= 1);
        } else {
            assert_eq!(reply.status, 502);
        }
    });
}
