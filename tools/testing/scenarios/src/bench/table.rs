// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The results as a Markdown table: a line for each name, and a column for each chip.

use super::{Row, Target};

/// The distinct values of `key`, in the order of their first rows.
pub(super) fn distinct<'a>(rows: &[&'a Row], key: fn(&Row) -> &str) -> Vec<&'a str> {
    let mut seen = Vec::new();
    for value in rows.iter().map(|row| key(row)) {
        if !seen.contains(&value) {
            seen.push(value);
        }
    }
    seen
}

fn number(value: f64) -> String {
    let decimals = match value {
        _ if value >= 1000.0 || value.fract() == 0.0 => 0,
        10.0.. => 1,
        _ => 2,
    };
    format!("{value:.decimals$}")
}

fn cell(row: &Row) -> String {
    let mut text = format!("{} / {}", number(row.ours), number(row.peer));
    if row.peer > 0.0 && row.ours != row.peer {
        // A narrow miss would otherwise look like its target.
        let digits = if row.misses() { 3 } else { 2 };
        text += &format!(" = {:.digits$}", row.ours / row.peer);
    }
    if row.misses() {
        text = format!("**{text}, missed**");
    }
    text
}

/// Leaves out the lines that are zero throughout.
pub fn markdown(rows: &[Row]) -> String {
    let rows = Vec::from_iter(rows);
    let chips = distinct(&rows, |row| &row.chip);
    let mut text = format!(
        "| Row | Unit | Against | Target | {} |\n{}|\n",
        chips.join(" | "),
        "|---".repeat(4 + chips.len())
    );
    for name in distinct(&rows, |row| &row.name) {
        let line = Vec::from_iter(rows.iter().filter(|row| row.name == name));
        if line.iter().all(|row| row.ours == 0.0 && row.peer == 0.0) {
            continue;
        }
        let mut targets = Vec::from_iter(line.iter().map(|row| match row.target {
            Target::AtMost(factor) => format!("≤ {factor}"),
            Target::AtLeast(factor) => format!("≥ {factor}"),
        }));
        targets.dedup();
        let target = targets.join(", ");
        text += &format!(
            "| `{name}` | {} | {} | {target} |",
            line[0].unit, line[0].against
        );
        for chip in &chips {
            let row = line.iter().find(|row| row.chip == *chip);
            text += &format!(" {} |", row.map(|row| cell(row)).unwrap_or_default());
        }
        text.push('\n');
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::bench::example;

    #[test]
    fn a_miss_is_marked_in_its_own_chips_column() {
        let rows = [("tavor", 80.0), ("arbel", 90.5)]
            .map(|(chip, ours)| example(chip, ours, 100.0, Target::AtMost(0.85)));
        let line = "| `post_send` | instructions | C | ≤ 0.85 | 80 / 100 = 0.80 | \
                    **90.5 / 100 = 0.905, missed** |";
        assert_eq!(markdown(&rows).lines().last(), Some(line));
    }
}
