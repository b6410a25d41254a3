//! `init`: writes a configuration file for the assistants of a MaiAgent account.

use std::fs::File;
use std::io::{ErrorKind, Write};
use std::path::Path;

use futures_util::{StreamExt, TryStreamExt, stream};

use super::print;
use crate::catalog::Catalog;
use crate::config::{Assistant, Config, Flags, Inputs, Keys, starter_file};
use crate::model::{Error, Tenant};

pub(super) async fn run(path: &Path) -> Result<(), String> {
    let exists = || format!("{} exists; move it away, or name another file with --config", path.display());
    if path.exists() {
        return Err(exists());
    }
    if crate::env::variable("MAIAGENT_API_KEY").is_none() {
        return Err(
            "set MAIAGENT_API_KEY to your MaiAgent key, and MAIAGENT_BASE_URL for a private deployment".to_owned()
        );
    }
    let config = Config::load(&Flags::default(), Keys::Read, &Inputs::default())?;
    let assistants = assistants(&Catalog::new(&config)?).await.map_err(|error| error.message)?;
    if assistants.is_empty() {
        return Err("the key works, but its account has no assistant; create one at MaiAgent".to_owned());
    }
    let text = starter_file(&config, &assistants)?;

    let written = File::create_new(path).and_then(|mut file| file.write_all(text.as_bytes()));
    written.map_err(|cause| match cause.kind() {
        ErrorKind::AlreadyExists => exists(),
        _ => format!("cannot write {}: {cause}", path.display()),
    })?;
    let path = path.display();
    print(format_args!("Wrote {path} with these models:"));
    for assistant in &assistants {
        let mode = if assistant.ignores_tools { ": outside Agent mode, so see `tools` in the file" } else { "" };
        print(format_args!("  {}{mode}", assistant.name));
    }
    print(format_args!(
        "Next:\n  responses-bridge check --live --config {path}\n  responses-bridge serve --config {path}"
    ));
    Ok(())
}

/// Reads the settings of each assistant that the variables give.
async fn assistants(catalog: &Catalog) -> Result<Vec<Assistant>, Error> {
    let tenant = &Tenant::named(Tenant::DEFAULT);
    let read = |name: String| async move {
        let model = catalog.model(tenant, &name).await?;
        let backend = model.backend();
        // The next two questions get no answer if the settings cannot be read, and the file would then be a guess.
        let readable = model.vendor.in_time(backend.target_name(&model.target)).await;
        readable.map_err(|error| Error { message: format!("{name}: {}", error.message), ..error })?;
        Ok(Assistant {
            id: model.target.id.clone(),
            ignores_tools: backend.why_tools_are_ignored(&model.target).await.is_some(),
            shares_memory: backend.why_memory_is_shared(&model.target).await.is_some(),
            name,
        })
    };
    let names = catalog.list(tenant).await?.into_iter().map(|model| model.name);
    stream::iter(names).map(read).buffered(PARALLEL_REQUESTS).try_collect().await
}

const PARALLEL_REQUESTS: usize = 4;
