//! Which of cloud.conf, clouds.yaml and the environment supplies each `[Global]` key.

use super::sdk::{self, SECRETS};
use super::settings::{Setting, Settings, boolean};
use super::{Environment, Report};

/// Keys that say where the cloud is and how to reach it, as opposed to who logs in.
const CONNECTION: &[&str] = &[
    "auth-url",
    "region",
    "regions",
    "os-endpoint-type",
    "ca-file",
    "cert-file",
    "key-file",
    "verify",
    "insecure",
];

/// Keys that upstream never takes from clouds.yaml.
const CONF_ONLY: &[&str] = &["trust-id", "trustee-id", "trustee-password", "tls-insecure", "CAFileContents"];

/// Completes the `[Global]` section of a cloud.conf the way upstream does.
pub fn with_cloud_conf(
    mut global: Settings,
    environment: &Environment,
    report: &mut Report,
) -> Option<Settings> {
    let use_clouds = global.parse("use-clouds", report, boolean) == Some(true);
    let named_cloud = global.get("cloud").cloned();
    let file = global.get("clouds-file").cloned();
    if let (Some(file), false) = (&file, use_clouds) {
        report.warn(&file.origin, "is ignored without `use-clouds = true`");
    }
    if use_clouds || named_cloud.is_some() {
        let file = file.filter(|_| use_clouds);
        let entry = sdk::from_clouds_yaml(file.as_ref(), named_cloud.as_ref(), environment, report)?;
        let is_login =
            |key: &str| !CONNECTION.contains(&key) && !CONF_ONLY.contains(&key) && key != "auth-type";
        if use_clouds {
            global.fill_from(&entry, |key| CONNECTION.contains(&key) || is_login(key));
        }
        // Naming a cloud makes its entry the whole login, whatever cloud.conf says.
        if let Some(cloud) =
            named_cloud.filter(|_| entry.has_any(SECRETS) && global.get("trust-id").is_none())
        {
            let own_secret = |key: &&str| {
                global
                    .get(key)
                    .is_some_and(|own| entry.get(key).is_none_or(|other| other.origin != own.origin))
            };
            if SECRETS.iter().any(own_secret) {
                report
                    .warn(cloud.origin, "takes the login from clouds.yaml; the credentials here are ignored");
            }
            let mut merged = Settings::default();
            merged.fill_from(&global, |key| !is_login(key));
            merged.fill_from(&entry, |key| is_login(key) || key == "auth-url");
            global = merged;
        }
    }
    adopt_project_keys(&mut global, report);
    Some(global)
}

/// Upstream ignores `project-*` keys, so they count only where that changes no working file.
fn adopt_project_keys(global: &mut Settings, report: &mut Report) {
    const PROJECT: [(&str, &str); 2] = [("project-id", "tenant-id"), ("project-name", "tenant-name")];
    const DOMAIN: [(&str, &str); 2] =
        [("project-domain-id", "tenant-domain-id"), ("project-domain-name", "tenant-domain-name")];
    let has_project = global.has_any(&["tenant-id", "tenant-name"]);
    let has_domain = global.has_any(&["tenant-domain-id", "tenant-domain-name"])
        || (has_project && global.has_any(&["domain-id", "domain-name", "default-domain"]));
    for (aliases, overruled) in [(PROJECT, has_project), (DOMAIN, has_domain)] {
        for (alias, key) in aliases {
            let Some(setting) = global.get(alias).cloned() else { continue };
            if overruled {
                report.warn(&setting.origin, "is ignored, because a `tenant-*` key is set");
            } else {
                report.not_portable(&setting.origin, format!("upstream ignores it; write `{key}`"));
                global.push(key, setting);
            }
        }
    }
}

/// The settings of a process that has no cloud.conf, found as OpenStack's own tools find them.
pub fn without_cloud_conf(environment: &Environment, report: &mut Report) -> Option<Settings> {
    report.not_portable("--cloud-config", "upstream requires it, and reads no OS_* login");
    let variables = sdk::from_variables(environment);
    let mut settings = Settings::default();
    if environment.get("OS_CLOUD").is_some() {
        settings.fill_from(&variables, |key| matches!(key, "region" | "os-endpoint-type"));
        settings.fill_from(&sdk::from_clouds_yaml(None, None, environment, report)?, |_| true);
    } else if variables.get("auth-url").is_none() {
        let problem = "is not given, and neither OS_CLOUD nor OS_AUTH_URL is set";
        return report.accept("--cloud-config", Err(problem));
    }
    settings.fill_from(&variables, |_| true);
    if settings.get("default-domain").is_none() {
        let origin = "the default domain".into();
        settings.push("default-domain", Setting { text: "default".into(), origin, cut: false });
    }
    keep_only_the_chosen_login(&mut settings, report);
    Some(settings)
}

/// A shell often keeps the variables of an earlier openrc file; `auth_type` says which count.
fn keep_only_the_chosen_login(settings: &mut Settings, report: &mut Report) {
    const CREDENTIAL: [&str; 3] =
        ["application-credential-id", "application-credential-name", "application-credential-secret"];
    let Some(auth_type) = settings.get("auth-type").cloned() else { return };
    let unused: &[&[&str]] = match auth_type.text.trim_start_matches("v3") {
        "password" => &[&CREDENTIAL, &["token"]],
        "token" => &[&CREDENTIAL, &["password"]],
        "applicationcredential" => &[&["password", "token", "trust-id"]],
        _ => {
            let supported = "password, v3applicationcredential or token";
            return report
                .error(auth_type.origin, format!("{:?} is not supported; use {supported}", auth_type.text));
        }
    };
    unused.concat().into_iter().for_each(|key| settings.clear(key));
}
