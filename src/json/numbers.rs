//! Reads numeric options as clients really write them. Forms and templates turn 1024 into `"1024"` or `1024.0`.

use serde_json::Number;

use crate::json::{Json, fields};
use crate::model::Error;

/// Returns the number that a field stands for, or `None` if it asks for nothing.
pub(in crate::api) type Reader = fn(Json<'_>) -> Result<Option<Number>, Error>;

pub(in crate::api) fn any(value: Json<'_>) -> Result<Option<Number>, Error> {
    match value.string().and_then(|text| text.trim().parse().ok()) {
        Some(number) => Ok(Some(number)),
        None => fields::parse(value).map(Some),
    }
}

/// Reads a number, and writes it without a fraction if it has none.
pub(in crate::api) fn integer_if_whole(value: Json<'_>) -> Result<Option<Number>, Error> {
    let without_fraction = |number: Number| match number.as_f64() {
        Some(float) if number.is_f64() && float.fract() == 0.0 && float.abs() < 1e15 => Number::from(float as i64),
        _ => number,
    };
    Ok(any(value)?.map(without_fraction))
}

pub(in crate::api) fn count(value: Json<'_>) -> Result<Option<Number>, Error> {
    match integer_if_whole(value)? {
        Some(number) if !number.is_u64() => {
            Err(Error::invalid("", format!("{number} is not a whole number of 0 or more")))
        }
        number => Ok(number),
    }
}

/// Reads a limit on tokens. llama.cpp, Ollama and LM Studio write -1 for none.
pub(in crate::api) fn token_limit(value: Json<'_>) -> Result<Option<Number>, Error> {
    if integer_if_whole(value)? == Some(Number::from(-1)) { Ok(None) } else { count(value) }
}
