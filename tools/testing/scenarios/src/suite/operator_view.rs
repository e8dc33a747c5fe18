// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What an operator's scripts read under the C drivers and under mlxrs. `parity.md` has the reason for
//! each difference.

use std::collections::BTreeSet;
use std::fs;

use anyhow::{ensure, Context, Result};
use mlxrs_lab::build;
use regex_lite::Regex;

use super::victim::{rejoin, without_opensm};
use super::Scenario;
use crate::fabric::Fabric;
use crate::setup::{Setup, DUAL_SECOND_PORT};

const HEADING: &str = "## What operators see";

pub fn scenarios() -> Vec<Scenario> {
    let scenario = |name| {
        let scenario = Scenario::new(name, compare).local().ours().slow();
        scenario.disruptive().when(Setup::is_stock)
    };
    vec![
        scenario("operator_view"),
        scenario("roce_operator_view").when(|setup| setup.has_option(DUAL_SECOND_PORT)),
    ]
}

/// The patterns in the rows of `page` that name `subject`.
fn explained(page: &str, subject: &str) -> Result<Vec<Regex>> {
    let (_, section) = page.split_once(HEADING).context("the section is missing")?;
    let section = section.split("\n## ").next().unwrap_or_default();
    let mut patterns = Vec::new();
    for row in section.lines().filter_map(|line| line.strip_prefix("| ")) {
        let [subjects, lines, _reason] = row.splitn(3, " | ").collect::<Vec<_>>()[..] else {
            anyhow::bail!("a row has three cells: {row}");
        };
        if subjects == "all" || subjects.split(", ").any(|it| it == subject) {
            for pattern in lines.split('`').skip(1).step_by(2) {
                patterns.push(Regex::new(&pattern.replace(r"\|", "|"))?);
            }
        }
    }
    Ok(patterns)
}

/// Lists the differences that no pattern matches, and the patterns that match none.
fn complaints(views: &[String; 2], patterns: &[Regex]) -> Vec<String> {
    let [c, ours] = views.each_ref().map(|it| BTreeSet::from_iter(it.lines()));
    let differences = Vec::from_iter(c.symmetric_difference(&ours));
    let unexplained = differences
        .iter()
        .filter(|line| !patterns.iter().any(|it| it.is_match(line)));
    let unexplained = unexplained.map(|&line| match c.contains(line) {
        true => format!("C:     {line}"),
        false => format!("mlxrs: {line}"),
    });
    let unused = patterns
        .iter()
        .filter(|it| !differences.iter().any(|line| it.is_match(line)));
    unexplained
        .chain(unused.map(|it| format!("no longer differs: {it}")))
        .collect()
}

fn load(fabric: &Fabric, variables: &str) -> Result<()> {
    let guest = fabric.guest(1);
    guest.run("lab-up unload none")?;
    without_opensm(fabric, || guest.run(&format!("{variables} lab-up driver")))?;
    rejoin(fabric)
}

fn compare(fabric: &Fabric) -> Result<()> {
    let guest = fabric.guest(1);
    let view = |variables| {
        load(fabric, variables)?;
        guest.run(&format!("operator-view {}", guest.pci_address()?))
    };
    let views = [
        view("LAB_DRIVER=c")?,
        view("LAB_MODULE_PARAMS=in_tree_names=1")?,
    ];
    load(fabric, "")?;
    for (name, view) in ["c", "mlxrs"].into_iter().zip(&views) {
        fs::write(fabric.log_dir().join(format!("view.{name}.txt")), view)?;
    }
    let subject = match fabric.setup.has_roce() {
        true => "roce".to_owned(),
        false => fabric.setup.chips[0].to_string(),
    };
    let page = fs::read_to_string(build::project()?.join("Documentation/parity.md"))?;
    let complaints = complaints(&views, &explained(&page, &subject)?);
    ensure!(
        complaints.is_empty(),
        "parity.md does not fit:\n{}",
        complaints.join("\n")
    );
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_difference_needs_a_row_and_each_row_a_difference() {
        let page = format!(
            "{HEADING}\n| a, b | `^x: (1\\|2)`, `^gone` | Why |\n| c | `^y` | Why |\n## Next\n| a | `^y` | Why |"
        );
        let views = ["same\nx: 1\ny: 1", "same\nx: 2\nz"].map(str::to_owned);
        assert_eq!(
            complaints(&views, &explained(&page, "a").unwrap()),
            ["C:     y: 1", "mlxrs: z", "no longer differs: ^gone"]
        );
    }
}
