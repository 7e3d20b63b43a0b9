//! The real binary, as a child process.

use std::ffi::OsStr;
use std::fs::File;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};

use tempfile::TempDir;

use crate::{Cluster, eventually, http_client, run, until};

pub struct Launch {
    command: Command,
    directory: TempDir,
}

impl Launch {
    /// With an empty environment, in an empty directory.
    pub fn bare(binary: impl AsRef<OsStr>) -> Self {
        let (mut command, directory) = (Command::new(binary), tempfile::tempdir().unwrap());
        command.env_clear().current_dir(directory.path()).stdin(Stdio::null());
        Self { command, directory }
    }

    /// Under upstream's RBAC, with no leader election, and with metrics on a free port.
    pub fn new(binary: impl AsRef<OsStr>, cluster: &Cluster) -> Self {
        let flags = [
            "--cloud-provider=openstack",
            "--leader-elect=false",
            "--secure-port=0",
            "--metrics-bind-address=127.0.0.1:0",
            "--v=4",
        ];
        Self::bare(binary).args(flags).kubeconfig(&cluster.file("controller.kubeconfig"))
    }

    pub fn kubeconfig(self, path: &Path) -> Self {
        self.args([format!("--kubeconfig={}", path.display())])
    }

    pub fn conf(self, text: &str) -> Self {
        self.file("cloud.conf", text).args(["--cloud-config=cloud.conf"])
    }

    /// Puts a file in its working directory.
    pub fn file(self, name: &str, content: impl AsRef<[u8]>) -> Self {
        let path = self.directory.path().join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, content).unwrap();
        self
    }

    /// Files under `secret/`, laid out as in a pod.
    pub fn secret(self, files: &[(&str, &str)]) -> Self {
        swap_secret(self.directory.path(), files);
        self
    }

    /// With HTTPS on its usual port of a loopback address of its own.
    pub fn secure(self) -> Self {
        self.args(["--secure-port=10258", &format!("--bind-address={}", crate::loopback_address())])
    }

    /// Of a repeated flag, the last counts.
    pub fn args(mut self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.command.args(args);
        self
    }

    pub fn env(mut self, name: &str, value: &str) -> Self {
        self.command.env(name, value);
        self
    }

    /// Polls several times a second, and reads everything every three.
    pub fn hurried(self) -> Self {
        self.args(["--node-status-update-frequency=3s", "--node-monitor-period=200ms"])
    }

    /// With leader election, under its default timing.
    pub fn electing(self) -> Self {
        self.args(["--leader-elect"])
    }

    pub fn spawn(mut self) -> Controller {
        let file = |name| File::create(self.directory.path().join(name)).unwrap();
        let child = self.command.stdout(file("stdout")).stderr(file("log")).spawn().unwrap();
        Controller { child, directory: self.directory }
    }

    /// For a command that ends by itself.
    pub async fn finish(self) -> (ExitStatus, Controller) {
        let mut process = self.spawn();
        (process.exit().await, process)
    }
}

fn swap_secret(directory: &Path, files: &[(&str, &str)]) {
    let (mount, version) = (directory.join("secret"), format!("..{}", fastrand::u64(..)));
    std::fs::create_dir_all(mount.join(&version)).unwrap();
    for (name, content) in files {
        std::fs::write(mount.join(&version).join(name), content).unwrap();
        if !mount.join(name).is_symlink() {
            symlink(format!("..data/{name}"), mount.join(name)).unwrap();
        }
    }
    symlink(version, mount.join("..data_tmp")).unwrap();
    std::fs::rename(mount.join("..data_tmp"), mount.join("..data")).unwrap();
}

/// Killed when dropped. If the test is failing, the end of its log is shown.
pub struct Controller {
    child: Child,
    directory: TempDir,
}

impl Controller {
    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    /// Replaces the files under `secret/` all at once, as the kubelet does.
    pub fn swap_secret(&self, files: &[(&str, &str)]) {
        swap_secret(self.directory.path(), files);
    }

    pub fn log(&self) -> String {
        std::fs::read_to_string(self.path("log")).unwrap()
    }

    pub fn stdout(&self) -> String {
        std::fs::read_to_string(self.path("stdout")).unwrap()
    }

    /// Waits for a line that has `text`.
    pub async fn logged(&self, text: &str) -> String {
        eventually(&format!("the log has {text:?}"), async || {
            self.log().lines().find(|line| line.contains(text)).map(Into::into)
        })
        .await
    }

    /// Of its `http` or `https` listener.
    pub async fn url(&self, scheme: &str) -> String {
        let is_it = |line: &&str| {
            line.contains("serving health and metrics") && line.contains(&format!("\"{scheme}://"))
        };
        let url = |line: &str| line.split('"').find(|part| part.contains("://")).map(Into::into);
        eventually("it listens", async || self.log().lines().find(is_it).and_then(url)).await
    }

    pub async fn get(&self, path: &str) -> (u16, String) {
        let response = http_client().get(format!("{}{path}", self.url("http").await)).send().await.unwrap();
        (response.status().as_u16(), response.text().await.unwrap())
    }

    pub async fn ready(&self) {
        // A leader is ready for a moment before it has begun to expect anything.
        self.metric_is(r#"openstack_ccm_dependency_up{dependency="watch"}"#, 1.0).await;
        until("it is ready", async || self.get("/readyz").await.0 == 200).await;
    }

    /// The sum of the series that begin with `prefix`.
    pub async fn metric(&self, prefix: &str) -> f64 {
        let (_, text) = self.get("/metrics").await;
        text.lines()
            .filter(|line| line.starts_with(prefix))
            .map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap())
            .sum()
    }

    pub async fn metric_is(&self, prefix: &str, value: f64) {
        until(&format!("{prefix} is {value}"), async || self.metric(prefix).await == value).await;
    }

    /// In MiB. `field` is one of `/proc/PID/status`, such as `VmRSS`.
    pub fn memory(&self, field: &str) -> f64 {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.pid())).unwrap();
        let line = status.lines().find(|line| line.starts_with(field)).unwrap();
        line.split_whitespace().nth(1).unwrap().parse::<f64>().unwrap() / 1024.0
    }

    pub fn open_files(&self) -> usize {
        std::fs::read_dir(format!("/proc/{}/fd", self.pid())).unwrap().count()
    }

    /// Such as `TERM` or `STOP`.
    pub fn signal(&self, name: &str) {
        run(Command::new("bash").args(["-c", r#"kill -s "$0" "$1""#, name, &self.pid().to_string()]));
    }

    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    pub async fn exit(&mut self) -> ExitStatus {
        eventually("it exits", async || self.child.try_wait().unwrap()).await
    }
}

impl Drop for Controller {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
        if std::thread::panicking() {
            crate::show_the_end(&format!("the log of process {}", self.pid()), &self.log());
        }
    }
}
