//! The certificates that we serve, and the reading of any certificate.

use std::fs::{self, OpenOptions};
use std::io::Write;
use std::net::IpAddr;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, anyhow, ensure};
use rcgen::{CertificateParams, DnType, KeyPair, SignatureAlgorithm};
use rustls::crypto::aws_lc_rs;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::CertifiedKey;
use webpki::EndEntityCert;

use super::files::Reloading;
use crate::config::HttpsFlags;

const NAME: &str = "cloud-controller-manager";

type Pair = Arc<CertifiedKey>;

#[derive(Debug)]
pub struct Certificates {
    fallback: Source,
    /// Each with the hosts that the flag gives it.
    named: Vec<(Vec<String>, Reloading<Pair>)>,
}

#[derive(Debug)]
enum Source {
    Memory(Pair),
    Files(Reloading<Pair>),
}

impl Certificates {
    /// `algorithm` is for a self-signed certificate, if one is needed.
    pub fn load(flags: &HttpsFlags, algorithm: &'static SignatureAlgorithm) -> anyhow::Result<Self> {
        let make = || self_signed(flags.bind_address, algorithm);
        let fallback = match (&flags.tls_cert_file, &flags.tls_private_key_file, &flags.cert_dir) {
            (Some(certificate), Some(key), _) => {
                Source::Files(files(certificate, key).context("cannot use --tls-cert-file and --tls-private-key-file")?)
            }
            (.., Some(folder)) => Source::Files(kept(folder, make).context("cannot use --cert-dir")?),
            _ => Source::Memory(pair(&make()?)?),
        };
        let named = flags.tls_sni_cert_key.iter().map(|n| Ok((n.hosts.clone(), files(&n.certificate, &n.key)?)));
        Ok(Self { fallback, named: named.collect::<anyhow::Result<_>>().context("cannot use --tls-sni-cert-key")? })
    }

    /// An exact name beats a wildcard, then a name in a flag beats one in a certificate, then the earlier flag wins.
    pub fn for_host(&self, host: &str) -> Pair {
        let wildcard = host.split_once('.').map(|(_, domain)| format!("*.{domain}"));
        let named = [Some(host), wildcard.as_deref()].into_iter().flatten().find_map(|name| {
            let by_flag = self.named.iter().find(|(hosts, _)| hosts.iter().any(|host| host == name));
            by_flag.map(|(_, files)| files.current()).or_else(|| {
                let unnamed = self.named.iter().filter(|(hosts, _)| hosts.is_empty());
                unnamed.map(|(_, files)| files.current()).find(|pair| holds_name(pair, name))
            })
        });
        named.unwrap_or_else(|| match &self.fallback {
            Source::Memory(pair) => pair.clone(),
            Source::Files(files) => files.current(),
        })
    }
}

fn holds_name(pair: &CertifiedKey, name: &str) -> bool {
    pair.cert.first().is_some_and(|leaf| {
        let same = |held: &str| held.eq_ignore_ascii_case(name);
        EndEntityCert::try_from(leaf).is_ok_and(|leaf| leaf.valid_dns_names().any(same))
            || Subject::of(leaf).is_some_and(|subject| same(&subject.common_name))
    })
}

fn files(certificate: &Path, key: &Path) -> anyhow::Result<Reloading<Pair>> {
    Reloading::new(&[certificate, key], pair)
}

/// From the PEM of a chain and of its key.
fn pair(pems: &[Vec<u8>]) -> anyhow::Result<Pair> {
    // The parser's own message could quote a line of the key.
    let key = PrivateKeyDer::from_pem_slice(&pems[1]).map_err(|_| anyhow!("found no unencrypted PEM private key"))?;
    let pair = CertifiedKey::from_der(read_chain(&pems[0])?, key, &aws_lc_rs::default_provider());
    Ok(Arc::new(pair.context("the key does not suit the certificate")?))
}

pub fn read_chain(pem: &[u8]) -> anyhow::Result<Vec<CertificateDer<'static>>> {
    let chain = CertificateDer::pem_slice_iter(pem).collect::<Result<Vec<_>, _>>().unwrap_or_default();
    ensure!(!chain.is_empty(), "expected one or more PEM certificates");
    Ok(chain)
}

fn self_signed(address: IpAddr, algorithm: &'static SignatureAlgorithm) -> anyhow::Result<[Vec<u8>; 2]> {
    let mut hosts = vec!["localhost".to_owned(), "127.0.0.1".to_owned()];
    hosts.extend((!address.is_unspecified()).then(|| address.to_string()));
    hosts.dedup();
    let mut params = CertificateParams::new(hosts)?;
    params.distinguished_name.push(DnType::CommonName, NAME);
    let key = KeyPair::generate_for(algorithm)?;
    Ok([params.self_signed(&key)?.pem().into(), key.serialize_pem().into()])
}

fn kept(folder: &Path, make: impl Fn() -> anyhow::Result<[Vec<u8>; 2]>) -> anyhow::Result<Reloading<Pair>> {
    let paths = ["crt", "key"].map(|extension| folder.join(NAME).with_extension(extension));
    // Half a pair may be the operator's, so it is reported and not overwritten.
    if !paths.iter().any(|path| path.exists()) {
        fs::create_dir_all(folder).with_context(|| format!("cannot create {folder:?}"))?;
        for ((path, mode), pem) in paths.iter().zip([0o644, 0o600]).zip(make()?) {
            let file = OpenOptions::new().write(true).create_new(true).mode(mode).open(path);
            file.and_then(|mut file| file.write_all(&pem)).with_context(|| format!("cannot write {path:?}"))?;
        }
    }
    files(&paths[0], &paths[1])
}

#[derive(Default)]
pub struct Subject {
    pub common_name: String,
    pub organisations: Vec<String>,
}

impl Subject {
    pub fn of(certificate: &CertificateDer) -> Option<Self> {
        let certificate = EndEntityCert::try_from(certificate).ok()?;
        // It comes without the sequence around it.
        let name = yasna::construct_der(|der| der.write_sequence(|der| der.next().write_der(certificate.subject())));
        let mut subject = Self::default();
        let mut attribute = |fields: &mut yasna::BERReaderSeq| {
            let (kind, value) = (fields.next().read_oid()?, fields.next().read_tagged_der()?);
            match (&kind.components()[..], str::from_utf8(value.value())) {
                ([2, 5, 4, 3], Ok(text)) => subject.common_name = text.into(),
                ([2, 5, 4, 10], Ok(text)) => subject.organisations.push(text.into()),
                _ => {}
            }
            Ok(())
        };
        let read = yasna::parse_ber(&name, |name| {
            name.read_sequence_of(|part| part.read_set_of(|one| one.read_sequence(&mut attribute)))
        });
        read.ok().map(|()| subject)
    }
}
