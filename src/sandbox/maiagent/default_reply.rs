//! The reply when nothing is scripted: a shop assistant made of a few rules.

use serde_json::{Value, json};

use crate::sandbox::Beat;

/// `message` has been through the inbound rewrite, so its schemas are as a model would see them.
pub(super) fn reply(message: &Value, agent_mode: bool) -> Vec<Beat> {
    let content = message["content"].as_str().unwrap_or_default();
    // In a rebuilt conversation, only what follows the transcript is new.
    let latest = content.rsplit("End of the transcript.").next().unwrap_or(content);
    let tools = message["client_tools"].as_array().filter(|_| agent_mode).map_or(&[][..], Vec::as_slice);
    let name = |tool: &Value| tool["name"].as_str().unwrap_or_default().to_owned();
    let order = latest.split(|c: char| !c.is_ascii_alphanumeric()).rfind(|word| is_order_number(word));
    let named = tools
        .iter()
        .find(|tool| latest.to_lowercase().contains(&format!("call the tool {}", name(tool).to_lowercase())));
    let for_orders = tools.iter().find(|tool| order.is_some() && name(tool).contains("order"));

    let text = if let Some((_, result)) = latest.rsplit_once("Execution result for tool") {
        let lines = result.lines().skip(1).filter(|line| !line.is_empty() && !line.starts_with("```"));
        format!("Here is what I found: {} (This answer is scripted.)", lines.take(1).collect::<String>())
    } else if let Some(tool) = named.or(for_orders) {
        let input = example(&tool["input_schema"], order.unwrap_or("example")).to_string();
        return vec![Beat::Call { id: Some("call_abc123".to_owned()), name: name(tool), input }];
    } else {
        "I am a scripted stand-in for MaiAgent. Give me a get_order tool, and ask when order A1024 will arrive."
            .to_owned()
    };
    text.split_inclusive(' ').map(|word| Beat::Text(word.to_owned())).collect()
}

fn is_order_number(word: &str) -> bool {
    let digits = word.strip_prefix(|c: char| c.is_ascii_uppercase());
    digits.is_some_and(|digits| digits.len() >= 3 && digits.bytes().all(|byte| byte.is_ascii_digit()))
}

fn example(schema: &Value, text: &str) -> Value {
    if let Some(listed) = schema["enum"].get(0) {
        return listed.clone();
    }
    match schema["type"].get(0).unwrap_or(&schema["type"]).as_str() {
        Some("object") => schema["properties"]
            .as_object()
            .into_iter()
            .flatten()
            .map(|(key, schema)| (key.clone(), example(schema, text)))
            .collect(),
        Some("array") => json!([example(&schema["items"], text)]),
        Some("integer" | "number") => json!(1),
        Some("boolean") => json!(true),
        _ => json!(text),
    }
}
