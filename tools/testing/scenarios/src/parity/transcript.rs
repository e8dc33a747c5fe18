// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Reads what Python's `unittest --verbose` prints.

use super::results::{Outcome, Outcomes};

const RULE_WIDTH: usize = 70;

/// The test that a line of the form `NAME (tests.MODULE.CLASS.NAME)` starts.
fn started(line: &str) -> Option<&str> {
    let (name, rest) = line.split_once(" (tests.")?;
    let (test, _) = rest.split_once(')')?;
    (test.rsplit('.').next() == Some(name)).then_some(test)
}

/// A failure's detail comes later, and is left empty.
fn verdict(line: &str) -> Option<Outcome> {
    match line.split_once(" ... ").map_or(line, |(_, tail)| tail) {
        "ok" => Some(Outcome::Pass),
        "FAIL" | "ERROR" => Some(Outcome::Fail(String::new())),
        tail => {
            let reason = tail.strip_prefix("skipped ")?.trim_matches(['\'', '"']);
            Some(Outcome::Skip(reason.to_owned()))
        }
    }
}

/// Each test that was started, with the lines from there to the next.
fn sections(progress: &str) -> Vec<(&str, Vec<&str>)> {
    let mut sections = Vec::new();
    for line in progress.lines() {
        sections.extend(started(line).map(|test| (test, Vec::new())));
        if let Some((_, lines)) = sections.last_mut() {
            lines.push(line);
        }
    }
    sections
}

/// The outcomes in `transcript`. If it breaks off, the test that was running fails with `ending`,
/// and earlier failures are left out, as their tracebacks are lost.
pub fn parse(transcript: &str, ending: &str) -> Outcomes {
    let (double_rule, rule) = ("=".repeat(RULE_WIDTH), "-".repeat(RULE_WIDTH));
    let summary = format!("{rule}\nRan ");
    let body = transcript.split(&summary).next().unwrap_or_default();
    let mut parts = body.split(&double_rule);
    let progress = parts.next().unwrap_or_default();
    let tracebacks: Vec<_> = parts
        .filter_map(|part| {
            let (heading, traceback) = part.split_once(&rule)?;
            Some((started(heading.split_once(": ")?.1)?, traceback.trim()))
        })
        .collect();

    let mut outcomes = Outcomes::new();
    for (test, lines) in sections(progress) {
        let printed = lines.join("\n");
        let own = tracebacks.iter().filter(|(name, _)| *name == test);
        let traceback = own.map(|(_, text)| *text).collect::<Vec<_>>().join("\n");
        let outcome = match lines.iter().copied().find_map(verdict) {
            _ if !traceback.is_empty() => Outcome::Fail(format!("{printed}\n{traceback}")),
            None => Outcome::Fail(format!("{printed}\n{ending}")),
            Some(Outcome::Fail(_)) => {
                outcomes.remove(test);
                continue;
            }
            Some(outcome) => outcome,
        };
        outcomes.insert(test.to_owned(), outcome);
    }
    outcomes
}

#[cfg(test)]
mod tests {
    use super::*;

    const PROGRESS: &str = "\
test_a (tests.m.C.test_a) ... ok
test_b (tests.m.C.test_b)
Says what b does ... skipped \"Can't\"
test_c (tests.m.C.test_c) ... a child's noise
ERROR
";

    #[test]
    fn each_verdict_is_read() {
        let (double_rule, rule) = ("=".repeat(RULE_WIDTH), "-".repeat(RULE_WIDTH));
        let transcript = format!(
            "{PROGRESS}\n{double_rule}\nERROR: test_c (tests.m.C.test_c)\n{rule}\n\
             OSError: 22\n\n{rule}\nRan 3 tests in 1s\n\nFAILED (errors=1)\n"
        );
        let outcomes = parse(&transcript, "");
        assert_eq!(outcomes["m.C.test_a"], Outcome::Pass);
        assert_eq!(outcomes["m.C.test_b"], Outcome::Skip("Can't".into()));
        let failure = outcomes["m.C.test_c"].to_string();
        assert!(failure.contains("noise") && failure.ends_with("OSError: 22"));
    }

    #[test]
    fn a_crash_fails_the_running_test_and_leaves_earlier_failures_open() {
        let outcomes = parse(&format!("{PROGRESS}test_d (tests.m.C.test_d) ... "), "died");
        let tests: Vec<_> = outcomes.keys().collect();
        assert_eq!(tests, ["m.C.test_a", "m.C.test_b", "m.C.test_d"]);
        assert!(matches!(&outcomes["m.C.test_d"], Outcome::Fail(why) if why.ends_with("died")));
    }
}
