//! `check`: what the controller would find and do, with nothing written.

mod text;

use std::fmt::Display;
use std::sync::Arc;

use clap::Args;
use futures::future::try_join;
use serde::Serialize;

use crate::config::flags::{Flags, Format};
use crate::config::kubeconfig::Source;
use crate::config::{Config, Enforce, Environment, Report};
use crate::inventory::Inventory;
use crate::metrics::Registry;
use crate::node::survey::{Row, Survey};
use crate::node::{Machine, Reason, Rules};
use crate::openstack::{Cloud, Metrics, Service};
use crate::runtime::api;
use crate::runtime::connection::{self, Connection};
use crate::runtime::permissions::{self, Account};
use crate::{app, route, service};

#[derive(Debug, Args)]
#[command(next_help_heading = "Check")]
pub struct Options {
    /// Only this Node, with each change in full, and no routes or Services
    node: Option<String>,
    /// Format of the findings
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    output: Format,
    /// Check this account's permissions, in place of the caller's
    #[arg(long, value_name = "NAMESPACE/NAME")]
    service_account: Option<Account>,
}

#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Findings {
    pub ok: bool,
    /// What enforcing names means for this cluster, if anything.
    naming: Option<String>,
    steps: Vec<Step>,
    warnings: Vec<String>,
    not_portable: Vec<String>,
    nodes: Vec<Row>,
    /// Absent where no router is managed.
    routes: Option<route::survey::Survey>,
    services: Vec<service::survey::Row>,
}

#[derive(Debug, Serialize)]
struct Step {
    name: &'static str,
    ok: bool,
    detail: String,
}

/// Goes on after a failure as far as the later steps can do without it.
pub async fn run(
    flags: &Flags,
    options: &Options,
    environment: &Environment,
    mut report: Report,
) -> Findings {
    let mut findings = Findings::default();
    let config = Config::load(flags, environment, &mut report);
    for error in report.errors.iter().chain(&report.deferred_errors) {
        findings.fail("configuration", error);
    }
    (findings.warnings, findings.not_portable) = (report.warnings, report.not_portable);
    let opened = match &config {
        Some(config) => findings.cloud(flags, config).await,
        None => None,
    };
    let serves =
        config.as_ref().map_or(flags.controllers().service, |config| config.load_balancers.is_some());
    let client = findings.cluster(flags, serves, options, environment).await;
    if let (Some(config), Some((cloud, inventory)), Some(client)) = (config, opened, client) {
        let rules = Rules { config: config.nodes.clone(), controllers: flags.controllers() };
        let machines = findings.nodes(client.clone(), rules, inventory, options.node.as_deref()).await;
        if let Some(machines) = machines.filter(|_| options.node.is_none()) {
            findings.routes(client.clone(), &cloud, &config, &machines).await;
            findings.services(client, &cloud, &config, &machines).await;
        }
    }
    findings.ok = findings.steps.iter().all(|step| step.ok);
    findings
}

impl Findings {
    pub fn render(&self, options: &Options) -> String {
        match options.output {
            Format::Text => text::render(self, options.node.is_some()),
            Format::Json => format!("{:#}\n", serde_json::json!(self)),
        }
    }

    fn pass(&mut self, name: &'static str, detail: impl Display) {
        self.steps.push(Step { name, ok: true, detail: detail.to_string() });
    }

    fn fail(&mut self, name: &'static str, detail: impl Display) {
        self.steps.push(Step { name, ok: false, detail: detail.to_string() });
    }

    fn accept<T>(&mut self, name: &'static str, result: Result<T, impl Display>) -> Option<T> {
        result.map_err(|error| self.fail(name, error)).ok()
    }

    async fn cloud(&mut self, flags: &Flags, config: &Config) -> Option<(Cloud, Arc<Inventory>)> {
        let metrics = self.accept("configuration", Metrics::register(&Registry::default()))?;
        let (cloud, inventory) = self.accept("configuration", app::open_inventory(flags, config, metrics))?;
        self.pass("configuration", format!("Nodes are named by {}", config.nodes.names.source.name()));
        self.accept("login", cloud.log_in().await)?;
        self.pass("login", &config.cloud.identity_url);
        let scope = self.accept("catalog", cloud.connect().await)?;
        let place = scope.map(|scope| format!("project {:?} in region {:?}", scope.project, scope.region));
        self.pass("catalog", place.as_deref().unwrap_or("the login is for no project"));
        let nova = self.accept("Nova", cloud.microversion().await);
        nova.inspect(|version| self.pass("Nova", format!("microversion {version}")));
        let has_ports = self.accept("Neutron", cloud.shows_any_port().await)?;
        self.pass("Neutron", if has_ports { "it lists ports" } else { "it lists no port for this project" });
        let unknown = self.accept("Neutron", app::references::unknown(&cloud, config).await)?;
        self.warnings.extend(unknown);
        if let Some(balancers) = &config.load_balancers {
            self.octavia(&cloud, &balancers.provider).await;
        }
        nova.map(|_| (cloud, inventory))
    }

    async fn octavia(&mut self, cloud: &Cloud, provider: &str) {
        if matches!(cloud.offers(Service::Octavia).await, Ok(false)) {
            return self.pass("Octavia", "not in the catalog, so no Service can get a load balancer");
        }
        match cloud.octavia_version().await {
            Ok(minor) => {
                self.pass("Octavia", format!("API 2.{minor}"));
                // A policy can hide the list.
                if let Ok(offered) = cloud.octavia_providers().await
                    && offered.iter().all(|name| name != provider)
                {
                    self.warnings
                        .push(format!("lb-provider: Octavia has no {provider:?}; set one of {offered:?}"));
                }
            }
            Err(error) => self.fail("Octavia", error),
        }
    }

    async fn cluster(
        &mut self,
        flags: &Flags,
        serves: bool,
        options: &Options,
        environment: &Environment,
    ) -> Option<kube::Client> {
        let (mut source, mut report) = (Source::main(&flags.kube, environment), Report::default());
        source.path = source.path.or_else(|| environment.kubectl_config());
        let hint = if source.path.is_none() { "; nor is there a KUBECONFIG or a ~/.kube/config" } else { "" };
        let config = source.read(&mut report).ok_or_else(|| report.errors.join("; ") + hint);
        let config = self.accept("API server", config)?;
        let metrics = self.accept("API server", connection::Metrics::register(&Registry::default()))?;
        let address = connection::address(&config);
        let client = self.accept("API server", Connection::fixed(config, metrics).client())?;
        let account = options.service_account.as_ref();
        let who = account.map_or_else(|| "the caller".into(), ToString::to_string);
        let missing = async |needed| {
            let missing = permissions::missing(&client, account, needed).await?;
            Ok::<_, api::Error>(missing.iter().map(ToString::to_string).collect::<Vec<_>>().join(", "))
        };
        let reviewed =
            try_join(missing(permissions::needed(flags, serves)), missing(permissions::for_metrics(flags)))
                .await;
        let (essential, for_metrics) =
            self.accept("API server", reviewed.map_err(|error| format!("{address}: {error}")))?;
        self.pass("API server", address);
        if permissions::is_unknown(&client, account).await {
            self.fail("RBAC", format!("there is no ServiceAccount {who}"));
        } else if essential.is_empty() {
            self.pass("RBAC", format!("{who} may do all that the controller needs"));
        } else {
            self.fail("RBAC", format!("{who} may not {essential}; add that to its roles"));
        }
        if !for_metrics.is_empty() {
            self.warnings.push(format!(
                "{who} may not {for_metrics}, so /metrics would answer 503; bind it to system:auth-delegator"
            ));
        }
        Some(client)
    }

    async fn nodes(
        &mut self,
        client: kube::Client,
        rules: Rules,
        inventory: Arc<Inventory>,
        only: Option<&str>,
    ) -> Option<Vec<Machine>> {
        let enforce = rules.config.enforce;
        let survey = self.accept("Nodes", Survey::read(client, rules).await)?;
        for error in &survey.decode_errors {
            self.fail("Nodes", error);
        }
        let answering = tokio::spawn(inventory.clone().run());
        let machines;
        (self.nodes, machines) = survey.rows(&inventory, only).await;
        answering.abort();
        let total = self.nodes.len();
        match (only, self.nodes.iter().filter(|row| row.problem).count()) {
            (Some(name), _) if total == 0 => self.fail("Nodes", format!("there is no Node {name:?}")),
            (_, 0) => self.pass("Nodes", format!("{total} checked")),
            (_, problems) => self.fail("Nodes", format!("{problems} of {total} with a problem")),
        }
        let misnamed = self.nodes.iter().filter(|row| row.reason == Some(Reason::NameConflict)).count();
        let outcome = match enforce {
            Enforce::Hold => {
                "Those that work go on working, but NEW Nodes named this way will be held. Name them as the \
                 cloud does, or set `enforce = warn` under [NodeName]."
            }
            Enforce::Warn => "With `enforce = warn` this is only reported.",
        };
        self.naming = (misnamed > 0)
            .then(|| format!("Not named as the cloud names them: {misnamed} of {total} Nodes. {outcome}"));
        Some(machines)
    }

    async fn routes(
        &mut self,
        client: kube::Client,
        cloud: &Cloud,
        config: &Config,
        machines: &[Machine],
    ) -> Option<()> {
        let Some(config) = &config.routes else {
            self.pass("routes", "not managed: that needs [Route] router-id, and the route controller");
            return None;
        };
        let survey = self.accept("routes", route::survey::survey(client, cloud, config, machines).await)?;
        match survey.problems.len() {
            0 => self.pass("routes", format!("changes pending: {}", survey.changes.len())),
            problems => self.fail("routes", format!("pod CIDRs with a problem: {problems}")),
        }
        self.routes = Some(survey);
        Some(())
    }

    async fn services(
        &mut self,
        client: kube::Client,
        cloud: &Cloud,
        config: &Config,
        machines: &[Machine],
    ) -> Option<()> {
        self.services = self.accept(
            "Services",
            service::survey::survey(client, cloud, config.load_balancers.as_ref()?, machines).await,
        )?;
        self.not_portable.extend(self.services.iter().flat_map(|row| row.not_portable.clone()));
        match (self.services.iter().filter(|row| row.problem.is_some()).count(), self.services.len()) {
            (0, total) => self.pass("Services", format!("{total} of type LoadBalancer checked")),
            (problems, total) => self.fail("Services", format!("{problems} of {total} with a problem")),
        }
        Some(())
    }
}
