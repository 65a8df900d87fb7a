//! One address's content, with every hop judged by the addresses that it really leads to.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use mime::Mime;
use reqwest::Response;
use reqwest::header::{ACCEPT, CONTENT_TYPE, LOCATION};
use reqwest::redirect::Policy;
use url::Url;

use super::guard::{self, Blocklist};
use crate::config::Config;
use crate::provider::{self, client};

/// After it is unpacked.
const MAX_BYTES: usize = 20 << 20;
const MAX_REDIRECTS: usize = 10;
/// For each hop. Time spent waiting for a person does not count.
const PATIENCE: Duration = Duration::from_secs(30);

pub trait Network: Sync {
    fn resolve(&self, host: &str) -> impl Future<Output = io::Result<Vec<IpAddr>>> + Send {
        async move { Ok(tokio::net::lookup_host((host, 0)).await?.map(|found| found.ip()).collect()) }
    }

    /// Whether `url` may be fetched, although it leads to an address that is not public.
    fn approve(
        &self,
        url: &Url,
        address: IpAddr,
    ) -> impl Future<Output = anyhow::Result<()>> + Send;
}

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Refusal(pub String);

pub struct Fetched {
    /// After its redirects.
    pub url: Url,
    pub kind: Option<Mime>,
    pub bytes: Vec<u8>,
}

pub async fn fetch(
    config: &Config,
    mut url: Url,
    network: &impl Network,
) -> anyhow::Result<Fetched> {
    let blocklist = tokio::task::block_in_place(|| Blocklist::load(&config.web))?;
    let mut approved = Vec::new();
    for _ in 0..=MAX_REDIRECTS {
        ensure!(matches!(url.scheme(), "http" | "https"), "{url} is not an http or https address");
        let host = url.host_str().unwrap_or_default();
        if blocklist.blocks(&url) {
            bail!(Refusal(format!("Denied: {host} is in security.website_blocklist.")));
        }
        let found = match guard::literal(&url) {
            Some(address) => Ok(vec![address]),
            None => network.resolve(host).await,
        };
        let addresses = found.as_deref().unwrap_or_default();
        if let Some(&private) = addresses.iter().find(|&&address| !guard::is_public(address))
            && !config.web.allows_private
            && !approved.contains(&(url.origin(), private))
        {
            network.approve(&url, private).await?;
            approved.push((url.origin(), private));
        }
        // A proxy may know a name that we do not, so that failure counts only if the request fails too.
        let response = match (get(config, &url, addresses).await, found) {
            (Err(_), Err(unknown)) => bail!("cannot find {host}: {unknown}"),
            (response, _) => response?,
        };
        match response.headers().get(LOCATION).filter(|_| response.status().is_redirection()) {
            Some(place) => {
                url = url
                    .join(&String::from_utf8_lossy(place.as_bytes()))
                    .context("its redirect is broken")?
            }
            None => return read(response).await,
        }
    }
    bail!("it redirects more than {MAX_REDIRECTS} times")
}

/// The name is not looked up again, since a second answer could be another.
async fn get(
    config: &Config,
    url: &Url,
    addresses: &[IpAddr],
) -> Result<Response, provider::Error> {
    let pinned: Vec<_> = addresses.iter().map(|&address| SocketAddr::new(address, 0)).collect();
    let http = client::http(config, url)
        .resolve_to_addrs(url.host_str().unwrap_or_default(), &pinned)
        .redirect(Policy::none())
        .gzip(true)
        .timeout(PATIENCE);
    let request = client::build(http).await?.get(url.clone());
    Ok(request.header(ACCEPT, "text/markdown, text/html;q=0.9, */*;q=0.8").send().await?)
}

async fn read(response: Response) -> anyhow::Result<Fetched> {
    ensure!(response.status().is_success(), "the server says {}", response.status());
    let kind =
        response.headers().get(CONTENT_TYPE).and_then(|kind| kind.to_str().ok()?.parse().ok());
    let url = response.url().clone();
    Ok(Fetched { url, kind, bytes: client::body(response, MAX_BYTES as u64).await? })
}

#[cfg(test)]
mod tests {
    use std::io::{BufRead, BufReader, Write};
    use std::net::{Ipv4Addr, TcpListener};

    use parking_lot::Mutex;

    use super::*;
    use crate::config::{Env, Flags, Home};

    /// Every name is the loopback address, and only `docs.localhost` is approved.
    #[derive(Default)]
    struct Loopback {
        lookups: Mutex<Vec<String>>,
        questions: Mutex<Vec<String>>,
    }

    impl Network for Loopback {
        async fn resolve(&self, host: &str) -> io::Result<Vec<IpAddr>> {
            self.lookups.lock().push(host.to_owned());
            Ok(vec![Ipv4Addr::LOCALHOST.into()])
        }

        async fn approve(&self, url: &Url, _: IpAddr) -> anyhow::Result<()> {
            self.questions.lock().push(url.path().to_owned());
            ensure!(url.host_str() == Some("docs.localhost"), Refusal("no".to_owned()));
            Ok(())
        }
    }

    /// `/go/HOST/REST` redirects to `REST` at that host. Returns its port, and the paths that it is asked for.
    fn serve() -> (u16, std::sync::mpsc::Receiver<String>) {
        let (listener, (sender, paths)) =
            (TcpListener::bind("127.0.0.1:0").unwrap(), std::sync::mpsc::channel());
        let port = listener.local_addr().unwrap().port();
        std::thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let lines = BufReader::new(&stream).lines().map_while(Result::ok);
                let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
                let path = head[0].split(' ').nth(1).unwrap();
                sender.send(path.to_owned()).unwrap();
                let status = match path.strip_prefix("/go/").and_then(|rest| rest.split_once('/')) {
                    Some((host, rest)) => {
                        format!("302 Found\r\nLocation: http://{host}:{port}/{rest}")
                    }
                    None => "200 OK".to_owned(),
                };
                write!(stream, "HTTP/1.1 {status}\r\nContent-Length: 2\r\n\r\nhi").unwrap();
            }
        });
        (port, paths)
    }

    #[tokio::test(flavor = "multi_thread")]
    async fn every_hop_is_judged_by_its_resolved_address_before_anything_is_sent() {
        let (home, (port, paths)) = (tempfile::tempdir().unwrap(), serve());
        let load = Config::load(
            Home::at(home.path().into()),
            Env::default(),
            Flags::default(),
            home.path(),
        );
        let (mut config, network) = (load.unwrap(), Loopback::default());
        config.web.blocked.push("ads.localhost".to_owned());
        let get = async |host: &str, path: &str| {
            let url = format!("http://{host}:{port}{path}").parse().unwrap();
            let fetched = fetch(&config, url, &network).await;
            fetched
                .map(|fetched| fetched.bytes)
                .map_err(|error| error.downcast::<Refusal>().unwrap().0)
        };

        assert_eq!(get("docs.localhost", "/go/docs.localhost/page").await.unwrap(), b"hi");
        assert_eq!(*network.lookups.lock(), ["docs.localhost"; 2]);
        assert_eq!(*network.questions.lock(), ["/go/docs.localhost/page"]);

        assert_eq!(get("looks-public.example", "/secret").await.unwrap_err(), "no");
        for host in ["looks-public.example", "127.0.0.1", "2130706433"] {
            assert_eq!(
                get("docs.localhost", &format!("/go/{host}/secret")).await.unwrap_err(),
                "no"
            );
        }
        let blocked = get("docs.localhost", "/go/ads.localhost/secret").await;
        assert!(blocked.unwrap_err().contains("website_blocklist"));
        assert!(paths.try_iter().all(|path| path != "/secret"));
    }
}
