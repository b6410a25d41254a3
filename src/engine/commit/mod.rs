//! Writes a turn to the store in one atomic step: its record, its conversation's new head, its thread and its ending.

mod target;
mod write;

pub(super) use self::target::StorageTarget;
pub(super) use self::write::TurnWrite;
