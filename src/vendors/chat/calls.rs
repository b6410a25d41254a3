//! Puts calls together from their deltas.
//!
//! `index` and `id` are only hints. Servers leave either out, give every call the same, or make up a new id for each
//! delta. They split names, repeat them, and repeat arguments.

use std::borrow::Cow;

use serde_json::value::RawValue;

use super::lenient::Object;
use super::vendor_fields;
use crate::json;
use crate::model::{MAX_OPEN_CALLS, VendorFields};
use crate::tools::VendorCall;
use crate::vendors::common::budget::{ByteBudget, TooLarge};

pub(super) struct Calls<'a> {
    calls: Vec<PartialCall>,
    /// The names that the model was offered. Only they tell the second half of a name from a second call.
    tool_names: Vec<&'a str>,
    budget: ByteBudget,
}

/// One entry of `tool_calls`. What it lacks is empty.
pub(super) struct CallDelta<'a> {
    index: Cow<'a, str>,
    id: Cow<'a, str>,
    name: Cow<'a, str>,
    arguments: Cow<'a, str>,
    fields: VendorFields,
}

#[derive(Default)]
struct PartialCall {
    index: String,
    id: String,
    name: String,
    arguments: Arguments,
    fields: VendorFields,
}

impl<'a> CallDelta<'a> {
    /// Reads an entry of `tool_calls`, or the older `function_call`, which has its name and arguments at the top.
    pub(super) fn read(entry: &Object<'a>) -> Self {
        let nested = entry.object("function");
        let function = nested.as_ref().unwrap_or(entry);
        Self {
            index: entry.text("index"),
            id: entry.text("id"),
            name: function.text("name"),
            arguments: function.text("arguments"),
            fields: vendor_fields::of_call(entry),
        }
    }
}

impl<'a> Calls<'a> {
    pub(super) fn new(tool_names: Vec<&'a str>, max_bytes: usize) -> Self {
        Self { calls: Vec::new(), tool_names, budget: ByteBudget::new(max_bytes) }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.calls.iter().all(PartialCall::is_blank)
    }

    /// It changes with each delta that brings anything.
    pub(super) fn budget(&self) -> ByteBudget {
        self.budget
    }

    /// Adds a call of a whole message.
    pub(super) fn add_whole(&mut self, delta: CallDelta<'_>) -> Result<(), TooLarge> {
        self.add_at(self.calls.len(), delta)
    }

    /// Adds a delta of a stream to the call that it continues, or else starts a call with it.
    pub(super) fn add_delta(&mut self, delta: CallDelta<'_>) -> Result<(), TooLarge> {
        let continued = self.candidate(&delta).filter(|at| self.continues(&self.calls[*at], &delta));
        self.add_at(continued.unwrap_or(self.calls.len()), delta)
    }

    pub(super) fn take(&mut self) -> impl Iterator<Item = VendorCall> {
        self.calls.drain(..).filter(|call| !call.is_blank()).map(|call| {
            let id = Some(call.id).filter(|id| !id.is_empty());
            VendorCall { fields: call.fields, ..VendorCall::from_text(id, call.name, call.arguments.text()) }
        })
    }

    /// Finds the latest call that the delta's hints point to.
    fn candidate(&self, delta: &CallDelta<'_>) -> Option<usize> {
        let has_index = |call: &PartialCall| delta.index.is_empty() || call.index == delta.index;
        let has_id = |call: &PartialCall| !delta.id.is_empty() && call.id == delta.id;
        let latest = |matches: &dyn Fn(&PartialCall) -> bool| self.calls.iter().rposition(matches);
        let by_index = latest(&|call| has_index(call) && has_id(call)).or_else(|| latest(&has_index));
        if by_index.is_some() || !delta.name.is_empty() {
            return by_index;
        }
        // Some servers count deltas where they should count calls. A delta with no name and no new id starts nothing.
        latest(&|call| has_id(call) || (delta.id.is_empty() && !call.name.is_empty() && !call.arguments.is_closed()))
    }

    fn continues(&self, call: &PartialCall, delta: &CallDelta<'_>) -> bool {
        if delta.name.is_empty() || call.name.is_empty() {
            return true;
        }
        let has_new_id = !delta.id.is_empty() && !call.id.is_empty() && delta.id != call.id;
        if delta.name != call.name {
            return !has_new_id && self.longer_name(call, &delta.name).is_some();
        }
        if call.arguments.is_closed() {
            let is_copy = !delta.id.is_empty() && call.arguments.is_repeated_by(&delta.arguments);
            return !has_new_id && (is_copy || delta.arguments.trim().is_empty());
        }
        !has_new_id || !call.arguments.is_empty()
    }

    /// Returns the call's name so far, if `name` is more of it: either the next part, or all of it again.
    fn longer_name(&self, call: &PartialCall, name: &str) -> Option<String> {
        if !call.arguments.is_empty() {
            return None;
        }
        let starts_a_tool = |start: &str| self.tool_names.iter().any(|tool| tool.starts_with(start));
        let joined = format!("{}{name}", call.name);
        if starts_a_tool(&joined) {
            return Some(joined);
        }
        let is_unfinished = !self.tool_names.contains(&call.name.as_str());
        (is_unfinished && name.starts_with(&call.name)).then(|| name.to_owned())
    }

    fn add_at(&mut self, at: usize, delta: CallDelta<'_>) -> Result<(), TooLarge> {
        let mut bytes = delta.index.len() + delta.id.len() + delta.name.len() + delta.arguments.len();
        if !delta.fields.is_empty() {
            bytes += json::bytes(&delta.fields).len();
        }
        self.budget.charge(bytes)?;
        if at > MAX_OPEN_CALLS {
            return Err(TooLarge);
        }
        if at == self.calls.len() {
            self.calls.push(PartialCall { index: delta.index.into_owned(), ..PartialCall::default() });
        }
        if !delta.name.is_empty() && delta.name != self.calls[at].name {
            self.calls[at].name = self.longer_name(&self.calls[at], &delta.name).unwrap_or(delta.name.into_owned());
        }
        let call = &mut self.calls[at];
        if call.id.is_empty() {
            call.id = delta.id.into_owned();
        }
        call.arguments.push(&delta.arguments);
        vendor_fields::merge_fields(&mut call.fields, delta.fields);
        Ok(())
    }
}

impl PartialCall {
    /// Whether it is only an empty entry, such as Snowflake puts on every message.
    fn is_blank(&self) -> bool {
        self.name.is_empty() && self.arguments.is_empty()
    }
}

/// A call's arguments so far. It follows their brackets, so that asking whether they have ended costs nothing.
#[derive(Default)]
struct Arguments {
    text: String,
    /// Where the latest delta starts.
    latest: usize,
    /// Whether some delta did not start with the one before it. Until then, each may be all the text so far.
    is_incremental: bool,
    depth: usize,
    in_string: bool,
    after_backslash: bool,
}

impl Arguments {
    fn is_empty(&self) -> bool {
        self.text.is_empty()
    }

    fn is_closed(&self) -> bool {
        !self.is_empty() && self.depth == 0 && !self.in_string
    }

    /// Whether a delta says again what these closed arguments say, or what their `{}` stood in for.
    fn is_repeated_by(&self, delta: &str) -> bool {
        self.text == delta || self.text == "{}" || delta == "{}"
    }

    fn push(&mut self, delta: &str) {
        let is_outside_json = self.is_empty() || self.is_closed();
        if delta.is_empty() || (is_outside_json && delta.trim().is_empty()) {
            return;
        }
        // Some servers send `{}` before the arguments or after them, and some send them all again at the end.
        if self.text == "{}" {
            *self = Self::default();
        } else if self.is_closed() && self.is_repeated_by(delta) {
            return;
        }
        self.is_incremental |= !delta.starts_with(self.latest_delta());
        self.latest = self.text.len();
        self.text.push_str(delta);
        for byte in delta.bytes() {
            self.follow(byte);
        }
    }

    fn follow(&mut self, byte: u8) {
        match byte {
            _ if self.after_backslash => self.after_backslash = false,
            b'\\' => self.after_backslash = true,
            b'"' => self.in_string = !self.in_string,
            b'{' | b'[' if !self.in_string => self.depth += 1,
            b'}' | b']' if !self.in_string => self.depth = self.depth.saturating_sub(1),
            _ => {}
        }
    }

    fn latest_delta(&self) -> &str {
        self.text.get(self.latest..).unwrap_or_default()
    }

    fn text(&self) -> &str {
        let is_json = |text| serde_json::from_str::<&RawValue>(text).is_ok();
        let text = if self.is_incremental || is_json(&self.text) { &self.text } else { self.latest_delta() };
        if text == "null" { "" } else { text }
    }
}
