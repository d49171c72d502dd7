//! A certificate authority and a bare HTTPS client, for trying the controller's port.

use std::os::unix::fs::PermissionsExt;
use std::sync::Arc;
use std::{fs, io};

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustls::crypto::{CryptoProvider, aws_lc_rs};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, RootCertStore};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

use crate::{Bed, Controller, Launch, free_port};

pub fn on_port(launch: Launch, port: u16) -> Launch {
    launch.flags(["--bind-address=127.0.0.1".into(), format!("--secure-port={port}")])
}

/// Starts a controller, and gives a client that trusts its self-signed certificate.
pub async fn serve(bed: &Bed, launch: Launch) -> (Controller, Client) {
    let (port, folder) = (free_port(), bed.write_file("certificates", "").with_extension("d"));
    let controller = on_port(launch, port).flag(format!("--cert-dir={}", folder.display())).start().await;
    let key = fs::metadata(folder.join("cloud-controller-manager.key")).unwrap();
    assert_eq!(key.permissions().mode() & 0o777, 0o600);
    (controller, Client::new(port, fs::read_to_string(folder.join("cloud-controller-manager.crt")).unwrap()))
}

pub struct Authority(CertifiedIssuer<'static, KeyPair>);

/// The PEM of a certificate and of its key.
pub type Pair = [String; 2];

impl Authority {
    pub fn new(name: &str) -> Self {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.distinguished_name.push(DnType::CommonName, name);
        Self(CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap())
    }

    pub fn pem(&self) -> String {
        self.0.pem()
    }

    /// `name` is both the host and the common name.
    pub fn issue(&self, name: &str, group: &str) -> Pair {
        let mut params = CertificateParams::new([name.to_owned()]).unwrap();
        params.distinguished_name.push(DnType::CommonName, name);
        params.distinguished_name.push(DnType::OrganizationName, group);
        let key = KeyPair::generate().unwrap();
        [params.signed_by(&key, &self.0).unwrap().pem(), key.serialize_pem()]
    }
}

#[derive(Clone)]
pub struct Client {
    pub port: u16,
    /// The name to ask for. The connection always goes to loopback.
    pub host: &'static str,
    pub trusts: String,
    pub pair: Option<Pair>,
    pub headers: String,
    pub provider: CryptoProvider,
}

impl Client {
    pub fn new(port: u16, trusts: String) -> Self {
        let provider = aws_lc_rs::default_provider();
        Self { port, host: "localhost", trusts, pair: None, headers: String::new(), provider }
    }

    pub fn header(&self, line: &str) -> Self {
        Self { headers: format!("{}{line}\r\n", self.headers), ..self.clone() }
    }

    pub fn token(&self, token: &str) -> Self {
        self.header(&format!("Authorization: Bearer {token}"))
    }

    pub fn showing(&self, pair: Pair) -> Self {
        Self { pair: Some(pair), ..self.clone() }
    }

    pub async fn connect(&self) -> io::Result<TlsStream<TcpStream>> {
        let certificate = |pem: &str| CertificateDer::from_pem_slice(pem.as_bytes()).unwrap();
        let mut roots = RootCertStore::empty();
        roots.add(certificate(&self.trusts)).unwrap();
        let config = ClientConfig::builder_with_provider(self.provider.clone().into());
        let config = config.with_safe_default_protocol_versions().unwrap().with_root_certificates(roots);
        let config = match &self.pair {
            Some([own, key]) => {
                let key = PrivateKeyDer::from_pem_slice(key.as_bytes()).unwrap();
                config.with_client_auth_cert(vec![certificate(own)], key).unwrap()
            }
            None => config.with_no_client_auth(),
        };
        let stream = TcpStream::connect(("127.0.0.1", self.port)).await?;
        TlsConnector::from(Arc::new(config)).connect(self.host.try_into().unwrap(), stream).await
    }

    /// The status and the body. The status is 0 if the server hangs up without one.
    pub async fn get(&self, path: &str) -> (u16, String) {
        let mut stream = self.connect().await.unwrap();
        let request =
            format!("GET {path} HTTP/1.1\r\nHost: {}\r\nConnection: close\r\n{}\r\n", self.host, self.headers);
        let mut answer = Vec::new();
        if stream.write_all(request.as_bytes()).await.is_ok() && stream.flush().await.is_ok() {
            let _ = stream.read_to_end(&mut answer).await;
        }
        let answer = String::from_utf8(answer).unwrap();
        let status = answer.split(' ').nth(1).map_or(0, |status| status.parse().unwrap());
        (status, answer.split_once("\r\n\r\n").unwrap_or_default().1.into())
    }

    pub async fn status(&self, path: &str) -> u16 {
        self.get(path).await.0
    }
}
