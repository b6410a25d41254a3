//! `init`: writes a configuration file for the assistants of a MaiAgent account.

use std::fs::File;
use std::io::{self, Write};
use std::path::Path;

use futures_util::{StreamExt, TryStreamExt, stream};

use super::{USUAL_FILE, print};
use crate::catalog::Catalog;
use crate::config::{Assistant, Config, Flags, Inputs, Keys, starter_file};
use crate::model::{Error, ErrorKind, Tenant};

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
        return Err("the key works, but it can use no assistant; create one at MaiAgent".to_owned());
    }
    let text = starter_file(&config, &assistants)?;

    let written = File::create_new(path).and_then(|mut file| file.write_all(text.as_bytes()));
    written.map_err(|cause| match cause.kind() {
        io::ErrorKind::AlreadyExists => exists(),
        _ => format!("cannot write {}: {cause}", path.display()),
    })?;
    print(format_args!("Wrote {} with these models:", path.display()));
    for assistant in &assistants {
        let mode = if assistant.ignores_tools { ": outside Agent mode, so see `tools` in the file" } else { "" };
        print(format_args!("  {}{mode}", assistant.name));
    }
    let flag = if path == USUAL_FILE { String::new() } else { format!(" --config {path:?}") };
    print(format_args!("Next:\n  responses-bridge check --live{flag}\n  responses-bridge serve{flag}"));
    Ok(())
}

/// Reads the settings of each assistant that the variables give. One that is listed but closed to the key is left out.
async fn assistants(catalog: &Catalog) -> Result<Vec<Assistant>, Error> {
    let tenant = &Tenant::named(Tenant::DEFAULT);
    let is_whole_account = catalog.models().next().is_none();
    let read = |name: String| async move {
        let model = catalog.model(tenant, &name).await?;
        let backend = model.backend();
        // The next two questions get no answer if the settings cannot be read, and the file would then be a guess.
        match model.vendor.in_time(backend.target_name(&model.target)).await {
            Ok(_) => {}
            Err(error) if error.kind == ErrorKind::VendorKeyRejected && is_whole_account => {
                print(format_args!("Left out {name}, whose settings this key may not read."));
                return Ok(None);
            }
            Err(error) => return Err(Error { message: format!("{name}: {}", error.message), ..error }),
        }
        Ok(Some(Assistant {
            id: model.target.id.clone(),
            ignores_tools: backend.why_tools_are_ignored(&model.target).await.is_some(),
            shares_memory: backend.why_memory_is_shared(&model.target).await.is_some(),
            name,
        }))
    };
    let names = catalog.list(tenant).await?.into_iter().map(|model| model.name);
    let assistants: Vec<_> = stream::iter(names).map(read).buffered(PARALLEL_REQUESTS).try_collect().await?;
    Ok(assistants.into_iter().flatten().collect())
}

const PARALLEL_REQUESTS: usize = 4;
