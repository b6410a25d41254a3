//! Chooses the ids under which a history's calls go to a server.

use foldhash::HashSet;

use crate::model::Digest;
use crate::vendors::CallIdForm;
use crate::vendors::common::ids::is_plain;

/// No id is given twice, and a history that grows keeps its ids, which keeps the server's prompt cache.
pub(super) struct CallIds {
    form: CallIdForm,
    used: HashSet<String>,
}

impl CallIds {
    pub(super) fn new(form: CallIdForm) -> Self {
        Self { form, used: HashSet::default() }
    }

    /// Returns the id for the next call: the server's own if it made the call, else the client's, else a new one.
    pub(super) fn next(&mut self, clients_id: &str, servers_id: Option<&str>) -> String {
        let clients_legal_id = self.is_legal(clients_id).then_some(clients_id);
        for id in [servers_id, clients_legal_id].into_iter().flatten() {
            if self.used.insert(id.to_owned()) {
                return id.to_owned();
            }
        }
        let mut digest = Digest::of([clients_id.as_bytes(), &self.used.len().to_be_bytes()]);
        loop {
            let id: String = match self.form {
                CallIdForm::Plain => format!("call_{digest}").chars().take(MAX_PLAIN_CHARS).collect(),
                // A digest's own text may have `-` and `_`, so this takes 36 bits in hexadecimal.
                CallIdForm::NineCharacters => format!("{:09x}", digest.prefix() >> 28),
            };
            if self.used.insert(id.clone()) {
                return id;
            }
            digest = Digest::of([digest.0.as_slice()]);
        }
    }

    fn is_legal(&self, id: &str) -> bool {
        match self.form {
            CallIdForm::Plain => id.len() <= MAX_PLAIN_CHARS && id.chars().all(is_plain),
            CallIdForm::NineCharacters => id.len() == 9 && id.chars().all(|c| c.is_ascii_alphanumeric()),
        }
    }
}

const MAX_PLAIN_CHARS: usize = 40;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_new_id_has_the_form_that_the_server_wants() {
        for form in [CallIdForm::Plain, CallIdForm::NineCharacters] {
            let mut ids = CallIds::new(form);
            for number in 0..500 {
                let id = ids.next(&format!("call:{number}"), None);
                assert!(ids.is_legal(&id), "{id}");
            }
        }
    }
}
