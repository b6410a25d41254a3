//! `queryMetadata`, which says what a turn may retrieve. A request may narrow the operator's, and never widen it.

mod parse;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::model::{Error, quoted};

/// A valid restriction. Its serialized form is what MaiAgent is sent.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Restriction {
    /// `None` allows all that the assistant has. A list is never empty.
    #[serde(skip_serializing_if = "Option::is_none")]
    knowledge_bases: Option<Vec<Base>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    label_relations: Option<Value>,
}

/// What is allowed of one knowledge base. MaiAgent does not limit a kind whose list is `None`.
#[derive(Clone, Serialize, Deserialize)]
struct Base {
    #[serde(rename = "knowledge_base_id")]
    id: String,
    /// False exactly if there is a list.
    #[serde(skip_serializing_if = "Option::is_none")]
    has_user_selected_all: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    chatbot_file_ids: Option<Vec<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    faq_ids: Option<Vec<String>>,
}

impl Restriction {
    /// Combines the operator's restriction with a request's.
    pub(super) fn narrowed_by(&self, requested: &Self) -> Result<Self, Error> {
        let knowledge_bases = match (&self.knowledge_bases, &requested.knowledge_bases) {
            (Some(_), Some(bases)) => {
                Some(bases.iter().map(|base| self.narrowed_base(base)).collect::<Result<_, _>>()?)
            }
            (set, requested) => set.as_ref().or(requested.as_ref()).cloned(),
        };
        let label_relations = match (&self.label_relations, &requested.label_relations) {
            (Some(set), Some(requested)) if set != requested => {
                Some(json!({"operator": "AND", "conditions": [set, requested]}))
            }
            (set, requested) => set.as_ref().or(requested.as_ref()).cloned(),
        };
        Ok(Self { knowledge_bases, label_relations })
    }

    /// Keeps what is allowed of these knowledge bases. Returns `None` if that is nothing.
    pub(super) fn limited_to(self, ids: &[&str]) -> Option<Self> {
        let mut bases: Vec<Base> = Vec::new();
        for id in ids {
            if !bases.iter().any(|base| base.has_id(id)) {
                bases.extend(self.allowed_of(id));
            }
        }
        (!bases.is_empty()).then_some(Self { knowledge_bases: Some(bases), ..self })
    }

    pub(super) fn base_ids(&self) -> impl Iterator<Item = &str> {
        self.knowledge_bases.iter().flatten().map(|base| base.id.as_str())
    }

    /// Whether every file and FAQ of a knowledge base is allowed.
    pub(super) fn shows_all_of(&self, id: &str) -> bool {
        self.label_relations.is_none() && self.allowed_of(id).is_some_and(|base| base.is_whole())
    }

    fn allowed_of(&self, id: &str) -> Option<Base> {
        match &self.knowledge_bases {
            Some(bases) => bases.iter().find(|base| base.has_id(id)).cloned(),
            None => Some(Base::whole(id.to_owned(), Some(true))),
        }
    }

    fn narrowed_base(&self, requested: &Base) -> Result<Base, Error> {
        let narrowed = self.allowed_of(&requested.id).and_then(|allowed| allowed.narrowed_by(requested));
        narrowed.ok_or_else(|| {
            let message = format!(
                "this asks for more of {} than the model's configuration allows; a request may narrow that, but not \
                 widen it",
                quoted(&requested.id)
            );
            Error::invalid(BASES, message)
        })
    }
}

impl Base {
    fn whole(id: String, has_user_selected_all: Option<bool>) -> Self {
        Self { id, has_user_selected_all, chatbot_file_ids: None, faq_ids: None }
    }

    fn has_id(&self, id: &str) -> bool {
        self.id.eq_ignore_ascii_case(id)
    }

    fn is_whole(&self) -> bool {
        self.chatbot_file_ids.is_none() && self.faq_ids.is_none()
    }

    /// Returns `None` if the request asks for something that is not allowed.
    fn narrowed_by(self, requested: &Self) -> Option<Self> {
        if self.is_whole() {
            return Some(requested.clone());
        }
        let is_allowed = requested.has_user_selected_all != Some(true)
            && is_within(requested.chatbot_file_ids.as_deref(), self.chatbot_file_ids.as_deref())
            && is_within(requested.faq_ids.as_deref(), self.faq_ids.as_deref());
        is_allowed.then(|| Self {
            chatbot_file_ids: requested.chatbot_file_ids.clone().or(self.chatbot_file_ids),
            faq_ids: requested.faq_ids.clone().or(self.faq_ids),
            ..self
        })
    }
}

/// A request with no list gets the allowed one.
fn is_within(requested: Option<&[String]>, allowed: Option<&[String]>) -> bool {
    let (Some(requested), Some(allowed)) = (requested, allowed) else { return true };
    requested.iter().all(|id| id == NO_ID || allowed.iter().any(|allowed| allowed.eq_ignore_ascii_case(id)))
}

pub(super) const BASES: &str = "knowledge_bases";
pub(super) const LABELS: &str = "label_relations";
/// The only entry of a list that allows nothing. MaiAgent does not say what an empty list means.
const NO_ID: &str = "00000000-0000-0000-0000-000000000000";
