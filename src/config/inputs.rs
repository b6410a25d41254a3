//! The files that a configuration was read from, so that a change to any of them can be noticed.

use std::cell::RefCell;
use std::path::{Path, PathBuf};

use crate::model::Digest;

/// Each file and the digest of its content, if it could be read. Unlike a time, that also shows a swapped link or mount.
#[derive(Clone, Default, PartialEq)]
pub(crate) struct Inputs(RefCell<Vec<(PathBuf, Option<Digest>)>>);

impl Inputs {
    /// Reads a file, and records its digest.
    pub(super) fn read(&self, path: &Path) -> Result<String, String> {
        let text = std::fs::read_to_string(path);
        // A pipe can be read only once.
        if text.is_err() || path.is_file() {
            self.0.borrow_mut().push((path.to_owned(), text.as_ref().ok().map(|text| Digest::of([text.as_bytes()]))));
        }
        text.map_err(|cause| {
            let hint = match cause.kind() {
                std::io::ErrorKind::InvalidData => "; save it as UTF-8",
                _ if path.to_string_lossy().contains(char::is_control) => "; write a Windows path in 'single quotes'",
                _ if path.iter().any(|part| part == "~") => "; a ~ is not expanded here",
                _ => "",
            };
            format!("cannot read {}: {cause}{hint}", path.display())
        })
    }

    /// Reads the same files again, and returns their present digests.
    pub(crate) fn reread(&self) -> Self {
        let now = Self::default();
        for (path, _) in self.0.borrow().iter() {
            now.read(path).ok();
        }
        now
    }
}
