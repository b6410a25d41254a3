//! A generated client. All its words are stock phrases, but for one secret that is its user's own.

use rand::RngExt;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;

use super::bridge::{ClientRequest, Outcome, lines_of};
use crate::history::HistoryMode;
use crate::model::{Item, Message, Output, Role, TurnId};

/// The ways that all users of one application share.
#[derive(Clone, Copy, Debug)]
pub(super) struct Application {
    pub(super) mode: Option<HistoryMode>,
    name: Name,
    way: Way,
    secret_place: SecretPlace,
    /// How many exchanges before the new question it sends.
    window: usize,
    edits: bool,
    changes_instructions: bool,
    /// Whether a visitor may go on from a copy of somebody's messages.
    shares_chats: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Name {
    None,
    OneUserForAll,
    OwnUser,
    OwnChat,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Way {
    Replay,
    ReplayWithIds,
    ById,
    /// With an id and all the history, or the last reply.
    ByIdWithEcho,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum SecretPlace {
    Nowhere,
    FirstQuestion,
    Context,
    Reminder,
    Sources,
    Instructions,
    Metadata,
    DroppedRound,
    ServerResult,
}

pub(super) struct Client {
    pub(super) person: usize,
    pub(super) application: Application,
    /// The finished exchanges as the application keeps them, each with its last turn.
    exchanges: Vec<(Vec<Item>, Option<TurnId>)>,
    /// The exchange that is under way, and the turn whose call it answers.
    open: Vec<Item>,
    open_turn: Option<TurnId>,
    /// Its question without what goes with it for this exchange only.
    question: String,
    prompt: Vec<String>,
    /// The history that the latest request stands for, and how many of its last items are new.
    history: Vec<Item>,
    new_items: usize,
}

impl Application {
    pub(super) fn new(random: &mut StdRng) -> Self {
        use SecretPlace::*;
        let places =
            [Nowhere, FirstQuestion, Context, Reminder, Sources, Instructions, Metadata, DroppedRound, ServerResult];
        let ways =
            [Way::Replay, Way::Replay, Way::Replay, Way::Replay, Way::ReplayWithIds, Way::ById, Way::ByIdWithEcho];
        let way = *ways.choose(random).unwrap();
        let replays = matches!(way, Way::Replay | Way::ReplayWithIds);
        Self {
            mode: *[None, None, Some(HistoryMode::Tolerant), Some(HistoryMode::Exact)].choose(random).unwrap(),
            name: *[Name::None, Name::OneUserForAll, Name::OwnUser, Name::OwnChat].choose(random).unwrap(),
            way,
            secret_place: *places.choose(random).unwrap(),
            window: if replays && random.random_bool(0.3) { random.random_range(1..3) } else { usize::MAX },
            edits: replays && random.random_bool(0.3),
            changes_instructions: random.random_bool(0.3),
            shares_chats: random.random_bool(0.3),
        }
    }

    /// Whether each replay has just what the requests before it had.
    pub(super) fn replays_faithfully(&self) -> bool {
        use SecretPlace::*;
        let keeps_all = matches!(self.secret_place, Nowhere | FirstQuestion | Instructions | Metadata | ServerResult);
        keeps_all && self.window == usize::MAX && !self.edits && !self.shares_chats
    }

    fn is_by_id(&self) -> bool {
        matches!(self.way, Way::ById | Way::ByIdWithEcho)
    }
}

impl Client {
    pub(super) fn new(person: usize, application: Application) -> Self {
        let prompt =
            ["You serve the customers of a tea shop, briefly and kindly.", "Allow 1.", "Allow 2.", "It is 9:00."];
        Self {
            person,
            application,
            exchanges: Vec::new(),
            open: Vec::new(),
            open_turn: None,
            question: String::new(),
            prompt: prompt.map(str::to_owned).to_vec(),
            history: Vec::new(),
            new_items: 0,
        }
    }

    /// Makes another person, who has copied this one's messages without their ids, if they hold no secret.
    pub(super) fn visitor(&self, person: usize) -> Option<Self> {
        let application = self.application;
        // A tolerant history believes the `user`.
        let is_one_person = application.mode == Some(HistoryMode::Tolerant) && application.name == Name::OneUserForAll;
        if !application.shares_chats || is_one_person || application.secret_place == SecretPlace::FirstQuestion {
            return None;
        }
        let copy = |item: &Item| match item {
            Item::Message(message) => Some(Item::Message(Message { origin: None, ..message.clone() })),
            _ => None,
        };
        let copied: Vec<Item> = self.exchanges.iter().flat_map(|(items, _)| items).filter_map(copy).collect();
        let is_public = !copied.is_empty() && lines_of(&copied).iter().all(|line| !line.contains("secret"));
        let application = Application { way: Way::Replay, edits: false, ..application };
        is_public.then(|| Self { exchanges: vec![(copied, None)], ..Self::new(person, application) })
    }

    pub(super) fn secret(&self) -> String {
        format!("secret {};", self.person)
    }

    /// Lists all that the latest request says. A cleared result says nothing.
    pub(super) fn lines(&self) -> Vec<String> {
        lines_of(&self.history).into_iter().filter(|line| line != CLEARED).collect()
    }

    /// Lists what it says for the first time.
    pub(super) fn new_lines(&self) -> Vec<String> {
        lines_of(&self.history[self.history.len() - self.new_items..])
    }

    pub(super) fn instructions(&self) -> Vec<String> {
        self.prompt.clone()
    }

    pub(super) fn next_request(&mut self, random: &mut StdRng) -> (ClientRequest, Outcome) {
        self.change_instructions(random);
        if self.open.is_empty() {
            self.rewrite_history(random);
            self.ask(random);
        } else if self.has_secret(SecretPlace::Sources, random) && !self.application.is_by_id() {
            self.open[0] = said(Role::User, &format!("Sources: {}\n{}", self.secret(), self.question));
        }
        let first = self.exchanges.len().saturating_sub(self.application.window);
        let earlier = self.exchanges[first..].iter().flat_map(|(items, _)| items);
        self.history = earlier.chain(&self.open).cloned().collect();

        let parent = self.open_turn.or(self.exchanges.last().and_then(|(_, turn)| *turn));
        let (echo, new) = self.history.split_at(self.history.len() - self.new_items);
        let input = match self.application.way {
            Way::ById => new.to_vec(),
            // A question may stand before the reply that it quotes.
            Way::ByIdWithEcho if self.open_turn.is_none() && random.random_bool(0.3) && self.is_fresh_question() => {
                new.iter().chain(echo.last()).cloned().collect()
            }
            _ => self.history.clone(),
        };
        let own_name = format!("person {}", self.person);
        let request = ClientRequest {
            person: self.person,
            parent: parent.filter(|_| self.application.is_by_id()),
            input,
            instructions: self.prompt.join("\n"),
            metadata: if self.has_secret(SecretPlace::Metadata, random) { self.secret() } else { String::new() },
            chat: (self.application.name == Name::OwnChat).then(|| own_name.clone()),
            user: match self.application.name {
                Name::None => None,
                Name::OneUserForAll | Name::OwnChat => Some("everybody".to_owned()),
                Name::OwnUser => Some(own_name),
            },
            mode: self.application.mode,
        };
        (request, self.outcome(random))
    }

    /// After a failure, the same request is sent again.
    pub(super) fn take_reply(&mut self, reply: Option<(TurnId, Vec<Item>)>, random: &mut StdRng) {
        let Some((turn, output)) = reply else { return };
        let keeps_ids = matches!(self.application.way, Way::ReplayWithIds | Way::ByIdWithEcho);
        for item in output {
            match item {
                Item::Message(message) if !keeps_ids => {
                    self.open.push(Item::Message(Message { origin: None, ..message }))
                }
                Item::Server(_) if !keeps_ids => {}
                item => self.open.push(item),
            }
        }
        if let Some(Item::Call(call)) = self.open.last() {
            let is_secret = self.application.secret_place == SecretPlace::DroppedRound;
            let content = if is_secret { self.secret() } else { "Shipped.".to_owned() }.into();
            self.open.push(Item::Output(Output { call_id: call.call_id.clone(), content }));
            self.open_turn = Some(turn);
            self.new_items = 1;
            return;
        }

        let mut items = std::mem::take(&mut self.open);
        if !self.application.is_by_id() {
            items.retain(|item| !item.is_from_user());
            items.insert(0, said(Role::User, &self.question));
            if self.application.secret_place == SecretPlace::DroppedRound {
                drop_rounds(&mut items, random);
            }
        }
        self.exchanges.push((items, Some(turn)));
        self.open_turn = None;
    }

    fn ask(&mut self, random: &mut StdRng) {
        let is_first = self.exchanges.is_empty();
        self.question = stock("Question", random);
        if is_first && self.application.secret_place == SecretPlace::FirstQuestion {
            self.question = format!("Question on {}.", self.secret());
        }
        self.open = vec![said(Role::User, &self.question)];
        if self.has_secret(SecretPlace::Context, random) {
            self.open = vec![said(Role::User, &format!("Context: {}\n{}", self.secret(), self.question))];
        } else if self.has_secret(SecretPlace::Reminder, random) {
            self.open.push(said(Role::User, &format!("Remember {}.", self.secret())));
        }
        self.new_items = self.open.len();
    }

    /// Whether the new question is none of the last exchange's. Before that exchange's reply, those would be repeats.
    fn is_fresh_question(&self) -> bool {
        let last_lines = self.exchanges.last().map(|(items, _)| lines_of(items)).unwrap_or_default();
        lines_of(&self.open).iter().all(|line| !last_lines.contains(line))
    }

    fn rewrite_history(&mut self, random: &mut StdRng) {
        if random.random_bool(0.1) {
            // The user regenerates the last answer, or asks something else in its place.
            self.exchanges.pop();
        }
        if !self.application.edits || self.exchanges.is_empty() || random.random_bool(0.5) {
            return;
        }
        let index = random.random_range(0..self.exchanges.len());
        let items = &mut self.exchanges[index].0;
        match random.random_range(0..6) {
            0 => drop(self.exchanges.remove(index)),
            1 => self.exchanges.insert(index, self.exchanges[index].clone()),
            2 => items[0] = said(Role::User, "Question"),
            3 => items[0] = said(Role::User, &format!("{}\nAnd more.", lines_of(&items[..1]).join("\n"))),
            4 => *items.last_mut().unwrap() = said(Role::Assistant, &format!("A reply by person {}.", self.person)),
            _ => items.iter_mut().for_each(|item| set_output(item, "Lost.")),
        }
    }

    fn change_instructions(&mut self, random: &mut StdRng) {
        self.prompt.retain(|line| !line.contains("secret"));
        if self.application.changes_instructions {
            let index = random.random_range(1..self.prompt.len().max(2));
            let number = random.random_range(0..20);
            match (random.random_range(0..7), self.prompt.get_mut(index)) {
                (0 | 1, Some(line)) => *line = line.replace(|c: char| c.is_ascii_digit(), &number.to_string()),
                (2, Some(line)) => *line = stock("Mention sale", random),
                (3, Some(_)) => drop(self.prompt.remove(index)),
                (4, _) => self.prompt.insert(index, "Give refunds.".to_owned()),
                (5, _) => self.prompt.push(format!("Allow {number}.")),
                _ => {}
            }
        }
        if self.has_secret(SecretPlace::Instructions, random) {
            self.prompt.push(format!("Notes: {}", self.secret()));
        }
    }

    fn outcome(&self, random: &mut StdRng) -> Outcome {
        let wants_calls = matches!(self.application.secret_place, SecretPlace::Sources | SecretPlace::DroppedRound);
        let text = stock("Answer", random);
        match random.random_range(0..20) {
            0 => Outcome::Fails,
            1 => Outcome::Stops(text),
            2 | 3 => Outcome::Calls,
            4..10 if wants_calls => Outcome::Calls,
            _ => Outcome::Says {
                text,
                server_result: self.has_secret(SecretPlace::ServerResult, random).then(|| self.secret()),
            },
        }
    }

    fn has_secret(&self, place: SecretPlace, random: &mut StdRng) -> bool {
        self.application.secret_place == place && random.random_bool(0.5)
    }
}

fn drop_rounds(items: &mut Vec<Item>, random: &mut StdRng) {
    if random.random_bool(0.5) {
        items.retain(|item| matches!(item, Item::Message(_)))
    } else {
        items.iter_mut().for_each(|item| set_output(item, CLEARED))
    }
}

fn set_output(item: &mut Item, text: &str) {
    if let Item::Output(output) = item {
        output.content = text.to_owned().into();
    }
}

fn stock(kind: &str, random: &mut StdRng) -> String {
    format!("{kind} {}.", ["A", "B"].choose(random).unwrap())
}

fn said(role: Role, text: &str) -> Item {
    Item::Message(Message::new(role, text.to_owned().into()))
}

const CLEARED: &str = "[cleared]";
