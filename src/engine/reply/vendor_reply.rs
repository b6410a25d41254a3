//! One reply of a vendor, from its first step until its calls have their ids.

use super::logprobs::PendingLogprobs;
use crate::engine::prepare::Violations;
use crate::model::{
    Citation, EffectiveSettings, IncompleteReason, Logprob, Passage, Phase, SentCall, ToolName, Usage, VendorFields,
};
use crate::tools::VendorCall;

#[derive(Default)]
pub(crate) struct Reply {
    pub(super) text_flow: TextFlow,
    /// The text that the client has yet to get. It follows the streamed text, as another paragraph.
    pub(crate) text: String,
    /// The log probabilities of that text.
    pub(super) logprobs: Vec<Logprob>,
    pub(super) pending_logprobs: PendingLogprobs,
    /// What that text is for.
    pub(super) phase: Option<Phase>,
    pub(crate) is_refusal: bool,
    /// Whether the agent has paused until the user answers the text.
    pub(crate) is_question: bool,
    /// The thread's messages, if the vendor wants them again.
    pub(crate) thread_log: String,
    /// Those that no streamed message has taken.
    pub(crate) citations: Vec<Citation>,
    /// The calls as the model made them. The check moves them to `calls`.
    pub(crate) unchecked_calls: Vec<VendorCall>,
    pub(crate) calls: Vec<CheckedCall>,
    /// What the vendor put on its message.
    pub(crate) fields: VendorFields,
    /// What the vendor has retrieved for its model.
    pub(crate) passages: Vec<Passage>,
    pub(crate) usage: Option<Usage>,
    pub(crate) effective_settings: EffectiveSettings,
    pub(crate) incomplete: Option<IncompleteReason>,
    /// The index of the stop sequence at which the text was cut.
    pub(crate) stop_sequence: Option<usize>,
    /// Whether the bridge has stopped reading, so that the vendor may hold words that the client will never see.
    pub(crate) is_cut_by_bridge: bool,
    /// What was wrong, if a call could not be read, or the vendor has checked the reply itself and thrown it away.
    pub(super) violations: Option<Violations>,
}

pub(crate) struct CheckedCall {
    pub(crate) made: VendorCall,
    /// The tool and the arguments as the client declared them.
    pub(crate) tool: ToolName,
    pub(crate) arguments: String,
    /// Our id for it. It is empty until the call has its item.
    pub(crate) id: String,
    /// Whether the bridge has answered it.
    pub(crate) has_run: bool,
}

/// What becomes of a reply's text.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) enum TextFlow {
    #[default]
    Buffered,
    Streamed,
    /// Streamed if it starts as an object. A server that ignores the format is likelier to start with words or a fence.
    StreamedIfJson,
    /// Buffered, and the rest of the reply is left out: it serves the bridge, and is no part of the answer.
    Private,
}

impl Reply {
    /// Stands for a reply that the vendor has thrown away.
    /// It was read under `text_flow`, and may have been streamed in part.
    pub(crate) fn thrown_away(violations: Violations, text_flow: TextFlow, streamed_text: &str) -> Self {
        let was_streamed = text_flow != TextFlow::Buffered && !streamed_text.is_empty();
        let text_flow = if was_streamed { TextFlow::Streamed } else { TextFlow::Buffered };
        Self { text_flow, violations: Some(violations), ..Self::default() }
    }

    /// Takes the log probabilities of `text`. The check may have cut that down to its JSON, or to nothing.
    pub(super) fn take_logprobs(&mut self) -> Vec<Logprob> {
        Logprob::of_text(std::mem::take(&mut self.logprobs), &self.text)
    }

    /// Whether it has a call that the client must answer or approve.
    pub(crate) fn has_open_calls(&self) -> bool {
        self.calls.iter().any(|call| !call.has_run)
    }

    /// Lists its calls as the vendor knows them.
    pub(crate) fn sent_calls(&self) -> Vec<SentCall> {
        let as_sent = |CheckedCall { id, made, .. }: &CheckedCall| SentCall {
            call_id: id.clone(),
            vendor_id: made.id.clone(),
            vendor_name: made.name.clone(),
        };
        self.calls.iter().map(as_sent).collect()
    }
}
