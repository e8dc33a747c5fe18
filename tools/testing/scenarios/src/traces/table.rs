// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The table of differences. People write its last column, and the comparison writes the others.

use std::collections::BTreeSet;

use anyhow::{Context, Result};

use super::compare::Difference;

const HEADER: &str = "| Chips | Field | C | mlxrs | Reason |\n|---|---|---|---|---|\n";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Row {
    pub chips: Vec<String>,
    /// The field, the C driver's values and ours.
    pub cells: [String; 3],
    pub reason: String,
}

impl Row {
    pub fn new(chip: &str, field: &str, difference: &Difference) -> Self {
        let list = |values: &BTreeSet<String>| {
            let mut values = Vec::from_iter(values.iter().map(String::as_str));
            values.sort_by_key(|value| value.len());
            values.join(", ")
        };
        let [c, ours] = difference.values.each_ref().map(list);
        Self {
            chips: vec![chip.into()],
            cells: [format!("`{field}`"), c, ours],
            reason: String::new(),
        }
    }

    fn parse(line: &str) -> Option<Self> {
        let cells = line.strip_prefix('|')?.strip_suffix('|')?.split('|');
        let [chips, field, c, ours, reason] =
            Vec::from_iter(cells.map(|cell| cell.trim().to_owned()))
                .try_into()
                .ok()?;
        Some(Self {
            chips: chips.split(", ").map(str::to_owned).collect(),
            cells: [field, c, ours],
            reason,
        })
    }
}

/// A page that ends in the table.
pub struct Page {
    prose: String,
    rows: Vec<Row>,
}

impl Page {
    pub fn parse(text: &str) -> Result<Self> {
        let (prose, table) = text
            .split_once(HEADER)
            .context("it has no table of differences")?;
        let row = |line| {
            Row::parse(line).with_context(|| format!("this is no row of five cells: {line}"))
        };
        Ok(Self {
            prose: prose.into(),
            rows: table.lines().map(row).collect::<Result<_>>()?,
        })
    }

    /// Gives `row` the reason that the page has for exactly its chip, field and values, if any.
    pub fn explain(&self, row: Row) -> Row {
        let same = |known: &&Row| {
            known.cells == row.cells && row.chips.iter().all(|chip| known.chips.contains(chip))
        };
        let reason = self
            .rows
            .iter()
            .find(same)
            .map(|known| known.reason.clone());
        Row {
            reason: reason.unwrap_or_default(),
            ..row
        }
    }

    /// The page with `rows` for its table. Those that differ only in their chips become one.
    pub fn with_rows(&self, mut rows: Vec<Row>) -> String {
        rows.sort_by(|a, b| (&a.cells, &a.reason).cmp(&(&b.cells, &b.reason)));
        let lines = rows
            .chunk_by(|a, b| (&a.cells, &a.reason) == (&b.cells, &b.reason))
            .map(|alike| {
                let chips = Vec::from_iter(alike.iter().map(|row| row.chips.join(", "))).join(", ");
                format!(
                    "| {chips} | {} | {} |\n",
                    alike[0].cells.join(" | "),
                    alike[0].reason
                )
            });
        lines.fold(self.prose.clone() + HEADER, |page, line| page + &line)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn row(chip: &str, ours: &str) -> Row {
        let values = [["1".into()].into(), [ours.into()].into()];
        Row::new(
            chip,
            "Mpt.bind",
            &Difference {
                values,
                ..Difference::default()
            },
        )
    }

    #[test]
    fn a_reason_holds_only_for_its_chips_and_values() {
        let text = format!("Prose\n\n{HEADER}| tavor, arbel | `Mpt.bind` | 1 | 0 | Because. |\n");
        let page = Page::parse(&text).unwrap();
        let [tavor, arbel, other_chip, other_value] = [
            row("tavor", "0"),
            row("arbel", "0"),
            row("connectx3", "0"),
            row("tavor", "2"),
        ]
        .map(|row| page.explain(row));
        assert_eq!(page.with_rows(vec![tavor, arbel]), text);
        assert_eq!([other_chip.reason, other_value.reason], ["", ""]);
    }

    #[test]
    fn a_damaged_table_is_refused() {
        for text in [
            "Prose".into(),
            format!("{HEADER}| a | b |\n"),
            format!("{HEADER}\nMore prose\n"),
        ] {
            assert!(Page::parse(&text).is_err(), "{text}");
        }
    }
}
