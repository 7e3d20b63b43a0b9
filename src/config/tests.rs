use std::time::Duration;

use secrecy::ExposeSecret;
use tempfile::TempDir;

use super::flags::{Controllers, Flags};
use super::login::{Credential, Domain, InDomain, Method, Scope};
use super::*;

const URL: &str = "[Global]\nauth-url=https://keystone:5000/v3\n";
const USER: &str = "user-id=u\npassword=s3cret\ntenant-id=p\n";

/// A home directory with files in it, and flags. `@` in a file or a variable stands for its path.
struct Home(TempDir, &'static str);

impl Home {
    fn with(files: &[(&str, &str)]) -> Self {
        let home = Self(tempfile::tempdir().unwrap(), "");
        std::fs::create_dir_all(home.0.path().join(".config/openstack")).unwrap();
        for (name, text) in files {
            std::fs::write(home.0.path().join(name), home.expand(text)).unwrap();
        }
        home
    }

    fn expand(&self, text: &str) -> String {
        text.replace('@', self.0.path().to_str().unwrap())
    }

    fn load(&self, variables: &[(&str, &str)]) -> (Option<Config>, Report) {
        let variables = variables
            .iter()
            .chain(&[("HOME", "@")])
            .map(|(name, value)| (name.to_string(), self.expand(value)));
        let path = Some(self.0.path().join("cloud.conf")).filter(|path| path.exists());
        let mut report = Report::default();
        let line = format!("--cloud-config={} {}", path.unwrap_or_default().display(), self.1);
        let config = Config::load(&flags(&line).unwrap().0, &variables.collect(), &mut report);
        for line in report.errors.iter_mut().chain(&mut report.warnings).chain(&mut report.not_portable) {
            *line = line.replace(&self.expand("@/"), "");
        }
        assert!(!format!("{config:?} {report:?}").contains("s3cret"), "a secret shows");
        (config, report)
    }

    fn cloud(&self, variables: &[(&str, &str)]) -> CloudConfig {
        let (config, report) = self.load(variables);
        config.unwrap_or_else(|| panic!("{report:?}")).cloud
    }
}

fn load(text: &str) -> (Option<Config>, Report) {
    Home::with(&[("cloud.conf", text)]).load(&[])
}

fn login(keys: &str) -> Login {
    Home::with(&[("cloud.conf", &format!("{URL}{}", keys.replace(' ', "\n")))]).cloud(&[]).login
}

fn password_of(login: &Login) -> (InDomain, &str) {
    let Method::Password { user, password } = &login.method else { panic!("{login:?}") };
    (user.clone(), password.expose_secret())
}

fn named(name: &str, domain: Domain) -> InDomain {
    InDomain::Name { name: name.into(), domain }
}

fn project(id: &str) -> Scope {
    Scope::Project(InDomain::Id(id.into()))
}

#[track_caller]
fn assert_lines(lines: &[String], expected: &[&str]) {
    let all_match =
        lines.len() == expected.len() && lines.iter().zip(expected).all(|(line, part)| line.contains(part));
    assert!(all_match, "expected {expected:#?}, got {lines:#?}");
}

#[test]
fn an_id_wins_over_a_name() {
    let both = login("user-id=u username=n password=s3cret tenant-id=p tenant-name=t domain-name=D");
    assert_eq!((password_of(&both).0, both.scope), (InDomain::Id("u".into()), Some(project("p"))));

    let domains =
        login("username=n password=s3cret tenant-name=t domain-name=D user-domain-id=ud user-domain-name=UD");
    assert_eq!(password_of(&domains).0, named("n", Domain::Id("ud".into())));
    assert_eq!(domains.scope, Some(Scope::Project(named("t", Domain::Name("D".into())))));
}

#[test]
fn the_login_method_is_chosen_in_upstreams_order() {
    let trust =
        login("user-id=u password=other trustee-id=te trustee-password=s3cret trust-id=tr tenant-id=p");
    assert_eq!(password_of(&trust), (InDomain::Id("te".into()), "s3cret"));
    assert_eq!(trust.scope, Some(Scope::Trust("tr".into())));

    assert!(matches!(login("token=s3cret user-id=u password=s3cret tenant-id=p").method, Method::Token(_)));
    let mixed = login(
        "user-id=u password=s3cret application-credential-id=a application-credential-secret=s3cret tenant-id=p",
    );
    assert!(matches!((mixed.method, mixed.scope), (Method::Password { .. }, None)));

    let by_name =
        login("application-credential-name=a application-credential-secret=s3cret user-id=u tenant-id=p");
    let expected = Credential::Name { name: "a".into(), user: InDomain::Id("u".into()) };
    assert!(
        matches!(by_name, Login { method: Method::ApplicationCredential { credential, .. }, scope: None, .. } if credential == expected)
    );
}

#[test]
fn project_keys_count_only_where_no_tenant_key_is_set() {
    assert_eq!(login("user-id=u password=s3cret project-id=p").scope, Some(project("p")));
    let by_name = login("user-id=u password=s3cret project_name=t project_domain_name=D");
    assert_eq!(by_name.scope, Some(Scope::Project(named("t", Domain::Name("D".into())))));
    let both =
        login("user-id=u password=s3cret project-id=p tenant-name=t domain-id=d project-domain-id=other");
    assert_eq!(both.scope, Some(Scope::Project(named("t", Domain::Id("d".into())))));
}

#[test]
fn a_file_from_a_windows_editor_works_and_is_marked_as_not_portable() {
    let (config, report) = load(
        "\u{feff}[global]\r\nAuth_URL = https://keystone/identity/\r\nuser-id=u\r\npassword=s3cret\r\ntenant-id=p",
    );
    assert_eq!(config.unwrap().cloud.identity_url.as_str(), "https://keystone/identity/v3");
    assert_lines(&report.warnings, &[]);
    assert_lines(&report.not_portable, &["byte-order mark", "cloud.conf:2: auth-url: upstream rejects"]);
}

#[test]
fn every_error_is_told_at_once_with_its_line() {
    let text = "[Global]\nauth-url=keystone:5000\nusername=n\npassword=\"s3cret\nregion=EU West\nos-endpoint-type=private\n\
        ca-file=/nonexistent\n[Networking]\nipv6-support-disabled=maybe\nexclude-cidr=10.0.0.1\n[Metadata]\nrequest-timeout=5\n\
        search-order=dns\n[NodeName]\nsource=display\ndomain=a_b\n[NodeLabels]\nmetadata-key=a:b\n";
    let (config, mut report) = load(text);
    assert!(config.is_none());
    report.errors.sort_by_key(|error| error.split(':').nth(1).unwrap().parse::<u32>().unwrap_or(0));
    let expected = [
        "cloud.conf: has no secret",
        "cloud.conf:2: auth-url: is not a URL",
        "cloud.conf:4: a double quote is not closed",
        "cloud.conf:5: region: \"EU West\" cannot be the value of the region label",
        "cloud.conf:6: os-endpoint-type",
        "cloud.conf:7: ca-file: cannot read /nonexistent",
        "cloud.conf:9: ipv6-support-disabled",
        "cloud.conf:10: exclude-cidr",
        "cloud.conf:12: request-timeout: \"5\" is not a duration",
        "cloud.conf:13: search-order",
        "cloud.conf:15: source: \"display\" is not one of uuid, hostname, fqdn",
        "cloud.conf:16: domain",
        "cloud.conf:18: metadata-key",
    ];
    assert_lines(&report.errors, &expected);
}

#[test]
fn an_unknown_key_is_named_with_the_nearest_real_one() {
    let rest = "regoin=r\nipv6-support-disabled=true\ns3cretwrapped==\n[BlockStorage]\nbs-version=v3\n[LoadBalancer]\nuse-octavia=true\n\
        [Global \"second\"]\nregion=other\n[Netwrking]\nx=1\n";
    let (config, report) = load(&format!("{URL}{USER}{rest}"));
    assert_eq!(config.unwrap().cloud.region, None);
    let expected = [
        "cloud.conf:6: unknown key `regoin` is ignored; the nearest is `region`",
        "cloud.conf:7: `ipv6-support-disabled` is ignored here; it belongs in [Networking]",
        "cloud.conf:8: this line sets no known key",
        "cloud.conf:15: unknown section [Netwrking] is ignored; did you mean [Networking]?",
    ];
    assert_lines(&report.warnings, &expected);
}

#[test]
fn only_exactly_true_turns_certificate_checks_off() {
    for (value, insecure, warning) in [
        ("true", true, Some("not checked")),
        ("\"true\"", true, Some("not checked")),
        ("True", false, Some("\"True\" leaves certificate checks on")),
        ("yes", false, Some("\"yes\" leaves")),
        ("'true'", false, Some("leaves")),
        ("false", false, None),
    ] {
        let (config, report) = load(&format!("{URL}{USER}tls-insecure={value}"));
        assert_eq!(config.unwrap().cloud.tls.insecure, insecure, "{value}");
        assert_lines(&report.warnings, warning.as_slice());
    }
}

#[test]
fn lists_append_and_a_bare_key_empties_them() {
    let networking = "[Networking]\ninternal-network-name=old\ninternal-network-name\ninternal-network-name=a,b\nipv6-support-disabled\n\
        public-network-name=\"\"\n[networking]\ninternal-network-name=c\naddress-sort-order=10.0.0.0/8, bad fd00::/8\n[Metadata]\nrequest-timeout=0";
    let (config, report) = load(&format!("{URL}{USER}{networking}"));
    let Config { cloud, nodes: NodeConfig { networking, .. }, .. } = config.unwrap();
    assert_eq!(networking.internal.names, ["a,b", "c"]);
    assert!(networking.public.is_empty() && networking.ipv6_disabled);
    assert_eq!((networking.sort_order.len(), cloud.request_timeout), (2, Duration::from_mins(1)));
    assert_lines(&report.warnings, &["public-network-name: is empty", "\"bad\" is not one CIDR"]);
}

#[test]
fn a_secret_that_may_be_damaged_is_doubted() {
    for (written, doubt) in [
        ("s3cret#1", Some("cloud.conf:5: password was cut")),
        ("'s3cret'", Some("quotes")),
        ("\"s3cret#1\" ; why", None),
    ] {
        let cloud =
            Home::with(&[("cloud.conf", &format!("{URL}user-id=u\ntenant-id=p\npassword={written}"))])
                .cloud(&[]);
        assert_lines(&cloud.login.doubts, doubt.as_slice());
    }
    assert_lines(
        &load(&format!("{URL}user-id=u\npassword=#s3cret")).1.errors,
        &["cloud.conf:4: password was cut"],
    );
}

#[test]
fn a_file_that_is_not_utf8_or_is_huge_is_refused_by_cause() {
    let home = Home::with(&[]);
    let utf16: Vec<u8> = format!("\u{feff}{URL}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    for (bytes, cause) in [(utf16, "save it as UTF-8"), (vec![b'#'; (1 << 20) + 1], "limit of 1 MiB")] {
        std::fs::write(home.0.path().join("cloud.conf"), bytes).unwrap();
        assert_lines(&home.load(&[]).1.errors, &[cause]);
    }
}

const CLOUDS: &str = "\
shared: &shared {region_name: east, interface: internal}
clouds:
  main:
    <<: *shared
    profile: vendor
    verify: false
    regions: [{name: east}]
    auth: {username: yaml, project_id: 0123, user_domain_name: Default, password: stale}
  spare:
    auth: {auth_url: 'https://spare/v3', user_id: spare, password: s3cret, project_id: p}
";

fn home_with_clouds(conf: Option<&str>) -> Home {
    let mut files = vec![
        ("clouds.yaml", CLOUDS),
        (".config/openstack/secure.yaml", "clouds: {main: {auth: {password: s3cret}}}"),
        (
            ".config/openstack/clouds-public.yaml",
            "public-clouds: {vendor: {auth: {auth_url: 'https://vendor/v3'}, region_name: west}}",
        ),
    ];
    files.extend(conf.map(|text| ("cloud.conf", text)));
    Home::with(&files)
}

#[test]
fn clouds_yaml_is_layered_and_fills_what_cloud_conf_leaves_empty() {
    let home = home_with_clouds(Some("[Global]\nuse-clouds=true\nclouds-file=@/clouds.yaml\nusername=conf"));
    let cloud = home.cloud(&[("OS_CLOUD", "main"), ("OS_PASSWORD", "not read")]);
    assert_eq!(password_of(&cloud.login), (named("conf", Domain::Name("Default".into())), "s3cret"));
    assert_eq!(cloud.login.scope, Some(project("0123")));
    assert_eq!(
        (cloud.identity_url.as_str(), cloud.region.as_deref(), cloud.interface),
        ("https://vendor/v3", Some("east"), Interface::Internal)
    );
    assert!(!cloud.tls.insecure && cloud.tls.near_miss.unwrap().contains("clouds.yaml:6: verify"));
    assert_lines(&home.load(&[]).1.errors, &[r#"has the clouds ["main", "spare"]"#]);
}

#[test]
fn naming_a_cloud_takes_the_whole_login_from_its_entry() {
    let home = home_with_clouds(Some(
        "[Global]\nuse-clouds\nclouds-file=@/clouds.yaml\ncloud=spare\nregion=north\nuser-id=conf\npassword=conf",
    ));
    let (config, report) = home.load(&[]);
    let cloud = config.unwrap().cloud;
    assert_eq!(
        (password_of(&cloud.login), cloud.region.as_deref()),
        ((InDomain::Id("spare".into()), "s3cret"), Some("north"))
    );
    assert_lines(&report.warnings, &["the credentials here are ignored"]);
}

#[test]
fn a_broken_clouds_yaml_is_located_and_not_quoted() {
    let home = Home::with(&[(
        ".config/openstack/clouds.yaml",
        "clouds:\n  a:\n    auth:\n      password: *s3cret\n",
    )]);
    assert_lines(&home.load(&[("OS_CLOUD", "a")]).1.errors, &["clouds.yaml:4: is not a valid clouds.yaml"]);
}

#[test]
fn what_horizon_and_templates_write_is_read_or_named() {
    const ENTRY: &str = "# Comment\nclouds:\n  openstack:\n    auth:\n      auth_url: https://k\n      user_id: u\n      project_id: p\n";
    let told = |more: &str| {
        let files = [
            ("cloud.conf", "[Global]\nuse-clouds\nclouds-file=@/c.yaml"),
            ("c.yaml", &format!("{ENTRY}{more}")),
        ];
        let (config, report) = Home::with(&files).load(&[]);
        let doubts = config.map_or_default(|config| config.cloud.login.doubts);
        [report.errors, report.warnings, doubts].concat().join("\n")
    };
    for (more, words) in [
        ("", "Horizon leaves the password out"),
        (
            "      password: s3cret\n    regions:\n    - RegionOne\n    - RegionTwo",
            "regions: chooses no region",
        ),
        (
            "      password: {{ s3cret }}",
            "c.yaml:8: is not a valid clouds.yaml at column 17: the line looks like a template",
        ),
        ("      password: \"${s3cret}\"", "password looks like a template"),
        ("      password: <no value>", "password looks like a template"),
        ("      password:\u{a0}s3cret\n      x: y", "cannot be seen"),
    ] {
        assert!(told(more).contains(words), "{more}: {}", told(more));
    }
    for more in ["\n---\n", "\n    regions: [{name: A}]\n    region_name: A"] {
        assert_eq!(told(&format!("      password: s3cret{more}")), "");
    }
    let (_, report) = load(&format!("{URL}{USER}region='A'\n[Networking]\ninternal-network-name=<no value>"));
    assert_lines(&report.errors, &["It includes the single or curly quotes"]);
    assert_lines(&report.warnings, &["cloud.conf:8: internal-network-name: looks like a template"]);
}

#[test]
fn without_cloud_conf_the_environment_is_read_as_by_openstacks_tools() {
    let home = home_with_clouds(None);
    let entry = home.cloud(&[
        ("OS_CLOUD", "main"),
        ("OS_CLIENT_CONFIG_FILE", "@/clouds.yaml"),
        ("OS_REGION_NAME", "south"),
    ]);
    assert_eq!((password_of(&entry.login).1, entry.region.as_deref()), ("s3cret", Some("south")));

    let openrc = [
        ("OS_AUTH_URL", "https://k/v3"),
        ("OS_USERNAME", "n"),
        ("OS_PASSWORD", "s3cret"),
        ("OS_PROJECT_NAME", "t"),
        ("OS_INTERFACE", "publicURL"),
    ];
    assert_eq!(
        home.cloud(&openrc).login.scope,
        Some(Scope::Project(named("t", Domain::Id("default".into()))))
    );
    let newer = [
        ("OS_AUTH_TYPE", "v3applicationcredential"),
        ("OS_APPLICATION_CREDENTIAL_ID", "a"),
        ("OS_APPLICATION_CREDENTIAL_SECRET", "s3cret"),
    ];
    assert!(matches!(
        home.cloud(&[&openrc[..], &newer].concat()).login.method,
        Method::ApplicationCredential { .. }
    ));
    assert_lines(&home.load(&[]).1.errors, &["neither OS_CLOUD nor OS_AUTH_URL"]);
}

#[test]
fn routes_and_load_balancers_are_read_only_for_a_controller_that_runs() {
    let with = |flags, sections: &str| {
        Home(Home::with(&[("cloud.conf", &format!("{URL}{USER}{sections}"))]).0, flags).load(&[])
    };
    let id = uuid::Uuid::max();
    let (router, wrong) = (
        format!("[Route]\nrouter-id={id}"),
        "[LoadBalancer]\nsubnet-id=private\nmonitor-delay=5\nlb-version=v1\n[Route]\nrouter-id",
    );
    assert!(with("", "[Route]\nrouter-id=").0.unwrap().routes.is_none());
    assert_lines(&with("", &router).1.errors, &["--cluster-cidr: is needed with `router-id`"]);
    assert_lines(&with("--cluster-cidr=10.0.0.0/8,10.1.0.0/16", &router).1.errors, &["one of each family"]);
    assert_eq!(
        with("--cluster-cidr=fd00::/48,10.0.0.1/8", &router).0.unwrap().routes.unwrap().cluster_cidrs[1]
            .to_string(),
        "10.0.0.0/8"
    );
    let (_, report) = with("", wrong);
    assert_lines(&report.errors, &[":11: router-id", ":9: lb-version"]);
    assert_lines(&report.deferred_errors, &[":7: subnet-id", ":8: monitor-delay"]);
    let off = with("--controllers=-service,* --configure-cloud-routes=false", wrong).0.unwrap();
    assert!(off.routes.is_none() && off.load_balancers.is_none());
    assert!(with("", "[LoadBalancer]\nenabled=no").0.unwrap().load_balancers.is_none());

    let classes = format!(
        "[LoadBalancer]\ncreate-monitor\nmonitor-delay=1m\n[LoadBalancerClass \"Edge\"]\nsubnet-id={id}\nlb-method=x"
    );
    let (config, report) = with("", &classes);
    let config = config.unwrap().load_balancers.unwrap();
    assert_eq!(
        (config.creates_monitors, config.monitor.delay, config.classes["Edge"].subnet),
        (Some(true), 60, Some(id))
    );
    assert_lines(&report.warnings, &["`lb-method` is ignored here; it belongs in [LoadBalancer]"]);
}

fn flags(line: &str) -> Result<(Flags, Report), clap::Error> {
    let mut report = Report::default();
    let arguments = ["occm"].into_iter().chain(line.split(' ')).map(Into::into);
    crate::cli::read(arguments, &mut report).map(|(flags, _)| (flags, report))
}

#[test]
fn every_installers_flags_are_accepted() {
    let common = "/bin/openstack-cloud-controller-manager --v=1 --cloud-config=/etc/config/cloud.conf --cloud-provider=openstack";
    for (line, borrows_accounts) in [
        ("--cluster-name=kubernetes --use-service-account-credentials=false --bind-address=127.0.0.1", false),
        (
            "--controllers=cloud-node,cloud-node-lifecycle,route,service --use-service-account-credentials=true --bind-address=0.0.0.0 ",
            true,
        ),
        (
            "--use-service-account-credentials --leader-elect=true --node-status-update-frequency=1h0m0s --master=https://127.0.0.1 \
             --cluster-cidr=100.96.0.0/11 --allocate-node-cidrs=true --cidr-allocator-type=RangeAllocator --configure-cloud-routes=false \
             --allow-untagged-cloud --concurrent-node-syncs=5 --enable-leader-migration=false --controllers=*,-route",
            true,
        ),
        (
            "--use-service-account-credentials=true --configure-cloud-routes=false --secure-port=0 --leader-elect-lease-duration=137s \
             --leader-elect-renew-deadline=107s --leader-elect-retry-period=26s --leader-elect-resource-namespace=openshift-cloud-controller-manager \
             --feature-gates=A=true,B=false --tls-cipher-suites=TLS_AES_128_GCM_SHA256,TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256 --tls-min-version=VersionTLS12",
            true,
        ),
    ] {
        let (flags, report) = flags(&format!("{common} {line}")).unwrap();
        assert_eq!(report, Report::default(), "{line}");
        assert_eq!(flags.kube.use_service_account_credentials, borrows_accounts);
        assert_eq!(flags.cloud_config().unwrap().to_str(), Some("/etc/config/cloud.conf"));
    }
}

#[test]
fn flags_are_spelled_as_in_go() {
    for (line, verbosity) in [("-v=4", 4), ("-v 5", 5), ("--v 6", 6), ("--v=1 --v=2", 2)] {
        assert_eq!(flags(line).unwrap().0.verbosity, verbosity, "{line}");
    }
    let (parsed, _) = flags("--leader_elect=false --cloud_config /a_b --kubeconfig=").unwrap();
    assert_eq!(
        (parsed.election.enabled, parsed.cloud_config().unwrap().to_str(), parsed.kube.kubeconfig()),
        (false, Some("/a_b"), None)
    );
    let controllers =
        flags("--controllers -cloud-node-lifecycle-controller,cloud-node-lifecycle,* --controllers=-route")
            .unwrap()
            .0
            .controllers();
    assert_eq!(controllers, Controllers { node: true, lifecycle: false, service: true, route: false });
    for wrong in [
        "--no-such-flag",
        "stray",
        "--cloud-provider=aws",
        "--node-monitor-period=-5s",
        "--node-monitor-period=0",
        "--leader-elect false",
    ] {
        assert!(flags(wrong).is_err(), "{wrong}");
    }
}

#[test]
fn a_flag_that_is_not_honoured_and_matters_is_reported() {
    let (_, report) = flags(
        "--tls-sni-cert-key=a,b --profiling=false --controllers=nodes --leader-elect-renew-deadline=20s",
    )
    .unwrap();
    assert_lines(&report.warnings, &["--tls-sni-cert-key: has no effect"]);
    assert_lines(&report.errors, &["\"nodes\" is not one of", "--leader-elect-renew-deadline"]);
}
