//! What can be wrong with a model's reply. The phrasebook puts it into words.

#[derive(Debug, PartialEq)]
pub(crate) enum Violation {
    NoCall,
    TooManyCalls(usize),
    NoToolAllowed,
    ToolNotAllowed(String),
    /// It holds the name in quotes, and shortened.
    UnknownTool(String),
    NoNameForDispatcher(&'static str),
    Arguments {
        tool: String,
        cause: JsonViolation,
    },
    /// A call that was written as text is not the JSON of one.
    /// It holds its start in quotes, and the parser's own words.
    UnreadableCall {
        written: String,
        cause: String,
    },
    /// A call was written as text, but inside the reasoning.
    CallInReasoning,
    Format(JsonViolation),
    /// The vendor threw the reply away. It holds the vendor's own words.
    Reported(String),
}

/// What can be wrong with a call's arguments, or with a reply that must be JSON.
#[derive(Debug, PartialEq)]
pub(crate) enum JsonViolation {
    /// It holds the JSON parser's own words.
    Syntax(String),
    NotAnObject,
    TooDeep(usize),
    Mismatch {
        /// `None` where finding it would cost too much.
        place: Option<MismatchPlace>,
        /// Whether the model was shown the keys in another spelling than the place has.
        keys_respelled: bool,
    },
    ArgumentsNotAnObject,
    /// A custom tool's `input` is no string.
    InputNotText,
    /// A custom tool's `input` does not match its regex grammar. It holds the regex.
    InputOutsideGrammar(String),
    /// A packed tool's arguments are not one string in `arguments`.
    ArgumentsNotPacked,
    /// That string is no JSON. It holds the parser's own words.
    PackedSyntax(String),
}

/// Where a value differs from its schema.
#[derive(Debug, PartialEq)]
pub(crate) struct MismatchPlace {
    pub(crate) pointer: String,
    /// The validator's own words.
    pub(crate) reason: String,
}
