//! A Rebyte manifest of either generation gives a model its tools and instructions.

use std::fs;

use crate::rig::*;

const FIRST_GENERATION: &str = r#"
name = "Shop"
llm = "deepseek-v4-pro"
prompt_file = "prompt.md"

[[client_tools]]
type = "function"
name = "present_products"
description = "Show cards."
strict = true
[client_tools.parameters]
type = "object"
required = ["product_ids"]
additionalProperties = false
[client_tools.parameters.properties.product_ids]
type = "array"
minItems = 1
maxItems = 20
items = { type = "string" }
"#;

const SECOND_GENERATION: &str = r#"
model = "gpt-6-luna"
instructions = "Sell tents."
[[tools]]
type = "web_search"
[[tools]]
type = "function"
name = "present_products"
description = "Show cards."
parameters = { type = "object", title = "Cards", properties = { product_ids = { type = "array", items = { type = "string" } } } }
"#;

#[tokio::test]
async fn an_agent_moves_to_maiagent_without_retyping() {
    for (manifest, ignored) in [(FIRST_GENERATION, "name, llm"), (SECOND_GENERATION, "model, tools[0] (web_search)")] {
        let agent = tempfile::tempdir().unwrap();
        fs::write(agent.path().join("agent.toml"), manifest.replace('\n', "\r\n")).unwrap();
        fs::write(agent.path().join("prompt.md"), "Sell tents.\n").unwrap();
        let model = format!("agent_file = '{}/agent.toml'\ninstructions = 'Be brief.'", agent.path().display());
        let rig = Rig::with(Setup { model: &model, ..Setup::default() }).await;

        let arguments = json!({"product_ids": ["t1"]});
        assert_eq!(
            rig.turn(json!({"input": "x"}), [call("present_products", arguments.clone())]).await.arguments(),
            arguments
        );
        assert_has(&rig.sent_text(), "```\nSell tents.\n\nBe brief.\n```");
        assert_eq!(rig.process.logged("ignored in agent_file", 1).await[0]["keys"], ignored);
        let (_, printed) = run(command(rig.directory.path()).args(["check", "--config", "bridge.toml"])).await;
        assert_has(&printed, &format!("mai: ignored in agent_file: {ignored}\n"));
    }
}

#[tokio::test]
async fn a_mistake_in_a_manifest_names_its_place() {
    let home = tempfile::tempdir().unwrap();
    let vendor = Sandbox::start().await.unwrap();
    Setup { model: "agent_file = 'agent.toml'", ..Setup::default() }.write(&home, &vendor);
    let loose = FIRST_GENERATION.replace("prompt_file", "prompt").replace("additionalProperties = false", "");
    for (manifest, words) in [
        ("\nname = ", "agent.toml:2: "),
        ("prompt = 'a'\ninstructions = 'b'", "prompt and instructions both give instructions"),
        (FIRST_GENERATION, "prompt_file: cannot read prompt.md"),
        (&loose, "agent.toml: client_tools[0].parameters.additionalProperties"),
    ] {
        fs::write(home.path().join("agent.toml"), manifest).unwrap();
        let (ok, printed) = run(command(home.path()).args(["check", "--config", "bridge.toml"])).await;
        assert!(!ok);
        assert_has(&printed, words);
    }
}
