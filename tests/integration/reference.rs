//! Holds the documents to the code. `UPDATE_DOCS=1` rewrites the generated tables.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use openstack_cloud_controller_manager::config::{INERT, SECTIONS, Section};
use openstack_cloud_controller_manager::{cli, node, service};
use regex::Regex;
use strum::IntoEnumIterator;
use testbed::repository;

use crate::Bed;

pub fn read(path: impl AsRef<Path>) -> String {
    std::fs::read_to_string(repository().join(path)).unwrap()
}

pub fn files(directory: &Path) -> Vec<PathBuf> {
    let paths = std::fs::read_dir(repository().join(directory)).unwrap().map(|entry| entry.unwrap().path());
    paths.flat_map(|path| if path.is_dir() { files(&path) } else { vec![path] }).collect()
}

pub fn found(pattern: &str, text: &str) -> BTreeSet<String> {
    Regex::new(pattern).unwrap().captures_iter(text).map(|found| found[1].to_owned()).collect()
}

/// What is set as code in one column of the table under a heading.
fn listed(page: &str, heading: &str, column: usize) -> BTreeSet<String> {
    let section = page.split("\n## ").find(|section| section.starts_with(heading)).unwrap();
    section
        .lines()
        .filter_map(|line| line.split('|').nth(column))
        .flat_map(|cell| found("`(.+?)`", cell))
        .collect()
}

fn table(header: &str, rows: impl IntoIterator<Item = [String; 3]>) -> String {
    let rows = rows.into_iter().map(|cells| format!("| {} |\n", cells.join(" | ")));
    [format!("| {header} |\n| --- | --- | --- |\n")].into_iter().chain(rows).collect()
}

fn flags(command: &clap::Command) -> String {
    let row = |arg: &clap::Arg| {
        let defaults = arg.get_default_values().iter().map(|value| format!("`{}`", value.display()));
        let help = arg.get_help()?.to_string().replace("OS_*", "`OS_*`");
        Some([format!("`--{}`", arg.get_long()?), defaults.collect::<Vec<_>>().concat(), help])
    };
    table("Flag | Default | Meaning", command.get_arguments().filter_map(row))
}

fn inert() -> String {
    let rows = INERT.iter().map(|group| {
        let names: Vec<_> =
            group.options.iter().chain(group.switches).map(|name| format!("`--{name}`")).collect();
        [names.join(", "), group.reason.into(), if group.warn { "yes" } else { "no" }.into()]
    });
    table("Flags | Why | Warns", rows)
}

async fn metrics() -> String {
    let bed = Bed::new().await;
    let controller = bed.launch().spawn();
    bed.join("db").await;
    controller.ready().await;
    let text = controller.get("/metrics").await.1;
    let help: BTreeMap<_, _> =
        text.lines().filter_map(|line| line.strip_prefix("# HELP ")?.split_once(' ')).collect();
    let rows = help.into_iter().map(|(name, help)| {
        let sample =
            found(&format!(r"(?m)^{name}(?:_count)?\{{(.*)\}}"), &text).pop_first().unwrap_or_default();
        [format!("`{name}`"), Vec::from_iter(found(r"(\w+)=", &sample)).join(", "), help.into()]
    });
    table("Metric | Labels | Meaning", rows)
}

#[tokio::test]
async fn the_reference_lists_what_the_code_has() {
    let (written, command) = (read("docs/reference.md"), cli::definition());
    let of = |name| flags(command.find_subcommand(name).unwrap());
    let mut page = written.clone();
    for (name, table) in [
        ("flags", flags(&command)),
        ("check", of("check")),
        ("node-name", of("node-name")),
        ("inert", inert()),
        ("metrics", metrics().await),
    ] {
        let start = page.find(&format!("<!-- {name} -->")).unwrap();
        let end = start + page[start..].find("<!-- end -->").unwrap();
        page.replace_range(start..end, &format!("<!-- {name} -->\n\n{table}\n"));
    }
    if std::env::var_os("UPDATE_DOCS").is_some() {
        std::fs::write(repository().join("docs/reference.md"), &page).unwrap();
    } else {
        assert!(page == written, "docs/reference.md is stale: run `UPDATE_DOCS=1 hack/test reference`");
    }

    let (keys, balancers) =
        (SECTIONS.iter().flat_map(Section::keys).map(ToString::to_string), read("docs/load-balancers.md"));
    assert_eq!(&listed(&page, "cloud.conf", 2) | &listed(&balancers, "Annotations", 2), keys.collect());
    assert_eq!(listed(&balancers, "Annotations", 1), service::annotations().map(Into::into).collect());
    assert_eq!(listed(&page, "Labels", 1), found("\"(.+?)\"", &read("src/node/keys.rs")));
    let source: String = files("src".as_ref()).into_iter().map(read).collect();
    assert_eq!(listed(&page, "Events", 1), found(r#"Notice::(?:normal|warning)\(\s*"(\w+)""#, &source));
    let reasons = node::Reason::iter().map(|reason| <&str>::from(reason).to_owned());
    assert_eq!(listed(&read("docs/troubleshooting.md"), "By reason", 1), reasons.collect());
}

#[test]
fn every_link_leads_somewhere_and_the_chart_has_our_version() {
    let pages =
        files("docs".as_ref()).into_iter().filter(|path| path.extension().is_some_and(|it| it == "md"));
    for page in
        pages.chain(["README.md", "CHANGELOG.md", "CONTRIBUTING.md"].map(|name| repository().join(name)))
    {
        for link in found(r"\]\(([^):]+)\)", &read(&page)) {
            let (file, anchor) = link.split_once('#').unwrap_or((&link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            let slug = |title: &String| title.to_lowercase().replace([',', '.', '`'], "").replace(' ', "-");
            let has_the_anchor =
                || found("(?m)^#+ (.+)", &read(&target)).iter().any(|title| slug(title) == anchor);
            assert!(target.exists() && (anchor.is_empty() || has_the_anchor()), "{}: {link}", page.display());
        }
    }
    assert!(read("manifests/chart/Chart.yaml").contains(concat!(
        "appVersion: ",
        env!("CARGO_PKG_VERSION"),
        "\n"
    )));
}
