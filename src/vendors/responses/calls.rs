//! Assembles a reply's calls from every place that shows them: the announced item, the events for its arguments, the
//! finished item, and the output of the last event. Servers leave out any of these, or leave it empty.

use serde_json::{Value, json};

use crate::json;
use crate::model::{MAX_OPEN_CALLS, VendorFields};
use crate::tools::VendorCall;
use crate::vendors::Fault;
use crate::vendors::common::budget::{ByteBudget, TooLarge};

pub(super) struct Calls {
    partials: Vec<PartialCall>,
    budget: ByteBudget,
}

/// How an event names its item. Some servers change the id from one event to the next, and some give no index.
#[derive(Clone, Copy)]
pub(super) struct ItemAddress<'a> {
    pub(super) item_id: &'a Value,
    pub(super) output_index: Option<u64>,
}

/// A call as far as it is known. A field that has not come is empty.
#[derive(Default)]
struct PartialCall {
    item_id: String,
    output_index: Option<u64>,
    call_id: String,
    name: String,
    namespace: String,
    /// The deltas, joined.
    streamed: String,
    /// The arguments as an event or an item has stated them whole.
    stated: String,
    /// What the item has beyond OpenAI's usual fields, and its size as JSON.
    fields: VendorFields,
    field_bytes: usize,
    is_finished: bool,
}

impl Calls {
    pub(super) fn new(max_bytes: usize) -> Self {
        Self { partials: Vec::new(), budget: ByteBudget::new(max_bytes) }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.partials.is_empty()
    }

    /// Reads the item of `output_item.added`.
    pub(super) fn announce(&mut self, item: &Value, output_index: Option<u64>) -> Result<(), Fault> {
        let announced = PartialCall::of(item, output_index);
        let is_repeat = |partial: &PartialCall| !partial.is_finished && partial.has_identity_of(&announced);
        let index = self.partials.iter().position(is_repeat);
        self.merge(index, announced)
    }

    pub(super) fn add_delta(&mut self, address: ItemAddress<'_>, delta: String) -> Result<(), Fault> {
        let update = PartialCall { streamed: delta, ..PartialCall::at(address) };
        self.merge(self.addressed(&update), update)
    }

    /// Reads `function_call_arguments.done`.
    pub(super) fn set_arguments(
        &mut self,
        address: ItemAddress<'_>,
        name: &Value,
        arguments: &Value,
    ) -> Result<(), Fault> {
        let update = PartialCall { name: text(name), stated: text(arguments), ..PartialCall::at(address) };
        self.merge(self.addressed(&update), update)
    }

    /// Reads the item of `output_item.done`.
    pub(super) fn finish(&mut self, item: &Value, output_index: Option<u64>) -> Result<(), Fault> {
        let finished = PartialCall { is_finished: true, ..PartialCall::of(item, output_index) };
        let open = |matches: &dyn Fn(&PartialCall) -> bool| {
            self.partials
                .iter()
                .position(|partial| !partial.is_finished && partial.may_be_named(&finished.name) && matches(partial))
        };
        let is_repeat = |partial: &PartialCall| {
            partial.has_identity_of(&finished)
                && (is_placeholder(&finished.stated) || partial.stated == finished.stated)
        };
        let index = open(&|partial| is_same_id(&partial.item_id, &finished.item_id))
            .or_else(|| open(&|partial| is_same_id(&partial.call_id, &finished.call_id)))
            .or_else(|| self.partials.iter().position(is_repeat))
            .or_else(|| open(&|partial| partial.output_index.is_some() && partial.output_index == output_index))
            .or_else(|| open(&|partial| partial.output_index.is_none() || output_index.is_none()));
        self.merge(index, finished)
    }

    /// Returns the calls in the order of the last event's output, and after them those that it leaves out.
    pub(super) fn complete(&mut self, listed: &[Value]) -> Result<Vec<VendorCall>, Fault> {
        // The engine refuses a reply with one call too many.
        let listed: Vec<PartialCall> =
            listed.iter().take(MAX_OPEN_CALLS + 1).map(|item| PartialCall::of(item, None)).collect();
        let mut partials = std::mem::take(&mut self.partials);
        let mut take =
            |matches: &dyn Fn(&PartialCall) -> bool| partials.iter().position(matches).map(|at| partials.remove(at));
        let by_id: Vec<Option<PartialCall>> = (listed.iter())
            .map(|call| {
                take(&|partial| is_same_id(&partial.call_id, &call.call_id) && partial.may_be_named(&call.name))
            })
            .collect();

        let mut calls = Vec::new();
        for (call, by_id) in listed.into_iter().zip(by_id) {
            let by_name = || take(&|partial| partial.may_be_named(&call.name));
            let mut partial = by_id.or_else(by_name).unwrap_or_default();
            partial.apply(call);
            calls.push(partial);
        }
        calls.into_iter().chain(partials).map(PartialCall::into_call).collect()
    }

    /// Finds the call that an event about arguments belongs to.
    fn addressed(&self, update: &PartialCall) -> Option<usize> {
        let latest = |matches: &dyn Fn(&PartialCall) -> bool| self.partials.iter().rposition(matches);
        let is_same_index =
            |partial: &PartialCall| update.output_index.is_some() && partial.output_index == update.output_index;
        latest(&|partial| is_same_id(&partial.item_id, &update.item_id) && is_same_index(partial))
            .or_else(|| latest(&|partial| is_same_id(&partial.item_id, &update.item_id)))
            .or_else(|| latest(&|partial| is_same_id(&partial.call_id, &update.item_id)))
            .or_else(|| latest(&|partial| !partial.is_finished && is_same_index(partial)))
            .or_else(|| {
                latest(&|partial| {
                    !partial.is_finished && (partial.output_index.is_none() || update.output_index.is_none())
                })
            })
    }

    /// Adds what an event says to the call at this index, or else starts another.
    fn merge(&mut self, index: Option<usize>, update: PartialCall) -> Result<(), Fault> {
        let before = index.map_or(0, |index| self.partials[index].bytes());
        let index = index.unwrap_or_else(|| {
            self.partials.push(PartialCall::default());
            self.partials.len() - 1
        });
        self.partials[index].apply(update);
        self.budget.refund(before);
        self.budget.charge(self.partials[index].bytes())?;
        if self.partials.len() > MAX_OPEN_CALLS {
            return Err(TooLarge.into());
        }
        Ok(())
    }
}

impl PartialCall {
    fn at(address: ItemAddress<'_>) -> Self {
        Self { item_id: text(address.item_id), output_index: address.output_index, ..Self::default() }
    }

    /// Reads an item. Every tool was sent as a function, so a call of another type is read as a call to that function.
    fn of(item: &Value, output_index: Option<u64>) -> Self {
        let kind = item["type"].as_str().unwrap_or("function_call");
        let name = match kind {
            "function_call" | "custom_tool_call" => text(&item["name"]),
            other => other.trim_end_matches("_call").to_owned(),
        };
        let stated = match kind {
            "custom_tool_call" => json!({"input": item["input"]}).to_string(),
            _ => text(&item["arguments"]),
        };
        let address = ItemAddress { item_id: &item["id"], output_index };
        let mut fields = VendorFields::new();
        for (name, value) in item.as_object().into_iter().flatten() {
            if kind == "function_call" && !value.is_null() && !USUAL_FIELDS.contains(&name.as_str()) {
                fields.insert(name.clone(), value.clone());
            }
        }
        let field_bytes = json::bytes(&fields).len();
        Self {
            call_id: text(&item["call_id"]),
            name,
            namespace: text(&item["namespace"]),
            stated,
            fields,
            field_bytes,
            ..Self::at(address)
        }
    }

    fn apply(&mut self, update: Self) {
        for (known, new) in [
            (&mut self.item_id, update.item_id),
            (&mut self.call_id, update.call_id),
            (&mut self.name, update.name),
            (&mut self.namespace, update.namespace),
        ] {
            if !new.is_empty() {
                *known = new;
            }
        }
        if !is_placeholder(&update.stated) {
            self.stated = update.stated;
        }
        if !update.fields.is_empty() {
            self.fields = update.fields;
            self.field_bytes = update.field_bytes;
        }
        self.streamed.push_str(&update.streamed);
        self.output_index = self.output_index.or(update.output_index);
        self.is_finished |= update.is_finished;
    }

    fn has_identity_of(&self, other: &Self) -> bool {
        let has_id = !self.item_id.is_empty() || !self.call_id.is_empty();
        let is_same_place = self.item_id == other.item_id && self.output_index == other.output_index;
        has_id && is_same_place && self.call_id == other.call_id && self.name == other.name
    }

    fn may_be_named(&self, name: &str) -> bool {
        self.name.is_empty() || name.is_empty() || self.name == name
    }

    fn bytes(&self) -> usize {
        let arguments = self.streamed.len().max(self.stated.len());
        self.item_id.len() + self.call_id.len() + self.name.len() + self.namespace.len() + arguments + self.field_bytes
    }

    fn into_call(self) -> Result<VendorCall, Fault> {
        if self.name.is_empty() {
            return Err(Fault::garbled());
        }
        let arguments = if self.stated.is_empty() { &self.streamed } else { &self.stated };
        let id = Some(self.call_id).filter(|id| !id.is_empty());
        let namespace = Some(self.namespace).filter(|namespace| !namespace.is_empty());
        Ok(VendorCall { namespace, fields: self.fields, ..VendorCall::from_text(id, self.name, arguments) })
    }
}

/// Reads a string as it is, null as nothing, and any other value as its JSON.
fn text(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Null => String::new(),
        other => other.to_string(),
    }
}

fn is_same_id(id: &str, other: &str) -> bool {
    !id.is_empty() && id == other
}

/// Whether arguments are what a server writes when it has sent the real ones elsewhere.
fn is_placeholder(arguments: &str) -> bool {
    matches!(arguments.trim(), "" | "{}")
}

/// The fields of a call that are read, or that a server writes and does not take back.
const USUAL_FIELDS: [&str; 8] = ["type", "id", "call_id", "name", "namespace", "arguments", "status", "created_by"];
