//! Each target panics if its parser does, or gives a result that cannot be right.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::sync::LazyLock;

use openstack_cloud_controller_manager::config::flags::Flags;
use openstack_cloud_controller_manager::config::{Config, Environment, LoadBalancerConfig, Report};
use openstack_cloud_controller_manager::naming::{ProviderId, host_label, legal};
use openstack_cloud_controller_manager::service::{Desired, ServiceView};
use openstack_cloud_controller_manager::{cli, host};
use tempfile::TempDir;
use uuid::Uuid;

pub type Target = fn(&[u8]);

pub const TARGETS: [(&str, Target); 4] = [
    ("cloud-conf", cloud_conf),
    ("provider-id", provider_id),
    ("annotations", annotations),
    ("kubelet-arguments", kubelet_arguments),
];

/// A cloud.conf, and after a line `---`, a clouds.yaml.
fn cloud_conf(input: &[u8]) {
    const SECRET: &str = "hunter2hunter2";
    static PLACE: LazyLock<(TempDir, Flags, Environment)> = LazyLock::new(|| {
        let directory = tempfile::tempdir().unwrap();
        let path = |name| directory.path().join(name).display().to_string();
        let arguments = ["", "--cluster-cidr=10.244.0.0/16", "--cloud-config", &path("cloud.conf")];
        let (flags, _) = cli::read(arguments.map(Into::into), &mut Report::default()).unwrap();
        let environment = [("OS_CLIENT_CONFIG_FILE", &*path("clouds.yaml"))].into_iter().collect();
        (directory, flags, environment)
    });
    let (directory, flags, environment) = &*PLACE;
    let text = String::from_utf8_lossy(input).replace(SECRET, "");
    let (conf, clouds) = text.split_once("\n---\n").unwrap_or((&text, ""));
    std::fs::write(directory.path().join("clouds.yaml"), clouds).unwrap();
    let load = |conf: &str| {
        std::fs::write(directory.path().join("cloud.conf"), conf).unwrap();
        let mut report = Report::default();
        let config = Config::load(flags, environment, &mut report);
        assert_eq!(config.is_some(), report.errors.is_empty(), "{report:?}");
        format!("{config:?} {:?} {:?}", report.errors, report.warnings)
    };
    let conf = format!("[Global]\npassword={SECRET}\n{conf}");
    let told = load(&conf);
    assert!(!told.contains(SECRET), "{told}");
    assert_eq!(
        load(&format!("\u{feff}{}", conf.replace('\n', "\r\n"))),
        told,
        "Windows saves it as another file"
    );
}

fn provider_id(input: &[u8]) {
    let text = String::from_utf8_lossy(input);
    match ProviderId::parse(&text, Some("east")) {
        ProviderId::Ours(id) => {
            let start = text[..text.len() - 36].trim_start_matches("openstack://");
            assert!(["/", "east/"].contains(&start) && text.to_lowercase().ends_with(&id.to_string()));
            let again = ProviderId::format(id, ProviderId::region_with(&text, id));
            assert_eq!(ProviderId::parse(&again, Some("east")), ProviderId::Ours(id));
        }
        ProviderId::Foreign => assert!(!text.starts_with("openstack:///")),
        ProviderId::Invalid => assert!(
            text.strip_prefix("openstack:///")
                .is_none_or(|id| id.len() != 36 || Uuid::parse_str(id).is_err())
        ),
    }
    // The other text of the cloud's that ends up in a Node.
    assert!(legal::is_node_name(&host_label(&text, Uuid::max())));
    let label = legal::label_value(&text);
    assert!(label.len() <= 63 && legal::label_value(&label) == label);
}

/// A line `key=value` for each.
fn annotations(input: &[u8]) {
    let text = String::from_utf8_lossy(input);
    let in_full =
        |key: &str| if key.contains('/') { key.into() } else { format!("loadbalancer.openstack.org/{key}") };
    let pairs = text.split('\n').filter_map(|line| line.split_once('='));
    let service = ServiceView {
        annotations: pairs.map(|(key, value)| (in_full(key), value.into())).collect(),
        ..ServiceView::default()
    };
    let desired = Desired::new(&service, &LoadBalancerConfig::default(), &[]);
    if let Some(pattern) = desired.placement.floating_subnets.and_then(|choice| choice.name) {
        pattern.matches("public-1");
    }
    // Whatever asks for protection gets it, or is refused by name.
    let given = |key| service.annotation(&in_full(key));
    let is_refused = |key| desired.report.errors.iter().any(|error| error.contains(key));
    for (key, is_protected) in [
        ("service.beta.kubernetes.io/load-balancer-source-ranges", !desired.source_ranges.is_empty()),
        ("service.beta.kubernetes.io/openstack-internal-load-balancer", desired.is_internal),
        ("keep-floatingip", desired.keeps_floating_ip),
        ("default-tls-container-ref", desired.options.tls_reference.is_some()),
    ] {
        assert!(given(key).is_none_or(|value| value == "false" || is_protected || is_refused(key)), "{key}");
    }
}

/// A line for each.
fn kubelet_arguments(input: &[u8]) {
    let given: Vec<OsString> =
        input.split(|&byte| byte == b'\n').map(|line| OsStr::from_bytes(line).into()).collect();
    let rewritten = |arguments: &[OsString]| {
        let mut arguments = host::Arguments(arguments.to_vec());
        host::rewrite(&mut arguments, "db", Some(Uuid::max()));
        arguments.0
    };
    let result = rewritten(&given);
    assert_eq!(rewritten(&result), result, "a second wrapper changes it");

    let name = |argument: &OsString| argument.to_string_lossy().split('=').next().unwrap().replace('_', "-");
    let is_ours = |argument: &&OsString| {
        ["--hostname-override", "--provider-id", "--cloud-provider"].contains(&&*name(argument))
    };
    let end = |arguments: &[OsString]| arguments.iter().position(|it| it == "--").unwrap_or(arguments.len());
    let ((flags, rest), (given_flags, given_rest)) =
        (result.split_at(end(&result)), given.split_at(end(&given)));
    let ours: Vec<_> = flags.iter().filter(is_ours).map(|it| it.to_string_lossy()).collect();
    assert!(matches!(&ours[..], [name, id, provider]
        if name == "--hostname-override=db" && id.ends_with(&Uuid::max().to_string()) && provider == "--cloud-provider=external"));
    let others = |flags: &[OsString]| -> Vec<_> {
        flags.iter().filter(|it| it.as_bytes().starts_with(b"-") && !is_ours(it)).cloned().collect()
    };
    assert_eq!((others(flags), rest), (others(given_flags), given_rest), "another flag was touched");
}

#[test]
fn every_seed_holds_whole_and_cut_off_anywhere() {
    for (name, target) in TARGETS {
        let seeds: Vec<_> = std::fs::read_dir(format!("seeds/{name}")).unwrap().collect();
        assert!(!seeds.is_empty(), "{name}");
        for seed in seeds {
            let input = std::fs::read(seed.unwrap().path()).unwrap();
            (0..=input.len()).for_each(|length| target(&input[..length]));
        }
    }
}
