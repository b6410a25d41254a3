//! Does with `history` what the engine does, with maps for a store and lists of lines for a vendor.

use std::collections::HashMap;

use indexmap::IndexMap;

use crate::history::*;
use crate::model::{Call, Digest, Invocation, Item, Message, Role, ServerCall, ServerItem, ServerItemKind};
use crate::model::{ToolKind, ToolName, TurnId};

#[derive(Debug)]
pub(super) struct ClientRequest {
    pub(super) person: usize,
    pub(super) parent: Option<TurnId>,
    pub(super) input: Vec<Item>,
    pub(super) instructions: String,
    pub(super) metadata: String,
    pub(super) chat: Option<String>,
    pub(super) user: Option<String>,
    pub(super) mode: Option<HistoryMode>,
}

/// What the vendor does.
pub(super) enum Outcome {
    Says {
        text: String,
        server_result: Option<String>,
    },
    Calls,
    /// The client keeps the text, and the turn leaves no thread.
    Stops(String),
    Fails,
}

#[derive(Debug, Default)]
pub(super) struct Conversation {
    /// What the model has read and said, without instructions.
    pub(super) lines: Vec<String>,
    pub(super) instructions: Vec<String>,
    /// All that it has ever been sent, and the results of its tools.
    pub(super) everything: Vec<String>,
    pub(super) people: Vec<usize>,
}

/// A turn at the moment when the vendor has its message.
#[derive(Debug)]
pub(super) struct Observed<'a> {
    pub(super) conversation: &'a Conversation,
    pub(super) sent: Vec<String>,
    pub(super) is_continued: bool,
    pub(super) had_partial_update: bool,
}

#[derive(Default)]
pub(super) struct Bridge {
    conversations: Vec<Conversation>,
    threads: HashMap<TurnId, (Heard, usize)>,
    endings: HashMap<Digest, IndexMap<TurnId, Option<TurnId>>>,
    records: HashMap<TurnId, Record>,
    /// The last reply, which its conversation gets once the turn has been observed.
    unadded_reply: Option<(usize, Vec<String>)>,
}

struct Record {
    summary: HistorySummary,
    items: Vec<Item>,
    outputs: usize,
    system_messages: SystemMessages,
}

impl Bridge {
    /// Returns what the vendor had, and the turn's id and output unless it failed.
    pub(super) fn turn(
        &mut self,
        sent: &ClientRequest,
        outcome: Outcome,
    ) -> (Observed<'_>, Option<(TurnId, Vec<Item>)>) {
        if let Some((index, lines)) = self.unadded_reply.take() {
            self.conversations[index].everything.extend(lines.clone());
            self.conversations[index].lines.extend(lines);
        }
        let (history, mut all_items) = self.read(sent);
        all_items.extend_from_slice(history.input());
        let instructions = Instructions::new("", &history, &sent.instructions, true);
        let request = request(sent, &history, &instructions);

        let taken = self.take_thread(&request);
        let (index, unheard, update) = match &taken {
            Some((heard, index, new, _)) => {
                let mut unheard = lines_of(&history.items[new.first_item..]);
                unheard.extend(new.added_text.iter().flat_map(|text| text.lines()).map(str::to_owned));
                (*index, unheard, heard.instruction_update(&instructions, true).unwrap())
            }
            None => {
                self.conversations.push(Conversation::default());
                (self.conversations.len() - 1, lines_of(&all_items), InstructionUpdate::Whole)
            }
        };
        self.conversations[index].hear(sent, &unheard, &update, instructions.text());

        let id = TurnId::mint();
        let is_continued = taken.is_some();
        let reply = output_of(id, &outcome).map(|output| {
            let end = history.end_with(&output, false).unwrap();
            let heard = match taken {
                _ if matches!(outcome, Outcome::Stops(_)) => None,
                Some((heard, _, _, was_lossy)) => Some(heard.continued(was_lossy, &update, id, &request, &end)),
                None => Some(Heard::new(id, &request, &end)),
            };
            for key in ending_keys(id, &end, heard.as_ref(), request.identity) {
                let owner = heard.as_ref().map_or(id, |heard| heard.first_turn);
                self.endings.entry(key).or_default().insert(owner, heard.as_ref().map(|_| id));
            }
            self.threads.extend(heard.map(|heard| (id, (heard, index))));
            self.unadded_reply = Some((index, lines_of(&output)));
            let mut system_messages = history.system_messages.clone();
            system_messages.later = history.later_messages(history.items.len()).into_iter().cloned().collect();
            all_items.extend(output.clone());
            self.records
                .insert(id, Record { summary: end.summary, items: all_items, outputs: output.len(), system_messages });
            (id, output)
        });
        let had_partial_update = matches!(update, InstructionUpdate::Lines { .. });
        (Observed { conversation: &self.conversations[index], sent: unheard, is_continued, had_partial_update }, reply)
    }

    /// Returns the request's history, and the stored items before its input.
    fn read(&self, sent: &ClientRequest) -> (History, Vec<Item>) {
        let input = sent.input.iter().map(|item| InputItem { source: ItemSource::Stored, item: item.clone() });
        let mut input = by_round(input.collect());
        let Some(id) = sent.parent else {
            return (History::new(SystemMessages::take_leading(&mut input), input).unwrap(), Vec::new());
        };
        let record = &self.records[&id];
        let output = &record.items[record.items.len() - record.outputs..];
        let items = if needs_ancestors(&input, id, &record.summary) { &record.items } else { output };
        let parent = StoredParent { id, summary: &record.summary, items, own_input: None, has_content: true };
        let mut system_messages = record.system_messages.clone();
        let Echo::New(input) = without_repeats(input, &parent, &mut system_messages) else {
            panic!("no retry was sent")
        };
        let history = History::after(id, record.summary.clone(), output.to_vec(), system_messages, input);
        (history.unwrap(), record.items.clone())
    }

    fn take_thread(&mut self, request: &ThreadRequest<'_>) -> Option<(Heard, usize, Unheard, bool)> {
        let leads = leads(request.history, request.identity);
        let counts: Vec<usize> =
            leads.iter().map(|lead| self.endings.get(&lead.key).map_or(0, IndexMap::len)).collect();
        let candidates: Vec<(Point, TurnId, Proof)> = match choose_lead(&leads, &counts) {
            Some((_, false)) => Vec::new(),
            Some((index, true)) => {
                let Lead { point, key, proof } = leads[index];
                self.endings[&key].values().rev().flatten().map(|turn| (point, *turn, proof)).collect()
            }
            None => {
                points_with_ids(request.history).into_iter().map(|(point, turn)| (point, turn, Proof::Id)).collect()
            }
        };
        candidates.into_iter().find_map(|(point, turn, proof)| {
            let (new, was_lossy) = match align(&self.threads.get(&turn)?.0, request, point, proof) {
                Alignment::Exact { new } => (new, false),
                Alignment::Lossy { new, .. } => (new, true),
                Alignment::Diverged(_) => return None,
            };
            let (heard, index) = self.threads.remove(&turn)?;
            Some((heard, index, new, was_lossy))
        })
    }
}

impl Conversation {
    fn hear(&mut self, sent: &ClientRequest, lines: &[String], update: &InstructionUpdate, whole: &str) {
        let lines_in = |text: &str| text.lines().filter(|line| !line.is_empty()).map(str::to_owned).collect::<Vec<_>>();
        let without_digits = |line: &str| line.replace(|c: char| c.is_ascii_digit(), "");
        match update {
            InstructionUpdate::Known => {}
            InstructionUpdate::Whole => self.instructions = lines_in(whole),
            InstructionUpdate::Lines { renumbered, added } => {
                for line in lines_in(renumbered) {
                    match self.instructions.iter_mut().find(|old| without_digits(old) == without_digits(&line)) {
                        Some(old) => *old = line,
                        None => self.instructions.push(line),
                    }
                }
                self.instructions.extend(lines_in(added));
            }
        }
        self.lines.extend_from_slice(lines);
        self.everything.extend(lines.iter().chain(&self.instructions).chain([&sent.metadata]).cloned());
        self.people.push(sent.person);
    }
}

/// Lists what items say, line by line, without instructions.
pub(super) fn lines_of(items: &[Item]) -> Vec<String> {
    let text = |item: &Item| match item {
        Item::Message(message) if item.as_system_message().is_none() => message.content.text().into_owned(),
        Item::Output(output) => output.content.text().into_owned(),
        Item::Server(item) => item.content().unwrap().text().into_owned(),
        _ => String::new(),
    };
    items.iter().flat_map(|item| text(item).lines().map(|line| line.trim().to_owned()).collect::<Vec<_>>()).collect()
}

fn request<'a>(sent: &ClientRequest, history: &'a History, instructions: &'a Instructions) -> ThreadRequest<'a> {
    let digest = |text: &str| Digest::of([text.as_bytes()]);
    let identity = Identity {
        end_user: digest(sent.user.as_deref().unwrap_or_default()),
        names_user: sent.user.is_some(),
        chat: sent.chat.as_deref().map(digest),
        model: 0,
        mode: sent.mode,
    };
    let destination =
        Destination { target: 0, tool_access: 0, restriction: 0, metadata: digest(&sent.metadata).prefix() };
    ThreadRequest { history, instructions, identity, destination, is_compaction: false }
}

fn output_of(turn: TurnId, outcome: &Outcome) -> Option<Vec<Item>> {
    let reply = |text: &String| {
        Item::Message(Message { origin: Some(turn), ..Message::new(Role::Assistant, text.clone().into()) })
    };
    Some(match outcome {
        Outcome::Fails => return None,
        Outcome::Stops(text) => vec![reply(text)],
        Outcome::Calls => {
            let tool = ToolName { kind: ToolKind::Function, namespace: None, name: "look_up".to_owned() };
            vec![Item::Call(Call { call_id: turn.item_id("call", 0), tool, arguments: "{}".to_owned(), caller: None })]
        }
        Outcome::Says { text, server_result } => {
            let ran = server_result.iter().map(|result| {
                let invocation = Invocation { server: "desk".into(), name: "ticket".into(), arguments: "{}".into() };
                let call = ServerCall { invocation, request_id: None, result: Some(Ok(result.clone().into())) };
                Item::Server(ServerItem::new(ServerItemKind::Call(call)).with_id(turn, 0))
            });
            ran.chain([reply(text)]).collect()
        }
    })
}
