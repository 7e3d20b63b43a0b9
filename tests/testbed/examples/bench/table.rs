//! The results, as a table and as a chart.

use std::fmt::Write;

use indexmap::{IndexMap, IndexSet};

use crate::bed::Figures;

/// Each is the start of a scenario's title, and a figure.
const CHARTED: [(&str, &str); 7] = [
    ("1,000 Nodes join", "time, s"),
    ("1,000 Nodes join", "cloud work, s"),
    ("One Node", "median, ms"),
    ("1,000 settled", "cloud requests"),
    ("Restart", "peak memory, MiB"),
    ("Pod routes", "one Node, median, s"),
    ("20 Services", "time, s"),
];

#[derive(Default)]
pub struct Table {
    columns: IndexSet<&'static str>,
    /// By scenario, figure and column.
    cells: IndexMap<&'static str, IndexMap<&'static str, IndexMap<&'static str, f64>>>,
}

fn number(value: f64) -> String {
    let decimals = if value >= 100.0 || value.fract() == 0.0 {
        0
    } else if value >= 10.0 {
        1
    } else {
        2
    };
    format!("{value:.decimals$}")
}

impl Table {
    pub fn add(&mut self, scenario: &'static str, column: &'static str, figures: Figures) {
        eprintln!("{scenario}: {column}: {figures:.2?}");
        self.columns.insert(column);
        for (figure, value) in figures {
            self.cells.entry(scenario).or_default().entry(figure).or_default().insert(column, value);
        }
    }

    pub fn markdown(&self) -> String {
        let line = |first: &str, second: &str, cell: &dyn Fn(&str) -> String| {
            let cells: Vec<_> = self.columns.iter().map(|column| cell(column)).collect();
            format!("| {first} | {second} | {} |\n", cells.join(" | "))
        };
        let mut text = line("Scenario", "Figure", &str::to_owned) + &line("---", "---", &|_| "---:".into());
        for (scenario, figures) in &self.cells {
            for (row, (figure, values)) in figures.iter().enumerate() {
                let cell = |column: &str| values.get(column).copied().map(number).unwrap_or_default();
                text += &line(if row == 0 { scenario } else { "" }, figure, &cell);
            }
        }
        text
    }

    /// Bars, with each group on its own scale.
    pub fn chart(&self) -> String {
        let (mut body, mut y) = (String::new(), 0);
        for (start, figure) in CHARTED {
            let Some((scenario, figures)) = self.cells.iter().find(|(title, _)| title.starts_with(start))
            else {
                continue;
            };
            y += 28;
            writeln!(body, r#"<text x="12" y="{y}" font-weight="bold">{scenario}: {figure}</text>"#).unwrap();
            let longest = figures[figure].values().copied().fold(0.0, f64::max);
            for (column, &value) in &figures[figure] {
                y += 20;
                let (width, colour) =
                    (460.0 * value / longest, if *column == "Ours" { "#0b6bcb" } else { "#9aa4ae" });
                writeln!(
                    body,
                    r#"<text x="12" y="{y}">{column}</text><text x="{:.0}" y="{y}">{}</text>"#,
                    116.0 + width,
                    number(value)
                )
                .unwrap();
                writeln!(
                    body,
                    r#"<rect x="110" y="{}" width="{width:.1}" height="14" fill="{colour}"/>"#,
                    y - 12
                )
                .unwrap();
            }
        }
        let frame = format!(r#"width="640" height="{}""#, y + 14);
        format!(
            "<svg xmlns=\"http://www.w3.org/2000/svg\" {frame} font-family=\"sans-serif\" font-size=\"13\">\n<rect {frame} fill=\"white\"/>\n{body}</svg>\n"
        )
    }
}
