//! A plan fitted to the one vendor that is to answer it.

use std::sync::Arc;

use serde_json::Value;

use super::Bridge;
use super::plan::{Aside, Plan};
use super::promises::Promises;
use crate::backend::{FileSource, Options, Profile, Prompt};
use crate::catalog::Model;
use crate::digest::Digest;
use crate::error::Error;
use crate::history::Scope;
use crate::item::Item;
use crate::notice::{Fate, Notice};
use crate::tools::Offer;

pub(super) struct Route {
    /// Whose backend and target answer: the requested model, or one of its fallbacks.
    pub(super) lender: Arc<Model>,
    pub(super) scope: Scope,
    pub(super) offer: Offer,
    pub(super) promises: Promises,
    pub(super) notices: Vec<Notice>,
    options: Options,
}

impl Route {
    pub(super) async fn make(bridge: &Bridge, plan: &Plan, lender: Arc<Model>) -> Result<Arc<Self>, Error> {
        let profile = lender.backend().profile();
        let mut notices = option_notices(profile, plan.asked.fields())?;
        let tools = bridge
            .common
            .caches
            .tool_set(bridge.store.as_ref(), &plan.tenant, profile, &plan.tool_sources, bridge.limits.tools)
            .await?;
        let (offer, promises) = Promises::of(plan, profile, tools.clone(), &bridge.common.caches).await?;
        notices.extend(option_notices(profile, tools.has_strict().then_some("tools.strict").into_iter())?);
        notices.extend(offer.has_dispatcher().then(|| Notice::new("tools", Fate::Dispatched, DISPATCHED)));
        notices.extend(tools.notices.iter().cloned());
        notices.extend(plan.asides.iter().filter_map(|(index, aside)| {
            let reason = match aside {
                Aside::Reasoning(maker) if maker.as_ref() != Some(&lender.maker) => FOREIGN_REASONING,
                Aside::Hosted if tools.hosted.is_empty() => FOREIGN_ITEM,
                _ => return None,
            };
            Some(Notice::new(&format!("input[{index}]"), Fate::Dropped, reason))
        }));

        // A lender's options may restrict what its target shows, so they fill in what the requested model leaves unset.
        let operators = [&lender, &plan.model].into_iter().filter_map(|model| model.extension(profile.kind));
        let operator = operators.flat_map(Clone::clone).collect();
        let client = plan.carried.extensions.get(profile.kind).and_then(Value::as_object);
        let options = lender.backend().options(Some(&operator), client)?;
        let vendor =
            [lender.vendor.name.as_str(), &lender.vendor.base_url, profile.kind, &lender.target.id, &options.scope];
        let scope = Scope {
            route: plan.end_user.then(vendor.map(str::as_bytes)),
            preamble: Digest::of([plan.opening_instructions.as_bytes(), options.context.as_bytes()]),
            remembers: profile.remembers,
        };
        Ok(Arc::new(Self { lender, scope, offer, promises, notices, options }))
    }

    /// The prompt for a vendor conversation that has heard nothing.
    pub(super) fn opening_prompt<'a>(
        &'a self,
        plan: &'a Plan,
        items: &'a [Item],
        files: &'a dyn FileSource,
    ) -> Prompt<'a> {
        Prompt {
            tenant: &plan.tenant,
            target: &self.lender.target,
            maker: &self.lender.maker,
            options: &self.options,
            asked: &plan.asked,
            stream: plan.stream,
            instructions: &plan.instructions,
            opening_instructions: &plan.opening_instructions,
            instructions_heard: plan.instructions.is_empty(),
            seen: &[],
            unseen: items,
            sent_calls: &[],
            files,
            tools: &self.offer,
            tool_choice: &self.promises.choice,
            format: &plan.format,
            demands: self.promises.unenforced_demands(),
            rejected: None,
            max_chars: self.lender.settings.max_message_chars,
            may_truncate: plan.may_truncate,
        }
    }
}

fn option_notices<'a>(profile: &Profile, fields: impl Iterator<Item = &'a str>) -> Result<Vec<Notice>, Error> {
    let mut notices = Vec::new();
    for field in fields {
        let rule = profile.rule(field);
        match rule.fate {
            Fate::Mapped => {}
            Fate::Refused => return Err(Error::invalid(field, rule.reason).coded("unsupported_parameter")),
            fate => notices.push(Notice::new(field, fate, rule.reason)),
        }
    }
    Ok(notices)
}

const DISPATCHED: &str =
    "There are more tools than the vendor takes, so the rest are called through one that lists them.";
const FOREIGN_REASONING: &str = "Reasoning goes back only to the backend and target that made it.";
const FOREIGN_ITEM: &str = "Hosted tool calls and unknown item types go only to a vendor that is given hosted tools.";
