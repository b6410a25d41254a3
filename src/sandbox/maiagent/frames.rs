//! MaiAgent's frames. A plain reply is one frame with everything in it.

use serde_json::value::RawValue;
use serde_json::{Map, Value, json};

use super::case;
use crate::sandbox::Beat;
use crate::sandbox::playback::ReplyEncoder;

#[derive(Default)]
pub(super) struct Frames {
    conversation: String,
    stream: bool,
    text: String,
    calls: Vec<String>,
    fields: Map<String, Value>,
}

impl ReplyEncoder for Frames {
    fn encode(&mut self, beat: Beat) -> String {
        match beat {
            Beat::Text(text) => self.text += &text,
            Beat::Call { id, name, input } => {
                let input = RawValue::from_string(input.clone())
                    .map_or(input, |input| case::rewrite_keys(&input, case::camelize));
                let id = json!(id);
                let name = json!(name);
                self.calls.push(format!(
                    r#"{{"type":"client_tool_call","toolCallId":{id},"name":{name},"input":{input},"startTimestamp":null}}"#
                ));
            }
            Beat::Fields(Value::Object(fields)) => self.fields.extend(fields),
            _ => return String::new(),
        }
        if self.stream { self.frame(false) } else { String::new() }
    }

    fn end(&mut self, how: Option<Beat>) -> String {
        if matches!(how, Some(Beat::Fail)) {
            self.fields.insert("error".to_owned(), json!("A scripted failure."));
        }
        self.frame(true)
    }
}

impl Frames {
    pub(super) fn new(conversation: String, stream: bool) -> Self {
        Self { conversation, stream, ..Self::default() }
    }

    fn frame(&mut self, done: bool) -> String {
        let conversation = json!(self.conversation);
        let text = json!(std::mem::take(&mut self.text));
        let mut frame = format!(r#"{{"conversationId":{conversation},"content":{text},"done":{done}"#);
        if !self.calls.is_empty() {
            frame += &format!(r#","contentPayload":{{"items":[{}]}}"#, std::mem::take(&mut self.calls).join(","));
        }
        for (name, value) in std::mem::take(&mut self.fields) {
            frame += &format!(",{}:{value}", json!(name));
        }
        if self.stream { format!("data: {frame}}}\n\n") } else { frame + "}" }
    }
}
