//! Reads keys from variables and files.

use std::path::Path;

use super::Inputs;
use crate::env::variable;
use crate::model::Secret;

/// Whether keys are read. Commands that call no vendor and serve no client work without them.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Keys {
    Read,
    Skip,
}

impl Keys {
    pub(super) fn read_variable(self, name: &str) -> Result<Secret, String> {
        if self == Self::Skip {
            return Ok(unread());
        }
        // People paste the key itself where its variable's name belongs.
        let is_name = name.bytes().all(|byte| byte.is_ascii_uppercase() || byte.is_ascii_digit() || byte == b'_');
        match variable(name) {
            Some(value) => checked(&value, name.to_owned()),
            None if is_name => Err(format!("the environment variable {name} is not set; set it to the key")),
            None => Err("no environment variable has this name; give the variable's name here, not the key".to_owned()),
        }
    }

    pub(super) fn read_file(self, path: &Path, inputs: &Inputs) -> Result<Secret, String> {
        match self {
            Self::Read => checked(&inputs.read(path)?, path.display().to_string()),
            Self::Skip => Ok(unread()),
        }
    }
}

/// Makes a key from what a setting holds, without the space or byte order mark around it.
pub(super) fn checked(value: &str, setting: String) -> Result<Secret, String> {
    let value = value.trim_start_matches('\u{feff}').trim();
    if value.is_empty() || !value.bytes().all(|byte| byte.is_ascii_graphic()) {
        return Err(format!("{setting} must hold the key alone: one word of printable ASCII"));
    }
    Ok(Secret { value: value.into(), setting })
}

fn unread() -> Secret {
    Secret { value: Default::default(), setting: String::new() }
}
