// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The scenarios that Linux's C drivers fail. `Documentation/c-defects.md` says why.

use mlxrs_lab::Driver;

use super::Condition;
use crate::setup::Setup;

pub struct Defect {
    scenario: &'static str,
    /// Which setups of a C driver show it.
    shows: Condition,
    /// What the failure must say, so that another one is not taken for it.
    pub symptom: &'static str,
    pub(super) spoils_lab: bool,
}

const fn defect(scenario: &'static str, shows: Condition, symptom: &'static str) -> Defect {
    Defect {
        scenario,
        shows,
        symptom,
        spoils_lab: false,
    }
}

impl Defect {
    const fn spoiling(self) -> Self {
        Self {
            spoils_lab: true,
            ..self
        }
    }
}

const MLX4: Condition = Setup::is_connectx;
const MTHCA: Condition = |setup| !setup.is_connectx();
const BOTH: Condition = |_| true;

const DEFECTS: &[Defect] = &[
    defect(
        "user_multicast_attached_twice",
        BOTH,
        "cannot destroy a QP: EBUSY",
    )
    .spoiling(),
    defect(
        "user_multicast_wrong_lid",
        |s| s.is_ethernet(2),
        "cannot destroy a QP: EBUSY",
    )
    .spoiling(),
    defect("user_huge_pages", MLX4, "wrong data at"),
    defect("user_failed_reregistration", MLX4, "wr_id: 1, status: 10,"),
    defect("user_wide_fields", BOTH, "a wide retry_cnt gives"),
    defect(
        "user_unsupported_buffers",
        BOTH,
        "a QP with a buffer gives Err(EINVAL)",
    ),
    defect("user_gid_changes", MTHCA, "waiting for GID 1 to change"),
    // Our provider refuses it before firmware is asked.
    defect(
        "user_resize_below_pending",
        |s| !s.is_connectx() && !s.has_our_provider(),
        "got Err(ENOMEM)",
    ),
    defect("user_resize_over_memlock", MLX4, "1: EBUSY"),
    defect("user_resize_bad_lkey", MTHCA, "bad-ring: MODIFY_CQ"),
    defect("user_raw_scatter_fcs", MLX4, "a QP that keeps the FCS"),
    defect("user_flow_source_and_type", MLX4, "the flow takes too much"),
    defect(
        "user_rss_queue_without_qp",
        MLX4,
        "the queue was not flushed",
    ),
    defect("kernel_empty_entries", MLX4, "wc->status is 1, not 0"),
    defect("kernel_inline_refused", BOTH, "is 0, not -22"),
    defect("net_rings_under_traffic", MLX4, "the link went down"),
    defect("card_after_kexec", MTHCA, "left-running"),
    defect(
        "reload",
        |setup| !setup.is_connectx() && setup.has_quirk("no-error-buffer"),
        "Oops",
    )
    .spoiling(),
];

pub(super) fn find(scenario: &str, setup: &Setup) -> Option<&'static Defect> {
    let shows = |defect: &&Defect| defect.scenario == scenario && (defect.shows)(setup);
    DEFECTS
        .iter()
        .find(shows)
        .filter(|_| setup.drivers == [Driver::C])
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::suite::Tier;
    use crate::{plan, suite};

    #[test]
    fn each_defect_is_looked_for_and_is_in_the_manual() {
        let page = include_str!("../../../../../Documentation/c-defects.md");
        let (setups, scenarios) = (plan::setups(), suite::all());
        for Defect { scenario: name, .. } in DEFECTS {
            let scenario = scenarios.iter().find(|it| it.name == *name).expect(name);
            let looks = |s| plan::runs(Tier::Full, s, scenario) && scenario.defect(s).is_some();
            assert!(setups.iter().any(looks), "{name}");
            assert!(page.contains(&format!("| `{name}` |")), "{name}");
        }
    }
}
