// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Writes a version of `ring` with defects that `defects.rs` turns on one at a time.
//!
//! It is made from the crate's own source, so the shipped code needs no hooks. If an expression
//! below changes there, the build fails until its mutation is brought up to date.

use std::{env, fs, path::PathBuf};

/// While `defect` is on, `wrong` stands in for the expression `right`.
struct Mutation {
    defect: &'static str,
    right: &'static str,
    wrong: &'static str,
}

const MUTATIONS: &[Mutation] = &[
    Mutation {
        defect: "OwnerBitCopiedAsIs",
        right: "P::ready_at(old.tag(counter), there, next.count())",
        wrong: "old.tag(counter)",
    },
    Mutation {
        defect: "CounterMaskedBeforeParity",
        right: "P::is_ready(tag, counter, self.slots.count())",
        wrong: "P::is_ready(tag, counter % self.slots.count(), self.slots.count())",
    },
    Mutation {
        defect: "OldRingCountedTwice",
        right: "self.live.reported.wrapping_add(shift)",
        wrong: "self.live.reported.wrapping_add(shift).wrapping_sub(
            self.live.counter.wrapping_sub(shift).wrapping_sub(self.live.reported))",
    },
    Mutation {
        defect: "CleanUpMissesNewRing",
        right: "self.close_seam()",
        wrong: "true",
    },
    Mutation {
        defect: "DoubtEndsEarly",
        right: "self.slots().count().saturating_mul(2)",
        wrong: "self.slots().count()",
    },
    Mutation {
        defect: "GapNotMarked",
        right: "slots.set_tag(counter, P::end_at(counter, count))",
        wrong: "",
    },
    Mutation {
        defect: "GapTakenForTheEnd",
        right: "self.cleaning.is_none()",
        wrong: "true",
    },
    Mutation {
        defect: "FastPathTakesTheMarker",
        right: "self.live.ready_tag(self.live.counter)",
        wrong: "self.live.ready_tag(self.live.counter).map(|_| 0)",
    },
    Mutation {
        defect: "FastPathStopsAtTheSeam",
        right: "self.ends_where_empty()",
        wrong: "true",
    },
    Mutation {
        defect: "CleanUpFollowsTraffic",
        right: "looks < self.slots().count()",
        wrong: "self.live.distance(counter) < self.slots().count()",
    },
    Mutation {
        defect: "MarkerNotReported",
        right: "self.live.take_progress()",
        wrong: "self.live.take_progress()
            .filter(|_| self.stage() != Some(Stage::Swapped(Switcher::Resizer)))",
    },
    Mutation {
        defect: "MarkerSoughtWithoutLimit",
        right: "self.search(seen, looks, verdict)",
        wrong: "self.search(seen, looks, verdict).or((verdict == Verdict::Switched)
            .then_some(Stage::Searching { seen: seen.wrapping_add(1), looks }))",
    },
    Mutation {
        defect: "SearchFollowsTraffic",
        right: "looks >= limit",
        wrong: "false",
    },
    Mutation {
        defect: "OldRingNotRechecked",
        right: "self.seam_at(self.live.counter)",
        wrong: "self.resize.as_ref().filter(|r| r.stage == Stage::Offered).and_then(|r| {
            let shift = P::shift(self.live.counter, self.slots().count());
            let there = self.live.counter.wrapping_add(shift);
            P::is_ready(r.spare.tag(there), there, r.spare.count()).then_some(shift)
        }).or_else(|| self.seam_at(self.live.counter))",
    },
    Mutation {
        defect: "FitTestedByScan",
        right: "self.live.holds_completion(first_too_many)",
        wrong: "(0..self.slots().count())
            .take_while(|&n| self.live.holds_completion(consumer.wrapping_add(n)))
            .count() >= next.count() as usize",
    },
    Mutation {
        defect: "OldRingNeverReturned",
        right: "Some((resize.spare, report))",
        wrong: "report.is_none().then_some((resize.spare, report))",
    },
    Mutation {
        defect: "TavorKeepsItsLaps",
        right: "whole_laps.wrapping_neg()",
        wrong: "0",
    },
    Mutation {
        defect: "NewSlotsNotLinked",
        right: "self.append(slots, index, &mut link)",
        wrong: "if first == 1 { self.append(slots, index, &mut link) }",
    },
];

fn read(module: &str) -> String {
    let path = format!("../{module}.rs");
    println!("cargo::rerun-if-changed={path}");
    let source = fs::read_to_string(&path).unwrap_or_else(|error| panic!("{path}: {error}"));
    let code = source.split("#[cfg(test)]").next().unwrap_or_default();
    code.replace("crate::", "crate::ring::")
}

/// The whole crate as the body of one module.
fn flatten() -> String {
    let mut source = String::new();
    for line in read("lib").lines() {
        let declaration = line.trim_start_matches("pub ").strip_prefix("mod ");
        if let Some(module) = declaration.and_then(|rest| rest.strip_suffix(';')) {
            source += &format!("{} {{\n{}}}\n", line.trim_end_matches(';'), read(module));
        } else if !line.starts_with("#!") && !line.starts_with("//!") {
            source += &format!("{line}\n");
        }
    }
    source
}

fn main() {
    let mut source = flatten();
    for Mutation {
        defect,
        right,
        wrong,
    } in MUTATIONS
    {
        let found = source.matches(right).count();
        assert_eq!(found, 1, "{defect}: `{right}` must occur once in ring");
        let is_on = format!("crate::Defect::{defect}.is_on()");
        source = source.replace(
            right,
            &format!("(if {is_on} {{ {wrong} }} else {{ {right} }})"),
        );
    }
    let directory = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets OUT_DIR"));
    fs::write(directory.join("ring.rs"), source).expect("OUT_DIR is writable");
}
