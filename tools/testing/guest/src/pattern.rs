// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Payloads that differ with their seed and position, so that stale or misplaced data shows.

pub fn pattern(seed: u64, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes
}
