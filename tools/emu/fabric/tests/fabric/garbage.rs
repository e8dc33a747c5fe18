// SPDX-License-Identifier: GPL-2.0 OR MIT

//! No input from a guest makes the emulator panic or hang, or spoils it for the next guest.
//!
//! Random bytes rarely get past the first check, so these tests replay a good session with a few
//! of its writes damaged.

use std::collections::BTreeSet;

use fastrand::Rng;

use crate::{host::Action, session};

fn damage(action: &mut Action, random: &mut Rng) {
    let Some(last) = action.data.len().checked_sub(1) else {
        return;
    };
    let at = random.usize(..=last);
    match random.u8(..8) {
        0 if action.bar.is_some() => action.offset ^= 1 << random.u8(..24),
        1 => action.data[at & !3..]
            .iter_mut()
            .take(8)
            .for_each(|byte| *byte = 0xff),
        2 => random.fill(&mut action.data[at..]),
        3 => action.data[at] = 0,
        _ => action.data[at] ^= 1 << random.u8(..8),
    }
}

fn survives_damage(chip: &str) {
    let history = session::record(chip);
    let seeds = std::env::var("MLXRS_GARBAGE_SEEDS").map_or(150, |seeds| seeds.parse().unwrap());
    let mut rules = BTreeSet::new();
    for seed in 0..seeds {
        let mut random = Rng::with_seed(seed);
        // Early damage stops start-up, so most runs begin it later.
        let (start, rarity) = (random.usize(..history.len()), random.u32(4..64));
        let mut actions = history.clone();
        for action in &mut actions[start..] {
            if random.u32(..rarity) == 0 {
                damage(action, &mut random);
            }
        }
        println!("seed {seed}");
        rules.extend(
            session::replay(chip, actions)
                .into_iter()
                .map(|rule| rule.name()),
        );
    }
    assert!(rules.len() >= 9, "the damage reached only {rules:?}");
}

#[test]
fn connectx_survives_damage() {
    survives_damage("connectx3");
}

#[test]
fn ethernet_survives_damage() {
    survives_damage(session::ETHERNET);
}

#[test]
fn tavor_survives_damage() {
    survives_damage("tavor");
}

#[test]
fn arbel_survives_damage() {
    survives_damage("arbel");
}
