//! One suite for every store. What a client can observe is tested through the binary instead.

use std::time::Duration;

use super::*;
use crate::config::{StoreLocation, StoreSettings};
use crate::model::{Blob, ConversationId};

#[expect(dead_code, reason = "the tests of the binary use the rest")]
#[path = "../../tests/bridge/rig/redis.rs"]
mod redis_server;

const HOUR: Duration = Duration::from_secs(3600);

async fn each_store(retention: Duration, test: impl AsyncFn(&dyn Store, Tenant)) {
    let directory = tempfile::tempdir().unwrap();
    let redis = redis_server::has_redis().then(redis_server::RedisServer::start);
    let mut locations = vec![StoreLocation::Memory, StoreLocation::Sqlite(directory.path().join("bridge.db"))];
    locations.extend(redis.as_ref().map(|redis| StoreLocation::Redis(redis.url())));
    for location in locations {
        let store = open(&StoreSettings { location, retention, max_size: 1 << 20 }, digest("")).unwrap();
        test(store.as_ref(), Tenant::named("a")).await;
    }
}

fn digest(text: &str) -> Digest {
    Digest::of([text.as_bytes()])
}

/// A turn with a thread and a blob of `size` bytes. With a parent it joins that turn's conversation.
fn turn(parent: Option<&Record>, size: usize) -> (Commit, Record) {
    let id = TurnId::mint();
    let history = parent.map_or(id, |parent| parent.history);
    let blob = Blob::new(id.to_string().repeat(size / 37));
    let record = Record {
        id,
        history,
        parent: parent.map(|parent| parent.id),
        conversation: parent.map_or_else(ConversationId::mint, |parent| parent.conversation),
        position: Position {
            fingerprint: digest(""),
            open_calls: vec![],
            rounds: 0,
            recent_tools: vec![],
            tokens: None,
            replies: Replies::default(),
        },
        inherited: Inherited { tools: Some(blob.digest), ..Inherited::default() },
        whole: false,
        hidden: false,
        transcript: None,
    };
    let thread = Thread {
        turn: id,
        history,
        key: digest("key"),
        alias: Some(digest("alias")),
        backend: "mai".into(),
        state: id.to_string(),
        instructions: digest(""),
        preamble: None,
        minted_call: false,
        calls: vec![],
        details: None,
    };
    let mut commit = Commit::to(history).put(Row::of_turn(&record)).put(head(&record));
    commit.expects.extend(parent.map(head).map(|row| (row.key, Expect::Equal(row.value))));
    (Commit { blobs: vec![blob], thread: Some(thread), ..commit }, record)
}

fn head(record: &Record) -> Row {
    let conversation =
        Conversation { history: record.history, head: Some(record.id), named: false, pending: vec![], inherited: None };
    Row::new(Key::conversation(record.conversation), &conversation)
}

async fn committed(store: &dyn Store, tenant: &Tenant, parent: Option<&Record>, size: usize) -> Record {
    let (commit, record) = turn(parent, size);
    store.commit(tenant, commit).await.unwrap();
    record
}

/// Returns the turn of each thread that is found by this turn or by the alias, and whether it is taken.
async fn find(store: &dyn Store, tenant: &Tenant, turn: TurnId) -> Vec<(usize, TurnId, bool)> {
    let queries =
        vec![ThreadQuery::Alias(digest("other")), ThreadQuery::Turn(turn), ThreadQuery::Alias(digest("alias"))];
    let found = store.find_threads(tenant, queries).await.unwrap();
    found.into_iter().map(|found| (found.query, found.thread.turn, found.is_taken)).collect()
}

#[tokio::test]
async fn a_thread_is_taken_once_until_it_is_put_back() {
    each_store(HOUR, async |store, tenant| {
        let id = committed(store, &tenant, None, 100).await.id;
        assert_eq!(find(store, &tenant, id).await, [(1, id, false), (2, id, false)]);
        assert!(!store.take(&tenant, TurnId::mint(), HOUR).await.unwrap());
        assert!(store.take(&tenant, id, HOUR).await.unwrap());
        assert!(!store.take(&tenant, id, HOUR).await.unwrap());
        assert_eq!(find(store, &tenant, id).await, [(1, id, true)]);
        store.put_back(&tenant, id).await.unwrap();
        assert_eq!(find(store, &tenant, id).await, [(1, id, false), (2, id, false)]);
        assert!(store.take(&tenant, id, HOUR).await.unwrap());
    })
    .await;
}

#[tokio::test]
async fn a_long_outline_counts_toward_the_size_until_its_thread_goes() {
    each_store(HOUR, async |store, tenant| {
        let with_outline = || {
            let (mut commit, record) = turn(None, 100);
            let outline = vec![OutlineEntry::Text(u64::MAX); 20_000];
            commit.thread.as_mut().unwrap().details = Some(ThreadDetails { outline, ..ThreadDetails::new(record.id) });
            commit
        };
        let first = with_outline();
        let first_id = first.history;
        assert!(store.commit(&tenant, first).await.unwrap().is_empty());
        tokio::time::sleep(Duration::from_millis(2)).await;
        let second = with_outline();
        let second_id = second.history;
        assert_eq!(store.commit(&tenant, second).await.unwrap()[0].turn, first_id);
        store.commit(&tenant, Commit { retires: vec![second_id], ..Commit::to(second_id) }).await.unwrap();
        assert!(store.commit(&tenant, with_outline()).await.unwrap().is_empty());
        assert!(store.turn(&tenant, second_id).await.unwrap().is_some());
    })
    .await;
}

#[tokio::test]
async fn another_tenant_finds_nothing_and_frees_nothing() {
    each_store(HOUR, async |store, tenant| {
        let (record, other) = (committed(store, &tenant, None, 100).await, Tenant::named("b"));
        assert!(store.turn(&other, record.id).await.unwrap().is_none());
        assert!(store.rows(&other, record.id).await.unwrap().is_empty());
        assert!(store.lineage(&other, record.id).await.unwrap().is_empty());
        assert!(store.blob(&other, record.inherited.tools.unwrap()).await.unwrap().is_none());
        assert!(matches!(store.lease(&other, record.conversation).await.unwrap(), Leased::Missing));
        assert_eq!(find(store, &other, record.id).await, []);
        assert!(!store.take(&other, record.id, HOUR).await.unwrap());

        assert!(store.take(&tenant, record.id, HOUR).await.unwrap());
        store.put_back(&other, record.id).await.unwrap();
        assert!(!store.take(&tenant, record.id, HOUR).await.unwrap());
    })
    .await;
}

#[tokio::test]
async fn a_head_moves_only_from_the_parent_and_a_refused_commit_leaves_no_trace() {
    each_store(HOUR, async |store, tenant| {
        let root = committed(store, &tenant, None, 100).await;
        let child = committed(store, &tenant, Some(&root), 100).await;
        let (commit, rival) = turn(Some(&root), 100);
        assert_eq!(store.commit(&tenant, commit).await, Err(StoreError::Conflict(head(&root).key)));
        assert!(store.turn(&tenant, rival.id).await.unwrap().is_none());
        for (key, expect) in [(Key::turn(rival.id), Expect::Present), (Key::turn(child.id), Expect::Absent)] {
            assert_eq!(
                store.commit(&tenant, Commit::to(root.id).expect(key, expect)).await,
                Err(StoreError::Conflict(key))
            );
        }
        assert_eq!(
            store.lineage(&tenant, child.id).await.unwrap().iter().map(|turn| turn.id).collect::<Vec<_>>(),
            [root.id, child.id]
        );

        let Leased::Held(lease) = store.lease(&tenant, root.conversation).await.unwrap() else { panic!("not leased") };
        assert_eq!(lease.conversation.head, Some(child.id));
        assert!(store.is_locked(&tenant, head(&root).key).await.unwrap());
        assert!(matches!(store.lease(&tenant, root.conversation).await.unwrap(), Leased::Busy));
        drop(lease);
        store.settle().await;
        assert!(matches!(store.lease(&tenant, root.conversation).await.unwrap(), Leased::Held(_)));
    })
    .await;
}

#[tokio::test]
async fn the_least_recently_used_history_goes_whole_and_its_threads_are_retired() {
    each_store(HOUR, async |store, tenant| {
        let pause = || tokio::time::sleep(Duration::from_millis(2));
        let kept = committed(store, &tenant, None, 300_000).await;
        let root = committed(store, &tenant, None, 150_000).await;
        let child = committed(store, &tenant, Some(&root), 150_000).await;
        pause().await;
        assert!(store.take(&tenant, kept.id, HOUR).await.unwrap());

        let retired = store.commit(&tenant, turn(None, 500_000).0).await.unwrap();
        let mut retired: Vec<TurnId> = retired.iter().map(|thread| thread.turn).collect();
        retired.sort_by_key(|id| *id != root.id);
        assert_eq!(retired, [root.id, child.id]);
        assert!(store.lineage(&tenant, child.id).await.unwrap().is_empty());
        assert!(store.blob(&tenant, root.inherited.tools.unwrap()).await.unwrap().is_none());
        assert!(store.turn(&tenant, kept.id).await.unwrap().is_some());

        assert_eq!(store.commit(&tenant, turn(None, 2 << 20).0).await, Err(StoreError::TooLarge));
        assert!(store.turn(&tenant, kept.id).await.unwrap().is_some(), "a refused commit evicts nothing");
    })
    .await;
}

#[tokio::test]
async fn a_shared_blob_outlives_the_first_history_that_used_it() {
    each_store(HOUR, async |store, tenant| {
        let shared = Blob::new("tools");
        for _ in 0..6 {
            let (mut commit, _) = turn(None, 300_000);
            commit.blobs.push(shared.clone());
            store.commit(&tenant, commit).await.unwrap();
            assert_eq!(store.blob(&tenant, shared.digest).await.unwrap(), Some(shared.bytes.clone()));
        }
    })
    .await;
}

#[tokio::test]
async fn a_sweep_retires_abandoned_threads_only() {
    each_store(HOUR, async |store, tenant| {
        let abandoned = committed(store, &tenant, None, 100).await;
        let running = committed(store, &tenant, None, 100).await;
        committed(store, &tenant, None, 100).await;
        assert!(store.take(&tenant, abandoned.id, Duration::ZERO).await.unwrap());
        assert!(store.take(&tenant, running.id, HOUR).await.unwrap());

        let swept = store.sweep().await.unwrap();
        assert_eq!(swept.threads.iter().map(|thread| thread.turn).collect::<Vec<_>>(), [abandoned.id]);
        assert!(store.turn(&tenant, abandoned.id).await.unwrap().is_some());
    })
    .await;
}

#[tokio::test]
async fn expired_histories_are_gone_at_once_and_swept_in_batches() {
    each_store(Duration::ZERO, async |store, tenant| {
        let record = committed(store, &tenant, None, 100).await;
        for _ in 0..SWEEP_BATCH {
            committed(store, &tenant, None, 0).await;
        }
        assert!(store.turn(&tenant, record.id).await.unwrap().is_none());
        let (first, second) = (store.sweep().await.unwrap(), store.sweep().await.unwrap());
        assert_eq!((first.threads.len(), first.more, second.threads.len(), second.more), (SWEEP_BATCH, true, 1, false));
        assert!(store.blob(&tenant, record.inherited.tools.unwrap()).await.unwrap().is_none());
    })
    .await;
}

#[tokio::test]
async fn a_history_goes_with_its_last_row_unless_it_has_grown_meanwhile() {
    each_store(HOUR, async |store, tenant| {
        let root = committed(store, &tenant, None, 100).await;
        let removal = async || {
            let removes: Vec<Key> = store.rows(&tenant, root.id).await.unwrap().iter().map(|(key, _)| *key).collect();
            Commit { expects_rows: Some(removes.len()), removes, ..Commit::to(root.id) }
        };
        let stale = removal().await;
        let child = committed(store, &tenant, Some(&root), 100).await;
        assert!(matches!(store.commit(&tenant, stale).await, Err(StoreError::Conflict(_))));

        let retired = store.commit(&tenant, Commit { retires: vec![child.id], ..Commit::to(root.id) }).await.unwrap();
        assert_eq!(retired.iter().map(|thread| thread.turn).collect::<Vec<_>>(), [child.id]);
        assert_eq!(store.commit(&tenant, removal().await).await.unwrap()[0].turn, root.id);
        assert!(store.blob(&tenant, root.inherited.tools.unwrap()).await.unwrap().is_none());
    })
    .await;
}

#[tokio::test]
async fn a_refused_commit_takes_no_neighbour_with_it() {
    each_store(HOUR, async |store, tenant| {
        let turns = [100, 2 << 20, 100, 2 << 20, 100].map(|size| turn(None, size));
        let ids = turns.each_ref().map(|(_, record)| record.id);
        let results = futures_util::future::join_all(turns.map(|(commit, _)| store.commit(&tenant, commit))).await;
        for (nth, (id, result)) in ids.into_iter().zip(results).enumerate() {
            assert_eq!([result.is_ok(), store.turn(&tenant, id).await.unwrap().is_some()], [nth % 2 == 0; 2]);
        }
    })
    .await;
}

#[tokio::test]
async fn a_released_blob_goes_unless_another_history_uses_it() {
    each_store(HOUR, async |store, tenant| {
        let shared = Blob::new("file");
        let histories =
            [(); 2].map(|()| turn(None, 0)).map(|(commit, _)| Commit { blobs: vec![shared.clone()], ..commit });
        let ids = histories.each_ref().map(|commit| commit.history);
        for commit in histories {
            store.commit(&tenant, commit).await.unwrap();
        }
        for (history, stays) in [(ids[0], true), (ids[0], true), (ids[1], false)] {
            store.commit(&tenant, Commit { releases: vec![shared.digest], ..Commit::to(history) }).await.unwrap();
            assert_eq!(store.blob(&tenant, shared.digest).await.unwrap().is_some(), stays);
        }
    })
    .await;
}
