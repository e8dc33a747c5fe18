// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The benchmarks behind `make bench` and `Documentation/performance.md`.

pub mod chart;
pub mod counted;
pub mod data_path;
pub mod ethernet;
mod meter;
pub mod scale;
pub mod table;
pub mod timed;

use serde::Serialize;

/// What `ours` should be, against `peer`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Target {
    /// At most this many times.
    AtMost(f64),
    AtLeast(f64),
}

const BETTER: Target = Target::AtMost(0.95);
/// Of a cost that should not grow with scale.
const FLAT: Target = Target::AtMost(1.2);
const NO_WORSE: Target = Target::AtMost(1.0);

/// One measurement on one chip.
#[derive(Clone, Debug, Serialize)]
pub struct Row {
    pub name: String,
    pub chip: String,
    pub ours: f64,
    pub peer: f64,
    pub unit: &'static str,
    /// What `peer` is of.
    #[serde(skip)]
    pub against: &'static str,
    #[serde(skip)]
    pub target: Target,
}

impl Row {
    pub fn misses(&self) -> bool {
        match self.target {
            Target::AtMost(factor) => self.ours > factor * self.peer,
            Target::AtLeast(factor) => self.ours < factor * self.peer,
        }
    }
}

#[cfg(test)]
fn example(chip: &str, ours: f64, peer: f64, target: Target) -> Row {
    Row {
        name: "post_send".into(),
        chip: chip.into(),
        ours,
        peer,
        unit: "instructions",
        against: "C",
        target,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_target_is_met_at_its_bound_and_missed_beyond() {
        for (ours, peer, target, missed) in [
            (50.0, 100.0, Target::AtMost(0.5), false),
            (51.0, 100.0, Target::AtMost(0.5), true),
            (0.0, 0.0, Target::AtMost(1.0), false),
            (1.0, 0.0, Target::AtMost(1.0), true),
            (30.0, 10.0, Target::AtLeast(3.0), false),
            (29.0, 10.0, Target::AtLeast(3.0), true),
        ] {
            assert_eq!(example("tavor", ours, peer, target).misses(), missed);
        }
    }

    #[test]
    fn json_has_the_five_documented_keys() {
        let json = serde_json::to_string(&example("tavor", 1.0, 2.5, NO_WORSE)).unwrap();
        let wanted =
            r#"{"name":"post_send","chip":"tavor","ours":1.0,"peer":2.5,"unit":"instructions"}"#;
        assert_eq!(json, wanted);
    }
}
