//! The results that a vendor's open calls are waiting for.

use std::borrow::Cow;

use crate::history::InstructionUpdate;
use crate::model::{Content, Item};
use crate::vendors::{Fault, Prompt};

pub(in crate::vendors) struct Results<'a> {
    /// Each output, with the vendor's id for its call.
    pub(in crate::vendors) outputs: Vec<(&'a str, Cow<'a, Content>)>,
    /// The calls were wrong, and each output says how.
    pub(in crate::vendors) are_corrections: bool,
    /// What the thread has yet to hear after them.
    pub(in crate::vendors) rest: &'a [Item],
}

impl<'a> Results<'a> {
    /// Takes the outputs from the start of the prompt's new items. Fails unless they answer every open call.
    pub(in crate::vendors) fn of(prompt: &Prompt<'a>) -> Result<Self, Fault> {
        let unmatched = || Fault::needs_new_thread("its open calls cannot be answered first");
        if let Some(rejected) = prompt.rejected {
            let correction = Cow::<Content>::Owned(prompt.correction(rejected).into());
            let outputs = rejected.calls.iter().map(|call| Some((call.id.as_deref()?, correction.clone())));
            return Ok(Self {
                outputs: outputs.collect::<Option<_>>().ok_or_else(unmatched)?,
                are_corrections: true,
                rest: &[],
            });
        }
        let (results, rest) = prompt.unseen.split_at_checked(prompt.sent_calls.len()).ok_or_else(unmatched)?;
        let outputs = results.iter().map(|item| {
            let Item::Output(output) = item else { return None };
            let call = prompt.sent_calls.iter().find(|call| call.call_id == output.call_id)?;
            Some((call.vendor_id.as_deref()?, Cow::Borrowed(&output.content)))
        });
        Ok(Self { outputs: outputs.collect::<Option<_>>().ok_or_else(unmatched)?, are_corrections: false, rest })
    }

    /// Whether the results are only text, and the thread has nothing else to hear, not even instructions.
    pub(in crate::vendors) fn are_text_alone(&self, prompt: &Prompt<'_>) -> bool {
        let has_files = self.outputs.iter().any(|(_, output)| output.attachments().next().is_some());
        self.are_alone() && *prompt.instruction_update == InstructionUpdate::Known && !has_files
    }

    /// Whether the results are all that the thread has to hear.
    pub(in crate::vendors) fn are_alone(&self) -> bool {
        !self.outputs.is_empty()
            && self.rest.iter().all(|item| item.is_auxiliary() || item.as_system_message().is_some())
    }
}
