//! What keeps a history in the store, and when it was last used. One number holds both, so one index orders both.

use std::ops::RangeInclusive;

/// The strongest reason to keep a history. The numbers are part of the store's format.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Keep {
    /// It has only responses, and may be evicted.
    #[default]
    Responses = 0,
    /// It answers an idempotency key.
    IdempotencyKey = 1,
    /// It has a conversation that a client has created or named.
    Conversation = 2,
    /// It has only what such conversations need, since the rest has expired.
    OnlyConversations = 3,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct LastUse {
    pub(super) keep: Keep,
    /// In milliseconds, on the store's clock.
    pub(super) at: u64,
}

impl Keep {
    pub(super) const ALL: [Self; 4] =
        [Self::Responses, Self::IdempotencyKey, Self::Conversation, Self::OnlyConversations];

    pub(super) fn is_evictable(self) -> bool {
        self == Self::Responses
    }

    /// Returns the positions of all the histories of this kind.
    pub(super) fn positions(self) -> RangeInclusive<u64> {
        self.positions_used(0..=MAX_TIME)
    }

    /// Returns the positions of those that were last used within these times.
    pub(super) fn positions_used(self, times: RangeInclusive<u64>) -> RangeInclusive<u64> {
        let position = |at: &u64| LastUse { keep: self, at: *at }.position();
        position(times.start())..=position(times.end())
    }
}

impl LastUse {
    /// Format 2 stored the time alone, which reads as [`Keep::Responses`].
    pub(super) fn at_position(position: u64) -> Self {
        let keep = Keep::ALL.get((position >> TIME_BITS) as usize).copied().unwrap_or(Keep::OnlyConversations);
        Self { keep, at: position & MAX_TIME }
    }

    /// Returns its place in the index of histories.
    pub(super) fn position(self) -> u64 {
        (self.keep as u64) << TIME_BITS | self.at.min(MAX_TIME)
    }
}

/// Enough for 500 years, and few enough that Redis's floating point holds a position exactly.
const TIME_BITS: u32 = 44;
const MAX_TIME: u64 = (1 << TIME_BITS) - 1;
