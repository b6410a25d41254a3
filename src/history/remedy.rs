//! Finds the change that would have kept a thread, by aligning the request again with each one.

use super::alignment::{Alignment, align};
use super::evidence::{HistoryMode, Proof};
use super::heard::Heard;
use super::request::{Identity, ThreadRequest};
use super::timeline::Point;
use crate::model::{Digest, Remedy};

/// Returns the smallest change with which a request that has diverged from this thread would have continued it.
pub(crate) fn remedy(heard: &Heard, request: &ThreadRequest<'_>, point: Point, proof: Proof) -> Option<Remedy> {
    CHANGES.into_iter().find(|remedy| {
        changed(*remedy, heard, request.identity).is_some_and(|(heard, identity)| {
            !matches!(align(&heard, &ThreadRequest { identity, ..*request }, point, proof), Alignment::Diverged(_))
        })
    })
}

/// Returns the thread and the request as they would be with this change. It is `None` if the change does not apply.
fn changed(remedy: Remedy, heard: &Heard, mut identity: Identity) -> Option<(Heard, Identity)> {
    let mut heard = heard.clone();
    let has_chat_ids = heard.chat.is_some() && identity.chat.is_some();
    match remedy {
        Remedy::SameEndUser => heard.end_user = identity.end_user.prefix(),
        Remedy::SameChatId if has_chat_ids => heard.chat = identity.chat,
        Remedy::ChatId | Remedy::ChatIdAndNotExact | Remedy::ChatIdAndTolerant if !has_chat_ids => {
            heard.chat = Some(Digest::default());
            identity.chat = heard.chat;
        }
        Remedy::NotExact | Remedy::Tolerant => {}
        _ => return None,
    }
    identity.mode = match remedy {
        Remedy::NotExact | Remedy::ChatIdAndNotExact => identity.mode.filter(|mode| *mode != HistoryMode::Exact),
        Remedy::Tolerant | Remedy::ChatIdAndTolerant => Some(HistoryMode::Tolerant),
        _ => identity.mode,
    };
    Some((heard, identity))
}

/// Those that let a thread remember more come last.
const CHANGES: [Remedy; 7] = [
    Remedy::SameEndUser,
    Remedy::SameChatId,
    Remedy::ChatId,
    Remedy::NotExact,
    Remedy::ChatIdAndNotExact,
    Remedy::Tolerant,
    Remedy::ChatIdAndTolerant,
];
