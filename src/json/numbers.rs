//! Reads numeric options as clients really write them. Forms and templates turn 1024 into `"1024"` or `1024.0`.

use serde_json::Number;

use super::{Json, fields};
use crate::model::Error;

/// Returns the number that an option stands for, or `None` if it asks for nothing.
pub(crate) type Reader = fn(Json<'_>) -> Result<Option<Number>, Error>;

pub(crate) fn number(value: Json<'_>) -> Result<Number, Error> {
    match value.string().and_then(|text| text.trim().parse().ok()) {
        Some(number) => Ok(number),
        None => fields::parse(value),
    }
}

/// Reads a whole number of 0 or more.
pub(crate) fn unsigned(value: Json<'_>) -> Result<u64, Error> {
    let number = without_empty_fraction(number(value)?);
    number.as_u64().ok_or_else(|| Error::invalid("", format!("{number} is not a whole number of 0 or more")))
}

pub(crate) const ANY: Reader = |value| number(value).map(Some);
/// Writes a number without a fraction if it has none.
pub(crate) const INTEGER_IF_WHOLE: Reader = |value| Ok(Some(without_empty_fraction(number(value)?)));
pub(crate) const COUNT: Reader = |value| Ok(Some(unsigned(value)?.into()));
/// llama.cpp, Ollama and LM Studio write -1 for no limit.
pub(crate) const TOKEN_LIMIT: Reader =
    |value| if INTEGER_IF_WHOLE(value)? == Some(Number::from(-1)) { Ok(None) } else { COUNT(value) };

fn without_empty_fraction(number: Number) -> Number {
    match number.as_f64() {
        Some(float) if number.is_f64() && float.fract() == 0.0 && float.abs() < 1e15 => Number::from(float as i64),
        _ => number,
    }
}
