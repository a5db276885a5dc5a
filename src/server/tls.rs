//! TLS on the main port. Each new connection takes the certificates that are current then.

use std::{path::Path, sync::Arc};

use rustls::{
    RootCertStore,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    server::WebPkiClientVerifier,
};

use super::config::TlsSettings;
use crate::{
    error::{Result, error},
    store::postgres::crypto_provider,
};

/// This blocks.
pub(crate) fn read_pem(path: &Path) -> Result<Vec<u8>> {
    std::fs::read(path).map_err(|cause| error!(Usage, "cannot read {}: {cause}", path.display()))
}

/// This blocks, to read the files.
pub(super) fn configuration(files: &TlsSettings) -> Result<Arc<rustls::ServerConfig>> {
    let certificate = read_pem(&files.certificate)?;
    let key = read_pem(&files.key)?;
    let authority = files.client_ca.as_deref().map(read_pem).transpose()?;
    let built = build(&certificate, &key, authority.as_deref());
    built.map(Arc::new).map_err(|cause| {
        error!(
            Usage,
            "tls: {cause}; check that the files are PEM, and that the key is the certificate's"
        )
    })
}

fn build(
    certificate: &[u8],
    key: &[u8],
    authority: Option<&[u8]>,
) -> Result<rustls::ServerConfig, Box<dyn std::error::Error>> {
    let provider = Arc::new(crypto_provider());
    let builder = rustls::ServerConfig::builder_with_provider(provider.clone())
        .with_safe_default_protocol_versions()?;
    let builder = match authority {
        None => builder.with_no_client_auth(),
        Some(authority) => {
            let mut roots = RootCertStore::empty();
            for root in CertificateDer::pem_slice_iter(authority) {
                roots.add(root?)?;
            }
            let verifier = WebPkiClientVerifier::builder_with_provider(roots.into(), provider);
            builder.with_client_cert_verifier(verifier.build()?)
        }
    };
    let chain = CertificateDer::pem_slice_iter(certificate).collect::<Result<_, _>>()?;
    let mut configuration = builder.with_single_cert(chain, PrivateKeyDer::from_pem_slice(key)?)?;
    configuration.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
    Ok(configuration)
}
