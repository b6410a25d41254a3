//! Keys, in a type that cannot be printed.

use std::path::Path;

use secrecy::{ExposeSecret, SecretString};

use super::{Inputs, environment};

#[derive(Clone)]
pub(crate) struct Secret {
    pub(crate) value: SecretString,
    /// Where it came from, which is what an error names.
    pub(crate) setting: String,
}

/// Commands that call no vendor and serve no client work without the keys.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Keys {
    Read,
    Skip,
}

impl Secret {
    pub(super) fn new(value: &str, setting: String) -> Result<Self, String> {
        let value = value.trim_start_matches('\u{feff}').trim();
        if value.is_empty() || !value.bytes().all(|byte| byte.is_ascii_graphic()) {
            return Err(format!("{setting} must hold the key alone: one word of printable ASCII"));
        }
        Ok(Self { value: value.into(), setting })
    }

    pub(super) fn from_variable(name: &str, keys: Keys) -> Result<Self, String> {
        // People paste the key itself where its variable's name belongs.
        let is_name = name.bytes().all(|byte| byte.is_ascii_uppercase() || byte.is_ascii_digit() || byte == b'_');
        match environment::variable(name) {
            _ if keys == Keys::Skip => Ok(Self::unread()),
            Some(value) => Self::new(&value, name.to_owned()),
            None if is_name => Err(format!("the environment variable {name} is not set; set it to the key")),
            None => Err("no environment variable has this name; give the variable's name here, not the key".to_owned()),
        }
    }

    pub(super) fn from_file(path: &Path, keys: Keys, inputs: &Inputs) -> Result<Self, String> {
        if keys == Keys::Skip {
            return Ok(Self::unread());
        }
        Self::new(&inputs.read(path)?, path.display().to_string())
    }

    pub(super) fn equals(&self, other: &Self) -> bool {
        self.value.expose_secret() == other.value.expose_secret()
    }

    fn unread() -> Self {
        Self { value: SecretString::default(), setting: String::new() }
    }
}
