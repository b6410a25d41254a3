//! A turn's plan, shown instead of run.

use super::Bridge;
use super::files::Files;
use super::plan::{Plan, Prepared};
use crate::error::Error;
use crate::id::Tenant;
use crate::notice::Notice;
use crate::responses::Request;
use crate::tools::Offer;

/// What a request would become on a new vendor conversation.
pub(crate) struct Explanation {
    pub(crate) vendor_request: serde_json::Value,
    pub(crate) notices: Vec<Notice>,
    pub(crate) tools: Offer,
}

/// Sends nothing, and writes nothing to the store.
pub(crate) async fn explain(bridge: &Bridge, tenant: &Tenant, request: Box<Request>) -> Result<Explanation, Error> {
    let Prepared::New(plan, route, _) = Plan::make(bridge, tenant, request).await? else {
        return Err(Error::invalid(
            "input",
            "these outputs have been answered; the stored response would be sent again",
        ));
    };
    let items = plan.history.whole(bridge.store.as_ref(), tenant).await?;
    let files = Files::new(bridge, &plan);
    let run =
        plan.model.backend().run(&route.opening_prompt(&plan, &items, &files), None).map_err(|fault| fault.error)?;
    let notices = [route.notices.clone(), run.notices()].concat();
    Ok(Explanation { vendor_request: run.preview(), notices, tools: route.offer.clone() })
}
