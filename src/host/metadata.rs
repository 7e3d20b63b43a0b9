//! What Nova tells a server about itself.

use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::Deserialize;
use tokio::time::{Instant, sleep, timeout};
use url::Url;
use uuid::Uuid;

use crate::backoff::Backoff;
use crate::config::read_text;
use crate::naming::legal;
use crate::transport::{read_body, root_cause};

const DEFAULT_URL: &str = "http://169.254.169.254";
const DOCUMENT: &str = "openstack/latest/meta_data.json";
/// An ISO drive has the first, and a FAT drive may have the second.
const DRIVE_DEVICES: [&str; 2] = ["/dev/disk/by-label/config-2", "/dev/disk/by-label/CONFIG-2"];
/// A busy Nova can take ten seconds to gather a server's metadata.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(20);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
const MAX_BYTES: usize = 1 << 20;

/// The document also holds passwords and keys, so no error quotes it.
#[derive(Debug, Deserialize)]
pub struct Metadata {
    pub uuid: Uuid,
    pub hostname: String,
    availability_zone: Option<String>,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot read the config drive's {}: {problem}", .path.display())]
    Drive { path: PathBuf, problem: String },
    #[error(
        "no metadata from {url} within {waited:?}: {problem}. Check that the server has a route to the \
         metadata service, or mount a config drive"
    )]
    Service { url: String, waited: Duration, problem: String },
    #[error("cannot set up the HTTP client: {0}")]
    Client(#[from] reqwest::Error),
}

pub enum Origin {
    Drive(PathBuf),
    Service(String),
}

impl Metadata {
    fn parse(document: &[u8]) -> Result<Self, String> {
        serde_json::from_slice(document).map_err(|_| "it is not JSON with a `uuid` and a `hostname`".into())
    }

    pub fn zone_label(&self) -> Option<String> {
        self.availability_zone.as_deref().map(legal::label_value).filter(|zone| !zone.is_empty())
    }
}

pub fn base_url(text: &str) -> Result<Url, &'static str> {
    let is_plain = |url: &Url| url.scheme() == "http" && url.password().is_none() && url.query().is_none();
    Url::parse(text).ok().filter(is_plain).ok_or("is not a base URL such as http://192.0.2.1:8775")
}

impl Origin {
    pub fn choose(drive: Option<PathBuf>, url: Option<&Url>) -> Self {
        let base = url.map_or(DEFAULT_URL, Url::as_str).trim_end_matches('/');
        match drive.or_else(|| url.is_none().then(mounted_drive)?) {
            Some(directory) => Self::Drive(directory.join(DOCUMENT)),
            None => Self::Service(format!("{base}/{DOCUMENT}")),
        }
    }

    /// Keeps asking the service for `patience`, since the network may still be coming up.
    pub async fn read(&self, patience: Duration) -> Result<Metadata, Error> {
        match self {
            Self::Drive(path) => read_text(path)
                .and_then(|text| Metadata::parse(text.as_bytes()))
                .map_err(|problem| Error::Drive { path: path.clone(), problem }),
            Self::Service(url) => ask_patiently(url, patience).await,
        }
    }
}

async fn ask_patiently(url: &str, patience: Duration) -> Result<Metadata, Error> {
    // Nova tells servers apart by where a request comes from, so a proxy would get its own metadata.
    let client = reqwest::Client::builder()
        .no_proxy()
        .redirect(reqwest::redirect::Policy::none())
        .tls_built_in_root_certs(false)
        .connect_timeout(CONNECT_TIMEOUT)
        .timeout(REQUEST_TIMEOUT)
        .build()?;
    let mut backoff = Backoff::new(Duration::from_millis(100), Duration::from_secs(3));
    let (started, mut last) = (Instant::now(), None);
    let attempts = async {
        loop {
            match ask(&client, url).await {
                Ok(metadata) => return metadata,
                Err(problem) if last.as_ref() == Some(&problem) => {}
                Err(problem) => {
                    tracing::info!(url, waited = ?started.elapsed(), "no metadata yet: {problem}");
                    last = Some(problem);
                }
            }
            sleep(backoff.next_wait()).await;
        }
    };
    timeout(patience, attempts).await.map_err(|_| Error::Service {
        url: url.into(),
        waited: patience,
        problem: last.unwrap_or_else(|| "it did not answer".into()),
    })
}

async fn ask(client: &reqwest::Client, url: &str) -> Result<Metadata, String> {
    let mut response = client.get(url).send().await.map_err(|error| root_cause(&error))?;
    if !response.status().is_success() {
        return Err(format!("it answered {}", response.status()));
    }
    let body = read_body(&mut response, MAX_BYTES).await.map_err(|error| root_cause(&error))?;
    Metadata::parse(&body.ok_or("its answer is larger than the limit of 1 MiB")?)
}

/// Found by its label, since a directory that only looks like one may have come with the image.
fn mounted_drive() -> Option<PathBuf> {
    let device = DRIVE_DEVICES.iter().find_map(|link| std::fs::canonicalize(link).ok())?;
    mount_point(&std::fs::read_to_string("/proc/self/mounts").ok()?, &device)
}

fn mount_point(mounts: &str, device: &Path) -> Option<PathBuf> {
    mounts.lines().find_map(|line| {
        let mut fields = line.split(' ').map(|field| PathBuf::from(field.replace(r"\040", " ")));
        let (source, target) = (fields.next()?, fields.next()?);
        (std::fs::canonicalize(source).ok()? == device && target.join(DOCUMENT).is_file()).then_some(target)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_drive_is_where_its_device_is_mounted_and_nowhere_else() {
        let root = tempfile::tempdir().unwrap();
        let path = |name: &str| root.path().canonicalize().unwrap().join(name);
        for directory in ["copy", "config drive"] {
            std::fs::create_dir_all(path(directory).join("openstack/latest")).unwrap();
            std::fs::write(path(directory).join(DOCUMENT), "{}").unwrap();
        }
        for device in ["vda1", "sr0"] {
            std::fs::write(path(device), "").unwrap();
        }
        std::os::unix::fs::symlink(path("sr0"), path("config-2")).unwrap();
        let at = root.path().canonicalize().unwrap().display().to_string();
        let others = format!("proc /proc proc rw 0 0\n{at}/vda1 {at}/copy ext4 rw 0 0\n");
        let mounts = format!("{others}{at}/config-2 {at}/config\\040drive iso9660 ro 0 0\n");
        assert_eq!(mount_point(&mounts, &path("sr0")), Some(path("config drive")));
        assert_eq!(mount_point(&others, &path("sr0")), None);
    }
}
