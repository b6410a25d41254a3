//! The `[tls]` table, for a listener that serves HTTPS.

use std::sync::Arc;

use rustls::ServerConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use schemars::JsonSchema;
use serde::Deserialize;

use super::source::Source;
use super::spanned::Spanned;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct TlsTable {
    /// The file with the certificate chain, in PEM.
    cert_file: Spanned<String>,
    /// The file with the private key, in PEM.
    key_file: Spanned<String>,
}

impl TlsTable {
    pub(super) fn checked(&self, source: &Source<'_>) -> Result<Arc<ServerConfig>, String> {
        let read = |path: &str| source.inputs.read(&source.directory().join(path));
        let chain: Vec<_> = source.checked(&self.cert_file, |path| {
            let chain: Option<Vec<_>> =
                CertificateDer::pem_slice_iter(read(path)?.as_bytes()).map(Result::ok).collect();
            chain.filter(|chain| !chain.is_empty()).ok_or_else(|| format!("{path} holds no PEM certificate"))
        })?;
        source.checked(&self.key_file, |path| {
            // The parser's own message may quote the key.
            let key = PrivateKeyDer::from_pem_slice(read(path)?.as_bytes());
            let key = key.map_err(|_| format!("{path} holds no unencrypted PEM private key"))?;
            let builder = ServerConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into());
            let config = builder
                .with_safe_default_protocol_versions()
                .and_then(|builder| builder.with_no_client_auth().with_single_cert(chain.clone(), key));
            config.map(Arc::new).map_err(|cause| format!("{path} is not the key of cert_file: {cause}"))
        })
    }
}
