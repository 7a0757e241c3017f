//! Whom to trust, and the handshake.

use std::io;
use std::path::Path;
use std::sync::Arc;

use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, ServerName};
use rustls::{ClientConfig, RootCertStore};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

use super::SetupError;

pub(super) struct Tls {
    connector: TlsConnector,
    name: ServerName<'static>,
}

impl Tls {
    pub(super) fn new(host: &str, ca_file: Option<&Path>) -> Result<Self, SetupError> {
        let name = ServerName::try_from(host.to_owned())
            .map_err(|_| SetupError::new(host, "no certificate can have this name"))?;
        let roots = match ca_file {
            Some(path) => roots_in(path).map_err(|cause| SetupError::new(path.display(), cause))?,
            None => system_roots()?,
        };
        #[allow(deprecated, reason = "ring has no post-quantum key exchange, but builds anywhere")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let config = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .map_err(|error| SetupError::new("TLS", error))?
            .with_root_certificates(roots)
            .with_no_client_auth();
        Ok(Self { connector: Arc::new(config).into(), name })
    }

    pub(super) async fn secure(&self, socket: TcpStream) -> io::Result<TlsStream<TcpStream>> {
        let secured = self.connector.connect(self.name.clone(), socket).await;
        secured.map_err(|error| io::Error::new(error.kind(), format!("TLS failed: {error}")))
    }
}

fn roots_in(path: &Path) -> Result<RootCertStore, String> {
    // The parser's other errors quote the file, which may be a private key given by mistake.
    let describe = |error| match error {
        pem::Error::Io(error) => format!("cannot read it: {error}"),
        _ => "it is not PEM".to_owned(),
    };
    let mut roots = RootCertStore::empty();
    for certificate in CertificateDer::pem_file_iter(path).map_err(describe)? {
        roots.add(certificate.map_err(describe)?).map_err(|error| error.to_string())?;
    }
    if roots.is_empty() { Err("it holds no PEM certificate".into()) } else { Ok(roots) }
}

fn system_roots() -> Result<RootCertStore, SetupError> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    if roots.is_empty() {
        let cause = "there are none; install ca-certificates, or name a CA file";
        return Err(SetupError::new("the system's root certificates", cause));
    }
    Ok(roots)
}
