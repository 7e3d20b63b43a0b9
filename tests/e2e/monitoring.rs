//! A real Prometheus, with the shipped scrape configuration, rules and dashboard.

use std::process::Command;

use regex::Regex;
use serde_json::Value;
use testbed::lab::Lab;
use testbed::{Launch, eventually, http_client, repository, run};

const PROMETHEUS: &str = "127.0.0.1:29090";
const JOB: &str = "openstack-cloud-controller-manager";

fn shipped(path: &str) -> String {
    std::fs::read_to_string(repository().join("manifests").join(path)).unwrap()
}

/// `None` while Prometheus is starting.
async fn query(expression: &str) -> Option<Vec<Value>> {
    let request =
        http_client().get(format!("http://{PROMETHEUS}/api/v1/query")).query(&[("query", expression)]);
    let answer: Value = request.send().await.ok()?.json().await.ok()?;
    assert_eq!(answer["status"], "success", "{expression}: {answer}");
    answer["data"]["result"].as_array().cloned()
}

fn expressions(value: &Value) -> Vec<String> {
    match value {
        Value::Object(fields) if fields.contains_key("expr") => vec![fields["expr"].as_str().unwrap().into()],
        Value::Object(fields) => fields.values().flat_map(expressions).collect(),
        Value::Array(items) => items.iter().flat_map(expressions).collect(),
        _ => Vec::new(),
    }
}

/// The controller's pod must be running at `ip`.
pub async fn verify(lab: &Lab, ip: &str) {
    let mut create = lab.cluster.kubectl();
    create.args(["create", "clusterrolebinding", "prometheus", "--clusterrole=system:monitoring"]);
    lab.cluster.apply(&run(create.args([
        "--serviceaccount=kube-system:default",
        "--dry-run=client",
        "-oyaml",
    ])));
    let token = lab.cluster.token_of("default");
    let get =
        |token: &str| http_client().get(format!("https://{ip}:10258/metrics")).bearer_auth(token).send();

    // Outside a pod, it must be told where its token and the API server are.
    let discovery =
        format!("role: pod\n        kubeconfig_file: {}", lab.cluster.file("admin.kubeconfig").display());
    let config =
        shipped("monitoring/prometheus.yaml").replace("/var/run/secrets/kubernetes.io/serviceaccount/", "");
    let config = format!(
        "global: {{scrape_interval: 1s}}\nrule_files: [alerts.yaml]\n{}",
        config.replace("role: pod", &discovery)
    );
    let launch = Launch::bare(run(Command::new("bash").args(["-c", "command -v prometheus"])).trim());
    let launch = launch
        .file("prometheus.yml", config)
        .file("token", &token)
        .file("alerts.yaml", shipped("chart/alerts.yaml"));
    let _prometheus = launch
        .args([
            "--config.file=prometheus.yml",
            "--storage.tsdb.path=data",
            "--web.listen-address",
            PROMETHEUS,
        ])
        .spawn();
    let scraped = async || query(&format!("up{{job={JOB:?}, instance=\"cp-1\"}} == 1")).await?.pop();
    eventually("Prometheus has scraped the pod", scraped).await;

    let rules: Value = serde_saphyr::from_str(&shipped("chart/alerts.yaml")).unwrap();
    let dashboard: Value = serde_json::from_str(&shipped("monitoring/dashboard.json")).unwrap();
    let all = [expressions(&rules), expressions(&dashboard)].concat();
    assert!(all.len() > 20);
    // Anything with an underscore that is neither a function nor inside a selector's braces.
    let (selectors, names) =
        (Regex::new(r"\{[^}]*\}").unwrap(), Regex::new(r"([a-z]+_[a-z_]+)(\(?)").unwrap());
    for expression in all {
        let expression = expression.replace("$job", JOB).replace("$__rate_interval", "1m");
        query(&expression).await.unwrap();
        let bare = selectors.replace_all(&expression, "");
        let metrics: Vec<_> = names.captures_iter(&bare).filter(|found| found[2].is_empty()).collect();
        assert!(!metrics.is_empty(), "{expression}");
        for metric in metrics {
            assert!(!query(&metric[1]).await.unwrap().is_empty(), "{} is not exported", &metric[1]);
        }
    }

    let metrics = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&metrics, get(&token).await.unwrap().error_for_status().unwrap().text().await.unwrap())
        .unwrap();
    run(Command::new("promtool").args(["check", "metrics"]).stdin(metrics.reopen().unwrap()));
    assert_eq!(get("").await.unwrap().status(), 401);
    assert_eq!(get(&lab.cluster.token_of("cloud-controller-manager")).await.unwrap().status(), 403);
}
