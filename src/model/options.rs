//! The request fields whose fate depends on the vendor, such as `temperature`.

use serde_json::value::RawValue;

/// The options that ask for something other than the default, in the order in which they were given.
#[derive(Clone, Default)]
pub(crate) struct RequestOptions(pub(crate) Vec<RequestOption>);

#[derive(Clone)]
pub(crate) struct RequestOption {
    /// The engine's name for it. `docs/reference/fields.md` lists them.
    pub(crate) name: String,
    pub(crate) value: Box<RawValue>,
    pub(crate) kind: OptionKind,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum OptionKind {
    Known,
    /// The client's API has no such field. Unless it holds a vendor's own options, it is dropped.
    Foreign,
    /// It turns on a hosted tool, even when it is empty. No vendor is sent it, so it is refused.
    HostedTool,
}

impl RequestOptions {
    pub(crate) fn add(&mut self, name: &str, value: Box<RawValue>) {
        self.add_as(OptionKind::Known, name, value);
    }

    pub(crate) fn add_foreign(&mut self, name: &str, value: Box<RawValue>) {
        self.add_as(OptionKind::Foreign, name, value);
    }

    pub(crate) fn add_as(&mut self, kind: OptionKind, name: &str, value: Box<RawValue>) {
        self.0.push(RequestOption { name: name.to_owned(), value, kind });
    }

    /// Gives an option this value, in its place if it has one. `None` removes it.
    pub(crate) fn set(&mut self, name: &str, value: Option<Box<RawValue>>) {
        let place = self.0.iter().position(|option| option.name == name).unwrap_or(self.0.len());
        self.0.retain(|option| option.name != name);
        if let Some(value) = value {
            self.0.insert(place, RequestOption { name: name.to_owned(), value, kind: OptionKind::Known });
        }
    }

    /// Whether the answer is to have the log probabilities of its tokens.
    pub(crate) fn wants_logprobs(&self) -> bool {
        self.get("logprobs").or(self.get("top_logprobs")).is_some()
    }

    /// Returns `max_output_tokens`.
    pub(crate) fn token_limit(&self) -> Option<u64> {
        self.get("max_output_tokens")?.get().parse().ok()
    }

    /// Returns the last value of an option that the client's API has.
    pub(crate) fn get(&self, name: &str) -> Option<&RawValue> {
        let option = self.0.iter().rfind(|option| option.name == name && option.kind == OptionKind::Known)?;
        Some(&option.value)
    }
}
