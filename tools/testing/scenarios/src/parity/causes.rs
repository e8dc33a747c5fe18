// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Why tests do not pass with the C drivers. A skip or failure that is not here fails the run.

use super::results::Outcome;
use super::subject::Subject::{self, Arbel, Connectx3, Roce, Tavor};

const ALL: &[Subject] = &[Connectx3, Tavor, Arbel, Roce];
const INFINIBAND: &[Subject] = &[Connectx3, Tavor, Arbel];
const INFINIHOST: &[Subject] = &[Tavor, Arbel];

/// The cause that our own provider removes.
pub const LIBRARY: &str = "library";

/// A part of a test's name, and a part of its message.
type Sign = (&'static str, &'static str);

#[derive(Debug, PartialEq, Eq)]
pub struct Cause {
    pub label: &'static str,
    /// For `Documentation/parity.md`.
    pub explanation: &'static str,
    subjects: &'static [Subject],
    skips: &'static [Sign],
    failures: &'static [Sign],
}

impl Cause {
    const fn new(label: &'static str, explanation: &'static str) -> Self {
        Self {
            label,
            explanation,
            subjects: ALL,
            skips: &[],
            failures: &[],
        }
    }

    const fn on(self, subjects: &'static [Subject]) -> Self {
        Self { subjects, ..self }
    }

    const fn skips(self, skips: &'static [Sign]) -> Self {
        Self { skips, ..self }
    }

    const fn fails(self, failures: &'static [Sign]) -> Self {
        Self { failures, ..self }
    }
}

/// The first that fits a test is its cause.
pub const CAUSES: &[Cause] = &[
    Cause::new(
        "Ethernet",
        "The test needs an Ethernet port.",
    )
    .on(INFINIBAND)
    .skips(&[("", "on Ethernet link layer"), ("", "skip RoCE test")]),
    Cause::new(
        "part number",
        "The suite leaves the test out for a ConnectX-3's part number, whatever the driver.",
    )
    .on(&[Roce])
    .skips(&[
        ("test_flow.", "doesn't support Ipv"),
        ("test_rdmacm.", "doesn't support UDP with RoCEv2"),
        ("test_rss_traffic.", "Indirection Table size in CX3"),
    ]),
    Cause::new(
        "GPU",
        "The test takes its dma-buf from a GPU, which guests lack. Neither C driver registers one.",
    )
    .skips(&[("DmaBuf", "/dev/dri/renderD128 is not present")]),
    Cause::new(
        "newer chips",
        "On-demand paging, device memory, tag matching, RDMA flush and atomic writes came with later \
         adapters.",
    )
    .skips(&[
        ("test_odp.", "ODP is not supported"),
        ("", "Device memory is not supported"),
        ("test_tag_matching.", "is not supported"),
        ("test_qp_ex_rc_flush", "access flags 258 is not supported"),
        ("test_qp_ex_rc_atomic_write", "Extended QP is not supported"),
    ]),
    Cause::new(
        "import",
        "None of these providers imports a context. The ABIs name doorbell records by \
         address or index, and two processes could choose the same.",
    )
    .skips(&[("test_imported", "Importing a device is not supported")]),
    Cause::new("windows", "The mthca ABI has no memory windows.")
        .on(INFINIHOST)
        .skips(&[("test_qp_ex_rc_bind_mw", "Extended QP is not supported")]),
    Cause::new(
        LIBRARY,
        "libmlx4 and libmthca have no parent domains, and no `ibv_wr_*` posting.",
    )
    .skips(&[
        ("", "Parent Domain is not supported"),
        ("", "Extended QP is not supported"),
    ]),
    Cause::new(
        "GID table",
        "The test looks for an entry that is not valid, and ib_core holds all of an InfiniBand \
         port's to be valid.",
    )
    .skips(&[("", "All gid indices populated")]),
    Cause::new(
        "SRQ resize",
        "Only mlxrs with libmlxrs offers `IBV_DEVICE_SRQ_RESIZE`, and not on Arbel.",
    )
    .skips(&[("test_resize_srq", "SRQ resize is not supported")]),
    Cause::new(
        "InfiniHost",
        "The mthca ABI has no XRC, memory windows, re-registration or QP creation flags, and libmthca \
         has no extended CQs.",
    )
    .on(INFINIHOST)
    .skips(&[
        ("xrc", "Create XRCD is not supported"),
        ("", "Create MW is not supported"),
        ("", "Create memory window of type"),
        ("", "Rereg MR is not supported"),
        ("", "Create Extended CQ is not supported"),
        ("test_qp.", "extended attrs is not supported"),
    ]),
    Cause::new(
        "errno",
        "`ib_mthca` turns firmware's refusal to shrink a CQ below its pending completions into \
         `ENOMEM`, where the test expects `EINVAL`.",
    )
    .on(INFINIHOST)
    .fails(&[("test_resize_cq", "AssertionError: 12 != 22")]),
];

pub fn find(subject: Subject, test: &str, outcome: &Outcome) -> Option<&'static Cause> {
    let mut causes = CAUSES
        .iter()
        .filter(|cause| cause.subjects.contains(&subject));
    causes.find(|cause| {
        let (signs, message) = match outcome {
            Outcome::Pass => return false,
            Outcome::Skip(reason) => (cause.skips, reason),
            Outcome::Fail(detail) => (cause.failures, detail),
        };
        let shows = |&(name, text): &Sign| test.contains(name) && message.contains(text);
        signs.iter().any(shows)
    })
}
