//! The real binary against a loopback sandbox. Each test starts both.

mod access;
mod agent_file;
mod api;
mod attachments;
mod backends;
mod commands;
mod configuration;
mod endings;
mod fallbacks;
mod front_end;
mod history;
mod inspector;
mod layers;
mod operations;
mod options;
mod promises;
mod properties;
mod reload;
mod rig;
mod storage;
mod threads;
mod tool_forms;
mod tool_loop;
mod transport;
