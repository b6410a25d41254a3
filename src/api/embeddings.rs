//! `POST /v1/embeddings`. A request counts as a turn in its tenant's limits, the log and the metrics.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use hyper::Method;
use serde::Serialize;
use serde_json::{Value, json};

use super::common::admission::record_body;
use super::common::request::label;
use crate::config::Limits;
use crate::json::{Json, JsonBody};
use crate::model::{EmbeddingRequest, Embeddings, Error, Outcome, TurnFacts, quoted};
use crate::observe::TurnReport;
use crate::server::{Caller, HttpRequest, HttpResponse, response};

struct Parsed {
    model: Option<String>,
    wants_base64: bool,
    request: EmbeddingRequest,
}

#[derive(Serialize)]
#[serde(tag = "object", rename = "list")]
struct List<'a> {
    data: Vec<Entry<'a>>,
    model: &'a str,
    usage: Value,
}

#[derive(Serialize)]
#[serde(tag = "object", rename = "embedding")]
struct Entry<'a> {
    index: usize,
    embedding: Vector<'a>,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Vector<'a> {
    Numbers(&'a [f32]),
    Base64(String),
}

pub(super) async fn route(caller: &Caller, request: HttpRequest) -> Result<HttpResponse, Error> {
    if request.method() != Method::POST {
        return Ok(response::method_not_allowed("POST"));
    }
    let mut report = caller.report_embeddings();
    let answer = create(caller, request, &mut report).await;
    if let Err(error) = &answer {
        report.failed("Failed", error);
    }
    report.publish(&TurnFacts::default(), answer.as_ref().map(|(_, outcome)| *outcome));
    answer.map(|(response, _)| response)
}

async fn create(caller: &Caller, http: HttpRequest, report: &mut TurnReport) -> Result<(HttpResponse, Outcome), Error> {
    let (body, _permit) = caller.read_turn(http).await?;
    record_body(caller, Some(&body));
    let Parsed { model, wants_base64, request } = caller.parse_json(body, parse).await?;
    caller.recorder().texts_to_embed(|| texts_in(&request));
    let model = caller.deployment().or(model.as_deref()).ok_or_else(|| Error::missing("model"))?;
    let Embeddings { vectors, usage } = caller.engine().embed(caller.tenant(), model, &request, report).await?;
    caller.recorder().describe(|| json!({"vectors": vectors.len(), "dimensions": vectors.first().map(Vec::len)}));

    let data =
        vectors.iter().enumerate().map(|(index, vector)| Entry { index, embedding: Vector::of(vector, wants_base64) });
    let tokens = usage.map_or(0, |usage| usage.input);
    let list = List { data: data.collect(), model, usage: json!({"prompt_tokens": tokens, "total_tokens": tokens}) };
    Ok((response::json(&list), Outcome { usage, ..Outcome::default() }))
}

fn parse(body: &JsonBody<'_>, _: &Limits) -> Result<Parsed, Error> {
    let mut fields = body.fields()?;
    let model = fields.nested("model", label)?;
    let sent = fields.iter().map(|(name, value)| (name.to_owned(), value.to_raw())).collect();
    let wants_base64 = match fields.word("encoding_format")?.as_deref() {
        None | Some("float") => false,
        Some("base64") => true,
        Some(other) => {
            return Err(Error::invalid("encoding_format", format!("{} is neither float nor base64", quoted(other))));
        }
    };
    let (count, has_tokens) = fields.required_nested("input", count_texts)?;
    Ok(Parsed { model, wants_base64, request: EmbeddingRequest { fields: sent, count, has_tokens } })
}

/// Returns the texts of the input, for the inspector. One that is written as tokens is left out.
fn texts_in(request: &EmbeddingRequest) -> Vec<String> {
    let input = request.fields.iter().find(|(name, _)| *name == "input").map_or("", |(_, input)| input.get());
    serde_json::from_str(input).or_else(|_| serde_json::from_str(input).map(|text| vec![text])).unwrap_or_default()
}

/// A text may also be written as a list of its tokens. Returns the count, and whether any is.
fn count_texts(input: Json<'_>) -> Result<(usize, bool), Error> {
    let is_token = |element: Json<'_>| element.get().starts_with(|first: char| first.is_ascii_digit());
    if let Some(index) = input.elements().position(|text| text.get() == "null") {
        return Err(Error::invalid(format!("[{index}]"), "send a text, not null"));
    }
    match input.elements().next() {
        None if input.is_string() => Ok((1, false)),
        None => Err(Error::invalid("", "send a string, or an array of at least one")),
        Some(first) if is_token(first) => Ok((1, true)),
        Some(_) => Ok((input.elements().count(), input.elements().any(|text| text.is_array()))),
    }
}

impl<'a> Vector<'a> {
    fn of(numbers: &'a [f32], as_base64: bool) -> Self {
        if !as_base64 {
            return Self::Numbers(numbers);
        }
        let bytes: Vec<u8> = numbers.iter().flat_map(|number| number.to_le_bytes()).collect();
        Self::Base64(BASE64_STANDARD.encode(bytes))
    }
}
