//! One HTTP exchange: a deadline, a size limit, a metric, and the failure put in its class.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use reqwest::header::{DATE, HeaderMap, LOCATION, RETRY_AFTER};
use reqwest::{Client, Method, Proxy, Request, RequestBuilder, Response, StatusCode, redirect};
use serde::de::DeserializeOwned;
use tokio::time::Instant;
use url::Url;

use super::error::{Error, Fault, Refusal, Service};
use super::{Metrics, tls};
use crate::config::{CloudConfig, Proxies};
use crate::transport::{certificate_advice, read_body, root_cause};

/// A page of 1,000 detailed servers is about 2 MiB, and 50,000 ports are about 20.
pub const MAX_BODY_MIB: usize = 64;
const MAX_RETRY_AFTER: Duration = Duration::from_mins(10);
const MAX_REDIRECTS: usize = 3;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// Enough for one lane at full speed. What a burst of several opens beyond that is closed after it.
const IDLE_CONNECTIONS: usize = 16;

#[derive(Debug, thiserror::Error)]
pub enum SetupError {
    #[error("cannot set up TLS: {0}")]
    Tls(#[from] rustls::Error),
    #[error("cannot set up the HTTP client: {0}")]
    Http(#[from] reqwest::Error),
}

#[derive(Clone)]
pub struct Http {
    pub client: Client,
    timeout: Duration,
    tls_near_miss: Option<String>,
    proxies: Proxies,
    metrics: Metrics,
}

pub struct Reply<T> {
    pub body: T,
    pub headers: HeaderMap,
}

/// What is being asked, for errors and metrics.
#[derive(Clone, Copy)]
pub struct Call<'a> {
    pub service: Service,
    pub operation: &'a str,
    pub url: &'a Url,
    /// The secret in the request, which the answer must not carry into an error.
    pub secret: &'a str,
}

impl Http {
    pub fn new(config: &CloudConfig, user_agent: &str, metrics: Metrics) -> Result<Self, SetupError> {
        let proxies = config.proxies.clone();
        let client = Client::builder()
            .use_preconfigured_tls(tls::client_config(&config.tls)?)
            .user_agent(user_agent)
            .proxy(Proxy::custom(move |url| proxies.choose(url).cloned()))
            // reqwest would turn a redirected write into a GET.
            .redirect(redirect::Policy::none())
            .connect_timeout(CONNECT_TIMEOUT)
            .pool_max_idle_per_host(IDLE_CONNECTIONS)
            .build()?;
        Ok(Self {
            client,
            timeout: config.request_timeout,
            tls_near_miss: config.tls.near_miss.clone(),
            proxies: config.proxies.clone(),
            metrics,
        })
    }

    pub async fn send<T: DeserializeOwned>(
        &self,
        call: Call<'_>,
        request: RequestBuilder,
    ) -> Result<Reply<T>, Error> {
        let started = Instant::now();
        let attempt = self.metrics.start(call.operation);
        let outcome = self.exchange(call, request).await;
        let failure = outcome.as_ref().err();
        attempt.finish(failure.is_some_and(|error| !error.is_an_answer()));
        tracing::trace!(url = %call.url, elapsed = ?started.elapsed(), error = failure.map(tracing::field::display), "asked {}", call.service);
        outcome
    }

    async fn exchange<T: DeserializeOwned>(
        &self,
        call: Call<'_>,
        request: RequestBuilder,
    ) -> Result<Reply<T>, Error> {
        let Call { service, url, .. } = call;
        let request = request.header("Accept", "application/json").timeout(self.timeout);
        let request = request.build().map_err(|error| self.broken(call, error))?;
        let is_write = request.method() != Method::GET;
        let mut response =
            self.send_following_redirects(request).await.map_err(|error| self.broken(call, error))?;
        let redirect_target = get_redirect_target(&response);
        let body =
            read_body(&mut response, MAX_BODY_MIB << 20).await.map_err(|error| self.broken(call, error))?;
        let body = body.ok_or(Error::TooLarge(service))?;
        let headers = std::mem::take(response.headers_mut());
        if !response.status().is_success() {
            let request_id = header(&headers, "x-openstack-request-id");
            tracing::debug!(%url, status = response.status().as_u16(), request_id, "{service} refused a request");
            return Err(Error::Refused(Arc::new(Refusal {
                service,
                origin: self.route_to(url),
                redirect: redirect_target.map(|target| {
                    // The query may hold a secret, and the error of a read must not vary between attempts.
                    let path = if is_write { target.path() } else { "" };
                    format!("{}{path:.100}", target.origin().ascii_serialization())
                }),
                status: response.status(),
                fault: Fault::parse(service, &body, call.secret),
                retry_after: retry_after(&headers),
            })));
        }
        // serde's messages quote values, which could be anything that a proxy echoed.
        let body =
            serde_json::from_slice(if body.is_empty() { b"null" } else { &body }).map_err(|error| {
                Error::malformed(
                    service,
                    if error.is_data() { "it has an unexpected shape" } else { "it is not whole JSON" },
                )
            })?;
        Ok(Reply { body, headers })
    }

    /// Sends the same method and body to each redirect target that `may_follow` allows.
    async fn send_following_redirects(&self, mut request: Request) -> reqwest::Result<Response> {
        for _ in 0..MAX_REDIRECTS {
            let Some(attempt) = request.try_clone() else { break };
            let response = self.client.execute(attempt).await?;
            match get_redirect_target(&response) {
                Some(target) if may_follow(request.method(), response.status(), request.url(), &target) => {
                    *request.url_mut() = target;
                }
                _ => return Ok(response),
            }
        }
        self.client.execute(request).await
    }

    fn broken(&self, call: Call<'_>, error: reqwest::Error) -> Error {
        let (service, origin) = (call.service, self.route_to(call.url));
        let setting = if service == Service::Keystone { "`auth-url`" } else { "`os-endpoint-type`" };
        let about_the_address = error
            .is_connect()
            .then(|| format!("check {setting}, and that this machine can resolve and reach it"));
        if error.is_timeout() {
            let timeout = if error.is_connect() { CONNECT_TIMEOUT } else { self.timeout };
            return Error::TimedOut { service, origin, timeout, hint: about_the_address };
        }
        let hint = certificate_advice(&root_cause(&error), "`ca-file`")
            .map(|advice| self.tls_near_miss.iter().fold(advice, |advice, miss| format!("{advice}; {miss}")))
            .or(about_the_address);
        Error::Unreachable { service, origin, source: Arc::new(error.without_url()), hint }
    }

    fn route_to(&self, url: &Url) -> String {
        let origin = |url: &Url| url.origin().ascii_serialization();
        match self.proxies.choose(url) {
            Some(proxy) => {
                format!("{} (through the proxy {}, as NO_PROXY does not list it)", origin(url), origin(proxy))
            }
            None => origin(url),
        }
    }
}

fn get_redirect_target(response: &Response) -> Option<Url> {
    response.url().join(header(response.headers(), LOCATION)?).ok()
}

/// The request carries the token, so it must stay on its host and must not leave TLS.
fn may_follow(method: &Method, status: StatusCode, source: &Url, target: &Url) -> bool {
    let is_upgrade =
        (source.scheme(), target.scheme()) == ("http", "https") && source.host() == target.host();
    let is_repeatable = match status.as_u16() {
        307 | 308 => true,
        301..=303 if method == Method::GET => true,
        // Any other target may be a login page, whose 200 would be taken for the result of the write.
        // Credentials that were sent without TLS are an error, so that `auth-url` gets corrected.
        301 | 302 => {
            (source.path(), source.query()) == (target.path(), target.query())
                && !source.path().ends_with("/auth/tokens")
        }
        _ => false,
    };
    (source.origin() == target.origin() || is_upgrade) && is_repeatable
}

pub fn header(headers: &HeaderMap, name: impl reqwest::header::AsHeaderName) -> Option<&str> {
    headers.get(name)?.to_str().ok()
}

fn http_date(text: &str) -> Option<Timestamp> {
    jiff::fmt::rfc2822::DateTimeParser::new().parse_timestamp(text).ok()
}

/// The time of the answer by the server's clock, or else by ours.
pub fn date(headers: &HeaderMap) -> Timestamp {
    header(headers, DATE).and_then(http_date).unwrap_or_else(Timestamp::now)
}

fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let text = header(headers, RETRY_AFTER)?;
    let wait = match text.parse() {
        Ok(seconds) => Duration::from_secs(seconds),
        Err(_) => http_date(text)?.duration_since(date(headers)).try_into().ok()?,
    };
    Some(wait.min(MAX_RETRY_AFTER))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_redirect_is_followed_only_on_the_same_host_and_never_out_of_tls() {
        for (method, status, source, target, expected) in [
            (Method::GET, 301, "https://a/x", "https://a/y", true),
            (Method::GET, 303, "https://a/x", "https://a/y", true),
            (Method::GET, 301, "http://a/x", "https://a/x", true),
            (Method::GET, 301, "https://a/x", "http://a/x", false),
            (Method::GET, 307, "http://a/x", "https://b/x", false),
            (Method::GET, 307, "https://a/x", "https://a:444/x", false),
            (Method::POST, 201, "https://a/x", "https://a/x/1", false),
            (Method::POST, 301, "http://a/x", "https://a/x", true),
            (Method::POST, 302, "https://a/x", "https://a/login", false),
            (Method::PUT, 303, "http://a/x", "https://a/x", false),
            (Method::DELETE, 301, "http://a/x?cascade=true", "https://a/x", false),
            (Method::DELETE, 307, "https://a/x", "https://a/y", true),
            (Method::POST, 301, "http://a/v3/auth/tokens", "https://a/v3/auth/tokens", false),
            (Method::POST, 308, "http://a/v3/auth/tokens", "https://a/v3/auth/tokens", true),
        ] {
            let status = StatusCode::from_u16(status).unwrap();
            let actual = may_follow(&method, status, &source.parse().unwrap(), &target.parse().unwrap());
            assert_eq!(actual, expected, "{method} {status} {source} {target}");
        }
    }

    #[test]
    fn retry_after_is_seconds_or_a_date_by_the_servers_clock() {
        for (text, seconds) in [
            ("7", Some(7)),
            ("Sat, 02 Jan 2027 10:00:30 GMT", Some(30)),
            ("Sat, 02 Jan 2027 09:00:00 GMT", None),
            ("18446744073709551615", Some(600)),
            ("soon", None),
        ] {
            let headers = [(DATE, "Sat, 02 Jan 2027 10:00:00 GMT"), (RETRY_AFTER, text)];
            let headers = headers.into_iter().map(|(name, value)| (name, value.parse().unwrap())).collect();
            assert_eq!(retry_after(&headers), seconds.map(Duration::from_secs), "{text}");
        }
    }
}
