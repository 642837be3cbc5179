//! Certificates and their keys.

use super::{Invalid, Source, read_text};
use std::path::PathBuf;
use std::sync::Arc;
use tokio_rustls::rustls::ServerConfig;
use tokio_rustls::rustls::crypto::aws_lc_rs;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use toml::Spanned;

type File = Spanned<PathBuf>;

pub struct Identity {
    pub paths: (PathBuf, PathBuf),
    pub server: Arc<ServerConfig>,
}

impl Source {
    fn pem(&self, file: &File) -> Result<Vec<u8>, Invalid> {
        read_text(&self.locate(file.get_ref())).map(String::into_bytes).map_err(|problem| self.error(file, problem))
    }

    pub(super) fn certificates(&self, file: &File) -> Result<Vec<CertificateDer<'static>>, Invalid> {
        let chain = CertificateDer::pem_slice_iter(&self.pem(file)?).collect::<Result<Vec<_>, _>>().ok();
        chain.filter(|chain| !chain.is_empty()).ok_or_else(|| self.error(file, "it must hold certificates, in PEM"))
    }

    pub(super) fn certificate(&self, chain: &Option<File>, key: &Option<File>) -> Result<Option<Identity>, Invalid> {
        let (chain, key) = match (chain, key) {
            (None, None) => return Ok(None),
            (Some(chain), Some(key)) => (chain, key),
            (Some(one), None) | (None, Some(one)) => return Err(self.error(one, "give both `tls_cert` and `tls_key`")),
        };
        let secret = PrivateKeyDer::from_pem_slice(&self.pem(key)?)
            .map_err(|_| self.error(key, "it must hold a private key, in PEM and with no passphrase"))?;
        let (builder, certificates) =
            (ServerConfig::builder_with_provider(aws_lc_rs::default_provider().into()), self.certificates(chain)?);
        let server = builder
            .with_safe_default_protocol_versions()
            .and_then(|builder| builder.with_no_client_auth().with_single_cert(certificates, secret));
        let server = server.map_err(|error| self.error(key, format!("it is no key for that certificate: {error}")))?;
        Ok(Some(Identity { paths: (self.locate(chain.get_ref()), self.locate(key.get_ref())), server: server.into() }))
    }
}
