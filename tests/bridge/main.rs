//! The real binary against a loopback sandbox. Each test starts both.

mod access;
mod attachments;
mod commands;
mod configuration;
mod endings;
mod front_end;
mod history;
mod options;
mod promises;
mod properties;
mod rig;
mod storage;
mod threads;
mod tool_forms;
mod tool_loop;
mod transport;
