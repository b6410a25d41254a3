//! `check`: validates the configuration, and with `--live` asks the vendors.

use super::print;
use crate::config::Config;
use crate::engine::{Catalog, Model};
use crate::model::Error;

pub(super) async fn run(config: &Config, live: bool, probe: bool) -> Result<(), String> {
    let catalog = Catalog::new(config)?;
    let count = catalog.models().count();
    let version = env!("CARGO_PKG_VERSION");
    print(format_args!("responses-bridge {version}: the configuration is valid, with {count} named model(s)"));
    for model in catalog.models().filter(|model| !model.settings.ignored_keys.is_empty()) {
        print(format_args!("{}: ignored in agent_file: {}", model.name, model.settings.ignored_keys.join(", ")));
    }
    for (name, backend) in &config.backends {
        if let Some(dialect) = &backend.dialect.name {
            print(format_args!("backends.{name}: the dialect is {dialect}"));
        }
    }
    if !live {
        return Ok(());
    }
    if count == 0 {
        return Err("there is no chatbot to ask about; set MAIAGENT_CHATBOT_ID".to_owned());
    }

    let mut failed = 0;
    for model in catalog.models() {
        // Without a file a model is named after its chatbot, and this output is meant for bug reports.
        let name = if config.any_chatbot.is_some() { &model.target.setting } else { &model.name };
        let limit = model.vendor.timeouts.first_byte;
        match tokio::time::timeout(limit, ask(model, name, probe)).await {
            Ok(Ok(())) => continue,
            Ok(Err(error)) => print(format_args!("{name}: FAILED: {}", error.message)),
            Err(_) => print(format_args!("{name}: FAILED: no answer within {limit:?}")),
        }
        failed += 1;
    }
    if failed == 0 { Ok(()) } else { Err(format!("{failed} of {count} model(s) failed")) }
}

/// Asks one model's vendor, and prints what it finds.
async fn ask(model: &Model, name: &str, probe: bool) -> Result<(), Error> {
    print(format_args!("{name}: {}", model.backend().inspect(&model.target, &model.own_tools()?).await?));
    if probe {
        for (question, finding) in model.backend().probe(&model.target).await? {
            print(format_args!("  {question}: {finding}"));
        }
    }
    Ok(())
}
