// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A QEMU plugin that counts the cache lines and the locked instructions in each span of the test ULP.
//!
//! The guest is an x86-64 with one CPU. It marks a span's ends as `bench_mark()` in `ulp/bench/bench.h`
//! does, and the plugin writes the counts to the operand of the second mark.

mod instruction;
#[cfg(not(test))]
mod qemu;
mod span;
