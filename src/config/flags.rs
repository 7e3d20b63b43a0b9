//! The command line, which takes everything that upstream's does.

#![expect(clippy::doc_markdown, reason = "these comments are the text of --help")]

use std::net::{IpAddr, SocketAddr};
use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::{ArgAction, ArgMatches, Args, CommandFactory, FromArgMatches, Parser, ValueEnum};

use super::settings::{boolean, duration};
use super::{Report, inert_flags};

#[derive(Clone, Debug, Parser)]
#[command(name = crate::NAME, version, about, args_override_self = true, max_term_width = 110)]
pub struct Flags {
    /// Path of cloud.conf. Without it, OS_CLOUD or the OS_* variables say how to log in
    #[arg(long, value_name = "FILE", value_parser = optional_path)]
    cloud_config: Option<PathBuf>,
    /// Always `openstack`
    #[arg(long, value_name = "NAME", value_parser = ["openstack"], hide_possible_values = true)]
    cloud_provider: Option<String>,
    /// Which of cloud-node, cloud-node-lifecycle, route and service to run: `*` for all, `NAME` to add one, `-NAME` to leave one out
    #[arg(long, value_name = "LIST", value_delimiter = ',', default_value = "*", allow_hyphen_values = true)]
    controllers: Vec<String>,
    /// How often every server is read in full. Changes are looked for ten times as often, and those to load balancers five times
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = period)]
    pub node_status_update_frequency: Duration,
    /// How often Nova is asked for changes while a Node is not Ready
    #[arg(long, value_name = "DURATION", default_value = "5s", value_parser = period)]
    pub node_monitor_period: Duration,
    /// The cluster's part in the names of its load balancers
    #[arg(long, value_name = "NAME", default_value = "kubernetes")]
    pub cluster_name: String,

    /// The pods' CIDR, or one of each family with a comma between. Needed for routes
    #[arg(long, value_name = "CIDRS", default_value = "", hide_default_value = true)]
    pub cluster_cidr: String,

    /// Manage the routes of the router that [Route] router-id names, if it names one
    #[arg(long, default_value = "true", value_parser = boolean, action = ArgAction::Set)]
    configure_cloud_routes: bool,

    /// Routes follow Nodes at once. The router is also checked at six times this period
    #[arg(long, value_name = "DURATION", default_value = "10s", value_parser = period)]
    pub route_reconciliation_period: Duration,

    /// Text to put before ours in the User-Agent sent to OpenStack; repeatable
    #[arg(long, value_name = "TEXT", value_parser = header_text)]
    pub user_agent: Vec<String>,
    /// Log verbosity: 4 adds debug lines, 6 a line for each request to OpenStack
    #[arg(short, long = "v", value_name = "LEVEL", default_value_t = 0)]
    pub verbosity: u8,
    /// Format of the log, which goes to standard error
    #[arg(long, value_name = "FORMAT", default_value = "text")]
    pub logging_format: Format,

    #[command(flatten)]
    pub kube: KubeFlags,
    #[command(flatten)]
    pub election: ElectionFlags,
    #[command(flatten)]
    pub serving: ServingFlags,
}

/// Of the log, and of a command's output.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Format {
    Text,
    Json,
}

#[derive(Clone, Debug, Args)]
#[command(next_help_heading = "Kubernetes")]
pub struct KubeFlags {
    /// Path of a kubeconfig. Without it, the pod's service account is used
    #[arg(long, value_name = "FILE", value_parser = optional_path)]
    kubeconfig: Option<PathBuf>,
    /// URL of the API server, replacing the kubeconfig's or the pod's
    #[arg(long, value_name = "URL")]
    pub master: Option<String>,
    /// Most writes per second to the API server. Without it, only their concurrency is bounded
    #[arg(long, value_name = "RATE", allow_negative_numbers = true)]
    pub kube_api_qps: Option<f64>,
    /// Writes that may exceed that rate at once
    #[arg(long, value_name = "COUNT", default_value_t = 30)]
    pub kube_api_burst: u32,
    /// Write as the service accounts node-controller and service-controller of kube-system, not as the pod's
    #[arg(long, default_value = "false", value_parser = boolean)]
    #[arg(action = ArgAction::Set)]
    pub use_service_account_credentials: bool,
}

#[derive(Clone, Debug, Args)]
#[command(next_help_heading = "Leader election")]
pub struct ElectionFlags {
    /// Work only while holding the Lease
    #[arg(long = "leader-elect", default_value = "true", value_parser = boolean, action = ArgAction::Set)]
    pub enabled: bool,
    /// Always `leases`
    #[arg(long = "leader-elect-resource-lock", value_name = "KIND", value_parser = ["leases"], hide_possible_values = true)]
    resource_lock: Option<String>,
    /// Name of the Lease
    #[arg(long = "leader-elect-resource-name", default_value = "cloud-controller-manager")]
    pub name: String,
    /// Namespace of the Lease
    #[arg(long = "leader-elect-resource-namespace", default_value = "kube-system")]
    pub namespace: String,
    /// How long a standby waits after the Lease was last renewed
    #[arg(long = "leader-elect-lease-duration", value_name = "DURATION", default_value = "15s", value_parser = period)]
    pub lease_duration: Duration,
    /// How long the leader goes on working without a renewal
    #[arg(long = "leader-elect-renew-deadline", value_name = "DURATION", default_value = "10s", value_parser = period)]
    pub renew_deadline: Duration,
    /// How often the Lease is renewed, or looked at by a standby
    #[arg(long = "leader-elect-retry-period", value_name = "DURATION", default_value = "2s", value_parser = period)]
    pub retry_period: Duration,
}

#[derive(Clone, Debug, Args)]
#[command(next_help_heading = "Health and metrics")]
pub struct ServingFlags {
    /// Address of the HTTPS listener
    #[arg(long, value_name = "IP", default_value = "0.0.0.0")]
    pub bind_address: IpAddr,
    /// Port of the HTTPS listener; 0 turns it off
    #[arg(long, value_name = "PORT", default_value_t = 10258)]
    pub secure_port: u16,
    /// Also serve over plain HTTP here, to anyone
    #[arg(long, value_name = "IP:PORT")]
    pub metrics_bind_address: Option<SocketAddr>,
    /// Serving certificate. Without it, one is self-signed in memory
    #[arg(long, value_name = "FILE", value_parser = optional_path)]
    pub tls_cert_file: Option<PathBuf>,
    /// Key of the serving certificate
    #[arg(long, value_name = "FILE", value_parser = optional_path)]
    pub tls_private_key_file: Option<PathBuf>,
    /// Directory whose cloud-controller-manager.crt and .key are served, if they exist
    #[arg(long, value_name = "DIRECTORY", value_parser = optional_path)]
    pub cert_dir: Option<PathBuf>,
    /// VersionTLS12 or VersionTLS13. Older versions are never served
    #[arg(long, value_name = "VERSION", default_value = "VersionTLS12", hide_possible_values = true)]
    #[arg(value_parser = ["", "VersionTLS10", "VersionTLS11", "VersionTLS12", "VersionTLS13"])]
    pub tls_min_version: String,
    /// Cipher suites to allow with TLS 1.2, by their IANA names
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    pub tls_cipher_suites: Vec<String>,
    /// Paths that need no credentials; a final `*` matches any ending
    #[arg(long, value_name = "LIST", value_delimiter = ',', default_value = "/healthz,/readyz,/livez")]
    pub authorization_always_allow_paths: Vec<String>,
    /// Authorities whose client certificates are accepted. Without it, the API server's own
    #[arg(long, value_name = "FILE", value_parser = optional_path)]
    pub client_ca_file: Option<PathBuf>,
    /// Do not ask the API server for its client authorities
    #[arg(long, default_value = "false", value_parser = boolean, action = ArgAction::Set)]
    pub authentication_skip_lookup: bool,
    /// How long the review of a token is kept
    #[arg(long, value_name = "DURATION", default_value = "10s", value_parser = duration)]
    pub authentication_token_webhook_cache_ttl: Duration,
    /// How long a granted access is kept
    #[arg(long, value_name = "DURATION", default_value = "10s", value_parser = duration)]
    pub authorization_webhook_cache_authorized_ttl: Duration,
    /// How long a refused access is kept
    #[arg(long, value_name = "DURATION", default_value = "10s", value_parser = duration)]
    pub authorization_webhook_cache_unauthorized_ttl: Duration,
    /// Kubeconfig with which to review tokens, if not the main one
    #[arg(long, value_name = "FILE", value_parser = optional_path)]
    pub authentication_kubeconfig: Option<PathBuf>,
    /// Kubeconfig with which to review access, if not the main one
    #[arg(long, value_name = "FILE", value_parser = optional_path)]
    pub authorization_kubeconfig: Option<PathBuf>,
}

/// Which of upstream's controllers are switched on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(clippy::struct_excessive_bools, reason = "they are independent switches")]
pub struct Controllers {
    pub node: bool,
    pub lifecycle: bool,
    pub service: bool,
    pub route: bool,
}

/// Each controller's short and long name.
const CONTROLLERS: [[&str; 2]; 4] = [
    ["cloud-node", "cloud-node-controller"],
    ["cloud-node-lifecycle", "cloud-node-lifecycle-controller"],
    ["service", "service-lb-controller"],
    ["route", "node-route-controller"],
];

impl Flags {
    pub fn read(matches: &ArgMatches, report: &mut Report) -> Result<Self, clap::Error> {
        inert_flags::warn_about(matches, report);
        let flags = Self::from_arg_matches(matches)?;
        flags.check(report);
        Ok(flags)
    }

    /// Go's booleans come bare or with `=`, and never take the next argument.
    pub fn definition() -> clap::Command {
        let command = [
            "configure-cloud-routes",
            "leader-elect",
            "use-service-account-credentials",
            "authentication-skip-lookup",
        ]
        .into_iter()
        .fold(Self::command(), |command, long| {
            command
                .mut_args(|arg| if arg.get_long() == Some(long) { inert_flags::as_switch(arg) } else { arg })
        });
        command.args(inert_flags::all()).mut_args(|arg| arg.global(true))
    }

    pub fn cloud_config(&self) -> Option<&Path> {
        given(&self.cloud_config)
    }

    pub fn controllers(&self) -> Controllers {
        let [node, lifecycle, service, route] = CONTROLLERS.map(|names| {
            let first_mention =
                self.controllers.iter().find(|word| names.contains(&word.trim_start_matches('-')));
            first_mention
                .map_or(self.controllers.iter().any(|word| word == "*"), |word| !word.starts_with('-'))
        });
        Controllers { node, lifecycle, service, route: route && self.configure_cloud_routes }
    }

    fn check(&self, report: &mut Report) {
        let is_known =
            |word: &str| word == "*" || CONTROLLERS.as_flattened().contains(&word.trim_start_matches('-'));
        for word in self.controllers.iter().filter(|word| !is_known(word)) {
            let known = CONTROLLERS.map(|[short, _]| short).join(", ");
            report.error("--controllers", format!("{word:?} is not one of {known}"));
        }
        let election = &self.election;
        if election.enabled
            && !(election.retry_period < election.renew_deadline
                && election.renew_deadline < election.lease_duration)
        {
            let problem = "must be longer than --leader-elect-retry-period and shorter than --leader-elect-lease-duration";
            report.error("--leader-elect-renew-deadline", problem);
        }
        if self.serving.metrics_bind_address.is_some() {
            report.not_portable("--metrics-bind-address", "upstream rejects this flag");
        }
    }
}

impl KubeFlags {
    pub fn kubeconfig(&self) -> Option<&Path> {
        given(&self.kubeconfig)
    }
}

/// Templates pass `--flag=` for a path that is not set.
pub fn given(path: &Option<PathBuf>) -> Option<&Path> {
    path.as_deref().filter(|path| !path.as_os_str().is_empty())
}

pub fn period(text: &str) -> Result<Duration, String> {
    duration(text)
        .and_then(|period| if period.is_zero() { Err("must be more than 0".into()) } else { Ok(period) })
}

#[expect(clippy::unnecessary_wraps, reason = "clap's own parser refuses an empty path")]
fn optional_path(text: &str) -> Result<PathBuf, !> {
    Ok(text.into())
}

fn header_text(text: &str) -> Result<String, &'static str> {
    let printable = text.bytes().all(|b| b == b' ' || b.is_ascii_graphic());
    printable.then(|| text.to_owned()).ok_or("must be printable ASCII")
}
