//! Upstream's flags that change nothing here. They are accepted so that its manifests work.

use clap::{Arg, ArgAction, ArgMatches};

use super::Report;
use super::settings::boolean;

pub struct Inert {
    /// Flags that take a value.
    pub options: &'static [&'static str],
    /// Flags that come bare, or as `=true` or `=false`.
    pub switches: &'static [&'static str],
    pub reason: &'static str,
    /// Whether an operator who sets one would want to be told.
    pub warn: bool,
}

pub const INERT: &[Inert] = &[
    Inert {
        options: &[
            "concurrent-node-syncs",
            "concurrent-node-status-updates",
            "concurrent-service-syncs",
            "controller-start-interval",
            "kube-api-content-type",
            "min-resync-period",
            "node-sync-period",
        ],
        switches: &[],
        reason: "Nodes and Services are always handled side by side, as they change",
        warn: false,
    },
    Inert {
        options: &["cidr-allocator-type", "external-cloud-volume-plugin", "feature-gates"],
        switches: &["allocate-node-cidrs", "allow-untagged-cloud"],
        reason: "nothing here depends on it",
        warn: false,
    },
    Inert {
        options: &[
            "vmodule",
            "log-flush-frequency",
            "log-text-info-buffer-size",
            "log-json-info-buffer-size",
        ],
        switches: &["log-text-split-stream", "log-json-split-stream"],
        reason: "the log is one unbuffered stream",
        warn: false,
    },
    Inert {
        options: &["http2-max-streams-per-connection"],
        switches: &["disable-http2-serving", "permit-address-sharing", "profiling", "contention-profiling"],
        reason: "neither HTTP/2 nor profiles are served, and the port can be reused at once",
        warn: false,
    },
    Inert {
        options: &[],
        switches: &["permit-port-sharing"],
        reason: "the port is never shared",
        warn: true,
    },
    Inert {
        options: &["leader-migration-config"],
        switches: &["enable-leader-migration"],
        reason: "there is no leader migration; stop the in-tree provider first",
        warn: true,
    },
    Inert {
        options: &[
            "webhooks",
            "webhook-bind-address",
            "webhook-cert-dir",
            "webhook-secure-port",
            "webhook-tls-cert-file",
            "webhook-tls-private-key-file",
        ],
        switches: &[],
        reason: "no webhook is served",
        warn: true,
    },
    Inert {
        options: &["tls-sni-cert-key"],
        switches: &[],
        reason: "one certificate is served for every name",
        warn: true,
    },
    Inert {
        options: &[
            "requestheader-allowed-names",
            "requestheader-client-ca-file",
            "requestheader-extra-headers-prefix",
            "requestheader-group-headers",
            "requestheader-uid-headers",
            "requestheader-username-headers",
        ],
        switches: &[],
        reason: "no front proxy is trusted to name a user",
        warn: true,
    },
    Inert {
        options: &[],
        switches: &["authentication-tolerate-lookup-failure"],
        reason: "while the lookup fails, client certificates are refused and tokens work",
        warn: false,
    },
];

pub fn as_switch(arg: Arg) -> Arg {
    arg.num_args(0..=1).require_equals(true).default_missing_value("true").value_name("BOOL")
}

pub fn all() -> impl Iterator<Item = Arg> {
    let hidden = |name: &&'static str| Arg::new(name).long(name).hide(true).action(ArgAction::Set);
    INERT.iter().flat_map(move |group| {
        let options = group.options.iter().map(move |name| hidden(name).allow_negative_numbers(true));
        options.chain(group.switches.iter().map(move |name| as_switch(hidden(name)).value_parser(boolean)))
    })
}

pub fn warn_about(matches: &ArgMatches, report: &mut Report) {
    for group in INERT.iter().filter(|group| group.warn) {
        let options = group.options.iter().filter(|name| matches.contains_id(name));
        let switches = group.switches.iter().filter(|name| matches.get_one::<bool>(name) == Some(&true));
        for name in options.chain(switches) {
            report.warn(format!("--{name}"), format!("has no effect: {}", group.reason));
        }
    }
}
