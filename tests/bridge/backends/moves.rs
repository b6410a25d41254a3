//! A conversation moves to another vendor, and the same ids keep working.

use crate::rig::*;

const MODES: [&str; 3] = ["previous_response_id", "conversation", "replay"];

#[tokio::test]
async fn every_ordered_pair_hands_over_between_a_call_and_its_output_and_back() {
    for front in FRONTS {
        hand_over(front).await;
    }
}

async fn hand_over(front: Front) {
    let mut rig = Rig::of_all_kinds().await;
    rig.use_front(front);
    let pairs = KINDS.into_iter().flat_map(|from| KINDS.map(|to| (from, to))).filter(|(from, to)| from != to);
    // A pair with MaiAgent goes on in every way. The other pairs are many, so they take the ways in turn.
    let cases = pairs.enumerate().flat_map(|(number, (from, to))| {
        let count = if from == "maiagent" || to == "maiagent" { MODES.len() } else { 1 };
        MODES.into_iter().cycle().skip(number + front as usize).take(count).map(move |mode| (from, to, mode))
    });
    for (from, to, mode) in cases {
        println!("{from} to {to} by {mode}");
        let mut history = vec![user("Where is it?")];
        let opening = json!({"model": from, "input": history, "tools": [get_order()]});
        let mut last = rig.turn(opening, [think("Private."), say("Checking."), order_call()]).await;
        let mut new = output(last.call(), "shipped");
        for (model, answer) in [(to, "Friday."), (from, "Welcome.")] {
            history.extend(last.output().iter().chain([&new]).cloned());
            let next = match mode {
                "previous_response_id" => json!({mode: last.id(), "input": [new]}),
                "conversation" => json!({mode: last.conversation(), "input": [new]}),
                _ => json!({"input": history, "tools": [get_order()]}),
            };
            last = rig.turn(with(next, json!({"model": model, "stream": true})), [say(answer)]).await;
            assert_eq!((rig.last().kind, rig.last().tools), (model, vec!["get_order".to_owned()]));
            rig.assert_heard_once(&["Where is it?", "shipped"]);
            if model == to {
                let sent = rig.last().body.to_string();
                assert!(sent.contains("A1024") && sent.contains("Checking.") && !sent.contains("Private."), "{sent}");
            }
            new = user("Thanks!");
        }
        rig.assert_heard_once(&["Friday.", "Thanks!"]);
    }
}
