//! The `[defaults]` table.

use crate::rig::*;

#[tokio::test]
async fn a_model_has_each_default_that_it_does_not_set() {
    let top = "[defaults]\nbackend = 'mai'\ninstructions = 'Be brief.'\nfallbacks = ['spare']\n\
               maiagent = { sender = 'everybody', metadata = { team = 'all' } }";
    let spare = format!("[models.spare]\ntarget = '{}'", sandbox::CHATBOT);
    let model = "instructions = 'Be kind.'\nmaiagent.metadata = { team = 'own' }";
    let rig = Rig::with(Setup { top, model, tail: &spare, ..Setup::default() }).await;
    for (model, instructions, team) in [("mai", "Be kind.", "own"), ("spare", "Be brief.", "all")] {
        rig.turn(json!({"model": model, "input": "x"}), [say("a")]).await;
        assert_eq!(rig.sent_text().matches("Be ").count(), 1);
        assert_has(&rig.sent_text(), instructions);
        assert_eq!([&rig.sent()["sender"], &rig.sent()["metadata"]["team"]], ["everybody", team]);
    }
    rig.script_raw(503, "application/json", "{}");
    assert_eq!(rig.turn(json!({"input": "x"}), [say("a")]).await.header("x-bridge-model"), "spare");
}

#[tokio::test]
async fn a_models_own_restriction_keeps_the_default_one() {
    let top =
        "[defaults.maiagent.query_metadata.label_relations]\noperator = 'OR'\nconditions = [{ label_id = 'public' }]";
    let model = "maiagent.query_metadata.knowledge_bases = [{ knowledge_base_id = 'shop' }]";
    let rig = Rig::with(Setup { top, model, ..Setup::default() }).await;
    rig.turn(json!({"input": "x"}), [say("a")]).await;
    let sent = rig.sent().to_string();
    assert_has(&sent, "\"public\"");
    assert_has(&sent, "\"shop\"");
}

#[tokio::test]
async fn a_mistake_in_a_default_is_reported_at_its_own_line() {
    let (home, vendor) = (tempfile::tempdir().unwrap(), Sandbox::start().await.unwrap());
    for (top, words) in [
        ("[defaults]\nlangauge = 'en'", ":2:1: unknown field `langauge`"),
        ("[defaults]\ntools = 'promt'", ":2:9: unknown variant `promt`"),
        ("[defaults]\nfallbacks = ['nobody']", ":2:14: there is no [models.nobody]"),
        ("defaults = 'drop'", ":1:12: invalid type"),
    ] {
        let path = Setup { top, ..Setup::default() }.write(&home, &vendor);
        let (ok, printed) = run(command(home.path()).args(["check", "--config"]).arg(path)).await;
        assert!(!ok, "{top}");
        assert_has(&printed, words);
    }
}
