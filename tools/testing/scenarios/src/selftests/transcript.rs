// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Reads what a self-test prints: KTAP, or the `TEST:` lines of the older shell scripts.

use anyhow::{ensure, Result};

use crate::parity::results::{Outcome, Outcomes};

/// Reads `[not ]ok NUMBER PROGRAM.CASE[ # DIRECTIVE]`.
fn ktap(line: &str) -> Option<(&str, Outcome)> {
    let (status, rest) = line.split_once("ok ")?;
    let (_, rest) = rest.split_once('.')?;
    let (case, directive) = rest.split_once(" # ").unwrap_or((rest, ""));
    let outcome = match (status, directive) {
        ("", "") => Outcome::Pass,
        // An expected failure is no more of a pass than a skip is.
        ("", _) => Outcome::Skip(directive.to_owned()),
        ("not ", _) => Outcome::Fail(String::new()),
        _ => return None,
    };
    Some((case, outcome))
}

/// Reads `TEST: CASE [STATUS]`.
fn logged(line: &str) -> Option<(&str, Outcome)> {
    let (case, status) = line.strip_prefix("TEST: ")?.rsplit_once('[')?;
    let outcome = match status {
        "FAIL]" => Outcome::Fail(String::new()),
        " OK ]" if !case.starts_with("SKIP") => Outcome::Pass,
        _ => Outcome::Skip(String::new()),
    };
    Some((case.trim_end(), outcome))
}

/// Fails if cases are missing, since those could hide a difference.
pub fn parse(transcript: &str) -> Result<Outcomes> {
    let lines = transcript.lines();
    let cases = lines.clone().filter_map(|it| ktap(it).or(logged(it)));
    let planned = lines.filter_map(|it| it.strip_prefix("1..")?.parse().ok());
    let (ran, planned) = (cases.clone().count(), planned.max().unwrap_or(1));
    ensure!(ran >= planned, "only {ran} cases ran");
    let mut outcomes = Outcomes::new();
    for (case, outcome) in cases {
        // Of several cases with one name, all must pass.
        let known = outcomes.entry(case.to_owned()).or_insert(Outcome::Pass);
        if *known == Outcome::Pass {
            *known = outcome;
        }
    }
    Ok(outcomes)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn words(transcript: &str) -> String {
        let outcomes = parse(transcript).unwrap().into_iter();
        let words = outcomes.map(|(case, outcome)| format!("{case}={}", outcome.word()));
        words.collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn only_a_plain_ok_is_a_pass() {
        let ktap = "TAP version 13\n1..6\nok 1 x.a.v4\n# ok 2 x.noise\nnot ok 2 x.b\n\
            ok 3 x.c # SKIP no 802.1Q\nok 4 x.d # XFAIL\nnot ok 5 x.e\nok 6 x.e\n# Totals: pass:2";
        assert_eq!(words(ktap), "a.v4=pass b=fail c=skip d=skip e=fail");
        let log =
            "TEST: a b  [ OK ]\nTEST: c  [FAIL]\n\twhy\nTEST: d  [XFAIL]\nTEST: SKIP: e  [ OK ]";
        assert_eq!(words(log), "SKIP: e=skip a b=pass c=fail d=skip");
    }

    #[test]
    fn a_program_that_breaks_off_has_no_outcomes() {
        assert!(parse("1..2\nok 1 x.a\n").is_err());
        assert!(parse("Traceback (most recent call last):\n").is_err());
    }
}
