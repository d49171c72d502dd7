//! TLS settings. Each flag is an upper bound: we serve what it allows and rustls has, and refuse it if that is nothing.

use std::net::IpAddr;
use std::sync::Arc;

use anyhow::{Context, bail, ensure};
use rustls::client::danger::HandshakeSignatureValid;
use rustls::crypto::{self, CryptoProvider, SupportedKxGroup, WebPkiSupportedAlgorithms, aws_lc_rs};
use rustls::pki_types::{CertificateDer, UnixTime};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::server::{ClientHello, NoServerSessionStorage, ResolvesServerCert};
use rustls::sign::CertifiedKey;
use rustls::{
    DigitallySignedStruct, DistinguishedName, ServerConfig, SignatureAlgorithm, SignatureScheme, SupportedCipherSuite,
};
use tokio_rustls::TlsAcceptor;

use super::certificates::Certificates;
use crate::config::{HttpsFlags, List};

/// The other suites that Kubernetes knows. They lack forward secrecy or authenticated encryption, and rustls has none.
const WEAK_SUITES: [&str; 16] = [
    "TLS_ECDHE_ECDSA_WITH_AES_128_CBC_SHA",
    "TLS_ECDHE_ECDSA_WITH_AES_128_CBC_SHA256",
    "TLS_ECDHE_ECDSA_WITH_AES_256_CBC_SHA",
    "TLS_ECDHE_ECDSA_WITH_RC4_128_SHA",
    "TLS_ECDHE_RSA_WITH_3DES_EDE_CBC_SHA",
    "TLS_ECDHE_RSA_WITH_AES_128_CBC_SHA",
    "TLS_ECDHE_RSA_WITH_AES_128_CBC_SHA256",
    "TLS_ECDHE_RSA_WITH_AES_256_CBC_SHA",
    "TLS_ECDHE_RSA_WITH_RC4_128_SHA",
    "TLS_RSA_WITH_3DES_EDE_CBC_SHA",
    "TLS_RSA_WITH_AES_128_CBC_SHA",
    "TLS_RSA_WITH_AES_128_CBC_SHA256",
    "TLS_RSA_WITH_AES_128_GCM_SHA256",
    "TLS_RSA_WITH_AES_256_CBC_SHA",
    "TLS_RSA_WITH_AES_256_GCM_SHA384",
    "TLS_RSA_WITH_RC4_128_SHA",
];

pub struct Tls {
    config: ServerConfig,
    certificates: Arc<Certificates>,
}

impl Tls {
    pub fn new(flags: &HttpsFlags) -> anyhow::Result<Self> {
        let cipher_suites = suites(&List::items(&flags.tls_cipher_suites), allows_tls12(&flags.tls_min_version)?)?;
        let kx_groups = groups(&List::items(&flags.tls_curve_preferences))?;

        // An RSA key takes far longer to make, so it is only for a list whose TLS 1.2 suites all need one.
        let tls12: Vec<_> = cipher_suites.iter().filter(|suite| suite.tls13().is_none()).collect();
        let takes_ecdsa =
            |suite: &&SupportedCipherSuite| suite.usable_for_signature_algorithm(SignatureAlgorithm::ECDSA);
        let needs_rsa = !tls12.is_empty() && !tls12.iter().any(takes_ecdsa);
        let algorithm = if needs_rsa { &rcgen::PKCS_RSA_SHA256 } else { &rcgen::PKCS_ECDSA_P256_SHA256 };
        let certificates = Arc::new(Certificates::load(flags, algorithm)?);

        let versions: &[_] = if tls12.is_empty() { &[&rustls::version::TLS13] } else { rustls::ALL_VERSIONS };
        let provider = CryptoProvider { cipher_suites, kx_groups, ..aws_lc_rs::default_provider() };
        let verifier = Arc::new(ProofOfKey(provider.signature_verification_algorithms));
        let mut config = ServerConfig::builder_with_provider(provider.into())
            .with_protocol_versions(versions)
            .context("the --tls flags leave nothing to serve")?
            .with_client_cert_verifier(verifier)
            .with_cert_resolver(Arc::new(Resolver { certificates: certificates.clone(), local: flags.bind_address }));
        config.alpn_protocols = vec![b"http/1.1".into(), b"http/1.0".into()];
        config.session_storage = Arc::new(NoServerSessionStorage {});
        config.send_tls13_tickets = 0;
        Ok(Self { config, certificates })
    }

    /// For a connection to our address `local`, which stands in for the host name if the client sends none.
    pub fn acceptor(&self, local: IpAddr) -> TlsAcceptor {
        let mut config = self.config.clone();
        config.cert_resolver = Arc::new(Resolver { certificates: self.certificates.clone(), local });
        Arc::new(config).into()
    }
}

fn allows_tls12(min_version: &str) -> anyhow::Result<bool> {
    match min_version {
        "VersionTLS10" | "VersionTLS11" => {
            tracing::warn!("--tls-min-version is {min_version}, but nothing older than TLS 1.2 is served");
            Ok(true)
        }
        "" | "VersionTLS12" => Ok(true),
        "VersionTLS13" => Ok(false),
        _ => bail!("--tls-min-version: {min_version:?} is not a version; give VersionTLS12 or VersionTLS13"),
    }
}

fn iana_name(suite: &SupportedCipherSuite) -> String {
    format!("{:?}", suite.suite()).replace("TLS13_", "TLS_")
}

fn suites(names: &[String], tls12: bool) -> anyhow::Result<Vec<SupportedCipherSuite>> {
    let ours = aws_lc_rs::ALL_CIPHER_SUITES;
    let (mut listed, mut weak) = (Vec::new(), Vec::new());
    for name in names {
        // Go once spelt the ChaCha20 suites without their hash.
        let whole = if name.ends_with("_WITH_CHACHA20_POLY1305") { format!("{name}_SHA256") } else { name.clone() };
        match ours.iter().find(|suite| iana_name(suite) == whole) {
            Some(suite) => listed.push(*suite),
            None if WEAK_SUITES.contains(&name.as_str()) => weak.push(name.as_str()),
            None => bail!("--tls-cipher-suites: {name:?} is not the IANA name of a cipher suite that Kubernetes knows"),
        }
    }
    if tls12 && !weak.is_empty() {
        let choice = ours.iter().map(iana_name).collect::<Vec<_>>().join(", ");
        ensure!(!listed.is_empty(), "--tls-cipher-suites: none of these can be served; add one of {choice}");
        tracing::warn!("--tls-cipher-suites allows suites that are never served: {}", weak.join(", "));
    }
    // Lists are mostly written for TLS 1.2 alone, as Go applies them to nothing else.
    let narrows_tls13 = listed.iter().any(|suite| suite.tls13().is_some());
    let allowed = |suite: &SupportedCipherSuite| match suite.tls13() {
        Some(_) => !narrows_tls13 || listed.contains(suite),
        None => tls12 && (names.is_empty() || listed.contains(suite)),
    };
    Ok(ours.iter().copied().filter(allowed).collect())
}

fn groups(numbers: &[String]) -> anyhow::Result<Vec<&'static dyn SupportedKxGroup>> {
    if numbers.is_empty() {
        return Ok(aws_lc_rs::DEFAULT_KX_GROUPS.into());
    }
    let mut groups = Vec::new();
    for text in numbers {
        let number: u16 = text.parse().with_context(|| format!("--tls-curve-preferences: {text:?} is no group"))?;
        match aws_lc_rs::ALL_KX_GROUPS.iter().find(|group| u16::from(group.name()) == number) {
            Some(group) => groups.push(*group),
            None => tracing::warn!("--tls-curve-preferences allows the group {number}, which is never served"),
        }
    }
    ensure!(!groups.is_empty(), "--tls-curve-preferences: none of these can be served; add 23, 24, 29 or 4588");
    Ok(groups)
}

#[derive(Debug)]
struct Resolver {
    certificates: Arc<Certificates>,
    local: IpAddr,
}

impl ResolvesServerCert for Resolver {
    fn resolve(&self, hello: ClientHello) -> Option<Arc<CertifiedKey>> {
        let host = hello.server_name().map_or_else(|| self.local.to_canonical().to_string(), str::to_ascii_lowercase);
        Some(self.certificates.for_host(&host))
    }
}

/// Has a client prove that it holds the key of its certificate, and no more. Who signed that is checked for each
/// request, as certificates expire and CAs change while a connection lasts.
#[derive(Debug)]
struct ProofOfKey(WebPkiSupportedAlgorithms);

impl ClientCertVerifier for ProofOfKey {
    fn client_auth_mandatory(&self) -> bool {
        false
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        _: &CertificateDer,
        _: &[CertificateDer],
        _: UnixTime,
    ) -> Result<ClientCertVerified, rustls::Error> {
        Ok(ClientCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls12_signature(message, certificate, signature, &self.0)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls13_signature(message, certificate, signature, &self.0)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.supported_schemes()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn served(list: &str, tls12: bool) -> anyhow::Result<Vec<String>> {
        let names: Vec<_> = list.split_terminator(',').map(String::from).collect();
        let mut served: Vec<_> = suites(&names, tls12)?.iter().map(iana_name).collect();
        served.sort();
        Ok(served)
    }

    #[test]
    fn a_list_of_suites_is_an_upper_bound() {
        let tls13 = ["TLS_AES_128_GCM_SHA256", "TLS_AES_256_GCM_SHA384", "TLS_CHACHA20_POLY1305_SHA256"];
        let mixed = served("TLS_RSA_WITH_RC4_128_SHA,TLS_ECDHE_RSA_WITH_CHACHA20_POLY1305", true).unwrap();
        assert_eq!(mixed, [&tls13[..], &["TLS_ECDHE_RSA_WITH_CHACHA20_POLY1305_SHA256"]].concat());
        assert_eq!(served(tls13[1], true).unwrap(), [tls13[1]]);
        assert_eq!(served("", true).unwrap().len(), 9);
        assert_eq!(served("TLS_RSA_WITH_RC4_128_SHA", false).unwrap(), tls13);
        for list in ["TLS_RSA_WITH_RC4_128_SHA", "TLS_AES_128_GCM_SHA256,AES128-SHA", "TLS13_AES_128_GCM_SHA256"] {
            assert!(served(list, true).is_err(), "{list}");
        }
    }
}
