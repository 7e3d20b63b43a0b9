//! Where the cloud is and how to talk to it.

use std::time::Duration;

use url::Url;

use super::settings::{Setting, Settings, duration};
use super::{Environment, Login, Proxies, Report, Tls};
use crate::naming::legal;

const DEFAULT_TIMEOUT: Duration = Duration::from_mins(1);

#[derive(Clone, Debug)]
pub struct CloudConfig {
    /// The root of Keystone's v3 API.
    pub identity_url: Url,
    pub login: Login,
    pub region: Option<String>,
    pub interface: Interface,
    pub tls: Tls,
    pub proxies: Proxies,
    pub request_timeout: Duration,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Interface {
    #[default]
    Public,
    Internal,
    Admin,
}

impl CloudConfig {
    pub(super) fn read(
        mut global: Settings,
        metadata: &Settings,
        source: &str,
        environment: &Environment,
        report: &mut Report,
    ) -> Option<Self> {
        let url = global
            .get("auth-url")
            .cloned()
            .or_else(|| report.accept(source, Err("needs `auth-url` in [Global]")));
        if let Some(url) = url.as_ref().filter(|url| url.text.trim_end_matches('/').ends_with("/v2.0")) {
            report.warn(&url.origin, "names Identity v2.0, which Keystone has removed; v3 is used");
            // All that v2.0 could see is in the default domain.
            global.push("default-domain", Setting { text: "default".into(), ..url.clone() });
        }
        let identity_url = url.and_then(|url| url.parse(report, identity_url));
        let login = Login::read(&global, source, report);
        let region = global.parse("region", report, region);
        // Horizon writes this for a cloud with several, in place of `region_name`.
        if let Some(listed) = global.get("regions").filter(|_| global.get("region").is_none()) {
            report.warn(
                &listed.origin,
                "chooses no region, so the catalog's first is used; set `region` or `region_name`",
            );
        }
        let interface = global.parse("os-endpoint-type", report, interface);
        let tls = Tls::read(&global, report);
        let proxies = Proxies::read(environment, report);
        let timeout = metadata.parse("request-timeout", report, duration);
        if let Some(order) = metadata.get("search-order") {
            order.parse(report, search_order);
        }
        Some(Self {
            identity_url: identity_url?,
            login: login?,
            region,
            interface: interface.unwrap_or_default(),
            tls,
            proxies,
            request_timeout: timeout.filter(|timeout| !timeout.is_zero()).unwrap_or(DEFAULT_TIMEOUT),
        })
    }
}

/// The text is not quoted in errors, since a URL can hold a password.
fn identity_url(text: &str) -> Result<Url, &'static str> {
    let parsed = Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    let mut url =
        parsed.ok_or("is not a URL like https://keystone.example.org:5000/v3, bare or in double quotes")?;
    if !url.username().is_empty() || url.password().is_some() {
        return Err("must not hold a user or password");
    }
    let path = url.path().trim_end_matches('/');
    let root =
        ["/v3", "/v3.0", "/v2.0"].iter().find_map(|version| path.strip_suffix(version)).unwrap_or(path);
    url.set_path(&format!("{root}/v3"));
    Ok(url)
}

fn region(text: &str) -> Result<String, String> {
    if legal::is_label_value(text) {
        return Ok(text.to_owned());
    }
    Err(format!(
        "{text:?} cannot be the value of the region label, which allows up to 63 letters, digits \
         and inner `-`, `_` or `.`"
    ))
}

fn interface(text: &str) -> Result<Interface, String> {
    match text.strip_suffix("URL").unwrap_or(text) {
        "public" => Ok(Interface::Public),
        "internal" => Ok(Interface::Internal),
        "admin" => Ok(Interface::Admin),
        _ => Err(format!("{text:?} is not public, internal or admin")),
    }
}

/// The controller reads no metadata, but other programs that share the file do.
fn search_order(text: &str) -> Result<(), String> {
    let words: Vec<_> = text.split(',').map(str::trim).collect();
    if words.len() <= 2 && words.iter().all(|word| matches!(*word, "configDrive" | "metadataService")) {
        return Ok(());
    }
    Err(format!("{text:?} is not configDrive, metadataService, or both with a comma between"))
}
