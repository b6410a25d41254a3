//! What a configuration offers: models with their backends, vector stores and MCP servers.

mod context_lengths;
mod directory;
mod health;
mod mcp_server;
mod mcp_servers;
mod models;
mod permissions;
mod survey;
mod vector_stores;

pub(crate) use self::directory::ListedModel;
pub(crate) use self::health::{Failure, Permit};
pub(crate) use self::mcp_server::Server;
pub(crate) use self::mcp_servers::McpServers;
pub(crate) use self::models::{Catalog, Model, Vendor};
pub(crate) use self::survey::{ServerListing, Survey};
pub(crate) use self::vector_stores::{SearchPlan, VectorStore, VectorStores, ranked, search};
