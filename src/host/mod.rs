//! The commands that run on a server. They need no credentials.
//!
//! ```text
//! config drive, metadata service ─> metadata ─┬─> node-name
//!                      resolv.conf ─> domain ─┴─> kubelet <─ arguments, certificate
//! ```

#![expect(clippy::doc_markdown, reason = "these comments are the text of --help")]

mod arguments;
mod certificate;
mod domain;
mod kubelet;
mod metadata;

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, Subcommand};
use serde_json::json;
use url::Url;

use crate::config::flags::{Format, period};
use crate::naming::{self, ProviderId, Source, legal};
pub use arguments::Arguments;
pub use kubelet::rewrite;
use metadata::Metadata;

#[derive(Debug, Subcommand)]
pub enum Command {
    /// On a server: print the name that its Node must have
    NodeName {
        #[command(flatten)]
        options: Options,
        /// With `json`, also the providerID and zone
        #[arg(short, long, value_name = "FORMAT", default_value = "text")]
        output: Format,
    },
    /// On a server: become the kubelet, under the cloud's name and provider ID
    Kubelet {
        #[command(flatten)]
        options: Options,
        /// The kubelet's path and arguments
        #[arg(last = true, required = true, value_name = "KUBELET")]
        command: Vec<OsString>,
    },
}

#[derive(Debug, Args)]
pub struct Options {
    /// What the Node is named after. It must be the controller's [NodeName] source
    #[arg(long, default_value = "hostname", ignore_case = true)]
    source: Source,
    /// For fqdn: the domain, in place of the resolver's. Of several, the one that the resolver searches
    #[arg(long = "domain", value_name = "DOMAIN", value_parser = legal::domain)]
    domains: Vec<String>,
    /// For fqdn: the resolver's configuration
    #[arg(long, value_name = "FILE", default_value = "/etc/resolv.conf")]
    resolv_conf: PathBuf,
    /// Read only this config drive. Without it or --metadata-url: a mounted one, else the metadata service
    #[arg(long, value_name = "DIRECTORY", conflicts_with = "metadata_url")]
    config_drive: Option<PathBuf>,
    /// Ask only the metadata service at this base URL
    #[arg(long, value_name = "URL", value_parser = metadata::base_url)]
    metadata_url: Option<Url>,
    /// How long to keep asking the metadata service
    #[arg(long, value_name = "DURATION", default_value = "2m", value_parser = period)]
    timeout: Duration,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Metadata(#[from] metadata::Error),
    #[error(transparent)]
    Domain(#[from] domain::Error),
    #[error("cannot execute {}: {source}", .program.display())]
    Execute { program: OsString, source: std::io::Error },
}

/// Returns what to print. The kubelet wrapper returns only if it fails.
pub async fn run(command: Command) -> Result<String, Error> {
    let (Command::NodeName { options, .. } | Command::Kubelet { options, .. }) = &command;
    if options.source != Source::Fqdn && !options.domains.is_empty() {
        tracing::warn!("--domain has no effect without --source=fqdn");
    }
    match command {
        Command::Kubelet { options, command } => kubelet::execute(&options, command).await?,
        Command::NodeName { options, output } => {
            let metadata = options.origin().read(options.timeout).await?;
            let name = options.node_name(&metadata)?;
            let (id, zone) = (ProviderId::format(metadata.uuid, None), metadata.zone_label());
            Ok(match output {
                Format::Text => name,
                Format::Json => json!({"name": name, "providerID": id, "zone": zone}).to_string(),
            })
        }
    }
}

impl Options {
    fn origin(&self) -> metadata::Origin {
        metadata::Origin::choose(self.config_drive.clone(), self.metadata_url.as_ref())
    }

    fn node_name(&self, metadata: &Metadata) -> Result<String, domain::Error> {
        let domain = || domain::find(&self.domains, &self.resolv_conf);
        naming::name_on_server(self.source, metadata.uuid, &metadata.hostname, domain)
    }
}
