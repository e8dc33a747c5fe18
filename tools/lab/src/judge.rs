// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Decides which kernel messages fail a run.

use crate::tail::indented;
use std::fmt;

/// How a report from one of the kernel's checks begins.
const BAD_STARTS: &[&str] = &[
    "WARNING:", // WARN(), lockdep and DMA debugging
    "BUG",      // KASAN, sleeping in atomic context, bad pointers and slab corruption
    "kernel BUG at",
    "Oops",
    "Kernel panic",
    "UBSAN:",
    "INFO: task ",
    "INFO: trying to register non-static key",
    "rcu: INFO:",
    "watchdog: BUG:",
    "rust_kernel: panicked",
    "DMA-API:",
    "kmemleak: Kernel memory leak detector disabled",
    "not ok ",           // KUnit
    "Booting kernel: `", // A bad value for a built-in parameter
];

/// The same, for reports that begin with a name or a number.
const BAD_PARTS: &[&str] = &[
    ": DMA-API:",
    ": nobody cared",
    ": unknown parameter '",
    " invoked oom-killer",
];

const HARMLESS_STARTS: &[&str] = &[
    "DMA-API: preallocated",
    "DMA-API: debugging enabled",
    "DMA-API: dma_debug_entry pool grown",
];

/// How much of a report is quoted. The log has the rest.
const DETAIL_LINES: usize = 60;

/// Who found a fault.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    /// The kernel of this guest.
    Kernel(usize),
    Emulator,
}

/// A fault that fails a run.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Finding {
    pub source: Source,
    pub message: String,
    /// The lines that followed, such as a stack trace. `{:#}` prints them.
    pub detail: Vec<String>,
}

impl fmt::Display for Finding {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.source {
            Source::Kernel(guest) => write!(formatter, "kernel warning in guest {guest}")?,
            Source::Emulator => write!(formatter, "emulator violation")?,
        }
        write!(formatter, ": {}", self.message)?;
        if formatter.alternate() {
            formatter.write_str(&indented(&self.detail))?;
        }
        Ok(())
    }
}

/// Lists findings for a person: the first in full, as the others often follow from it.
pub fn summarize(findings: &[Finding]) -> String {
    const LISTED: usize = 10;
    let mut lines: Vec<_> = findings
        .iter()
        .take(LISTED)
        .map(Finding::to_string)
        .collect();
    if let Some(first) = findings.first() {
        lines[0] = format!("{first:#}");
    }
    if findings.len() > LISTED {
        lines.push(format!("and {} more", findings.len() - LISTED));
    }
    lines.join("\n")
}

/// Removes the time and caller stamps.
fn message(mut line: &str) -> &str {
    while let Some((_, rest)) = line.strip_prefix('[').and_then(|line| line.split_once(']')) {
        line = rest;
    }
    line.trim()
}

fn is_bad(message: &str) -> bool {
    let starts_with_any = |starts: &[&str]| starts.iter().any(|start| message.starts_with(start));
    (starts_with_any(BAD_STARTS) || BAD_PARTS.iter().any(|part| message.contains(part)))
        && !starts_with_any(HARMLESS_STARTS)
}

/// Finds the faults in lines from a guest's console.
pub(crate) fn kernel_log(guest: usize, lines: &[String]) -> Vec<Finding> {
    let messages: Vec<_> = lines.iter().map(|line| message(line)).collect();
    let finding = |index: usize| Finding {
        source: Source::Kernel(guest),
        message: messages[index].to_owned(),
        detail: messages[index + 1..]
            .iter()
            .take(DETAIL_LINES)
            .take_while(|line| !line.starts_with("---[ end"))
            .map(|&line| line.to_owned())
            .collect(),
    };
    (0..messages.len())
        .filter(|&index| is_bad(messages[index]))
        .map(finding)
        .collect()
}

/// Splits kmemleak's report into one finding for each object.
pub(crate) fn leaks(guest: usize, report: &str) -> Vec<Finding> {
    let finding = |object: &str| {
        let mut lines = object.lines().map(str::to_owned);
        Finding {
            source: Source::Kernel(guest),
            message: format!("kmemleak: leaked{}", lines.next().unwrap_or_default()),
            detail: lines.collect(),
        }
    };
    let objects = report.split("unreferenced object").skip(1);
    objects.map(finding).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn judge(log: &str) -> Vec<Finding> {
        let lines: Vec<_> = log
            .lines()
            .map(|line| format!("[   1.50] {line}"))
            .collect();
        kernel_log(1, &lines)
    }

    #[test]
    fn every_kind_of_report_is_found() {
        for line in [
            "WARNING: drivers/infiniband/core/cq.c:322 at ib_free_cq+0x1/0x2, CPU#0: rmmod/90",
            "WARNING: possible circular locking dependency detected",
            "BUG: KASAN: slab-use-after-free in poll+0x1/0x2",
            "BUG: sleeping function called from invalid context at mm/slub.c:1",
            "BUG kmalloc-64 (Not tainted): Poison overwritten",
            "kernel BUG at rust/helpers/bug.c:7!",
            "Oops: general protection fault, probably for non-canonical address",
            "Kernel panic - not syncing: Fatal exception",
            "DMA-API: mlxrs 0000:01:00.0: device driver frees DMA memory with different size",
            "mlxrs 0000:01:00.0: DMA-API: device driver has pending DMA allocations",
            "rust_kernel: panicked at cq.rs:1:1:",
            "INFO: task rmmod:90 blocked for more than 120 seconds.",
            "watchdog: BUG: soft lockup - CPU#0 stuck for 22s!",
            "rcu: INFO: rcu_preempt self-detected stall on CPU",
            "irq 16: nobody cared (try booting with the \"irqpoll\" option)",
            "mlxrs: unknown parameter 'typo' ignored",
            "Booting kernel: `2' invalid for parameter `printk.time'",
            "    not ok 1 ring_wraps",
        ] {
            let findings = judge(line);
            assert_eq!(findings.len(), 1, "{line}");
            assert_eq!(findings[0].message, line.trim());
        }
    }

    #[test]
    fn ordinary_messages_pass() {
        let log = "DMA-API: preallocated 65536 debug entries\n\
                   DMA-API: debugging enabled by kernel config\n\
                   Spectre V2 : WARNING: Unprivileged eBPF is enabled\n\
                   Kernel command line: panic=-1 oops=panic\n\
                   mlxrs: loading out-of-tree module taints kernel.\n\
                   ok 1 ring_wraps";
        assert_eq!(judge(log), []);
    }

    #[test]
    fn a_finding_quotes_its_trace() {
        let findings = judge("fine\nWARNING: here\nCall Trace:\n---[ end trace 0 ]---\nlater");
        assert_eq!(
            summarize(&findings),
            "kernel warning in guest 1: WARNING: here\n    Call Trace:"
        );
    }

    #[test]
    fn each_leaked_object_is_a_finding() {
        let report = "unreferenced object 0x1 (size 8):\n  a\nunreferenced object 0x2 (size 9):\n";
        let findings = leaks(0, report);
        assert_eq!(findings.len(), 2);
        assert_eq!(findings[0].message, "kmemleak: leaked 0x1 (size 8):");
        assert_eq!(findings[0].detail, ["  a"]);
        assert_eq!(leaks(0, ""), []);
    }
}
