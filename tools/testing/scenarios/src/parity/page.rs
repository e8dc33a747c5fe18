// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The tables of `Documentation/parity.md`.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;

use anyhow::{ensure, Context, Result};
use mlxrs_lab::build;

use super::causes::{self, CAUSES};
use super::results::Results;
use super::subject::Subject;
use super::suite::Suite;

const PAGE: &str = "Documentation/parity.md";

/// What a program does about its part of the page.
#[derive(Clone, Copy, clap::Args)]
pub struct Publishing {
    /// Rewrite this program's part of Documentation/parity.md, if no outcome is missing or objected to.
    #[arg(long)]
    write: bool,
    /// Fail if --write would change the page.
    #[arg(long, conflicts_with = "write")]
    check: bool,
}

impl Publishing {
    /// The page needs every outcome, and not only those of this run.
    pub fn is_wanted(self) -> bool {
        self.write || self.check
    }
}

/// One adapter's results with both drivers and both providers.
pub struct Comparison {
    pub subject: Subject,
    pub c: Results,
    pub ours: Results,
    /// The same two with our own provider.
    pub provider_on_c: Results,
    pub provider_on_ours: Results,
}

impl Comparison {
    /// The table's cell for `test`. Adds the label of its cause to `labels`.
    fn cell(&self, test: &str, labels: &mut BTreeSet<&str>) -> Result<String> {
        let mut describe = |results: &Results| {
            let outcome = results.outcomes.get(test);
            let outcome = outcome
                .with_context(|| format!("{test} has not run on {} in each setup", self.subject))?;
            let cause = causes::find(self.subject, test, outcome).map(|cause| cause.label);
            labels.extend(cause);
            let cause = cause.map(|label| format!(": {label}"));
            anyhow::Ok(outcome.word().to_owned() + &cause.unwrap_or_default())
        };
        let (c, ours) = (describe(&self.c)?, describe(&self.ours)?);
        let (provider, both) = (
            describe(&self.provider_on_c)?,
            describe(&self.provider_on_ours)?,
        );
        let is_explained = both == provider && provider != c || both == ours && provider == c;
        let changes = [
            ("mlxrs", &ours, ours != c),
            ("libmlxrs", &provider, provider != c),
            ("both", &both, !is_explained),
        ];
        let changes = changes.iter().filter(|(.., is_shown)| *is_shown);
        Ok(changes.fold(c.clone(), |cell, (name, outcome, _)| {
            format!("{cell}; **{name}: {outcome}**")
        }))
    }
}

pub fn table(heading: &[String], rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let line = |cells: &[String]| format!("| {} |\n", cells.join(" | "));
    let rows: String = rows.into_iter().map(|row| line(&row)).collect();
    format!("{}{}|\n{rows}", line(heading), "|---".repeat(heading.len()))
}

fn module_of(test: &str) -> &str {
    test.split('.').next().unwrap_or(test)
}

/// Names `tests`, which are some of `all`, module by module.
fn list(tests: &[&str], all: &[String]) -> String {
    let short = |name: &str| name.trim_start_matches("test_").to_owned();
    let modules = tests.chunk_by(|a, b| module_of(a) == module_of(b));
    let entries = modules.map(|tests| {
        let module = module_of(tests[0]);
        let names = match all.iter().filter(|it| module_of(it) == module).count() {
            count if count == tests.len() && count > 1 => format!("all {count}"),
            _ => {
                let names = tests.iter().filter_map(|test| test.rsplit('.').next());
                names.map(short).collect::<Vec<_>>().join(", ")
            }
        };
        format!("**{}**: {names}.", short(module))
    });
    entries.collect::<Vec<_>>().join(" ")
}

/// Puts `text` between the page's marks for `program`. Unless `may_write`, it must be there already.
pub fn publish(program: &str, text: &str, publishing: Publishing) -> Result<()> {
    let file = build::project()?.join(PAGE);
    let page = fs::read_to_string(&file).with_context(|| format!("cannot read {PAGE}"))?;
    let [start, end] = ["from", "up to"].map(|it| format!("<!-- {program} writes {it} here. -->"));
    let lost = || format!("{PAGE} has lost a mark of {program}");
    let (before, rest) = page.split_once(&start).with_context(lost)?;
    let (_, after) = rest.split_once(&end).with_context(lost)?;
    let new = format!("{before}{start}\n\n{text}\n{end}{after}");
    if new != page {
        ensure!(publishing.write, "{PAGE} is out of date: run `make parity`");
        fs::write(&file, new).with_context(|| format!("cannot write {PAGE}"))?;
    }
    println!("{PAGE} has these outcomes");
    Ok(())
}

pub fn tables(suite: &Suite, chips: &[Comparison]) -> Result<String> {
    let heading = |first: &str| -> Vec<_> {
        let names = chips.iter().map(|it| format!("`{}`", it.subject));
        [first.to_owned()].into_iter().chain(names).collect()
    };
    let totals = |driver: &str, results: fn(&Comparison) -> &Results| {
        let cells = chips.iter().map(|chip| results(chip).totals());
        [driver.to_owned()].into_iter().chain(cells).collect()
    };
    let totals = [
        totals("C", |it| &it.c),
        totals("mlxrs", |it| &it.ours),
        totals("C with libmlxrs", |it| &it.provider_on_c),
        totals("mlxrs with libmlxrs", |it| &it.provider_on_ours),
    ];

    let (mut groups, mut labels) = (BTreeMap::<_, Vec<&str>>::new(), BTreeSet::new());
    for test in &suite.tests {
        let cells = chips.iter().map(|chip| chip.cell(test, &mut labels));
        let cells = cells.collect::<Result<Vec<_>>>()?;
        groups.entry(cells).or_default().push(test);
    }
    let groups = groups
        .into_iter()
        .map(|(cells, tests)| [vec![list(&tests, &suite.tests)], cells].concat());
    let causes = CAUSES.iter().filter(|cause| labels.contains(cause.label));
    let causes = causes.map(|cause| vec![cause.label.to_owned(), cause.explanation.to_owned()]);

    Ok(format!(
        "### Totals\n\n{}\n### Each test\n\n{}\n### Causes\n\n{}",
        table(&heading(&format!("rdma-core {}", suite.version)), totals),
        table(&heading("Tests"), groups),
        table(&["Cause", "Explanation"].map(String::from), causes),
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_whole_module_is_counted_and_part_of_one_is_named() {
        let all = [
            "test_a.A.test_x",
            "test_a.A.test_y",
            "test_b.B.test_z",
            "test_b.B.test_w",
        ];
        let listed = list(&all[..3], &all.map(String::from));
        assert_eq!(listed, "**a**: all 2. **b**: z.");
    }
}
