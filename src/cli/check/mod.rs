//! `check`: validates the configuration, and with `--live` asks the vendors.

mod probe;
mod remedy;
mod resources;
mod store;
mod trial;
mod turn;

use std::time::Duration;

use super::print;
use crate::catalog::{Catalog, Model, Survey};
use crate::config::Config;
use crate::model::{Error, ErrorKind, Tenant};

pub(super) async fn run(config: Config, live: bool, probe: bool) -> Result<(), String> {
    // A probe changes the configuration's store, so the real one is tried first.
    let findings = if live { store::findings(&config).await } else { Vec::new() };
    let models = check_models(config, live, probe).await;
    models.and(store::report(&findings))
}

async fn check_models(mut config: Config, live: bool, probe: bool) -> Result<(), String> {
    let survey = Survey::new(&config)?;
    let catalog = &survey.catalog;
    let count = catalog.models().count();
    let version = env!("CARGO_PKG_VERSION");
    let models =
        if count == 0 { "every assistant of the account".to_owned() } else { format!("{count} named model(s)") };
    print(format_args!("responses-bridge {version}: the configuration is valid, with {models}"));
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
        if probe {
            return Err("--probe spends turns, so name one chatbot with MAIAGENT_CHATBOT_ID".to_owned());
        }
        return ask_about_account(catalog).await;
    }

    let mut failed = 0;
    for model in catalog.models() {
        // Without a file a model is named after its chatbot, and this output is meant for bug reports.
        let name = if config.any_chatbot.is_some() { &model.target.setting } else { &model.name };
        if let Err(error) = ask(&mut config, model, name, probe).await {
            print(format_args!("{name}: FAILED: {}", error.message));
            failed += 1;
        }
    }
    match (failed, resources::run(&survey).await) {
        (0, 0) => Ok(()),
        (0, others) => Err(format!("{others} server(s), knowledge base(s) or inbox(es) failed")),
        _ => Err(format!("{failed} of {count} model(s) failed")),
    }
}

/// Asks about every chatbot that the key can reach. One outside Agent mode is no failure, since nobody has chosen it.
async fn ask_about_account(catalog: &Catalog) -> Result<(), String> {
    let tenant = Tenant::named(Tenant::DEFAULT);
    let listed = catalog.list(&tenant).await.map_err(|error| error.message)?;
    let inspect_named = async |name: &str| {
        let model = catalog.model(&tenant, name).await?;
        inspect(&model).await
    };
    let mut failed = 0;
    for name in listed.iter().map(|model| &model.name) {
        match inspect_named(name).await {
            Ok(finding) => print(format_args!("{name}: {finding}")),
            Err(error) => {
                print(format_args!("{name}: FAILED: {}", error.message));
                failed += 1;
            }
        }
    }
    match (failed, listed.len()) {
        (_, 0) => Err("the key works, but its account has no assistant; create one at MaiAgent".to_owned()),
        (0, _) => Ok(()),
        (failed, count) => Err(format!("{failed} of {count} assistant(s) failed")),
    }
}

/// Asks one model's vendor, and prints what it finds.
async fn ask(config: &mut Config, model: &Model, name: &str, probe: bool) -> Result<(), Error> {
    let backend = model.backend();

    let finding = inspect(model).await?;
    model.check_takes_tools().await?;
    print(format_args!("{name}: {finding}"));
    if !probe {
        return Ok(());
    }
    if !backend.profile().keeps_threads {
        return probe::run(config, model).await;
    }
    for (question, finding) in
        within(model.vendor.timeouts.overall, backend.probe(&model.target, &model.own_options()?)).await?
    {
        print(format_args!("  {question}: {finding}"));
    }
    Ok(())
}

/// Asks the vendor about a model's target, and spends no turn.
async fn inspect(model: &Model) -> Result<String, Error> {
    model.vendor.in_time(model.backend().inspect(&model.target, &model.own_tools()?)).await
}

async fn within<T>(limit: Duration, work: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
    let too_late = |_| Error::vendor(ErrorKind::VendorTimeout, format!("no answer within {limit:?}"));
    tokio::time::timeout(limit, work).await.map_err(too_late)?
}
