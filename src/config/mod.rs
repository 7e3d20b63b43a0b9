//! Flags, cloud.conf, clouds.yaml and the environment, read into checked types.
//!
//! ```text
//! cloud.conf ─> gcfg ─> conf ─┐
//!                             ├─> sources ─> cloud, nodes, routes, load_balancers ─> Config
//! clouds.yaml, OS_* ─> sdk ───┘
//! ```

mod cloud;
mod conf;
mod environment;
pub mod flags;
mod gcfg;
mod inert_flags;
pub mod kubeconfig;
pub mod load_balancers;
pub mod login;
mod nodes;
pub mod placement;
mod proxies;
mod report;
mod routes;
mod sdk;
pub mod settings;
mod sources;
#[cfg(test)]
mod tests;
pub mod tls;

pub use cloud::{CloudConfig, Interface};
pub use conf::{SECTIONS, Section};
pub use environment::Environment;
pub use inert_flags::INERT;
pub use load_balancers::LoadBalancerConfig;
pub use login::Login;
pub use nodes::{Enforce, Networking, Networks, NodeConfig};
pub use proxies::Proxies;
pub use report::{Report, nearest, read_text};
pub use routes::RouteConfig;
pub use tls::Tls;

use conf::Conf;

#[derive(Clone, Debug)]
pub struct Config {
    pub cloud: CloudConfig,
    pub nodes: NodeConfig,
    /// Each of these is absent if its controller is not to run.
    pub routes: Option<RouteConfig>,
    pub load_balancers: Option<LoadBalancerConfig>,
}

impl Config {
    /// Contacts nothing. There is a result only if `report` has no error.
    pub fn load(flags: &flags::Flags, environment: &Environment, report: &mut Report) -> Option<Self> {
        let controllers = flags.controllers();
        let unused = [("LoadBalancer", controllers.service), ("Route", controllers.route)];
        let unused: Vec<_> =
            unused.into_iter().filter(|(_, runs)| !runs).map(|(section, _)| section).collect();
        let (mut conf, global, source) = if let Some(path) = flags.cloud_config() {
            let text = report.read("--cloud-config", path)?;
            let mut conf = Conf::parse(path, &text, &unused, report);
            let global = sources::with_cloud_conf(conf.section("Global"), environment, report);
            (conf, global, path.display().to_string())
        } else {
            let global = sources::without_cloud_conf(environment, report);
            let entry =
                environment.get("OS_CLOUD").map(|cloud| format!("the cloud {cloud:?} of clouds.yaml"));
            (Conf::default(), global, entry.unwrap_or_else(|| "the OS_* settings".to_owned()))
        };
        let metadata = conf.section("Metadata");
        let cloud =
            global.and_then(|global| CloudConfig::read(global, &metadata, &source, environment, report));
        let region = cloud.as_ref().and_then(|cloud| cloud.region.clone());
        let nodes = NodeConfig::read(&mut conf, region, environment, report);
        let routes = RouteConfig::read(&conf.section("Route"), flags, report);
        let load_balancers =
            LoadBalancerConfig::read(&mut conf, &flags.cluster_name, report).filter(|_| controllers.service);
        cloud.filter(|_| report.errors.is_empty()).map(|cloud| Self { cloud, nodes, routes, load_balancers })
    }
}
