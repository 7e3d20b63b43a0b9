//! The wrapper that starts the kubelet under the cloud's name.

use std::ffi::{OsStr, OsString};
use std::os::unix::process::CommandExt;
use std::time::Duration;

use uuid::Uuid;

use super::arguments::Arguments;
use super::certificate::{self, Certified};
use super::{Error, Options};
use crate::naming::{ProviderId, first_label, legal};

/// All that a node which has joined waits for the metadata service.
const JOINED_PATIENCE: Duration = Duration::from_secs(1);

pub async fn execute(options: &Options, command: Vec<OsString>) -> Result<!, Error> {
    let mut command = command.into_iter();
    let (program, mut arguments) = (command.next().unwrap_or_default(), Arguments(command.collect()));
    let (name, server) = if let Some(certified) = certificate::find(&arguments) {
        let server = compare_with_the_cloud(options, &certified).await;
        (certified.name, server)
    } else {
        let metadata = options.origin().read(options.timeout).await?;
        (options.node_name(&metadata)?, Some(metadata.uuid))
    };
    for dropped in rewrite(&mut arguments, &name, server) {
        tracing::warn!("ignoring {dropped:?}");
    }
    tracing::info!(name, server = server.map(tracing::field::display), "starting the kubelet");
    let source = std::process::Command::new(&program).args(arguments.0).exec();
    Err(Error::Execute { program, source })
}

/// Any other name than the certificate's would lock the node out, so this only reports.
async fn compare_with_the_cloud(options: &Options, Certified { name, file }: &Certified) -> Option<Uuid> {
    let keeping = format!("keeping the name {name:?} of the certificate in {}", file.display());
    let metadata = options.origin().read(options.timeout.min(JOINED_PATIENCE)).await;
    let metadata = metadata.inspect_err(|error| tracing::warn!("{keeping}; {error}")).ok()?;
    match options.node_name(&metadata) {
        Ok(clouds) if clouds == *name => {}
        Ok(clouds) => tracing::warn!(
            "{keeping}, although the cloud's name is {clouds:?}; to take that, remove the kubelet's \
             kubeconfig and client certificate, and join again"
        ),
        Err(error) => tracing::warn!("{keeping}; {error}"),
    }
    Some(metadata.uuid)
}

/// Returns the flags that were dropped for saying something else.
pub fn rewrite(arguments: &mut Arguments, name: &str, server: Option<Uuid>) -> Vec<String> {
    let provider_id = server.map(|id| {
        // Only the operator knows the region, so an ID that names one with this server stands.
        let given = arguments.value("provider-id");
        let region =
            given.as_deref().and_then(OsStr::to_str).and_then(|text| ProviderId::region_with(text, id));
        ProviderId::format(id, region)
    });
    let ours = [
        ("hostname-override", Some(name)),
        ("provider-id", provider_id.as_deref()),
        ("cloud-provider", Some("external")),
    ];
    let (mut added, mut dropped) = (Vec::new(), Vec::new());
    for (flag, value) in ours.into_iter().filter_map(|(flag, value)| Some((flag, value?))) {
        let others = arguments.remove(flag).into_iter().filter(|given| given != value);
        dropped.extend(others.map(|given| format!("--{flag}={}", given.display())));
        added.push(format!("--{flag}={value}"));
    }
    // The kubelet merges these, and a later one of the operator's wins.
    added.extend(short_hostname(name).map(|label| format!("--node-labels=kubernetes.io/hostname={label}")));
    arguments.insert(added.into_iter().map(Into::into));
    dropped
}

/// For a name too long to be a label. Volumes are pinned to this label, so it must never change,
/// and must differ for one host label in two domains.
fn short_hostname(name: &str) -> Option<String> {
    let digest = ring::digest::digest(&ring::digest::SHA256, name.as_bytes());
    let suffix = u32::from_be_bytes(*digest.as_ref().first_chunk()?);
    let label = first_label(name);
    (name.len() > legal::MAX_LABEL).then(|| format!("{label:.54}-{suffix:08x}"))
}
