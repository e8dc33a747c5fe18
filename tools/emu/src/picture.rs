// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A fabric's state as a picture: end nodes at the bottom, and switches by their distance from them.

use std::collections::{HashMap, VecDeque};

use fabric::{LinkState, LinkStatus};
use svg::node::element::{Element, Group, Path, Rectangle, Text, Title};
use svg::{Document, Node};

use crate::snapshot::{NodeStatus, Snapshot};

const MARGIN: f64 = 40.0;
const ROW_HEIGHT: f64 = 150.0;
const LEAST_WIDTH: f64 = 720.0;
/// The room for a node with a label, and for one without.
const WIDE: f64 = 100.0;
const NARROW: f64 = 5.0;
const BOX_HEIGHT: f64 = 24.0;
/// As many characters as fit a label.
const LABEL: usize = 13;
/// End nodes without guests get no label if there are more.
const MOST_LABELS: usize = 24;
/// The gap between cables that join the same two nodes.
const CABLE_GAP: f64 = 8.0;

const ACTIVE: &str = "#2e8540";
const IMPAIRED: &str = "#8e44ad";
const INIT: &str = "#e69f00";
const DOWN: &str = "#999999";
const BROKEN: &str = "#d0342c";
const LEGEND: [(&str, &str); 5] = [
    (ACTIVE, "active"),
    (IMPAIRED, "impaired"),
    (INIT, "init"),
    (DOWN, "down"),
    (BROKEN, "pulled or failed"),
];

/// The nodes of each row, from the bottom up, each near the switch that it hangs from.
fn rows(fabric: &Snapshot) -> Vec<Vec<usize>> {
    let mut neighbours = vec![Vec::new(); fabric.nodes.len()];
    for [a, b] in fabric.links.iter().map(|link| link.cable.ends) {
        neighbours[a.node].push(b);
        neighbours[b.node].push(a);
    }
    let mut heights: Vec<_> = fabric
        .nodes
        .iter()
        .map(|it| (!it.is_switch).then_some(0))
        .collect();
    let mut queue: VecDeque<_> = (0..heights.len())
        .filter(|&it| heights[it].is_some())
        .collect();
    while let Some(node) = queue.pop_front() {
        for far in &neighbours[node] {
            if heights[far.node].is_none() {
                heights[far.node] = heights[node].map(|height: usize| height + 1);
                queue.push_back(far.node);
            }
        }
    }
    let mut rows = vec![
        Vec::new();
        heights
            .iter()
            .map(|it| it.unwrap_or(1) + 1)
            .max()
            .unwrap_or(1)
    ];
    for (node, height) in heights.iter().enumerate() {
        rows[height.unwrap_or(1)].push(node);
    }
    rows[0].sort_by_key(|&node| {
        neighbours[node]
            .iter()
            .copied()
            .find(|it| fabric.nodes[it.node].is_switch)
    });
    rows
}

fn label(x: f64, y: f64, text: &str) -> Text {
    Text::new(text).set("x", x).set("y", y)
}

fn node_shape(node: &NodeStatus, (x, y): (f64, f64), room: f64) -> Group {
    let fill = match (node.has_failed, node.has_guest, node.is_switch) {
        (true, ..) => BROKEN,
        (_, true, _) => "#9ecbff",
        (_, _, true) => "#e4e4e4",
        _ => "white",
    };
    let width = room * 0.9;
    let frame = Rectangle::new()
        .set("x", x - width / 2.0)
        .set("y", y - BOX_HEIGHT / 2.0)
        .set("width", width)
        .set("height", BOX_HEIGHT)
        .set("fill", fill)
        .set("stroke", "#444444");
    let mut group = Group::new()
        .add(Title::new(format!("{} {}", node.name, node.description)))
        .add(frame);
    if room == WIDE {
        let has_own_name =
            node.has_guest || node.description.is_empty() || node.name.len() <= LABEL;
        let name = if has_own_name {
            &node.name
        } else {
            &node.description
        };
        group.append(label(x, y + 4.0, &format!("{name:.LABEL$}")).set("text-anchor", "middle"));
    }
    group
}

/// `twin` counts the earlier cables between the same nodes.
fn cable_shape(link: &LinkStatus, [from, to]: [(f64, f64); 2], twin: f64, busiest: u64) -> Element {
    let (colour, dashes) = match link.state {
        LinkState::Active(_) | LinkState::Ethernet if link.impairment.is_none() => (ACTIVE, "none"),
        LinkState::Active(_) | LinkState::Ethernet => (IMPAIRED, "none"),
        LinkState::Init(_) => (INIT, "none"),
        LinkState::Down => (DOWN, "4 4"),
        LinkState::Pulled => (BROKEN, "4 4"),
    };
    // A cable within a row arches over the nodes between its ends.
    let lift = if from.1 == to.1 {
        ROW_HEIGHT / 3.0 + 2.0 * twin * CABLE_GAP
    } else {
        0.0
    };
    let bend = (
        (from.0 + to.0) / 2.0 + 4.0 * twin * CABLE_GAP,
        (from.1 + to.1) / 2.0 - lift,
    );
    let share = link.sent.iter().sum::<u64>() as f64 / busiest as f64;
    let curve = format!(
        "M{:.1} {} Q{:.1} {} {:.1} {}",
        from.0, from.1, bend.0, bend.1, to.0, to.1
    );
    let path = Path::new()
        .set("d", curve)
        .set("fill", "none")
        .set("stroke", colour)
        .set("stroke-dasharray", dashes)
        .set("stroke-width", format!("{:.1}", 0.6 + 6.0 * share.sqrt()));
    path.into()
}

pub fn svg(fabric: &Snapshot) -> String {
    let rows = rows(fabric);
    let room = |node: usize| {
        let NodeStatus {
            is_switch,
            has_guest,
            ..
        } = fabric.nodes[node];
        if is_switch || has_guest || rows[0].len() <= MOST_LABELS {
            WIDE
        } else {
            NARROW
        }
    };
    let needed = |row: &Vec<usize>| row.iter().map(|&node| room(node)).sum::<f64>();
    let width = rows.iter().map(needed).fold(LEAST_WIDTH, f64::max);
    let row_height = ROW_HEIGHT.max(width / 8.0);
    let mut centres = vec![(0.0, 0.0); fabric.nodes.len()];
    for (depth, row) in rows.iter().rev().enumerate() {
        let (mut left, stretch) = (MARGIN, width / needed(row));
        for &node in row {
            let y = 2.5 * MARGIN + depth as f64 * row_height;
            centres[node] = (left + room(node) * stretch / 2.0, y);
            left += room(node) * stretch;
        }
    }

    let size = (
        width + 2.0 * MARGIN,
        3.5 * MARGIN + (rows.len() - 1) as f64 * row_height,
    );
    let mut picture = Document::new()
        .set("viewBox", (0, 0, size.0, size.1))
        .set("font-family", "sans-serif")
        .set("font-size", 12)
        .add(
            Rectangle::new()
                .set("width", "100%")
                .set("height", "100%")
                .set("fill", "white"),
        );
    let busiest = fabric
        .links
        .iter()
        .map(|link| link.sent.iter().sum())
        .fold(1, u64::max);
    let mut twins = HashMap::new();
    for link in &fabric.links {
        let ends = link.cable.ends.map(|end| end.node);
        let twin = twins
            .entry(ends)
            .and_modify(|count| *count += 1.0)
            .or_insert(0.0);
        let mut shape = cable_shape(link, ends.map(|node| centres[node]), *twin, busiest);
        shape.append(Title::new(fabric.describe(link)));
        picture.append(shape);
    }
    for (index, node) in fabric.nodes.iter().enumerate() {
        picture.append(node_shape(node, centres[index], room(index)));
    }
    let note = [("black", "A wider cable has carried more.")];
    let mut x = MARGIN;
    for (colour, meaning) in LEGEND.into_iter().chain(note) {
        picture.append(label(x, MARGIN / 2.0, meaning).set("fill", colour));
        x += 7.0 * meaning.len() as f64 + 20.0;
    }
    format!("{picture}\n")
}
