//! Questions about a request that are answered from its plan. Nothing is sent, stored or locked.

use super::files::Files;
use super::history::Access;
use super::plan::{Plan, Planned};
use super::route::Route;
use super::{Engine, reply_states, transcript, usage};
use crate::model::{Error, Notice, Tenant, TurnRequest};
use crate::tools::Offer;
use crate::vendors::Prompt;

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
            let plan = self.draft(tenant, request).await?;
            plan.check_history()?;
            let route = Route::make(self, &plan, plan.model.clone()).await?;
            let items = plan.history.whole(&self.store, tenant).await?;
            let files = Files::new(self, &plan);
            let states = reply_states::load(&self.store, tenant, &route, &items).await;
            let items = transcript::whole(items, &states, plan.phrases());
            let prompt = Prompt { reply_states: &states, ..route.opening_prompt(&plan, &items, &files) };
            let run = plan.model.backend().run(&prompt, None).map_err(|fault| fault.error)?;
            let notices = route.notices.iter().chain(&run.notices()).map(|notice| client.notice(notice)).collect();
            Ok(Explanation { vendor_request: run.preview(), notices, tools: route.offer.clone() })
        };
        explanation.await.map_err(|error| client.error(error))
    }

    /// Estimates the input tokens of a request, as its turn would.
    pub(crate) async fn count_input_tokens(&self, tenant: &Tenant, request: Box<TurnRequest>) -> Result<u64, Error> {
        let plan = self.draft(tenant, request).await?;
        let route = Route::make(self, &plan, plan.model.clone()).await?;
        Ok(usage::estimate(&plan, &route, &[]).input)
    }

    async fn draft(&self, tenant: &Tenant, request: Box<TurnRequest>) -> Result<Box<Plan>, Error> {
        match Plan::draft(self, tenant, request, Access::ReadOnly).await? {
            Planned::New(plan) => Ok(plan),
            Planned::Known(_) => Err(Error::invalid(
                "input",
                "these outputs have been answered; the stored response would be sent again",
            )),
        }
    }
}
