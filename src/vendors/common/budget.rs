//! Bounds what a decoder buffers. The engine counts only the steps that leave it.

use crate::model::{Error, ErrorKind};
use crate::vendors::Fault;

/// How many more bytes may be buffered.
#[derive(Clone, Copy, Default, PartialEq)]
pub(in crate::vendors) struct ByteBudget(usize);

impl ByteBudget {
    pub(in crate::vendors) fn new(max_bytes: usize) -> Self {
        Self(max_bytes)
    }

    pub(in crate::vendors) fn charge(&mut self, bytes: usize) -> Result<(), TooLarge> {
        self.0 = self.0.checked_sub(bytes).ok_or(TooLarge)?;
        Ok(())
    }

    pub(in crate::vendors) fn refund(&mut self, bytes: usize) {
        self.0 = self.0.saturating_add(bytes);
    }
}

/// An event or a body has passed `limits.vendor_event_size`.
pub(in crate::vendors) struct TooLarge;

impl From<TooLarge> for Fault {
    fn from(_: TooLarge) -> Self {
        Self::unknown(Error::vendor(
            ErrorKind::VendorGarbled,
            "the vendor sent more at once than limits.vendor_event_size allows",
        ))
    }
}
