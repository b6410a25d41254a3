//! Reads environment variables.

/// Returns the variable's value. Compose passes a variable that it lacks as an empty one, so empty means unset.
pub(crate) fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.trim().is_empty())
}
