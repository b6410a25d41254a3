//! Questions about a request that are answered from its plan. Nothing is sent, stored or locked.

use super::context::{MessageInputs, VendorContext};
use super::prepare::{Access, Files, Plan, Planned, Route};
use super::reply::usage;
use super::state::Engine;
use crate::model::{Error, Notice, Tenant, TurnRequest};
use crate::tools::Offer;
use crate::vendors::Outgoing;

/// What a request would become on a new vendor conversation.
pub(crate) struct Explanation {
    pub(crate) vendor_request: serde_json::Value,
    pub(crate) notices: Vec<Notice>,
    pub(crate) tools: Offer,
}

impl Engine {
    pub(crate) async fn explain(&self, tenant: &Tenant, request: Box<TurnRequest>) -> Result<Explanation, Error> {
        let client = request.client.clone();
        let explanation = async {
            let plan = &*self.plan_only(tenant, request).await?;
            plan.check_answerable()?;
            let route = &*Route::make(self, plan, plan.model.clone()).await?;
            let inputs = MessageInputs { engine: self, plan, files: &Files::new(self, plan), route, tool_items: &[] };
            let mut context = VendorContext::empty(self, plan, route, route.vendor_options.clone());
            let message = context.next_message(inputs).await?;
            let prompt = context.prompt(&message, inputs, None);
            let outgoing = Outgoing::new(&prompt, None).map_err(|fault| fault.error)?;
            let max_reply_bytes = plan.model.vendor.max_reply_bytes;
            let run = outgoing.run(plan.model.backend(), max_reply_bytes).map_err(|fault| fault.error)?;
            let notices = route.notices.iter().chain(&run.notices()).map(|notice| client.notice(notice)).collect();
            Ok(Explanation { vendor_request: run.preview(), notices, tools: route.offer.clone() })
        };
        explanation.await.map_err(|error| client.error(error))
    }

    /// Estimates the input tokens of a request, as its turn would.
    pub(crate) async fn count_input_tokens(&self, tenant: &Tenant, request: Box<TurnRequest>) -> Result<u64, Error> {
        let plan = self.plan_only(tenant, request).await?;
        let route = Route::make(self, &plan, plan.model.clone()).await?;
        Ok(usage::estimate(&plan, &route, &[]).input)
    }

    async fn plan_only(&self, tenant: &Tenant, request: Box<TurnRequest>) -> Result<Box<Plan>, Error> {
        match Plan::make(self, tenant, request, Access::ReadOnly).await? {
            Planned::New(plan) => Ok(plan),
            Planned::Retry(_) => Err(Error::invalid(
                "input",
                "these outputs have been answered; the stored response would be sent again",
            )),
        }
    }
}
