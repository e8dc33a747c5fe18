// SPDX-License-Identifier: GPL-2.0 OR MIT

//! rdma-core's own test suite under the C drivers and under mlxrs, and how the two compare.

pub mod causes;
pub mod page;
pub mod results;
pub mod subject;
pub mod suite;
mod transcript;

use results::Outcome;
use subject::Subject;

/// What is wrong with one test's outcomes, of those that are known.
pub fn objection(
    subject: Subject,
    test: &str,
    c: Option<&Outcome>,
    ours: Option<&Outcome>,
) -> Option<&'static str> {
    use Outcome::{Fail, Pass, Skip};
    match (c, ours) {
        (Some(Pass), Some(Fail(_))) => Some("passes with C, but fails with mlxrs"),
        (Some(Pass | Fail(_)), Some(Skip(_))) => Some("runs with C, but is skipped with mlxrs"),
        (Some(Skip(_)), Some(Fail(_))) => Some("is skipped with C, but fails with mlxrs"),
        (None, Some(Fail(_))) => Some("fails with mlxrs, and has not run with C"),
        (Some(c @ (Skip(_) | Fail(_))), _) if causes::find(subject, test, c).is_none() => {
            Some("does not pass with C, and causes.rs does not say why")
        }
        (Some(c @ Fail(_)), Some(ours @ Fail(_)))
            if causes::find(subject, test, c) != causes::find(subject, test, ours) =>
        {
            Some("fails with both drivers, but not for the same cause")
        }
        _ => None,
    }
}

/// The same for a test's outcomes with the stock provider and with ours, on one driver.
pub fn objection_to_provider(
    subject: Subject,
    test: &str,
    stock: Option<&Outcome>,
    ours: Option<&Outcome>,
) -> Option<&'static str> {
    use Outcome::{Fail, Pass, Skip};
    let is_excused = |skip| {
        causes::find(subject, test, skip).is_some_and(|cause| cause.label != causes::LIBRARY)
    };
    match (stock, ours?) {
        (_, Fail(_)) => Some("fails with our provider"),
        (Some(Pass | Fail(_)), Skip(_)) => {
            Some("runs with the stock provider, but is skipped with ours")
        }
        (_, skip @ Skip(_)) if !is_excused(skip) => {
            Some("is skipped with our provider, and causes.rs has no excuse")
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn mlxrs_may_do_better_than_c_but_no_worse() {
        let objects = |c: &Outcome, ours: &Outcome| {
            let test = "test_odp.OdpTestCase.test_odp_rc_traffic";
            objection(Subject::Tavor, test, Some(c), Some(ours)).is_some()
        };
        let skip = Outcome::Skip("ODP is not supported - No ODP caps".into());
        let (pass, fail) = (Outcome::Pass, Outcome::Fail("?".into()));
        for (c, ours) in [(&pass, &pass), (&skip, &skip), (&skip, &pass)] {
            assert!(!objects(c, ours), "{c:?} and {ours:?}");
        }
        for (c, ours) in [(&pass, &skip), (&pass, &fail), (&skip, &fail)] {
            assert!(objects(c, ours), "{c:?} and {ours:?}");
        }
    }

    #[test]
    fn our_provider_may_not_skip_what_only_a_library_lacks() {
        let skip = |reason: &str| Outcome::Skip(reason.into());
        let objects = |stock: &Outcome, ours: &Outcome| {
            objection_to_provider(Subject::Arbel, "test_a.A.test_b", Some(stock), Some(ours))
                .is_some()
        };
        let (lack, hardware) = (
            skip("Parent Domain is not supported"),
            skip("Device memory is not supported"),
        );
        assert!(!objects(&lack, &Outcome::Pass) && !objects(&lack, &hardware));
        assert!(objects(&lack, &lack) && objects(&Outcome::Pass, &hardware));
        assert!(objects(&lack, &Outcome::Fail("?".into())));
    }

    #[test]
    fn what_does_not_pass_with_c_needs_a_cause() {
        for outcome in [Outcome::Skip("?".into()), Outcome::Fail("?".into())] {
            let both = Some(&outcome);
            assert!(
                objection(Subject::Arbel, "test_pd.PDTest.test_alloc_pd", both, both).is_some()
            );
        }
    }
}
