//! TLS from PEM files. They are read again for each new connection, so renewing one needs no restart.

use std::{
    fs, io,
    path::{Path, PathBuf},
    sync::{Arc, Mutex, PoisonError},
};

use tokio_rustls::rustls::{
    ClientConfig, RootCertStore, ServerConfig,
    crypto::{CryptoProvider, aws_lc_rs},
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    server::WebPkiClientVerifier,
};

/// The flags of nodes, executors and clients alike.
#[derive(Clone, Debug, Default, clap::Args)]
pub struct TlsFiles {
    /// Use TLS, and trust the certificate authorities in this PEM file
    #[arg(id = "tls-ca", long, global = true, env = "QUORON_TLS_CA", value_name = "FILE")]
    pub ca: Option<PathBuf>,
    /// This program's own certificate chain. A client needs one only for mutual TLS
    #[arg(id = "tls-cert", long, global = true, env = "QUORON_TLS_CERT", value_name = "FILE")]
    pub cert: Option<PathBuf>,
    /// The private key of --tls-cert
    #[arg(id = "tls-key", long, global = true, env = "QUORON_TLS_KEY", value_name = "FILE")]
    pub key: Option<PathBuf>,
}

/// How to dial nodes. The default is without TLS.
#[derive(Clone, Default)]
pub struct ClientTls(pub(crate) Option<Arc<Reloading<ClientConfig>>>);

impl TlsFiles {
    pub fn from_env() -> Self {
        let [ca, cert, key] = ["QUORON_TLS_CA", "QUORON_TLS_CERT", "QUORON_TLS_KEY"]
            .map(|name| std::env::var_os(name).map(PathBuf::from));
        Self { ca, cert, key }
    }

    pub fn is_used(&self) -> bool {
        self.paths().next().is_some()
    }

    pub fn client(&self) -> io::Result<ClientTls> {
        let build = |files: &Self| {
            let builder = ClientConfig::builder_with_provider(provider())
                .with_safe_default_protocol_versions()
                .map_err(io::Error::other)?
                .with_root_certificates(files.roots()?);
            let mut config = if files.cert.is_some() || files.key.is_some() {
                let (chain, key) = files.identity()?;
                builder.with_client_auth_cert(chain, key).map_err(mismatch)?
            } else {
                builder.with_no_client_auth()
            };
            config.alpn_protocols = vec![b"h2".to_vec()];
            Ok(config)
        };
        Ok(ClientTls(self.is_used().then(|| Reloading::new(self, build)).transpose()?))
    }

    /// With `is_mutual`, each client must show a certificate from a trusted authority.
    pub fn server(&self, is_mutual: bool) -> io::Result<Arc<Reloading<ServerConfig>>> {
        Reloading::new(self, move |files| {
            let verifier = match is_mutual {
                true => WebPkiClientVerifier::builder_with_provider(files.roots()?.into(), provider())
                    .build()
                    .map_err(io::Error::other)?,
                false => WebPkiClientVerifier::no_client_auth(),
            };
            let (chain, key) = files.identity()?;
            let builder = ServerConfig::builder_with_provider(provider())
                .with_safe_default_protocol_versions()
                .map_err(io::Error::other)?
                .with_client_cert_verifier(verifier);
            let mut config = builder.with_single_cert(chain, key).map_err(mismatch)?;
            config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
            Ok(config)
        })
    }

    fn paths(&self) -> impl Iterator<Item = &PathBuf> {
        [&self.ca, &self.cert, &self.key].into_iter().flatten()
    }

    fn roots(&self) -> io::Result<RootCertStore> {
        let mut roots = RootCertStore::empty();
        for certificate in read_all("--tls-ca", self.ca.as_deref(), "certificate")? {
            roots.add(certificate).map_err(|error| io::Error::other(format!("--tls-ca: {error}")))?;
        }
        Ok(roots)
    }

    fn identity(&self) -> io::Result<(Vec<CertificateDer<'static>>, PrivateKeyDer<'static>)> {
        let chain = read_all("--tls-cert", self.cert.as_deref(), "certificate")?;
        Ok((chain, read_all("--tls-key", self.key.as_deref(), "unencrypted private key")?.swap_remove(0)))
    }
}

pub fn provider() -> Arc<CryptoProvider> {
    Arc::new(aws_lc_rs::default_provider())
}

fn mismatch(error: tokio_rustls::rustls::Error) -> io::Error {
    io::Error::other(format!("--tls-cert and --tls-key cannot be used together: {error}"))
}

/// At least one. An error quotes nothing of the file, which may hold a key.
fn read_all<T: PemObject>(flag: &str, path: Option<&Path>, what: &str) -> io::Result<Vec<T>> {
    let path = path.ok_or_else(|| io::Error::other(format!("TLS needs {flag} too")))?;
    let unusable = |cause: String| io::Error::other(format!("{flag} {}: {cause}", path.display()));
    let bytes = fs::read(path).map_err(|error| unusable(error.to_string()))?;
    let items =
        T::pem_slice_iter(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes)).collect::<Result<Vec<_>, _>>();
    items.ok().filter(|items| !items.is_empty()).ok_or_else(|| unusable(format!("it holds no {what} in PEM form")))
}

type Build<T> = Box<dyn Fn(&TlsFiles) -> io::Result<T> + Send + Sync>;

/// Settings that follow their files. While those are unusable, such as halfway through a renewal, the last stay.
pub struct Reloading<T> {
    files: TlsFiles,
    build: Build<T>,
    /// With the contents that were last seen.
    loaded: Mutex<(Vec<Vec<u8>>, Arc<T>)>,
}

impl<T> Reloading<T> {
    fn new(
        files: &TlsFiles,
        build: impl Fn(&TlsFiles) -> io::Result<T> + Send + Sync + 'static,
    ) -> io::Result<Arc<Self>> {
        let loaded = Mutex::new((contents(files), Arc::new(build(files)?)));
        Ok(Arc::new(Self { files: files.clone(), build: Box::new(build), loaded }))
    }

    pub fn current(&self) -> Arc<T> {
        let (seen, settings) = &mut *self.loaded.lock().unwrap_or_else(PoisonError::into_inner);
        let contents = contents(&self.files);
        if contents != *seen {
            *seen = contents;
            match (self.build)(&self.files) {
                Ok(renewed) => *settings = Arc::new(renewed),
                Err(error) => tracing::warn!("the TLS files have changed, but the earlier ones stay in use: {error}"),
            }
        }
        Arc::clone(settings)
    }
}

fn contents(files: &TlsFiles) -> Vec<Vec<u8>> {
    files.paths().map(|path| fs::read(path).unwrap_or_default()).collect()
}
