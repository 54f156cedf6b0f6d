//! Which proxy a connection goes through, by the rules of the aws CLI or of hashicorp/aws.

use std::env;
use std::net::IpAddr;

use adit_core::{Error, ExposeSecret, Result};
use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use http::{HeaderValue, Uri};
use percent_encoding::percent_decode_str;

use crate::files::variable;
use crate::{Dialect, Options};

/// The proxy for TLS connections, and the hosts that are reached without it.
#[derive(Debug)]
pub(crate) struct Proxies {
    /// An address that cannot be used is an error only for a connection that would go through it.
    proxy: Option<Result<Proxy>>,
    no_proxy: String,
    dialect: Dialect,
}

/// A proxy that takes CONNECT.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Proxy {
    /// Its address, without the login.
    pub uri: Uri,
    /// The value of `Proxy-Authorization`.
    pub login: Option<HeaderValue>,
}

impl Proxies {
    /// Takes each setting from the options, or else from the environment.
    pub fn new(options: &Options) -> Self {
        let dialect = options.dialect;
        let given = options.https_proxy.as_ref();
        let address = match given.map(ExposeSecret::expose_secret) {
            Some("") => None,
            Some(address) => Some(("https_proxy".to_owned(), address.to_owned())),
            None => from_env("https_proxy", dialect),
        };
        let no_proxy = options.no_proxy.clone();
        let no_proxy = no_proxy.or_else(|| Some(from_env("no_proxy", dialect)?.1));
        Self {
            proxy: address.map(|(name, address)| Proxy::parse(&name, &address)),
            no_proxy: no_proxy.unwrap_or_default().to_lowercase(),
            dialect,
        }
    }

    /// Returns the proxy for a TLS connection to the host of `url`, if it takes one.
    pub fn choose(&self, url: &Uri) -> Result<Option<Proxy>> {
        let host = url.host().unwrap_or_default().to_lowercase();
        let mut entries = self.no_proxy.split(',').map(str::trim);
        let is_direct = match self.dialect {
            Dialect::Cli => {
                self.no_proxy == "*"
                    || entries.any(|entry| python_matches(entry, &host, url.port_u16()))
            }
            Dialect::Terraform => {
                let is_loopback = address(&host).is_some_and(|address| address.is_loopback());
                let port = url.port_u16().unwrap_or(443);
                is_loopback
                    || host == "localhost"
                    || entries.any(|entry| go_matches(entry, &host, port))
            }
        };
        self.proxy.clone().filter(|_| !is_direct).transpose()
    }
}

impl Proxy {
    /// Reads `[http://][USER:PASSWORD@]HOST[:PORT]`. No error quotes it, since it may hold a password.
    fn parse(name: &str, text: &str) -> Result<Self> {
        let refuse = |why: &str| Error::usage(format!("cannot use the proxy in {name}: {why}"));
        let text = text.trim();
        let rest = match text.split_once("://") {
            Some((scheme, rest)) if scheme.eq_ignore_ascii_case("http") => rest,
            Some(_) => {
                let error = refuse("only a proxy with an http:// address is supported");
                return Err(error.hint("Give the port on which the proxy takes plain HTTP."));
            }
            None => text.trim_start_matches("//"),
        };
        let (authority, path) = rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len()));
        // The host follows the last @, so a password may hold one.
        let (login, host) = match authority.rsplit_once('@') {
            Some((login, host)) => (Some(login), host),
            None => (None, authority),
        };
        let uri = format!("http://{host}").parse::<Uri>().ok().filter(|uri| {
            let has_port = uri.host().is_some_and(|name| name.len() + 1 < host.len());
            has_port == uri.port().is_some() && uri.host() != Some("") && !path.contains('@')
        });
        let Some(uri) = uri else {
            return Err(
                refuse("it is not of the form http://[USER:PASSWORD@]HOST:PORT")
                    .hint("In a password, percent-encode / as %2F, ? as %3F and # as %23."),
            );
        };
        Ok(Self {
            uri,
            login: login.map(basic_login),
        })
    }
}

fn basic_login(login: &str) -> HeaderValue {
    let mut decoded: Vec<u8> = percent_decode_str(login).collect();
    if !login.contains(':') {
        decoded.push(b':');
    }
    let header = format!("Basic {}", STANDARD.encode(decoded));
    let mut header = HeaderValue::try_from(header).expect("base64 is valid in a header");
    header.set_sensitive(true);
    header
}

/// Returns the name and value of the variable that counts, given its name in lower case.
fn from_env(lower: &str, dialect: Dialect) -> Option<(String, String)> {
    let named = |name: &str| Some((name.to_owned(), variable(name)?));
    match dialect {
        // Python prefers lower case, even where that is empty, and otherwise takes any case.
        Dialect::Cli if env::var_os(lower).is_some() => named(lower),
        Dialect::Cli => env::vars_os()
            .filter(|(name, _)| name.eq_ignore_ascii_case(lower))
            .filter_map(|(name, _)| named(name.to_str()?))
            .last(),
        Dialect::Terraform => named(&lower.to_uppercase()).or_else(|| named(lower)),
    }
}

/// Python compares names and their ends, with the port if the URL has one. It knows no patterns.
fn python_matches(entry: &str, host: &str, port: Option<u16>) -> bool {
    let entry = entry.trim_start_matches('.');
    let with_port = port.map(|port| format!("{host}:{port}"));
    let mut names = [Some(host), with_port.as_deref()].into_iter().flatten();
    !entry.is_empty() && names.any(|name| name == entry || is_under(name, entry))
}

/// Go also knows address ranges, and takes a leading dot to mean the subdomains alone.
fn go_matches(entry: &str, host: &str, port: u16) -> bool {
    if let Some((network, bits)) = entry.split_once('/') {
        return is_in_range(host, network, bits).unwrap_or(false);
    }
    let entry = entry.strip_suffix(&format!(":{port}")).unwrap_or(entry);
    match (
        address(host),
        entry.trim_start_matches('*').strip_prefix('.'),
    ) {
        _ if entry == "*" => true,
        (Some(host), _) => address(entry) == Some(host),
        (None, Some(domain)) => is_under(host, domain),
        (None, None) => host == entry || is_under(host, entry),
    }
}

fn is_under(host: &str, domain: &str) -> bool {
    !domain.is_empty()
        && host
            .strip_suffix(domain)
            .is_some_and(|rest| rest.ends_with('.'))
}

fn is_in_range(host: &str, network: &str, bits: &str) -> Option<bool> {
    let (difference, width) = match (address(host)?, address(network)?) {
        (IpAddr::V4(a), IpAddr::V4(b)) => (u128::from(a.to_bits() ^ b.to_bits()), 32_u32),
        (IpAddr::V6(a), IpAddr::V6(b)) => (a.to_bits() ^ b.to_bits(), 128),
        _ => return None,
    };
    let host_bits = width.checked_sub(bits.parse().ok()?)?;
    Some(difference.checked_shr(host_bits).unwrap_or(0) == 0)
}

fn address(host: &str) -> Option<IpAddr> {
    host.trim_matches(['[', ']']).parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_proxy_means_what_it_does_to_each_tool() {
        // The entry, the host, and whether Python and Go then connect directly.
        for (no_proxy, host, expected) in [
            ("a.test", "ssm.a.test", [true, true]),
            ("x, A.test ,", "a.test:8443", [true, true]),
            ("a.test", "nota.test", [false, false]),
            (".a.test", "a.test", [true, false]),
            ("*.a.test", "ssm.a.test", [false, true]),
            ("*", "a.test", [true, true]),
            ("x,*", "a.test", [false, true]),
            ("a.test:443", "a.test", [false, true]),
            ("a.test:8443", "a.test:8443", [true, true]),
            ("a.test:8443", "a.test:9443", [false, false]),
            ("192.0.2.0/24", "192.0.2.7", [false, true]),
            ("192.0.2.0/30", "192.0.2.7", [false, false]),
            ("::/0", "[2001:db8::1]", [false, true]),
            ("192.0.2.7", "192.0.2.7", [true, true]),
            (",", "a.test.", [false, false]),
            ("x", "127.0.0.1", [false, true]),
        ] {
            let is_direct = [Dialect::Cli, Dialect::Terraform].map(|dialect| {
                let proxies = Proxies::new(&Options {
                    dialect,
                    https_proxy: Some("proxy.test:3128".into()),
                    no_proxy: Some(no_proxy.to_owned()),
                    ..Options::default()
                });
                let url = format!("https://{host}").parse().unwrap();
                proxies.choose(&url).unwrap().is_none()
            });
            assert_eq!(is_direct, expected, "{no_proxy} and {host}");
        }
    }

    #[test]
    fn an_address_that_is_unclear_is_refused_without_its_password() {
        for address in [
            "http://user:hunter/2@proxy.test:3128",
            "http://user:12/hunter@proxy.test",
            "http://user:hunter#2@proxy.test",
            "http://user:hunter@proxy.test:99999",
            "http://user:hunter@",
            "socks5://user:hunter@proxy.test",
        ] {
            let error = Proxy::parse("HTTPS_PROXY", address).unwrap_err();
            assert!(error.summary().contains("HTTPS_PROXY"), "{address}");
            assert!(!error.one_line().contains("hunter"), "{error:#}");
        }
    }
}
