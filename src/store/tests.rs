//! One suite for every store. What a client can observe is tested through the binary instead.

use std::time::Duration;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use self::rig::deployment::{Deployment, Layout};
use super::clock::Reading;
use super::commit::Move;
use super::state::{Query, StoredBytes, blob_size};
use super::status::{SavedStatus, Upgrade};
use super::storage::HistoryScan;
use super::*;
use crate::config::{RedisAddress, StoreLocation, StoreSettings};
use crate::model::{Attachment, Blob, FileId, TurnId, now_seconds};

#[expect(dead_code, reason = "the tests of the binary use the rest")]
#[path = "../../tests/bridge/rig"]
mod rig {
    pub(super) mod deployment;
    pub(super) mod redis;
}

const HOUR: Duration = Duration::from_secs(3600);

#[tokio::test]
async fn memory() {
    suite(&StoreLocation::Memory).await;
}

#[tokio::test]
async fn sqlite() {
    let directory = tempfile::tempdir().unwrap();
    suite(&StoreLocation::Sqlite(directory.path().join("bridge.db"))).await;
}

#[tokio::test]
async fn redis_server() {
    redis_suite(Layout::Single).await;
}

#[tokio::test]
async fn redis_cluster() {
    redis_suite(Layout::Cluster).await;
}

#[tokio::test]
async fn redis_sentinel() {
    redis_suite(Layout::Sentinel).await;
}

async fn redis_suite(layout: Layout) {
    if rig::redis::has_redis() {
        let deployment = Deployment::start(layout);
        suite(&StoreLocation::Redis(Box::new(RedisAddress::parse(&deployment.url()).unwrap()))).await;
    }
}

async fn suite(location: &StoreLocation) {
    let case = |name: &str, retention| Case::new(location, name, retention);
    // This needs a store whose clock has not started.
    a_jump_of_the_clock_expires_nothing_and_a_short_pause_counts(location).await;
    a_thread_is_taken_once_until_it_is_put_back(case("take", HOUR)).await;
    another_tenant_finds_nothing(case("{apart}", HOUR)).await;
    a_refused_commit_leaves_no_trace_and_takes_no_neighbour_with_it(case("refuse", HOUR)).await;
    a_lock_has_one_holder(case("lock", HOUR)).await;
    the_least_recently_used_history_goes_whole(case("evict", HOUR)).await;
    a_blob_lasts_as_long_as_a_row_lists_it(case("blob", HOUR)).await;
    scans_go_both_ways_from_any_key(case("scan", HOUR)).await;
    a_removal_fails_if_its_history_was_used_meanwhile(case("race", HOUR)).await;
    an_erasure_stops_only_earlier_work_for_that_person(case("erase", HOUR)).await;
    the_counts_match_the_rows_after_any_commits_at_once(case("counts", HOUR)).await;

    let findings = case("check", HOUR).store.diagnose().await.unwrap();
    assert!(!findings.iter().any(|finding| matches!(finding, Finding::Failure(_))));
    expired_histories_are_swept_in_batches(case("expire", Duration::ZERO)).await;
    a_file_outlasts_the_retention_and_goes_when_it_expires(case("file", Duration::from_nanos(1))).await;
}

/// A tenant of its own, with a share of 1 MiB.
struct Case {
    store: Store,
    tenant: Tenant,
}

impl Case {
    fn new(location: &StoreLocation, name: &str, retention: Duration) -> Self {
        let settings = StoreSettings { location: location.clone(), retention, ..StoreSettings::default() };
        let store = Store::open(&settings, OldFormat::Upgrade, Digest::default()).unwrap();
        let tenant = TenantSettings { max_size: Some(1 << 20), ..TenantSettings::unrestricted(name) };
        Self { store: store.for_tenants(&[tenant]), tenant: Tenant::named(name) }
    }

    async fn commit(&self, commit: Commit) -> Result<(), StoreError> {
        self.store.commit(&self.tenant, commit).await
    }

    async fn add_turn(&self, parent: Option<&Turn>, size: usize) -> Turn {
        let (commit, stored) = turn(parent, size);
        self.commit(commit).await.unwrap();
        stored
    }

    async fn has(&self, turn: &Turn) -> bool {
        self.store.row(&self.tenant, Key::turn(turn.id)).await.unwrap().is_some()
    }

    async fn has_blob(&self, digest: Digest) -> bool {
        self.store.blob(&self.tenant, digest).await.unwrap().is_some()
    }

    async fn find(&self, turn: &Turn) -> &'static str {
        let free = self.store.free_threads(&self.tenant, [turn.id].into_iter()).await.unwrap().remove(0);
        match (free, self.store.is_thread_taken(&self.tenant, turn.id).await.unwrap()) {
            (Some(free), false) if free == turn.thread => "free",
            (None, true) => "taken",
            (None, false) => "none",
            (Some(_), _) => "other",
        }
    }

    async fn usage(&self) -> StoredBytes {
        self.store.storage().state(&self.tenant, Query::usage()).await.unwrap().usage()
    }

    async fn queued(&self) -> Vec<String> {
        let due = self.store.due_deletions(&self.tenant).await.unwrap();
        let mut states: Vec<_> = due.into_iter().map(|(_, deletion)| deletion.remote.state).collect();
        states.sort();
        states
    }
}

fn nobody() -> EndUsers {
    EndUsers::default()
}

struct Turn {
    id: TurnId,
    blob: Digest,
    thread: StoredThread,
}

/// Makes a turn with a blob of `size` bytes, and its thread, whose state is the turn's id.
fn turn(parent: Option<&Turn>, size: usize) -> (Commit, Turn) {
    let id = TurnId::mint();
    let history = parent.map_or(id, |parent| parent.thread.history);
    let blob = Blob::new(id.to_string().repeat(size / 37 + 1));
    let thread = Thread {
        turn: id,
        backend: "mai".into(),
        state: id.to_string(),
        calls: vec![],
        log: None,
        end_users: vec![],
        heard: None,
        tool_protocol: None,
        old_key: None,
        old_instructions: None,
    };
    let row = Row { blobs: vec![blob.digest], ..Row::new(Key::turn(id), &id) };
    let row = row.with_parent(parent.map(|parent| Key::turn(parent.id)));
    let commit = Commit::to(history).with_blobs(vec![blob.clone()]).put(row).put(thread.row());
    (commit, Turn { id, blob: blob.digest, thread: StoredThread { thread, history } })
}

async fn a_thread_is_taken_once_until_it_is_put_back(case: Case) {
    let Case { store, tenant } = &case;
    let stored = case.add_turn(None, 100).await;
    assert_eq!(case.find(&stored).await, "free");
    assert!(store.take_thread(tenant, &stored.thread, HOUR, &nobody()).await.unwrap());
    assert!(!store.take_thread(tenant, &stored.thread, HOUR, &nobody()).await.unwrap());
    assert_eq!(case.find(&stored).await, "taken");
    assert_eq!(case.queued().await, [""; 0]);
    store.put_back_thread(tenant, &stored.thread, &nobody()).await.unwrap();
    assert_eq!(case.find(&stored).await, "free");

    // Once its hold has run out, it is abandoned.
    assert!(store.take_thread(tenant, &stored.thread, Duration::ZERO, &nobody()).await.unwrap());
    assert_eq!(case.queued().await, [stored.id.to_string()]);
    assert!(case.has(&stored).await);
}

async fn another_tenant_finds_nothing(case: Case) {
    let stored = case.add_turn(None, 100).await;
    let other = Case { store: case.store.clone(), tenant: Tenant::named("other") };
    assert!(!other.has(&stored).await && !other.has_blob(stored.blob).await);
    assert_eq!(other.find(&stored).await, "none");
    assert!(other.store.all_keys(&other.tenant, Label::history(stored.thread.history)).await.unwrap().is_empty());
    assert!(!other.store.take_thread(&other.tenant, &stored.thread, HOUR, &nobody()).await.unwrap());
    other.commit(Commit::removing(stored.thread.history, vec![Key::turn(stored.id)])).await.unwrap();
    assert!(case.has(&stored).await);
}

async fn a_refused_commit_leaves_no_trace_and_takes_no_neighbour_with_it(case: Case) {
    let root = case.add_turn(None, 100).await;
    let key = Key::turn(root.id);
    let absent = Key::turn(TurnId::mint());
    let unmet = [
        (key, Expect::Absent),
        (key, Expect::Equal("x".into())),
        (key, Expect::Children(1)),
        (absent, Expect::Present),
    ];
    for (key, expect) in unmet {
        let (commit, rival) = turn(Some(&root), 100);
        assert_eq!(case.commit(commit.expect(key, expect)).await, Err(StoreError::Conflict(key)));
        assert!(!case.has(&rival).await && !case.has_blob(rival.blob).await);
    }
    let (mut commits, turns): (Vec<_>, Vec<_>) = (0..3).map(|_| turn(None, 100)).unzip();
    commits[1].expects.push((absent, Expect::Present));
    let results = futures_util::future::join_all(commits.into_iter().map(|commit| case.commit(commit))).await;
    assert_eq!(results, [Ok(()), Err(StoreError::Conflict(absent)), Ok(())]);
    for (stored, result) in turns.iter().zip(results) {
        assert_eq!(case.has(stored).await, result.is_ok());
    }
}

async fn a_lock_has_one_holder(Case { store, tenant }: Case) {
    let key = Key::turn(TurnId::mint());
    let held = store.lock(&tenant, key).await.unwrap().unwrap();
    assert!(store.is_locked(&tenant, key).await.unwrap());
    assert!(store.lock(&tenant, key).await.unwrap().is_none());
    assert!(store.lock(&Tenant::named("other"), key).await.unwrap().is_some());
    drop(held);
    store.flush_lock_releases().await;
    assert!(!store.is_locked(&tenant, key).await.unwrap());
    assert!(store.lock(&tenant, key).await.unwrap().is_some());
}

async fn the_least_recently_used_history_goes_whole(case: Case) {
    let kept = case.add_turn(None, 300_000).await;
    let root = case.add_turn(None, 150_000).await;
    let child = case.add_turn(Some(&root), 150_000).await;
    assert_eq!(case.store.chain(&case.tenant, Key::turn(child.id)).await.unwrap().len(), 2);
    tokio::time::sleep(Duration::from_millis(2)).await;
    assert!(case.store.take_thread(&case.tenant, &kept.thread, HOUR, &nobody()).await.unwrap());

    case.add_turn(None, 500_000).await;
    let mut retired = [root.id.to_string(), child.id.to_string()];
    retired.sort_unstable();
    assert_eq!(case.queued().await, retired);
    assert!(!case.has(&root).await && !case.has(&child).await && !case.has_blob(root.blob).await);
    assert!(case.has(&kept).await);
}

async fn a_file_outlasts_the_retention_and_goes_when_it_expires(case: Case) {
    let mut files = Vec::new();
    for (text, expires_at) in
        [("lasting", None), ("later", Some(now_seconds() + 3600)), ("expired", Some(now_seconds()))]
    {
        let blob = Blob::new(text);
        let content = Attachment {
            digest: blob.digest,
            filename: text.to_owned(),
            media_type: "text/plain".to_owned(),
            url: None,
            file_id: None,
            detail: None,
        };
        let file = StoredFile {
            id: FileId::mint(),
            filename: text.to_owned(),
            purpose: "vision".to_owned(),
            bytes: text.len(),
            expires_at,
            content,
            end_users: Vec::new(),
        };
        case.store.add_file(&case.tenant, &file, blob, &nobody()).await.unwrap();
        files.push(file);
    }
    assert_eq!(case.store.files(&case.tenant, None, None, false, 10).await.unwrap().len(), 2);
    case.store.sweep().await.unwrap();
    assert!(case.queued().await.is_empty());
    for (file, stays) in files.iter().zip([true, true, false]) {
        assert_eq!(case.store.file(&case.tenant, file.id).await.unwrap().is_some(), stays);
        assert_eq!(case.has_blob(file.content.digest).await, stays);
    }
}

async fn a_blob_lasts_as_long_as_a_row_lists_it(case: Case) {
    let blob = Blob::new("file");
    let ids = [TurnId::mint(), TurnId::mint()];
    for id in ids {
        let row = Row { blobs: vec![blob.digest], ..Row::new(Key::turn(id), &id) };
        case.commit(Commit::to(id).with_blobs(vec![blob.clone()]).put(row)).await.unwrap();
    }
    for (id, stays) in [(ids[0], true), (ids[0], true), (ids[1], false)] {
        case.commit(Commit::removing(id, vec![Key::turn(id)])).await.unwrap();
        assert_eq!(case.has_blob(blob.digest).await, stays);
    }
}

async fn scans_go_both_ways_from_any_key(case: Case) {
    let id = TurnId::mint();
    let rows = (0..300).map(|part| Row::new(Key::events(id, part), &part));
    case.commit(rows.fold(Commit::to(id), Commit::put)).await.unwrap();
    let label = Label::history(id);
    let after = Some(Key::events(id, 255));
    let scans = [
        (Scan::first(label, 2), [0, 1]),
        (Scan::last(label, 2), [299, 298]),
        (Scan { after, ..Scan::first(label, 2) }, [256, 257]),
        (Scan { after, ..Scan::last(label, 2) }, [254, 253]),
    ];
    for (scan, parts) in scans {
        assert_eq!(case.store.keys(&case.tenant, scan).await.unwrap(), parts.map(|part| Key::events(id, part)));
    }
}

async fn expired_histories_are_swept_in_batches(case: Case) {
    // The earlier cases' histories go first.
    while case.store.sweep().await.unwrap() {}
    let first = case.add_turn(None, 100).await;
    let long = case.add_turn(None, 0).await;
    let rows = (0..2500).map(|part| Row::new(Key::events(long.id, part), &part));
    case.commit(rows.fold(Commit::to(long.id), Commit::put)).await.unwrap();
    for _ in 0..HISTORIES_AT_ONCE {
        case.add_turn(None, 0).await;
    }
    assert_eq!([case.store.sweep().await, case.store.sweep().await], [Ok(true), Ok(false)]);
    assert!(!case.has(&first).await && !case.has_blob(first.blob).await);
    assert_eq!(case.usage().await.content, 0);
    assert!(!case.queued().await.is_empty());
}

async fn a_jump_of_the_clock_expires_nothing_and_a_short_pause_counts(location: &StoreLocation) {
    for (pause, stays) in [(365 * 24 * HOUR, true), (HOUR / 2, false)] {
        let case = Case::new(location, "clock", HOUR / 4);
        let storage = case.store.storage();
        let then = storage.system_time().await.unwrap() - storage::millis(pause);
        let (commit, stored) = turn(None, 100);
        storage.commit(&case.tenant, &commit, then).await.unwrap();
        let status = SavedStatus { clock: Reading { store: then, system: then }, upgrade: Upgrade::default() };
        storage.commit(&Tenant::of_store(), &status.commit(), then).await.unwrap();

        case.store.sweep().await.unwrap();
        assert_eq!(case.has(&stored).await, stays);
    }
}

async fn a_removal_fails_if_its_history_was_used_meanwhile(case: Case) {
    let root = case.add_turn(None, 100).await;
    let oldest = HistoryScan::oldest(Keep::Responses.positions());
    let from = case.store.storage().histories(&case.tenant, oldest).await.unwrap()[0].last_use;
    case.add_turn(Some(&root), 100).await;
    let moves = vec![Move { history: root.id, from, keep: Keep::Responses }];
    let removal = Commit { moves, ..Commit::removing(root.id, vec![Key::turn(root.id)]) };
    assert!(matches!(case.commit(removal).await, Err(StoreError::Conflict(_))));
    assert!(case.has(&root).await);
}

async fn an_erasure_stops_only_earlier_work_for_that_person(case: Case) {
    let Case { store, tenant } = &case;
    let [ann, bob] = ["ann", "bob"].map(Label::end_user);
    let erasures = [ann, Label::end_user("cy"), Label::end_user("di")].map(|label| store.add_erasure(tenant, label));
    futures_util::future::try_join_all(erasures).await.unwrap();
    assert_eq!(store.erasure_count(tenant).await, Ok(3));
    for (labels, began_after, result) in
        [(vec![bob, ann], 0, Err(StoreError::Erased)), (vec![bob], 0, Ok(())), (vec![ann], 3, Ok(()))]
    {
        let (commit, stored) = turn(None, 100);
        assert_eq!(case.commit(commit.unless_erased(&EndUsers::new(labels, began_after))).await, result);
        assert_eq!(case.has(&stored).await, result.is_ok());
    }
}

/// Commits at random to a few rows, histories and blobs, several at a time, and then adds up what is there.
async fn the_counts_match_the_rows_after_any_commits_at_once(case: Case) {
    let mut random = StdRng::seed_from_u64(1);
    let histories: Vec<TurnId> = (0..3).map(|_| TurnId::mint()).collect();
    let mut keys: Vec<Key> = (0..6).map(|_| Key::turn(TurnId::mint())).collect();
    keys.extend([Key::file(FileId::mint()), Key::deletion(TurnId::mint())]);
    let blobs: Vec<Blob> = (1..4).map(|nth| Blob::new("b".repeat(1000 * nth))).collect();
    for _ in 0..60 {
        let mut commit = || {
            let key = keys[random.random_range(0..keys.len())];
            let blob = &blobs[random.random_range(0..blobs.len())];
            let mut row = Row { blobs: vec![blob.digest], ..Row::new(key, &"v".repeat(random.random_range(0..500))) };
            row.keep = if random.random_ratio(1, 8) { Keep::Conversation } else { Keep::Responses };
            row.due_in = (!key.is(Kind::Turn)).then_some(HOUR);
            let mut commit = Commit::to(histories[random.random_range(0..3)]).with_blobs(vec![blob.clone()]);
            commit.removes.extend(keys.iter().filter(|_| random.random_ratio(1, 6)));
            case.commit(commit.put(row))
        };
        futures_util::future::try_join_all([commit(), commit(), commit(), commit()]).await.unwrap();

        let mut query =
            Query { rows: keys.clone(), blobs: blobs.iter().map(|blob| blob.digest).collect(), ..Query::usage() };
        query.histories.extend(&histories);
        let state = case.store.storage().state(&case.tenant, query).await.unwrap();
        let headers: Vec<_> = state.rows.values().flatten().collect();
        let mut size = headers.iter().map(|header| header.size).sum::<u64>();
        for blob in &blobs {
            let uses = headers.iter().filter(|header| header.blobs.contains(&blob.digest)).count();
            assert_eq!((state.blob(blob.digest).uses, case.has_blob(blob.digest).await), (uses as i64, uses > 0));
            size += if uses > 0 { blob_size(blob.bytes.len() as u64) } else { 0 };
        }
        let mut kept = 0;
        for id in &histories {
            let weight = headers.iter().filter(|header| header.history == *id).map(|header| header.weight).sum::<u64>();
            let history = state.history(*id);
            assert_eq!((history.weight, history.last_use.is_some()), (weight.cast_signed(), weight > 0));
            kept += if history.last_use.is_some_and(|last_use| !last_use.keep.is_evictable()) { weight } else { 0 };
        }
        let weight_of = |key: &Key| state.rows[key].as_ref().map_or(0, |header| header.weight);
        let StoredBytes { kept: counted, files, records, .. } = state.usage();
        assert_eq!([state.size, counted, files, records], [size, kept, weight_of(&keys[6]), weight_of(&keys[7])]);
    }
}
