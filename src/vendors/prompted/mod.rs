//! Tools by prompt, around any backend. The backend gets a prompt with no tools, calls or results, and gives only text.

mod history;
mod run;

use async_trait::async_trait;
use bytes::Bytes;

use self::history::HistoryWriter;
use self::run::ScannedRun;
use super::{Backend, Fault, FileSource, Prompt, Rejected, Run};
use crate::history::InstructionUpdate;
use crate::model::{Attachment, Digest, Error, Format, Item, ToolChoice};
use crate::tools::{Nonce, Offer, ToolProtocol};

/// A prompt that is ready for its backend.
pub(crate) struct Outgoing<'a> {
    prompt: &'a Prompt<'a>,
    thread: Option<&'a str>,
    /// Set if the model gets its tools by prompt.
    rewritten: Option<Box<Rewritten<'a>>>,
}

/// What takes the place of a prompt's own fields.
struct Rewritten<'a> {
    instructions: String,
    opening_instructions: String,
    instruction_update: InstructionUpdate,
    seen: Vec<Item>,
    unseen: Vec<Item>,
    constraints: Vec<String>,
    rejected: Option<Rejected>,
    no_tools: Offer,
    files: MaskedFiles<'a>,
}

struct MaskedFiles<'a> {
    source: &'a dyn FileSource,
    nonce: &'a Nonce,
}

impl<'a> Outgoing<'a> {
    /// `thread` is as for [`Backend::run`].
    pub(crate) fn new(prompt: &'a Prompt<'a>, thread: Option<&'a str>) -> Result<Self, Fault> {
        let rewritten = match prompt.tool_protocol {
            Some(protocol) => Some(Box::new(Rewritten::of(prompt, protocol, thread.is_none())?)),
            None => None,
        };
        Ok(Self { prompt, thread, rewritten })
    }

    /// Renders the message. `max_reply_bytes` also bounds the text that never leaves the run.
    pub(crate) fn run<'r>(
        &'r self,
        backend: &'r dyn Backend,
        max_reply_bytes: usize,
    ) -> Result<Box<dyn Run + 'r>, Fault> {
        let Some(rewritten) = &self.rewritten else { return backend.run(self.prompt, self.thread) };
        let prompt = Prompt {
            instructions: &rewritten.instructions,
            opening_instructions: &rewritten.opening_instructions,
            instruction_update: &rewritten.instruction_update,
            seen: &rewritten.seen,
            unseen: &rewritten.unseen,
            sent_calls: &[],
            files: &rewritten.files,
            tools: &rewritten.no_tools,
            tool_choice: &ToolChoice::Auto,
            // A server that holds its model to a format leaves it no way to write a call.
            format: if self.prompt.tools.has_tools() { &Format::Text } else { self.prompt.format },
            constraints: &rewritten.constraints,
            rejected: rewritten.rejected.as_ref(),
            ..*self.prompt
        };
        let run = backend.run(&prompt, self.thread)?;
        Ok(Box::new(ScannedRun::new(run, rewritten.files.nonce, max_reply_bytes)))
    }
}

impl<'a> Rewritten<'a> {
    fn of(prompt: &Prompt<'a>, protocol: &'a ToolProtocol, is_new_thread: bool) -> Result<Self, Fault> {
        if prompt.sent_calls.iter().any(|call| call.vendor_id.is_some()) {
            return Err(Fault::needs_new_thread("it waits for the results of the vendor's own calls"));
        }
        let nonce = &protocol.nonce;
        let description = protocol.description(prompt.tools, prompt.phrases);
        let later_instructions = prompt.instructions.strip_prefix(prompt.opening_instructions).unwrap_or_default();
        let opening_instructions = paragraphs(&nonce.masked(prompt.opening_instructions), &description);

        // A vendor may trim old turns, so each question brings the description again.
        let has_question = prompt.unseen.iter().any(Item::is_from_user);
        let is_due = is_new_thread || has_question || !protocol.has_described(prompt.tools);
        let description = if is_due { description } else { String::new() };
        let instruction_update = match prompt.instruction_update {
            InstructionUpdate::Known if description.is_empty() => InstructionUpdate::Known,
            InstructionUpdate::Known if is_new_thread => InstructionUpdate::Whole,
            InstructionUpdate::Known => InstructionUpdate::Lines { renumbered: String::new(), added: description },
            InstructionUpdate::Whole => InstructionUpdate::Whole,
            InstructionUpdate::Lines { renumbered, added } => InstructionUpdate::Lines {
                renumbered: nonce.masked(renumbered).into_owned(),
                added: paragraphs(&nonce.masked(added), &description),
            },
        };

        let mut writer = HistoryWriter::new(prompt, nonce);
        Ok(Self {
            instructions: paragraphs(&opening_instructions, &nonce.masked(later_instructions.trim_start_matches('\n'))),
            opening_instructions,
            instruction_update,
            seen: writer.items(prompt.seen),
            unseen: writer.items(prompt.unseen),
            constraints: constraints(prompt, protocol),
            rejected: prompt.rejected.map(|rejected| writer.rejected(rejected)),
            no_tools: Offer::of_nothing()?,
            files: MaskedFiles { source: prompt.files, nonce },
        })
    }
}

/// Returns the prompt's constraints, after a sentence that says which tools the model has now.
fn constraints(prompt: &Prompt<'_>, protocol: &ToolProtocol) -> Vec<String> {
    let mut sentences: Vec<String> =
        prompt.constraints.iter().map(|sentence| protocol.nonce.masked(sentence).into_owned()).collect();
    let has_tools = prompt.tools.has_tools();
    let knows_of_tools = has_tools
        || protocol.has_had_tools()
        || !prompt.sent_calls.is_empty()
        || prompt.unseen.iter().any(Item::is_open_call);
    let call_nothing = prompt.phrases.constraints.call_nothing.to_owned();
    if has_tools && !matches!(prompt.tool_choice, ToolChoice::None) {
        sentences.insert(0, protocol.reminder(prompt.tools, prompt.phrases));
    } else if knows_of_tools && !sentences.contains(&call_nothing) {
        sentences.insert(0, call_nothing);
    }
    sentences
}

fn paragraphs(first: &str, second: &str) -> String {
    let gap = if first.is_empty() || second.is_empty() { "" } else { "\n\n" };
    [first, gap, second].concat()
}

#[async_trait]
impl FileSource for MaskedFiles<'_> {
    async fn read(&self, attachment: &Attachment) -> Result<Bytes, Error> {
        let bytes = self.source.read(attachment).await?;
        Ok(self.nonce.masked_bytes(&bytes).map_or(bytes, Bytes::from))
    }

    fn owner(&self) -> Digest {
        self.source.owner()
    }

    async fn remember_upload(&self, backend: &str, id: &str) -> Result<(), Error> {
        self.source.remember_upload(backend, id).await
    }

    async fn is_upload_erased(&self, backend: &str, id: &str) -> Result<bool, Error> {
        self.source.is_upload_erased(backend, id).await
    }
}
