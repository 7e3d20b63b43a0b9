//! The findings, for a terminal.

use super::Findings;
use crate::node::survey::Row;
use crate::node::{Reason, State};

pub fn render(findings: &Findings, in_full: bool) -> String {
    let steps = findings
        .steps
        .iter()
        .map(|step| [if step.ok { "ok" } else { "FAILED" }.into(), step.name.into(), step.detail.clone()]);
    let note = |mark: &str, name: &str, text: &String| [mark.into(), name.into(), text.clone()];
    let warnings = findings.warnings.iter().map(|text| note("warning", "configuration", text));
    let not_portable = findings.not_portable.iter().map(|text| note("note", "going back", text));

    let mut parts: Vec<_> = findings.naming.iter().map(|text| format!("{text}\n")).collect();
    parts.push(table(&steps.chain(warnings).chain(not_portable).collect::<Vec<_>>()));
    if !findings.nodes.is_empty() {
        let header = ["NODE", "SERVER", "WOULD BE", "VERDICT", "PENDING"].map(String::from);
        parts.push(table(&[header].into_iter().chain(findings.nodes.iter().map(cells)).collect::<Vec<_>>()));
    }
    parts.extend(findings.nodes.iter().filter_map(|row| details(row, in_full)));
    if let Some(routes) = &findings.routes {
        parts.extend(block(
            "Routes",
            [
                ("problem", &routes.problems),
                ("pending", &routes.changes),
                ("not ours, and stays", &routes.foreign),
            ],
        ));
    }
    for row in &findings.services {
        let title = format!(
            "Service {}{}",
            row.name,
            row.load_balancer.map_or_default(|id| format!(", load balancer {id}"))
        );
        parts.extend(block(
            &title,
            [
                ("problem", &Vec::from_iter(row.problem.clone())),
                ("pending", &row.changes),
                ("warning", &row.warnings),
            ],
        ));
    }
    parts.join("\n")
}

fn block(title: &str, groups: [(&str, &Vec<String>); 3]) -> Option<String> {
    let lines = groups
        .into_iter()
        .flat_map(|(label, items)| items.iter().map(move |item| format!("{label}: {item}")));
    indented(title, &lines.collect::<Vec<_>>())
}

fn indented(title: &str, lines: &[String]) -> Option<String> {
    (!lines.is_empty()).then(|| format!("{title}\n  {}\n", lines.join("\n  ")))
}

fn cells(row: &Row) -> [String; 5] {
    let pending: Vec<_> = row.changes.iter().map(|change| change.kind).collect();
    [
        row.name.clone(),
        row.server.map_or_default(|id| id.to_string()),
        <&str>::from(row.state).into(),
        row.reason.map_or_default(<&str>::from).into(),
        pending.join(","),
    ]
    .map(|cell| if cell.is_empty() { "-".into() } else { cell })
}

/// Unasked, only what an operator would not want to miss.
fn details(row: &Row, in_full: bool) -> Option<String> {
    let has = |kind| row.changes.iter().any(|change| change.kind == kind);
    let works_already = row.state == State::Initialised && !has("initialise");
    let changes =
        row.changes.iter().filter(|change| in_full || (works_already && change.kind == "addresses"));
    let message = row.message.iter().filter(|_| in_full || row.reason != Some(Reason::Verified)).cloned();
    let warnings = row.warnings.iter().map(|warning| format!("warning: {warning}"));
    let lines: Vec<_> = message
        .chain(warnings)
        .chain(changes.map(|change| format!("{}: {}", change.kind, change.detail)))
        .collect();
    indented(&row.name, &lines)
}

fn table<const N: usize>(rows: &[[String; N]]) -> String {
    let widths: [usize; N] = std::array::from_fn(|column| {
        rows.iter().filter_map(|row| row.get(column)).map(String::len).max().unwrap_or(0)
    });
    let line = |row: &[String; N]| {
        let padded: Vec<_> = row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}")).collect();
        padded.join("  ").trim_end().to_owned() + "\n"
    };
    rows.iter().map(line).collect()
}
