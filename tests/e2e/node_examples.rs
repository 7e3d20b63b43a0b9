//! The release binary and the examples in `manifests/node`, run under a stand-in for the root.

use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};
use testbed::{assert_has, repository, run};

const SERVER: &str = "925f11f3-80af-4844-a00e-f0af521779d1";

fn release_binary() -> String {
    testbed::lab::Lab::file("image/files/bin/openstack-cloud-controller-manager").display().to_string()
}

fn write(root: &Path, path: &str, content: &str) {
    let path = root.join(path.trim_start_matches('/'));
    std::fs::create_dir_all(path.parent().unwrap()).unwrap();
    std::fs::write(path, content).unwrap();
}

/// The name is all digits, which YAML takes for a number unless it is quoted.
fn root_with_a_config_drive() -> tempfile::TempDir {
    let root = tempfile::tempdir().unwrap();
    let metadata = json!({"uuid": SERVER, "hostname": "0123.novalocal"});
    write(root.path(), "drive/openstack/latest/meta_data.json", &metadata.to_string());
    root
}

#[test]
fn the_release_binary_needs_no_other_file() {
    let root = root_with_a_config_drive();
    std::fs::copy(release_binary(), root.path().join("binary")).unwrap();
    assert_eq!(
        run(Command::new("chroot").arg(root.path()).args(["/binary", "node-name", "--config-drive=/drive"])),
        "0123\n"
    );
}

#[test]
fn each_example_gives_kubeadm_and_the_kubelet_the_clouds_name() {
    let read = |name: &str| std::fs::read_to_string(repository().join("manifests/node").join(name)).unwrap();
    let documents = |name| serde_saphyr::from_multiple::<Value>(&read(name)).unwrap();
    let mut examples = Vec::new();
    for example in [documents("cloud-init-worker.yaml"), documents("cloud-init-control-plane.yaml")].concat()
    {
        examples.push((example["write_files"].clone(), example["runcmd"].clone()));
    }
    for object in documents("cluster-api.yaml") {
        let spec = object["spec"].get("kubeadmConfigSpec").unwrap_or(&object["spec"]["template"]["spec"]);
        // Cluster API writes this file, and runs kubeadm after the commands.
        let name = spec["joinConfiguration"]["nodeRegistration"]["name"].as_str().unwrap();
        let content = format!(
            "apiVersion: kubeadm.k8s.io/v1beta4\nkind: InitConfiguration\nnodeRegistration:\n  name: {name}\n"
        );
        let mut files = spec["files"].as_array().unwrap().clone();
        files.push(json!({"path": "/run/kubeadm/kubeadm.yaml", "content": content}));
        examples.push((
            files.into(),
            json!([spec["preKubeadmCommands"][0], "kubeadm init --config /run/kubeadm/kubeadm.yaml"]),
        ));
    }
    assert_eq!(examples.len(), 4);
    let checksum = run(Command::new("sha256sum").arg(release_binary()));
    let drop_in: String =
        read("20-openstack.conf").split_inclusive('\n').filter(|line| !line.starts_with('#')).collect();

    for (files, commands) in examples {
        let root = root_with_a_config_drive();
        let at = root.path().to_str().unwrap();
        let fill_in = |text: &str| {
            let moved = ["/usr/local/bin/", "/etc/default/", "/run/kubeadm/"]
                .iter()
                .fold(text.to_owned(), |text, path| text.replace(path, &format!("{at}{path}")));
            [
                ("BINARY_URL", &*format!("file://{}", release_binary())),
                ("BINARY_SHA256", &checksum[..64]),
                ("CA_SHA256", &checksum[..64]),
                ("API_ENDPOINT", "127.0.0.1:26443"),
                ("JOIN_TOKEN", "abcdef.0123456789abcdef"),
                ("--source=hostname", &format!("--source=hostname --config-drive={at}/drive")),
                ("/usr/bin/kubelet", "echo --cert-dir=none"),
            ]
            .iter()
            .fold(moved, |text, (from, to)| text.replace(from, to))
        };
        write(root.path(), "usr/local/bin/.keep", "");
        for file in files.as_array().unwrap() {
            write(root.path(), file["path"].as_str().unwrap(), &fill_in(file["content"].as_str().unwrap()));
        }
        assert_eq!(files[1]["content"], drop_in);
        let stand_ins = r#"systemctl() { :; }; kubeadm() { for last; do :; done; command kubeadm config validate --config "$last"; cat "$last"; }"#;
        let commands = commands.as_array().unwrap().iter().map(|command| command.as_str().unwrap());
        let service =
            ["KUBELET_EXTRA_ARGS=--hostname-override=other", drop_in.rsplit_once("ExecStart=").unwrap().1];
        let script: Vec<_> = [stand_ins].into_iter().chain(commands).chain(service).collect();
        let output = run(Command::new("sh").args(["-c", &fill_in(&script.join("\n"))]));
        assert_has(
            &output,
            &["name: '0123'", &format!("--hostname-override=0123 --provider-id=openstack:///{SERVER}")],
        );
        assert!(!output.contains("other"), "{output}");
    }
}
