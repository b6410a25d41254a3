//! The request fields whose fate depends on the vendor, such as `temperature`.

use serde_json::value::RawValue;

/// The options that ask for something other than the default, in the order in which they were given.
#[derive(Clone, Default)]
pub(crate) struct RequestOptions(pub(crate) Vec<RequestOption>);

#[derive(Clone)]
pub(crate) struct RequestOption {
    /// The engine's name for it. `docs/options.md` lists them.
    pub(crate) name: String,
    pub(crate) value: Box<RawValue>,
    /// Whether the client's API has no such field. Unless it holds a vendor's own options, it is dropped.
    pub(crate) is_foreign: bool,
}

impl RequestOptions {
    pub(crate) fn add(&mut self, name: &str, value: &RawValue) {
        self.0.push(RequestOption { name: name.to_owned(), value: value.to_owned(), is_foreign: false });
    }

    pub(crate) fn add_foreign(&mut self, name: &str, value: &RawValue) {
        self.0.push(RequestOption { name: name.to_owned(), value: value.to_owned(), is_foreign: true });
    }

    /// Returns the last value of an option that the client's API has.
    pub(crate) fn get(&self, name: &str) -> Option<&RawValue> {
        let option = self.0.iter().rfind(|option| option.name == name && !option.is_foreign)?;
        Some(&option.value)
    }
}
