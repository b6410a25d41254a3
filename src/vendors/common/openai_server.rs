//! A server of either of OpenAI's APIs. They differ only in how a turn is rendered and read.

use std::sync::Arc;

use async_trait::async_trait;

use super::api::{Api, HttpConventions};
use super::{embeddings, model_list};
use crate::model::{EmbeddingRequest, Embeddings, Error};
use crate::tools::ToolSet;
use crate::vendors::{Backend, BackendSettings, Dialect, Fault, Profile, Prompt, Run, Target};

pub(in crate::vendors) struct OpenAiServer {
    pub(in crate::vendors) api: Api,
    pub(in crate::vendors) dialect: Dialect,
    profile: &'static Profile,
    render: Render,
}

type Render = for<'a> fn(&'a OpenAiServer, Prompt<'a>) -> Result<Box<dyn Run + 'a>, Error>;

impl OpenAiServer {
    pub(in crate::vendors) fn build(settings: &BackendSettings, render: Render) -> Result<Arc<dyn Backend>, String> {
        let api = Api::new(settings, HttpConventions::OPENAI)?;
        Ok(Arc::new(Self { api, dialect: settings.dialect.clone(), profile: settings.kind.profile, render }))
    }
}

#[async_trait]
impl Backend for OpenAiServer {
    fn profile(&self) -> &'static Profile {
        self.profile
    }

    fn run<'a>(&'a self, prompt: &Prompt<'a>, _: Option<&'a str>) -> Result<Box<dyn Run + 'a>, Fault> {
        Ok((self.render)(self, *prompt)?)
    }

    async fn embed(&self, target: &Target, request: &EmbeddingRequest) -> Option<Result<Embeddings, Error>> {
        Some(embeddings::create(&self.api, &self.dialect, target, request).await)
    }

    async fn inspect(&self, target: &Target, _: &ToolSet) -> Result<String, Error> {
        model_list::find(&self.api, &self.dialect, target).await
    }

    async fn context_lengths(&self, targets: &[&Target]) -> Result<Vec<Option<u64>>, Error> {
        model_list::context_lengths(&self.api, &self.dialect, targets).await
    }
}
