//! The text of a configuration file, so that each error can start with its line and column.

use std::ops::Range;
use std::path::{Path, PathBuf};

use indexmap::{IndexMap, IndexSet};

use super::spanned::Spanned;
use super::{Inputs, Keys};
use crate::model::Secret;
use crate::vendors::KINDS;

pub(super) struct Source<'a> {
    pub(super) path: &'a Path,
    pub(super) text: &'a str,
    pub(super) keys: Keys,
    pub(super) inputs: &'a Inputs,
}

impl Source<'_> {
    /// Reads the key of the table `owner`, which must name either a variable or a file.
    pub(super) fn key(
        &self,
        owner: &Spanned<String>,
        variable: &Option<Spanned<String>>,
        file: &Option<Spanned<String>>,
    ) -> Result<Secret, String> {
        match (variable, file) {
            (Some(variable), None) => self.checked(variable, |name| self.keys.read_variable(name)),
            (None, Some(file)) => {
                self.checked(file, |path| self.keys.read_file(&self.directory().join(path), self.inputs))
            }
            _ => Err(self.mistake(owner.span(), &format!("{owner} needs exactly one of api_key_env and api_key_file"))),
        }
    }

    /// Runs `check` on a setting, and puts the setting's position before its error.
    pub(super) fn checked<T>(
        &self,
        value: &Spanned<String>,
        check: impl Fn(&str) -> Result<T, String>,
    ) -> Result<T, String> {
        check(value.get_ref()).map_err(|cause| self.mistake(value.span(), &cause))
    }

    /// Does the same for a setting that may be absent.
    pub(super) fn optional<T>(
        &self,
        value: &Option<Spanned<String>>,
        check: impl Fn(&str) -> Result<T, String>,
    ) -> Result<Option<T>, String> {
        value.as_ref().map(|value| self.checked(value, check)).transpose()
    }

    /// Returns the file's directory. Relative paths count from it, so that the working directory does not matter.
    pub(super) fn directory(&self) -> &Path {
        self.path.parent().unwrap_or(Path::new(""))
    }

    /// Returns the whole path of a file that another part reads and reports on, and has it watched for changes.
    pub(super) fn watched_path(&self, path: Option<&Path>) -> Option<PathBuf> {
        let path = self.directory().join(path?);
        self.inputs.read(&path).ok();
        Some(path)
    }

    /// Checks that a section has a table for each of these names.
    pub(super) fn all_defined<T>(
        &self,
        names: &[Spanned<String>],
        section: &str,
        tables: &IndexMap<Spanned<String>, T>,
    ) -> Result<Vec<String>, String> {
        let checked: IndexSet<String> = names
            .iter()
            .map(|name| self.checked(name, |name| defined(name, section, tables)))
            .collect::<Result<_, _>>()?;
        Ok(checked.into_iter().collect())
    }

    /// Writes a TOML error, with a hint for the usual causes.
    pub(super) fn parse_error(&self, cause: &toml::de::Error) -> String {
        let span = cause.span().unwrap_or(0..0);
        let line = self.text.get(..span.start).and_then(|before| before.lines().last()).unwrap_or_default();
        let splits_name = line.starts_with("[models.") && line.matches('.').count() == 2 && line.ends_with('.');
        let hint = if splits_name {
            "; a name with a dot needs quotes, like [models.\"gpt-4.1\"]"
        } else if line.contains('\\') && line.contains('"') {
            "; write a Windows path in 'single quotes'"
        } else if cause.message().starts_with("unknown field `api_key`") {
            "; keys never go in this file"
        } else {
            ""
        };
        self.mistake(span, cause.message()) + &vendor_tables_hint(cause.message()) + hint
    }

    /// Writes an error that starts with its position.
    pub(super) fn mistake(&self, span: Range<usize>, cause: &str) -> String {
        format!("{}: {}", self.place(span), cause.trim())
    }

    /// Writes a position as `path:line:column`.
    pub(super) fn place(&self, span: Range<usize>) -> String {
        let before = self.text.get(..span.start).unwrap_or_default();
        let column = before.chars().rev().take_while(|&c| c != '\n').count() + 1;
        format!("{}:{}:{column}", self.path.display(), before.matches('\n').count() + 1)
    }
}

/// Checks that a section has a table of this name, and returns the name.
pub(super) fn defined<T>(name: &str, section: &str, tables: &IndexMap<Spanned<String>, T>) -> Result<String, String> {
    let names: Vec<&str> = tables.keys().map(|name| name.get_ref().as_str()).collect();
    match names.as_slice() {
        names if names.contains(&name) => Ok(name.to_owned()),
        [] => Err(format!("there is no [{section}.{name}] table; add it")),
        names => Err(format!("there is no [{section}.{name}] table; add it, or choose from {}", names.join(", "))),
    }
}

/// Completes the list of a model's keys, from which the vendors' tables are missing because they are read apart.
fn vendor_tables_hint(message: &str) -> String {
    if !message.starts_with("unknown field") || !message.contains("`client_tools`") {
        return String::new();
    }
    KINDS.iter().filter(|kind| kind.model_options.is_some()).map(|kind| format!(", `{}`", kind.name())).collect()
}
