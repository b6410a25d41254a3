//! Keys, in a type that cannot be printed.

use secrecy::{ExposeSecret, SecretString};

#[derive(Clone)]
pub(crate) struct Secret {
    pub(crate) value: SecretString,
    /// The setting that it came from, which is what an error names.
    pub(crate) setting: String,
}

impl Secret {
    pub(crate) fn equals(&self, other: &Self) -> bool {
        self.value.expose_secret() == other.value.expose_secret()
    }
}
