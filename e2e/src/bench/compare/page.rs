//! The generated part of performance.md.

use std::path::Path;
use std::{fmt, fs};

use anyhow::{Context, Result};

use super::plot::Plot;
use super::results::{FILE, Results};
use super::series::{Series, rounded};

/// Beside the page, for the results and the plots.
pub const FOLDER: &str = "performance";
const BEGIN: &str = "<!-- `scripts/e2e compare` writes everything from here to the closing mark. -->";
const END: &str = "<!-- End of what `scripts/e2e compare` writes. -->";
const METHOD: &str = include_str!("method.md");

pub struct Section {
    pub title: &'static str,
    /// How the names of its rows begin.
    pub rows: &'static str,
    pub text: String,
    pub table: Table,
    pub plots: Vec<Plot>,
}

pub struct Table {
    header: &'static [&'static str],
    lines: Vec<String>,
}

impl Table {
    /// A line with no figure at all is left out.
    pub fn new<L: fmt::Display>(
        header: &'static [&'static str],
        lines: impl IntoIterator<Item = (L, Vec<Series>)>,
    ) -> Self {
        let lines = lines.into_iter().filter(|(_, cells)| cells.iter().any(|cell| !cell.values.is_empty()));
        let line = |(label, cells): (L, Vec<Series>)| {
            cells.iter().fold(format!("| {label} |"), |line, cell| format!("{line} {cell} |"))
        };
        Self { header, lines: lines.map(line).collect() }
    }
}

impl fmt::Display for Table {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let (header, rule) = (self.header.join(" | "), " --- |".repeat(self.header.len()));
        write!(out, "| {header} |\n|{rule}\n{}", self.lines.join("\n"))
    }
}

pub fn write(docs: &Path, results: &Results, sections: &[Section]) -> Result<()> {
    let mut text = format!("{METHOD}\n{}", describe_runs(results));
    for section in sections.iter().filter(|section| !section.table.lines.is_empty()) {
        let Section { title, rows, text: introduction, table, plots } = section;
        text += &format!("\n### {title}\n\n{introduction} The rows are `{rows}`.\n\n{table}\n");
        for plot in plots.iter().filter(|plot| !plot.is_empty()) {
            let file = format!("{FOLDER}/{}.svg", plot.name);
            plot.draw(&docs.join(&file))?;
            text += &format!("\n![{}]({file})\n", plot.title);
        }
    }
    let file = docs.join("performance.md");
    let page = if file.exists() { fs::read_to_string(&file)? } else { "# Performance\n".into() };
    Ok(fs::write(&file, splice(&page, &text).with_context(|| file.display().to_string())?)?)
}

fn describe_runs(results: &Results) -> String {
    let mut text = format!(
        "Every sample is in [{FILE}]({FOLDER}/{FILE}). \"Other load\" is the median CPU use outside the lab, kernel threads included.\n\n\
         | Run | Groups | Repeats | Machine | Other load, cores | Software |\n| --- | --- | --- | --- | --- | --- |\n"
    );
    for run in &results.runs {
        let rows = || results.rows.iter().filter(|(_, repeats)| repeats.run == run.started);
        let mut groups: Vec<_> = rows().filter_map(|(name, _)| name.split("::").next()).collect();
        groups.dedup();
        let repeats = rows().map(|(_, repeats)| repeats.samples.len()).max().unwrap_or(0);
        let samples = rows().flat_map(|(_, repeats)| repeats.samples.iter().flatten());
        let others =
            Series { values: samples.map(|sample| sample.get("other_cores")).collect(), ..Series::default() };
        let others = others.spread().map_or(String::new(), |spread| rounded(spread.median));
        let (groups, started, machine, software) =
            (groups.join(", "), &run.started, &run.machine, &run.software);
        text += &format!("| {started} | {groups} | {repeats} | {machine} | {others} | {software} |\n");
    }
    text
}

/// Puts `text` between the marks, which a page that has none gets at its end.
fn splice(page: &str, text: &str) -> Result<String> {
    let Some((before, rest)) = page.split_once(BEGIN) else {
        return Ok(format!("{page}\n{BEGIN}\n\n{text}\n{END}\n"));
    };
    let (_, after) =
        rest.split_once(END).with_context(|| format!("the closing mark is missing; add the line {END}"))?;
    Ok(format!("{before}{BEGIN}\n\n{text}\n{END}{after}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_marked_part_of_a_page_is_rewritten() {
        let page = splice("before\n", "old\n").unwrap() + "after\n";
        assert_eq!(splice(&page, "new\n").unwrap(), format!("before\n\n{BEGIN}\n\nnew\n\n{END}\nafter\n"));
        assert!(splice(&page.replace(END, ""), "new\n").is_err());
    }
}
