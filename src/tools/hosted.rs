//! Parses the two hosted tools that the bridge can serve: `mcp` and `file_search`.

use serde::Deserialize;
use serde_json::value::RawValue;

use crate::json::Json;
use crate::json::fields::{self, Fields};
use crate::json::numbers;
use crate::model::{Error, ListedTool, quoted};

/// An `mcp` tool, without its credentials.
pub(crate) struct McpTool {
    pub(crate) label: String,
    pub(crate) url: Option<String>,
    /// Whether it names a connector or a tunnel, which only OpenAI can reach.
    pub(crate) is_at_openai: bool,
    pub(crate) description: Option<String>,
    pub(crate) allowed: ToolFilter,
    pub(crate) approval: ApprovalRule,
}

/// Chooses some of a server's tools. The default chooses all.
#[derive(Clone, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct ToolFilter {
    pub(crate) tool_names: Option<Vec<String>>,
    pub(crate) read_only: Option<bool>,
}

/// Which of a server's tools need approval.
#[derive(Clone, Default)]
pub(crate) struct ApprovalRule {
    /// It wins where both filters choose a tool.
    always: Option<ToolFilter>,
    never: Option<ToolFilter>,
}

pub(crate) struct FileSearchTool {
    pub(crate) vector_store_ids: Vec<String>,
    pub(crate) ranking: Ranking,
}

/// Which of the passages that a vendor finds are kept.
#[derive(Clone, Copy)]
pub(crate) struct Ranking {
    pub(crate) max_results: usize,
    pub(crate) min_score: f64,
}

impl McpTool {
    pub(crate) fn parse(tool: &RawValue) -> Result<Self, Error> {
        let tool = fields::document(tool)?;
        let mut tool = Fields::of(tool.root())?;
        Ok(Self {
            label: tool.required("server_label")?,
            url: tool.optional::<String>("server_url")?.filter(|url| !url.is_empty()),
            is_at_openai: tool.has("connector_id") || tool.has("tunnel_id"),
            description: tool.optional("server_description")?,
            allowed: tool.nested("allowed_tools", ToolFilter::parse)?.unwrap_or_default(),
            approval: tool.nested("require_approval", ApprovalRule::parse)?.unwrap_or_default(),
        })
    }
}

impl ToolFilter {
    fn parse(filter: Json<'_>) -> Result<Self, Error> {
        if filter.is_array() {
            return Ok(Self { tool_names: Some(fields::parse(filter)?), read_only: None });
        }
        fields::parse(filter)
    }

    pub(crate) fn chooses(&self, tool: &ListedTool) -> bool {
        let is_named = self.tool_names.as_ref().is_none_or(|names| names.contains(&tool.name));
        is_named && self.read_only.is_none_or(|read_only| read_only == tool.is_read_only)
    }
}

impl ApprovalRule {
    fn parse(rule: Json<'_>) -> Result<Self, Error> {
        if !rule.is_string() {
            let mut rule = Fields::of(rule)?;
            let always = rule.nested("always", ToolFilter::parse)?;
            let never = rule.nested("never", ToolFilter::parse)?;
            // A filter that says nothing would waive every approval.
            return Ok(Self {
                always,
                never: never.filter(|never| never.tool_names.is_some() || never.read_only.is_some()),
            });
        }
        match fields::parse::<String>(rule)?.as_str() {
            "always" => Ok(Self::default()),
            "never" => Ok(Self { always: None, never: Some(ToolFilter::default()) }),
            other => Err(Error::invalid("", format!("{} is neither always nor never", quoted(other)))),
        }
    }

    /// Lists the names that `always` gives.
    pub(crate) fn names_needing_approval(&self) -> impl Iterator<Item = &String> {
        self.always.iter().flat_map(|filter| filter.tool_names.iter().flatten())
    }

    /// As at OpenAI, a tool that no filter chooses needs approval.
    pub(crate) fn applies_to(&self, tool: &ListedTool) -> bool {
        let chooses = |filter: &Option<ToolFilter>| filter.as_ref().is_some_and(|filter| filter.chooses(tool));
        chooses(&self.always) || !chooses(&self.never)
    }
}

impl FileSearchTool {
    /// Reads only the ids, which decide whose tool it is.
    pub(crate) fn ids_in(tool: &RawValue) -> Result<Vec<String>, Error> {
        Fields::of(fields::document(tool)?.root())?.required("vector_store_ids")
    }

    pub(crate) fn parse(tool: &RawValue) -> Result<Self, Error> {
        let vector_store_ids = Self::ids_in(tool)?;
        if vector_store_ids.is_empty() {
            return Err(Error::invalid("vector_store_ids", "name at least one vector store"));
        }
        Ok(Self {
            vector_store_ids,
            ranking: Ranking::parse(&mut Fields::of(fields::document(tool)?.root())?, Ranking::default().max_results)?,
        })
    }
}

impl Ranking {
    /// Reads the fields that the tool shares with a direct search.
    pub(crate) fn parse(search: &mut Fields<'_>, default_max_results: usize) -> Result<Self, Error> {
        if search.raw("filters").is_some_and(|filters| filters.get() != "{}") {
            let message = "the vendor's files have no attributes to filter by; restrict retrieval with query_metadata";
            return Err(Error::unsupported("filters", message));
        }
        let max_results = match search.nested("max_num_results", numbers::unsigned)? {
            None => default_max_results,
            Some(count @ 1..=50) => count as usize,
            Some(_) => return Err(Error::invalid("max_num_results", "write a whole number from 1 to 50")),
        };
        let threshold = |options| Fields::of(options)?.nested("score_threshold", numbers::number);
        let min_score = search.nested("ranking_options", threshold)?.flatten().and_then(|score| score.as_f64());
        Ok(Self { max_results, min_score: min_score.unwrap_or(Self::default().min_score) })
    }
}

impl Default for Ranking {
    /// A vendor's scores need not lie between 0 and 1, so by default none is too low.
    fn default() -> Self {
        Self { max_results: 20, min_score: f64::NEG_INFINITY }
    }
}
