//! The regex grammar of a custom tool. As at OpenAI, it has the syntax of Rust's `regex` and covers the whole input.

use regex_automata::meta::Regex;
use regex_syntax::hir::{Hir, Look};

use crate::model::{Error, JsonViolation, shortened};

pub(crate) struct RegexGrammar {
    regex: Regex,
    definition: String,
}

impl RegexGrammar {
    /// Compiles a grammar into at most about `max_bytes`.
    pub(super) fn new(definition: &str, max_bytes: usize) -> Result<Self, Error> {
        if definition.len() > MAX_DEFINITION_BYTES {
            return Err(Error::invalid("", format!("a regex grammar may have at most {MAX_DEFINITION_BYTES} bytes")));
        }
        let parsed = regex_syntax::parse(definition).map_err(|cause| {
            // The lines before the last repeat the regex.
            let cause = cause.to_string();
            let cause = cause.lines().last().unwrap_or_default().trim_start_matches("error: ");
            Error::invalid("", format!("this regex cannot be checked: {cause}; use the syntax of Rust's regex crate"))
        })?;
        let anchored = Hir::concat(vec![Hir::look(Look::Start), parsed, Hir::look(Look::End)]);
        let config = Regex::config().nfa_size_limit(Some(max_bytes));
        let regex = Regex::builder().configure(config).build_from_hir(&anchored).map_err(|_| {
            Error::invalid("", "the regex grammars are too large to check; use smaller counts, or ASCII classes")
        })?;
        Ok(Self { regex, definition: shortened(definition, 500) })
    }

    pub(super) fn weight(&self) -> usize {
        self.regex.memory_usage()
    }

    pub(crate) fn check(&self, input: &str) -> Result<(), JsonViolation> {
        // A cache of its own is freed afterwards. The regex's pool would keep one for each thread.
        let mut cache = self.regex.create_cache();
        let search = regex_automata::Input::new(input).earliest(true);
        match self.regex.search_half_with(&mut cache, &search) {
            Some(_) => Ok(()),
            None => Err(JsonViolation::InputOutsideGrammar(self.definition.clone())),
        }
    }
}

const MAX_DEFINITION_BYTES: usize = 16 << 10;
