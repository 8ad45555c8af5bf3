//! A certificate authority of a test's own.

use std::{fs, path::Path};

use quoron_common::tls::TlsFiles;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};

pub struct Authority(CertifiedIssuer<'static, KeyPair>);

impl Authority {
    pub fn new(name: &str) -> Self {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.distinguished_name.push(DnType::CommonName, name);
        Self(CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap())
    }

    /// Writes the authority, and a certificate for 127.0.0.1, to files that begin with `stem`.
    pub fn issue(&self, stem: &Path) -> TlsFiles {
        let key = KeyPair::generate().unwrap();
        let certificate = CertificateParams::new(["127.0.0.1".to_owned()]).unwrap().signed_by(&key, &self.0).unwrap();
        let [ca, cert, key] =
            [("ca", self.0.pem()), ("crt", certificate.pem()), ("key", key.serialize_pem())].map(|(end, pem)| {
                fs::write(stem.with_extension(end), pem).unwrap();
                Some(stem.with_extension(end))
            });
        TlsFiles { ca, cert, key }
    }
}
