//! The changes to a backend's settings that the probe can try.

use serde::Serialize;

use crate::vendors::{CallIdForm, ConstraintField, Dialect, MaxTokensField, ReturnedReasoning, SystemPlacement};

#[derive(Clone, Copy)]
pub(super) enum Remedy {
    Omit(&'static str),
    Emulate(&'static [ConstraintField]),
    OtherMaxTokensField,
    ReturnReasoning(ReturnedReasoning),
    NineCharacterIds,
    /// Gemini's, for a call that has no thought signature.
    PlaceholderSignature,
    AlternateRoles,
    MergeSystemMessages,
}

impl Remedy {
    /// Returns the key of the `[backends]` table that it changes.
    pub(super) fn setting(self) -> &'static str {
        match self {
            Self::Omit(_) => "omit_fields",
            Self::Emulate(_) => "emulate",
            Self::OtherMaxTokensField => "max_tokens_field",
            Self::ReturnReasoning(_) => "return_reasoning",
            Self::NineCharacterIds => "call_ids",
            Self::PlaceholderSignature => "foreign_call_fields",
            Self::AlternateRoles => "alternate_roles",
            Self::MergeSystemMessages => "system_messages",
        }
    }

    /// Changes the setting, and returns its whole new value as TOML. Returns `None` if it had that value already.
    pub(super) fn apply(self, dialect: &mut Dialect) -> Option<String> {
        match self {
            Self::Omit(field) => extend(&mut dialect.omit_fields, &[field.to_owned()]),
            Self::Emulate(fields) => extend(&mut dialect.emulate, fields),
            Self::OtherMaxTokensField => {
                let other = match dialect.max_tokens_field {
                    MaxTokensField::MaxTokens => MaxTokensField::MaxCompletionTokens,
                    MaxTokensField::MaxCompletionTokens => MaxTokensField::MaxTokens,
                };
                set(&mut dialect.max_tokens_field, other)
            }
            Self::ReturnReasoning(which) => set(&mut dialect.return_reasoning, which),
            Self::NineCharacterIds => set(&mut dialect.call_ids, CallIdForm::NineCharacters),
            Self::PlaceholderSignature => {
                let fields = Dialect::named("gemini").ok()?.foreign_call_fields;
                set(&mut dialect.foreign_call_fields, fields)
            }
            Self::AlternateRoles => set(&mut dialect.alternate_roles, true),
            Self::MergeSystemMessages => set(&mut dialect.system_messages, Some(SystemPlacement::Merged)),
        }
    }
}

fn extend<T: Clone + PartialEq + Serialize>(list: &mut Vec<T>, entries: &[T]) -> Option<String> {
    let mut longer = list.clone();
    longer.extend(entries.iter().filter(|entry| !list.contains(entry)).cloned());
    set(list, longer)
}

fn set<T: PartialEq + Serialize>(setting: &mut T, value: T) -> Option<String> {
    if *setting == value {
        return None;
    }
    let text = toml::Value::try_from(&value).ok()?.to_string();
    *setting = value;
    Some(text)
}
