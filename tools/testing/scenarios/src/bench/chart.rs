// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A bar chart, in SVG, of the instructions that mlxrs takes for each of the C driver's.

use super::table::distinct;
use super::{Row, Target};

const COLOURS: [&str; 3] = ["#0072b2", "#e69f00", "#009e73"];
const LEFT: f64 = 150.0;
const TOP: f64 = 60.0;
/// The length of a bar that equals C.
const SCALE: f64 = 440.0;
const BAR: f64 = 8.0;
const LINE: f64 = 32.0;

fn text(x: f64, y: f64, anchor: &str, words: &str) -> String {
    format!("<text x='{x}' y='{y}' text-anchor='{anchor}'>{words}</text>\n")
}

fn bar(x: f64, y: f64, width: f64, height: f64, colour: &str) -> String {
    format!("<rect x='{x}' y='{y}' width='{width:.1}' height='{height}' fill='{colour}'/>\n")
}

pub fn svg(rows: &[Row]) -> String {
    let charted = |row: &&Row| (row.unit, row.against) == ("instructions", "C");
    let rows = Vec::from_iter(rows.iter().filter(charted));
    let (names, chips) = (
        distinct(&rows, |row| &row.name),
        distinct(&rows, |row| &row.chip),
    );
    let longest = rows
        .iter()
        .map(|row| row.ours / row.peer)
        .fold(1.0, f64::max);
    let bottom = TOP + LINE * names.len() as f64;
    let (width, height) = ((LEFT + SCALE * longest + 40.0).ceil(), bottom + 30.0);

    let mut body = bar(0.0, 0.0, width, height, "white");
    let title = "Instructions of mlxrs for each of the C driver's. A black line is the target.";
    body += &text(10.0, 20.0, "start", title);
    for quarter in 0..=(4.0 * longest) as u32 {
        let ratio = f64::from(quarter) / 4.0;
        body += &bar(LEFT + SCALE * ratio, TOP - 4.0, 1.0, bottom - TOP, "#ddd");
        body += &text(
            LEFT + SCALE * ratio,
            bottom + 14.0,
            "middle",
            &ratio.to_string(),
        );
    }
    for (place, (chip, colour)) in (0..).map(f64::from).zip(chips.iter().zip(COLOURS)) {
        body += &bar(LEFT + 110.0 * place, 34.0, 10.0, 10.0, colour);
        body += &text(LEFT + 110.0 * place + 14.0, 43.0, "start", chip);
        for (line, name) in (0..).map(f64::from).zip(&names) {
            let y = TOP + LINE * line;
            if place == 0.0 {
                body += &text(LEFT - 8.0, y + 16.0, "end", name);
            }
            let Some(row) = rows
                .iter()
                .find(|row| row.name == *name && row.chip == *chip)
            else {
                continue;
            };
            body += &bar(
                LEFT,
                y + BAR * place,
                SCALE * row.ours / row.peer,
                BAR - 1.0,
                colour,
            );
            if let Target::AtMost(factor) = row.target {
                body += &bar(LEFT + SCALE * factor, y + BAR * place, 2.0, BAR, "black");
            }
        }
    }
    format!(
        "<svg xmlns='http://www.w3.org/2000/svg' width='{width}' height='{height}' \
         font-family='sans-serif' font-size='12'>\n{body}</svg>\n"
    )
}
