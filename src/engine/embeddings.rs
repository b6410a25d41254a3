//! Asks a model for embeddings. No other model ever takes its place, since that one's vectors would not match.

use super::state::Engine;
use crate::model::{EmbeddingRequest, Embeddings, Error, ErrorKind, Tenant, quoted};
use crate::observe::{METRICS, ServingModel, TurnReport};
use crate::vendors::Fault;

impl Engine {
    pub(crate) async fn embed(
        &self,
        tenant: &Tenant,
        name: &str,
        request: &EmbeddingRequest,
        report: &mut TurnReport,
    ) -> Result<Embeddings, Error> {
        let model = self.catalog.model(tenant, name).await?;
        if self.catalog.falls_to_default(name) {
            let message =
                format!("no model is named {}, and default_model makes no embeddings; {WAY_OUT}", quoted(name));
            return Err(Error::new(ErrorKind::ModelNotFound, message).at("model"));
        }
        let vendor = &model.vendor;
        let kind = model.backend().profile().kind;
        report.set_model(&model.name, self.catalog.named(&model.name).is_some());
        report.set_serving_model(ServingModel { name: model.name.clone(), backend: vendor.name.clone(), kind });
        if request.has_tokens && !model.target.reads_tokens_of(name) {
            return Err(Error::unsupported("input", TOKENS_REFUSED));
        }

        let started = std::time::Instant::now();
        let answer = vendor.in_time(async { model.backend().embed(&model.target, request).await.transpose() }).await;
        let Some(answer) = answer.transpose() else {
            return Err(Error::unsupported(
                "model",
                format!("a backend of the kind {kind} makes no embeddings; {WAY_OUT}"),
            ));
        };
        METRICS.vendor_answered(&vendor.name, started.elapsed());
        answer.map_err(|error| Fault::unknown(error).scrubbed(&vendor.secrets).error)
    }
}

const TOKENS_REFUSED: &str = "this name stands for a model that may read token ids differently, so send text; \
    in LangChain, set check_embedding_ctx_length=False";
const WAY_OUT: &str =
    "add a model whose backend is a `chat` or `responses` server with embeddings, and ask for it by its name";
