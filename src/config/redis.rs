//! The URL of a Redis store: one server, a cluster, or the sentinels that watch a server.

use redis::{ConnectionInfo, IntoConnectionInfo};

/// It may hold passwords, so it is never shown.
#[derive(Clone)]
pub(crate) struct RedisAddress {
    url: String,
    pub(crate) topology: Topology,
}

#[derive(Clone)]
pub(crate) enum Topology {
    Single(ConnectionInfo),
    /// Some of the nodes. The rest are found through them.
    Cluster(Vec<ConnectionInfo>),
    Sentinel {
        sentinels: Vec<ConnectionInfo>,
        name: String,
        /// The credentials, database and TLS mode for the server. The sentinels give its address.
        server: ConnectionInfo,
    },
}

impl RedisAddress {
    /// Returns `None` if the URL is not one of the forms in [`FORMS`].
    pub(crate) fn parse(url: &str) -> Option<Self> {
        let (scheme, rest) = url.split_once("://")?;
        let topology = match scheme.split_once('+') {
            None => Topology::Single(url.into_connection_info().ok()?),
            Some((scheme, "cluster")) => Parts::split(scheme, rest).cluster()?,
            Some((scheme, "sentinel")) => Parts::split(scheme, rest).sentinel()?,
            Some(_) => return None,
        };
        Some(Self { url: url.to_owned(), topology })
    }
}

impl PartialEq for RedisAddress {
    fn eq(&self, other: &Self) -> bool {
        self.url == other.url
    }
}

/// A URL with a list of hosts, which URL parsers do not take.
struct Parts<'a> {
    scheme: &'a str,
    /// With its `@`, or empty.
    credentials: &'a str,
    hosts: &'a str,
    path: &'a str,
    query: &'a str,
}

impl<'a> Parts<'a> {
    fn split(scheme: &'a str, rest: &'a str) -> Self {
        let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
        let (authority, path) = rest.split_once('/').unwrap_or((rest, ""));
        let (credentials, hosts) = authority.split_at(authority.rfind('@').map_or(0, |at| at + 1));
        Self { scheme, credentials, hosts, path: path.trim_end_matches('/'), query }
    }

    fn cluster(&self) -> Option<Topology> {
        if !matches!(self.path, "" | "0") || !self.query.is_empty() {
            return None;
        }
        let nodes = self.hosts.split(',').map(|host| self.node(self.credentials, host, ""));
        nodes.collect::<Option<_>>().map(Topology::Cluster)
    }

    fn sentinel(&self) -> Option<Topology> {
        let (name, database) = self.path.split_once('/').unwrap_or((self.path, ""));
        let mut login = redis::RedisConnectionInfo::default();
        for (key, value) in form_urlencoded::parse(self.query.as_bytes()) {
            login = match key.as_ref() {
                "sentinel_username" => login.set_username(value),
                "sentinel_password" => login.set_password(value),
                _ => return None,
            };
        }
        let sentinel = |host: &str| {
            let has_port = host.rsplit_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_ok());
            let host = if has_port { host.to_owned() } else { format!("{host}:26379") };
            Some(self.node("", &host, "")?.set_redis_settings(login.clone()))
        };
        let sentinels = self.hosts.split(',').map(sentinel).collect::<Option<_>>()?;
        let server = self.node(self.credentials, "primary", database)?;
        (!name.is_empty()).then(|| Topology::Sentinel { sentinels, name: name.to_owned(), server })
    }

    fn node(&self, credentials: &str, host: &str, database: &str) -> Option<ConnectionInfo> {
        format!("{}://{credentials}{}/{database}", self.scheme, host.trim()).into_connection_info().ok()
    }
}

pub(super) const FORMS: &str = "redis://HOST:PORT, redis+cluster://HOST:PORT or redis+sentinel://HOST:PORT/NAME";
