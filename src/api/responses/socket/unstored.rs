//! A lane's latest response, if the store lacks it. A turn that names it gets its whole history as input.

use crate::engine::is_vendor_options;
use crate::model::{
    Blob, Continuation, Entry, Error, ErrorKind, Input, Item, Purpose, RequestOption, TurnId, TurnRequest,
};
use crate::quota::Spare;
use crate::quota::memory::Budget;
use crate::server::Caller;
use crate::store::{EndUsers, Label, StoreError};
use crate::tools::{inherited_from_item, inherited_from_request};

pub(super) struct UnstoredResponse {
    /// Empty until its turn has answered.
    id: String,
    /// The stored response that its input follows, if any.
    continuation: Continuation,
    input: Input,
    tools: Option<Blob>,
    vendor_options: Vec<RequestOption>,
    /// Roughly its size.
    bytes: usize,
    max_bytes: usize,
    may_be_stored: bool,
    /// Those whose words it holds.
    end_users: EndUsers,
    budget: Budget,
}

impl UnstoredResponse {
    /// Returns the end users of a request and of its parent. Fails if one of the parent's has been erased.
    pub(super) async fn end_users(
        request: &TurnRequest,
        parent: Option<&Self>,
        caller: &Caller,
    ) -> Result<EndUsers, Error> {
        let inherited = parent.map(|parent| parent.end_users.clone()).unwrap_or_default();
        let labels: indexmap::IndexSet<Label> = inherited.labels().chain(Label::end_users(&request.settings)).collect();
        let store = &caller.engine().store;
        let current = match (labels.is_empty(), inherited.is_empty()) {
            (true, _) => Ok(inherited),
            (_, true) => store.erasure_count(caller.tenant()).await.map(|count| EndUsers::new(Vec::new(), count)),
            _ => store.unless_erased(caller.tenant(), &inherited).await,
        };
        match current {
            Ok(current) => Ok(current.with_labels(labels.into_iter().collect())),
            Err(StoreError::Erased) => {
                let error = Error::new(ErrorKind::PreviousResponseNotFound, "it was erased with its end user");
                Err(error.at("previous_response_id"))
            }
            Err(cause) => Err(cause.into()),
        }
    }

    /// Copies what a continuation needs of a request. Returns `None` if the store will have it.
    pub(super) fn of(request: &TurnRequest, bytes: usize, end_users: EndUsers, caller: &Caller) -> Option<Self> {
        let is_in_conversation = matches!(request.continuation, Continuation::Conversation(_));
        if (request.settings.store || is_in_conversation) && request.purpose != Purpose::WarmUp {
            return None;
        }
        let mut latest = Self {
            id: String::new(),
            continuation: Continuation::Replay,
            input: Input::default(),
            tools: request.tools.clone(),
            vendor_options: request
                .options
                .0
                .iter()
                .filter(|option| is_vendor_options(&option.name))
                .cloned()
                .collect(),
            bytes: 0,
            max_bytes: caller.engine().limits.body_size,
            may_be_stored: request.settings.store,
            end_users,
            budget: caller.new_budget(),
        };
        // A summary's output stands for all that came before it.
        if !matches!(request.purpose, Purpose::Summary { .. }) {
            latest.continuation = request.continuation.clone();
            latest.input = request.input.clone();
            latest.bytes = bytes;
        }
        Some(latest)
    }

    /// Adds the answer. Returns `None` if the history is now larger than a request may be, or memory is used up.
    pub(super) fn answered(mut self, id: TurnId, output: Vec<Item>) -> Option<Spare<Self>> {
        self.id = id.to_string();
        self.bytes += crate::json::bytes(&output).len();
        self.input.entries.extend(output.into_iter().map(|item| (0, Entry::Item(item))));
        let is_kept = self.bytes <= self.max_bytes && self.budget.charge(self.bytes).is_ok();
        is_kept.then(|| self.budget.clone().keep_while_spare(self))
    }

    /// Copies it for a turn of another lane.
    pub(super) fn copy(&self, budget: Budget) -> Result<Self, Error> {
        budget.charge(self.bytes)?;
        Ok(Self {
            id: self.id.clone(),
            continuation: self.continuation.clone(),
            input: self.input.clone(),
            tools: self.tools.clone(),
            vendor_options: self.vendor_options.clone(),
            end_users: self.end_users.clone(),
            budget,
            ..*self
        })
    }

    pub(super) fn is_parent_of(&self, request: &TurnRequest) -> bool {
        matches!(&request.continuation, Continuation::Response(id) if *id == self.id)
    }

    /// Puts its history before the request's input. Returns roughly how many bytes that adds, and their budget.
    pub(super) async fn prepend_to(self, request: &mut TurnRequest, caller: &Caller) -> (usize, Budget) {
        // The client is not sending that content again, so its `store: false` still stands.
        if !self.may_be_stored {
            request.settings.store = false;
            request.inspectable_body = None;
        }
        request.continuation = self.continuation;
        // These entries have no index in the new request.
        request.input.entries.splice(..0, self.input.entries.into_iter().map(|(_, entry)| (0, entry)));
        let inherited = |list: Blob| Blob::new(inherited_from_item(list.bytes));
        let loaded_tools = self.input.tool_lists.into_iter().map(|(index, list)| (index, inherited(list)));
        request.input.tool_lists.splice(..0, loaded_tools);
        request.input.files.extend(self.input.files);
        request.options.0.splice(..0, self.vendor_options);

        let mut bytes = self.bytes;
        if request.tools.is_some() {
            bytes = bytes.saturating_sub(self.tools.map_or(0, |tools| tools.bytes.len()));
        } else if let Ok(model) = caller.engine().catalog.model(caller.tenant(), &request.settings.model).await
            && model.settings.remember_tools
        {
            request.tools = self.tools.map(|list| Blob::new(inherited_from_request(list.bytes)));
        }
        (bytes, self.budget)
    }
}
