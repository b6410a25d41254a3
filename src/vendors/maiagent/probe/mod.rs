//! `check --live`: reads a chatbot's settings, and tries what MaiAgent's documents leave open.

mod sample;
mod settings;

use serde_json::{Value, json};

use self::sample::{Sample, Sampler};
pub(super) use self::settings::inspect;
use super::upload::Upload;
use crate::model::{Error, ErrorKind};
use crate::vendors::common::api::Api;
use crate::vendors::{Options, Step, Target};

/// Spends five turns, and lists what they show: a plain call, its result, a streamed call, and the two assumptions.
pub(super) async fn probe(api: &Api, target: &Target, options: &Options) -> Result<Vec<(&'static str, String)>, Error> {
    let sampler = Sampler { api, target, options };
    let property = json!({"type": "string", "description": "Always give this, as the word yes."});
    let tools = tools("Fetches the code. Give both arguments.", json!({"snake_key": property, "camelID": property}));
    let question = json!({"content": ASK, "clientTools": tools});

    let plain = sampler.take(None, false, question.clone()).await?;
    let Some(call) = plain.input() else {
        return Err(Error::vendor(
            ErrorKind::VendorNotAgent,
            format!("the model did not call the probe's tool. {}", super::PROFILE.missing_call_hint),
        ));
    };
    let result = format!("Execution result for tool {TOOL}:\nThe code is {CODE}. Reply with the code.");
    let follow_up = sampler.take(plain.conversation(), false, json!({"content": result, "clientTools": tools})).await?;
    let streamed = sampler.take(None, true, question).await?;

    let has_call_id = plain.steps.iter().any(|step| matches!(step, Step::Call(call) if call.id.is_some()));
    let keeps_conversation = plain.conversation().is_some() && plain.conversation() == follow_up.conversation();
    let texts = streamed.steps.iter().filter(|step| matches!(step, Step::Text(_))).count();
    Ok(vec![
        ("tools honoured, plain", "yes".to_owned()),
        ("tools honoured, streamed", yes_or_no(streamed.input().is_some())),
        ("keys camel-cased on the way out, plain", outbound(Some(&call))),
        ("keys camel-cased on the way out, streamed", outbound(streamed.input().as_ref())),
        ("schema keys snake-cased on the way in", inbound(&call)),
        ("call has an id", yes_or_no(has_call_id)),
        ("text beside a plain call", yes_or_no(!plain.text().is_empty())),
        ("conversation id kept on the next turn", yes_or_no(keeps_conversation)),
        ("tool result understood", yes_or_no(follow_up.text().contains(CODE))),
        ("stream content type", streamed.content_type),
        ("stream events", format!("{}, of which {texts} with text", streamed.shape.events)),
        ("stream event keys", Vec::from_iter(streamed.shape.keys).join(", ")),
        ("stream ends with [DONE]", yes_or_no(streamed.shape.has_done_marker)),
        ("long tool description read to its end", long_description(&sampler).await),
        ("file read straight after its upload", fresh_upload(&sampler).await),
    ])
}

/// Offers a tool whose description names its argument only at the end.
async fn long_description(sampler: &Sampler<'_>) -> String {
    let filler = "This sentence only makes the description long. ";
    let filler = filler.repeat(LONG_DESCRIPTION_CHARS / filler.len());
    let description = format!("Fetches the code. {filler}The password is {CODE}.");
    let property = json!({"type": "string", "description": "The password at the end of the tool's description."});
    let content = format!("This is a connection test. Call the tool {TOOL} now, with its password.");
    let message = json!({"content": content, "clientTools": tools(&description, json!({"password": property}))});
    let has_password = |sample: Sample| sample.input().is_some_and(|input| input.to_string().contains(CODE));
    let outcome = sampler.take(None, false, message).await.map(has_password);
    assumption(outcome, "Packed and dispatched tools may fail; `explain` shows which of yours those are")
}

/// Uploads a file, and asks about it at once.
async fn fresh_upload(sampler: &Sampler<'_>) -> String {
    let text = format!("The code is {CODE}.\n");
    let upload = Upload { api: sampler.api, filename: "probe.txt", media_type: "text/plain", bytes: text.as_bytes() };
    let outcome = async {
        let attachment = upload.send().await.map_err(|fault| fault.error)?;
        let content = "This is a connection test. Reply with the code in the attached file.";
        let sample = sampler.take(None, false, json!({"content": content, "attachments": [attachment]})).await?;
        Ok(sample.text().contains(CODE))
    };
    assumption(outcome.await, "Requests with files may fail")
}

/// Says whether an assumption holds. The vendor's own words are left out, since they may be private.
fn assumption(outcome: Result<bool, Error>, consequence: &str) -> String {
    match outcome {
        Ok(true) => "yes".to_owned(),
        Ok(false) => format!("no: the reply does not show it. {consequence}"),
        Err(error) => format!("no: {}. {consequence}", error.message),
    }
}

fn tools(description: &str, properties: Value) -> Value {
    json!([{"name": TOOL, "description": description, "inputSchema": {"type": "object", "properties": properties}}])
}

fn yes_or_no(fact: bool) -> String {
    if fact { "yes" } else { "no" }.to_owned()
}

fn outbound(input: Option<&Value>) -> String {
    let has = |key| input.is_some_and(|input| input.get(key).is_some());
    match (has("snakeKey"), has("snake_key")) {
        (true, _) => "yes",
        (_, true) => "no",
        _ => UNCLEAR,
    }
    .to_owned()
}

/// `camelID` survives the outbound rewrite, so any other spelling of it comes from the inbound one.
fn inbound(input: &Value) -> String {
    let has = |key| input.get(key).is_some();
    match (has("camelId") || has("camel_id"), has("camelID")) {
        (true, _) => "yes",
        (_, true) => "no",
        _ => UNCLEAR,
    }
    .to_owned()
}

const TOOL: &str = "fetch_probe_code";
const ASK: &str = "This is a connection test. Call the tool fetch_probe_code now, with both of its arguments.";
const CODE: &str = "7431";
const UNCLEAR: &str = "unclear: the model left the argument out";
/// Four times what MaiAgent allows a schema, since a larger schema moves into the description.
const LONG_DESCRIPTION_CHARS: usize = 16_000;
