//! Connections to a vendor behind a real nginx, which offers HTTP/2, over a link with a delay.

use std::time::Duration;

use futures_util::future::join_all;

use crate::rig::*;

async fn behind_nginx(directives: &str, round_trip_millis: u64) -> Option<(Rig, Nginx, Link)> {
    // A few hundred turns take more descriptors than some systems allow at first.
    rlimit::increase_nofile_limit(8192).unwrap();
    let vendor = Sandbox::start().await.unwrap();
    let nginx = Nginx::before(vendor.address(), directives).await?;
    let link = nginx.link(Duration::from_millis(round_trip_millis));
    // On a busy machine, hundreds of TLS handshakes in a debug build can take longer than the default allows.
    let backend = format!("{}\ntimeouts.connect = '2m'", nginx.trusted());
    let setup = Setup { base_url: Some(&link.base_url()), backend: &backend, ..Setup::default() };
    Some((Rig::around(vendor, setup), nginx, link))
}

#[tokio::test]
async fn three_hundred_slow_turns_all_reach_the_vendor_at_once() {
    let Some((rig, _nginx, _link)) = behind_nginx("", 40).await else { return };
    rig.turn(json!({"input": "first"}), [say("ok")]).await;
    let mut gates = Vec::new();
    let mut turns = Vec::new();
    for number in 0..300 {
        let (wait, gate) = gate();
        gates.push(gate);
        rig.script([wait, say("ok")]);
        turns.push(rig.client.spawn(json!({"input": format!("turn {number}")})));
    }
    // nginx allows 128 streams on one connection, and no turn can end before all have arrived.
    let has_failed = || turns.iter().any(|turn| turn.is_finished());
    eventually(|| rig.vendor.messages().len() > 300 || has_failed()).await;
    gates.iter().for_each(|gate| gate.notify_one());
    for turn in turns {
        assert_eq!(turn.await.unwrap().completed().text(), "ok");
    }
}

#[tokio::test]
async fn no_turn_fails_or_is_repeated_when_nginx_retires_its_connections() {
    let Some((rig, nginx, _link)) = behind_nginx("keepalive_requests 20;", 40).await else { return };
    let heard = std::cell::RefCell::new(Vec::new());
    let user = async |user: usize| {
        for number in 0..50 {
            let body = json!({"input": format!("{user} {number}"), "stream": number % 2 == 0, "store": false});
            rig.post(body).await.completed();
            heard.borrow_mut().extend(rig.vendor.take_messages().into_iter().map(|message| message.heard));
        }
    };
    join_all((0..64).map(user)).await;

    let heard = heard.into_inner();
    let distinct: std::collections::HashSet<_> = heard.iter().collect();
    assert_eq!((heard.len(), distinct.len()), (3200, 3200));
    assert!(nginx.request_numbers().contains(&20), "no connection was retired");
}

#[tokio::test]
async fn no_turn_fails_at_a_server_that_closes_idle_connections_after_two_seconds() {
    let vendor = Sandbox::start().await.unwrap();
    let Some(nginx) = Nginx::before(vendor.address(), "keepalive_timeout 2s;").await else { return };
    let link = nginx.link(Duration::from_millis(100));
    // Each backend has connections of its own. Several of these pauses end while the server's close is on its way.
    let pauses: Vec<u64> = (1800..2100).step_by(20).collect();
    let tables = |pause| own_tables(&format!("m{pause}"), "maiagent", &link.base_url(), &nginx.trusted());
    let tail: String = pauses.iter().map(tables).collect();
    let rig = Rig::around(vendor, Setup { tail: &tail, ..Setup::default() });
    let user = async |pause: &u64| {
        let body = json!({"model": format!("m{pause}"), "input": "x"});
        rig.post(body.clone()).await.completed();
        for _ in 0..2 {
            tokio::time::sleep(Duration::from_millis(*pause)).await;
            rig.post(body.clone()).await.completed();
        }
    };
    join_all(pauses.iter().map(user)).await;
    assert_eq!(rig.vendor.messages().len(), 3 * pauses.len());
}

#[tokio::test]
async fn a_message_is_sent_again_only_if_it_cannot_have_arrived() {
    let Some((rig, _nginx, link)) = behind_nginx("", 10).await else { return };
    link.drop_next(2);
    rig.post(json!({"input": "zero"})).await.refused(502, "vendor_unreachable");
    link.drop_next(1);
    let first = rig.turn(json!({"input": "one"}), [say("ok")]).await;

    rig.script([stall()]);
    let second = json!({"conversation": first.conversation(), "input": "two"});
    let cut_turn = rig.client.spawn(second.clone());
    rig.vendor_has(2).await;
    link.cut();
    cut_turn.await.unwrap().refused(502, "vendor_disconnected");
    assert_eq!(rig.conversations(), [["one", "two"]]);

    assert_eq!(rig.turn(second, [say("ok")]).await.thread(), "rebuilt");
    assert_eq!(rig.conversations()[0], ["one", "two"]);
}
